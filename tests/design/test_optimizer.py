import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist

from sklgp import KrigingRegressor
from sklgp.design import Optimizer, minimize

SQUARE = {"a": (0, 1), "b": (0, 1)}
MIXED = {
    "rate": stats.loguniform(1e-6, 1),
    "layers": range(1, 9),
    "kind": ["oak", "elm", None],
    "mix": (-1, 1),
}


def bowl(point):
    return (point["a"] - 0.3) ** 2 + (point["b"] - 0.6) ** 2


def mixed_cost(point):
    numbers = (np.log10(point["rate"]) + 4) ** 2 / 4 + (point["layers"] - 3) ** 2 / 9
    return numbers + (point["kind"] != "elm") + point["mix"] ** 2


def run(optimizer, function, n_rounds, size):
    for _ in range(n_rounds):
        points = optimizer.ask(size)
        optimizer.tell(points, [function(point) for point in points])
    return optimizer


@pytest.fixture
def started():
    return run(Optimizer(SQUARE, random_state=0), lambda p: np.sin(9 * p["a"]) + p["b"], 1, 8)


def test_a_mixed_space_is_searched_on_its_own_scales():
    optimizer = run(Optimizer(MIXED, random_state=0), mixed_cost, 10, 4)
    best = optimizer.recommend()
    assert mixed_cost(best) < 0.15
    assert (type(best["rate"]), type(best["layers"]), best["kind"]) == (float, int, "elm")
    assert sum(point["rate"] < 1e-3 for point in optimizer.points_[:12]) == 6
    assert_allclose(
        optimizer.model_.predict(optimizer.transform(best)), mixed_cost(best), atol=0.05
    )


def test_batches_and_pending_points_keep_apart(started):
    points = [*started.ask(3), *started.ask(), *started.ask()]
    assert started.pending_ == points
    assert pdist(pd.DataFrame(points)).min() > 0.01
    rounded = {name: round(value, 2) for name, value in points[1].items()}
    started.tell(rounded, 0.0)
    started.cancel(points[3:])
    assert started.pending_ == [points[0], points[2]]
    with pytest.raises(ValueError, match="not pending"):
        started.cancel(points[3])


def test_a_pickle_loses_nothing_and_names_only_public_classes(started):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    run(started, bowl, 2, 1).ask(2)
    loaded = Recorder(io.BytesIO(pickle.dumps(started))).load()
    assert {name for name in modules if "sklgp" in name} <= {
        "sklgp",
        "sklgp.design",
        "sklgp.kernels",
    }
    assert loaded.pending_ == started.pending_
    assert run(loaded, bowl, 3, 1).points_ == run(started, bowl, 3, 1).points_


def test_failures_and_constraints_are_steered_around():
    optimizer = Optimizer(SQUARE, random_state=0)
    for _ in range(8):
        for point in optimizer.ask(3):
            if point["b"] < 0.3:
                optimizer.tell(point, None)
            else:
                optimizer.tell(point, bowl(point), constraints=0.5 - point["a"])
    assert_allclose(list(optimizer.recommend().values()), [0.5, 0.6], atol=0.05)
    assert np.isnan(optimizer.values_[8:]).sum() <= 4


def test_a_small_space_is_run_through_before_anything_is_repeated():
    optimizer = Optimizer({"n": range(3), "kind": ["a", "b"]}, random_state=0)
    points = run(optimizer, lambda point: point["n"], 4, 2).points_
    assert len({tuple(point.values()) for point in points[:6]}) == 6


def test_the_luckiest_of_noisy_runs_is_not_recommended():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": np.tile(np.linspace(0, 1, 11), 4)})
    values = 4 * (table.a - 0.3) ** 2 + rng.normal(0, 0.2, 44)
    values[6] = values.min() - 0.05
    optimizer = Optimizer({"a": (0, 1)})
    optimizer.tell(table, values)
    assert abs(optimizer.recommend()["a"] - 0.3) < 0.15


def test_a_noisy_minimum_is_reported_by_the_posterior():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: 9 * x[0] ** 2 + rng.normal(), [(-1, 1)], 22, random_state=0)
    truth = 9 * result.x[0] ** 2
    assert result.func_vals.min() < truth - 2 * result.fun_std < result.fun
    assert result.fun < truth + 2 * result.fun_std
    assert_allclose(result.model.predict([result.x]), result.fun)


def test_a_spent_basin_is_left_for_a_deeper_one():
    def wells(x):
        shallow = np.exp(-((x - 0.25) ** 2).sum() / 0.1)
        return -shallow - 1.3 * np.exp(-((x - 0.8) ** 2).sum() / 0.06)

    rng = np.random.default_rng(0)
    crowd = rng.normal(0.25, 0.12, (40, 4)).clip(0, 1)
    runs = np.vstack([rng.random((30, 4)), [0.65, 0.7, 0.95, 0.65], crowd, [0.25] * 4])
    earlier = {"x_iters": runs, "func_vals": [wells(x) for x in runs]}
    assert minimize(wells, [(0, 1)] * 4, 12, random_state=0, resume=earlier).fun < -1.1


def test_a_few_huge_values_do_not_hide_the_minimum():
    result = minimize(
        lambda x: np.exp(25 * np.abs(x - 0.3).sum()), [(0, 1)] * 2, 22, random_state=0
    )
    assert_allclose(result.x, 0.3, atol=0.03)


def test_most_runs_only_update_the_surrogate(monkeypatch):
    optimizer = run(Optimizer(SQUARE, random_state=0, n_initial=40), bowl, 1, 40)
    optimizer.ask()
    fitted = optimizer.model_.kernel_
    monkeypatch.setattr(KrigingRegressor, "fit", None)
    optimizer.tell({"a": 0.5, "b": 0.5}, 0.05)
    assert optimizer.model_.kernel_ == fitted
    assert len(optimizer.model_.X_train_) == 41


@pytest.mark.parametrize(
    ("name", "value"),
    [("rate", 2.0), ("layers", 2.5), ("layers", 9), ("kind", "ash"), ("mix", np.nan), ("extra", 1)],
)
def test_a_point_outside_the_space_names_its_entry(name, value):
    optimizer = Optimizer(MIXED, random_state=0)
    good, bad = optimizer.ask(2)
    with pytest.raises(ValueError, match=f"entry '{name}'"):
        optimizer.tell([good, bad | {name: value}], [1, 2])
    assert not optimizer.points_


def test_bad_input_is_named():
    for entry in [(1, 0), (0, np.inf), [], range(0), "abc", stats.norm, list(range(300))]:
        with pytest.raises(ValueError, match=r"space\['a'\]"):
            Optimizer({"a": entry})
    optimizer = Optimizer(SQUARE)
    for call, cause in [
        (lambda: optimizer.ask(10**9), "limit of 1,000"),
        (optimizer.recommend, "No run has succeeded"),
        (lambda: optimizer.tell({"a": 0.5}, 1), "lacks the entry 'b'"),
        (lambda: optimizer.tell(optimizer.ask(2), [1]), "1 results, for 2 points"),
        (lambda: optimizer.tell([[0.5, 0.5]], [1]), "list of dicts"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_batch_may_be_asked_of_a_space_that_is_used_up():
    optimizer = Optimizer({"a": range(3), "b": [True, False]}, random_state=0)
    for _ in range(5):
        points = optimizer.ask(3)
        optimizer.tell(points, [point["a"] + point["b"] for point in points])
    assert len(optimizer.points_) == 15
    assert optimizer.recommend() == {"a": 0, "b": False}


def test_a_row_of_a_frame_is_a_point():
    optimizer = Optimizer(SQUARE)
    optimizer.tell(pd.DataFrame({"a": [0.1], "b": [0.2]}).iloc[0], 1.0)
    assert optimizer.points_ == [{"a": 0.1, "b": 0.2}]
