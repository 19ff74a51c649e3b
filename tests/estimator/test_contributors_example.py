"""The estimator in doc/extending.rst, exactly as the page has it."""

import pickle
import sys
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from common import dense_kriging, make_data, rmse, truth
from manual import ROOT, code_blocks
from sklgp.metrics import interval_coverage

# A module of its own lets pickle find the class.
page = sys.modules["extending_page"] = ModuleType("extending_page")
exec(code_blocks(ROOT / "doc" / "extending.rst")[0], vars(page))
Z, z = make_data(500, seed=1)


@parametrize_with_checks([page.NearestRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_with_every_site_it_is_universal_kriging():
    X, y = make_data(25)
    kernel = Matern(0.3, "fixed") + WhiteKernel(0.01, "fixed")
    model = page.NearestRegressor(kernel, trend="linear").fit(X, y)
    terms, query_terms = (np.insert(rows, 0, 1, axis=1) for rows in (X, Z))
    mean, covariance = dense_kriging(kernel, X, y, Z, 1e-10, terms, query_terms)
    expected = mean, np.sqrt(np.diag(covariance))
    assert_allclose(model.predict(Z, return_std=True), expected, atol=1e-8)


@pytest.mark.parametrize("trend", [None, "linear"])
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_it_learns_covers_and_pickles(trend):
    X, y = make_data(600)
    y[0] = -9999
    model = page.NearestRegressor(trend=trend).fit(X, y)
    mean, std = model.predict(Z, return_std=True)
    assert rmse(mean, truth(Z)) < 0.025 and 0.92 < interval_coverage(z, mean, std) < 0.98
    assert_array_equal(pickle.loads(pickle.dumps(model)).sample_y(Z), model.sample_y(Z))
