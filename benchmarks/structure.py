"""Stations, seasons, peaks, rotated tables and several targets."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import delayed
from scipy import signal, special
from sklearn.gaussian_process.kernels import Matern

import peers
from measure import Row, Run, evaluate, fit_and_predict, on_all_cores, scores, table, timed
from problems import Split, head, read_map, split
from sklgp import KrigingRegressor, LocalApproxGPRegressor, StackedSpatialRegressor

SETTINGS = {"": "auto", ", structure=None": None}
FIGURES = ("Data", "Model", "RMSE", "NLPD", "Coverage")


def _gstat(data: Split, method: str) -> list[Run]:
    if not peers.version("gstat"):
        return []
    seconds, result = peers.run_r("gstat.R", data, method)
    return [Run(seconds, result[:, 0], np.sqrt(result[:, 1]))]


def stations(folder: Path) -> pd.DataFrame:
    """Stations in time.

    A year of daily PM10, as the log of 1 plus its value, at 56 stations. 13 others are predicted,
    day by day and as annual means, of which the table counts those inside their 95% interval.
    Altitude is a covariate, and the table has its slope per km. gstat kriges each day alone, with
    its own slope and one pooled exponential variogram.
    """
    frame = pd.read_csv(folder / "pm10_2005.csv.gz")
    frame = frame.assign(y=np.log1p(frame.y), altitude=frame.altitude / 1000)
    data = split(frame, ["east", "north", "day", "altitude"], frame.test == 1)
    names = frame.station[frame.test == 1].to_numpy()
    annual = pd.Series(data.y_test).groupby(names).mean()
    rows = []
    for name, make in {"local": LocalApproxGPRegressor, "stacked": StackedSpatialRegressor}.items():
        for label, structure in SETTINGS.items():
            model = make(spatial_features=[0, 1, 2], structure=structure)
            row = {"Data": "pm10_2005", "Model": name + label, **evaluate(model, data)}
            mean, std = model.predict_average(data.X_test, names, None, True, include_noise=True)
            row["Means"] = str(np.sum(np.abs(mean - annual) < 1.96 * std))
            rows.append(row | {"Slope": model.coef_[0], "Its std": model.coef_std_[0]})
    rows += [
        {"Data": "pm10_2005", "Model": "gstat", **scores(run, data)}
        for run in _gstat(data, "daily")
    ]
    return table(rows, *FIGURES, "Means", "Slope", "Its std", "Seconds")


def _standardized(data: Split) -> Split:
    center, scale = data.y.mean(), data.y.std()
    return data._replace(y=(data.y - center) / scale, y_test=(data.y_test - center) / scale)


def _ridge() -> Split:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12000, 20))
    u, v = (X @ np.linalg.qr(rng.normal(size=(20, 2))).Q).T
    return head(X, np.sin(2 * u) + u * np.tanh(v) + rng.normal(0, 0.1, len(X)), 10000)


def found(folder: Path) -> pd.DataFrame:
    """A cube, a series and tables.

    The local model. ``era5_cube`` has ten holes of eight hours. ``co2_weekly`` has two gaps and a
    forecast of five years. ``ridge20`` is 10,000 rows of a function of two mixtures of 20 columns,
    with noise. The tables are standardised.
    """
    series = pd.read_csv(folder / "co2_weekly.csv.gz")
    sets = {"era5_cube": read_map(folder, "era5_cube", ["lon", "lat", "hour"])}
    for part in ("gap", "forecast"):
        own = series[series.part.isin(["train", part])]
        sets[f"co2_weekly, {part}"] = split(own, ["t"], own.test == 1)
    sets["ridge20"] = _standardized(_ridge())
    for name in ("kin40k", "protein", "california"):
        frame = pd.read_csv(folder / f"{name}.csv.gz")
        sets[name] = _standardized(split(frame, frame.columns.drop(["y", "test"]), frame.test == 1))
    rows = [
        {
            "Data": name,
            "Model": f"local{label}",
            **evaluate(LocalApproxGPRegressor(structure=one), data),
        }
        for name, data in sets.items()
        for label, one in SETTINGS.items()
    ]
    return table(rows, *FIGURES, "Seconds")


def cokriging(folder: Path) -> pd.DataFrame:
    """Co-kriging.

    The log of zinc at 115 sites, from 40 others and from lead at all 155. gstat fits a linear model
    of coregionalisation, with a nugget and a spherical variogram.
    """
    frame = pd.read_csv(folder / "meuse_cokriging.csv")
    frame[["y", "lead"]] = np.log(frame[["y", "lead"]])
    data = split(frame, ["east", "north", "lead"], frame.test == 1)
    Y = np.column_stack([frame.y.where(frame.test == 0), frame.lead])
    both = Split(frame[["east", "north"]].to_numpy(float), Y, data.X_test[:, :2], data.y_test)
    runs = {}
    for label, structure in SETTINGS.items():
        seconds, mean, std = fit_and_predict(KrigingRegressor(structure=structure), both)
        runs[f"kriging{label}"] = Run(seconds, mean[:, 0], std[:, 0])
    runs.update(("gstat", run) for run in _gstat(data, "cokriging"))
    rows = [
        {"Data": "meuse_cokriging", "Model": name, **scores(run, data)}
        for name, run in runs.items()
    ]
    return table(rows, *FIGURES, "Seconds")


def curves(folder: Path) -> pd.DataFrame:
    """A curve for each run.

    150 runs of an epidemic simulator, each with 200 targets. Totals is the share of 300 other
    curves whose sum lies in the middle 95% of 400 draws.
    """
    frame = pd.read_csv(folder / "seir_curves.csv.gz")
    X, Y = (frame.filter(regex=f"^{letter}").to_numpy() for letter in "xy")
    is_test = (frame.test == 1).to_numpy()
    data = Split(X[~is_test], Y[~is_test], X[is_test], Y[is_test])
    rows = []
    for label, structure in SETTINGS.items():
        model = LocalApproxGPRegressor(structure=structure)
        row = {"Data": "seir_curves", "Model": f"local{label}", **evaluate(model, data)}
        low, high = np.quantile(
            model.sample_y(data.X_test, 400).sum(axis=1), [0.025, 0.975], axis=1
        )
        totals = data.y_test.sum(axis=1)
        rows.append(row | {"Totals": np.mean((low <= totals) & (totals <= high))})
    return table(rows, *FIGURES, "Totals", "Seconds")


LAYOUTS = ("series", "scatter", "grid", "cube", "stations", "lines", "table")


def _points(layout: str, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    if layout in ("grid", "cube"):
        n_dims = 2 + (layout == "cube")
        side = round(n_rows ** (1 / n_dims)) + 1
        return np.indices([side] * n_dims).reshape(n_dims, -1).T / side
    if layout == "stations":
        station, day = np.divmod(np.arange(n_rows), n_rows // 20)
        return np.column_stack([rng.random((21, 2))[station], 3 * day / day.max()])
    if layout == "lines":
        along = np.linspace(0, 1, n_rows // 6)
        lines = [np.column_stack([along, a + (b - a) * along]) for a, b in rng.random((6, 2))]
        return np.vstack([line[:, :: (-1) ** number] for number, line in enumerate(lines)])
    X = rng.random((n_rows, 6 if layout == "table" else 2))
    X[:, 4:] = X[:, 4:].round(1)
    return X


def _plain_fit(seed: int) -> Row:
    rng = np.random.default_rng(seed)
    layout = LAYOUTS[seed % len(LAYOUTS)]
    n_rows = int(rng.choice([200, 800, 2500]))
    if layout == "series":
        X = np.arange(n_rows, dtype=float)[:, None]
        y = signal.lfilter([1], [1, -rng.choice([0, 0.5, 0.95, 1])], rng.standard_normal(n_rows))
    else:
        X = _points(layout, n_rows, rng)
        length = rng.choice([0.05, 0.15, 0.5]) * np.sqrt(X.shape[1])
        covariance = Matern(length, nu=rng.choice([0.5, 1.5, 2.5]))(X)
        covariance += rng.choice([1e-6, 0.01, 0.3]) * np.eye(len(X))
        y = np.linalg.cholesky(covariance) @ rng.standard_normal(len(X))
    # The order alternates, as the first fit of a pair runs on a colder cache.
    order = [None, "auto"][:: (-1) ** seed]
    fits = {one: timed(LocalApproxGPRegressor(structure=one).fit, X, y) for one in order}
    seconds = {"Without": fits[None][0], "With": fits["auto"][0]}
    return {
        "Layout": layout,
        "Sets": 1,
        "With structure": int(bool(fits["auto"][1].structure_)),
        **seconds,
    }


def _peak_fit(n_rows: int, height: float, width: float, structure: str | None, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    top = rng.uniform(0.1, 0.9, 2)

    def surface(X: np.ndarray) -> np.ndarray:
        bell = np.exp(-((X - top) ** 2).sum(axis=1) / (2 * width**2))
        return np.sin(4 * X[:, 0]) * np.cos(3 * X[:, 1]) + height * bell

    X, near = rng.random((n_rows, 2)), rng.normal(top, width, (200, 2))
    model = LocalApproxGPRegressor(structure=structure).fit(X, surface(X) + rng.normal(size=n_rows))
    mean, std = model.predict(near, return_std=True, include_noise=False)
    errors = np.abs(mean - surface(near))
    return {
        "Found": len(model.structure_),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "Coverage": np.mean(errors < 1.96 * std),
    }


def peaks(_: Path) -> pd.DataFrame:
    """Narrow peaks.

    One bell on a smooth surface, under noise of sd 1, for the local model. The RMSE and the
    coverage are of the function, around the peak. Means of ten seeds.
    """
    rows = []
    for n_rows, height, width in [(3000, 5, 0.025), (20_000, 2.5, 0.02), (200_000, 1, 0.02)]:
        for suffix, structure in SETTINGS.items():
            tasks = (delayed(_peak_fit)(n_rows, height, width, structure, n) for n in range(10))
            names = {"Data": f"{n_rows:,} rows, height {height}", "Model": f"local{suffix}"}
            rows.append(names | pd.DataFrame(on_all_cores(tasks)).mean().to_dict())
    return pd.DataFrame(rows)


def _pocket_fit(
    likelihood: str, level: float, height: float, structure: str | None, seed: int
) -> Row:
    rng = np.random.default_rng(seed)
    top = rng.uniform(0.2, 0.8, 2)
    is_count = likelihood == "poisson"
    width = 0.025 if is_count else 0.035

    def mean(X: np.ndarray) -> np.ndarray:
        bell = np.exp(-((X - top) ** 2).sum(axis=1) / (2 * width**2))
        z = level + 0.7 * np.sin(4 * X[:, 0]) + height * bell
        return np.exp(z) if is_count else special.expit(z)

    X = rng.random((4000, 2))
    y = rng.poisson(mean(X)) if is_count else rng.random(len(X)) < mean(X)
    model = LocalApproxGPRegressor(likelihood=likelihood, structure=structure).fit(X, y)
    around = rng.normal(top, width, (500, 2))
    truth = mean(around)
    low, high = model.predict_interval(around, include_noise=False)
    return {
        "Found": float(bool(model.structure_)),
        "RMSE": np.sqrt(np.mean((model.predict(around) - truth) ** 2)),
        "Coverage": np.mean((low < truth) & (truth < high)),
    }


def pockets(_: Path) -> pd.DataFrame:
    """Clusters of cases.

    One bell in the log rate of 4,000 counts, or in the log odds of 4,000 labels, for the local
    model. The RMSE and the coverage are of the rate or the chance, around it. Means of ten seeds.
    """
    kinds = {
        "2 counts, times 12": ("poisson", 0.7, 2.5),
        "150 counts, times 4.5": ("poisson", 5, 1.5),
        "a chance of 2%, up to 95%": ("bernoulli", -4, 7),
    }
    rows = []
    for name, kind in kinds.items():
        for suffix, structure in SETTINGS.items():
            tasks = (delayed(_pocket_fit)(*kind, structure, seed) for seed in range(10))
            figures = pd.DataFrame(on_all_cores(tasks)).mean().to_dict()
            rows.append({"Data": name, "Model": f"local{suffix}", **figures})
    return pd.DataFrame(rows)


def false_alarms(_: Path) -> pd.DataFrame:
    """Data with none of it.

    Noise, autoregressions and random walks, and Matern fields at 200 to 2,500 points in several
    layouts. Each is fitted with the search and without, two sets at a time. The last column is the
    ratio of their total times.
    """
    fits = pd.DataFrame(on_all_cores(map(delayed(_plain_fit), range(105))))
    totals = fits.groupby("Layout", sort=False).sum()
    totals.loc["all"] = totals.sum()
    totals["Time"] = totals.pop("With") / totals.pop("Without")
    return totals.astype({"Sets": int, "With structure": int}).reset_index()


CASES = [stations, found, cokriging, curves, peaks, pockets, false_alarms]
