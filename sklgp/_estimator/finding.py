"""The effects that ``structure="auto"`` adds to a fit."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._data.training import TrainingData
from sklgp._fitting.budgets import FOR_STRUCTURE, THOROUGH, Budget
from sklgp._fitting.kernel_draws import is_few
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.structure.effects import EffectSearch
from sklgp._solvers.effects.kinds import Effects
from sklgp._utils.blas import single_threaded_blas

from .base import BaseGPRegressor, Choice
from .structure import LearnedStructure, Structure, condition_effects, less_effects


class EffectMethods(BaseGPRegressor):
    """Looks for effects beside a model's kernel, which each `Choice` must then name.

    Where it finds any, the model is fitted again, to what they leave.
    """

    # Whether what the model learns suits other targets at the same rows. It is then learned from y
    # less a draw of the effects, which varies as the field does. Their mean would leave too little.
    _learns_from_draws: ClassVar[bool] = False
    # While the model is fitted to what effects leave: the kernel that was found with them.
    _guide: Kernel | None = None

    def _kernel_search(self, budget: Budget = THOROUGH) -> KernelSearch:
        has_effects = self._guide is not None
        return replace(super()._kernel_search(budget), has_effects=has_effects, guide=self._guide)

    def _adapt(self, data: TrainingData, learned: Any) -> Any:
        """Return a group's record, once its targets have moved."""
        return learned

    def _find_effects(
        self, data: TrainingData, choice: Choice, rng: np.random.Generator
    ) -> Effects | None:
        if is_few(data):
            return None
        assert choice.kernel is not None
        search = replace(self._kernel_search(FOR_STRUCTURE), optimizer=Optimizer("fmin_l_bfgs_b"))
        with single_threaded_blas():
            return EffectSearch(data, self._trend_basis(data.rows), search, rng).run(choice.kernel)

    def _choose_all(self, learned: LearnedStructure, rng: np.random.Generator) -> list[Choice]:
        data = self._data
        start = deepcopy(rng)
        choices = super()._choose_all(learned, rng)
        if not self._seeks_structure(data):
            return choices
        series = self._rest
        together = len(choices) == 1
        effects = [
            self._find_effects(series.of_target(n), choices[0 if together else n], deepcopy(start))
            for n in range(series.n_targets)
        ]
        if not any(effects):
            return choices

        first_kernels = [choice.kernel for choice in choices]
        learned = learned._replace(effects=effects)
        posteriors = condition_effects(series, effects, self._runner, not self._learns_from_draws)
        rest = less_effects(
            series, posteriors, deepcopy(start) if self._learns_from_draws else None
        )
        for number, group in enumerate(rest.split_targets(together)):
            if own := next(filter(None, effects)) if together else effects[number]:
                self._guide = own.kernel
                (choices[number],) = self._choose([group], deepcopy(start))
                del self._guide
        if not self._learns_from_draws:
            self._structure = Structure(learned, posteriors, {})
            self._rest = rest
            return choices

        del posteriors
        for number, choice in enumerate(choices):
            if own := effects[number]:
                assert choice.kernel is not None
                effects[number] = own._replace(kernel=choice.kernel, is_exact=choice.is_exact)
        self._set_structure(data, learned, self._runner)
        for number, group in enumerate(self._groups(together)):
            if effects[number]:
                own_record = self._adapt(group, choices[number].learned)
                choices[number] = Choice(
                    own_record, None, choices[number].errors, first_kernels[number]
                )
        return choices
