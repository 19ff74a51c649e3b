from .patch cimport Patch
from .simd cimport Workspace, idx


cdef class Block(Workspace):
    cdef Patch patch
    cdef idx stride, n_values, n_observed
    cdef double* factor
    cdef double* noise
    cdef double* values
    cdef char* floored
    cdef double* solved
    cdef double* transposed
    cdef double* weights

    cdef int factorize(self, idx n_observed, bint for_gradient) except -1 nogil
    cdef double* whitened(self, idx row) noexcept nogil
    cdef void back_substitute(self, double* columns, idx stride, idx width) noexcept nogil
    cdef double log_determinant(self, idx first) noexcept nogil
    cdef double squared_error(self, idx first, idx column) noexcept nogil
    cdef int differentiate(
        self, idx first, idx n_targets, const double* precisions
    ) except -1 nogil
    cdef double noise_gradient(self, const double* noise_slopes) noexcept nogil
