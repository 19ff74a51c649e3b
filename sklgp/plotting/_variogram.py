"""The variogram of the data, under that of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._adapters.field import KernelField
from sklgp._core.typing import Floats, Indices
from sklgp._data.inputs import read_targets
from sklgp._data.labels import label_rows
from sklgp._data.places import read_places
from sklgp._data.surfaces import SURFACES
from sklgp._utils.validation import check_option
from sklgp.design._scores import thinned

from ._canvas import Display, add_legend, label_axes, with_defaults
from ._fitted_variogram import FittedVariogram
from ._lags import Binning, Lags
from ._predictions import target_name
from ._view import Features, View

# The rows from which a model's variogram is measured, and the lags at which it is drawn.
_N_STARTS = 16
_N_LAGS = 80
# The pairs in each bin over which a model is averaged, if its variogram is no curve.
_N_AVERAGED = 500
# The mean number of rows in a layer, such as a day, from which pairs are taken within layers.
_LEAST_LAYER = 5
# Not "y", which is often a coordinate here.
_UNNAMED = "target"


def _layers(others: NDArray) -> Indices | None:
    """Label the rows by their values in the kernel's other columns, if those recur."""
    if others.shape[1] == 0:
        return np.zeros(len(others), dtype=np.intp)
    codes = [np.unique(column, return_inverse=True)[1] for column in others.T]
    labels = label_rows(np.column_stack(codes))
    return labels if len(labels) >= _LEAST_LAYER * (labels.max() + 1) else None


def _coordinates(view: View, seen: list[int], on_sphere: bool) -> str:
    """Say how the chosen columns are read, given those that the kernel sees."""
    view.require(1, 2)
    if not {*view.columns} <= {*seen}:
        raise ValueError(f"features must be columns that the kernel sees, got {view.labels}.")
    if not (on_sphere and {*view.columns} & {*seen[:2]}):
        return "cartesian"
    if view.columns != seen[:2]:
        raise ValueError(f"features must be longitude and then latitude, got {view.labels}.")
    return "lonlat"


def _curves(model: FittedVariogram, lags: Lags) -> tuple[Floats, Floats]:
    """Return distances that are dense near zero, and the model's variogram there."""
    distances = lags.max_distance * np.linspace(0, 1, _N_LAGS) ** 2
    curves = model.curves(distances, lags.azimuths)
    return np.broadcast_to(distances, curves.shape), curves


def _bin_means(model: FittedVariogram, lags: Lags, points: Floats) -> tuple[Floats, Floats]:
    """Return the same for pairs that differ in further columns, which no curve goes through."""
    few = lags.thinned(_N_AVERAGED)
    rises = model.field.semivariances(points[few.first], points[few.second])
    return few.means(few.distances), model.nugget + few.means(rises)


def _distance_label(names: Sequence[str], coordinates: str) -> str:
    return "distance, km" if coordinates == "lonlat" else f"distance in {' and '.join(names)}"


def _brief(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


@dataclass(eq=False)
class VariogramDisplay(Display):
    """Half the mean squared difference between rows, by their distance and direction.

    Dots are the data, and lines the model. A figure that the model lacks is NaN.

    Parameters
    ----------
    azimuths : ndarray of shape (n_directions,)
        The middle of each sector, in degrees clockwise from north, which is the second column.
    distances, semivariances, n_pairs : ndarray of shape (n_directions, n_bins)
        Each bin's mean distance, semivariance and number of pairs. An empty one has NaN.
    labels : sequence of str
        The names of the x and y axes.
    fitted_distances, fitted : ndarray of shape (n_directions, n_points), default=None
        The model's variogram, averaged over each sector.
    nugget : float, default=nan
        The model's noise variance, both learned and known.
    sill : float, default=nan
        Its semivariance far away, with the nugget.
    range, minor_range : float, default=nan
        The distances at which it is 95% of the way from the nugget to the sill, along `azimuth`
        and across it.
    azimuth : float, default=nan
        The direction of the longest range, or NaN if all are alike.
    """

    azimuths: Floats
    distances: Floats
    semivariances: Floats
    n_pairs: Indices
    labels: Sequence[str]
    fitted_distances: Floats | None = None
    fitted: Floats | None = None
    nugget: float = np.nan
    sill: float = np.nan
    range: float = np.nan
    minor_range: float = np.nan
    azimuth: float = np.nan

    @classmethod
    def _of_lags(cls, lags: Lags, values: Floats, labels: Sequence[str], *fitted: Any) -> Self:
        semivariances = lags.means((values[lags.first] - values[lags.second]) ** 2 / 2)
        distances = lags.means(lags.distances)
        return cls(lags.azimuths, distances, semivariances, lags.totals(), labels, *fitted)

    @classmethod
    def from_data(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        *,
        features: Features | None = None,
        coordinates: str = "cartesian",
        n_directions: int = 4,
        n_bins: int = 15,
        max_distance: float | None = None,
        max_pairs: int = 1_000_000,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Draw the variogram of some values, with no model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a frame, or a GeoDataFrame of points.
        y : array-like of shape (n_samples,)
            Their values.
        features : int, str or a pair of them, default=None
            The columns that say where a row is. None means the first two.
        coordinates : {"cartesian", "lonlat"}, default="cartesian"
            "lonlat" reads them as longitude and latitude, and gives distances in kilometres.
        n_directions, n_bins, max_distance, max_pairs : number
            As in `from_estimator`.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``scatter``.

        Returns
        -------
        display : VariogramDisplay
            The drawn display.
        """
        binning = Binning(n_directions, n_bins, max_distance, max_pairs)
        binning.check()
        check_option("coordinates", coordinates, SURFACES)
        places, names, mixes_units = read_places("features", X, features, coordinates)
        if len(names) > 2 or mixes_units:
            raise ValueError(f"features must be one column, or two of one unit, got {names}.")
        values = read_targets(y, len(places))
        if values.shape[1] > 1:
            raise ValueError(f"y must be one column, got {values.shape[1]}.")
        lags = Lags.of(places, np.zeros(len(places), np.intp), SURFACES[coordinates], binning)
        labels = [
            _distance_label(names, coordinates),
            f"semivariance of {target_name(y, 0, _UNNAMED)}",
        ]
        return cls._of_lags(lags, values[:, 0], labels).plot(ax, **style)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        features: Features | None = None,
        n_directions: int = 4,
        n_bins: int = 15,
        max_distance: float | None = None,
        max_pairs: int = 1_000_000,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Draw the variogram of a model's kernel, over that of what its trend and effects leave.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            An sklgp model that has one kernel, such as the kriging, local or stacked one.
        X : array-like of shape (n_samples, n_features), default=None
            The rows. None means the training rows, which a pipeline lacks.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Their values. It is needed with `X`.
        features : int, str or a pair of them, default=None
            The columns in which distance is measured. None means the kernel's first two that are
            neither labels nor dates. With ``coordinates="lonlat"``, distances are in kilometres.
        n_directions : int, default=4
            The number of sectors in half a turn. 1 pools all directions.
        n_bins : int, default=15
            The number of equal steps of distance.
        max_distance : float, default=None
            The largest distance. None is a third of the diagonal of the rows' box.
        max_pairs : int, default=1_000_000
            If more pairs lie within that distance, a fixed sample of the rows is used.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``scatter``.

        Returns
        -------
        display : VariogramDisplay
            The drawn display, with the model's `range`, `sill`, `nugget` and `azimuth`.
        """
        binning = Binning(n_directions, n_bins, max_distance, max_pairs)
        binning.check()
        if X is not None and y is None:
            raise ValueError("y is needed with X.")
        field = KernelField(estimator, target, like=X)
        table = View(estimator, X, []).data
        table = table if table.dtype == object else table.astype(np.float64, copy=False)
        seen = field.columns(table)
        features = field.place_columns(table, seen) if features is None else features
        view = View(estimator, X, features)
        coordinates = _coordinates(view, seen, field.on_sphere)
        measured = field.measurements(y, len(table))
        is_known = ~np.isnan(measured)
        table = table[is_known]
        rows = field.rows(table)
        layers = _layers(table[:, [column for column in seen if column not in view.columns]])
        groups = np.zeros(len(table), np.intp) if layers is None else layers
        surface = SURFACES[coordinates]
        lags = Lags.of(view.points[is_known], groups, surface, binning)

        starts = thinned(table, _N_STARTS)
        model = FittedVariogram(field, starts, view.columns, surface, lags.max_distance)
        fitted = _bin_means(model, lags, rows.points) if layers is None else _curves(model, lags)
        name = field.describe(target_name(y, target or 0, _UNNAMED))
        labels = [_distance_label(view.labels, coordinates), f"semivariance of {name}"]
        residuals = field.residuals(rows, measured[is_known])
        return cls._of_lags(lags, residuals, labels, *fitted, *model.shape()).plot(ax, **style)

    def _summary(self) -> str:
        """Return the model's figures, as the legend gives them."""
        lines = []
        if not np.isnan(self.azimuth):
            lines.append(f"range {_brief(self.range)} at azimuth {round(self.azimuth) % 180}°")
            lines.append(f"range {_brief(self.minor_range)} across")
        elif not np.isnan(self.range):
            lines.append(f"range {_brief(self.range)}")
        levels = {"sill": self.sill, "nugget": self.nugget}
        known = [f"{name} {_brief(value)}" for name, value in levels.items() if not np.isnan(value)]
        return "\n".join([*lines, ", ".join(known)]).strip()

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        self.dots_ = []
        self.lines_ = []
        # A dot's area shows its number of pairs, from a size that can still be seen.
        areas = 6 + 40 * self.n_pairs / self.n_pairs.max()
        for place, azimuth in enumerate(self.azimuths):
            label = f"{azimuth:.0f}°" if len(self.azimuths) > 1 else "all directions"
            options = with_defaults(style, s=areas[place], label=label)
            dots = ax.scatter(self.distances[place], self.semivariances[place], **options)
            self.dots_.append(dots)
            if self.fitted is not None and self.fitted_distances is not None:
                (color, *_) = dots.get_facecolor().tolist() + dots.get_edgecolor().tolist()
                self.lines_ += ax.plot(
                    self.fitted_distances[place], self.fitted[place], color=color
                )
        # Not fixed limits, so that a second variogram on these axes can widen them.
        ax.update_datalim([(0, 0)])
        self.dots_[0].sticky_edges.x.append(0)
        self.dots_[0].sticky_edges.y.append(0)
        ax.autoscale_view()
        label_axes(ax, self.labels)
        add_legend(ax, title=self._summary(), ncols=min(len(self.azimuths), 2), alignment="left")
