"""The conditional densities that a Vecchia approximation multiplies.

Points come in random order, and each is conditioned on its nearest predecessors. The first
points thus measure long distances and the last ones short distances.
"""

from typing import NamedTuple

import numpy as np

from sklgp._core import vecchia
from sklgp._core.bundle import Bundler
from sklgp._core.covariance import Covariance, IndefiniteKernelError
from sklgp._core.patch import NativePatch, Patch
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search
from sklgp._utils.parallel import batches, stop_if_cancelled

# Blocks that score many points overlap, and more than this many to a point add nothing.
_MAX_COVER = 3
# Up to so many points and columns of values, a bundle's matrices stay in a core's own cache.
_MOST_BUNDLED = 64


class Blocks(NamedTuple):
    """Each row of `rows` lists points, and its last `n_scored` are scored given the others."""

    rows: Indices
    n_scored: Indices
    weights: Floats


class Sampling(NamedTuple):
    """How many blocks to take, and how many points each one conditions on and scores.

    Up to `n_exact` points are scored jointly, in one block.
    """

    n_blocks: int
    n_given: int
    n_scored: int
    n_exact: int


def exact_block(n_points: int, weight: float = 1.0) -> Blocks:
    """Return the one block that scores the first points jointly."""
    return Blocks(np.arange(n_points)[None], np.array([n_points], np.intp), np.array([weight]))


def conditional_blocks(
    points: Floats, search: Search, rows: Indices, n_given: int, n_scored: int, weights: Floats
) -> Blocks:
    """Score each row and its nearest predecessors, given the next nearest ones."""
    nearest = search.query(points[rows], n_given + n_scored - 1, before=rows)
    inner = np.sort(nearest[:, : n_scored - 1], axis=1)
    members = np.column_stack([nearest[:, n_scored - 1 :], inner, rows])
    return Blocks(members, np.full(len(rows), n_scored, dtype=np.intp), weights)


def sampled_blocks(
    points: Floats, search: Search, sampling: Sampling, tilt: float = 0.0
) -> list[Blocks]:
    """Return blocks whose weights add up to the number of points that they are worth.

    Early points are sampled more densely and weighted less, so that no scale is left to chance.
    `tilt` shifts weight from short distances to long ones: 0 estimates the plain likelihood, and
    1 weighs every scale alike.
    """
    n_points = len(points)
    n_blocks, n_given, n_scored, n_exact = sampling
    if n_points <= n_exact:
        return [exact_block(n_points)]
    n_joint = min(n_exact, 2 * n_given + n_scored)
    rows = np.arange(n_joint, n_points)
    counts = np.ones(len(rows))
    n_blocks = min(n_blocks, _MAX_COVER * len(rows) // n_scored)
    if len(rows) > n_blocks:
        edges = np.linspace(n_joint ** (1 / 3), n_points ** (1 / 3), n_blocks + 1) ** 3
        edges = np.unique(np.rint(edges).astype(np.intp))
        rows = edges[1:] - 1
        counts = np.diff(edges).astype(np.float64)
    counts *= (rows / n_points) ** -tilt
    joint_weight = (n_joint / n_points) ** -tilt
    worth = min(n_points, n_joint + n_scored * len(rows))
    share = worth / (n_joint * joint_weight + counts.sum())
    blocks = [exact_block(n_joint, share * joint_weight)]
    for part in batches(len(rows), search.cost + (n_given + n_scored) ** 3):
        stop_if_cancelled()
        weights = share * counts[part] / n_scored
        blocks.append(conditional_blocks(points, search, rows[part], n_given, n_scored, weights))
    return blocks


def bundler_for(
    patch: Patch, size: int, values: Floats, noise: Floats, for_gradient: bool = False
) -> Bundler | None:
    """Return the faster way to predict one point of each block, if it suits them."""
    if isinstance(patch, NativePatch) and size + values.shape[1] <= _MOST_BUNDLED:
        return Bundler(patch, size, values, noise, for_gradient)
    return None


def whiten(
    covariance: Covariance, points: Floats, values: Floats, noise: Floats, blocks: Blocks
) -> Floats:
    """Return the standardised conditional errors of each column of `values`."""
    out = np.empty((blocks.n_scored.sum(), values.shape[1]))
    patch = covariance.patch(points, points[:0], blocks.rows.shape[1])
    if not vecchia.whiten(patch, blocks.rows, blocks.n_scored, values, noise, out):
        raise IndefiniteKernelError
    return out
