"""The part of a partition model's chain that moves the regions' parameters and the shared ones."""

import numpy as np

from .region import RegionFits

from libc.math cimport exp, log, sqrt
from libc.string cimport memcpy

from sklgp._core.simd cimport idx
from .evidence cimport INTERCEPT, LENGTHS, LINEAR, NOISE, TREND, VARIANCE, Evidence
from .hierarchy cimport RegionPrior
from .metropolis cimport LIKELIHOOD, PRIOR, Metropolis

REGION_MOVES = ("step", "switch", "shared")
REGION_SUMMARIES = ("log_posterior", "log_likelihood", "noise_level")

# The constants below set how fast the chain mixes. None changes its stationary distribution.

# A step's size is log-uniform, from a finest size over sqrt(rows), which is how a posterior
# narrows, to a widest size that spans the prior: so many of its spreads, plus a margin.
cdef double FINEST_RATIO_STEP = 3
cdef double FINEST_LENGTH_STEP = 2
# Index weights are not logs, so their steps are on another scale.
cdef double FINEST_INDEX_STEP = 0.3
cdef double WIDEST_STEP_SPREADS = 1.5
cdef double WIDEST_STEP_MARGIN = 0.5
# The share of steps that move one parameter. The others follow the likelihood's ridge.
cdef double SINGLE_STEP_SHARE = 0.7
# Dense data fix only variance / length^(2 nu) of a Matern kernel. The power is drawn between these.
cdef double LEAST_RIDGE_POWER = 2
cdef double MOST_RIDGE_POWER = 12
# A region's few coefficients say little about their variance, so steps span its prior.
cdef double TREND_STEP_SPREADS = 1.5
# The share of switches that take a column in or out, where they can. The others change the form.
cdef double COLUMN_SWITCH_SHARE = 0.6
# A switch changes what is left for the trend and the noise, so it moves them too: the first by so
# many spreads of its prior, and the second by this share of a usual step.
cdef double SWITCH_TREND_SPREADS = 2
cdef double SWITCH_NOISE_SHARE = 0.5
# The most efficient random walk on one normal variable takes steps of about 2.4 deviations.
cdef double RANDOM_WALK_SCALE = 2.4
# An inverse chi-square variance has an information of degrees / 2 about its log scale. A region's
# rows show that variance only roughly, so the degrees are divided by more.
cdef double DEGREES_PER_INFORMATION = 3

cdef enum:
    # Steps for each region in a sweep. Those of a linear region need no Cholesky factor.
    CURVED_STEPS = 2
    LINEAR_STEPS = 4
    # Passes over the trend's ratios and the shared parameters, which need no new fit at all.
    SHARED_PASSES = 3
    # A sweep's other time for each region, in the rough nanoseconds of `Evidence.work`.
    SWEEP_REGION_COST = 2000
    SWEEP_PARAMETER_COST = 100
    # After a leap, new regions get up to so many rounds of so many steps to adapt. They are given
    # up once the last few rounds' pace would not reach the goal.
    RELAXING_ROUNDS = 16
    RELAXING_STEPS = 3
    PACE_ROUNDS = 3


cdef class RegionMoves(Metropolis):
    """A model supplies the partition, through the first six methods. No proposal adapts.

    Two shortcuts are not reversible, and serve the burn-in alone. With `repairs`, a move may
    remove a region that it squeezes too small. With `is_greedy`, a model may try harder still.
    """

    def __init__(self, problem, state, seed, idx n_moves, idx max_regions):
        Metropolis.__init__(self, seed, n_moves)
        self.evidence = Evidence(problem)
        self.prior = RegionPrior(problem.priors)
        self.prior.centers = state.centers.copy()
        self.prior.inclusion = state.inclusion.copy()
        self.evidence.prior_variance = exp(self.prior.centers[VARIANCE])
        self.theta_size = self.prior.form_at + 1
        self.regions = <Region*> self.doubles(max_regions * sizeof(Region) // sizeof(double))
        self.theta = self.doubles(self.theta_size)
        self.fit = self.doubles(self.evidence.fit_size)
        self.scores = self.doubles(max_regions)
        self.thetas = <double**> self.indices(max_regions)
        self.choices = self.indices(self.prior.n_real)

    cdef void list_regions(self) noexcept nogil:
        """Fill `regions` and `n_regions`. The model calls this after each change."""

    cdef double partition_log_prior(self) noexcept nogil:
        """Return the log prior of the partition."""

    cdef int move_partition(self) except -1 nogil:
        """Try one reversible move."""

    cdef int leap(self) except -1 nogil:
        """Change the partition whatever that costs, and return whether there was a way to."""

    cdef int adjust_partition(self) except -1 nogil:
        """Try to improve the borders that a leap has made."""

    cdef int undo_leap(self) except -1 nogil:
        """Bring back the partition and the parameters from before it."""

    cdef void begin_region(self, int move, Region* region) noexcept nogil:
        self.begin(move)
        memcpy(self.theta, region.theta, self.theta_size * sizeof(double))

    cdef int conclude_region(self, Region* region, bint same_fit) except -1 nogil:
        """Accept or reject `theta`, which came from a symmetric proposal."""
        cdef double* fit = region.fit if same_fit else self.fit
        cdef double evidence
        if not same_fit:
            self.evidence.summarize(region.rows, region.count, self.theta, fit)
        evidence = self.evidence.score(fit, region.count, self.theta)
        self.factors[LIKELIHOOD] = evidence - region.evidence[0]
        if self.accept():
            region.evidence[0] = evidence
            memcpy(region.theta, self.theta, self.theta_size * sizeof(double))
            if not same_fit:
                memcpy(region.fit, fit, self.evidence.fit_size * sizeof(double))

    cdef void nudge(self, idx k, double step) noexcept nogil:
        """Add to one real parameter, and account for its prior."""
        cdef double offset = self.theta[k] - self.prior.centers[k]
        if self.prior.matters(self.theta, k):
            self.theta[k] += step
            self.factors[PRIOR] -= step * (offset + step / 2) / self.prior.spreads[k] ** 2

    cdef double draw_step(self, idx k, idx n_rows) noexcept nogil:
        """Draw a step, of a size between what the rows and what the prior would allow."""
        cdef double widest = WIDEST_STEP_SPREADS * self.prior.spreads[k] + WIDEST_STEP_MARGIN
        cdef double finest, size
        if k < LENGTHS:
            finest = FINEST_RATIO_STEP
        elif self.evidence.patch.single_index:
            finest = FINEST_INDEX_STEP
        else:
            finest = FINEST_LENGTH_STEP
        size = self.stream.log_uniform(min(finest / sqrt(n_rows), widest), widest)
        return size * self.stream.normal()

    cdef int step(self, Region* region) except -1 nogil:
        """Move one parameter, or several along the ridge that the likelihood has."""
        cdef idx k
        cdef idx n_choices = 0
        cdef idx n_rows = region.count
        cdef double variance_step, power
        for k in range(self.prior.n_real):
            if k != TREND and k != INTERCEPT and self.prior.matters(region.theta, k):
                self.choices[n_choices] = k
                n_choices += 1
        if n_choices == 0:
            return 0
        self.begin_region(STEP, region)
        if self.stream.uniform() < SINGLE_STEP_SHARE:
            k = self.choices[self.stream.below(n_choices)]
            self.nudge(k, self.draw_step(k, n_rows))
        else:
            # The variance trades against the ratios, and grows as a power of the length scales.
            variance_step = self.draw_step(NOISE, n_rows)
            power = self.stream.log_uniform(LEAST_RIDGE_POWER, MOST_RIDGE_POWER)
            self.nudge(VARIANCE, variance_step)
            self.nudge(NOISE, -variance_step)
            self.nudge(TREND, -variance_step)
            self.nudge(INTERCEPT, -variance_step)
            for k in range(LENGTHS, self.prior.n_real):
                self.nudge(k, variance_step / power)
        self.conclude_region(region, same_fit=False)

    cdef int step_trend(self, Region* region, idx k) except -1 nogil:
        if self.prior.free[k]:
            self.begin_region(STEP, region)
            self.nudge(k, TREND_STEP_SPREADS * self.prior.spreads[k] * self.stream.normal())
            self.conclude_region(region, same_fit=True)

    cdef int switch(self, Region* region) except -1 nogil:
        """Take one column in or out of the correlation, or change the region's form.

        Whatever starts to matter is a draw from its prior, so its density cancels.
        """
        cdef idx j, form
        cdef idx n_forms = self.prior.n_forms
        cdef idx form_at = self.prior.form_at
        cdef const double* current = region.theta
        if self.prior.selects and self.stream.uniform() < COLUMN_SWITCH_SHARE:
            if not self.prior.has_switches(current):
                return 0
            self.begin_region(SWITCH, region)
            j = self.stream.below(self.prior.n_lengths)
            self.theta[self.prior.n_real + j] = 1 - self.theta[self.prior.n_real + j]
            self.factors[PRIOR] = log(
                self.prior.switch_probability(self.theta, j)
                / self.prior.switch_probability(current, j)
            )
        elif n_forms > 1:
            # Any form but the current one.
            form = <idx> current[form_at] - LINEAR
            form = (form + 1 + self.stream.below(n_forms - 1)) % n_forms
            if self.prior.form_weights[form] == 0:
                return 0
            self.begin_region(SWITCH, region)
            self.theta[form_at] = form + LINEAR
            self.factors[PRIOR] = log(
                self.prior.form_weights[form] / self.prior.form_probability(current)
            )
        else:
            return 0
        if self.stream.below(2):
            # The trend takes over what the correlation gives up.
            self.nudge(
                TREND, SWITCH_TREND_SPREADS * self.prior.spreads[TREND] * self.stream.normal()
            )
        self.nudge(NOISE, SWITCH_NOISE_SHARE * self.draw_step(NOISE, region.count))
        self.conclude_region(region, same_fit=False)

    cdef double score(self, Region* region) noexcept nogil:
        return self.evidence.score(region.fit, region.count, region.theta)

    cdef int move_center(self, idx k) except -1 nogil:
        """Move a shared centre, of parameters that need no new fit.

        The trend's ratios move along, as the rows say too little to free them from their centre.
        """
        cdef idx i
        cdef double before = self.evidence.prior_variance
        cdef double offset = self.prior.centers[k] - self.prior.medians[k]
        cdef double spread = self.prior.shared_spreads[k]
        cdef double step = self.stream.normal() * spread
        if spread == 0:
            return 0
        if k == VARIANCE:
            step *= RANDOM_WALK_SCALE / sqrt(
                1 + spread ** 2 * self.n_regions * self.evidence.degrees[0]
                / DEGREES_PER_INFORMATION
            )
            self.evidence.prior_variance *= exp(step)
        self.begin(SHARED)
        self.factors[PRIOR] = -step * (offset + step / 2) / spread ** 2
        for i in range(self.n_regions):
            memcpy(self.theta, self.regions[i].theta, self.theta_size * sizeof(double))
            self.theta[k] += step * self.prior.free[k]
            self.scores[i] = self.evidence.score(
                self.regions[i].fit, self.regions[i].count, self.theta
            )
            self.factors[LIKELIHOOD] += self.scores[i] - self.regions[i].evidence[0]
        if not self.accept():
            self.evidence.prior_variance = before
            return 0
        self.prior.centers[k] += step
        for i in range(self.n_regions):
            self.regions[i].theta[k] += step * self.prior.free[k]
            self.regions[i].evidence[0] = self.scores[i]

    cdef int sweep(self) except -1 nogil:
        """Update every region's parameters, and then the shared ones."""
        cdef idx i, n_steps
        for i in range(self.n_regions):
            self.thetas[i] = self.regions[i].theta
            n_steps = LINEAR_STEPS
            if self.evidence.patch.configure(self.thetas[i]):
                n_steps = CURVED_STEPS
            for _ in range(n_steps):
                self.step(self.regions + i)
            if self.stream.below(2):
                self.switch(self.regions + i)
        for _ in range(SHARED_PASSES):
            for i in range(self.n_regions):
                self.step_trend(self.regions + i, TREND)
                self.step_trend(self.regions + i, INTERCEPT)
            self.prior.update_shared(self.thetas, self.n_regions, self.stream)
            self.move_center(TREND)
            self.move_center(INTERCEPT)
            if self.evidence.conjugate:
                self.move_center(VARIANCE)
        self.evidence.charge(
            self.n_regions * (SWEEP_REGION_COST + SWEEP_PARAMETER_COST * self.prior.n_real)
        )

    def run(self, idx n_rounds, idx n_moves):
        """Run rounds, each a sweep and some moves on the partition, and return their work."""
        cdef double before = self.evidence.work
        with nogil:
            for _ in range(n_rounds):
                self.sweep()
                for _ in range(n_moves):
                    self.move_partition()
        return self.evidence.work - before

    cdef double total_evidence(self) noexcept nogil:
        cdef idx i
        cdef double total = 0
        for i in range(self.n_regions):
            total += self.regions[i].evidence[0]
        return total

    cdef double joint_density(self) noexcept nogil:
        cdef idx i
        cdef double total = self.partition_log_prior() + self.prior.shared_log_density()
        for i in range(self.n_regions):
            total += self.prior.log_density(self.regions[i].theta)
        return total + self.total_evidence()

    cdef int relax(self, double goal) except -1 nogil:
        """Let the new regions adapt, and return whether the log posterior has passed the goal."""
        cdef idx i, done
        cdef double pace
        cdef double[RELAXING_ROUNDS + 1] heights
        heights[0] = self.joint_density()
        for done in range(1, RELAXING_ROUNDS + 1):
            for i in range(self.n_regions):
                if self.regions[i].is_new:
                    for _ in range(RELAXING_STEPS):
                        self.step(self.regions + i)
                    self.switch(self.regions + i)
                    self.step_trend(self.regions + i, TREND)
                    self.step_trend(self.regions + i, INTERCEPT)
            self.adjust_partition()
            heights[done] = self.joint_density()
            if heights[done] > goal:
                return 1
            if done >= PACE_ROUNDS:
                pace = (heights[done] - heights[done - PACE_ROUNDS]) / PACE_ROUNDS
                if heights[done] + max(pace, 1) * (RELAXING_ROUNDS - done) < goal:
                    break
        return 0

    def search(self, double allowance):
        """Leap to other partitions until so much work is done, and keep those that prove better.

        A reversible move judges a partition by parameters that suited the last one, and so turns
        down many a better one. This is not reversible, and belongs to the burn-in.
        """
        cdef double goal
        cdef double stop = self.evidence.work + allowance
        with nogil:
            while self.evidence.work < stop:
                goal = self.joint_density()
                self.evidence.charge(SWEEP_REGION_COST)
                if self.leap() and not self.relax(goal):
                    self.undo_leap()

    @property
    def work(self):
        return self.evidence.work

    @property
    def log_likelihood(self):
        return self.total_evidence()

    @property
    def log_posterior(self):
        return self.joint_density()

    def summarize_regions(self, double[::1] summaries, double[::1] curved):
        """Write the REGION_SUMMARIES.

        Each column's share of rows where it is in the correlation is added to `curved`.
        """
        cdef idx i, k
        cdef idx n_rows = 0
        cdef double share, own_noise, per_known
        cdef double noise = 0
        cdef Region* region
        for i in range(self.n_regions):
            n_rows += self.regions[i].count
        for i in range(self.n_regions):
            region = self.regions + i
            share = region.count / <double> n_rows
            self.score(region)
            self.evidence.noise_terms(region.theta, False, &own_noise, &per_known)
            noise += share * own_noise * self.evidence.variance(region.count, region.theta)
            if self.evidence.patch.configure(region.theta):
                for k in range(self.evidence.patch.n_active):
                    curved[self.evidence.patch.active[k]] += share
        summaries[0] = self.joint_density()
        summaries[1] = self.total_evidence()
        summaries[2] = noise

    def region_thetas(self):
        """Return each region's parameters."""
        cdef idx i
        cdef double[:, ::1] thetas = np.empty((self.n_regions, self.theta_size))
        for i in range(self.n_regions):
            memcpy(&thetas[i, 0], self.regions[i].theta, self.theta_size * sizeof(double))
        return np.asarray(thetas)

    def fits(self):
        """Return what the rows say about each region."""
        cdef idx i, k
        cdef idx width = self.evidence.width
        cdef idx n = self.n_regions
        cdef double[:, :, ::1] triangles = np.empty((n, width, width))
        cdef double[:, ::1] factors = np.zeros((n, self.evidence.patch.n_dims))
        cdef double[::1] counts = np.empty(n)
        cdef double[::1] variances = np.empty(n)
        cdef double[::1] own_noises = np.empty(n)
        cdef double[::1] per_known = np.empty(n)
        cdef const double* theta
        cdef bint curved
        for i in range(n):
            theta = self.regions[i].theta
            self.score(self.regions + i)
            memcpy(&triangles[i, 0, 0], self.evidence.posterior, width * width * sizeof(double))
            curved = self.evidence.patch.configure(theta)
            for k in range(self.evidence.patch.n_active if curved else 0):
                factors[i, self.evidence.patch.active[k]] = self.evidence.patch.factors[k]
            counts[i] = self.regions[i].count
            variances[i] = self.evidence.variance(self.regions[i].count, theta)
            self.evidence.noise_terms(theta, curved, &own_noises[i], &per_known[i])
        return RegionFits(
            np.asarray(triangles),
            np.asarray(factors),
            np.asarray(counts),
            np.asarray(variances),
            np.asarray(own_noises),
            np.asarray(per_known),
        )
