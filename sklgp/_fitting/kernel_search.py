"""The search over default kernels, by the sampled Vecchia likelihood."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._covariance.search import MetricSearch, search_for
from sklgp._solvers.vecchia import Blocks, Likelihood, Observations, Sampling, sampled_blocks
from sklgp._utils.parallel import Runner

from .default_kernels import SMOOTHNESSES, Candidate, DefaultKernels
from .optimize import Optimizer

# Few neighbours screen off the rest in space. In more dimensions it takes many, and scoring
# several rows per block pays for them.
SPATIAL = Sampling(n_blocks=4000, n_given=20, n_scored=1, n_exact=256)
HIGH_DIMENSIONAL = Sampling(n_blocks=200, n_given=80, n_scored=20, n_exact=400)

_ROUGH_TOLERANCE = 1e-4
_TOLERANCE = 1e-6
_MIN_ROWS_FOR_TWO_SCALES = 200


def likelihood_of(data: Observations, blocks: list[Blocks], kernel: Kernel) -> Likelihood:
    return Likelihood(kernel_form(kernel, data.points), data, blocks)


def blocks_for(kernel: Kernel, points: Floats, sampling: Sampling) -> list[Blocks]:
    search = search_for(points, kernel_form(kernel, points).covariance())
    return sampled_blocks(points, search, sampling)


@dataclass
class DefaultSearch:
    """Fits Matern kernels of rising smoothness, and sums of two scales.

    Real fields are not of any one family, so by default the likelihood is tilted toward long
    distances, which makes the fit serve gaps too.
    """

    kernels: DefaultKernels
    optimizer: Optimizer
    runner: Runner
    tilt: float = 0.5

    def __post_init__(self) -> None:
        sampling = SPATIAL if self.kernels.n_dims <= 3 else HIGH_DIMENSIONAL
        self._sampling = sampling._replace(tilt=self.tilt)

    def is_exact(self, data: Observations) -> bool:
        """Say whether the likelihood of these data is the exact one."""
        return len(data.points) <= self._sampling.n_exact

    def _narrow(self, data: Observations) -> Observations:
        return replace(data, points=np.ascontiguousarray(data.points[:, self.kernels.columns]))

    def pilot(self, data: Observations) -> Candidate:
        """Find a rough metric on a small sample, to choose neighbours by."""
        data = self._narrow(data)
        sampling = self._sampling._replace(n_blocks=self._sampling.n_blocks // 4)
        blocks = sampled_blocks(
            data.points, MetricSearch(data.points, 1 / self.kernels.scales), sampling
        )
        make_loss = partial(likelihood_of, data, blocks)
        start = self.kernels.best_start(1.5, make_loss)
        return self.kernels.fit(start, make_loss, self.optimizer, _ROUGH_TOLERANCE)

    def candidates(
        self, data: Observations, pilot: Candidate, rng: np.random.Generator
    ) -> list[Candidate]:
        """Return fitted candidates, the most plausible first."""
        data = self._narrow(data)
        blocks = blocks_for(self.kernels.kernel(pilot), data.points, self._sampling)
        make_loss = partial(likelihood_of, data, blocks)
        fit = partial(
            self.kernels.fit, make_loss=make_loss, optimizer=self.optimizer, tolerance=_TOLERANCE
        )

        def fit_all(starts: list[Candidate]) -> list[Candidate]:
            return self.runner.map(fit, [(start,) for start in starts], "Fitting kernels")

        found = fit_all([pilot, _revived(pilot).with_term(nu=2.5)])
        if found[1].loss < found[0].loss:
            found += fit_all([_revived(found[1]).with_term(nu=nu) for nu in SMOOTHNESSES[3:]])
        is_rough = min(found, key=lambda one: one.loss) is found[0]
        starts = [found[0].with_term(nu=0.5)] if is_rough or self.kernels.n_dims <= 3 else []
        if len(data.points) >= _MIN_ROWS_FOR_TWO_SCALES and starts:
            starts.append(_two_scales(min(found, key=lambda one: one.loss)))
        found += fit_all(starts)

        best = min(found, key=lambda one: one.loss)
        if self.optimizer.method is not None:
            starts = [
                self.kernels.random_start(best, rng) for _ in range(self.optimizer.n_restarts)
            ]
            found += sorted(fit_all(starts), key=lambda one: one.loss)[:1]
        found = self.kernels.credible(found, make_loss)
        exponentials = [one for one in found if [term.nu for term in one.terms] == [0.5]]
        return found + [_unanchored(one) for one in exponentials[:1]]


def _unanchored(exponential: Candidate) -> Candidate:
    """Lengthen an exponential kernel at the same slope, so that gaps keep their rim's level."""
    term = exponential.terms[0]
    return exponential.with_term(variance=term.variance + 3, lengths=term.lengths + 3)


def _revived(candidate: Candidate) -> Candidate:
    """Shorten the longest scales and lower the noise.

    A weak input that the noise has absorbed has no gradient, and would never come back.
    """
    lengths = candidate.terms[0].lengths
    revived = candidate.with_term(lengths=np.minimum(lengths, lengths.min() + np.log(20)))
    return replace(revived, noise=candidate.noise - 3 * (candidate.noise < np.log(1e-3)))


def _two_scales(candidate: Candidate) -> Candidate:
    """Add an exponential term of longer range."""
    term = candidate.terms[0]
    broad = term._replace(nu=0.5, variance=-1.0, lengths=term.lengths + 2, shear=0 * term.shear)
    narrow = term._replace(variance=term.variance - 0.5, lengths=term.lengths - 0.3)
    return Candidate((narrow, broad), candidate.noise)
