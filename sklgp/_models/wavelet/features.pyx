"""Tensor products of wavelets at arbitrary points.

Along an axis, place 2 l holds the scaling function at translation l, and place 2 l + 1 the
wavelet. A point thus meets one window of consecutive places per axis and level. A level's
features form an array of shape (terms, places along each axis).
"""

import numpy as np

from libc.string cimport memset

from sklgp._core.simd cimport MAX_LANES, Workspace, idx

# Fewer axes are padded in front with ones that have a single place.
cdef enum:
    AXES = 3


cdef struct Window:
    # Entry k is at place start + k. Those from `low` up to `high` are among the level's places.
    double* values
    idx start, width, n_places, low, high


cdef class Features(Workspace):
    """Row r of `table` is the window at r / (rows - 1) of the way through a cell."""

    cdef const double[:, ::1] table
    cdef const double[::1] origin
    cdef const idx[:, ::1] firsts, shapes
    cdef const idx[::1] offsets
    cdef idx n_terms, n_axes, width
    cdef Window[AXES] windows
    cdef double* sums

    def __init__(self, table, origin, firsts, shapes, offsets, idx n_terms):
        cdef idx axis
        self.table = table
        self.origin = origin
        self.offsets = offsets
        self.firsts = firsts
        self.shapes = shapes
        self.n_terms = n_terms
        self.n_axes = len(origin)
        self.width = table.shape[1]
        self.sums = self.doubles(self.width)
        for axis in range(AXES):
            self.windows[axis] = Window(self.doubles(self.width), 0, 1, 1, 0, 1)
            self.windows[axis].values[0] = 1

    cdef inline idx look_up(self, double x, idx level, idx axis, double* out) noexcept nogil:
        """Write a coordinate's window, and return its first place."""
        cdef double in_cells = (x - self.origin[axis]) * (2 << level)
        # The floor, without a call to the C library.
        cdef idx cell = <idx> in_cells - (<idx> in_cells > in_cells)
        cdef double position = (in_cells - cell) * (self.table.shape[0] - 1)
        cdef idx k
        cdef idx row = min(<idx> position, self.table.shape[0] - 2)
        cdef idx width = self.width
        cdef const double* below = &self.table[row, 0]
        # Haar's functions are steps.
        cdef double share = position - row if width > 2 else 0
        for k in range(width):
            out[k] = below[k] + share * (below[width + k] - below[k])
        return 2 * (cell + 1 - self.firsts[level, axis]) - width

    cdef idx locate(self, const double* point, idx level, idx term, bint squared) noexcept nogil:
        """Set the windows of a point, and return where the term's features start."""
        cdef idx axis, k
        cdef idx size = 1
        cdef Window* window
        for axis in range(self.n_axes):
            window = &self.windows[AXES - self.n_axes + axis]
            window.start = self.look_up(
                point[term * self.n_axes + axis], level, axis, window.values
            )
            window.width = self.width
            window.n_places = self.shapes[level, axis]
            window.low = max(0, -window.start)
            window.high = min(self.width, window.n_places - window.start)
            size *= window.n_places
            if squared:
                for k in range(self.width):
                    window.values[k] *= window.values[k]
        return self.offsets[level] + term * size

    cdef inline idx row_start(self, idx i, idx j) noexcept nogil:
        cdef Window* w = self.windows
        return ((w[0].start + i) * w[1].n_places + w[1].start + j) * w[2].n_places + w[2].start

    cdef inline bint fits_vectors(self, idx room) noexcept nogil:
        """Say whether whole vectors may cover the last window, with this many values in all."""
        cdef Window* w = self.windows
        return (
            w[2].low == 0
            and w[2].high == self.width
            and self.row_start(w[0].high - 1, w[1].high - 1) + self.width + MAX_LANES <= room
        )

    cdef void scatter(self, double weight, double* out, idx room) noexcept nogil:
        cdef Window* w = self.windows
        cdef idx i, j, k
        cdef bint fits_vectors = self.fits_vectors(room)
        cdef double scale
        cdef double* row
        for i in range(w[0].low, w[0].high):
            for j in range(w[1].low, w[1].high):
                scale = weight * w[0].values[i] * w[1].values[j]
                row = out + self.row_start(i, j)
                if fits_vectors:
                    # The window is padded with zeros, so the places after it stay as they are.
                    self.loops.scale_into(w[2].values, self.width, scale, True, row)
                else:
                    for k in range(w[2].low, w[2].high):
                        row[k] += scale * w[2].values[k]

    def add_energies(
        self, const double[:, ::1] points, const double[::1] weights, double[:, ::1] out
    ):
        """Add each feature's sum of squares over the points to out[0], and weighted to out[1]."""
        cdef idx p, level, term, base
        with nogil:
            for level in range(self.shapes.shape[0]):
                for p in range(points.shape[0]):
                    for term in range(self.n_terms):
                        base = self.locate(&points[p, 0], level, term, True)
                        self.scatter(1, &out[0, base], out.shape[1] - base)
                        self.scatter(weights[p], &out[1, base], out.shape[1] - base)

    cdef double contract(self, const double* values, idx room) noexcept nogil:
        cdef Window* w = self.windows
        cdef idx i, j, k
        cdef idx n_rows = w[1].high - w[1].low
        cdef double total = 0
        cdef const double* row
        if n_rows > 0 and self.fits_vectors(room):
            for i in range(w[0].low, w[0].high):
                memset(self.sums, 0, (self.width + MAX_LANES) * sizeof(double))
                self.loops.subtract_rows(
                    self.sums, self.width, values + self.row_start(i, w[1].low), w[2].n_places,
                    n_rows, w[1].values + w[1].low, 1, -w[0].values[i],
                )
                total += self.loops.dot(self.sums, w[2].values, self.width)
            return total
        for i in range(w[0].low, w[0].high):
            for j in range(w[1].low, w[1].high):
                row = values + self.row_start(i, j)
                for k in range(w[2].low, w[2].high):
                    total += w[0].values[i] * w[1].values[j] * w[2].values[k] * row[k]
        return total

    def combine(
        self, const double[:, ::1] points, const double[::1] values, bint squared,
        double[:, ::1] out,
    ):
        """Add to out[level, point] the sum of `values` times the features, or their squares."""
        cdef idx p, level, term, base
        with nogil:
            for level in range(self.shapes.shape[0]):
                for p in range(points.shape[0]):
                    for term in range(self.n_terms):
                        base = self.locate(&points[p, 0], level, term, squared)
                        out[level, p] += self.contract(&values[base], values.shape[0] - base)

    cdef inline idx nearest(self, idx axis, idx k) noexcept nogil:
        """Return the nearest place of the same kind that the level has."""
        cdef Window* window = &self.windows[axis]
        if window.low <= k < window.high:
            return window.start + k
        return k % 2 + (0 if k < window.low else window.n_places - 2)

    cdef double contract_missing(self, const double* values) noexcept nogil:
        cdef Window* w = self.windows
        cdef idx i, j, k, row
        cdef bint is_inside
        cdef double scale
        cdef double total = 0
        for i in range(w[0].width):
            for j in range(w[1].width):
                is_inside = w[0].low <= i < w[0].high and w[1].low <= j < w[1].high
                row = (self.nearest(0, i) * w[1].n_places + self.nearest(1, j)) * w[2].n_places
                scale = w[0].values[i] * w[1].values[j]
                for k in range(w[2].width):
                    if not (is_inside and w[2].low <= k < w[2].high):
                        total += scale * w[2].values[k] * values[row + self.nearest(2, k)]
        return total

    def combine_missing(
        self, const double[:, ::1] points, const double[::1] values, double[::1] out
    ):
        """Add the squares of the features beyond the box, each times its nearest one's value."""
        cdef idx p, level, term, base
        with nogil:
            for level in range(self.shapes.shape[0]):
                for p in range(points.shape[0]):
                    for term in range(self.n_terms):
                        base = self.locate(&points[p, 0], level, term, True)
                        out[p] += self.contract_missing(&values[base])

    def fill(
        self, const double[:, ::1] points, const double[::1] scales, const idx[:, ::1] places,
        idx[::1] active, double[:, ::1] block,
    ):
        """Write a row of `block` for each listed feature that reaches a point, and count them.

        A row of `places` is a level, a term and a place on each axis; they are sorted. `active`
        gets the rows that were used. Each point's values are multiplied by its scale.
        """
        cdef idx n = points.shape[0]
        cdef idx n_axes = self.n_axes
        cdef idx width = self.width
        # Each window ends in a zero, which stands for every place outside it.
        cdef double[:, :, ::1] windows = np.zeros((n_axes, n, width + 1))
        cdef idx[:, ::1] starts = np.empty((n_axes, n), dtype=np.intp)
        cdef double[:, ::1] partial = np.empty((n_axes, n))
        cdef idx[AXES] lowest, highest, cached_place
        cdef idx feature, p, axis, place, first_changed
        cdef idx level = -1
        cdef idx term = -1
        cdef idx count = 0
        cdef size_t k
        cdef bint reaches
        cdef const double* source
        cdef const double* window
        cdef const idx* start
        cdef double* target
        with nogil:
            for feature in range(places.shape[0]):
                if places[feature, 0] != level or places[feature, 1] != term:
                    level = places[feature, 0]
                    term = places[feature, 1]
                    for axis in range(n_axes):
                        for p in range(n):
                            place = self.look_up(
                                points[p, term * n_axes + axis], level, axis, &windows[axis, p, 0]
                            )
                            starts[axis, p] = place
                            lowest[axis] = min(lowest[axis], place) if p else place
                            highest[axis] = max(highest[axis], place) if p else place
                        cached_place[axis] = -1
                reaches = True
                for axis in range(n_axes):
                    reaches &= lowest[axis] <= places[feature, 2 + axis] < highest[axis] + width
                if not reaches:
                    continue
                # Consecutive features share their leading factors.
                first_changed = 0
                while (
                    first_changed < n_axes - 1
                    and cached_place[first_changed] == places[feature, 2 + first_changed]
                ):
                    first_changed += 1
                for axis in range(first_changed, n_axes):
                    place = places[feature, 2 + axis]
                    cached_place[axis] = place
                    source = &scales[0]
                    if axis:
                        source = &partial[axis - 1, 0]
                    target = &partial[axis, 0] if axis < n_axes - 1 else &block[count, 0]
                    window = &windows[axis, 0, 0]
                    start = &starts[axis, 0]
                    for p in range(n):
                        # Unsigned, a place before the window is also beyond its end.
                        k = min(<size_t> (place - start[p]), <size_t> width)
                        target[p] = source[p] * window[p * (width + 1) + k]
                for p in range(n):
                    if block[count, p] != 0:
                        active[count] = feature
                        count += 1
                        break
        return count


def add_submatrix(double[:, ::1] matrix, const idx[::1] rows, const double[:, ::1] part):
    """Add the lower triangle of `part` at these rows and columns, which are sorted."""
    cdef idx i, j
    cdef double* row
    with nogil:
        for i in range(rows.shape[0]):
            row = &matrix[rows[i], 0]
            for j in range(i + 1):
                row[rows[j]] += part[i, j]


def take_submatrix(const double[:, ::1] matrix, const idx[::1] rows, double[:, ::1] part):
    """Copy these rows and columns into `part`."""
    cdef idx i, j
    cdef const double* row
    with nogil:
        for i in range(rows.shape[0]):
            row = &matrix[rows[i], 0]
            for j in range(rows.shape[0]):
                part[i, j] = row[rows[j]]
