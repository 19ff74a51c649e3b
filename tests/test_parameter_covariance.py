import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import iqr
from sklearn.gaussian_process.kernels import RBF, Matern

from sklgp import KrigingRegressor
from sklgp.design import parameter_covariance, perturbed_grid
from sklgp.kernels import FreeMatern

CASES = json.loads((Path(__file__).parent / "data" / "bachoc.json").read_text())["cases"]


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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("criterion", ["ml", "loo"])
def test_equals_the_spread_of_simulated_estimates(criterion):
    # Four replicates in each fit bring 60 rows close to the limit.
    X, kernel = perturbed_grid(60, 1, 0.45, random_state=0), 1.0 * Matern(0.9)
    draws = np.linalg.cholesky(kernel(X)) @ np.random.default_rng(0).standard_normal((250, 60, 4))
    model = KrigingRegressor(kernel, criterion=criterion)
    estimates = np.array([model.fit(X, y).kernel_.theta for y in draws])
    expected = parameter_covariance(kernel, X, criterion) / 4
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
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
