from .simd cimport Workspace, idx


cdef class Frontal(Workspace):
    cdef const idx[::1] starts
    cdef const int[::1] columns
    cdef const double[::1] entries
    cdef idx size, room
    cdef readonly double log_determinant, remainder, n_operations
    cdef idx* places
    cdef idx* members
    cdef idx* earlier
    cdef double* front
    cdef double* update

    cdef idx gather(
        self, const double* added, const idx* pivots, idx n_pivots, idx n_held
    ) noexcept nogil
    cdef int make_room(self, idx n_members) except -1 nogil
    cdef int eliminate(self, const double* added, void* panels) except -1 nogil
