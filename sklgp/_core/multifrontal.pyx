"""Sparse Cholesky factorisation by the multifrontal method (Duff and Reid, 1983).

dissection.pyx describes the tree. A node's *panel* is its own columns of the factor, over its whole
front: a triangle L above a block B. All matrices here are stored by columns.
"""

import numpy as np

from libc.string cimport memcpy, memset

from .lapack cimport dgemm, dlauum, dpotrf, dsymm, dsyrk, dtrmm, dtrsm, dtrtri
from .simd cimport idx

cdef double ZERO = 0
cdef double ONE = 1
cdef double MINUS_ONE = -1


cdef inline double* address(double[::1] array) noexcept:
    return &array[0]


cdef object zeros(idx size):
    """One more than asked for, so that even an empty matrix has an address."""
    return np.zeros(size + 1)


cdef class Fronts:
    """One thread's view of a `SparsePlan`, and of the panels that it lays out."""

    cdef const idx[::1] edges, bounds, boundaries, offsets, in_parents, entries, firsts, places
    cdef const idx[:, ::1] children
    cdef const double[::1] panels
    cdef object checkpoint
    # The node in hand. `lead` and `rest_lead` are its sizes as BLAS takes them, at least 1.
    cdef int n_own, n_rest, size, lead, rest_lead
    cdef double* panel

    def __init__(self, plan, panels, checkpoint):
        tree = plan.tree
        self.edges = tree.edges
        self.bounds = tree.bounds
        self.boundaries = tree.boundaries
        self.children = tree.children
        self.offsets = tree.offsets
        self.in_parents = plan.in_parents
        self.entries = plan.entries
        self.firsts = plan.firsts
        self.places = plan.places
        self.panels = panels
        self.checkpoint = checkpoint

    cdef int visit(self, idx node) except -1:
        self.checkpoint()
        self.n_own = self.edges[node + 1] - self.edges[node]
        self.n_rest = self.bounds[node + 1] - self.bounds[node]
        self.size = self.n_own + self.n_rest
        self.lead = max(self.size, 1)
        self.rest_lead = max(self.n_rest, 1)
        self.panel = <double*> &self.panels[self.offsets[node]]

    cdef inline idx n_bounding(self, idx node) noexcept nogil:
        return self.bounds[node + 1] - self.bounds[node]

    cdef inline const idx* in_parent(self, idx node) noexcept nogil:
        return &self.in_parents[self.bounds[node]] if self.n_bounding(node) else NULL

    cdef void add_update(self, idx child, const double* update, double* own) noexcept nogil:
        """Add a child's update to the panel, and to the update of the node in hand."""
        cdef idx i, j, shift
        cdef idx n = self.n_bounding(child)
        cdef const idx* places = self.in_parent(child)
        cdef double* column
        for j in range(n):
            shift = self.n_own if places[j] >= self.n_own else 0
            column = (own if places[j] >= self.n_own else self.panel)
            column += (places[j] - shift) * (self.size - shift)
            for i in range(j, n):
                column[places[i] - shift] += update[j * n + i]

    def factorize(self, const double[::1] values):
        """Fill the panels from the pattern's values. Return False if those are not definite."""
        cdef idx node, i, child
        cdef int failed = 0
        cdef dict updates = {}
        cdef double* update
        cdef double* inherited
        for node in range(self.children.shape[0]):
            self.visit(node)
            updates[node] = zeros(<idx> self.n_rest * self.n_rest)
            update = address(updates[node])
            memset(self.panel, 0, <idx> self.size * self.n_own * sizeof(double))
            for i in range(self.firsts[node], self.firsts[node + 1]):
                self.panel[self.places[i]] = values[self.entries[i]]
            for i in range(2):
                child = self.children[node, i]
                if child >= 0:
                    inherited = address(updates[child])
                    with nogil:
                        self.add_update(child, inherited, update)
                    del updates[child]
            with nogil:
                dpotrf("L", &self.n_own, self.panel, &self.lead, &failed)
                dtrsm(
                    "R", "L", "T", "N", &self.n_rest, &self.n_own, &ONE, self.panel, &self.lead,
                    self.panel + self.n_own, &self.lead,
                )
                dsyrk(
                    "L", "N", &self.n_rest, &self.n_own, &MINUS_ONE, self.panel + self.n_own,
                    &self.lead, &ONE, update, &self.rest_lead,
                )
            if failed:
                return False
        return True

    cdef void invert_front(self, double* front, double* weights) noexcept nogil:
        """Complete a front of the inverse Z, whose boundary's part is there.

        With W = B L^-1, the block below is -Z W, and the corner is (L L')^-1 + W' Z W (Takahashi,
        Fagan and Chin, 1973).
        """
        cdef idx j
        cdef int failed
        cdef idx size = self.size
        cdef double* below = front + self.n_own
        for j in range(self.n_own):
            memcpy(front + j * size, self.panel + j * size, self.n_own * sizeof(double))
            memcpy(
                weights + j * self.n_rest, self.panel + j * size + self.n_own,
                self.n_rest * sizeof(double),
            )
        dtrtri("L", "N", &self.n_own, front, &self.lead, &failed)
        dtrmm(
            "R", "L", "N", "N", &self.n_rest, &self.n_own, &ONE, front, &self.lead, weights,
            &self.rest_lead,
        )
        dlauum("L", &self.n_own, front, &self.lead, &failed)
        dsymm(
            "L", "L", &self.n_rest, &self.n_own, &MINUS_ONE, below + self.n_own * size, &self.lead,
            weights, &self.rest_lead, &ZERO, below, &self.lead,
        )
        dgemm(
            "T", "N", &self.n_own, &self.n_own, &self.n_rest, &MINUS_ONE, weights, &self.rest_lead,
            below, &self.lead, &ONE, front, &self.lead,
        )

    cdef object handed_down(self, idx child, const double* front):
        """Return a child's front, with its boundary's part taken from the node in hand."""
        cdef idx i, j
        cdef idx n = self.n_bounding(child)
        cdef idx n_own = self.edges[child + 1] - self.edges[child]
        cdef idx size = n_own + n
        cdef const idx* places = self.in_parent(child)
        out = zeros(size * size)
        cdef double* own = address(out)
        with nogil:
            for j in range(n):
                for i in range(j, n):
                    own[(n_own + j) * size + n_own + i] = front[places[j] * self.size + places[i]]
        return out

    def invert(self, double[::1] out):
        """Write the inverse's values on the pattern."""
        cdef idx node, i
        cdef idx last = self.children.shape[0] - 1
        cdef double* front
        cdef double* weights
        self.visit(last)
        cdef dict waiting = {last: zeros(<idx> self.size * self.size)}
        for node in range(last, -1, -1):
            self.visit(node)
            held = waiting.pop(node), zeros(<idx> self.n_rest * self.n_own)
            front = address(held[0])
            weights = address(held[1])
            with nogil:
                self.invert_front(front, weights)
                for i in range(self.firsts[node], self.firsts[node + 1]):
                    out[self.entries[i]] = front[self.places[i]]
            for i in range(2):
                if self.children[node, i] >= 0:
                    child = self.children[node, i]
                    waiting[child] = self.handed_down(child, front)

    def substitute(self, double[:, ::1] rows, bint transposed):
        """Multiply rows, in the tree's order, by the factor's inverse or by its transpose."""
        cdef idx step, node, i, k
        cdef idx n_nodes = self.children.shape[0]
        cdef int width = rows.shape[1]
        cdef double* own
        cdef double* row
        buffer = zeros(np.diff(self.bounds).max() * width)
        cdef double* rest = address(buffer)
        for step in range(n_nodes if width else 0):
            node = n_nodes - 1 - step if transposed else step
            self.visit(node)
            if self.n_own == 0:
                continue
            own = &rows[self.edges[node], 0]
            with nogil:
                if transposed:
                    for i in range(self.n_rest):
                        row = &rows[self.boundaries[self.bounds[node] + i], 0]
                        memcpy(rest + i * width, row, width * sizeof(double))
                    dgemm(
                        "N", "N", &width, &self.n_own, &self.n_rest, &MINUS_ONE, rest, &width,
                        self.panel + self.n_own, &self.lead, &ONE, own, &width,
                    )
                    dtrsm(
                        "R", "L", "N", "N", &width, &self.n_own, &ONE, self.panel, &self.lead, own,
                        &width,
                    )
                    continue
                dtrsm(
                    "R", "L", "T", "N", &width, &self.n_own, &ONE, self.panel, &self.lead, own,
                    &width,
                )
                dgemm(
                    "N", "T", &width, &self.n_rest, &self.n_own, &ONE, own, &width,
                    self.panel + self.n_own, &self.lead, &ZERO, rest, &width,
                )
                for i in range(self.n_rest):
                    row = &rows[self.boundaries[self.bounds[node] + i], 0]
                    for k in range(width):
                        row[k] -= rest[i * width + k]

    def whiten(self, columns):
        """Multiply a sparse array, with rows in the tree's order, by the factor's inverse.

        A node carries only the columns that reach it. For each one that any do, this yields their
        numbers, and its own rows of the product, transposed.
        """
        cdef const idx[::1] starts = columns.indptr.astype(np.intp, copy=False)
        cdef const int[::1] numbers = columns.indices.astype(np.intc, copy=False)
        cdef const double[::1] values = columns.data
        cdef idx[::1] slots = np.full(columns.shape[1], -1, dtype=np.intp)
        cdef idx[::1] active = np.empty(columns.shape[1], dtype=np.intp)
        cdef const idx[::1] passed
        cdef const double[:, ::1] inherited
        cdef double[:, ::1] front
        cdef const idx* places
        cdef idx node, i, j, entry, child, skipped
        cdef int count
        cdef dict waiting = {}
        for node in range(self.children.shape[0]):
            below = [
                (child, *waiting.pop(child))
                for child in (self.children[node, 0], self.children[node, 1]) if child in waiting
            ]
            count = 0
            for entry in range(starts[self.edges[node]], starts[self.edges[node + 1]]):
                count = enlist(numbers[entry], count, slots, active)
            for _, passed, _ in below:
                for j in range(passed.shape[0]):
                    count = enlist(passed[j], count, slots, active)
            if count == 0:
                continue
            self.visit(node)
            held = np.zeros((count, self.lead))
            front = held
            for i in range(self.n_own):
                for entry in range(starts[self.edges[node] + i], starts[self.edges[node] + i + 1]):
                    front[slots[numbers[entry]], i] = values[entry]
            for child, passed, inherited in below:
                places = self.in_parent(child)
                skipped = self.edges[child + 1] - self.edges[child]
                with nogil:
                    for j in range(passed.shape[0]):
                        for i in range(self.n_bounding(child)):
                            front[slots[passed[j]], places[i]] += inherited[j, skipped + i]
            with nogil:
                dtrsm(
                    "L", "L", "N", "N", &self.n_own, &count, &ONE, self.panel, &self.lead,
                    &front[0, 0], &self.lead,
                )
                dgemm(
                    "N", "N", &self.n_rest, &count, &self.n_own, &MINUS_ONE,
                    self.panel + self.n_own, &self.lead, &front[0, 0], &self.lead, &ONE,
                    &front[0, 0] + self.n_own, &self.lead,
                )
                for j in range(count):
                    slots[active[j]] = -1
            reached = np.array(active[:count])
            if self.n_rest:
                waiting[node] = reached, held
            yield reached, held[:, :self.n_own]


cdef inline idx enlist(idx number, idx count, idx[::1] slots, idx[::1] active) noexcept:
    if slots[number] >= 0:
        return count
    slots[number] = count
    active[count] = number
    return count + 1
