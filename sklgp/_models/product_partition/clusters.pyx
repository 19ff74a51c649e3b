"""A partition under edit, with each cluster's running sums.

Given its noise, a cluster's coefficients are integrated out. With W its rows' precisions and D the
prior variances, the posterior precision is A = X'WX + 1 / D, and b = X'Wy + m / D.
"""

import numpy as np

from .cohesions import cohesions_for
from .problem import NOISE_FLOOR

from libc.math cimport M_PI, exp, lgamma, log
from libc.string cimport memcpy, memset

from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport Meter
from .cohesions cimport Cohesion
from .small_algebra cimport add_outer, factorize, whiten


cdef class Clusters(Meter):
    """The first `n_clusters` of `slots` hold rows, and the others are free."""

    def __init__(self, problem, state, idx capacity):
        cdef const idx[::1] labels = state.labels.astype(np.intp)
        cdef Cohesion cohesion
        cdef idx slot, row, k
        self.features = problem.features
        self.terms = problem.terms
        self.y = problem.y
        self.known_noise = problem.known_noise
        self.learns_noise = problem.learns_noise
        self.noise_floor = NOISE_FLOOR
        # Tied values have no noise, which spreads the prior so wide that it needs an upper end.
        self.most_log_noise = 2 * log(1 + np.ptp(problem.y))
        self.log_concentration = log(problem.concentration)
        self.n_rows, self.n_terms = problem.terms.shape
        self.capacity = capacity
        self.scratch_size = capacity * (self.features.shape[1] + 1)
        self.row_cost = 30 + self.n_terms ** 2 + self.features.shape[1] ** 2
        self.coefficients = self.doubles(self.n_terms)
        self.log_variances = self.doubles(self.n_terms)
        self.precisions = self.doubles(self.n_terms)
        self.labels = self.indices(self.n_rows)
        self.counts = self.indices(capacity)
        self.slots = self.indices(capacity)
        self.log_counts = self.doubles(capacity)
        self.log_noises = self.doubles(capacity)
        self.noises = self.doubles(capacity)
        self.products = self.doubles(capacity * (self.n_terms + 1) ** 2)
        self.factors = self.doubles(capacity * self.n_terms ** 2)
        self.whitened = self.doubles(capacity * self.n_terms)
        self.log_dets = self.doubles(capacity)
        self.vector = self.doubles(self.n_terms + 1)
        self.spatial, self.divisor, self.covariates = cohesions_for(problem, capacity)
        for cohesion in (self.spatial, self.divisor, self.covariates):
            cohesion.labels = self.labels
            cohesion.counts = self.counts

        for k in range(self.n_terms):
            self.coefficients[k] = state.coefficients[k]
            self.log_variances[k] = state.log_variances[k]
            self.precisions[k] = exp(-self.log_variances[k])
        self.n_clusters = len(state.log_noises)
        for slot in range(capacity):
            self.slots[slot] = slot
            self.set_noise(slot, state.log_noises[slot] if slot < self.n_clusters else 0)
        for row in range(self.n_rows):
            self.add(labels[row], row, 1)
        for slot in range(self.n_clusters + 1):
            self.refresh(slot)

    cdef void set_noise(self, idx slot, double log_noise) noexcept nogil:
        """Change the weight of the rows that are added from now on."""
        self.log_noises[slot] = log_noise
        self.noises[slot] = self.noise_floor
        self.noises[slot] += self.learns_noise * exp(min(log_noise, self.most_log_noise))

    cdef void clear(self, idx slot) noexcept nogil:
        cdef idx size = (self.n_terms + 1) ** 2
        self.counts[slot] = 0
        memset(self.products + slot * size, 0, size * sizeof(double))
        self.spatial.clear(slot)
        self.divisor.clear(slot)
        self.covariates.clear(slot)

    cdef void add_values(self, idx slot, idx row, double sign) noexcept nogil:
        cdef idx width = self.n_terms + 1
        memcpy(self.vector, &self.terms[row, 0], self.n_terms * sizeof(double))
        self.vector[self.n_terms] = self.y[row]
        add_outer(
            self.products + slot * width * width, width, self.vector,
            sign / (self.noises[slot] + self.known_noise[row]),
        )

    cdef void add(self, idx slot, idx row, idx sign) noexcept nogil:
        """Put a row in a cluster, or with a sign of -1 take it out. `refresh` must follow."""
        self.labels[row] = slot if sign > 0 else -1
        self.counts[slot] += sign
        if self.counts[slot] == 0:
            self.clear(slot)
            return
        self.add_values(slot, row, sign)
        self.spatial.add(slot, row, sign)
        self.divisor.add(slot, row, sign)
        self.covariates.add(slot, row, sign)

    cdef void solve(self, idx slot) noexcept nogil:
        """Factorise A, and whiten b."""
        cdef idx i, j
        cdef idx size = self.n_terms
        cdef const double* products = self.products + slot * (size + 1) ** 2
        cdef double* factor = self.factors + slot * size * size
        cdef double* whitened = self.whitened + slot * size
        for i in range(size):
            for j in range(i + 1):
                factor[i * size + j] = products[i * (size + 1) + j]
            factor[i * size + i] += self.precisions[i]
            whitened[i] = products[size * (size + 1) + i]
            whitened[i] += self.precisions[i] * self.coefficients[i]
        self.log_dets[slot] = factorize(factor, size)
        whiten(factor, size, whitened)

    cdef void refresh(self, idx slot) noexcept nogil:
        self.log_counts[slot] = log(self.counts[slot]) if self.counts[slot] else (
            self.log_concentration
        )
        self.solve(slot)
        self.spatial.refresh(slot)
        self.divisor.refresh(slot)
        self.covariates.refresh(slot)

    cdef void fill(self, idx slot, const idx* rows, idx n) noexcept nogil:
        """Make a cluster of just these rows."""
        cdef idx i
        self.clear(slot)
        for i in range(n):
            self.add(slot, rows[i], 1)
        self.refresh(slot)

    cdef void refill_values(self, idx slot, const idx* rows, idx n) noexcept nogil:
        """Weigh a cluster's own rows afresh, after a change to its noise."""
        cdef idx i
        cdef idx size = (self.n_terms + 1) ** 2
        memset(self.products + slot * size, 0, size * sizeof(double))
        for i in range(n):
            self.add_values(slot, rows[i], 1)
        self.solve(slot)

    cdef double predict(self, idx slot, idx row, double* variance) noexcept nogil:
        """Return a row's residual under a cluster's posterior, and write that line's variance."""
        cdef idx k
        cdef double residual = self.y[row]
        for k in range(self.n_terms):
            self.vector[k] = self.terms[row, k]
        variance[0] = whiten(self.factors + slot * self.n_terms ** 2, self.n_terms, self.vector)
        for k in range(self.n_terms):
            residual -= self.vector[k] * self.whitened[slot * self.n_terms + k]
        return residual

    cdef double log_density(self, idx slot, idx row, double* residual) noexcept nogil:
        """Return that of the y of a row which is not in the cluster, and write its residual."""
        cdef double variance
        residual[0] = self.predict(slot, row, &variance)
        variance += self.noises[slot] + self.known_noise[row]
        return -(log(2 * M_PI * variance) + residual[0] ** 2 / variance) / 2

    cdef double fit(self, idx slot) noexcept nogil:
        """Return the part of a cluster's log evidence that the shared parameters change."""
        cdef idx k
        cdef double total = self.log_dets[slot]
        for k in range(self.n_terms):
            total += self.log_variances[k] + self.precisions[k] * self.coefficients[k] ** 2
            total -= self.whitened[slot * self.n_terms + k] ** 2
        return -total / 2

    cdef double evidence(self, idx slot, const idx* rows, idx n) noexcept nogil:
        """Return the log density of the y of a cluster, which has these rows."""
        cdef idx i
        cdef double total = self.products[(slot + 1) * (self.n_terms + 1) ** 2 - 1]
        cdef double known = -1
        cdef double log_noise = 0
        for i in range(n):
            if self.known_noise[rows[i]] != known:
                known = self.known_noise[rows[i]]
                log_noise = log(2 * M_PI * (self.noises[slot] + known))
            total += log_noise
        return self.fit(slot) - total / 2

    cdef double cohesion(self, idx slot) noexcept nogil:
        """Return the log of a cluster's factor in the prior of the partition."""
        return (
            self.log_concentration + lgamma(self.counts[slot]) + self.spatial.value(slot)
            + self.divisor.value(slot) + self.covariates.value(slot)
        )

    cdef void weigh(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil:
        """Write to out[slot] the log prior odds that a row of these features joins each cluster."""
        cdef idx i
        for i in range(n_slots):
            out[slots[i]] = self.log_counts[slots[i]]
        self.spatial.add_gains(point, slots, n_slots, out, scratch)
        self.divisor.add_gains(point, slots, n_slots, out, scratch)
        self.covariates.add_gains(point, slots, n_slots, out, scratch)

    cdef void close(self, idx slot) noexcept nogil:
        """Make an emptied cluster's slot the first free one."""
        cdef idx i = 0
        while self.slots[i] != slot:
            i += 1
        self.n_clusters -= 1
        self.slots[i] = self.slots[self.n_clusters]
        self.slots[self.n_clusters] = slot

    def log_odds(self, const double[:, ::1] features):
        """Return those of new rows for each cluster as it was given, and last for a new one.

        Several threads may call this at once.
        """
        cdef idx row
        cdef double[:, ::1] out = np.empty((len(features), self.n_clusters + 1))
        cdef double[::1] scratch = np.zeros(self.scratch_size)
        with nogil:
            for row in range(features.shape[0]):
                self.weigh(
                    &features[row, 0], self.slots, self.n_clusters + 1, &out[row, 0], &scratch[0]
                )
        return np.asarray(out)

    def regressions(self):
        """Return those clusters' coefficients, roots of their covariances, and their noises."""
        cdef idx n = self.n_clusters + 1
        factors = np.tril(np.array(<double[:n, :self.n_terms, :self.n_terms]> self.factors))
        diagonals = np.einsum("kii->ki", factors)
        diagonals[:] = 1 / diagonals
        roots = np.linalg.inv(factors).swapaxes(1, 2)
        whitened = np.array(<double[:n, :self.n_terms]> self.whitened)
        return np.einsum("kij,kj->ki", roots, whitened), roots, np.array(<double[:n]> self.noises)
