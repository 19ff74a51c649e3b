"""Dense algebra in calls that are short enough for Ctrl-C to get through."""

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.dense import cholesky, invert_from_cholesky
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats

from .parallel import batches, product_batches, stop_if_cancelled

# Shares of the diagonal to add, in turn. The first is the core's floor, and each step is as many
# digits as a factorisation can lose. The last always succeeds if the entries are finite.
_JITTERS = (0.0, RELATIVE_NOISE_FLOOR, 1e-8, 1e-4, 1e-2, 1.0)


def mirror_lower(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    for part in batches(len(matrix), 1, max_rows=256):
        corner = np.tril(matrix[part, part])
        matrix[part, part] = corner + np.tril(corner, -1).T
        matrix[part, part.stop :] = matrix[part.stop :, part].T
    return matrix


def solve_lower(factor: Floats, columns: Floats, transposed: bool = False) -> Floats:
    """Return the columns times the inverse of a lower triangle, or of its transpose."""
    out = np.array(columns, order="F")
    for part in product_batches(out.shape[1], factor.size / 2):
        out[:, part] = linalg.lapack.dtrtrs(factor, out[:, part], lower=True, trans=transposed)[0]
    return out


def jittered_cholesky(matrix: Floats) -> tuple[Floats, float]:
    """Factorise the lower triangle of a matrix that rounding may have left indefinite.

    Returns an array whose lower triangle is the factor, and the share by which the diagonal had
    to be raised.
    """
    for jitter in _JITTERS:
        factor = matrix.copy(order="F")
        np.einsum("ii->i", factor)[:] *= 1 + jitter
        if cholesky(factor, stop_if_cancelled):
            return factor, jitter
    raise IndefiniteKernelError


def inverse_from_factor(factor: Floats) -> Floats:
    """Return the inverse of L L', in the place of its Cholesky factor L."""
    invert_from_cholesky(factor, stop_if_cancelled)
    return mirror_lower(factor)


def reduce_rows(chunks: Iterable[Floats]) -> Floats:
    """Return an upper triangle whose columns have the same inner products as the chunks' do.

    A QR factorisation keeps the digits that forming those products would lose.
    """
    triangle = None
    for chunk in chunks:
        rows = chunk if triangle is None else np.vstack([triangle, chunk])
        triangle = np.asarray(np.linalg.qr(rows, mode="r"))
    assert triangle is not None
    return triangle
