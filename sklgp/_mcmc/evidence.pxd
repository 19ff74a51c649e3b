from libc.stdint cimport uint64_t

from sklgp._core.block cimport Block
from sklgp._core.patch cimport Patch
from sklgp._core.simd cimport Correlation, idx
from .metropolis cimport Meter

# A region's parameters are one vector: the logs of its noise ratio, trend ratio, variance and
# intercept ratio, its log length scales (or index weights), a 0 or 1 for each, and its form.
cdef enum:
    NOISE = 0
    TREND = 1
    VARIANCE = 2
    INTERCEPT = 3
    LENGTHS = 4
    # The form of a region that has no correlation. The others count from 0.
    LINEAR = -1


cdef class RegionPatch(Patch):
    cdef const double[:, ::1] points, log_length_bounds
    cdef const double[::1] stretches
    cdef Correlation* forms
    cdef Correlation* form
    cdef idx n_lengths, n_active, stride
    cdef bint single_index
    cdef idx* active
    cdef double* factors
    cdef double* coordinates
    cdef double* packed

    cdef bint configure(self, const double* theta) noexcept nogil


cdef class Evidence(Meter):
    cdef RegionPatch patch
    cdef Block block
    cdef const double[:, ::1] values, log_gammas
    cdef const double[::1] known_noise, squared_misses, degrees
    cdef const idx[::1] groups
    cdef const idx[:, ::1] candidates
    cdef idx width, fit_size, max_exact, n_given, stamp
    cdef bint conjugate, learns_noise, learns_intercept, has_ties, is_linear
    cdef double prior_variance, noise_floor
    cdef idx* stamps
    cdef idx* members
    # For each row, a hash of its last block and parameters; and its errors and that block's log|K|.
    cdef uint64_t theta_key
    cdef uint64_t* keys
    cdef double* saved
    cdef double* row
    cdef double* posterior

    cdef void noise_terms(
        self, const double* theta, bint curved, double* own_noise, double* per_known
    ) noexcept nogil
    cdef double mean_miss(
        self, const idx* rows, idx n, double own_noise, double per_known
    ) noexcept nogil
    cdef int factorize(self, const idx* rows, idx n, const double* theta) except -1 nogil
    cdef int absorb_block(
        self, const idx* rows, idx n, idx first, const double* theta, double* fit
    ) except -1 nogil
    cdef int summarize(
        self, const idx* rows, idx n, const double* theta, double* fit
    ) except -1 nogil
    cdef double from_posterior(
        self, double log_det, double miss, idx n, const double* theta
    ) noexcept nogil
    cdef double score(self, const double* fit, idx n, const double* theta) noexcept nogil
    cdef double bound(
        self, const double* fit, const idx* rows, idx n, idx n_added, const double* theta
    ) noexcept nogil
    cdef int score_prefixes(
        self, const idx* rows, idx n, const double* theta, double* out
    ) except -1 nogil
    cdef double variance(self, idx n, const double* theta) noexcept nogil
