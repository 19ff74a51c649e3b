"""Sparse Cholesky factorisation by the frontal method (Irons, 1970), and quadratic forms.

Variables are eliminated in their order, a panel at a time. The *front* is a dense matrix over
those that an eliminated one has touched and that are not yet eliminated themselves. If the order
sweeps across a map, the front is a strip of it.
"""

import numpy as np

from libc.math cimport INFINITY, log
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memset

from .lapack cimport dsyrk
from .selection cimport sort_keys
from .simd cimport Workspace, idx, row_stride

cdef enum:
    # A wider panel spends less on copying the front, and more on a front that is wider too.
    PANEL_SIZE = 40


cdef class Frontal(Workspace):
    """Takes the upper triangle of a symmetric matrix, as a sparse array in rows.

    The last variable is never eliminated. If it is a target, `remainder` is its squared error.
    """

    def __init__(self, upper):
        self.starts = upper.indptr.astype(np.intp, copy=False)
        self.columns = upper.indices.astype(np.intc, copy=False)
        self.entries = upper.data
        self.size = upper.shape[0]
        self.places = self.indices(self.size)
        self.members = self.indices(self.size)
        self.earlier = self.indices(self.size)

    cdef idx gather(
        self, const double* added, const idx* pivots, idx n_pivots, idx n_held
    ) noexcept nogil:
        """List the next front in order: what the last one holds, and what the pivots touch.

        A member's entry of `places` is 1 more than its place, and any other variable's is 0.
        """
        cdef idx i, entry, column
        cdef idx n_members = n_held
        memcpy(self.members, self.earlier, n_held * sizeof(idx))
        for i in range(n_pivots):
            for entry in range(self.starts[pivots[i]], self.starts[pivots[i] + 1]):
                column = self.columns[entry]
                if added[column] < INFINITY and not self.places[column]:
                    self.places[column] = 1
                    self.members[n_members] = column
                    n_members += 1
        sort_keys(<uint64_t*> self.members, n_members)
        for i in range(n_members):
            self.places[self.members[i]] = i + 1
        return n_members

    cdef int make_room(self, idx n_members) except -1 nogil:
        cdef double* held = self.update
        cdef idx before = self.room
        cdef idx needed = n_members * row_stride(n_members)
        if needed > self.room:
            self.room = 2 * needed
            with gil:
                self.front = self.doubles(self.room)
                self.update = self.doubles(self.room)
            if before:
                memcpy(self.update, held, before * sizeof(double))

    cdef int eliminate(self, const double* added, void* panels) except -1 nogil:
        """Factorise with this added to the diagonal, and return whether that was definite.

        Variables that get infinity are left out. Unless `panels` is NULL, it is a list that gets
        each panel's members and its rows of the upper factor.
        """
        cdef idx[PANEL_SIZE] pivots
        cdef idx i, j, entry, n_pivots, n_members
        cdef idx variable = 0
        cdef idx last = self.size - 1
        cdef idx n_held = 1
        cdef idx offset = 0
        cdef idx held_stride = 0
        cdef int n_rest, rank, stride
        cdef double minus = -1
        cdef double plus = 1
        cdef double* row
        cdef const double* held
        memset(self.places, 0, self.size * sizeof(idx))
        self.make_room(1)
        self.earlier[0] = last
        self.places[last] = 1
        self.update[0] = self.entries[self.starts[last]]
        self.log_determinant = 0
        self.n_operations = self.size
        while True:
            n_pivots = 0
            while variable < last and n_pivots < PANEL_SIZE:
                pivots[n_pivots] = variable
                n_pivots += added[variable] < INFINITY
                variable += 1
            if n_pivots == 0:
                self.remainder = self.update[offset]
                return 1
            n_members = self.gather(added, pivots, n_pivots, n_held)
            self.make_room(n_members)
            stride = row_stride(n_members)
            memset(self.front, 0, n_members * stride * sizeof(double))
            for i in range(n_held):
                self.earlier[i] = self.places[self.earlier[i]] - 1
            for i in range(n_held):
                row = self.front + self.earlier[i] * stride
                held = self.update + offset + i * held_stride
                for j in range(i, n_held):
                    row[self.earlier[j]] = held[j]
            for i in range(n_pivots):
                row = self.front + i * stride
                row[i] += added[pivots[i]]
                for entry in range(self.starts[pivots[i]], self.starts[pivots[i] + 1]):
                    if self.places[self.columns[entry]]:
                        row[self.places[self.columns[entry]] - 1] += self.entries[entry]
            if not self.loops.cholesky(self.front, stride, n_pivots, n_members):
                return 0
            for i in range(n_pivots):
                self.log_determinant += 2 * log(self.front[i * (stride + 1)])
            if panels != NULL:
                with gil:
                    rows = np.asarray(<double[:n_pivots, :stride]> self.front)[:, :n_members]
                    members = np.array(<idx[:n_members]> self.members)
                    (<list> panels).append((members, np.triu(rows)))
            n_held = n_rest = n_members - n_pivots
            rank = n_pivots
            offset = n_pivots * (stride + 1)
            held_stride = stride
            dsyrk(
                "L", "N", &n_rest, &rank, &minus, self.front + n_pivots, &stride, &plus,
                self.front + offset, &stride,
            )
            self.n_operations += n_members * (n_members * (n_pivots / 40.0 + 0.5) + 3 * n_pivots)
            memcpy(self.earlier, self.members + n_pivots, n_held * sizeof(idx))
            self.front, self.update = self.update, self.front

    def panels(self, const double[::1] added):
        """Return the panels of `eliminate`, or None if the matrix is not definite."""
        cdef list found = []
        cdef int is_definite
        with nogil:
            is_definite = self.eliminate(&added[0], <void*> found)
        return found if is_definite else None


cdef class QuadraticForms(Workspace):
    """Takes a symmetric matrix as `Frontal` does, and serves one thread."""

    cdef const idx[::1] starts
    cdef const int[::1] columns
    cdef const double[::1] entries

    def __init__(self, upper):
        self.starts = upper.indptr.astype(np.intp, copy=False)
        self.columns = upper.indices.astype(np.intc, copy=False)
        self.entries = upper.data

    def of(self, const idx[:, ::1] variables, const double[:, ::1] values):
        """Return v' M v for each row's sparse vector v. A negative variable is left out.

        It is fastest if rows with the same variables come together.
        """
        cdef idx row, i, variable, entry, place
        cdef idx n_used = 0
        cdef idx width = variables.shape[1]
        cdef idx stride = row_stride(width)
        cdef idx* places = self.indices(self.starts.shape[0])
        cdef idx* used = self.indices(width)
        cdef double* block = self.doubles(width * stride)
        cdef double* vector = self.doubles(stride)
        cdef double* product = self.doubles(stride)
        cdef double[::1] out = np.zeros(len(variables))
        cdef const idx* own
        with nogil:
            for row in range(variables.shape[0] if width else 0):
                own = &variables[row, 0]
                if row == 0 or memcmp(own, own - width, width * sizeof(idx)):
                    n_used = 0
                    for i in range(width):
                        if own[i] >= 0 and self.starts[own[i] + 1] > self.starts[own[i]]:
                            used[n_used] = i
                            n_used += 1
                            places[own[i]] = n_used
                    memset(block, 0, n_used * stride * sizeof(double))
                    for i in range(n_used):
                        variable = own[used[i]]
                        for entry in range(self.starts[variable], self.starts[variable + 1]):
                            place = places[self.columns[entry]] - 1
                            if place >= 0:
                                block[i * stride + place] = self.entries[entry] * (1 + (place != i))
                    for i in range(n_used):
                        places[own[used[i]]] = 0
                for i in range(n_used):
                    vector[i] = values[row, used[i]]
                memset(product, 0, stride * sizeof(double))
                self.loops.subtract_rows(product, n_used, block, stride, n_used, vector, 1, -1)
                for i in range(n_used):
                    out[row] += vector[i] * product[i]
        return np.asarray(out)
