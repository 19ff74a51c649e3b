"""Greedy local designs: a pivoted Cholesky factorisation of the candidates, at O(j C) a step."""

from libc.math cimport INFINITY, exp, log, sqrt
from libc.string cimport memcpy, memset

from sklgp._core.patch cimport Patch, count_rows, noise_floor
from sklgp._core.simd cimport PANEL, Workspace, idx

# Scores this close to the best are ties, and go to the nearest candidate. On a grid,
# rounding would otherwise decide.
cdef double TIE = 1e-7

# The step in the log of the squared length scale, for the differences that MSPE needs.
cdef double LOG_STEP = 0.01

# No variance can fall below the noise. One below this share of it is rounding error.
cdef double LEAST_NOISE_SHARE = 0.25

cdef enum:
    # The predictive Student t has a variance only from this many points on.
    LEAST_MSPE_POINTS = 3


cdef class Conditioner(Workspace):
    """What is known of each candidate, and of the site, given the candidates picked so far."""

    cdef Patch patch
    cdef idx depth, step, size
    cdef double site_variance, site_mean, squared_error, log_determinant, best_gain
    cdef double* factor
    cdef double* coefficients
    cdef double* row
    cdef double* variance
    cdef double* least_variance
    cdef double* covariance
    cdef double* gain
    cdef double* mean

    def __init__(self, Patch patch, idx depth):
        cdef idx width = patch.capacity + PANEL
        self.patch = patch
        self.depth = depth
        self.factor = self.doubles(depth * width)
        self.coefficients = self.doubles(depth)
        self.row = self.doubles(width)
        self.mean = self.doubles(width)
        self.variance = self.doubles(width)
        self.least_variance = self.doubles(width)
        self.covariance = self.doubles(width)
        self.gain = self.doubles(width)

    cdef int start(self, const idx* rows, const double[:] noise) except -1 nogil:
        """Begin on a loaded patch, whose last point is the site."""
        cdef idx c
        cdef double own_noise
        self.size = self.patch.size - 1
        self.step = 0
        self.patch.diagonal(self.variance)
        self.patch.column(self.size, self.covariance)
        self.site_variance = self.variance[self.size]
        self.site_mean = 0
        self.squared_error = 0
        self.log_determinant = 0
        for c in range(self.size):
            own_noise = max(noise[rows[c]], noise_floor(self.variance[c]))
            self.variance[c] += own_noise
            self.least_variance[c] = LEAST_NOISE_SHARE * own_noise
        for c in range(self.size, self.size + PANEL):
            self.least_variance[c] = INFINITY
        memset(self.mean, 0, (self.size + PANEL) * sizeof(double))
        memset(self.row, 0, (self.size + PANEL) * sizeof(double))
        self.update_gains(0)

    cdef inline void update_gains(self, double site_entry) noexcept nogil:
        self.best_gain = self.loops.update_gains(
            self.row, site_entry, self.least_variance, self.size, self.variance, self.covariance,
            self.gain,
        )

    cdef int add(self, idx pick, const double* value) except -1 nogil:
        """Condition on one candidate, and on its value unless that is NULL."""
        cdef idx i
        cdef double scale = 1 / sqrt(max(self.variance[pick], self.least_variance[pick]))
        cdef double error
        cdef double site_entry = self.covariance[pick] * scale
        cdef const double* column = self.factor + pick // PANEL * self.depth * PANEL + pick % PANEL
        for i in range(self.step):
            self.coefficients[i] = column[i * PANEL]
        self.patch.column(pick, self.row)
        self.loops.pivot(
            self.factor, self.depth, self.step, self.coefficients, scale, self.size, self.row
        )
        self.step += 1
        self.least_variance[pick] = INFINITY
        self.update_gains(site_entry)
        self.site_variance -= site_entry * site_entry
        if value != NULL:
            error = (value[0] - self.mean[pick]) * scale
            self.loops.scale_into(self.row, self.size, error, 1, self.mean)
            self.site_mean += site_entry * error
            self.squared_error += error * error
            self.log_determinant -= 2 * log(scale)

    cdef double log_likelihood(self) noexcept nogil:
        return -0.5 * (self.step * log(self.squared_error) + self.log_determinant)

    cdef idx first_best(self, const double* score, double best) noexcept nogil:
        """Return the nearest candidate with the best score, or else the nearest unused one."""
        cdef idx c
        if best > 0:
            for c in range(self.size):
                if score[c] >= best * (1 - TIE):
                    return c
        for c in range(self.size):
            if self.least_variance[c] != INFINITY:
                return c
        return 0


cdef class AlcSearch(Workspace):
    """Picks the candidate that most reduces the variance at the site."""

    cdef Conditioner state
    cdef const double[:] noise
    cdef idx* rows

    def __init__(self, Patch patch, noise, idx n_neighbors):
        self.state = Conditioner(patch, n_neighbors)
        self.noise = noise
        self.rows = self.indices(patch.capacity)

    def run(self, const idx[:, ::1] candidates, idx n_seeds, idx[:, ::1] designs):
        """Fill each query's design from its candidates, which are listed nearest first."""
        cdef idx q, step, size, pick
        with nogil:
            for q in range(candidates.shape[0]):
                size = count_rows(&candidates[q, 0], candidates.shape[1])
                memcpy(self.rows, &candidates[q, 0], size * sizeof(idx))
                self.rows[size] = self.state.patch.n_points + q
                self.start(size + 1)
                for step in range(designs.shape[1]):
                    if step >= size:
                        designs[q, step] = -1
                        continue
                    pick = step if step < n_seeds else self.choose()
                    designs[q, step] = self.rows[pick]
                    if step + 1 < designs.shape[1]:
                        self.add(pick)

    cdef int start(self, idx size) except -1 nogil:
        self.state.patch.load(self.rows, size)
        self.state.start(self.rows, self.noise)

    cdef int add(self, idx pick) except -1 nogil:
        self.state.add(pick, NULL)

    cdef idx choose(self) noexcept nogil:
        return self.state.first_best(self.state.gain, self.state.best_gain)


cdef class MspeSearch(AlcSearch):
    """Also counts the error that comes from not knowing the local length scale.

    Derivatives in the length scale are differences between three factorisations that share
    their pivots, so they serve every kernel and keep a step at O(j C).
    """

    cdef Conditioner shorter, longer
    cdef const double[::1] values
    cdef double* score
    cdef double* factors

    def __init__(self, patches, noise, values, idx n_neighbors):
        AlcSearch.__init__(self, patches[0], noise, n_neighbors)
        self.shorter = Conditioner(patches[1], n_neighbors)
        self.longer = Conditioner(patches[2], n_neighbors)
        self.values = values
        self.score = self.doubles(self.state.patch.capacity)
        self.factors = self.doubles(self.state.patch.n_dims)

    cdef int start_stretched(self, Conditioner state, idx size, double log_step) except -1 nogil:
        cdef idx k
        for k in range(state.patch.n_dims):
            self.factors[k] = exp(-0.5 * log_step)
        state.patch.load(self.rows, size)
        state.patch.stretch(self.factors)
        state.start(self.rows, self.noise)

    cdef int start(self, idx size) except -1 nogil:
        AlcSearch.start(self, size)
        self.start_stretched(self.shorter, size, -LOG_STEP)
        self.start_stretched(self.longer, size, LOG_STEP)

    cdef int add(self, idx pick) except -1 nogil:
        cdef const double* value = &self.values[self.rows[pick]]
        self.state.add(pick, value)
        self.shorter.add(pick, value)
        self.longer.add(pick, value)

    cdef idx choose(self) noexcept nogil:
        cdef idx c
        cdef idx n_picked = self.state.step
        cdef double span = 2 * LOG_STEP
        cdef double scatter = self.state.squared_error
        cdef double best = 0
        cdef double if_shorter = self.shorter.log_likelihood()
        cdef double if_longer = self.longer.log_likelihood()
        cdef double curvature = (
            if_longer - 2 * self.state.log_likelihood() + if_shorter
        ) / LOG_STEP ** 2
        # Observed information for the squared length scale, times that one's square.
        cdef double information = (if_longer - if_shorter) / span - curvature
        if n_picked < LEAST_MSPE_POINTS or not information > 0:
            return AlcSearch.choose(self)

        cdef double site_slope = (self.longer.site_mean - self.shorter.site_mean) / span
        cdef double scatter_slope = (self.longer.squared_error - self.shorter.squared_error) / span
        cdef double gain_weight = (n_picked + 1.0) / (n_picked * (n_picked - 1.0)) * scatter
        cdef double variance, variance_slope, mean_slope, gained
        for c in range(self.state.size):
            self.score[c] = -1
            if self.state.gain[c] < 0:
                continue
            variance = self.state.variance[c]
            variance_slope = (self.longer.variance[c] - self.shorter.variance[c]) / span
            mean_slope = (self.longer.mean[c] - self.shorter.mean[c]) / span
            # The information about the length scale that this candidate is expected to add.
            gained = 0.5 * (variance_slope / variance + scatter_slope / scatter) ** 2
            gained += mean_slope ** 2 * (n_picked - 2) / (scatter * variance)
            # The drop in mean squared prediction error.
            self.score[c] = gain_weight * self.state.gain[c]
            self.score[c] += site_slope ** 2 * gained / (information * (information + gained))
            best = max(best, self.score[c])
        return self.state.first_best(self.score, best)
