from .neighbors import KDTree
from .simd import Workspace
from .typing import Floats, Indices

class Walk(Workspace):
    def __init__(self, tree: KDTree) -> None: ...

class Search(Walk):
    def __init__(self, tree: KDTree, k: int) -> None: ...

class NearestSearch(Search):
    def run(
        self,
        queries: Floats,
        before: Indices,
        hole_centers: Floats | None,
        hole_radii: Floats | None,
        out: Indices,
    ) -> None: ...
