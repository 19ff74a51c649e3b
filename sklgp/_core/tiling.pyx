"""Cut space into overlapping tiles, and choose each one's design. Both depend on the sites alone.

A tile is a box. Distances from its centre are in half-widths, column by column.
"""

import numpy as np

from libc.math cimport fabs, pow, sqrt
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from .kdtree cimport (
    CHILD,
    FIRST_LEAF,
    FIRST_ROW,
    START,
    NearestSearch,
    Search,
    Walk,
    count,
    leaf_points,
    round_key,
    widest_side,
)
from .patch cimport count_rows
from .selection cimport sort_keys
from .simd cimport idx


cdef inline double fade(double offset, double half_width, double overlap) noexcept nogil:
    """Return a tile's weight along one column: 1 inside, 1/2 on its edge, 0 past the overlap."""
    cdef double x = (1 + overlap - fabs(offset) / half_width) / (2 * overlap)
    x = min(max(x, 0), 1)
    return x * x * (3 - 2 * x)


cdef class Locator(Walk):
    """Finds the tiles that have a share in some queries, which lie inside the `root` box.

    A box is halved along its widest side for as long as, widened by `margin`, it holds more than
    `most_sites`. Its share fades out between 1 - `overlap` and 1 + `overlap`.
    """

    cdef const double[:, ::1] queries
    cdef idx most_sites, n_tiles, n_members
    cdef double margin, overlap
    cdef double* low
    cdef double* high
    cdef double* wide_low
    cdef double* wide_high
    # The queries of every box on the way down, one list after another.
    cdef idx[::1] stack
    cdef double[::1] tiles
    cdef idx[::1] stops, members
    cdef double[::1] weights

    def __init__(self, tree, const double[:, ::1] root, most_sites, margin, overlap):
        Walk.__init__(self, tree)
        self.most_sites = most_sites
        self.margin = margin
        self.overlap = overlap
        self.low = self.doubles(2 * self.n_dims)
        self.high = self.low + self.n_dims
        self.wide_low = self.doubles(self.n_dims)
        self.wide_high = self.doubles(self.n_dims)
        memcpy(self.low, &root[0, 0], 2 * self.n_dims * sizeof(double))

    def run(self, queries):
        """Return the tiles' boxes, where each one's queries stop, those, and their weights."""
        cdef idx n_queries = len(queries)
        self.queries = queries
        self.stack = np.resize(np.arange(n_queries, dtype=np.intp), 4 * n_queries + 256)
        self.tiles = np.empty(2 * self.n_dims * 64)
        self.stops = np.empty(64, dtype=np.intp)
        self.members = np.empty(2 * n_queries, dtype=np.intp)
        self.weights = np.empty(2 * n_queries)
        with nogil:
            self.descend(0, n_queries)
        return (
            np.asarray(self.tiles).reshape(-1, 2, self.n_dims)[:self.n_tiles],
            np.asarray(self.stops)[:self.n_tiles],
            np.asarray(self.members)[:self.n_members],
            np.asarray(self.weights)[:self.n_members],
        )

    cdef idx count_inside(self, idx node, idx enough) noexcept nogil:
        """Count a node's sites in the widened box. Sites that no cut could part count once."""
        cdef idx i, k, size
        cdef idx total = 0
        cdef bint is_inside = True
        cdef bint is_one_place = True
        cdef const double* low = &self.boxes[node, 0, 0]
        cdef const double* high = low + self.n_dims
        cdef const double* points
        for k in range(self.n_dims):
            if high[k] < self.wide_low[k] or low[k] > self.wide_high[k]:
                return 0
            is_inside &= (low[k] >= self.wide_low[k]) & (high[k] <= self.wide_high[k])
            is_one_place &= low[k] == high[k]
        if is_inside:
            return 1 if is_one_place else count(self, node)
        if self.nodes[node, CHILD]:
            total = self.count_inside(self.nodes[node, CHILD], enough)
            if total < enough:
                total += self.count_inside(self.nodes[node, CHILD] + 1, enough - total)
            return total
        size = count(self, node)
        points = leaf_points(self, node)
        for i in range(size):
            is_inside = True
            for k in range(self.n_dims):
                is_inside &= points[k * size + i] >= self.wide_low[k]
                is_inside &= points[k * size + i] <= self.wide_high[k]
            total += is_inside
        return total

    cdef int descend(self, idx start, idx stop) except -1 nogil:
        cdef idx i, k, side, end
        cdef idx axis = widest_side(self.low, self.high, self.n_dims)
        cdef double cut, kept, center, reach
        cdef double* edge
        for k in range(self.n_dims):
            reach = self.margin * (self.high[k] - self.low[k]) / 2
            self.wide_low[k] = self.low[k] - reach
            self.wide_high[k] = self.high[k] + reach
        cut = (self.low[axis] + self.high[axis]) / 2
        if not (
            self.low[axis] < cut < self.high[axis]
            and self.count_inside(0, self.most_sites + 1) > self.most_sites
        ):
            return self.add_tile(start, stop)

        if 2 * stop - start >= self.stack.shape[0]:
            with gil:
                self.stack = np.resize(self.stack, 4 * stop)
        for side in range(2):
            edge = (self.low if side else self.high) + axis
            kept = edge[0]
            edge[0] = cut
            center = (self.low[axis] + self.high[axis]) / 2
            reach = (1 + self.overlap) * (self.high[axis] - self.low[axis]) / 2
            end = stop
            for i in range(start, stop):
                k = self.stack[i]
                self.stack[end] = k
                end += fabs(self.queries[k, axis] - center) < reach
            if end > stop:
                self.descend(stop, end)
            edge[0] = kept

    cdef int add_tile(self, idx start, idx stop) except -1 nogil:
        cdef idx i, k
        cdef idx width = 2 * self.n_dims
        cdef double weight, half_width
        if self.n_tiles == self.stops.shape[0]:
            with gil:
                self.stops = np.resize(self.stops, 2 * self.n_tiles)
                self.tiles = np.resize(self.tiles, 2 * self.n_tiles * width)
        if self.n_members + stop - start > self.members.shape[0]:
            with gil:
                self.members = np.resize(self.members, 2 * self.members.shape[0])
                self.weights = np.resize(self.weights, 2 * self.weights.shape[0])
        for i in range(start, stop):
            weight = 1
            for k in range(self.n_dims):
                half_width = (self.high[k] - self.low[k]) / 2
                if half_width > 0:
                    weight *= fade(
                        self.queries[self.stack[i], k] - (self.low[k] + self.high[k]) / 2,
                        half_width,
                        self.overlap,
                    )
            self.members[self.n_members] = self.stack[i]
            self.weights[self.n_members] = weight
            self.n_members += 1
        memcpy(&self.tiles[self.n_tiles * width], self.low, width * sizeof(double))
        self.stops[self.n_tiles] = self.n_members
        self.n_tiles += 1


cdef class DesignSearch(Search):
    """Chooses every site in a box, and others that thin out with their distance from it.

    A site stands for the largest node of which it is the first row, and its `spacing` is that
    node's size. The chosen ones have the least ratio of squared distance to spacing.
    """

    cdef const double* low
    cdef const double* high
    cdef double least_distance, softness
    cdef double* shrinkage

    def __init__(self, tree, k, double softness):
        cdef idx i
        Search.__init__(self, tree, k)
        self.softness = softness
        # Within a leaf, the first i sites lie so many times closer than the leaf is wide.
        self.shrinkage = self.doubles(self.leaf_size)
        for i in range(1, self.leaf_size):
            self.shrinkage[i] = pow(i, 1.0 / self.n_dims)

    def run(
        self,
        const double[:, :, ::1] boxes,
        const double[:, ::1] hole_centers,
        const double[::1] hole_radii,
        idx[:, ::1] out,
    ):
        """Fill `out` with each box's rows, in ascending order, and then with -1."""
        cdef idx b, i
        cdef bint has_holes = hole_centers is not None
        with nogil:
            for b in range(boxes.shape[0]):
                self.low = &boxes[b, 0, 0]
                self.high = &boxes[b, 1, 0]
                self.least_distance = self.softness * self.diagonal(self.low)
                if has_holes:
                    self.hole = &hole_centers[b, 0]
                    self.squared_hole_radius = hole_radii[b] ** 2
                self.begin()
                self.visit(0, True, 0.5 / (self.diagonal(&self.boxes[0, 0, 0]) + 1e-300))
                if self.n_found > self.k:
                    self.trim()
                for i in range(self.n_found):
                    self.found[i] &= self.row_mask
                sort_keys(self.found, self.n_found)
                for i in range(self.k):
                    out[b, i] = <idx> self.found[i] if i < self.n_found else -1

    cdef inline double diagonal(self, const double* box) noexcept nogil:
        cdef idx k
        cdef double total = 0
        for k in range(self.n_dims):
            total += (box[self.n_dims + k] - box[k]) ** 2
        return sqrt(total)

    cdef inline double squared_gap(self, idx node) noexcept nogil:
        cdef idx k
        cdef double total = 0
        for k in range(self.n_dims):
            total += max(
                self.boxes[node, 0, k] - self.high[k], self.low[k] - self.boxes[node, 1, k], 0
            ) ** 2
        return total

    cdef inline uint64_t key(self, double squared_gap, double inverse_spacing) noexcept nogil:
        if squared_gap == 0:
            return 0
        return round_key((squared_gap + self.least_distance ** 2) * inverse_spacing, self.row_mask)

    cdef inline void offer(self, idx leaf, idx place, double inverse_spacing) noexcept nogil:
        cdef idx k
        cdef idx size = count(self, leaf)
        cdef const double* point = leaf_points(self, leaf) + place
        cdef uint32_t row = self.rows[self.nodes[leaf, START] + place]
        cdef uint64_t key
        cdef double x
        cdef double to_box = 0
        cdef double to_hole = 0
        for k in range(self.n_dims):
            x = point[k * size]
            to_box += (x - min(max(x, self.low[k]), self.high[k])) ** 2
            if self.hole != NULL:
                to_hole += (x - self.hole[k]) ** 2
        key = self.key(to_box, inverse_spacing) | row
        self.found[self.n_found] = key
        self.n_found += (key < self.worst) & (to_hole >= self.squared_hole_radius)
        if self.n_found >= self.trim_at:
            self.trim()

    cdef void visit(self, idx node, bint is_new, double inverse_spacing) noexcept nogil:
        """Offer a node's sites. Its first row has this spacing, unless a parent has offered it."""
        cdef idx i, child
        cdef idx near = self.nodes[node, CHILD]
        cdef double gap = self.squared_gap(node)
        if self.hole != NULL and self.inside_hole(node):
            return
        if self.key(gap, inverse_spacing) > self.worst:
            return
        if is_new:
            self.offer(self.nodes[node, FIRST_LEAF], 0, inverse_spacing)
        inverse_spacing = 1 / (self.diagonal(&self.boxes[node, 0, 0]) + 1e-300)
        if near == 0:
            for i in range(1, count(self, node)):
                if self.key(gap, inverse_spacing * self.shrinkage[i]) > self.worst:
                    break
                self.offer(node, i, inverse_spacing * self.shrinkage[i])
            return
        cdef bint starts_second = self.squared_gap(near + 1) < self.squared_gap(near)
        for i in range(2):
            child = near + (i ^ starts_second)
            is_new = self.nodes[child, FIRST_ROW] != self.nodes[node, FIRST_ROW]
            self.visit(child, is_new, inverse_spacing)


cdef inline idx place_among(const idx* rows, idx size, idx row) noexcept nogil:
    """Return how many of some ascending rows are below this one."""
    cdef idx half
    cdef idx start = 0
    while size:
        half = size // 2
        if rows[start + half] < row:
            start += half + 1
            size -= half + 1
        else:
            size = half
    return start


cdef class RimSearch(NearestSearch):
    """Adds to a design the k sites nearest to each probe that it serves badly."""

    def extend(self, const double[:, :, ::1] probes, idx n_checked, idx[:, ::1] designs):
        """Lengthen the designs that lack one of the `n_checked` sites nearest to a probe.

        They stay in ascending order. Where room runs out, every probe gets equally many.
        """
        cdef idx t, p, i, size, n_lacking, row, place
        cdef idx n_rim = self.k
        cdef idx* design
        cdef idx* rims = self.indices(probes.shape[1] * n_rim)
        self.before = self.rows.shape[0]
        with nogil:
            for t in range(probes.shape[0]):
                design = &designs[t, 0]
                size = count_rows(design, designs.shape[1])
                n_lacking = 0
                for p in range(probes.shape[1]):
                    self.query = &probes[t, p, 0]
                    self.k = n_checked
                    if not self.is_served(design, size):
                        self.k = n_rim
                        self.find()
                        for i in range(n_rim):
                            rims[n_lacking * n_rim + i] = self.found[i] & self.row_mask
                        n_lacking += 1
                for i in range(n_rim * n_lacking):
                    row = rims[i % n_lacking * n_rim + i // n_lacking]
                    place = place_among(design, size, row)
                    if size < designs.shape[1] and design[place] != row:
                        memmove(design + place + 1, design + place, (size - place) * sizeof(idx))
                        design[place] = row
                        size += 1
        self.k = n_rim

    cdef bint is_served(self, const idx* design, idx size) noexcept nogil:
        cdef idx i, row, place
        self.find()
        for i in range(self.n_found):
            row = self.found[i] & self.row_mask
            place = place_among(design, size, row)
            if place == size or design[place] != row:
                return False
        return True
