"""Run one chain over partitions, and record its draws."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.kmeans import rough_clusters

from .cohesions import within_diameter
from .problem import ClusterProblem, ClusterState
from .sampler import SUMMARIES, ClusterSampler

# Clusters merge more readily than they split, so a chain starts from about this many.
_N_FIRST_CLUSTERS = 10
_ROWS_PER_FIRST_CLUSTER = 10
# A split or a merge costs about a sweep of the rows. The burn-in has the most use for them.
_SPLITS_WHILE_BURNING = 2
_SPLITS_PER_SWEEP = 1


class ClusterChain(NamedTuple):
    """What one chain did after its burn-in. Left-out figures are means over its draws."""

    summaries: Floats
    kept: list[ClusterState]
    inverse_densities: Floats
    errors: Floats
    tallies: Indices
    thin: int


def _first_labels(problem: ClusterProblem, rng: np.random.Generator) -> Indices:
    n_clusters = min(_N_FIRST_CLUSTERS, len(problem.y) // _ROWS_PER_FIRST_CLUSTER)
    n_clusters = min(max(n_clusters, 1), problem.max_clusters)
    labels = rough_clusters(np.column_stack([problem.features, problem.y]), n_clusters, rng)[1]
    if problem.cohesion == "diameter":
        return within_diameter(problem.features[:, : problem.n_spatial].copy(), labels)
    return labels


def run_chain(problem: ClusterProblem, schedule: Schedule, number: int, seed: int) -> ClusterChain:
    """Run the schedule's chain of this `number`."""
    rng = np.random.default_rng(seed)
    sampler = ClusterSampler(problem, problem.start(_first_labels(problem, rng)), seed)
    sampler.settle_noises()
    thin = schedule.thin or 1
    sampler.run(schedule.n_burn * thin, _SPLITS_WHILE_BURNING)
    np.asarray(sampler.tallies).fill(0)

    summaries = np.empty((schedule.n_draws, len(SUMMARIES)))
    kept = []
    draws_to_keep = set(schedule.kept_draws(number))
    for draw in range(schedule.n_draws):
        # Successive draws are much alike, so every other one gives the left-out densities.
        sampler.run(thin, _SPLITS_PER_SWEEP, records=draw % 2 == 0)
        sampler.summarize(summaries[draw])
        if draw in draws_to_keep:
            kept.append(sampler.state())
    inverses, errors = np.array([sampler.inverse_densities, sampler.errors]) / sampler.n_recorded
    return ClusterChain(summaries, kept, inverses, errors, np.array(sampler.tallies), thin)
