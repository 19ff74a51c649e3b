"""The public face of the exact Gaussian process."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel
from sklearn.utils import Tags, check_random_state

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.variances import with_noise, without_mean
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._estimator.base import Choice
from sklgp._estimator.gradients import GradientMethods
from sklgp._estimator.linking import LinkMethods
from sklgp._estimator.reporting import Estimates
from sklgp._estimator.updating import UpdateMethods
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import Response
from sklgp._solvers.criteria import CRITERIA
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count, check_option, check_output_size, make_generator

from .fitting import ExactFitter
from .posterior import ExactPosterior, Learned

# Below this, waking BLAS's threads costs more than they save.
_MIN_ROWS_FOR_BLAS_THREADS = 500


def _check_size(n_rows: int, n_groups: int) -> None:
    check_output_size(
        f"An exact GP on {n_rows:,} rows",
        n_rows**2 * n_groups,
        "Use LocalApproxGPRegressor, which takes the same kernels.",
    )


class KrigingRegressor(LinkMethods, UpdateMethods, GradientMethods):
    """The exact Gaussian process, as a faster drop-in for ``GaussianProcessRegressor``.

    With a given kernel and the defaults it returns scikit-learn's numbers. It adds a default
    kernel that is scaled to the data, trends, covariates, and estimation by restricted likelihood
    or by leave-one-out cross validation [1]_. Time grows with the cube of the rows and memory with
    the square: it suits about 10,000 rows, and refuses more than 23,170.

    Before `fit`, predictions come from the prior.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        None chooses among Matern kernels with a length scale per column, rotated in up to three
        columns, and learns the noise, for each target alone. A given kernel is shared by all.
    criterion : {"ml", "reml", "loo"}, default="ml"
        What the hyperparameters optimise: the likelihood; the likelihood with the trend
        integrated out; or the mean squared leave-one-out error, which is safer when the kernel's
        family is wrong. "loo" sets a free amplitude so that the standardised errors have
        variance 1.
    structure : "auto" or None, default="auto"
        Whether to look beyond one stationary kernel, unless `kernel` is given: for effects of
        stations, times and tracks, for cycles, for narrow peaks, for rotated axes, and for links
        between targets.
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial mean in the spatial columns, fitted by generalised least squares. Its
        uncertainty is part of the predictive one. Covariates always bring a constant.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that the kernel sees. The rest are linear covariates. None means all.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, at most 255 in each. "from_dtype" takes a data frame's categorical and
        text columns. The kernel sees a column for each label, and a covariate has a slope for each
        label but the first.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the first two spatial columns as longitude and latitude in degrees. The
        kernel sees them as three columns, of a point on the unit sphere.
    noise_level : float, default=None
        Fixes the noise variance, in the units of y squared. 0 interpolates, as suits a
        deterministic simulator. None learns it, unless `kernel` has no ``WhiteKernel``.
    likelihood : {"normal", "poisson", "bernoulli"}, default="normal"
        "poisson" is for counts, and "bernoulli" for 0 and 1. The kernel, the noise and `coef_` then
        describe the log of the rate, or of the odds.
    outliers : {"auto", "drop", "keep"}, default="auto"
        "auto" leaves out missing-value codes and glitches, keeps rare events in the predicted
        distribution, and warns of both. "drop" leaves out the events too. "keep" fits every row as
        it is, as does "auto" if `kernel` is given.
    warp : "auto", True or None, default="auto"
        Whether to fit a root or a logarithm of y. "auto" does where held-out rows clearly prefer
        it, unless a kernel, covariates, a trend or known noise is given. Predictions are in the
        units of y either way.
    bounds : "auto", None or (lower, upper), default="auto"
        Limits of y, with None for an open side. Rows on one are censored, and no prediction passes
        it. Unless `kernel` is given, "auto" takes an extreme value that many rows hold, or zero if
        y piles up against it.
    alpha : float or array-like of shape (n_samples,), default=1e-10
        Variance added to each training row, in the units of y squared. With ``kernel=None`` the
        default adds only the noise floor.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        Fits the hyperparameters. A callable is used as in ``GaussianProcessRegressor``. None
        keeps `kernel` as given or, without one, settles for a coarse scan.
    n_restarts_optimizer : int, default=0
        Extra searches from random starts. With a given kernel its bounds must be finite.
    normalize_y : bool or "auto", default="auto"
        Whether to centre and scale each target. "auto" does so only for ``kernel=None``. With
        True, kernels and `alpha` are in normalised units, and otherwise in those of y.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    n_targets : int, default=None
        The number of targets of the unfitted prior. If it is set, `fit` requires as many.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the restarts, and the sample on which ``kernel=None`` chooses its family. None is a
        fixed seed, so a refit gives the same model.
    n_jobs : int, default=None
        Threads for restarts and batches of predictions. With one, BLAS uses its own threads.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    kernel_ : kernel
        The first target's fitted kernel.
    kernels_ : list of kernel
        That of each target.
    log_marginal_likelihood_value_ : float
        The fitted log likelihood; the restricted one for ``criterion="reml"``.
    L_ : ndarray of shape (n_samples, n_samples)
        The lower Cholesky factor of the first target's training covariance. With
        ``kernel=None``, exact copies of a row are left out, as are dropped rows.
    alpha_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The weights of the training rows in the predicted mean.
    structure_ : list of str
        What `structure` has found, in words. The kernels describe what the effects leave.
    directions_ : ndarray of shape (n_axes, n_kernel_columns) or None
        The first target's rotated axes as unit rows, from the one along which y changes fastest.
        None unless a table of more than three columns was rotated.
    target_correlation_ : ndarray of shape (n_targets, n_targets)
        The correlations between the targets. Those that the fit has not linked are 0.
    noise_level_ : float or ndarray of shape (n_targets,)
        The kernel's noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that a training row was given, in the units of y squared: 1e-12
        of the kernel's variance, or 0 for a given kernel that factorises without it.
    outliers_ : ndarray of int
        The training rows that the fit set aside, as faults or as rare events.
    dropped_ : ndarray of int
        The faults among them, which count for nothing.
    warp_ : Bunch or None, or a list of them for several targets
        The `power` to which the distance of y from an `origin` was raised. 0 means its logarithm.
    bounds_ : ndarray of shape (2,) or (n_targets, 2)
        The limits of y, which may be infinite.
    degrees_ : float or ndarray of shape (n_targets,)
        The degrees of freedom of a new measurement's tails. Infinity adds none to the model's own.
    known_noise_ : float or ndarray of shape (n_targets,)
        The median over the rows of `alpha` plus `noise_variance`, in the units of y squared.
    coef_, coef_std_ : ndarray of shape (n_covariates,) or (n_targets, n_covariates)
        The slopes of the covariates, and their standard errors.
    coef_names_ : ndarray of shape (n_covariates,)
        The covariate of each slope.
    categories_ : list of ndarray or None
        Each column's labels, or None for a numeric one.
    intercept_ : float or ndarray of shape (n_targets,)
        The prior mean at the average position, with all covariates zero.
    X_train_ : ndarray of shape (n_samples, n_features) or (n_samples,)
        The training inputs.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets, normalised if y is.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    .. [1] F. Bachoc (2013). Cross validation and maximum likelihood estimations of
       hyper-parameters of Gaussian processes with model misspecification. Computational
       Statistics & Data Analysis 66.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import KrigingRegressor
    >>> X = np.random.default_rng(0).random((60, 2))
    >>> model = KrigingRegressor().fit(X, np.sin(6 * X[:, 0]) + X[:, 1])
    >>> model.predict([[0.25, 0.5]]).round(2)
    array([1.5])
    """

    _learned_type = Learned
    _learned: list[Learned]
    _posteriors: list[ExactPosterior]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        criterion: str = "ml",
        structure: str | None = "auto",
        trend: str | None = None,
        spatial_features: ArrayLike | slice | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        coordinates: str = "cartesian",
        noise_level: float | None = None,
        likelihood: str = "normal",
        outliers: str = "auto",
        warp: bool | str | None = "auto",
        bounds: tuple[float | None, float | None] | str | None = "auto",
        alpha: ArrayLike = 1e-10,
        optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool | str = "auto",
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.criterion = criterion
        self.structure = structure
        self.trend = trend
        self.spatial_features = spatial_features
        self.categorical_features = categorical_features
        self.coordinates = coordinates
        self.noise_level = noise_level
        self.likelihood = likelihood
        self.outliers = outliers
        self.warp = warp
        self.bounds = bounds
        self.alpha = alpha
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.normalize_y = normalize_y
        self.copy_X_train = copy_X_train
        self.n_targets = n_targets
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("criterion", self.criterion, CRITERIA)
        check_count("n_targets", self.n_targets, 1, allow_none=True)

    def _normalizes_y(self) -> bool:
        return self.kernel is None if self.normalize_y == "auto" else bool(self.normalize_y)

    def _averages_few_rows(self) -> bool:
        return super()._averages_few_rows() and self.criterion != "loo"

    def _blas_limit(self) -> AbstractContextManager:
        # Large factorisations gain from BLAS's threads, so each runner sets its own limit.
        return nullcontext()

    def _runner_for(self, n_points: int) -> Runner:
        return Runner(self.n_jobs, self.verbose, serial_blas=n_points < _MIN_ROWS_FOR_BLAS_THREADS)

    @property
    def _runner(self) -> Runner:
        return self._runner_for(len(self._data.targets) if hasattr(self, "_data") else 0)

    def _generator(self) -> np.random.Generator:
        if self.kernel is not None and isinstance(self.random_state, np.random.RandomState):
            # Its own numbers are kept for the restarts, which must be scikit-learn's.
            return make_generator(deepcopy(self.random_state))
        return super()._generator()

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        data = self._data
        n_rows = max(len(group.targets) for group in groups)
        if self.n_targets not in (None, data.n_targets):
            raise ValueError(
                f"The number of targets seen in `y` is {data.n_targets}, but "
                f"n_targets={self.n_targets}."
            )
        _check_size(n_rows, len(groups))

        search = replace(self._model_search(), runner=self._runner_for(n_rows))
        fitters = []
        for group in groups:
            basis = self._trend_basis(group.rows)
            asked = basis.as_asked()
            if self.criterion == "loo" and len(group.targets) <= len(asked.terms):
                raise ValueError('criterion="loo" needs more rows than the trend has coefficients.')
            tables = [group.table(asked)]
            fitters.append(ExactFitter(tables, group.site_labels, basis, self.criterion, search))
        given = self._starting_kernel(data.rows.points)
        if given is None:
            kernels = [fitter.fit_default(deepcopy(rng)) for fitter in fitters]
        elif data.has_gaps:
            kernels = [fitter.fit_given(given, self._source_of_starts(rng)) for fitter in fitters]
        else:
            shared = replace(fitters[0], groups=[fitter.groups[0] for fitter in fitters])
            kernels = [shared.fit_given(given, self._source_of_starts(rng))] * len(groups)
        always_floor = self.kernel is None or self.criterion == "loo"
        return [
            Choice(
                Learned(kernel, fitter.basis, self.criterion, always_floor),
                kernel=kernel,
                is_exact=True,
            )
            for kernel, fitter in zip(kernels, fitters, strict=True)
        ]

    def _source_of_starts(
        self, rng: np.random.Generator
    ) -> np.random.RandomState | np.random.Generator:
        """Return what gives the very starts that scikit-learn draws, where it takes the seed."""
        seed = self.random_state
        if isinstance(seed, int | np.integer | np.random.RandomState):
            return check_random_state(seed)
        return rng

    @staticmethod
    def _condition(data: TrainingData, learned: Learned, runner: Runner) -> ExactPosterior:
        rows = data.table(learned.basis)
        return ExactPosterior.of_rows(learned.kernel, rows, learned.basis, learned.always_floor)

    def _extend(
        self, data: TrainingData, learned: Learned, before: ExactPosterior
    ) -> tuple[Learned, ExactPosterior]:
        _check_size(len(data.targets), len(self._learned))
        system = (learned.kernel, data.table(learned.basis), learned.basis, learned.always_floor)
        return learned, ExactPosterior.of_rows(*system, earlier=before.solver)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        log_likelihood = 0.0
        if not self._structure.learned.components:
            n_rows = np.sum(~np.isnan(data.targets), axis=0)
            log_likelihood -= n_rows @ np.log(self._units.kernel_scale)
        series = []
        for learned, posterior, rows in zip(
            self._learned, self._posteriors, self._tables(self._rest), strict=True
        ):
            series += [learned.kernel] * rows.n_targets
            loss = learned.likelihood(learned.kernel, [rows])
            log_likelihood -= loss.given_factor(posterior.solver.factor)
        kernels = [
            self._target_kernel(clone(series[self._structure.series_of(target)[0]]), target)
            for target in range(data.n_targets)
        ]
        n_covariates = data.rows.covariates.shape[1]
        estimates = [Estimates.of_kriging(one, n_covariates) for one in self._posteriors]
        return self._noise_and_trend(estimates) | {
            "kernel_": kernels[0],
            "kernels_": kernels,
            "log_marginal_likelihood_value_": log_likelihood,
        }

    def _tables(self, data: TrainingData) -> list[Sites]:
        """Return the rows of each group of targets."""
        groups = data.split_targets(together=len(self._learned) == 1)
        # Only targets with gaps have bases of their own.
        bases = cycle(learned.basis.as_asked() for learned in self._learned)
        return list(map(TrainingData.table, groups, bases))

    def _data_for_kernel(self) -> TrainingData:
        """Return the data in the units of `kernel_`, without the noise that it holds."""
        data = self._data if self._structure.learned.components else self._rest
        unit = self._units.kernel_scale
        known_noise = np.maximum(data.known_noise - self._fixed_noise_std() ** 2, 0)
        return replace(data, targets=unit * data.targets, known_noise=unit * unit * known_noise)

    @property
    def _is_fitted(self) -> bool:
        return hasattr(self, "_posteriors")

    def _require_fit(self) -> None:
        # scikit-learn's own check passes any estimator that can predict from its prior.
        if not self._is_fitted:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def L_(self) -> Floats:
        """The lower Cholesky factor of the training covariance."""
        self._require_fit()
        number, loading = self._structure.series_of(0)
        factor = self._posteriors[number].solver.factor
        unit = self._units.kernel_scale[0] * abs(loading)
        return factor if unit == 1 else unit * factor

    @property
    def alpha_(self) -> Floats:
        """The weights of the training rows in the predicted mean."""
        self._require_fit()
        positions = self._data.positions
        dual = self._by_row([posterior.dual for posterior in self._posteriors])
        if components := self._structure.learned.components:
            dual = dual @ components.loadings
        per_copy = dual / self._units.kernel_scale / np.bincount(positions[positions >= 0])[:, None]
        return self._data.per_sample(per_copy, masked=0).reshape(self.y_train_.shape)

    def _by_row(self, groups: list[Floats]) -> Floats:
        """Put the groups' columns side by side, with zeros where a target was not measured."""
        out = np.zeros(self._rest.targets.shape)
        out.T[~np.isnan(self._rest.targets.T)] = np.concatenate([one.T.ravel() for one in groups])
        return out

    def _features(self, X: ArrayLike) -> Any:
        self._require_fit()
        return super()._features(X)

    def _rows(self, X: ArrayLike) -> Rows:
        if self._is_fitted:
            return super()._rows(X)
        self._check_parameters()
        probe = clone(self).set_params(kernel=self._prior_kernel())
        features = probe._read_columns(X)
        rows = probe._roles.split(features)
        probe._check_kernel(rows.points)
        return rows

    def _prior_kernel(self) -> Kernel:
        kernel = ConstantKernel() * RBF() if self.kernel is None else self.kernel
        return kernel if self.noise_level is None else with_noise(kernel, self.noise_level)

    def _fixed_noise_std(self) -> Floats:
        return super()._fixed_noise_std() if self._is_fitted else np.zeros(1)

    def _target_scaling(self) -> TargetScaling:
        if self._is_fitted:
            return self._scaling
        return TargetScaling(np.zeros(self.n_targets or 1), np.ones(self.n_targets or 1))

    def _target_responses(self) -> list[Response]:
        return self._responses if self._is_fitted else [Response()] * (self.n_targets or 1)

    def _left_out_errors(self, target: int, rng: np.random.Generator) -> Floats:
        errors, variances = self._posteriors[target].given_trend()
        return (errors / np.sqrt(variances))[~self._rest.of_target(target).is_wild[:, 0]]

    def _posteriors_for(self, rows: Rows) -> list[Any]:
        if self._is_fitted:
            return super()._posteriors_for(rows)
        return [ExactPosterior.prior(self._prior_kernel(), rows, self.n_targets or 1)]

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> float | tuple[float, Floats]:
        """Return the log likelihood of hyperparameters, summed over the targets.

        A trend is set to its best coefficients or, for ``criterion="reml"``, integrated out.

        Parameters
        ----------
        theta : array-like of shape (n_kernel_params,), default=None
            Hyperparameters, laid out as ``kernel_.theta``. None returns the fitted value.
        eval_gradient : bool, default=False
            Whether to return the gradient too. It needs `theta`.
        clone_kernel : bool, default=True
            If False, `theta` is written into `kernel_`. Predictions do not change.

        Returns
        -------
        log_likelihood : float
            Minus infinity if the kernel is not positive definite.
        log_likelihood_gradient : ndarray of shape (n_kernel_params,)
            Only with `eval_gradient`.
        """
        self._require_fit()
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return self.log_marginal_likelihood_value_
        values = np.asarray(theta, dtype=np.float64)
        if values.shape != (self.kernel_.n_dims,) or np.isnan(values).any():
            raise ValueError(f"theta must be {self.kernel_.n_dims} numbers, got {theta!r}.")
        if not clone_kernel:
            self.kernel_.theta = values
        tables = self._tables(self._data_for_kernel())
        # A term that makes room for the mean is no part of a fit to centred targets.
        kernel = without_mean(self.kernel_) if self._converts_units else self.kernel_
        losses = [
            self._learned[0].likelihood(kernel, [rows])(values, eval_gradient) for rows in tables
        ]
        totals = -np.sum(
            [np.hstack(loss if isinstance(loss, tuple) else [loss]) for loss in losses], axis=0
        )
        return (totals[0], totals[1:]) if eval_gradient else totals[0]

    def loo_predict(self, include_noise: bool = True) -> tuple[Floats, Floats]:
        """Predict each training row from all the others, with no refit.

        The hyperparameters and the normalisation of y stay as fitted. The trend is estimated
        without the row.

        Parameters
        ----------
        include_noise : bool, default=True
            Whether the standard deviation includes the learned noise, as in `predict`.

        Returns
        -------
        y_mean, y_std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The leave-one-out means and standard deviations.
        """
        check_option("include_noise", include_noise, (True, False))
        self._require_fit()
        structure = self._structure
        components = structure.learned.components
        lost = {number: effects.lost_precisions() for number, effects in structure.effects.items()}
        found = [one.leave_one_out(lost.get(n, 0.0)) for n, one in enumerate(self._posteriors)]
        scale = self._scaling.scale
        series = components.series(self._data) if components else self._data
        latent_mean = np.nan_to_num(series.targets) - self._by_row([errors for errors, _ in found])

        def latent(with_noise: bool) -> Marginals:
            stds = [
                np.broadcast_to(one.leave_one_out_std(variances, with_noise)[:, None], errors.shape)
                for one, (errors, variances) in zip(self._posteriors, found, strict=True)
            ]
            own = Marginals(latent_mean[None], self._by_row(stds)[None])
            own = components.expanded(own, with_noise) if components else own
            own = replace(own, std=np.hypot(own.std, with_noise * self._fixed_noise_std()))
            return own.rescaled(self._offsets(self._data.rows.points), scale)

        change = self._corrections(self._data.rows, latent(True))
        field = None if include_noise else latent(False).rescaled(*change)
        observed = self._observed(latent(True).rescaled(*change), field)
        mean = observed.mean()[self._data.positions]
        std = observed.total_std()[self._data.positions]
        is_unused = np.isnan(series.targets[:, :1] if components else series.targets)
        is_unused = (is_unused[self._data.positions].T | (self._data.positions < 0)).T
        if len(rows := np.flatnonzero(is_unused.any(axis=1))):
            fresh = self._mean_and_std(self._roles.split(self.X_train_[rows]), include_noise)
            for out, own in zip((mean, std), fresh.reshape(2, len(rows), -1), strict=True):
                out[rows] = np.where(is_unused[rows], own, out[rows])
        return (mean[:, 0], std[:, 0]) if len(scale) == 1 else (mean, std)
