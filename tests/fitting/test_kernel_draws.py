import numpy as np
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from sklearn.gaussian_process.kernels import Matern

from sklgp._data.labels import label_sites
from sklgp._data.sites import Sites
from sklgp._fitting.kernel_draws import KernelDraws, RestrictedLikelihood
from sklgp._fitting.particles import sample_posterior


def test_particles_weigh_two_narrow_modes_as_quadrature_does():
    def log_likelihood(z):
        peaks = [stats.norm.logpdf(z[:, 0], 1.5, 0.1), stats.norm.logpdf(z[:, 0], -0.5, 0.1)]
        return special.logsumexp(peaks, axis=0) + stats.norm.logpdf(z[:, 1], 2, 1)

    rng = np.random.default_rng(0)
    draws = np.vstack([sample_posterior(log_likelihood, 2, rng) for _ in range(30)])
    grid = np.linspace(-3, 3, 2001)
    weights = special.softmax(log_likelihood(np.c_[grid, 0 * grid]) - grid**2 / 2)
    assert_allclose(np.mean(draws[:, 0] > 0.5), weights[grid > 0.5].sum(), atol=0.04)
    assert_allclose([draws[:, 1].mean(), draws[:, 1].var()], [1, 0.5], atol=0.06)


def test_pooled_rows_have_the_restricted_likelihood_of_the_single_rows():
    rng = np.random.default_rng(0)
    points = rng.random((7, 2))[rng.integers(7, size=30)]
    targets, known = rng.standard_normal((30, 2)), rng.choice([0, 0.3], 30)
    terms = np.c_[np.ones(30), rng.random(30)]
    sites = Sites.of_rows(points, targets, known, terms).pool_equals(label_sites(points))
    draws = KernelDraws(
        np.array([0.5, 2.5, np.inf, 0.8]),
        *rng.uniform(0.5, 3, (1, 4, 2)),
        *rng.uniform(0.1, 2, (2, 4)),
    )
    contrasts = linalg.null_space(terms.T)
    expected = []
    for nu, metric, variance, ratio in zip(*draws, strict=True):
        matrix = variance * Matern(1 / metric, nu=nu)(points) + np.diag(known + variance * ratio)
        normal = stats.multivariate_normal(cov=contrasts.T @ matrix @ contrasts)
        expected.append(normal.logpdf(targets.T @ contrasts).sum())
    assert_allclose(np.diff(RestrictedLikelihood(sites)(draws)), np.diff(expected), atol=1e-5)
