from sklgp._core.simd cimport Workspace, idx


cdef class Cells(Workspace):
    cdef idx n_dims, n_rows, n_cells, stride
    cdef double* places
    cdef double* sites
    cdef idx* labels
    cdef idx* owners
    cdef double* squares
    cdef double* measured

    cdef double* site(self, idx cell) noexcept nogil
    cdef void copy(self, Cells other) noexcept nogil
    cdef void measure(self, const double* point, idx step) noexcept nogil
    cdef idx nearest(self, const double* point, idx step, double* square) noexcept nogil
    cdef void assign(self, idx cell) noexcept nogil
    cdef void claim(self, idx cell) noexcept nogil
    cdef void remove(self, idx cell) noexcept nogil
    cdef idx size_of(self, idx region) noexcept nogil


cdef class Division(Workspace):
    cdef idx capacity, n_slots, theta_size, fit_size
    cdef idx* counts
    cdef idx* starts
    cdef idx* rows
    cdef char* is_changed
    cdef double* thetas
    cdef double* fits
    cdef double* evidences

    cdef double* theta(self, idx region) noexcept nogil
    cdef double* fit(self, idx region) noexcept nogil
    cdef void copy(self, Division other) noexcept nogil
    cdef idx open_region(self) noexcept nogil
    cdef void count(self, Cells cells) noexcept nogil
    cdef void sort(self, Cells cells) noexcept nogil
