"""Refit length scales and noise on each local design, then predict with them."""

from libc.math cimport INFINITY, exp, fabs, log
from libc.string cimport memcpy

from sklgp._core.kriging cimport Site
from sklgp._core.patch cimport Patch
from sklgp._core.simd cimport idx

cdef enum:
    # Limits on the time that one query can take.
    MAX_ITERATIONS = 100
    MAX_HALVINGS = 12

# Steps are in the logs of the multipliers, so this is a relative precision.
cdef double STEP_TOLERANCE = 1e-5
# A poor Hessian can change a multiplier by no more than a factor of e^2 at a time.
cdef double LONGEST_STEP = 2
# The first step is this share of the gradient: a guess that the logs have a spread of 0.5.
cdef double FIRST_INVERSE_CURVATURE = 0.25
# BFGS needs positive curvature along a move. Without it the steps grow, up to a limit.
cdef double LEAST_CURVATURE = 1e-14
cdef double STEP_GROWTH = 4
cdef double MAX_INVERSE_CURVATURE = 1e3
# Keeps the log finite for a target that is all zeros.
cdef double LEAST_SQUARED_ERROR = 1e-300


cdef class Refit(Site):
    """Finds the posterior mode of multipliers on the squared length scales and the noise.

    Column k takes multiplier `column_parameter[k]`, and the noise multiplier `noise_parameter`;
    -1 means none. A row's noise is `fixed_noise + multiplier * free_noise`. Multiplier i has a
    Gamma(3/2, rates[i]) prior and a log between `bounds[i]`. With `free_scale` the overall
    variance of each of the first `n_targets` columns is integrated out.
    """

    cdef const idx[::1] column_parameter
    cdef const double[:] free_noise, rates
    cdef const double[:, ::1] bounds
    cdef idx n_parameters, noise_parameter, n_targets, size
    cdef bint free_scale
    cdef double* factors
    cdef double* noise_slopes
    cdef double* precisions
    cdef double* column_gradient
    cdef double* point
    cdef double* gradient
    cdef double* trial
    cdef double* trial_gradient
    cdef double* direction
    cdef double* inverse_hessian

    def __init__(
        self, Patch patch, values, n_targets, fixed_noise, free_noise,
        column_parameter, noise_parameter, rates, bounds, free_scale,
    ):
        Site.__init__(self, patch, values, fixed_noise)
        cdef idx p = len(rates)
        self.n_parameters = p
        self.n_targets = n_targets
        self.free_scale = free_scale
        self.column_parameter = column_parameter
        self.noise_parameter = noise_parameter
        self.free_noise = free_noise
        self.rates = rates
        self.bounds = bounds
        self.factors = self.doubles(patch.n_dims)
        self.column_gradient = self.doubles(patch.n_dims)
        self.noise_slopes = self.doubles(patch.capacity)
        self.precisions = self.doubles(self.n_values)
        self.point = self.doubles(p)
        self.gradient = self.doubles(p)
        self.trial = self.doubles(p)
        self.trial_gradient = self.doubles(p)
        self.direction = self.doubles(p)
        self.inverse_hessian = self.doubles(p * p)

    def run(
        self,
        const idx[:, ::1] designs,
        double[:, ::1] mean,
        double[::1] variance,
        double[:, ::1] squared_error,
        double[:, ::1] multipliers,
    ):
        """Refit and predict at each query. Returns False for an invalid kernel."""
        cdef idx q, i
        cdef bint valid = True
        with nogil:
            for q in range(designs.shape[0]):
                self.size = self.load(&designs[q, 0], designs.shape[1], q)
                self.minimize()
                valid = self.factorize_at(self.point, False)
                if not valid:
                    break
                variance[q] = self.predict(&mean[q, 0])
                for i in range(self.n_targets):
                    squared_error[q, i] = self.squared_error(0, i)
                for i in range(self.n_parameters):
                    multipliers[q, i] = exp(self.point[i])
        return valid

    cdef int factorize_at(self, const double* point, bint for_gradient) except -1 nogil:
        cdef idx i, k
        cdef double multiplier = 1 if self.noise_parameter < 0 else exp(point[self.noise_parameter])
        if self.column_parameter[0] >= 0:
            for k in range(self.patch.n_dims):
                self.factors[k] = exp(-0.5 * point[self.column_parameter[k]])
            self.patch.stretch(self.factors)
        for i in range(self.size):
            self.noise_slopes[i] = multiplier * self.free_noise[self.rows[i]]
            self.noise[i] = self.all_noise[self.rows[i]] + self.noise_slopes[i]
        return self.factorize(self.size, for_gradient)

    cdef double loss(self, const double* point, double* gradient) except? -1 nogil:
        cdef idx i
        cdef idx n_targets = self.n_targets
        cdef double error, total
        if not self.factorize_at(point, True):
            return INFINITY
        total = 0.5 * n_targets * self.log_determinant(0)
        for i in range(n_targets):
            error = self.squared_error(0, i) + LEAST_SQUARED_ERROR
            total += 0.5 * (self.size * log(error) if self.free_scale else error)
            self.precisions[i] = self.size / error if self.free_scale else 1
        for i in range(self.n_parameters):
            total += self.rates[i] * exp(point[i]) - 0.5 * point[i]
            gradient[i] = self.rates[i] * exp(point[i]) - 0.5

        self.differentiate(0, n_targets, self.precisions)
        if self.noise_parameter >= 0:
            gradient[self.noise_parameter] += self.noise_gradient(self.noise_slopes)
        if self.column_parameter[0] >= 0:
            self.patch.stretch_gradient(self.weights, self.stride, self.column_gradient)
            for i in range(self.patch.n_dims):
                gradient[self.column_parameter[i]] -= 0.5 * self.column_gradient[i]
        return total

    cdef inline bint is_held(self, idx i) noexcept nogil:
        """Return whether going downhill would take parameter i beyond its bound."""
        if self.gradient[i] > 0:
            return self.point[i] <= self.bounds[i, 0]
        return self.point[i] >= self.bounds[i, 1]

    cdef double choose_direction(self) noexcept nogil:
        """Set the quasi-Newton step, and return its largest entry."""
        cdef idx i, j
        cdef idx p = self.n_parameters
        cdef double longest = 0
        for i in range(p):
            self.direction[i] = 0
            for j in range(p):
                if not (self.is_held(i) or self.is_held(j)):
                    self.direction[i] -= self.inverse_hessian[i * p + j] * self.gradient[j]
            longest = max(longest, fabs(self.direction[i]))
        return longest

    cdef void reset_curvature(self, double inverse) noexcept nogil:
        cdef idx i
        cdef idx p = self.n_parameters
        for i in range(p * p):
            self.inverse_hessian[i] = inverse if i % (p + 1) == 0 else 0

    cdef void update_curvature(self) noexcept nogil:
        """Apply the BFGS update for the move from `point` to `trial`."""
        cdef idx i, j
        cdef idx p = self.n_parameters
        cdef double curvature = 0
        cdef double change_norm = 0
        # These three buffers are about to be overwritten, so they serve as scratch.
        cdef double* move = self.point
        cdef double* change = self.gradient
        cdef double* predicted_move = self.direction
        for i in range(p):
            move[i] = self.trial[i] - self.point[i]
            change[i] = self.trial_gradient[i] - self.gradient[i] if move[i] != 0 else 0
            curvature += move[i] * change[i]
        if not curvature > LEAST_CURVATURE:
            self.reset_curvature(min(STEP_GROWTH * self.inverse_hessian[0], MAX_INVERSE_CURVATURE))
            return
        for i in range(p):
            predicted_move[i] = 0
            for j in range(p):
                predicted_move[i] += self.inverse_hessian[i * p + j] * change[j]
            change_norm += change[i] * predicted_move[i]
        for i in range(p):
            for j in range(p):
                self.inverse_hessian[i * p + j] += (
                    (1 + change_norm / curvature) * move[i] * move[j]
                    - predicted_move[i] * move[j]
                    - move[i] * predicted_move[j]
                ) / curvature

    cdef int minimize(self) except -1 nogil:
        """Run projected BFGS from the global fit, and leave the result in `point`."""
        cdef idx i
        cdef idx p = self.n_parameters
        cdef double current, longest, length
        cdef double proposed = INFINITY
        for i in range(p):
            self.point[i] = 0
        self.reset_curvature(FIRST_INVERSE_CURVATURE)
        current = self.loss(self.point, self.gradient)
        for _ in range(MAX_ITERATIONS):
            longest = self.choose_direction()
            if not longest > STEP_TOLERANCE:
                break
            length = min(1, LONGEST_STEP / longest)
            for _ in range(MAX_HALVINGS):
                for i in range(p):
                    self.trial[i] = self.point[i] + length * self.direction[i]
                    self.trial[i] = min(max(self.trial[i], self.bounds[i, 0]), self.bounds[i, 1])
                proposed = self.loss(self.trial, self.trial_gradient)
                length /= 2
                if proposed < current or length * longest < STEP_TOLERANCE:
                    break
            if not proposed < current:
                break
            self.update_curvature()
            current = proposed
            memcpy(self.point, self.trial, p * sizeof(double))
            memcpy(self.gradient, self.trial_gradient, p * sizeof(double))
