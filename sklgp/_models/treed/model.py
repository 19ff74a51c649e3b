"""What a fitted estimator keeps, and its predictive distributions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._predictive.joint import SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import Runner, batches

from .forest import Forest, Rules
from .joint import ForestJoint

_BATCH_ENTRIES = 400_000


def _predict_forests(
    forests: list[Forest], table: Floats, include_noise: bool, with_spread: bool
) -> Marginals:
    parts = [forest.components(table, include_noise, with_spread) for forest in forests]
    location, std, degrees = parts[0][..., None] if len(parts) == 1 else np.stack(parts, axis=3)
    return Marginals(location, std, degrees, 1 / len(location))


class Model(NamedTuple):
    """Each target's forest and best tree, and what a warm start needs."""

    forests: list[Forest]
    best_rules: list[Rules]
    ends: list[list[dict[str, Any]]]
    signature: dict[str, Any]
    n_fits: int

    def marginals(
        self, table: Floats, include_noise: bool, with_spread: bool, runner: Runner
    ) -> Iterator[Marginals]:
        """Yield the mixtures of consecutive batches of rows."""
        # Each batch factorises the leaves again, so only memory limits its size.
        size = max(1, _BATCH_ENTRIES // sum(len(forest.trees) for forest in self.forests))
        parts = batches(len(table), 1, min(size, 16384))
        tasks = [(self.forests, table[part], include_noise, with_spread) for part in parts]
        return runner.stream(_predict_forests, tasks, "Predicting")

    def joint(self, table: Floats, include_noise: bool, n_jobs: int | None) -> SideBySide:
        """Return the distribution of the rows together."""
        return SideBySide([ForestJoint(one, table, include_noise, n_jobs) for one in self.forests])
