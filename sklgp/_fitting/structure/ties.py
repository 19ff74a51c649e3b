"""How the fields and the noise of targets are correlated, from their errors in the same rows.

Each row is predicted from those before it. The first errors are then mostly the field's, and the
last mostly noise. If f and g are the field's shares of two targets' errors, their correlation is
``field * sqrt(f g) + noise * sqrt((1 - f) (1 - g))``.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._predictive.across_targets import Ties, as_correlation
from sklgp._solvers.precision import precision_of, whitening
from sklgp._utils.parallel import Runner, stop_if_cancelled

# So many rows give a correlation to a twentieth.
N_ROWS = 400
_LEAST_ROWS = 4
# Correlations are tried at these of Fisher's z, and then at these steps from the best.
_COARSE = np.linspace(-4, 4, 17)
_FINE = np.linspace(-0.4, 0.4, 9)
# What a correlation must gain in log likelihood, beside the log of the number of pairs.
_LEAST_GAIN = 3.0


class Innovations(NamedTuple):
    """The standardised errors of some rows, and the field's share of each and of the values."""

    rows: Indices
    errors: Floats
    shares: Floats
    share: float

    @classmethod
    def of(cls, kernel: Kernel, table: Sites, rows: Indices) -> "Innovations":
        """Take single rows in random order, whose targets have zero mean."""
        covariance = covariance_of_kernel(kernel, table.points)
        noise = table.noise(covariance.noise(table.points))
        root = whitening(precision_of(covariance, table.points, noise, True), Runner()).columns
        errors = root @ table.targets[:, 0]
        errors /= np.sqrt(np.mean(errors**2)) + 1e-300
        shares = np.clip(1 - (root * root) @ noise, 0, 1)
        share = 1 - np.median(noise) / max(table.targets.var(), np.median(noise), 1e-300)
        return cls(rows, errors, shares, float(share))


def _gains(errors: Floats, weights: Floats, field: Floats, noise: Floats) -> Floats:
    """Return the gain in log likelihood at each pair of correlations, which are Fisher's z."""
    first, second = errors
    tied = np.tanh(field)[..., None] * weights[0] + np.tanh(noise)[..., None] * weights[1]
    free = 1 - tied**2
    squares = (first**2 + second**2 - 2 * tied * first * second) / free
    return (first**2 + second**2 - squares - np.log(free)).sum(axis=-1) / 2


def _pair(one: Innovations, other: Innovations, least: float) -> Floats:
    """Return the correlations of two fields, of their noise, and of their last errors."""
    _, left, right = np.intersect1d(one.rows, other.rows, return_indices=True)
    if len(left) < _LEAST_ROWS:
        return np.zeros(3)
    errors = np.array([one.errors[left], other.errors[right]])
    shares = np.array([one.shares[left], other.shares[right]])
    weights = np.sqrt([shares.prod(axis=0), (1 - shares).prod(axis=0)])
    if (np.abs(weights @ errors.prod(axis=0)) <= np.linalg.norm(weights, axis=1)).all():
        return np.zeros(3)

    def best(field: Floats, noise: Floats) -> Floats:
        field, noise = np.meshgrid(field, noise)
        # One number for both, or a zero, costs less than two.
        costs = least * ((field != 0) * 1 + ((noise != 0) & (noise != field)))
        place = np.argmax(_gains(errors, weights, field, noise) - costs)
        return np.array([field.flat[place], noise.flat[place]])

    coarse = best(_COARSE, _COARSE)
    found = np.tanh(best(*(np.append(0, own + _FINE) for own in coarse)))
    return np.append(found, found @ np.median(weights, axis=1))


def find_ties(innovations: Sequence[Innovations]) -> Ties:
    """Return the correlations. Those that the rows do not show clearly are zero."""
    size = len(innovations)
    found = np.tile(np.eye(size), (3, 1, 1))
    least = _LEAST_GAIN + np.log(size * (size - 1) / 2)
    for s, t in combinations(range(size), 2):
        stop_if_cancelled()
        found[:, s, t] = found[:, t, s] = _pair(innovations[s], innovations[t], least)
    field, noise, errors = found
    shares = np.array([one.share for one in innovations])
    values = field * np.sqrt(np.outer(shares, shares)) + noise * np.sqrt(
        np.outer(1 - shares, 1 - shares)
    )
    return Ties(*map(as_correlation, (field, noise, values, errors)))
