import pickle

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data
from sklgp import KrigingRegressor
from sklgp._data.idle_rows import masked, originals


def test_noise_that_grows_with_y_masks_nothing():
    y = np.random.default_rng(0).lognormal(0, 5, 500)
    assert not masked(y, (0.1 * y) ** 2).any()


def test_rows_that_together_say_something_are_kept():
    y = np.random.default_rng(0).standard_normal(100_020)
    assert not masked(y, np.repeat([0, 3e4], [20, 100_000])).any()
    assert masked(y, np.repeat([0, 1e8], [20, 100_000])).sum() == 100_000


def test_times_that_single_precision_cannot_tell_apart_are_not_copies():
    times = 1.7e9 + np.arange(300.0)[:, None]
    y = np.random.default_rng(0).standard_normal((300, 1)).astype(np.float32).astype(float)
    assert_array_equal(originals(times, y, np.zeros((300, 1))), np.arange(300))


def test_a_masked_row_has_no_weight_and_is_predicted_from_the_others():
    X, y = make_data(60)
    fitted = KrigingRegressor().fit(X, y, np.repeat([1e9, 0], [10, 50]))
    model = pickle.loads(pickle.dumps(fitted))
    assert not model.alpha_[:10].any() and model.alpha_[10:].all()
    assert_allclose(np.array(model.loo_predict())[:, :10], fitted.predict(X[:10], True))
