"""What ``kernel=None`` means: Matern kernels scaled to the data, under weak priors."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from sklgp._core.covariance import NativeCovariance, noise_floor
from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import SPHERE_DIMS, indicator_groups, varying_columns
from sklgp._data.labels import first_rows, label_rows
from sklgp._data.scales import column_scales
from sklgp._solvers.kernel_loss import KernelLoss
from sklgp._solvers.vecchia import VecchiaLikelihood
from sklgp.kernels import RotatedMatern

from .budgets import MAX_SPATIAL_DIMS
from .candidates import Candidate, Term, best_of
from .kernel_draws import KernelSpace
from .optimize import Optimizer

# Gives the negative log likelihood of a kernel's theta.
LossOf = Callable[[Kernel], KernelLoss]

# The Matern families that have a closed form in the core.
SMOOTHNESSES = (0.5, 1.5, 2.5, 3.5, np.inf)

# Limits on the logs of a variance, a length and the noise, relative to the data's own scales.
# They only keep the arithmetic sound: the priors below do the rest.
_VARIANCE_BOUNDS = np.log([1e-8, 1e6])
_LENGTH_BOUNDS = np.log([1e-8, 1e5])
_SHEAR_BOUNDS = np.array([-100.0, 100.0])
# Less noise than the default alpha would hide behind it, and be missing from the error bars.
_NOISE_BOUNDS = np.log([1e-10, 1e1])
# The prior of a log variance or length is quadratic within this distance of its mode, and beyond
# it falls with a slope of 1, which is what two rows say.
_PRIOR_WIDTH = 1.5
# The slope toward a weak signal is smaller, since data may well be mostly noise.
_WEAK_SIGNAL_SLOPE = 0.1
# The slope toward little noise. It keeps a few rows from being interpolated with confidence, and
# is less than one row's 1/2, so exact data still win.
_NOISE_SLOPE = 0.3
# A length that spans voids wider than this multiple of a column's scale just ignores the column.
_WIDEST_VOIDS = 1e3
# At this scale two labels are as far apart as two rows of a standardised column usually are.
_INDICATOR_SCALE = 1.0
# A length of this many standard deviations spans a uniform column, in a kernel's sense.
_SPANNING_LENGTH = 1.4
# A fit may be chance if its range holds fewer points than this, and less than this share of all.
_FEW_POINTS = 30
_SMALL_SHARE = 0.2
# Noise is checked for a signal at these multiples of the rows' spacing, with this share of it.
_FINE_LENGTHS = (1.5, 5)
_FINE_SHARE = 0.5
# So many points' nearest neighbours give the spacing to about a tenth.
_N_SPACINGS = 100


def _least_spacing(points: Floats) -> float:
    """Return the usual distance to the nearest other point, among the last, which lie closest."""
    points = points[np.sort(first_rows(label_rows(points)))]
    last = points[-_N_SPACINGS:]
    others = KDTree(points).query(last, 2)[:, 1]
    nearest = np.where(others < 0, np.inf, np.linalg.norm(points[others] - last, axis=1))
    return float(np.clip(np.median(nearest), *np.exp(_LENGTH_BOUNDS)))


def noise_penalty(log_noise: float) -> tuple[float, float]:
    """Return the negative log prior of the noise, for targets of unit size, and its slope."""
    noise = np.exp(log_noise)
    return _NOISE_SLOPE * (noise - log_noise), _NOISE_SLOPE * (noise - 1)


class DefaultKernels:
    """Builds and fits candidates for some points, and a variance of the targets.

    Constant columns are left out: fits run on ``points[:, columns]``. The three columns of the
    sphere share one length scale, as do those of a category. With `rotate`, spatial kernels may
    stretch in any direction.
    """

    def __init__(
        self,
        points: Floats,
        variance: float,
        on_sphere: bool,
        rotate: bool,
        learns_noise: bool = True,
    ) -> None:
        self.learns_noise = learns_noise
        self._n_points, self.n_columns = points.shape
        self.variance = variance or 1.0
        varies = varying_columns(points)
        scales = column_scales(points)
        # Columns with the same number share a length scale.
        length_numbers = np.arange(self.n_columns)
        if on_sphere:
            varies[:SPHERE_DIMS] = varies[:SPHERE_DIMS].any()
            scales[:SPHERE_DIMS] = np.linalg.norm(scales[:SPHERE_DIMS]) / np.sqrt(2)
            length_numbers[:SPHERE_DIMS] = 0
        categories = indicator_groups(points)
        for group in categories:
            scales[group] = _INDICATOR_SCALE
            length_numbers[group] = group.start
        self.columns = np.flatnonzero(varies)
        self._is_one_place = not varies.any()
        if self._is_one_place:
            self.columns = np.arange(1)
            scales = np.ones(1)
        self.scales = scales[self.columns]
        self._length_numbers = np.unique(length_numbers[self.columns], return_inverse=True)[1]
        self.n_lengths = int(self._length_numbers.max()) + 1
        # The log of how much wider each column is with its voids. Its length may span those or not.
        widths = np.maximum([points[:, column].std() for column in self.columns] / self.scales, 1)
        self._voids = self.per_length(np.log(np.minimum(widths, _WIDEST_VOIDS)))
        n_seen = len(self.columns)
        self.n_dims = self.n_lengths + int(on_sphere and varies[0])
        is_rotated = rotate and self.n_lengths == n_seen <= MAX_SPATIAL_DIMS
        self._n_shears = n_seen * (n_seen - 1) // 2 if is_rotated else 0

    def with_variance(self, variance: float) -> Self:
        """Return the same kernels, for other targets at these points."""
        scaled = copy(self)
        scaled.variance = variance or 1.0
        return scaled

    @property
    def metric(self) -> Floats:
        """The diagonal map under which every column that varies has the same spread."""
        metric = np.zeros(self.n_columns)
        metric[self.columns] = 1 / self.scales
        return metric

    def seen(self, points: Floats) -> Floats:
        """Return points as the fits take them."""
        return np.ascontiguousarray(points[:, self.columns])

    def per_length(self, values: Floats) -> Floats:
        """Average a value for each column that varies over those that share a length scale."""
        return np.bincount(self._length_numbers, values) / np.bincount(self._length_numbers)

    def space(self, nus: Sequence[float] = SMOOTHNESSES) -> KernelSpace:
        """Return the kernels of one term, without rotation, to draw from."""
        length_numbers = np.zeros(self.n_columns, dtype=np.intp)
        length_numbers[self.columns] = self._length_numbers
        metric = self.metric * (not self._is_one_place)
        noise_ratio = None if self.learns_noise else 0.0
        return KernelSpace(nus, metric, length_numbers, self.n_dims, noise_ratio)

    def isotropic(self, nu: float, length: float, noise: float) -> Candidate:
        """Return a candidate whose length is the same multiple of every column's spread."""
        lengths = np.full(self.n_lengths, np.log(length))
        log_noise = np.log(noise) if self.learns_noise else _NOISE_BOUNDS[0]
        return Candidate((Term(nu, 0.0, lengths, np.zeros(self._n_shears)),), log_noise)

    def start_like(self, covariance: NativeCovariance, nu: float) -> Candidate:
        """Return a candidate of one term, with the metric and the variances of another fit."""
        metric = covariance.metric()
        metric = (np.diag(metric) if metric.ndim == 1 else metric)[:, self.columns]
        upper = np.linalg.qr(metric, mode="r")
        inverses = np.abs(np.diag(upper)) if self._n_shears else np.linalg.norm(metric, axis=0)
        lengths = self.per_length(
            np.clip(-np.log(inverses * self.scales + 1e-300), *_LENGTH_BOUNDS)
        )
        shears = np.sign(np.diag(upper))[:, None] * upper / (inverses + 1e-300)
        shear = shears[np.triu_indices(len(upper), 1)][: self._n_shears].clip(*_SHEAR_BOUNDS)
        variance, noise = np.log(
            np.array([covariance.variances.sum(), covariance.white]) / self.variance
        )
        noise = np.clip(noise, *_NOISE_BOUNDS) if self.learns_noise else _NOISE_BOUNDS[0]
        return Candidate((Term(nu, variance, lengths, shear),), noise)

    def rough_kernel(self) -> Kernel:
        """Return a kernel under which slopes come from differences between neighbours.

        Plain least squares would credit a covariate with any part of the field that it resembles.
        """
        return self.kernel(self.isotropic(nu=0.5, length=3.0, noise=0.01), all_columns=True)

    def kernel(self, candidate: Candidate, all_columns: bool = False) -> Kernel:
        """Return a candidate in the data's units. Constant columns get an infinite length."""
        first, *others = (
            self._scaled(ConstantKernel, term.variance, _VARIANCE_BOUNDS)
            * self._correlation(term, all_columns)
            for term in candidate.terms
        )
        return sum(others, first) + self._scaled(WhiteKernel, candidate.noise, _NOISE_BOUNDS)

    def _correlation(self, term: Term, all_columns: bool) -> Kernel:
        lengths = np.exp(term.lengths[self._length_numbers]) * self.scales
        upper = np.zeros((len(lengths), len(lengths)))
        if self._n_shears:
            upper[np.triu_indices(len(lengths), 1)] = term.shear
        if all_columns:
            lengths, upper = self._widen(lengths, upper)
        bounds = tuple(np.exp(_LENGTH_BOUNDS) * [self.scales.min(), self.scales.max()])
        if self._n_shears:
            return RotatedMatern(lengths, upper[np.triu_indices(len(lengths), 1)], term.nu, bounds)
        return Matern(lengths if len(lengths) > 1 else lengths[0], bounds, term.nu)

    def _scaled(self, kind: type[Kernel], log_value: float, log_bounds: Floats) -> Kernel:
        return kind(self.variance * np.exp(log_value), tuple(self.variance * np.exp(log_bounds)))

    def _widen(self, lengths: Floats, upper: Floats) -> tuple[Floats, Floats]:
        all_lengths = np.full(self.n_columns, np.inf)
        all_upper = np.zeros((self.n_columns, self.n_columns))
        if not self._is_one_place:
            all_lengths[self.columns] = lengths
        all_upper[np.ix_(self.columns, self.columns)] = upper
        return all_lengths, all_upper

    def theta_layout(self, candidate: Candidate) -> tuple[Indices, Floats]:
        """Return, for each entry of theta, the parameter that sets it and what is added to that."""
        first_shear = 1 + self.n_lengths
        sources = np.r_[0, 1 + self._length_numbers, first_shear + np.arange(self._n_shears)]
        offsets = np.r_[np.log(self.variance), np.log(self.scales), np.zeros(self._n_shears)]
        n_terms = len(candidate.terms)
        term_size = first_shear + self._n_shears
        all_sources = (sources + term_size * np.arange(n_terms)[:, None]).ravel()
        return np.r_[all_sources, term_size * n_terms], np.r_[np.tile(offsets, n_terms), offsets[0]]

    def bounds(self, candidate: Candidate) -> Floats:
        """Return the limits on a candidate's parameters."""
        lengths = [_LENGTH_BOUNDS] * self.n_lengths
        term = [_VARIANCE_BOUNDS, *lengths, *[_SHEAR_BOUNDS] * self._n_shears]
        noise = _NOISE_BOUNDS if self.learns_noise else _NOISE_BOUNDS[[0, 0]]
        return np.array([*term * len(candidate.terms), noise])

    def penalty(self, candidate: Candidate, parameters: Floats) -> tuple[float, Floats]:
        """Return the negative log prior and its gradient.

        Its slopes are bounded, so a few rows outweigh it. It keeps a handful of rows from being
        interpolated with confidence, and gives flat directions an optimum.
        """
        by_term = parameters[:-1].reshape(len(candidate.terms), -1)
        logs = by_term[:, : 1 + self.n_lengths]
        shear = by_term[:, 1 + self.n_lengths :]
        # Distances between rows grow with the root of the dimension.
        modes = np.r_[0, np.full(self.n_lengths, np.log(2 * np.sqrt(self.n_dims)))]
        offsets = logs - modes
        if np.isinf(candidate.spread):
            offsets[:, 1:] -= np.clip(offsets[:, 1:], 0, self._voids)
        slopes = np.ones_like(offsets)
        slopes[offsets[:, 0] < 0, 0] = _WEAK_SIGNAL_SLOPE
        deviations = np.zeros(offsets.shape)
        if np.isfinite(candidate.spread):
            # Only the lengths' mean answers to the mode.
            deviations[:, 1:] = offsets[:, 1:] - offsets[:, 1:].mean(axis=1, keepdims=True)
            offsets -= deviations
            slopes[:, 1:] /= self.n_lengths
        pulls = deviations / candidate.spread**2
        distances = np.hypot(offsets, _PRIOR_WIDTH)
        noise_value, noise_slope = noise_penalty(parameters[-1])
        value = (slopes * (distances - _PRIOR_WIDTH)).sum() + np.log1p(shear**2).sum() + noise_value
        value += (pulls * deviations).sum() / 2
        gradient = np.hstack([slopes * offsets / distances + pulls, 2 * shear / (1 + shear**2)])
        return value, np.r_[gradient.ravel(), noise_slope]

    def fit(
        self, candidate: Candidate, loss_of: LossOf, optimizer: Optimizer, tolerance: float
    ) -> Candidate:
        """Minimise the penalised loss, starting from the candidate."""
        objective = CandidateLoss(self, candidate, loss_of)
        end = optimizer.run(
            objective, candidate.parameters, self.bounds(candidate), objective.n_rows, tolerance
        )
        fitted = candidate.at(end.theta, end.loss)
        # The floor has served as noise in the fit, so it belongs in the error bars too.
        floor = noise_floor(np.exp([term.variance for term in fitted.terms]).sum())
        return replace(fitted, noise=max(fitted.noise, float(np.log(floor))))

    def score(self, candidates: list[Candidate], loss_of: LossOf) -> list[Candidate]:
        """Return candidates of one family as they are, with their losses."""
        objective = CandidateLoss(self, candidates[0], loss_of)
        return [
            replace(one, loss=objective(one.parameters, eval_gradient=False)) for one in candidates
        ]

    def best_start(self, nu: float, loss_of: LossOf, stretch: Floats | float = 0.0) -> Candidate:
        """Scan isotropic lengths and noise levels. From a poor start all is explained as noise."""
        lengths = np.sqrt(self.n_dims) * np.array([3, 1, 0.3, 0.1, 0.02, 1e-3, 1e-5])
        starts = [self.isotropic(nu, length, noise) for length in lengths for noise in (0.3, 0.01)]
        starts = [one.with_term(lengths=one.terms[0].lengths + stretch) for one in starts]
        return best_of(self.score(starts, loss_of))

    def starts(self, nu: float, loss_of: LossOf) -> list[Candidate]:
        """Return the best start and, if columns have voids, the best that reaches across them."""
        starts = [self.best_start(nu, loss_of)]
        if self._voids.max() > 1:
            starts.append(self.best_start(nu, loss_of, self._voids))
        return starts

    def hidden_in_noise(
        self, fitted: Candidate, likelihood: VecchiaLikelihood, nu: float
    ) -> Candidate | None:
        """Return a fit with most of its noise turned into a fine term, if that is more likely.

        A broad fit has no slope toward a signal at the rows' spacing, such as a weekly cycle
        under a trend, and so a search leaves that in the noise.
        """
        spacing = _least_spacing(likelihood.sites.points / self.scales)
        trials = []
        for multiple in _FINE_LENGTHS:
            (fine,) = self.isotropic(nu, multiple * spacing, 1.0).terms
            fine = fine._replace(variance=fitted.noise + np.log(_FINE_SHARE))
            noise = fitted.noise + np.log1p(-_FINE_SHARE)
            trials.append(fitted.with_parts((fine, fitted.terms[0]), noise))
        # The likelihood alone decides, since the fit that follows answers to the prior.
        kernels = map(self.kernel, [fitted, *trials])
        before, *losses = np.array([likelihood(kernel)(kernel.theta, False) for kernel in kernels])
        gain = before - min(losses)
        return trials[np.argmin(losses)] if gain > np.log(likelihood.n_rows) else None

    def best_single_column(self, nu: float, loss_of: LossOf) -> Candidate:
        """Scan starts in which one column alone has a short length.

        Among many idle columns, a search that starts with all of them can miss the few that matter.
        """
        idle = self.isotropic(nu, length=7 * np.sqrt(self.n_dims), noise=0.1)
        lengths = np.where(np.eye(self.n_lengths), 0.0, idle.terms[0].lengths)
        return best_of(self.score([idle.with_term(lengths=row) for row in lengths], loss_of))

    def credible(self, candidates: list[Candidate], loss_of: LossOf) -> list[Candidate]:
        """Drop candidates that may owe their fit to chance, and sort the rest, best first.

        At ranges that span only a few rows, the likelihood of pure noise has many peaks, and a
        search finds a high one. Such a candidate must beat plain noise by one nat for each of its
        parameters, as in AIC, and by the log of the rows for the choice among those peaks.
        """
        plain = self.isotropic(nu=candidates[0].nu, length=2 * np.sqrt(self.n_dims), noise=1.0)
        plain = plain.with_term(variance=np.log(0.02))
        objective = CandidateLoss(self, plain, loss_of)
        plain = replace(plain, loss=objective(plain.parameters, eval_gradient=False))
        least_share = min(_FEW_POINTS / self._n_points, _SMALL_SHARE)

        def is_credible(candidate: Candidate) -> bool:
            share_in_range = min(
                np.minimum(np.exp(term.lengths) / _SPANNING_LENGTH, 1).prod()
                for term in candidate.terms
            )
            if self._n_points < _FEW_POINTS or share_in_range > least_share:
                return True
            margin = candidate.n_fitted + np.log(objective.n_rows)
            return bool(candidate.loss + margin < plain.loss)

        kept = [one for one in candidates if is_credible(one)]
        if len(kept) < len(candidates):
            kept.append(plain)
        # A second term, too, must gain a nat for each of its parameters.
        return sorted(kept, key=lambda one: one.loss + one.n_fitted)

    def random_start(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """Return the same families with parameters drawn over their plausible range."""
        parameters = rng.normal(0, _PRIOR_WIDTH, len(candidate.parameters))
        parameters[-1] = rng.uniform(np.log(1e-6), 0)
        return candidate.at(parameters)


class CandidateLoss:
    """A likelihood plus the prior, as a function of a candidate's parameters."""

    def __init__(self, kernels: DefaultKernels, candidate: Candidate, loss_of: LossOf) -> None:
        self._kernels = kernels
        self._candidate = candidate
        self._loss = loss_of(kernels.kernel(candidate))
        self._sources, self._offsets = kernels.theta_layout(candidate)
        self.n_rows = self._loss.n_rows

    def __call__(self, parameters: Floats, eval_gradient: bool = True) -> Any:
        penalty, slopes = self._kernels.penalty(self._candidate, parameters)
        result = self._loss(parameters[self._sources] + self._offsets, eval_gradient)
        if not isinstance(result, tuple):
            return result + penalty
        return result[0] + penalty, np.bincount(self._sources, result[1]) + slopes
