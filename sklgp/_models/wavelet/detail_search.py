"""Fit the kernel of the detail, by a Vecchia likelihood of the residuals."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import optimism
from sklgp._fitting.default_kernels import Candidate, DefaultKernels
from sklgp._fitting.kernel_search import PILOT_TOLERANCE, KernelSearch
from sklgp._fitting.noise_field import NoiseField
from sklgp._solvers.blocks import Blocks
from sklgp._solvers.vecchia import VecchiaLikelihood

from .detail import split_noise, standardize
from .frame import Frame

_LEAST_SITES = 20
_N_TESTED = 20000
# The fit leaves white noise slightly anticorrelated, so chance seldom reaches this.
_LEAST_Z = 2.0
# The longest range, in spacings of the kept features.
_LONGEST_RANGE = 1.5
# The exponential kernel never overshoots, so a smoother one must gain this much per row.
_SMOOTH_MARGIN = 0.1
_LEAST_RELEVANCE = 0.05
_NUGGET_QUANTILES = (0.1, 0.4, 0.7)


class _ShortKernels(DefaultKernels):
    """Default kernels whose lengths are at most `longest`, in the frame's units.

    The wavelets have taken the long distances out of the residuals, which biases the range
    toward zero. An exponential kernel loses nothing by a long one, so it is held near the limit.
    """

    def __init__(self, points: Floats, variance: float, frame: Frame, longest: float) -> None:
        super().__init__(points, variance, on_sphere=False, rotate=False)
        self.longest = np.log(longest * frame.units / self.scales)

    def bounds(self, candidate: Candidate) -> Floats:
        bounds = super().bounds(candidate)
        span = 2 if candidate.nu < 1 else 20
        bounds[1:-1] = self.longest[:, None] - np.log([span, 1])
        return bounds


class DetailFit(NamedTuple):
    """The detail's kernel, its nugget, the noise field that scales it, and its loss per site."""

    kernel: Kernel
    nugget: float
    noise: NoiseField
    loss: float


class _Trial(NamedTuple):
    """A fit, with its loss for the residuals in their own units."""

    loss: float
    nugget: float
    candidate: Candidate


class DetailSearch:
    """Searches on one sample of conditional densities. `sites` hold the plain residuals."""

    def __init__(self, sites: Sites, frame: Frame, noise: NoiseField, search: KernelSearch) -> None:
        self.sites = sites
        self.frame = frame
        self.search = search
        self.places = frame(sites.points)
        self.field = noise
        self.noise = noise(self.places)
        self.counts = 1 / sites.shares
        self.is_additive = frame.n_terms > 1

    @cached_property
    def blocks(self) -> list[Blocks]:
        """The sampled conditional densities."""
        return self.search.blocks(self.places, np.ones(len(self.frame.sides)))

    def _likelihood(
        self, kernels: DefaultKernels, nugget: float, blocks: list[Blocks]
    ) -> VecchiaLikelihood:
        sites = standardize(self.sites, self.noise, nugget)
        return VecchiaLikelihood(sites, blocks).on_columns(kernels.columns)

    def _is_correlated(self) -> bool:
        """Test whether nearest neighbours have like residuals."""
        sites = self.sites
        rows = np.arange(max(1, len(sites) - _N_TESTED), len(sites))
        search = MetricSearch(self.places, np.ones(len(self.frame.sides)))
        nearest = search.query(self.places[rows], 1, before=rows)[:, 0]
        scaled = sites.targets[:, 0] / np.sqrt(sites.noise(self.noise))
        products = scaled[rows] * scaled[nearest]
        # Calm rows may far outnumber the rough ones, such as those along a front.
        tests = (products, products * np.sqrt(self.noise[rows]))
        return any(one.sum() > _LEAST_Z * np.linalg.norm(one) for one in tests)

    def _try(self, kernels: DefaultKernels, start: Candidate, nugget: float) -> _Trial:
        # One shape must serve everywhere, and it matters most where the errors are large.
        emphasis = np.sqrt(self.noise) / np.sqrt(self.noise).mean()
        if self.is_additive:
            emphasis = np.ones(len(emphasis))
        blocks = self.blocks[:1] + [
            part._replace(weights=part.weights * emphasis[part.rows[:, -1]])
            for part in self.blocks[1:]
        ]
        likelihood = self._likelihood(kernels, nugget, blocks)
        found = kernels.fit(start, likelihood, self.search.optimizer, PILOT_TOLERANCE)
        logs = np.log(split_noise(self.noise, nugget)[1]) / 2
        n_rows = likelihood.n_rows
        jacobian = n_rows * np.mean((self.counts - 1) * logs) + sum(
            part.weights @ logs[part.rows[:, -part.n_scored[0] :]].sum(axis=1) for part in blocks
        )
        margin = _SMOOTH_MARGIN * (start.nu > 1)
        return _Trial((found.loss + jacobian) / n_rows + margin, nugget, found)

    def _rescaled(self, kernels: DefaultKernels, trial: _Trial) -> Candidate:
        """Scale the signal and the noise alike, to suit all the rows without emphasis."""
        candidate = trial.candidate
        kernel = kernels.kernel(candidate)
        loss = self._likelihood(kernels, trial.nugget, self.blocks)(kernel)
        gradient = loss(kernel.theta)[1]  # type: ignore[index]
        mean_square = 1 - 2 * (gradient[0] + gradient[-1]) / (loss.n_rows * self.counts.mean())
        return candidate.amplified(np.clip(mean_square, 0.25, 4))

    def fit_default(self, n_kept: int, relevance: Floats, common: float) -> DetailFit | None:
        """Fit a Matern kernel with noise, or return None if the residuals are white.

        `relevance` is the amplitude of each term of the wavelets' sum. Replicates have shown
        that a `common` share of the noise field is signal.
        """
        frame = self.frame
        is_few = len(self.sites) < _LEAST_SITES and not common
        if is_few or not len(frame.columns) or not self.sites.targets.any():
            return None
        if self.is_additive:
            return self._fit_interactions(relevance, common)
        if not common and not self._is_correlated():
            return None
        # Longer ranges are the wavelets' business, and would carry a gap's rim across it.
        spacing = (frame.sides.prod() / n_kept) ** (1 / len(frame.sides))
        kernels = _ShortKernels(
            self.sites.points, self._variance(), frame, _LONGEST_RANGE * spacing
        )
        start = kernels.isotropic(0.5, 1.0, 0.1).with_term(lengths=kernels.longest)
        starts = [start, start.with_term(nu=1.5, lengths=kernels.longest - 1)]
        tasks = [(kernels, start) for start in starts]
        trials = self.search.runner.map(self._climb, tasks, "Fitting the detail")
        return self._found(kernels, min(trials, key=lambda trial: trial.loss), common)

    def _variance(self) -> float:
        """Return the mean square of the rows' standardised residuals."""
        sites = self.sites
        squares = self.counts * sites.targets[:, 0] ** 2
        if sites.replicates:
            scatter = sites.replicates.deviations[:, 0] ** 2
            squares += np.bincount(sites.replicates.sites, scatter, len(sites))
        return float((squares * sites.shares / sites.noise(self.noise)).sum() / self.counts.sum())

    def _found(self, kernels: DefaultKernels, trial: _Trial, common: float) -> DetailFit:
        candidate = (
            self._rescaled(kernels, trial) if self.search.optimizer.method else trial.candidate
        )
        if self.is_additive:
            n_rows = round(self.counts.sum())
            candidate = candidate.amplified(optimism(len(candidate.parameters), n_rows))
        if common:
            # The wavelets have taken most of it out of the residuals, but not out of new sites.
            rest = split_noise(self.noise, trial.nugget)[1]
            least = np.log(common * self.noise.sum() / rest.sum() / kernels.variance)
            candidate = candidate.with_term(variance=max(candidate.terms[0].variance, least))
        return DetailFit(
            kernels.kernel(candidate, all_columns=True), trial.nugget, self.field, trial.loss
        )

    def _fit_interactions(self, relevance: Floats, common: float) -> DetailFit:
        """Fit what a sum over the columns misses. It may have any range.

        The noise field has taken on the size of those interactions, and dividing by it can make
        them harder to krige. So it must beat a constant by more than its nodes explain.
        """
        flat = copy(self)
        flat.noise = np.full(len(self.noise), self.noise.mean())
        flat.field = self.field.flattened(self.noise.mean())
        kernels = DefaultKernels(self.sites.points, flat._variance(), False, rotate=False)
        shares = np.maximum(relevance / relevance.max(), _LEAST_RELEVANCE)
        lengths = np.log(np.linalg.norm(shares) / shares)
        best = _Trial(np.inf, 0.0, kernels.isotropic(2.5, 1.0, 0.3).with_term(lengths=lengths))
        # The second round has neighbours in the metric that the first one found.
        for _ in range(2):
            kernel = kernels.kernel(best.candidate, all_columns=True)
            metric = covariance_of_kernel(kernel, self.sites.points).metric()
            self.blocks = flat.blocks = self.search.blocks(self.sites.points, metric)
            best = flat._try(kernels, best.candidate, 0.0)
            if len(self.blocks) == 1:
                break
        if self.field.nodes.any():
            varying = self._climb(kernels, best.candidate)
            if varying.loss + len(self.field.nodes) / len(self.noise) / 2 < best.loss:
                return self._found(kernels, varying, common)
        return flat._found(kernels, best, common)

    def _climb(self, kernels: DefaultKernels, start: Candidate) -> _Trial:
        """Raise the nugget while that helps. The kernel's own noise grows with the detail."""
        best = self._try(kernels, start, 0.0)
        varies = self.noise.max() > 2 * self.noise.min()
        for nugget in np.quantile(self.noise, _NUGGET_QUANTILES) if varies else []:
            trial = self._try(kernels, best.candidate, float(nugget))
            if trial.loss >= best.loss:
                break
            best = trial
        return best
