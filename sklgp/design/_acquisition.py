"""Where a run is worth most: the expected improvement, times the chance that it is feasible."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sklgp._core.typing import Floats, Indices

from ._space import Space
from ._surrogates import Surrogate

# The search tries this many points over the whole space, and this many around its leaders at each
# step size.
_N_GLOBAL = 600
_N_LOCAL = 120
_N_LEADERS = 3
# Standard deviations of the local moves in the unit cube. Each is a fifth of the last.
_ZOOM_STEPS = (0.15, 0.03, 0.006)
# The lengths of the steps that are tried down the slope of the mean.
_DOWNHILL_STEPS = np.geomspace(3e-4, 0.3, 10)
# A batch is picked from this many trials, or from four for each of its points.
_N_SHORTLISTED = 400


def _normal_improvement(gaps: Floats, std: Floats) -> Floats:
    z = np.clip(gaps / std, -30, 1e100)
    return std * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def is_among(table: Floats, others: Floats) -> np.ndarray:
    """Mark the rows that the other table has too."""
    known = set(map(bytes, others + 0.0))
    return np.array([bytes(row) in known for row in table + 0.0], dtype=bool)


@dataclass(frozen=True)
class Acquisition:
    """The worth of a run. With a `best` of None nothing is feasible yet, and only that counts.

    `failures` predicts above zero where runs fail. The `barred` rows may not be run, and
    those in the ball that is `shunned`, as its center and radius, are worth nothing.
    """

    space: Space
    objective: Surrogate
    best: float | None
    constraints: Sequence[Surrogate]
    failures: Surrogate | None
    barred: Floats
    shunned: tuple[Floats, float] | None = None

    def __call__(self, table: Floats) -> Floats:
        """Return each row's worth, or -1 if it is barred."""
        X = self.space.features(table)
        scores = np.ones(len(X)) if self.best is None else self.objective.improvement(X, self.best)
        for constraint in self.constraints:
            scores = scores * constraint.chance_to_hold(X)
        if self.failures:
            scores = scores * self.failures.chance_to_hold(X)
        if self.shunned:
            center, radius = self.shunned
            scores = scores * (self.space.distances(table, center[None])[:, 0] >= radius)
        return np.where(is_among(table, self.barred), -1, scores)

    def _around(self, leaders: Floats, step: float, rng: np.random.Generator) -> Floats:
        unit = self.space.to_unit(leaders)[np.arange(_N_LOCAL) % len(leaders)]
        moved = unit + rng.normal(0, step, unit.shape)
        # No label is nearer than another, so a few are drawn afresh.
        is_drawn = rng.random(unit.shape) < max(step, 0.05)
        labels = np.where(is_drawn, rng.random(unit.shape), unit)
        return np.where(self.space.is_label, labels, moved)

    def _downhill(self, leaders: Floats) -> Floats:
        slopes = self.objective.slopes(self.space.features(leaders))
        if slopes is None:
            return np.empty((0, len(self.space)))
        unit = self.space.to_unit(leaders)
        slopes = np.nan_to_num(self.space.unit_slopes(slopes))
        is_blocked = np.where(slopes > 0, unit <= 0, unit >= 1)
        slopes[is_blocked] = 0
        directions = slopes / (np.abs(slopes).max(axis=1, keepdims=True) + 1e-300)
        return (unit - _DOWNHILL_STEPS[:, None, None] * directions).reshape(-1, len(self.space))

    def search(self, leaders: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return all the rows that were tried, and their scores. It starts near `leaders`."""
        # Where nothing scores, the first trial wins, and it is a random one.
        trials = [rng.random((_N_GLOBAL, len(self.space))), self._downhill(leaders[:1])]
        trials += [self._around(leaders, step, rng) for step in _ZOOM_STEPS]
        table = self.space.from_unit(np.vstack(trials))
        scores = self(table)
        for step in _ZOOM_STEPS:
            leaders = table[np.argsort(-scores, kind="stable")[:_N_LEADERS]]
            trials = [self._around(leaders, step, rng)]
            if step == _ZOOM_STEPS[-1]:
                trials.append(self._downhill(leaders[:1]))
            more = self.space.from_unit(np.vstack(trials))
            table = np.vstack([table, more])
            scores = np.append(scores, self(more))
        return table, scores

    def pick(self, table: Floats, scores: Floats, pending: Floats, n: int) -> Floats:
        """Return up to `n` distinct rows, each chosen as if the pending and earlier ones were run.

        A run is taken to return its predicted mean, so it only lowers the variance and the best.
        """
        if n == 1 and not len(pending):
            return table[[scores.argmax()]][: int(scores.max() >= 0)]
        chosen = _shortlist(table, scores, max(_N_SHORTLISTED, 4 * n))
        if not len(chosen):
            return table[:0]
        rows = np.vstack([pending, table[chosen]])
        scores = np.append(np.zeros(len(pending)), scores[chosen])
        belief = _Belief(self.objective, self.space.features(rows), self.best)
        before = belief.worth()
        picks: list[int] = []
        for place in range(len(pending)):
            belief.run(place)
        while len(picks) < min(n, len(chosen)):
            gains = scores * np.minimum(belief.worth() / before, 1)
            gains[: len(pending)] = -1
            gains[picks] = -1
            picks.append(int(gains.argmax()))
            belief.run(picks[-1])
        return rows[picks]


def _shortlist(table: Floats, scores: Floats, size: int) -> Indices:
    """Return distinct rows: the best, which crowd together, and an even sample of the rest."""
    distinct = np.unique(table, axis=0, return_index=True)[1]
    order = distinct[np.argsort(-scores[distinct], kind="stable")]
    order = order[scores[order] >= 0]
    if len(order) <= size:
        return order
    n_best = size // 4
    others = np.linspace(n_best, len(order) - 1, size - n_best).astype(np.intp)
    return np.append(order[:n_best], order[others])


class _Belief:
    """The objective's normal distribution at some rows, as more and more of them are run."""

    def __init__(self, objective: Surrogate, X: Floats, best: float | None) -> None:
        self._mean, self._covariance = objective.joint(X)
        self._noise = objective.noise(X)
        self._best = best
        self._variances = np.diag(self._covariance).copy()
        # Rounding in the updates can take a variance to zero or below.
        self._floor = 1e-10 * self._variances + 1e-280
        self._columns = np.empty((0, len(X)))

    def worth(self) -> Floats:
        std = np.sqrt(np.maximum(self._variances, self._floor))
        if self._best is None:
            return std
        return np.maximum(_normal_improvement(self._best - self._mean, std), 1e-300)

    def run(self, row: int) -> None:
        column = self._covariance[row] - self._columns[:, row] @ self._columns
        column /= np.sqrt(max(column[row], 0) + self._noise[row] + self._floor[row])
        self._columns = np.vstack([self._columns, column])
        self._variances -= column * column
        if self._best is not None:
            self._best = min(self._best, self._mean[row])
