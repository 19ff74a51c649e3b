"""The algebra that scores one small part under many candidates, with no full inverse."""

from libc.string cimport memcpy, memset

from .._core.block cimport Block
from .._core.patch cimport Patch
from .._core.simd cimport MAX_LANES, idx

cdef enum:
    # The columns of the inverse factor that are found at once.
    WIDTH = 8 * MAX_LANES

# A patch needs this much spare capacity, because `dot` reads past the end of a row.
SPARE_CAPACITY = MAX_LANES


cdef class PartSolver(Block):
    """Holds the buffers for one part's `values`. Its patches hold just that part's points."""

    cdef idx size
    cdef idx* rows
    cdef double* column
    cdef double* panel

    def __init__(self, Patch patch, const double[:, ::1] values):
        cdef idx i
        Block.__init__(self, patch, values.shape[1])
        self.size = values.shape[0]
        memcpy(self.values, &values[0, 0], self.size * self.n_values * sizeof(double))
        self.rows, self.column = self.indices(self.size), self.doubles(patch.capacity)
        self.panel = self.doubles(self.size * WIDTH)
        for i in range(self.size):
            self.rows[i] = i

    def run(
        self,
        Patch patch,
        const double[:, ::1] noises,
        double[:, :, ::1] whitened,
        double[:, :, ::1] solved,
        double[:, ::1] diagonals,
    ):
        """For each noise, with R'R = K + noise, write R^-T values and (R'R)^-1 values.

        `diagonals` gets the end of the inverse's diagonal. Returns False for an invalid kernel.
        """
        cdef idx i, j, c, n = self.size
        cdef bint valid = True
        self.patch = patch
        with nogil:
            patch.load(self.rows, n)
            for j in range(noises.shape[0]):
                memcpy(self.noise, &noises[j, 0], n * sizeof(double))
                valid = self.factorize(n, False)
                if not valid:
                    break
                for c in range(self.n_values):
                    self.solve_column(c)
                    for i in range(n):
                        whitened[j, i, c], solved[j, i, c] = self.whitened(i)[c], self.column[i]
                self.inverse_diagonal(n - diagonals.shape[1], &diagonals[j, 0])
        return valid

    cdef void solve_column(self, idx c) noexcept nogil:
        cdef idx i
        cdef double known
        cdef const double* diagonal
        for i in range(self.size - 1, -1, -1):
            diagonal = self.factor + i * self.stride + i
            known = self.loops.dot(diagonal + 1, self.column + i + 1, self.size - 1 - i)
            self.column[i] = (self.whitened(i)[c] - known) / diagonal[0]

    cdef void inverse_diagonal(self, idx first, double* out) noexcept nogil:
        """Sum the squares in the rows of R^-1 from `first` on, which need only R's last block."""
        cdef idx i, start, stop = self.size
        cdef double* row
        cdef const double* diagonal
        memset(out, 0, (self.size - first) * sizeof(double))
        while stop > first:
            start = max(stop - WIDTH, first)
            for i in range(stop - 1, first - 1, -1):
                row, diagonal = self.panel + i * WIDTH, self.factor + i * self.stride + i
                memset(row, 0, WIDTH * sizeof(double))
                if i >= start:
                    row[i - start] = 1
                self.loops.subtract_rows(
                    row, stop - start, row + WIDTH, WIDTH, stop - 1 - i, diagonal + 1, 1,
                    1 / diagonal[0],
                )
                out[i - first] += self.loops.dot(row, row, stop - start)
            stop = start
