import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from common import make_data
from sklgp import KrigingRegressor, MultiFidelityRegressor, SimulatorCalibrator
from sklgp._estimator import saved_state
from sklgp._simulators import calibration

X, y = make_data(30)
X = np.column_stack([X, np.arange(30) >= 22])


class Scaled:
    def __call__(self, X, U):
        return U[:, 0] * X[:, 0]

    # A function would put its address in the tests' names, which must agree between workers.
    def __repr__(self):
        return "scaled"


scaled = Scaled()


@pytest.mark.filterwarnings("ignore:fidelity_feature")
@parametrize_with_checks(
    [
        MultiFidelityRegressor(KrigingRegressor(optimizer=None)),
        SimulatorCalibrator(scaled, [(-3, 3)], kernel=RBF(3) + WhiteKernel(0.1), optimizer=None),
    ]
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    # The checks are of the interface, so a short chain is enough.
    monkeypatch.setattr(calibration, "_N_ROUNDS", 1)
    monkeypatch.setattr(calibration, "_N_KEPT", 2)
    check(estimator)


@pytest.fixture(scope="module", params=["fidelity", "calibration"])
def model(request):
    if request.param == "fidelity":
        return MultiFidelityRegressor().fit(X, y)
    return SimulatorCalibrator(scaled, [(-3, 3)]).fit(X, y)


def test_all_answers_describe_one_distribution(model):
    queries = X[15:] + np.array([0.05, 0.05, 0])
    mean, std = model.predict(queries, return_std=True)
    same_mean, covariance = model.predict(queries, return_cov=True)
    assert_allclose([same_mean, np.sqrt(np.diag(covariance))], [mean, std], rtol=1e-8)
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert_allclose(model.predict_cdf(queries, model.predict_interval(queries, 0.8)[1]), 0.9, 1e-6)
    assert_allclose(model.sample_y(queries, 3000).std(axis=1), std, rtol=0.1)
    average_std = model.predict_average(queries, return_std=True, include_noise=True)[1]
    assert_allclose(average_std**2, covariance.mean(), rtol=1e-5)


def test_a_pickle_names_only_public_classes(model, monkeypatch):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    saved = pickle.dumps(model)
    assert_allclose(Recorder(io.BytesIO(saved)).load().sample_y(X), model.sample_y(X), atol=1e-8)
    assert {name for name in modules if "sklgp" in name} <= {"sklgp", "sklgp.kernels"}
    monkeypatch.setattr(saved_state, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade sklgp"):
        pickle.loads(saved)


def test_a_masked_row_counts_for_nothing(model):
    wild = np.append(y, 999.0)
    noise = np.append(np.zeros(30), 1e12)
    other = type(model)(**model.get_params(deep=False)).fit(np.vstack([X, X[-1]]), wild, noise)
    assert_allclose(other.predict(X), model.predict(X), atol=1e-9)
