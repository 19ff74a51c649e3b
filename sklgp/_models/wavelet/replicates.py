"""What the wavelets miss at a site is common to its replicates, and does not average out.

Taken for independent, replicates would make the wavelets chase every site, and trust the result.
So a share of the learned noise is one error per site, which the detail later takes over.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows
from sklgp._data.sites import weighted_sums
from sklgp._fitting.default_kernels import noise_penalty
from sklgp._solvers.features import NOISE_FLOOR

# A row or site that a fit interpolates keeps this much of a degree of freedom.
LEAST_DEGREES = 1e-3
# The common share is more than chance if it gains this much log likelihood, as two standard errors
# would.
_LEAST_GAIN = 2.0
# Limits on the log of a factor on the noise. They only keep the arithmetic sound.
_LOG_FACTORS = (-30.0, 10.0)


class Split(NamedTuple):
    """The log of a factor on the noise, its common share, and whether chance could explain that."""

    log_factor: float
    common: float
    is_chance: bool


class SharedErrors:
    """Rows with errors of variance ``known + noise``. A `common` share of `noise` is per site."""

    def __init__(self, sites: Indices, known: Floats, noise: Floats, common: float) -> None:
        self.sites = np.unique(sites, return_inverse=True)[1]
        self.known = known
        self.common = common
        self._own = known + np.maximum((1 - common) * noise, NOISE_FLOOR)
        self._precisions = np.bincount(self.sites, 1 / self._own)
        # How many times less precise a site's mean is than its rows alone would make it.
        self._design_effects = 1 + common * noise[first_rows(self.sites)] * self._precisions

    def decorrelate(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return columns and precisions whose weighted products are those under these errors.

        That holds for their products with features too, which are the same all over a site.
        """
        sites = self.sites
        effects = self._design_effects[sites]
        shares = 1 / self._own / self._precisions[sites]
        means = weighted_sums(sites, columns, shares)[sites]
        # Every row loses precision, which suits the means. Larger deviations make up for it.
        deviations = (columns - means) * np.sqrt(effects)[:, None]
        return means + deviations, 1 / (self._own * effects)

    def log_jacobian(self) -> float:
        """Return what turns the density of the decorrelated target into that of the target."""
        return float((np.bincount(self.sites) - 1) @ np.log(self._design_effects)) / 2

    def worth(self) -> Floats:
        """Return how much each row says of the noise, as a share of an independent one."""
        n_others = np.bincount(self.sites)[self.sites] - 1
        # The squares of normal errors have the square of their correlation.
        return 1 / (1 + n_others * self.common**2)

    def split(self, errors: Floats, fitted: Floats, noise: Floats) -> Split:
        """Scale and split a new `noise`, given a fit's errors and its fitted values' variance."""
        sites = self.sites
        weights = 1 / self._own
        leverage = np.bincount(sites, weights * fitted) / self._design_effects
        degrees = np.clip(1 - leverage, LEAST_DEGREES, 1)
        site_noise = noise[first_rows(sites)]
        typical = np.log(noise).mean()

        def loss(log_own: float, log_common: float) -> float:
            own = self.known + np.maximum(np.exp(log_own) * noise, NOISE_FLOOR)
            precisions = np.bincount(sites, 1 / own)
            means = np.bincount(sites, errors / own) / precisions
            between = 1 / precisions + np.exp(log_common) * site_noise
            within = np.log(own).sum() + np.log(precisions).sum()
            within += ((errors - means[sites]) ** 2 / own).sum()
            return (within + degrees @ np.log(between) + (means**2 / between).sum()) / 2

        def penalised(logs: Floats) -> float:
            return loss(*logs) + sum(noise_penalty(typical + log)[0] for log in logs)

        halves = np.log([0.5, 0.5])
        log_own, log_common = optimize.minimize(penalised, halves, bounds=[_LOG_FACTORS] * 2).x
        independent = optimize.minimize_scalar(
            loss, bounds=_LOG_FACTORS, args=(-np.inf,), method="bounded"
        )
        total = np.logaddexp(log_own, log_common)
        gain = independent.fun - loss(log_own, log_common)
        return Split(total, np.exp(log_common - total), is_chance=gain < _LEAST_GAIN)
