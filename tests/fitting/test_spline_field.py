import numpy as np
from numpy.testing import assert_allclose

from common import central_differences
from sklgp._core.lattice import Lattice
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.spline_field import PenalisedLoss, best_stiffness

PRECISION = Lattice(np.zeros(1), np.ones(1), (60,)).precision()
INFORMATION = np.full(60, 400.0)


def noisy_estimates(stiffness, rng):
    field = np.linalg.cholesky(np.linalg.inv(stiffness * PRECISION)) @ rng.standard_normal(60)
    return field + rng.standard_normal(60) / 20


def test_the_search_ends_at_the_posterior_mode():
    rng = np.random.default_rng(0)
    estimates, mode = noisy_estimates(4, rng), rng.standard_normal(60)

    def loss(nodes, eval_gradient=True):
        slopes = INFORMATION * (nodes - estimates)
        value = slopes @ (nodes - estimates) / 2
        return (value, slopes) if eval_gradient else value

    objective = PenalisedLoss(loss, PRECISION, mode)
    numeric = central_differences(lambda nodes: objective(nodes, False), 2 * mode)
    assert_allclose(objective(2 * mode)[1], numeric, rtol=1e-5)
    # With the right Hessian, two steps are enough.
    end = objective.minimize(mode, np.diag(INFORMATION), Optimizer("fmin_l_bfgs_b"), 1e-9, 2)
    system = np.diag(INFORMATION) + PRECISION
    expected = np.linalg.solve(system, INFORMATION * estimates + PRECISION @ mode)
    assert_allclose(end.theta, expected, atol=1e-8)


def test_the_evidence_finds_the_stiffness_or_no_field():
    rng = np.random.default_rng(0)
    for stiffness in (1, 16):
        scores = INFORMATION * noisy_estimates(stiffness, rng)
        assert best_stiffness(PRECISION, INFORMATION, scores) == stiffness
    assert best_stiffness(PRECISION, INFORMATION, 20 * rng.standard_normal(60)) is None
