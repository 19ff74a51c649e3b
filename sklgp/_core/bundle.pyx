"""Kriging and likelihood terms from small designs, with several designs in the lanes of a vector.

It does what `Block` does for a `NativePatch`, several times as fast while the matrices of one
bundle stay in cache. Lists of rows may hold -1, which stands for none.
"""

from libc.math cimport INFINITY, M_PI, log

from .patch cimport NativePatch, noise_floor
from .simd cimport Bundle, Workspace, idx

# The noise of a place that holds no row, over the kernel's variance.
cdef double ABSENT = 1e100


cdef class Bundler(Workspace):
    """Each lane has `size` points, and predicts the last from the others."""

    cdef NativePatch patch
    cdef Bundle bundle
    cdef const double[:, ::1] values
    cdef const double[:] noise
    cdef idx lanes, size
    cdef double floor, absent_noise

    def __init__(self, NativePatch patch, idx size, values, noise, bint for_gradient):
        cdef Bundle* b = &self.bundle
        cdef idx lanes = self.loops.lanes
        cdef idx n_rows = size + values.shape[1]
        cdef idx n_kept = patch.n_terms if for_gradient else 1
        cdef idx triangles = lanes * n_kept * size * (size + 1) // 2
        self.patch = patch
        self.values = values
        self.noise = noise
        self.lanes = lanes
        self.size = size
        self.floor = noise_floor(sum(patch.variances))
        self.absent_noise = ABSENT * self.floor
        patch.describe_terms(for_gradient)
        b.size = size
        b.n_dims = patch.n_dims
        b.n_values = values.shape[1]
        b.n_terms = patch.n_terms
        b.map_size = patch.maps.shape[1]
        b.forms = patch.forms
        b.variances = &patch.variances[0]
        b.maps = &patch.maps[0, 0]
        b.points = self.doubles(lanes * size * b.n_dims)
        b.noise = self.doubles(lanes * size)
        b.values = self.doubles(lanes * size * b.n_values)
        b.mapped = self.doubles(lanes * n_kept * size * b.n_dims)
        b.correlations = self.doubles(triangles)
        b.factor = self.doubles(lanes * n_rows * (n_rows + 1) // 2)
        b.means = self.doubles(lanes * b.n_values)
        if for_gradient:
            b.slopes = self.doubles(triangles)
            b.shape_slopes = self.doubles(triangles)
            b.solved = self.doubles(2 * lanes * size)
            b.diagonal_slopes = self.doubles(lanes * size)

    cdef inline void load(self, idx lane, const idx* rows, idx n_rows) noexcept nogil:
        """Put training rows in the first places of a lane."""
        cdef idx i, k, row
        cdef idx lanes = self.lanes
        cdef idx step = self.size * lanes
        cdef idx n_dims = self.bundle.n_dims
        cdef idx n_values = self.bundle.n_values
        cdef const double* all_points = &self.patch.points[0, 0]
        cdef double* points = self.bundle.points + lane
        cdef double* values = self.bundle.values + lane
        for i in range(n_rows):
            row = max(rows[i], 0)
            for k in range(n_dims):
                points[k * step + i * lanes] = all_points[row * n_dims + k]
            for k in range(n_values):
                values[k * step + i * lanes] = self.values[row, k]
            self.bundle.noise[i * lanes + lane] = (
                self.absent_noise if rows[i] < 0 else max(self.noise[row], self.floor)
            )

    cdef inline double entry(self, idx lane, idx row, idx column) noexcept nogil:
        return self.bundle.factor[(row * (row + 1) // 2 + column) * self.lanes + lane]

    def krige(
        self,
        const idx[:, ::1] designs,
        double[:, ::1] means,
        double[::1] variances,
        double[:, :, ::1] errors,
    ):
        """Do as `kriging.krige`."""
        cdef idx lane, q, i, k
        cdef idx first = 0
        cdef idx n = self.size - 1
        cdef idx lanes = self.lanes
        cdef idx n_errors = 0 if errors is None else min(errors.shape[1], n)
        cdef bint valid = True
        with nogil:
            while valid and first < designs.shape[0]:
                for lane in range(lanes):
                    q = min(first + lane, designs.shape[0] - 1)
                    self.load(lane, &designs[q, 0] if n else NULL, n)
                    for k in range(self.bundle.n_dims):
                        i = (k * self.size + n) * lanes + lane
                        self.bundle.points[i] = self.patch.queries[q, k]
                valid = self.loops.condition_bundle(&self.bundle, False)
                for lane in range(min(lanes, designs.shape[0] - first)):
                    q = first + lane
                    variances[q] = max(self.entry(lane, n, n), 0)
                    for k in range(self.bundle.n_values):
                        means[q, k] = self.bundle.means[k * lanes + lane]
                    for i in range(n_errors):
                        for k in range(errors.shape[2] * (designs[q, i] >= 0)):
                            errors[q, i, k] = self.entry(lane, self.size + k, i)
                first += lanes
        return valid

    def negative_log_likelihood(
        self,
        const idx[:, ::1] blocks,
        const double[::1] block_weights,
        const double[:] noise_slopes,
        double[::1] gradient,
    ):
        """Do as `vecchia.negative_log_likelihood`, for full blocks that each score one row."""
        cdef idx lane, b, i, k, row
        cdef idx first = 0
        cdef idx n = self.size - 1
        cdef idx lanes = self.lanes
        cdef idx n_values = self.bundle.n_values
        cdef bint with_gradient = gradient is not None
        cdef double variance, error, loss, slope
        cdef double total = 0
        cdef double in_noise = 0
        cdef double in_floor = 0
        cdef double* weights = self.doubles(lanes)
        cdef double* by_lane = self.doubles(lanes * self.patch.n_parameters)
        with nogil:
            while first < blocks.shape[0]:
                for lane in range(lanes):
                    b = min(first + lane, blocks.shape[0] - 1)
                    self.load(lane, &blocks[b, 0], self.size)
                    weights[lane] = block_weights[b] * (b == first + lane)
                if not self.loops.condition_bundle(&self.bundle, with_gradient):
                    total = INFINITY
                    break
                for lane in range(lanes):
                    variance = self.entry(lane, n, n)
                    loss = n_values * log(2 * M_PI * variance)
                    for k in range(n_values):
                        error = self.bundle.values[(k * self.size + n) * lanes + lane]
                        error -= self.bundle.means[k * lanes + lane]
                        loss += error * error / variance
                    total += 0.5 * weights[lane] * loss
                if with_gradient:
                    self.loops.differentiate_bundle(&self.bundle, weights, by_lane)
                    for lane in range(min(lanes, blocks.shape[0] - first)):
                        for i in range(self.size):
                            row = blocks[first + lane, i]
                            slope = self.bundle.diagonal_slopes[i * lanes + lane]
                            if self.noise[row] < self.floor:
                                in_floor += slope
                            else:
                                in_noise += slope * noise_slopes[row]
                first += lanes
        if with_gradient:
            for i in range(self.patch.n_parameters * lanes):
                gradient[i // lanes] += by_lane[i]
            for k in range(self.bundle.n_terms):
                variance = self.bundle.variances[k]
                gradient[k * (2 + self.bundle.map_size)] += in_floor * noise_floor(variance)
            gradient[self.patch.n_parameters] += in_noise
        return total
