"""The base of every estimator. Data pass through it once: read, choose, condition, predict."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._data.inputs import is_numeric_table
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._fitting.kernel_draws import is_few
from sklgp._fitting.structure.rate_bells import FAMILIES
from sklgp._predictive.across_targets import Tied
from sklgp._predictive.joint import Joint, SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Posterior
from sklgp._predictive.response import Response
from sklgp._solvers.peaks import Peak
from sklgp._utils.blas import single_threaded_blas
from sklgp._utils.parallel import Runner, batches

from . import saved_state
from .after_fit import errors_from_fit, finish_response
from .averaging import AveragedKriging, LearnedAverage
from .by_tile import stream_by_tile
from .group_means import AverageMethods
from .observation import describe_responses
from .peaks import missed_peaks, missed_rate_peaks
from .reading import ReadingMethods
from .reporting import Estimates, noise_and_trend, per_target
from .structure import LearnedStructure, Structure, condition_effects, less_effects
from .structure_text import describe_structure


class Choice(NamedTuple):
    """What was learned about one group of targets, which is all that a pickle holds of a model.

    A search that had to condition on the rows hands over its `posterior`, to spare the repeat.
    One that left rows out hands over their standardised `errors`, which give the tails' shape.
    A search for structure needs the leading `kernel`, and whether the model `is_exact`.
    """

    learned: Any
    posterior: Any = None
    errors: Floats | None = None
    kernel: Kernel | None = None
    is_exact: bool = False


def _marginals_side_by_side(
    posteriors: Sequence[Posterior], include_noise: bool, with_spread: bool, rows: Rows
) -> Marginals:
    groups = [posterior.marginals(rows, include_noise, with_spread) for posterior in posteriors]
    return Marginals.side_by_side(groups)


class BaseGPRegressor(
    MultiOutputMixin, RegressorMixin, ReadingMethods, AverageMethods, BaseEstimator
):
    """A model supplies `_choose`, `_condition` and `_learned_type`, and gets the rest.

    It sees rows split by role, and the latent z of each target in normalised units.
    """

    __metadata_request__fit: ClassVar = {"noise_variance": True}
    __metadata_request__predict: ClassVar = {
        "return_std": True,
        "return_cov": True,
        "include_noise": True,
    }

    # A dataclass or named tuple, of arrays, kernels and other such records.
    _learned_type: ClassVar[Any]
    _learned: list[Any]
    _posteriors: list[Any]
    # For few rows, these predict in the place of the posteriors.
    _learned_averages: list[LearnedAverage]
    _averages: list[AveragedKriging]
    _structure: Structure = Structure.none()
    # What the structure leaves for the model to fit.
    _rest: TrainingData
    _data: TrainingData
    coef_: Floats

    @abstractmethod
    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        """Choose the hyperparameters of each group of targets."""

    @staticmethod
    @abstractmethod
    def _condition(data: TrainingData, learned: Any, runner: Runner) -> Any:
        """Return a group's `Posterior`. Loading a pickle calls this too, so it is not random."""

    def _fits_targets_together(self, data: TrainingData) -> bool:
        """Say whether all the targets are one group, or each is a group of its own."""
        return self.kernel is not None and data.shares_noise

    def _averages_few_rows(self) -> bool:
        """Say whether the user has left so much open that an average over kernels may predict."""
        return self.kernel is None and self.optimizer is not None

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        """Return the fitted attributes that come from the posteriors, by name."""
        return {}

    def _blas_limit(self) -> AbstractContextManager:
        return single_threaded_blas()

    def _target_scaling(self) -> TargetScaling:
        return self._scaling

    def _target_responses(self) -> list[Response]:
        return self._responses

    def fit(self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None = None) -> Self:
        """Fit the model. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Training inputs. Objects need a kernel that takes them.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Training targets.
        noise_variance : float or array-like of shape (n_samples,) or \
(n_samples, n_targets), default=None
            Known measurement noise, in the units of `y` squared.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._all_or_nothing():
            self._check_parameters()
            rng = self._generator()
            with self._blas_limit():
                self._fit(*self._read(X, y, noise_variance, rng), rng)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _set_structure(self, data: TrainingData, learned: LearnedStructure, runner: Runner) -> None:
        series = learned.components.series(data) if learned.components else data
        series = learned.less_peaks(series)
        effects = condition_effects(series, learned.effects, runner)
        self._structure = Structure(learned, effects, {})
        self._rest = less_effects(series, effects)

    def _groups(self, together: bool | None = None) -> list[TrainingData]:
        """Return the groups that the model fits. By default they are those of its records."""
        return self._rest.split_targets(len(self._learned) == 1 if together is None else together)

    def _seeks_structure(self, data: TrainingData) -> bool:
        is_open = self._leaves_model_open(data.rows) and self.optimizer is not None
        return self.structure == "auto" and is_open and is_numeric_table(data.rows.points)

    def _choose_all(self, learned: LearnedStructure, rng: np.random.Generator) -> list[Choice]:
        """Set the structure, and choose the hyperparameters of what it leaves."""
        self._set_structure(self._data, learned, self._runner)
        return self._choose(self._groups(self._fits_targets_together(self._rest)), rng)

    def _link_targets(self, choices: list[Choice]) -> None:
        """Add to the structure what the posteriors show of the targets together."""

    def _fit_series(self, learned: LearnedStructure, rng: np.random.Generator) -> list[Choice]:
        self._posteriors, self._averages = [], []
        choices = self._choose_all(learned, rng)
        self._learned = [choice.learned for choice in choices]
        self._posteriors = [
            choice.posterior or self._condition(group, choice.learned, self._runner)
            for group, choice in zip(self._groups(), choices, strict=True)
        ]
        return choices

    def _missed_peaks(self, measured: Floats) -> list[list[Peak]]:
        """Return the narrow peaks that the posteriors pass under. Counts and labels follow them."""
        family = FAMILIES.get(self.likelihood)
        with single_threaded_blas():
            if family is None:
                return missed_peaks(self._rest, self._marginals)
            fitted = (self._data, self._rest, self._marginals)
            peaks, self._data = missed_rate_peaks(*fitted, family, measured, self._scaling)
        return peaks

    def _fit(self, data: TrainingData, measured: Floats, rng: np.random.Generator) -> None:
        self._data = data
        learned = LearnedStructure.none()._replace(components=self.__dict__.pop("_components"))
        choices = self._fit_series(learned, rng)
        if self._seeks_structure(data) and any(peaks := self._missed_peaks(measured)):
            # The kernel may have bent to them, so all is chosen again.
            del choices
            choices = self._fit_series(learned._replace(peaks=peaks), rng)
        self._link_targets(choices)
        self._average_if_few(self._groups(), rng)
        self._report(self._data)
        if self._leaves_model_open(data.rows) and self.likelihood != "bernoulli":
            self._finish_responses(choices, measured, rng)
        self.__dict__.update(describe_responses(self._responses))

    def _rough_marginals(self, rows: Rows, include_noise: bool) -> Iterable[Marginals]:
        """Return distributions that need only be good enough to standardise errors."""
        return self._marginals(rows, include_noise, with_spread=True)

    def _left_out_errors(self, target: int, rng: np.random.Generator) -> Floats:
        """Return a target's standardised leave-one-out errors, if its search has kept none."""
        data = self._rest
        pilot = self._pilot(data.rows, data.site_labels, rng)
        return errors_from_fit(self._rough_marginals, data, target, pilot)

    def _finish_responses(
        self, choices: list[Choice], measured: Floats, rng: np.random.Generator
    ) -> None:
        responses = []
        for target, (response, y) in enumerate(zip(self._responses, measured.T, strict=True)):
            errors = choices[target].errors if len(choices) == len(self._responses) else None
            # The errors of pseudo-observations say nothing of the tails.
            if (
                response.is_discrete
                or np.isin(y, response.bounds).any()
                or self._averages
                or self._structure.learned.components
            ):
                errors = np.empty(0)
            elif errors is None:
                errors = self._left_out_errors(target, rng)
            responses.append(finish_response(self, self._data.rows, target, y, errors))
        self._responses = responses

    def _average_if_few(self, groups: list[TrainingData], rng: np.random.Generator) -> None:
        self._learned_averages = []
        self._averages = []
        is_few_rows = all(map(is_few, groups)) and not self._structure.helped
        if not (is_few_rows and self._averages_few_rows()):
            return
        basis = self._trend_basis(groups[0].rows)
        for group in groups:
            learned = LearnedAverage.fit(group, basis, self._kernel_search(), deepcopy(rng))
            self._learned_averages.append(learned)
            self._averages.append(learned.condition(group))

    def _noise_and_trend(self, estimates: list[Estimates]) -> dict[str, Any]:
        """Return those attributes by name, given what the model has found in each group."""
        whole = self._structure.estimates(estimates)
        return noise_and_trend([whole], self._scaling)

    def _rotated_series(self) -> dict[int, Indices]:
        """Return the columns that a rotated kernel sees, for each series that has one."""
        return {}

    def _report(self, data: TrainingData) -> None:
        """Set the attributes that describe the posteriors."""
        self.__dict__.update(self._describe(data))
        if self._averages:
            n_covariates = data.rows.covariates.shape[1]
            estimates = [average.estimates(n_covariates) for average in self._averages]
            found = noise_and_trend(estimates, self._scaling)
            self.__dict__.update({name: found[name] for name in found.keys() & vars(self)})
        if self._fixed_noise is not None:
            self.noise_level_ = per_target(np.full(data.n_targets, self._fixed_noise))
        whole = (self._structure, self._rotated_series(), data.n_targets)
        self.structure_ = describe_structure(*whole, self._column_names())

    def _fixed_noise_std(self) -> Floats:
        return self._units.noise_std(self._scaling.scale)

    def _novelty_std(self) -> Floats:
        """Let an unknown column matter as much as all the others, and a label as its fellows do."""
        stds = [np.nanstd(self._data.targets, axis=0)]
        columns = [column for column, _ in self._roles.covariate_sources(self.X_train_.shape[1])]
        for column in self._roles.categorical_covariates:
            slopes = np.atleast_2d(self.coef_)[:, np.equal(columns, column)]
            effects = np.pad(slopes, ((0, 0), (1, 0))) / self._scaling.scale[:, None]
            n_labels = effects.shape[1]
            if n_labels == 1:
                stds.append(stds[0])
            else:
                stds.append(effects.std(axis=1, ddof=1) * np.sqrt(1 + 1 / n_labels))
        return np.array(stds)

    def _posteriors_for(self, rows: Rows) -> list[Any]:
        helped = self._structure.helped
        return self._averages or [helped.get(*pair) for pair in enumerate(self._posteriors)]

    def _marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Iterator[Marginals]:
        """Yield the model's own distributions, in consecutive batches."""
        posteriors = self._posteriors_for(rows)
        cost = sum(posterior.cost for posterior in posteriors)
        predict = partial(_marginals_side_by_side, posteriors, include_noise, with_spread)
        if len(rows.points) == 1 and not self.verbose:
            # Setting up a runner would take longer than the prediction.
            return iter([predict(rows)])
        tiled = [solver for one in posteriors if (solver := getattr(one, "tiled_solver", None))]
        if tiled and not any(getattr(one, "is_mixture", False) for one in posteriors):
            return stream_by_tile(tiled[0], predict, rows, cost, self._runner)
        tasks = [(rows.take(part),) for part in batches(len(rows.points), cost)]
        return self._runner.stream(predict, tasks, "Predicting")

    def _joint(self, rows: Rows, include_noise: bool) -> Joint:
        posteriors = self._posteriors_for(rows)
        return SideBySide([one.joint(rows, include_noise, self._runner) for one in posteriors])

    def _target_marginals(
        self, rows: Rows, include_noise: bool, with_spread: bool
    ) -> Iterator[Marginals]:
        found = self._marginals(rows, include_noise, with_spread)
        if not any(self._structure.learned):
            return found
        return self._structure.marginals(found, rows, include_noise, with_spread, self._runner)

    def _target_joint(self, rows: Rows, include_noise: bool) -> Joint:
        def joint(with_noise: bool) -> Joint:
            return self._structure.joint(
                self._joint(rows, with_noise), rows, with_noise, self._runner
            )

        def moments(with_noise: bool) -> Floats:
            found = self._target_marginals(rows, with_noise, with_spread=True)
            return np.concatenate([[one.mean(), one.total_std()] for one in found], axis=1)

        ties = self._structure.learned.ties
        if ties is None:
            return joint(include_noise)
        return Tied((len(rows.points), len(ties.field)), joint, moments, ties, include_noise)

    def __getstate__(self) -> dict[str, Any]:
        return saved_state.pack(super().__getstate__(), self.get_params(deep=False))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(saved_state.unpack(state, type(self), self._learned_type))
        if hasattr(self, "_learned"):
            runner = replace(self._runner.local, verbose=0)
            with self._blas_limit():
                self._set_structure(self._data, self.__dict__.pop("_learned_structure"), runner)
                groups = self._groups()
                self._posteriors = [
                    self._condition(group, learned, runner)
                    for group, learned in zip(groups, self._learned, strict=True)
                ]
                self._structure = self._structure.with_help(self._data, self._posteriors)
                self._averages = list(map(LearnedAverage.condition, self._learned_averages, groups))
