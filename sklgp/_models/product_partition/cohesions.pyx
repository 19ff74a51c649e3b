"""How well some rows' places go together (Page and Quintana, 2016). Values are logs.

A cohesion reads the clusters' `labels` and `counts`, and keeps what else it needs for each slot.
A row with a negative label is in no cluster.
"""

import numpy as np
from scipy.special import multigammaln

from libc.math cimport INFINITY, lgamma, log, sqrt
from libc.string cimport memset

from sklgp._core.simd cimport Workspace, idx
from .small_algebra cimport add_outer, factorize, whiten

# The normal-inverse-Wishart prior of standardised places: the worth of its mean in rows, and its
# scale matrix. Its degrees of freedom are the number of columns.
cdef double PRIOR_ROWS = 1
cdef double PRIOR_SCALE = 2
# The farthest apart that two rows of a cluster may be, under the second cohesion.
cdef double MOST_DISTANCE = 1.5


cdef class Cohesion(Workspace):
    """The same for every cluster. A subclass reads `n_dims` of the features, from the `first`."""

    def __init__(self, features, idx first, idx n_dims):
        self.features = features
        self.first = first
        self.n_dims = n_dims

    cdef void clear(self, idx slot) noexcept nogil:
        pass

    cdef void add(self, idx slot, idx row, double sign) noexcept nogil:
        """Count a row in, or with a sign of -1 out. `refresh` must follow."""

    cdef void refresh(self, idx slot) noexcept nogil:
        pass

    cdef double value(self, idx slot) noexcept nogil:
        return 0

    cdef void add_gains(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil:
        """Add to out[slot] what a row of these features would add to each cluster's value.

        `scratch` has room for `n_dims` + 1 numbers for every slot.
        """


cdef class NormalMarginal(Cohesion):
    """The marginal density of the places, each taken `copies` times, to the `power` 1 or -1."""

    cdef double copies, power
    cdef const double[::1] constants
    cdef double* sums
    cdef double* scatters
    cdef double* means
    cdef double* factors
    cdef double* log_dets

    def __init__(self, features, idx first, idx n_dims, idx capacity, double copies, double power):
        Cohesion.__init__(self, features, first, n_dims)
        self.copies = copies
        self.power = power
        n = copies * np.arange(len(features) + 2)
        constants = multigammaln((n_dims + n) / 2, n_dims) + n_dims / 2.0 * (
            n_dims * log(PRIOR_SCALE) - np.log1p(n / PRIOR_ROWS) - n * np.log(np.pi)
        )
        self.constants = constants - multigammaln(n_dims / 2.0, n_dims)
        self.sums = self.doubles(capacity * n_dims)
        self.means = self.doubles(capacity * n_dims)
        self.scatters = self.doubles(capacity * n_dims * n_dims)
        self.factors = self.doubles(capacity * n_dims * n_dims)
        self.log_dets = self.doubles(capacity)

    cdef void clear(self, idx slot) noexcept nogil:
        memset(self.sums + slot * self.n_dims, 0, self.n_dims * sizeof(double))
        memset(self.scatters + slot * self.n_dims ** 2, 0, self.n_dims ** 2 * sizeof(double))

    cdef void add(self, idx slot, idx row, double sign) noexcept nogil:
        cdef idx k
        cdef const double* point = &self.features[row, self.first]
        for k in range(self.n_dims):
            self.sums[slot * self.n_dims + k] += sign * self.copies * point[k]
        add_outer(self.scatters + slot * self.n_dims ** 2, self.n_dims, point, sign * self.copies)

    cdef void refresh(self, idx slot) noexcept nogil:
        cdef idx i, j
        cdef idx size = self.n_dims
        cdef double worth = PRIOR_ROWS + self.copies * self.counts[slot]
        cdef const double* sums = self.sums + slot * size
        cdef const double* scatter = self.scatters + slot * size * size
        cdef double* means = self.means + slot * size
        cdef double* factor = self.factors + slot * size * size
        for i in range(size):
            means[i] = sums[i] / worth
            for j in range(i + 1):
                factor[i * size + j] = scatter[i * size + j] - means[i] * sums[j]
            factor[i * size + i] += PRIOR_SCALE
        self.log_dets[slot] = factorize(factor, size)

    cdef double value(self, idx slot) noexcept nogil:
        cdef idx n = self.counts[slot]
        cdef double degrees = self.n_dims + self.copies * n
        return self.power * (self.constants[n] - degrees / 2 * self.log_dets[slot])

    cdef void add_gains(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil:
        cdef idx i, k, slot, n
        cdef idx size = self.n_dims
        cdef double worth, growth
        for i in range(n_slots):
            slot = slots[i]
            n = self.counts[slot]
            worth = PRIOR_ROWS + self.copies * n
            for k in range(size):
                scratch[k] = point[self.first + k] - self.means[slot * size + k]
            # The scale matrix changes by rank one, and so its determinant by this factor.
            growth = 1 + worth * self.copies / (worth + self.copies) * whiten(
                self.factors + slot * size * size, size, scratch
            )
            out[slot] += self.power * (
                self.constants[n + 1] - self.constants[n]
                - (self.copies * self.log_dets[slot] + (size + self.copies * (n + 1)) * log(growth))
                / 2
            )


cdef inline double squared_distance(const double* a, const double* b, idx n_dims) noexcept nogil:
    cdef idx k
    cdef double total = 0
    for k in range(n_dims):
        total += (a[k] - b[k]) ** 2
    return total


cdef class CentroidDistance(Cohesion):
    """With D the summed distance to the centroid, 1 / Gamma(D) from D = 1 on, and 1 / D below.

    D counts as at least the rows' usual spacing, or two rows at one place could never be parted.
    """

    cdef double least
    cdef double* sums
    cdef double* centroid
    cdef double* values

    def __init__(self, features, idx n_dims, idx capacity):
        Cohesion.__init__(self, features, 0, n_dims)
        self.least = len(features) ** (-1.0 / n_dims)
        self.sums = self.doubles(capacity * n_dims)
        self.centroid = self.doubles(n_dims)
        self.values = self.doubles(capacity)

    cdef double of_distance(self, double total, idx n) noexcept nogil:
        if n <= 1:
            return 0
        return -lgamma(total) if total >= 1 else -log(max(total, self.least))

    cdef void clear(self, idx slot) noexcept nogil:
        memset(self.sums + slot * self.n_dims, 0, self.n_dims * sizeof(double))

    cdef void add(self, idx slot, idx row, double sign) noexcept nogil:
        cdef idx k
        for k in range(self.n_dims):
            self.sums[slot * self.n_dims + k] += sign * self.features[row, k]

    cdef void refresh(self, idx slot) noexcept nogil:
        cdef idx row, k
        cdef double total = 0
        for k in range(self.n_dims):
            self.centroid[k] = self.sums[slot * self.n_dims + k] / max(self.counts[slot], 1)
        for row in range(self.features.shape[0] if self.counts[slot] > 1 else 0):
            if self.labels[row] == slot:
                total += sqrt(squared_distance(&self.features[row, 0], self.centroid, self.n_dims))
        self.values[slot] = self.of_distance(total, self.counts[slot])

    cdef double value(self, idx slot) noexcept nogil:
        return self.values[slot]

    cdef void add_gains(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil:
        cdef idx i, k, row, slot
        cdef idx size = self.n_dims
        cdef double* centroid
        # Each slot's share of the scratch holds its new centroid, and then its distance.
        for i in range(n_slots):
            slot = slots[i]
            centroid = scratch + slot * (size + 1)
            for k in range(size):
                centroid[k] = (self.sums[slot * size + k] + point[k]) / (self.counts[slot] + 1)
            centroid[size] = sqrt(squared_distance(point, centroid, size))
        for row in range(self.features.shape[0]):
            if self.labels[row] >= 0:
                centroid = scratch + self.labels[row] * (size + 1)
                centroid[size] += sqrt(squared_distance(&self.features[row, 0], centroid, size))
        for i in range(n_slots):
            slot = slots[i]
            out[slot] += self.of_distance(scratch[slot * (size + 1) + size], self.counts[slot] + 1)
            out[slot] -= self.values[slot]


cdef class Diameter(Cohesion):
    """1 if no two rows are too far apart, and else 0."""

    cdef double value(self, idx slot) noexcept nogil:
        cdef idx row, other
        for row in range(self.features.shape[0]):
            for other in range(row if self.labels[row] == slot else 0):
                if self.labels[other] == slot and MOST_DISTANCE ** 2 < squared_distance(
                    &self.features[row, 0], &self.features[other, 0], self.n_dims
                ):
                    return -INFINITY
        return 0

    cdef void add_gains(
        self, const double* point, const idx* slots, idx n_slots, double* out, double* scratch
    ) noexcept nogil:
        cdef idx row
        for row in range(self.features.shape[0]):
            if self.labels[row] >= 0 and MOST_DISTANCE ** 2 < squared_distance(
                &self.features[row, 0], point, self.n_dims
            ):
                out[self.labels[row]] = -INFINITY


def cohesions_for(problem, idx capacity):
    """Return three cohesions whose product is the problem's, the last being its covariates'."""
    features = problem.features
    n_dims = problem.n_spatial
    n_covariates = features.shape[1] - n_dims
    found = [Cohesion(features, 0, 0) for _ in range(3)]
    if problem.cohesion == "centroid":
        found[0] = CentroidDistance(features, n_dims, capacity)
    elif problem.cohesion == "diameter":
        found[0] = Diameter(features, 0, n_dims)
    elif problem.cohesion == "auxiliary":
        found[0] = NormalMarginal(features, 0, n_dims, capacity, 1, 1)
    else:
        found[0] = NormalMarginal(features, 0, n_dims, capacity, 2, 1)
        found[1] = NormalMarginal(features, 0, n_dims, capacity, 1, -1)
    if n_covariates:
        found[2] = NormalMarginal(features, n_dims, n_covariates, capacity, 1, 1)
    return found


def within_diameter(const double[:, ::1] places, const idx[::1] labels):
    """Split clusters until the second cohesion allows them, along a grid of small enough boxes."""
    boxes = np.floor(np.asarray(places) * (1.001 * sqrt(places.shape[1]) / MOST_DISTANCE))
    return np.unique(np.column_stack([labels, boxes]), axis=0, return_inverse=True)[1].ravel()
