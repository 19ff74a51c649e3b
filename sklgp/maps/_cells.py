"""The cells of a grid, as rows for a model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sklgp._adapters.wrappers import column_names, unwrap
from sklgp._data.inputs import as_frame, frame_to_array

from ._axes import in_raster_order
from ._crs import in_crs_of
from ._fitted_values import fitted_ranges, warn_of_far_axes, warn_of_packing, with_fitted_longitudes
from ._grid import (
    FeatureNames,
    check_kinds,
    nodata_codes,
    plain_variable,
    require_variables,
    source_names,
)


def is_known(values: NDArray, codes: NDArray) -> NDArray[np.bool_]:
    """Mark the values that are neither missing nor one of the codes."""
    import pandas as pd

    present = ~np.asarray(pd.isna(values))
    return present & ~np.isin(values, codes) if len(codes) else present


class RowReader(NamedTuple):
    """Turns one block of each layer into rows. It holds no cells, so it is cheap to send.

    The layers are the model's `columns`, and then masks. Any may shut a cell by one of its `codes`.
    """

    columns: list[str]
    has_names: bool
    codes: list[NDArray]

    def open_cells(self, blocks: Sequence[NDArray]) -> NDArray[np.bool_]:
        """Mark the cells that no layer shuts."""
        is_open = np.ones(np.broadcast_shapes(*(block.shape for block in blocks)), dtype=bool)
        for block, codes in zip(blocks, self.codes, strict=True):
            is_open &= is_known(block, codes)
        return is_open

    def rows(self, blocks: Sequence[NDArray], is_open: NDArray[np.bool_]) -> Any:
        """Return some cells as a frame or, for a model that knows no names, as an array."""
        import pandas as pd

        columns = (np.broadcast_to(block, is_open.shape)[is_open] for block in blocks)
        frame = pd.DataFrame(dict(zip(self.columns, columns, strict=False)), copy=False)
        if self.has_names:
            return frame
        table = as_frame(frame)
        assert table is not None
        return frame_to_array(table)


def _dimensions(grid: Any, layers: Sequence[Any]) -> tuple[Hashable, ...]:
    """Return the layers' dimensions, in the order of the variable that has the most of them."""
    used = list(dict.fromkeys(dim for layer in reversed(layers) for dim in layer.dims))
    orders = [
        [dim for dim in one.dims if dim in used] for one in (*layers, *grid.data_vars.values())
    ]
    longest = max(orders, key=len)
    if len(longest) < 2:
        return tuple(in_raster_order(grid, used))
    return (*(dim for dim in used if dim not in longest), *longest)


@dataclass(frozen=True)
class GridCells:
    """A grid, the `names` in it of a model's columns, and the variables that `reader` takes."""

    grid: Any
    names: list[Hashable]
    layers: list[Any]
    dims: tuple[Hashable, ...]
    reader: RowReader

    @classmethod
    def of_names(cls, grid: Any, names: list[Hashable], masks: Sequence[Any]) -> Self:
        """Gather the columns' variables, and those of the masks that are not None."""
        columns = [plain_variable(grid, name) for name in names]
        masks = [mask for mask in masks if mask is not None]
        codes = [*map(nodata_codes, columns), *(np.append(nodata_codes(one), 0) for one in masks)]
        layers = columns + masks
        reader = RowReader(list(map(str, names)), True, codes)
        return cls(grid, names, layers, _dimensions(grid, layers), reader)

    @classmethod
    def for_model(
        cls,
        model: Any,
        grid: Any,
        feature_names: FeatureNames,
        masks: Sequence[Any],
        template: Hashable | None = None,
    ) -> Self:
        """Match a fitted model's columns to a grid. A `template` shuts the cells that it lacks."""
        names = source_names(model, grid, feature_names)
        require_variables(grid, names)
        check_kinds(model, grid, names)
        grid = in_crs_of(model, grid, names)
        warn_of_packing(grid, names)
        ranges = fitted_ranges(model, grid, names)
        turned = with_fitted_longitudes(grid, ranges)
        warn_of_far_axes(turned, ranges)
        if template is None or template in names:
            cells = cls.of_names(turned, names, masks)
        elif grid.variables[template].dtype == bool:
            cells = cls.of_names(turned, names, [*masks, grid.variables[template]])
        else:
            # It is read as one more column, which the reader then leaves out.
            cells = cls.of_names(turned, [*names, template], masks)
        has_names = hasattr(unwrap(model).entrance, "feature_names_in_")
        reader = RowReader(column_names(model), has_names, cells.reader.codes)
        return replace(cells, grid=grid, names=names, reader=reader)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each of `dims`."""
        return tuple(self.grid.sizes[dim] for dim in self.dims)

    def blocks(self) -> list[NDArray]:
        """Return the whole layers in memory, with an axis of one for each dimension they lack."""
        return [layer.set_dims(self.dims).to_numpy() for layer in self.layers]
