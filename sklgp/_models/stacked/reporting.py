"""The fitted attributes and the posterior draws, in the user's units."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils import Bunch

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._solvers.trend import TrendBasis

from .fitting import Outcome
from .joint import Draws
from .stack import Stack


def _moments(stack: Stack, n_covariates: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the raw coefficients' means and variances, Sigma's mean and the noise's."""
    if stack.cells:
        mixture = [(1.0, stack.main.shared, stack.cells.center)]
    else:
        experts = stack.wide.experts
        grid = stack.wide.grid
        mixture = [
            (weight, experts[k].posterior.take(place), grid[experts[k].candidates[place]])
            for k, place, weight in stack.wide_mixture()
        ]
    to_raw = stack.basis.to_raw_covariates(n_covariates)
    means = []
    variances = []
    covariances = []
    for _, posterior, _ in mixture:
        assert posterior is not None
        factors = ((to_raw @ posterior.root) ** 2).sum(axis=1)
        means.append(to_raw @ posterior.mean)
        variances.append(np.outer(factors, np.diag(posterior.covariance)))
        covariances.append(posterior.covariance)
    weights, ratios = np.array([(weight, one.noise_ratio) for weight, _, one in mixture]).T
    mean = np.tensordot(weights, means, 1)
    return (
        mean,
        np.tensordot(weights, variances + (means - mean) ** 2, 1),
        np.tensordot(weights, covariances, 1),
        np.diag(np.tensordot(weights * ratios, covariances, 1)),
    )


def describe(outcomes: list[Outcome], data: TrainingData, scaling: TargetScaling) -> dict[str, Any]:
    """Return the attributes by name. With one target most have no axis for targets."""
    moments = [_moments(one.stack, data.rows.covariates.shape[1]) for one in outcomes]
    means, variances, covariances, noises = zip(*moments, strict=True)
    offset, scale = scaling
    first = outcomes[0]
    mean = (scale * np.hstack(means)).T
    std = (scale * np.sqrt(np.hstack(variances))).T
    with np.errstate(over="ignore"):
        covariance = linalg.block_diag(*covariances) * scale * scale[:, None]
        noise = np.concatenate(noises) * scale * scale
    log_density = sum(one.log_density for one in outcomes) - np.log(scale).sum()
    is_outlier = np.any([one.is_outlier for one in outcomes], axis=0)
    stack = first.stack
    cells = first.stack.cells
    which = 0 if len(scale) == 1 else slice(None)
    shares = np.bincount(cells.blender.cells) if cells else stack.wide_weights
    return {
        "kernel_": first.pilot.kernel,
        "grid_": [
            {"length_scale": one.length_scale, "noise_ratio": float(one.noise_ratio), "nu": one.nu}
            for one in stack.main.grid
        ],
        "weights_": stack.main.candidate_weights(),
        "partition_weights_": shares / shares.sum(),
        "partition_labels_": first.labels[data.positions],
        "optimality_gap_": max(one.gap for one in outcomes),
        "held_out_log_density_": log_density[data.positions],
        "outliers_": np.flatnonzero(is_outlier[data.positions]),
        "takeover_distances_": np.array(cells.gate[:2]) if cells else None,
        "intercept_": (offset + mean[:, 0])[which],
        "intercept_std_": std[which, 0],
        "coef_": mean[which, 1:],
        "coef_std_": std[which, 1:],
        "covariance_": covariance,
        "noise_level_": noise[which],
        "noise_floor_": RELATIVE_NOISE_FLOOR * np.diag(covariance)[which],
    }


def posterior_draws(
    groups: list[Draws], basis: TrendBasis, n_covariates: int, scaling: TargetScaling
) -> Bunch:
    """Put independent groups of targets side by side."""
    offset, scale = scaling
    n_samples = len(groups[0].noise_ratio)
    covariance = np.zeros((len(scale), len(scale), n_samples))
    ratios: list[Floats] = []
    for group in groups:
        own = slice(len(ratios), len(ratios) + len(group.covariance))
        covariance[own, own] = group.covariance
        ratios += [group.noise_ratio] * len(group.covariance)
    with np.errstate(over="ignore"):
        covariance *= scale[:, None] * scale[:, None, None]
    coefficients = np.concatenate([group.coefficients for group in groups], axis=1)
    raw = np.einsum("rp,ptk,t->trk", basis.to_raw_covariates(n_covariates), coefficients, scale)
    which = 0 if len(scale) == 1 else slice(None)
    draws = Bunch(
        intercept=(offset[:, None] + raw[:, 0])[which],
        coef=raw[which, 1:],
        covariance=covariance,
        noise_level=(np.einsum("ttk->tk", covariance) * ratios)[which],
    )
    if len(groups[0].values):
        draws.latent = np.concatenate([group.values for group in groups], axis=1)
        draws.latent *= scale[:, None]
        draws.latent = draws.latent[:, which]
    return draws
