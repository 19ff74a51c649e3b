"""A tessellation under edit: which cell each row is in, and what each region holds."""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from sklgp._core.simd cimport Workspace, idx, padded


cdef class Cells(Workspace):
    """Centres with their regions' `labels`. Each row has an owner, at a squared distance."""

    def __init__(self, const double[:, ::1] places, idx capacity):
        cdef idx i, k
        self.n_rows = places.shape[0]
        self.n_dims = places.shape[1]
        self.stride = padded(self.n_rows)
        self.places = self.doubles(self.n_dims * self.stride)
        self.sites = self.doubles(capacity * self.n_dims)
        self.labels = self.indices(capacity)
        self.owners = self.indices(self.n_rows)
        self.squares = self.doubles(self.n_rows)
        self.measured = self.doubles(self.stride)
        for i in range(self.n_rows):
            for k in range(self.n_dims):
                self.places[k * self.stride + i] = places[i, k]

    def load(self, const double[:, ::1] sites, const idx[::1] labels):
        """Take centres and their regions. `assign` must follow."""
        self.n_cells = len(labels)
        memcpy(self.sites, &sites[0, 0], self.n_cells * self.n_dims * sizeof(double))
        memcpy(self.labels, &labels[0], self.n_cells * sizeof(idx))

    def label_rows(self, idx[::1] out):
        """Write each row's region."""
        cdef idx i, cell
        with nogil:
            for i in range(self.n_rows):
                self.squares[i] = INFINITY
            for cell in range(self.n_cells):
                self.claim(cell)
            for i in range(self.n_rows):
                out[i] = self.labels[self.owners[i]]

    cdef double* site(self, idx cell) noexcept nogil:
        return self.sites + cell * self.n_dims

    cdef void copy(self, Cells other) noexcept nogil:
        self.n_rows = other.n_rows
        self.n_cells = other.n_cells
        memcpy(self.sites, other.sites, self.n_cells * self.n_dims * sizeof(double))
        memcpy(self.labels, other.labels, self.n_cells * sizeof(idx))
        memcpy(self.owners, other.owners, self.n_rows * sizeof(idx))
        memcpy(self.squares, other.squares, self.n_rows * sizeof(double))

    cdef void measure(self, const double* point, idx step) noexcept nogil:
        """Fill `measured` with the squared distances to a point whose entries are a step apart."""
        self.loops.point_distances(
            self.places, self.stride, self.n_dims, self.n_rows, point, step, self.measured
        )

    cdef idx nearest(self, const double* point, idx step, double* square) noexcept nogil:
        """Return the cell of a point, and write its squared distance."""
        cdef idx cell, k
        cdef idx best = 0
        cdef double total
        cdef double least = INFINITY
        for cell in range(self.n_cells):
            total = 0
            for k in range(self.n_dims):
                total += (self.sites[cell * self.n_dims + k] - point[k * step]) ** 2
            best = cell if total < least else best
            least = min(total, least)
        square[0] = least
        return best

    cdef void assign(self, idx cell) noexcept nogil:
        """Find the nearest centre of each row of a cell or, for -1, of every row."""
        cdef idx i
        for i in range(self.n_rows):
            if cell < 0 or self.owners[i] == cell:
                self.owners[i] = self.nearest(self.places + i, self.stride, self.squares + i)

    cdef void claim(self, idx cell) noexcept nogil:
        """Give a cell the rows that are nearer to it than to their owner."""
        cdef idx i
        self.measure(self.site(cell), 1)
        for i in range(self.n_rows):
            self.owners[i] = cell if self.measured[i] < self.squares[i] else self.owners[i]
            self.squares[i] = min(self.measured[i], self.squares[i])

    cdef void remove(self, idx cell) noexcept nogil:
        """Put the last cell in the place of this one, and give this one's rows away."""
        cdef idx i
        self.n_cells -= 1
        if cell < self.n_cells:
            memcpy(self.site(cell), self.site(self.n_cells), self.n_dims * sizeof(double))
            self.labels[cell] = self.labels[self.n_cells]
        for i in range(self.n_rows):
            if self.owners[i] == cell:
                self.owners[i] = self.nearest(self.places + i, self.stride, self.squares + i)
            elif self.owners[i] == self.n_cells:
                self.owners[i] = cell

    cdef idx size_of(self, idx region) noexcept nogil:
        """Return how many cells a region has."""
        cdef idx cell
        cdef idx size = 0
        for cell in range(self.n_cells):
            size += self.labels[cell] == region
        return size


cdef class Division(Workspace):
    """The regions, each in a slot that keeps its number. A slot with no rows is free."""

    def __init__(self, idx n_rows, idx capacity, idx theta_size, idx fit_size):
        self.capacity = capacity
        self.theta_size = theta_size
        self.fit_size = fit_size
        self.counts = self.indices(capacity)
        self.starts = self.indices(capacity)
        self.rows = self.indices(n_rows)
        self.is_changed = <char*> self.doubles(capacity)
        self.thetas = self.doubles(capacity * theta_size)
        self.fits = self.doubles(capacity * fit_size)
        self.evidences = self.doubles(capacity)

    cdef double* theta(self, idx region) noexcept nogil:
        return self.thetas + region * self.theta_size

    cdef double* fit(self, idx region) noexcept nogil:
        return self.fits + region * self.fit_size

    cdef void copy(self, Division other) noexcept nogil:
        """Take all but the lists of rows, which are left for `sort`."""
        self.n_slots = other.n_slots
        memcpy(self.counts, other.counts, self.n_slots * sizeof(idx))
        memcpy(self.thetas, other.thetas, self.n_slots * self.theta_size * sizeof(double))
        memcpy(self.fits, other.fits, self.n_slots * self.fit_size * sizeof(double))
        memcpy(self.evidences, other.evidences, self.n_slots * sizeof(double))

    cdef idx open_region(self) noexcept nogil:
        """Return a free slot, or -1 if there is none."""
        cdef idx region = 0
        while region < self.n_slots and self.counts[region]:
            region += 1
        if region == self.capacity:
            return -1
        self.n_slots = max(self.n_slots, region + 1)
        return region

    cdef void count(self, Cells cells) noexcept nogil:
        cdef idx i
        memset(self.counts, 0, self.n_slots * sizeof(idx))
        for i in range(cells.n_rows):
            self.counts[cells.labels[cells.owners[i]]] += 1

    cdef void sort(self, Cells cells) noexcept nogil:
        """List each region's rows in ascending order, once they are counted."""
        cdef idx i, region
        cdef idx stop = 0
        for region in range(self.n_slots):
            stop += self.counts[region]
            self.starts[region] = stop
        for i in range(cells.n_rows - 1, -1, -1):
            region = cells.labels[cells.owners[i]]
            self.starts[region] -= 1
            self.rows[self.starts[region]] = i
