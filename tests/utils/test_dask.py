"""Every estimator on a Dask cluster of worker processes, and what `Runner` sends to workers."""

import os
import signal
import threading
from contextlib import contextmanager
from unittest.mock import patch

import joblib
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, SchedulerPlugin, get_task_stream
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info

from common import make_data
from estimators import DEFAULTS, short_chains
from sklgp import StackedSpatialRegressor, TreedGPRegressor
from sklgp._utils.parallel import Runner
from sklgp.maps import predict_grid

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "processes": True,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    # Dask sets thread limits in this process's environment, which later tests would inherit.
    with patch.dict(os.environ), LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@contextmanager
def on_cluster(client):
    """Run on the cluster, and then require that tasks have run on its workers."""
    client.wait_for_workers(2)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        yield
    assert any("_run_task" in task["key"] and task["status"] == "OK" for task in stream.data)


def test_a_lazy_map_is_predicted_and_written_by_the_workers(client, tmp_path):
    model = StackedSpatialRegressor().fit(*make_data(60))
    grid = xr.Dataset(coords={"x": np.linspace(0, 1, 12), "y": np.linspace(0, 1, 8)})
    options = {"feature_names": ["x", "y"], "quantiles": 0.9}
    with get_task_stream(client) as stream:
        lazy = predict_grid(model, grid, chunks=4, **options)
        lazy.to_netcdf(tmp_path / "map.nc", engine="h5netcdf")
    assert sum(str(task["key"]).startswith("('predict_chunk") for task in stream.data) == 6
    saved = xr.load_dataset(tmp_path / "map.nc")
    xr.testing.assert_allclose(saved, predict_grid(model, grid, **options))


@pytest.mark.parametrize("make", DEFAULTS)
def test_the_cluster_gives_the_local_result(client, make):
    (X, y), (Z, _) = make_data(300), make_data(30000, seed=1)
    # A few draws still make several chains and several batches.
    options = short_chains(make, n_draws=20, n_kept=4)
    expected = make(**options).fit(X, y).predict(Z, return_std=True)
    with on_cluster(client):
        actual = make(**options).fit(X, y).predict(Z, return_std=True)
    assert_allclose(actual, expected, rtol=1e-9)


class KillOnce(SchedulerPlugin):
    """Kills a worker of this cluster as soon as it has been given some work."""

    name = "kill-once"

    def __init__(self, pids, n_tasks):
        self.pids, self.n_tasks = pids, n_tasks

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "processing" and "_run_task" in key:
            self.n_tasks -= 1
            if self.n_tasks == 0:
                os.kill(self.pids[self.scheduler.tasks[key].processing_on.address], signal.SIGTERM)


@contextmanager
def losing_a_worker(client, n_tasks):
    client.wait_for_workers(2)
    pids = client.run(os.getpid)
    client.register_plugin(KillOnce(pids, n_tasks))
    with on_cluster(client):
        yield
    client.unregister_scheduler_plugin(KillOnce.name)
    assert len(set(pids) - set(client.nthreads())) == 1


def test_a_stacked_fit_survives_a_killed_worker(client):
    (X, y), (Z, _) = make_data(6000), make_data(500, seed=1)
    grid = {"nu": [1.5], "length_scale": [0.3, 1.0, 3.0], "noise_ratio": [0.001, 0.003, 0.01]}
    expected = StackedSpatialRegressor(grid=grid).fit(X, y)
    with losing_a_worker(client, n_tasks=8):
        model = StackedSpatialRegressor(grid=grid).fit(X, y)
    assert_allclose(model.weights_, expected.weights_, atol=1e-9)
    assert_allclose(*(one.predict(Z, return_std=True) for one in (model, expected)), rtol=1e-9)


def make_model():
    class Model:
        """A large object whose copies can be told apart. Being local, it is pickled by value."""

        def __init__(self):
            self.values = np.arange(1_200_000.0)

        def __setstate__(self, state):
            vars(self).update({"copy": os.urandom(8)} | state)

        def read(self, index, pause):
            threading.Event().wait(pause)
            blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
            return self.values[index], os.getpid(), self.copy, blas

    return Model()


def read_in_small_tasks(n_jobs):
    results = Runner(n_jobs).map(make_model().read, [(i, 0.02) for i in range(60)], "")
    values, pids, copies, blas = zip(*results, strict=True)
    assert values == tuple(range(60)) and os.getpid() not in pids
    assert set.union(*blas) == {1}
    return len(set(copies))


def test_a_large_model_is_sent_once_to_each_dask_worker(client):
    with on_cluster(client):
        assert read_in_small_tasks(None) <= 2


def test_a_large_model_outlives_the_worker_that_held_it(client):
    with losing_a_worker(client, n_tasks=1):
        assert read_in_small_tasks(None) <= 3


def test_a_large_model_is_sent_once_to_each_loky_worker():
    with joblib.parallel_config(backend="loky", inner_max_num_threads=2):
        assert read_in_small_tasks(2) <= 2


def test_an_error_on_a_worker_reaches_the_caller(client):
    with joblib.parallel_config(backend="dask"), pytest.raises(ValueError, match="'many'"):
        Runner(None).map(int, [("1",), ("many",)], "")


def test_arrays_arrive_aligned_in_both_directions(client):
    def echo(array):
        return array.flags.aligned, array

    with on_cluster(client):
        results = Runner(None).map(echo, [(np.ones(size),) for size in range(1, 2000, 100)], "")
    assert all(was_aligned and array.flags.aligned for was_aligned, array in results)


@pytest.mark.parametrize(("n_jobs", "fans_out"), [(None, False), (2, True)])
def test_a_fit_inside_cross_validation_fans_out_only_on_request(client, n_jobs, fans_out):
    client.wait_for_workers(2)
    model = TreedGPRegressor(n_draws=10, n_jobs=n_jobs)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        cross_val_score(model, *make_data(40), cv=2, error_score="raise")
    assert any("_fit_and_score" in task["key"] for task in stream.data)
    assert any("_run_task" in task["key"] for task in stream.data) == fans_out
