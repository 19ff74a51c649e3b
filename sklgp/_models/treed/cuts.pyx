"""A proposal for where to cut, which looks at the data.

With the rows sorted by a column, the leading blocks of one Cholesky factor belong to all possible
left children, and the reverse order gives all right ones. So two factorisations give the exact
conditional distribution of the cut. Categories are sorted by their mean of y.
"""

from libc.math cimport INFINITY, M_LN2, exp, log
from libc.stdint cimport uint64_t

from sklgp._core.selection cimport key_rank, key_row, pack_key, sort_keys
from sklgp._core.simd cimport Workspace, idx
from sklgp._mcmc.evidence cimport Evidence
from sklgp._mcmc.stream cimport Stream
from sklgp._mcmc.trees.tree cimport Node, Tree

# The other proposals come from the prior, so that every rule can be reached and undone.
cdef double SCANNED_SHARE = 0.9


cdef class CutProposal(Workspace):
    """After `scan`, weights[i] is the probability of a cut just before sorted row i."""

    def __init__(self, Evidence evidence, idx n_rows, idx max_categories):
        self.evidence = evidence
        self.keys = <uint64_t*> self.indices(n_rows)
        self.ordered = self.indices(n_rows)
        self.scores = self.doubles(n_rows + 1)
        self.right_scores = self.doubles(n_rows)
        self.weights = self.doubles(n_rows)
        self.ranks = self.indices(max_categories)
        self.totals = self.doubles(max_categories)
        self.counts = self.doubles(max_categories)

    cdef void rank_categories(self, const int* levels, const idx* rows) noexcept nogil:
        """Rank the categories by their mean of y. Absent ones get -1."""
        cdef idx i, j
        cdef double gap
        for i in range(self.n_levels):
            self.totals[i] = 0
            self.counts[i] = 0
        for i in range(self.size):
            self.totals[levels[rows[i]]] += self.evidence.values[rows[i], self.evidence.width - 1]
            self.counts[levels[rows[i]]] += 1
        for i in range(self.n_levels):
            self.ranks[i] = 0 if self.counts[i] else -1
            for j in range(self.n_levels if self.counts[i] else 0):
                if self.counts[j]:
                    gap = self.totals[i] / self.counts[i] - self.totals[j] / self.counts[j]
                    self.ranks[i] += gap > 0 or (gap == 0 and j < i)

    cdef int scan(
        self, Tree tree, idx node, const idx* rows, idx n, double power
    ) except -1 nogil:
        """Weigh the cuts of a twig's column, given its children's parameters.

        The rows ascend, so in a large twig the first ones are a random sample.
        """
        cdef Node* twig = tree.nodes + node
        cdef const int* levels = &tree.levels[twig.column, 0]
        cdef const double* left = tree.theta(twig.left)
        cdef const double* right = tree.theta(twig.right)
        cdef idx i, level, min_child
        cdef idx size = n
        cdef double best = -INFINITY
        cdef double total = 0
        if self.evidence.patch.configure(left) or self.evidence.patch.configure(right):
            size = min(n, self.evidence.max_exact)
        self.size = size
        self.is_exact = size == n
        min_child = max(1, tree.min_leaf * size // n)
        self.n_levels = tree.n_levels[twig.column]
        self.categorical = tree.categorical[twig.column]
        if self.categorical:
            self.rank_categories(levels, rows)
        for i in range(size):
            level = self.ranks[levels[rows[i]]] if self.categorical else levels[rows[i]]
            self.keys[i] = pack_key(level, rows[i])
        sort_keys(self.keys, size)
        for i in range(size):
            self.ordered[i] = key_row(self.keys[i])
        self.evidence.score_prefixes(self.ordered, size - min_child, left, self.scores + 1)
        for i in range(size):
            self.ordered[i] = key_row(self.keys[size - 1 - i])
        self.evidence.score_prefixes(self.ordered, size - min_child, right, self.right_scores)

        for i in range(1, size):
            if min_child <= i <= size - min_child and self.level(i) > self.level(i - 1):
                self.scores[i] += self.right_scores[size - i - 1]
                best = max(best, self.scores[i])
            else:
                self.scores[i] = -INFINITY
        self.scanned_share = SCANNED_SHARE if best > -INFINITY else 0
        for i in range(1, size):
            if self.scores[i] == -INFINITY:
                self.weights[i] = 0
                continue
            self.weights[i] = exp(power * (self.scores[i] - best))
            if not self.categorical:
                self.weights[i] *= self.level(i) - self.level(i - 1)
            total += self.weights[i]
        for i in range(1, size if total > 0 else 0):
            self.weights[i] /= total

    cdef idx level(self, idx place) noexcept nogil:
        return key_rank(self.keys[place])

    cdef void draw(self, Tree tree, idx node, Stream stream) noexcept nogil:
        """Give the node a rule. `drawn_evidence` is its children's, or infinity if unknown."""
        cdef idx i
        cdef idx place = 0
        cdef idx low = 0
        cdef idx high = self.n_levels - 1
        cdef double remainder = stream.uniform()
        cdef char* mask = tree.mask(node)
        if stream.uniform() < self.scanned_share:
            for i in range(1, self.size):
                if self.weights[i] > 0 and remainder >= 0:
                    place = i
                    remainder -= self.weights[i]
            low = self.level(place - 1)
            high = self.level(place)
        self.drawn_evidence = self.scores[place] if place and self.is_exact else INFINITY
        if not self.categorical:
            tree.nodes[node].cut = low + stream.below(high - low)
            return
        for i in range(self.n_levels):
            if place and self.ranks[i] >= 0:
                mask[i] = self.ranks[i] <= low
            else:
                mask[i] = stream.below(2)

    cdef double log_probability(self, Tree tree, idx node) noexcept nogil:
        """Return the log probability that `draw` gives the node's rule."""
        cdef idx i
        cdef idx n_present = 0
        cdef idx cut = tree.nodes[node].cut
        cdef idx first_right = self.n_levels
        cdef double scanned = 0
        cdef double prior_share = 1 - self.scanned_share
        cdef const char* mask = tree.mask(node)
        if self.categorical:
            cut = -1
            for i in range(self.n_levels):
                if self.ranks[i] >= 0:
                    n_present += 1
                    if mask[i]:
                        cut = max(cut, self.ranks[i])
                    else:
                        first_right = min(first_right, self.ranks[i])
        for i in range(1, self.size):
            if self.level(i - 1) <= cut < self.level(i):
                scanned = self.scanned_share * self.weights[i] / (self.level(i) - self.level(i - 1))
        if not self.categorical:
            return log(scanned + prior_share / (self.n_levels - 1))
        # The scan settles the categories that are present. The others fall either way.
        scanned *= exp(M_LN2 * n_present) if cut < first_right else 0
        return log(scanned + prior_share) - M_LN2 * self.n_levels
