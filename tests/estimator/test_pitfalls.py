"""Small inputs that break Gaussian process libraries, each with its right answer."""

import functools
import pickle
import subprocess
import sys
import threading
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from common import make_data, rmse, truth, unaligned
from estimators import ALL, DEFAULTS, require_parameter, short_chains

X, y = make_data()
Z, _ = make_data(60, seed=1)
every_variant = pytest.mark.parametrize("make", ALL)
defaults_only = pytest.mark.parametrize("make", DEFAULTS)


def answer(make, X=X, y=y, Z=Z, **options):
    return np.array(make(**options).fit(X, y).predict(Z, return_std=True))


plain_answer = functools.cache(answer)


def assert_same(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=2e-4)


@every_variant
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1, 1e9), (1e200, 0)])
def test_units_of_y(make, scale, shift):
    mean, std = answer(make, y=y * scale + shift)
    assert_same([(mean - shift) / scale, std / scale], plain_answer(make))


@every_variant
@pytest.mark.parametrize(("scale", "shift"), [(1e4, [5e5, 4e6]), ([86400, 1e-6], [1.7e9, 0])])
def test_units_of_X(make, scale, shift):
    assert_same(answer(make, X=X * scale + shift, Z=Z * scale + shift), plain_answer(make))


@every_variant
def test_units_of_X_on_a_grid(make):
    grid = np.indices((20, 20)).reshape(2, -1).T / 19
    values = truth(grid) + np.random.default_rng(0).normal(0, 0.05, 400)
    moved = grid * [3.7, 1e4] + [11.1, 4e6]
    assert_same(answer(make, moved, values, moved), answer(make, grid, values, grid))


@every_variant
@pytest.mark.parametrize(
    ("rows", "values"),
    [(X, np.full(200, 0.1)), (X[:1], y[:1]), (np.tile(X[0], (200, 1)), y)],
    ids=["constant y", "one row", "one place"],
)
def test_nothing_to_learn(make, rows, values):
    mean, std = answer(make, rows, values)
    assert_allclose(mean, values.mean(), atol=1e-6)
    assert np.isfinite(std).all() and (std >= 0).all()


@every_variant
def test_a_constant_column_is_ignored_until_it_changes(make):
    model = make().fit(np.insert(X, 1, 0.7, axis=1), y)
    same, rounded, changed = (
        np.array(model.predict(np.insert(Z, 1, value, axis=1), return_std=True))
        for value in (0.7, np.float32(0.7), -3.0)
    )
    assert_same(same, plain_answer(make))
    assert_array_equal(rounded, same)
    assert_allclose(changed, [same[0], np.hypot(same[1], y.std())])


@every_variant
@pytest.mark.parametrize(
    ("counts", "jitter"),
    [(np.full(200, 3), 1e-9), (np.r_[500, np.ones(199, int)], 0)],
    ids=["3", "500"],
)
def test_replicates_inform_the_noise(make, counts, jitter):
    rng = np.random.default_rng(2)
    rows = np.repeat(X, counts, axis=0)
    rows += jitter * rng.standard_normal(rows.shape)
    queries = np.vstack([Z, X[0] + rng.normal(0, 0.02, (20, 2))])
    mean, std = answer(make, rows, truth(rows) + rng.normal(0, 0.05, len(rows)), queries)
    assert rmse(mean, truth(queries)) < 0.035
    assert 0.04 < np.median(std) < 0.065


@every_variant
def test_copied_and_shuffled_rows_change_nothing(make):
    rows = np.random.default_rng(0).permutation(np.r_[0:200, 0:200, 0:50])
    assert_same(answer(make, X[rows], y[rows]), plain_answer(make))


@every_variant
@pytest.mark.parametrize("n_rows", [2, 3, 7, 21])
def test_very_few_rows(make, n_rows):
    model = make().fit(X[:n_rows], y[:n_rows])
    mean, std = model.predict(Z, return_std=True)
    assert np.isfinite([mean, std]).all() and (std > 0).all()
    assert np.isfinite(model.sample_y(Z)).all()
    assert rmse(model.predict(X[:n_rows]), y[:n_rows]) <= y[:n_rows].std() * 1.001


@every_variant
def test_no_noise_and_dense_rows(make):
    rows = np.linspace(0, 1, 400)[:, None]
    model = make().fit(rows, np.sin(6 * rows[:, 0]))
    queries = np.vstack([rows[::7], rows[:-1:7] + 1e-3])
    mean, covariance = model.predict(queries, return_cov=True)
    assert_allclose(mean, np.sin(6 * queries[:, 0]), atol=1e-4)
    eigenvalues = np.linalg.eigvalsh(covariance)
    assert eigenvalues.min() > -1e-10 * eigenvalues.max()
    assert 0 < model.noise_floor_ < 1e-6


@every_variant
def test_the_date_line_and_the_pole(make):
    require_parameter(make, "coordinates")
    east = np.column_stack([175 + 5 * X[:, 0], 10 * X[:, 1]])
    signed = np.column_stack(
        [np.where(east[:, 0] > 177.5, east[:, 0] - 357.5, east[:, 0] + 2.5), east[:, 1]]
    )
    queries = np.array([[179.9, 5.0], [-179.9, 5.0]])
    across = answer(make, signed, y, queries, coordinates="lonlat")
    assert_allclose(across[0], truth(np.array([[0.48, 0.5], [0.52, 0.5]])), atol=0.06)
    assert_same(answer(make, signed % [360, np.inf], y, queries, coordinates="lonlat"), across)

    offsets = X - 0.5
    polar = np.column_stack([np.degrees(np.arctan2(*offsets.T)), 90 - np.hypot(*offsets.T)])
    at_pole = answer(make, polar, y, [[0, 90], [123, 90], [-57, 89.9999]], coordinates="lonlat")
    assert_allclose(at_pole[0], truth(np.array([[0.5, 0.5]]))[0], atol=0.06)
    assert np.ptp(at_pole, axis=1).max() < 0.005
    with pytest.raises(ValueError, match="swapped"):
        make(coordinates="lonlat").fit(signed[:, ::-1], y)


@every_variant
@pytest.mark.parametrize("distance", [1e6, 1e300])
def test_a_far_row_changes_no_other(make, distance):
    model = make().fit(X, y)
    mean, std = model.predict(np.vstack([Z, [distance, -distance]]), return_std=True)
    assert_allclose(model.predict(Z[:1], return_std=True), [mean[:1], std[:1]], rtol=1e-9)
    assert np.isfinite([mean[-1], std[-1]]).all() and std[-1] >= std[:-1].max()


@defaults_only
def test_a_million_queries_take_bounded_memory(make):
    # Averaging over fewer draws saves time, and changes nothing in how rows are batched.
    options = short_chains(make, n_kept=4)
    model, queries = (
        make(**options).fit(X[:100], y[:100]),
        np.random.default_rng(0).random((10**6, 2)),
    )
    tracemalloc.start()
    mean, _ = model.predict(queries, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert rmse(mean, truth(queries)) < 0.06


@defaults_only
@pytest.mark.parametrize("routing", [False, True])
def test_known_noise_is_split_with_the_rows(make, routing):
    noise = np.where(np.arange(200) % 4, 1e-4, 4.0)
    values = truth(X) + np.sqrt(noise) * np.random.default_rng(0).standard_normal(200)
    with sklearn.config_context(enable_metadata_routing=routing):
        folds = cross_validate(
            make(),
            X,
            values,
            cv=list(KFold().split(X))[::4],
            params={"noise_variance": noise},
            return_estimator=True,
        )
    assert max(rmse(model.predict(Z), truth(Z)) for model in folds["estimator"]) < 0.05


def read_only_map(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@defaults_only
def test_data_as_users_hold_it(make, tmp_path):
    rows, values = np.round(X[:110] * 1000), np.round(y[:110] * 1000)
    expected, originals = answer(make, rows, values, rows[:9] + 1), (rows.copy(), values.copy())
    conversions = {
        "float32": lambda a: a.astype(np.float32),
        "int16": lambda a: a.astype(np.int16),
        "fortran": np.asfortranarray,
        "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
        "map": lambda a: read_only_map(a, tmp_path / f"{a.size}.npy"),
        "unaligned": unaligned,
        "list": lambda a: a.tolist(),
        "pandas": lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a).astype("Int64"),
        "polars": lambda a: (pl.DataFrame if a.ndim == 2 else pl.Series)(a),
    }
    for name, convert in conversions.items():
        actual = answer(
            make, convert(rows), convert(values), convert(rows[:9] + 1), copy_X_train=False
        )
        assert_array_equal(actual, expected, err_msg=name)
    assert_array_equal(rows, originals[0])
    assert_array_equal(values, originals[1])


@defaults_only
def test_columns_in_another_order(make):
    frame = pd.DataFrame(X, columns=["east", "north"])
    with pytest.raises(ValueError, match="same order"):
        make().fit(frame, y).predict(frame[["north", "east"]])


def spoiled(array, value):
    array = array.astype(type(value) if isinstance(value, float) else object)
    array[3] = value
    return array


@defaults_only
@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        *[({}, {"X": spoiled(X, bad)}, "Input X") for bad in (np.nan, np.inf, "n/a", None)],
        *[({}, {"y": spoiled(y, bad)}, "Input y") for bad in (np.nan, -np.inf, "n/a", None)],
        ({}, {"X": pd.DataFrame({"a": X[:, 0], "town": ["Ely", "3"] * 100})}, "Input X.*Ely"),
        ({}, {"X": X * 1e200}, "X has a column"),
        ({}, {"y": y[:-1]}, "X and y"),
        *[
            ({}, {"noise_variance": bad}, "noise_variance")
            for bad in (-y * y, y[:5], np.nan, "low")
        ],
        *[({"alpha": bad}, {}, "alpha") for bad in (-1, np.inf, np.ones(7), None)],
        *[({"kernel": bad}, {}, "kernel") for bad in ("rbf", RBF([1, 2, 3]), RBF(-1.0), RBF(0.0))],
        ({"kernel": RBF(1, (2, 1))}, {}, "kernel has bounds"),
        ({"kernel": RBF(1, (1, np.inf)), "n_restarts_optimizer": 1}, {}, "n_restarts_optimizer"),
        ({"optimizer": "adam"}, {}, "optimizer"),
        ({"n_restarts_optimizer": -1}, {}, "n_restarts_optimizer"),
        ({"normalize_y": "yes"}, {}, "normalize_y"),
        ({"copy_X_train": None}, {}, "copy_X_train"),
        ({"random_state": "seed"}, {}, "random_state"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({"verbose": -1}, {}, "verbose"),
        *[
            ({"spatial_features": bad}, {}, "spatial_features")
            for bad in ([2], [], [0, 0], ["east"], [True], [0.5])
        ],
        ({"coordinates": "polar"}, {}, "coordinates"),
        ({"coordinates": "lonlat", "spatial_features": [0]}, {}, "two spatial columns"),
    ],
)
def test_bad_input_is_named_and_leaves_no_model(make, options, arguments, cause):
    for name in options:
        require_parameter(make, name)
    model = make(**options)
    with pytest.raises(ValueError, match=cause):
        model.fit(**{"X": X, "y": y, **arguments})
    assert vars(model).keys() == model.get_params(deep=False).keys()
    if sklearn.utils.get_tags(model).requires_fit:
        with pytest.raises(NotFittedError):
            model.predict(Z)


@defaults_only
def test_a_failed_refit_keeps_the_old_model(make):
    model = make().fit(X, y)
    before = model.predict(Z)
    with pytest.raises(ValueError, match="noise_variance"):
        model.fit(np.ones((200, 3)), y, noise_variance=-1)
    assert_array_equal(model.predict(Z), before)


def test_pickled_pipelines_in_a_new_process():
    pipelines = [make_pipeline(StandardScaler(), one.values[0]()).fit(X, y) for one in DEFAULTS]
    program = (
        "import pickle, sys; models, Z = pickle.load(sys.stdin.buffer); "
        "pickle.dump([one.predict(Z, return_std=True) for one in models], sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps((pipelines, Z))
    )
    expected = [pipeline.predict(Z, return_std=True) for pipeline in pipelines]
    assert_allclose(pickle.loads(output), expected, rtol=1e-9)


class ThreadSpy:
    """An optimiser that reports how many threads search at once in its process."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, objective, start, bounds):
        blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        on_main = threading.current_thread() is threading.main_thread()
        (self.folder / f"{blas}-{on_main}").touch()
        return start, objective(start, eval_gradient=False)


@defaults_only
def test_nested_parallelism_stays_within_the_cores(make, tmp_path):
    before = threadpool_info()
    model = make(
        1.0 * RBF(0.3) + WhiteKernel(0.01),
        optimizer=ThreadSpy(tmp_path),
        n_restarts_optimizer=3,
        n_jobs=2,
    )
    with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
        GridSearchCV(model, {"alpha": [1e-8, 1e-6]}, cv=2, n_jobs=2, refit=False).fit(X, y)
    assert [path.name for path in tmp_path.iterdir()] == ["1-True"]
    model.fit(X, y).predict(Z)
    assert (tmp_path / "1-False").exists() == (joblib.cpu_count() > 1)
    assert threadpool_info() == before


@defaults_only
def test_an_optimum_on_bounds_gives_one_warning(make):
    kernel = RBF(0.01, (0.005, 0.02)) + WhiteKernel(1e-3, "fixed")
    with pytest.warns(ConvergenceWarning, match="k1__length_scale") as caught:
        make(
            kernel,
            n_restarts_optimizer=2,
            **short_chains(make, n_burn=5, n_draws=5, n_kept=3, n_chains=1),
        ).fit(X, np.column_stack([y, -y]))
    assert len(caught) == 1


@every_variant
def test_defaults_give_no_warning(make):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert make().fit(X, y).score(Z, truth(Z)) > 0.99


@every_variant
def test_many_replicates_keep_their_noise_in_the_error_bars(make):
    if type(make()).__name__ == "FourierSVGPRegressor" and make().n_inducing:
        pytest.skip("So few waves take a step for noise.")
    rng = np.random.default_rng(0)
    rows = np.repeat(X[:40], 15, axis=0)
    first, again = 3.0 * (rows[:, 0] > 0.5) + rows[:, 1] + rng.normal(0, 0.3, (2, 600))
    mean, std = answer(make, rows, first, rows)
    assert 0.92 < np.mean(np.abs(again - mean) < 1.96 * std) < 0.99


@defaults_only
def test_equal_counts_at_one_site_are_replicates(make):
    assert_allclose(answer(make, np.ones((100, 2)), 1.0 * (np.arange(100) < 5))[0], 0.05, atol=0.01)


@defaults_only
def test_no_noise_in_distant_clusters(make):
    rows, _ = make_data(300)
    moved = rows + 1e4 * (np.arange(300) % 2)[:, None]
    assert rmse(answer(make, moved, truth(rows), Z)[0], truth(Z)) < 0.1


@defaults_only
def test_one_wild_entry_in_X(make):
    assert rmse(answer(make, spoiled(X, 1e9))[0], truth(Z)) < 0.06


@defaults_only
def test_masked_values_are_refused(make):
    with pytest.raises(ValueError, match="y has masked"):
        make().fit(X, np.ma.masked_greater(y, 1))
