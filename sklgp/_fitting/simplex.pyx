"""Maximise the mean log density of a mixture over its weights, by an active-set Newton method."""

from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy, memset

from sklgp._core.simd cimport Workspace, idx, padded

# Keeps the Newton system definite when two models predict alike.
cdef double RIDGE = 1e-11
# Newton steps cannot add a model. One is added when its slope is this many times any in the
# support, so that the support is nearly solved first.
cdef double ENTRY_RATIO = 2
# A step may cancel a row's density. Below this share of it, what is left is rounding error.
cdef double LEAST_DENSITY_SHARE = 1e-15
# The line search can be loose, as the next step corrects it. This is relative to the length.
cdef double LENGTH_TOLERANCE = 1e-3
# Bounds on the Newton decrement, |slope| / sqrt(curvature). A sum of logs is self-concordant, so
# a decrement well below 1 means that the root is near.
cdef double STOP_DECREMENT = 0.25
cdef double NEWTON_DECREMENT = 0.5

cdef enum:
    # More halvings than a double has bits.
    MAX_LINE_STEPS = 60


cdef class Ascent(Workspace):
    """`densities` has a row per model and a column per observation, and is positive."""

    cdef idx n_models, n_rows, stride, n_support
    cdef double* densities
    cdef double* mixture
    cdef double* inverse
    cdef double* change
    cdef double* scaled
    cdef double* gradient
    cdef double* direction
    cdef double* system
    cdef idx* support

    def __init__(self, const double[:, ::1] densities):
        cdef idx j
        self.n_models = densities.shape[0]
        self.n_rows = densities.shape[1]
        self.stride = padded(self.n_rows)
        self.densities = self.doubles(self.n_models * self.stride)
        for j in range(self.n_models):
            memcpy(self.model(j), &densities[j, 0], self.n_rows * sizeof(double))
        self.mixture = self.doubles(self.stride)
        self.inverse = self.doubles(self.stride)
        self.change = self.doubles(self.stride)
        self.scaled = self.doubles(self.stride)
        self.gradient = self.doubles(self.n_models)
        self.direction = self.doubles(self.n_models)
        self.system = self.doubles(self.n_models * padded(self.n_models + 2))
        self.support = self.indices(self.n_models)

    cdef inline double* model(self, idx j) noexcept nogil:
        return self.densities + j * self.stride

    def run(self, double[::1] weights, double tolerance, idx max_steps):
        """Improve `weights` in place, and return a bound on what could still be gained.

        By Jensen's inequality that bound is the log of the largest partial derivative.
        """
        cdef idx step, j
        cdef idx best = 0
        cdef double support_slope
        cdef bint adds_model
        with nogil:
            for step in range(max_steps + 1):
                best = self.differentiate(&weights[0])
                if log(self.gradient[best]) <= tolerance or step == max_steps:
                    break
                support_slope = 0
                for j in range(self.n_support):
                    support_slope = max(support_slope, fabs(self.gradient[self.support[j]] - 1))
                adds_model = self.gradient[best] - 1 > ENTRY_RATIO * support_slope
                if adds_model or not self.newton_direction():
                    self.vertex_direction(&weights[0], best)
                self.advance(&weights[0])
        return max(log(self.gradient[best]), 0)

    cdef idx differentiate(self, const double* weights) noexcept nogil:
        """Find the support, the mixture and the gradient. Returns the steepest model."""
        cdef idx i, j
        cdef idx best = 0
        self.n_support = 0
        for j in range(self.n_models):
            if weights[j] > 0:
                self.loops.scale_into(
                    self.model(j), self.n_rows, weights[j], self.n_support > 0, self.mixture
                )
                self.support[self.n_support] = j
                self.n_support += 1
        for i in range(self.n_rows):
            self.inverse[i] = 1 / self.mixture[i]
        for j in range(self.n_models):
            self.gradient[j] = self.loops.dot(self.model(j), self.inverse, self.n_rows)
            self.gradient[j] /= self.n_rows
            if self.gradient[j] > self.gradient[best]:
                best = j
        return best

    cdef void vertex_direction(self, const double* weights, idx vertex) noexcept nogil:
        cdef idx j
        for j in range(self.n_models):
            self.direction[j] = (j == vertex) - weights[j]

    cdef bint newton_direction(self) noexcept nogil:
        """Solve for the step within the support that keeps the sum of the weights."""
        cdef idx a, b, i
        cdef idx size = self.n_support
        cdef idx stride = padded(size + 2)
        cdef double total
        cdef double ones_dot_gradient = 0
        cdef double ones_dot_ones = 0
        cdef double* row
        memset(self.system, 0, size * stride * sizeof(double))
        for a in range(size):
            row = self.model(self.support[a])
            for i in range(self.n_rows):
                self.scaled[i] = row[i] * self.inverse[i] * self.inverse[i] / self.n_rows
            row = self.system + a * stride
            for b in range(a, size):
                row[b] = self.loops.dot(self.scaled, self.model(self.support[b]), self.n_rows)
            row[a] *= 1 + RIDGE
            row[size] = self.gradient[self.support[a]] - 1
            row[size + 1] = 1
        if not self.loops.cholesky(self.system, stride, size, size + 2):
            return False
        for a in range(size):
            row = self.system + a * stride + size
            ones_dot_gradient += row[0] * row[1]
            ones_dot_ones += row[1] * row[1]
        # The ratio of these two is the Lagrange multiplier of the sum.
        memset(self.direction, 0, self.n_models * sizeof(double))
        for a in range(size - 1, -1, -1):
            row = self.system + a * stride
            total = row[size] - ones_dot_gradient / ones_dot_ones * row[size + 1]
            for b in range(a + 1, size):
                total -= row[b] * self.direction[self.support[b]]
            self.direction[self.support[a]] = total / row[a]
        return True

    cdef void advance(self, double* weights) noexcept nogil:
        """Go to the best point along the direction, or to where a weight reaches zero."""
        cdef idx j
        cdef idx blocking = -1
        cdef double length
        cdef double limit = INFINITY
        cdef double total = 0
        cdef double drift = 0
        memset(self.change, 0, self.stride * sizeof(double))
        for j in range(self.n_models):
            if self.direction[j] != 0:
                self.loops.scale_into(self.model(j), self.n_rows, self.direction[j], 1, self.change)
                drift += self.direction[j]
            if self.direction[j] < 0 and -weights[j] / self.direction[j] < limit:
                limit = -weights[j] / self.direction[j]
                blocking = j
        if blocking < 0:
            return
        length = self.line_search(limit, drift)
        for j in range(self.n_models):
            weights[j] = max(weights[j] + length * self.direction[j], 0)
            if j == blocking and length == limit:
                weights[j] = 0
            total += weights[j]
        for j in range(self.n_models):
            weights[j] /= total

    cdef double line_search(self, double limit, double drift) noexcept nogil:
        """Find the root of the slope, which rounding spoils far later than it does the value.

        `drift` is the rounding error in the direction's sum.
        """
        cdef idx i, attempt
        cdef double slope, curvature, ratio, step
        cdef double low = 0
        cdef double high = limit
        cdef double length = limit
        for attempt in range(MAX_LINE_STEPS):
            slope = -drift * self.n_rows
            curvature = 0
            for i in range(self.n_rows):
                ratio = self.change[i] / max(
                    self.mixture[i] + length * self.change[i], LEAST_DENSITY_SHARE * self.mixture[i]
                )
                slope += ratio
                curvature += ratio * ratio
            if slope >= 0:
                low = length
            else:
                high = length
            step = slope / curvature
            # The second test fails near a pole, where steps are short but the root is far.
            if low == limit or (
                fabs(step) < LENGTH_TOLERANCE * length
                and fabs(slope) < STOP_DECREMENT * sqrt(curvature)
            ):
                return length
            if attempt == 0 and limit > 1:
                length = 1
            elif low < length + step < high and fabs(slope) < NEWTON_DECREMENT * sqrt(curvature):
                length += step
            else:
                length = (low + high) / 2
        return low
