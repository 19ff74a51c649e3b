from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

class Meter(Workspace): ...

class Metropolis(Workspace):
    powers: Floats
    tallies: Indices
    def __init__(self, seed: int, n_moves: int) -> None: ...
