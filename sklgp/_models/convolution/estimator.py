"""The public face of the treed process convolution."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.training import TrainingData
from sklgp._estimator.blending import BlendedRegressor
from sklgp._fitting.plain_kriging import LearnedStationary
from sklgp._mcmc.region_models import counted_rows
from sklgp._mcmc.trees.space import check_split_prior
from sklgp._utils.validation import check_count

from .chain import run_chain
from .knot_setup import KnotSetup
from .layout import KnotDraws, Layout
from .posterior import KnotPosterior
from .sampler import MOVES, SUMMARIES
from .summary import describe_tree, knots_text, rules_on_points


class TreedConvolutionRegressor(BlendedRegressor):
    """A smooth surface from very many noisy rows, with fine detail only where it is needed.

    The surface is a sum of bumps on lattices of several spacings. A tree divides their knots, and
    each leaf has its own variance for each spacing [1]_. Bumps reach across the cuts, so the
    surface has no steps. Markov chains sample the trees, at a cost that the rows do not raise.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        That of the stationary process that the bumps are blended with. None chooses one. Its length
        scales also set the lattices' proportions.
    n_levels : int, default=None
        The number of lattices. Level l has 2 ** l cells along its longest side. None allows the
        finest 20 cells for each root of the number of sites. It can have at most 16,384, or 4,096
        in three columns.
    max_depth : int, default=None
        The greatest depth of a leaf. 0 turns the tree off, and None leaves it to the prior.
    split_prior : pair of floats, default=(0.5, 2.0)
        A node splits with prior probability ``split_prior[0] / (1 + depth) ** split_prior[1]``.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns of the surface. None means all. The others are linear covariates. Of more than
        three, the lattices take those along which y changes most.
    trend : {None, "constant", "linear", "quadratic"}, default=None
        A polynomial in the spatial columns, which is added to the surface.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels. "from_dtype" takes a data frame's categorical and text columns.
    noise_level : float, default=None
        Fixes the noise variance, in the units of y squared. None learns it.
    stationary_weight : "auto" or float, default="auto"
        The share of the predictions that comes from one stationary process, from 0 to 1. "auto"
        takes what rows that are left out prefer. 0 gives the bumps alone.
    n_chains : int, default=4
        The number of independent chains, at most 1,000.
    n_burn : int, default=50
        The draws that each chain discards first, from 0 to 1,000,000.
    n_draws : int, default=100
        The draws that each chain then records in `trace_`, at most 1,000,000. A trace that would
        exhaust memory is refused.
    thin : int, default=None
        Moves per draw, at most 1,000,000. None lets the burn-in choose from 1 to 100: the cheaper
        the moves, the more of them.
    n_trees : int, default=12
        How many of all the draws, evenly spaced, are kept for prediction.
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
    tree_ : :class:`~sklearn.utils.Bunch`
        The first target's most probable tree, in the user's units. `node_count`, `n_leaves` and
        `max_depth` are numbers. `spacing` has the distance between knots, with a row per level and
        a column per feature. The rest have a row per node, in preorder.

        children_left, children_right, feature : ndarray of int
            They are -1 at a leaf.
        threshold : ndarray of float
            Values up to it go left. It is NaN at a leaf.
        depth, n_node_samples, value : ndarray
            The node's depth, its number of training rows, and their mean of y.
        amplitude : ndarray of shape (node_count, n_levels)
            The prior standard deviation that each level adds to the surface in a leaf, or 0.
        noise_level : ndarray of float
            The noise variance, which is the same in every leaf.
    trees_ : list of :class:`~sklearn.utils.Bunch`
        That tree for each target.
    stationary_weight_ : float or ndarray of shape (n_targets,)
        The stationary process's share of the predictions.
    kernel_ : kernel
        Its fitted kernel, for the first target.
    intercept_, coef_, coef_std_ : float or ndarray
        The intercept, the covariates' slopes, and their standard errors. Several targets add a
        first axis.
    trace_ : dict of ndarray of shape (n_chains, n_draws) or (n_chains, n_draws, n_targets)
        "log_posterior" and "log_likelihood", both less a constant, "noise_level", "n_leaves",
        "depth" and "n_knots", as ArviZ reads.
    r_hat_, ess_ : dict of float or of ndarray of shape (n_targets,)
        The rank-normalised split R-hat, and the bulk effective sample size, of each trace.
    acceptance_rates_ : dict of float or of ndarray of shape (n_targets,)
        For each kind of move, after the burn-in. It is NaN for one that was never tried.
    thin_ : ndarray of shape (n_chains,) or (n_targets, n_chains)
        Each chain's moves per draw.
    noise_level_ : float or ndarray of shape (n_targets,)
        The learned noise variance, in the units of y squared.
    noise_floor_ : float or ndarray of shape (n_targets,)
        The least noise variance, in the same units.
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
    .. [1] W. W. J. Liang and H. K. H. Lee (2011). Bayesian nonstationary Gaussian process models
       via treed process convolutions. Technical report, University of California, Santa Cruz.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import TreedConvolutionRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((5000, 1))
    >>> y = np.sin(3 * X[:, 0]) + (X[:, 0] > 0.7) * np.sin(200 * (X[:, 0] - 0.7))
    >>> model = TreedConvolutionRegressor().fit(X, y + rng.normal(0, 0.3, 5000))
    >>> print(model.tree_.n_leaves, f"{model.tree_.threshold[0]:.1f}")
    2 0.7
    """

    _run_chain = run_chain
    _summary_names = SUMMARIES
    _move_names = MOVES
    _kept_name = "n_trees"
    _learned_type = KnotDraws
    _learned: list[KnotDraws]

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_levels: int | None = None,
        max_depth: int | None = None,
        split_prior: tuple[float, float] = (0.5, 2.0),
        spatial_features: ArrayLike | slice | None = None,
        trend: str | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        noise_level: float | None = None,
        stationary_weight: float | str = "auto",
        n_chains: int = 4,
        n_burn: int = 50,
        n_draws: int = 100,
        thin: int | None = None,
        n_trees: int = 12,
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
        self.n_levels = n_levels
        self.max_depth = max_depth
        self.split_prior = split_prior
        self.spatial_features = spatial_features
        self.trend = trend
        self.categorical_features = categorical_features
        self.noise_level = noise_level
        self.stationary_weight = stationary_weight
        self.n_chains = n_chains
        self.n_burn = n_burn
        self.n_draws = n_draws
        self.thin = thin
        self.n_trees = n_trees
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
        check_count("n_levels", self.n_levels, 1, allow_none=True)
        check_count("max_depth", self.max_depth, 0, allow_none=True)
        check_split_prior(self.split_prior)

    def _set_up(
        self, data: TrainingData, stationary: LearnedStationary, rng: np.random.Generator
    ) -> KnotSetup:
        layout = Layout.of(data, stationary, self.n_levels, self.noise_level is None)
        return KnotSetup(data, layout, check_split_prior(self.split_prior), self.max_depth, rng)

    @staticmethod
    def _condition_own(data: TrainingData, learned: KnotDraws) -> KnotPosterior:
        knots = learned.layout.knots
        products = learned.layout.products(data, knots)
        return KnotPosterior.condition(learned.layout, knots, products, learned.draws)

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        sources = np.ravel(self._roles.point_sources())
        trees = []
        for group, learned, offset, scale in zip(
            self._groups(), self._learned, *self._scaling, strict=True
        ):
            points, y = counted_rows(group)
            trees.append(describe_tree(learned, points, offset + scale * y, sources, scale))
        return super()._describe(data) | {"tree_": trees[0], "trees_": trees}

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
        return rules_on_points(self._learned[target]).apply(self._rows(X).points)

    def export_text(self, digits: int = 3, target: int = 0) -> str:
        """Return the most probable tree as text, with the levels that each leaf uses.

        Parameters
        ----------
        digits : int, default=3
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
        table = self._roles.encode(self.X_train_)
        return knots_text(self.trees_[target], self._names_of_x(), digits, table)
