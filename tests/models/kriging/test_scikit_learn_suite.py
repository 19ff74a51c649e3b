"""scikit-learn's own tests of GaussianProcessRegressor, run on KrigingRegressor."""

import pytest
from sklearn.gaussian_process.tests import test_gpr

from sklgp import KrigingRegressor

DESELECTED = {
    "test_constant_target": "It reads the private attribute _y_train_std.",
    "test_gpr_correct_error_message": "It expects GaussianProcessRegressor's name in a message.",
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

globals().update(
    (name, test)
    for name, test in vars(test_gpr).items()
    if name.startswith("test_") and name not in DESELECTED
)


@pytest.fixture(autouse=True)
def _swap_the_estimator(monkeypatch):
    monkeypatch.setattr(test_gpr, "GaussianProcessRegressor", KrigingRegressor)
