from .patch import Patch
from .splines import Splines
from .typing import Floats

MAX_LOG_FACTOR: float

class GibbsPatch(Patch):
    def __init__(
        self,
        family: int,
        variance: float,
        shape: float,
        inverse_lengths: Floats,
        splines: Splines,
        fields: Floats,
        points: Floats,
        queries: Floats,
        capacity: int,
    ) -> None: ...
    def cross(self, out: Floats) -> None: ...
