from .patch import Patch
from .typing import Floats

class DotPatch(Patch):
    def __init__(self, offset: float, points: Floats, queries: Floats, capacity: int) -> None: ...

class PairPatch(Patch):
    def __init__(self, first: Patch, second: Patch, is_product: bool) -> None: ...
