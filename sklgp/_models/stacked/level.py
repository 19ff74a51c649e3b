"""A set of experts over one table and one grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import rows_by_label
from sklgp._data.sites import Sites
from sklgp._utils.parallel import Runner

from .cell_components import answer_locally
from .components import Components, Request, answer_globally, in_tasks, max_queries
from .conjugate import Conjugate
from .expert import MAX_NATIVE_ROWS, Expert, ExpertFitter, FittedExpert, Part, condition_expert
from .grid import Grid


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


def fit_parts(fitter: ExpertFitter, parts: list[Part], runner: Runner) -> list[FittedExpert]:
    """Fit each part. A task is sent the rows of its own parts only."""
    if len(parts) == 1 and len(parts[0].table) > MAX_NATIVE_ROWS:
        return [fitter.fit_densely(parts[0], runner)]
    tasks = in_tasks(parts, [fitter.cost(len(part.table)) for part in parts])
    done = runner.stream(fitter.fit_each, [(task,) for task in tasks], "Fitting partitions")
    return [fitted for task in done for fitted in task]


class LearnedLevel(NamedTuple):
    """A grid, each expert's weights on it, and the posteriors of the candidates that have any.

    `mean`, `root` and `scale` are as in `Conjugate`, with a row for each non-zero weight in
    reading order, and `degrees` has an entry per expert. Known noise counts as a share of the
    field's `variance`.
    """

    grid: Grid
    variance: float
    weights: Floats
    mean: Floats
    root: Floats
    scale: Floats
    degrees: Floats

    @classmethod
    def of(cls, level: "Level", variance: float) -> "LearnedLevel":
        means, roots, scales, degrees = zip(*(one.posterior for one in level.experts), strict=True)
        mean, root, scale = map(np.concatenate, (means, roots, scales))
        weights = level.candidate_weights()
        return cls(level.grid, variance, weights, mean, root, scale, np.array(degrees))

    def condition(
        self, table: Sites, members: list[Indices], runner: Runner, shared: Conjugate | None = None
    ) -> "Level":
        """Solve for each expert's duals."""
        edges = np.cumsum(np.count_nonzero(self.weights, axis=1))[:-1]
        arrays = (np.split(array, edges) for array in (self.mean, self.root, self.scale))
        posteriors = map(Conjugate, *arrays, self.degrees.tolist())
        jobs = list(zip(members, self.weights, posteriors, strict=True))
        costs = [
            np.count_nonzero(weights) * (1e6 + len(rows) ** 3 / 4) for rows, weights, _ in jobs
        ]
        tasks = [(self.grid, table, task) for task in in_tasks(jobs, costs)]
        done = runner.map(_condition_each, tasks, "Conditioning")
        return Level(self.grid, table, members, [one for task in done for one in task], shared)


def _condition_each(
    grid: Grid, table: Sites, jobs: list[tuple[Indices, Floats, Conjugate]]
) -> list[Expert]:
    return [
        condition_expert(grid, table.take(rows), weights, posterior)
        for rows, weights, posterior in jobs
    ]


@dataclass(frozen=True)
class Level:
    """Expert k was fitted on the rows ``members[k]`` of the table."""

    grid: Grid
    table: Sites
    members: list[Indices]
    experts: list[Expert]
    shared: Conjugate | None = None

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
        for group in rows_by_label(shares.experts):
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
