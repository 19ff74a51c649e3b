"""Which kind of run to make next: a careful step, a bold one, or one outside the known basins."""

from dataclasses import dataclass, replace
from functools import cached_property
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
_SPENT = 3e-3
# The shares of it that a gain must exceed, in turn. Without the bold runs a search creeps, in steps
# too short to show the surrogate where it is wrong. The greedy one cashes in what is known.
_MARGINS = (0.1, 0.0, 0.1, 0.0, 0.1, -0.05)
# Once the best basin is spent, one run in so many goes on polishing it.
_POLISH_PERIOD = 4
# A bold step from the best run must be long enough for the surrogate's noise not to hide it. In the
# unit cube, this much always is.
_LONG_STEP = 0.1
# A well is new while its lower half holds less than this share of the runs.
_NEW_WELL_SHARE = 0.12
# So many first runs show what is ordinary, even if the starting design is smaller.
_LEAST_STARTS = 5


def is_new_well(runs: Runs) -> bool:
    """Say whether so few runs are near the best value that a surrogate cannot know its shape."""
    values = runs.values[runs.is_feasible]
    halfway = (values.min() + np.median(values)) / 2 if len(values) else 0.0
    return bool(np.sum(values <= halfway) < _NEW_WELL_SHARE * len(values))


class ScoredRows(NamedTuple):
    """The rows that were tried under one surrogate, their scores, and its best run so far."""

    worth: Acquisition
    table: Floats
    scores: Floats
    leader: int


@dataclass
class Strategy:
    """One decision. `bottoms` gains the best run of any basin that it finds spent.

    `worth` holds the objective's surrogate, and all that limits a run.
    """

    worth: Acquisition
    runs: Runs
    n_starts: int
    bottoms: list[int]
    may_repeat: bool
    rng: np.random.Generator

    @cached_property
    def _first_values(self) -> Floats:
        return np.sort(self.runs.values[~self.runs.has_failed][: max(self.n_starts, _LEAST_STARTS)])

    @cached_property
    def level(self) -> float:
        """An ordinary value of the function."""
        return float(np.median(self._first_values))

    @property
    def _margin(self) -> float:
        return 0.0 if is_new_well(self.runs) else _MARGINS[len(self.runs.values) % len(_MARGINS)]

    def _depth(self, best: float | None) -> float:
        return 0.0 if best is None else max(self.level - best, 0.0)

    def _search(self, model: Surrogate, values: Floats) -> ScoredRows:
        runs = self.runs
        order = np.lexsort([values, runs.violation])
        leaders = runs.table[order[:_N_LEADERS]]
        best = float(values[order[0]]) if runs.is_feasible.any() else None
        least_step = 0.0
        if self._depth(best) and self._margin > 0 and not self.may_repeat:
            noise = model.noise(self.worth.space.features(leaders[:1]))[0]
            least_step = min(np.sqrt(noise) / self._depth(best), _LONG_STEP)
        worth = replace(self.worth, objective=model, best=best, shunned=(leaders[0], least_step))
        return ScoredRows(worth, *worth.search(leaders, self.rng), int(order[0]))

    def _with_margin(self, found: ScoredRows, share: float) -> ScoredRows:
        """Score the same rows against a value that lies this share of the depth below the best."""
        best = found.worth.best
        if best is None:
            return found
        worth = replace(found.worth, best=best - share * self._depth(best))
        scores = worth(found.table)
        # A warp or a bound may rule such a gain out altogether.
        return found._replace(worth=worth, scores=scores) if scores.max() > 0 else found

    def _is_spent(self, found: ScoredRows, depth: float) -> bool:
        return bool(found.scores.max() < _SPENT * depth)

    def _step(self, found: ScoredRows) -> ScoredRows:
        return self._with_margin(found, self._margin) if self._margin else found

    def _elsewhere(self, is_inside: NDArray[np.bool_], to_beat: float) -> ScoredRows | None:
        """Search the function with its spent basins filled."""
        space = self.worth.space
        table = self.runs.table
        values = filled_values(space, table, self.runs.values, is_inside, self.level)
        if np.isfinite(values).sum() < 2:
            return None
        X = space.features(table)
        model = filled_surrogate(X, values)
        found = self._search(model, np.where(np.isnan(values), np.inf, model.mean(X)))
        depth = self._depth(found.worth.best)
        # The nearer a basin comes to the best one, the more patience it deserves.
        if not self._is_spent(found, min(depth, (self._depth(to_beat) - depth) / 2)):
            return self._step(found)
        self.bottoms.append(found.leader)
        return found

    def search(self) -> ScoredRows:
        """Return the rows to pick the next runs from."""
        runs = self.runs
        space = self.worth.space
        objective = self.worth.objective
        means = np.where(runs.has_failed, np.nan, objective.mean(space.features(runs.table)))
        found = self._search(objective, means)
        depth = self._depth(found.worth.best)
        is_known = (means[self.bottoms] - means[found.leader] < _SPENT * depth).any()
        if is_new_well(self.runs) or not (is_known or self._is_spent(found, depth)):
            return self._step(found)
        bottoms = [*self.bottoms, found.leader]
        is_inside = in_basins(space, objective, runs.table, means, bottoms, self.level)
        if not is_known:
            # Ordinary values may lie far above all that matters, so the best rival is the measure.
            rival = means[runs.is_feasible & ~is_inside].min(initial=self._first_values[1])
            if not self._is_spent(found, rival - means[found.leader]):
                return found
            self.bottoms.append(found.leader)
        if len(means) % _POLISH_PERIOD == 0:
            # Against a value just above the best, nearby rows outscore far gambles.
            is_greedy = len(means) % (2 * _POLISH_PERIOD) == 0
            return self._with_margin(found, -_SPENT) if is_greedy else found
        return self._elsewhere(is_inside, means[found.leader]) or found
