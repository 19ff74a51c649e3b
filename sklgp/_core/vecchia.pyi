from .patch import Patch
from .typing import Floats, Indices

def negative_log_likelihood(
    patch: Patch,
    blocks: Indices,
    n_scored: Indices,
    block_weights: Floats,
    values: Floats,
    noise: Floats,
    noise_slopes: Floats,
    gradient: Floats | None,
    in_noise: Floats | None = None,
) -> float: ...
def whiten(
    patch: Patch, blocks: Indices, n_scored: Indices, values: Floats, noise: Floats, out: Floats
) -> bool: ...
