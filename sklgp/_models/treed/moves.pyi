from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

from .problem import TreeProblem

MOVES: tuple[str, ...]
FACTORS: tuple[str, ...]

class TreeMoves(Workspace):
    powers: Floats
    tallies: Indices
    is_greedy: bool
    repairs: bool
    def __init__(self, problem: TreeProblem, seed: int) -> None: ...
