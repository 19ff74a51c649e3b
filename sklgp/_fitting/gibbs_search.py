"""Choose what a kernel's Gibbs parts leave open: lattices, smoothness, stiffness and noise."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel, WhiteKernel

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
from .comparison import is_clear_gain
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
# Judging a term is far cheaper than fitting it, and a few rough places hold most of the squared
# error. So the terms that judge are drawn from a sample of this many times the size.
_JUDGED_FACTOR = 4
# A loss per row that shows that looser fields only overfit.
_OVERFIT = 0.01
# The standard errors by which a smoother kernel, and a noise field, must differ to count.
_LEAST_Z = 1.0
_LEAST_NOISE_Z = 2.0
# The share of the white noise that a noise field starts with.
_VARYING_SHARE = 0.9
# Larger squared standardised errors count by their log, so that no single row decides.
_LARGEST_PLAIN_SQUARE = 6.0


class _Trial(NamedTuple):
    """A fitted kernel, and each held-out row's weighted loss and squared error."""

    kernel: Kernel
    losses: Floats
    squares: Floats

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def beats(self, other: "_Trial") -> bool:
        """Say whether this smoother kernel predicts better by more than chance.

        A better loss is not enough. It can come from calm regions, while rough ones overshoot.
        """
        is_surer = is_clear_gain(other.losses - self.losses, _LEAST_Z)
        return is_clear_gain(other.squares - self.squares, -_LEAST_Z if is_surer else _LEAST_Z)


def _with_noise_field(kernel: Kernel) -> Kernel | None:
    """Move most of a free white noise into a flat noise field, if any was found and it may."""
    kernel = clone(kernel)
    gibbs, *others = _gibbs_parts(kernel)
    whites = [leaf for leaf, _ in leaves(kernel) if type(leaf) is WhiteKernel and leaf.n_dims]
    is_open = gibbs.noise_field is None and gibbs.noise_field_bounds == "free"
    if others or len(whites) != 1 or not (is_open and gibbs.lattice.size):
        return None
    (white,) = whites
    if np.isclose(white.theta, white.bounds[:, 0]):
        return None
    log_std = np.log(_VARYING_SHARE * white.noise_level / gibbs.variance) / 2
    gibbs.noise_field = np.full(gibbs.lattice.size, log_std / len(gibbs.lattice.columns))
    white.noise_level *= 1 - _VARYING_SHARE
    return kernel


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
        self._sample(adapt_kernel(kernel, sites.points), judged_factor=1)

    def _sample(self, kernel: Kernel, judged_factor: int = _JUDGED_FACTOR) -> None:
        """Choose the terms, with neighbours in this kernel's metric."""
        points = self.sites.points
        sampling = VALIDATED.sampling(points.shape[1], is_native(kernel, points))
        sampling = sampling._replace(n_given=min(sampling.n_given, len(points) // 4))
        search = search_for(points, covariance_of_kernel(kernel, points))
        joint, *conditional = sampled_blocks(points, search, sampling, VALIDATED.tilt)
        # The first choose the stiffness, and the second all else.
        self.held: Blocks | None = None
        self._more_held: Blocks | None = None
        if sum(len(part.rows) for part in conditional) >= _HELD_OUT_STEP * _LEAST_HELD_OUT:
            blocks = Blocks(*map(np.concatenate, zip(*conditional, strict=True)))
            is_held = np.arange(len(blocks.rows)) % _HELD_OUT_STEP == 0
            conditional = [Blocks(*(column[~is_held] for column in blocks))]
            self.held = Blocks(*(column[is_held] for column in blocks))
            if judged_factor > 1 and len(points) > sampling.n_blocks:
                sampling = sampling._replace(n_blocks=judged_factor * sampling.n_blocks)
                _, *larger = sampled_blocks(points, search, sampling, VALIDATED.tilt)
                blocks = Blocks(*map(np.concatenate, zip(*larger, strict=True)))
                is_held = ~np.isin(blocks.rows[:, -1], conditional[0].rows[:, -1])
            self._more_held = Blocks(*(column[is_held] for column in blocks))
        self._loss = VecchiaLikelihood(self.sites, [joint, *conditional])

    def _judge(self, kernel: Kernel, held: Blocks | None) -> _Trial:
        if held is None:
            return _Trial(kernel, np.zeros(1), np.zeros(1))
        sites = self.sites
        rows = held.rows[:, -1]
        covariance = covariance_of_kernel(kernel, sites.points)
        noise = sites.noise(covariance.noise(sites.points))
        solver = NeighborKriging(covariance, sites.points, sites.targets, noise)
        mean, variance = solver.krige(sites.points[rows], held.rows[:, :-1])
        variance += np.maximum(noise[rows], noise_floor(covariance.variance(sites.points[rows])))
        squares = ((sites.targets[rows] - mean) ** 2).mean(axis=1)
        losses = np.log(variance) + soften(squares / variance, _LARGEST_PLAIN_SQUARE)
        weights = held.weights / held.weights.mean()
        return _Trial(kernel, weights * losses / 2, weights * squares)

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
            trials.append(self._judge(kernel, self.held))
            best = min(trials, key=lambda trial: trial.loss)
            if trials[-1].loss > best.loss + _OVERFIT:
                break
        return self._judge(best.kernel, self._more_held)

    def run(self, rng: np.random.Generator) -> Kernel:
        """Return the kernel with nothing left open, for `fit_fields` to refine on more rows.

        Restarts go to the searches with flat fields.
        """
        self._sample(self._fit_flat(_SMOOTHNESSES[1], None))
        first, *smoother = self._choices("nu", _SMOOTHNESSES)
        flat = self._fit_flat(first, rng)
        best = self._loosen(flat)
        noise_varies = False
        if self.held and is_native(flat, self.sites.points) and (noisy := _with_noise_field(flat)):
            trial = self._loosen(noisy)
            noise_varies = is_clear_gain(best.losses - trial.losses, _LEAST_NOISE_Z)
            best = trial if noise_varies else best
        for nu in smoother:
            flat = self._fit_flat(nu, rng)
            trial = self._loosen((_with_noise_field(flat) or flat) if noise_varies else flat)
            if not trial.beats(best):
                break
            best = trial
        return best.kernel
