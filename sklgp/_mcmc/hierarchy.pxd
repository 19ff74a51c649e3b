from sklgp._core.simd cimport Workspace, idx
from .stream cimport Stream


cdef class RegionPrior(Workspace):
    cdef idx n_lengths, n_real, form_at, n_forms
    cdef bint selects
    cdef const unsigned char[::1] free
    cdef const double[::1] medians, spreads, shared_spreads, form_weights
    cdef double[::1] centers, inclusion

    cdef bint matters(self, const double* theta, idx k) noexcept nogil
    cdef bint has_switches(self, const double* theta) noexcept nogil
    cdef double switch_probability(self, const double* theta, idx j) noexcept nogil
    cdef double form_probability(self, const double* theta) noexcept nogil
    cdef double log_density(self, const double* theta) noexcept nogil
    cdef double shared_log_density(self) noexcept nogil
    cdef void refresh(self, double* theta, Stream stream) noexcept nogil
    cdef void draw_relative(
        self, const double* source, double* theta, Stream stream
    ) noexcept nogil
    cdef double relative_log_ratio(self, const double* source, const double* theta) noexcept nogil
    cdef void update_shared(self, double** thetas, idx n_regions, Stream stream) noexcept nogil
