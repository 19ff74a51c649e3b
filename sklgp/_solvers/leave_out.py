"""What an exact model would predict without some of its rows, with no refit.

P is the inverse covariance of the rows, with any trend projected out, and A = P y is the dual.
Given the others, the rows H have covariance P_HH^-1 and errors P_HH^-1 A_H (Dubrule, 1983).
"""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats
from sklgp._data.labels import rows_by_label
from sklgp._utils.parallel import batches, stop_if_cancelled


def solve_within(precision: Floats, is_hidden: NDArray[np.bool_], vectors: Floats) -> Floats:
    """Return P_HH^-1 v_H for each set H of hidden rows, and zero on the other rows.

    `is_hidden` has shape (sets, rows), and `vectors` has shape (sets, rows, any).
    """
    out = np.zeros(vectors.shape)
    sizes = is_hidden.sum(axis=1)
    for equal_sets in rows_by_label(sizes):
        size = sizes[equal_sets[0]]
        for part in batches(len(equal_sets), size**2 * (100 + size)):
            stop_if_cancelled()
            sets = equal_sets[part, None]
            rows = np.nonzero(is_hidden[sets[:, 0]])[1].reshape(len(sets), size)
            blocks = precision[rows[:, :, None], rows[:, None, :]]
            out[sets, rows] = np.linalg.solve(blocks, vectors[sets, rows])
    return out
