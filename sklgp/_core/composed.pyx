"""Patches for kernels that are no plain sum: dot products, and sums and products of patches."""

from libc.string cimport memcpy

from .patch cimport Patch
from .simd cimport PANEL, idx, padded, row_stride


cdef class DotPatch(Patch):
    """The kernel offset^2 + x'x. Its one parameter is the log of the offset."""

    cdef const double[:, ::1] points, queries
    cdef double squared_offset
    cdef idx stride
    cdef double* loaded
    cdef double* current
    cdef double* panel
    cdef double* row

    def __init__(self, double offset, points, queries, idx capacity):
        self.squared_offset = offset * offset
        self.points = points
        self.queries = queries
        self.capacity = capacity
        self.n_points, self.n_dims = points.shape
        self.n_parameters = 1
        self.stride = row_stride(capacity)
        self.loaded = self.doubles(self.n_dims * self.stride)
        self.current = self.doubles(self.n_dims * self.stride)
        self.panel = self.doubles(self.n_dims * PANEL)
        self.row = self.doubles(self.stride)

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        cdef idx i, k
        self.size = size
        for i in range(size):
            for k in range(self.n_dims):
                self.loaded[k * self.stride + i] = (
                    self.points[rows[i], k] if rows[i] < self.n_points
                    else self.queries[rows[i] - self.n_points, k]
                )
        memcpy(self.current, self.loaded, self.n_dims * self.stride * sizeof(double))

    cdef int stretch(self, const double* factors) except -1 nogil:
        cdef idx i, k
        cdef double last
        for k in range(self.n_dims):
            last = self.loaded[k * self.stride + self.size - 1]
            for i in range(k * self.stride, k * self.stride + self.size):
                self.current[i] = last + factors[k] * (self.loaded[i] - last)

    cdef void products(
        self, idx point, const double* others, idx stride, idx n, double* out
    ) noexcept nogil:
        cdef idx j
        for j in range(padded(n)):
            out[j] = -self.squared_offset
        self.loops.subtract_rows(
            out, n, others, stride, self.n_dims, self.current + point, self.stride, -1
        )

    cdef int diagonal(self, double* out) except -1 nogil:
        cdef idx i, k
        for i in range(self.size):
            out[i] = self.squared_offset
            for k in range(self.n_dims):
                out[i] += self.current[k * self.stride + i] ** 2

    cdef int column(self, idx point, double* out) except -1 nogil:
        self.products(point, self.current, self.stride, self.size, self.row)
        memcpy(out, self.row, self.size * sizeof(double))

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        cdef idx i
        for i in range(self.size):
            self.column(i, out + i * stride)

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        cdef idx i, k
        for i in range(n):
            variances[i] = self.squared_offset
            for k in range(self.n_dims):
                self.panel[k * PANEL + i] = self.queries[queries[i], k]
                variances[i] += self.queries[queries[i], k] ** 2
        for i in range(self.size):
            self.products(i, self.panel, PANEL, n, out + i * padded(n))

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        cdef idx i, j
        cdef double total = 0
        for i in range(self.size):
            total += weights[i * stride + i]
            for j in range(i + 1, self.size):
                total += 2 * weights[i * stride + j]
        out[0] = 2 * self.squared_offset * total

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        cdef idx i, j, k
        cdef double last
        cdef const double* x
        for k in range(self.n_dims):
            x = self.current + k * self.stride
            last = x[self.size - 1]
            out[k] = 0
            for i in range(self.size):
                for j in range(i, self.size):
                    out[k] += (1 + (j > i)) * weights[i * stride + j] * (
                        (x[i] - last) * x[j] + x[i] * (x[j] - last)
                    )


cdef class PairPatch(Patch):
    """The sum or the product of two patches on the same points, with the parameters of both."""

    cdef Patch first, second
    cdef bint is_product
    cdef idx stride
    cdef double* row
    cdef double* panel
    cdef double* first_matrix
    cdef double* second_matrix
    cdef double* own_weights

    def __init__(self, Patch first, Patch second, bint is_product):
        self.first = first
        self.second = second
        self.is_product = is_product
        self.capacity = first.capacity
        self.n_points = first.n_points
        self.n_dims = first.n_dims
        self.n_parameters = first.n_parameters + second.n_parameters
        self.stride = row_stride(self.capacity)
        self.row = self.doubles(max(self.stride, self.n_dims, <idx> PANEL))

    cdef inline void combine(self, const double* other, idx n, double* out) noexcept nogil:
        cdef idx j
        if self.is_product:
            for j in range(n):
                out[j] *= other[j]
        else:
            for j in range(n):
                out[j] += other[j]

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        self.size = size
        self.first.shares_origin = self.shares_origin
        self.second.shares_origin = self.shares_origin
        self.first.load(rows, size)
        self.second.load(rows, size)

    cdef int stretch(self, const double* factors) except -1 nogil:
        self.first.stretch(factors)
        self.second.stretch(factors)

    cdef int diagonal(self, double* out) except -1 nogil:
        self.first.diagonal(out)
        self.second.diagonal(self.row)
        self.combine(self.row, self.size, out)

    cdef int column(self, idx point, double* out) except -1 nogil:
        self.first.column(point, out)
        self.second.column(point, self.row)
        self.combine(self.row, self.size, out)

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        if self.panel == NULL:
            with gil:
                self.panel = self.doubles(self.capacity * PANEL)
        self.first.with_queries(queries, n, out, variances)
        self.second.with_queries(queries, n, self.panel, self.row)
        self.combine(self.panel, self.size * padded(n), out)
        self.combine(self.row, n, variances)

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        cdef idx i, n
        cdef bint keeps_first = for_gradient and self.is_product
        if self.first_matrix == NULL:
            with gil:
                self.first_matrix = self.doubles(self.capacity * self.stride * self.is_product)
                self.second_matrix = self.doubles(self.capacity * self.stride)
                self.own_weights = self.doubles(self.capacity * self.stride * self.is_product)
        self.first.matrix(out, stride, for_gradient)
        self.second.matrix(self.second_matrix, self.stride, for_gradient)
        for i in range(self.size):
            n = self.size - i
            if keeps_first:
                memcpy(self.first_matrix + i * self.stride + i, out, n * sizeof(double))
            self.combine(self.second_matrix + i * self.stride + i, n, out)
            out += stride + 1

    cdef const double* weights_of(
        self, const double* weights, idx stride, const double* other
    ) noexcept nogil:
        """Return the weights that one part has, given the other's matrix."""
        cdef idx i, j
        cdef double* own = self.own_weights
        if not self.is_product:
            return weights
        for i in range(self.size):
            for j in range(i, self.size):
                own[i * self.stride + j] = weights[i * stride + j] * other[i * self.stride + j]
        return own

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        cdef idx own_stride = self.stride if self.is_product else stride
        cdef const double* own = self.weights_of(weights, stride, self.second_matrix)
        self.first.parameter_gradient(own, own_stride, out)
        own = self.weights_of(weights, stride, self.first_matrix)
        self.second.parameter_gradient(own, own_stride, out + self.first.n_parameters)

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        cdef idx k
        cdef idx own_stride = self.stride if self.is_product else stride
        cdef const double* own = self.weights_of(weights, stride, self.second_matrix)
        self.first.stretch_gradient(own, own_stride, out)
        own = self.weights_of(weights, stride, self.first_matrix)
        self.second.stretch_gradient(own, own_stride, self.row)
        for k in range(self.n_dims):
            out[k] += self.row[k]
