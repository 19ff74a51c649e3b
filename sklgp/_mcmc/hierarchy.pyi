from sklgp._core.simd import Workspace

from .priors import Priors

class RegionPrior(Workspace):
    def __init__(self, priors: Priors) -> None: ...
