"""The public face of the Voronoi Gaussian process."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.training import TrainingData
from sklgp._estimator.regions import RegionRegressor
from sklgp._estimator.reporting import per_target
from sklgp._mcmc.consensus import counterparts, group_certainty, largest_first, most_typical
from sklgp._mcmc.mixture import Hedge, PartitionDraws, PartitionMixture
from sklgp._mcmc.region_chain import ChainRecord
from sklgp._mcmc.region_models import counted_rows, region_kernel, region_models
from sklgp._mcmc.region_setup import RegionSetup
from sklgp._mcmc.warm_start import WarmStart
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.validation import check_above, check_option

from .cell_setup import CellSetup
from .sampler import SUMMARIES
from .tessellations import CellPosterior, Tessellations

# The multiply-adds that finding one row's region under one draw is worth.
_LABEL_COST = 200
# The fewest training rows that can surround a point of a plane.
_N_AROUND = 3


class VoronoiGPRegressor(RegionRegressor):
    """Gaussian processes in regions whose borders may be slanted or curved.

    Each point belongs to the cell of its nearest centre [1]_, and cells join into regions [2]_.
    A region has its own linear trend, Gaussian process and noise, as a leaf of
    `TreedGPRegressor` does. Markov chains sample the cells, and predictions average over them.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        None lets each region be an RBF, a Matern 5/2 or an exponential kernel, with a length scale
        per column and noise.
        A given kernel is an ``RBF`` or a ``Matern`` on `gp_features`, optionally times a
        ``ConstantKernel`` and plus a ``WhiteKernel``, without which there is no noise. It sets
        the family and the start. Its length scale bounds, and its "fixed" values, hold in every
        region.
    join_cells : bool, default=True
        Whether several cells may form one region, so that a curved border does not break up the
        rows on either side. With False each cell is a region.
    mean_cells : float, default=11
        The prior mean of the number of cells, above 1. There are at most 256, in at most 64
        regions.
    concentration : float, default=0.5
        How readily a cell opens a region of its own, under the prior.
    leaf_model : {"gp_llm", "gp", "linear", "constant"}, default="gp_llm"
        "gp" is a linear trend plus a Gaussian process. In "gp_llm" any column, or the whole region,
        may drop to the trend alone. The last two take no `kernel`.
    min_samples_leaf : int, default=None
        The fewest rows in a region. None means 3 more than the regions' columns, and at least 8.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels. Each label becomes a column of its own, for the cells and the regions.
    split_features : array-like of int, str or bool, or slice, default=None
        The columns in which the cells lie, each scaled by its range. None means all.
    gp_features : array-like of int, str or bool, or slice, default=None
        The columns of the regions' trend and process, at most 100. None means all.
    noise_level : float, default=None
        Fixes the noise variance, in the units of y squared. 0 interpolates, as suits a
        deterministic simulator. None learns it in each region, unless `kernel` fixes it.
    leaf_priors : dict, default=None
        Replaces some of the priors on the regions, as in `TreedGPRegressor`.
    n_chains : int, default=4
        The number of independent chains, at most 1,000.
    n_burn : int, default=40
        The draws that each chain discards first, from 0 to 1,000,000.
    n_draws : int, default=100
        The draws that each chain then records in `trace_`, at most 1,000,000. A trace that would
        exhaust memory is refused.
    thin : int, default=None
        Rounds of moves per draw, at most 1,000,000. None lets the burn-in choose from 1 to 30: the
        cheaper the rounds, the more of them. Chains that then disagree are run on.
    n_kept : int, default=48
        How many of all the draws, evenly spaced, are kept for prediction, whose time grows with it.
        If there are fewer draws, all are kept. At most 100,000 can be kept.
    n_temperatures : int, default=1
        Above 1, each chain is this many copies at rising temperatures, which exchange states.
        It is at most 100.
    max_temperature : float, default=4.0
        The hottest copy's likelihood is raised to the inverse of this.
    max_exact_samples : int, default=256
        Beyond this many rows, from 16 to 1,000, a region's likelihood is a Vecchia approximation.
        Beyond four times as many, a region predicts from each query's 100 nearest rows.
    warm_start : bool, default=False
        Whether `fit` continues the last fit's chains, on the same rows or on others. It burns in
        `n_burn` draws again, and the new draws replace the old.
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
        Fits the one Gaussian process that the chains start from, as in
        ``GaussianProcessRegressor``. None starts from `kernel` as given.
    n_restarts_optimizer : int, default=0
        Extra searches for that start.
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
    centers_ : ndarray of shape (n_cells, n_columns), or a list of them for several targets
        The centres of the most typical draw's cells, in the units of X. Distances to them are
        measured with each column scaled by its range. It is NaN in the columns that cells ignore.
        Here and below, a column of labels counts as one column for each label.
    regions_ : :class:`~sklearn.utils.Bunch`, or a list of them for several targets
        That draw's regions, the largest first. `n_regions` is their number, and `labels` has the
        region of each centre. The rest have a row per region.

        n_samples, value : ndarray
            Its number of training rows, and their mean of y.
        certainty : ndarray
            The probability that two of those rows share a region.
        intercept, coef, length_scale, nu, variance, noise_level : ndarray
            Its model. A length scale is infinite outside the process.
    kernel_ : kernel
        The kernel of the first target's largest region, on `gp_features`.
    trace_ : dict of ndarray of shape (n_chains, n_draws) or (n_chains, n_draws, n_targets)
        "log_posterior", "log_likelihood", "noise_level", "n_regions" and "n_cells", as ArviZ reads.
    r_hat_, ess_ : dict of float or of ndarray of shape (n_targets,)
        The rank-normalised split R-hat, and the bulk effective sample size, of each trace.
    acceptance_rates_ : dict of float or of ndarray of shape (n_targets,)
        For each kind of move, after the burn-in. It is NaN for one that was never tried.
    thin_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's rounds per draw.
    chain_weights_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's share of the predictions. It follows held-out density if they stay apart.
    linear_probability_ : ndarray of shape (n_columns,) or (n_targets, n_columns)
        The probability that a column acts at most linearly in the region of a random training row.
        It is NaN for a column that the regions do not model.
    noise_level_ : float or ndarray of shape (n_targets,)
        The posterior mean of the noise variance over the rows, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance in a typical region, in the same units: 1e-10 of its variance.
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
    .. [1] H.-M. Kim, B. K. Mallick and C. C. Holmes (2005). Analyzing nonstationary spatial data
       using piecewise Gaussian processes. Journal of the American Statistical Association 100(470).
    .. [2] C. A. Pope and others (2021). Gaussian process modeling of heterogeneity and
       discontinuities using Voronoi tessellations. Technometrics 63(1).

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import VoronoiGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((150, 2))
    >>> y = X[:, 0] + 3 * (X[:, 1] > X[:, 0]) + rng.normal(0, 0.05, 150)
    >>> model = VoronoiGPRegressor().fit(X, y)
    >>> print(model.regions_.n_regions, model.predict([[0.4, 0.6], [0.6, 0.4]]).round(1))
    2 [3.4 0.6]
    """

    _kept_name = "n_kept"
    _n_traced = len(SUMMARIES)
    _learned_type = CellPosterior
    _learned: list[CellPosterior]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        join_cells: bool = True,
        mean_cells: float = 11,
        concentration: float = 0.5,
        leaf_model: str = "gp_llm",
        min_samples_leaf: int | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        split_features: ArrayLike | slice | None = None,
        gp_features: ArrayLike | slice | None = None,
        noise_level: float | None = None,
        leaf_priors: Mapping[str, Any] | None = None,
        n_chains: int = 4,
        n_burn: int = 40,
        n_draws: int = 100,
        thin: int | None = None,
        n_kept: int = 48,
        n_temperatures: int = 1,
        max_temperature: float = 4.0,
        max_exact_samples: int = 256,
        warm_start: bool = False,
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
        self.join_cells = join_cells
        self.mean_cells = mean_cells
        self.concentration = concentration
        self.leaf_model = leaf_model
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.split_features = split_features
        self.gp_features = gp_features
        self.noise_level = noise_level
        self.leaf_priors = leaf_priors
        self.n_chains = n_chains
        self.n_burn = n_burn
        self.n_draws = n_draws
        self.thin = thin
        self.n_kept = n_kept
        self.n_temperatures = n_temperatures
        self.max_temperature = max_temperature
        self.max_exact_samples = max_exact_samples
        self.warm_start = warm_start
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
        check_option("join_cells", self.join_cells, (True, False))
        check_above("mean_cells", self.mean_cells, 1)
        check_above("concentration", self.concentration, 0)

    def _signature(self, n_targets: int) -> dict[str, Any]:
        return super()._signature(n_targets) | {"join_cells": bool(self.join_cells)}

    def _partition_setup(self, regions: RegionSetup, rng: np.random.Generator) -> CellSetup:
        return CellSetup(
            regions,
            self._columns("split_features"),
            bool(self.join_cells),
            float(self.mean_cells),
            float(self.concentration),
            rng,
        )

    def _gather(
        self,
        target: int,
        data: TrainingData,
        setup: CellSetup,
        chains: list[ChainRecord],
        warm_start: WarmStart,
        hedge: Hedge | None,
    ) -> tuple[CellPosterior, dict[str, Any]]:
        units = setup.regions.units
        draws = setup.described([draw for chain in chains for draw in chain.kept])
        table, y = counted_rows(data)
        labels = setup.joined([cells for cells, _ in draws]).labels(table)
        typical = most_typical(labels)
        cells, regions = draws[typical]
        ranks = largest_first(labels[typical])
        order = np.argsort(ranks)
        best = cells._replace(labels=ranks[cells.labels])
        own = ranks[labels[typical]]

        offset, scale = self._scaling.offset[target], self._scaling.scale[target]
        models = region_models(regions, units, table.shape[1], (offset, scale))
        centers = np.full((len(cells.sites), table.shape[1]), np.nan)
        centers[:, setup.frame.columns] = setup.frame.restore(cells.sites)
        kernel = region_kernel(regions, order[0], units, table.shape[1], self._gp_columns())
        described = Bunch(
            n_regions=len(order),
            labels=best.labels,
            n_samples=np.bincount(own),
            value=offset + scale * np.bincount(own, y) / np.bincount(own),
            certainty=group_certainty(own, labels),
            **{name: values[order] for name, values in models.items()},
        )
        posterior = CellPosterior(draws, setup.frame, units, self._solvers, best, warm_start, hedge)
        return posterior, {"centers_": centers, "regions_": described, "kernel_": kernel}

    def _report_partitions(self, found: list[dict[str, Any]]) -> None:
        self.centers_ = per_target([one["centers_"] for one in found])
        self.regions_ = per_target([one["regions_"] for one in found])

    @staticmethod
    def _condition(data: TrainingData, learned: CellPosterior, runner: Runner) -> PartitionMixture:
        cells, regions = zip(*learned.draws, strict=True)
        draws = PartitionDraws(Tessellations(learned.frame, cells), regions, learned.hedge)
        return PartitionMixture.condition(data, draws, learned.units, learned.solvers)

    def apply(self, X: ArrayLike, target: int = 0) -> Indices:
        """Return the region of the most typical draw that each row falls in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        regions : ndarray of shape (n_samples,)
            Row numbers in `regions_`.
        """
        self._check_target(target)
        learned = self._learned[target]
        return Tessellations(learned.frame, [learned.best]).labels(self._rows(X).points)[0]

    def predict_membership(self, X: ArrayLike, target: int = 0) -> Floats:
        """Return the probability that each row lies in each of `regions_`.

        A region of another draw counts toward those with which it shares training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_regions)
            Each row sums to 1.
        """
        self._check_target(target)
        table = self._rows(X).points
        learned = self._learned[target]
        source = self._posteriors[target].source
        (typical,) = Tessellations(learned.frame, [learned.best]).labels(source.table)
        weights = source.draws.weights
        shares = [counterparts(typical, one) for one in source.labels(source.table)]
        out = np.zeros((len(table), typical.max() + 1))
        for part in batches(len(table), _LABEL_COST * len(weights)):
            for weight, share, own in zip(weights, shares, source.labels(table[part]), strict=True):
                out[part] += weight * share[own]
        return out

    def boundary_probability(self, X: ArrayLike, target: int = 0) -> Floats:
        """Return the probability that a border passes close to each row.

        It is the share of the draws in which the row and its three nearest training rows do not all
        lie in one region. So "close" follows the spacing of the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        probabilities : ndarray of shape (n_samples,)
            From 0 to 1.
        """
        self._check_target(target)
        table = self._rows(X).points
        frame = self._learned[target].frame
        source = self._posteriors[target].source
        training = source.labels(source.table)
        tree = KDTree(frame(source.table))
        out = np.empty(len(table))
        for part in batches(len(table), _LABEL_COST * len(training)):
            nearest = tree.query(frame(table[part]), min(_N_AROUND, len(source.table)))
            differs = training[:, nearest] != source.labels(table[part])[..., None]
            out[part] = source.draws.weights @ differs.any(axis=2)
        return np.minimum(out, 1)
