"""Simulators."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import functions
import peers
from measure import Row, Run, comparison, evaluate, on_all_cores, scores, table, timed
from problems import Split
from sklgp import (
    KrigingRegressor,
    LocalApproxGPRegressor,
    MultiFidelityRegressor,
    SimulatorCalibrator,
)
from sklgp.design import minimize

# Each has its function, its inputs, and its cheap and accurate runs.
PROBLEMS = {
    "Forrester": (functions.forrester, 1, 11, 4),
    "Currin": (functions.currin, 2, 40, 10),
    "Park": (functions.park, 4, 60, 12),
    "Borehole": (functions.borehole, 8, 100, 16),
}
FIGURES = ("RMSE", "NLPD", "Coverage", "Seconds")
# Above this, a search of Hartmann's function has not reached the deepest basin's bottom.
STALLED = 0.1
# The peer takes half a minute for each.
N_SEARCHES = 20


def mean(rows: list[Row]) -> Row:
    """Return the mean of each figure."""
    return pd.DataFrame(rows).mean().to_dict()


def two_levels(name: str, seed: int, is_unrelated: bool = False) -> Split:
    """Return runs whose last column is the level, and accurate test rows."""
    function, n_inputs, n_cheap, n_accurate = PROBLEMS[name]
    rng = np.random.default_rng(seed)
    cheap = rng.random((n_cheap, n_inputs))
    accurate = cheap[:n_accurate]
    if name == "Forrester":
        cheap = np.linspace(0, 1, n_cheap)[:, None]
        accurate = cheap[[0, 4, 6, 10]]
    queries = rng.random((1000, n_inputs))
    low = function(cheap)[0]
    if is_unrelated:
        low = low.std() * np.sin(cheap @ rng.normal(0, 6 / n_inputs**0.5, n_inputs) + rng.random())
    X = np.column_stack([np.vstack([cheap, accurate]), np.repeat([0, 1], [n_cheap, n_accurate])])
    y = np.r_[low, function(accurate)[1]]
    return Split(X, y, np.column_stack([queries, np.ones(1000)]), function(queries)[1])


def accurate_alone(data: Split) -> Row:
    """Score kriging from the accurate runs."""
    rows = data.X[:, -1] == 1
    own = Split(data.X[rows, :-1], data.y[rows], data.X_test[:, :-1], data.y_test)
    return evaluate(KrigingRegressor(), own)


def smt(data: Split) -> Row:
    """Score SMT's multi-fidelity kriging."""
    from smt.applications.mfk import MFK

    def fit_and_predict() -> tuple[np.ndarray, np.ndarray]:
        X = data.X[:, :-1]
        is_accurate = data.X[:, -1] == 1
        model = MFK(theta0=[1.0] * X.shape[1], print_global=False)
        model.set_training_values(X[~is_accurate], data.y[~is_accurate], name=0)
        model.set_training_values(X[is_accurate], data.y[is_accurate])
        model.train()
        queries = data.X_test[:, :-1]
        return model.predict_values(queries), model.predict_variances(queries)

    seconds, (means, variances) = timed(fit_and_predict)
    return scores(Run(seconds, means[:, 0], np.sqrt(np.maximum(variances[:, 0], 1e-20))), data)


def fidelities(_: Path) -> pd.DataFrame:
    """Two fidelities.

    Cheap and accurate runs of four functions: 11 and 4 of Forrester's, 40 and 10 of Currin's, 60
    and 12 of Park's, and 100 and 16 of the borehole. SMT runs ``MFK`` from ``theta0`` = 1. Means of
    three seeds.
    """
    rows = []
    for name in PROBLEMS:
        splits = [two_levels(name, seed) for seed in range(3)]
        ours = {"Multi-fidelity": mean([evaluate(MultiFidelityRegressor(), one) for one in splits])}
        theirs = {"SMT": mean(list(map(smt, splits)))} if peers.version("SMT") else {}
        rows += comparison(name, ours, theirs)
    return table(rows, "Data", "Model", *FIGURES, "Speedup")


def unrelated(_: Path) -> pd.DataFrame:
    """A cheap level of no use.

    The RMSE when the cheap runs are a random wave, beside kriging from the accurate runs alone.
    Means of ten seeds.
    """
    rows = []
    for name in PROBLEMS:
        splits = [two_levels(name, seed, is_unrelated=True) for seed in range(10)]
        both = mean([evaluate(MultiFidelityRegressor(), one) for one in splits])
        alone = mean(list(map(accurate_alone, splits)))
        rows.append({"Data": name, "Both levels": both["RMSE"], "Accurate alone": alone["RMSE"]})
    return pd.DataFrame(rows)


def run_calibration(seed: int) -> dict[str, Row]:
    """Score the calibrator with an emulator and with the function, and kriging."""
    rng = np.random.default_rng(seed)

    def field(X: np.ndarray) -> np.ndarray:
        discrepancy = 2 * (10 * X[:, 0] ** 2 + 4 * X[:, 1] ** 2) / (50 * X.prod(axis=1) + 10)
        return functions.tunable_currin(X, np.array([[0.2, 0.1]])) + discrepancy

    runs = rng.random((500, 4))
    X = np.tile(rng.random((50, 2)), (2, 1))
    y = field(X) + rng.normal(0, 0.5, 100)
    queries = rng.random((1000, 2))
    data = Split(X, y, queries, field(queries) + rng.normal(0, 0.5, 1000), field(queries))
    results = functions.tunable_currin(runs[:, :2], runs[:, 2:])
    seconds, emulator = timed(KrigingRegressor().fit, runs, results)
    emulated = evaluate(SimulatorCalibrator(emulator, [(0, 1)] * 2), data)
    emulated["Seconds"] += seconds
    direct = evaluate(SimulatorCalibrator(functions.tunable_currin, [(0, 1)] * 2), data)
    alone = evaluate(KrigingRegressor(), data)
    return {"Emulator": emulated, "Function": direct, "Field data alone": alone}


def calibration(_: Path) -> pd.DataFrame:
    """Calibration.

    The problem of laGP's demo: two settings, a discrepancy, and 50 field sites measured twice. The
    emulator is kriging from 500 runs, and its fit is timed too. Means of three seeds.
    """
    runs = [run_calibration(seed) for seed in range(3)]
    rows = [{"From": name, **mean([run[name] for run in runs])} for name in runs[0]]
    return table(rows, "From", *FIGURES)


def decay(X: np.ndarray, U: np.ndarray) -> np.ndarray:
    """Return a curve with a height and a rate."""
    return U[:, 0] * np.exp(-U[:, 1] * X[:, 0])


def settings(_: Path) -> pd.DataFrame:
    """The settings' intervals.

    How often they hold the true height and rate of a decay, from 15 noisy rows and with
    ``discrepancy=False``, in 200 simulations.
    """
    box = np.array([(0.5, 3), (0.2, 5)])
    ranks = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        truth = rng.uniform(*box.T)
        X = rng.random((15, 1))
        y = decay(X, truth[None]) + rng.normal(0, 0.1, 15)
        model = SimulatorCalibrator(decay, box, discrepancy=False, random_state=seed).fit(X, y)
        ranks.append((model.parameter_samples_ < truth).mean(axis=0))
    reach = 2 * np.abs(np.array(ranks) - 0.5)
    return pd.DataFrame(
        {"Interval": f"{level:.0%}", "Height": shares[0], "Rate": shares[1]}
        for level in (0.5, 0.8, 0.95)
        for shares in [(reach < level).mean(axis=0)]
    )


def path(_: Path) -> pd.DataFrame:
    """A path.

    100 points along a curve through laGP's grid of 40,401 rows, with its fixed kernel and a mean
    of zero. Roughness is the RMS of the error's second differences.
    """
    side = np.linspace(-2, 2, 201)
    X = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    steps = np.linspace(0, 1, 100)
    curve = np.column_stack([steps - 1.5, steps**2 - 1])
    kernel = RBF(np.sqrt(0.05)) + WhiteKernel(1e-4)
    model = LocalApproxGPRegressor(kernel, method="alc", optimizer=None, normalize_y=False)
    model.fit(X, functions.bumps(X))
    calls = {
        "``predict_path``": lambda: model.predict_path(curve),
        "``predict``": lambda: model.predict(curve, return_cov=True),
    }
    rows = []
    for name, call in calls.items():
        seconds, (means, _) = timed(call)
        errors = means - functions.bumps(curve)
        rmse, roughness = (np.sqrt(np.mean(one**2)) for one in (errors, np.diff(errors, 2)))
        rows.append({"Call": name, "RMSE": rmse, "Roughness": roughness, "Seconds": seconds})
    return pd.DataFrame(rows)


def our_search(seed: int, n_calls: int) -> float:
    """Return the lowest value that we find."""
    return minimize(functions.hartmann, [(0, 1)] * 6, n_calls, random_state=seed).fun


def their_search(seed: int, n_calls: int) -> float:
    """Return the lowest value that scikit-optimize finds."""
    from skopt import gp_minimize

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        box = [(0.0, 1.0)] * 6
        return gp_minimize(functions.hartmann, box, n_calls=n_calls, random_state=seed).fun


def regrets(search: Callable[[int, int], float], n_calls: int) -> Row:
    """Return the figures of some searches, which run side by side."""
    tasks = (delayed(timed)(search, seed, n_calls) for seed in range(N_SEARCHES))
    seconds, ends = np.transpose(on_all_cores(tasks))
    regret = ends - functions.HARTMANN_MINIMUM
    stalled = f"{np.sum(regret > STALLED)} of {N_SEARCHES}"
    return {"Mean regret": regret.mean(), "Stalled": stalled, "Seconds": seconds.mean()}


def hartmann(_: Path) -> pd.DataFrame:
    """Local minima.

    How far ``minimize`` ends above the minimum of Hartmann's function of six inputs, beside
    ``gp_minimize``, on the same seeds. A search has stalled if that is more than 0.1, as in the
    second basin. Seconds are for one search.
    """
    peer = "scikit-optimize"
    theirs = {peer: regrets(their_search, 70)} if peers.version(peer) else {}
    rows = comparison("70 calls", {"sklgp": regrets(our_search, 70)}, theirs)
    rows += comparison("120 calls", {"sklgp": regrets(our_search, 120)}, {})
    return table(rows, "Data", "Model", "Mean regret", "Stalled", "Seconds", "Speedup")


def run_noisy(seed: int) -> Row:
    """Return how far the reported minimum, and the luckiest draw, lie from the truth."""
    rng = np.random.default_rng(seed)
    result = minimize(
        lambda x: functions.branin(x) + rng.normal(0, 5), functions.BRANIN_BOUNDS, random_state=seed
    )
    error = result.fun - functions.branin(result.x)
    luckiest = result.func_vals.argmin()
    return {
        "Error of fun": error,
        "fun_std": result.fun_std,
        "Within two std": abs(error) < 2 * result.fun_std,
        "Error of the lowest draw": result.func_vals[luckiest]
        - functions.branin(result.x_iters[luckiest]),
    }


def noisy(_: Path) -> pd.DataFrame:
    """A noisy minimum.

    50 calls of Branin's function, with noise of standard deviation 5. Means of 20 seeds.
    """
    return pd.DataFrame([mean(on_all_cores(delayed(run_noisy)(seed) for seed in range(20)))])


CASES = [fidelities, unrelated, calibration, settings, path, hartmann, noisy]
