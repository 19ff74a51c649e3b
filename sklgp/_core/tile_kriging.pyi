from .block import Block
from .patch import Patch
from .typing import Floats, Indices

class Tile(Block):
    def __init__(self, patch: Patch, values: Floats, noise: Floats) -> None: ...

def add_predictions(
    patch: Patch,
    designs: Indices,
    edges: Indices,
    members: Indices,
    weights: Floats,
    values: Floats,
    noise: Floats,
    means: Floats,
    variances: Floats | None,
    errors: Floats | None,
) -> bool: ...
def add_surroundings(
    places: Floats,
    designs: Indices,
    edges: Indices,
    members: Indices,
    weights: Floats,
    queries: Floats,
    amounts: Floats,
    total_weight: float,
    gaps: Floats,
    averages: Floats,
) -> None: ...
