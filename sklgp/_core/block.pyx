"""Gaussian algebra on one patch: its Cholesky factor, its likelihood and that one's gradient."""

from libc.math cimport log
from libc.string cimport memcpy, memset

from .patch cimport Patch, noise_floor
from .simd cimport Workspace, idx, padded, round_down, row_stride


cdef class Block(Workspace):
    """The caller loads the patch and fills `noise` and `values` (row by row) for it.

    The patch's first `n_observed` points are observed. After `factorize`, row i of `factor`
    holds row i of R, where R'R = K + noise, then R^-T times the covariances with the
    patch's other points, then R^-T times the values.
    """

    def __init__(self, Patch patch, idx n_values):
        self.patch = patch
        self.n_values = n_values
        self.stride = row_stride(patch.capacity + n_values)
        self.factor = self.doubles(patch.capacity * self.stride)
        self.noise = self.doubles(patch.capacity)
        self.values = self.doubles(patch.capacity * n_values)
        self.floored = <char*> self.doubles(patch.capacity)

    cdef int factorize(self, idx n_observed, bint for_gradient) except -1 nogil:
        """Return 1, or 0 if the kernel is not positive definite."""
        cdef idx i, j
        cdef idx size = self.patch.size
        cdef double floor
        cdef double* row
        self.n_observed = n_observed
        self.patch.matrix(self.factor, self.stride, for_gradient)
        for i in range(n_observed):
            row = self.factor + i * self.stride
            floor = noise_floor(row[i])
            self.floored[i] = self.noise[i] < floor
            row[i] += max(self.noise[i], floor)
            for j in range(self.n_values):
                row[size + j] = self.values[i * self.n_values + j]
            for j in range(size + self.n_values, padded(size + self.n_values)):
                row[j] = 0
        return self.loops.cholesky(self.factor, self.stride, n_observed, size + self.n_values)

    cdef double* whitened(self, idx row) noexcept nogil:
        """Return a row's errors given the rows before it, in standard deviations."""
        return self.factor + row * self.stride + self.patch.size

    cdef void back_substitute(self, double* columns, idx stride, idx width) noexcept nogil:
        """Multiply `width` columns by R^-1, in place."""
        cdef idx i
        cdef idx n = self.n_observed
        cdef double* diagonal
        cdef double* last = columns + (n - 1) * stride
        for i in range(n - 1, -1, -1):
            diagonal = self.factor + i * self.stride + i
            # From the bottom up, so that the row solved last is needed last.
            self.loops.subtract_rows(
                columns + i * stride, width, last, -stride, n - 1 - i,
                diagonal + n - 1 - i, -1, 1 / diagonal[0],
            )

    cdef double log_determinant(self, idx first) noexcept nogil:
        """Return that of the covariance of the rows from `first` on, given those before."""
        cdef double total = 0
        cdef idx i
        for i in range(first, self.n_observed):
            total += 2 * log(self.factor[i * self.stride + i])
        return total

    cdef double squared_error(self, idx first, idx column) noexcept nogil:
        cdef double total = 0
        cdef idx i
        for i in range(first, self.n_observed):
            total += self.whitened(i)[column] ** 2
        return total

    cdef int differentiate(
        self, idx first, idx n_targets, const double* precisions
    ) except -1 nogil:
        """Fill `weights` with the derivative in K of the loss of the rows from `first` on.

        The loss sums (log_determinant + precision * squared_error) / 2 over the first `n_targets`
        columns. With U the columns of R^-1 for those rows, a = K^-1 y for the rows before them,
        and d = U z for their whitened errors z, the derivative is
        (n_targets U U' - sum of precision * (d (a + d)' + a d')) / 2.
        """
        cdef idx i, j
        cdef idx n = self.n_observed
        cdef idx n_scored = n - first
        cdef idx start
        cdef idx width = n_scored + 2 * n_targets
        cdef idx stride = padded(width)
        cdef double* row
        cdef double* column
        if self.weights == NULL:
            with gil:
                self.solved = self.doubles(self.patch.capacity * padded(self.stride + n_targets))
                self.transposed = self.doubles((self.patch.capacity + 2 * n_targets) * self.stride)
                self.weights = self.doubles(self.patch.capacity * self.stride)
        # The columns of `solved` become U, then d, then a.
        memset(self.solved, 0, n * stride * sizeof(double))
        for i in range(n):
            row = self.solved + i * stride
            if i >= first:
                row[i - first] = 1
            start = n_scored + (n_targets if i < first else 0)
            memcpy(row + start, self.whitened(i), n_targets * sizeof(double))
        self.back_substitute(self.solved, stride, width)

        for i in range(n):
            row = self.solved + i * stride
            column = self.transposed + i
            for j in range(n_scored):
                column[j * self.stride] = -n_targets * row[j]
            row = row + n_scored
            column = column + n_scored * self.stride
            for j in range(n_targets):
                column[j * self.stride] = precisions[j] * (row[j] + row[n_targets + j])
                column[(n_targets + j) * self.stride] = precisions[j] * row[j]
        memset(self.weights, 0, self.patch.size * self.stride * sizeof(double))
        for j in range(width):
            for i in range(n, padded(n)):
                self.transposed[j * self.stride + i] = 0
        for i in range(n):
            start = round_down(i, self.loops.lanes)
            j = max(i - first, 0)  # U is upper triangular.
            row = self.weights + i * self.stride
            self.loops.subtract_rows(
                row + start, n - start, self.transposed + j * self.stride + start, self.stride,
                width - j, self.solved + i * stride + j, 1, 0.5,
            )
            if self.floored[i]:
                row[i] *= 1 + noise_floor(1)

    cdef double noise_gradient(self, const double* noise_slopes) noexcept nogil:
        """Return the loss's derivative in a parameter, given that of each row's noise."""
        cdef double total = 0
        cdef idx i
        for i in range(self.n_observed):
            if not self.floored[i]:
                total += self.weights[i * self.stride + i] * noise_slopes[i]
        return total
