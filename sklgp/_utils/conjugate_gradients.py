"""Solves with a large positive definite matrix, for several columns at once."""

from collections.abc import Callable, Sequence

import numpy as np

from sklgp._core.typing import Floats, Indices

from .parallel import stop_if_cancelled


def _inner(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    blocks: Sequence[tuple[Indices, Floats]],
    columns: Floats,
    tolerance: float,
    max_steps: int,
) -> Floats:
    """Return the matrix's inverse times the columns, to a relative `tolerance`.

    `blocks` are sets of rows, each with the inverse of the matrix on them. Their sum preconditions.
    SciPy's solver takes one column at a time, which reads a sparse matrix again for each.
    """

    def precondition(residuals: Floats) -> Floats:
        out = np.zeros_like(residuals)
        for rows, inverse in blocks:
            out[rows] += inverse @ residuals[rows]
        return out

    solution = np.zeros_like(columns)
    residuals = columns.copy()
    directions = precondition(residuals)
    sizes = first = _inner(residuals, directions)
    for _ in range(max_steps):
        stop_if_cancelled()
        if (sizes <= tolerance**2 * first).all():
            break
        products = multiply(directions)
        steps = sizes / (_inner(directions, products) + 1e-300)
        solution += steps * directions
        residuals -= steps * products
        preconditioned = precondition(residuals)
        before, sizes = sizes, _inner(residuals, preconditioned)
        directions = preconditioned + sizes / (before + 1e-300) * directions
    return solution
