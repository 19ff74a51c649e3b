"""Set up one target's chains over partitions, and gather their draws."""

from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import random_order
from sklgp._data.training import TrainingData
from sklgp._estimator.blending import Sampled
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.consensus import most_typical

from .chain import ClusterChain, run_chain
from .posterior import ClusterPosterior
from .view import ClusterDraws, ClusterView

# One cluster has only a few parameters, so this short chain gives its leave-one-out densities.
_ONE_CLUSTER = Schedule(n_chains=1, n_burn=4, n_draws=8, thin=1, n_kept=1, powers=np.ones(1))


class ClusterSetup:
    """The chains see the ordinary rows in random order."""

    def __init__(self, data: TrainingData, view: ClusterView, rng: np.random.Generator) -> None:
        self._data = data
        self._view = view
        self._rng = rng
        ordinary = np.flatnonzero(~data.is_wild[:, 0])
        content = np.column_stack([*data.rows[:2], data.targets, data.known_noise])
        self._order = ordinary[random_order(content[ordinary], rng)]
        self._problem = view.problem(data, self._order)
        self.unit = view.unit
        self.n_rows = len(ordinary)

    def tasks(self, schedule: Schedule) -> list[tuple]:
        return [
            (self._problem, schedule, number, int(self._rng.integers(2**63)))
            for number in range(schedule.n_chains)
        ]

    def _left_out(self, chains: list[ClusterChain]) -> Floats:
        """Return each of the data's rows' log density, given the others. Wild ones get NaN."""
        logs = np.full(len(self._data.targets), np.nan)
        inverses = np.mean([chain.inverse_densities for chain in chains], axis=0)
        logs[self._order] = -np.log(inverses * self.unit)
        return logs

    def finish(self, chains: list[ClusterChain], probes: Indices) -> Sampled:
        draws = [draw for chain in chains for draw in chain.kept]
        typical = most_typical(np.array([draw.labels for draw in draws], dtype=np.intp))
        in_data_order = np.argsort(self._order)
        draws = [draw._replace(labels=draw.labels[in_data_order]) for draw in draws]

        left_out = self._left_out(chains)
        whole = replace(self._problem, cohesion="auxiliary", max_clusters=1)
        plain = self._left_out([run_chain(whole, _ONE_CLUSTER, 0, int(self._rng.integers(2**63)))])
        record = ClusterDraws(self._view, draws, typical, float(np.nanmean(left_out - plain)))
        posterior = ClusterPosterior.condition(self._data, record)
        errors = np.empty(len(left_out))
        errors[self._order] = self.unit * np.mean([chain.errors for chain in chains], axis=0)
        return Sampled(record, posterior, left_out[probes], errors[probes], std=None)
