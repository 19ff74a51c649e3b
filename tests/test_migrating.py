"""Run the recipes and table rows of doc/migrating.rst, and compare with the R packages' numbers."""

import json
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parents[1]
PAGE, INDEX = ((ROOT / "doc" / f"{name}.rst").read_text("utf-8") for name in ("migrating", "index"))
STORED, SPBPS = (
    json.loads((ROOT / "tests" / "stored" / f"{name}.json").read_text())
    for name in ("migrating", "spbps")
)
X, X_NEW, SMOOTH, JUMP = (np.array(STORED[name]) for name in ("X", "X_new", "smooth", "jump"))
LAGP, TGP = STORED["laGP"], STORED["tgp"]


def recipe(phrase, page=PAGE):
    """Return the one Python block that holds a phrase."""
    blocks = re.findall(r"\.\. code-block:: python\n\n((?:(?: {4}.*)?\n)+)", page)
    (block,) = (block for block in blocks if phrase in block)
    return textwrap.dedent(block)


def run(*blocks, **given):
    """Run blocks on the stored rows, and return the names that they set."""
    names = {}
    exec(recipe("import numpy", INDEX), names)
    names |= {"X": X, "y": SMOOTH, "X_new": X_NEW} | given
    for block in blocks:
        exec(block, names)
    return names


def changed(block, *rows):
    """Give a recipe's model the arguments that open the table rows with these left cells."""
    for row in rows:
        (arguments,) = re.findall(rf"\* - {re.escape(row)}.*\n +- ``(.+?)``", PAGE)
        assert block.count(".fit(") == 1
        block = block.replace(".fit(", f".set_params({arguments}).fit(")
    return block


def assert_like_lagp(names, expected, tolerance):
    # laGP leaves its nearest neighbours unsorted.
    neighbors = names["model"].local_neighbors(X_NEW)
    assert_array_equal(np.sort(neighbors) + 1, np.sort(expected["Xi"]))
    assert_allclose(names["mean"], expected["mean"], atol=tolerance / 10)
    assert_allclose(names["var"], expected["var"], rtol=tolerance)


@pytest.mark.parametrize(
    ("case", "rows", "tolerance"),
    [
        ("mle d", [], 1e-4),
        # The prior on the nugget has another scale.
        ("mle g", ["``g`` with ``mle=TRUE``"], 0.05),
        ("mle both", ["``d`` and ``g`` with ``mle=TRUE``"], 0.05),
    ],
)
def test_local_refits_are_lagps(case, rows, tolerance):
    names, expected = run(changed(recipe("LocalApproxGPRegressor("), *rows)), LAGP[case]
    assert_like_lagp(names, expected, tolerance)
    found = names["model"].local_estimates(X_NEW)
    assert_allclose(2 * found.length_scale[:, 0] ** 2, expected["d"], rtol=tolerance)
    assert_allclose(found.noise_level / found.variance_factor, expected["g"], rtol=tolerance)


@pytest.mark.parametrize("method", ["nn", "alc"])
def test_fixed_parameters_give_lagps_mean_and_variance(method):
    first = changed(recipe("LocalApproxGPRegressor("), f'``method="{method}"``')
    assert_like_lagp(run(first, recipe("local_fit=None")), LAGP[method], 1e-6)


def test_separable_neighbours_are_lagps_on_prescaled_columns():
    first = recipe("LocalApproxGPRegressor(").replace("= 0.2,", "= np.array([0.2, 0.8]),")
    assert_like_lagp(run(first, recipe("local_fit=None")), LAGP["prescaled"], 1e-6)


def test_the_full_process_is_lagps():
    names = run(recipe("LocalApproxGPRegressor("), recipe("KrigingRegressor("))
    for name in ["mean", "s2", "alc"]:
        assert_allclose(names[name], LAGP["full"][name], rtol=1e-3)


NO_TREE = "``bgp``, ``bgpllm``, ``blm``"
TGP_CASES = {
    "btgp": (JUMP, []),
    "btgpllm": (JUMP, ["``btgpllm``"]),
    "btlm": (JUMP, ["``btlm``"]),
    "btlm splitmin=2": (JUMP, ["``btlm``", "``splitmin``"]),
    "blm": (SMOOTH, [NO_TREE, "``btlm``"]),
    "bgpllm": (SMOOTH, [NO_TREE, "``btgpllm``"]),
    **{
        f"bgp corr={name}": (SMOOTH, [NO_TREE, f'``corr="{name}"``'])
        for name in ("expsep", "exp", "matern", "sim")
    },
    "bgp meanfn=constant": (SMOOTH, [NO_TREE, '``meanfn="constant"``']),
    "bgp nug.p=0 gd=c(0.1,0.5)": (SMOOTH, [NO_TREE, "``nug.p=0``"]),
}


@pytest.mark.parametrize("case", TGP_CASES)
def test_treed_predictions_are_close_to_tgps(case):
    (y, rows), expected = TGP_CASES[case], TGP[case]
    names = run(changed(recipe("TreedGPRegressor("), *rows), y=y, g=0.1, splitmin=2)
    # Both sides are Monte Carlo estimates, under different priors.
    std = np.sqrt(expected["s2"])
    assert_allclose((names["mean"] - expected["mean"]) / std, 0, atol=0.4)
    assert_allclose(names["std"], std, rtol=0.15)
    assert_allclose((names["quantiles"] - expected["q"]) / std[:, None], 0, atol=0.55)


def test_bte_counts_rounds():
    model = run(changed(recipe("TreedGPRegressor("), NO_TREE, "``btlm``"))["model"]
    assert model.trace_["depth"].shape == (1, 2500)
    assert model.n_burn * model.thin_[0] == 2000
    assert model.n_draws * model.thin_[0] == 5000


@pytest.mark.parametrize(
    ("index", "rows"), [(0, []), (1, []), (0, ["One target's inverse gamma prior"])]
)
def test_one_subset_and_candidate_give_spbps_posterior(index, rows):
    case = {name: np.array(value) for name, value in SPBPS[index].items()}
    X, q = np.column_stack([case["S"], case["X"][:, 1:]]), case["Y"].shape[1]
    model = run(
        changed(recipe("StackedSpatialRegressor("), *rows),
        X=X,
        y=case["Y"],
        **{name: case[name].reshape(1) for name in ("alpha", "phi")},
        **{name: case[name] for name in ("M0", "V0", "Psi0")},
        nu0=float(case["nu0"]),
        a=case["nu0"] / 2,
        b=case["Psi0"][0, 0] / 2,
    )["model"]
    for actual, expected in [
        (np.r_[np.ravel(model.intercept_), np.ravel(model.coef_)], case["M"]),
        (model.covariance_, case["Psi"] / (case["nu"] - q - 1)),
        (model.predict_latent(X), case["W"]),
    ]:
        assert_allclose(np.ravel(actual), np.ravel(expected), atol=1e-7)
