"""Kriging from one expert's rows under one candidate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import exact_block, whiten
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import stop_if_cancelled

from .expert import MAX_NATIVE_ROWS
from .grid import Candidate

# The entries of a matrix between queries and training rows, which then takes 8 MB.
_MAX_ENTRIES = 1_000_000
# So few rows are factorised in less time than a call to LAPACK takes to set up.
_FEW_ROWS = 150

Keeper = Callable[[Callable[[], Floats]], Floats]


def max_queries(n_rows: int) -> int:
    """Return how many queries repay one factorisation of an expert's rows."""
    return max(_MAX_ENTRIES // n_rows, 4 * n_rows)


class KrigedField(NamedTuple):
    """At some queries: the field's mean, the variance that the rows leave, and kriged terms.

    `term_products` is X' K^-1 X, for the training rows' terms X.
    """

    mean: Floats
    variance: Floats
    terms: Floats
    term_products: Floats


def krige(
    candidate: Candidate,
    table: Sites,
    dual: Floats,
    points: Floats,
    with_spread: bool,
    keep: Keeper | None = None,
) -> KrigedField:
    """Predict the field under one candidate, as if its coefficients were known.

    `keep` holds the factor for later calls.
    """
    covariance = candidate.covariance
    size = len(dual)
    terms = np.empty((0, 0))
    noise = table.noise(candidate.noise_ratio)
    step = max(_MAX_ENTRIES // size, 1)
    factor = None

    def factorize() -> Floats:
        return DenseKriging(covariance, table.points, dual, noise).factor

    if with_spread and keep and size > _FEW_ROWS:
        factor = keep(factorize)
    elif with_spread and max(size, len(points)) > MAX_NATIVE_ROWS:
        factor = factorize()
    parts = []
    for start in range(0, len(points), step):
        stop_if_cancelled()
        cross = covariance.cross(points[start : start + step], table.points)
        if not with_spread:
            parts.append((cross @ dual, np.empty(0), np.empty(0)))
            continue
        columns = np.vstack([cross, table.terms.T]).T
        if factor is None:
            columns = np.ascontiguousarray(columns)
            whitened = whiten(covariance, table.points, columns, noise, exact_block(size))
        else:
            whitened = linalg.solve_triangular(
                factor, columns, lower=True, overwrite_b=True, check_finite=False
            )
        field = whitened[:, : len(cross)]
        terms = whitened[:, len(cross) :]
        variance = np.maximum(1 - np.einsum("ij,ij->j", field, field), 0) + RELATIVE_NOISE_FLOOR
        parts.append((cross @ dual, variance, field.T @ terms))
    mean, variance, kriged = map(np.concatenate, zip(*parts, strict=True))
    return KrigedField(mean, variance, kriged, terms.T @ terms)
