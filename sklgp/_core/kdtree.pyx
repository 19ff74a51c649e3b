"""Build and search a balanced kd-tree that is held in plain arrays.

Node i has children 2i + 1 and 2i + 2, and the last level holds the leaves.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .selection cimport key_row, pack_key, select_key, sort_keys
from .simd cimport Workspace, idx

# A position along a box's side is scaled to an integer up to this, which fits in 32 bits.
cdef double N_POSITIONS = 4e9
# Keeps that scale finite for a box of no width.
cdef double NARROWEST_SIDE = 1e-290

cdef enum:
    # A match's row takes this many of a double's 52 fraction bits, which leaves nine digits.
    LEAST_ROW_BITS = 22


def split_level(
    const double[:, ::1] points,
    idx level,
    uint64_t[::1] order,
    double[:, :, ::1] boxes,
):
    """Find the box of each node of one level, and halve its rows along its widest side.

    The low 32 bits of `order` are row numbers. The high bits are scratch.
    """
    cdef idx n = points.shape[0]
    cdef idx n_nodes = (<idx> 1) << level
    cdef bint is_last_level = 2 * n_nodes > boxes.shape[0]
    cdef idx node, i, k, start, middle, stop, widest
    cdef uint64_t row, position
    cdef double scale
    cdef double* low
    cdef double* high
    with nogil:
        for node in range(n_nodes):
            start = (node * n) >> level
            stop = ((node + 1) * n) >> level
            low = &boxes[n_nodes - 1 + node, 0, 0]
            high = &boxes[n_nodes - 1 + node, 1, 0]
            for k in range(points.shape[1]):
                low[k] = INFINITY
                high[k] = -INFINITY
            for i in range(start, stop):
                order[i] = key_row(order[i])
                for k in range(points.shape[1]):
                    low[k] = min(low[k], points[order[i], k])
                    high[k] = max(high[k], points[order[i], k])
            if is_last_level:
                continue
            widest = 0
            for k in range(points.shape[1]):
                if high[k] - low[k] > high[widest] - low[widest]:
                    widest = k
            scale = N_POSITIONS / max(high[widest] - low[widest], NARROWEST_SIDE)
            for i in range(start, stop):
                row = order[i]
                position = <uint64_t> ((points[row, widest] - low[widest]) * scale)
                order[i] = pack_key(position, row)
            middle = ((2 * node + 1) * n) >> (level + 1)
            select_key(&order[start], stop - start, middle - start)


cdef class Search(Workspace):
    """One thread's k-nearest search.

    A match is one integer: its squared distance, rounded to about nine digits, above its row
    number. Rows that tie, as on a grid, are thus ordered by row and not by rounding error.
    """

    cdef const double[:, :, ::1] boxes
    cdef const double[:, :, ::1] leaf_points
    cdef const idx[:, ::1] leaf_rows
    cdef const idx[::1] first_rows
    cdef idx k, n_dims, n_found, trim_at, before
    cdef uint64_t row_mask, worst
    cdef uint64_t* found
    cdef double* distances
    cdef double* hole_distances
    cdef const double* query
    cdef const double* hole
    cdef double squared_hole_radius

    def __init__(self, boxes, leaf_points, leaf_rows, first_rows, n_points, k):
        self.boxes = boxes
        self.first_rows = first_rows
        self.leaf_points = leaf_points
        self.leaf_rows = leaf_rows
        self.k = k
        self.n_dims = boxes.shape[2]
        self.row_mask = 2 ** max(LEAST_ROW_BITS, int(n_points).bit_length()) - 1
        self.found = <uint64_t*> self.doubles(2 * k + leaf_rows.shape[1] + 1)
        self.distances = self.doubles(leaf_rows.shape[1])
        self.hole_distances = self.doubles(leaf_rows.shape[1])

    def run(
        self,
        const double[:, ::1] queries,
        const idx[::1] before,
        const double[:, ::1] hole_centers,
        const double[::1] hole_radii,
        idx[:, ::1] out,
    ):
        """Fill `out` with the nearest rows, in order, and with -1 where there are too few."""
        cdef idx q, i
        cdef bint has_holes = hole_centers is not None
        with nogil:
            for q in range(queries.shape[0]):
                self.query = &queries[q, 0]
                self.before = before[q]
                if has_holes:
                    self.hole = &hole_centers[q, 0]
                    self.squared_hole_radius = hole_radii[q] ** 2
                self.n_found = 0
                self.trim_at = self.k
                self.worst = <uint64_t> -1
                self.visit(0)
                if self.n_found > self.k:
                    self.trim()
                sort_keys(self.found, self.n_found)
                for i in range(self.k):
                    out[q, i] = <idx> (self.found[i] & self.row_mask) if i < self.n_found else -1

    cdef inline uint64_t rounded(self, double distance) noexcept nogil:
        cdef uint64_t pattern
        memcpy(&pattern, &distance, sizeof(double))
        return (pattern + (self.row_mask >> 1)) & ~self.row_mask

    cdef inline void trim(self) noexcept nogil:
        select_key(self.found, self.n_found, self.k - 1)
        self.worst = self.found[self.k - 1]
        self.n_found = self.k
        # A trim passes over all the matches, so let more gather before the next.
        self.trim_at = self.k + self.k // 2 + 1

    cdef inline uint64_t best_possible(self, idx node) noexcept nogil:
        cdef const double* low = &self.boxes[node, 0, 0]
        cdef const double* high = low + self.n_dims
        cdef double gap
        cdef double total = 0
        cdef idx k
        for k in range(self.n_dims):
            gap = self.query[k] - min(max(self.query[k], low[k]), high[k])
            total += gap * gap
        return self.rounded(total) | <uint64_t> self.first_rows[node]

    cdef inline bint inside_hole(self, idx node) noexcept nogil:
        cdef double gap
        cdef double total = 0
        cdef idx k
        for k in range(self.n_dims):
            gap = max(self.hole[k] - self.boxes[node, 0, k], self.boxes[node, 1, k] - self.hole[k])
            total += gap * gap
        return total < self.squared_hole_radius

    cdef void visit(self, idx node) noexcept nogil:
        cdef idx near = 2 * node + 1
        cdef idx far = near + 1
        cdef idx first_leaf = self.leaf_rows.shape[0] - 1
        cdef uint64_t near_key, far_key
        if self.first_rows[node] >= self.before or (self.hole != NULL and self.inside_hole(node)):
            return
        if node >= first_leaf:
            self.scan(node - first_leaf)
            return
        near_key = self.best_possible(near)
        far_key = self.best_possible(far)
        if far_key < near_key:
            near, far = far, near
            near_key, far_key = far_key, near_key
        if near_key <= self.worst:
            self.visit(near)
        if far_key <= self.worst:
            self.visit(far)

    cdef inline void scan(self, idx leaf) noexcept nogil:
        cdef idx i
        cdef idx width = self.leaf_rows.shape[1]
        cdef idx n_found = self.n_found
        cdef idx before = self.before
        cdef const double* points = &self.leaf_points[leaf, 0, 0]
        cdef const idx* rows = &self.leaf_rows[leaf, 0]
        cdef uint64_t key
        cdef uint64_t worst = self.worst
        cdef bint allowed
        self.loops.point_distances(points, width, self.n_dims, width, self.query, 1, self.distances)
        if self.hole != NULL:
            self.loops.point_distances(
                points, width, self.n_dims, width, self.hole, 1, self.hole_distances
            )
        for i in range(width):
            key = self.rounded(self.distances[i]) | <uint64_t> rows[i]
            allowed = (rows[i] < before) & (self.hole_distances[i] >= self.squared_hole_radius)
            self.found[n_found] = key
            n_found += allowed & (key < worst)
        self.n_found = n_found
        if n_found >= self.trim_at:
            self.trim()
