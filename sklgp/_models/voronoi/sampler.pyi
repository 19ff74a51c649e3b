from sklgp._core.typing import Floats

from .judging import CellJudge
from .problem import CellState

MOVES: tuple[str, ...]
FACTORS: tuple[str, ...]
SUMMARIES: tuple[str, ...]

class CellSampler(CellJudge):
    n_marks: int
    shares: Floats
    def settle(self, n_shifts: int) -> None: ...
    def summarize(self, summaries: Floats, curved: Floats, marks: Floats) -> None: ...
    def state(self) -> CellState: ...
