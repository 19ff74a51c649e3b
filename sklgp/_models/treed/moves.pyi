from sklgp._mcmc.region_moves import RegionMoves

from .problem import TreeProblem
from .state import State

MOVES: tuple[str, ...]
FACTORS: tuple[str, ...]

class TreeMoves(RegionMoves):
    def __init__(self, problem: TreeProblem, state: State, seed: int) -> None: ...
