"""The public face of the spatial product partition model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Seed
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.blending import BlendedRegressor
from sklgp._estimator.reporting import per_target
from sklgp._fitting.plain_kriging import LearnedStationary
from sklgp._mcmc.consensus import counterparts
from sklgp._utils.parallel import batches
from sklgp._utils.validation import check_above, check_count, check_option

from .chain import run_chain
from .cluster_setup import ClusterSetup
from .posterior import ClusterPosterior
from .problem import COHESIONS
from .sampler import MOVES, SUMMARIES
from .summary import clusters_text, describe_clusters, typical_labels
from .view import ClusterDraws, ClusterOptions, ClusterView

# Each move of a row factorises a matrix of its places' columns, and one of its terms.
_MAX_COLUMNS = 50
# Two of the cohesions visit every other row for each row.
_MAX_ROWS_FOR_DISTANCES = 5000


class ProductPartitionRegressor(BlendedRegressor):
    """Clusters that may overlap in space, each with its own mean, slopes and noise.

    Rows that lie close together are likely to share a cluster, but need not [1]_. So where groups
    mingle, a prediction has several modes. Markov chains sample the partitions.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        That of the stationary process that the clusters are blended with. None chooses one.
    cohesion : {"auxiliary", "double_dipper", "centroid", "diameter"}, default="auxiliary"
        What holds a cluster together. With the first two, its places are a normal cloud, and the
        second allows more and smaller clouds. "centroid" penalises their distances from its middle,
        and "diameter" lets no two lie more than 1.5 standard deviations apart. Those two take at
        most 5,000 rows.
    concentration : float, default=1.0
        Higher values favour more clusters. There are at most 512.
    cohesion_scale : float, default=1.0
        The cohesion's unit of distance, in standard deviations of each spatial column. Lower values
        favour more compact clusters.
    joint : bool, default=False
        Whether a row's covariates also say which cluster it is in. They are then a normal cloud
        within each cluster.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that give a row's place, at most 50. None means all. Each cluster has its own
        slopes on the others, of which there may also be 50.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the first two spatial columns as longitude and latitude in degrees.
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial in the spatial columns, of which each cluster has its own.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels. "from_dtype" takes a data frame's categorical and text columns.
    noise_level : float, default=None
        Fixes the noise variance, in the units of y squared. None learns it in each cluster.
    stationary_weight : "auto" or float, default="auto"
        The share of the predictions that comes from one stationary process, from 0 to 1. "auto"
        takes what rows that are left out prefer. 0 gives the published model alone.
    n_chains : int, default=4
        The number of independent chains, at most 1,000.
    n_burn : int, default=50
        The draws that each chain discards first, from 0 to 1,000,000.
    n_draws : int, default=100
        The draws that each chain then records in `trace_`, at most 1,000,000. A trace that would
        exhaust memory is refused.
    thin : int, default=1
        Sweeps over the rows per draw, at most 1,000,000.
    n_kept : int, default=24
        How many of all the draws, evenly spaced, are kept for prediction, whose time grows with it.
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
        Fits the stationary process, as in ``GaussianProcessRegressor``.
    n_restarts_optimizer : int, default=0
        Extra searches for that.
    normalize_y : bool or "auto", default="auto"
        "auto" centres and scales each target, but takes and reports kernels and `alpha` in the
        units of y. With True they are in normalised units. With False the prior mean is zero.
    copy_X_train : bool, default=True
        Whether `X_train_` is a copy, or may be the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the chains. None is a fixed seed, so a refit gives the same model.
    n_jobs : int, default=None
        Threads for the chains and for prediction. None means 1, and -1 all cores. Results are
        the same.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,) or (n_targets, n_samples)
        Each training row's cluster in the most typical draw, or -1 if the row was set aside.
    clusters_ : :class:`~sklearn.utils.Bunch`, or a list of them for several targets
        Those clusters, the largest first. `n_clusters` is their number, and `features` lists the
        spatial columns. The rest have a row for each cluster.

        n_samples : ndarray of int
            Its number of rows.
        center, covariance : ndarray
            The mean and the covariance of their spatial columns, which give an ellipse. A column
            of labels counts by their numbers.
        intercept, coef, coef_std, noise_level : ndarray
            Its regression on the covariates, with standard errors, and its noise variance.
        certainty : ndarray
            The probability that two of its rows share a cluster.
    loo_gain_ : float or ndarray of shape (n_targets,)
        By how much the clusters raise a left-out row's log density, on average, over one
        regression for all the rows. Near 0, they explain nothing.
    stationary_weight_ : float or ndarray of shape (n_targets,)
        The stationary process's share of the predictions.
    kernel_ : kernel
        Its fitted kernel, for the first target.
    intercept_, coef_, coef_std_ : float or ndarray
        The mean over the rows of the intercept and of the covariates' slopes, and the standard
        errors of those slopes. Several targets add a first axis.
    trace_ : dict of ndarray of shape (n_chains, n_draws) or (n_chains, n_draws, n_targets)
        "log_posterior", "log_likelihood", "noise_level" and "n_clusters", as ArviZ reads.
    r_hat_, ess_ : dict of float or of ndarray of shape (n_targets,)
        The rank-normalised split R-hat, and the bulk effective sample size, of each trace.
    acceptance_rates_ : dict of float or of ndarray of shape (n_targets,)
        For each kind of move, after the burn-in. It is NaN for one that was never tried.
    thin_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's sweeps per draw.
    noise_level_ : float or ndarray of shape (n_targets,)
        The posterior mean of the noise variance over the rows, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance, in the same units.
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
    categories_ : list of ndarray or None
        Each column's labels, or None if it is numeric.
    known_noise_ : float or ndarray of shape (n_targets,)
        The median over the rows of `alpha` plus `noise_variance`, in the units of y squared.
    X_train_ : ndarray of shape (n_samples, n_features)
        The training inputs. With categorical columns it is a copy that holds objects.
    y_train_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The training targets, normalised if `normalize_y`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    .. [1] G. L. Page and F. A. Quintana (2016). Spatial product partition models. Bayesian
       Analysis 11(1).

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import ProductPartitionRegressor
    >>> rng = np.random.default_rng(0)
    >>> group = rng.integers(2, size=200)
    >>> X = np.column_stack([rng.normal(group, 1), rng.normal(size=200)])
    >>> y = np.where(group, 5 - X[:, 1], 2 * X[:, 1] - 5) + rng.normal(0, 0.1, 200)
    >>> model = ProductPartitionRegressor(spatial_features=[0]).fit(X, y)
    >>> print(model.clusters_.n_samples, model.clusters_.coef.ravel().round(1))
    [111  89] [-1.  2.]
    """

    # Groups that mingle have no one surface for a peak to stand on.
    structure = None
    _has_regimes = True
    _run_chain = run_chain
    _summary_names = SUMMARIES
    _move_names = MOVES
    _kept_name = "n_kept"
    _learned_type = ClusterDraws
    _learned: list[ClusterDraws]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        cohesion: str = "auxiliary",
        concentration: float = 1.0,
        cohesion_scale: float = 1.0,
        joint: bool = False,
        spatial_features: ArrayLike | slice | None = None,
        coordinates: str = "cartesian",
        trend: str | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        noise_level: float | None = None,
        stationary_weight: float | str = "auto",
        n_chains: int = 4,
        n_burn: int = 50,
        n_draws: int = 100,
        thin: int = 1,
        n_kept: int = 24,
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
        self.cohesion = cohesion
        self.concentration = concentration
        self.cohesion_scale = cohesion_scale
        self.joint = joint
        self.spatial_features = spatial_features
        self.coordinates = coordinates
        self.trend = trend
        self.categorical_features = categorical_features
        self.noise_level = noise_level
        self.stationary_weight = stationary_weight
        self.n_chains = n_chains
        self.n_burn = n_burn
        self.n_draws = n_draws
        self.thin = thin
        self.n_kept = n_kept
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
        check_option("cohesion", self.cohesion, COHESIONS)
        check_option("joint", self.joint, (True, False))
        check_above("concentration", self.concentration, 0)
        check_above("cohesion_scale", self.cohesion_scale, 1e-6)

    def _basis(self, data: TrainingData) -> TrendBasis:
        return TrendBasis.from_rows(data.rows, self.trend or "constant")

    def _check_points(self, data: TrainingData) -> None:
        super()._check_points(data)
        n_rows, n_columns = data.rows.points.shape
        n_slopes = len(self._basis(data).terms) - 1
        if max(n_columns, n_slopes) > _MAX_COLUMNS:
            raise ValueError(
                f"The clusters would have {n_columns:,} spatial columns and {n_slopes:,} slopes, "
                f"and the limit is {_MAX_COLUMNS} of each. See spatial_features and trend."
            )
        if self.cohesion in COHESIONS[:2] and n_rows > _MAX_ROWS_FOR_DISTANCES:
            raise ValueError(
                f"cohesion={self.cohesion!r} compares all pairs of rows, and its limit is "
                f'{_MAX_ROWS_FOR_DISTANCES:,}. Use "auxiliary" for {n_rows:,}.'
            )

    def _set_up(
        self, data: TrainingData, stationary: LearnedStationary, rng: np.random.Generator
    ) -> ClusterSetup:
        options = ClusterOptions(
            self.cohesion,
            float(self.concentration),
            float(self.cohesion_scale),
            bool(self.joint),
            self.noise_level is None,
        )
        return ClusterSetup(data, ClusterView.of(data, self._basis(data), options), rng)

    @staticmethod
    def _condition_own(data: TrainingData, learned: ClusterDraws) -> ClusterPosterior:
        return ClusterPosterior.condition(data, learned)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        places = self._roles.encode(self.X_train_)[:, self._roles.spatial]
        labels = []
        clusters = []
        for target, (group, learned) in enumerate(zip(self._groups(), self._learned, strict=True)):
            posterior = self._posteriors[target].own
            typical = typical_labels(posterior, learned.typical)
            own = np.full(len(group.targets), -1)
            own[~group.is_wild[:, 0]] = typical
            labels.append(group.per_sample(own, masked=-1))
            scaling = TargetScaling(*(part[[target]] for part in self._scaling))
            n_covariates = data.rows.covariates.shape[1]
            described = describe_clusters(
                posterior, typical, labels[-1], places, data.on_sphere, n_covariates, scaling
            )
            described.features = self._roles.spatial
            described.noise_level += self._fixed_noise or 0.0
            clusters.append(described)
        return super()._describe(data) | {
            "labels_": per_target(np.array(labels)),
            "clusters_": per_target(clusters),
            "loo_gain_": per_target(np.array([learned.gain for learned in self._learned])),
        }

    def predict_membership(self, X: ArrayLike, target: int = 0) -> Floats:
        """Return the probability that a new measurement at each row comes from each of `clusters_`.

        A cluster of another draw counts toward those with which it shares training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_clusters)
            What a row's sum lacks of 1 is the chance of a cluster that no training row is in.
        """
        self._check_target(target)
        rows = self._rows(X)
        posterior = self._posteriors[target].own
        typical = typical_labels(posterior, self._learned[target].typical)
        shares = [counterparts(typical, draw.labels) for draw in posterior.draws]
        out = np.zeros((len(rows.points), typical.max() + 1))
        for part in batches(len(out), posterior.cost):
            own = rows.take(part)
            features = posterior.view.features(own, posterior.view.terms(own))
            for draw, share in enumerate(shares):
                out[part] += posterior.chances(draw, features)[:-1].T @ share / len(shares)
        return out

    def export_text(self, digits: int = 3, target: int = 0) -> str:
        """Return `clusters_` as text: where each lies, its line and noise, and how sure it is.

        Parameters
        ----------
        digits : int, default=3
            Significant digits of the numbers. Places get more if they need them.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        text : str
            A few lines for each cluster. A number after +/- is a standard deviation.
        """
        self._check_target(target)
        check_count("digits", digits, 1)
        clusters = self.clusters_[target] if isinstance(self.clusters_, list) else self.clusters_
        names = np.array(self._names_of_x(), dtype=object)[self._roles.spatial]
        return clusters_text(clusters, list(names), list(self.coef_names_), digits)
