"""Add a leaf's block to the covariance of all the query rows."""

from .._core.simd cimport idx


def add_lower(
    double[:, ::1] out,
    const idx[::1] rows,
    idx first,
    const double[:, ::1] block,
    double weight,
):
    """Add weight * block[i, j] to out[rows[first + i], rows[j]], on and below the diagonal.

    The rows ascend.
    """
    cdef idx i, j
    cdef double* target
    with nogil:
        for i in range(block.shape[0]):
            target = &out[rows[first + i], 0]
            for j in range(first + i + 1):
                target[rows[j]] += weight * block[i, j]
