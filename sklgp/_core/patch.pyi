from sklearn.gaussian_process.kernels import Kernel

from .simd import Workspace
from .typing import Floats, Indices

TABULATED_MATERN_FAMILY: int
PERIODIC_FAMILY: int
RATIONAL_QUADRATIC_FAMILY: int
COMPACT_FAMILIES: dict[str, int]
RELATIVE_NOISE_FLOOR: float

class Patch(Workspace):
    capacity: int
    n_dims: int
    n_parameters: int

class NativePatch(Patch):
    def __init__(
        self,
        families: Indices,
        variances: Floats,
        shapes: Floats,
        maps: Floats,
        points: Floats,
        queries: Floats,
        capacity: int,
    ) -> None: ...
    def cross(self, out: Floats) -> None: ...

class ObjectPatch(Patch):
    def __init__(
        self, kernel: Kernel, points: Floats, queries: Floats, capacity: int, with_noise: bool
    ) -> None: ...

def signal_variance(kernel: Kernel, points: Floats) -> Floats: ...
def correlate(
    family: int, shape: float, squared_distances: Floats, with_slopes: bool
) -> tuple[Floats, Floats, Floats]: ...
def matern_family(nu: float) -> int: ...
