import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from common import KERNELS, central_differences, make_data
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import label_sites
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import Sampling, exact_block, sampled_blocks
from sklgp._solvers.vecchia import VecchiaLikelihood

pytestmark = pytest.mark.usefixtures("instruction_set")


def likelihood(kernel, X, y, noise, sampling=None, pooled=False):
    labels = label_sites(X) if pooled else np.arange(len(X))
    sites = Sites.of_rows(X, y.reshape(len(X), -1), noise).pool_equals(labels)
    blocks = [exact_block(len(sites))]
    if sampling:
        blocks = sampled_blocks(sites.points, MetricSearch(sites.points, np.ones(3)), *sampling)
    return VecchiaLikelihood(sites, blocks)(kernel), blocks


@pytest.mark.parametrize("n_rows", [45, 170])
@pytest.mark.parametrize("name", KERNELS)
def test_one_block_is_the_exact_likelihood(name, n_rows):
    kernel, (X, y) = KERNELS[name], make_data(n_rows, 3)
    y, noise = np.column_stack([y, X[:, 2]]), np.linspace(0.001, 0.1, n_rows)
    reference = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)
    loss = likelihood(kernel, X, y, noise)[0](kernel.theta, eval_gradient=False)
    assert_allclose(-loss, reference.log_marginal_likelihood_value_, rtol=1e-11)


@pytest.mark.parametrize("sampling", [(Sampling(30, 9, 1, 20), 0), (Sampling(12, 14, 5, 40), 0.5)])
@pytest.mark.parametrize("name", KERNELS)
def test_sampled_likelihood_and_its_gradient(name, sampling):
    kernel, (X, y) = KERNELS[name], make_data(150, 3)
    y = np.column_stack([y, X[:, 2]])
    loss, blocks = likelihood(kernel, X, y, np.full(150, 0.01), sampling)
    value, gradient = loss(kernel.theta)

    def log_density(rows):
        matrix = kernel(X[rows]) + 0.01 * np.eye(len(rows))
        return multivariate_normal(cov=matrix).logpdf(y[rows].T).sum() if len(rows) else 0

    expected = sum(
        weight * (log_density(rows[:-n_scored]) - log_density(rows))
        for part in blocks
        for rows, n_scored, weight in zip(*part, strict=True)
    )
    assert_allclose(value, expected, rtol=1e-10)
    numeric = central_differences(lambda theta: loss(theta, False), kernel.theta)
    assert_allclose(gradient, numeric, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["rbf", "rotated"])
def test_pooled_replicates_keep_the_exact_likelihood(name):
    kernel, rng = KERNELS[name], np.random.default_rng(0)
    X = rng.random((15, 3))[rng.integers(15, size=60)]
    y, noise = rng.standard_normal((60, 2)), rng.choice([0.0, 0.2], 60)
    pooled, separate = (likelihood(kernel, X, y, noise, pooled=flag)[0] for flag in (True, False))
    for one, other in zip(pooled(kernel.theta), separate(kernel.theta), strict=True):
        assert_allclose(one, other, rtol=1e-9)


def test_gradient_when_the_noise_floor_is_all_the_noise():
    X, y = make_data(25, 3)
    kernel = 2.0 * RBF([0.2, 0.3, 0.25])
    X, y = np.vstack([X, X[:5]]), np.r_[y, y[:5] + 1e-6]
    loss, _ = likelihood(kernel, X, y, np.zeros(30), pooled=True)
    numeric = central_differences(lambda theta: loss(theta, False), kernel.theta)
    assert_allclose(loss(kernel.theta)[1], numeric, rtol=1e-6)


def test_gradient_of_small_blocks_when_the_floor_is_all_the_noise():
    kernel, (X, y) = 2.0 * RBF([0.2, 0.3, 0.25]), make_data(60, 3)
    loss, _ = likelihood(kernel, X, y, np.zeros(60), (Sampling(21, 9, 1, 20), 0))
    numeric = central_differences(lambda theta: loss(theta, False), kernel.theta)
    assert_allclose(loss(kernel.theta)[1], numeric, rtol=1e-6)
