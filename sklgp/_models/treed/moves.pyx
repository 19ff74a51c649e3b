"""Reversible-jump moves on the tree. Each edits a copy, which replaces the tree if accepted."""

from sklgp._mcmc.region_moves import REGION_MOVES

from libc.math cimport INFINITY, log
from libc.string cimport memcpy

from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport LIKELIHOOD, PRIOR
from sklgp._mcmc.region_moves cimport Region, RegionMoves
from sklgp._mcmc.trees.tree cimport Node, Tree
from .cuts cimport CutProposal

MOVES = (*REGION_MOVES, "grow", "prune", "change", "shift", "swap", "rotate")
FACTORS = ("likelihood", "prior", "node", "rule", "relative")

# How often each move is tried. Swaps get the rest. The ratios of `grow` and `prune` assume that
# the two are equally likely, and they get the most because they alone change the tree's size.
cdef double GROW_OR_PRUNE_SHARE = 0.72
cdef double CHANGE_SHARE = 0.07
cdef double SHIFT_SHARE = 0.14

cdef enum:
    # Each column that a greedy split tries costs a scan, so wide data gets only this many.
    MAX_GREEDY_COLUMNS = 20
    # A rotation sends all the rows down again, so a large tree gets only this many for each move.
    MAX_SLIDES = 4
    # The time to arrange a tree, in the rough nanoseconds of `Evidence.work`.
    ARRANGE_COST = 300
    ARRANGE_ROW_COST = 5


cdef class TreeMoves(RegionMoves):
    """With `is_greedy`, a new split tries other columns."""

    def __init__(self, problem, state, seed):
        RegionMoves.__init__(self, problem, state, seed, N_MOVES, problem.max_leaves)
        self.tree = Tree(problem, self.theta_size, self.evidence.fit_size)
        self.trial = Tree(problem, self.theta_size, self.evidence.fit_size)
        self.cuts = CutProposal(self.evidence, self.tree.n_rows, self.tree.mask_size)
        self.merged = self.indices(self.tree.n_rows)

    cdef void list_regions(self) noexcept nogil:
        cdef idx i, node
        cdef Node* leaf
        self.n_regions = self.tree.n_leaves
        for i in range(self.n_regions):
            node = self.tree.leaves[i]
            leaf = self.tree.nodes + node
            self.regions[i] = Region(
                self.tree.theta(node), self.tree.fit(node), &leaf.evidence,
                self.tree.rows + leaf.start, leaf.count, False,
            )

    cdef double partition_log_prior(self) noexcept nogil:
        return self.tree.log_prior

    cdef int refit(self, Tree tree) except -1 nogil:
        """Score the leaves whose rows have changed."""
        cdef idx i, node
        cdef Node* leaf
        for i in range(tree.n_leaves):
            node = tree.leaves[i]
            leaf = tree.nodes + node
            if leaf.key != leaf.fitted_key:
                self.evidence.summarize(
                    tree.rows + leaf.start, leaf.count, tree.theta(node), tree.fit(node)
                )
                leaf.evidence = self.evidence.score(tree.fit(node), leaf.count, tree.theta(node))
                leaf.fitted_key = leaf.key

    cdef int rearrange(self) except -1 nogil:
        """Set the trial's prior factor, or return 0 if the prior does not allow it."""
        self.evidence.charge(ARRANGE_COST + ARRANGE_ROW_COST * self.tree.n_rows)
        if not self.trial.arrange(self.repairs and self.move == SHIFT):
            return 0
        self.factors[PRIOR] = self.trial.log_prior - self.tree.log_prior
        return 1

    cdef int rescore(self) except -1 nogil:
        self.refit(self.trial)
        self.factors[LIKELIHOOD] = self.trial.log_likelihood() - self.tree.log_likelihood()

    cdef int assess(self) except -1 nogil:
        if not self.rearrange():
            return 0
        self.rescore()
        return 1

    cdef int conclude(self) except -1 nogil:
        if not self.accept():
            return 0
        self.tree.copy(self.trial)
        self.tree.arrange(False)
        self.list_regions()
        return 1

    cdef int grow(self) except -1 nogil:
        """Split a leaf. One child keeps its parameters, and the other gets a relative of them."""
        cdef idx node = self.tree.leaves[self.stream.below(self.tree.n_leaves)]
        cdef idx heir, other
        cdef idx n_columns = self.tree.n_levels.shape[0]
        cdef Node* leaf = self.tree.nodes + node
        cdef Node* twig = self.trial.nodes + node
        cdef const double* theta = self.tree.theta(node)
        cdef double heir_share
        self.begin(GROW)
        if not self.tree.can_split(node):
            return 0
        heir = self.trial.new_leaf()
        other = self.trial.new_leaf()
        memcpy(self.trial.theta(heir), theta, self.tree.theta_size * sizeof(double))
        self.prior.draw_relative(theta, self.trial.theta(other), self.stream)
        twig.left = heir if self.stream.below(2) else other
        twig.right = heir + other - twig.left
        twig.column = self.stream.below(n_columns)
        self.cuts.scan(
            self.trial, node, self.tree.rows + leaf.start, leaf.count, self.powers[LIKELIHOOD]
        )
        self.cuts.draw(self.trial, node, self.stream)
        if not self.rearrange():
            return 0
        heir_share = self.trial.nodes[heir].count / <double> leaf.count
        self.factors[NODE] = log(2 * heir_share * self.tree.n_leaves / self.trial.n_twigs)
        self.factors[RULE] = log(n_columns) - self.cuts.log_probability(self.trial, node)
        self.factors[RELATIVE] = -self.prior.relative_log_ratio(theta, self.trial.theta(other))
        # The scan may know the children's evidence, which saves fitting those that fail.
        self.factors[LIKELIHOOD] = self.cuts.drawn_evidence - leaf.evidence
        if self.cuts.drawn_evidence == INFINITY or self.passes():
            self.rescore()
            if self.conclude() and self.is_greedy:
                self.try_columns(node)

    cdef int try_columns(self, idx node) except -1 nogil:
        """Offer a new twig other columns, before its leaves adapt to the first that helped."""
        cdef idx k
        cdef idx n_columns = self.tree.n_levels.shape[0]
        cdef idx first = self.tree.nodes[node].column
        for k in range(1, min(n_columns, MAX_GREEDY_COLUMNS)):
            self.trial.copy(self.tree)
            self.change(node, (first + k) % n_columns)

    cdef int prune(self) except -1 nogil:
        """Merge a twig's leaves, under the parameters of the one that holds a random row."""
        cdef idx node = self.tree.twigs[self.stream.below(self.tree.n_twigs)]
        cdef Node* twig = self.tree.nodes + node
        cdef bint is_left = self.stream.below(twig.count) < self.tree.nodes[twig.left].count
        cdef idx heir = twig.left if is_left else twig.right
        cdef Node* kept = self.tree.nodes + heir
        cdef double bound
        cdef double heir_share = kept.count / <double> twig.count
        cdef const double* theta = self.tree.theta(heir)
        self.begin(PRUNE)
        memcpy(self.trial.theta(node), theta, self.tree.theta_size * sizeof(double))
        self.trial.nodes[node].left = -1
        self.trial.nodes[node].fitted_key = 0
        self.rearrange()
        self.factors[NODE] = log(self.tree.n_twigs / (2 * heir_share * self.trial.n_leaves))
        self.factors[RULE] = -log(self.tree.n_levels.shape[0])
        self.factors[RELATIVE] = self.prior.relative_log_ratio(
            theta, self.tree.theta(twig.left + twig.right - heir)
        )
        # A leaf that is far noisier than its sibling is turned down without a factorisation.
        bound = self.evidence.bound(
            self.tree.fit(heir), self.tree.rows + kept.start, kept.count,
            twig.count - kept.count, theta,
        )
        self.factors[LIKELIHOOD] = (
            bound - self.tree.nodes[twig.left].evidence - self.tree.nodes[twig.right].evidence
        )
        if bound < INFINITY and not self.passes():
            return 0
        self.rescore()
        # The cut's probability can only lower the ratio, so a failure here saves the scan.
        if self.passes():
            self.cuts.scan(
                self.tree, node, self.trial.rows + twig.start, twig.count, self.powers[LIKELIHOOD]
            )
            self.factors[RULE] += self.cuts.log_probability(self.tree, node)
            self.conclude()

    cdef int change(self, idx node, idx column) except -1 nogil:
        """Redraw a twig's rule, on this column."""
        cdef Node* twig = self.tree.nodes + node
        self.begin(CHANGE)
        self.trial.nodes[node].column = column
        self.tree.merge_children(node, self.merged)
        self.cuts.scan(self.trial, node, self.merged, twig.count, self.powers[LIKELIHOOD])
        self.cuts.draw(self.trial, node, self.stream)
        self.factors[RULE] = -self.cuts.log_probability(self.trial, node)
        if self.assess() and self.passes():
            if self.trial.nodes[node].column != twig.column:
                self.cuts.scan(self.tree, node, self.merged, twig.count, self.powers[LIKELIHOOD])
            self.factors[RULE] += self.cuts.log_probability(self.tree, node)
            self.conclude()

    cdef int shift(self, idx node) except -1 nogil:
        self.begin(SHIFT)
        self.trial.shift(node, self.stream)
        if self.assess():
            self.conclude()

    cdef int swap(self, bint keeps_partition) except -1 nogil:
        """Exchange the rules of a branch and its parent, if that is a move of the kind asked."""
        cdef idx node = self.tree.branches[1 + self.stream.below(self.tree.n_branches - 1)]
        if keeps_partition != self.trial.is_rotation(node):
            return 0
        self.begin(ROTATE if keeps_partition else SWAP)
        self.trial.swap(node)
        if self.assess():
            self.conclude()

    cdef void slide(self, idx node) noexcept nogil:
        """Redraw a rule among those that send its rows the same ways."""
        cdef Node* branch = self.tree.nodes + node
        cdef const int* levels = &self.tree.levels[branch.column, 0]
        cdef const idx* rows = self.tree.rows + branch.start
        cdef idx i
        cdef idx low = 0
        cdef idx high = self.tree.n_levels[branch.column]
        cdef idx n_left = self.tree.nodes[branch.left].count
        if self.tree.categorical[branch.column]:
            for i in range(high):
                self.tree.mask(node)[i] = self.stream.below(2)
            for i in range(branch.count):
                self.tree.mask(node)[levels[rows[i]]] = i < n_left
            return
        for i in range(n_left):
            low = max(low, levels[rows[i]])
        for i in range(n_left, branch.count):
            high = min(high, levels[rows[i]])
        branch.cut = low + self.stream.below(high - low)

    cdef int move_partition(self) except -1 nogil:
        """Try one move, after some that keep the partition and so cost no factorisation.

        A move that the tree is too small for leaves it as it is.
        """
        cdef idx node, column
        cdef double choice
        if self.tree.capacity == 1:
            return 0
        choice = self.stream.uniform()
        for _ in range(min(self.tree.n_branches, MAX_SLIDES)):
            self.slide(self.tree.branches[self.stream.below(self.tree.n_branches)])
            # Always rotating would bring a small tree back to where it was.
            if self.tree.n_branches > 1 and self.stream.below(2):
                self.trial.copy(self.tree)
                self.swap(keeps_partition=True)
        self.trial.copy(self.tree)
        if choice < GROW_OR_PRUNE_SHARE / 2:
            self.grow()
        elif self.tree.n_branches == 0:
            return 0
        elif choice < GROW_OR_PRUNE_SHARE:
            self.prune()
        elif choice < GROW_OR_PRUNE_SHARE + CHANGE_SHARE:
            node = self.tree.twigs[self.stream.below(self.tree.n_twigs)]
            column = self.stream.below(self.tree.n_levels.shape[0])
            self.change(node, column if self.stream.below(2) else self.tree.nodes[node].column)
        elif choice < GROW_OR_PRUNE_SHARE + CHANGE_SHARE + SHIFT_SHARE:
            self.shift(self.tree.branches[self.stream.below(self.tree.n_branches)])
        elif self.tree.n_branches > 1:
            self.swap(keeps_partition=False)
