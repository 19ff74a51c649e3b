from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from .simd cimport Workspace, idx

# The columns of the table of nodes.
cdef enum:
    START  # Its points are those from START up to STOP, in the tree's order.
    STOP
    CHILD  # The first of two children, or 0 for a leaf.
    FIRST_ROW  # The lowest row among its points,
    FIRST_LEAF  # and the leaf which holds that row, in its first place.
    N_FIELDS


cdef class Walk(Workspace):
    cdef const idx[:, ::1] nodes
    cdef const double[:, :, ::1] boxes
    cdef const double[::1] coordinates
    cdef const uint32_t[::1] rows
    cdef idx n_dims, leaf_size


cdef class Search(Walk):
    cdef idx k, n_found, trim_at, before
    cdef uint64_t row_mask, worst
    cdef uint64_t* found
    cdef double* distances
    cdef double* hole_distances
    cdef const double* query
    cdef const double* hole
    cdef double squared_hole_radius

    cdef void begin(self) noexcept nogil
    cdef void trim(self) noexcept nogil
    cdef bint inside_hole(self, idx node) noexcept nogil
    cdef void measure_hole(self, idx leaf) noexcept nogil


cdef class NearestSearch(Search):
    cdef void find(self) noexcept nogil
    cdef inline uint64_t best_possible(self, idx node) noexcept nogil
    cdef void visit(self, idx node) noexcept nogil
    cdef inline void scan(self, idx leaf) noexcept nogil


cdef inline idx count(Walk tree, idx node) noexcept nogil:
    return tree.nodes[node, STOP] - tree.nodes[node, START]


cdef inline const double* leaf_points(Walk tree, idx leaf) noexcept nogil:
    return &tree.coordinates[tree.nodes[leaf, START] * tree.n_dims]


cdef inline uint64_t round_key(double distance, uint64_t row_mask) noexcept nogil:
    """Return a distance as an integer of the same order, with the bits for a row cleared."""
    cdef uint64_t pattern
    memcpy(&pattern, &distance, sizeof(double))
    return (pattern + (row_mask >> 1)) & ~row_mask


cdef inline idx widest_side(const double* low, const double* high, idx n_dims) noexcept nogil:
    """Return the first of a box's widest sides. Rounding does not pick between equal ones."""
    cdef idx k
    cdef idx axis = 0
    for k in range(n_dims):
        if high[k] - low[k] > 1.000001 * (high[axis] - low[axis]):
            axis = k
    return axis


cdef inline double cut_between(double low, double high) noexcept nogil:
    """Return a place just off the middle, where no point of a grid lies."""
    return low + 0.500137 * (high - low)
