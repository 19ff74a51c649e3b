from .block import Block
from .patch import Patch
from .typing import Floats, Indices

class Site(Block):
    def __init__(self, patch: Patch, values: Floats, noise: Floats) -> None: ...

def krige(
    patch: Patch,
    designs: Indices,
    values: Floats,
    noise: Floats,
    mean: Floats,
    variance: Floats,
    errors: Floats | None,
) -> bool: ...
def kriging_weights(
    patch: Patch,
    designs: Indices,
    no_values: Floats,
    noise: Floats,
    weights: Floats,
    variance: Floats,
) -> bool: ...
def regress_on_earlier(
    patch: Patch,
    designs: Indices,
    no_values: Floats,
    noise: Floats,
    query_jitter: Floats,
    first_query: int,
    weights: Floats,
    innovation: Floats,
) -> bool: ...
def propagate(parents: Indices, weights: Floats, first: int, draws: Floats) -> None: ...
def propagate_back(parents: Indices, weights: Floats, first: int, effects: Floats) -> None: ...
