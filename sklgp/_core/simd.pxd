cdef extern from "loops.h" nogil:
    ctypedef Py_ssize_t idx

    enum:
        MAX_LANES
        PANEL
        MATERN_12
        MATERN_32
        MATERN_52
        MATERN_72
        GAUSSIAN
        SPHERICAL
        WENDLAND_1
        WENDLAND_2
        BOHMAN
        TRUNCATED_POWER
        RATIONAL_QUADRATIC
        TABULATED
        PERIODIC
        TABLE_LOWEST
        TABLE_OCTAVES
        TABLE_ROW_BITS
        TABLE_TERMS

    const double LARGEST_OFFSET

    ctypedef struct Correlation:
        int family
        double shape
        const double* table
        const double* shape_slope_table

    ctypedef struct Bundle:
        idx size, n_dims, n_values, n_terms, map_size
        const Correlation* forms
        const double* variances
        const double* maps
        double* points
        double* noise
        double* values
        double* mapped
        double* correlations
        double* slopes
        double* shape_slopes
        double* solved
        double* factor
        double* means
        double* diagonal_slopes

    ctypedef struct Loops:
        const char* name
        idx lanes
        void (*point_distances)(
            const double*, idx, idx, idx, const double*, idx, double*
        ) noexcept nogil
        idx (*pair_distances)(const double*, idx, idx, idx, double*) noexcept nogil
        void (*correlate)(const Correlation*, idx, double*, double*, double*) noexcept nogil
        void (*scale_into)(const double*, idx, double, int, double*) noexcept nogil
        void (*unpack_into)(const double*, idx, double, int, double*, idx) noexcept nogil
        idx (*pack_weights)(const double*, idx, idx, double*) noexcept nogil
        double (*dot)(const double*, const double*, idx) noexcept nogil
        double (*pair_moment)(
            const double*, const double*, const double*, const double*, idx
        ) noexcept nogil
        void (*subtract_rows)(
            double*, idx, const double*, idx, idx, const double*, idx, double
        ) noexcept nogil
        int (*cholesky)(double*, idx, idx, idx) noexcept nogil
        void (*back_substitute)(const double*, idx, idx, const double*, idx, double*) noexcept nogil
        void (*cross_distances)(
            const double*, idx, idx, idx, idx, const double*, idx, double*
        ) noexcept nogil
        void (*whiten_columns)(const double*, idx, idx, double*, idx, double*) noexcept nogil
        void (*weigh_nearby)(double*, idx, idx, double, double*) noexcept nogil
        int (*condition_bundle)(Bundle*, int) noexcept nogil
        void (*differentiate_bundle)(Bundle*, const double*, double*) noexcept nogil
        void (*pivot)(double*, idx, idx, const double*, double, idx, double*) noexcept nogil
        double (*update_gains)(
            const double*, double, const double*, idx, double*, double*, double*
        ) noexcept nogil


cdef class Workspace:
    cdef const Loops* loops
    # Arrays that native code points into.
    cdef list buffers
    cdef void** last_block
    cdef double* doubles(self, idx count) except NULL
    cdef idx* indices(self, idx count) except NULL


cdef inline idx round_down(idx n, idx lanes) noexcept nogil:
    """Round down to a multiple of `lanes`, which is a power of two."""
    return n & -lanes


cdef inline idx padded(idx n) noexcept nogil:
    return (n + MAX_LANES - 1) // MAX_LANES * MAX_LANES


cdef inline idx row_stride(idx n) noexcept nogil:
    # An odd number of cache lines, so that a column does not fall into one cache set.
    return padded(n) | MAX_LANES
