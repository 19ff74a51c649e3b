from .block cimport Block
from .simd cimport idx


cdef class Site(Block):
    cdef const double[:, ::1] all_values
    cdef const double[:] all_noise
    cdef idx* rows

    cdef idx load(self, const idx* design, idx width, idx query) except -1 nogil
    cdef double predict(self, double* mean) noexcept nogil
    cdef void write_weights(self, double* column, idx first, double* out) noexcept nogil
