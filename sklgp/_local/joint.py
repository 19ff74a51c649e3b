"""A field's joint distribution: its own marginals, tied by the leading kernel's correlation."""

import numpy as np

from .._columns import Rows
from .._joint import Correlation, DenseCorrelation, ScaledJoint
from .._parallel import Runner, batches
from .._sequential import SequentialCorrelation
from .._sites import first_rows, label_sites
from .._typing import Floats, Indices
from .field import Field

# Up to here a dense Cholesky factorisation takes well under a second.
_MAX_DENSE_DRAWS = 3000
_MAX_NEIGHBORS = 60


def _nearby(field: Field, queries: Floats) -> tuple[Indices, Floats]:
    """Return each query's nearest sites, and the variance that they leave."""
    neighbors = field.search.query(queries, min(_MAX_NEIGHBORS, len(field.sites.points)))
    return neighbors, field.leader.krige(queries, neighbors).signal[:, 0]


def _correlation(field: Field, queries: Floats, as_matrix: bool, runner: Runner) -> Correlation:
    if field.dense and (as_matrix or len(queries) <= _MAX_DENSE_DRAWS):
        return DenseCorrelation(field.dense.joint_covariance(queries))
    leader = field.leader
    cost = field.search.cost + leader.covariance.cost(_MAX_NEIGHBORS)
    tasks = [(field, queries[part]) for part in batches(len(queries), cost)]
    neighbors, variance = map(
        np.concatenate, zip(*runner.map(_nearby, tasks, "Searching"), strict=True)
    )
    return SequentialCorrelation.from_designs(
        leader.covariance, field.sites.points, leader.noise, queries, neighbors, variance, runner
    )


def joint_distribution(
    field: Field, rows: Rows, include_noise: bool, as_matrix: bool, runner: Runner
) -> ScaledJoint:
    """Return the joint distribution of a field's targets at these rows."""
    tasks = [(rows.take(part),) for part in batches(len(rows.points), field.cost)]
    parts = [prediction[:4] for prediction in runner.stream(field.predict, tasks, "Predicting")]
    mean, signal, noise, loadings = map(np.concatenate, zip(*parts, strict=True))

    labels = label_sites(rows.points)
    labels = np.random.default_rng(0).permutation(labels.max() + 1)[labels]
    correlation = _correlation(field, rows.points[first_rows(labels)], as_matrix, runner)
    noise_std = np.sqrt(noise * include_noise)
    return ScaledJoint(
        mean, np.sqrt(signal), noise_std, loadings, labels, correlation, field.degrees
    )
