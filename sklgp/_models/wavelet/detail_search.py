"""Choose the default kernel of the detail: a short-range one, or one for interactions."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.frame import Frame
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import optimism
from sklgp._fitting.candidates import Candidate
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.noise_field import NoiseField

from .detail import split_noise
from .detail_likelihood import DetailLikelihood, Trial, mean_square
from .whiteness import is_correlated

# Fewer sites cannot tell a kernel's variance, lengths and noise apart.
_LEAST_SITES = 20
# The longest range, in spacings of the kept features. Longer ranges are the wavelets' business,
# and would carry the residuals at the edge of a gap across it.
_LONGEST_RANGE = 1.5
# How many times shorter the range may be. The wavelets have taken the long distances out of the
# residuals, which biases it toward zero. An exponential kernel loses nothing by a long one.
_EXPONENTIAL_SPAN = 2
_SMOOTH_SPAN = 20
# The exponential kernel never overshoots, so a smoother one must gain this much per site.
_SMOOTH_MARGIN = 0.1
# A column with no effect of its own may still interact, and a huge length has no gradient. So it
# starts with at least this share of the strongest column's relevance.
_LEAST_RELEVANCE = 0.05


class DetailFit(NamedTuple):
    """The detail's kernel, its nugget, the noise field that scales it, and its loss per site."""

    kernel: Kernel
    nugget: float
    noise: NoiseField
    loss: float


class _ShortKernels(DefaultKernels):
    """Default kernels whose lengths are at most `longest`, in the units of the box."""

    def __init__(
        self, points: Floats, variance: float, frame: Frame, longest: float, learns_noise: bool
    ) -> None:
        super().__init__(points, variance, False, rotate=False, learns_noise=learns_noise)
        self.longest = self.per_length(np.log(longest * frame.units / self.scales))

    def bounds(self, candidate: Candidate) -> Floats:
        span = _EXPONENTIAL_SPAN if candidate.nu == 0.5 else _SMOOTH_SPAN
        bounds = super().bounds(candidate)
        # The lengths lie between the variance and the noise.
        bounds[1:-1, 0] = self.longest - np.log(span)
        bounds[1:-1, 1] = self.longest
        return bounds


class DetailSearch:
    """Searches on the `residuals` of sites in random order.

    Replicates have shown that a `common` share of the noise field is signal. All of it is, if the
    user has fixed the noise.
    """

    def __init__(
        self, residuals: Sites, frame: Frame, field: NoiseField, common: float, search: KernelSearch
    ) -> None:
        self.residuals = residuals
        self.frame = frame
        self.field = field
        self.common = common
        self.search = search
        self.is_needed = bool(common) or not search.learns_noise
        self.places = frame(residuals.points)
        self.noise = field(self.places)

    def _has_enough_data(self) -> bool:
        has_sites = len(self.residuals) >= _LEAST_SITES or self.is_needed
        return bool(has_sites and len(self.frame.columns) and self.residuals.targets.any())

    def _final_kernel(
        self, likelihood: DetailLikelihood, candidate: Candidate, nugget: float
    ) -> Kernel:
        """Return the kernel on all columns, with no less signal than the replicates have shown."""
        kernels = likelihood.kernels
        if self.common:
            # The wavelets have taken most of it out of the residuals, but not out of new sites.
            _, scaling = split_noise(likelihood.noise, nugget)
            least = np.log(self.common * likelihood.noise.sum() / scaling.sum() / kernels.variance)
            candidate = candidate.with_term(variance=max(candidate.terms[0].variance, least))
        return kernels.kernel(candidate, all_columns=True)

    def fit_short_range(self, n_kept: int) -> DetailFit | None:
        """Fit what is finer than `n_kept` features, or return None if the residuals are white."""
        if not self._has_enough_data():
            return None
        if not self.is_needed and not is_correlated(self.residuals, self.places, self.noise):
            return None
        sides = self.frame.sides
        spacing = (sides.prod() / n_kept) ** (1 / len(sides))
        variance = mean_square(self.residuals, self.noise)
        kernels = _ShortKernels(
            self.residuals.points,
            variance,
            self.frame,
            _LONGEST_RANGE * spacing,
            self.search.learns_noise,
        )
        blocks = self.search.blocks(self.places, np.ones(len(sides)))
        plain = DetailLikelihood(self.residuals, self.noise, blocks, kernels, self.search.optimizer)

        rough_start = kernels.isotropic(0.5, 1.0, 0.1).with_term(lengths=kernels.longest)
        smooth_start = rough_start.with_term(nu=1.5, lengths=kernels.longest - 1)
        tasks = [(rough_start,), (smooth_start,)]
        fit = plain.with_emphasis().fit_with_nugget
        rough, smooth = self.search.runner.map(fit, tasks, "Fitting the detail")
        best = smooth if smooth.loss + _SMOOTH_MARGIN < rough.loss else rough
        # The emphasis chose the shape, but the error bars must suit all the rows alike.
        kernel = self._final_kernel(plain, plain.rescaled(best), best.nugget)
        return DetailFit(kernel, best.nugget, self.field, best.loss)

    def fit_interactions(self, relevance: Floats) -> DetailFit | None:
        """Fit what a sum over the columns misses, given each term's amplitude. Any range will do.

        The noise field has taken on the size of those interactions, and dividing by it can make
        them harder to krige. So it must beat a constant by more than its nodes explain.
        """
        if not self._has_enough_data():
            return None
        flat, trial = self._fit_under_flat_noise(relevance)
        if self.field.nodes.any():
            varying = DetailLikelihood(
                self.residuals, self.noise, flat.blocks, flat.kernels, flat.optimizer
            )
            rival = varying.fit_with_nugget(trial.candidate)
            # By chance alone, each node would gain half a nat.
            chance = len(self.field.nodes) / len(self.residuals) / 2
            if rival.loss + chance < trial.loss:
                return self._interactions(varying, rival, self.field)
        return self._interactions(flat, trial, self.field.flattened(self.noise.mean()))

    def _fit_under_flat_noise(self, relevance: Floats) -> tuple[DetailLikelihood, Trial]:
        points = self.residuals.points
        noise = np.full(len(points), self.noise.mean())
        variance = mean_square(self.residuals, noise)
        kernels = DefaultKernels(
            points, variance, False, rotate=False, learns_noise=self.search.learns_noise
        )
        # Starting from the columns' own effects shortens the search where most have none.
        shares = np.maximum(relevance / relevance.max(), _LEAST_RELEVANCE)
        lengths = kernels.per_length(np.log(np.linalg.norm(shares) / shares))
        start = kernels.isotropic(2.5, 1.0, 0.3).with_term(lengths=lengths)
        # The second round has neighbours in the metric that the first one found.
        for _ in range(2):
            metric = covariance_of_kernel(kernels.kernel(start, all_columns=True), points).metric()
            blocks = self.search.blocks(points, metric)
            flat = DetailLikelihood(self.residuals, noise, blocks, kernels, self.search.optimizer)
            trial = flat.fit(start)
            start = trial.candidate
            is_exact = len(blocks) == 1
            if is_exact:
                break
        return flat, trial

    def _interactions(
        self, likelihood: DetailLikelihood, trial: Trial, field: NoiseField
    ) -> DetailFit:
        # With a free length for each column, the kernel suits these rows better than new ones.
        n_rows = round(np.sum(1 / self.residuals.shares))
        candidate = trial.candidate.amplified(optimism(trial.candidate.n_fitted, n_rows))
        kernel = self._final_kernel(likelihood, candidate, trial.nugget)
        return DetailFit(kernel, trial.nugget, field, trial.loss)
