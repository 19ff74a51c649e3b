"""The Vecchia likelihood of a kernel's theta, on all rows or on a sample that spans all scales.

Points come in random order, and each is conditioned on its nearest predecessors. The first
points thus measure long distances and the last ones short distances.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core import vecchia
from sklgp._core.covariance import (
    Covariance,
    GibbsCovariance,
    IndefiniteKernelError,
    NativeCovariance,
    ObjectCovariance,
)
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import KernelForm, ObjectForm
from sklgp._covariance.search import Search
from sklgp._data.sites import first_rows, label_rows, pool
from sklgp._utils.parallel import batches, stop_if_cancelled

from .kernel_loss import KernelLoss, training_patch


class Blocks(NamedTuple):
    """Conditional densities, as `vecchia.negative_log_likelihood` takes them."""

    rows: Indices
    n_scored: Indices
    weights: Floats


def exact_blocks(n_points: int) -> list[Blocks]:
    """Return the one block that scores the first points jointly."""
    rows = np.arange(n_points)[None]
    return [Blocks(rows, np.array([n_points], dtype=np.intp), np.ones(1))]


class Sampling(NamedTuple):
    """How many blocks to take, and how many rows each one conditions on and scores.

    The first `n_exact` rows are scored jointly. `tilt` shifts weight from short distances to
    long ones: 0 estimates the plain likelihood, and 1 weighs every scale alike.
    """

    n_blocks: int
    n_given: int
    n_scored: int
    n_exact: int
    tilt: float = 0.0


def conditional_blocks(
    points: Floats, search: Search, rows: Indices, n_given: int, n_scored: int, weights: Floats
) -> Blocks:
    """Score each row and its nearest predecessors, given the next nearest ones."""
    nearest = search.query(points[rows], n_given + n_scored - 1, before=rows)
    inner = np.sort(nearest[:, : n_scored - 1], axis=1)
    members = np.column_stack([nearest[:, n_scored - 1 :], inner, rows])
    return Blocks(members, np.full(len(rows), n_scored, dtype=np.intp), weights)


def sampled_blocks(points: Floats, search: Search, sampling: Sampling) -> list[Blocks]:
    """Return blocks whose weights add up to the number of rows that they are worth.

    Early rows are sampled more densely and weighted less, so that no scale is left to chance.
    """
    n_points = len(points)
    n_blocks, n_given, n_scored, n_exact, tilt = sampling
    if n_points <= n_exact:
        return exact_blocks(n_points)
    head = min(n_exact, 2 * n_given + n_scored)
    rows = np.arange(head, n_points)
    counts = np.ones(n_points - head)
    # Blocks that score many rows overlap, so covering each row thrice is plenty.
    n_blocks = min(n_blocks, 3 * len(rows) // n_scored)
    if len(rows) > n_blocks:
        edges = np.linspace(head ** (1 / 3), n_points ** (1 / 3), n_blocks + 1) ** 3
        edges = np.unique(np.rint(edges).astype(np.intp))
        rows = edges[1:] - 1
        counts = np.diff(edges).astype(np.float64)
    counts *= (rows / n_points) ** -tilt
    head_weight = (head / n_points) ** -tilt
    share = min(n_points, head + n_scored * len(rows)) / (head * head_weight + counts.sum())
    blocks = [exact_blocks(head)[0]._replace(weights=np.array([share * head_weight]))]
    for part in batches(len(rows), search.cost + (n_given + n_scored) ** 3):
        stop_if_cancelled()
        weights = share * counts[part] / n_scored
        blocks.append(conditional_blocks(points, search, rows[part], n_given, n_scored, weights))
    return blocks


@dataclass(frozen=True)
class Observations:
    """Group means of replicates, and their scatter. A group shares a site and a known noise."""

    points: Floats
    values: Floats
    known_noise: Floats
    counts: Floats
    scatter: Floats

    @classmethod
    def from_rows(
        cls, points: Floats, sites: Indices, values: Floats, known_noise: Floats
    ) -> "Observations":
        """Group rows, keeping the order of the site numbers."""
        groups = sites
        if sites.max() + 1 < len(sites) and np.ptp(known_noise) > 0:
            groups = label_rows(np.column_stack([sites, known_noise]))
        rows = first_rows(groups)
        counts = np.bincount(groups).astype(np.float64)
        means = pool(groups, values, 1 / counts[groups])
        scatter = np.bincount(groups, ((values - means[groups]) ** 2).sum(axis=1))
        return cls(points[rows], means, known_noise[rows], counts, scatter)


class Likelihood(KernelLoss):
    """The negative log likelihood of a kernel's theta, summed over the targets.

    An object kernel cannot tell its noise from its signal in a gradient, so its observations
    must be single rows.
    """

    def __init__(self, form: KernelForm, data: Observations, blocks: list[Blocks]) -> None:
        self.form = form
        # Copying out the rows in use makes an evaluation independent of the data's size.
        used = np.unique(np.concatenate([part.rows.ravel() for part in blocks]))
        self._blocks = [
            Blocks(np.searchsorted(used, rows[part]), n_scored[part], weights[part])
            for rows, n_scored, weights in blocks
            for part in batches(len(rows), rows.shape[1] ** 2 * data.values.shape[1])
        ]
        self._points = data.points[used]
        self._values = data.values[used]
        self._known_noise = data.known_noise[used]
        self._shares = 1 / data.counts[used]
        self.n_rows = sum(float(part.weights @ part.n_scored) for part in blocks)

        repeated = data.counts > 1
        self._replicate_noise, levels = np.unique(data.known_noise[repeated], return_inverse=True)
        weight = self.n_rows / len(data.points)
        degrees = (data.counts[repeated] - 1) * data.values.shape[1]
        self._replicate_degrees = weight * np.bincount(levels, degrees)
        self._replicate_scatter = weight * np.bincount(levels, data.scatter[repeated])
        self._constant = weight * data.values.shape[1] * np.log(data.counts).sum() / 2

    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        covariance = self.form.covariance(theta)
        capacity = max(part.rows.shape[1] for part in self._blocks)
        patch, white = training_patch(covariance, self._points, capacity)
        noise = (white + self._known_noise) * self._shares
        loss = 0.0
        gradient = np.zeros(patch.n_parameters + 1)
        for part in self._blocks:
            stop_if_cancelled()
            loss += vecchia.negative_log_likelihood(
                patch, *part, self._values, noise, self._shares, gradient if differentiate else None
            )
        if isinstance(self.form, ObjectForm) or isinstance(covariance, ObjectCovariance):
            return loss, gradient[:-1]
        if isinstance(covariance, GibbsCovariance):
            loss += self._add_replicates(covariance.stationary, gradient[covariance.fields.size :])
        else:
            loss += self._add_replicates(covariance, gradient)
        return loss, self.form.theta_gradient(theta, gradient) if differentiate else theta

    def _add_replicates(self, covariance: NativeCovariance, gradient: Floats) -> float:
        """Return the loss of the scatter about the group means, and add its gradient."""
        floor = max(RELATIVE_NOISE_FLOOR * covariance.variances.sum(), 1e-300)
        noise = np.maximum(covariance.white + self._replicate_noise, floor)
        degrees = self._replicate_degrees
        scatter = self._replicate_scatter / noise
        slopes = (degrees - scatter) / (2 * noise)
        gradient[-1] += slopes[noise > floor].sum()
        log_variances = gradient[:-1].reshape(len(covariance.variances), -1)[:, 0]
        log_variances += slopes[noise <= floor].sum() * RELATIVE_NOISE_FLOOR * covariance.variances
        return float((degrees * np.log(2 * np.pi * noise) + scatter).sum() / 2 + self._constant)


def whiten(
    covariance: Covariance, points: Floats, values: Floats, noise: Floats, blocks: Blocks
) -> Floats:
    """Return the standardised conditional errors of each column of `values`."""
    out = np.empty((blocks.n_scored.sum(), values.shape[1]))
    patch = covariance.patch(points, points[:0], blocks.rows.shape[1])
    if not vecchia.whiten(patch, blocks.rows, blocks.n_scored, values, noise, out):
        raise IndefiniteKernelError
    return out
