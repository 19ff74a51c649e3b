"""The pilot fit: one kernel for a sample of the rows, on which the grid is centred."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.amplitude import amplitude_direction
from sklgp._data.sites import Sites
from sklgp._fitting.default_kernels import SMOOTHNESSES, LossOf
from sklgp._fitting.kernel_choice import DefaultFits, KernelChoice, KernelChooser
from sklgp._fitting.kernel_draws import KernelSpace, draw_kernels
from sklgp._fitting.kernel_search import Families, KernelSearch
from sklgp._solvers.vecchia import VecchiaLikelihood

from .grid import Candidate, Grid, GridCenter, candidate_of, expand, matern_form

# Larger data can afford a more exact pilot: the budget grows beyond so many sites, up to a point.
_SITES_PER_BUDGET = 25_000
_MAX_GROWTH = 4
# A search that starts from a fit, or only for a variance, gets this share of the budget.
_SECOND_SHARE = 0.5


class PilotFit(NamedTuple):
    """The grid, its central candidate with that one's kernel and variance, and their fit.

    A grid that `is_drawn` from the posterior needs no weights.
    """

    grid: Grid
    center: Candidate
    kernel: Kernel
    variance: float
    choice: KernelChoice
    is_drawn: bool = False

    @property
    def target_variances(self) -> Floats:
        """The field's variance in each target."""
        defaults = self.choice.defaults
        shares = defaults.target_shares if defaults else np.ones(self.choice.coefficients.shape[1])
        return self.variance * shares


def _is_free(kernel: Kernel, name: str) -> bool:
    return any(spec.name.endswith(name) and not spec.fixed for spec in kernel.hyperparameters)


def _narrowed(space: KernelSpace, kernel: Kernel, center: Candidate) -> KernelSpace:
    """Keep to what a user's kernel has stated: its family, its noise and its lengths' form."""
    spec = next(one for one in kernel.hyperparameters if one.name.endswith("length_scale"))
    if spec.n_elements == 1 and space.metric.any():
        spread = np.sqrt(np.mean(space.metric[space.metric > 0] ** -2))
        metric = np.full(len(space.metric), 1 / spread)
        space = replace(space, metric=metric, length_numbers=0 * space.length_numbers)
    noise_ratio = None if _is_free(kernel, "noise_level") else center.noise_ratio
    bounds = np.maximum(spec.bounds, 1e-300)
    return replace(space, nus=[center.nu], noise_ratio=noise_ratio, length_bounds=bounds)


@dataclass(frozen=True)
class PilotFitter:
    """Finds grids, as the estimator's kernel, grid and optimiser ask.

    `products` is the user's grid, from `read_grid`.
    """

    kernel: Kernel | None
    products: list[dict[str, list[Any]]]
    has_known_noise: bool
    search: KernelSearch

    @property
    def is_complete(self) -> bool:
        """Whether the user's grid leaves nothing to fit. A given kernel supplies nu."""
        needed = {"length_scale", "noise_ratio"} | ({"nu"} if self.kernel is None else set())
        return all(needed <= set(axes) for axes in self.products)

    @property
    def uses_defaults(self) -> bool:
        """Whether the kernel's family and parameters are left to the data."""
        return self.kernel is None and not self.is_complete

    @property
    def is_searched(self) -> bool:
        """Whether any of the grid's centre is optimised."""
        return not self.is_complete and self.search.optimizer.method is not None

    @property
    def fits_range(self) -> bool:
        """Whether the length scale comes from the data, and not from the user."""
        if all("length_scale" in axes for axes in self.products):
            return False
        if self.kernel is None:
            return True
        return self.is_searched and _is_free(self.kernel, "length_scale")

    @property
    def _families(self) -> Families:
        asked = sorted({nu for axes in self.products for nu in axes.get("nu", [])})
        is_settled = all("nu" in axes for axes in self.products)
        return Families(asked if is_settled else SMOOTHNESSES, asked, two_scales=False)

    def _chooser(self, rows: Sites, site_labels: Indices) -> KernelChooser:
        sites, labels = np.unique(site_labels, return_inverse=True)
        growth = np.clip(len(sites) / _SITES_PER_BUDGET, 1, _MAX_GROWTH)
        search = replace(self.search, budget=self.search.budget.scaled(growth))
        return KernelChooser(rows, labels, search)

    def fit(self, rows: Sites, site_labels: Indices, rng: np.random.Generator) -> PilotFit:
        """Fit a kernel and coefficients from scratch, and lay the grid around them."""
        chooser = self._chooser(rows, site_labels)
        if self.kernel is not None:
            matern_form(self.kernel, rows.points)
        if not self.is_complete:
            return self._lay_grid(chooser.choose(self.kernel, rng, self._families), chooser)
        rough = chooser.default_kernels.rough_kernel()
        kernel = rough if self.kernel is None else clone(self.kernel)
        return self._lay_grid(KernelChoice(kernel, chooser.trend(rough).coefficients), chooser)

    def with_drawn_grid(
        self, pilot: PilotFit, rows: Sites, site_labels: Indices, rng: np.random.Generator
    ) -> PilotFit:
        """Replace an automatic grid by draws of the kernel, as few rows could not weigh it."""
        if any(self.products) or not self.fits_range or not self.is_searched:
            return pilot
        space = self._chooser(rows, site_labels).default_kernels.space()
        if self.kernel is not None:
            space = _narrowed(space, self.kernel, pilot.center)
        residuals = rows.less_trend(pilot.choice.coefficients)
        alike = replace(
            residuals, targets=residuals.targets * np.sqrt(pilot.variance / pilot.target_variances)
        )
        draws = draw_kernels(alike, site_labels, space, rng)
        grid = list(map(Candidate, draws.nus.tolist(), draws.metrics, draws.noise_ratios.tolist()))
        return pilot._replace(grid=grid, variance=float(np.median(draws.variances)), is_drawn=True)

    def refit(
        self,
        pilot: PilotFit,
        rows: Sites,
        site_labels: Indices,
        rng: np.random.Generator,
        *,
        is_sparser: bool,
    ) -> PilotFit:
        """Move the grid of `fit` to suit fewer rows, or else other targets at the same rows."""
        if not self.is_searched:
            return pilot
        chooser = self._chooser(rows, site_labels)
        search = chooser.search
        coefficients = chooser.trend(pilot.kernel).coefficients
        if pilot.choice.defaults is None:
            search = replace(search, optimizer=replace(search.optimizer, n_restarts=0))
            fit = search.fit_given(pilot.choice.kernel, chooser.residuals(coefficients), rng)
            return self._lay_grid(KernelChoice(fit.kernel, coefficients), chooser)

        kernels = pilot.choice.defaults.kernels
        best = pilot.choice.defaults.candidates[0]
        _, shares = chooser.residual_variances(coefficients)
        sites = chooser.residuals(coefficients, shares)
        likelihood = search.likelihood(sites, pilot.kernel, _SECOND_SHARE if is_sparser else 1.0)
        likelihood = likelihood.through(kernels.seen)
        asked = self._families.required
        starts = [best.with_term(nu=nu) for nu in sorted({*asked, best.nu})]
        # Between distant rows a smooth field can look rough.
        if is_sparser and not asked and best.nu > SMOOTHNESSES[0]:
            starts.append(kernels.best_start(SMOOTHNESSES[0], likelihood))
        found = sorted(search.fit_each(kernels, starts, likelihood), key=lambda one: one.loss)
        kernel = kernels.kernel(found[0], all_columns=True)
        defaults = DefaultFits(kernels, found, likelihood, shares)
        return self._lay_grid(KernelChoice(kernel, coefficients, defaults=defaults), chooser)

    def _centers(self, choice: KernelChoice, points: Floats) -> list[GridCenter]:
        """Return a centre for each fitted smoothness, the best first."""
        candidate, variance = candidate_of(choice.kernel, points)
        defaults = choice.defaults
        if defaults is None:
            varies_length = self.kernel is None or _is_free(self.kernel, "length_scale")
            varies_noise = self.kernel is None or _is_free(self.kernel, "noise_level")
            return [GridCenter(candidate, 0.0, varies_length, varies_noise)]
        unexplained = 0.0
        if not self.has_known_noise:
            # The loss per entry is half of 1 + log(2 pi v), for a typical conditional variance v.
            n_entries = defaults.likelihood.n_rows * len(defaults.target_shares)
            log_variance = 2 * defaults.candidates[0].loss / n_entries - 1 - np.log(2 * np.pi)
            unexplained = np.exp(min(log_variance - np.log(variance), 0))
        kernels = [defaults.kernels.kernel(one, all_columns=True) for one in defaults.candidates]
        return [
            GridCenter(candidate_of(kernel, points)[0], unexplained, True, self.search.learns_noise)
            for kernel in kernels
        ]

    def _lay_grid(self, choice: KernelChoice, chooser: KernelChooser) -> PilotFit:
        points = chooser.rows.points
        grid = expand(self.products, self._centers(choice, points))
        kernel = choice.kernel
        if any(self.products):
            # The user's grid need not hold the fit, so its likeliest candidate is the centre.
            total = chooser.residual_variances(choice.coefficients)[0] or 1.0
            shares = choice.defaults.target_shares if choice.defaults else 1.0
            sites = chooser.residuals(choice.coefficients, shares)
            blocks = chooser.search.blocks(sites.points, grid[len(grid) // 2].map, _SECOND_SHARE)
            likelihood = VecchiaLikelihood(sites, blocks)
            tasks = [(candidate, likelihood, total) for candidate in grid]
            ends = self.search.runner.map(_profile, tasks, "Scoring the grid")
            _, kernel = min(ends, key=lambda end: end[0])
        center, variance = candidate_of(kernel, points)
        return PilotFit(grid, center, kernel, variance, choice)


def _profile(candidate: Candidate, loss_of: LossOf, total: float) -> tuple[float, Kernel]:
    """Return a candidate's least loss over the field's variance, and the kernel that gives it."""
    variance = total / (1 + candidate.noise_ratio)
    kernel = candidate.kernel(variance)
    loss = loss_of(kernel)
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
