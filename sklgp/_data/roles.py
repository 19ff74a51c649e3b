"""What a fit found out about the columns of X, and how later rows are read by it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats, Indices

from .categories import Categories, as_corners, as_dummies, as_objects, encode, find_categories
from .columns import (
    SPHERE_DIMS,
    Rows,
    Tangents,
    column_limits,
    resolve_columns,
    sphere_tangents,
    to_unit_sphere,
    varying_columns,
)
from .inputs import is_numeric_table, read_objects, read_table, time_columns
from .labels import label_rows

# Squares of offsets, over squares of length scales, must stay within the range of a double.
_MAX_COLUMN_SIZE = 1e100
# A value that went through single precision still counts as the same.
_ROUNDING = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class ColumnRoles:
    """How X becomes the kernel's inputs and the covariates.

    Attributes
    ----------
    spatial : ndarray of int or None
        The columns that the kernel sees, or None if the rows are objects that only it knows.
    on_sphere : bool
        Whether the first two of those are longitude and latitude.
    categories : list or None
        Each column's labels, or None for a numeric one. None if all are numeric.
    expands_categories : bool
        Whether a category becomes a column for each label, or else one column of their numbers.
    times : ndarray of int or None
        The columns that held dates or durations.
    constants : ndarray or None
        The one value of each column of whose effect the model can know nothing, and else NaN.
    """

    spatial: Indices | None
    on_sphere: bool
    categories: Categories | None = None
    expands_categories: bool = False
    times: Indices | None = None
    constants: Floats | None = None

    def __post_init__(self) -> None:
        if not self.on_sphere:
            return
        if self.spatial is None or len(self.spatial) < 2:
            raise ValueError('coordinates="lonlat" needs at least two spatial columns.')
        if any(map(self._n_labels, self.spatial[:2])):
            raise ValueError('coordinates="lonlat" needs numbers in the first two spatial columns.')

    @classmethod
    def find(
        cls,
        features: NDArray,
        names: NDArray | None,
        spatial_features: ArrayLike | slice | None,
        categorical: Indices,
        on_sphere: bool,
    ) -> "ColumnRoles":
        """Assign the roles in the training rows, as an estimator's parameters ask."""
        categories = find_categories(features, categorical) if len(categorical) else None
        table = features if categories is None else encode(features, categories)
        if not is_numeric_table(table):
            if spatial_features is not None:
                raise ValueError("spatial_features needs X to be a table of numbers.")
            return cls(None, on_sphere)
        sizes = np.abs(column_limits(table)).max(axis=0)
        if ((sizes > _MAX_COLUMN_SIZE) | ((sizes > 0) & (sizes < 1 / _MAX_COLUMN_SIZE))).any():
            raise ValueError("X has a column whose size is beyond 1e-100 to 1e100. Rescale it.")
        spatial = resolve_columns("spatial_features", spatial_features, len(sizes), names)
        return cls(spatial, on_sphere, categories)

    def with_constants(self, features: NDArray, kernel_sees_all: bool) -> "ColumnRoles":
        """Note the training rows' constant columns, bar those that a kernel has its own view of."""
        if self.spatial is None:
            return self
        table = self.encode(features)
        is_unknown = ~varying_columns(table)
        if kernel_sees_all:
            is_unknown[self.spatial] = False
        if self.on_sphere:
            is_unknown[self.spatial[:2]] = is_unknown[self.spatial[:2]].all()
        is_unknown[self.categorical_covariates] = False
        constants = np.where(is_unknown, table[0], np.nan) if is_unknown.any() else None
        return replace(self, constants=constants)

    def read(self, X: Any) -> NDArray:
        """Return query rows in the form that the training rows had."""
        if self.times is not None and len(wrong := np.setdiff1d(time_columns(X), self.times)):
            raise ValueError(
                f"Input X holds dates or times in column {wrong[0]}, unlike the fit's."
            )
        if self.categories is not None:
            return as_objects(X)
        return read_objects(X, keeps_integers=True) if self.spatial is None else read_table("X", X)

    def encode(self, features: NDArray) -> Floats:
        """Replace each category's label by its number."""
        return features if self.categories is None else encode(features, self.categories)

    def _n_labels(self, column: int) -> int:
        labels = self.categories[column] if self.categories and self.expands_categories else None
        return 0 if labels is None else len(labels)

    def _covariates(self, n_columns: int) -> Indices:
        assert self.spatial is not None
        return np.delete(np.arange(n_columns), self.spatial)

    @property
    def categorical_covariates(self) -> list[int]:
        """The columns of labels that the kernel does not see."""
        if not self.categories:
            return []
        columns = self._covariates(len(self.categories))
        return [column for column in columns if self._n_labels(column)]

    def covariate_sources(self, n_columns: int) -> list[tuple[int, Any]]:
        """Return, for each covariate, its column of X and any label that it marks."""
        sources: list[tuple[int, Any]] = []
        for column in [] if self.spatial is None else self._covariates(n_columns):
            labels = self.categories[column] if self.categories else None
            sources += [(column, label) for label in ([None] if labels is None else labels[1:])]
        return sources

    def point_sources(self) -> list[list[int]]:
        """Return, for each of the kernel's columns, those of X that it comes from."""
        assert self.spatial is not None
        sources = [[int(one)] for one in self.spatial for _ in range(self._n_labels(one) or 1)]
        return [sources[0] + sources[1]] * SPHERE_DIMS + sources[2:] if self.on_sphere else sources

    def _expanded(self, table: Floats, columns: Indices, expand: Any) -> Floats:
        if not any(map(self._n_labels, columns)):
            return (
                table if np.array_equal(columns, np.arange(table.shape[1])) else table[:, columns]
            )
        parts = [(table[:, column], self._n_labels(column)) for column in columns]
        return np.column_stack([expand(values, n) if n else values for values, n in parts])

    @cached_property
    def _is_all_spatial(self) -> bool:
        """Whether the kernel sees the first columns as they are, and none needs other care."""
        is_plain = self.categories is None and self.constants is None and not self.on_sphere
        assert self.spatial is not None
        return is_plain and np.array_equal(self.spatial, np.arange(len(self.spatial)))

    def split(self, features: NDArray) -> Rows:
        """Return the kernel's inputs and the covariates."""
        if self.spatial is None:
            return Rows(features, np.empty((len(features), 0)))
        if self._is_all_spatial and len(self.spatial) == features.shape[1]:
            return Rows(np.ascontiguousarray(features), np.empty((len(features), 0)))
        table = self.encode(features)
        points = self._expanded(table, self.spatial, as_corners)
        if self.on_sphere:
            points = np.column_stack([to_unit_sphere(points[:, 0], points[:, 1]), points[:, 2:]])
        covariates = self._expanded(table, self._covariates(table.shape[1]), as_dummies)
        novelty = self.novelty(features, table)
        return Rows(np.ascontiguousarray(points), np.ascontiguousarray(covariates), novelty)

    def _selection(self, columns: Indices, n_columns: int, n_omitted: int) -> Floats:
        """Return which of the expanded columns each numeric column of X becomes."""
        identity = np.eye(n_columns)
        parts = [
            np.zeros((n_columns, n_labels - n_omitted)) if n_labels else identity[:, [column]]
            for column, n_labels in zip(columns, map(self._n_labels, columns), strict=True)
        ]
        return np.hstack([identity[:, :0], *parts])

    def tangents(self, features: NDArray) -> Tangents:
        """Differentiate `split`. A column of labels moves nothing."""
        assert self.spatial is not None
        n_rows, n_columns = features.shape
        points = np.tile(self._selection(self.spatial, n_columns, 0), (n_rows, 1, 1))
        if self.on_sphere:
            sphere = sphere_tangents(*self.encode(features)[:, self.spatial[:2]].T)
            points = np.dstack([points[..., :2] @ sphere, points[..., 2:]])
        covariates = self._selection(self._covariates(n_columns), n_columns, 1)
        return Tangents(points, np.tile(covariates, (n_rows, 1, 1)))

    def has_new_labels(self, features: NDArray) -> bool:
        """Say whether any row has a label that the training rows never showed."""
        is_category = [labels is not None for labels in self.categories or []]
        return any(is_category) and bool((self.encode(features)[:, is_category] < 0).any())

    def novelty(self, features: NDArray, table: Floats) -> Indices | None:
        """Label the rows by what the training rows never showed, with -1 for nothing.

        The first column stands for all those that were constant, and has a label for each pattern
        of higher and lower values. Each categorical covariate follows, with its unseen labels.
        """
        if self.constants is None and not self.categorical_covariates:
            return None
        labels = np.full((len(table), 1 + len(self.categorical_covariates)), -1)
        if self.constants is not None:
            columns = np.flatnonzero(~np.isnan(self.constants))
            constants = self.constants[columns]
            offsets = table[:, columns] - constants
            signs = np.sign(offsets) * (np.abs(offsets) > _ROUNDING * np.abs(constants))
            labels[:, 0] = np.where(signs.any(axis=1), label_rows(signs), -1)
        for place, column in enumerate(self.categorical_covariates, start=1):
            is_unseen = table[:, column] < 0
            numbers: dict[Any, int] = {}
            unseen = features[is_unseen, column]
            labels[is_unseen, place] = [numbers.setdefault(one, len(numbers)) for one in unseen]
        return labels if (labels >= 0).any() else None
