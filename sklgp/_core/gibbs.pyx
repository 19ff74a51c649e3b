"""The covariance of a patch under a Matern kernel whose length and amplitude change over space.

With a and l the amplitude and length factors, m = 2 / (l^2 + l'^2), and r the distance after
the map, it is variance * a a' * (l l' m)^(d / 2) * correlation(r^2 m).
"""

from libc.math cimport exp, fabs, sqrt
from libc.string cimport memcpy, memset

from .patch cimport Patch, clip_offset, describe
from .simd cimport MAX_LANES, Correlation, idx, padded, round_down, row_stride
from .splines cimport Splines

# The fields are clipped here, so that no step of a search overflows.
cdef double LOG_LIMIT = 30
MAX_LOG_FACTOR = LOG_LIMIT


cdef class GibbsPatch(Patch):
    """`fields` has a row of nodes for the log amplitude, and one for the log length.

    The parameters are those nodes, and then those of a `NativePatch` with one term.
    """

    cdef const double[:, ::1] points, queries, fields
    cdef const double[::1] inverse_lengths
    cdef Splines splines
    cdef Correlation form
    cdef double variance
    cdef idx stride, n_varying
    cdef const double* origin
    # Per point.
    cdef double* offsets
    cdef double* mapped
    cdef double* amplitudes
    cdef double* lengths
    cdef double* log_factors
    cdef idx* nodes
    cdef double* node_weights
    cdef double* amplitude_slopes
    cdef double* length_slopes
    cdef double* correlations
    cdef double* ratios
    # Per pair, packed.
    cdef double* values
    cdef double* scales
    cdef double* distances
    cdef double* slopes
    cdef double* packed_weights
    cdef double* factors
    cdef double* gradient

    def __init__(
        self, int family, double variance, double shape, inverse_lengths, Splines splines, fields,
        points, queries, idx capacity,
    ):
        self.variance = variance
        self.inverse_lengths = inverse_lengths
        self.splines = splines
        self.fields = fields
        self.points = points
        self.queries = queries
        self.capacity = capacity
        self.n_points, self.n_dims = points.shape
        self.n_varying = splines.columns.shape[0] * splines.columns.shape[1]
        self.n_parameters = fields.size + 2 + self.n_dims
        self.stride = row_stride(capacity)
        self.offsets = self.doubles(self.n_dims * self.stride)
        self.mapped = self.doubles(self.n_dims * self.stride)
        self.amplitudes = self.doubles(self.stride)
        self.lengths = self.doubles(self.stride)
        self.log_factors = self.doubles(2 * self.stride)
        self.nodes = self.indices(capacity * splines.n_weights)
        self.node_weights = self.doubles(capacity * splines.n_weights)
        self.amplitude_slopes = self.doubles(self.stride)
        self.length_slopes = self.doubles(self.stride)
        self.correlations = self.doubles(self.stride)
        self.ratios = self.doubles(self.stride)
        self.factors = self.doubles(self.n_dims)
        self.gradient = self.doubles(self.n_parameters)
        describe(&self.form, self, family, shape, False)

    cdef inline const double* point(self, idx row) noexcept nogil:
        if row < self.n_points:
            return &self.points[row, 0]
        return &self.queries[row - self.n_points, 0]

    cdef void place(self, idx i, const double* point, const double* origin) noexcept nogil:
        """Put a point in place i, unstretched."""
        cdef idx k
        cdef idx n_weights = self.splines.n_weights
        cdef idx* nodes = self.nodes + i * n_weights
        cdef double* weights = self.node_weights + i * n_weights
        cdef double offset
        cdef double log_amplitude = 0
        cdef double log_length = 0
        for k in range(self.n_dims):
            offset = clip_offset(point[k] - origin[k])
            self.offsets[k * self.stride + i] = offset
            self.mapped[k * self.stride + i] = offset * self.inverse_lengths[k]
        self.splines.weigh(point, nodes, weights)
        for k in range(n_weights):
            log_amplitude += weights[k] * self.fields[0, nodes[k]]
            log_length += weights[k] * self.fields[1, nodes[k]]
        self.log_factors[2 * i] = log_amplitude
        self.log_factors[2 * i + 1] = log_length
        self.amplitudes[i] = exp(min(max(log_amplitude, -LOG_LIMIT), LOG_LIMIT))
        self.lengths[i] = exp(min(max(log_length, -LOG_LIMIT), LOG_LIMIT))

    cdef void resize(self, idx size) noexcept nogil:
        cdef idx i
        self.size = size
        for i in range(size, padded(size)):
            self.amplitudes[i] = 0
            self.lengths[i] = 1
        for i in range(self.n_dims):
            self.factors[i] = 1

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        cdef idx i
        self.origin = self.point(rows[0])
        for i in range(size):
            self.place(i, self.point(rows[i]), self.origin)
        self.resize(size)

    cdef int stretch(self, const double* factors) except -1 nogil:
        cdef idx k
        memcpy(self.factors, factors, self.n_dims * sizeof(double))
        for k in range(self.n_dims):
            self.loops.scale_into(
                self.offsets + k * self.stride, self.size, self.inverse_lengths[k] * factors[k],
                False, self.mapped + k * self.stride,
            )

    cdef int diagonal(self, double* out) except -1 nogil:
        cdef idx i
        for i in range(self.size):
            out[i] = self.variance * self.amplitudes[i] * self.amplitudes[i]

    cdef void warp(
        self, idx i, idx start, idx n, double* distances, double* scales
    ) noexcept nogil:
        """Multiply squared distances from point i by m, and write the correlation's factors."""
        cdef idx j, _
        cdef double m
        cdef double own_length = self.lengths[i]
        cdef double own_scale = self.variance * self.amplitudes[i]
        cdef const double* lengths = self.lengths + start
        cdef const double* amplitudes = self.amplitudes + start
        cdef double* ratios = self.ratios
        for j in range(n):
            m = 2 / (own_length * own_length + lengths[j] * lengths[j])
            distances[j] *= m
            ratios[j] = own_length * lengths[j] * m
        for j in range(n):
            scales[j] = own_scale * amplitudes[j]
        for _ in range(self.n_varying // 2):
            for j in range(n):
                scales[j] *= ratios[j]
        if self.n_varying % 2:
            for j in range(n):
                scales[j] *= sqrt(ratios[j])

    cdef int column(self, idx point, double* out) except -1 nogil:
        cdef idx j
        cdef double* correlations = self.correlations
        self.loops.point_distances(
            self.mapped, self.stride, self.n_dims, self.size, self.mapped + point, self.stride,
            correlations,
        )
        self.warp(point, 0, self.size, correlations, out)
        self.loops.correlate(&self.form, self.size, correlations, NULL, NULL)
        for j in range(self.size):
            out[j] *= correlations[j]

    cdef int with_queries(
        self, const idx* queries, idx n, double* out, double* variances
    ) except -1 nogil:
        cdef idx i, q
        cdef idx first = self.size
        cdef double* row
        for q in range(n):
            self.place(first + q, &self.queries[queries[q], 0], self.origin)
            variances[q] = self.variance * self.amplitudes[first + q] ** 2
        for i in range(first):
            row = out + i * padded(n)
            self.loops.point_distances(
                self.mapped + first, self.stride, self.n_dims, n, self.mapped + i, self.stride,
                self.correlations,
            )
            self.warp(i, first, n, self.correlations, row)
            self.loops.correlate(&self.form, n, self.correlations, NULL, NULL)
            for q in range(n):
                row[q] *= self.correlations[q]

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        cdef idx i, start, length
        cdef idx row_offset = 0
        cdef idx lanes = self.loops.lanes
        cdef idx end = round_down(self.size + lanes - 1, lanes)
        cdef idx packed_size = padded(padded(self.capacity) * (self.capacity // 2 + MAX_LANES))
        if self.values == NULL:
            with gil:
                self.values = self.doubles(packed_size)
                self.scales = self.doubles(packed_size)
        if for_gradient and self.slopes == NULL:
            with gil:
                self.slopes = self.doubles(packed_size)
                self.distances = self.doubles(packed_size)
                self.packed_weights = self.doubles(packed_size)
        cdef double* values = self.values
        cdef double* scales = self.scales
        length = self.loops.pair_distances(self.mapped, self.stride, self.n_dims, self.size, values)
        for i in range(self.size):
            start = round_down(i, lanes)
            self.warp(i, start, end - start, values + row_offset, scales + row_offset)
            row_offset += end - start
        if for_gradient:
            memcpy(self.distances, values, length * sizeof(double))
        self.loops.correlate(
            &self.form, length, values, self.slopes if for_gradient else NULL, NULL
        )
        for i in range(length):
            values[i] *= scales[i]
        self.loops.unpack_into(values, self.size, 1, False, out, stride)

    cdef double differentiate_points(self) noexcept nogil:
        """Find the slopes in each point's log amplitude and log length, and return their K sum.

        It leaves each pair's weight times its scale and m in `packed_weights`.
        """
        cdef idx i, j, pair
        cdef idx row_offset = 0
        cdef idx lanes = self.loops.lanes
        cdef idx end = round_down(self.size + lanes - 1, lanes)
        cdef double own_squared, m, share, weighted, through_distance
        cdef double half_dims = 0.5 * self.n_varying
        cdef double amplitude_slope, length_slope
        cdef double total = 0
        cdef double* weights = self.packed_weights
        memset(self.amplitude_slopes, 0, self.stride * sizeof(double))
        memset(self.length_slopes, 0, self.stride * sizeof(double))
        for i in range(self.size):
            row_offset -= round_down(i, lanes)
            own_squared = self.lengths[i] * self.lengths[i]
            amplitude_slope = 0
            length_slope = 0
            for j in range(i, self.size):
                m = 2 / (own_squared + self.lengths[j] * self.lengths[j])
                share = own_squared * m
                pair = row_offset + j
                weighted = weights[pair] * self.values[pair]
                weights[pair] *= self.scales[pair]
                through_distance = weights[pair] * self.slopes[pair] * self.distances[pair]
                weights[pair] *= m
                amplitude_slope += weighted
                length_slope += half_dims * weighted * (1 - share) - through_distance * share
                self.amplitude_slopes[j] += weighted
                self.length_slopes[j] += (
                    half_dims * weighted * (share - 1) - through_distance * (2 - share)
                )
            self.amplitude_slopes[i] += amplitude_slope
            self.length_slopes[i] += length_slope
            total += amplitude_slope
            row_offset += end
        return total

    cdef int parameter_gradient(
        self, const double* weights, idx stride, double* out
    ) except -1 nogil:
        cdef idx i, k
        cdef idx n_nodes = self.fields.shape[1]
        cdef idx n_weights = self.splines.n_weights
        cdef double amplitude_slope, length_slope
        self.loops.pack_weights(weights, stride, self.size, self.packed_weights)
        memset(out, 0, self.n_parameters * sizeof(double))
        out[2 * n_nodes] = self.differentiate_points()
        for i in range(self.size):
            # A clipped field has no slope.
            amplitude_slope = self.amplitude_slopes[i] * (fabs(self.log_factors[2 * i]) < LOG_LIMIT)
            length_slope = self.length_slopes[i] * (fabs(self.log_factors[2 * i + 1]) < LOG_LIMIT)
            for k in range(i * n_weights, (i + 1) * n_weights):
                out[self.nodes[k]] += amplitude_slope * self.node_weights[k]
                out[n_nodes + self.nodes[k]] += length_slope * self.node_weights[k]
        for k in range(self.n_dims):
            out[2 * n_nodes + 2 + k] = 2 * self.factors[k] * self.loops.pair_moment(
                self.packed_weights, self.slopes, self.mapped + k * self.stride,
                self.offsets + k * self.stride, self.size,
            )

    cdef int stretch_gradient(self, const double* weights, idx stride, double* out) except -1 nogil:
        cdef idx k
        self.parameter_gradient(weights, stride, self.gradient)
        for k in range(self.n_dims):
            out[k] = self.gradient[self.n_parameters - self.n_dims + k] * self.inverse_lengths[k]

    def cross(self, double[:, ::1] out):
        """Fill out[q, i] with the covariance of query q and training point i."""
        cdef idx i, q
        cdef idx n = self.n_points
        if n == 0:
            return
        with nogil:
            for i in range(n):
                self.place(i, self.point(i), self.point(0))
            self.resize(n)
            for q in range(out.shape[0]):
                # The query goes in the spare place after the points.
                self.place(n, self.point(n + q), self.point(0))
                self.column(n, &out[q, 0])
