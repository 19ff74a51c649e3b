"""Warnings of a grid whose numbers seem to mean something else than the model's did."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

from ._grid import is_packed


def warn_of_packing(grid: Any, names: Sequence[Hashable]) -> None:
    """Warn, and do not unpack: the model's rows may have been sampled from these very numbers."""
    if packed := [name for name in names if is_packed(grid.variables[name])]:
        warnings.warn(
            f"The grid's {packed} are still packed, so the model gets the stored numbers. Unless it "
            "was fitted on those, open the file with mask_and_scale=True.",
            stacklevel=4,
        )
