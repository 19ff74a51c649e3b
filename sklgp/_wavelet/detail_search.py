"""Fit the kernel of the detail, by a Vecchia likelihood of the residuals."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from .._default_kernels import Candidate, DefaultKernels
from .._default_search import likelihood_of
from .._likelihood import Blocks, Observations, Sampling, sampled_blocks
from .._optimize import Optimizer
from .._parallel import Runner
from .._search import MetricSearch
from .._typing import Floats
from .detail import split_noise
from .frame import Frame
from .noise import NoiseField

_SPATIAL = Sampling(n_blocks=3000, n_given=15, n_scored=1, n_exact=100)
_ADDITIVE = Sampling(n_blocks=60, n_given=60, n_scored=20, n_exact=200)
_LEAST_SITES = 20
_N_TESTED = 20000
_LEAST_Z = 2.5
_TOLERANCE = 1e-4
_FINE_TOLERANCE = 1e-9
# The longest range, in spacings of the kept features.
_LONGEST_RANGE = 1.5
# The exponential kernel never overshoots, so a smoother one must gain this much per row.
_SMOOTH_MARGIN = 0.1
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
        if np.isfinite(self.longest).all():
            span = 2 if candidate.terms[0].nu < 1 else 20
            bounds[1:-1] = self.longest[:, None] - np.log([span, 1])
        return bounds


class _Trial(NamedTuple):
    """A fit, with its loss for the residuals in their own units."""

    loss: float
    nugget: float
    candidate: Candidate


class DetailSearch:
    """Searches on one sample of conditional densities. `data` holds the plain residuals."""

    def __init__(
        self,
        data: Observations,
        frame: Frame,
        noise: NoiseField,
        optimizer: Optimizer,
        runner: Runner,
    ) -> None:
        self.data, self.frame, self.optimizer, self.runner = data, frame, optimizer, runner
        self.mapped = frame(data.points)
        self.noise = noise(self.mapped)
        self.search = MetricSearch(self.mapped, np.ones(len(frame.sides)))
        self.is_additive = frame.n_terms > 1

    @cached_property
    def blocks(self) -> list[Blocks]:
        """The sampled conditional densities."""
        return sampled_blocks(self.mapped, self.search, _ADDITIVE if self.is_additive else _SPATIAL)

    def _standardized(self, nugget: float, columns: slice | Floats = slice(None)) -> Observations:
        data, (white, rest) = self.data, split_noise(self.noise, nugget)
        return Observations(
            np.ascontiguousarray(data.points[:, columns]),
            data.values / np.sqrt(rest)[:, None],
            (data.known_noise + white) / rest,
            data.counts,
            data.scatter / rest,
        )

    def fit_given(self, kernel: Kernel, rng: np.random.Generator) -> tuple[Kernel, bool]:
        """Fit a user's kernel, and say whether the search converged."""
        if self.optimizer.method is None or kernel.n_dims == 0:
            return clone(kernel), True
        loss = likelihood_of(self._standardized(0), self.blocks, kernel)
        starts = [kernel.theta, *self.optimizer.restarts(kernel.bounds, rng)]
        end = self.optimizer.best_of(
            loss, starts, kernel.bounds, loss.n_rows, _FINE_TOLERANCE, self.runner
        )
        return kernel.clone_with_theta(end.theta), end.converged

    def _is_correlated(self) -> bool:
        """Test whether nearest neighbours have like residuals."""
        data = self.data
        rows = np.arange(max(1, len(data.points) - _N_TESTED), len(data.points))
        nearest = self.search.query(self.mapped[rows], 1, before=rows)[:, 0]
        scaled = data.values[:, 0] / np.sqrt((self.noise + data.known_noise) / data.counts)
        products = scaled[rows] * scaled[nearest]
        return bool(products.sum() > _LEAST_Z * np.linalg.norm(products))

    def _try(self, kernels: DefaultKernels, start: Candidate, nugget: float) -> _Trial:
        # One shape must serve everywhere, and it matters most where the errors are large.
        emphasis = np.sqrt(self.noise) / np.sqrt(self.noise).mean()
        blocks = self.blocks[:1] + [
            part._replace(weights=part.weights * emphasis[part.rows[:, -1]])
            for part in self.blocks[1:]
        ]
        data = self._standardized(nugget, kernels.columns)
        found = kernels.fit(start, partial(likelihood_of, data, blocks), self.optimizer, _TOLERANCE)
        logs = np.log(split_noise(self.noise, nugget)[1]) / 2
        n_rows = sum(part.weights @ part.n_scored for part in blocks)
        jacobian = n_rows * np.mean((data.counts - 1) * logs) + sum(
            part.weights @ logs[part.rows[:, -part.n_scored[0] :]].sum(axis=1) for part in blocks
        )
        margin = _SMOOTH_MARGIN * (start.terms[0].nu > 1)
        return _Trial((found.loss + jacobian) / n_rows + margin, nugget, found)

    def _rescaled(self, kernels: DefaultKernels, trial: _Trial) -> Candidate:
        """Scale the signal and the noise alike, to suit all the rows without emphasis."""
        candidate, data = trial.candidate, self._standardized(trial.nugget, kernels.columns)
        kernel = kernels.kernel(candidate)
        loss = likelihood_of(data, self.blocks, kernel)
        gradient = loss(kernel.theta)[1]  # type: ignore[index]
        mean_square = 1 - 2 * (gradient[0] + gradient[-1]) / loss.n_rows
        return candidate.amplified(np.clip(mean_square, 0.25, 4))

    def fit_default(self, n_kept: int) -> tuple[Kernel, float] | None:
        """Return a Matern kernel with noise, and a nugget; or None if the residuals are white."""
        data, frame = self.data, self.frame
        if len(data.points) < _LEAST_SITES or not len(frame.columns) or not data.values.any():
            return None
        if not self.is_additive and not self._is_correlated():
            return None
        # Longer ranges are the wavelets' business, and would carry a gap's rim across it. The
        # interactions that a sum of columns misses may have any range.
        spacing = (frame.sides.prod() / n_kept) ** (1 / len(frame.sides))
        variance = float(np.mean(data.values[:, 0] ** 2 / (self.noise + data.known_noise)))
        longest = np.inf if self.is_additive else _LONGEST_RANGE * spacing
        kernels = _ShortKernels(data.points, variance, frame, longest)
        if self.is_additive:
            starts = [kernels.isotropic(2.5, np.sqrt(kernels.n_dims), 0.3)]
        else:
            start = kernels.isotropic(0.5, 1.0, 0.1).with_term(lengths=kernels.longest)
            starts = [start, start.with_term(nu=1.5, lengths=kernels.longest - 1)]
        tasks = [(kernels, start) for start in starts]
        found = self.runner.map(self._climb, tasks, "Fitting the detail")
        best = min(found, key=lambda trial: trial.loss)
        candidate = self._rescaled(kernels, best) if self.optimizer.method else best.candidate
        return kernels.kernel(candidate, all_columns=True), best.nugget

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
