from sklgp._core.typing import Floats, Indices

def nearest_outside(
    places: Floats, cells: Indices, core: Indices, found: Indices, out: Indices
) -> int: ...
