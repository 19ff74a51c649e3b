"""Fit the fields of a kernel's Gibbs parts, and the rest of its theta, under their penalty."""

from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import (
    field_mask,
    field_precision,
    free_fields,
    leaves,
    replace_gibbs,
)
from sklgp._solvers.kernel_loss import KernelLoss
from sklgp.kernels._gibbs import FIELDS, Gibbs

from .optimize import Optimizer
from .spline_field import PenalisedLoss

# A whitened search settles in tens of steps, so this limit only ends one that has gone wrong.
_MAX_STEPS = 300
_LEAST_GAIN_PER_ROW = 1e-4
# A guess at the Hessian needs only a few rows for each node.
_N_CURVATURE_ROWS = 3000
# What a row says of a hyperparameter outside the fields, such as the noise, on the low side.
_PLAIN_INFORMATION = 0.02
# What a row says of the length apart from the amplitude, as a share of what it says of both.
_APART = 0.02
# The longest length scale, in sides of the box. See `_search_bounds`.
_LONGEST = 2.0


class GibbsFit(NamedTuple):
    """A fitted kernel, its penalised loss, and whether the search converged."""

    kernel: Kernel
    loss: float
    converged: bool


def _curvature(kernel: Kernel, points: Floats, n_rows: float) -> Floats:
    """Guess the Hessian of a loss that is worth `n_rows`.

    A row mostly measures the log variance of its innovation, which moves with twice the log
    amplitude less 2 nu times the log length. It says much less about the two apart.
    """
    sample = points[:: -(-len(points) // _N_CURVATURE_ROWS)]
    out = np.diag(np.where(field_mask(kernel), 0, 1 + _PLAIN_INFORMATION * n_rows))
    starts = {id(leaf): start for leaf, start in leaves(kernel)}
    for gibbs, places in free_fields(kernel):
        weights = gibbs.lattice.matrix(sample).toarray()
        nu = min(gibbs.smoothness, 2.5)
        free = [spec for spec in gibbs.hyperparameters if not spec.fixed]
        # The changes in each row's log amplitude, length and noise, for the kernel's own theta.
        rates = [np.zeros((3, len(sample), spec.n_elements)) for spec in free]
        for spec, rate in zip(free, rates, strict=True):
            if spec.name in places:
                rate[FIELDS.index(spec.name)] = weights
            elif spec.name == "length_scale":
                rate[1] = 1 / spec.n_elements
            else:
                rate[[0, 2] if "noise_field" in places else 0] = 0.5
        amplitude, length, noise = np.concatenate([np.empty((3, len(sample), 0)), *rates], axis=2)
        innovation = amplitude - nu * length
        information = innovation.T @ innovation + _APART * length.T @ length
        if "noise_field" in places:
            # The innovation and the noise then share what the rows say.
            information = (information + noise.T @ noise) / 2
        own = slice(starts[id(gibbs)], starts[id(gibbs)] + gibbs.n_dims)
        out[own, own] += information * 2 * n_rows / len(sample)
    return out


def _search_bounds(kernel: Kernel) -> Floats:
    """Return theta's bounds, without those on the fields, which the penalty holds.

    No length scale may grow far beyond the box. The kernel would become one over the values of
    its own length field, which would then be fitted to the targets like a mean.
    """

    def capped(gibbs: Gibbs) -> Gibbs:
        spec = gibbs.hyperparameter_length_scale
        if spec.fixed:
            return gibbs
        widths = gibbs.lattice.high - gibbs.lattice.low
        reach = _LONGEST * (widths if spec.n_elements > 1 else widths.max())
        upper = np.clip(np.maximum(reach, np.asarray(gibbs.length_scale)), *spec.bounds.T)
        return clone(gibbs).set_params(
            length_scale_bounds=np.column_stack([spec.bounds[:, 0], upper])
        )

    bounds = np.clip(replace_gibbs(kernel, capped).bounds, -700, 700)
    return np.where(field_mask(kernel)[:, None], [-np.inf, np.inf], bounds)


def fit_fields(kernel: Kernel, points: Floats, loss: KernelLoss, optimizer: Optimizer) -> GibbsFit:
    """Fit an adapted kernel's whole theta, from its present values."""
    objective = PenalisedLoss(loss, field_precision(kernel))
    if kernel.n_dims == 0:
        return GibbsFit(kernel, objective(kernel.theta, eval_gradient=False), True)
    bounds = _search_bounds(kernel)
    information = _curvature(kernel, points, loss.n_rows)
    least_gain = _LEAST_GAIN_PER_ROW * loss.n_rows
    end = objective.minimize(kernel.theta, information, optimizer, least_gain, _MAX_STEPS, bounds)
    return GibbsFit(kernel.clone_with_theta(end.theta), end.loss, end.converged)
