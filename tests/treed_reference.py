"""Small problems for the sampler, and their evidence by dense algebra."""

import numpy as np
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from sklgp._mcmc.grouping import Grouping
from sklgp._mcmc.priors import Priors, check_leaf_priors
from sklgp._mcmc.region_kernel import RegionKernel
from sklgp._models.treed.problem import TreeProblem
from sklgp._models.treed.state import single_leaf


def make_problem(points, y, levels=None, leaf_model="gp_llm", leaf_priors=None, **changes):
    n_rows, n_columns = points.shape
    levels = np.argsort(np.argsort(points.T)) if levels is None else np.asarray(levels)
    conjugate, single_index = changes.get("conjugate", True), changes.pop("single_index", False)
    nus = np.array(changes.pop("nus", [np.inf, 2.5]))
    priors = Priors.for_regions(
        check_leaf_priors(leaf_priors), leaf_model, n_columns, [1] * len(nus), single_index
    )
    priors.free[2] &= not conjugate
    bounds = np.tile([-np.inf, np.inf], (n_columns, 1))
    settings = {
        "points": np.ascontiguousarray(points),
        "values": np.column_stack([np.ones(n_rows), points, y]),
        "known_noise": np.linspace(0.01, 0.05, n_rows),
        "squared_misses": np.zeros(n_rows),
        "grouping": Grouping.unused(n_rows),
        "max_exact": 256,
        "kernel": RegionKernel(nus, np.ones(len(nus)), bounds, single_index),
        "priors": priors,
        "conjugate": conjugate,
        "learns_noise": True,
        "levels": np.ascontiguousarray(levels, dtype=np.intc),
        "n_levels": levels.max(axis=1) + 1,
        "categorical": np.zeros(len(levels), dtype=bool),
        "split_prior": (0.9, 0.5),
        "max_depth": None,
        "min_leaf": 2,
    }
    return TreeProblem(**settings | changes)


def start_of(problem):
    return single_leaf(problem, problem.priors.medians)


def leaf_covariance(problem, rows, theta):
    """Return the covariance of y in units of the variance, and the degrees of its prior."""
    n_columns = problem.points.shape[1]
    noise, trend, variance, intercept = np.exp(theta[:4])
    lengths, is_on, form = theta[4 : 4 + n_columns], theta[4 + n_columns : -1] > 0, int(theta[-1])
    basis, points = problem.values[rows, 1:-1], problem.points[rows]
    intercept += noise * problem.priors.free[3]
    covariance = intercept + trend * basis @ basis.T + noise * np.eye(len(rows))
    if not problem.conjugate:
        covariance += np.diag(problem.known_noise[rows] / variance)
    if form < 0 or not is_on.any():
        return covariance, problem.priors.degrees[1]
    if problem.kernel.single_index:
        points = points @ lengths[:, None]
    else:
        points = (points / np.exp(lengths))[:, is_on]
    return covariance + Matern(nu=problem.kernel.nus[form])(points), problem.priors.degrees[0]


def dense_evidence(problem, rows, theta, prior_variance=1.0):
    covariance, degrees = leaf_covariance(problem, rows, theta)
    y = problem.values[rows, -1]
    if problem.conjugate:
        return stats.multivariate_t(shape=prior_variance * covariance, df=degrees).logpdf(y)
    return stats.multivariate_normal(cov=np.exp(theta[2]) * covariance).logpdf(y)


def leaves_of(problem, state):
    """Return the rows and the node of each leaf."""

    def descend(node, rows):
        left, right, column, cut = state.nodes[node]
        if left < 0:
            return [(rows, node)]
        levels = problem.levels[column, rows]
        goes_left = state.masks[node, levels] if problem.categorical[column] else levels <= cut
        return descend(left, rows[goes_left]) + descend(right, rows[~goes_left])

    return descend(0, np.arange(len(problem.values)))
