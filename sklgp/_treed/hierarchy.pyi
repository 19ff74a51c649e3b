from .._core.simd import Workspace
from .priors import Priors

class LeafPrior(Workspace):
    def __init__(self, priors: Priors) -> None: ...
