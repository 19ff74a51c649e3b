from .kdtree import NearestSearch, Search, Walk
from .neighbors import KDTree
from .typing import Floats, Indices

class Locator(Walk):
    def __init__(
        self, tree: KDTree, root: Floats, most_sites: int, margin: float, overlap: float
    ) -> None: ...
    def run(self, queries: Floats) -> tuple[Floats, Indices, Indices, Floats]: ...

class DesignSearch(Search):
    def __init__(self, tree: KDTree, k: int, softness: float) -> None: ...
    def run(
        self, boxes: Floats, hole_centers: Floats | None, hole_radii: Floats | None, out: Indices
    ) -> None: ...

class RimSearch(NearestSearch):
    def extend(self, probes: Floats, n_checked: int, designs: Indices) -> None: ...
