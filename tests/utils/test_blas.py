"""A call leaves the process's BLAS limits, and the right to set them, as it found them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from common import make_data
from sklgp import LocalApproxGPRegressor
from sklgp._utils import blas
from sklgp._utils.parallel import Runner

CONTROLLER = ThreadpoolController().select(user_api="blas")


def n_threads():
    return {library["num_threads"] for library in CONTROLLER.info()}


@pytest.fixture
def two_threads():
    """Set a limit, and leave any thread free to change it."""
    before = CONTROLLER.limit(limits=2)
    with threadpool_limits(None):
        pass
    yield
    with threadpool_limits(None):
        pass
    before.restore_original_limits()


def test_another_thread_can_set_a_limit_after_a_fit(two_threads):
    def limited():
        with threadpool_limits(1):
            return n_threads()

    LocalApproxGPRegressor().fit(*make_data(20))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}
    assert n_threads() == {2}


def test_the_call_that_ends_last_restores_the_limit(two_threads):
    has_started, may_end = threading.Event(), threading.Event()

    def task():
        has_started.set()
        may_end.wait(10)
        return n_threads()

    with ThreadPoolExecutor(1) as pool:
        with blas.single_threaded_blas():
            overlapping = pool.submit(Runner().map, task, [()], "")
            has_started.wait(10)
        may_end.set()
        assert overlapping.result() == [{1}]
    assert n_threads() == {2}


class PerThreadLibrary(threading.local):
    """Stands in for MKL, whose limit is each thread's own."""

    n_threads = 4

    def info(self):
        return [{"num_threads": self.n_threads}]

    @contextmanager
    def limit(self, limits):
        before, self.n_threads = self.n_threads, limits
        yield
        self.n_threads = before


def test_each_task_sets_a_limit_that_is_per_thread(monkeypatch):
    library = PerThreadLibrary()
    monkeypatch.setattr(blas, "_libraries", lambda: (CONTROLLER, library))
    assert Runner(2).map(lambda: library.n_threads, [()] * 6, "") == [1] * 6
    assert library.n_threads == 4
