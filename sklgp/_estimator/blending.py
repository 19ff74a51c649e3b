"""The base of the sampled models that suit only some data, and give way to kriging on the rest.

Clusters cannot follow a smooth surface, nor a lattice a very rough one. So each such model is
mixed with one stationary process, as far as rows that are left out prefer that.
"""

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from sklgp._core.typing import Floats, Indices
from sklgp._data.inputs import is_numeric_table
from sklgp._data.training import TrainingData
from sklgp._fitting.budgets import QUICK
from sklgp._fitting.kernel_draws import MAX_SITES_TO_AVERAGE
from sklgp._fitting.observations.pilot import sample_rows
from sklgp._fitting.plain_kriging import LearnedStationary, fit_stationary
from sklgp._fitting.stacking import is_clear, rival_weight
from sklgp._mcmc.chains import Schedule, describe_mixing, over_targets, run_chains
from sklgp._predictive.blended import Blended
from sklgp._predictive.normal import normal_log_density
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_number, check_target

from .base import BaseGPRegressor, Choice
from .convergence import warn_unless_settled
from .reporting import Estimates, noise_and_trend, per_target

# It takes so many rows to tell an error of a twentieth of the noise from one of a tenth.
_N_PROBES = 16_000


class Blend(NamedTuple):
    """One target's stationary model, and its share of the predictions."""

    stationary: LearnedStationary
    weight: float


class Sampled(NamedTuple):
    """What a model makes of one target's chains.

    Its `record` has a last field `blend`, still to be filled. The rest describe some rows, each
    given the others: the log densities, the errors, and their `std` if they are normal.
    """

    record: Any
    posterior: Any
    log_densities: Floats
    errors: Floats
    std: Floats | None


class ChainSetup(Protocol):
    """One target's problem. Its chains see `n_rows` values of y, in multiples of `unit`."""

    unit: float
    n_rows: int

    def tasks(self, schedule: Schedule) -> list[tuple]:
        """Return the arguments of each chain."""

    def finish(self, chains: list[Any], probes: Indices) -> Sampled:
        """Gather the chains' draws, and leave out each of some of the data's rows."""


class BlendedRegressor(BaseGPRegressor):
    """A model supplies `_set_up`, `_condition_own`, and the class variables below.

    Its own posterior also has `estimates(n_covariates)`.
    """

    stationary_weight: float | str
    # The function that runs one chain, and the names of what that records and tries.
    _run_chain: ClassVar[Callable[..., Any]]
    _summary_names: ClassVar[tuple[str, ...]]
    _move_names: ClassVar[tuple[str, ...]]
    _kept_name: ClassVar[str]
    _posteriors: list[Blended]

    @abstractmethod
    def _set_up(
        self, data: TrainingData, stationary: LearnedStationary, rng: np.random.Generator
    ) -> ChainSetup:
        """Return one target's problem."""

    @staticmethod
    @abstractmethod
    def _condition_own(data: TrainingData, learned: Any) -> Any:
        """Return the model's own posterior."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        weight = self.stationary_weight
        if not (isinstance(weight, str) and weight == "auto"):
            check_number("stationary_weight", weight, 0)
            if float(weight) > 1:
                raise ValueError(f"stationary_weight must be at most 1, got {weight!r}.")
            if self.noise_level == 0 and weight != 1:
                raise ValueError(
                    'noise_level=0 needs stationary_weight="auto" or 1, as only the stationary '
                    "process can pass through every row."
                )
        self._schedule()

    def _schedule(self) -> Schedule:
        return Schedule.read(self, self._kept_name, len(self._summary_names))

    def _check_points(self, data: TrainingData) -> None:
        """Refuse rows that the model cannot take, before any search."""
        if not is_numeric_table(data.rows.points):
            raise ValueError(f"{type(self).__name__} needs X to be a table of numbers or labels.")

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return False

    def _averages_few_rows(self) -> bool:
        return super()._averages_few_rows() and all(one.weight == 1 for one in self._posteriors)

    def _weight(self, own: Sampled, errors: Floats, std: Floats) -> float:
        """Return the weight of a stationary process that has these left-out errors."""
        if not isinstance(self.stationary_weight, str):
            return float(self.stationary_weight)
        # Only a process passes through exact rows, and a handful of rows can judge nothing.
        if self.noise_level == 0 or len(errors) <= MAX_SITES_TO_AVERAGE:
            return 1.0
        weight = rival_weight(own.log_densities, normal_log_density(errors, std))
        # Narrow modes can win on density, though the mean between them is much further off.
        return max(weight, 0.5) if is_clear(own.errors**2 - errors**2) else weight

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        self._check_points(groups[0])
        rows = groups[0].rows
        kernel = self._starting_kernel(rows.points)
        search = self._kernel_search(QUICK)
        # The same random numbers for each target, so that none depends on the others.
        fits = [
            fit_stationary(kernel, data, self._trend_basis(rows), search, deepcopy(rng))
            for data in groups
        ]
        if kernel is not None and self.optimizer is not None:
            warn_unless_settled(
                [one.kernel for one, _ in fits], all(is_done for _, is_done in fits)
            )
        setups = [
            self._set_up(data, stationary, deepcopy(rng))
            for data, (stationary, _) in zip(groups, fits, strict=True)
        ]
        tasks = [setup.tasks(self._schedule()) for setup in setups]
        found = run_chains(type(self)._run_chain, tasks, self._runner)

        choices = [
            self._blend(data, stationary, setup, chains)
            for data, (stationary, _), setup, chains in zip(
                groups, fits, setups, found, strict=True
            )
        ]
        reports = [
            describe_mixing(
                chains, self._summary_names, self._move_names, scale * setup.unit, setup.n_rows
            )
            for chains, setup, scale in zip(found, setups, self._scaling.scale, strict=True)
        ]
        self.__dict__.update(over_targets(reports))
        return choices

    def _blend(
        self,
        data: TrainingData,
        stationary: LearnedStationary,
        setup: ChainSetup,
        chains: list[Any],
    ) -> Choice:
        probes = sample_rows(data.site_labels, _N_PROBES)
        probes = probes[~data.is_wild[probes, 0]]
        sampled = setup.finish(chains, probes)
        errors, std = stationary.left_out(data, probes) if len(probes) > 1 else np.ones((2, 0))
        weight = self._weight(sampled, errors, std)
        posterior = Blended(
            sampled.posterior, stationary.condition(data) if weight else None, weight
        )
        record = sampled.record._replace(blend=Blend(stationary, weight))
        if weight > 0.5:
            return Choice(record, posterior, errors / std)
        # A mixture has tails of its own.
        is_normal = sampled.std is not None
        return Choice(record, posterior, sampled.errors / sampled.std if is_normal else np.empty(0))

    @classmethod
    def _condition(cls, data: TrainingData, learned: Any, runner: Runner) -> Blended:
        stationary, weight = learned.blend
        own = cls._condition_own(data, learned)
        return Blended(own, stationary.condition(data) if weight else None, weight)

    def _estimates(self, posterior: Blended, n_covariates: int) -> Estimates:
        parts = [posterior.own.estimates(n_covariates)]
        if posterior.weight:
            parts.append(Estimates.of_kriging(posterior.stationary, n_covariates))
        return Estimates.mixture(parts, [1 - posterior.weight, posterior.weight][: len(parts)])

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        n_covariates = data.rows.covariates.shape[1]
        estimates = [self._estimates(posterior, n_covariates) for posterior in self._posteriors]
        kernel = self._learned[0].blend.stationary.kernel
        return noise_and_trend(estimates, self._scaling) | {
            "kernel_": clone(self.kernel) if self._keeps_kernel else self._reported(kernel),
            "stationary_weight_": per_target(np.array([one.weight for one in self._posteriors])),
        }

    def _check_target(self, target: int) -> None:
        check_is_fitted(self)
        check_target(target, len(self._learned))
