from .._core.simd import Workspace
from .leaf import Evidence

class CutProposal(Workspace):
    def __init__(self, evidence: Evidence, n_rows: int, max_categories: int) -> None: ...
