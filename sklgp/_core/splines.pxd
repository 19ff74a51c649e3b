from .simd cimport Workspace, idx


cdef class Splines(Workspace):
    cdef const idx[:, ::1] columns
    cdef const idx[::1] shape
    cdef const double[::1] low, high
    cdef readonly idx n_weights

    cdef void weigh(self, const double* point, idx* nodes, double* weights) noexcept nogil
