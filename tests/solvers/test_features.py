"""The collapsed bound and its search, on cosines and against dense references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from common import central_differences
from sklgp._fitting.feature_variances import NegativeBound
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.features import TREND_VARIANCE, Sums, solve

N_FEATURES = 30
FREQUENCIES = np.arange(1, N_FEATURES + 1)


class PowerLaw:
    """Variances whose log is linear in the log frequency."""

    mode = np.array([0.0, -1.0])
    precision = np.diag([0.01, 0.02])
    design = np.array([np.ones(N_FEATURES), np.log(FREQUENCIES)])

    def variances(self, theta):
        return np.exp(theta @ self.design)

    def pull_back(self, variances, slopes):
        return self.design @ slopes

    def curvature(self, information):
        return self.design * information @ self.design.T


class Regression:
    """Cosines whose variances fall as the frequency cubed, a trend, and uneven noise."""

    def __init__(self, n_kept, n_terms=1, n_rows=60, noise=1.0):
        rng = np.random.default_rng(0)
        self.features = np.cos(np.pi * np.outer(rng.random(n_rows), FREQUENCIES))
        self.terms = rng.standard_normal((n_rows, n_terms))
        self.precisions = rng.uniform(5, 50, n_rows)
        self.variances = FREQUENCIES**-3.0
        self.y = self.features @ rng.normal(0, np.sqrt(self.variances)) + self.terms.sum(axis=1)
        self.y += rng.normal(0, np.sqrt(noise / self.precisions))
        self.kept = np.sort(rng.permutation(N_FEATURES)[:n_kept])
        self.design = np.column_stack([self.features[:, self.kept], self.terms])
        self.prior = np.append(self.variances[self.kept], np.full(n_terms, TREND_VARIANCE))

        columns = np.column_stack([self.design, self.y])
        products = np.tril(columns.T * self.precisions @ columns)
        trace = self.precisions @ self.features**2
        trace[self.kept] = 0
        self.sums = Sums.from_products(self.kept, products, trace, self.precisions)


@pytest.mark.parametrize("n_terms", [0, 2])
@pytest.mark.parametrize("n_kept", [1, 12, N_FEATURES])
def test_the_bound_equals_its_dense_form_and_is_a_bound(n_kept, n_terms):
    case = Regression(n_kept, n_terms)
    noise = 0.7 / case.precisions
    low_rank = case.design * case.prior @ case.design.T
    full = case.features * case.variances @ case.features.T
    full += TREND_VARIANCE * case.terms @ case.terms.T
    expected = multivariate_normal(cov=low_rank + np.diag(noise)).logpdf(case.y)
    expected -= (np.diag(full - low_rank) / noise).sum() / 2
    exact = multivariate_normal(cov=full + np.diag(noise)).logpdf(case.y)

    bound = solve(case.sums, case.variances, noise=0.7).bound
    assert_allclose(bound, expected, rtol=1e-7, atol=1e-7)
    if n_kept == N_FEATURES:
        assert_allclose(bound, exact, rtol=1e-7, atol=1e-7)
    else:
        assert bound < exact


def test_the_posterior_is_that_of_a_ridge_regression():
    case = Regression(n_kept=12)
    weighted = case.design.T * case.precisions / 0.7
    covariance = np.linalg.inv(weighted @ case.design + np.diag(1 / case.prior))
    solution = solve(case.sums, case.variances, noise=0.7)
    assert_allclose(solution.mean, covariance @ weighted @ case.y, atol=1e-10)
    assert_allclose(solution.root @ solution.root.T, covariance, atol=1e-12)
    assert not np.tril(solution.root, -1).any()
    assert_allclose(solution.degrees, np.trace(case.design @ covariance @ weighted))


def test_gradient_in_the_log_variances_and_the_log_noise():
    case = Regression(n_kept=12)

    def bound(logs):
        return solve(case.sums, np.exp(logs[:-1]), np.exp(logs[-1])).bound

    solution = solve(case.sums, case.variances, noise=0.7)
    numeric = central_differences(bound, np.log(np.append(case.variances, 0.7)))
    assert_allclose(np.append(solution.slopes, solution.noise_slope), numeric, rtol=1e-6, atol=1e-6)


def test_gradient_in_theta_with_the_priors():
    loss = NegativeBound(PowerLaw(), Regression(n_kept=12).sums, log_noise=-3.0).penalised()
    parameters = np.array([0.3, -2.0, 0.4])
    numeric = central_differences(lambda point: loss(point, eval_gradient=False), parameters)
    assert_allclose(loss(parameters)[1], numeric, rtol=1e-6, atol=1e-6)


def test_the_search_finds_the_decay_and_the_noise_within_its_bounds():
    case = Regression(N_FEATURES, n_rows=5000, noise=0.25)
    bound = NegativeBound(PowerLaw(), case.sums, log_noise=-3.0)
    optimizer = Optimizer("fmin_l_bfgs_b")
    _, decay, log_noise = bound.search(PowerLaw.mode, np.array([-5.0, 5.0]), optimizer, 50).theta
    # Thirty coefficients give the decay a standard error of about a third.
    assert_allclose(decay, -3, atol=1)
    assert_allclose(np.exp(log_noise), 0.25, rtol=0.1)
    assert bound.search(PowerLaw.mode, np.zeros(2), optimizer, 50).theta[-1] == 0
