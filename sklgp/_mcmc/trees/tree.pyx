"""A tree under edit: its rules, its leaves' parameters and fits, and where each row falls."""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from sklgp._core.selection cimport scramble, sort_keys
from sklgp._core.simd cimport Workspace, idx
from ..stream cimport Stream

# A shift is log-uniform from one level up to a reach, so that it suits sharp and vague cuts alike.
# The reach is the least one plus a share of the column's levels, and that share is capped.
cdef double LEAST_REACH = 3
cdef double REACH_SHARE = 0.125
cdef double MOST_EXTRA_REACH = 50


cdef class Tree(Workspace):
    """Node 0 is the root. After an edit to rules or links, `arrange` derives everything else.

    A *branch* is a node with children, and a *twig* is a branch whose children are both leaves.
    """

    def __init__(self, problem, idx theta_size, idx fit_size):
        self.levels = problem.levels
        self.n_levels = problem.n_levels
        self.categorical = problem.categorical.view(np.uint8)
        self.log_split, self.log_stop, self.log_rule = problem.tree_prior()
        self.min_leaf = problem.min_leaf
        self.n_rows = problem.levels.shape[1]
        self.theta_size = theta_size
        self.fit_size = fit_size
        self.mask_size = problem.mask_size
        self.capacity = 2 * problem.max_leaves - 1
        self.nodes = <Node*> self.doubles(self.capacity * sizeof(Node) // sizeof(double))
        self.thetas = self.doubles(self.capacity * theta_size)
        self.fits = self.doubles(self.capacity * fit_size)
        self.masks = <char*> self.doubles(self.capacity * self.mask_size // sizeof(double))
        self.rows = self.indices(self.n_rows)
        self.spare = self.indices(self.n_rows)
        self.preorder = self.indices(self.capacity)
        self.leaves = self.indices(self.capacity)
        self.branches = self.indices(self.capacity)
        self.twigs = self.indices(self.capacity)

    def load(self, nodes, masks, const double[:, ::1] thetas):
        """Take the arrays that `dump` returns. `arrange` must follow."""
        cdef Node* node
        cdef idx i, k
        self.n_slots = len(thetas)
        for i in range(len(thetas)):
            node = self.nodes + i
            node.left, node.right, node.column, node.cut = nodes[i]
            memcpy(self.theta(i), &thetas[i, 0], self.theta_size * sizeof(double))
            for k in range(self.mask_size):
                self.mask(i)[k] = masks[i, k]

    def dump(self):
        """Return the nodes, the categories that go left, and the parameters, in preorder."""
        cdef idx i, k
        cdef idx n = self.n_nodes
        cdef idx[::1] places = np.empty(self.n_slots, dtype=np.intp)
        cdef idx[:, ::1] nodes = np.full((n, 4), -1, dtype=np.intp)
        cdef unsigned char[:, ::1] masks = np.zeros((n, self.mask_size), dtype=np.uint8)
        cdef double[:, ::1] thetas = np.empty((n, self.theta_size))
        cdef Node* node
        cdef idx heir
        for i in range(n):
            places[self.preorder[i]] = i
        for i in range(n):
            heir = self.preorder[i]
            node = self.nodes + heir
            if node.left >= 0:
                nodes[i, 0] = places[node.left]
                nodes[i, 1] = places[node.right]
                nodes[i, 2] = node.column
                nodes[i, 3] = node.cut
                for k in range(self.mask_size):
                    masks[i, k] = self.mask(heir)[k]
            # A branch gets a descendant's parameters, in case a warm start drops its column.
            while self.nodes[heir].left >= 0:
                heir = self.nodes[heir].left
            memcpy(&thetas[i, 0], self.theta(heir), self.theta_size * sizeof(double))
        return np.asarray(nodes), np.asarray(masks).view(bool), np.asarray(thetas)

    cdef double* theta(self, idx node) noexcept nogil:
        return self.thetas + node * self.theta_size

    cdef double* fit(self, idx node) noexcept nogil:
        return self.fits + node * self.fit_size

    cdef char* mask(self, idx node) noexcept nogil:
        """Return whether each category goes left."""
        return self.masks + node * self.mask_size

    cdef void copy(self, Tree other) noexcept nogil:
        """Take another tree's nodes. Its rows and lists are left for `arrange`."""
        self.n_slots = other.n_slots
        self.n_rows = other.n_rows
        memcpy(self.nodes, other.nodes, self.n_slots * sizeof(Node))
        memcpy(self.thetas, other.thetas, self.n_slots * self.theta_size * sizeof(double))
        memcpy(self.fits, other.fits, self.n_slots * self.fit_size * sizeof(double))
        memcpy(self.masks, other.masks, self.n_slots * self.mask_size)

    cdef idx new_leaf(self) noexcept nogil:
        cdef idx node = 0
        while node < self.n_slots and self.nodes[node].used:
            node += 1
        self.n_slots = max(self.n_slots, node + 1)
        self.nodes[node].used = True
        self.nodes[node].left = -1
        self.nodes[node].fitted_key = 0
        return node

    cdef bint can_split(self, idx node) noexcept nogil:
        return (
            self.nodes[node].count >= 2 * self.min_leaf
            and self.nodes[node].depth < self.log_split.shape[0]
            and self.n_nodes < self.capacity
        )

    cdef bint is_twig(self, idx node) noexcept nogil:
        cdef Node* here = self.nodes + node
        return here.left >= 0 and self.nodes[here.left].left < 0 and self.nodes[here.right].left < 0

    cdef idx depth(self) noexcept nogil:
        cdef idx i
        cdef idx deepest = 0
        for i in range(self.n_leaves):
            deepest = max(deepest, self.nodes[self.leaves[i]].depth)
        return deepest

    cdef bint same_rule(self, idx first, idx second) noexcept nogil:
        cdef idx column = self.nodes[first].column
        if self.nodes[second].left < 0 or self.nodes[second].column != column:
            return False
        if self.categorical[column]:
            return memcmp(self.mask(first), self.mask(second), self.n_levels[column]) == 0
        return self.nodes[first].cut == self.nodes[second].cut

    cdef void copy_rule(self, idx source, idx target) noexcept nogil:
        self.nodes[target].column = self.nodes[source].column
        self.nodes[target].cut = self.nodes[source].cut
        memcpy(self.mask(target), self.mask(source), self.mask_size)

    cdef void exchange_rules(self, idx first, idx second) noexcept nogil:
        cdef Node* one = self.nodes + first
        cdef Node* other = self.nodes + second
        cdef char* mask = self.mask(first)
        cdef char* other_mask = self.mask(second)
        cdef idx k
        one.column, other.column = other.column, one.column
        one.cut, other.cut = other.cut, one.cut
        for k in range(self.mask_size):
            mask[k], other_mask[k] = other_mask[k], mask[k]

    cdef bint is_rotation(self, idx node) noexcept nogil:
        """Say whether `swap` keeps the partition.

        It does if a branch and its parent cut one numeric column, or if the branch's sibling is
        its twin, with the same rule.
        """
        cdef Node* parent = self.nodes + self.nodes[node].parent
        if self.same_rule(node, parent.left + parent.right - node):
            return True
        return self.nodes[node].column == parent.column and not self.categorical[parent.column]

    cdef void swap(self, idx node) noexcept nogil:
        """Exchange the rules of a branch and its parent. Doing that again undoes it."""
        cdef Node* child = self.nodes + node
        cdef Node* parent = self.nodes + child.parent
        cdef Node* left = self.nodes + parent.left
        cdef Node* right = self.nodes + parent.right
        cdef idx sibling = parent.left + parent.right - node
        cdef bint twins = self.same_rule(node, sibling)
        cdef bint rotates = self.is_rotation(node)
        self.exchange_rules(node, child.parent)
        if twins:
            self.copy_rule(node, sibling)
            left.right, right.left = right.left, left.right
        elif rotates and parent.left == node:
            parent.left = child.left
            parent.right = node
            child.left = child.right
            child.right = sibling
        elif rotates:
            parent.left = node
            parent.right = child.right
            child.right = child.left
            child.left = sibling

    cdef void shift(self, idx node, Stream stream) noexcept nogil:
        """Nudge a branch's cut, or send one of its categories the other way. It is symmetric."""
        cdef Node* branch = self.nodes + node
        cdef idx category, step
        cdef double reach
        cdef idx n_levels = self.n_levels[branch.column]
        if self.categorical[branch.column]:
            category = stream.below(n_levels)
            self.mask(node)[category] ^= 1
        else:
            reach = LEAST_REACH + min(REACH_SHARE * n_levels, MOST_EXTRA_REACH)
            step = <idx> stream.log_uniform(1, reach)
            # On a sample of the rows, the levels that occur lie further apart.
            step *= max(1, self.levels.shape[1] // self.n_rows)
            branch.cut += step if stream.below(2) else -step

    cdef void promote(self, idx child, idx node) noexcept nogil:
        """Put a child, with all that is below it, in the place of its parent."""
        self.copy_rule(child, node)
        self.nodes[node].left = self.nodes[child].left
        self.nodes[node].right = self.nodes[child].right
        self.nodes[node].fitted_key = 0
        memcpy(self.theta(node), self.theta(child), self.theta_size * sizeof(double))

    cdef idx divide(self, idx node) noexcept nogil:
        """Put a branch's left rows first, keeping their order, and return their number."""
        cdef Node* branch = self.nodes + node
        cdef const int* levels = &self.levels[branch.column, 0]
        cdef const char* mask = self.mask(node) if self.categorical[branch.column] else NULL
        cdef idx* rows = self.rows + branch.start
        cdef idx i, row
        cdef idx n_left = 0
        cdef idx cut = branch.cut
        for i in range(branch.count):
            # Writing to both sides avoids a branch that the CPU could not predict.
            row = rows[i]
            rows[n_left] = row
            self.spare[i - n_left] = row
            n_left += (mask[levels[row]] != 0) if mask != NULL else (levels[row] <= cut)
        memcpy(rows + n_left, self.spare, (branch.count - n_left) * sizeof(idx))
        return n_left

    cdef bint descend(self, idx node, bint repair) noexcept nogil:
        """Do the work of `arrange` from this node down."""
        cdef Node* here = self.nodes + node
        cdef Node* child
        cdef idx i
        cdef idx n_left = 0
        cdef uint64_t key = 0
        cdef bint is_shallow
        here.used = True
        self.preorder[self.n_nodes] = node
        self.n_nodes += 1
        while here.left >= 0:
            n_left = self.divide(node)
            is_shallow = here.depth < self.log_split.shape[0]
            if is_shallow and min(n_left, here.count - n_left) >= self.min_leaf:
                break
            if not repair:
                return False
            self.promote(here.left if 2 * n_left >= here.count else here.right, node)
            sort_keys(<uint64_t*> self.rows + here.start, here.count)
        if here.left < 0:
            for i in range(here.start, here.start + here.count):
                key += scramble(self.rows[i] + 1)
            # A key is never 0, which in `fitted_key` means that there is no fit.
            here.key = key | 1
            self.leaves[self.n_leaves] = node
            self.n_leaves += 1
            self.log_prior += self.log_stop[here.depth]
            return True
        self.log_prior += self.log_split[here.depth] + self.log_rule[here.column]
        self.branches[self.n_branches] = node
        self.n_branches += 1
        for i in range(2):
            child = self.nodes + (here.right if i else here.left)
            child.parent = node
            child.depth = here.depth + 1
            child.start = here.start + i * n_left
            child.count = here.count - n_left if i else n_left
            if not self.descend(child - self.nodes, repair):
                return False
        if self.is_twig(node):
            self.twigs[self.n_twigs] = node
            self.n_twigs += 1
        return True

    cdef bint arrange(self, bint repair) noexcept nogil:
        """Send the rows down, and return whether the prior allows the tree.

        With `repair`, a branch that it does not allow gives way to its larger child.
        """
        cdef idx i
        for i in range(self.n_rows):
            self.rows[i] = i
        for i in range(self.n_slots):
            self.nodes[i].used = False
        self.n_nodes = 0
        self.n_leaves = 0
        self.n_branches = 0
        self.n_twigs = 0
        self.log_prior = 0
        self.nodes[0].count = self.n_rows
        return self.descend(0, repair)

    cdef void merge_children(self, idx node, idx* out) noexcept nogil:
        """Write a twig's rows in ascending order."""
        cdef idx i
        cdef idx count = self.nodes[node].count
        cdef const idx* left = self.rows + self.nodes[node].start
        cdef const idx* middle = left + self.nodes[self.nodes[node].left].count
        cdef const idx* right = middle
        cdef const idx* end = left + count
        for i in range(count):
            if right == end or (left < middle and left[0] < right[0]):
                out[i] = left[0]
                left += 1
            else:
                out[i] = right[0]
                right += 1

    cdef double log_likelihood(self) noexcept nogil:
        cdef idx i
        cdef double total = 0
        for i in range(self.n_leaves):
            total += self.nodes[self.leaves[i]].evidence
        return total
