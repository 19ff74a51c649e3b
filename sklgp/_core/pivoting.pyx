"""A Cholesky factorisation that takes the most informative point next, and stops early."""

from libc.math cimport sqrt

from .patch cimport Patch
from .simd cimport Workspace, idx


cdef class Pivoter(Workspace):
    """Row i of `features` gets the covariances of pivot i with all points, given earlier pivots.

    They are in units of its standard deviation. `missed` is the sum over the points of the variance
    that is left, over their noise. The rows of `features` are padded to whole vectors.
    """

    cdef Patch patch
    cdef const double[::1] precisions
    cdef double[:, ::1] features
    cdef idx[::1] pivots
    cdef double* remaining
    cdef idx best
    cdef readonly idx rank
    cdef readonly double missed

    def __init__(self, Patch patch, precisions, features, pivots):
        cdef idx i
        cdef idx* rows = self.indices(patch.n_points)
        self.patch = patch
        self.precisions = precisions
        self.features = features
        self.pivots = pivots
        self.remaining = self.doubles(patch.n_points)
        for i in range(patch.n_points):
            rows[i] = i
        patch.load(rows, patch.n_points)
        patch.diagonal(self.remaining)
        self.survey()

    cdef void survey(self) noexcept nogil:
        cdef idx i
        cdef double share
        cdef double total = 0
        cdef double most = -1
        for i in range(self.patch.n_points):
            share = self.remaining[i] * self.precisions[i]
            total += share
            # The margin keeps rounding from choosing between points that tie, as on a grid.
            if share > most:
                most = 1.000001 * share
                self.best = i
        self.missed = total

    def run(self, idx most_rank, double tolerance):
        """Add pivots until `missed` is within the tolerance, or there are `most_rank`."""
        cdef idx i
        cdef idx n = self.patch.n_points
        cdef idx stride = self.features.shape[1]
        cdef double* first = &self.features[0, 0]
        cdef double* row
        with nogil:
            while self.rank < most_rank and self.missed > tolerance:
                row = first + self.rank * stride
                self.patch.column(self.best, row)
                self.loops.subtract_rows(
                    row, n, first, stride, self.rank, first + self.best, stride,
                    1 / sqrt(self.remaining[self.best]),
                )
                for i in range(n):
                    self.remaining[i] = max(self.remaining[i] - row[i] * row[i], 0)
                self.remaining[self.best] = 0
                self.pivots[self.rank] = self.best
                self.rank += 1
                self.survey()
