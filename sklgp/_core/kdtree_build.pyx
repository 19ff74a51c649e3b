"""Build a kd-tree, by cutting each cell across the middle of its widest side.

The points move with their cell, so the work stays in cache. In the end each leaf holds its points
column by column.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from .kdtree cimport CHILD, FIRST_LEAF, FIRST_ROW, N_FIELDS, START, STOP, cut_between, widest_side
from .patch cimport clip_offset
from .simd cimport Workspace, idx

cdef enum:
    # Points are compared with a cut so many at a time, with no branch.
    RUN = 64


cdef class Builder(Workspace):
    """Reorders flat `coordinates` and their `rows` in place. Children come after their parent."""

    cdef double[::1] coordinates
    cdef uint32_t[::1] rows
    cdef idx[:, ::1] nodes
    cdef double[:, :, ::1] boxes
    cdef idx[::1] waiting
    cdef idx n_dims, leaf_size, n_nodes, n_waiting
    cdef double* scratch

    def __init__(self, coordinates, rows, idx n_dims, idx leaf_size):
        self.coordinates = coordinates
        self.rows = rows
        self.n_dims = n_dims
        self.leaf_size = leaf_size
        self.scratch = self.doubles(leaf_size * n_dims)
        capacity = 4 * (len(rows) // leaf_size) + 1
        self.nodes = np.empty((capacity, N_FIELDS), dtype=np.intp)
        self.boxes = np.empty((capacity, 2, n_dims))
        self.waiting = np.empty(capacity, dtype=np.intp)
        self.add_node(0, len(rows))
        self.shrink_box(0)

    cdef inline void add_node(self, idx start, idx stop) noexcept nogil:
        self.nodes[self.n_nodes, START] = start
        self.nodes[self.n_nodes, STOP] = stop
        self.nodes[self.n_nodes, CHILD] = 0
        self.waiting[self.n_waiting] = self.n_nodes
        self.n_waiting += 1
        self.n_nodes += 1

    cdef void shrink_box(self, idx node) noexcept nogil:
        cdef idx i, k
        cdef idx n_dims = self.n_dims
        cdef double low, high
        cdef const double* column
        for k in range(n_dims):
            column = &self.coordinates[k]
            low = INFINITY
            high = -INFINITY
            for i in range(self.nodes[node, START], self.nodes[node, STOP]):
                low = min(low, column[i * n_dims])
                high = max(high, column[i * n_dims])
            self.boxes[node, 0, k] = low
            self.boxes[node, 1, k] = high

    cdef inline void swap(self, idx first, idx second) noexcept nogil:
        cdef idx k
        cdef double* one = &self.coordinates[first * self.n_dims]
        cdef double* other = &self.coordinates[second * self.n_dims]
        for k in range(self.n_dims):
            one[k], other[k] = other[k], one[k]
        self.rows[first], self.rows[second] = self.rows[second], self.rows[first]

    cdef idx partition(self, idx start, idx stop, idx axis, double cut) noexcept nogil:
        """Move the points below a cut to the front, and return where the others begin."""
        cdef idx i
        cdef idx n_dims = self.n_dims
        cdef idx middle = start
        cdef idx left = start
        cdef idx n_left = 0
        cdef idx n_right = 0
        cdef idx[RUN] stray_left
        cdef idx[RUN] stray_right
        cdef const double* column = &self.coordinates[axis]
        for i in range(start, stop):
            middle += column[i * n_dims] < cut
        cdef idx right = middle
        while left < middle or n_left:
            if n_left == 0:
                for i in range(left, min(left + RUN, middle)):
                    stray_left[n_left] = i
                    n_left += not column[i * n_dims] < cut
                left += RUN
            if n_right == 0:
                for i in range(right, min(right + RUN, stop)):
                    stray_right[n_right] = i
                    n_right += column[i * n_dims] < cut
                right += RUN
            while n_left and n_right:
                n_left -= 1
                n_right -= 1
                self.swap(stray_left[n_left], stray_right[n_right])
        return middle

    cdef void split(self, idx node) noexcept nogil:
        cdef idx k, axis, middle
        cdef idx start = self.nodes[node, START]
        cdef idx stop = self.nodes[node, STOP]
        cdef idx child = self.n_nodes
        cdef bint is_tight = False
        cdef double cut
        cdef double* low = &self.boxes[node, 0, 0]
        cdef double* high = &self.boxes[node, 1, 0]
        while True:
            axis = widest_side(low, high, self.n_dims)
            cut = cut_between(low[axis], high[axis])
            middle = self.partition(start, stop, axis, cut)
            if is_tight or start < middle < stop:
                break
            self.shrink_box(node)
            is_tight = True
        for k in range(2):
            memcpy(&self.boxes[child + k, 0, 0], low, 2 * self.n_dims * sizeof(double))
        if start < middle < stop:
            self.boxes[child, 1, axis] = cut
            self.boxes[child + 1, 0, axis] = cut
        else:
            # The points all lie at one place.
            middle = (start + stop) // 2
        self.nodes[node, CHILD] = child
        self.add_node(start, middle)
        self.add_node(middle, stop)

    cdef void close_leaf(self, idx leaf) noexcept nogil:
        cdef idx i, k
        cdef idx start = self.nodes[leaf, START]
        cdef idx size = self.nodes[leaf, STOP] - start
        cdef idx first = start
        cdef double* points = &self.coordinates[start * self.n_dims]
        for i in range(start, start + size):
            first = i if self.rows[i] < self.rows[first] else first
        self.swap(start, first)
        self.nodes[leaf, FIRST_ROW] = self.rows[start]
        self.nodes[leaf, FIRST_LEAF] = leaf
        self.shrink_box(leaf)
        memcpy(self.scratch, points, size * self.n_dims * sizeof(double))
        for k in range(self.n_dims):
            for i in range(size):
                points[k * size + i] = self.scratch[i * self.n_dims + k]

    def grow(self, idx budget):
        """Pass over about `budget` coordinates, and say whether any work is left."""
        cdef idx node, size
        if self.n_nodes + 2 > self.nodes.shape[0]:
            self.nodes = np.tile(self.nodes, (3, 1))
            self.boxes = np.tile(self.boxes, (3, 1, 1))
            self.waiting = np.tile(self.waiting, 3)
        with nogil:
            while self.n_waiting and budget > 0 and self.n_nodes + 2 <= self.nodes.shape[0]:
                self.n_waiting -= 1
                node = self.waiting[self.n_waiting]
                size = self.nodes[node, STOP] - self.nodes[node, START]
                budget -= size * self.n_dims
                if size > self.leaf_size:
                    self.split(node)
                else:
                    self.close_leaf(node)
        return self.n_waiting > 0

    def finish(self):
        """Return the table of nodes, and the tightest box around each one's points."""
        cdef idx node, child, first, k
        cdef double[:, :, ::1] boxes = self.boxes
        with nogil:
            for node in range(self.n_nodes - 1, -1, -1):
                child = self.nodes[node, CHILD]
                if child == 0:
                    continue
                first = child + (self.nodes[child + 1, FIRST_ROW] < self.nodes[child, FIRST_ROW])
                self.nodes[node, FIRST_ROW] = self.nodes[first, FIRST_ROW]
                self.nodes[node, FIRST_LEAF] = self.nodes[first, FIRST_LEAF]
                for k in range(self.n_dims):
                    boxes[node, 0, k] = min(boxes[child, 0, k], boxes[child + 1, 0, k])
                    boxes[node, 1, k] = max(boxes[child, 1, k], boxes[child + 1, 1, k])
        return np.asarray(self.nodes)[:self.n_nodes], np.asarray(boxes)[:self.n_nodes]


def embed(
    const double[:, ::1] points,
    const double[::1] origin,
    const double[::1] metric,
    double[:, ::1] out,
):
    """Write the offsets from an origin, times a diagonal or a flattened square matrix.

    Unlike BLAS, it rounds each row alike whatever rows come with it.
    """
    cdef idx i, j, k
    cdef idx n_dims = points.shape[1]
    cdef bint is_diagonal = metric.shape[0] == n_dims
    cdef double total
    with nogil:
        for i in range(points.shape[0]):
            for j in range(n_dims):
                if is_diagonal:
                    out[i, j] = metric[j] * clip_offset(points[i, j] - origin[j])
                    continue
                total = 0
                for k in range(n_dims):
                    total += metric[j * n_dims + k] * clip_offset(points[i, k] - origin[k])
                out[i, j] = total
