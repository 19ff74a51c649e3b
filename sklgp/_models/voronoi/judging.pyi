from sklgp._mcmc.region_moves import RegionMoves

from .problem import CellProblem, CellState

class CellJudge(RegionMoves):
    def __init__(self, problem: CellProblem, state: CellState, seed: int) -> None: ...
    def use_rows(self, n_rows: int) -> None: ...
