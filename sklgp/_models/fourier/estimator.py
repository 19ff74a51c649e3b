"""The public face of the variational Gaussian process on Fourier features."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Seed
from sklgp._data.inputs import is_numeric_table
from sklgp._data.training import TrainingData
from sklgp._estimator.base import BaseGPRegressor, Choice
from sklgp._estimator.convergence import warn_unless_settled
from sklgp._estimator.reporting import Estimates, noise_and_trend, per_target
from sklgp._fitting.budgets import QUICK
from sklgp._solvers.features import MAX_INDUCING
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count

from .fitting import FourierFitter
from .posterior import FourierPosterior, Learned


class FourierSVGPRegressor(BaseGPRegressor):
    """Gaussian process regression for smooth fields under heavy noise, from very many rows.

    The field is a sum of cosines and sines, whose variances are the kernel's spectrum. They are
    the inducing variables of a collapsed variational bound. One pass over the rows costs a few
    operations for each row and feature, and the kernel's fit then costs nothing per row. So every
    row counts in every prediction.

    Plain kriging takes over beyond the data. It does so everywhere for up to 1,000 sites, for more
    than three spatial columns, and for a field so rough that it predicts left-out rows better.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        The features stand for sums and constant multiples of ``RBF``, ``Matern``, ``FreeMatern``,
        ``RotatedMatern`` and ``WhiteKernel``. Any other kernel gets plain kriging. None chooses
        among Matern kernels, with noise.
    n_inducing : int, default=None
        The most features, at most 4,000. A step of the search costs its cube. None takes those
        that the rows can tell from noise, up to 2,000. Setting it keeps features that kriging
        would beat.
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
    structure : "auto" or None, default="auto"
        Whether to look for narrow peaks and dips that the model has taken for noise, unless
        `kernel` is given.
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
        Variance added to each training row, in the units of y squared. The default adds only the
        noise floor.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        Fits the kernel. A callable is used as in ``GaussianProcessRegressor``. None keeps `kernel`
        as it is given.
    n_restarts_optimizer : int, default=0
        Extra searches for the kernel, from random starts.
    normalize_y : bool or "auto", default="auto"
        "auto" centres and scales each target, but takes and reports kernels and `alpha` in the
        units of y. With True they are in normalised units. With False the prior mean is zero.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampled rows and the restarts. None is a fixed seed, so a refit gives the same
        model.
    n_jobs : int, default=None
        Threads for the sums over rows and for prediction. None means 1, and -1 all cores.
        Results are the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    elbo_ : float or ndarray of shape (n_targets,)
        The bound on the log marginal likelihood, or NaN for a target that has no features.
    kernel_ : kernel
        The first target's fitted kernel.
    n_inducing_ : int
        The first target's number of features. It is 0 if plain kriging has taken over.
    noise_level_ : float or ndarray of shape (n_targets,)
        The noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that a row is given, in the units of y squared.
    structure_ : list of str
        What `structure` has found, in words. The model describes what that leaves.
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
    coef_, coef_std_ : ndarray of shape (n_covariates,) or (n_targets, n_covariates)
        The slopes of the covariates, and their standard errors.
    coef_names_ : ndarray of shape (n_covariates,)
        The covariate of each slope.
    categories_ : list of ndarray or None
        Each column's labels, or None for a numeric one.
    intercept_ : float or ndarray of shape (n_targets,)
        The prior mean with all covariates zero.
    known_noise_ : float or ndarray of shape (n_targets,)
        The median over the rows of `alpha` plus `noise_variance`, in the units of y squared.
    X_train_ : ndarray of shape (n_samples, n_features)
        The training inputs.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets, normalised if `normalize_y`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import FourierSVGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((20000, 1))
    >>> y = np.sin(20 * X[:, 0]) + rng.normal(0, 1, 20000)
    >>> mean, std = FourierSVGPRegressor().fit(X, y).predict([[0.5]], return_std=True)
    >>> print(f"{mean[0]:.1f} +- {std[0]:.1f}")
    -0.5 +- 1.0
    """

    _learned_type = Learned
    _posteriors: list[FourierPosterior | UniversalKriging]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_inducing: int | None = None,
        trend: str | None = None,
        spatial_features: ArrayLike | slice | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        coordinates: str = "cartesian",
        noise_level: float | None = None,
        structure: str | None = "auto",
        outliers: str = "auto",
        warp: bool | str | None = "auto",
        bounds: tuple[float | None, float | None] | str | None = "auto",
        alpha: ArrayLike = 1e-10,
        optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool | str = "auto",
        copy_X_train: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.n_inducing = n_inducing
        self.trend = trend
        self.spatial_features = spatial_features
        self.categorical_features = categorical_features
        self.coordinates = coordinates
        self.noise_level = noise_level
        self.structure = structure
        self.outliers = outliers
        self.warp = warp
        self.bounds = bounds
        self.alpha = alpha
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.normalize_y = normalize_y
        self.copy_X_train = copy_X_train
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("n_inducing", self.n_inducing, 1, allow_none=True, most=MAX_INDUCING)

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return False

    def _averages_few_rows(self) -> bool:
        return super()._averages_few_rows() and self.n_inducing is None

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        rows = groups[0].rows
        if not is_numeric_table(rows.points):
            raise ValueError("Fourier features need numeric columns in X. Use KrigingRegressor.")
        kernel = self._starting_kernel(rows.points)
        settings = (self._trend_basis(rows), self._kernel_search(QUICK), self.n_inducing)
        fits = [FourierFitter(data, *settings).fit(kernel, deepcopy(rng)) for data in groups]
        if kernel is not None and self.optimizer is not None:
            kernels = [fit.learned.stationary.kernel for fit in fits]
            warn_unless_settled(kernels, all(fit.converged for fit in fits))
        return [Choice(fit.learned, fit.posterior, fit.errors) for fit in fits]

    @staticmethod
    def _condition(
        data: TrainingData, learned: Learned, runner: Runner
    ) -> FourierPosterior | UniversalKriging:
        return learned.condition(data, runner)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        n_covariates = data.rows.covariates.shape[1]
        estimates = []
        bounds = np.full(len(self._posteriors), np.nan)
        for target, posterior in enumerate(self._posteriors):
            if isinstance(posterior, FourierPosterior):
                estimates.append(posterior.estimates(n_covariates))
                bounds[target] = posterior.bound()
            else:
                estimates.append(Estimates.of_kriging(posterior, n_covariates))
        bounds -= [len(group.targets) for group in self._groups()] * np.log(
            self._units.kernel_scale
        )
        (kernel, *_), waves, _ = self._learned[0]
        return noise_and_trend(estimates, self._scaling) | {
            "elbo_": per_target(bounds),
            "kernel_": clone(self.kernel) if self._keeps_kernel else self._reported(kernel),
            "n_inducing_": waves.size if waves else 0,
        }
