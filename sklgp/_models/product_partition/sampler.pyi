from sklgp._core.typing import Floats
from sklgp._mcmc.metropolis import Metropolis

from .problem import ClusterProblem, ClusterState

MOVES: tuple[str, ...]
FACTORS: tuple[str, ...]
SUMMARIES: tuple[str, ...]

class ClusterSampler(Metropolis):
    inverse_densities: Floats
    errors: Floats
    n_recorded: int
    def __init__(self, problem: ClusterProblem, state: ClusterState, seed: int) -> None: ...
    def run(
        self, n_sweeps: int, n_splits: int, moves_rows: bool = ..., records: bool = ...
    ) -> None: ...
    def settle_noises(self) -> None: ...
    def summarize(self, summaries: Floats) -> None: ...
    def state(self) -> ClusterState: ...
