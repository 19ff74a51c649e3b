"""The public face of the local approximate Gaussian process."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.labels import first_rows
from sklgp._data.training import TrainingData
from sklgp._estimator.base import Choice
from sklgp._estimator.convergence import warn_unless_settled
from sklgp._estimator.gradients import GradientMethods
from sklgp._estimator.linking import LinkMethods
from sklgp._estimator.reporting import Estimates
from sklgp._estimator.updating import UpdateMethods
from sklgp._fitting.budgets import FOR_WEAK_ROWS, GAP_TILT, THOROUGH
from sklgp._solvers.tiling import suits_tiles
from sklgp._solvers.trend import Trend
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.validation import check_count, check_option, check_output_size, check_target

from .designs import MAX_NEIGHBORS, Design, eligible_designs
from .field import Field
from .fitting import LocalFitter
from .path import path_design, path_posterior
from .posterior import Learned, LocalPosterior
from .tiled import posterior_of

# Where every site is a neighbour, a user's kernel gets the exact likelihood, up to the size at
# which one block still takes only a moment.
_MAX_EXACT_LIKELIHOOD = 1000
# The kernel that predicts labels or counts sees so many times the terms of the pilot's.
_FINAL_BUDGET_FACTOR = 5


def _length_scale(kernel: Kernel | None) -> Floats:
    """Return a kernel's first length scale, or 1 if it has none."""
    parameters = {} if kernel is None else kernel.get_params()
    for name in sorted(parameters):
        if name.endswith("length_scale") and parameters[name] is not None:
            return np.ravel(parameters[name])
    return np.ones(1)


def _field(data: TrainingData, learned: Learned) -> Field:
    rows = data.table(learned.basis)
    field = Field.of_rows(
        learned.kernels[0], rows, data.site_labels, learned.design, learned.most_pooled
    )
    return field.less_trend(learned.trend)


class LocalApproxGPRegressor(LinkMethods, UpdateMethods, GradientMethods):
    """Gaussian process regression for many rows, from a small neighbourhood of each query.

    The hyperparameters are fitted once, by a Vecchia likelihood on a sample of the rows. Each
    query is then kriged from a small design: that of its tiles of space, its nearest training rows,
    or rows picked greedily to reduce its variance [1]_. Time and memory grow about linearly with
    the rows.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        None fits Matern kernels with a length scale per column, rotated in up to three columns,
        and the noise. It blends them and corrects their variance on held-out rows and gaps.
        A given kernel is used as it is. Sums and products of scikit-learn's usual kernels and of
        those in :mod:`sklgp.kernels` run natively; any other is called, which is slower.
    method : {"auto", "tiles", "nn", "alc", "mspe"}, default="auto"
        How a design is chosen. "tiles" gives one to each tile of space and blends them, so that
        predictions are continuous; it takes up to four columns. "nn" takes the nearest rows. "alc"
        starts from the six nearest and adds the candidate that most reduces the query's variance.
        "mspe" also values what a candidate says about the local length scale. If nothing below is
        set, "auto" uses all sites up to 2,000, and then tiles where it can. Otherwise it validates
        "alc" against "nn".
    n_neighbors : int, default=None
        The size of a design, at most 3,000, or 500 with `local_fit`. None means 112 for "tiles",
        which grow in gaps, 150 for "nn", and 50 for the greedy methods or with `local_fit`. With at
        least as many as there are sites, the GP is exact.
    n_candidates : int, default=None
        How many of the nearest rows the greedy methods choose from. None means five times
        `n_neighbors`, and at least 256.
    local_fit : {None, "length_scale", "noise", "both"}, default=None
        What to refit on each query's design, starting from the global fit. The local variance
        is then estimated too, unless `noise_variance` is given.
    local_anisotropy : bool or "auto", default="auto"
        Whether `local_fit` refits a length scale per column, or one factor for all. "auto"
        means per column if `kernel` is given with a length scale per column.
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
        Variance added to each training row, in the units of y squared. The default adds only the
        noise floor.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        Fits the hyperparameters. A callable is used as in ``GaussianProcessRegressor``. None
        keeps `kernel` as given or, without one, settles for a coarse scan.
    n_restarts_optimizer : int, default=0
        Extra searches from random starts.
    normalize_y : bool or "auto", default="auto"
        "auto" centres and scales each target, but takes and reports kernels and `alpha` in the
        units of y. With True they are in normalised units. With False the prior mean is zero.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows that are sampled for fitting and validation, and the restarts. None is a
        fixed seed, so a refit gives the same model.
    n_jobs : int, default=None
        Threads for fitting and prediction. None means 1, and -1 all cores. Results are the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    kernel_ : kernel
        The first target's leading kernel.
    kernels_ : list of list of kernel
        For each target, the kernels that are blended, the leading one first.
    method_ : {"tiles", "nn", "alc", "mspe", "all"}
        The first target's design. "all" means the exact GP.
    n_neighbors_ : int
        The size of that design.
    structure_ : list of str
        What `structure` has found, in words. The kernels describe what the effects leave.
    directions_ : ndarray of shape (n_axes, n_kernel_columns) or None
        The first target's rotated axes as unit rows, from the one along which y changes fastest.
        None unless a table of more than three columns was rotated.
    target_correlation_ : ndarray of shape (n_targets, n_targets)
        The correlations between the targets. Those that the fit has not linked are 0.
    noise_level_ : float or ndarray of shape (n_targets,)
        The leading kernel's noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance that a training row is given, in the units of y squared: 1e-12
        of the kernel's variance.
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
    X_train_ : ndarray of shape (n_samples, n_features)
        The training inputs.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets, normalised if `normalize_y`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    .. [1] R. B. Gramacy and D. W. Apley (2015). Local Gaussian process approximation for large
       computer experiments. Journal of Computational and Graphical Statistics 24(2).

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import LocalApproxGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((5000, 2))
    >>> y = np.sin(6 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 5000)
    >>> mean, std = LocalApproxGPRegressor().fit(X, y).predict([[0.25, 0.5]], return_std=True)
    >>> print(f"{mean[0]:.1f} +- {std[0]:.1f}")
    1.5 +- 0.1
    """

    _learned_type = Learned
    _learned: list[Learned]
    _posteriors: list[LocalPosterior]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        method: str = "auto",
        n_neighbors: int | None = None,
        n_candidates: int | None = None,
        local_fit: str | None = None,
        local_anisotropy: bool | str = "auto",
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
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.method = method
        self.n_neighbors = n_neighbors
        self.n_candidates = n_candidates
        self.local_fit = local_fit
        self.local_anisotropy = local_anisotropy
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
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("method", self.method, ("auto", "tiles", "nn", "alc", "mspe"))
        check_option("local_fit", self.local_fit, (None, "length_scale", "noise", "both"))
        check_option("local_anisotropy", self.local_anisotropy, ("auto", True, False))
        if self.noise_level is not None and self.local_fit in ("noise", "both"):
            raise ValueError(f"local_fit={self.local_fit!r} refits what noise_level has fixed.")
        check_count("n_neighbors", self.n_neighbors, 1, allow_none=True)
        least = 1 if self.method in ("nn", "tiles") else self.n_neighbors or 1
        check_count("n_candidates", self.n_candidates, least, allow_none=True)

    def _averages_few_rows(self) -> bool:
        is_exact = all(learned.design.method == "all" for learned in self._learned)
        return super()._averages_few_rows() and is_exact

    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        if self._roles.spatial is None and (self.local_fit or self.method == "mspe"):
            raise ValueError('local_fit and method="mspe" need X to be a table of numbers.')
        refits_each_column = self.local_anisotropy
        if refits_each_column == "auto":
            refits_each_column = len(_length_scale(self.kernel)) > 1
        if self.likelihood != "normal":
            budget = FOR_WEAK_ROWS.scaled(_FINAL_BUDGET_FACTOR)
        elif self.kernel is None:
            budget = THOROUGH._replace(tilt=GAP_TILT)
        else:
            budget = THOROUGH.exact_up_to(min(self.n_neighbors or 0, _MAX_EXACT_LIKELIHOOD))
        kernel = self._starting_kernel(groups[0].rows.points)
        is_left_open = (self.method, self.n_neighbors, self.n_candidates) == ("auto", None, None)
        fits = []
        for group in groups:
            designs = partial(
                eligible_designs,
                self.method,
                self.n_neighbors,
                self.n_candidates,
                int(group.site_labels.max()) + 1,
                bool(self.local_fit),
                len(groups),
            )
            fitter = LocalFitter(
                kernel,
                designs(suits_tiles(group.rows.points)),
                designs(False) if self.method == "auto" else None,
                is_left_open and not self.local_fit and self.likelihood == "normal",
                self.local_fit,
                bool(refits_each_column),
                self._trend_basis(group.rows),
                self._model_search(budget),
            )
            # The same random numbers for each target, so that none depends on the others.
            fits.append(fitter.fit(group, deepcopy(rng)))
        choices, converged = zip(*fits, strict=True)
        if self.kernel is not None and self.optimizer is not None:
            warn_unless_settled([one.learned.kernels[0] for one in choices], all(converged))
        return list(choices)

    @staticmethod
    def _condition(data: TrainingData, learned: Learned, runner: Runner) -> LocalPosterior:
        return posterior_of(learned, _field(data, learned))

    def _adapt(self, data: TrainingData, learned: Learned) -> Learned:
        field = _field(data, learned._replace(trend=Trend.none(data.n_targets)))
        return learned._replace(
            trend=field.trend(learned.kernels[0], learned.design, learned.basis, self._runner)
        )

    def _extend(
        self, data: TrainingData, learned: Learned, before: LocalPosterior
    ) -> tuple[Learned, LocalPosterior]:
        field = _field(data, learned)
        if learned.design.method == "all":
            learned = learned._replace(design=Design("all", len(field.sites), len(field.sites)))
        return learned, posterior_of(learned, field, before)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        records = [self._learned[self._locate(target)[0]] for target in range(data.n_targets)]
        kernels = [
            [self._target_kernel(kernel, target) for kernel in learned.kernels]
            for target, learned in enumerate(records)
        ]
        n_covariates = data.rows.covariates.shape[1]
        estimates = [Estimates.of_kriging(one, n_covariates) for one in self._posteriors]
        return self._noise_and_trend(estimates) | {
            "kernel_": kernels[0][0],
            "kernels_": kernels,
            "method_": records[0].design.method,
            "n_neighbors_": records[0].design.n_neighbors,
        }

    def _locate(self, target: int) -> tuple[int, int]:
        """Return a target's group, and its column in that group."""
        check_target(target, self._data.n_targets)
        return divmod(self._structure.series_of(target)[0], self._posteriors[0].n_targets)

    def local_neighbors(self, X: ArrayLike, target: int = 0) -> Indices:
        """Return the training rows that each query is predicted from.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        neighbors : ndarray of shape (n_samples, n_neighbors)
            Rows of `X_train_`, in the order in which they were chosen. Rows at one site are
            pooled into one neighbour, and the first of them stands for it. For tiles, these are the
            nearest sites in the design of the query's main tile.
        """
        points = self._rows(X).points
        group, _ = self._locate(target)
        posterior = self._posteriors[group]
        size = len(points) * posterior.design.n_neighbors
        check_output_size(f"The neighbours of {len(points):,} rows", size, "Ask for fewer rows.")
        site_rows = self._site_rows(group)
        tasks = [(points[part],) for part in batches(len(points), posterior.cost)]
        found = self._runner.stream(posterior.neighbors, tasks, "Searching")
        return np.concatenate([site_rows[sites] for sites in found])

    def predict_path(
        self, X: ArrayLike, n_neighbors: int = 100, include_noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Predict a path, or any set of nearby rows, from one design that they all share.

        The design is picked to lower their mean variance. The result is one exact GP's, under the
        leading kernel, so it is smooth along the path. Unlike in `predict`, a row's answer depends
        on the others, and there is no blend, no correction and no `local_fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            The rows of the path, in any order.
        n_neighbors : int, default=100
            The size of the design, at most 3,000. A longer path needs more.
        include_noise : bool, default=True
            Whether the covariance is that of new measurements, or of the noise-free function.

        Returns
        -------
        y_mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictive means.
        y_cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_targets)
            Their covariance. It is refused above 4 GiB.
        """
        check_count("n_neighbors", n_neighbors, 1, most=MAX_NEIGHBORS)
        points = self._rows(X).points
        size = len(points) ** 2 * self._data.n_targets
        check_output_size(f"The covariance of {len(points):,} rows", size, "Split the path.")
        # A twin with other posteriors passes them through the same effects, units and warp.
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        with self._blas_limit():
            posteriors = [path_posterior(one, points, n_neighbors) for one in self._posteriors]
        twin.__dict__.update(_posteriors=posteriors)
        mean, covariance = twin.predict(X, return_cov=True, include_noise=include_noise)
        return mean, covariance

    def path_neighbors(self, X: ArrayLike, n_neighbors: int = 100, target: int = 0) -> Indices:
        """Return the training rows that `predict_path` predicts from.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            The rows of the path.
        n_neighbors : int, default=100
            The size of the design, at most 3,000.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        neighbors : ndarray of shape (n_neighbors,)
            Rows of `X_train_`, or all sites if there are fewer. The first row of a site stands
            for it.
        """
        check_count("n_neighbors", n_neighbors, 1, most=MAX_NEIGHBORS)
        points = self._rows(X).points
        group, _ = self._locate(target)
        with self._blas_limit():
            sites = path_design(self._posteriors[group].leader, points, n_neighbors)
        return self._site_rows(group)[sites]

    def _site_rows(self, group: int) -> Indices:
        labels = self._posteriors[group].field.labels
        return self._rest.of_target(group).row_numbers[first_rows(labels)]

    def local_estimates(self, X: ArrayLike, target: int = 0) -> Bunch:
        """Return the hyperparameters that each query is predicted with.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        estimates : :class:`~sklearn.utils.Bunch`
            length_scale_factor : ndarray of shape (n_samples, n_kernel_columns)
                What `local_fit` multiplied every length scale in the kernel by.
            length_scale : ndarray of shape (n_samples, n_kernel_columns)
                The leading kernel's first length scale, times that factor.
            variance_factor : ndarray of shape (n_samples,)
                What the kernel's variance and noise were multiplied by.
            noise_level : ndarray of shape (n_samples,)
                The noise variance, in the units of y squared.
        """
        rows = self._rows(X)
        group, column = self._locate(target)
        posterior = self._posteriors[group]
        tasks = [(rows.take(part),) for part in batches(len(rows.points), posterior.cost)]
        factors, scales, noise = self._runner.concatenate(
            posterior.local_estimates, tasks, "Predicting"
        )
        noise = noise[:, column]
        if components := self._structure.learned.components:
            noise = (
                noise * components.loadings[group, target] ** 2 + components.rest_variances[target]
            )
        return Bunch(
            length_scale_factor=factors,
            length_scale=factors * _length_scale(self._learned[group].kernels[0]),
            variance_factor=scales[:, column],
            noise_level=self._noise_in_units(noise, target),
        )
