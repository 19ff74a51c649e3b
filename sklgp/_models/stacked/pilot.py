"""The pilot fit: one kernel for a sample of the rows, on which the grid is centred."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.amplitude import amplitude_direction
from sklgp._fitting.default_kernels import SMOOTHNESSES
from sklgp._fitting.default_kernels import Candidate as Fit
from sklgp._fitting.optimize import Optimizer
from sklgp._utils.parallel import Runner

from .grid import AXES, Candidate, Center, Grid, candidate_of, expand, matern_form
from .sample import N_ROUGH_SITES, SPATIAL, MakeLoss, Residuals, Sample, fit_coefficients

_ROUGH_TOLERANCE = 1e-4
_TOLERANCE = 1e-5
_FINE_TOLERANCE = 1e-9


class Pilot(NamedTuple):
    """The grid, its central candidate, and that one's variance and coefficients.

    `variances` has one entry per target. `fitted` holds the user's kernel, if it was optimised.
    """

    grid: Grid
    center: Candidate
    variance: float
    variances: Floats
    coefficients: Floats
    kernel: Kernel
    fitted: list[Kernel]
    converged: bool = True


def _is_free(kernel: Kernel, name: str) -> bool:
    return any(spec.name.endswith(name) and not spec.fixed for spec in kernel.hyperparameters)


@dataclass
class PilotFitter:
    """Finds grids, as the estimator's kernel, grid and optimiser ask."""

    kernel: Kernel | None
    products: list[dict[str, list[Any]]]
    on_sphere: bool
    has_known_noise: bool
    optimizer: Optimizer
    runner: Runner
    rng: np.random.Generator

    @property
    def is_complete(self) -> bool:
        """Whether the user's grid leaves nothing to fit."""
        return all(set(axes) >= set(AXES[self.kernel is not None :]) for axes in self.products)

    @property
    def uses_defaults(self) -> bool:
        """Whether the kernel's family and parameters are left to the data."""
        return self.kernel is None and not self.is_complete

    @property
    def fits_range(self) -> bool:
        """Whether the length scale comes from the data, and not from the user."""
        if all("length_scale" in axes for axes in self.products):
            return False
        if self.kernel is None:
            return True
        return self.optimizer.method is not None and _is_free(self.kernel, "length_scale")

    def fit(self, sample: Sample) -> Pilot:
        """Fit a kernel and coefficients from scratch, and lay the grid around them."""
        head = sample.head(N_ROUGH_SITES)
        self._converged = True
        rough = head.rough_kernel(self.on_sphere)
        coefficients = fit_coefficients(head, rough)
        if self.uses_defaults:
            return self._fit_defaults(sample, head, coefficients)
        self._given = rough if self.kernel is None else clone(self.kernel)
        matern_form(self._given, sample.table.points)
        if self.is_complete or not (self.optimizer.method and self._given.n_dims):
            return self._lay_grid([self._given], Residuals(sample, coefficients, False))
        restarts = self.optimizer.restarts(self._given.bounds, self.rng)
        # The second round has the metric and the coefficients that the first one found.
        is_simple = len(sample.targets) <= SPATIAL.n_exact and not len(coefficients)
        for _ in range(1 if is_simple else 2):
            self._given = self._fit_given(sample, coefficients, restarts)
            restarts = []
            coefficients = fit_coefficients(head, self._given)
        pilot = self._lay_grid([self._given], Residuals(sample, coefficients, False))
        return pilot._replace(fitted=[self._given], converged=self._converged)

    def refit(self, pilot: Pilot, sample: Sample, is_sparser: bool) -> Pilot:
        """Move the grid of `fit` to suit fewer rows, or else other targets at the same rows."""
        if self.is_complete or self.optimizer.method is None:
            return pilot
        coefficients = fit_coefficients(sample.head(N_ROUGH_SITES), pilot.kernel)
        residuals = Residuals(sample, coefficients, self.kernel is None)
        if self.kernel is not None:
            kernel = (
                self._fit_given(sample, coefficients, []) if self._given.n_dims else self._given
            )
            return self._lay_grid([kernel], residuals)
        best = self._best
        asked = self._asked
        smoothnesses = {*asked, best.terms[0].nu}
        blocks = residuals.blocks(pilot.center.map, thin=2) if is_sparser else self._blocks
        make_loss = residuals.losses(blocks, self._defaults.columns)
        starts = [best.with_term(nu=nu) for nu in sorted(smoothnesses)]
        # Between distant rows a smooth field can look rough.
        if is_sparser and not asked and best.terms[0].nu > SMOOTHNESSES[0]:
            starts.append(self._defaults.best_start(SMOOTHNESSES[0], make_loss))
        found = self._fit_each(starts, make_loss, _TOLERANCE)
        return self._lay_defaults(sorted(found, key=_loss), make_loss, residuals)

    @property
    def _asked(self) -> list[float]:
        return sorted({nu for axes in self.products for nu in axes.get("nu", [])})

    def _fit_given(self, sample: Sample, coefficients: Floats, restarts: list[Floats]) -> Kernel:
        kernel = self._given
        metric = candidate_of(kernel, sample.table.points)[0].map
        residuals = Residuals(sample, coefficients, False)
        loss = residuals.losses(residuals.blocks(metric))(kernel)
        starts = [kernel.theta, *restarts]
        end = self.optimizer.best_of(
            loss, starts, kernel.bounds, loss.n_rows, _FINE_TOLERANCE, self.runner
        )
        self._converged = end.converged
        return kernel.clone_with_theta(end.theta)

    def _fit_each(self, starts: list[Fit], make_loss: MakeLoss, tolerance: float) -> list[Fit]:
        tasks = [(start, make_loss, self.optimizer, tolerance) for start in starts]
        return self.runner.map(self._defaults.fit, tasks, "Fitting kernels") if tasks else []

    def _fit_defaults(self, sample: Sample, head: Sample, coefficients: Floats) -> Pilot:
        """Find a rough metric on the first sites, then raise nu for as long as that pays."""
        points = sample.table.points
        asked = self._asked
        ladder = asked if all("nu" in axes for axes in self.products) else SMOOTHNESSES
        residuals = Residuals(head, coefficients, True)
        self._defaults = defaults = sample.default_kernels(residuals.variance, self.on_sphere)
        metric = np.zeros(points.shape[1])
        metric[defaults.columns] = 1 / defaults.scales
        make_loss = residuals.losses(residuals.blocks(metric, thin=4), defaults.columns)
        start = defaults.best_start(ladder[min(1, len(ladder) - 1)], make_loss)
        start = defaults.fit(start, make_loss, self.optimizer, _ROUGH_TOLERANCE)

        rough = defaults.kernel(start, all_columns=True)
        residuals = Residuals(sample, fit_coefficients(head, rough), True)
        self._blocks = residuals.blocks(candidate_of(rough, points)[0].map)
        make_loss = residuals.losses(self._blocks, defaults.columns)
        starts = [start.with_term(nu=nu) for nu in sorted({*ladder[:2], *asked})]
        found = self._fit_each(starts, make_loss, _TOLERANCE)
        for previous, nu in pairwise(ladder[1:]):
            best = min(found, key=_loss)
            if best.terms[0].nu == previous and nu not in asked:
                found += self._fit_each([best.with_term(nu=nu)], make_loss, _TOLERANCE)
        n_restarts = 0 if self.optimizer.method is None else self.optimizer.n_restarts
        starts = [defaults.random_start(min(found, key=_loss), self.rng) for _ in range(n_restarts)]
        found = defaults.credible(found + self._fit_each(starts, make_loss, _TOLERANCE), make_loss)
        self._best = found[0]
        return self._lay_defaults(found, make_loss, residuals)

    def _lay_defaults(self, found: list[Fit], make_loss: MakeLoss, residuals: Residuals) -> Pilot:
        """Lay the grid around fits that come best first."""
        kernels = [self._defaults.kernel(one, all_columns=True) for one in found]
        unexplained = 0.0
        if not self.has_known_noise:
            # The loss per entry is half of 1 + log(2 pi v), for a typical conditional variance v.
            n_entries = make_loss(self._defaults.kernel(found[0])).n_rows * len(residuals.shares)
            log_variance = 2 * found[0].loss / n_entries - 1 - np.log(2 * np.pi)
            field_variance = candidate_of(kernels[0], residuals.data.points)[1]
            unexplained = np.exp(min(log_variance - np.log(field_variance), 0))
        return self._lay_grid(kernels, residuals, unexplained)

    def _lay_grid(
        self, kernels: list[Kernel], residuals: Residuals, unexplained: float = 0.0
    ) -> Pilot:
        points = residuals.data.points
        is_free = [
            self.kernel is None or _is_free(self.kernel, name)
            for name in ("length_scale", "noise_level")
        ]
        centers = [Center(candidate_of(one, points)[0], unexplained, *is_free) for one in kernels]
        grid = expand(self.products, centers)
        kernel = kernels[0]
        if any(self.products):
            make_loss = residuals.losses(residuals.blocks(grid[len(grid) // 2].map, thin=2))
            tasks = [(candidate, make_loss, residuals.variance or 1.0) for candidate in grid]
            ends = self.runner.map(_profile, tasks, "Scoring the grid")
            kernel = min(ends, key=lambda end: end[0])[1]
        center, variance = candidate_of(kernel, points)
        return Pilot(
            grid, center, variance, variance * residuals.shares, residuals.coefficients, kernel, []
        )


def _loss(fit: Fit) -> float:
    return fit.loss


def _profile(candidate: Candidate, make_loss: MakeLoss, total: float) -> tuple[float, Kernel]:
    """Return a candidate's least loss over the field's variance, and the kernel that gives it."""
    variance = total / (1 + candidate.noise_ratio)
    kernel = candidate.kernel(variance)
    loss = make_loss(kernel)
    theta = kernel.theta
    direction = amplitude_direction(kernel)
    assert direction is not None
    end = optimize.minimize_scalar(
        lambda shift: loss(theta + shift * direction, eval_gradient=False),
        bounds=(-20, 20),
        method="bounded",
        options={"xatol": 1e-3},
    )
    return float(end.fun), candidate.kernel(variance * np.exp(end.x))
