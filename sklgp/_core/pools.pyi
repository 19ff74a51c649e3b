from .kdtree import Walk
from .neighbors import KDTree
from .typing import Floats, Indices

class Pooler(Walk):
    def __init__(
        self,
        tree: KDTree,
        radii: Floats,
        variations: Floats,
        most_shared: int,
        most_sites: int,
        precisions: Floats,
    ) -> None: ...
    def run(self, totals: Floats, firsts: Indices) -> None: ...
