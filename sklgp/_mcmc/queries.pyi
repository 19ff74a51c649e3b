from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

from .packed_regions import PackedRegions

class RegionTable(Workspace):
    def __init__(self, packed: PackedRegions) -> None: ...

class Predictor(Workspace):
    def __init__(self, table: RegionTable, points: Floats, terms: Floats) -> None: ...
    def run(
        self, labels: Indices, include_noise: bool, means: Floats, spreads: Floats | None
    ) -> None: ...
