"""One fitted model, used from several threads at once."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

from common import make_data
from estimators import ALL

N_THREADS = 4


def use(model, seed):
    Z, z = make_data(100 + seed, seed=seed)
    return [
        *model.predict(Z, return_std=True),
        *model.predict(Z[:20], return_cov=True),
        model.predict_quantiles(Z[:20], [0.1, 0.9]),
        model.log_predictive_density(Z, z),
        model.sample_y(Z[:20], 3, random_state=seed),
    ]


@pytest.mark.parametrize("make", ALL)
def test_threads_get_the_answers_of_one(make):
    model = make().fit(*make_data(120))
    # Nothing has predicted with the shared model yet, so anything lazy is still to be built.
    alone, start = pickle.loads(pickle.dumps(model)), threading.Barrier(N_THREADS)

    def use_together(seed):
        start.wait()
        return use(model, seed)

    with ThreadPoolExecutor(N_THREADS) as pool:
        results = list(pool.map(use_together, range(N_THREADS)))
    for seed, parts in enumerate(results):
        for part, expected in zip(parts, use(alone, seed), strict=True):
            assert_allclose(part, expected, rtol=1e-7, atol=1e-9)
