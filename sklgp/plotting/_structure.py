"""Where a model divides the inputs, and which rows it uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.frames import as_input, is_frame
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import column_names, model_with
from sklgp._core.typing import Floats

from ._canvas import Display, label_axes, with_defaults
from ._view import Features, View


@dataclass(eq=False)
class PartitionDisplay(Display):
    """The borders of a model's most probable partition: its leaves, or its Voronoi regions.

    Draw it on the axes of a :class:`SurfaceDisplay` or a :class:`BandDisplay`.

    Parameters
    ----------
    grids : sequence of one or two ndarray
        The values of the columns on the x axis and, optionally, the y axis.
    leaves : ndarray of shape (len(grids[1]), len(grids[0])) or (1, len(grids[0]))
        The leaf or the region at each point.
    labels : sequence of str
        The names of those columns.
    """

    grids: Sequence[Floats]
    leaves: np.ndarray
    labels: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        *,
        features: Features | None = None,
        at: Mapping[Any, Any] | None = None,
        grid_resolution: int = 400,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Find the partition on a slice through the inputs, and draw its borders.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            A TreedGPRegressor, a VoronoiGPRegressor or a TreedConvolutionRegressor.
        X : array-like of shape (n_samples, n_features), default=None
            Rows that set the ranges. None means the training rows, which a pipeline lacks.
        features : int or str, or a pair of them, default=None
            The columns on the axes. None means the first two, or the only one.
        at : dict, default=None
            Values at which to hold other columns, by index or name. The rest are at their medians.
        grid_resolution : int, default=400
            The number of points along each axis, which is how finely borders are placed.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        display : PartitionDisplay
            The drawn display.
        """
        model = model_with(estimator, "apply", "TreedGPRegressor or another model of regions")
        if features is None:
            features = [0, 1] if len(column_names(estimator)) > 1 else [0]
        surrogate = Target(estimator, target)
        view = View(estimator, X, features, at)
        view.require(1, 2)
        grids = view.grids(grid_resolution)
        rows = surrogate.prepare(view.rows(grids, view.typical_row()))
        leaves = model.apply(as_input(model, rows), surrogate.index)
        return cls(grids, leaves.reshape(-1, grid_resolution), view.labels).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        style = with_defaults(style, color="crimson", linewidth=1.5)
        x_edges = _cell_edges(self.grids[0])
        if len(self.grids) == 1:
            cuts = x_edges[1:-1][np.diff(self.leaves[0]) != 0]
            self.lines_ = [ax.axvline(cut, **style) for cut in cuts]
            ax.update_datalim([(x_edges[0], 0), (x_edges[-1], 0)], updatey=False)
        else:
            y_edges = _cell_edges(self.grids[1])
            vertical_x, vertical_y = _borders(self.leaves, x_edges, y_edges)
            horizontal_y, horizontal_x = _borders(self.leaves.T, y_edges, x_edges)
            x = np.concatenate([vertical_x, horizontal_x])
            y = np.concatenate([vertical_y, horizontal_y])
            self.lines_ = ax.plot(x, y, **style)
            ax.update_datalim([(x_edges[0], y_edges[0]), (x_edges[-1], y_edges[-1])])
        ax.autoscale_view()
        label_axes(ax, self.labels)


def _cell_edges(grid: Floats) -> Floats:
    """Return the grid's two ends, and between them the midpoints of its steps."""
    midpoints = (grid[1:] + grid[:-1]) / 2
    return np.r_[grid[0], midpoints, grid[-1]]


def _borders(leaves: np.ndarray, across: Floats, along: Floats) -> tuple[Floats, Floats]:
    """Return the straight runs between columns whose leaves differ, with NaN between runs."""
    differs = np.pad(np.diff(leaves, axis=1).T != 0, [(0, 0), (1, 1)])
    # With the padding every run has a start and an end, so the changes come in pairs.
    change_columns, change_places = np.nonzero(np.diff(differs, axis=1))
    columns = change_columns.reshape(-1, 2)
    ends = change_places.reshape(-1, 2)
    gaps = np.full(len(ends), np.nan)
    return np.c_[across[columns + 1], gaps].ravel(), np.c_[along[ends], gaps].ravel()


@dataclass(eq=False)
class LocalDesignDisplay(Display):
    """The training rows from which a local model predicts one site.

    Parameters
    ----------
    site : ndarray of shape (2,)
        The query, in the two columns shown.
    design : ndarray of shape (n_neighbors, 2)
        Its rows, in the order of choice.
    points : ndarray of shape (n_samples, 2)
        All training rows.
    labels : sequence of str
        The names of the columns.
    """

    site: Floats
    design: Floats
    points: Floats
    labels: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        site: ArrayLike,
        X: ArrayLike | None = None,
        *,
        features: Features = (0, 1),
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Find a site's design, and draw it among the rows around it.

        Parameters
        ----------
        estimator : fitted LocalApproxGPRegressor, bare or wrapped
            The model.
        site : array-like of shape (n_features,) or (1, n_features)
            The query.
        X : array-like of shape (n_samples, n_features), default=None
            The training rows, which only a pipeline needs.
        features : pair of int or str, default=(0, 1)
            The columns on the x and y axes.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``scatter``.

        Returns
        -------
        display : LocalDesignDisplay
            The drawn display.
        """
        model = model_with(estimator, "n_neighbors_", "LocalApproxGPRegressor")
        surrogate = Target(estimator, target)
        view = View(estimator, X, features)
        view.require(2)
        row: Any = site
        if not is_frame(site):
            dtype = object if view.data.dtype == object else float
            row = np.atleast_2d(np.asarray(site, dtype=dtype))
        if row.shape != (1, view.data.shape[1]) or len(view.points) != len(model.X_train_):
            raise ValueError("site must be one row, and X the training rows.")
        query = as_input(model, surrogate.prepare(as_input(estimator, row, like=X)))
        design = view.points[model.local_neighbors(query, surrogate.index)[0]]
        return cls(view.project(row)[0], design, view.points, view.labels).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        # Show a margin of unused rows around the design.
        reach = 1.3 * np.abs(self.design - self.site).max(axis=0)
        is_near = (np.abs(self.points - self.site) <= reach).all(axis=1)
        ax.scatter(*self.points[is_near].T, s=5, color="0.75")
        order = 1 + np.arange(len(self.design))
        self.scatter_ = ax.scatter(*self.design.T, **with_defaults(style, c=order, s=30))
        ax.scatter(*self.site, marker="*", s=180, color="crimson")
        if not {"c", "color"} & set(style):
            ax.figure.colorbar(self.scatter_, ax=ax, label="order of choice")
        label_axes(ax, self.labels)
