"""Which kind of run to make next: a careful step, a bold one, or one outside the known basins."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

from ._acquisition import Acquisition
from ._basins import filled_surrogate, filled_values, in_basins
from ._runs import Runs
from ._surrogates import Surrogate

_N_LEADERS = 3
# A depth is the fall from an ordinary value to the best one. A basin is spent once no run is
# expected to gain this share of it.
_SPENT = 4e-3
# Every other run counts only gains beyond this share. Otherwise a search creeps, in steps too short
# to show the surrogate where it is wrong.
_BOLD_MARGIN = 0.1
# Once the best basin is spent, one run in so many goes on polishing it.
_POLISH_PERIOD = 4
# The most that a step from the leader must measure in the unit cube, for noise not to hide it.
_LEAST_STEP = 0.1


class Search(NamedTuple):
    """The rows that were tried under one surrogate, their scores, and its best run so far."""

    worth: Acquisition
    table: Floats
    scores: Floats
    leader: int


@dataclass
class Strategy:
    """One decision. `level` is an ordinary value, and `bottoms` gains any newly spent basin's run.

    `worth` holds the objective's surrogate, and all that limits a run.
    """

    worth: Acquisition
    runs: Runs
    level: float
    bottoms: list[int]
    may_repeat: bool
    rng: np.random.Generator

    def _depth(self, best: float | None) -> float:
        return 0.0 if best is None else max(self.level - best, 0.0)

    def _search(self, model: Surrogate, values: Floats) -> Search:
        runs = self.runs
        order = np.lexsort([values, runs.violation])
        leaders = runs.table[order[:_N_LEADERS]]
        best = float(values[order[0]]) if runs.is_feasible.any() else None
        least_step = 0.0
        if self._depth(best) and not self.may_repeat:
            noise = model.noise(self.worth.space.features(leaders[:1]))[0]
            least_step = min(np.sqrt(noise) / self._depth(best), _LEAST_STEP)
        worth = replace(self.worth, objective=model, best=best, shunned=(leaders[0], least_step))
        return Search(worth, *worth.search(leaders, self.rng), int(order[0]))

    def _with_margin(self, found: Search, share: float) -> Search:
        """Score the same rows against a value that lies this share of the depth below the best."""
        best = found.worth.best
        if best is None:
            return found
        worth = replace(found.worth, best=best - share * self._depth(best))
        return found._replace(worth=worth, scores=worth(found.table))

    def _is_spent(self, found: Search, depth: float) -> bool:
        return bool(found.scores.max() < _SPENT * depth)

    def _step(self, found: Search) -> Search:
        return found if len(self.runs.values) % 2 else self._with_margin(found, _BOLD_MARGIN)

    def _elsewhere(self, is_inside: NDArray[np.bool_]) -> Search | None:
        """Search the function with its spent basins filled."""
        space = self.worth.space
        table = self.runs.table
        values = filled_values(space, table, self.runs.values, is_inside, self.level)
        if np.isfinite(values).sum() < 2:
            return None
        X = space.features(table)
        model = filled_surrogate(X, values)
        found = self._search(model, np.where(np.isnan(values), np.inf, model.mean(X)))
        if not self._is_spent(found, self._depth(found.worth.best)):
            return self._step(found)
        self.bottoms.append(found.leader)
        return found

    def search(self) -> Search:
        """Return the rows to pick the next runs from."""
        runs = self.runs
        space = self.worth.space
        objective = self.worth.objective
        means = np.where(runs.has_failed, np.nan, objective.mean(space.features(runs.table)))
        found = self._search(objective, means)
        is_known = found.leader in self.bottoms
        if not (is_known or self._is_spent(found, self._depth(found.worth.best))):
            return self._step(found)
        bottoms = [*self.bottoms, found.leader]
        is_inside = in_basins(space, objective, runs.table, means, bottoms, self.level)
        if not is_known:
            # Ordinary values may lie far above all that matters, so the best rival is the measure.
            rival = means[runs.is_feasible & ~is_inside].min(initial=self.level)
            if not self._is_spent(found, rival - means[found.leader]):
                return found
            self.bottoms.append(found.leader)
        if len(means) % _POLISH_PERIOD == 0:
            # Against a value just above the best, nearby rows outscore far gambles.
            return self._with_margin(found, -_SPENT)
        return self._elsewhere(is_inside) or found
