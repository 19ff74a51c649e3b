"""The fitted attributes that describe the chains."""

from typing import Any

import numpy as np

from sklgp._core.typing import Floats
from sklgp._mcmc.chains import describe_mixing

from .chain import ChainRecord
from .moves import MOVES
from .sampler import SUMMARIES
from .tree_setup import TreeSetup


def describe_chains(setup: TreeSetup, chains: list[ChainRecord], scale: float) -> dict[str, Any]:
    """Return one target's attributes by name. `scale` is the unit of its normalised values."""
    units = setup.leaves.units
    n_rows, n_features = setup.leaves.table.shape
    summaries = np.array([chain.summaries for chain in chains])
    trace: dict[str, Floats] = {
        name: summaries[:, :, place].copy() for place, name in enumerate(SUMMARIES)
    }
    totals = np.sum([chain.tallies for chain in chains], axis=0)
    tallies = {move: totals[:, place] for place, move in enumerate(MOVES)}
    tallies["exchange"] = np.sum([chain.exchanges for chain in chains], axis=0)
    mixing = describe_mixing(trace, tallies)

    y_unit = scale * units.unit
    for name in ("log_posterior", "log_likelihood"):
        trace[name] -= n_rows * np.log(y_unit)
    for name in ("n_leaves", "depth"):
        trace[name] = trace[name].astype(np.intp)
    variance = np.mean([draw.fits.variances.mean() for chain in chains for draw in chain.kept])
    with np.errstate(over="ignore"):
        trace["noise_level"] = (trace["noise_level"] + units.fixed_noise) * y_unit * y_unit
        floor = setup.problem.noise_floor * variance * y_unit * y_unit
        noise_level = trace["noise_level"].mean()

    linear = np.full(n_features, np.nan)
    linear[units.columns.columns] = 1 - np.mean([chain.curved_share for chain in chains], axis=0)
    split = np.zeros(n_features)
    split[setup.splits.columns] = np.mean([chain.split_share for chain in chains], axis=0)
    return mixing | {
        "trace_": trace,
        "thin_": np.array([chain.thin for chain in chains]),
        "linear_probability_": np.clip(linear, 0, 1),
        "split_probability_": split,
        "noise_level_": noise_level,
        "noise_floor_": floor,
    }
