"""The slopes of kriged values along some directions, and the variance of their errors."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._covariance.search import MetricSearch
from sklgp._covariance.slopes import covariance_slopes
from sklgp._utils.parallel import batches, stop_if_cancelled

from .dense import DenseKriging
from .solver import Solver
from .tiling import Plan


class KrigedSlopes(NamedTuple):
    """`values` has shape (queries, columns), and the others (queries, directions, columns or 1)."""

    values: Floats
    slopes: Floats
    variances: Floats


def dense_slopes(solver: DenseKriging, queries: Floats, directions: Floats) -> KrigedSlopes:
    """Differentiate the exact posterior."""
    parts = []
    for part in batches(len(queries), 300 * len(solver.points) * sum(directions.shape[1:])):
        stop_if_cancelled()
        prior = covariance_slopes(solver.covariance, queries[part], directions[part], solver.points)
        slopes = prior.points @ solver.dual
        whitened = solver.whiten(prior.points.reshape(-1, len(solver.points)))
        explained = np.einsum("ij,ij->j", whitened, whitened).reshape(prior.itself.shape)
        variances = np.maximum(prior.itself - explained, 0)[..., None]
        parts.append((solver.predict(queries[part], False)[0], slopes, variances))
    return KrigedSlopes(*map(np.concatenate, zip(*parts, strict=True)))


def planned_slopes(
    solver: Solver, queries: Floats, directions: Floats, plan: Plan, weight_slopes: Floats
) -> KrigedSlopes:
    """Differentiate a blend of designs, given the slopes of the plan's weights."""
    values = np.zeros((len(queries), solver.values.shape[1]))
    slopes, shifts = np.zeros((2, *directions.shape[:2], values.shape[1]))
    variances = np.zeros((*directions.shape[:2], 1))
    for design, start, stop in zip(plan.designs, plan.edges, plan.edges[1:], strict=False):
        rows = design[design >= 0]
        system = (solver.points[rows], solver.values[rows], solver.noise[rows])
        members = plan.members[start:stop]
        own = dense_slopes(
            DenseKriging(solver.covariance, *system), queries[members], directions[members]
        )
        weights = plan.weights[start:stop, None, None] + 1e-300
        values[members] += weights[:, 0] * own.values
        slopes[members] += weights * own.slopes
        shifts[members] += weight_slopes[start:stop, :, None] * own.values[:, None]
        variances[members] += weights * own.variances
    # Passing from one design's mean to another's makes a slope that the field need not have.
    return KrigedSlopes(values, slopes + shifts, variances + shifts**2)


def gap_slopes(
    search: MetricSearch,
    points: Floats,
    queries: Floats,
    directions: Floats,
    plan: Plan,
    weight_slopes: Floats,
) -> tuple[Floats, Floats]:
    """Return each query's distance to its designs, as `surroundings` has it, and its slopes."""
    designs = plan.designs[plan.owners]
    places = search.embed(points[designs.ravel()]).reshape(*designs.shape, -1)
    offsets = search.embed(queries)[plan.members, None] - places
    distances = np.where(designs < 0, np.inf, np.linalg.norm(offsets, axis=2))
    nearest = (np.arange(len(designs)), distances.argmin(axis=1))
    steps = search.embed_steps(directions)[plan.members]
    own = np.einsum("pmd,pd->pm", steps, offsets[nearest] / (distances[nearest][:, None] + 1e-300))
    slopes = np.zeros(directions.shape[:2])
    blended = plan.weights[:, None] * own + weight_slopes * distances[nearest][:, None]
    np.add.at(slopes, plan.members, blended)
    return np.bincount(plan.members, plan.weights * distances[nearest]), slopes


def average_of_smooth(weights: Floats, slopes: Floats, variances: Floats, mean: Floats) -> Floats:
    """Return the mean squared distance from `mean`, over the components that have slopes.

    The components are on the first axis. Where none has a slope, the result is infinite.
    """
    is_smooth = np.isfinite(variances)
    weights = weights * is_smooth
    total = (weights * (np.where(is_smooth, variances, 0) + (slopes - mean) ** 2)).sum(axis=0)
    shares = weights.sum(axis=0)
    return np.divide(total, shares, out=np.full(total.shape, np.inf), where=shares > 0)
