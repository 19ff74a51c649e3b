from sklgp._core.simd import Workspace
from sklgp._mcmc.evidence import Evidence

class CutProposal(Workspace):
    def __init__(self, evidence: Evidence, n_rows: int, max_categories: int) -> None: ...
