"""The frontal factorisation and what is read from it, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sklgp._core.frontal import Frontal, QuadraticForms
from sklgp._solvers.frontal import FrontalFactor


def regression(n_features, share_used):
    """Return features that overlap nearby ones and a few far ones, a target, and the precisions."""
    rng = np.random.default_rng(0)
    design = np.zeros((300, n_features))
    for row, start in enumerate(rng.integers(n_features, size=300)):
        columns = np.r_[start : min(start + 12, n_features), rng.integers(n_features)]
        design[row, columns] = rng.normal(size=len(columns))
    precisions = np.where(rng.random(n_features) < share_used, rng.random(n_features), np.inf)
    whole = np.column_stack([design, rng.normal(size=300)])
    return (
        whole,
        sparse.csr_array(np.triu(whole.T @ whole + 1e-200 * np.eye(n_features + 1))),
        precisions,
    )


@pytest.mark.parametrize(("n_features", "share"), [(1, 1), (40, 1), (41, 0), (230, 0.7)])
def test_it_agrees_with_the_dense_posterior(n_features, share, instruction_set):
    whole, products, precisions = regression(n_features, share)
    design, y, used = whole[:, :-1], whole[:, -1], np.isfinite(precisions)
    system = design[:, used].T @ design[:, used] + np.diag(precisions[used])
    covariance = np.zeros((n_features, n_features))
    covariance[np.ix_(used, used)] = np.linalg.inv(system)

    frontal = Frontal(products)
    frontal.panels(np.append(precisions, 0))
    assert_allclose(frontal.log_determinant, np.linalg.slogdet(system)[1])
    factor = FrontalFactor.of(products, precisions)
    assert_allclose(factor.mean(), covariance @ design.T @ y, atol=1e-10)
    assert_allclose(factor.remainder, y @ (y - design @ factor.mean()))
    loadings = factor.loadings(sparse.csr_array(design[:9]))
    assert_allclose(loadings @ loadings.T, design[:9] @ covariance @ design[:9].T, atol=1e-10)
    pattern = products * 0.0
    factor.add_covariance(pattern, 2.0)
    expected = 2 * np.pad(covariance, (0, 1)) * (products.toarray() != 0)
    assert_allclose(pattern.toarray(), expected, atol=1e-10)

    variables = np.argsort(design[:9] == 0, axis=1, kind="stable")[:, :13].repeat(2, axis=0)
    values = np.take_along_axis(design[:9].repeat(2, axis=0), variables, axis=1)
    found = QuadraticForms(pattern).of(np.where(values != 0, variables, -1), values)
    assert_allclose(found, 2 * (loadings**2).sum(axis=1).repeat(2), atol=1e-10)


def test_an_indefinite_matrix_is_reported():
    _, products, precisions = regression(60, 1)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        FrontalFactor.of(products, precisions - 1000)
