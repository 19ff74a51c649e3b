"""Generated shapes, dtypes, scales, repeats, row orders and batches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from estimators import DEFAULTS

quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)


@st.composite
def data_sets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_rows, n_columns = draw(st.integers(1, 30)), draw(st.integers(1, 5))
    dtype = draw(st.sampled_from([np.float64, np.float32, np.int32, np.bool_]))
    X = (rng.normal(0, 3, (n_rows, n_columns)).round(draw(st.sampled_from([0, 9])))).astype(dtype)
    X = (
        X[rng.integers(n_rows, size=n_rows + draw(st.integers(0, 10)))]
        if draw(st.booleans())
        else X
    )
    y = np.sin(X.astype(float)).sum(axis=1) + draw(
        st.sampled_from([0.05, 3])
    ) * rng.standard_normal(len(X))
    return X, y, rng.normal(0, 4, (9, n_columns)), rng


@pytest.mark.parametrize("make", DEFAULTS)
@quick
@given(data_sets(), st.integers(-40, 40))
def test_answers_ignore_scale_order_and_batches(make, data, exponent):
    X, y, Z, rng = data
    model = make().fit(X, y)
    mean, std = model.predict(Z, return_std=True)
    assert mean.shape == std.shape == (9,)
    assert np.isfinite([mean, std]).all() and (std >= 0).all()
    assert_allclose(np.diag(model.predict(Z, return_cov=True)[1]), std**2, rtol=1e-6)
    assert np.isfinite(model.sample_y(Z, 2)).all()
    assert_allclose(
        model.predict(Z[4:1:-1], return_std=True), [mean[4:1:-1], std[4:1:-1]], atol=1e-7
    )

    order, unit = rng.permutation(len(X)), 2.0**exponent
    other = (
        make()
        .fit(X[order].astype(float) * unit, y[order] / unit)
        .predict(Z * unit, return_std=True)
    )
    # One value of y has no spread to take a unit from.
    compared = slice(2 if len(X) > 1 else 1)
    assert_allclose(
        (np.array(other) * unit)[compared], [mean, std][compared], atol=0.02 * std.max()
    )
