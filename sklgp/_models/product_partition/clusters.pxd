from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport Meter
from .cohesions cimport Cohesion


cdef class Clusters(Meter):
    cdef const double[:, ::1] features, terms
    cdef const double[::1] y, known_noise
    cdef Cohesion spatial, divisor, covariates
    cdef idx n_rows, n_terms, n_clusters, capacity, scratch_size
    cdef double log_concentration, noise_floor, most_log_noise, row_cost
    cdef bint learns_noise
    cdef double* coefficients
    cdef double* log_variances
    cdef double* precisions
    cdef idx* labels
    cdef idx* counts
    cdef idx* slots
    cdef double* log_counts
    cdef double* log_noises
    cdef double* noises
    cdef double* products
    cdef double* factors
    cdef double* whitened
    cdef double* log_dets
    cdef double* vector

    cdef void set_noise(self, idx slot, double log_noise) noexcept nogil
    cdef void clear(self, idx slot) noexcept nogil
    cdef void add_values(self, idx slot, idx row, double sign) noexcept nogil
    cdef void add(self, idx slot, idx row, idx sign) noexcept nogil
    cdef void solve(self, idx slot) noexcept nogil
    cdef void refresh(self, idx slot) noexcept nogil
    cdef void fill(self, idx slot, const idx* rows, idx n) noexcept nogil
    cdef void refill_values(self, idx slot, const idx* rows, idx n) noexcept nogil
    cdef double predict(self, idx slot, idx row, double* variance) noexcept nogil
    cdef double log_density(self, idx slot, idx row, double* residual) noexcept nogil
    cdef double fit(self, idx slot) noexcept nogil
    cdef double evidence(self, idx slot, const idx* rows, idx n) noexcept nogil
    cdef double cohesion(self, idx slot) noexcept nogil
    cdef void weigh(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil
    cdef void close(self, idx slot) noexcept nogil
