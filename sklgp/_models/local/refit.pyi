from sklgp._core.kriging import Site
from sklgp._core.patch import Patch
from sklgp._core.typing import Floats, Indices

class Refit(Site):
    def __init__(
        self,
        patch: Patch,
        values: Floats,
        n_targets: int,
        fixed_noise: Floats,
        free_noise: Floats,
        column_parameter: Indices,
        noise_parameter: int,
        rates: Floats,
        bounds: Floats,
        free_scale: bool,
    ) -> None: ...
    def run(
        self,
        designs: Indices,
        mean: Floats,
        variance: Floats,
        squared_error: Floats,
        multipliers: Floats,
    ) -> bool: ...
