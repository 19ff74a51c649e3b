"""A set of experts over one table and one grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import rows_by_label
from sklgp._data.sites import Sites
from sklgp._utils.cache import FactorCache
from sklgp._utils.parallel import Runner, in_tasks

from .cell_components import predict_with_cells
from .components import Components, ExpertQueries, predict_with_global_experts
from .conjugate import ConjugatePosterior
from .expert import (
    MAX_NATIVE_ROWS,
    Expert,
    ExpertFitter,
    ExpertRows,
    FittedExpert,
)
from .grid import Grid
from .kriging import max_queries


class ExpertWeights(NamedTuple):
    """A sparse matrix of weights, with a row per query and a column per expert."""

    rows: Indices
    experts: Indices
    weights: Floats

    @classmethod
    def constant(cls, row_weights: Floats, expert_weights: Floats) -> "ExpertWeights":
        """Return the outer product of two sets of weights."""
        rows = np.flatnonzero(row_weights)
        experts = np.flatnonzero(expert_weights)
        weights = np.outer(expert_weights[experts], row_weights[rows]).ravel()
        return cls(np.tile(rows, len(experts)), np.repeat(experts, len(rows)), weights)


def fit_parts(fitter: ExpertFitter, parts: list[ExpertRows], runner: Runner) -> list[FittedExpert]:
    """Fit each part. A task is sent the rows of its own parts only."""
    if len(parts) == 1 and len(parts[0].table) > MAX_NATIVE_ROWS:
        return [fitter.fit_densely(parts[0], runner)]
    tasks = in_tasks(parts, [fitter.cost(len(part.table)) for part in parts])
    done = runner.stream(fitter.fit_each, [(task,) for task in tasks], "Fitting partitions")
    return [fitted for task in done for fitted in task]


@dataclass(frozen=True)
class ExpertSet:
    """Expert k was fitted on the rows ``members[k]`` of the table.

    Cells have fitted what the `shared` coefficients leave. Global experts have their own.
    """

    grid: Grid
    table: Sites
    members: list[Indices]
    experts: list[Expert]
    shared: ConjugatePosterior | None = None
    _factors: FactorCache = field(default_factory=FactorCache, init=False, compare=False)

    def candidate_weights(self) -> Floats:
        """Return the first-level weights, with shape (experts, candidates)."""
        out = np.zeros((len(self.experts), len(self.grid)))
        for row, expert in zip(out, self.experts, strict=True):
            row[expert.candidates] = expert.weights
        return out

    def _request(
        self, index: int, points: Floats, terms: Floats, rows: Indices, weights: Floats
    ) -> ExpertQueries:
        table = self.table.take(self.members[index])
        queries = (points[rows], terms[rows], rows, weights)
        return ExpertQueries(self.experts[index], table, *queries, self._factors, index)

    def predict(
        self,
        points: Floats,
        terms: Floats,
        shares: ExpertWeights,
        with_spread: bool,
        runner: Runner,
    ) -> list[Components]:
        """Return the components of the experts that have a share in each query."""
        requests = []
        for group in rows_by_label(shares.experts):
            index = shares.experts[group[0]]
            step = max_queries(len(self.members[index]))
            for start in range(0, len(group), step):
                part = group[start : start + step]
                requests.append(
                    self._request(index, points, terms, shares.rows[part], shares.weights[part])
                )
        function: Callable[..., Components] = predict_with_global_experts
        if self.shared:
            function = partial(predict_with_cells, self.shared)
        tasks = in_tasks(requests, [request.cost(with_spread) for request in requests])
        return runner.map(
            function, [(self.grid, with_spread, task) for task in tasks], "Predicting"
        )
