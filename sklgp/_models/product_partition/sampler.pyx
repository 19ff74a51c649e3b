"""One Markov chain over partitions: Gibbs steps for single rows, and splits and merges.

A cluster's noise is sampled, so a row may open a new cluster with one from the prior (Neal, 2000,
algorithm 8). A split allocates its rows one after another (Dahl and Newcomb, 2022).
"""

import numpy as np

from .problem import ClusterState

from libc.math cimport INFINITY, exp, log, sqrt

from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport LIKELIHOOD, N_SHARED_FACTORS, PRIOR, Metropolis
from sklgp._mcmc.stream cimport log_normal
from .clusters cimport Clusters

MOVES = ("split", "merge", "noise", "shared")
FACTORS = ("likelihood", "prior", "cohesion", "allocation", "proposal")
SUMMARIES = ("log_posterior", "log_likelihood", "noise_level", "n_clusters")

cdef enum:
    SPLIT, MERGE, NOISE, SHARED, N_MOVES

# The prior of the partition, and the ratios of proposal probabilities of its rows and its noises.
cdef enum:
    COHESION = N_SHARED_FACTORS
    ALLOCATION, PROPOSAL

# The rows of the table of priors.
cdef enum:
    COEFFICIENT, LOG_VARIANCE, NOISE_CENTER, LOG_NOISE_SPREAD

# The constants below set how fast the chain mixes. None changes its stationary distribution.
cdef enum:
    # The terms whose shared parameters move in a sweep, and the passes that fit a proposed noise.
    N_SHARED_TERMS = 3
    N_NOISE_PASSES = 3
    # A proposal needs two slots beside the clusters and the one that a row may open.
    N_SPARE_SLOTS = 3

# The most efficient random walk on one normal variable takes steps of about 2.4 deviations.
cdef double RANDOM_WALK_SCALE = 2.4
# A proposed noise is this much wider than its posterior seems, so that it covers the tails.
cdef double NOISE_WIDENING = 1.2
# While rows are allocated, each side's noise follows their errors, as if it had so many already.
cdef double ALLOCATION_PRIOR_ROWS = 3
# A shared parameter's step is log-uniform, from this share of its prior's std up to all of it.
cdef double FINEST_SHARED_STEP = 0.02


cdef class ClusterSampler(Metropolis):
    """Over `n_recorded` sweeps, each row is predicted from the others.

    `inverse_densities` sums the inverse of its density, and `errors` sums its error.
    """

    cdef Clusters clusters
    cdef const double[:, ::1] priors
    cdef idx max_clusters
    cdef double noise_center, noise_spread, pass_cost
    cdef readonly double[::1] inverse_densities, errors
    cdef readonly idx n_recorded
    cdef double* odds
    cdef double* weights
    cdef double* residuals
    cdef double* scratch
    cdef idx* members
    cdef idx* stops
    cdef idx* involved
    cdef idx* sides

    def __init__(self, problem, state, seed):
        Metropolis.__init__(self, seed, N_MOVES)
        n_rows = len(problem.y)
        self.max_clusters = max(min(problem.max_clusters, n_rows), len(state.log_noises))
        capacity = self.max_clusters + N_SPARE_SLOTS
        self.clusters = Clusters(problem, state, capacity)
        self.priors = np.array(problem.priors)
        self.noise_center = state.noise_center
        self.noise_spread = exp(state.log_noise_spread)
        self.pass_cost = 5 * n_rows if problem.cohesion in ("centroid", "diameter") else 0
        self.inverse_densities = np.zeros(n_rows)
        self.errors = np.zeros(n_rows)
        self.odds = self.doubles(capacity)
        self.weights = self.doubles(capacity)
        self.residuals = self.doubles(capacity)
        self.scratch = self.doubles(self.clusters.scratch_size)
        self.members = self.indices(n_rows)
        self.stops = self.indices(capacity)
        self.involved = self.indices(n_rows)
        self.sides = self.indices(n_rows)

    cdef double normalize(self, const idx* slots, idx n_slots, double* logs) noexcept nogil:
        """Turn the logs of some slots' weights into probabilities, and return their sum's log."""
        cdef idx i
        cdef double largest = -INFINITY
        cdef double total = 0
        for i in range(n_slots):
            largest = max(largest, logs[slots[i]])
        for i in range(n_slots):
            logs[slots[i]] = exp(logs[slots[i]] - largest)
            total += logs[slots[i]]
        for i in range(n_slots):
            logs[slots[i]] /= total
        return largest + log(total)

    cdef double weigh(self, idx row, const idx* slots, idx n_slots) noexcept nogil:
        """Fill `odds` with a row's log prior odds, and `weights` with its posterior chances."""
        cdef idx i
        cdef const double* point = &self.clusters.features[row, 0]
        self.clusters.weigh(point, slots, n_slots, self.odds, self.scratch)
        for i in range(n_slots):
            self.weights[slots[i]] = self.odds[slots[i]] + self.powers[LIKELIHOOD] * (
                self.clusters.log_density(slots[i], row, self.residuals + slots[i])
            )
        return self.normalize(slots, n_slots, self.weights)

    cdef int reassign(self, idx row, bint records) except -1 nogil:
        cdef idx i, n_slots
        cdef idx slot = self.clusters.labels[row]
        cdef idx* slots = self.clusters.slots
        cdef double log_total, remainder
        self.clusters.add(slot, row, -1)
        self.clusters.refresh(slot)
        if self.clusters.counts[slot] == 0:
            # The row's own noise is the one on offer for a new cluster.
            self.clusters.close(slot)
        else:
            self.clusters.set_noise(
                slots[self.clusters.n_clusters],
                self.noise_center + self.noise_spread * self.stream.normal(),
            )
        n_slots = min(self.clusters.n_clusters + 1, self.max_clusters)
        log_total = self.weigh(row, slots, n_slots)
        if records:
            self.inverse_densities[row] += exp(
                min(self.normalize(slots, n_slots, self.odds) - log_total, 500)
            )
            for i in range(n_slots):
                self.errors[row] += self.odds[slots[i]] * self.residuals[slots[i]]
        remainder = self.stream.uniform()
        for i in range(n_slots):
            if self.weights[slots[i]] > 0 and remainder >= 0:
                slot = slots[i]
                remainder -= self.weights[slot]
        self.clusters.add(slot, row, 1)
        self.clusters.refresh(slot)
        if self.clusters.counts[slot] == 1:
            self.clusters.n_clusters += 1
            self.clusters.fill(slots[self.clusters.n_clusters], NULL, 0)
        self.clusters.charge((n_slots + 4) * self.clusters.row_cost + self.pass_cost)

    cdef void list_members(self) noexcept nogil:
        """Sort the rows by cluster. `rows_of` is then valid until a row moves."""
        cdef idx i, slot
        cdef idx start = 0
        for i in range(self.clusters.n_clusters):
            slot = self.clusters.slots[i]
            self.stops[slot] = start
            start += self.clusters.counts[slot]
        for i in range(self.clusters.n_rows):
            self.members[self.stops[self.clusters.labels[i]]] = i
            self.stops[self.clusters.labels[i]] += 1

    cdef idx* rows_of(self, idx slot) noexcept nogil:
        return self.members + self.stops[slot] - self.clusters.counts[slot]

    cdef double noise_prior(self, idx slot) noexcept nogil:
        return log_normal(self.clusters.log_noises[slot], self.noise_center, self.noise_spread)

    cdef void step_noise(self, idx slot) noexcept nogil:
        """Move a cluster's noise. Its sums are made afresh, which also sheds their rounding."""
        cdef idx n = self.clusters.counts[slot]
        cdef const idx* rows = self.rows_of(slot)
        cdef double before = self.clusters.log_noises[slot]
        cdef double size = RANDOM_WALK_SCALE / sqrt(n / 2.0 + self.noise_spread ** -2)
        # Known noise may leave it far less certain than the count of the rows suggests.
        size = size if self.stream.below(4) else self.noise_spread
        self.begin(NOISE)
        self.account(slot, rows, n, -1)
        self.clusters.set_noise(slot, before + size * self.stream.normal())
        self.clusters.refill_values(slot, rows, n)
        self.account(slot, rows, n, 1)
        if not self.accept():
            self.clusters.set_noise(slot, before)
            self.clusters.refill_values(slot, rows, n)

    cdef void account(self, idx slot, const idx* rows, idx n, double sign) noexcept nogil:
        """Add a cluster's evidence and its noise's prior to the ratio, or take them off."""
        self.factors[LIKELIHOOD] += sign * self.clusters.evidence(slot, rows, n)
        self.factors[PRIOR] += sign * self.noise_prior(slot)

    cdef double total_fit(self) noexcept nogil:
        """Solve every cluster, and the free one, under the present shared parameters."""
        cdef idx i
        cdef double total = 0
        for i in range(self.clusters.n_terms):
            self.clusters.precisions[i] = exp(-self.clusters.log_variances[i])
        for i in range(self.clusters.n_clusters + 1):
            self.clusters.solve(self.clusters.slots[i])
            total += self.clusters.fit(self.clusters.slots[i])
        return total

    cdef double nudge(self, double before, idx kind) noexcept nogil:
        """Begin a move of a shared parameter, account for its prior, and return its new value."""
        cdef double mean = self.priors[kind, 0]
        cdef double std = self.priors[kind, 1]
        cdef double size = std * self.stream.log_uniform(FINEST_SHARED_STEP, 1)
        cdef double after = before + size * self.stream.normal()
        self.begin(SHARED)
        self.factors[PRIOR] = log_normal(after, mean, std) - log_normal(before, mean, std)
        return after

    cdef void step_term(self, double* value, idx kind) noexcept nogil:
        cdef double before = value[0]
        cdef double fit
        if self.priors[kind, 1] > 0:
            fit = self.total_fit()
            value[0] = self.nudge(before, kind)
            self.factors[LIKELIHOOD] = self.total_fit() - fit
            if not self.accept():
                value[0] = before

    cdef double noises_prior(self) noexcept nogil:
        cdef idx i
        cdef double total = 0
        for i in range(self.clusters.n_clusters):
            total += self.noise_prior(self.clusters.slots[i])
        return total

    cdef void step_shared(self) noexcept nogil:
        cdef idx i, k
        cdef double precision, total, density
        cdef double before = self.noise_spread
        for _ in range(N_SHARED_TERMS):
            k = self.stream.below(self.clusters.n_terms)
            self.step_term(self.clusters.coefficients + k, COEFFICIENT)
            self.step_term(self.clusters.log_variances + k, LOG_VARIANCE)
        self.total_fit()
        if self.priors[LOG_NOISE_SPREAD, 1] > 0:
            density = self.noises_prior()
            self.noise_spread = exp(self.nudge(log(before), LOG_NOISE_SPREAD))
            self.factors[PRIOR] += self.noises_prior() - density
            if not self.accept():
                self.noise_spread = before
        if self.priors[NOISE_CENTER, 1] > 0:
            precision = self.priors[NOISE_CENTER, 1] ** -2
            total = precision * self.priors[NOISE_CENTER, 0]
            for i in range(self.clusters.n_clusters):
                precision += self.noise_spread ** -2
                total += self.clusters.log_noises[self.clusters.slots[i]] / self.noise_spread ** 2
            self.noise_center = total / precision + self.stream.normal() / sqrt(precision)

    cdef double fit_noise(self, idx slot, const idx* rows, idx n, double* std) noexcept nogil:
        """Return about the mode of the log noise of a cluster of these rows, and write its std.

        It depends only on the rows and the shared parameters, as a reversible proposal must.
        """
        cdef idx i
        cdef double residual, doubt, share, shares, squares, information
        cdef double prior = self.noise_spread ** -2
        cdef double mode = self.noise_center
        for _ in range(N_NOISE_PASSES):
            self.clusters.set_noise(slot, mode)
            self.clusters.refill_values(slot, rows, n)
            shares = squares = information = 0
            for i in range(n if self.clusters.learns_noise else 0):
                residual = self.clusters.predict(slot, rows[i], &doubt)
                share = self.clusters.noises[slot] / (
                    self.clusters.noises[slot] + self.clusters.known_noise[rows[i]]
                )
                shares += share
                squares += share * share * (residual * residual + doubt)
                information += share * share / 2
            if information > 0:
                mode += log(squares / shares / self.clusters.noises[slot])
                mode = (information * mode + prior * self.noise_center) / (information + prior)
        std[0] = NOISE_WIDENING / sqrt(information + prior)
        return mode

    cdef void enter(
        self, idx slot, const idx* rows, idx n, double log_noise, bint is_new
    ) noexcept nogil:
        """Make a cluster in a spare slot, and account for it as one that comes or one that goes.

        One that goes has this noise. One that comes draws its own.
        """
        cdef double std
        cdef double mode = self.fit_noise(slot, rows, n, &std)
        cdef double sign = 1 if is_new else -1
        if is_new:
            log_noise = mode + std * self.stream.normal()
        self.clusters.set_noise(slot, log_noise)
        self.clusters.fill(slot, rows, n)
        self.account(slot, rows, n, sign)
        self.factors[COHESION] += sign * self.clusters.cohesion(slot)
        self.factors[PROPOSAL] -= sign * log_normal(log_noise, mode, std)

    cdef double allocate(self, const idx* pair, idx n, bint is_drawn) noexcept nogil:
        """Send the `involved` rows to a pair of slots, and return the log chance of that.

        The first two rows found the two sides. Unless it `is_drawn`, `sides` says where rows go.
        """
        cdef idx i, row, slot
        cdef double doubt, residual, ratio
        cdef double total = 0
        for i in range(n):
            self.clusters.labels[self.involved[i]] = -1
        for i in range(2):
            self.clusters.set_noise(pair[i], self.noise_center)
            self.clusters.fill(pair[i], self.involved + i, 1)
            self.sides[i] = i
        for i in range(2, n):
            row = self.involved[i]
            if not self.weigh(row, pair, 2) > -INFINITY:
                return -INFINITY
            if is_drawn:
                self.sides[i] = self.stream.uniform() < self.weights[pair[1]]
            slot = pair[self.sides[i]]
            total += log(self.weights[slot])
            residual = self.clusters.predict(slot, row, &doubt)
            ratio = residual ** 2 / (
                doubt + self.clusters.noises[slot] + self.clusters.known_noise[row]
            )
            self.clusters.set_noise(
                slot,
                self.clusters.log_noises[slot]
                + log(1 + (ratio - 1) / (self.clusters.counts[slot] + ALLOCATION_PRIOR_ROWS)),
            )
            self.clusters.add(slot, row, 1)
            self.clusters.refresh(slot)
        return total

    cdef idx involve(self, idx first, idx second) noexcept nogil:
        """List two rows, then the others of their clusters in random order, and their sides."""
        cdef idx row, place, label
        cdef idx n = 2
        self.involved[0] = first
        self.involved[1] = second
        for row in range(self.clusters.n_rows):
            label = self.clusters.labels[row]
            if row != first and row != second and (
                label == self.clusters.labels[first] or label == self.clusters.labels[second]
            ):
                place = 2 + self.stream.below(n - 1)
                self.involved[n] = self.involved[place]
                self.involved[place] = row
                n += 1
        for place in range(n):
            label = self.clusters.labels[self.involved[place]]
            self.sides[place] = label != self.clusters.labels[first]
        return n

    cdef idx sort_sides(self, idx n) noexcept nogil:
        """List the first side's rows and then the second's in `members`, and count the first."""
        cdef idx i
        cdef idx n_first = 0
        for i in range(n):
            self.members[n - 1 - i + n_first if self.sides[i] else n_first] = self.involved[i]
            n_first += not self.sides[i]
        return n_first

    cdef int split_or_merge(self) except -1 nogil:
        """Draw two rows. Their cluster splits between them, or their two clusters merge."""
        cdef idx n, n_first
        cdef idx first = self.stream.below(self.clusters.n_rows)
        cdef idx second = self.stream.below(self.clusters.n_rows)
        cdef idx one = self.clusters.labels[first]
        cdef idx other = self.clusters.labels[second]
        cdef idx* spare = self.clusters.slots + self.clusters.n_clusters
        cdef bint splits = one == other
        cdef bint is_accepted = False
        cdef double* log_noises = self.clusters.log_noises
        if first == second or (splits and self.clusters.n_clusters == self.max_clusters):
            return 0
        self.begin(SPLIT if splits else MERGE)
        n = self.involve(first, second)
        if splits:
            self.factors[ALLOCATION] = -self.allocate(spare, n, True)
        n_first = self.sort_sides(n)
        if self.factors[ALLOCATION] < INFINITY:
            self.enter(spare[2], self.members, n, log_noises[one], not splits)
            self.enter(spare[0], self.members, n_first, log_noises[one], splits)
            self.enter(spare[1], self.members + n_first, n - n_first, log_noises[other], splits)
            # The chance of the reverse split can only lower a merge's ratio, so it comes last.
            if not splits and self.passes():
                self.factors[ALLOCATION] = self.allocate(spare, n, False)
            is_accepted = self.accept()
        if is_accepted and splits:
            other = spare[0]
            self.clusters.set_noise(one, log_noises[spare[0]])
            self.clusters.set_noise(other, log_noises[spare[1]])
            self.clusters.n_clusters += 1
        elif is_accepted:
            self.clusters.set_noise(one, log_noises[spare[2]])
            self.clusters.close(other)
        if is_accepted == splits:
            # The second side's rows go first, so that none of them is still labelled as the first.
            self.clusters.fill(other, self.members + n_first, n - n_first)
            self.clusters.fill(one, self.members, n_first)
        else:
            self.clusters.fill(one, self.members, n)
        self.clusters.fill(self.clusters.slots[self.clusters.n_clusters], NULL, 0)
        self.clusters.charge(n * (25 * self.clusters.row_cost + self.pass_cost))

    def run(self, idx n_sweeps, idx n_splits, bint moves_rows=True, bint records=False):
        """Run sweeps, each over the rows and the parameters, with some splits or merges."""
        cdef idx i
        with nogil:
            for _ in range(n_sweeps):
                for i in range(self.clusters.n_rows if moves_rows else 0):
                    self.reassign(i, records)
                for _ in range(n_splits):
                    self.split_or_merge()
                self.list_members()
                for i in range(self.clusters.n_clusters):
                    self.step_noise(self.clusters.slots[i])
                self.step_shared()
                self.n_recorded += records

    def settle_noises(self):
        """Put each cluster's noise at about its mode, as befits a start."""
        cdef idx i, slot
        cdef double std
        self.list_members()
        for i in range(self.clusters.n_clusters):
            slot = self.clusters.slots[i]
            self.clusters.set_noise(
                slot, self.fit_noise(slot, self.rows_of(slot), self.clusters.counts[slot], &std)
            )
            self.clusters.refill_values(slot, self.rows_of(slot), self.clusters.counts[slot])

    def summarize(self, double[::1] summaries):
        """Write the SUMMARIES. The log posterior leaves out the priors of the shared parameters."""
        cdef idx i, slot, n
        cdef double prior = self.noises_prior()
        cdef double evidence = 0
        cdef double noise = 0
        with nogil:
            self.list_members()
            for i in range(self.clusters.n_clusters):
                slot = self.clusters.slots[i]
                n = self.clusters.counts[slot]
                prior += self.clusters.cohesion(slot)
                evidence += self.clusters.evidence(slot, self.rows_of(slot), n)
                noise += n * self.clusters.noises[slot] / self.clusters.n_rows
        summaries[0] = prior + evidence
        summaries[1] = evidence
        summaries[2] = noise
        summaries[3] = self.clusters.n_clusters

    def state(self):
        """Return where the chain is."""
        cdef idx n_terms = self.clusters.n_terms
        slots, labels = np.unique(
            np.array(<idx[:self.clusters.n_rows]> self.clusters.labels), return_inverse=True
        )
        return ClusterState(
            labels.astype(np.min_scalar_type(len(slots))),
            np.array(<double[:self.clusters.capacity]> self.clusters.log_noises)[slots],
            np.array(<double[:n_terms]> self.clusters.coefficients),
            np.array(<double[:n_terms]> self.clusters.log_variances),
            self.noise_center,
            log(self.noise_spread),
        )
