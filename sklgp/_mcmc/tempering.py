"""Parallel tempering (Geyer, 1991): copies of a chain whose likelihoods are flattened."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from sklgp._core.typing import Floats


class Tempered(Protocol):
    """A sampler whose likelihood is raised to ``powers[0]``."""

    powers: Floats

    @property
    def log_likelihood(self) -> float:
        """That of the present state, before it is raised."""

    def run(self, n_rounds: int, n_moves: int, /) -> float:
        """Run rounds of so many moves on the partition, and return the work that they took."""


Sampler = TypeVar("Sampler", bound=Tempered)


class Ladder(Generic[Sampler]):
    """One sampler for each of the falling `powers`. Neighbours may exchange their places.

    `exchanges` counts the exchanges that were tried, and those that were accepted.
    """

    def __init__(
        self, samplers: Sequence[Sampler], powers: Floats, rng: np.random.Generator
    ) -> None:
        self.samplers = list(samplers)
        self.exchanges = np.zeros(2, dtype=np.intp)
        self._powers = powers
        self._rng = rng
        for sampler, power in zip(samplers, powers, strict=True):
            sampler.powers[0] = power

    @property
    def cold(self) -> Sampler:
        """The sampler of the posterior itself."""
        return self.samplers[0]

    def run(self, n_rounds: int, n_moves: int) -> float:
        """Run rounds at every temperature, and return the work of the coldest."""
        if len(self.samplers) == 1:
            return self.cold.run(n_rounds, n_moves)
        work = 0.0
        for _ in range(n_rounds):
            works = [sampler.run(1, n_moves) for sampler in self.samplers]
            work += works[0]
            for rung in range(self._rng.integers(2), len(self.samplers) - 1, 2):
                self._exchange(rung)
        return work

    def _exchange(self, rung: int) -> None:
        colder, hotter = self.samplers[rung : rung + 2]
        high, low = self._powers[rung : rung + 2]
        log_ratio = (high - low) * (hotter.log_likelihood - colder.log_likelihood)
        is_accepted = log_ratio > -self._rng.exponential()
        self.exchanges += [1, int(is_accepted)]
        if is_accepted:
            colder.powers[0] = low
            hotter.powers[0] = high
            self.samplers[rung : rung + 2] = [hotter, colder]
