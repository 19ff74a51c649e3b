"""Algebra on the lower triangle of one large matrix, in place.

The work goes panel by panel, with a call to `checkpoint` in between. A single LAPACK call could
hold off Ctrl-C for many seconds.
"""

import numpy as np

from .patch import ObjectPatch

from libc.string cimport memcpy, memset

from .lapack cimport dgemm, dlauum, dpotrf, dsyrk, dtrmm, dtrsm, dtrtri
from .patch cimport Patch
from .simd cimport PANEL, Workspace, idx, padded, row_stride

cdef double ONE = 1
cdef double MINUS_ONE = -1

# A panel takes up to about width * n^2 operations. This many is half a second at 50 GFLOP/s.
cdef double PANEL_OPERATIONS = 2.5e10
# BLAS is inefficient on narrow panels, and wide ones delay the next checkpoint.
cdef double NARROWEST_PANEL = 32
cdef double WIDEST_PANEL = 192


cdef int panel_width(double n) noexcept:
    """Narrow the panels of the largest matrices, so that none takes much over half a second."""
    return <int> max(NARROWEST_PANEL, min(WIDEST_PANEL, PANEL_OPERATIONS / (n * n + 1)))


def cholesky(double[::1, :] matrix, checkpoint):
    """Replace K by L, where L L' = K. Returns False if K is not positive definite."""
    cdef int width, n_below
    cdef int n = matrix.shape[0]
    cdef int step = panel_width(n)
    cdef int j = 0
    cdef int failed = 0
    cdef double* corner
    cdef double* left
    while j < n and not failed:
        checkpoint()
        width = min(step, n - j)
        n_below = n - j - width
        corner = &matrix[j, j]
        left = &matrix[j, 0]
        with nogil:
            dsyrk("L", "N", &width, &j, &MINUS_ONE, left, &n, &ONE, corner, &n)
            dpotrf("L", &width, corner, &n, &failed)
            dgemm(
                "N", "T", &n_below, &width, &j, &MINUS_ONE, left + width, &n, left, &n,
                &ONE, corner + width, &n,
            )
            dtrsm("R", "L", "T", "N", &n_below, &width, &ONE, corner, &n, corner + width, &n)
        j += width
    return not failed and np.isfinite(np.diagonal(matrix)).all()


def invert_triangle(double[::1, :] matrix, checkpoint):
    """Replace a lower triangle by its inverse."""
    cdef int j, width, n_below, failed
    cdef int n = matrix.shape[0]
    cdef int step = panel_width(n)
    cdef double* corner
    for j in reversed(range(0, n, step)):
        checkpoint()
        width = min(step, n - j)
        n_below = n - j - width
        corner = &matrix[j, j]
        with nogil:
            dtrtri("L", "N", &width, corner, &n, &failed)
            if n_below:
                dtrmm(
                    "L", "L", "N", "N", &n_below, &width, &ONE, &matrix[j + width, j + width], &n,
                    corner + width, &n,
                )
                dtrmm(
                    "R", "L", "N", "N", &n_below, &width, &MINUS_ONE, corner, &n,
                    corner + width, &n,
                )


def invert_from_cholesky(double[::1, :] matrix, checkpoint):
    """Replace L by the inverse of L L'."""
    cdef int j, width, n_below, failed
    cdef int n = matrix.shape[0]
    cdef int step = panel_width(n)
    cdef double* corner
    cdef double* left
    invert_triangle(matrix, checkpoint)
    for j in range(0, n, step):
        checkpoint()
        width = min(step, n - j)
        n_below = n - j - width
        corner = &matrix[j, j]
        left = &matrix[j, 0]
        with nogil:
            dtrmm("L", "L", "T", "N", &width, &j, &ONE, corner, &n, left, &n)
            dlauum("L", &width, corner, &n, &failed)
            dgemm(
                "T", "N", &width, &j, &n_below, &ONE, corner + width, &n, left + width, &n,
                &ONE, left, &n,
            )
            dsyrk("L", "T", &width, &n_below, &ONE, corner + width, &n, &ONE, corner, &n)


def add_lower(
    double[:, ::1] out,
    const idx[::1] rows,
    idx first,
    const double[:, ::1] block,
    const double[::1] scales,
):
    """Add rows of a covariance to some rows and columns of `out`, on and below the diagonal.

    Row i of `block` belongs to variable first + i. Variable j is multiplied by scales[j], and
    stands at rows[j] of `out`. The rows ascend.
    """
    cdef idx i, j
    cdef double scale
    cdef double* target
    with nogil:
        for i in range(block.shape[0]):
            target = &out[rows[first + i], 0]
            scale = scales[first + i]
            for j in range(first + i + 1):
                target[rows[j]] += scale * scales[j] * block[i, j]


cdef class PairedRuns(Workspace):
    """The covariance of all of a patch's points, and its gradient, two runs of rows at a time.

    No derivative of the whole matrix is ever stored. A native patch must have its points as its
    queries too.
    """

    cdef Patch patch
    cdef idx n, run_length, n_runs, stride
    cdef bint holds_derivatives
    cdef idx* rows
    cdef double* tile
    cdef double* tile_gradient
    cdef double* variances

    def __init__(self, Patch patch):
        self.patch = patch
        self.n = patch.n_points
        patch.shares_origin = True
        self.run_length = self.n if patch.capacity >= self.n else patch.capacity // 2
        self.n_runs = (self.n + self.run_length - 1) // self.run_length
        self.stride = row_stride(patch.capacity)
        self.rows = self.indices(patch.capacity)
        self.tile = self.doubles(patch.capacity * self.stride)
        self.variances = self.doubles(PANEL)
        self.tile_gradient = self.doubles(patch.n_parameters)

    cdef int load(self, idx first, idx second, bint for_gradient) except -1 nogil:
        cdef idx row
        cdef idx size = 0
        for row in range(first * self.run_length, (first + 1) * self.run_length):
            self.rows[size] = row
            size += 1
        for row in range(second * self.run_length, min((second + 1) * self.run_length, self.n)):
            self.rows[size] = row
            size += 1
        self.patch.load(self.rows, size)
        self.patch.matrix(self.tile, self.stride, for_gradient)

    cdef void copy(
        self, double[::1, :] matrix, idx first, idx second, bint to_matrix
    ) noexcept nogil:
        """Copy the entries that belong to this pair of runs, to the matrix or from it."""
        cdef idx i
        cdef idx size = self.patch.size
        cdef idx run_length = self.run_length
        for i in range(size):
            if i < run_length and size > run_length:
                self.copy_row(matrix, i, run_length, size, to_matrix)
            # A run's own triangle belongs to the first pair that holds the run.
            if first == 0 and (i >= run_length or second == 1):
                self.copy_row(matrix, i, i, run_length if i < run_length else size, to_matrix)

    cdef inline void copy_row(
        self, double[::1, :] matrix, idx i, idx start, idx stop, bint to_matrix
    ) noexcept nogil:
        cdef double* in_tile = self.tile + i * self.stride + start
        cdef double* in_matrix = &matrix[self.rows[start], self.rows[i]]
        if to_matrix:
            memcpy(in_matrix, in_tile, (stop - start) * sizeof(double))
        else:
            memcpy(in_tile, in_matrix, (stop - start) * sizeof(double))

    cdef int fill_columns(self, double[::1, :] matrix, idx first) except -1 nogil:
        """Write one run's columns. Unlike a pair of runs, that works out no entry twice."""
        cdef idx i, width
        cdef idx size = min(self.run_length, self.n - first)
        cdef idx start = first + size
        cdef idx* later = self.rows + size
        cdef const double* row
        for i in range(size):
            self.rows[i] = first + i
        self.patch.load(self.rows, size)
        self.patch.matrix(self.tile, self.stride, False)
        for i in range(size):
            self.copy_row(matrix, i, i, size, True)
        while start < self.n:
            width = min(<idx> PANEL, self.run_length, self.n - start)
            for i in range(width):
                later[i] = start + i
            self.patch.with_queries(later, width, self.tile, self.variances)
            for i in range(size):
                row = self.tile + i * padded(width)
                memcpy(&matrix[start, first + i], row, width * sizeof(double))
            start += width

    def fill(self, double[::1, :] matrix, bint for_gradient, checkpoint):
        """Write the lower triangle."""
        cdef idx first, second
        self.holds_derivatives = for_gradient and self.n_runs == 1
        if self.n_runs > 1 and not isinstance(self.patch, ObjectPatch):
            for first in range(self.n_runs):
                checkpoint()
                with nogil:
                    self.fill_columns(matrix, first * self.run_length)
            return
        for second in range(1, max(self.n_runs, 2)):
            for first in range(second):
                checkpoint()
                with nogil:
                    self.load(first, second, self.holds_derivatives)
                    self.copy(matrix, first, second, True)

    def add_gradient(self, double[::1, :] weights, double[::1] out, checkpoint):
        """Add the gradient of sum(weights * K), given the weights' lower triangle."""
        cdef idx first, second, i
        for second in range(1, max(self.n_runs, 2)):
            for first in range(second):
                checkpoint()
                with nogil:
                    if not self.holds_derivatives:
                        self.load(first, second, True)
                    memset(self.tile, 0, self.patch.size * self.stride * sizeof(double))
                    self.copy(weights, first, second, False)
                    self.patch.parameter_gradient(self.tile, self.stride, self.tile_gradient)
                    for i in range(self.patch.n_parameters):
                        out[i] += self.tile_gradient[i]
