import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ExpSineSquared, WhiteKernel

from common import make_data
from estimators import DEFAULTS
from sklgp import KrigingRegressor, TreedGPRegressor

X, y = make_data(20)


@pytest.mark.parametrize("count", [10**9, 10**19])
@pytest.mark.parametrize("name", ["n_draws", "n_chains", "n_burn", "thin", "n_temperatures"])
def test_huge_chains_are_refused(name, count):
    with pytest.raises(ValueError, match=f"{name}=.* above the limit of"):
        TreedGPRegressor(**{name: count}).fit(X, y)


def test_a_trace_that_would_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"limit is 4 GiB.*n_chains or n_draws"):
        TreedGPRegressor(n_chains=1000, n_draws=10**6).fit(X, y)


@pytest.mark.parametrize("make", DEFAULTS)
def test_huge_requests_are_refused(make):
    with pytest.raises(ValueError, match=r"n_restarts_optimizer=.* above the limit of"):
        make(n_restarts_optimizer=10**9).fit(X, y)
    model = make().fit(X, y)
    with pytest.raises(ValueError, match=r"quantiles.*limit is 10,000"):
        model.predict_quantiles(X, np.linspace(0.1, 0.9, 10**6))
    with pytest.raises(ValueError, match=r"quantiles.*limit is 4 GiB"):
        model.predict_quantiles(np.zeros((10**5, 2)), np.linspace(0.1, 0.9, 10**4))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_restarts_from_a_random_state_are_scikit_learns():
    rows = 10 * X[:, :1]
    kernel = ExpSineSquared(1.0, 5.0, "fixed", (0.5, 10)) + WhiteKernel(0.1, "fixed")
    periods = set()
    for seed in range(6):
        states = [np.random.RandomState(seed) for _ in range(2)]
        ours, theirs = (
            make(kernel, n_restarts_optimizer=2, random_state=state).fit(rows, np.sin(5 * rows))
            for make, state in zip(
                (KrigingRegressor, GaussianProcessRegressor), states, strict=True
            )
        )
        assert_allclose(ours.kernel_.theta, theirs.kernel_.theta, atol=1e-4)
        assert states[0].random() == states[1].random()
        periods.add(round(ours.kernel_.theta[0], 2))
    assert len(periods) > 1
