"""Choose what a kernel's Gibbs parts leave open: lengths, lattices, smoothness and stiffness."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.kriging import krige
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import (
    adapt_kernel,
    field_mask,
    leaves,
    replace_gibbs,
    without_fields,
)
from sklgp._covariance.kernel_forms import ObjectForm, kernel_form
from sklgp._covariance.search import search_for
from sklgp._solvers.vecchia import Blocks, Likelihood, Observations, Sampling, sampled_blocks
from sklgp._utils.parallel import Runner
from sklgp.kernels._gibbs import FIELDS, Gibbs

from .gibbs_fit import fit_fields
from .kernel_search import likelihood_of
from .optimize import Optimizer

_SMOOTHNESSES = (0.5, 1.5, 2.5)
_STIFFNESSES = (4096.0, 256.0, 16.0, 1.0)
_LENGTH_FACTORS = (2.0, 0.5, 0.1, 0.02, 1e-3, 1e-5)
# Long distances get extra weight, so that the choices serve gaps too. The head is scored jointly,
# so it is kept short enough to leave terms to hold out.
_SPATIAL = Sampling(n_blocks=4500, n_given=20, n_scored=1, n_exact=10, tilt=0.5)
_HIGH_DIMENSIONAL = _SPATIAL._replace(n_blocks=2000, n_given=40)
# Each block costs a Python call.
_OBJECT_KERNEL = _SPATIAL._replace(n_blocks=150)
_HELD_OUT_STEP = 3
_LEAST_HELD_OUT = 8
_FLAT_TOLERANCE = 1e-5
# A loss per row that shows that looser fields only overfit.
_OVERFIT = 0.01
# A rough kernel never overshoots into gaps, so a smoother one must lower the squared error by
# this many standard errors, or the loss per row by this much.
_LEAST_Z = 1.0
_DECISIVE_GAIN = 0.05
# Larger squared errors count by their log, so that no single row decides.
_OUTLIER = 6.0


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

    def __init__(
        self, kernel: Kernel, data: Observations, optimizer: Optimizer, runner: Runner
    ) -> None:
        adapted = adapt_kernel(kernel, data.points)
        if isinstance(kernel_form(adapted, data.points), ObjectForm):
            # Its likelihood takes single rows. The replicates' means will do to choose by.
            data = replace(data, counts=np.ones(len(data.counts)))
        self.given = kernel
        self.data = data
        self.optimizer = optimizer
        self.runner = runner
        self._sample(adapted)

    def _sample(self, kernel: Kernel) -> None:
        """Choose the terms, with neighbours in this kernel's metric."""
        points = self.data.points
        form = kernel_form(kernel, points)
        sampling = _SPATIAL if points.shape[1] <= 3 else _HIGH_DIMENSIONAL
        sampling = _OBJECT_KERNEL if isinstance(form, ObjectForm) else sampling
        n_given = min(sampling.n_given, len(points) // 4)
        self.fitted = sampled_blocks(
            points, search_for(points, form.covariance()), sampling._replace(n_given=n_given)
        )
        self.held: Blocks | None = None
        if sum(len(part.rows) for part in self.fitted[1:]) >= _HELD_OUT_STEP * _LEAST_HELD_OUT:
            blocks = Blocks(*map(np.concatenate, zip(*self.fitted[1:], strict=True)))
            is_held = np.arange(len(blocks.rows)) % _HELD_OUT_STEP == 0
            kept, self.held = (
                Blocks(*(part[one] for part in blocks)) for one in (~is_held, is_held)
            )
            self.fitted = [self.fitted[0], kept]

    def _loss(self, kernel: Kernel) -> Likelihood:
        return likelihood_of(self.data, self.fitted, kernel)

    def _judge(self, kernel: Kernel) -> _Trial:
        if self.held is None:
            return _Trial(kernel, 0.0, np.zeros(1))
        data = self.data
        designs, rows = np.split(self.held.rows, [-1], axis=1)
        rows = rows[:, 0]
        covariance = kernel_form(kernel, data.points).covariance()
        noise = (covariance.noise(data.points) + data.known_noise) / data.counts
        mean = np.empty((len(rows), data.values.shape[1]))
        variance = np.empty(len(rows))
        patch = covariance.patch(data.points, data.points[rows], designs.shape[1] + 1)
        if not krige(patch, designs.copy(), data.values, noise, mean, variance, None):
            raise IndefiniteKernelError
        floor = RELATIVE_NOISE_FLOOR * covariance.variance(data.points[rows]) + 1e-300
        variance += np.maximum(noise[rows], floor)
        squares = ((data.values[rows] - mean) ** 2).mean(axis=1)
        weights = self.held.weights
        ratios = squares / variance
        ratios = np.minimum(ratios, _OUTLIER) * (1 + np.log(np.maximum(ratios / _OUTLIER, 1)))
        loss = np.average(np.log(variance) + ratios, weights=weights) / 2
        return _Trial(kernel, float(loss), weights * squares)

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
        points = self.data.points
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
            loss, starts, flat.bounds, loss.n_rows, _FLAT_TOLERANCE, self.runner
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
            kernel = fit_fields(kernel, self.data.points, self._loss(kernel), self.optimizer).kernel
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
