"""The base of the estimators that sample partitions, with a Gaussian process in each region."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.columns import Rows, resolve_columns
from sklgp._data.training import TrainingData
from sklgp._mcmc.agreement import are_apart, run_until_agreed
from sklgp._mcmc.chains import Schedule, over_targets
from sklgp._mcmc.held_out import hedge_chains
from sklgp._mcmc.mixture import Hedge, PartitionMixture
from sklgp._mcmc.partition_setup import PartitionSetup
from sklgp._mcmc.priors import check_leaf_priors
from sklgp._mcmc.region_chain import ChainRecord
from sklgp._mcmc.region_kernel import KernelParts
from sklgp._mcmc.region_posterior import RegionSolvers
from sklgp._mcmc.region_report import describe_chains
from sklgp._mcmc.region_setup import RegionOptions, RegionSetup
from sklgp._mcmc.stationary import START_BUDGET
from sklgp._mcmc.warm_start import WarmStart
from sklgp._predictive.marginals import Marginals
from sklgp._utils.validation import check_count, check_option, check_target

from .base import BaseGPRegressor, Choice
from .convergence import warn_of_chains_apart, warn_unless_settled

# A region's exact rows must fill one group of its Vecchia blocks, and each move factorises them.
_EXACT_RANGE = (16, 1000)
# Up to here the regions' priors outweigh the rows, and their intervals cover too little.
_FEW_ROWS = 10
# Enough to standardise errors, whose tails are all that is read from them.
_N_ROUGH_DRAWS = 3


class RegionRegressor(BaseGPRegressor):
    """A model supplies `_partition_setup`, `_gather`, `_report_partitions` and `_condition`.

    Its parameters include those below and those of a `Schedule`. Its record of a target has the
    fields `warm_start` and `hedge`, after its list of kept draws.
    """

    leaf_model: str
    min_samples_leaf: int | None
    split_features: ArrayLike | slice | None
    gp_features: ArrayLike | slice | None
    leaf_priors: Mapping[str, Any] | None
    max_exact_samples: int
    warm_start: bool
    single_index: bool = False

    _fixes_noise_itself = True
    _has_regimes = True
    # The parameter that counts the kept draws, and the numbers that each draw records.
    _kept_name: ClassVar[str]
    _n_traced: ClassVar[int]
    _posteriors: list[PartitionMixture]

    @abstractmethod
    def _partition_setup(self, regions: RegionSetup, rng: np.random.Generator) -> PartitionSetup:
        """Add the prior over partitions to one target's regions."""

    @abstractmethod
    def _gather(
        self,
        target: int,
        data: TrainingData,
        setup: Any,
        chains: list[ChainRecord],
        warm_start: WarmStart,
        hedge: Hedge | None,
    ) -> tuple[Any, dict[str, Any]]:
        """Return a target's record, and a description with its largest region's "kernel_"."""

    @abstractmethod
    def _report_partitions(self, found: list[dict[str, Any]]) -> None:
        """Set the model's own attributes, given each target's description."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("leaf_model", self.leaf_model, ("gp_llm", "gp", "linear", "constant"))
        for name in ("single_index", "warm_start"):
            check_option(name, getattr(self, name), (True, False))
        check_count("min_samples_leaf", self.min_samples_leaf, 1, allow_none=True)
        least, most = _EXACT_RANGE
        check_count("max_exact_samples", self.max_exact_samples, least, most=most)
        self._schedule()
        if (self.kernel is not None or self.single_index) and not self.leaf_model.startswith("gp"):
            raise ValueError(
                f"leaf_model={self.leaf_model!r} has no process, so it takes neither kernel nor "
                "single_index."
            )
        fixes_lengths = self.kernel is not None and self._kernel_parts().fixes_lengths
        if fixes_lengths and self.single_index:
            raise ValueError("single_index needs a kernel whose length scales are not fixed.")

    def _kernel_parts(self) -> KernelParts:
        return KernelParts.of(self._given_kernel)

    def _schedule(self) -> Schedule:
        return Schedule.read(self, self._kept_name, self._n_traced)

    @property
    def _solvers(self) -> RegionSolvers:
        return RegionSolvers.for_likelihood(self.max_exact_samples, is_exact=self._keeps_kernel)

    @property
    def _categorical(self) -> list[int]:
        categories = self._roles.categories or []
        return [column for column, labels in enumerate(categories) if labels is not None]

    def _columns(self, name: str) -> Indices:
        """Return the columns of the points that a parameter selects among those of X."""
        names = getattr(self, "feature_names_in_", None)
        chosen = resolve_columns(name, getattr(self, name), self.n_features_in_, names)
        sources = np.ravel(self._roles.point_sources())
        return np.concatenate([np.flatnonzero(sources == column) for column in chosen])

    def _gp_columns(self) -> Indices:
        return self._columns("gp_features")

    def _check_kernel(self, points: Floats) -> None:
        columns = self._gp_columns()
        if len(columns):
            check_kernel(self.kernel, points[:, columns], on_sphere=False)
        parts = self._kernel_parts()
        if parts.variance <= 0 or (parts.fixes_lengths and np.isinf(parts.lengths).any()):
            raise ValueError("kernel needs a positive constant, and finite length scales if fixed.")

    def _pilot_points(self, rows: Rows) -> Floats:
        """Hold constant the columns that are neither split nor in the regions."""
        used = np.union1d(self._gp_columns(), self._columns("split_features"))
        n_columns = rows.points.shape[1]
        if len(used) == n_columns:
            return rows.points
        return rows.points * np.isin(np.arange(n_columns), used)

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return False

    def _seeks_structure(self, data: TrainingData) -> bool:
        """Leave out peaks, which are smooth and in every column, if the regions are not."""
        is_open = self.gp_features is None and self.leaf_model.startswith("gp")
        return super()._seeks_structure(data) and is_open and not self.single_index

    def _averages_few_rows(self) -> bool:
        """Leave to the engine's wider priors only a handful of rows, which nothing could divide."""
        choices = (self.noise_level, self.leaf_priors, self.gp_features, self.min_samples_leaf)
        is_open = self.leaf_model == "gp_llm" and all(choice is None for choice in choices)
        is_open &= not (self.single_index or self._categorical)
        return super()._averages_few_rows() and is_open and len(self._data.targets) <= _FEW_ROWS

    def _signature(self, n_targets: int) -> dict[str, Any]:
        """Return what must stay the same for a chain's state to keep its meaning."""
        kernel_form = None
        if self.kernel is not None:
            parts = self._kernel_parts()
            kernel_form = [parts.nu, len(parts.lengths)]
        return {
            "the number of columns of X": self.n_features_in_,
            "the names of the columns of X": list(getattr(self, "feature_names_in_", [])),
            "the number of targets": n_targets,
            "categorical_features": self._categorical,
            "leaf_model": self.leaf_model,
            "single_index": bool(self.single_index),
            "the form of kernel": kernel_form,
        }

    def _earlier_chains(self, n_targets: int) -> list[WarmStart]:
        """Return what each target's chains continue from, which may be nothing."""
        signature = self._signature(n_targets)
        if not (self.warm_start and hasattr(self, "_learned")):
            return [WarmStart([], signature, n_fits=0)] * n_targets
        earlier = [record.warm_start for record in self._learned]
        for name, value in signature.items():
            if value != earlier[0].signature[name]:
                raise ValueError(f"warm_start cannot continue after a change to {name}.")
        return earlier

    def _set_up(self, scale: float, rng: np.random.Generator, data: TrainingData) -> PartitionSetup:
        columns = self._gp_columns()
        points = data.rows.points[:, columns]
        options = RegionOptions(
            self._starting_kernel(points) if len(columns) else self._given_kernel,
            self.leaf_model,
            bool(self.single_index),
            columns,
            check_leaf_priors(self.leaf_priors),
            self.min_samples_leaf,
            self.max_exact_samples,
            self._kernel_search(START_BUDGET),
        )
        fixed_noise = None if self.noise_level is None else self.noise_level / scale / scale
        return self._partition_setup(RegionSetup(options, data, fixed_noise, rng), rng)

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        earlier = self._earlier_chains(len(groups))
        if earlier[0].n_fits:
            # A continued chain must not replay the numbers that brought it here.
            rng = np.random.default_rng([int(rng.integers(2**63)), earlier[0].n_fits])
        # The same random numbers for each target, so that none depends on the others.
        scales = self._scaling.scale
        set_ups = [partial(self._set_up, scale, deepcopy(rng)) for scale in scales]
        setups = [set_up(data) for set_up, data in zip(set_ups, groups, strict=True)]
        if self.optimizer is not None:
            fits = [setup.regions.stationary for setup in setups if setup.regions.stationary]
            warn_unless_settled([fit.kernel for fit in fits], all(fit.converged for fit in fits))

        schedule = self._schedule()
        tasks = [
            setup.tasks(schedule, last.chain_ends)
            for setup, last in zip(setups, earlier, strict=True)
        ]
        found = run_until_agreed(setups, tasks, schedule, self._runner)

        choices = []
        descriptions = []
        reports = []
        for target, (data, setup, chains) in enumerate(zip(groups, setups, found, strict=True)):
            hedge = hedge_chains(
                setup, chains, set_ups[target], schedule, self._solvers, data, self._runner
            )
            ends = list(map(setup.save_end, chains))
            warm_start = WarmStart(ends, earlier[target].signature, earlier[target].n_fits + 1)
            record, description = self._gather(target, data, setup, chains, warm_start, hedge)
            choices.append(Choice(record))
            descriptions.append(description)
            reports.append(describe_chains(setup, chains, hedge, scales[target]))
        self.__dict__.update(over_targets(reports))
        self.kernel_ = self._reported(descriptions[0]["kernel_"])
        self._report_partitions(descriptions)
        if any(map(are_apart, found)):
            r_hat = max(report["r_hat_"]["log_posterior"] for report in reports)
            warn_of_chains_apart(r_hat)
        return choices

    def _rough_marginals(self, rows: Rows, include_noise: bool) -> list[Marginals]:
        """Use a few of the draws, as large regions cost a factorisation for each tile."""
        marginals = []
        for group, learned in zip(self._groups(together=False), self._learned, strict=True):
            draws = learned[0][:: max(len(learned[0]) // _N_ROUGH_DRAWS, 1)]
            thinned = learned._replace(**{learned._fields[0]: draws, "hedge": None})
            posterior = self._condition(group, thinned, self._runner)
            marginals.append(posterior.marginals(rows, include_noise, True))
        return [Marginals.side_by_side(marginals)]

    def _check_target(self, target: int) -> None:
        check_is_fitted(self)
        check_target(target, len(self._learned))
