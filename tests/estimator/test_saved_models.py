"""Pickles from earlier releases must keep predicting the same. Never regenerate one.

When the format changes, run this file to add pickles in the new format beside the old ones.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklgp
from common import make_data, unaligned
from estimators import VARIANTS
from sklgp._estimator.saved_state import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "stored" / "pickles"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pkl")), ids=lambda path: path.stem)
def test_an_old_pickle_predicts_the_same(path):
    model, queries, expected = pickle.loads(path.read_bytes())
    assert_allclose(model.predict(queries, return_std=True), expected, rtol=1e-6)
    assert model.sample_y(queries).shape == (*expected[0].shape, 1)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_model_loads_from_unaligned_buffers(name):
    model, buffers = getattr(sklgp, name)().fit(*make_data(20)), []
    saved = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    loaded = pickle.loads(saved, buffers=[unaligned(np.array(one.raw())) for one in buffers])
    assert loaded._scaling.scale.flags.aligned
    assert_allclose(loaded.sample_y(model.X_train_), model.sample_y(model.X_train_))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, variants in VARIANTS.items():
        path, rows = FOLDER / f"{name}-{FORMAT_VERSION}.pkl", np.linspace([0, 1], [1.2, 0], 5)
        if not path.exists():
            fitted = getattr(sklgp, name)(**(variants or [{}])[0]).fit(*make_data(60))
            path.write_bytes(pickle.dumps((fitted, rows, fitted.predict(rows, return_std=True))))
