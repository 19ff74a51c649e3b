import pickle

import numpy as np
from numpy.testing import assert_array_equal

from common import make_data
from sklgp import StackedSpatialRegressor
from sklgp._utils import cache


def test_the_least_recent_arrays_go_first(monkeypatch):
    monkeypatch.setattr(cache, "FACTOR_BYTES", 200)
    factors, made = cache.FactorCache(), []
    for key, size in [("a", 10), ("b", 10), ("a", 10), ("c", 10), ("d", 99), ("a", 10), ("b", 10)]:
        factors.get(key, lambda key=key, size=size: made.append(key) or np.zeros(size))
    assert made == ["a", "b", "c", "d", "b"]
    assert factors.n_bytes == 160
    assert pickle.loads(pickle.dumps(factors)).n_bytes == 0


def test_the_stacked_model_factorises_once(monkeypatch):
    X, y = make_data(200)
    model = StackedSpatialRegressor().fit(X, y)
    first = model.predict(X[:3], return_std=True)
    monkeypatch.setattr("sklgp._models.stacked.kriging.DenseKriging", None)
    monkeypatch.setattr("sklgp._models.stacked.kriging.whiten", None)
    assert_array_equal(model.predict(X[:3], return_std=True), first)
