"""Find the settings that fit best, and let a sampler jump to them.

Under generous bounds, the settings that fit are too small a share for any draw from the prior to
meet. Tempering then settles on a plateau, such as where the simulator gives next to nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from sklgp._core.typing import Floats
from sklgp._utils.parallel import batches

# Each descent starts from the best of its own trials, as the best of all tend to share a plateau.
_N_DESCENTS = 32
_N_TRIALS = 64
# Trials are up to so many times wider than the prior, to reach all orders of size near a bound.
_WIDEST = 3.0
_N_ITERATIONS = 50
# A descent ends once a step changes twice its log likelihood by less.
_SETTLED = 1e-6
_DIFFERENCE_STEP = 1e-6
# Stands for the residual of a failed run. Sums of squares of its slopes stay finite.
_FAILED = 1e100
# So many jumps go to a draw from the prior, which makes one from anywhere reversible.
_PRIOR_SHARE = 0.1


class Modes(NamedTuple):
    """A mixture of normals over the settings' standard scores.

    The precisions of each are along the columns of its `axes`.
    """

    centers: Floats
    axes: Floats
    precisions: Floats
    log_weights: Floats

    def _log_ratio(self, standard: Floats) -> Floats:
        """Return the log of the jumps' density over the prior's."""
        own = standard[:, : self.centers.shape[1]]
        along = np.einsum("pki,kij->pkj", own[:, None] - self.centers, self.axes)
        logs = (np.log(self.precisions) - self.precisions * along**2).sum(axis=2) / 2
        mixture = special.logsumexp(logs + self.log_weights, axis=1) + (own**2).sum(axis=1) / 2
        return np.logaddexp(np.log(_PRIOR_SHARE), np.log1p(-_PRIOR_SHARE) + mixture)

    def jump(
        self,
        log_likelihood: Callable[[Floats], Floats],
        particles: Floats,
        values: Floats,
        rng: np.random.Generator,
    ) -> None:
        """Take one Metropolis-Hastings step in place. Further columns come from their prior."""
        proposed = rng.standard_normal(particles.shape)
        own = proposed[:, : self.centers.shape[1]]
        picks = rng.choice(len(self.centers), len(own), p=special.softmax(self.log_weights))
        steps = np.einsum("pij,pj->pi", self.axes[picks], own / np.sqrt(self.precisions[picks]))
        is_aimed = rng.random(len(own)) > _PRIOR_SHARE
        own[is_aimed] = (self.centers[picks] + steps)[is_aimed]
        proposed_values = log_likelihood(proposed)
        gains = proposed_values - values + self._log_ratio(particles) - self._log_ratio(proposed)
        is_taken = gains > -rng.exponential(size=len(particles))
        particles[is_taken] = proposed[is_taken]
        values[is_taken] = proposed_values[is_taken]


class Ends(NamedTuple):
    """Where the descents ended, and the mean squares of their residuals, from the best on."""

    centers: Floats
    noise: Floats


def find_modes(
    residuals: Callable[[Floats], Floats],
    shape: tuple[int, int],
    least_noise: float,
    rng: np.random.Generator,
    known: Floats | None = None,
) -> tuple[Ends, Modes]:
    """Descend from many starts at once, by Levenberg-Marquardt steps under unknown white noise.

    Return their ends, and the posterior about those.
    `shape` has the numbers of residuals and of settings. A `known` row is tried too.
    """
    n_rows, n_settings = shape
    offsets = _DIFFERENCE_STEP * np.eye(n_settings + 1, n_settings, -1)

    def misfits(standard: Floats) -> Floats:
        found = residuals(standard.reshape(-1, n_settings)).reshape(*standard.shape[:-1], n_rows)
        return np.nan_to_num(found, nan=_FAILED).clip(-_FAILED, _FAILED)

    def noise_at(standard: Floats) -> Floats:
        parts = batches(len(standard), 100 * n_rows)
        found = [np.mean(misfits(standard[part]) ** 2, axis=1) for part in parts]
        return np.concatenate(found) + least_noise

    def quadratic(standard: Floats, noise: Floats) -> tuple[Floats, Floats, Floats]:
        products = np.empty((len(standard), n_settings + 1, n_settings + 1))
        for part in batches(len(standard), 100 * n_rows * len(offsets)):
            found = misfits(standard[part, None] + offsets)
            found[:, 1:] = (found[:, 1:] - found[:, :1]) / _DIFFERENCE_STEP
            products[part] = found @ found.swapaxes(1, 2)
        # A step into failed runs shows no slope.
        products[np.abs(products).max(axis=(1, 2)) >= _FAILED**2] = 0
        products /= noise[:, None, None]
        curvatures, axes = np.linalg.eigh(products[:, 1:, 1:])
        return products[:, 0, 1:], axes, np.maximum(curvatures, 0)

    trials = rng.standard_normal((_N_DESCENTS * _N_TRIALS, n_settings))
    trials *= np.repeat(np.linspace(1, _WIDEST, _N_DESCENTS), _N_TRIALS)[:, None]
    if known is not None:
        trials[0] = known
    noise = noise_at(trials)
    if noise.min() >= _FAILED**2 / n_rows / 2:
        raise ValueError("The simulator gives NaN or infinity for all settings that were tried.")
    best = noise.reshape(_N_DESCENTS, -1).argmin(axis=1) + _N_TRIALS * np.arange(_N_DESCENTS)
    centers, noise = trials[best], noise[best]
    damping = np.full(_N_DESCENTS, float(n_rows))
    live = np.arange(_N_DESCENTS)
    # The prior is left out until the end, as its pull would hold a descent on a plateau.
    for _ in range(_N_ITERATIONS):
        slopes, axes, curvatures = quadratic(centers[live], noise[live])
        along = np.einsum("ki,kij->kj", slopes, axes) / (curvatures + damping[live, None])
        moved = centers[live] - np.einsum("kij,kj->ki", axes, along)
        new_noise = noise_at(moved)
        gains = n_rows * np.log(noise[live] / new_noise)
        is_better = gains > 0
        centers[live[is_better]] = moved[is_better]
        noise[live[is_better]] = new_noise[is_better]
        damping[live] *= np.where(is_better, 0.25, 4)
        live = live[np.abs(gains) > _SETTLED]
        if not len(live):
            break
    _, axes, curvatures = quadratic(centers, noise)
    precisions = 1 + curvatures
    along = np.einsum("ki,kij->kj", centers, axes)
    shares = curvatures / precisions
    losses = n_rows * np.log(noise) + (np.log(precisions) + shares * along**2).sum(axis=1)
    means = np.einsum("kij,kj->ki", axes, shares * along)
    order = np.argsort(noise, kind="stable")
    ends = Ends(centers[order], noise[order])
    return ends, Modes(means, axes, precisions, special.log_softmax(-losses / 2))
