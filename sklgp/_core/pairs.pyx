"""Pairs of nearby points: finding them, and a covariance's values and gradient on them alone.

A pattern of pairs is a sparse array in rows, with a row for each query.
"""

import numpy as np

from libc.math cimport fabs
from libc.string cimport memset

from .kdtree cimport CHILD, FIRST_ROW, START, STOP, Walk, count, leaf_points
from .patch cimport Patch
from .simd cimport Workspace, idx, row_stride


cdef class OverlapSearch(Walk):
    """Finds the points of a kd-tree whose balls overlap a query's. With `is_cube`, cubes."""

    cdef const double[::1] radii
    cdef double* widest
    cdef double* distances
    cdef bint is_cube
    cdef const double* query
    cdef double radius
    cdef idx before, n_found
    cdef int* found

    def __init__(self, tree, radii, bint is_cube):
        cdef idx node, child, i
        Walk.__init__(self, tree)
        self.radii = radii
        self.is_cube = is_cube
        self.distances = self.doubles(self.leaf_size)
        self.widest = self.doubles(self.nodes.shape[0])
        # Children come after their parent.
        for node in range(self.nodes.shape[0] - 1, -1, -1):
            child = self.nodes[node, CHILD]
            if child:
                self.widest[node] = max(self.widest[child], self.widest[child + 1])
                continue
            for i in range(self.nodes[node, START], self.nodes[node, STOP]):
                self.widest[node] = max(self.widest[node], self.radii[self.rows[i]])

    cdef inline double combine(self, double total, double gap) noexcept nogil:
        return max(total, gap * gap) if self.is_cube else total + gap * gap

    cdef void visit(self, idx node) noexcept nogil:
        cdef idx k
        cdef double nearest
        cdef double total = 0
        for k in range(self.n_dims):
            nearest = min(max(self.query[k], self.boxes[node, 0, k]), self.boxes[node, 1, k])
            total = self.combine(total, self.query[k] - nearest)
        if total >= (self.radius + self.widest[node]) ** 2:
            return
        if self.nodes[node, FIRST_ROW] >= self.before:
            return
        if self.nodes[node, CHILD]:
            self.visit(self.nodes[node, CHILD])
            self.visit(self.nodes[node, CHILD] + 1)
        else:
            self.scan(node)

    cdef void scan(self, idx leaf) noexcept nogil:
        cdef idx i, k, row
        cdef idx size = count(self, leaf)
        cdef const double* points = leaf_points(self, leaf)
        cdef double* distances = self.distances
        if self.is_cube:
            for i in range(size):
                distances[i] = 0
                for k in range(self.n_dims):
                    distances[i] = max(distances[i], fabs(points[k * size + i] - self.query[k]))
                distances[i] *= distances[i]
        else:
            self.loops.point_distances(points, size, self.n_dims, size, self.query, 1, distances)
        for i in range(size):
            row = self.rows[self.nodes[leaf, START] + i]
            if self.found:
                self.found[self.n_found] = row
            self.n_found += (
                (distances[i] < (self.radius + self.radii[row]) ** 2) & (row < self.before)
            )

    def run(
        self,
        const double[:, ::1] queries,
        const double[::1] radii,
        const idx[::1] before,
        int[::1] found=None,
    ):
        """Count each query's points below its row `before`.

        Any `found` gets them, query after query. It needs room for one more than all.
        """
        cdef idx q
        cdef idx[::1] ends = np.empty(queries.shape[0], dtype=np.intp)
        self.found = NULL if found is None else &found[0]
        self.n_found = 0
        with nogil:
            for q in range(queries.shape[0]):
                self.query = &queries[q, 0]
                self.radius = radii[q]
                self.before = before[q]
                self.visit(0)
                ends[q] = self.n_found
        return np.diff(ends, prepend=0)


cdef class PairedPoints(Workspace):
    """Loads a patch with a query and a few of its points at a time.

    Row q of the pattern is the patch's row `first + q`, which is a query or a training point.
    """

    cdef Patch patch
    cdef const idx[::1] starts
    cdef const int[::1] columns
    cdef idx first, stride
    cdef idx* rows
    cdef double* tile

    def __init__(self, Patch patch, pattern, idx first):
        self.patch = patch
        self.starts = pattern.indptr.astype(np.intp, copy=False)
        self.columns = pattern.indices.astype(np.intc, copy=False)
        self.first = first
        self.stride = row_stride(patch.capacity)
        self.rows = self.indices(patch.capacity)
        self.tile = self.doubles(patch.capacity * self.stride)

    cdef idx load(self, idx q, idx entry) except -1 nogil:
        """Load a query and its next points, and count those."""
        cdef idx i
        cdef idx n = min(self.patch.capacity - 1, self.starts[q + 1] - entry)
        self.rows[0] = self.first + q
        for i in range(n):
            self.rows[1 + i] = self.columns[entry + i]
        self.patch.load(self.rows, 1 + n)
        return n

    def fill(self, idx start, idx stop, double[::1] out):
        """Write the signal's covariances in some of the pattern's rows."""
        cdef idx q, entry, i, n
        with nogil:
            for q in range(start, stop):
                entry = self.starts[q]
                while entry < self.starts[q + 1]:
                    n = self.load(q, entry)
                    self.patch.column(0, self.tile)
                    for i in range(n):
                        out[entry + i] = self.tile[1 + i]
                    entry += n

    def add_gradient(self, idx start, idx stop, const double[::1] weights, double[::1] out):
        """Add the gradient of sum(weights * K) over some rows of a symmetric K's lower triangle."""
        cdef idx q, entry, i, n
        cdef double* gradient = self.doubles(self.patch.n_parameters)
        with nogil:
            for q in range(start, stop):
                entry = self.starts[q]
                while entry < self.starts[q + 1]:
                    n = self.load(q, entry)
                    self.patch.matrix(self.tile, self.stride, True)
                    memset(self.tile, 0, (1 + n) * self.stride * sizeof(double))
                    for i in range(n):
                        self.tile[(1 + i) * (self.rows[1 + i] != self.rows[0])] = weights[entry + i]
                    self.patch.parameter_gradient(self.tile, self.stride, gradient)
                    for i in range(self.patch.n_parameters):
                        out[i] += gradient[i]
                    entry += n


def subtract_products(
    pattern, const double[:, ::1] left, const double[:, ::1] right, double[::1] out
):
    """Take the entries of ``left @ right.T`` off a pattern's values."""
    cdef const idx[::1] starts = pattern.indptr.astype(np.intp, copy=False)
    cdef const int[::1] columns = pattern.indices.astype(np.intc, copy=False)
    cdef Workspace work = Workspace()
    cdef idx q, entry, k
    cdef idx width = left.shape[1]
    cdef idx in_vectors = width - width % work.loops.lanes
    with nogil:
        for q in range(left.shape[0] if width else 0):
            for entry in range(starts[q], starts[q + 1]):
                out[entry] -= work.loops.dot(&left[q, 0], &right[columns[entry], 0], in_vectors)
                for k in range(in_vectors, width):
                    out[entry] -= left[q, k] * right[columns[entry], k]
