"""What experts predict: one Student-t component for each query and candidate."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._predictive.marginals import Correlations, RaggedMixtures
from sklgp._utils.cache import FactorCache

from .expert import Expert
from .grid import Grid
from .kriging import Keeper, krige


class ExpertQueries(NamedTuple):
    """Queries for one expert, their rows in the batch, and the expert's weight at each.

    `terms` are those of the linear mean. Zeros ask for the latent field alone. The expert has
    this `number` among those whose `factors` are kept together.
    """

    expert: Expert
    table: Sites
    points: Floats
    terms: Floats
    rows: Indices
    weights: Floats
    factors: FactorCache
    number: int

    def keeper(self, candidate: int) -> Keeper:
        """Return what keeps the expert's factor under one of the grid's candidates."""
        return partial(self.factors.get, (self.number, candidate))

    def cost(self, with_spread: bool) -> float:
        """Estimate the multiply-adds."""
        size = len(self.table.points)
        n_queries = len(self.points)
        solving = size**2 * (30 + size / 6 + n_queries / 2) if with_spread else 0
        return len(self.expert.candidates) * (1e6 + 40 * size * n_queries + solving)


class Components(NamedTuple):
    """A flat list of mixture components. Without spread, only the first three are filled.

    Variances are per target, and the field and the noise share their `correlations`. `loadings`
    are the effects of the standardised errors in coefficients that all experts share.
    """

    rows: Indices
    weights: Floats
    mean: Floats
    field_variance: Floats
    noise_variance: Floats
    degrees: Floats
    loadings: Floats
    correlations: Correlations

    @classmethod
    def of_means(cls, rows: Indices, weights: Floats, mean: Floats) -> "Components":
        empty = np.empty(0)
        return cls(rows, weights, mean, empty, empty, empty, empty, Correlations(empty, rows[:0]))

    @classmethod
    def join(cls, parts: Sequence["Components"]) -> "Components":
        *arrays, correlations = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), Correlations.join(correlations)])

    def mixtures(self, include_noise: bool) -> RaggedMixtures:
        std = np.sqrt(self.field_variance + include_noise * self.noise_variance)
        return RaggedMixtures(
            self.rows, self.weights, self.mean, std, self.degrees, self.correlations
        )

    def total(self, values: Floats, n_rows: int) -> Floats:
        """Return each row's weighted sum of a value per component."""
        flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
        out = np.empty((n_rows, flat.shape[1]))
        for index, column in enumerate(flat.T):
            out[:, index] = np.bincount(self.rows, self.weights * column, n_rows)
        return out.reshape(n_rows, *values.shape[1:])


def _predict_candidates(
    grid: Grid, request: ExpertQueries, with_spread: bool
) -> Iterator[Components]:
    expert, table, points, terms, rows, weights, *_ = request
    for index, candidate in enumerate(grid[j] for j in expert.candidates):
        posterior = expert.posterior.take(index)
        share = weights * expert.weights[index]
        keep = request.keeper(expert.candidates[index])
        kriged = krige(candidate, table, expert.dual[index], points, with_spread, keep)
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
            np.full(len(rows), posterior.student_degrees),
            np.zeros(terms.shape),
            Correlations((posterior.scale / std / std[:, None])[None], np.zeros_like(rows)),
        )


def predict_with_global_experts(
    grid: Grid, with_spread: bool, requests: list[ExpertQueries]
) -> Components:
    """Predict with experts that each have their own coefficients."""
    return Components.join(
        [one for each in requests for one in _predict_candidates(grid, each, with_spread)]
    )
