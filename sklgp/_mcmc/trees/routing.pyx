"""Send rows down many trees at once."""

from libc.math cimport isnan

from sklgp._core.simd cimport Workspace, idx


cdef class Router(Workspace):
    """One thread's pass over the arrays of a `Routes`."""

    cdef const idx[:, ::1] nodes
    cdef const double[::1] thresholds
    cdef const unsigned char[:, ::1] goes_left
    cdef const double[:, ::1] table
    cdef idx* rows

    def __init__(self, nodes, thresholds, goes_left, table):
        self.nodes = nodes
        self.thresholds = thresholds
        self.goes_left = goes_left
        self.table = table
        self.rows = self.indices(len(table))

    def run(self, const idx[::1] roots, idx[:, ::1] out):
        """Fill `out` with each row's leaf, in the tree of each root."""
        cdef idx tree, i
        with nogil:
            for tree in range(roots.shape[0]):
                for i in range(out.shape[1]):
                    self.rows[i] = i
                self.descend(roots[tree], self.rows, out.shape[1], &out[tree, 0])

    cdef void descend(self, idx node, idx* rows, idx n, idx* out) noexcept nogil:
        cdef idx i, row, code
        cdef idx n_left = 0
        cdef idx feature = self.nodes[node, 2]
        cdef double threshold = self.thresholds[node]
        cdef bint is_category = isnan(threshold)
        cdef bint is_left
        if self.nodes[node, 0] < 0:
            for i in range(n):
                out[rows[i]] = feature
            return
        for i in range(n):
            row = rows[i]
            if is_category:
                code = <idx> self.table[row, feature]
                is_left = self.goes_left[node, code if code >= 0 else self.goes_left.shape[1] - 1]
            else:
                is_left = self.table[row, feature] <= threshold
            rows[i] = rows[n_left]
            rows[n_left] = row
            n_left += is_left
        if n_left:
            self.descend(self.nodes[node, 0], rows, n_left, out)
        if n_left < n:
            self.descend(self.nodes[node, 1], rows + n_left, n - n_left, out)
