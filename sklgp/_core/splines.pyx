"""Quadratic B-splines on a box, which keep their edge values beyond it."""

from .simd cimport Workspace, idx


cdef class Splines(Workspace):
    """One tensor product of `shape` nodes for each row of `columns`."""

    def __init__(self, columns, shape, low, high):
        self.columns = columns
        self.shape = shape
        self.low = low
        self.high = high
        self.n_weights = len(columns) * 3 ** len(shape)

    cdef void weigh(self, const double* point, idx* nodes, double* weights) noexcept nogil:
        """Write the `n_weights` nodes that reach a point, and their weights."""
        cdef idx group, axis, column, n_filled, n_cells, cell, i, k, node
        cdef double t, weight
        cdef double[3] basis
        for group in range(self.columns.shape[0]):
            nodes[0] = group
            weights[0] = 1
            n_filled = 1
            for axis in range(self.shape.shape[0]):
                column = self.columns[group, axis]
                n_cells = self.shape[axis] - 2
                t = (point[column] - self.low[column]) / (self.high[column] - self.low[column])
                t = min(max(t, 0), 1) * n_cells
                cell = min(<idx> t, n_cells - 1)
                t -= cell
                basis[0] = 0.5 * (1 - t) * (1 - t)
                basis[1] = 0.5 + t - t * t
                basis[2] = 0.5 * t * t
                # Each node so far becomes three. Going backwards overwrites none that is unread.
                for i in range(n_filled - 1, -1, -1):
                    node = nodes[i] * self.shape[axis] + cell
                    weight = weights[i]
                    for k in range(3):
                        nodes[3 * i + k] = node + k
                        weights[3 * i + k] = weight * basis[k]
                n_filled *= 3
            nodes += n_filled
            weights += n_filled

    def tabulate(self, const double[:, ::1] points, idx[:, ::1] nodes, double[:, ::1] weights):
        """Write each point's nodes and weights."""
        cdef idx i
        if self.n_weights == 0:
            return
        with nogil:
            for i in range(points.shape[0]):
                self.weigh(&points[i, 0], &nodes[i, 0], &weights[i, 0])

    def evaluate(self, const double[:, ::1] points, const double[::1] field, double[::1] out):
        """Write the field's value at each point."""
        cdef idx i, k
        cdef idx* nodes = self.indices(self.n_weights)
        cdef double* weights = self.doubles(self.n_weights)
        cdef double total
        with nogil:
            for i in range(points.shape[0]):
                self.weigh(&points[i, 0], nodes, weights)
                total = 0
                for k in range(self.n_weights):
                    total += weights[k] * field[nodes[k]]
                out[i] = total
