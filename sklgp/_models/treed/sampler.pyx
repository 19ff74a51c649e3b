"""One Markov chain over trees, their leaves' parameters and the shared ones."""

import numpy as np

from sklgp._mcmc.region import RegionFits
from .state import State

from libc.math cimport exp, log, sqrt
from libc.string cimport memcpy

from sklgp._core.simd cimport idx
from sklgp._mcmc.evidence cimport INTERCEPT, LENGTHS, LINEAR, NOISE, TREND, VARIANCE
from .moves cimport LIKELIHOOD, PRIOR, SHARED, STEP, SWITCH, TreeMoves
from .tree cimport Node

SUMMARIES = ("log_posterior", "log_likelihood", "n_leaves", "depth", "noise_level")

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
# A leaf has few coefficients, which say little about their variance: steps span its prior.
cdef double TREND_STEP_SPREADS = 1.5
# The share of switches that take a column in or out, where they can. The others change the form.
cdef double COLUMN_SWITCH_SHARE = 0.6
# A switch changes what is left for the trend and the noise, so it moves them too: the first by so
# many spreads of its prior, and the second by this share of a usual step.
cdef double SWITCH_TREND_SPREADS = 2
cdef double SWITCH_NOISE_SHARE = 0.5
# The most efficient random walk on one normal variable takes steps of about 2.4 deviations.
cdef double RANDOM_WALK_SCALE = 2.4
# An inverse chi-square variance has an information of degrees / 2 about its log scale. A leaf's
# rows show that variance only roughly, so the degrees are divided by more.
cdef double DEGREES_PER_INFORMATION = 3

cdef enum:
    # Steps for each leaf in a sweep. Those of a linear leaf need no Cholesky factor.
    CURVED_STEPS = 2
    LINEAR_STEPS = 4
    # Passes over the trend's ratios and the shared parameters, which need no new fit at all.
    SHARED_PASSES = 3
    # A sweep's other time for each leaf, in the rough nanoseconds of `Evidence.work`.
    SWEEP_LEAF_COST = 2000
    SWEEP_PARAMETER_COST = 100


cdef class Sampler(TreeMoves):
    """Call `use_rows` first. No proposal adapts: step sizes depend only on the leaf's size."""

    cdef double* theta
    cdef double* fit
    cdef double* scores
    cdef double** thetas
    cdef idx* choices

    def __init__(self, problem, state, seed):
        TreeMoves.__init__(self, problem, seed)
        self.theta = self.doubles(self.tree.theta_size)
        self.fit = self.doubles(self.tree.fit_size)
        self.scores = self.doubles(self.tree.capacity)
        self.thetas = <double**> self.indices(self.tree.capacity)
        self.choices = self.indices(self.prior.n_real)
        self.load(state)

    cdef load(self, state):
        cdef const double[:, ::1] thetas = state.thetas
        cdef Node* node
        cdef idx i, k
        self.prior.centers = state.centers.copy()
        self.prior.inclusion = state.inclusion.copy()
        self.evidence.prior_variance = exp(self.prior.centers[VARIANCE])
        self.tree.n_slots = len(thetas)
        for i in range(len(thetas)):
            node = self.tree.nodes + i
            node.left, node.right, node.column, node.cut = state.nodes[i]
            memcpy(self.tree.theta(i), &thetas[i, 0], self.tree.theta_size * sizeof(double))
            for k in range(self.tree.mask_size):
                self.tree.mask(i)[k] = state.masks[i, k]

    def use_rows(self, idx n_rows):
        """Score the tree afresh on the first rows. Branches with too few of them are pruned."""
        cdef idx i
        with nogil:
            self.tree.n_rows = n_rows
            self.tree.arrange(True)
            for i in range(self.tree.n_slots):
                self.tree.nodes[i].fitted_key = 0
            self.refit(self.tree)

    cdef void begin_leaf(self, int move, idx node) noexcept nogil:
        self.begin(move)
        memcpy(self.theta, self.tree.theta(node), self.tree.theta_size * sizeof(double))

    cdef int conclude_leaf(self, idx node, bint same_fit) except -1 nogil:
        """Accept or reject `theta`, which came from a symmetric proposal."""
        cdef Node* leaf = self.tree.nodes + node
        cdef double* fit = self.tree.fit(node) if same_fit else self.fit
        cdef double* current = self.tree.theta(node)
        cdef double evidence
        if not same_fit:
            self.evidence.summarize(self.tree.rows + leaf.start, leaf.count, self.theta, fit)
        evidence = self.evidence.score(fit, leaf.count, self.theta)
        self.factors[LIKELIHOOD] = evidence - leaf.evidence
        if self.accept():
            leaf.evidence = evidence
            memcpy(current, self.theta, self.tree.theta_size * sizeof(double))
            if not same_fit:
                memcpy(self.tree.fit(node), fit, self.tree.fit_size * sizeof(double))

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

    cdef int step(self, idx node) except -1 nogil:
        """Move one parameter, or several along the ridge that the likelihood has."""
        cdef idx k
        cdef idx n_choices = 0
        cdef idx n_rows = self.tree.nodes[node].count
        cdef double variance_step, power
        for k in range(self.prior.n_real):
            if k != TREND and k != INTERCEPT and self.prior.matters(self.tree.theta(node), k):
                self.choices[n_choices] = k
                n_choices += 1
        if n_choices == 0:
            return 0
        self.begin_leaf(STEP, node)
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
        self.conclude_leaf(node, same_fit=False)

    cdef int step_trend(self, idx node, idx k) except -1 nogil:
        if self.prior.free[k]:
            self.begin_leaf(STEP, node)
            self.nudge(k, TREND_STEP_SPREADS * self.prior.spreads[k] * self.stream.normal())
            self.conclude_leaf(node, same_fit=True)

    cdef int switch(self, idx node) except -1 nogil:
        """Take one column in or out of the correlation, or change the leaf's form.

        Whatever starts to matter is a draw from its prior, so its density cancels.
        """
        cdef idx j, form
        cdef idx n_forms = self.prior.n_forms
        cdef idx form_at = self.prior.form_at
        cdef const double* current = self.tree.theta(node)
        if self.prior.selects and self.stream.uniform() < COLUMN_SWITCH_SHARE:
            if not self.prior.has_switches(current):
                return 0
            self.begin_leaf(SWITCH, node)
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
            self.begin_leaf(SWITCH, node)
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
        self.nudge(NOISE, SWITCH_NOISE_SHARE * self.draw_step(NOISE, self.tree.nodes[node].count))
        self.conclude_leaf(node, same_fit=False)

    cdef int move_variance_center(self) except -1 nogil:
        """Move the prior of the variances that are integrated out."""
        cdef idx i, node
        cdef double before = self.evidence.prior_variance
        cdef double precision = (
            self.tree.n_leaves * self.evidence.degrees[0] / DEGREES_PER_INFORMATION
            + 1 / self.prior.shared_spreads[VARIANCE] ** 2
        )
        cdef double step = self.stream.normal() * RANDOM_WALK_SCALE / sqrt(precision)
        cdef double offset = self.prior.centers[VARIANCE] - self.prior.medians[VARIANCE]
        self.begin(SHARED)
        self.factors[PRIOR] = -step * (offset + step / 2) / self.prior.shared_spreads[VARIANCE] ** 2
        self.evidence.prior_variance *= exp(step)
        for i in range(self.tree.n_leaves):
            node = self.tree.leaves[i]
            self.scores[i] = self.score(node)
            self.factors[LIKELIHOOD] += self.scores[i] - self.tree.nodes[node].evidence
        if not self.accept():
            self.evidence.prior_variance = before
            return 0
        self.prior.centers[VARIANCE] += step
        for i in range(self.tree.n_leaves):
            self.tree.nodes[self.tree.leaves[i]].evidence = self.scores[i]

    cdef double score(self, idx node) noexcept nogil:
        return self.evidence.score(
            self.tree.fit(node), self.tree.nodes[node].count, self.tree.theta(node)
        )

    cdef int sweep(self) except -1 nogil:
        """Update every leaf's parameters, and then the shared ones."""
        cdef idx i, node, n_steps
        for i in range(self.tree.n_leaves):
            node = self.tree.leaves[i]
            self.thetas[i] = self.tree.theta(node)
            n_steps = LINEAR_STEPS
            if self.evidence.patch.configure(self.thetas[i]):
                n_steps = CURVED_STEPS
            for _ in range(n_steps):
                self.step(node)
            if self.stream.below(2):
                self.switch(node)
        for _ in range(SHARED_PASSES):
            for i in range(self.tree.n_leaves):
                self.step_trend(self.tree.leaves[i], TREND)
                self.step_trend(self.tree.leaves[i], INTERCEPT)
            self.prior.update_shared(self.thetas, self.tree.n_leaves, self.stream)
            if self.evidence.conjugate and self.prior.shared_spreads[VARIANCE] > 0:
                self.move_variance_center()
        self.evidence.charge(
            self.tree.n_leaves * (SWEEP_LEAF_COST + SWEEP_PARAMETER_COST * self.prior.n_real)
        )

    def run(self, idx n_rounds, idx n_tree_moves):
        """Run rounds, each a sweep and some tree moves, and return the work that they took."""
        cdef double before = self.evidence.work
        with nogil:
            for _ in range(n_rounds):
                self.sweep()
                for _ in range(n_tree_moves if self.tree.capacity > 1 else 0):
                    self.move_tree()
        return self.evidence.work - before

    def settle(self, idx n_shifts):
        """Only shift cuts, as after new rows have fallen on the wrong sides of them."""
        with nogil:
            for _ in range(n_shifts * self.tree.n_branches):
                self.trial.copy(self.tree)
                self.shift()

    @property
    def n_leaves(self):
        return self.tree.n_leaves

    @property
    def log_likelihood(self):
        return self.tree.log_likelihood()

    @property
    def log_posterior(self):
        cdef idx i
        cdef double total = self.tree.log_prior + self.prior.shared_log_density()
        for i in range(self.tree.n_leaves):
            total += self.prior.log_density(self.tree.theta(self.tree.leaves[i]))
        return total + self.tree.log_likelihood()

    def summarize(self, double[::1] summaries, double[::1] curved, double[::1] split):
        """Write the SUMMARIES, and mark the split columns in use.

        Each leaf column's share of rows where it is in the correlation is added to `curved`.
        """
        cdef idx i, k, node
        cdef idx depth = 0
        cdef double share, own_noise, per_known
        cdef double noise = 0
        cdef const double* theta
        for i in range(self.tree.n_leaves):
            node = self.tree.leaves[i]
            theta = self.tree.theta(node)
            depth = max(depth, self.tree.nodes[node].depth)
            share = self.tree.nodes[node].count / <double> self.tree.n_rows
            self.score(node)
            self.evidence.noise_terms(theta, False, &own_noise, &per_known)
            noise += share * own_noise * self.evidence.variance(self.tree.nodes[node].count, theta)
            if self.evidence.patch.configure(theta):
                for k in range(self.evidence.patch.n_active):
                    curved[self.evidence.patch.active[k]] += share
        for i in range(self.tree.n_branches):
            split[self.tree.nodes[self.tree.branches[i]].column] = 1
        summaries[0] = self.log_posterior
        summaries[1] = self.tree.log_likelihood()
        summaries[2] = self.tree.n_leaves
        summaries[3] = depth
        summaries[4] = noise

    def state(self):
        """Return where the chain is, with the nodes in preorder."""
        cdef idx i, k
        cdef idx n = self.tree.n_nodes
        cdef idx[::1] places = np.empty(self.tree.n_slots, dtype=np.intp)
        cdef idx[:, ::1] nodes = np.full((n, 4), -1, dtype=np.intp)
        cdef unsigned char[:, ::1] masks = np.zeros((n, self.tree.mask_size), dtype=np.uint8)
        cdef double[:, ::1] thetas = np.empty((n, self.tree.theta_size))
        cdef Node* node
        cdef idx heir
        for i in range(n):
            places[self.tree.preorder[i]] = i
        for i in range(n):
            heir = self.tree.preorder[i]
            node = self.tree.nodes + heir
            if node.left >= 0:
                nodes[i, 0] = places[node.left]
                nodes[i, 1] = places[node.right]
                nodes[i, 2] = node.column
                nodes[i, 3] = node.cut
                for k in range(self.tree.mask_size):
                    masks[i, k] = self.tree.mask(heir)[k]
            # A branch gets a descendant's parameters, in case a warm start drops its column.
            while self.tree.nodes[heir].left >= 0:
                heir = self.tree.nodes[heir].left
            memcpy(&thetas[i, 0], self.tree.theta(heir), self.tree.theta_size * sizeof(double))
        return State(
            np.asarray(nodes),
            np.asarray(masks).view(bool),
            np.asarray(thetas),
            np.array(self.prior.centers),
            np.array(self.prior.inclusion),
        )

    def fits(self):
        """Return what the rows say about each leaf, in preorder."""
        cdef idx i, k, node
        cdef idx width = self.evidence.width
        cdef idx n = self.tree.n_leaves
        cdef double[:, :, ::1] triangles = np.empty((n, width, width))
        cdef double[:, ::1] factors = np.zeros((n, self.evidence.patch.n_dims))
        cdef double[::1] counts = np.empty(n)
        cdef double[::1] variances = np.empty(n)
        cdef double[::1] own_noises = np.empty(n)
        cdef double[::1] per_known = np.empty(n)
        cdef const double* theta
        cdef bint curved
        for i in range(n):
            node = self.tree.leaves[i]
            theta = self.tree.theta(node)
            self.score(node)
            memcpy(&triangles[i, 0, 0], self.evidence.posterior, width * width * sizeof(double))
            curved = self.evidence.patch.configure(theta)
            for k in range(self.evidence.patch.n_active if curved else 0):
                factors[i, self.evidence.patch.active[k]] = self.evidence.patch.factors[k]
            counts[i] = self.tree.nodes[node].count
            variances[i] = self.evidence.variance(self.tree.nodes[node].count, theta)
            self.evidence.noise_terms(theta, curved, &own_noises[i], &per_known[i])
        return RegionFits(
            np.asarray(triangles),
            np.asarray(factors),
            np.asarray(counts),
            np.asarray(variances),
            np.asarray(own_noises),
            np.asarray(per_known),
        )
