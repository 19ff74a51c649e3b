from sklgp._core.simd cimport Workspace, idx


cdef class Cohesion(Workspace):
    cdef const double[:, ::1] features
    cdef idx first, n_dims
    cdef const idx* labels
    cdef const idx* counts

    cdef void clear(self, idx slot) noexcept nogil
    cdef void add(self, idx slot, idx row, double sign) noexcept nogil
    cdef void refresh(self, idx slot) noexcept nogil
    cdef double value(self, idx slot) noexcept nogil
    cdef void add_gains(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil
