"""The covariance of a small set of points, which is all that the local algorithms see."""

import numpy as np

from .matern import matern_slope_table, matern_table

from libc.math cimport fabs
from libc.string cimport memcpy

from .simd cimport (
    BOHMAN,
    GAUSSIAN,
    MATERN_12,
    MATERN_32,
    MATERN_52,
    MATERN_72,
    MAX_LANES,
    PANEL,
    PERIODIC,
    RATIONAL_QUADRATIC,
    SPHERICAL,
    TABULATED,
    TRUNCATED_POWER,
    WENDLAND_1,
    WENDLAND_2,
    Correlation,
    idx,
    padded,
    row_stride,
)

PERIODIC_FAMILY = PERIODIC
RATIONAL_QUADRATIC_FAMILY = RATIONAL_QUADRATIC
TABULATED_MATERN_FAMILY = TABULATED
COMPACT_FAMILIES = {
    "spherical": SPHERICAL,
    "wendland1": WENDLAND_1,
    "wendland2": WENDLAND_2,
    "bohman": BOHMAN,
    "power": TRUNCATED_POWER,
}
RELATIVE_NOISE_FLOOR = noise_floor(1)

# The step of central differences in a log stretch. Their error goes as its square.
cdef double LOG_STEP = 1e-4

cdef enum:
    # A kernel object gives its noise-free diagonal only within a matrix, so that is kept small.
    DIAGONAL_BATCH = 64


def matern_family(nu):
    """Return the fastest family for a Matern kernel whose shape is this fixed `nu`."""
    closed = {0.5: MATERN_12, 1.5: MATERN_32, 2.5: MATERN_52, 3.5: MATERN_72, np.inf: GAUSSIAN}
    return closed.get(nu, TABULATED)


cdef const double* keep_alive(Workspace owner, const double[:, ::1] table) except NULL:
    owner.buffers.append(table)
    return &table[0, 0]


cdef int describe(
    Correlation* form, Workspace owner, int family, double shape, bint with_shape_slope
) except -1:
    form.family = family
    form.shape = shape
    if family == TABULATED:
        form.table = keep_alive(owner, matern_table(shape))
        if with_shape_slope:
            form.shape_slope_table = keep_alive(owner, matern_slope_table(shape))


cdef class Patch(Workspace):
    """A reusable set of at most `capacity` points, with their covariance.

    Rows below `n_points` are training points; row `n_points + q` is query q.
    """

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        """Take these rows, unstretched."""

    cdef int stretch(self, const double* factors) except -1 nogil:
        """Multiply each column's offsets from the last loaded point by its factor."""

    cdef int diagonal(self, double* out) except -1 nogil:
        """Write each point's variance."""

    cdef int column(self, idx point, double* out) except -1 nogil:
        """Write the covariances of one point with all."""

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        """Write the upper triangle of the covariance matrix K."""

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        """Write the variances of up to PANEL queries, and each point's covariances with them.

        The rows of `out` have padded(n) entries. The capacity must leave room for the queries.
        """

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        """Write the gradient of sum(weights * K), given the weights' upper triangle."""

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        """Write the gradient of sum(weights * K) in the logs of the stretch factors."""


cdef class NativePatch(Patch):
    """A sum of terms, each variance * correlation(|map @ (x - x')|).

    `maps` has a row per term: a diagonal, or a flattened square matrix. A term's parameters
    are its log variance, its log shape and the entries of its map.
    """

    def __init__(self, families, variances, shapes, maps, points, queries, idx capacity):
        self.families = families
        self.variances = variances
        self.shapes = shapes
        self.maps = maps
        self.points = points
        self.queries = queries
        self.capacity = capacity
        self.n_points, self.n_dims = points.shape
        self.n_terms = len(families)
        self.has_full_maps = maps.shape[1] > self.n_dims
        self.n_parameters = self.n_terms * (2 + maps.shape[1])
        self.stride = row_stride(capacity)
        self.packed_size = padded(padded(capacity) * (capacity // 2 + MAX_LANES))
        self.origin = self.doubles(self.n_dims)
        self.offsets = self.doubles(self.n_dims * self.stride)
        self.factors = self.doubles(self.n_dims)
        self.mapped = self.doubles(self.n_terms * self.n_dims * self.stride)
        self.gradient = self.doubles(self.n_parameters)
        self.correlations = self.doubles(self.stride)
        self.forms = <Correlation*> self.doubles(self.n_terms * sizeof(Correlation))
        self.describe_terms(False)

    cdef int describe_terms(self, bint for_gradient) except -1:
        cdef idx term
        for term in range(self.n_terms):
            describe(self.forms + term, self, self.families[term], self.shapes[term], for_gradient)

    cdef void find_origin(self, const idx* rows, idx size) noexcept nogil:
        """Take each column's value nearest zero, among the rows or, for NULL, the first points.

        Offsets from it are as precise as the points themselves, whatever wild entry is there.
        """
        cdef idx i, k
        cdef const double* point
        for i in range(size):
            point = self.point(rows[i] if rows else i)
            for k in range(self.n_dims):
                if i == 0 or fabs(point[k]) < fabs(self.origin[k]):
                    self.origin[k] = point[k]
        self.has_origin = True

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        cdef idx i, k
        cdef const double* origin = self.origin
        cdef const double* point
        if not self.shares_origin:
            self.find_origin(rows, size)
        elif not self.has_origin:
            self.find_origin(NULL, self.n_points)
        self.size = size
        for i in range(size):
            point = self.point(rows[i])
            for k in range(self.n_dims):
                self.offsets[k * self.stride + i] = clip_offset(point[k] - origin[k])
        for k in range(self.n_dims):
            self.factors[k] = 1
        self.apply_maps()

    cdef inline const double* point(self, idx row) noexcept nogil:
        if row < self.n_points:
            return &self.points[row, 0]
        return &self.queries[row - self.n_points, 0]

    cdef inline double* coordinates(self, idx term, idx dim) noexcept nogil:
        return self.mapped + (term * self.n_dims + dim) * self.stride

    cdef void apply_map(
        self, idx term, const double* offsets, idx stride, idx n, double* out
    ) noexcept nogil:
        cdef idx entry, k
        for entry in range(self.maps.shape[1]):
            k = entry % self.n_dims
            self.loops.scale_into(
                offsets + k * stride,
                n,
                self.maps[term, entry] * self.factors[k],
                self.has_full_maps and k > 0,
                out + (entry // self.n_dims if self.has_full_maps else k) * stride,
            )

    cdef void apply_maps(self) noexcept nogil:
        cdef idx term
        for term in range(self.n_terms):
            self.apply_map(term, self.offsets, self.stride, self.size, self.coordinates(term, 0))

    cdef int stretch(self, const double* factors) except -1 nogil:
        memcpy(self.factors, factors, self.n_dims * sizeof(double))
        self.apply_maps()

    cdef int diagonal(self, double* out) except -1 nogil:
        cdef idx i
        cdef double total = 0
        for i in range(self.n_terms):
            total += self.variances[i]
        for i in range(self.size):
            out[i] = total

    cdef int column(self, idx point, double* out) except -1 nogil:
        cdef idx term
        cdef double* coords
        for term in range(self.n_terms):
            coords = self.coordinates(term, 0)
            self.loops.point_distances(
                coords, self.stride, self.n_dims, self.size, coords + point, self.stride,
                self.correlations,
            )
            self.loops.correlate(self.forms + term, self.size, self.correlations, NULL, NULL)
            self.loops.scale_into(self.correlations, self.size, self.variances[term], term > 0, out)

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        cdef idx q, k, term
        cdef idx length = self.size * padded(n)
        cdef double offset
        if self.panel == NULL:
            with gil:
                self.panel = self.doubles(2 * self.n_dims * PANEL)
                self.panel_values = self.doubles(self.capacity * PANEL)
        cdef double* mapped = self.panel + self.n_dims * PANEL
        cdef double* values
        for q in range(n):
            variances[q] = 0
            for term in range(self.n_terms):
                variances[q] += self.variances[term]
            for k in range(self.n_dims):
                offset = self.queries[queries[q], k] - self.origin[k]
                self.panel[k * PANEL + q] = clip_offset(offset)
        for term in range(self.n_terms):
            values = self.panel_values if term else out
            self.apply_map(term, self.panel, PANEL, n, mapped)
            self.loops.cross_distances(
                self.coordinates(term, 0), 1, self.stride, self.n_dims, self.size, mapped,
                padded(n), values,
            )
            self.loops.correlate(self.forms + term, length, values, NULL, NULL)
            self.loops.scale_into(values, length, self.variances[term], term > 0, out)

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        cdef idx term, length, offset
        # Searches over many candidates never get here, so they never pay for the triangles.
        if self.values == NULL:
            with gil:
                self.values = self.doubles(self.n_terms * self.packed_size)
        if for_gradient and self.slopes == NULL:
            with gil:
                self.slopes = self.doubles(self.n_terms * self.packed_size)
                self.shape_slopes = self.doubles(self.n_terms * self.packed_size)
                self.packed_weights = self.doubles(self.packed_size)
                self.describe_terms(True)
        for term in range(self.n_terms):
            offset = term * self.packed_size
            length = self.loops.pair_distances(
                self.coordinates(term, 0), self.stride, self.n_dims, self.size, self.values + offset
            )
            self.loops.correlate(
                self.forms + term,
                length,
                self.values + offset,
                self.slopes + offset if for_gradient else NULL,
                self.shape_slopes + offset if for_gradient else NULL,
            )
            self.loops.unpack_into(
                self.values + offset, self.size, self.variances[term], term > 0, out, stride
            )

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        cdef idx term, entry, k, offset
        cdef double* packed = self.packed_weights
        cdef idx length = self.loops.pack_weights(weights, stride, self.size, packed)
        cdef double variance
        for term in range(self.n_terms):
            offset = term * self.packed_size
            variance = self.variances[term]
            out[0] = variance * self.loops.dot(packed, self.values + offset, length)
            out[1] = 0
            if self.families[term] >= RATIONAL_QUADRATIC:
                out[1] = variance * self.loops.dot(packed, self.shape_slopes + offset, length)
            for entry in range(self.maps.shape[1]):
                k = entry % self.n_dims
                out[2 + entry] = 2 * variance * self.factors[k] * self.loops.pair_moment(
                    packed,
                    self.slopes + offset,
                    self.coordinates(term, entry // self.n_dims if self.has_full_maps else k),
                    self.offsets + k * self.stride,
                    self.size,
                )
            out += 2 + self.maps.shape[1]

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        cdef idx term, entry
        cdef idx width = self.maps.shape[1]
        self.parameter_gradient(weights, stride, self.gradient)
        for entry in range(self.n_dims):
            out[entry] = 0
        for term in range(self.n_terms):
            for entry in range(width):
                out[entry % self.n_dims] += (
                    self.gradient[term * (2 + width) + 2 + entry] * self.maps[term, entry]
                )

    def cross(self, double[:, ::1] out):
        """Fill out[q, i] with the covariance of query q and training point i."""
        cdef idx q, k, term
        cdef idx n = self.n_points
        cdef idx[::1] rows = np.arange(n, dtype=np.intp)
        cdef double* row = self.doubles(self.stride)
        cdef idx* pair = self.indices(2)
        cdef NativePatch probe = NativePatch(
            self.families, self.variances, self.shapes, self.maps,
            np.asarray(self.points), self.queries, 2,
        )
        probe.shares_origin = True
        with nogil:
            self.load(&rows[0], n)
            for q in range(out.shape[0]):
                # The query goes in the spare place after the points, which stay mapped.
                pair[1] = n + q
                probe.load(pair, 2)
                for term in range(self.n_terms):
                    for k in range(self.n_dims):
                        self.coordinates(term, k)[n] = probe.coordinates(term, k)[1]
                self.column(n, row)
                memcpy(&out[q, 0], row, n * sizeof(double))


cdef class ObjectPatch(Patch):
    """Any scikit-learn kernel, called through Python. Its parameters are the kernel's theta.

    With `with_noise` the matrix is `kernel(X)`, which holds any white noise. Otherwise it is
    `kernel(X, X)`, which does not.
    """

    cdef object kernel, points, queries, loaded, current, derivatives
    cdef bint with_noise

    def __init__(self, kernel, points, queries, idx capacity, bint with_noise):
        self.kernel = kernel
        self.points = points
        self.queries = queries
        self.capacity = capacity
        self.with_noise = with_noise
        self.n_points = len(points)
        self.n_parameters = kernel.n_dims
        self.n_dims = points.shape[1] if points.ndim == 2 else 0

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        self.size = size
        with gil:
            chosen = np.asarray(<const idx[:size]> rows)
            is_query = chosen >= self.n_points
            self.loaded = self.points[np.where(is_query, 0, chosen)]
            self.loaded[is_query] = self.queries[chosen[is_query] - self.n_points]
            self.current = self.loaded

    cdef object stretched(self, points, factors):
        return points[self.size - 1] + (points - points[self.size - 1]) * factors

    cdef int stretch(self, const double* factors) except -1 nogil:
        with gil:
            self.current = self.stretched(
                self.loaded, np.asarray(<const double[:self.n_dims]> factors)
            )

    cdef int diagonal(self, double* out) except -1 nogil:
        with gil:
            np.asarray(<double[:self.size]> out)[:] = signal_variance(self.kernel, self.current)

    cdef int column(self, idx point, double* out) except -1 nogil:
        with gil:
            column = self.kernel(self.current[point:point + 1], self.current)
            np.asarray(<double[:self.size]> out)[:] = column[0]

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        with gil:
            chosen = self.queries[np.asarray(<const idx[:n]> queries)]
            width = padded(n)
            np.asarray(<double[:self.size, :width]> out)[:, :n] = self.kernel(self.current, chosen)
            np.asarray(<double[:n]> variances)[:] = signal_variance(self.kernel, chosen)

    cdef object square(self, const double* matrix, idx stride):
        return np.asarray(<double[:self.size, :stride]> <double*> matrix)[:, :self.size]

    cdef object symmetric(self, const double* matrix, idx stride):
        upper = np.triu(self.square(matrix, stride))
        return upper + np.triu(upper, 1).T

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        with gil:
            if not self.with_noise:
                matrix = self.kernel(self.current, self.current)
            elif for_gradient:
                matrix, self.derivatives = self.kernel(self.current, eval_gradient=True)
            else:
                matrix = self.kernel(self.current)
            self.square(out, stride)[:] = matrix

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        with gil:
            gradient = np.tensordot(self.symmetric(weights, stride), self.derivatives)
            for i in range(self.n_parameters):
                out[i] = gradient[i]

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        with gil:
            # Kernel objects offer no derivative in their inputs, hence central differences.
            symmetric = self.symmetric(weights, stride)
            for k, direction in enumerate(np.eye(self.n_dims)):
                longer = self.stretched(self.current, np.exp(LOG_STEP * direction))
                shorter = self.stretched(self.current, np.exp(-LOG_STEP * direction))
                change = self.kernel(longer, longer) - self.kernel(shorter, shorter)
                out[k] = np.vdot(symmetric, change) / (2 * LOG_STEP)


def signal_variance(kernel, points):
    """Return a kernel's variance at each point, without its white noise."""
    out = np.empty(len(points))
    for start in range(0, len(points), DIAGONAL_BATCH):
        part = points[start:start + DIAGONAL_BATCH]
        out[start:start + DIAGONAL_BATCH] = np.diagonal(kernel(part, part))
    return out


def correlate(int family, double shape, squared_distances, bint with_slopes):
    """Return correlations, then their derivatives in the squared distance and the log shape.

    Without slopes the last two are empty.
    """
    cdef Workspace work = Workspace()
    cdef Correlation form
    cdef idx n = squared_distances.size
    cdef double[:, ::1] out = np.zeros((3 if with_slopes else 1, padded(n + 1)))
    cdef double* slope = &out[1, 0] if with_slopes else NULL
    cdef double* shape_slope = &out[2, 0] if with_slopes else NULL
    describe(&form, work, family, shape, with_slopes)
    np.asarray(out)[0, :n] = squared_distances.ravel()
    with nogil:
        work.loops.correlate(&form, n, &out[0, 0], slope, shape_slope)
    parts = [row[:n].reshape(squared_distances.shape) for row in np.asarray(out)]
    return tuple(parts + [np.empty(0)] * (3 - len(parts)))
