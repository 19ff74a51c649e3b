from .patch import NativePatch
from .simd import Workspace
from .typing import Floats, Indices

class Bundler(Workspace):
    def __init__(
        self, patch: NativePatch, size: int, values: Floats, noise: Floats, for_gradient: bool
    ) -> None: ...
    def krige(
        self, designs: Indices, means: Floats, variances: Floats, errors: Floats | None
    ) -> bool: ...
    def negative_log_likelihood(
        self, blocks: Indices, block_weights: Floats, noise_slopes: Floats, gradient: Floats | None
    ) -> float: ...
