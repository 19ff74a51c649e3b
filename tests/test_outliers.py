import numpy as np
import pytest
from numpy.testing import assert_array_equal

from common import make_data, rmse, truth
from sklgp import KrigingRegressor, LocalApproxGPRegressor, WaveletSVGPRegressor

pytestmark = pytest.mark.parametrize(
    "kind", [KrigingRegressor, LocalApproxGPRegressor, WaveletSVGPRegressor]
)


@pytest.mark.parametrize("glitch", [30, -9999])
def test_a_glitch_in_noisy_data_is_set_aside(kind, glitch):
    (X, y), (Z, _) = make_data(), make_data(500, seed=1)
    assert kind().fit(X, y).outliers_.size == 0
    y[7] = glitch
    model = kind().fit(X, y)
    mean, std = model.predict(Z, return_std=True)
    assert_array_equal(model.outliers_, [7])
    assert rmse(mean, truth(Z)) < 0.04 and np.median(std) < 0.1


def test_a_peak_in_noise_free_data_is_kept(kind):
    X, y = make_data(noise=0)
    y[7] = 30
    assert kind().fit(X, y).outliers_.size == 0
