"""The fitted attributes and the posterior draws, in the user's units."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils import Bunch

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.reporting import Estimates, noise_and_trend, per_target
from sklgp._estimator.structure import Structure

from .fitting import StackFit
from .joint import Draws
from .stack import Stack


class _Moments(NamedTuple):
    """The raw coefficients' means and variances, and the means of Sigma and of the noise."""

    mean: Floats
    variance: Floats
    covariance: Floats
    noise: Floats


def _moments(stack: Stack, n_covariates: int) -> _Moments:
    if stack.cells:
        mixture = [(1.0, stack.partitions.shared, stack.cells.center)]
    else:
        experts = stack.global_experts.experts
        grid = stack.global_experts.grid
        mixture = [
            (weight, experts[k].posterior.take(place), grid[experts[k].candidates[place]])
            for k, place, weight in stack.global_mixture()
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
    weights = np.array([weight for weight, _, _ in mixture])
    ratios = np.array([candidate.noise_ratio for _, _, candidate in mixture])
    mean = np.tensordot(weights, means, 1)
    return _Moments(
        mean,
        np.tensordot(weights, variances + (means - mean) ** 2, 1),
        np.tensordot(weights, covariances, 1),
        np.diag(np.tensordot(weights * ratios, covariances, 1)),
    )


def describe(fits: list[StackFit], data: TrainingData, scaling: TargetScaling) -> dict[str, Any]:
    """Return the attributes by name. With one target most have no axis for targets."""
    moments = [_moments(fit.stack, data.rows.covariates.shape[1]) for fit in fits]
    estimates = [
        Estimates(noise, RELATIVE_NOISE_FLOOR * np.diag(covariance), mean.T, np.sqrt(variance).T)
        for mean, variance, covariance, noise in moments
    ]
    scale = scaling.scale
    with np.errstate(over="ignore"):
        covariance = (
            linalg.block_diag(*(one.covariance for one in moments)) * scale * scale[:, None]
        )
    intercept_std = scale * np.concatenate(
        [
            np.hypot(one.coefficient_std[:, 0], fit.learned.level_std)
            for one, fit in zip(estimates, fits, strict=True)
        ]
    )
    log_density = sum(fit.held_out_log_density for fit in fits) - np.log(scale).sum()
    stack = fits[0].stack
    cells = stack.cells
    shares = np.bincount(cells.blender.cells) if cells else stack.global_weights
    return noise_and_trend(estimates, scaling) | {
        "grid_": [
            {"length_scale": one.length_scale, "noise_ratio": float(one.noise_ratio), "nu": one.nu}
            for one in stack.partitions.grid
        ],
        "weights_": stack.partitions.candidate_weights(),
        "partition_weights_": shares / shares.sum(),
        "partition_labels_": data.per_sample(fits[0].partition_labels, masked=-1),
        "optimality_gap_": max(fit.optimality_gap for fit in fits),
        "held_out_log_density_": data.per_sample(log_density, masked=np.nan),
        "takeover_distances_": np.array([cells.gate.start, cells.gate.end]) if cells else None,
        "intercept_std_": per_target(intercept_std),
        "covariance_": covariance,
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


def with_effects(attributes: dict[str, Any], structure: Structure, scale: Floats) -> dict[str, Any]:
    """Return the attributes of the coefficients, with the doubt that the effects add."""
    means, stds = (
        np.column_stack(
            [
                attributes[f"intercept_{end}"] * np.ones(len(scale)),
                np.atleast_2d(attributes[f"coef_{end}"]),
            ]
        )
        for end in ("", "std_")
    )
    for target, effects in structure.effects.items():
        shifts, added = effects.trend_doubt()
        means[target] += scale[target] * shifts
        stds[target] = np.hypot(stds[target], scale[target] * added)
    found = {"intercept_": means[:, 0], "coef_": means[:, 1:]}
    found |= {"intercept_std_": stds[:, 0], "coef_std_": stds[:, 1:]}
    return {name: per_target(values) for name, values in found.items()}


def add_effect_draws(out: Bunch, target: int, scale: Floats, drawn: Floats) -> None:
    """Add what `EffectsPosterior.draws_with_trend` gives to one of the targets' draws."""
    n_covariates = out.coef.shape[-2]
    intercept, coef, latent = np.split(scale[target] * drawn, [1, 1 + n_covariates])
    which = ... if len(scale) == 1 else target
    out.intercept[which] += intercept[0]
    out.coef[which] += coef
    if "latent" in out:
        out.latent[:, which] += latent
