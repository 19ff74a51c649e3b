"""The columns of a table that say where its rows are, read with no model and no other column."""

from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats

from .categories import as_objects
from .columns import resolve_columns
from .inputs import as_frame, read_table, time_columns


class Places(NamedTuple):
    """Those columns and their names. `mixes_units` says that some but not all were dates."""

    values: Floats
    names: list[str]
    mixes_units: bool


def read_places(name: str, X: Any, selection: Any, coordinates: str) -> Places:
    """Read the columns that the parameter `name` selects. None means the first two."""
    frame = as_frame(X)
    table: Any = frame
    if frame is None:
        table = X if isinstance(X, np.ndarray) and X.ndim == 2 else as_objects(X)
    known = None if frame is None else np.array(frame.columns, dtype=object)
    columns = resolve_columns(
        name, slice(2) if selection is None else selection, table.shape[1], known
    ).tolist()
    if coordinates == "lonlat" and len(columns) != 2:
        raise ValueError(f'coordinates="lonlat" needs two columns in {name}, got {len(columns)}.')
    names = [f"x{column}" if known is None else str(known[column]) for column in columns]
    chosen = table[:, columns]
    values = read_table(f"X ({', '.join(names)})", chosen)
    return Places(values, names, 0 < len(time_columns(chosen)) < len(columns))
