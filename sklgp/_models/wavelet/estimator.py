"""The public face of the variational Gaussian process on wavelet features."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel, WhiteKernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.kernel_forms import is_stationary_sum
from sklgp._data.columns import Rows
from sklgp._data.training import TrainingData
from sklgp._estimator.base import BaseGPRegressor, Choice
from sklgp._estimator.convergence import warn_unless_settled
from sklgp._estimator.reporting import noise_and_trend, per_target
from sklgp._fitting.budgets import QUICK
from sklgp._solvers.features import MAX_INDUCING
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.validation import check_count, check_option, check_target

from .conditioning import condition
from .filters import scaling_filter
from .fitting import WaveletFitter, WaveletOptions
from .learned import Learned
from .posterior import WaveletPosterior
from .sizes import MAX_LEVELS, MAX_SHIFTS
from .summaries import (
    fitted_estimates,
    kernel_of,
    local_variances,
    searched_kernel,
    trend_and_levels,
)


class WaveletSVGPRegressor(BaseGPRegressor):
    """Gaussian process regression for fields whose roughness and noise change over space.

    The prior is a sum of wavelets with independent coefficients, whose variances are learned as
    a field. The coefficients that explain most are the inducing variables of a collapsed
    variational bound, so an optimiser's step costs the same for any number of rows. Several
    shifted grids are averaged, and what they leave is kriged from neighbours.

    Up to three spatial columns get a tensor-product basis. With more, the wavelets model a sum
    of one function per column, and interactions are left to the detail. Plain kriging takes over
    beyond the data, and everywhere if the wavelets do not predict better.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        The kernel of the detail, which is what the wavelets leave. Its variances are averages.
        Sums and constant multiples of ``RBF``, ``Matern``, ``RationalQuadratic``,
        ``FreeMatern``, ``RotatedMatern`` and ``WhiteKernel`` are supported. None fits a
        short-range Matern kernel and noise, unless the residuals are white.
    wavelet : str, default="db4"
        "haar", a Daubechies wavelet from "db1" to "db38", or a symlet from "sym2" to "sym20".
        Longer ones are smoother and slower. All but "haar" and "db4" need PyWavelets.
    n_inducing : int, default=None
        How many features each grid keeps, at most 4,000. A step costs its cube. None means 60
        more than there are distinct sites, up to 400; or 800 above two columns; or 1,200 with
        ``detail="white"``. Dense, noisy rows add the features that only they can show, up to 1,200.
        Setting this or `n_levels` keeps wavelets that kriging would beat.
    n_levels : int, default=None
        The number of levels. The coarsest has two cells along the data's longest side, and each
        further one halves them. None stops where a cell holds a few sites, or sooner if finer
        features would have no chance to be kept.
    n_shifts : int, default=5
        How many shifted grids are averaged, at most 100. Time and memory grow with it.
    heteroscedastic : bool, default=True
        Whether the noise, and with it the detail's amplitude, may change over space. The
        wavelets' amplitude always may.
    detail : {"kriging", "white"}, default="kriging"
        Whether the residuals are kriged from their neighbours, or taken for white noise. "white"
        is the pure variational model, and takes no `kernel`.
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial mean in the spatial columns, fitted by generalised least squares. Its
        uncertainty is part of the predictive one. Covariates always bring a constant.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that the wavelets and the kernel see. The rest are linear covariates. None
        means all.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, at most 255 in each. "from_dtype" takes a data frame's categorical and
        text columns. The kernel sees a column for each label, and a covariate has a slope for each
        label but the first.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the first two spatial columns as longitude and latitude in degrees. The
        model sees them as three columns, of a point on the unit sphere.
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
        Fits the wavelets' variances and the kernel. A callable is used as in
        ``GaussianProcessRegressor``. None keeps both at their starting values; the noise is
        still estimated from the residuals.
    n_restarts_optimizer : int, default=0
        Extra searches from random starts: for `kernel` if it is given, and otherwise for the
        wavelets' variances.
    normalize_y : bool or "auto", default="auto"
        "auto" centres and scales each target, but takes and reports kernels and `alpha` in the
        units of y. With True they are in normalised units. With False the prior mean is zero.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the shifts, the sampled rows and the restarts. None is a fixed seed, so a refit
        gives the same model.
    n_jobs : int, default=None
        Threads for the sums over rows and for prediction. None means 1, and -1 all cores.
        Results are the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    elbo_ : float or ndarray of shape (n_targets,)
        The bound on the log marginal likelihood of `y_train_`, averaged over the grids. The
        detail is no part of it.
    kernel_ : kernel
        The first target's kernel of the detail. If its residuals are white, a ``WhiteKernel``
        of the average noise.
    n_inducing_, n_levels_ : int
        The number of kept features and of levels, for the first target's first grid. No features
        are kept if plain kriging predicts as well.
    noise_level_ : float or ndarray of shape (n_targets,)
        The noise variance, averaged over the training rows, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that the bound gives a row, in the units of y squared: 1e-9 of
        the mean square of the target, after any centring.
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
    >>> from sklgp import WaveletSVGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((2000, 1))
    >>> y = np.sin(2 / (X[:, 0] + 0.05)) + rng.normal(0, 0.1, 2000)
    >>> mean, std = WaveletSVGPRegressor().fit(X, y).predict([[0.5]], return_std=True)
    >>> print(f"{mean[0]:.1f} +- {std[0]:.1f}")
    -0.5 +- 0.1
    """

    _learned_type = Learned
    _posteriors: list[WaveletPosterior]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        wavelet: str = "db4",
        n_inducing: int | None = None,
        n_levels: int | None = None,
        n_shifts: int = 5,
        heteroscedastic: bool = True,
        detail: str = "kriging",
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
        self.wavelet = wavelet
        self.n_inducing = n_inducing
        self.n_levels = n_levels
        self.n_shifts = n_shifts
        self.heteroscedastic = heteroscedastic
        self.detail = detail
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
        check_option("heteroscedastic", self.heteroscedastic, (True, False))
        check_option("detail", self.detail, ("kriging", "white"))
        check_count("n_inducing", self.n_inducing, 1, allow_none=True, most=MAX_INDUCING)
        check_count("n_levels", self.n_levels, 1, allow_none=True, most=MAX_LEVELS)
        check_count("n_shifts", self.n_shifts, 1, most=MAX_SHIFTS)
        if type(self.kernel) not in (WhiteKernel, type(None)) and self.detail == "white":
            raise ValueError('kernel is that of the detail, so it needs detail="kriging".')

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return False

    def _seeks_structure(self, data: TrainingData) -> bool:
        return super()._seeks_structure(data) and self.detail != "white"

    def _averages_few_rows(self) -> bool:
        return super()._averages_few_rows() and all(one.stand_in for one in self._posteriors)

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        rows = groups[0].rows
        # Noise alone is what `kernel_` is where the wavelets have left nothing to krige.
        is_white = type(self.kernel) is WhiteKernel
        kernel = None if is_white else self._starting_kernel(rows.points)
        if kernel is not None and not is_stationary_sum(kernel, rows.points):
            raise ValueError(
                "kernel must be made of sums and constant multiples of RBF, Matern, "
                f"RationalQuadratic, FreeMatern, RotatedMatern and WhiteKernel, got {self.kernel}."
            )
        options = WaveletOptions(
            kernel=kernel,
            stationary_basis=self._trend_basis(rows),
            trend=self.trend or ("constant" if self._estimates_mean else None),
            taps=scaling_filter(self.wavelet),
            n_inducing=self.n_inducing,
            n_levels=self.n_levels,
            n_shifts=self.n_shifts,
            heteroscedastic=bool(self.heteroscedastic),
            kriges_detail=self.detail == "kriging",
            search=self._kernel_search(QUICK),
        )
        # The same shifts for each target, so that none depends on the others.
        fits = [WaveletFitter(options, data, deepcopy(rng)).fit() for data in groups]
        if kernel is not None and self.optimizer is not None:
            kernels = [searched_kernel(fit.learned, fit.posterior) for fit in fits]
            warn_unless_settled(kernels, all(fit.converged for fit in fits))
        self.elbo_ = per_target(np.array([fit.bound for fit in fits]))
        return [Choice(fit.learned, fit.posterior, fit.errors) for fit in fits]

    @staticmethod
    def _condition(data: TrainingData, learned: Learned, runner: Runner) -> WaveletPosterior:
        return condition(data, learned, runner)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        estimates = [fitted_estimates(posterior, data.rows) for posterior in self._posteriors]
        first = self._posteriors[0]
        kernel = kernel_of(self._learned[0], first, data.rows)
        return noise_and_trend(estimates, self._scaling) | {
            "kernel_": clone(self.kernel) if self._keeps_kernel else self._reported(kernel),
            "n_inducing_": len(first.grids[0].kept),
            "n_levels_": first.grids[0].basis.n_levels,
        }

    def _inspect(
        self,
        function: Callable[[WaveletPosterior, Rows], tuple[Floats, ...]],
        X: ArrayLike,
        target: int,
    ) -> tuple[float, list[Floats]]:
        """Return the unit of a target's posterior, and what a function says of it at each row."""
        rows = self._rows(X)
        check_target(target, len(self._posteriors))
        posterior = self._posteriors[target]
        tasks = [(posterior, rows.take(part)) for part in batches(len(rows.points), posterior.cost)]
        found = self._runner.concatenate(function, tasks, "Predicting")
        return posterior.unit * self._scaling.scale[target], found

    def local_estimates(self, X: ArrayLike, target: int = 0) -> Bunch:
        """Return the learned amplitudes and noise at each row.

        Beyond the training rows' bounding box they keep the values at its edge.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        estimates : :class:`~sklearn.utils.Bunch`
            amplitude : ndarray of shape (n_samples,)
                The prior standard deviation of the wavelets' sum, in the units of y.
            level_amplitude : ndarray of shape (n_samples, n_levels)
                That of each level, the coarsest first.
            detail_amplitude : ndarray of shape (n_samples,)
                That of the kriged detail, or zero if there is none. Roughness that is finer
                than the kept wavelets shows here.
            noise_level : ndarray of shape (n_samples,)
                The noise variance, in the units of y squared.
        """
        unit, (levels, noise, detail) = self._inspect(local_variances, X, target)
        return Bunch(
            amplitude=unit * np.sqrt(levels.sum(axis=1)),
            level_amplitude=unit * np.sqrt(levels),
            detail_amplitude=unit * np.sqrt(detail),
            noise_level=self._noise_in_units(noise * self._posteriors[target].unit ** 2, target),
        )

    def decompose(self, X: ArrayLike, target: int = 0) -> Bunch:
        """Split the predicted mean by scale.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        parts : :class:`~sklearn.utils.Bunch`
            They are in the units of y, and add up to `predict`. Under a warp or bounds, each is
            what it adds to those before it.

            trend : ndarray of shape (n_samples,)
                The intercept and the covariates' effects.
            levels : ndarray of shape (n_samples, n_levels)
                Each level's wavelets, the coarsest first. That one has the scaling functions too.
            detail : ndarray of shape (n_samples,)
                The kriged detail, and any narrow peaks.
        """
        unit, (trend, levels) = self._inspect(trend_and_levels, X, target)
        rows = self._rows(X)
        trend = self._offsets(rows.points)[:, target] + unit * trend
        sums = np.cumsum(np.column_stack([trend, unit * levels]), axis=1)
        sums = self._responses[target].typical_at(sums)
        rest = np.reshape(self.predict(X), (len(trend), -1))[:, target] - sums[:, -1]
        posterior = self._posteriors[target]
        has_detail = posterior.stationary is not None or posterior.detail is not None
        has_detail |= bool(self._structure.learned.peaks_of(target))
        return Bunch(
            trend=sums[:, 0] + rest * (not has_detail),
            levels=np.diff(sums),
            detail=rest * has_detail,
        )
