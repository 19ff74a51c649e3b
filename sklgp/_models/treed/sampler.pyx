"""One Markov chain over trees, with the shortcuts of its burn-in."""

import numpy as np

from sklgp._mcmc.region_moves import REGION_SUMMARIES
from .state import State

from sklgp._core.simd cimport idx
from sklgp._mcmc.trees.tree cimport Node, Tree
from .moves cimport TreeMoves

SUMMARIES = (*REGION_SUMMARIES, "n_leaves", "depth")

# The shares of leaps that only add a cut, and that only remove one. The others do both.
cdef double ADDING_SHARE = 0.4
cdef double REMOVING_SHARE = 0.3


cdef class Sampler(TreeMoves):
    """Call `use_rows` first. `n_marks` is the number of columns that may be split."""

    cdef Tree saved
    cdef idx last_cut
    cdef readonly idx n_marks

    def __init__(self, problem, state, seed):
        TreeMoves.__init__(self, problem, state, seed)
        self.saved = Tree(problem, self.theta_size, self.evidence.fit_size)
        self.n_marks = len(problem.levels)
        self.tree.load(state.nodes, state.masks, state.thetas)

    def use_rows(self, idx n_rows):
        """Score the tree afresh on the first rows. Branches with too few of them are pruned."""
        cdef idx i
        with nogil:
            self.tree.n_rows = n_rows
            self.tree.arrange(True)
            for i in range(self.tree.n_slots):
                self.tree.nodes[i].fitted_key = 0
            self.refit(self.tree)
            self.list_regions()

    def settle(self, idx n_shifts):
        """Only shift cuts, as after new rows have fallen on the wrong sides of them."""
        with nogil:
            for _ in range(n_shifts * self.tree.n_branches):
                # A greedy shift removes a cut that it pushes too far, and that may be the last.
                if self.tree.n_branches == 0:
                    break
                self.trial.copy(self.tree)
                self.shift(self.tree.branches[self.stream.below(self.tree.n_branches)])

    cdef void list_regions(self) noexcept nogil:
        cdef idx i, node
        TreeMoves.list_regions(self)
        for i in range(self.n_regions):
            node = self.tree.leaves[i]
            self.regions[i].is_new = (
                node >= self.saved.n_slots
                or not self.saved.nodes[node].used
                or self.saved.nodes[node].left >= 0
                or self.saved.nodes[node].key != self.tree.nodes[node].key
            )

    cdef int add_cut(self) except -1 nogil:
        """Split the leaf of a random row, where the scan of a random column suggests."""
        cdef idx k
        cdef idx node = 0
        cdef idx place = self.stream.below(self.tree.n_rows)
        cdef Node* leaf = self.tree.nodes
        while leaf.left >= 0:
            node = leaf.left if place < self.tree.nodes[leaf.right].start else leaf.right
            leaf = self.tree.nodes + node
        if not self.tree.can_split(node):
            return 0
        self.trial.copy(self.tree)
        self.trial.nodes[node].left = self.trial.new_leaf()
        self.trial.nodes[node].right = self.trial.new_leaf()
        for k in range(self.theta_size):
            self.trial.theta(self.trial.nodes[node].left)[k] = self.tree.theta(node)[k]
            self.trial.theta(self.trial.nodes[node].right)[k] = self.tree.theta(node)[k]
        self.trial.nodes[node].column = self.stream.below(self.n_marks)
        # Under the parent's parameters a cut at the very edge costs least, so the scan may be flat.
        self.cuts.scan(
            self.trial, node, self.tree.rows + leaf.start, leaf.count, self.stream.below(2)
        )
        self.cuts.draw(self.trial, node, self.stream)
        if self.trial.arrange(False):
            self.tree.copy(self.trial)
            self.tree.arrange(False)
            self.last_cut = node

    cdef int leap(self) except -1 nogil:
        """Remove a cut at any depth, with all that is on one side of it, or add one, or do both."""
        cdef idx node
        cdef double choice = self.stream.uniform()
        if self.tree.capacity == 1:
            return 0
        self.saved.copy(self.tree)
        self.last_cut = -1
        if choice > ADDING_SHARE and self.tree.n_branches:
            node = self.tree.branches[self.stream.below(self.tree.n_branches)]
            self.tree.promote(
                self.tree.nodes[node].left if self.stream.below(2) else self.tree.nodes[node].right,
                node,
            )
            self.tree.arrange(True)
        if choice < 1 - REMOVING_SHARE:
            self.add_cut()
        self.refit(self.tree)
        self.list_regions()
        return 1

    cdef int adjust_partition(self) except -1 nogil:
        cdef idx node = self.last_cut
        if node >= 0 and self.tree.nodes[node].used and self.tree.is_twig(node):
            self.trial.copy(self.tree)
            if self.stream.below(2):
                self.shift(node)
            else:
                self.change(node, self.tree.nodes[node].column)

    cdef int undo_leap(self) except -1 nogil:
        self.tree.copy(self.saved)
        self.tree.arrange(False)
        self.list_regions()

    def summarize(self, double[::1] summaries, double[::1] curved, double[::1] marks):
        """Write the SUMMARIES, add to `curved`, and mark the split columns in use."""
        cdef idx i
        cdef idx first = len(REGION_SUMMARIES)
        self.summarize_regions(summaries, curved)
        summaries[first] = self.tree.n_leaves
        summaries[first + 1] = self.tree.depth()
        for i in range(self.tree.n_branches):
            marks[self.tree.nodes[self.tree.branches[i]].column] = 1

    def state(self):
        """Return where the chain is."""
        shared = np.array(self.prior.centers), np.array(self.prior.inclusion)
        return State(*self.tree.dump(), *shared)
