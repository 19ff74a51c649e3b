"""The Vecchia likelihood of the detail, and the fits of one kernel family under it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._fitting.candidates import Candidate
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_search import PILOT_TOLERANCE
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.blocks import Blocks
from sklgp._solvers.vecchia import VecchiaLikelihood

from .detail import split_noise, standardize

# The nuggets that are tried in turn, as quantiles of the noise field.
_NUGGET_QUANTILES = (0.1, 0.4, 0.7)
# Under a field that varies by less than this factor, the kernel's own noise serves as a nugget.
_LEAST_CONTRAST = 2
# Limits on a rescaling, which is read from one gradient and ignores the known noise.
_RESCALING_LIMITS = (0.25, 4)


class Trial(NamedTuple):
    """A fitted kernel and its nugget. The loss is per site, for residuals in their own units."""

    loss: float
    nugget: float
    candidate: Candidate


def mean_square(residuals: Sites, noise: Floats) -> float:
    """Return the mean square of the rows' standardised residuals, given each site's noise field."""
    counts = 1 / residuals.shares
    squares = counts * residuals.targets[:, 0] ** 2
    if residuals.replicates:
        scatter = residuals.replicates.deviations[:, 0] ** 2
        squares += np.bincount(residuals.replicates.sites, scatter, len(residuals))
    return float((squares * residuals.shares / residuals.noise(noise)).sum() / counts.sum())


@dataclass(frozen=True)
class DetailLikelihood:
    """Sampled conditional densities of the `residuals`, given the `noise` field at each site."""

    residuals: Sites
    noise: Floats
    blocks: list[Blocks]
    kernels: DefaultKernels
    optimizer: Optimizer

    def with_emphasis(self) -> "DetailLikelihood":
        """Weigh each conditional density by the local standard deviation.

        One kernel must serve everywhere, and its shape matters most where the errors are large.
        """
        emphasis = np.sqrt(self.noise) / np.sqrt(self.noise).mean()
        joint, *conditional = self.blocks
        weighted = [
            part._replace(weights=part.weights * emphasis[part.rows[:, -1]]) for part in conditional
        ]
        return replace(self, blocks=[joint, *weighted])

    def _standardized(self, nugget: float) -> VecchiaLikelihood:
        sites = standardize(self.residuals, self.noise, nugget)
        return VecchiaLikelihood(sites, self.blocks).through(self.kernels.seen)

    def _log_jacobian(self, nugget: float, n_sites: float) -> float:
        """Return what turns the loss of standardised residuals into that of the residuals."""
        _, scaling = split_noise(self.noise, nugget)
        log_stds = np.log(scaling) / 2
        of_means = 0.0
        for part in self.blocks:
            scored = part.rows[:, -part.n_scored[0] :]
            of_means += part.weights @ log_stds[scored].sum(axis=1)
        n_contrasts = 1 / self.residuals.shares - 1
        return float(n_sites * np.mean(n_contrasts * log_stds) + of_means)

    def fit(self, start: Candidate, nugget: float = 0.0) -> Trial:
        """Fit a kernel beside a fixed nugget."""
        likelihood = self._standardized(nugget)
        fitted = self.kernels.fit(start, likelihood, self.optimizer, PILOT_TOLERANCE)
        loss = fitted.loss + self._log_jacobian(nugget, likelihood.n_rows)
        return Trial(loss / likelihood.n_rows, nugget, fitted)

    def fit_with_nugget(self, start: Candidate) -> Trial:
        """Raise the nugget while that helps. Unlike the kernel's noise, it is even over space."""
        best = self.fit(start)
        if not self.kernels.learns_noise or self.noise.max() <= _LEAST_CONTRAST * self.noise.min():
            return best
        for nugget in np.quantile(self.noise, _NUGGET_QUANTILES):
            trial = self.fit(best.candidate, float(nugget))
            if trial.loss >= best.loss:
                break
            best = trial
        return best

    def rescaled(self, trial: Trial) -> Candidate:
        """Scale a kernel's signal and noise alike, so that standardised errors have unit size."""
        if self.optimizer.method is None:
            return trial.candidate
        kernel = self.kernels.kernel(trial.candidate)
        loss = self._standardized(trial.nugget)(kernel)
        gradient = loss(kernel.theta)[1]  # type: ignore[index]
        # Theta starts with the log variance and ends with the log noise. The slope in a factor on
        # both is half the number of rows, times one less their mean squared standardised error.
        slope = gradient[0] + gradient[-1]
        n_rows = loss.n_rows * np.mean(1 / self.residuals.shares)
        return trial.candidate.amplified(np.clip(1 - 2 * slope / n_rows, *_RESCALING_LIMITS))
