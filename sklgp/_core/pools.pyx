"""Find the largest boxes of sites within which a field varies less than their noise lets on."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint32_t

from .kdtree cimport (
    CHILD,
    FIRST_ROW,
    START,
    STOP,
    Walk,
    count,
    cut_between,
    leaf_points,
    widest_side,
)
from .simd cimport idx


cdef class Pooler(Walk):
    """A box is a pool if its sites' total precision times each of two variations is at most 1.

    The rows of `variations` are tabulated at the `radii`. The second is divided by the number of
    sites, or by `most_shared` if that is less. No pool has more than `most_sites`.
    """

    cdef const double[::1] radii
    cdef const double[:, ::1] variations
    cdef idx most_shared, most_sites
    cdef const double[:] precisions
    cdef double[::1] totals
    cdef idx[::1] firsts
    cdef idx* places
    cdef double* box

    def __init__(self, tree, radii, variations, most_shared, most_sites, precisions):
        Walk.__init__(self, tree)
        self.radii = radii
        self.variations = variations
        self.most_shared = most_shared
        self.most_sites = most_sites
        self.precisions = precisions
        self.places = self.indices(self.leaf_size)
        self.box = self.doubles(2 * self.n_dims)

    def run(self, double[::1] totals, idx[::1] firsts):
        """Give each pooled site its pool's first row. `totals` is scratch for each node."""
        cdef idx node, child, i
        self.totals = totals
        self.firsts = firsts
        with nogil:
            for node in range(self.nodes.shape[0] - 1, -1, -1):
                child = self.nodes[node, CHILD]
                totals[node] = totals[child] + totals[child + 1] if child else 0
                for i in range(self.nodes[node, START], self.nodes[node, STOP] * (child == 0)):
                    totals[node] += self.precisions[self.rows[i]]
            self.visit(0)

    cdef double variation(self, const double* box, idx n_sites, double shrinkage) noexcept nogil:
        cdef idx k, middle
        cdef idx low = 0
        cdef idx high = self.radii.shape[0] - 1
        cdef double radius = 0
        for k in range(self.n_dims):
            radius += (box[self.n_dims + k] - box[k]) ** 2
        radius = min(sqrt(radius) / 2 / shrinkage, self.radii[high])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.radii[middle] <= radius else (low, middle)
        radius = (radius - self.radii[low]) / (self.radii[high] - self.radii[low])
        return max(
            (1 - radius) * self.variations[0, low] + radius * self.variations[0, high],
            ((1 - radius) * self.variations[1, low] + radius * self.variations[1, high])
            / min(n_sites, self.most_shared),
        )

    cdef void visit(self, idx node) noexcept nogil:
        cdef idx i
        cdef idx size = count(self, node)
        cdef const double* box = &self.boxes[node, 0, 0]
        if size <= self.most_sites and self.totals[node] * self.variation(box, size, 1) <= 1:
            for i in range(self.nodes[node, START], self.nodes[node, STOP]):
                self.firsts[self.rows[i]] = self.nodes[node, FIRST_ROW]
        elif self.nodes[node, CHILD]:
            self.visit(self.nodes[node, CHILD])
            self.visit(self.nodes[node, CHILD] + 1)
        # Where a quarter of a leaf is far from being a pool, the chance pairs are not worth it.
        elif self.totals[node] / 4 * self.variation(box, size // 4 + 1, 4) <= 1:
            for i in range(size):
                self.places[i] = i
            self.split(node, self.places, size)

    cdef void split(self, idx leaf, idx* places, idx n) noexcept nogil:
        """Pool some of a leaf's sites, or else each half of them."""
        cdef idx i, k
        cdef idx n_below = 0
        cdef idx size = count(self, leaf)
        cdef const double* points = leaf_points(self, leaf)
        cdef const uint32_t* rows = &self.rows[self.nodes[leaf, START]]
        cdef uint32_t first = rows[places[0]]
        cdef double* low = self.box
        cdef double* high = self.box + self.n_dims
        cdef double total = 0
        for k in range(self.n_dims):
            low[k] = INFINITY
            high[k] = -INFINITY
            for i in range(n):
                low[k] = min(low[k], points[k * size + places[i]])
                high[k] = max(high[k], points[k * size + places[i]])
        for i in range(n):
            total += self.precisions[rows[places[i]]]
            first = min(first, rows[places[i]])
        if n <= self.most_sites and total * self.variation(self.box, n, 1) <= 1:
            for i in range(n):
                self.firsts[rows[places[i]]] = first
            return
        cdef idx axis = widest_side(low, high, self.n_dims)
        cdef double cut = cut_between(low[axis], high[axis])
        for i in range(n):
            if points[axis * size + places[i]] < cut:
                places[i], places[n_below] = places[n_below], places[i]
                n_below += 1
        if 0 < n_below < n:
            self.split(leaf, places, n_below)
            self.split(leaf, places + n_below, n - n_below)
