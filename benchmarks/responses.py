"""Wild, skewed, bounded and counted targets."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import delayed
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.metrics import log_loss

import odd_data
import peers
from everyday import ESTIMATORS, SURFACES, noisy_rows
from measure import Row, comparison, on_all_cores, table, timed
from problems import Split, read_map, split
from sklgp import KrigingRegressor, LocalApproxGPClassifier, LocalApproxGPRegressor
from sklgp.metrics import neg_crps_scorer

PLAIN = {"outliers": "keep", "warp": None, "bounds": None}


def skewed_sets(folder: Path) -> dict[str, list[Split]]:
    """Return each data set's splits."""
    zinc = pd.read_csv(folder / "meuse_zinc.csv")
    pol = pd.read_csv(folder / "pol.csv.gz")
    pol["y"] = (pol.y - pol.y[pol.test == 0].mean()) / pol.y[pol.test == 0].std()
    return {
        "rain": [odd_data.rain(seed) for seed in range(3)],
        "meuse_zinc": [split(zinc, ["east", "north"], zinc.fold == fold) for fold in range(10)],
        "us_gauges": [read_map(folder, "us_gauges", test="test_uniform")],
        "pol": [split(pol, pol.columns.drop(["y", "test"]), pol.test == 1)],
    }


def own_scores(model: LocalApproxGPRegressor, data: Split) -> Row:
    """Return the figures of a model's own predictive distribution."""
    seconds, mean = timed(lambda: model.fit(data.X, data.y).predict(data.X_test))
    lower, upper = model.predict_interval(data.X_test)
    return {
        "RMSE": np.sqrt(np.mean((mean - data.y_test) ** 2)),
        "CRPS": -neg_crps_scorer(model, data.X_test, data.y_test),
        "Coverage": np.mean((lower <= data.y_test) & (data.y_test <= upper)),
        "Seconds": seconds,
    }


def skewed(folder: Path) -> pd.DataFrame:
    """Skewed and bounded amounts.

    The local model, with its defaults and with ``outliers="keep", warp=None, bounds=None``. CRPS
    and coverage are those of its own distributions. Figures are means over three simulations of
    daily rain, and over ten folds of ``meuse_zinc``. ``pol`` is standardised.
    """
    rows = []
    for name, splits in skewed_sets(folder).items():
        for label, options in {"defaults": {}, "plain": PLAIN}.items():
            runs = [own_scores(LocalApproxGPRegressor(**options), data) for data in splits]
            rows.append({"Data": name, "Settings": label, **pd.DataFrame(runs).mean()})
    return pd.DataFrame(rows)


def _gpboost(kind: str, data: Split) -> dict[str, Row]:
    if not peers.version("GPBoost"):
        return {}
    likelihood = "poisson" if kind == "counts" else "bernoulli_probit"
    seconds, mean, variance = peers.gpboost_latent(data, likelihood)
    if kind == "counts":
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        rates = np.exp(mean[:, None] + np.sqrt(variance)[:, None] * nodes)
        loss = -np.log(stats.poisson.pmf(data.y_test[:, None], rates) @ weights / weights.sum())
    else:
        loss = -special.log_ndtr((2 * data.y_test - 1) * mean / np.sqrt(1 + variance))
    return {"GPBoost": {"Log loss": loss.mean(), "Seconds": seconds}}


def _count(data: Split) -> Row:
    model = LocalApproxGPRegressor(likelihood="poisson")
    seconds, _ = timed(lambda: model.fit(data.X, data.y).predict(data.X_test, return_std=True))
    loss = -model.log_predictive_density(data.X_test, data.y_test).mean()
    return {"Log loss": loss, "Seconds": seconds}


def _classify(model: LocalApproxGPClassifier, data: Split) -> Row:
    seconds, chances = timed(lambda: model.fit(data.X, data.y).predict_proba(data.X_test))
    return {"Log loss": log_loss(data.y_test, chances), "Seconds": seconds}


def discrete(_: Path) -> pd.DataFrame:
    """Counts and presence.

    Poisson counts and probit labels over a Matern 3/2 field, with 5,000 rows to predict. Both peers
    are given that family. GPBoost has its FITC preconditioner, 10 probe vectors and 50 draws for
    the variances, as its default solver takes far longer. The last rows are means of four fields.
    """
    counts = odd_data.latent_field("counts", 20000)
    presence = odd_data.latent_field("presence", 20000)
    few = [odd_data.latent_field("presence", 2000, seed) for seed in range(4)]
    exact = GaussianProcessClassifier(ConstantKernel() * Matern(0.1, nu=1.5))
    rows = comparison("20,000 counts", {"sklgp": _count(counts)}, _gpboost("counts", counts))
    ours = {"sklgp": _classify(LocalApproxGPClassifier(), presence)}
    rows += comparison("20,000 labels", ours, _gpboost("presence", presence))
    ours, theirs = (
        pd.DataFrame(_classify(model, data) for data in few).mean().to_dict()
        for model in (LocalApproxGPClassifier(), exact)
    )
    rows += comparison("2,000 labels", {"sklgp": ours}, {"scikit-learn": theirs})
    return table(rows, "Data", "Model", "Log loss", "Seconds", "Speedup")


def _errors_with_codes(make: Callable[[], KrigingRegressor], seed: int) -> Row:
    rng = np.random.default_rng(seed)
    n_rows = int(10 * 20 ** rng.random())
    X, y = noisy_rows("smooth", n_rows, seed)
    is_code = np.arange(n_rows) < rng.integers(1, n_rows // 4 + 1)
    code = (-9999, 999999, 1e20, -5000)[seed % 4]
    queries = rng.random((500, 2))
    with warnings.catch_warnings(action="ignore"):
        fits = [make().fit(X, np.where(is_code, code, y)), make().fit(X[~is_code], y[~is_code])]
    dirty, clean = (
        np.linalg.norm(one.predict(queries) - SURFACES["smooth"](*queries.T)) for one in fits
    )
    return {
        "ratio": dirty / clean,
        "found": np.array_equal(fits[0].dropped_, np.flatnonzero(is_code)),
    }


def codes(_: Path) -> pd.DataFrame:
    """Missing-value codes.

    40 data sets of 10 to 200 rows, of which up to a quarter hold -9999, 999999, 1e20 or -5000. The
    last is on no list of codes. The ratios are of the RMSE to that of a fit without those rows.
    """
    rows = []
    for name, make in ESTIMATORS.items():
        tasks = (delayed(_errors_with_codes)(make, seed) for seed in range(40))
        runs = pd.DataFrame(on_all_cores(tasks))
        ratios = {"Mean ratio": runs.ratio.mean(), "Worst ratio": runs.ratio.max()}
        rows.append({"Estimator": name, "Found exactly": int(runs.found.sum()), **ratios})
    return pd.DataFrame(rows)


def _alarms(shape: str, seed: int) -> Row:
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = KrigingRegressor().fit(*odd_data.clean(shape, seed))
    return {"Data sets": 1, "Rows dropped": len(model.dropped_), "Warnings": len(caught)}


def false_alarms(_: Path) -> pd.DataFrame:
    """Clean data.

    Ten shapes with peaks, poles and jumps, in 20 to 500 rows of 1 to 3 columns. Half have noise.
    All estimators share the search for wild rows. ``benchmarks/odd_data.py`` defines the shapes.
    """
    tasks = (delayed(_alarms)(shape, seed) for shape in odd_data.SHAPES for seed in range(30))
    return pd.DataFrame([pd.DataFrame(on_all_cores(tasks)).sum().to_dict()])


CASES = [skewed, discrete, codes, false_alarms]
