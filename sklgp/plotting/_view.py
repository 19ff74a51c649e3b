"""A line or a plane through the space of inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._columns import resolve_columns
from .._typing import Floats
from .._validation import check_count
from .._wrappers import as_input, column_names, final_model

Features = int | str | Sequence[int | str]


class View:
    """Some columns of the data vary over a grid, and the others are held."""

    def __init__(
        self, estimator: Any, X: Any, features: Features, at: Mapping[Any, Any] | None = None
    ) -> None:
        if X is None:
            fitted = getattr(estimator, "best_estimator_", estimator)
            if not hasattr(fitted, "X_train_"):
                raise ValueError("X is needed, unless the estimator is a bare, fitted sklgp model.")
            X = fitted.X_train_
        self._estimator, self.data = estimator, np.asarray(X)
        if self.data.ndim != 2 or self.data.size == 0:
            raise ValueError(
                f"X must be a table with rows and columns, got shape {self.data.shape}."
            )
        self._names = np.array(column_names(estimator, self.data.shape[1]), dtype=object)
        given = list(getattr(X, "columns", self._names))
        if hasattr(estimator, "feature_names_in_") and given != list(self._names):
            raise ValueError(f"X must have the columns {list(self._names)}, in that order.")
        self.columns = self._resolve("features", np.array(features, dtype=object).ravel())
        self.labels = list(self._names[self.columns])
        self.points = self.project(self.data)
        self._held = dict(
            zip(self._resolve("at", list(at or {})), (at or {}).values(), strict=True)
        )

    def _resolve(self, name: str, selection: Any) -> list[int]:
        return [resolve_columns(name, one, len(self._names), self._names)[0] for one in selection]

    def require(self, *counts: int) -> None:
        """Require one of these numbers of distinct columns."""
        if len(set(self.columns)) != len(self.columns) or len(self.columns) not in counts:
            raise ValueError(f"features must name {' or '.join(map(str, counts))} of the columns.")

    def project(self, rows: Any) -> Floats:
        """Return the varying columns."""
        try:
            return np.asarray(rows)[:, self.columns].astype(np.float64)
        except ValueError as error:
            raise ValueError(f"features must be numeric columns, got {self.labels}.") from error

    def grids(self, resolution: int, margin: float = 0.0) -> list[Floats]:
        """Return even steps over each varying column's range, widened by a share of it."""
        check_count("grid_resolution", resolution, 2)
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        spare = np.where(high > low, margin * (high - low), 0.5)
        return list(np.linspace(low - spare, high + spare, resolution).T)

    def typical_row(self) -> np.ndarray:
        """Return each column's lower median, which is a value that really occurs."""
        return np.sort(self.data, axis=0)[(len(self.data) - 1) // 2]

    def rows(self, grids: list[Floats], background: np.ndarray) -> Any:
        """Return one row of the data, repeated over the grid. The first column changes fastest."""
        mesh = np.meshgrid(*grids)
        kind = np.float64 if self.data.dtype.kind in "fiub" else object
        table = np.tile(background.astype(kind), (mesh[0].size, 1))
        for column, value in self._held.items():
            table[:, column] = value
        table[:, self.columns] = np.column_stack([part.ravel() for part in mesh])
        return as_input(self._estimator, table)

    def model_and_rows(self, grids: list[Floats]) -> tuple[Any, Any]:
        """Return the final model, and the slice through the typical row as it would see it."""
        return final_model(self._estimator, self.rows(grids, self.typical_row()))
