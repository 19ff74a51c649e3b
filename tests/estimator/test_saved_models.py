"""Pickles of every released format keep opening. Never write a stored one again.

Each file holds a fitted model, some query rows, and the means and stds that it gave there.
"""

import io
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sklgp
from common import make_data, random_field, unaligned
from estimators import ALL, DEFAULTS
from sklgp._data.tracks import Tracks
from sklgp._estimator.saved_state import FORMAT_KEY
from sklgp._mcmc.mixture import Hedge
from sklgp._predictive.across_targets import Ties
from sklgp._predictive.links import Warp
from sklgp._predictive.response import Episode, Events
from sklgp._predictive.steps import Steps
from sklgp._solvers.cokriging import Coregion
from sklgp._solvers.components import TargetComponents
from sklgp._solvers.effects.kinds import Axis, Cycle, Effects, Levels

ROOT = Path(__file__).parents[2]
STORED = sorted((ROOT / "tests" / "stored" / "pickles").glob("*.pkl"))

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
every_pickle = pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)


class Raw:
    def __setstate__(self, state):
        self.state = state


class RawUnpickler(pickle.Unpickler):
    """Reads an estimator's state as it was written."""

    def find_class(self, module, name):
        return Raw if module == "sklgp" else super().find_class(module, name)


def assert_predicts_as_saved(model, queries, expected):
    mean, std = model.predict(queries, return_std=True)
    assert np.sqrt(np.mean(((mean - expected[0]) / expected[1]) ** 2)) < 0.02
    assert np.sqrt(np.mean((std / expected[1] - 1) ** 2)) < 0.005


@every_pickle
def test_an_old_pickle_predicts_the_same_and_can_be_saved_again(path):
    model, queries, expected = pickle.loads(path.read_bytes())
    assert_predicts_as_saved(model, queries, expected)
    assert_predicts_as_saved(pickle.loads(pickle.dumps(model)), queries, expected)
    assert model.sample_y(queries).shape == (*expected[0].shape, 1)


@every_pickle
def test_an_old_pickle_keeps_its_parameters_and_attributes(path):
    model = pickle.loads(path.read_bytes())[0]
    saved = RawUnpickler(io.BytesIO(path.read_bytes())).load()[0].state
    public = {name: value for name, value in saved.items() if not name.startswith("_")}
    assert {"X_train_", "y_train_", "kernel_", "kernel", "alpha"} <= set(public)
    defaults = type(model)().get_params(deep=False)
    assert all(getattr(model, name) == defaults[name] for name in defaults.keys() - public)
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        assert repr({name: getattr(model, name) for name in public}) == repr(public)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@every_pickle
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_an_old_pickle_can_be_cloned_and_refitted(path):
    model, queries, _ = pickle.loads(path.read_bytes())
    X, y = model.X_train_[:60], model.y_train_[:60]
    fresh = clone(model).fit(X, y).predict(queries)
    refitted = model.fit(X, y).predict(queries)
    # A warm start continues the saved chains, and so draws other numbers.
    assert np.array_equal(fresh, refitted) != getattr(model, "warm_start", False)


def awkward_rows():
    """Return rows with replicates, copies, a wild value, two targets and unequal known noise."""
    rng = np.random.default_rng(0)
    X = rng.random((110, 3))[np.r_[:110, :30]]
    y = random_field(X[:, :2], rng, 0.2, 0.5)[:, None] + rng.normal(0, 0.1, (140, 2))
    y[50, 0] = -9999
    return X, y, rng.choice([0, 0.01], 140)


@pytest.mark.parametrize("make", ALL)
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_loaded_model_is_conditioned_to_the_very_same_numbers(make):
    X, y, noise = awkward_rows()
    model = make()
    if "spatial_features" in model.get_params():
        model.set_params(spatial_features=[0, 1])
    model.fit(X, y, noise_variance=noise)
    expected = model.predict(X[:20] + 0.02, return_std=True)
    # Loading must not read parameters that were set after the fit.
    model.set_params(alpha=1.0, normalize_y=False, random_state=5)
    model.note = "kept"
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict(X[:20] + 0.02, return_std=True), expected)
    assert loaded.note == "kept" and loaded.alpha == 1.0


@pytest.mark.parametrize("make", DEFAULTS)
def test_a_pickle_is_small_and_an_unfitted_one_has_only_parameters(make):
    assert len(pickle.dumps(make().fit(*make_data(200)))) < 100_000
    unfitted = pickle.loads(pickle.dumps(make(alpha=0.5)))
    assert vars(unfitted) == make(alpha=0.5).get_params()


def field_names(saved):
    if isinstance(saved, dict):
        return set(saved).union(*map(field_names, saved.values()))
    return set().union(*map(field_names, saved)) if isinstance(saved, list | tuple) else set()


def test_the_manual_names_every_saved_field():
    page = (ROOT / "doc" / "saved_format.rst").read_text("utf-8")
    models = [pickle.loads(path.read_bytes())[0] for path in STORED]
    models.append(sklgp.WaveletSVGPRegressor(n_shifts=1).fit(*make_data(20)))
    models.append(sklgp.WaveletSVGPRegressor(n_inducing=9).fit(*make_data(20)))
    models.append(sklgp.FourierSVGPRegressor(n_inducing=9).fit(*make_data(20)))
    models.append(sklgp.TaperedGPRegressor(n_inducing=5, n_neighbors=5).fit(*make_data(20)))
    names_of_new = ("VoronoiGP", "ProductPartition", "TreedConvolution")
    models += [getattr(sklgp, f"{name}Regressor")().fit(*make_data(20)) for name in names_of_new]
    kinds = (Hedge, Warp, Steps, Events, Episode, Effects, Levels, Cycle, Axis, Tracks)
    names = {name for kind in (*kinds, TargetComponents, Ties, Coregion) for name in kind._fields}
    for model in models:
        state = model.__getstate__()
        assert set(state) == {
            FORMAT_KEY,
            "parameters",
            "attributes",
            "training",
            "history",
            "learned",
            "structure",
            "averages",
            "responses",
        }
        names |= field_names(
            [
                state[key]
                for key in ("training", "history", "learned", "structure", "averages", "responses")
            ]
        )
    # The keys of a warm start's signature are phrases for its message.
    undocumented = {name for name in names if " " not in name} - set(re.findall(r"``(\w+)``", page))
    assert not undocumented


@pytest.mark.parametrize("make", DEFAULTS)
def test_a_model_loads_from_unaligned_buffers(make):
    model, buffers = make().fit(*make_data(20)), []
    saved = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    loaded = pickle.loads(saved, buffers=[unaligned(np.array(one.raw())) for one in buffers])
    assert loaded._scaling.scale.flags.aligned and loaded._data.targets.flags.aligned
    assert_allclose(loaded.sample_y(model.X_train_), model.sample_y(model.X_train_))
