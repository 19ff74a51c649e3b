"""The evidence of one region, with its trend and, if conjugate, its variance integrated out.

In units of the region's variance, y has covariance K + F T F'. K is the correlation plus the noise,
F the trend's terms, and T a diagonal of the intercept ratio and then the trend ratio.

A *fit* holds all that the rows say: log|K|, then the triangle of [F y]' K^-1 [F y].
That triangle's last entry also holds the squared error that tied rows add.
A *triangle* is a matrix U'DU, stored as D on the diagonal and the unit triangle U above it.
"""

import numpy as np
from scipy.special import gammaln

from sklgp._core.patch import matern_family

from libc.math cimport INFINITY, M_PI, exp, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from sklgp._core.block cimport Block
from sklgp._core.patch cimport Patch, describe
from sklgp._core.selection cimport scramble
from sklgp._core.simd cimport MAX_LANES, Correlation, idx, padded, row_stride
from .metropolis cimport Meter

# Below this a pivot counts as zero, as its reciprocal could overflow in a product.
cdef double LEAST_PIVOT = 1e-280
# Log parameters are clipped here, so that products of a few of their exponentials stay finite.
cdef double LOG_LIMIT = 100
# Pivots are multiplied, to save on logs, until their product leaves this range.
cdef double LEAST_PRODUCT = 1e-100
cdef double MOST_PRODUCT = 1e100

# A rough model of time, in nanoseconds. Each use adds the operations on the triangle, a power of
# its width.
cdef enum:
    # To gather one row for a factorisation.
    GATHER_COST = 40
    # To weigh one row of a linear region.
    LINEAR_ROW_COST = 10
    # To score one more prefix, or one fit. Both take several logs.
    PREFIX_COST = 70
    SCORE_COST = 200
# For n rows, the correlations cost this times n^2, and their Cholesky factor this times n^3.
cdef double CORRELATION_COST = 1
cdef double CHOLESKY_COST = 0.008


cdef inline void absorb(double* triangle, idx width, double* row, double weight) noexcept nogil:
    """Add weight * row row' by Givens rotations without roots. The row is overwritten."""
    cdef idx j, k
    cdef double lead, pivot, inverse_pivot, old_share, new_share, entry
    for j in range(width):
        lead = row[j]
        pivot = triangle[j] + weight * lead * lead
        if pivot > LEAST_PIVOT:
            inverse_pivot = 1 / pivot
            new_share = weight * lead * inverse_pivot
            old_share = triangle[j] * inverse_pivot
            weight *= old_share
            triangle[j] = pivot
            for k in range(j + 1, width):
                entry = row[k]
                row[k] = entry - lead * triangle[k]
                triangle[k] = old_share * triangle[k] + new_share * entry
        triangle += width


cdef inline double bounded(double x) noexcept nogil:
    return min(max(x, -LOG_LIMIT), LOG_LIMIT)


cdef inline double bounded_exp(double x) noexcept nogil:
    return exp(bounded(x))


cdef inline double intercept_ratio(const double* theta, bint is_learned) noexcept nogil:
    """Return its prior variance. A learned one holds a row's noise: y's own mean is in doubt."""
    return bounded_exp(theta[INTERCEPT]) + (bounded_exp(theta[NOISE]) if is_learned else 0)


cdef inline double term_precision(const double* theta, idx term, bint is_learned) noexcept nogil:
    return bounded_exp(-theta[TREND]) if term else 1 / intercept_ratio(theta, is_learned)


cdef class RegionPatch(Patch):
    """Training rows under a region's correlation, which skips the columns that act linearly."""

    def __init__(self, problem, idx capacity):
        cdef idx form
        kernel = problem.kernel
        self.points = problem.points
        self.capacity = capacity
        self.stride = row_stride(capacity)
        self.n_points, self.n_dims = problem.points.shape
        self.log_length_bounds = kernel.log_length_bounds
        self.stretches = kernel.stretches
        self.n_lengths = len(kernel.log_length_bounds)
        self.single_index = kernel.single_index
        self.active = self.indices(self.n_dims)
        self.factors = self.doubles(self.n_dims)
        self.coordinates = self.doubles(self.n_dims * self.stride)
        self.packed = self.doubles(padded(capacity) * (capacity // 2 + MAX_LANES))
        self.forms = <Correlation*> self.doubles(len(kernel.nus) * sizeof(Correlation))
        for form, nu in enumerate(kernel.nus):
            describe(self.forms + form, self, matern_family(nu), nu, False)

    cdef bint configure(self, const double* theta) noexcept nogil:
        """Take a region's parameters, and return whether any column is in its correlation."""
        cdef idx k, j
        cdef idx form = <idx> theta[LENGTHS + 2 * self.n_lengths]
        cdef double value
        if form == LINEAR:
            return False
        self.form = self.forms + form
        self.n_active = 0
        for k in range(self.n_dims):
            j = k if self.n_lengths > 1 else 0
            if theta[LENGTHS + self.n_lengths + j]:
                value = theta[LENGTHS + j]
                if not self.single_index:
                    value = max(value, self.log_length_bounds[j, 0])
                    value = bounded_exp(-min(value, self.log_length_bounds[j, 1]))
                self.active[self.n_active] = k
                self.factors[self.n_active] = value / self.stretches[form]
                self.n_active += 1
        return self.n_active > 0

    cdef int load(self, const idx* rows, idx size) except -1 nogil:
        cdef idx i, k, column
        cdef double factor
        cdef double* out
        self.size = size
        for k in range(self.n_active):
            column = self.active[k]
            factor = self.factors[k]
            out = self.coordinates + k * self.stride
            for i in range(size):
                out[i] = self.points[rows[i], column] * factor
            if self.single_index and k > 0:
                self.loops.scale_into(out, size, 1, 1, self.coordinates)

    cdef int matrix(self, double* out, idx stride, bint for_gradient) except -1 nogil:
        cdef idx n_dims = 1 if self.single_index else self.n_active
        cdef idx length = self.loops.pair_distances(
            self.coordinates, self.stride, n_dims, self.size, self.packed
        )
        self.loops.correlate(self.form, length, self.packed, NULL, NULL)
        self.loops.unpack_into(self.packed, self.size, 1, 0, out, stride)


cdef class Evidence(Meter):
    """Scores sets of rows."""

    def __init__(self, problem):
        n_rows, self.width = problem.values.shape
        self.values = problem.values
        self.known_noise = problem.known_noise
        self.squared_misses = problem.squared_misses
        self.has_ties = problem.squared_misses.any()
        self.groups, self.candidates, self.n_given = problem.grouping
        self.max_exact = min(problem.max_exact, n_rows)
        self.fit_size = 1 + self.width ** 2
        self.conjugate = problem.conjugate
        self.learns_noise = problem.learns_noise
        self.learns_intercept = problem.priors.free[INTERCEPT]
        self.degrees = problem.priors.degrees
        self.noise_floor = problem.noise_floor
        self.prior_variance = 1
        log_gammas = gammaln(np.add.outer(problem.priors.degrees, np.arange(n_rows + 1)) / 2)
        self.log_gammas = log_gammas - log_gammas[:, :1]
        capacity = max(self.max_exact, self.n_given + np.bincount(self.groups).max())
        self.patch = RegionPatch(problem, capacity)
        self.block = Block(self.patch, self.width)
        self.stamps = self.indices(n_rows)
        self.members = self.indices(capacity)
        if n_rows > self.max_exact:
            self.keys = <uint64_t*> self.indices(n_rows)
            self.saved = self.doubles(n_rows * (self.width + 1))
        self.row = self.doubles(self.width)
        self.posterior = self.doubles(self.fit_size)

    cdef void noise_terms(
        self, const double* theta, bint curved, double* own_noise, double* per_known
    ) noexcept nogil:
        """Write the terms of a row's relative noise: own_noise + per_known * known noise."""
        own_noise[0] = bounded_exp(theta[NOISE]) if self.learns_noise else 0
        if curved or self.conjugate:
            own_noise[0] += self.noise_floor
        per_known[0] = 0 if self.conjugate else bounded_exp(-theta[VARIANCE])

    cdef double mean_miss(
        self, const idx* rows, idx n, double own_noise, double per_known
    ) noexcept nogil:
        """Return the mean of the rows' squared misses, each relative to its noise."""
        cdef idx i
        cdef double noise
        cdef double total = 0
        for i in range(n if self.has_ties else 0):
            noise = own_noise + per_known * self.known_noise[rows[i]]
            total += self.squared_misses[rows[i]] / noise
        return total / n

    cdef int factorize(self, const idx* rows, idx n, const double* theta) except -1 nogil:
        cdef idx i, j
        cdef double own_noise, per_known
        self.noise_terms(theta, True, &own_noise, &per_known)
        self.patch.load(rows, n)
        for i in range(n):
            self.block.noise[i] = own_noise + per_known * self.known_noise[rows[i]]
            for j in range(self.width):
                self.block.values[i * self.width + j] = self.values[rows[i], j]
        self.charge(
            n * (GATHER_COST + self.width ** 2 + n * (CORRELATION_COST + CHOLESKY_COST * n))
        )
        return self.block.factorize(n, False)

    cdef int absorb_block(
        self, const idx* rows, idx n, idx first, const double* theta, double* fit
    ) except -1 nogil:
        """Add the rows from `first` on, given those before.

        A border's move changes few of a large region's blocks, so each row's last result is kept.
        """
        cdef idx i
        cdef uint64_t key = self.theta_key + first
        cdef bint is_known = self.keys != NULL
        cdef double log_det
        cdef double* saved
        for i in range(n if is_known else 0):
            key += scramble(rows[i] + 1)
        for i in range(first, n if is_known else 0):
            is_known &= self.keys[rows[i]] == key
        if is_known:
            fit[0] += self.saved[rows[first] * (self.width + 1) + self.width]
            for i in range(first, n):
                saved = self.saved + rows[i] * (self.width + 1)
                memcpy(self.row, saved, self.width * sizeof(double))
                absorb(fit + 1, self.width, self.row, 1)
            return self.charge(n * (LINEAR_ROW_COST + self.width ** 2))
        if not self.factorize(rows, n, theta):
            fit[0] = INFINITY
            return 0
        log_det = self.block.log_determinant(first)
        fit[0] += log_det
        for i in range(first, n):
            if self.keys != NULL:
                self.keys[rows[i]] = key
                saved = self.saved + rows[i] * (self.width + 1)
                memcpy(saved, self.block.whitened(i), self.width * sizeof(double))
                saved[self.width] = log_det
            absorb(fit + 1, self.width, self.block.whitened(i), 1)

    cdef int summarize(
        self, const idx* rows, idx n, const double* theta, double* fit
    ) except -1 nogil:
        """Write the fit of rows that come in ascending order.

        The first `max_exact` are scored jointly. The rest are Vecchia blocks: the region's share
        of a group, given the nearest of that group's candidates that lie in the region.
        """
        cdef idx i, n_parents, stop, candidate, first_scored
        cdef idx start = 0
        cdef idx n_exact = min(n, self.max_exact)
        cdef double own_noise, per_known, noise
        cdef uint64_t bits = 0
        cdef double last_noise = -1
        cdef double log_noise = 0
        cdef bint curved = self.patch.configure(theta)
        memset(fit, 0, self.fit_size * sizeof(double))
        self.noise_terms(theta, curved, &own_noise, &per_known)
        fit[self.fit_size - 1] = self.mean_miss(rows, n, own_noise, per_known)
        if not curved:
            for i in range(n):
                noise = own_noise + per_known * self.known_noise[rows[i]]
                if noise != last_noise:
                    last_noise = noise
                    log_noise = log(noise)
                fit[0] += log_noise
                memcpy(self.row, &self.values[rows[i], 0], self.width * sizeof(double))
                absorb(fit + 1, self.width, self.row, 1 / noise)
                self.charge(LINEAR_ROW_COST + self.width ** 2)
            return 0
        self.theta_key = 0
        for i in range(LENGTHS + 2 * self.patch.n_lengths + 1):
            memcpy(&bits, theta + i, sizeof(double))
            self.theta_key = scramble(self.theta_key + bits + 1)
        self.absorb_block(rows, n_exact, 0, theta, fit)
        if n == n_exact:
            return 0
        # A fresh stamp marks the region's rows, so that no marks need clearing.
        self.stamp += 1
        for i in range(n):
            self.stamps[rows[i]] = self.stamp
        while start < n:
            stop = start + 1
            while stop < n and self.groups[rows[stop]] == self.groups[rows[start]]:
                stop += 1
            if stop > n_exact:
                n_parents = 0
                for i in range(self.candidates.shape[1]):
                    candidate = self.candidates[self.groups[rows[start]], i]
                    if candidate < 0 or n_parents == self.n_given:
                        break
                    self.members[n_parents] = candidate
                    n_parents += self.stamps[candidate] == self.stamp
                memcpy(self.members + n_parents, rows + start, (stop - start) * sizeof(idx))
                # Rows of the group that were scored jointly are only conditioned on.
                first_scored = n_parents + max(n_exact - start, 0)
                self.absorb_block(self.members, n_parents + stop - start, first_scored, theta, fit)
            start = stop

    cdef double from_posterior(
        self, double log_det, double miss, idx n, const double* theta
    ) noexcept nogil:
        """Return the log evidence, once `posterior` holds the rows and the trend's prior.

        `miss` is any squared error that it does not hold.
        """
        cdef idx j
        cdef double product = 1
        cdef double scatter = self.posterior[self.width ** 2 - 1] + miss
        cdef double degrees = self.degrees[self.is_linear]
        for j in range(self.width - 1):
            product *= self.posterior[j * (self.width + 1)]
            if not LEAST_PRODUCT < product < MOST_PRODUCT:
                log_det = log_det + log(product)
                product = 1
        log_det += log(product * intercept_ratio(theta, self.learns_intercept))
        log_det += (self.width - 2) * bounded(theta[TREND])
        if not self.conjugate:
            scatter *= bounded_exp(-theta[VARIANCE])
            return -0.5 * (log_det + n * (log(2 * M_PI) + theta[VARIANCE]) + scatter)
        return self.log_gammas[self.is_linear, n] - 0.5 * (
            log_det
            + n * log(M_PI * degrees * self.prior_variance)
            + (degrees + n) * log(1 + scatter / (degrees * self.prior_variance))
        )

    cdef double score(self, const double* fit, idx n, const double* theta) noexcept nogil:
        """Return the log evidence of a fit, and leave the trend's triangle in `posterior`."""
        cdef idx j
        self.is_linear = not self.patch.configure(theta)
        memcpy(self.posterior, fit + 1, self.width ** 2 * sizeof(double))
        for j in range(self.width - 1):
            memset(self.row, 0, self.width * sizeof(double))
            self.row[j] = 1
            absorb(
                self.posterior,
                self.width,
                self.row,
                term_precision(theta, j, self.learns_intercept),
            )
        self.work += SCORE_COST + self.width ** 3
        return self.from_posterior(fit[0], 0, n, theta)

    cdef double bound(
        self, const double* fit, const idx* rows, idx n, idx n_added, const double* theta
    ) noexcept nogil:
        """Return the most that the log evidence can be, once any rows join those of a fit.

        At best they are predicted without error, and with no more spread than the region's noise.
        """
        cdef double own_noise, per_known, miss
        self.score(fit, n, theta)
        self.noise_terms(theta, not self.is_linear, &own_noise, &per_known)
        if own_noise == 0 or (n + n_added > self.max_exact and not self.is_linear):
            return INFINITY
        miss = self.mean_miss(rows, n, own_noise, per_known)
        return self.from_posterior(fit[0] + n_added * log(own_noise), -miss, n + n_added, theta)

    cdef int score_prefixes(
        self, const idx* rows, idx n, const double* theta, double* out
    ) except -1 nogil:
        """Write the log evidence of the first i + 1 rows to out[i], from one factorisation."""
        cdef idx i
        cdef double own_noise, per_known, noise
        cdef double log_det = 0
        cdef double misses = 0
        cdef bint curved = self.patch.configure(theta)
        self.is_linear = not curved
        if curved and not self.factorize(rows, n, theta):
            for i in range(n):
                out[i] = -INFINITY
            return 0
        self.noise_terms(theta, curved, &own_noise, &per_known)
        memset(self.posterior, 0, self.width ** 2 * sizeof(double))
        for i in range(self.width - 1):
            self.posterior[i * (self.width + 1)] = term_precision(theta, i, self.learns_intercept)
        for i in range(n):
            if curved:
                noise = self.block.factor[i * (self.block.stride + 1)] ** 2
                absorb(self.posterior, self.width, self.block.whitened(i), 1)
            else:
                noise = own_noise + per_known * self.known_noise[rows[i]]
                memcpy(self.row, &self.values[rows[i], 0], self.width * sizeof(double))
                absorb(self.posterior, self.width, self.row, 1 / noise)
            log_det += log(noise)
            misses += self.mean_miss(rows + i, 1, own_noise, per_known)
            out[i] = self.from_posterior(log_det, misses / (i + 1), i + 1, theta)
            self.charge(PREFIX_COST + self.width ** 2)

    cdef double variance(self, idx n, const double* theta) noexcept nogil:
        """After `score`, return the posterior mean of the region's variance."""
        cdef double scatter = self.posterior[self.width ** 2 - 1]
        cdef double degrees = self.degrees[self.is_linear]
        if not self.conjugate:
            return bounded_exp(theta[VARIANCE])
        return (degrees * self.prior_variance + scatter) / (degrees + n - 2)

    def log_evidence(self, const idx[::1] rows, const double[::1] theta):
        """Return the log evidence of rows that come in ascending order."""
        cdef double[::1] fit = np.empty(self.fit_size)
        self.summarize(&rows[0], len(rows), &theta[0], &fit[0])
        return self.score(&fit[0], len(rows), &theta[0])

    def evidence_bound(self, const idx[::1] rows, idx n_added, const double[::1] theta):
        """Return `bound`, for rows that come in ascending order."""
        cdef double[::1] fit = np.empty(self.fit_size)
        self.summarize(&rows[0], len(rows), &theta[0], &fit[0])
        return self.bound(&fit[0], &rows[0], len(rows), n_added, &theta[0])

    def prefix_evidence(self, const idx[::1] rows, const double[::1] theta):
        """Return the log evidence of each prefix of at most `max_exact` rows."""
        cdef double[::1] out = np.empty(len(rows))
        self.score_prefixes(&rows[0], len(rows), &theta[0], &out[0])
        return np.asarray(out)
