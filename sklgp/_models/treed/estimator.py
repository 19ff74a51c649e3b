"""The public face of the Bayesian treed Gaussian process."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.categories import Categories
from sklgp._data.training import TrainingData
from sklgp._estimator.regions import RegionRegressor
from sklgp._estimator.reporting import per_target
from sklgp._mcmc.mixture import Hedge, PartitionDraws, PartitionMixture
from sklgp._mcmc.region_chain import ChainRecord
from sklgp._mcmc.region_models import counted_rows, region_kernel
from sklgp._mcmc.region_setup import RegionSetup
from sklgp._mcmc.trees.rules import Routes
from sklgp._mcmc.trees.space import check_split_prior
from sklgp._mcmc.trees.tree_text import tree_text
from sklgp._mcmc.warm_start import WarmStart
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count

from .best_tree import central_rules, describe_tree, leaf_text, most_probable
from .forest import Forest
from .sampler import SUMMARIES
from .tree_setup import TreeSetup


class TreedGPRegressor(RegionRegressor):
    """Bayesian treed Gaussian process, for regimes, jumps and noise that changes.

    A tree cuts the inputs into boxes, each with its own linear trend, Gaussian process and noise
    [1]_. Reversible-jump Markov chains sample the trees, and predictions average over them.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        None lets each leaf be an RBF, a Matern 5/2 or an exponential kernel, with a length scale
        per column and noise.
        A given kernel is an ``RBF`` or a ``Matern`` on `gp_features`, optionally times a
        ``ConstantKernel`` and plus a ``WhiteKernel``, without which there is no noise. It sets
        the family and the start. Its length scale bounds, and its "fixed" values, hold in every
        leaf.
    leaf_model : {"gp_llm", "gp", "linear", "constant"}, default="gp_llm"
        "gp" is a linear trend plus a Gaussian process. In "gp_llm" any column, or the whole leaf,
        may drop to the trend alone. The last two take no `kernel`.
    max_depth : int, default=None
        The greatest depth of a leaf. 0 turns the tree off, and None leaves it to the prior.
    min_samples_leaf : int, default=None
        The fewest rows in a leaf. None means 3 more than the leaves' columns, and at least 8.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, at most 255 in each, which are split into subsets. "from_dtype" takes
        a data frame's categorical and text columns. In each draw, an unseen label follows a random
        row.
    split_features : array-like of int, str or bool, or slice, default=None
        The columns that the tree may split. None means all.
    gp_features : array-like of int, str or bool, or slice, default=None
        The columns of the leaves' trend and process, at most 100. None means all numeric ones.
    single_index : bool, default=False
        Whether a leaf's process sees only one weighted sum of the columns.
    noise_level : float, default=None
        Fixes the noise variance, in the units of y squared. 0 interpolates, as suits a
        deterministic simulator. None learns it in each leaf, unless `kernel` fixes it.
    split_prior : pair of floats, default=(0.5, 2.0)
        A node splits with prior probability ``split_prior[0] / (1 + depth) ** split_prior[1]``.
    leaf_priors : dict, default=None
        Replaces some of the priors on the leaves. "length_scale", "noise_ratio",
        "intercept_ratio", "trend_ratio" and "variance" take (median, spread between leaves, spread
        of their shared centre), with spreads on the log scale. "degrees" is the strength of the
        variance's prior, with a process and without. "linear" is the probability of a linear leaf.
        The guide gives the defaults.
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
    n_trees : int, default=48
        How many of all the draws, evenly spaced, are kept for prediction, whose time grows with it.
        If there are fewer draws, all are kept. At most 100,000 can be kept.
    n_temperatures : int, default=1
        Above 1, each chain is this many copies at rising temperatures, which exchange states.
        It is at most 100.
    max_temperature : float, default=4.0
        The hottest copy's likelihood is raised to the inverse of this.
    max_exact_samples : int, default=256
        Beyond this many rows, from 16 to 1,000, a leaf's likelihood is a Vecchia approximation.
        Beyond four times as many, a leaf predicts from each query's 100 nearest rows.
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
    tree_ : :class:`~sklearn.utils.Bunch`
        The first target's most probable tree, in the user's units. `node_count`, `n_leaves` and
        `max_depth` are numbers. The rest have a row per node, in preorder.

        children_left, children_right, feature : ndarray of int
            They are -1 at a leaf.
        threshold : ndarray of float
            Values up to it go left. It is NaN at a leaf and at a split of categories.
        left_categories : ndarray of object
            The labels that go left, or None. Unseen labels go to the child with more rows.
        depth, n_node_samples, value : ndarray
            The node's depth, its number of training rows, and their mean of y.
        intercept, coef, length_scale, nu, variance, noise_level : ndarray of float
            A leaf's model, and NaN at other nodes. `coef` and `length_scale` have a column per
            feature. A length scale is infinite outside the process; with `single_index` it is
            the inverse of a signed weight.
    trees_ : list of :class:`~sklearn.utils.Bunch`
        That tree for each target.
    kernel_ : kernel
        The kernel of the largest leaf of `tree_`, on `gp_features`.
    trace_ : dict of ndarray of shape (n_chains, n_draws) or (n_chains, n_draws, n_targets)
        "log_posterior", "log_likelihood", "n_leaves", "depth" and "noise_level", as ArviZ reads.
    r_hat_, ess_ : dict of float or of ndarray of shape (n_targets,)
        The rank-normalised split R-hat, and the bulk effective sample size, of each trace.
    acceptance_rates_ : dict of float or of ndarray of shape (n_targets,)
        For each kind of move, after the burn-in. It is NaN for one that was never tried.
    thin_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's rounds per draw.
    chain_weights_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's share of the predictions. It follows held-out density if they stay apart.
    linear_probability_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The probability that a column acts at most linearly in the leaf of a random training row.
        It is NaN for a column that the leaves do not model.
    split_probability_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The probability that the tree splits a column.
    noise_level_ : float or ndarray of shape (n_targets,)
        The posterior mean of the noise variance over the rows, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance in a typical leaf, in the same units: 1e-10 of its variance.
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
    .. [1] R. B. Gramacy and H. K. H. Lee (2008). Bayesian treed Gaussian process models with an
       application to computer modeling. Journal of the American Statistical Association 103(483).

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import TreedGPRegressor
    >>> X = np.linspace(0, 1, 100)[:, None]
    >>> y = np.where(X[:, 0] < 0.6, np.sin(12 * X[:, 0]), 3.0)
    >>> model = TreedGPRegressor().fit(X, y + np.random.default_rng(0).normal(0, 0.05, 100))
    >>> print(model.tree_.n_leaves, f"{model.tree_.threshold[0]:.2f}")
    2 0.60
    """

    _expands_categories = False
    _kept_name = "n_trees"
    _n_traced = len(SUMMARIES)
    _learned_type = Forest
    _learned: list[Forest]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        leaf_model: str = "gp_llm",
        max_depth: int | None = None,
        min_samples_leaf: int | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        split_features: ArrayLike | slice | None = None,
        gp_features: ArrayLike | slice | None = None,
        single_index: bool = False,
        noise_level: float | None = None,
        split_prior: tuple[float, float] = (0.5, 2.0),
        leaf_priors: Mapping[str, Any] | None = None,
        n_chains: int = 4,
        n_burn: int = 40,
        n_draws: int = 100,
        thin: int | None = None,
        n_trees: int = 48,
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
        self.leaf_model = leaf_model
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.split_features = split_features
        self.gp_features = gp_features
        self.single_index = single_index
        self.noise_level = noise_level
        self.split_prior = split_prior
        self.leaf_priors = leaf_priors
        self.n_chains = n_chains
        self.n_burn = n_burn
        self.n_draws = n_draws
        self.thin = thin
        self.n_trees = n_trees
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
        check_count("max_depth", self.max_depth, 0, allow_none=True)

    @property
    def _categories(self) -> Categories:
        return self._roles.categories or [None] * self.n_features_in_

    def _gp_columns(self) -> Indices:
        columns = super()._gp_columns()
        numeric = columns[~np.isin(columns, self._categorical)]
        if self.gp_features is not None and len(numeric) < len(columns):
            raise ValueError("gp_features holds a categorical column, which can only be split.")
        return numeric

    def _partition_setup(self, regions: RegionSetup, rng: np.random.Generator) -> TreeSetup:
        return TreeSetup(
            regions,
            self._columns("split_features"),
            self._categories,
            check_split_prior(self.split_prior),
            self.max_depth,
            rng,
        )

    def _gather(
        self,
        target: int,
        data: TrainingData,
        setup: TreeSetup,
        chains: list[ChainRecord],
        warm_start: WarmStart,
        hedge: Hedge | None,
    ) -> tuple[Forest, dict[str, Any]]:
        units = setup.regions.units
        kept = [draw for chain in chains for draw in chain.kept]
        trees = setup.described(kept)
        rules, leaves = trees[most_probable(trees, np.array([one.log_posterior for one in kept]))]
        table, y = counted_rows(data)
        rules = central_rules(rules, table)
        scaling = (self._scaling.offset[target], self._scaling.scale[target])
        tree = describe_tree(rules, leaves, units, table, y, scaling, self._categories)
        largest = int(tree.n_node_samples[rules.left < 0].argmax())
        return Forest(trees, units, self._solvers, rules, warm_start, hedge), {
            "tree_": tree,
            "kernel_": region_kernel(leaves, largest, units, table.shape[1], self._gp_columns()),
            "split_probability_": setup.split_probability(chains),
        }

    def _report_partitions(self, found: list[dict[str, Any]]) -> None:
        self.trees_: list[Bunch] = [one["tree_"] for one in found]
        self.tree_ = self.trees_[0]
        self.split_probability_ = per_target(np.array([one["split_probability_"] for one in found]))

    @staticmethod
    def _condition(data: TrainingData, learned: Forest, runner: Runner) -> PartitionMixture:
        rules, regions = zip(*learned.trees, strict=True)
        draws = PartitionDraws(Routes.of(rules), regions, learned.hedge)
        return PartitionMixture.condition(data, draws, learned.units, learned.solvers)

    def apply(self, X: ArrayLike, target: int = 0) -> Indices:
        """Return the leaf of the most probable tree that each row falls in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node numbers in `tree_`, or in ``trees_[target]``.
        """
        self._check_target(target)
        return self._learned[target].best_rules.apply(self._rows(X).points)

    def export_text(
        self, feature_names: Sequence[str] | None = None, digits: int = 4, target: int = 0
    ) -> str:
        """Return the most probable tree as text, with a line on each leaf's model.

        Parameters
        ----------
        feature_names : sequence of str, default=None
            A name per column. None means those that X had, or else x0, x1 and so on.
        digits : int, default=4
            Significant digits of the numbers. Thresholds get more if they need them.
        target : int, default=0
            The column of y to describe.

        Returns
        -------
        text : str
            The rules, indented by depth.
        """
        self._check_target(target)
        check_count("digits", digits, 1)
        numbered = [f"x{column}" for column in range(self.n_features_in_)]
        known = getattr(self, "feature_names_in_", numbered)
        names = [str(name) for name in (known if feature_names is None else feature_names)]
        if len(names) != len(known):
            raise ValueError(f"feature_names needs {len(known)} names, got {len(names)}.")
        tree = self.trees_[target]
        table = self._posteriors[target].source.table
        return tree_text(tree, names, digits, table, partial(leaf_text, tree, names, digits))
