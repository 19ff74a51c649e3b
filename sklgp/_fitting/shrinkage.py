"""Length scales that are shrunk together, where the columns are too many to fit one each.

The log lengths are normal about their own mean. Their spread is the one of greatest evidence, which
Laplace's method gives as the penalised loss plus ``log(1 + spread**2 * information) / 2`` for each
length.
"""

from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats

from .candidates import Candidate
from .default_kernels import CandidateLoss, DefaultKernels, LossOf
from .optimize import Optimizer

# With fewer columns, or more sites for each, the data outweigh any such prior.
_LEAST_LENGTHS = 6
_SITES_PER_LENGTH = 30
# From one length for all, to lengths that differ threefold.
_SPREADS = (0.1, 0.35, 1.0)
# A normal prior of this std is as high at its mode as the prior of free lengths.
_FREE_SPREAD = 1.5
# The random directions that measure the information, and the step along each.
_N_PROBES = 6
_STEP = 0.05


def has_many_columns(kernels: DefaultKernels, n_sites: int) -> bool:
    """Say whether shrinking is worth a try."""
    return kernels.n_lengths >= _LEAST_LENGTHS and n_sites < _SITES_PER_LENGTH * kernels.n_lengths


def _information(kernels: DefaultKernels, fitted: Candidate, loss_of: LossOf) -> Floats:
    """Estimate the likelihood's curvature in each log length, by Hutchinson's method."""
    objective = CandidateLoss(kernels, fitted, loss_of)
    lengths = slice(1, 1 + kernels.n_lengths)

    def slopes(signs: Floats | float) -> Floats:
        parameters = fitted.parameters
        parameters[lengths] += _STEP * signs
        return (objective(parameters)[1] - kernels.penalty(fitted, parameters)[1])[lengths]

    directions = np.random.default_rng(0).choice([-1.0, 1.0], (_N_PROBES, kernels.n_lengths))
    changes = np.array(list(map(slopes, directions))) - slopes(0.0)
    return np.maximum((directions * changes).mean(axis=0) / _STEP, 0)


def _weighed(
    kernels: DefaultKernels, fitted: Candidate, loss_of: LossOf
) -> tuple[float, Candidate]:
    """Return a fit's negative log evidence, and the fit with its count of shrunk parameters."""
    is_free = np.isinf(fitted.spread)
    ratios = (_FREE_SPREAD if is_free else fitted.spread) ** 2 * _information(
        kernels, fitted, loss_of
    )
    n_shrunk = 0.0 if is_free else min(float(np.sum(1 / (1 + ratios))), len(ratios) - 1)
    return fitted.loss + np.log1p(ratios).sum() / 2, replace(fitted, n_shrunk=n_shrunk)


def shrink(
    kernels: DefaultKernels,
    free: Candidate,
    loss_of: LossOf,
    optimizer: Optimizer,
    tolerance: float,
) -> Candidate:
    """Return a fit of one term with free lengths, or a shrunk one of greater evidence."""
    fitted = kernels.best_start(free.nu, loss_of)
    found: list[tuple[float, Candidate]] = []
    for spread in _SPREADS:
        fitted = kernels.fit(replace(fitted, spread=spread), loss_of, optimizer, tolerance)
        found.append(_weighed(kernels, fitted, loss_of))
    found.append(_weighed(kernels, free, loss_of))
    return min(found, key=lambda pair: pair[0])[1]
