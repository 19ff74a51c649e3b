"""The public face of the exact Gaussian process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel
from sklearn.utils import Tags

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.columns import Rows
from sklgp._data.inputs import read_features
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._estimator.base import BaseGPRegressor
from sklgp._estimator.reporting import TargetFit, noise_and_trend
from sklgp._fitting.optimize import Optimizer
from sklgp._predictive.joint import SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.criteria import CRITERIA
from sklgp._solvers.trend import TREND_DEGREES, TrendBasis
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count, check_option, check_output_size

from .fitting import KernelFitter
from .model import Model
from .problem import Problem

# Below this, waking BLAS's threads costs more than they save.
_MIN_ROWS_FOR_BLAS_THREADS = 500


class KrigingRegressor(BaseGPRegressor):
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
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial mean in the spatial columns, fitted by generalised least squares. Its
        uncertainty is part of the predictive one. Covariates always bring a constant.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that the kernel sees. The rest are linear covariates. None means all.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the first two spatial columns as longitude and latitude in degrees. The
        kernel sees them as three columns, of a point on the unit sphere.
    alpha : float or array-like of shape (n_samples,), default=1e-10
        Variance added to each training row, in normalised units if y is normalised.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        Fits the hyperparameters. A callable is used as in ``GaussianProcessRegressor``. None
        keeps `kernel` as given or, without one, settles for a coarse scan.
    n_restarts_optimizer : int, default=0
        Extra searches from random starts. With a given kernel its bounds must be finite.
    normalize_y : bool or "auto", default="auto"
        Whether to centre and scale each target. "auto" does so only for ``kernel=None``.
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
        The first target's fitted kernel. Its variances are in normalised units if y is.
    kernels_ : list of kernel
        That of each target.
    log_marginal_likelihood_value_ : float
        The fitted log likelihood; the restricted one for ``criterion="reml"``.
    L_ : ndarray of shape (n_samples, n_samples)
        The lower Cholesky factor of the first target's training covariance. With
        ``kernel=None``, exact copies of a row are left out.
    alpha_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The weights of the training rows in the predicted mean.
    noise_level_ : float or ndarray of shape (n_targets,)
        The kernel's noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that a training row was given, in the units of y squared: 1e-12
        of the kernel's variance, or 0 for a given kernel that factorises without it.
    outliers_ : ndarray of int
        The training rows that ``kernel=None`` found to be lone wild values, and all but ignored.
    known_noise_ : float or ndarray of shape (n_targets,)
        The median over the rows of `alpha` plus `noise_variance`, in the units of y squared.
    coef_, coef_std_ : ndarray of shape (n_covariates,) or (n_targets, n_covariates)
        The slopes of the covariates, and their standard errors.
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

    _model: Model
    _model_type = Model

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        criterion: str = "ml",
        trend: str | None = None,
        spatial_features: ArrayLike | slice | None = None,
        coordinates: str = "cartesian",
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
        self.trend = trend
        self.spatial_features = spatial_features
        self.coordinates = coordinates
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
        check_option("trend", self.trend, TREND_DEGREES)
        check_count("n_targets", self.n_targets, 1, allow_none=True)

    def _normalizes_y(self) -> bool:
        check_option("normalize_y", self.normalize_y, ("auto", True, False))
        return self.kernel is None if self.normalize_y == "auto" else bool(self.normalize_y)

    def _blas_limit(self) -> AbstractContextManager:
        # Large factorisations gain from BLAS's threads, so each runner sets its own limit.
        return nullcontext()

    def _runner_for(self, n_points: int) -> Runner:
        return Runner(self.n_jobs, self.verbose, serial_blas=n_points < _MIN_ROWS_FOR_BLAS_THREADS)

    def _fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        n_rows, n_targets = data.targets.shape
        if self.n_targets not in (None, n_targets):
            raise ValueError(
                f"The number of targets seen in `y` is {n_targets}, but n_targets={self.n_targets}."
            )
        known_noise = data.known_noise
        if self.kernel is None:
            known_noise = np.broadcast_to(known_noise, data.targets.shape)
        check_output_size(
            f"An exact GP on {n_rows:,} rows",
            n_rows**2 * known_noise.shape[1],
            "Use LocalApproxGPRegressor, which takes the same kernels.",
        )
        basis = TrendBasis.from_rows(data.rows, self.trend)
        if self.criterion == "loo" and n_rows <= len(basis.terms):
            raise ValueError('criterion="loo" needs more rows than the trend has coefficients.')
        problem = Problem(data.rows.points, data.targets, basis(data.rows), known_noise)
        kernels, extra_noise = self._fit_kernels(problem, data.on_sphere, rng)
        problem = replace(problem, known_noise=known_noise + extra_noise)

        always_floor = self.kernel is None or self.criterion == "loo"
        self._model = Model(kernels, problem, basis, data.positions, self.criterion, always_floor)
        self.kernels_ = [clone(kernel) for kernel in kernels * (n_targets // len(kernels))]
        self.kernel_ = self.kernels_[0]
        self.outliers_ = np.flatnonzero(extra_noise.sum(axis=1)[data.positions])
        self.log_marginal_likelihood_value_ = self._model.log_likelihood()
        fits = [
            TargetFit(
                one.covariance, problem.points, basis, column, one.coefficient_root, one.is_floored
            )
            for one in self._model.posteriors
            for column in one.coefficients.T
        ]
        self.__dict__.update(noise_and_trend(fits, self._scaling, data.rows.covariates.shape[1]))

    def _fit_kernels(
        self, problem: Problem, on_sphere: bool, rng: np.random.Generator
    ) -> tuple[list[Kernel], Floats]:
        """Return a kernel for each of the problem's groups, and the extra noise of outliers."""
        optimizer = Optimizer(self.optimizer, self.n_restarts_optimizer)
        fitter = KernelFitter(
            problem, self.criterion, optimizer, self._runner_for(len(problem.points))
        )
        if self.kernel is None:
            fits = [
                replace(fitter, problem=group).fit_default(on_sphere, deepcopy(rng))
                for group in problem.groups()
            ]
            return [kernel for kernel, _ in fits], np.column_stack([extra for _, extra in fits])
        # An integer gives the very starts that scikit-learn draws from it.
        seed = self.random_state
        starts = np.random.RandomState(seed) if isinstance(seed, int | np.integer) else rng
        kernel = fitter.fit_given(self.kernel, starts)
        return [kernel] * problem.known_noise.shape[1], np.zeros(problem.known_noise.shape)

    def _fitted_model(self) -> Model:
        if not hasattr(self, "_model"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    @property
    def L_(self) -> Floats:
        """The lower Cholesky factor of the training covariance."""
        return self._fitted_model().posteriors[0].dense.factor

    @property
    def alpha_(self) -> Floats:
        """The weights of the training rows in the predicted mean."""
        model = self._fitted_model()
        dual = np.hstack([posterior.dual for posterior in model.posteriors])
        shares = dual / np.bincount(model.positions)[:, None]
        return shares[model.positions].reshape(self.y_train_.shape)

    def _rows(self, X: ArrayLike) -> Rows:
        if hasattr(self, "_model"):
            return super()._rows(X)
        self._check_parameters()
        probe = clone(self)
        features = read_features(probe, X, self._prior_kernel().requires_vector_input, reset=True)
        roles = probe._column_roles(features)
        rows = roles.split(features)
        check_kernel(self._prior_kernel(), rows.points, roles.on_sphere)
        return rows

    def _prior_kernel(self) -> Kernel:
        return ConstantKernel() * RBF() if self.kernel is None else self.kernel

    def _target_scaling(self) -> TargetScaling:
        if hasattr(self, "_model"):
            return self._scaling
        return TargetScaling(np.zeros(self.n_targets or 1), np.ones(self.n_targets or 1))

    def _model_for(self, rows: Rows) -> tuple[Model, Runner]:
        if hasattr(self, "_model"):
            return self._model, self._runner_for(len(self._model.problem.points))
        return Model.prior(self._prior_kernel(), rows, self.n_targets or 1), self._runner

    def _marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Iterator[Marginals]:
        model, runner = self._model_for(rows)
        tasks = [
            (rows.take(part), include_noise, with_spread)
            for part in model.batches(len(rows.points))
        ]
        return runner.stream(model.marginals, tasks, "Predicting")

    def _joint(self, rows: Rows, include_noise: bool, as_matrix: bool) -> SideBySide:
        model, runner = self._model_for(rows)
        return model.joint(rows, include_noise, as_matrix, runner)

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> float | tuple[float, Floats]:
        """Return the log likelihood of hyperparameters, summed over the normalised targets.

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
        model = self._fitted_model()
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return self.log_marginal_likelihood_value_
        values = np.asarray(theta, dtype=np.float64)
        if values.shape != (self.kernel_.n_dims,) or np.isnan(values).any():
            raise ValueError(f"theta must be {self.kernel_.n_dims} numbers, got {theta!r}.")
        if not clone_kernel:
            self.kernel_.theta = values
        loss = model.likelihood_loss(self.kernel_, model.problem)(values, eval_gradient)
        return (-loss[0], -loss[1]) if isinstance(loss, tuple) else -loss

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
        mean, std = self._fitted_model().leave_one_out(include_noise)
        offset, scale = self._scaling
        which = 0 if mean.shape[1] == 1 else slice(None)
        return (offset + scale * mean)[:, which], (scale * std)[:, which]
