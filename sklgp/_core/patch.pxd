from .simd cimport LARGEST_OFFSET, Correlation, Workspace, idx


# Fills `form`, and leaves any tables that it points to in the keeping of `owner`.
cdef int describe(
    Correlation* form, Workspace owner, int family, double shape, bint with_shape_slope
) except -1


cdef class Patch(Workspace):
    cdef readonly idx capacity, n_dims, n_parameters
    cdef idx n_points, size
    # Set where several loads are parts of one matrix, and so must round each point alike.
    cdef bint shares_origin

    cdef int load(self, const idx* rows, idx size) except -1 nogil
    cdef int stretch(self, const double* factors) except -1 nogil
    cdef int diagonal(self, double* out) except -1 nogil
    cdef int column(self, idx point, double* out) except -1 nogil
    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil
    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil
    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil
    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil


cdef class NativePatch(Patch):
    cdef const double[:, ::1] points, queries, maps
    cdef const double[::1] variances, shapes
    cdef const idx[::1] families
    cdef Correlation* forms
    cdef idx n_terms, stride, packed_size
    cdef bint has_full_maps
    cdef bint has_origin
    cdef double* origin
    cdef double* offsets
    cdef double* factors
    cdef double* mapped
    cdef double* values
    cdef double* slopes
    cdef double* shape_slopes
    cdef double* packed_weights
    cdef double* gradient
    cdef double* correlations
    cdef double* panel
    cdef double* panel_values

    cdef int describe_terms(self, bint for_gradient) except -1
    cdef void find_origin(self, const idx* rows, idx size) noexcept nogil
    cdef inline const double* point(self, idx row) noexcept nogil
    cdef inline double* coordinates(self, idx term, idx dim) noexcept nogil
    cdef void apply_map(
        self, idx term, const double* offsets, idx stride, idx n, double* out
    ) noexcept nogil
    cdef void apply_maps(self) noexcept nogil


cdef inline double noise_floor(double variance) noexcept nogil:
    # Rounding in a Cholesky factorisation stays below this, so a valid kernel always factorises.
    cdef double relative = 1e-12
    # A point of zero variance still needs a positive pivot.
    cdef double absolute = 1e-300
    return max(relative * variance, absolute)


cdef inline double clip_offset(double offset) noexcept nogil:
    return min(max(offset, -LARGEST_OFFSET), LARGEST_OFFSET)


cdef inline idx count_rows(const idx* rows, idx width) noexcept nogil:
    """Return the length of a list of rows whose end is padded with -1."""
    while width > 0 and rows[width - 1] < 0:
        width -= 1
    return width
