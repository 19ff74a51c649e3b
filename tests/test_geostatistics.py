"""Run the recipes of doc/geostatistics.rst, and compare with gstat's and PyKrige's numbers."""

import json
import re

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from manual import ROOT, code_blocks
from sklgp import kernels
from sklgp.plotting import VariogramDisplay

matplotlib.use("agg")

PAGE = ROOT / "doc" / "geostatistics.rst"
STORED = json.loads((ROOT / "tests" / "stored" / "geostatistics.json").read_text())
FAMILIES = dict(re.findall(r'^(\w+ ``"\w+"``) +``(.+)``$', PAGE.read_text("utf-8"), re.MULTILINE))


def run(*phrases):
    """Run the blocks that hold these phrases on the stored rows, and return their names."""
    names = dict(vars(kernels))
    exec(code_blocks(ROOT / "doc" / "index.rst")[0], names)
    names |= {name: np.array(STORED[name]) for name in ("X", "y", "X_new")}
    for phrase in ("sites = ", "ordinary = ", *phrases):
        (block,) = (block for block in code_blocks(PAGE) if phrase in block)
        exec(block, names)
    return names


def assert_kriges_like(case, names, offset=0, noise=None, include_noise=True, **changes):
    model = clone(names["ordinary"]).set_params(**changes)
    model.fit(names["sites"][["x", "y"]], names["log_zinc"] - offset, noise)
    mean, std = model.predict(names["cells"][["x", "y"]], True, include_noise=include_noise)
    assert_allclose([mean + offset, std**2], STORED[case], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "phrase"),
    [("ordinary", "ordinary = "), ("universal", "universal = "), ("block", "predict_average")],
)
def test_recipes(case, phrase):
    names = run(phrase)
    assert_allclose([names["mean"], names["std"] ** 2], STORED[case], rtol=0, atol=1e-6)


@pytest.mark.parametrize("family", [name for name in STORED if "``" in name])
def test_variogram_models(family):
    names = run() | {"r": 400, "kappa": 1.3}
    kernel = eval(f"0.6 * {FAMILIES[family]} + WhiteKernel(0.05)", names)
    assert_kriges_like(family, names, kernel=kernel)


@pytest.mark.parametrize("case", ["anis", "anisotropy_angle"])
def test_anisotropy(case):
    names = run("rotated = ")
    assert_kriges_like(case, names, kernel__k1__k2=names["rotated"])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("beta", {"offset": 6, "trend": None}),
        ("linear", {"trend": "linear"}),
        ("quadratic", {"trend": "quadratic"}),
        ("Err", {"include_noise": False}),
        ("weights", {"noise": 1 / np.arange(1, 31)}),
    ],
)
def test_gstat_options(case, options):
    assert_kriges_like(case, run(), **options)


def test_empirical_variograms():
    names = run("universal = ")
    data = (names["sites"], names["log_zinc"])
    options = {"max_distance": 900, "n_bins": 3}
    displays = {
        "variogram": VariogramDisplay.from_data(*data, **options),
        "residual variogram": VariogramDisplay.from_estimator(names["universal"], **options),
    }
    for case, display in displays.items():
        found = np.array([display.distances, display.semivariances, display.n_pairs])
        assert_allclose(found[:, display.n_pairs > 0], STORED[case])
    default = VariogramDisplay.from_data(*data, n_directions=1)
    assert_allclose(default.distances[default.n_pairs > 0], STORED["default distances"])
    plt.close("all")
