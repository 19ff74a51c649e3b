"""A sampled model's posterior, mixed with that of plain kriging."""

from dataclasses import dataclass
from typing import Any

from sklgp._data.columns import Rows
from sklgp._utils.parallel import Runner

from .joint import Joint
from .marginals import Marginals


@dataclass(frozen=True)
class Blended:
    """The `stationary` posterior with probability `weight`, and else the model's `own`.

    Its own joint distribution is a `JointMixture`. With a weight of 0 there is no stationary one.
    """

    own: Any
    stationary: Any
    weight: float

    @property
    def is_mixture(self) -> bool:
        return self.weight < 1

    @property
    def tiled_solver(self) -> Any:
        solver = self.stationary and self.stationary.solver
        return solver if hasattr(solver, "tiling") else None

    @property
    def _shares(self) -> list[tuple[Any, float]]:
        pairs = [(self.own, 1 - self.weight), (self.stationary, self.weight)]
        return [pair for pair in pairs if pair[1]]

    @property
    def cost(self) -> float:
        return sum(posterior.cost for posterior, _ in self._shares)

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        posteriors, shares = zip(*self._shares, strict=True)
        parts = [one.marginals(rows, include_noise, with_spread) for one in posteriors]
        return parts[0] if len(parts) == 1 else Marginals.mixture(parts, shares)

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> Joint:
        first, *others = (one.joint(rows, include_noise, runner) for one, _ in self._shares)
        return first.beside(others[0], self.weight) if others else first
