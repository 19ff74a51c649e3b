import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

from common import KERNELS, NATIVE_KERNELS, central_differences, make_data
from sklgp._covariance.kernel_forms import NativeForm, kernel_form
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import label_sites
from sklgp._fitting.default_kernels import Candidate, DefaultKernels, _Penalised
from sklgp._solvers.vecchia import Likelihood, Observations, Sampling, exact_blocks, sampled_blocks

pytestmark = pytest.mark.usefixtures("instruction_set")


def likelihood(kernel, X, y, noise, sampling=None, pooled=False):
    labels = label_sites(X) if pooled else np.arange(len(X))
    data = Observations.from_rows(X, labels, y.reshape(len(X), -1), noise)
    blocks = exact_blocks(len(data.points))
    if sampling:
        blocks = sampled_blocks(data.points, MetricSearch(data.points, np.ones(3)), sampling)
    return Likelihood(kernel_form(kernel, X), data, blocks), blocks


@pytest.mark.parametrize("name", KERNELS)
def test_covariance_equals_the_kernel_object(name):
    kernel, (X, _), (Z, _) = KERNELS[name], make_data(37, 3), make_data(11, 3, seed=1)
    form = kernel_form(kernel, X)
    assert isinstance(form, NativeForm) == (name in NATIVE_KERNELS)
    theta = kernel.theta + 0.1
    covariance, kernel = form.covariance(theta), kernel.clone_with_theta(theta)
    assert_allclose(covariance.cross(Z, X), kernel(Z, X), rtol=1e-12)
    assert_allclose(covariance.variance(X) + covariance.noise(X), kernel.diag(X), rtol=1e-12)
    assert_allclose(covariance.variance(X), np.diag(kernel(X, X)), rtol=1e-12)


def test_a_subclass_is_never_taken_for_its_parent():
    class Rounded(Matern):
        pass

    assert not isinstance(kernel_form(Rounded(), np.zeros((2, 1))), NativeForm)


@pytest.mark.parametrize("name", KERNELS)
def test_one_block_is_the_exact_likelihood(name):
    kernel, (X, y) = KERNELS[name], make_data(45, 3)
    y, noise = np.column_stack([y, X[:, 2]]), np.linspace(0.001, 0.1, 45)
    reference = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)
    loss = likelihood(kernel, X, y, noise)[0](kernel.theta, eval_gradient=False)
    assert_allclose(-loss, reference.log_marginal_likelihood_value_, rtol=1e-11)


@pytest.mark.parametrize("sampling", [Sampling(30, 9, 1, 20), Sampling(12, 14, 5, 40, tilt=0.5)])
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


@pytest.mark.parametrize("on_sphere", [False, True])
def test_gradient_of_the_default_objective(on_sphere):
    X, y = make_data(40, 3)
    defaults, rng = DefaultKernels(X, 0.7, on_sphere, rotate=True), np.random.default_rng(0)
    start = Candidate(defaults.isotropic(1.5, 1.0, 0.1).terms * 2, 0.0)
    point = rng.normal(0, 0.7, len(start.flatten()))
    loss, _ = likelihood(defaults.kernel(start), X, y, np.zeros(40))
    objective = _Penalised(defaults, start, loss)
    numeric = central_differences(lambda parameters: objective(parameters, False), point)
    assert_allclose(objective(point)[1], numeric, rtol=1e-6, atol=1e-7)
    kernel = defaults.kernel(start.at(point))
    penalty = defaults.penalty(start, point)[0]
    assert_allclose(objective(point, False), loss(kernel.theta, False) + penalty)
