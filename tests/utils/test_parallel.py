"""`Runner` follows joblib's configuration."""

import subprocess
import sys
import threading

import joblib
import pytest

from sklgp._utils.parallel import Runner

needs_two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="Threads stop at the cores.")


def threads_used(n_jobs):
    return set(Runner(n_jobs).map(threading.get_ident, [()] * 4, ""))


@needs_two_cores
def test_a_configured_count_stands_in_for_none():
    here = {threading.get_ident()}
    assert threads_used(None) == here
    with joblib.parallel_config(n_jobs=2):
        assert not threads_used(None) & here
        assert threads_used(1) == here


def test_none_does_not_fan_out_again_inside_a_parallel_loop():
    def stays_here():
        return threads_used(None) == {threading.get_ident()}

    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert all(joblib.Parallel()(joblib.delayed(stays_here)() for _ in range(2)))


ON_MULTIPROCESSING = """
import os, joblib, numpy as np
from sklgp import TreedGPRegressor
from sklgp._utils.parallel import Runner

X = np.random.default_rng(0).random((30, 2))
expected = TreedGPRegressor(n_draws=10).fit(X, X[:, 0] ** 2).predict(X)
with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
    assert os.getpid() not in Runner(None).map(os.getpid, [()] * 4, "")
    assert np.allclose(TreedGPRegressor(n_draws=10).fit(X, X[:, 0] ** 2).predict(X), expected)
"""


def test_the_multiprocessing_backend_gives_the_local_result():
    # It forks, which is safe only in a process that has no other threads.
    subprocess.run([sys.executable, "-c", ON_MULTIPROCESSING], check=True, timeout=120)
