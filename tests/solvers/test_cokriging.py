"""Co-kriging and designs with a base, against dense solves."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

from common import KERNELS, central_differences, dense_kriging, make_data
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import search_for
from sklgp._data.sites import Sites
from sklgp._fitting.structure.coregions import CoregionLoss
from sklgp._solvers.backed import BackedKriging
from sklgp._solvers.cokriging import CoKriging, Coregion

SHAPES = [Matern([0.3, 0.5], nu=1.5), RBF(0.8)]
SILLS = np.array([[[1.0, 0.7], [0.7, 0.8]], [[0.2, -0.1], [-0.1, 0.5]]])
NUGGET = np.array([[0.1, 0.06], [0.06, 0.2]])
LEVELS = np.array([1.0, 2.0])


def tables():
    rng = np.random.default_rng(0)
    X = rng.random((18, 2))
    return [
        Sites.of_rows(own, rng.standard_normal((len(own), 1)), np.full(len(own), 0.01))
        for own in (X[:10], X[4:])
    ]


def joint_covariance(A, B, sills=SILLS, nugget=NUGGET, levels=LEVELS):
    """The last column of a row is its target."""
    pairs = np.ix_(A[:, 2].astype(int), B[:, 2].astype(int))
    same = (A[:, None, :2] == B[:, :2]).all(axis=2)
    fields = sum(sill[pairs] * k(A[:, :2], B[:, :2]) for sill, k in zip(sills, SHAPES, strict=True))
    return fields + nugget[pairs] * same + np.diag(levels)[pairs]


def stacked(parts):
    rows = np.vstack([np.c_[one.points, np.full(len(one), t)] for t, one in enumerate(parts)])
    return rows, np.concatenate([one.targets[:, 0] for one in parts])


def test_cokriging_equals_the_joint_model_at_new_sites_and_at_those_of_the_other():
    parts = tables()
    coregion = Coregion(np.arange(2), np.arange(2), SHAPES, SILLS, NUGGET, LEVELS, *np.ones((2, 2)))
    solver = CoKriging(coregion, parts)
    queries = np.vstack([parts[1].points[-3:], [[0.5, 0.5], [3, 0]]])
    designs = solver.designs(0, queries)
    alone, helped = solver.estimates(0, queries, designs, solver.measured(queries, designs))

    def kernel(A, B=None):
        return joint_covariance(A, A if B is None else B)

    for found, own in ((helped, parts), (alone, parts[:1])):
        mean, covariance = dense_kriging(kernel, *stacked(own), np.c_[queries, np.zeros(5)], 0.01)
        assert_allclose([found.mean, found.field + found.noise], [mean, np.diag(covariance)], 1e-7)
    assert_allclose(helped.noise, [0.1 - 0.06**2 / 0.2] * 3 + [0.1] * 2)


def test_the_coregion_loss_is_the_dense_one_and_has_its_gradient():
    parts = tables()
    loss = CoregionLoss(parts, SHAPES, np.ones(2))
    rng = np.random.default_rng(1)
    first, second = rng.normal(0, 0.5, (2, 9))
    assert_allclose(loss(first)[1], central_differences(lambda x: loss(x)[0], first), atol=1e-6)

    def dense(parameters):
        factors, matrices = loss.matrices(parameters)
        matrices = matrices * np.outer(loss.stds, loss.stds)
        rows, y = stacked(parts)
        K = joint_covariance(rows, rows, matrices[:2], matrices[2], loss.stds**2) + 0.01 * np.eye(
            24
        )
        prior = np.log(np.hypot(factors, 1.5)).sum() - 0.6 * np.log(np.diag(factors[2])).sum()
        return (y @ np.linalg.solve(K, y) + np.linalg.slogdet(K)[1]) / 2 + prior

    assert_allclose(loss(first)[0] - loss(second)[0], dense(first) - dense(second), 1e-5)


def test_a_backed_design_is_the_base_and_the_nearest_others():
    X, y = make_data(120, 3)
    kernel = KERNELS["matern52"]
    covariance = covariance_of_kernel(kernel, X)
    system = (covariance, X, y[:, None], covariance.noise(X))
    solver = BackedKriging(*system, 12, search_for(X, covariance), n_base=60)
    queries = X[::30] + 0.03
    neighbors = solver.neighbors(queries)
    means, variances = solver.predict(queries)
    slopes = solver.slopes(queries, np.tile(np.eye(3), (4, 1, 1)), neighbors).slopes
    for place, query in enumerate(queries):
        rows = np.union1d(np.arange(60), neighbors[place])

        def exact(x, rows=rows):
            return dense_kriging(kernel, X[rows], y[rows], x[None], 0)

        mean, variance = exact(query)
        assert_allclose([means[place, 0], variances[place] + 0.05], [mean[0], variance[0, 0]], 1e-8)
        assert_allclose(
            slopes[place, :, 0], central_differences(lambda x: exact(x)[0][0], query), 1e-4
        )
