"""Search a kd-tree that is held in plain arrays, as `KDTree` describes them."""

from libc.stdint cimport uint32_t, uint64_t

from .selection cimport select_key, sort_keys
from .simd cimport Workspace, idx

cdef enum:
    # A match's row takes this many of a double's 52 fraction bits, which leaves nine digits.
    LEAST_ROW_BITS = 22


cdef class Walk(Workspace):
    """One thread's view of a tree."""

    def __init__(self, tree):
        self.nodes = tree.nodes
        self.boxes = tree.boxes
        self.coordinates = tree.coordinates
        self.rows = tree.rows
        self.leaf_size = tree.leaf_size
        self.n_dims = self.boxes.shape[2]


cdef class Search(Walk):
    """Gathers the k best matches.

    A match is one integer: its distance, rounded to about nine digits, above its row number.
    Rows that tie, as on a grid, are thus ordered by row and not by rounding error.
    """

    def __init__(self, tree, k):
        Walk.__init__(self, tree)
        self.k = k
        self.row_mask = 2 ** max(LEAST_ROW_BITS, int(tree.n_points).bit_length()) - 1
        self.found = <uint64_t*> self.doubles(2 * k + self.leaf_size + 1)
        self.distances = self.doubles(self.leaf_size)
        self.hole_distances = self.doubles(self.leaf_size)

    cdef void begin(self) noexcept nogil:
        self.n_found = 0
        self.trim_at = self.k
        self.worst = <uint64_t> -1

    cdef void trim(self) noexcept nogil:
        select_key(self.found, self.n_found, self.k - 1)
        self.worst = self.found[self.k - 1]
        self.n_found = self.k
        # A trim passes over all the matches, so let more gather before the next.
        self.trim_at = self.k + self.k // 2 + 1

    cdef bint inside_hole(self, idx node) noexcept nogil:
        cdef double gap
        cdef double total = 0
        cdef idx k
        for k in range(self.n_dims):
            gap = max(self.hole[k] - self.boxes[node, 0, k], self.boxes[node, 1, k] - self.hole[k])
            total += gap * gap
        return total < self.squared_hole_radius

    cdef void measure_hole(self, idx leaf) noexcept nogil:
        cdef idx size = count(self, leaf)
        self.loops.point_distances(
            leaf_points(self, leaf), size, self.n_dims, size, self.hole, 1, self.hole_distances
        )


cdef class NearestSearch(Search):
    """One thread's k-nearest search."""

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
                self.find()
                for i in range(self.k):
                    out[q, i] = <idx> (self.found[i] & self.row_mask) if i < self.n_found else -1

    cdef void find(self) noexcept nogil:
        """Leave the query's matches in `found`, nearest first."""
        self.begin()
        self.visit(0)
        if self.n_found > self.k:
            self.trim()
        sort_keys(self.found, self.n_found)

    cdef inline uint64_t best_possible(self, idx node) noexcept nogil:
        cdef const double* low = &self.boxes[node, 0, 0]
        cdef const double* high = low + self.n_dims
        cdef double gap
        cdef double total = 0
        cdef idx k
        for k in range(self.n_dims):
            gap = self.query[k] - min(max(self.query[k], low[k]), high[k])
            total += gap * gap
        return round_key(total, self.row_mask) | <uint64_t> self.nodes[node, FIRST_ROW]

    cdef void visit(self, idx node) noexcept nogil:
        cdef idx near = self.nodes[node, CHILD]
        cdef idx far = near + 1
        cdef uint64_t near_key, far_key
        if self.nodes[node, FIRST_ROW] >= self.before:
            return
        if self.hole != NULL and self.inside_hole(node):
            return
        if near == 0:
            self.scan(node)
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
        cdef idx size = count(self, leaf)
        cdef idx n_found = self.n_found
        cdef idx before = self.before
        cdef const uint32_t* rows = &self.rows[self.nodes[leaf, START]]
        cdef uint64_t key
        cdef uint64_t worst = self.worst
        cdef uint64_t row_mask = self.row_mask
        cdef bint allowed
        self.loops.point_distances(
            leaf_points(self, leaf), size, self.n_dims, size, self.query, 1, self.distances
        )
        if self.hole != NULL:
            self.measure_hole(leaf)
        for i in range(size):
            key = round_key(self.distances[i], row_mask) | rows[i]
            allowed = (rows[i] < before) & (self.hole_distances[i] >= self.squared_hole_radius)
            self.found[n_found] = key
            n_found += allowed & (key < worst)
        self.n_found = n_found
        if n_found >= self.trim_at:
            self.trim()
