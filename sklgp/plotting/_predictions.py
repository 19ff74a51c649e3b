"""Predictions along one column, or over two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklgp import design
from sklgp._adapters.frames import frame_columns
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import unwrap
from sklgp._core.typing import Floats
from sklgp._utils.validation import check_option, interval_quantiles
from sklgp.design._scores import thinned
from sklgp.maps._grid import FeatureNames

from ._canvas import VERBATIM, Display, add_legend, label_axes
from ._sheet import Sheet
from ._view import Features, View

_RESOLUTION = 60
# A projection computes a whole map for each row that it averages over.
_N_AVERAGED = 20
# More markers would hide what lies beneath them.
_MAX_MARKERS = 2000
_KINDS = {
    "mean": "predicted mean",
    "std": "predicted standard deviation",
    "alm": "predictive variance (ALM)",
    "alc": "variance reduction (ALC)",
    "ei": "expected improvement",
}


def target_name(y: Any, index: int, default: str = "y") -> str:
    """Return the name of a column of y, if it has one."""
    names = frame_columns(y) or [getattr(y, "name", None)]
    # y holds either all the targets or only the one that is drawn.
    name = names[index] if len(names) > 1 else names[0]
    return str(name or default)


@dataclass(eq=False)
class BandDisplay(Display):
    """The mean and a predictive interval along one column.

    Parameters
    ----------
    grid, mean, lower, upper : ndarray of shape (n_points,)
        The column's values, and the predictions there.
    confidence : float
        The interval's probability.
    labels : sequence of str
        The names of the x axis and, optionally, the y axis.
    observed : ndarray of shape (n_samples, 2), default=None
        Data to draw as dots.
    """

    grid: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    confidence: float
    labels: Sequence[str]
    observed: Floats | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        feature: int | str = 0,
        at: Mapping[Any, Any] | None = None,
        confidence: float = 0.95,
        include_noise: bool = True,
        grid_resolution: int = 300,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Predict along one column, and draw the band.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            An sklgp estimator or one with ``predict(return_std=True)``.
        X : array-like of shape (n_samples, n_features), default=None
            Rows that set the ranges. None means the training rows, which a pipeline lacks.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Observed values to draw at `X`.
        feature : int or str, default=0
            The column that varies.
        at : dict, default=None
            Values at which to hold other columns, by index or name. The rest are at their medians.
        confidence : float, default=0.95
            The probability inside the band.
        include_noise : bool, default=True
            Whether the band is for a new measurement or the noise-free function.
        grid_resolution : int, default=300
            The number of points.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        display : BandDisplay
            The drawn display.
        """
        surrogate = Target(estimator, target, any_model=True)
        view = View(estimator, X, feature, at)
        view.require(1)
        observed = None
        if y is not None:
            observed = np.column_stack([view.points, surrogate.observed(y, len(view.points))])
        (grid,) = view.grids(grid_resolution)
        rows = surrogate.prepare(view.rows([grid], view.typical_row()))
        levels = interval_quantiles(confidence)
        ends = surrogate.values("predict_quantiles", rows, levels, include_noise)
        # A decreasing transform of y swaps the ends.
        lower, upper = np.sort(ends).T
        labels = [*view.labels, target_name(y, surrogate.index)]
        mean = surrogate.values("predict", rows)
        if surrogate.transform.transformers:
            # The inverse of the transformed mean is not the mean.
            style.setdefault("label", "prediction")
        return cls(grid, mean, lower, upper, confidence, labels, observed).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        (self.line_,) = ax.plot(self.grid, self.mean, **{"label": "mean", **style})
        color = self.line_.get_color()
        label = f"{100 * self.confidence:g}% interval"
        ax.fill_between(
            self.grid, self.lower, self.upper, color=color, alpha=0.2, linewidth=0, label=label
        )
        if self.observed is not None:
            ax.scatter(*thinned(self.observed, _MAX_MARKERS).T, s=8, color="0.2")
        label_axes(ax, self.labels)
        add_legend(ax)


def _evaluate(kind: str, estimator: Any, rows: Any, target: int | None) -> Floats:
    """Return what a map of this kind shows at each row."""
    if kind == "mean":
        surrogate = Target(estimator, target, any_model=True)
        return surrogate.values("predict", surrogate.prepare(rows))
    if kind == "alc":
        return design.variance_reduction(estimator, rows, target=target)
    if kind == "ei":
        return design.expected_improvement(estimator, rows, target=target)
    variance = design.predictive_variance(estimator, rows, target=target)
    return np.sqrt(variance) if kind == "std" else variance


def _over_view(
    evaluate: Callable[[Any], Floats], view: View, grids: list[Floats], others: str
) -> Floats:
    """Return a map with the other columns held, or averaged over."""
    backgrounds = view.typical_row()[None]
    if others == "project" and view.data.shape[1] > 2:
        backgrounds = thinned(view.data, _N_AVERAGED)
    maps = [evaluate(view.rows(grids, row)) for row in backgrounds]
    return np.mean(maps, axis=0).reshape(len(grids[1]), len(grids[0]))


@dataclass(eq=False)
class SurfaceDisplay(Display):
    """A map of the mean, the standard deviation or a design score over two columns.

    Parameters
    ----------
    grids : pair of ndarray
        The values of the columns on the x and y axes. On a curved grid, each has the shape of
        `values`.
    values : ndarray of shape (len(grids[1]), len(grids[0]))
        What the colours show. NaN is left blank.
    labels : sequence of str
        The names of the x axis, the y axis and the colour bar.
    points : ndarray of shape (n_samples, 2), default=None
        Rows to mark.
    """

    grids: Sequence[Floats]
    values: Floats
    labels: Sequence[str]
    points: Floats | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        *,
        kind: str = "mean",
        features: Features | None = None,
        others: str = "slice",
        at: Mapping[Any, Any] | None = None,
        grid: Any = None,
        feature_names: FeatureNames = None,
        grid_resolution: int | None = None,
        show_rows: bool = False,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Evaluate the model over two columns, and draw the map.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            An sklgp estimator or, except for "alc" and "ei", one with ``predict(return_std=True)``.
        X : array-like of shape (n_samples, n_features), default=None
            Rows that set the ranges. None means the training rows, which a pipeline lacks.
        kind : {"mean", "std", "alm", "alc", "ei"}, default="mean"
            What to show. The last three are the scores of :mod:`sklgp.design`.
        features : pair of int or str, default=None
            The columns on the x and y axes. None means the first two, or the axes of `grid`.
        others : {"slice", "project"}, default="slice"
            Whether the other columns are held at one value, or the map is averaged over their
            values in 20 rows of `X`.
        at : dict, default=None
            Values at which to hold other columns, by index or name. The rest are at their medians.
            With a `grid`, this picks the nearest layer of a cube, or supplies a column.
        grid : xarray.Dataset or xarray.DataArray, default=None
            The cells to draw, with their mask and covariates, as :func:`sklgp.maps.predict_grid`
            takes them.
        feature_names : dict or list of str, default=None
            The names in `grid` of the model's columns, where they differ.
        grid_resolution : int, default=None
            The number of points along each axis, or the most that are taken from `grid`. None
            means 60, or 500 from a grid.
        show_rows : bool, default=False
            Whether to mark the rows of `X`.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``pcolormesh``.

        Returns
        -------
        display : SurfaceDisplay
            The drawn display.
        """
        check_option("kind", kind, _KINDS)
        check_option("others", others, ("slice", "project"))
        evaluate = partial(_evaluate, kind, estimator, target=target)
        if grid is None:
            view = View(estimator, X, (0, 1) if features is None else features, at)
            view.require(2)
            grids = view.grids(_RESOLUTION if grid_resolution is None else grid_resolution)
            values = _over_view(evaluate, view, grids, others)
            labels = view.labels
            points = view.points if show_rows else None
        else:
            if others == "project":
                raise ValueError('others="project" cannot go with grid, which sets each column.')
            sheet = Sheet.cut(estimator, grid, feature_names, features, at or {}, grid_resolution)
            grids, values = sheet.picture(evaluate)
            labels = list(map(str, sheet.axes))
            points = sheet.points(estimator, X) if show_rows else None
        name = _KINDS[kind]
        if unwrap(estimator).transform.transformers:
            name = "prediction" if kind == "mean" else f"{name}, of transformed y"
        return cls(grids, values, [*labels, name], points).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        self.surface_ = ax.pcolormesh(*self.grids, self.values, **{"shading": "nearest", **style})
        ax.figure.colorbar(self.surface_, ax=ax).set_label(self.labels[2], **VERBATIM)
        if self.points is not None:
            ax.scatter(
                *thinned(self.points, _MAX_MARKERS).T,
                s=12,
                color="white",
                edgecolor="black",
                linewidth=0.5,
            )
        label_axes(ax, self.labels)
