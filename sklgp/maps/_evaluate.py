"""Predict all the cells of a grid, piece by piece, at once or as Dask tasks."""

import math
import pickle
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._adapters.summaries import Summaries
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import check_sklgp_model
from sklgp._core.typing import Floats
from sklgp._utils.shipping import Parcel
from sklgp._utils.validation import MAX_QUANTILES, as_floats, check_option, check_probabilities

from ._cells import GridCells, RowReader

# The cells of one call to a model: enough to share its work, and only tens of megabytes.
_PIECE_CELLS = 2**17
# A chunk of each result has about this size, where the grid's own chunks leave that open.
_CHUNK_BYTES = 8_000_000


class Request(NamedTuple):
    """What a user wants in each cell, besides the mean and the standard deviation."""

    quantiles: Floats
    thresholds: Floats
    include_noise: bool

    @classmethod
    def checked(
        cls, quantiles: ArrayLike | None, thresholds: ArrayLike | None, include_noise: bool
    ) -> Self:
        """Check the arguments, and sort them."""
        check_option("include_noise", include_noise, (True, False))
        levels = np.empty(0) if quantiles is None else check_probabilities("quantiles", quantiles)
        limits = as_floats("thresholds", [] if thresholds is None else thresholds)
        if limits.ndim > 1 or limits.size > MAX_QUANTILES:
            raise ValueError(
                f"thresholds must be a number or a list of up to {MAX_QUANTILES:,}, got shape "
                f"{limits.shape}."
            )
        return cls(np.unique(levels), np.unique(limits), include_noise)

    @property
    def n_values(self) -> int:
        """The number of variables in the result."""
        return 2 + len(self.quantiles) + len(self.thresholds)


def _pieces(box: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
    """Halve a box until it is small. Models share work among cells that lie close together."""
    sides = [part.stop - part.start for part in box]
    if math.prod(sides) <= _PIECE_CELLS:
        yield box
        return
    axis = int(np.argmax(sides))
    middle = box[axis].start + sides[axis] // 2
    for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
        yield from _pieces((*box[:axis], half, *box[axis + 1 :]))


def _part_of(block: NDArray, box: tuple[slice, ...]) -> NDArray:
    parts = (
        slice(None) if size == 1 else part for size, part in zip(block.shape, box, strict=True)
    )
    return np.asarray(block[tuple(parts)])


class Predictor(NamedTuple):
    """A fitted model, and how to ask it about blocks of cells."""

    model: Any
    target: int
    summaries: Summaries
    reader: RowReader

    @classmethod
    def of(cls, model: Any, target: int | None, request: Request, reader: RowReader) -> Self:
        """Check that the model can answer, before any cell is read."""
        chosen = Target(model, target, any_model=True)
        if not request.include_noise:
            check_sklgp_model(chosen.model)
        limits = request.thresholds
        limits = chosen.in_model_units(limits) if len(limits) else limits
        summaries = Summaries(request.quantiles, limits, request.include_noise)
        return cls(model, chosen.index, summaries, reader)

    def __call__(self, *blocks: NDArray) -> Floats:
        """Return the values on a new first axis, with NaN in the cells that are shut."""
        shape = np.broadcast_shapes(*(block.shape for block in blocks))
        out = np.full((self.summaries.n_values, *shape), np.nan)
        for box in _pieces(tuple(slice(0, size) for size in shape)):
            parts = [_part_of(block, box) for block in blocks]
            is_open = self.reader.open_cells(parts)
            if is_open.any():
                found = self.summaries.batches(self.model, self.reader.rows(parts, is_open))
                # A copy lets go of the other targets.
                values = np.concatenate([batch[:, self.target].copy() for batch in found])
                out[(slice(None), *box)][:, is_open] = values.T
        return out


def chunks_of(cells: GridCells, chunks: Any) -> dict[Hashable, Any] | None:
    """Return the chunks that are asked for, or else those that the grid has, if any."""
    found: dict[Hashable, Any] = {}
    for variable in (*cells.grid.variables.values(), *reversed(cells.layers)):
        found |= {dim: sizes for dim, sizes in variable.chunksizes.items() if dim in cells.dims}
    if chunks is None:
        return found or None
    if not isinstance(chunks, Mapping):
        return dict.fromkeys(cells.dims, chunks)
    if unknown := [dim for dim in chunks if dim not in cells.dims]:
        raise ValueError(f"chunks names {unknown}, but the map's dimensions are {cells.dims}.")
    return found | dict(chunks)


def _predict_chunk(parcel: Parcel, *blocks: NDArray) -> Floats:
    return parcel.content(*blocks)


def _release(block: Floats, _: Parcel) -> Floats:
    """Copy one variable's part of a chunk, which then no longer keeps the others' in memory.

    The idle input matters. Dask schedules a task at once if it joins two inputs. Without that it
    writes every chunk of the first variable before any of the second, and holds them all meanwhile.
    """
    return block.copy()


def predict_lazily(
    predictor: Predictor, cells: GridCells, chunks: dict[Hashable, Any]
) -> list[Any]:
    """Return a Dask array for each of a predictor's values. No axis is spread over the grid."""
    import dask
    import dask.array as da

    asked = tuple(chunks.get(dim, "auto") for dim in cells.dims)
    try:
        sizes = da.core.normalize_chunks(asked, cells.shape, limit=_CHUNK_BYTES, dtype=np.float64)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise ValueError(f"chunks cannot be {chunks!r}: {error}") from error
    by_dim = dict(zip(cells.dims, sizes, strict=True))
    # As bytes, the model is safe from a later refit, and the scheduler need not rebuild it.
    parcel = dask.delayed(pickle.loads, pure=True)(pickle.dumps(Parcel(predictor)))
    axes = list(range(len(cells.dims)))
    inputs = []
    for layer in cells.layers:
        chunked = layer.to_base_variable().chunk({dim: by_dim[dim] for dim in layer.dims})
        inputs += [chunked.set_dims(cells.dims).data, axes]
    stacked = da.blockwise(
        _predict_chunk,
        [len(axes), *axes],
        parcel,
        None,
        *inputs,
        new_axes={len(axes): predictor.summaries.n_values},
        align_arrays=False,
        adjust_chunks=dict(enumerate(sizes)),
        token="predict_chunk",
        meta=np.empty((0,) * (len(axes) + 1)),
    )
    return [
        da.map_blocks(_release, one, parcel, meta=np.empty((0,) * len(axes))) for one in stacked
    ]
