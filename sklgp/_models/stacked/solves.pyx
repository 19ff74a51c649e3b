"""The algebra of small parts: scoring them under many candidates, and kriging from them."""

from libc.string cimport memcpy, memset

from sklgp._core.block cimport Block
from sklgp._core.patch cimport Patch, noise_floor
from sklgp._core.simd cimport MAX_LANES, idx

cdef enum:
    # The columns of the inverse factor that are found at once: eight vectors, as
    # `subtract_rows` keeps that many sums in registers.
    WIDTH = 8 * MAX_LANES

# A patch needs this much spare capacity, because `dot` reads past the end of a row.
SPARE_CAPACITY = MAX_LANES


cdef class PartSolver(Block):
    """Buffers for many parts. A part is a run of the points that its patches hold."""

    cdef idx size
    cdef idx* rows
    cdef double* column
    cdef double* panel

    def __init__(self, Patch patch, idx n_values):
        Block.__init__(self, patch, n_values)
        self.rows = self.indices(patch.capacity)
        self.column = self.doubles(patch.capacity)
        self.panel = self.doubles(patch.capacity * WIDTH)

    def run(
        self,
        Patch patch,
        idx first,
        const double[:, ::1] values,
        const double[:, ::1] noises,
        double[:, :, ::1] whitened,
        double[:, :, ::1] solved,
        double[:, ::1] diagonals,
    ):
        """For each noise, with R'R = K + noise, write R^-T values and (R'R)^-1 values.

        `diagonals` gets the end of the inverse's diagonal. Returns False for an invalid kernel.
        """
        cdef idx i, j, c
        cdef idx n = values.shape[0]
        cdef bint valid = True
        self.patch = patch
        self.size = n
        memcpy(self.values, &values[0, 0], n * self.n_values * sizeof(double))
        memset(self.column + n, 0, MAX_LANES * sizeof(double))
        for i in range(n):
            self.rows[i] = first + i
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
                        whitened[j, i, c] = self.whitened(i)[c]
                        solved[j, i, c] = self.column[i]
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
        cdef idx i, start
        cdef idx stop = self.size
        cdef double* row
        cdef const double* diagonal
        memset(out, 0, (self.size - first) * sizeof(double))
        while stop > first:
            start = max(stop - WIDTH, first)
            for i in range(stop - 1, first - 1, -1):
                row = self.panel + i * WIDTH
                diagonal = self.factor + i * self.stride + i
                memset(row, 0, WIDTH * sizeof(double))
                if i >= start:
                    row[i - start] = 1
                self.loops.subtract_rows(
                    row, stop - start, row + WIDTH, WIDTH, stop - 1 - i, diagonal + 1, 1,
                    1 / diagonal[0],
                )
                out[i - first] += self.loops.dot(row, row, stop - start)
            stop = start


def krige_runs(
    Patch patch,
    const idx[:, ::1] runs,
    const double[:, ::1] terms,
    const double[::1] noise,
    const double[:, ::1] duals,
    double[:, ::1] mean,
    double[::1] variance,
    double[:, ::1] kriged,
    double[:, ::1] products,
):
    """Predict runs of queries from runs of points. Returns False for an invalid kernel.

    A row of `runs` holds the first point and their number, the first query and their number, and
    the first rows in `duals` and in the outputs, which start at zero. `products` gets the first
    row of X' K^-1 X beside each query. If `variance` is empty, only the means are found.
    """
    cdef idx run, i, j, c, n_points, n_queries, first_point, first_query, first_dual, first_out
    cdef idx width = terms.shape[1]
    cdef bint valid = True
    cdef bint with_variance = variance.shape[0] > 0
    cdef Block block = Block(patch, width)
    cdef idx* rows = block.indices(patch.capacity)
    cdef double* cross = block.doubles(patch.capacity)
    cdef const double* row
    with nogil:
        for run in range(runs.shape[0]):
            first_point = runs[run, 0]
            n_points = runs[run, 1]
            first_query = runs[run, 2]
            n_queries = runs[run, 3]
            first_dual = runs[run, 4]
            first_out = runs[run, 5]
            for i in range(n_points):
                rows[i] = first_point + i
            for j in range(n_queries):
                rows[n_points + j] = patch.n_points + first_query + j
            patch.load(rows, n_points + n_queries)
            for j in range(n_queries):
                patch.column(n_points + j, cross)
                for c in range(duals.shape[1]):
                    for i in range(n_points):
                        mean[first_out + j, c] += cross[i] * duals[first_dual + i, c]
            if not with_variance:
                continue
            memcpy(block.noise, &noise[first_point], n_points * sizeof(double))
            memcpy(block.values, &terms[first_point, 0], n_points * width * sizeof(double))
            valid = block.factorize(n_points, False)
            if not valid:
                break
            for i in range(n_points):
                row = block.factor + i * block.stride + n_points
                for j in range(n_queries):
                    variance[first_out + j] += row[j] * row[j]
                    for c in range(width):
                        kriged[first_out + j, c] += row[j] * row[n_queries + c]
                        products[first_out + j, c] += row[n_queries] * row[n_queries + c]
            for j in range(n_queries):
                variance[first_out + j] = max(1 - variance[first_out + j], 0) + noise_floor(1)
    return valid
