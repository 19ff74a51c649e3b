"""The fitted attributes that describe a partition model's chains."""

from typing import Any

import numpy as np

from .chains import describe_mixing
from .mixture import Hedge
from .partition_setup import PartitionSetup
from .region_chain import ChainRecord


def describe_chains(
    setup: PartitionSetup, chains: list[ChainRecord], hedge: Hedge | None, scale: float
) -> dict[str, Any]:
    """Return one target's attributes by name. `scale` is the unit of its normalised values."""
    units = setup.regions.units
    n_rows, n_columns = setup.regions.table.shape
    y_unit = scale * units.unit
    ladder = setup.ladder_type
    mixing = describe_mixing(chains, ladder.summary_names, ladder.move_names, y_unit, n_rows)
    tried, accepted = np.sum([chain.exchanges for chain in chains], axis=0)
    mixing["acceptance_rates_"]["exchange"] = float(accepted / tried) if tried else np.nan
    variance = np.mean([draw.fits.variances.mean() for chain in chains for draw in chain.kept])
    with np.errstate(over="ignore"):
        mixing["trace_"]["noise_level"] += units.fixed_noise * y_unit * y_unit
        floor = setup.problem.noise_floor * variance * y_unit * y_unit
        noise_level = mixing["trace_"]["noise_level"].mean()

    linear = np.full(n_columns, np.nan)
    linear[units.columns.columns] = 1 - np.mean([chain.curved_share for chain in chains], axis=0)
    owners = np.repeat(np.arange(len(chains)), [len(chain.kept) for chain in chains])
    weights = np.bincount(owners, hedge and hedge.weights, len(chains))
    return mixing | {
        "chain_weights_": weights / weights.sum(),
        "linear_probability_": np.clip(linear, 0, 1),
        "noise_level_": noise_level,
        "noise_floor_": floor,
    }
