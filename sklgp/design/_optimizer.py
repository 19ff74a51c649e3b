"""Bayesian optimisation for runs that the user makes: ask for settings, and tell the results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import qmc

from sklgp._adapters.seeds import spawnable_generator
from sklgp._core.typing import Floats, Seed
from sklgp._estimator import saved_state
from sklgp._utils.blas import single_threaded_blas
from sklgp._utils.validation import check_count, check_option, check_output_size

from ._acquisition import Acquisition, is_among
from ._batch import MAX_BATCH
from ._runs import Runs
from ._space import Space
from ._strategy import Strategy, is_new_well
from ._surrogates import Fitted, Surrogate, compressed, long_tail, read_estimator

# Far more than can be afforded, as the surrogate is updated for every run.
MAX_CALLS = 1_000_000
# A told point settles a pending one within this distance in the unit cube, as dials get rounded.
_SAME_POINT = 0.02
# Points that only fill the space are the farthest of this many random ones.
_N_FILLERS = 500
# Noise matters once its std is this share of the gap from the lowest value to the lower quartile.
_VISIBLE_NOISE = 0.01
# Runs crowd the bottom, so that gap counts as at least this share of the values' std.
_LEAST_GAP = 0.05


def _read_results(name: str, given: ArrayLike | None) -> Floats:
    try:
        return np.array(np.ma.filled(np.ma.asarray(given).astype(np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, or NaN for a failed run: {error}") from error


class Optimizer:
    """Minimise the result of experiments or long jobs, which you run yourself.

    `ask` for settings, run them, and `tell` the results, in any order and at any time. The first
    points fill the space. Later ones have the greatest expected improvement, times the chance that
    the run succeeds and meets its constraints. The optimizer can be pickled between any two calls.

    Parameters
    ----------
    space : dict
        For each setting's name: a ``(low, high)`` tuple for any number in between; a ``range`` of
        integers; a frozen SciPy distribution, such as ``loguniform(1e-5, 1)``, which sets the scale
        of the search; or a list of up to 255 categories.
    estimator : sklgp estimator, or a pipeline that ends in one, default=None
        The surrogate, which is cloned and given ``outliers="keep"``. It sees the columns of
        `transform`. None means :class:`~sklgp.KrigingRegressor`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starting design and the search for each next point.
    n_initial : int, default=None
        The size of the starting Latin hypercube, at most 1,000,000. Points that you tell unasked
        count toward it. None means ``2 * len(space) + 4``.
    noisy : bool or "auto", default="auto"
        Whether the same settings may give another result. "auto" goes by any points that were run
        twice, and else by the surrogate's noise.

    Attributes
    ----------
    points_ : list of dict
        The settings that were told, in order.
    values_ : ndarray of shape (n_runs,)
        Their results.
    constraint_values_ : ndarray of shape (n_runs, n_constraints)
        Their constraints.
    pending_ : list of dict
        The settings that were asked for, and neither told nor cancelled.
    model_ : estimator or None
        The surrogate of all results so far, or None if there are none.

    Examples
    --------
    >>> from sklgp.design import Optimizer
    >>> optimizer = Optimizer({"heat": (0, 1), "salt": ["sea", "rock"]}, random_state=0)
    >>> for _ in range(6):
    ...     points = optimizer.ask(3)
    ...     results = [(p["heat"] - 0.3) ** 2 + (p["salt"] == "sea") for p in points]
    ...     optimizer.tell(points, results)
    >>> best = optimizer.recommend()
    >>> round(best["heat"], 1), best["salt"]
    (0.3, 'rock')
    """

    __module__ = "sklgp.design"

    def __init__(
        self,
        space: Mapping[Any, Any],
        estimator: Any = None,
        random_state: Seed = None,
        *,
        n_initial: int | None = None,
        noisy: bool | str = "auto",
    ) -> None:
        self._space = Space(space)
        check_count("n_initial", n_initial, 1, allow_none=True, most=MAX_CALLS)
        check_option("noisy", noisy, ("auto", True, False))
        size = int(n_initial or 2 * len(space) + 4)
        check_output_size("The starting design", size * len(space), "Lower n_initial.")
        self.space = dict(space)
        self.noisy = noisy
        self._estimator = read_estimator(estimator)
        self._compresses = estimator is None
        rng = spawnable_generator(random_state)
        self._starts = qmc.LatinHypercube(len(space), seed=rng).random(size)
        self._seed = int(rng.integers(2**63))
        self._n_asked = 0
        self._told = self._runs = Runs.none(len(space))
        self._pending = np.empty((0, len(space)))
        self._bottoms: list[int] = []
        self._models: dict[str, Fitted] = {}

    def ask(self, n: int = 1) -> list[dict[Any, Any]]:
        """Return settings to run next. They stay pending until they are told or cancelled.

        Parameters
        ----------
        n : int, default=1
            The size of the batch, at most 1,000. Its points avoid each other and all pending ones.

        Returns
        -------
        points : list of dict
            A value for each entry of the space.
        """
        check_count("n", n, 1, most=MAX_BATCH)
        n_before = max(self._n_asked, len(self._runs.values) + len(self._pending))
        # Seeded by the count, a search that is resumed with the same seed tries new candidates.
        rng = np.random.default_rng([self._seed, n_before])
        taken = self._pending
        for start in self._space.from_unit(self._starts[n_before : n_before + n]):
            is_repeat = is_among(start[None], np.vstack([self._runs.table, taken]))[0]
            taken = np.vstack([taken, self._fillers(taken, 1, rng) if is_repeat else start])
        n_wanted = len(self._pending) + n
        if len(taken) < n_wanted and self._can_model:
            with single_threaded_blas():
                taken = np.vstack([taken, self._propose(taken, n_wanted - len(taken), rng)])
        taken = np.vstack([taken, self._fillers(taken, n_wanted - len(taken), rng)])
        self._pending = taken
        self._n_asked = n_before + n
        return self._space.points(taken[-n:])

    def tell(self, X: Any, y: ArrayLike | None, constraints: ArrayLike | None = None) -> None:
        """Record results, whether or not their settings were asked for.

        Parameters
        ----------
        X : dict, list of dict, or data frame
            The settings that were run. A value outside the space raises a ValueError, and then
            nothing is recorded.
        y : float or array-like of shape (n_points,)
            Their results, where lower is better. NaN or None marks a run that failed.
        constraints : array-like of shape (n_points,) or (n_points, n_constraints), default=None
            Other results, which must be at most zero. Every call must give as many for each point,
            unless all its runs failed.
        """
        table = self._space.read(X)
        values = _read_results("y", y).ravel()
        if len(values) != len(table):
            raise ValueError(f"y has {len(values)} results, for {len(table)} points.")
        if not len(table):
            return
        limits = _read_results("constraints", [] if constraints is None else constraints)
        if limits.size and len(table) > 1 and limits.shape[:1] != values.shape:
            raise ValueError(f"constraints must have a row for each of the {len(table)} points.")
        limits = limits.reshape(len(table), limits.size // len(table))
        self._record(Runs(table, values, limits, np.ones(len(table), dtype=bool)))

    def cancel(self, X: Any) -> None:
        """Forget pending settings that will not be run, so that others may go there.

        Parameters
        ----------
        X : dict, list of dict, or data frame
            Some of `pending_`.
        """
        table = self._space.read(X)
        left = self._pending_without(table)
        if len(left) + len(table) > len(self._pending):
            raise ValueError("X has a point that is not pending.")
        self._pending = left

    def recommend(self) -> dict[Any, Any]:
        """Return the best settings that have been run and met the constraints.

        If the results are noisy, that is the best by the surrogate, and not the luckiest run.

        Returns
        -------
        point : dict
            A value for each entry of the space.
        """
        if not self._runs.is_feasible.any():
            raise ValueError("No run has succeeded and met the constraints yet. Tell one first.")
        return self._space.points(self._runs.table[[self._best(self.model_)[0]]])[0]

    def transform(self, X: Any) -> Floats:
        """Return settings as the rows that `model_` takes.

        Parameters
        ----------
        X : dict, list of dict, or data frame
            Points of the space.

        Returns
        -------
        rows : ndarray of shape (n_points, n_columns)
            In the order of the space: a number as it is, a distribution's value as its quantile,
            and a category as one column of 0 and 1 for each label.
        """
        return self._space.features(self._space.read(X))

    @property
    def points_(self) -> list[dict[Any, Any]]:
        """The settings that were told, in order."""
        return self._space.points(self._runs.table)

    @property
    def values_(self) -> Floats:
        """Their results."""
        return self._told.values.copy()

    @property
    def constraint_values_(self) -> Floats:
        """Their constraints."""
        return self._runs.constraints.copy()

    @property
    def pending_(self) -> list[dict[Any, Any]]:
        """The settings that were asked for, and neither told nor cancelled."""
        return self._space.points(self._pending)

    @property
    def model_(self) -> Any:
        """The surrogate of all results so far. Reading it does not change the search."""
        values = self._runs.values
        return self._fitted("objective", values).model if np.isfinite(values).any() else None

    def _set_runs(self, told: Runs) -> None:
        self._told, self._runs = told, told.without_penalties(self._least_to_model)

    def _record(self, more: Runs) -> None:
        runs = self._told
        # Runs that failed need not say how many constraints there are.
        if not more.constraints.size and more.has_failed.all():
            more = _with_failed_constraints(more, runs.constraints.shape[1])
        elif not runs.constraints.size and runs.has_failed.all():
            runs = _with_failed_constraints(runs, more.constraints.shape[1])
        before = self._runs.values
        self._set_runs(runs.plus(more))
        is_read_anew = not np.array_equal(before, self._runs.values[: len(before)], equal_nan=True)
        if is_read_anew:
            self._bottoms = []
        # Each run in a new well changes the kernel, so an update will not do.
        if is_read_anew or is_new_well(self._runs):
            self._models = {}
        self._pending = self._pending_without(more.table)

    def _pending_without(self, table: Floats) -> Floats:
        distances = self._space.distances(table, self._pending)
        is_left = np.ones(len(self._pending), dtype=bool)
        while distances.min(initial=np.inf) <= _SAME_POINT:
            told, asked = np.unravel_index(distances.argmin(), distances.shape)
            is_left[asked] = False
            distances[told] = np.inf
            distances[:, asked] = np.inf
        return self._pending[is_left]

    def _fitted(self, name: str, values: Floats) -> Fitted:
        is_known = np.isfinite(values)
        X = self._space.features(self._runs.table[is_known])
        return self._models.get(name, Fitted()).updated(self._estimator, X, values[is_known])

    def _surrogate(self, name: str, values: Floats) -> Surrogate:
        self._models[name] = self._fitted(name, values)
        return Surrogate(self._models[name].model)

    @property
    def _least_to_model(self) -> int:
        """The runs that must succeed to show a slope along every entry."""
        return max(min(len(self._starts), len(self._space) + 1), 2)

    @property
    def _can_model(self) -> bool:
        return bool(np.sum(~self._runs.has_failed) >= self._least_to_model)

    def _is_noisy(self, objective: Surrogate) -> bool:
        runs = self._runs
        known = runs.repeats_differ() if self.noisy == "auto" else bool(self.noisy)
        if known is not None:
            return known
        values = runs.values[~runs.has_failed]
        if len(runs.values) <= len(self._starts) or len(values) < 2:
            return False
        noise = objective.noise(self._space.features(runs.table[[runs.best(runs.values)]]))[0]
        # Few rows get an average over kernels, whose prior alone would pass for noise.
        noise = min(noise, objective.fitted_noise)
        gap = max(np.quantile(values, 0.25) - values.min(), _LEAST_GAP * values.std())
        return bool(np.sqrt(noise) > _VISIBLE_NOISE * gap)

    def _test_of_noise(self) -> dict[Any, Any] | None:
        """Return the best point, if only running it again can tell noise from roughness."""
        is_open = self.noisy == "auto" and self._runs.repeats_differ() is None
        if not (is_open and self._can_model and self._runs.is_feasible.any()):
            return None
        objective = self._surrogate("objective", self._runs.values)
        return self.recommend() if self._is_noisy(objective) else None

    def _best(self, model: Any) -> tuple[int, float, float]:
        """Return the best run, the function's value there, and the std of that."""
        runs = self._runs
        if model is not None and not runs.has_failed.all():
            objective = Surrogate(model)
            if self._is_noisy(objective):
                X = self._space.features(runs.table)
                means = objective.mean(X)
                best = runs.best(means)
                return best, float(means[best]), float(objective.moments(X[[best]])[1][0])
        best = runs.best(runs.values)
        return best, float(runs.values[best]), 0.0

    def _fillers(self, taken: Floats, n: int, rng: np.random.Generator) -> Floats:
        """Return points that lie far from all others."""
        if n == 0:
            return taken[:0]
        trials = self._space.from_unit(rng.random((_N_FILLERS + n, len(self._space))))
        others = np.vstack([self._runs.table, taken])
        gaps = self._space.distances(trials, others).min(axis=1, initial=np.inf)
        picks = []
        for _ in range(n):
            # Where a space has no point left, any may be run again.
            pick = int(gaps.argmax() if gaps.any() else rng.integers(len(gaps)))
            gaps = np.minimum(gaps, self._space.distances(trials, trials[[pick]])[:, 0])
            picks.append(pick)
        return trials[picks]

    def _propose(self, pending: Floats, n: int, rng: np.random.Generator) -> Floats:
        runs = self._runs
        values = runs.values[np.isfinite(runs.values)]
        name = "objective"
        if self._compresses and (tail := long_tail(values)):
            name = tail
            # The scale changes only when the model is fitted afresh.
            n_rows = self._models.get(name, Fitted()).searched_for(len(values))
            runs = runs._replace(values=compressed(runs.values, values[:n_rows], tail))
        objective = self._surrogate(name, runs.values)
        constraints = [
            self._surrogate(f"constraint {number}", column)
            for number, column in enumerate(runs.constraints.T)
        ]
        failures = None
        if runs.has_failed.any():
            failures = self._surrogate("failures", np.where(runs.has_failed, 1.0, -1.0))
        # A repeat that returns the same value teaches nothing, so it would be proposed for ever.
        may_repeat = self.noisy is True or bool(runs.repeats_differ())
        barred = np.vstack([pending, runs.table[runs.has_failed | (not may_repeat)]])
        worth = Acquisition(self._space, objective, None, constraints, failures, barred)
        found = Strategy(worth, runs, len(self._starts), self._bottoms, may_repeat, rng).search()
        return found.worth.pick(found.table, found.scores, pending, n)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in vars(self).items() if name not in ("_space", "_runs")
        }
        models = {name: fitted._asdict() for name, fitted in self._models.items()}
        state[saved_state.FORMAT_KEY] = saved_state.FORMAT_VERSION
        return state | {"_told": self._told._asdict(), "_models": models}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        saved_state.check_format(vars(self).pop(saved_state.FORMAT_KEY))
        self._space = Space(self.space)
        self._set_runs(Runs(**state["_told"]))
        self._models = {name: Fitted(**saved) for name, saved in state["_models"].items()}


def _with_failed_constraints(runs: Runs, count: int) -> Runs:
    return runs._replace(constraints=np.full((len(runs.values), count), np.nan))
