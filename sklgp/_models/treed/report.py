"""The fitted attributes that describe the chains."""

from typing import Any

import numpy as np

from sklgp._core.typing import Floats
from sklgp._mcmc.diagnostics import effective_size, r_hat

from .chain import Chain
from .fitting import TargetFit
from .moves import MOVES
from .sampler import SUMMARIES


def describe_chains(fit: TargetFit, chains: list[Chain], scale: float) -> dict[str, Any]:
    """Return one target's attributes by name. `scale` is the unit of its normalised values."""
    n_rows, n_features = fit.table.shape
    summaries = np.stack([chain.summaries for chain in chains], axis=1).T
    trace: dict[str, Floats] = dict(zip(SUMMARIES, summaries.copy(), strict=True))
    diagnostics = {
        "r_hat_": {name: r_hat(values) for name, values in trace.items()},
        "ess_": {name: effective_size(values) for name, values in trace.items()},
    }
    size = scale * fit.unit
    for name in ("log_posterior", "log_likelihood"):
        trace[name] -= n_rows * np.log(size)
    for name in ("n_leaves", "depth"):
        trace[name] = trace[name].astype(np.intp)
    variance = np.mean([fits.variances.mean() for chain in chains for *_, fits in chain.kept])
    with np.errstate(over="ignore"):
        trace["noise_level"] = (trace["noise_level"] + fit.fixed_noise) * size * size
        floor = fit.problem.noise_floor * variance * size * size
        noise_level = trace["noise_level"].mean()

    tallies = dict(zip(MOVES, np.sum([chain.tallies for chain in chains], axis=0).T, strict=True))
    tallies["exchange"] = np.sum([chain.exchanges for chain in chains], axis=0)
    linear = np.full(n_features, np.nan)
    split = np.zeros(n_features)
    linear[fit.columns.columns] = 1 - np.mean([chain.curved for chain in chains], axis=0)
    split[fit.splits.columns] = np.mean([chain.split for chain in chains], axis=0)
    return diagnostics | {
        "trace_": trace,
        "acceptance_rates_": {
            move: float(accepted / tried) if tried else np.nan
            for move, (tried, accepted) in tallies.items()
        },
        "thin_": np.array([chain.thin for chain in chains]),
        "linear_probability_": np.clip(linear, 0, 1),
        "split_probability_": split,
        "noise_level_": noise_level,
        "noise_floor_": floor,
    }


def over_targets(values: list[Any], axis: int) -> Any:
    """Return a lone target's value, or stack the targets' values, within dicts too."""
    if len(values) == 1:
        return values[0]
    if isinstance(values[0], dict):
        return {key: over_targets([one[key] for one in values], axis) for key in values[0]}
    return np.stack(values, axis=axis)
