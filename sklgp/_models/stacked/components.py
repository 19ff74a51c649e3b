"""What experts predict: one Student-t component for each query and candidate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import linalg

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._predictive.marginals import RaggedMixtures
from sklgp._solvers.blocks import exact_block, whiten
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import stop_if_cancelled

from .expert import MAX_NATIVE_ROWS, Expert
from .grid import Candidate, Grid

Item = TypeVar("Item")

# The entries of a matrix between queries and training rows.
_MAX_ENTRIES = 1_000_000
_TASK_COST = 1e9


class Request(NamedTuple):
    """Queries for one expert, their rows in the batch, and the expert's weight at each.

    `terms` are those of the linear mean. Zeros ask for the latent field alone.
    """

    expert: Expert
    table: Sites
    points: Floats
    terms: Floats
    rows: Indices
    weights: Floats

    def cost(self, with_spread: bool) -> float:
        size = len(self.table.points)
        n_queries = len(self.points)
        solving = size**2 * (30 + size / 6 + n_queries / 2) if with_spread else 0
        return len(self.expert.candidates) * (1e6 + 40 * size * n_queries + solving)


class Components(NamedTuple):
    """A flat list of mixture components. Without spread, only the first three are filled.

    Variances are per target, and share one `correlation` between targets. `loadings` are the
    effects of the standardised errors in coefficients that all experts share.
    """

    rows: Indices
    weights: Floats
    mean: Floats
    field_variance: Floats
    noise_variance: Floats
    correlation: Floats
    degrees: Floats
    loadings: Floats

    @classmethod
    def of_means(cls, rows: Indices, weights: Floats, mean: Floats) -> "Components":
        return cls(rows, weights, mean, *[np.empty(0)] * 5)

    @classmethod
    def join(cls, parts: Sequence["Components"]) -> "Components":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def mixtures(self, include_noise: bool) -> RaggedMixtures:
        std = np.sqrt(self.field_variance + include_noise * self.noise_variance)
        return RaggedMixtures(
            self.rows, self.weights, self.mean, std, self.degrees, self.correlation
        )

    def total(self, values: Floats, n_rows: int) -> Floats:
        """Return each row's weighted sum of a value per component."""
        flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
        out = np.empty((n_rows, flat.shape[1]))
        for index, column in enumerate(flat.T):
            out[:, index] = np.bincount(self.rows, self.weights * column, n_rows)
        return out.reshape(n_rows, *values.shape[1:])


def in_tasks(items: Sequence[Item], costs: Sequence[float]) -> list[list[Item]]:
    """Group consecutive items into tasks of about a twentieth of a second."""
    tasks: list[list[Item]] = []
    spent = np.inf
    for item, cost in zip(items, costs, strict=True):
        if spent + cost > _TASK_COST:
            tasks.append([])
            spent = 0
        tasks[-1].append(item)
        spent += cost
    return tasks


def max_queries(n_rows: int) -> int:
    """Return how many queries repay one factorisation of an expert's rows."""
    return max(_MAX_ENTRIES // n_rows, 4 * n_rows)


class Kriged(NamedTuple):
    """At some queries: the field's mean, the variance that the rows leave, and kriged terms.

    `term_products` is X' K^-1 X, for the training rows' terms X.
    """

    mean: Floats
    variance: Floats
    terms: Floats
    term_products: Floats


def krige(
    candidate: Candidate, table: Sites, dual: Floats, points: Floats, with_spread: bool
) -> Kriged:
    """Predict the field under one candidate, as if its coefficients were known."""
    covariance = candidate.covariance
    size = len(dual)
    terms = np.empty((0, 0))
    noise = table.noise(candidate.noise_ratio)
    step = max(_MAX_ENTRIES // size, 1)
    factor = None
    if with_spread and max(size, len(points)) > MAX_NATIVE_ROWS:
        factor = DenseKriging(covariance, table.points, dual, noise).factor
    parts = []
    for start in range(0, len(points), step):
        stop_if_cancelled()
        cross = covariance.cross(points[start : start + step], table.points)
        if not with_spread:
            parts.append((cross @ dual, np.empty(0), np.empty(0)))
            continue
        columns = np.vstack([cross, table.terms.T]).T
        if factor is None:
            columns = np.ascontiguousarray(columns)
            whitened = whiten(covariance, table.points, columns, noise, exact_block(size))
        else:
            whitened = linalg.solve_triangular(
                factor, columns, lower=True, overwrite_b=True, check_finite=False
            )
        field = whitened[:, : len(cross)]
        terms = whitened[:, len(cross) :]
        variance = np.maximum(1 - np.einsum("ij,ij->j", field, field), 0) + RELATIVE_NOISE_FLOOR
        parts.append((cross @ dual, variance, field.T @ terms))
    mean, variance, kriged = map(np.concatenate, zip(*parts, strict=True))
    return Kriged(mean, variance, kriged, terms.T @ terms)


def _answer(grid: Grid, request: Request, with_spread: bool) -> Iterator[Components]:
    expert, table, points, terms, rows, weights = request
    for index, candidate in enumerate(grid[j] for j in expert.candidates):
        posterior = expert.posterior.take(index)
        share = weights * expert.weights[index]
        kriged = krige(candidate, table, expert.dual[index], points, with_spread)
        mean = kriged.mean + terms @ posterior.mean
        if not with_spread:
            yield Components.of_means(rows, share, mean)
            continue
        loadings = (terms - kriged.terms) @ posterior.root
        variances = np.diag(posterior.covariance)
        std = np.sqrt(np.diag(posterior.scale))
        yield Components(
            rows,
            share,
            mean,
            (kriged.variance + (loadings**2).sum(axis=1))[:, None] * variances,
            np.tile(candidate.noise_ratio * variances, (len(rows), 1)),
            np.tile(posterior.scale / std / std[:, None], (len(rows), 1, 1)),
            np.full(len(rows), posterior.student_degrees),
            np.zeros(terms.shape),
        )


def answer_globally(grid: Grid, with_spread: bool, requests: list[Request]) -> Components:
    """Predict with experts that each have their own coefficients."""
    return Components.join([one for each in requests for one in _answer(grid, each, with_spread)])
