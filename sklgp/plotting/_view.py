"""A line or a plane through the space of inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklgp._adapters.frames import as_array, frame_columns, made_up_input
from sklgp._adapters.wrappers import column_names, unwrap
from sklgp._core.typing import Floats
from sklgp._data.columns import resolve_columns
from sklgp._data.geoframes import check_same_crs, crs_of
from sklgp._utils.validation import check_count, check_output_size

Features = int | str | Sequence[int | str]

# Far finer than any screen. On two axes the limit on memory is lower.
_MAX_RESOLUTION = 1_000_000


def _is_missing(value: Any) -> bool:
    """Tell whether an entry of an object array is None, NaN or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        # NA has no truth value.
        return True


def _lower_median(column: np.ndarray) -> Any:
    """Return the lower median of the values that are not missing. A pipeline may allow gaps."""
    if column.dtype == object:
        known = column[[not _is_missing(value) for value in column]]
    else:
        known = column[~np.isnan(column)]
    return np.sort(known)[(len(known) - 1) // 2] if len(known) else column[0]


class View:
    """Some columns of the data vary over a grid, and the others are held."""

    def __init__(
        self, estimator: Any, X: Any, features: Features, at: Mapping[Any, Any] | None = None
    ) -> None:
        layers = unwrap(estimator)
        self._names = np.array(column_names(estimator), dtype=object)
        if X is None:
            if layers.steps or not hasattr(layers.model, "X_train_"):
                raise ValueError("X is needed, as this estimator does not keep the rows it got.")
            X = layers.model.X_train_
        check_same_crs("X", crs_of(X), getattr(layers.entrance, "_crs", None))
        self._estimator = estimator
        self._X = X
        self.data = as_array(X)
        if self.data.dtype.kind not in "fiub":
            self.data = self.data.astype(object)
        if self.data.shape[1:] != self._names.shape or self.data.size == 0:
            raise ValueError(
                f"X must be a table of {len(self._names)} columns, got shape {self.data.shape}."
            )
        given = frame_columns(X) or list(self._names)
        if hasattr(layers.entrance, "feature_names_in_") and given != list(self._names):
            raise ValueError(f"X must have the columns {list(self._names)}, in that order.")
        self.columns = self._resolve("features", np.array(features, dtype=object).ravel())
        self.labels = list(self._names[self.columns])
        self.points = self.project(self.data)
        at = at or {}
        self._held = dict(zip(self._resolve("at", list(at)), at.values(), strict=True))
        if set(self._held) & set(self.columns):
            raise ValueError(f"at cannot hold a column that is on an axis: {self.labels}.")

    def _resolve(self, name: str, selection: Any) -> list[int]:
        return [resolve_columns(name, one, len(self._names), self._names)[0] for one in selection]

    def require(self, *counts: int) -> None:
        """Require one of these numbers of distinct columns."""
        if len(set(self.columns)) != len(self.columns) or len(self.columns) not in counts:
            raise ValueError(f"features must name {' or '.join(map(str, counts))} of the columns.")

    def project(self, rows: Any) -> Floats:
        """Return the varying columns."""
        try:
            return as_array(rows)[:, self.columns].astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"features must be numeric columns, got {self.labels}.") from error

    def grids(self, resolution: int) -> list[Floats]:
        """Return even steps over each varying column's range. Beyond it, rows may be invalid."""
        check_count("grid_resolution", resolution, 2, most=_MAX_RESOLUTION)
        size = int(resolution) ** len(self.columns) * len(self._names)
        check_output_size("The grid", 4 * size, "Lower grid_resolution.")
        low = np.nanmin(self.points, axis=0)
        high = np.nanmax(self.points, axis=0)
        # A constant column still needs an axis of some width.
        spare = np.where(high > low, 0, 0.5)
        return list(np.linspace(low - spare, high + spare, resolution).T)

    def typical_row(self) -> np.ndarray:
        """Return each column's lower median, which is a value that really occurs."""
        return np.array(list(map(_lower_median, self.data.T)), dtype=self.data.dtype)

    def rows(self, grids: list[Floats], background: np.ndarray) -> Any:
        """Return one row of the data, repeated over the grid. The first column changes fastest."""
        mesh = np.meshgrid(*grids)
        kind = np.float64 if self.data.dtype.kind in "fiub" else object
        table = np.tile(background.astype(kind), (mesh[0].size, 1))
        for column, value in self._held.items():
            table[:, column] = value
        table[:, self.columns] = np.column_stack([part.ravel() for part in mesh])
        return made_up_input(self._estimator, table, like=self._X)
