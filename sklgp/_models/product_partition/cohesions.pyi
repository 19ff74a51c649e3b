from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

from .problem import ClusterProblem

class Cohesion(Workspace):
    def __init__(self, features: Floats, first: int, n_dims: int) -> None: ...

def cohesions_for(problem: ClusterProblem, capacity: int) -> list[Cohesion]: ...
def within_diameter(places: Floats, labels: Indices) -> Indices: ...
