import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import iqr
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from sklgp import KrigingRegressor
from sklgp.design import _estimation, parameter_covariance, perturbed_grid
from sklgp.kernels import FreeMatern

CASES = json.loads((Path(__file__).parents[1] / "stored" / "bachoc.json").read_text())["cases"]


@pytest.mark.parametrize("eps", ["0", "0.45"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"ell={case['ell']},nu={case['nu']}")
def test_equals_bachocs_variances(case, eps):
    X, length_scale = perturbed_grid(512, 1, float(eps), random_state=0), case["ell"] / np.sqrt(2)
    kernels = {
        "ell": Matern(length_scale, nu=case["nu"]),
        "nu": FreeMatern(length_scale, case["nu"], "fixed"),
    }
    for name, kernel in kernels.items():
        for criterion, label in [("ml", "ML"), ("loo", "CV")]:
            variance = 512 * case[name] ** 2 * parameter_covariance(kernel, X, criterion)
            assert_allclose(variance, case[eps][f"{name}_{label}"], rtol=1e-3)


def test_blocks_give_the_inverse_fisher_information(monkeypatch):
    X, kernel = perturbed_grid(5, 2, 0.4, 0), 2.0 * Matern([1.0, 2.0]) + WhiteKernel(0.1)
    matrix, slopes = kernel(X, eval_gradient=True)
    products = np.linalg.inv(matrix + 0.3 * np.eye(25)) @ slopes.T
    information = np.einsum("kij,lji->kl", products, products) / 2
    monkeypatch.setattr(_estimation, "_KERNEL_ROWS", 12)
    assert_allclose(parameter_covariance(kernel, X, alpha=0.3), np.linalg.inv(information))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.thorough
def test_equals_the_spread_of_simulated_leave_one_out_estimates():
    # Four replicates in each fit bring 60 rows close to the limit.
    X, kernel = perturbed_grid(60, 1, 0.45, random_state=0), 1.0 * Matern(0.9)
    draws = np.linalg.cholesky(kernel(X)) @ np.random.default_rng(0).standard_normal((250, 60, 4))
    model = KrigingRegressor(kernel, criterion="loo")
    estimates = np.array([model.fit(X, y).kernel_.theta for y in draws])
    expected = parameter_covariance(kernel, X, "loo") / 4
    spread = np.sqrt(np.diag(expected))
    assert_allclose(iqr(estimates, axis=0, scale="normal"), spread, rtol=0.15)
    assert_allclose(np.corrcoef(estimates.T)[0, 1], expected[0, 1] / spread.prod(), atol=0.1)


def test_perturbed_grid():
    assert_array_equal(perturbed_grid(2, 2), [[1, 1], [1, 2], [2, 1], [2, 2]])
    assert 0.29 < np.abs(perturbed_grid(9, 3, 0.3, 0) - perturbed_grid(9, 3)).max() <= 0.3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: perturbed_grid(3, 1, 0.7), "eps"),
        (lambda: perturbed_grid(1000, 9), "GiB"),
        (lambda: parameter_covariance(RBF(1, "fixed"), [[0], [1]]), "free hyperparameter"),
        (lambda: parameter_covariance(RBF([1, 1]), [[0, 3], [1, 3]]), "cannot determine"),
        (lambda: parameter_covariance(RBF(), [[0], [1]], "reml"), "criterion"),
        (lambda: parameter_covariance(RBF(), perturbed_grid(8000)), "GiB"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
