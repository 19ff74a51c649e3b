"""The public face of covariance tapering."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.inputs import is_numeric_table
from sklgp._data.training import TrainingData
from sklgp._estimator.base import BaseGPRegressor, Choice
from sklgp._estimator.convergence import warn_unless_settled
from sklgp._estimator.reporting import Estimates, noise_and_trend
from sklgp._fitting.plain_kriging import pooled_sites
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count, check_option
from sklgp.kernels import Taper

from .fitting import TaperedFitter
from .layout import Support
from .posterior import Learned, TaperedPosterior, log_likelihood

_TAPERS = ("adaptive", "warp", "fixed", None)
_CRITERIA = ("vecchia", "one-taper", "two-taper")
# Their own factorisation then takes half a second.
_MAX_INDUCING = 4000


class TaperedGPRegressor(BaseGPRegressor):
    """Gaussian process regression with a sparse covariance, factorised once for all rows.

    The kernel is multiplied by a taper, which is zero beyond a few dozen neighbours. The result
    is one valid process: its mean is continuous, and its likelihood and covariances are exact. By
    default the taper is wide where sites are scarce, and inducing points keep the dependence over
    long distances. It suits up to three spatial columns. A factor above 4 GiB is refused.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        The covariance before tapering. None chooses among Matern kernels, with noise. With
        ``taper=None`` it fits a product of Bohman kernels, one for each column.
    taper : {"adaptive", "warp", "fixed"}, Taper or None, default="adaptive"
        "adaptive" gives each site a ball that holds about `n_neighbors`, and tapers by their
        overlap. "fixed" has one support everywhere. So has "warp", after a smooth map has evened
        out the sites. A :class:`~sklgp.kernels.Taper` is used as it is. None adds no taper, for a
        `kernel` that has one as a factor of each term.
    n_neighbors : int, default=40
        How many sites each site is linked to, on average. With as many as there are sites, the
        model is the exact GP. A taper that you give sets this itself.
    n_inducing : int, default=None
        The sites through which the kernel stays whole, at most 4,000. Only what they leave is
        tapered. None means 0, unless `taper` and `criterion` have their defaults. Then it is all
        sites up to 1,000, which is the exact GP, and fewer as the sites grow: 260 for 30,000.
    criterion : {"vecchia", "one-taper", "two-taper"}, default="vecchia"
        The likelihood that fits the kernel. "vecchia" is the fastest, and ignores the taper.
        "one-taper" is that of the tapered model without inducing points, and favours long length
        scales. "two-taper" has no such bias, and takes three times as long.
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
        Threads for the kernel search and for prediction. None means 1, and -1 all cores.
        Results are the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    kernel_ : kernel
        The first target's fitted kernel, before tapering.
    log_marginal_likelihood_value_ : float
        The log density of the targets under the tapered model, at the fitted trend.
    n_inducing_ : int
        The first target's number of inducing points. It is that of the sites for the exact GP.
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
    >>> from sklgp import TaperedGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((3000, 2))
    >>> y = np.sin(6 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, 3000)
    >>> model = TaperedGPRegressor(n_inducing=50).fit(X, y)
    >>> mean, std = model.predict([[0.25, 0.5]], return_std=True)
    >>> print(f"{mean[0]:.1f} +- {std[0]:.1f}")
    0.5 +- 0.1
    """

    _learned_type = Learned
    _posteriors: list[TaperedPosterior]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        taper: str | Taper | None = "adaptive",
        n_neighbors: int = 40,
        n_inducing: int | None = None,
        criterion: str = "vecchia",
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
        self.taper = taper
        self.n_neighbors = n_neighbors
        self.n_inducing = n_inducing
        self.criterion = criterion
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
        if not isinstance(self.taper, Taper):
            check_option("taper", self.taper, _TAPERS)
        check_count("n_neighbors", self.n_neighbors, 2)
        check_count("n_inducing", self.n_inducing, 0, allow_none=True, most=_MAX_INDUCING)
        check_option("criterion", self.criterion, _CRITERIA)
        if self.taper is None and self.n_inducing:
            raise ValueError("n_inducing restores what a taper cuts off, so it needs a taper.")
        if self.taper is None and self.criterion == "two-taper":
            raise ValueError(
                'criterion="two-taper" needs a taper. Without one, "one-taper" is exact.'
            )

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return False

    def _averages_few_rows(self) -> bool:
        is_exact = all(learned.layout is None for learned in self._learned)
        return super()._averages_few_rows() and is_exact

    def _check_taper(self, points: Floats) -> None:
        if not is_numeric_table(points):
            raise ValueError("A taper needs numeric columns in X. Use KrigingRegressor.")
        if isinstance(self.taper, Taper):
            check_kernel(self.taper, points, self._roles.on_sphere)
        kernel = self._given_kernel
        if self.taper is None and kernel and np.isinf(Support.of(kernel, points.shape[1])[0]).all():
            raise ValueError(
                "taper=None needs a kernel whose terms each have a Taper as a factor, bar the "
                f"WhiteKernel, got {self.kernel}."
            )

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        rows = groups[0].rows
        self._check_taper(rows.points)
        fitter = TaperedFitter(
            self._starting_kernel(rows.points),
            clone(self.taper) if isinstance(self.taper, Taper) else self.taper,
            self.n_neighbors,
            self.n_inducing,
            self.criterion,
            self._trend_basis(rows),
            self._kernel_search(),
        )
        fits = [fitter.fit(data, deepcopy(rng)) for data in groups]
        if self.kernel is not None and self.optimizer is not None:
            kernels = [fit.learned.kernel for fit in fits]
            warn_unless_settled(kernels, all(fit.converged for fit in fits))
        return [Choice(fit.learned, fit.posterior, fit.errors) for fit in fits]

    @staticmethod
    def _condition(data: TrainingData, learned: Learned, runner: Runner) -> TaperedPosterior:
        return learned.condition(data, runner)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        n_covariates = data.rows.covariates.shape[1]
        estimates = [Estimates.of_kriging(one, n_covariates) for one in self._posteriors]
        total = 0.0
        fits = (self._groups(), self._learned, self._posteriors, self._units.kernel_scale)
        for group, learned, posterior, unit in zip(*fits, strict=True):
            total += log_likelihood(posterior, pooled_sites(learned.kernel, learned.basis, group))
            total -= len(group.targets) * np.log(unit)
        first = self._learned[0]
        return noise_and_trend(estimates, self._scaling) | {
            "kernel_": clone(self.kernel) if self._keeps_kernel else self._reported(first.kernel),
            "log_marginal_likelihood_value_": float(total),
            "n_inducing_": len(
                first.inducing if first.layout else self._posteriors[0].solver.points
            ),
        }
