"""Nested dissection (George, 1973): an order of the rows that keeps a Cholesky factor sparse.

The points are halved by a plane. The fewest rows that separate the halves go last, and each half is
ordered in the same way. That makes a tree, whose nodes each own a run of rows. A node's *boundary*
is the later rows that it or its descendants touch, and its *front* is its own rows and then those.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .selection cimport key_row, pack_key, select_key, sort_keys
from .simd cimport Workspace, idx

cdef enum:
    # Smaller leaves save less arithmetic than their calls to BLAS cost.
    LEAF_SIZE = 48
    # A longer run becomes a chain of nodes, so that no single call holds off Ctrl-C.
    LONGEST_RUN = 256
    # Large parts make nearly all the work, so up to three axes are tried for each of their cuts.
    LEAST_TO_TRY_AXES = 4096
    MOST_AXES = 3

cdef enum:
    OUTSIDE
    LEFT
    RIGHT
    SEPARATOR


cdef class Dissector(Workspace):
    """Takes the lower triangle of a pattern, as a sparse array in rows, and each row's point."""

    cdef const idx[::1] starts
    cdef const int[::1] columns
    cdef const double[:, ::1] points
    cdef const idx[:, ::1] axis_ranks
    cdef idx size, stamp
    cdef idx* first_links
    cdef int* links
    cdef uint64_t* keys
    cdef char* sides
    # For the matching across a cut.
    cdef idx* rim
    cdef idx* mates
    cdef idx* reached
    cdef idx* sources
    cdef idx* queue
    cdef list stops, children
    cdef object checkpoint

    def __init__(self, lower, points, checkpoint):
        cdef idx row
        self.starts = lower.indptr.astype(np.intp, copy=False)
        self.columns = lower.indices.astype(np.intc, copy=False)
        self.points = points
        self.checkpoint = checkpoint
        self.size = len(points)
        ranks = np.empty(points.shape[::-1], dtype=np.intp)
        np.put_along_axis(ranks, np.argsort(points.T, kind="stable"), np.arange(self.size), axis=1)
        self.axis_ranks = ranks
        self.keys = <uint64_t*> self.indices(self.size)
        self.sides = <char*> self.indices(self.size // sizeof(idx) + 1)
        self.rim = self.indices(self.size)
        self.mates = self.indices(self.size)
        self.reached = self.indices(self.size)
        self.sources = self.indices(self.size)
        self.queue = self.indices(self.size)
        self.first_links = self.indices(self.size + 2)
        self.links = <int*> self.indices(self.columns.shape[0])
        self.stops = []
        self.children = []
        for row in range(self.size):
            self.keys[row] = row
        with nogil:
            self.link_both_ways()

    cdef void link_both_ways(self) noexcept nogil:
        cdef idx row, entry, column
        cdef idx* ends = self.first_links + 1
        for row in range(self.size):
            for entry in range(self.starts[row], self.starts[row + 1]):
                column = self.columns[entry]
                ends[row + 1] += column != row
                ends[column + 1] += column != row
        for row in range(self.size):
            ends[row + 1] += ends[row]
        for row in range(self.size):
            for entry in range(self.starts[row], self.starts[row + 1]):
                column = self.columns[entry]
                if column != row:
                    self.links[ends[row]] = column
                    self.links[ends[column]] = row
                    ends[row] += 1
                    ends[column] += 1

    cdef idx widest_axis(self, const uint64_t* keys, idx n) noexcept nogil:
        cdef idx i, axis
        cdef idx widest = 0
        cdef double low, high
        cdef double most = 0
        for axis in range(self.points.shape[1]):
            low = INFINITY
            high = -INFINITY
            for i in range(n):
                low = min(low, self.points[key_row(keys[i]), axis])
                high = max(high, self.points[key_row(keys[i]), axis])
            if high - low > most:
                most = high - low
                widest = axis
        return widest

    cdef bint augment(self, idx root) noexcept nogil:
        """Lengthen the matching by a path from an unmatched row, among rows not yet reached."""
        cdef idx link, left, right, displaced
        cdef idx head = 0
        cdef idx tail = 1
        self.queue[0] = root
        self.reached[root] = self.stamp
        while head < tail:
            left = self.queue[head]
            head += 1
            for link in range(self.first_links[left], self.first_links[left + 1]):
                right = self.links[link]
                if self.sides[right] != RIGHT or self.reached[right] == self.stamp:
                    continue
                self.sources[right] = left
                if self.mates[right] >= 0:
                    self.reached[right] = self.reached[self.mates[right]] = self.stamp
                    self.queue[tail] = self.mates[right]
                    tail += 1
                    continue
                while right >= 0:
                    left = self.sources[right]
                    displaced = self.mates[left]
                    self.mates[left] = right
                    self.mates[right] = left
                    right = displaced
                return True
        return False

    cdef idx separate(self, uint64_t* keys, idx n, idx axis) noexcept nogil:
        """Give each row its side of a cut, and count those of the separator.

        That is a least cover of the links across the cut. It follows from a largest matching of
        them, by Konig's theorem.
        """
        cdef idx i, row, link
        cdef idx n_rim = 0
        cdef idx n_matched = 0
        cdef idx n_before = -1
        cdef bint crosses
        for i in range(n):
            row = key_row(keys[i])
            keys[i] = pack_key(self.axis_ranks[axis, row], row)
        select_key(keys, n, n // 2)
        for i in range(n):
            self.sides[key_row(keys[i])] = LEFT if i < n // 2 else RIGHT
            self.mates[key_row(keys[i])] = -1
        for i in range(n // 2):
            row = key_row(keys[i])
            crosses = False
            for link in range(self.first_links[row], self.first_links[row + 1]):
                crosses |= self.sides[self.links[link]] == RIGHT
            self.rim[n_rim] = row
            n_rim += crosses
        while n_matched > n_before:
            n_before = n_matched
            self.stamp += 1
            for i in range(n_rim):
                if self.mates[self.rim[i]] < 0:
                    n_matched += self.augment(self.rim[i])
        for i in range(n_rim):
            row = self.rim[i]
            if self.mates[row] >= 0:
                self.sides[self.mates[row] if self.reached[row] == self.stamp else row] = SEPARATOR
        return n_matched

    cdef idx best_axis(self, uint64_t* keys, idx n) noexcept nogil:
        cdef idx axis, count
        cdef idx best = 0
        cdef idx fewest = n
        if n < LEAST_TO_TRY_AXES or not 1 < self.points.shape[1] <= MOST_AXES:
            return self.widest_axis(keys, n)
        for axis in range(self.points.shape[1]):
            count = self.separate(keys, n, axis)
            if count < fewest:
                fewest = count
                best = axis
        return best

    cdef idx gather(self, uint64_t* keys, idx n, char side) noexcept nogil:
        """Move one side's rows to the front, and count them."""
        cdef idx i
        cdef idx count = 0
        for i in range(n):
            if self.sides[key_row(keys[i])] == side:
                keys[i], keys[count] = keys[count], keys[i]
                count += 1
        return count

    cdef idx dissect(self, idx start, idx stop) except -2:
        """Order a run of rows. Return its last node, or -1 if it is empty."""
        cdef idx i, n_left, n_right
        cdef idx n = stop - start
        cdef uint64_t* keys = self.keys + start
        cdef idx first = -1
        cdef idx second = -1
        if n == 0:
            return -1
        if n > LEAF_SIZE:
            self.checkpoint()
            with nogil:
                self.separate(keys, n, self.best_axis(keys, n))
                n_left = self.gather(keys, n, LEFT)
                n_right = self.gather(keys + n_left, n - n_left, RIGHT)
                for i in range(n):
                    self.sides[key_row(keys[i])] = OUTSIDE
            # If a side has vanished, the rows are too closely linked for a cut to help.
            if n_left and n_right:
                first = self.dissect(start, start + n_left)
                second = self.dissect(start + n_left, start + n_left + n_right)
                start += n_left + n_right
        while True:
            start = min(start + LONGEST_RUN, stop)
            self.stops.append(start)
            self.children.append((first, second))
            first = len(self.stops) - 1
            second = -1
            if start == stop:
                return first

    def tree(self):
        """Return the rows in order, the edges of the nodes' runs, and their children, or -1."""
        self.dissect(0, self.size)
        order = np.asarray(<idx[:self.size]> <idx*> self.keys) & 0xFFFFFFFF
        return order, np.array([0, *self.stops], np.intp), np.array(self.children, np.intp)

    def boundaries(self, const idx[::1] ranks, const idx[::1] edges, const idx[:, ::1] children):
        """Yield each node's boundary, as places in the order. `ranks` holds the rows' places."""
        cdef idx node, i, link, place, count, child
        cdef const idx[::1] inherited
        cdef dict waiting = {}
        for node in range(children.shape[0]):
            self.stamp += 1
            count = 0
            for i in range(edges[node], edges[node + 1]):
                place = key_row(self.keys[i])
                for link in range(self.first_links[place], self.first_links[place + 1]):
                    count = self.enlist(ranks[self.links[link]], edges[node + 1], count)
            for i in range(2):
                child = children[node, i]
                if child >= 0:
                    inherited = waiting.pop(child)
                    for link in range(inherited.shape[0]):
                        count = self.enlist(inherited[link], edges[node + 1], count)
            sort_keys(<uint64_t*> self.queue, count)
            waiting[node] = copied(self.queue, count)
            yield waiting[node]

    cdef inline idx enlist(self, idx place, idx first, idx count) noexcept:
        if place < first or self.reached[place] == self.stamp:
            return count
        self.reached[place] = self.stamp
        self.queue[count] = place
        return count + 1


cdef object copied(const idx* values, idx count):
    out = np.empty(count + 1, dtype=np.intp)
    cdef idx[::1] view = out
    memcpy(&view[0], values, count * sizeof(idx))
    return out[:count]


def locate(tree, lower):
    """Find where things stand in the fronts of an `EliminationTree`.

    Returns each boundary row's place in the parent's front. Then come the pattern's entries by
    node, the first of each node's, and their places in a front that is stored by columns.
    """
    cdef const idx[::1] starts = lower.indptr.astype(np.intp, copy=False)
    cdef const int[::1] columns = lower.indices.astype(np.intc, copy=False)
    cdef const idx[::1] ranks = tree.ranks
    cdef const idx[::1] edges = tree.edges
    cdef const idx[::1] bounds = tree.bounds
    cdef const idx[::1] boundaries = tree.boundaries
    cdef const idx[:, ::1] children = tree.children
    cdef idx n_nodes = children.shape[0]
    cdef const idx[::1] owners = np.repeat(np.arange(n_nodes), np.diff(edges))
    cdef idx[::1] in_parents = np.empty(boundaries.shape[0], dtype=np.intp)
    cdef idx[::1] entries = np.empty(columns.shape[0], dtype=np.intp)
    cdef idx[::1] places = np.empty(columns.shape[0], dtype=np.intp)
    cdef idx[::1] firsts = np.zeros(n_nodes + 2, dtype=np.intp)
    cdef idx[::1] slots = np.empty(ranks.shape[0], dtype=np.intp)
    cdef idx row, entry, node, i, side, child, early, n_own, size
    with nogil:
        for row in range(ranks.shape[0]):
            for entry in range(starts[row], starts[row + 1]):
                firsts[owners[min(ranks[row], ranks[columns[entry]])] + 2] += 1
        for node in range(n_nodes):
            firsts[node + 2] += firsts[node + 1]
        for row in range(ranks.shape[0]):
            for entry in range(starts[row], starts[row + 1]):
                early = min(ranks[row], ranks[columns[entry]])
                i = firsts[owners[early] + 1]
                firsts[owners[early] + 1] += 1
                entries[i] = entry
                places[i] = pack_key(early, max(ranks[row], ranks[columns[entry]]))
        for node in range(n_nodes):
            n_own = edges[node + 1] - edges[node]
            size = n_own + bounds[node + 1] - bounds[node]
            for i in range(n_own):
                slots[edges[node] + i] = i
            for i in range(n_own, size):
                slots[boundaries[bounds[node] + i - n_own]] = i
            for i in range(firsts[node], firsts[node + 1]):
                places[i] = slots[places[i] >> 32] * size + slots[key_row(places[i])]
            for side in range(2):
                child = children[node, side]
                if child >= 0:
                    for i in range(bounds[child], bounds[child + 1]):
                        in_parents[i] = slots[boundaries[i]]
    return tuple(map(np.asarray, (in_parents, entries, firsts[: n_nodes + 1], places)))
