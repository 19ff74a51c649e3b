from sklgp._core.simd import Workspace

from .problem import TreeProblem

class Tree(Workspace):
    def __init__(self, problem: TreeProblem, theta_size: int, fit_size: int) -> None: ...
