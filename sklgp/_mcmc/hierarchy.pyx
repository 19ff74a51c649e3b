"""The hierarchical prior of the regions' parameters.

Each real parameter is normal about a centre that all regions share, and each column is in a
region's correlation with a shared probability. A parameter that does not matter to its region, such
as the length scale of a linear column, is a fresh draw from the prior, ready for when it does.
"""

import numpy as np

from libc.math cimport exp, log, sqrt
from libc.string cimport memcpy

from sklgp._core.simd cimport Workspace, idx
from .evidence cimport LENGTHS, LINEAR
from .stream cimport Stream, log_normal

# A new region resembles the one that it came from closely, loosely or not at all: a likeness is
# the correlation of their parameters. The last is the prior, so that any pair can merge.
cdef enum:
    N_LIKENESSES = 3
cdef double[N_LIKENESSES] LIKENESSES = [0.97, 0.8, 0.0]
# The probability that it copies that region's form. Otherwise the prior gives it one.
cdef double SAME_FORM = 0.3
# exp overflows a little above 709.
cdef double MAX_EXPONENT = 700


cdef class RegionPrior(Workspace):
    """`form_weights` holds the probability of a linear region, then that of each correlation."""

    def __init__(self, priors):
        self.medians = priors.medians
        self.spreads = priors.spreads
        self.shared_spreads = priors.shared_spreads
        self.form_weights = priors.form_weights
        self.free = priors.free.view(np.uint8)
        self.selects = priors.selects
        self.n_real = len(priors.free)
        self.n_forms = len(priors.form_weights)
        self.n_lengths = self.n_real - LENGTHS
        self.form_at = self.n_real + self.n_lengths

    cdef bint matters(self, const double* theta, idx k) noexcept nogil:
        """Return whether real parameter k is sampled, and the region's evidence depends on it."""
        return self.free[k] and (
            k < LENGTHS or (theta[self.form_at] != LINEAR and theta[k + self.n_lengths] != 0)
        )

    cdef bint has_switches(self, const double* theta) noexcept nogil:
        return self.selects and theta[self.form_at] != LINEAR

    cdef double switch_probability(self, const double* theta, idx j) noexcept nogil:
        return self.inclusion[j] if theta[self.n_real + j] else 1 - self.inclusion[j]

    cdef double form_probability(self, const double* theta) noexcept nogil:
        return self.form_weights[<idx> theta[self.form_at] - LINEAR]

    cdef double log_density(self, const double* theta) noexcept nogil:
        """Return the log prior of the parameters that matter."""
        cdef idx k
        cdef double total = log(self.form_probability(theta))
        for k in range(self.n_real):
            if self.matters(theta, k):
                total += log_normal(theta[k], self.centers[k], self.spreads[k])
        if self.has_switches(theta):
            for k in range(self.n_lengths):
                total += log(self.switch_probability(theta, k))
        return total

    cdef double shared_log_density(self) noexcept nogil:
        cdef idx k
        cdef double total = 0
        for k in range(self.n_real):
            if self.shared_spreads[k] > 0:
                total += log_normal(self.centers[k], self.medians[k], self.shared_spreads[k])
        return total

    cdef void refresh(self, double* theta, Stream stream) noexcept nogil:
        """Redraw the parameters that do not matter."""
        cdef idx k
        if self.selects and not self.has_switches(theta):
            for k in range(self.n_lengths):
                theta[self.n_real + k] = stream.uniform() < self.inclusion[k]
        for k in range(LENGTHS, self.n_real):
            if self.free[k] and not self.matters(theta, k):
                theta[k] = self.centers[k] + self.spreads[k] * stream.normal()

    cdef void draw_relative(
        self, const double* source, double* theta, Stream stream
    ) noexcept nogil:
        """Draw a new region's parameters, part way from those of `source` to the prior."""
        cdef idx k
        cdef idx form = 0
        cdef double correlation, remainder
        cdef double likeness = LIKENESSES[stream.below(N_LIKENESSES)]
        memcpy(theta, source, (self.form_at + 1) * sizeof(double))
        if stream.uniform() >= SAME_FORM:
            remainder = stream.uniform() - self.form_weights[0]
            while remainder >= 0 and form < self.n_forms - 1:
                form += 1
                remainder -= self.form_weights[form]
            theta[self.form_at] = form + LINEAR
        if self.selects:
            for k in range(self.n_lengths):
                if not self.has_switches(source) or stream.uniform() >= likeness:
                    theta[self.n_real + k] = stream.uniform() < self.inclusion[k]
        for k in range(self.n_real):
            if self.free[k]:
                correlation = likeness if self.matters(source, k) else 0
                theta[k] = self.centers[k] + correlation * (source[k] - self.centers[k])
                theta[k] += sqrt(1 - correlation * correlation) * self.spreads[k] * stream.normal()
        self.refresh(theta, stream)

    cdef double relative_log_ratio(self, const double* source, const double* theta) noexcept nogil:
        """Return the log of the density of `draw_relative` over that of the prior."""
        cdef idx i, k
        cdef double likeness, log_ratio, is_same, center, spread
        cdef double total = 0
        for i in range(N_LIKENESSES):
            likeness = LIKENESSES[i]
            log_ratio = 0
            if self.has_switches(source) and self.has_switches(theta):
                for k in range(self.n_lengths):
                    is_same = theta[self.n_real + k] == source[self.n_real + k]
                    log_ratio += log(
                        1 - likeness + likeness * is_same / self.switch_probability(theta, k)
                    )
            for k in range(self.n_real):
                if self.matters(source, k) and self.matters(theta, k):
                    center = self.centers[k]
                    spread = self.spreads[k]
                    log_ratio += log_normal(
                        theta[k],
                        center + likeness * (source[k] - center),
                        sqrt(1 - likeness * likeness) * spread,
                    ) - log_normal(theta[k], center, spread)
            total += exp(min(log_ratio, MAX_EXPONENT))
        is_same = theta[self.form_at] == source[self.form_at]
        total *= 1 - SAME_FORM + SAME_FORM * is_same / self.form_probability(theta)
        return log(total / N_LIKENESSES)

    cdef void update_shared(self, double** thetas, idx n_regions, Stream stream) noexcept nogil:
        """Draw the centres and the columns' probabilities given the regions."""
        cdef idx i, k, n_on, n_off
        cdef double precision, weighted_sum
        for k in range(self.n_real):
            if not self.free[k] or self.shared_spreads[k] == 0:
                continue
            precision = 1 / self.shared_spreads[k] ** 2
            weighted_sum = precision * self.medians[k]
            for i in range(n_regions):
                if self.matters(thetas[i], k):
                    precision += 1 / self.spreads[k] ** 2
                    weighted_sum += thetas[i][k] / self.spreads[k] ** 2
            self.centers[k] = weighted_sum / precision + stream.normal() / sqrt(precision)
        for k in range(self.n_lengths if self.selects else 0):
            # The prior is uniform: Beta(1, 1).
            n_on = 1
            n_off = 1
            for i in range(n_regions):
                if self.has_switches(thetas[i]):
                    n_on += thetas[i][self.n_real + k] != 0
                    n_off += thetas[i][self.n_real + k] == 0
            self.inclusion[k] = stream.beta(n_on, n_off)
        for i in range(n_regions):
            self.refresh(thetas[i], stream)
