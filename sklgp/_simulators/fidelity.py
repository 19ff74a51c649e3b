"""Regression on runs of a simulator at several levels of accuracy."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.pipeline import Pipeline

from sklgp._adapters.frames import is_frame
from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.columns import resolve_columns
from sklgp._data.inputs import as_frame
from sklgp._data.roles import ColumnRoles
from sklgp._estimator.convergence import caller_level
from sklgp._utils.validation import as_floats, check_output_size

from .base import CorrectingRegressor
from .cheapest import fit_cheapest
from .corrected import Corrected
from .fields import LatentField, Measurements, RunPlaces
from .links import Step, StepLearner
from .sources import source_of

_MAX_LEVELS = 10
# A step holds several matrices over its rows at once.
_N_MATRICES = 5


class Learned(NamedTuple):
    """The shape of the cheapest level's errors, and the step to each level above it."""

    error_metric: Floats | None
    steps: list[Step]


class MultiFidelityRegressor(CorrectingRegressor):
    """Predict an accurate simulator from a few of its runs, and many of a cheap one.

    A column of X holds each row's level, and a larger value is more accurate. Each level is a
    multiple of the one below plus a Gaussian process [1]_. The levels need not share any inputs.
    In a query, that column says which level to predict.

    Parameters
    ----------
    estimator : regressor, default=None
        The model of the cheapest level, which is cloned and sees X without the level. It may be
        a pipeline. None means :class:`KrigingRegressor` for up to 2,000 rows, and else
        :class:`LocalApproxGPRegressor`. One that has no `return_cov` is taken to be exact.
    kernel : scikit-learn kernel, default=None
        That of the difference between a level and the one below, in the units of y. The
        difference also has an unknown mean. None averages over Matern kernels, with and without a
        linear trend, for a level of up to 60 sites, and takes the best kernel for more.
    fidelity_feature : int or str, default=-1
        The column of levels, which must be numbers. With more than 10 values, or only one row at
        the lowest, it is taken as an ordinary input of `estimator`, with a warning.
    scale : float, default=None
        Fixes the multiple of the level below. None learns it for each step.
    noise_level : float, default=None
        Fixes the noise variance of the upper levels and of the default `estimator`. 0 suits a
        deterministic simulator. None learns it for each level, unless `kernel` has no
        ``WhiteKernel``.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, at most 255 in each. "from_dtype" takes a data frame's categorical and
        text columns.
    optimizer : "fmin_l_bfgs_b" or None, default="fmin_l_bfgs_b"
        None keeps `kernel` as given.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws of kernels. None is a fixed seed, so a refit gives the same model.

    Attributes
    ----------
    levels_ : ndarray of shape (n_levels,)
        The values of the level column, from cheapest to most accurate. It is empty if the column
        was taken as an ordinary input.
    scales_, scales_std_ : ndarray of shape (n_levels - 1,)
        Each step's multiple of the level below, and its standard error.
    estimator_ : regressor
        The fitted model of the cheapest level.
    known_noise_ : float
        The median of `noise_variance`.
    categories_ : list of ndarray or None
        Each column's labels, or None for a numeric one.
    X_train_ : ndarray of shape (n_samples, n_features)
        The training inputs.
    y_train_ : ndarray of shape (n_samples,)
        The training targets.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    .. [1] M. C. Kennedy and A. O'Hagan (2000). Predicting the output from a complex computer code
       when fast approximations are available. Biometrika 87.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import MultiFidelityRegressor
    >>> x = np.r_[np.linspace(0, 1, 30), 0.1, 0.3, 0.6, 0.8, 0.9]
    >>> level = np.repeat([0, 1], [30, 5])
    >>> y = np.where(level, 2 * np.sin(12 * x) + 3, np.sin(12 * x))
    >>> model = MultiFidelityRegressor().fit(np.column_stack([x, level]), y)
    >>> model.scales_.round(2), model.predict([[0.45, 1]]).round(2)
    (array([2.]), array([1.45]))
    """

    _learned_type = Learned
    _learned: Learned

    def __init__(
        self,
        estimator: Any = None,
        kernel: Kernel | None = None,
        fidelity_feature: int | str = -1,
        scale: float | None = None,
        *,
        noise_level: float | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b",
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.kernel = kernel
        self.fidelity_feature = fidelity_feature
        self.scale = scale
        self.noise_level = noise_level
        self.categorical_features = categorical_features
        self.optimizer = optimizer
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.fidelity_feature, Integral | str):
            raise ValueError(
                f"fidelity_feature must be a column's index or name, got {self.fidelity_feature!r}."
            )
        if self.scale is not None and as_floats("scale", self.scale).ndim:
            raise ValueError(f"scale must be one number or None, got {self.scale!r}.")
        if self.estimator is not None and not hasattr(self.estimator, "predict"):
            raise ValueError(f"estimator must be a regressor or None, got {self.estimator!r}.")

    def _read_columns(self, X: Any) -> NDArray:
        features = super()._read_columns(X)
        return features if self._roles.categories else as_floats("Input X", features)

    def _assign_roles(self, features: NDArray, categorical: Indices, times: Indices | None) -> None:
        if features.ndim != 2 or features.shape[1] < 2:
            raise ValueError(
                "X must be a table with a column of levels and at least one input, and has "
                f"n_features = {features[0].size}."
            )
        names = getattr(self, "feature_names_in_", None)
        n_columns = features.shape[1]
        (column,) = resolve_columns("fidelity_feature", [self.fidelity_feature], n_columns, names)
        values = as_floats("The levels in fidelity_feature", features[:, column])
        self.levels_, counts = np.unique(values, return_counts=True)
        inputs = np.delete(np.arange(n_columns), column)
        if len(counts) > _MAX_LEVELS or counts[0] == 1 < len(counts):
            warnings.warn(
                f"fidelity_feature={self.fidelity_feature!r} has {len(counts):,} values, and "
                f"{counts[0]} rows at the lowest, so it is taken as an ordinary input. Levels need "
                f"at most {_MAX_LEVELS} values, and several rows at the lowest.",
                stacklevel=caller_level(),
            )
            self.levels_ = np.empty(0)
            inputs = np.arange(n_columns)
        labelled = np.setdiff1d(categorical, column)
        if not len(labelled):
            # A column of levels that is categorical has made objects of the whole table.
            features = as_floats("Input X", features)
        roles = ColumnRoles.find(features, names, inputs, labelled, False)
        self._roles = replace(roles, expands_categories=True, times=times)
        self._level_column = int(column)
        self.categories_ = roles.categories or [None] * n_columns

    def _level_numbers(self, values: ArrayLike) -> Indices:
        """Return the place of each value among `levels_`."""
        values = as_floats("The levels", values)
        if not len(self.levels_):
            return np.zeros(len(values), dtype=np.intp)
        numbers = np.searchsorted((self.levels_[1:] + self.levels_[:-1]) / 2, values)
        # A level that went through single precision is still the same.
        is_known = np.isclose(values, self.levels_[numbers], rtol=1e-6, atol=0)
        if not is_known.all():
            raise ValueError(
                f"The level {values[is_known.argmin()]:g} in column {self._level_column} is not "
                f"one of the fit's, {self.levels_.tolist()}."
            )
        return numbers

    def _places(self, features: NDArray) -> RunPlaces:
        inputs = np.ascontiguousarray(features[:, self._roles.spatial])
        levels = self._level_numbers(features[:, self._level_column])
        return RunPlaces(inputs, self._roles.split(features).points, levels)

    def _at_top_level(self, rows: NDArray) -> NDArray:
        """Return the rows as queries of the most accurate level. The design tools aim at that."""
        rows = np.array(rows, dtype=object if rows.dtype == object else np.float64)
        if len(self.levels_):
            rows[:, self._level_column] = self.levels_[-1]
        return rows

    def _upper_levels(self) -> list[Measurements]:
        levels = self._level_numbers(self.X_train_[:, self._level_column])
        numbers = range(1, len(self.levels_))
        return [self._measurements(np.flatnonzero(levels == number)) for number in numbers]

    def _fit_cheapest(self, X: Any, rows: Indices) -> Any:
        columns = np.asarray(self._roles.spatial)
        table = self.X_train_[np.ix_(rows, columns)]
        if is_frame(X) and hasattr(self, "feature_names_in_"):
            frame: Any = as_frame(X)
            table = frame[rows, columns].to_native()
        y = self.y_train_[rows]
        noise = self._known_noise[rows]
        if self.estimator is None:
            is_label = [self.categories_[column] is not None for column in columns]
            return fit_cheapest(
                table, y, noise, categorical_features=is_label, noise_level=self.noise_level
            )
        estimator = clone(self.estimator)
        name = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
        options = {f"{name}noise_variance": noise} if noise.any() else {}
        return estimator.fit(table, y, **options)

    def _learn(self, X: ArrayLike, rng: np.random.Generator) -> Learned:
        upper = self._upper_levels()
        for data in upper:
            self._check_kernel(data.places.points)
            size = _N_MATRICES * int(data.labels.max() + 1) ** 2
            advice = "Only the cheapest level can be that large."
            check_output_size(f"A level of {len(data.y):,} rows", size, advice)
        cheapest = np.flatnonzero(self._level_numbers(self.X_train_[:, self._level_column]) == 0)
        self.estimator_ = self._fit_cheapest(X, cheapest)
        metric = self._error_metric(self.estimator_, self.X_train_[cheapest], np.empty(0), rng)
        field: LatentField = source_of(self.estimator_, metric)
        scale = None if self.scale is None else float(self.scale)
        domain = self._places(self.X_train_)
        steps = []
        for level, data in enumerate(upper, start=1):
            steps.append(StepLearner(field, data, self._kernel_options, scale, domain).learn(rng))
            if level < len(upper):
                field = Corrected(field, level, data, steps[-1].links(data.places.points))
        return Learned(metric, steps)

    def _build_fields(self) -> list[LatentField]:
        field: LatentField = source_of(self.estimator_, self._learned.error_metric)
        levels = zip(self._upper_levels(), self._learned.steps, strict=True)
        for level, (data, step) in enumerate(levels, start=1):
            field = Corrected(field, level, data, step.links(data.places.points))
        return [field]

    def _describe(self) -> None:
        (field,) = self._fields
        scales = []
        while isinstance(field, Corrected):
            scales.append(field.scale())
            field = field.below
        self.scales_, self.scales_std_ = np.reshape(scales[::-1], (-1, 2)).T
