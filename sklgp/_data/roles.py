"""What a fit found out about the columns of X, and how later rows are read by it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats, Indices

from .categories import Categories, as_objects, encode, find_categories
from .columns import Rows, resolve_columns, to_unit_sphere
from .inputs import is_numeric_table, read_objects, read_table

# Squares of offsets, over squares of length scales, must stay within the range of a double.
_MAX_COLUMN_SIZE = 1e100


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
    """

    spatial: Indices | None
    on_sphere: bool
    categories: Categories | None = None

    def __post_init__(self) -> None:
        if self.on_sphere and (self.spatial is None or len(self.spatial) < 2):
            raise ValueError('coordinates="lonlat" needs at least two spatial columns.')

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
        sizes = np.abs(table).max(axis=0)
        if ((sizes > _MAX_COLUMN_SIZE) | ((sizes > 0) & (sizes < 1 / _MAX_COLUMN_SIZE))).any():
            raise ValueError("X has a column whose size is beyond 1e-100 to 1e100. Rescale it.")
        spatial = resolve_columns("spatial_features", spatial_features, len(sizes), names)
        return cls(spatial, on_sphere, categories)

    def read(self, X: Any) -> NDArray:
        """Return query rows in the form that the training rows had."""
        if self.categories is not None:
            return as_objects(X)
        return read_objects(X, keeps_integers=True) if self.spatial is None else read_table("X", X)

    def encode(self, features: NDArray) -> Floats:
        """Replace each category's label by its number."""
        return features if self.categories is None else encode(features, self.categories)

    def split(self, features: NDArray) -> Rows:
        """Return the kernel's inputs and the covariates."""
        if self.spatial is None:
            return Rows(features, np.empty((len(features), 0)))
        table = self.encode(features)
        is_whole = np.array_equal(self.spatial, np.arange(table.shape[1]))
        points = table if is_whole else table[:, self.spatial]
        if self.on_sphere:
            points = np.column_stack([to_unit_sphere(points[:, 0], points[:, 1]), points[:, 2:]])
        return Rows(np.ascontiguousarray(points), np.delete(table, self.spatial, axis=1))
