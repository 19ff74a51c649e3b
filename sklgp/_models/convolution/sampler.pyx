"""One Markov chain over trees of knots and their leaves' variances. The weights are integrated out.

With G the bumps' products and L their variances, in units of the noise, the evidence needs
log|G + 1 / L| + log|L|, and the squared error that is left. One factorisation gives both.
"""

import numpy as np

from .problem import RUNG, KnotTree

from libc.math cimport INFINITY, exp, fabs, log
from libc.string cimport memcpy

from sklgp._core.frontal cimport Frontal
from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport LIKELIHOOD, N_SHARED_FACTORS, PRIOR, Meter, Metropolis
from sklgp._mcmc.trees.tree cimport Node, Tree

MOVES = ("step", "switch", "exchange", "grow", "prune", "shift", "swap")
FACTORS = ("likelihood", "prior", "node", "rule", "rungs")
SUMMARIES = ("log_posterior", "log_likelihood", "noise_level", "n_leaves", "depth", "n_knots")

cdef enum:
    STEP, SWITCH, EXCHANGE, GROW, PRUNE, SHIFT, SWAP, N_MOVES

# Ratios of proposal probabilities: of the node, of its rule, and of new rungs.
cdef enum:
    NODE = N_SHARED_FACTORS
    RULE, RUNGS

# The constants below set how fast the chain mixes. None changes its stationary distribution.

# How often each move is tried. Swaps get the rest. Growing and pruning must be equally likely.
cdef double STEP_SHARE = 0.17
cdef double SWITCH_SHARE = 0.2
cdef double EXCHANGE_SHARE = 0.08
cdef double GROW_OR_PRUNE_SHARE = 0.36
cdef double SHIFT_SHARE = 0.15
# The longest step, in rungs.
cdef double MOST_RUNGS = 14
# A new leaf redraws about so many of its parent's levels.
cdef double N_REDRAWN = 1.3
# A move that adds or removes more knots than this is slow to judge, and is tried less often.
cdef double CHEAP_KNOTS = 400
# The time to edit a tree, for each knot, in the rough nanoseconds of `Meter.work`.
cdef double EDIT_KNOT_COST = 10


cdef class KnotSampler(Metropolis):
    """`log_evidence` leaves out a constant. `noise` is the posterior mean of the unit."""

    cdef Meter meter
    cdef Frontal frontal
    cdef Tree tree, trial
    cdef const idx[::1] knot_levels, lowest
    cdef idx n_levels, highest, max_knots, n_rows
    cdef bint learns_noise
    cdef double use_prior, redrawn_share, noise_floor, log_base, rung, log_term_variances
    cdef readonly double log_evidence, noise
    cdef readonly idx n_knots
    cdef double trial_evidence, trial_noise, log_variances
    cdef idx n_trial_knots, n_changed
    cdef double* precisions
    cdef double* trial_precisions
    cdef double* by_level

    def __init__(self, problem, state, seed):
        cdef idx k
        Metropolis.__init__(self, seed, N_MOVES)
        self.meter = Meter()
        self.frontal = Frontal(problem.products)
        self.knot_levels = problem.knot_levels
        self.lowest = problem.lowest
        self.n_levels = len(problem.lowest)
        self.highest = problem.highest
        self.max_knots = problem.max_knots
        self.n_rows = problem.n_rows
        self.learns_noise = problem.learns_noise
        self.use_prior = problem.use_prior
        self.redrawn_share = min(N_REDRAWN / self.n_levels, 0.5)
        self.noise_floor = problem.noise_floor
        self.log_base = problem.log_base
        self.rung = RUNG
        self.log_term_variances = -np.log(problem.term_precisions).sum()
        self.tree = Tree(problem, self.n_levels, 0)
        self.trial = Tree(problem, self.n_levels, 0)
        self.precisions = self.doubles(self.frontal.size)
        self.trial_precisions = self.doubles(self.frontal.size)
        self.by_level = self.doubles(self.n_levels)
        for k, precision in enumerate(problem.term_precisions, len(problem.knot_levels)):
            self.trial_precisions[k] = precision
        self.trial.load(state.nodes, np.zeros((len(state.nodes), 0)), state.rungs)
        self.trial.arrange(True)
        self.spread_rungs()
        self.evaluate()
        self.adopt()

    cdef double rung_prior(self, idx level, double rung) noexcept nogil:
        if rung == 0:
            return 1 - self.use_prior
        if not self.lowest[level] <= rung <= self.highest:
            return 0
        return self.use_prior / (self.highest - self.lowest[level] + 1)

    cdef double draw_rung(self, idx level) noexcept nogil:
        """Return one that is in use, from its prior."""
        return self.lowest[level] + self.stream.below(self.highest - self.lowest[level] + 1)

    cdef double log_prior_of(self, Tree tree) noexcept nogil:
        cdef idx i, level
        cdef double total = tree.log_prior
        for i in range(tree.n_leaves):
            for level in range(self.n_levels):
                total += log(self.rung_prior(level, tree.theta(tree.leaves[i])[level]))
        return total

    cdef void spread_rungs(self) noexcept nogil:
        """Give each knot the precision of its level in its leaf of the trial."""
        cdef idx i, place, level, knot
        cdef Node* leaf
        cdef const double* rungs
        self.n_trial_knots = 0
        self.n_changed = 0
        self.log_variances = self.log_term_variances
        for i in range(self.trial.n_leaves):
            leaf = self.trial.nodes + self.trial.leaves[i]
            rungs = self.trial.theta(self.trial.leaves[i])
            for level in range(self.n_levels):
                self.by_level[level] = (
                    exp(-self.log_base - self.rung * rungs[level]) if rungs[level] else INFINITY
                )
            for place in range(leaf.start, leaf.start + leaf.count):
                knot = self.trial.rows[place]
                level = self.knot_levels[knot]
                self.trial_precisions[knot] = self.by_level[level]
                self.n_changed += self.by_level[level] != self.precisions[knot]
                if rungs[level]:
                    self.n_trial_knots += 1
                    self.log_variances += self.log_base + self.rung * rungs[level]

    cdef int evaluate(self) except -1 nogil:
        cdef double squares
        cdef bint is_definite = self.frontal.eliminate(self.trial_precisions, NULL)
        self.meter.charge(self.frontal.n_operations)
        squares = max(self.frontal.remainder, 0) + self.n_rows * self.noise_floor
        self.trial_noise = squares / max(self.n_rows - 2, 1) if self.learns_noise else 1
        self.trial_evidence = -(
            self.frontal.log_determinant + self.log_variances
            + (self.n_rows * log(squares) if self.learns_noise else squares)
        ) / 2
        if not is_definite:
            self.trial_evidence = -INFINITY

    cdef void adopt(self) noexcept nogil:
        self.tree.copy(self.trial)
        self.tree.arrange(False)
        memcpy(self.precisions, self.trial_precisions, self.frontal.size * sizeof(double))
        self.log_evidence = self.trial_evidence
        self.noise = self.trial_noise
        self.n_knots = self.n_trial_knots

    cdef int conclude(self) except -1 nogil:
        """Accept or reject the trial, which is arranged and has its proposal's factors."""
        cdef double n_added
        self.factors[PRIOR] = self.log_prior_of(self.trial) - self.log_prior_of(self.tree)
        if self.factors[PRIOR] == -INFINITY:
            return 0
        self.spread_rungs()
        # This is the same for the reverse move, and so keeps the balance.
        n_added = fabs(self.n_trial_knots - self.n_knots)
        if self.n_trial_knots > self.max_knots or self.stream.uniform() * n_added > CHEAP_KNOTS:
            return 0
        self.trial_evidence = self.log_evidence
        self.trial_noise = self.noise
        if self.n_changed:
            self.evaluate()
        self.factors[LIKELIHOOD] = self.trial_evidence - self.log_evidence
        if self.accept():
            self.adopt()

    cdef int conclude_edit(self) except -1 nogil:
        return self.trial.arrange(False) and self.conclude()

    cdef double jump(self) noexcept nogil:
        cdef double size = <idx> self.stream.log_uniform(1, MOST_RUNGS)
        return size if self.stream.below(2) else -size

    cdef int change_rungs(self, int move) except -1 nogil:
        """Move one level of a leaf, take it in or out, or let it trade places with the next."""
        cdef idx leaf = self.tree.leaves[self.stream.below(self.tree.n_leaves)]
        cdef double* rungs = self.trial.theta(leaf)
        cdef idx level = self.stream.below(self.n_levels)
        if move == STEP:
            # The first level in use from a random one on, which the step does not change.
            for _ in range(self.n_levels):
                level = level if rungs[level] else (level + 1) % self.n_levels
            if not rungs[level]:
                return 0
        elif move == EXCHANGE:
            if level + 1 == self.n_levels or (rungs[level] == 0) == (rungs[level + 1] == 0):
                return 0
            rungs[level], rungs[level + 1] = rungs[level + 1], rungs[level]
            level += rungs[level] == 0
        self.begin(move)
        if move == SWITCH:
            self.factors[RUNGS] = log(self.highest - self.lowest[level] + 1)
            self.factors[RUNGS] *= -1 if rungs[level] else 1
            rungs[level] = 0 if rungs[level] else self.draw_rung(level)
        else:
            rungs[level] += self.jump()
            if rungs[level] == 0:
                return 0
        self.conclude_edit()

    cdef double log_relative(self, const double* source, const double* rungs) noexcept nogil:
        """Return the log probability that `grow` gives a new leaf these rungs."""
        cdef idx level
        cdef double total = 0
        for level in range(self.n_levels):
            total += log(
                (1 - self.redrawn_share) * (rungs[level] == source[level])
                + self.redrawn_share * self.redrawn_chance(level, source[level], rungs[level])
            )
        return total

    cdef double redrawn_chance(self, idx level, double source, double rung) noexcept nogil:
        """A level in use is redrawn or dropped, evenly. Any other is taken in."""
        cdef double dropped = 0.5 if source else 0
        return dropped if rung == 0 else (1 - dropped) / (self.highest - self.lowest[level] + 1)

    cdef idx n_gaps(self, Tree tree, idx node, idx column, idx* lowest) noexcept nogil:
        """Return how many cuts a column has within a node, and write the first."""
        cdef idx place, value
        cdef idx highest = 0
        lowest[0] = tree.n_levels[column]
        for place in range(tree.nodes[node].start, tree.nodes[node].start + tree.nodes[node].count):
            value = tree.levels[column, tree.rows[place]]
            lowest[0] = min(lowest[0], value)
            highest = max(highest, value)
        return highest - lowest[0]

    cdef int grow(self) except -1 nogil:
        """Split a leaf. One child keeps its rungs, and the other redraws some of them."""
        cdef idx node = self.tree.leaves[self.stream.below(self.tree.n_leaves)]
        cdef idx n_columns = self.tree.n_levels.shape[0]
        cdef idx column = self.stream.below(n_columns)
        cdef idx heir, other, level, first
        cdef idx n_gaps = self.n_gaps(self.tree, node, column, &first)
        cdef Node* twig = self.trial.nodes + node
        cdef const double* source = self.tree.theta(node)
        cdef double* rungs
        cdef bint is_dropped
        self.begin(GROW)
        if n_gaps == 0 or not self.tree.can_split(node):
            return 0
        heir = self.trial.new_leaf()
        other = self.trial.new_leaf()
        rungs = self.trial.theta(other)
        for level in range(self.n_levels):
            self.trial.theta(heir)[level] = rungs[level] = source[level]
            if self.stream.uniform() < self.redrawn_share:
                is_dropped = source[level] != 0 and self.stream.below(2)
                rungs[level] = 0 if is_dropped else self.draw_rung(level)
        twig.left = heir if self.stream.below(2) else other
        twig.right = heir + other - twig.left
        twig.column = column
        twig.cut = first + self.stream.below(n_gaps)
        if self.trial.arrange(False):
            self.factors[NODE] = log(self.tree.n_leaves / <double> self.trial.n_twigs)
            self.factors[RULE] = log(n_columns * n_gaps)
            self.factors[RUNGS] = -self.log_relative(source, rungs)
            self.conclude()

    cdef int prune(self) except -1 nogil:
        cdef idx node = self.tree.twigs[self.stream.below(self.tree.n_twigs)]
        cdef Node* twig = self.tree.nodes + node
        cdef idx heir = twig.left if self.stream.below(2) else twig.right
        cdef idx first
        self.begin(PRUNE)
        self.trial.promote(heir, node)
        self.trial.arrange(False)
        self.factors[NODE] = log(self.tree.n_twigs / <double> self.trial.n_leaves)
        self.factors[RULE] = -log(
            self.tree.n_levels.shape[0] * self.n_gaps(self.tree, node, twig.column, &first)
        )
        self.factors[RUNGS] = self.log_relative(
            self.tree.theta(heir), self.tree.theta(twig.left + twig.right - heir)
        )
        self.conclude()

    cdef int move_once(self) except -1 nogil:
        """Try one move. One that the tree is too small for leaves it as it is."""
        cdef idx node
        cdef double choice = self.stream.uniform()
        self.meter.charge(EDIT_KNOT_COST * self.tree.n_rows)
        self.trial.copy(self.tree)
        if choice < STEP_SHARE:
            return self.change_rungs(STEP)
        choice -= STEP_SHARE
        if choice < SWITCH_SHARE + EXCHANGE_SHARE:
            return self.change_rungs(SWITCH if choice < SWITCH_SHARE else EXCHANGE)
        choice -= SWITCH_SHARE + EXCHANGE_SHARE
        if choice < GROW_OR_PRUNE_SHARE / 2:
            return self.tree.capacity > 1 and self.grow()
        if self.tree.n_branches == 0:
            return 0
        if choice < GROW_OR_PRUNE_SHARE:
            return self.prune()
        if choice < GROW_OR_PRUNE_SHARE + SHIFT_SHARE:
            self.begin(SHIFT)
            node = self.tree.branches[self.stream.below(self.tree.n_branches)]
            self.trial.shift(node, self.stream)
        elif self.tree.n_branches > 1:
            self.begin(SWAP)
            self.trial.swap(self.tree.branches[1 + self.stream.below(self.tree.n_branches - 1)])
        else:
            return 0
        self.conclude_edit()

    def run(self, idx n_moves):
        """Try some moves, and return the work that they took."""
        cdef double before = self.meter.work
        with nogil:
            for _ in range(n_moves):
                self.move_once()
        return self.meter.work - before

    def try_tree(self, nodes, rungs):
        """Go to a tree if it has a higher posterior, and say whether it has."""
        cdef bint is_better = False
        self.trial.load(nodes, np.zeros((len(nodes), 0)), rungs)
        with nogil:
            self.trial.arrange(True)
            self.spread_rungs()
            if self.n_trial_knots <= self.max_knots and self.log_prior_of(self.trial) > -INFINITY:
                self.evaluate()
                is_better = self.trial_evidence + self.log_prior_of(self.trial) > (
                    self.log_evidence + self.log_prior_of(self.tree)
                )
            if is_better:
                self.adopt()
        return is_better

    @property
    def work(self):
        return self.meter.work

    @property
    def log_posterior(self):
        return self.log_evidence + self.log_prior_of(self.tree)

    def summarize(self, double[::1] summaries):
        """Write the SUMMARIES."""
        summaries[0] = self.log_posterior
        summaries[1] = self.log_evidence
        summaries[2] = self.noise
        summaries[3] = self.tree.n_leaves
        summaries[4] = self.tree.depth()
        summaries[5] = self.n_knots

    def state(self):
        """Return where the chain is."""
        nodes, _, rungs = self.tree.dump()
        return KnotTree(nodes, rungs)
