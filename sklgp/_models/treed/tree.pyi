from sklgp._core.simd import Workspace

from .problem import Problem

class Tree(Workspace):
    def __init__(self, problem: Problem, theta_size: int, fit_size: int) -> None: ...
