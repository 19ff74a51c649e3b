"""Ctrl-C. The benchmark page has the longest wait over whole calls on large data."""

import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from threadpoolctl import threadpool_info, threadpool_limits

from common import make_data
from estimators import DEFAULTS
from sklgp import KrigingRegressor

pytestmark = pytest.mark.parametrize("make", DEFAULTS)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_fit_and_its_threads(make, n_jobs):
    once, running = threading.Lock(), []

    def endless(objective, start, bounds):
        if once.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        running.append(None)
        try:
            while True:
                objective(start)
        finally:
            running.pop()

    model = make(1.0 * RBF(), optimizer=endless, n_restarts_optimizer=1, n_jobs=n_jobs)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*make_data())
    deadline = time.monotonic() + 30
    while running and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not running and not hasattr(model, "X_train_")


@pytest.mark.resources
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no CPU timer.")
@threadpool_limits.wrap(2)  # CPU time adds up over threads.
def test_long_calls_stop_and_leave_the_model_whole(make, request):
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGPROF, previous))
    X, y = make_data()
    model, many = make().fit(X, y), np.random.default_rng(0).random((3 * 10**6, 2))
    expected, limits = model.predict(X, return_std=True), threadpool_info()
    large = make_data(6000 if make is KrigingRegressor else 200000)
    for call in [
        lambda: model.fit(*large),
        lambda: model.predict(many, return_std=True),
        lambda: model.sample_y(many[:2000], 50000),
    ]:
        # The timer and the clock count CPU time, so a busy machine changes nothing.
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 0.3)
        try:
            with pytest.raises(KeyboardInterrupt):
                call()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        assert time.process_time() - start < 3
        assert_array_equal(model.predict(X, return_std=True), expected)
    assert threadpool_info() == limits
