"""Choose what a kernel's Gibbs parts leave open: lengths, lattices, smoothness and stiffness."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import noise_floor
from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import (
    adapt_kernel,
    field_mask,
    leaves,
    replace_gibbs,
    without_fields,
)
from sklgp._covariance.kernel_forms import covariance_of_kernel, is_native
from sklgp._covariance.search import search_for
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import Blocks, sampled_blocks
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.vecchia import VecchiaLikelihood
from sklgp._utils.parallel import Runner
from sklgp.kernels._gibbs import FIELDS, Gibbs

from .budgets import VALIDATED
from .calibration import soften
from .gibbs_fit import fit_fields
from .optimize import Optimizer

# Each list is tried in order. Where nothing can be held out, its second entry serves.
_SMOOTHNESSES = (0.5, 1.5, 2.5)
_STIFFNESSES = (4096.0, 256.0, 16.0, 1.0)
# Starts for the length scales, from beyond the box down to the spacing of a million sites.
_LENGTH_FACTORS = (2.0, 0.5, 0.1, 0.02, 1e-3, 1e-5)
# Every third term is held out, if that makes enough of them for a comparison.
_HELD_OUT_STEP = 3
_LEAST_HELD_OUT = 8
# A loss per row that shows that looser fields only overfit.
_OVERFIT = 0.01
# A rough kernel never overshoots into gaps, so a smoother one must lower the squared error by
# this many standard errors, or the loss per row by this much.
_LEAST_Z = 1.0
_DECISIVE_GAIN = 0.05
# Larger squared standardised errors count by their log, so that no single row decides.
_LARGEST_PLAIN_SQUARE = 6.0


class _Trial(NamedTuple):
    """A fitted kernel, its loss per held-out row, and each of those rows' weighted error."""

    kernel: Kernel
    loss: float
    squares: Floats

    def beats(self, other: "_Trial") -> bool:
        """Say whether this predicts better by more than chance."""
        gains = other.squares - self.squares
        is_closer = gains.mean() > _LEAST_Z * gains.std() / np.sqrt(len(gains))
        return bool(is_closer or self.loss + _DECISIVE_GAIN < other.loss)


def _gibbs_parts(kernel: Kernel) -> Iterator[Gibbs]:
    return (leaf for leaf, _ in leaves(kernel) if isinstance(leaf, Gibbs))


def _scaled(factor: float, points: Floats, gibbs: Gibbs) -> Gibbs:
    """Adapt a kernel, and scale its lengths if they were left to the data."""
    adapted = gibbs.adapted_to(points)
    if gibbs.length_scale is None:
        adapted.length_scale = factor * np.asarray(adapted.length_scale)[()]
    return adapted


class GibbsSearch:
    """Fits a kernel on some terms of a Vecchia likelihood, and judges it on others.

    Fitted fields can mimic much, so no choice may rest on the terms that fitted them. The sites
    must be in random order.
    """

    def __init__(self, kernel: Kernel, sites: Sites, optimizer: Optimizer, runner: Runner) -> None:
        if not is_native(kernel, sites.points):
            # Its likelihood takes single rows. The replicates' means will do to choose by.
            sites = Sites.of_rows(sites.points, sites.targets, sites.known_noise / sites.shares)
        self.given = kernel
        self.sites = sites
        self.optimizer = optimizer
        self.runner = runner
        self._sample(adapt_kernel(kernel, sites.points))

    def _sample(self, kernel: Kernel) -> None:
        """Choose the terms, with neighbours in this kernel's metric."""
        points = self.sites.points
        sampling = VALIDATED.sampling(points.shape[1], is_native(kernel, points))
        sampling = sampling._replace(n_given=min(sampling.n_given, len(points) // 4))
        search = search_for(points, covariance_of_kernel(kernel, points))
        joint, *conditional = sampled_blocks(points, search, sampling, VALIDATED.tilt)
        self.held: Blocks | None = None
        if sum(len(part.rows) for part in conditional) >= _HELD_OUT_STEP * _LEAST_HELD_OUT:
            blocks = Blocks(*map(np.concatenate, zip(*conditional, strict=True)))
            is_held = np.arange(len(blocks.rows)) % _HELD_OUT_STEP == 0
            self.held = Blocks(*(column[is_held] for column in blocks))
            conditional = [Blocks(*(column[~is_held] for column in blocks))]
        self._loss = VecchiaLikelihood(self.sites, [joint, *conditional])

    def _judge(self, kernel: Kernel) -> _Trial:
        if self.held is None:
            return _Trial(kernel, 0.0, np.zeros(1))
        sites = self.sites
        rows = self.held.rows[:, -1]
        covariance = covariance_of_kernel(kernel, sites.points)
        noise = sites.noise(covariance.noise(sites.points))
        solver = NeighborKriging(covariance, sites.points, sites.targets, noise)
        mean, variance = solver.krige(sites.points[rows], self.held.rows[:, :-1])
        variance += np.maximum(noise[rows], noise_floor(covariance.variance(sites.points[rows])))
        squares = ((sites.targets[rows] - mean) ** 2).mean(axis=1)
        losses = np.log(variance) + soften(squares / variance, _LARGEST_PLAIN_SQUARE)
        loss = np.average(losses, weights=self.held.weights) / 2
        return _Trial(kernel, float(loss), self.held.weights * squares)

    def _filled(self, kernel: Kernel, name: str, value: float) -> Kernel:
        """Set a parameter in each part that was given without it."""
        given = _gibbs_parts(self.given)

        def fill(gibbs: Gibbs) -> Gibbs:
            is_open = getattr(next(given), name) is None
            return clone(gibbs).set_params(**{name: value}) if is_open else gibbs

        return replace_gibbs(kernel, fill)

    def _choices(self, name: str, values: tuple[float, ...]) -> tuple[float, ...]:
        is_open = any(getattr(gibbs, name) is None for gibbs in _gibbs_parts(self.given))
        return values if is_open and self.held else values[1:2]

    def _fit_flat(self, nu: float, rng: np.random.Generator | None) -> Kernel:
        """Fit all but the fields, and lay the lattices out in the lengths that were found."""
        points = self.sites.points
        kernel = self._filled(self.given, "nu", nu)
        options = [replace_gibbs(kernel, partial(_scaled, one, points)) for one in _LENGTH_FACTORS]
        flat = without_fields(options[0])
        theta = options[0].theta
        # Given fields are a start of their own, which flat ones would spoil.
        has_fields = any(np.any(getattr(one, f)) for one in _gibbs_parts(kernel) for f in FIELDS)
        if flat.n_dims == 0 or has_fields:
            return adapt_kernel(kernel, points)
        loss = self._loss(flat)
        # From a poor start everything is explained as noise.
        starts = [
            min(
                (without_fields(one).theta for one in options),
                key=partial(loss, eval_gradient=False),
            )
        ]
        starts += self.optimizer.restarts(flat.bounds, rng) if rng else []
        theta[~field_mask(options[0])] = self.optimizer.best_of(
            loss, starts, flat.bounds, loss.n_rows, VALIDATED.tolerance, self.runner
        ).theta
        given = _gibbs_parts(kernel)

        def lay_out(fitted: Gibbs) -> Gibbs:
            original = next(given)
            layout = {name: getattr(original, name) for name in ("n_nodes", *FIELDS)}
            return fitted.set_params(**layout).adapted_to(points)

        return replace_gibbs(options[0].clone_with_theta(theta), lay_out)

    def _loosen(self, kernel: Kernel) -> _Trial:
        """Fit ever looser fields, while they hold up."""
        trials: list[_Trial] = []
        for stiffness in self._choices("stiffness", _STIFFNESSES):
            kernel = self._filled(kernel, "stiffness", stiffness)
            kernel = fit_fields(
                kernel, self.sites.points, self._loss(kernel), self.optimizer
            ).kernel
            trials.append(self._judge(kernel))
            best = min(trials, key=lambda trial: trial.loss)
            if trials[-1].loss > best.loss + _OVERFIT:
                break
        return best

    def run(self, rng: np.random.Generator) -> Kernel:
        """Return the kernel with nothing left open, for `fit_fields` to refine on more rows.

        Restarts go to the searches with flat fields.
        """
        self._sample(self._fit_flat(_SMOOTHNESSES[1], None))
        first, *smoother = self._choices("nu", _SMOOTHNESSES)
        best = self._loosen(self._fit_flat(first, rng))
        for nu in smoother:
            trial = self._loosen(self._fit_flat(nu, rng))
            if not trial.beats(best):
                break
            best = trial
        return best.kernel
