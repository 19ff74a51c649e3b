"""The estimator for double Bayesian predictive stacking."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sklgp._core.typing import Floats, Seed
from sklgp._data.columns import Rows
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.base import Choice
from sklgp._estimator.convergence import warn_unless_settled
from sklgp._estimator.finding import EffectMethods
from sklgp._fitting.budgets import QUICK
from sklgp._predictive.joint import SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.peaks import peak_draws
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import (
    as_floats,
    check_count,
    check_option,
    check_output_size,
    make_generator,
)

from .fitting import StackFitter
from .grid import GridSpec, read_grid
from .joint import joint_of
from .learned import Learned, condition
from .options import SplitOptions, read_labels
from .pilot import PilotFitter
from .priors import UserPrior
from .reporting import add_effect_draws, describe, posterior_draws, with_effects
from .stack import Stack, stream_marginals


class StackedSpatialRegressor(EffectMethods):
    """Bayesian spatial regression on millions of rows, by stacking conjugate models.

    The rows are split into partitions. Each gets an exact conjugate posterior for every candidate
    in a grid of Matern correlations and noise ratios, with no MCMC. The candidates are weighted by
    how well they predict held-out rows, and then the partitions are. Time and memory grow about
    linearly with the rows. Several targets share the correlation, and covary.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        The family, and the centre of the grid once `optimizer` has fitted it: one ``Matern``,
        ``RBF``, ``FreeMatern`` or ``RotatedMatern``, optionally times a constant and plus a
        ``WhiteKernel``. A fixed length scale or noise level is not varied in the grid. None fits
        the smoothness, the noise and a length scale per column, rotated in up to three columns.
    partition : {"spatial", "random", None}, default="spatial"
        "spatial" makes cells with a halo, which are blended near their borders and give way to
        global experts far from the data. "random" makes random subsets with constant weights.
        None makes one exact model, of at most 5,000 rows.
    partition_size : int, default=None
        The most sites in a cell, or rows in a random subset. None means 128 or 500, but with
        "spatial" up to 1,000 rows then make one exact model.
    halo : float, default=1.0
        How many nearby sites a cell borrows, as a multiple of its own size.
    combine : {"stacking", "pseudo_bma"}, default="stacking"
        How random subsets are weighted: to make their mixture predict held-out rows best, or by
        their own held-out likelihoods, with a Bayesian bootstrap.
    grid : dict or list of dict, default=None
        The candidates, as in ``ParameterGrid``. The keys are "length_scale" (each a number, or one
        per kernel column), "noise_ratio" (the noise's variance over the field's) and "nu". A key
        that is left out gets the fitted nu, or three values around the fitted one.
    cv : int, default=None
        The folds that score the candidates. None leaves out one row at a time, which is faster.
    structure : "auto" or None, default="auto"
        Whether to look beyond one stationary kernel, unless `kernel`, `grid` or a prior
        is given: for effects of stations, times and tracks, for cycles, and for narrow peaks.
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial mean in the spatial columns. Covariates and `coef_prior_cov` always bring a
        constant. With none of them, the prior mean is the sample mean.
    coef_prior_mean : float or array-like of shape (1 + n_covariates,) or \
(n_targets, 1 + n_covariates), default=None
        The prior mean of the intercept and the slopes, in the data's units. It needs
        `coef_prior_cov`. None means zero if that is given, and else an estimate from the data.
    coef_prior_cov : float or array-like of shape (1 + n_covariates,) or \
(1 + n_covariates, 1 + n_covariates), default=None
        Their prior covariance, as a multiple of the field's variance. None is a vague prior.
    covariance_prior_scale : float or array-like of shape (n_targets,) or \
(n_targets, n_targets), default=None
        The scale of the inverse Wishart prior on the field's covariance between targets, in the
        units of y squared. For one target it is twice the inverse gamma's scale. None follows
        the data.
    covariance_prior_degrees : float, default=None
        That prior's degrees of freedom, or twice the inverse gamma's shape. None means
        ``n_targets + 1``.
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
        Fits the centre of the grid, unless `grid` leaves nothing out. A callable is used as in
        ``GaussianProcessRegressor``. None keeps `kernel`, or settles for a coarse scan.
    n_restarts_optimizer : int, default=0
        Extra searches for the centre, from random starts.
    normalize_y : bool or "auto", default="auto"
        "auto" centres and scales each target, but takes and reports kernels and `alpha` in the
        units of y. With True they are in normalised units. With False the prior mean is zero.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds random subsets, folds and the rows that are sampled. None is a fixed seed.
    n_jobs : int, default=None
        Threads for fitting and prediction. None means 1, and -1 all cores. Results are the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    kernel_ : kernel
        The centre of the grid, or the most likely candidate of a given one.
    grid_ : list of dict
        Each candidate's "length_scale", "noise_ratio" and "nu".
    weights_ : ndarray of shape (n_partitions, n_candidates)
        The first level: the weights of the candidates within each partition.
    partition_weights_ : ndarray of shape (n_partitions,)
        The second level. For cells it depends on the place (see `partition_weights`), and this is
        each cell's share of the sites.
    partition_labels_ : ndarray of shape (n_samples,)
        Each training row's partition.
    optimality_gap_ : float
        No weights raise any stack's mean held-out log density by more than this.
    held_out_log_density_ : ndarray of shape (n_samples,)
        Each row's log density under its own partition's stack, with the row or its fold left out.
        In cells, replicates share the density of their site's mean.
    takeover_distances_ : ndarray of shape (2,) or None
        The distances from the data, in length scales of `kernel_`, between which global experts
        take over from cells. None if there are no cells.
    coef_, coef_std_ : ndarray of shape (n_covariates,) or (n_targets, n_covariates)
        The posterior means and standard deviations of the slopes. With cells and a fitted length
        scale, they allow for variation as wide as the data that the kernel has missed.
    coef_names_ : ndarray of shape (n_covariates,)
        The covariate of each slope.
    categories_ : list of ndarray or None
        Each column's labels, or None for a numeric one.
    intercept_, intercept_std_ : float or ndarray of shape (n_targets,)
        The same for the mean at the average position, with all covariates zero.
    covariance_ : ndarray of shape (n_targets, n_targets)
        The posterior mean of the field's covariance between targets.
    structure_ : list of str
        What `structure` has found, in words. The kernels describe what the effects leave.
    noise_level_ : float or ndarray of shape (n_targets,)
        The posterior mean of the noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that a training row is given: 1e-12 of the field's variance.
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
    X_train_ : ndarray of shape (n_samples, n_features)
        The training inputs.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets, normalised if `normalize_y`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Notes
    -----
    Known noise that differs between the normalised targets makes them independent. The kernel,
    grid, weights and labels are then those of the first target.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import StackedSpatialRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((3000, 3))
    >>> y = np.sin(6 * X[:, 0]) + X[:, 1] + 2 * X[:, 2] + rng.normal(0, 0.1, 3000)
    >>> model = StackedSpatialRegressor(spatial_features=[0, 1]).fit(X, y)
    >>> print(f"{model.coef_[0]:.1f} +- {model.coef_std_[0]:.2f}")
    2.0 +- 0.01
    """

    __metadata_request__fit: ClassVar = {"partition_labels": True}

    _learned_type = Learned
    _posteriors: list[Stack]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        partition: str | None = "spatial",
        partition_size: int | None = None,
        halo: float = 1.0,
        combine: str = "stacking",
        grid: GridSpec = None,
        cv: int | None = None,
        structure: str | None = "auto",
        trend: str | None = None,
        coef_prior_mean: ArrayLike | None = None,
        coef_prior_cov: ArrayLike | None = None,
        covariance_prior_scale: ArrayLike | None = None,
        covariance_prior_degrees: float | None = None,
        spatial_features: ArrayLike | slice | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        coordinates: str = "cartesian",
        noise_level: float | None = None,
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
        self.partition = partition
        self.partition_size = partition_size
        self.halo = halo
        self.combine = combine
        self.grid = grid
        self.cv = cv
        self.structure = structure
        self.trend = trend
        self.coef_prior_mean = coef_prior_mean
        self.coef_prior_cov = coef_prior_cov
        self.covariance_prior_scale = covariance_prior_scale
        self.covariance_prior_degrees = covariance_prior_degrees
        self.spatial_features = spatial_features
        self.categorical_features = categorical_features
        self.coordinates = coordinates
        self.noise_level = noise_level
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
        check_option("partition", self.partition, ("spatial", "random", None))
        check_count("partition_size", self.partition_size, 2, allow_none=True)
        check_option("combine", self.combine, ("stacking", "pseudo_bma"))
        check_count("cv", self.cv, 2, allow_none=True)
        halo = as_floats("halo", self.halo)
        if halo.ndim or not 0 <= halo <= 1000:
            raise ValueError(f"halo must be a number from 0 to 1000, got {self.halo!r}.")

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        noise_variance: ArrayLike | None = None,
        partition_labels: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Training targets.
        noise_variance : float or array-like of shape (n_samples,) or \
(n_samples, n_targets), default=None
            Known measurement noise, in the units of `y` squared.
        partition_labels : array-like of shape (n_samples,), default=None
            Each row's partition, in place of the automatic split. They are numbered in sorted
            order. `partition` says whether they are regions to blend, or subsets that each cover
            all of space.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._given_labels = partition_labels
        try:
            return super().fit(X, y, noise_variance)
        finally:
            del self._given_labels

    def _pilots(self, rows: Rows, has_known_noise: bool) -> PilotFitter:
        products = read_grid(self.grid, rows.points.shape[1])
        if self.noise_level is not None:
            if any("noise_ratio" in axes for axes in products):
                raise ValueError('noise_level fixes the noise, so grid takes no "noise_ratio".')
            products = [axes | {"noise_ratio": [0.0]} if axes else axes for axes in products]
        kernel = self._starting_kernel(rows.points)
        return PilotFitter(kernel, products, has_known_noise, self._kernel_search(QUICK))

    def _leaves_model_open(self, rows: Rows) -> bool:
        return self.kernel is None and self._pilots(rows, False).uses_defaults

    def _seeks_structure(self, data: TrainingData) -> bool:
        priors = (self.coef_prior_cov, self.covariance_prior_scale, self.covariance_prior_degrees)
        return super()._seeks_structure(data) and all(prior is None for prior in priors)

    def _report(self, data: TrainingData) -> None:
        """Add the effects' part to the coefficients that `_choose` has reported."""
        super()._report(data)
        if self._structure.effects:
            self.__dict__.update(with_effects(self.__dict__, self._structure, self._scaling.scale))

    def _fits_targets_together(self, data: TrainingData) -> bool:
        return data.shares_noise

    def _averages_few_rows(self) -> bool:
        # The kernels of such an average become its grid.
        return False

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        if self._roles.spatial is None:
            raise ValueError("kernel must be a Matern or RBF kernel, and X a table of numbers.")
        if self._given_labels is not None and self.partition is None:
            raise ValueError('partition_labels needs partition="spatial" or "random".')
        data = groups[0]
        prior = UserPrior.read(
            self.coef_prior_mean,
            self.coef_prior_cov,
            self.covariance_prior_scale,
            self.covariance_prior_degrees,
            data.rows.covariates.shape[1],
            self._scaling,
        )
        priors = [prior] if len(groups) == 1 else map(prior.of_target, range(len(groups)))
        options = SplitOptions(
            self.partition,
            self.partition_size,
            float(self.halo),
            self.combine,
            self.cv,
            read_labels(self._given_labels, data),
        )
        pilots = self._pilots(data.rows, data.has_noise_variance)
        has_intercept = prior.coef_cov is not None or (
            self._estimates_mean and pilots.uses_defaults
        )
        trend = self.trend or ("constant" if has_intercept else None)
        basis = TrendBasis.from_rows(data.rows, trend)
        fits = [
            StackFitter(options, pilots, own_prior, basis, group, deepcopy(rng)).fit()
            for group, own_prior in zip(groups, priors, strict=True)
        ]
        self.__dict__.update(describe(fits, data, self._scaling))
        self.kernel_ = self._reported(fits[0].pilot.kernel)
        if self.kernel is not None and pilots.is_searched:
            choices = [fit.pilot.choice for fit in fits]
            kernels = [choice.kernel for choice in choices]
            warn_unless_settled(kernels, all(choice.converged for choice in choices))
        return [Choice(fit.learned, fit.stack, kernel=fit.pilot.kernel) for fit in fits]

    @staticmethod
    def _condition(data: TrainingData, learned: Learned, runner: Runner) -> Stack:
        return condition(data, learned, runner)

    def _marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Iterator[Marginals]:
        return stream_marginals(
            self._posteriors, rows, False, include_noise, with_spread, self._runner
        )

    def _joint(self, rows: Rows, include_noise: bool) -> SideBySide:
        return SideBySide(
            [
                joint_of(stack, rows, False, include_noise, self._runner)
                for stack in self._posteriors
            ]
        )

    def _level_std(self) -> Floats:
        stds = [
            np.broadcast_to(learned.level_std, stack.n_targets)
            for learned, stack in zip(self._learned, self._posteriors, strict=True)
        ]
        return np.concatenate(stds) * self._scaling.scale

    def predict_latent(
        self, X: ArrayLike, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Predict the spatial field alone, without the intercept, trend, covariates and noise.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows. Their covariates have no effect.
        return_std : bool, default=False
            Whether to return the standard deviation too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The field's posterior mean, in the units of y.
        std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Only with `return_std`. The data tell the field's average from the intercept only
            roughly, so it includes that uncertainty.
        """
        rows = self._rows(X)
        found = stream_marginals(self._posteriors, rows, True, False, return_std, self._runner)
        found = self._structure.latent().marginals(found, rows, False, return_std, self._runner)
        means, stds = zip(*((one.mean(), one.total_std()) for one in found), strict=True)
        mean = np.concatenate(means) * self._scaling.scale
        std = np.hypot(np.concatenate(stds) * self._scaling.scale, self._level_std())
        if mean.shape[1] == 1:
            mean = mean[:, 0]
            std = std[:, 0]
        return (mean, std) if return_std else mean

    def sample_posterior(
        self, X: ArrayLike | None = None, n_samples: int = 1000, random_state: Seed = 0
    ) -> Bunch:
        """Draw the parameters and, at some rows, the latent field, all jointly.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features), default=None
            Where to draw the field. None draws only the parameters.
        n_samples : int, default=1000
            The number of draws. More than 4 GiB of them is refused.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the draws. The default repeats them, and None does not.

        Returns
        -------
        draws : :class:`~sklearn.utils.Bunch`
            In the data's units. With one target, only `covariance` has axes for targets.

            intercept : ndarray of shape (n_targets, n_samples)
                The mean at the average position, with all covariates zero.
            coef : ndarray of shape (n_targets, n_covariates, n_samples)
                The covariates' slopes.
            covariance : ndarray of shape (n_targets, n_targets, n_samples)
                The field's covariance between targets.
            noise_level : ndarray of shape (n_targets, n_samples)
                The noise variance.
            latent : ndarray of shape (n_samples_X, n_targets, n_samples)
                Only with `X`.
        """
        check_is_fitted(self)
        check_count("n_samples", n_samples, 1)
        rows = self._data.rows.take(slice(0)) if X is None else self._rows(X)
        rng = make_generator(random_state)
        n_targets = len(self._scaling.scale)
        n_covariates = rows.covariates.shape[1]
        check_output_size(
            f"n_samples={n_samples:,} draws of {len(rows.points):,} rows",
            int(n_samples) * n_targets * (len(rows.points) + n_covariates + n_targets + 2),
            "Draw fewer at a time, with another random_state for each call.",
        )
        with self._blas_limit():
            draws = [
                joint_of(stack, rows, True, False, self._runner).draw(n_samples, rng)
                for stack in self._posteriors
            ]
        out = posterior_draws(draws, self._posteriors[0].basis, n_covariates, self._scaling)
        out.noise_level += self._units.fixed_noise or 0.0
        shifts = self._level_std()[:, None] * rng.standard_normal((n_targets, n_samples))
        out.intercept += shifts.reshape(out.intercept.shape)
        if "latent" in out:
            out.latent -= shifts.reshape(out.intercept.shape)
        for target, effects in self._structure.latent().effects.items():
            with self._blas_limit():
                drawn = effects.draws_with_trend(rows, n_samples, rng, self._runner.local)
            add_effect_draws(out, target, self._scaling.scale, drawn)
        for target, peaks in enumerate(self._structure.learned.peaks):
            drawn = np.pad(
                peak_draws(peaks, rows.points, n_samples, rng), ((1 + n_covariates, 0), (0, 0))
            )
            add_effect_draws(out, target, self._scaling.scale, drawn)
        return out

    def partition_weights(self, X: ArrayLike) -> sparse.csr_array:
        """Return the second-level weights at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.

        Returns
        -------
        weights : sparse array of shape (n_samples, n_partitions)
            What a row's sum lacks of 1 goes to the global experts.
        """
        points = self._rows(X).points
        return self._posteriors[0].partition_weights(points, self._runner)
