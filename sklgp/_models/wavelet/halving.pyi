import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

def split_level(points: Floats, level: int, order: NDArray[np.uint64], boxes: Floats) -> None: ...
