"""What ``kernel=None`` means: Matern kernels scaled to the data, under weak priors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.columns import SPHERE_DIMS, varying_columns
from sklgp.kernels import RotatedMatern

from .optimize import Optimizer

SMOOTHNESSES = (0.5, 1.5, 2.5, 3.5, np.inf)

# Limits on the logs of a variance, a length and the noise, relative to the data's own scales.
_VARIANCE_BOUNDS = np.log([1e-8, 1e6])
_LENGTH_BOUNDS = np.log([1e-8, 1e5])
# Less noise than the default alpha would hide behind it, and be missing from the error bars.
_NOISE_BOUNDS = np.log([1e-10, 1e1])
_SHEAR_BOUNDS = np.array([-100.0, 100.0])
_MAX_ROTATED_DIMS = 3
# The prior's slopes in a log parameter, where they are not 1.
_WEAK_SIGNAL_PULL = 0.1
_NOISE_PULL = 0.3


class Loss(Protocol):
    """A negative log likelihood of theta, and the number of rows that it is worth."""

    n_rows: float

    def __call__(self, theta: Floats, eval_gradient: bool = True) -> tuple[float, Floats] | float:
        """Return the loss, with its gradient if asked."""


class Term(NamedTuple):
    """One Matern term. The variance and lengths are logs, relative to the data's scales."""

    nu: float
    variance: float
    lengths: Floats
    shear: Floats


@dataclass(frozen=True)
class Candidate:
    """A sum of terms plus noise, and its penalised loss once it is fitted."""

    terms: tuple[Term, ...]
    noise: float
    loss: float = np.inf

    def flatten(self) -> Floats:
        """Return the free parameters, in the order of the kernel's theta."""
        parts = [np.r_[term.variance, term.lengths, term.shear] for term in self.terms]
        return np.r_[np.concatenate(parts), self.noise]

    def at(self, parameters: Floats, loss: float = np.inf) -> "Candidate":
        """Return the same families with other parameters."""
        n_lengths = len(self.terms[0].lengths)
        terms = tuple(
            Term(term.nu, row[0], row[1 : 1 + n_lengths], row[1 + n_lengths :])
            for term, row in zip(
                self.terms, np.split(parameters[:-1], len(self.terms)), strict=True
            )
        )
        return Candidate(terms, parameters[-1], loss)

    def optimism(self, n_rows: int) -> float:
        """Return the factor by which fitting shrinks squared errors, after Akaike."""
        return 1 + 2 * len(self.flatten()) / n_rows

    def amplified(self, factor: float) -> "Candidate":
        """Return the candidate with all its variances multiplied."""
        terms = tuple(term._replace(variance=term.variance + np.log(factor)) for term in self.terms)
        return Candidate(terms, self.noise + np.log(factor))

    def with_term(self, **changes: Any) -> "Candidate":
        """Return an unfitted copy with changes to its first term."""
        return Candidate((self.terms[0]._replace(**changes), *self.terms[1:]), self.noise)


class DefaultKernels:
    """Builds and fits candidates for some points, and a variance of the targets.

    Constant columns are left out: fits run on ``points[:, columns]``. The three columns of the
    sphere share one length scale.
    """

    def __init__(self, points: Floats, variance: float, on_sphere: bool, rotate: bool) -> None:
        self._n_points, self.n_columns = points.shape
        self.variance = variance or 1.0
        varying = varying_columns(points)
        scales = points.std(axis=0)
        # One wild entry must not set a column's scale.
        bulk = np.subtract(*np.quantile(points, [0.95, 0.05], axis=0))
        scales = np.where(bulk > 0, np.minimum(scales, bulk), scales)
        groups = np.arange(self.n_columns)
        if on_sphere:
            varying[:SPHERE_DIMS] = varying[:SPHERE_DIMS].any()
            scales[:SPHERE_DIMS] = np.linalg.norm(scales[:SPHERE_DIMS]) / np.sqrt(2)
            groups[:SPHERE_DIMS] = 0
        self.columns = np.flatnonzero(varying)
        self._is_placeless = not varying.any()
        if self._is_placeless:
            self.columns = np.arange(1)
            scales = np.ones(1)
        self.scales = scales[self.columns]
        self._groups = np.unique(groups[self.columns], return_inverse=True)[1]
        self.n_dims = len(self.columns) - int(on_sphere and varying[0])
        is_rotated = rotate and not on_sphere and len(self.columns) <= _MAX_ROTATED_DIMS
        self._n_shears = len(self.columns) * (len(self.columns) - 1) // 2 if is_rotated else 0

    def isotropic(self, nu: float, length: float, noise: float) -> Candidate:
        """Return a candidate whose length is the same share of every column's spread."""
        lengths = np.full(self._groups.max() + 1, np.log(length))
        return Candidate((Term(nu, 0.0, lengths, np.zeros(self._n_shears)),), np.log(noise))

    def rough_kernel(self) -> Kernel:
        """Return a kernel under which slopes come from differences between neighbours.

        Plain least squares would credit a covariate with any part of the field that it resembles.
        """
        return self.kernel(self.isotropic(0.5, 3.0, 0.01), all_columns=True)

    def kernel(self, candidate: Candidate, all_columns: bool = False) -> Kernel:
        """Return a candidate in the data's units. Constant columns get an infinite length."""
        parts = []
        for term in candidate.terms:
            lengths = np.exp(term.lengths[self._groups]) * self.scales
            upper = np.zeros((len(lengths), len(lengths)))
            if self._n_shears:
                upper[np.triu_indices(len(lengths), 1)] = term.shear
            if all_columns:
                lengths, upper = self._widen(lengths, upper)
            bounds = tuple(np.exp(_LENGTH_BOUNDS) * [self.scales.min(), self.scales.max()])
            if self._n_shears:
                shear = upper[np.triu_indices(len(lengths), 1)]
                correlation = RotatedMatern(lengths, shear, term.nu, bounds)
            else:
                correlation = Matern(lengths if len(lengths) > 1 else lengths[0], bounds, term.nu)
            parts.append(
                self._scaled(ConstantKernel, term.variance, _VARIANCE_BOUNDS) * correlation
            )
        return sum(parts[1:], parts[0]) + self._scaled(WhiteKernel, candidate.noise, _NOISE_BOUNDS)

    def _scaled(self, kind: type[Kernel], log_value: float, log_bounds: Floats) -> Kernel:
        return kind(self.variance * np.exp(log_value), tuple(self.variance * np.exp(log_bounds)))

    def _widen(self, lengths: Floats, upper: Floats) -> tuple[Floats, Floats]:
        all_lengths = np.full(self.n_columns, np.inf)
        all_upper = np.zeros((self.n_columns,) * 2)
        if not self._is_placeless:
            all_lengths[self.columns] = lengths
        all_upper[np.ix_(self.columns, self.columns)] = upper
        return all_lengths, all_upper

    def _layout(self, candidate: Candidate) -> tuple[np.ndarray, Floats]:
        """Return, for each entry of theta, the parameter that sets it and what is added."""
        n_lengths = self._groups.max() + 1
        sources = np.r_[0, 1 + self._groups, 1 + n_lengths + np.arange(self._n_shears)]
        offsets = np.r_[np.log(self.variance), np.log(self.scales), np.zeros(self._n_shears)]
        n_terms = len(candidate.terms)
        size = 1 + n_lengths + self._n_shears
        all_sources = (sources + size * np.arange(n_terms)[:, None]).ravel()
        return np.r_[all_sources, size * n_terms], np.r_[np.tile(offsets, n_terms), offsets[0]]

    def bounds(self, candidate: Candidate) -> Floats:
        """Return the limits on a candidate's parameters."""
        n_lengths = self._groups.max() + 1
        term = [_VARIANCE_BOUNDS, *[_LENGTH_BOUNDS] * n_lengths, *[_SHEAR_BOUNDS] * self._n_shears]
        return np.array([*term * len(candidate.terms), _NOISE_BOUNDS])

    def penalty(self, candidate: Candidate, parameters: Floats) -> tuple[float, Floats]:
        """Return the negative log prior and its gradient.

        Its slopes are bounded, so a few rows outweigh it. It keeps a handful of rows from being
        interpolated with confidence, and gives flat directions an optimum.
        """
        n_lengths = self._groups.max() + 1
        rows = parameters[:-1].reshape(len(candidate.terms), -1)
        logs = rows[:, : 1 + n_lengths]
        shear = rows[:, 1 + n_lengths :]
        noise = parameters[-1]
        # Distances between rows grow with the root of the dimension.
        offsets = logs - np.r_[0, np.full(n_lengths, 0.5 * np.log(4 * self.n_dims))]
        pulls = np.ones_like(offsets)
        pulls[offsets[:, 0] < 0, 0] = _WEAK_SIGNAL_PULL
        soft = np.hypot(offsets, 1.5)
        value = (pulls * (soft - 1.5)).sum() + np.log1p(shear**2).sum()
        value += _NOISE_PULL * (np.exp(noise) - noise)
        slopes = np.hstack([pulls * offsets / soft, 2 * shear / (1 + shear**2)])
        return value, np.r_[slopes.ravel(), _NOISE_PULL * (np.exp(noise) - 1)]

    def fit(
        self,
        candidate: Candidate,
        make_loss: Callable[[Kernel], Loss],
        optimizer: Optimizer,
        tolerance: float,
    ) -> Candidate:
        """Minimise the penalised loss, starting from the candidate."""
        objective = _Penalised(self, candidate, make_loss(self.kernel(candidate)))
        end = optimizer.run(
            objective, candidate.flatten(), self.bounds(candidate), objective.loss.n_rows, tolerance
        )
        fitted = candidate.at(end.theta, end.loss)
        # The floor has served as noise in the fit, so it belongs in the error bars too.
        floor = np.log(RELATIVE_NOISE_FLOOR * np.exp([t.variance for t in fitted.terms]).sum())
        return replace(fitted, noise=max(fitted.noise, floor))

    def best_start(self, nu: float, make_loss: Callable[[Kernel], Loss]) -> Candidate:
        """Scan isotropic lengths and noise levels. From a poor start all is explained as noise."""
        lengths = np.sqrt(self.n_dims) * np.array([3, 1, 0.3, 0.1, 0.02, 1e-3, 1e-5])
        starts = [self.isotropic(nu, length, noise) for length in lengths for noise in (0.3, 0.01)]
        objective = _Penalised(self, starts[0], make_loss(self.kernel(starts[0])))
        scored = [
            replace(one, loss=objective(one.flatten(), eval_gradient=False)) for one in starts
        ]
        return min(scored, key=lambda one: one.loss)

    def credible(
        self, candidates: list[Candidate], make_loss: Callable[[Kernel], Loss]
    ) -> list[Candidate]:
        """Drop candidates that may owe their fit to chance, and sort the rest, best first.

        At ranges that span only a few rows, the likelihood of pure noise has many peaks, and a
        search finds a high one. Such a candidate must beat plain noise by a wide margin.
        """
        plain = self.isotropic(1.5, 2 * np.sqrt(self.n_dims), 1.0).with_term(variance=np.log(0.02))
        loss = make_loss(self.kernel(plain))
        plain_loss = _Penalised(self, plain, loss)(plain.flatten(), eval_gradient=False)

        def is_credible(candidate: Candidate) -> bool:
            # A range of 1.4 standard deviations spans a uniform column.
            spans = [np.minimum(np.exp(term.lengths) / 1.4, 1).prod() for term in candidate.terms]
            if self._n_points < 30 or min(spans) > min(30 / self._n_points, 0.2):
                return True
            return candidate.loss + len(candidate.flatten()) + np.log(loss.n_rows) < plain_loss

        kept = [one for one in candidates if is_credible(one)]
        if len(kept) < len(candidates):
            kept.append(replace(plain, loss=plain_loss))
        return sorted(kept, key=lambda one: one.loss)

    def random_start(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """Return the same families with parameters drawn over their plausible range."""
        parameters = rng.normal(0, 1.5, len(candidate.flatten()))
        parameters[-1] = rng.uniform(np.log(1e-6), 0)
        return candidate.at(parameters)


class _Penalised:
    """A likelihood plus the prior, as a function of a candidate's parameters."""

    def __init__(self, kernels: DefaultKernels, candidate: Candidate, loss: Loss) -> None:
        self.kernels = kernels
        self.candidate = candidate
        self.loss = loss
        self.sources, self.offsets = kernels._layout(candidate)

    def __call__(self, parameters: Floats, eval_gradient: bool = True) -> Any:
        penalty, slopes = self.kernels.penalty(self.candidate, parameters)
        result = self.loss(parameters[self.sources] + self.offsets, eval_gradient)
        if not isinstance(result, tuple):
            return result + penalty
        return result[0] + penalty, np.bincount(self.sources, result[1]) + slopes
