"""Keep predictions honest where no partition fits, by the density of rows that are held out.

Boxes meet a slanted front with a staircase. Chains may then stay apart, and their number in each
mode says nothing of its worth. And even those that agree are too sure of where the steps lie.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from sklgp._core.typing import Floats, Indices
from sklgp._data.scales import column_scales
from sklgp._data.training import TrainingData
from sklgp._fitting.stacking import shrunk_stacking
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import Runner

from .agreement import are_apart
from .chains import Schedule
from .mixture import Hedge, PartitionDraws, PartitionMixture
from .partition_setup import PartitionSetup
from .region_chain import ChainRecord, run_chain
from .region_posterior import RegionSolvers

_N_FOLDS = 4
# Beyond so many held-out rows, fewer folds are run, and each holds out a smaller share.
_MOST_HELD_OUT = 2000
# The draws that stand for a chain.
_N_JUDGED = 4
# A new chain needs this burn-in to find its borders, and then so many draws to try the rows nearby.
_LEAST_BURN = 20
_N_PICKS = 8
# Each chain counts as the best for so many more rows. Every tree has seen the rows that judge it,
# so they cannot show what the chains' variety is worth.
_ROWS_FOR_EACH = 10


def _folds(data: TrainingData) -> list[tuple[Indices, Indices]]:
    """Return the rows that each fold keeps, and those that it holds out."""
    ordinary = np.flatnonzero(~data.is_wild[:, 0])
    n_folds = max(_N_FOLDS, len(ordinary) // _MOST_HELD_OUT)
    labels = data.site_labels[ordinary] % n_folds
    n_run = int(np.clip(_MOST_HELD_OUT * n_folds // len(ordinary), 1, _N_FOLDS))
    folds = [(ordinary[labels != fold], ordinary[labels == fold]) for fold in range(n_run)]
    return [fold for fold in folds if min(map(len, fold))]


def _log_densities(
    setup: PartitionSetup,
    draws: PartitionDraws,
    solvers: RegionSolvers,
    data: TrainingData,
    fold: tuple[Indices, Indices],
) -> Floats:
    """Return each draw's log density at a fold's held-out rows, given its other rows."""
    kept, hidden = map(data.take, fold)
    mixture = PartitionMixture.condition(kept, draws, setup.regions.units, solvers)
    found = mixture.marginals(hidden.rows, include_noise=True, with_spread=True)
    std = np.hypot(found.std[..., 0], np.sqrt(hidden.known_noise[:, 0]))
    each = Marginals(
        found.location[None, ..., 0], std[None], np.asarray(found.degrees)[None, ..., 0]
    )
    return each.log_density(hidden.targets[:, 0])


def _chain_weights(
    setup: PartitionSetup, chains: list[ChainRecord], solvers: RegionSolvers, data: TrainingData
) -> Floats:
    """Return the weight of each kept draw."""
    sizes = np.array([len(chain.kept) for chain in chains])
    by_chain = []
    for chain in (chain for chain in chains if chain.kept):
        draws = setup.for_prediction(chain.kept[:: -(-len(chain.kept) // _N_JUDGED)])
        logs = np.hstack([_log_densities(setup, draws, solvers, data, one) for one in _folds(data)])
        by_chain.append(special.logsumexp(logs, axis=0) - np.log(len(logs)))
    sizes = sizes[sizes > 0]
    return np.repeat(shrunk_stacking(np.array(by_chain), _ROWS_FOR_EACH) / sizes, sizes)


def _nearest_share(
    set_up: Callable[[TrainingData], PartitionSetup],
    metric: Floats,
    schedule: Schedule,
    solvers: RegionSolvers,
    data: TrainingData,
    runner: Runner,
) -> float:
    """Return the share of draws in which a query should go the way of a row near it.

    A border looks perfect at the rows that placed it, so this takes new chains without them.
    """
    folds = _folds(data)[: schedule.n_chains]
    setups = [set_up(data.take(kept)) for kept, _ in folds]
    brief = replace(
        schedule,
        n_chains=1,
        n_burn=max(schedule.n_burn, _LEAST_BURN),
        n_draws=_N_PICKS,
        n_kept=_N_PICKS,
    )
    chains = runner.map(run_chain, [setup.tasks(brief)[0] for setup in setups], "Validating")
    by_fold = []
    for setup, chain, fold in zip(setups, chains, folds, strict=True):
        picks = np.append(np.full(_N_PICKS, -1), (np.arange(_N_PICKS) + 0.5) / _N_PICKS)
        hedge = Hedge(np.full(len(picks), 1 / len(picks)), picks, metric)
        draws = setup.for_prediction(2 * chain.kept)._replace(hedge=hedge)
        logs = _log_densities(setup, draws, solvers, data, fold)
        by_fold.append(special.logsumexp(logs.reshape(2, _N_PICKS, -1), axis=1))
    return float(shrunk_stacking(np.hstack(by_fold), 1)[1])


def hedge_chains(
    setup: PartitionSetup,
    chains: list[ChainRecord],
    set_up: Callable[[TrainingData], PartitionSetup],
    schedule: Schedule,
    solvers: RegionSolvers,
    data: TrainingData,
    runner: Runner,
) -> Hedge | None:
    """Weigh the kept draws, and blur their borders. `set_up` does for other rows as for these."""
    shares = setup.border_shares(chains)
    # A border in one column is a point, and cannot have the wrong shape.
    may_slant = np.count_nonzero(shares > 0.5) > 1
    is_apart = are_apart(chains)
    if not (may_slant or is_apart) or not _folds(data):
        return None
    n_kept = sum(len(chain.kept) for chain in chains)
    weights = np.full(n_kept, 1 / n_kept)
    if is_apart:
        weights = _chain_weights(setup, chains, solvers, data)
    metric = shares / column_scales(setup.regions.table, constant=1.0)
    share = _nearest_share(set_up, metric, schedule, solvers, data, runner) if may_slant else 0
    # The draws that follow the rows, and their quantiles, are spread evenly over the chains.
    following = np.flatnonzero(np.diff(np.floor(share * np.arange(n_kept + 1) + 0.5)))
    picks = np.full(n_kept, -1.0)
    picks[following] = (setup.rng.permutation(len(following)) + 0.5) / max(len(following), 1)
    return Hedge(weights, picks, metric)
