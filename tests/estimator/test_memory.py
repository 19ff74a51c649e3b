"""Repeated fits hold on to nothing. The benchmark page follows a process through 1,000 of them."""

import gc
import tracemalloc

import numpy as np
import pytest

from common import make_data
from estimators import ALL


@pytest.mark.resources
@pytest.mark.parametrize("make", ALL)
def test_a_dropped_model_leaves_no_array_behind(make):
    def fit_and_use(seed):
        X, y = make_data(60 + seed, seed=seed)
        model = make().fit(X, y)
        model.predict(X[:5], return_std=True)
        model.sample_y(X[:5])
        return model

    def count_arrays():
        # Native code takes all its buffers from NumPy, which reports them in a domain of its own.
        gc.collect()
        only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return len(tracemalloc.take_snapshot().filter_traces([only_arrays]).traces)

    fit_and_use(0)
    tracemalloc.start()
    try:
        model = fit_and_use(1)
        assert count_arrays() > 0
        del model
        assert count_arrays() == 0
    finally:
        tracemalloc.stop()
