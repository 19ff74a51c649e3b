"""A set of experts over one table and one grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import Runner

from .cell_components import answer_locally
from .components import Components, Request, answer_globally, in_tasks, max_queries
from .conjugate import Posterior
from .expert import MAX_NATIVE_ROWS, Expert, ExpertFitter, Fitted, Part
from .grid import Grid
from .table import Table


class Shares(NamedTuple):
    """A sparse matrix of weights, with a row per query and a column per expert."""

    rows: Indices
    experts: Indices
    weights: Floats

    @classmethod
    def constant(cls, row_weights: Floats, expert_weights: Floats) -> "Shares":
        """Return the outer product of two sets of weights."""
        rows = np.flatnonzero(row_weights)
        experts = np.flatnonzero(expert_weights)
        weights = np.outer(expert_weights[experts], row_weights[rows]).ravel()
        return cls(np.tile(rows, len(experts)), np.repeat(experts, len(rows)), weights)


def groups_of(labels: Indices) -> list[Indices]:
    """Return the rows that have each of the labels in use, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def fit_parts(fitter: ExpertFitter, parts: list[Part], runner: Runner) -> list[Fitted]:
    """Fit each part. A task is sent the rows of its own parts only."""
    if len(parts) == 1 and len(parts[0].targets) > MAX_NATIVE_ROWS:
        return [fitter.fit_densely(parts[0], runner)]
    tasks = in_tasks(parts, [fitter.cost(len(part.targets)) for part in parts])
    done = runner.stream(fitter.fit_each, [(task,) for task in tasks], "Fitting partitions")
    return [fitted for task in done for fitted in task]


@dataclass(frozen=True)
class Level:
    """Expert k was fitted on the rows ``members[k]`` of the table."""

    grid: Grid
    table: Table
    members: list[Indices]
    experts: list[Expert]
    shared: Posterior | None = None

    def candidate_weights(self) -> Floats:
        """Return the first-level weights, with shape (experts, candidates)."""
        out = np.zeros((len(self.experts), len(self.grid)))
        for row, expert in zip(out, self.experts, strict=True):
            row[expert.candidates] = expert.weights
        return out

    def request(
        self, index: int, points: Floats, terms: Floats, rows: Indices, weights: Floats
    ) -> Request:
        table = self.table.take(self.members[index])
        return Request(self.experts[index], table, points[rows], terms[rows], rows, weights)

    def predict(
        self, points: Floats, terms: Floats, shares: Shares, with_spread: bool, runner: Runner
    ) -> list[Components]:
        """Return the components of the experts that have a share in each query."""
        requests = []
        for group in groups_of(shares.experts):
            index = shares.experts[group[0]]
            step = max_queries(len(self.members[index]))
            for start in range(0, len(group), step):
                part = group[start : start + step]
                requests.append(
                    self.request(index, points, terms, shares.rows[part], shares.weights[part])
                )
        function: Callable[..., Components] = answer_globally
        if self.shared:
            function = partial(answer_locally, self.shared)
        tasks = in_tasks(requests, [request.cost(with_spread) for request in requests])
        return runner.map(
            function, [(self.grid, with_spread, task) for task in tasks], "Predicting"
        )
