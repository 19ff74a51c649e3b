from .simd cimport Correlation, Workspace, idx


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
    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil
    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil


cdef inline double noise_floor(double variance) noexcept nogil:
    # Rounding in a Cholesky factorisation stays below this, so a valid kernel always factorises.
    cdef double relative = 1e-12
    # A point of zero variance still needs a positive pivot.
    cdef double absolute = 1e-300
    return max(relative * variance, absolute)


cdef inline double clip_offset(double offset) noexcept nogil:
    # The square of this is finite, so a very distant query does not overflow.
    cdef double limit = 1e150
    return min(max(offset, -limit), limit)


cdef inline idx count_rows(const idx* rows, idx width) noexcept nogil:
    """Return the length of a list of rows whose end is padded with -1."""
    while width > 0 and rows[width - 1] < 0:
        width -= 1
    return width
