from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from common import central_differences, rmse, truth
from sklgp import KrigingRegressor
from sklgp._fitting.default_kernels import DefaultKernels


@pytest.mark.parametrize("spread", [0.3, np.inf])
def test_the_priors_gradient(spread):
    rng = np.random.default_rng(0)
    points = rng.random((100, 7))
    points[::2, 0] += 50
    kernels = DefaultKernels(points, 1.0, on_sphere=False, rotate=False)
    candidate = replace(kernels.isotropic(1.5, 1.0, 0.1), spread=spread)
    at = rng.normal(2, 2, 9)
    expected = central_differences(lambda point: kernels.penalty(candidate, point)[0], at)
    assert_allclose(kernels.penalty(candidate, at)[1], expected, atol=1e-6)


def test_a_few_relevant_columns_among_many_keep_their_own_lengths():
    rng = np.random.default_rng(0)
    X = rng.random((400, 30))
    model = KrigingRegressor().fit(X[:80], truth(X[:80]) + rng.normal(0, 0.1, 80))
    assert rmse(model.predict(X[80:]), truth(X[80:])) < 0.12


def test_a_length_may_span_the_voids_between_survey_lines():
    rng = np.random.default_rng(0)
    X = np.c_[np.repeat(np.arange(10.0), 25) + rng.normal(0, 1e-3, 250), rng.uniform(0, 9, 250)]
    Z = rng.uniform(0, 9, (200, 2))
    model = KrigingRegressor().fit(X, truth(X / 9) + rng.normal(0, 0.1, 250))
    assert rmse(model.predict(Z), truth(Z / 9)) < 0.05
