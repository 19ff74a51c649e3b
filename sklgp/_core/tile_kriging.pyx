"""Predict many queries from each of some designs, and add up the weighted answers.

Tile t has the design `designs[t]`, padded at the end with -1. Its queries and their weights are
those from `edges[t]` up to `edges[t + 1]` of `members` and `weights`.
"""

from libc.math cimport sqrt
from libc.string cimport memset

from .block cimport Block
from .patch cimport Patch, count_rows
from .simd cimport PANEL, Workspace, idx, padded


cdef class Tile(Block):
    """A factorised design. Queries pass through it a panel at a time, side by side."""

    cdef const double[:, ::1] all_values
    cdef const double[:] all_noise
    cdef double* duals
    cdef double* covariances
    cdef double* priors
    cdef double* sums

    def __init__(self, Patch patch, values, noise):
        Block.__init__(self, patch, values.shape[1])
        self.all_values = values
        self.all_noise = noise
        self.duals = self.doubles(self.n_values * self.stride)
        self.covariances = self.doubles(patch.capacity * PANEL)
        self.priors = self.doubles(PANEL)
        self.sums = self.doubles(PANEL)

    cdef int condition(self, const idx* design, idx size) except -1 nogil:
        """Factorise a design, and solve for its values. Returns 0 for an invalid kernel."""
        cdef idx i, j
        cdef double* dual
        self.patch.load(design, size)
        for i in range(size):
            self.noise[i] = self.all_noise[design[i]]
            for j in range(self.n_values):
                self.values[i * self.n_values + j] = self.all_values[design[i], j]
        if not self.factorize(size, False):
            return 0
        for j in range(self.n_values):
            dual = self.duals + j * self.stride
            memset(dual, 0, self.stride * sizeof(double))
            self.loops.back_substitute(
                self.factor, self.stride, size, self.whitened(0) + j, self.stride, dual
            )
        return 1

    cdef int add(
        self, const idx* queries, const double* weights, idx n, double* means, double* variances
    ) except -1 nogil:
        cdef idx q, j
        cdef idx width = padded(n)
        self.patch.with_queries(queries, n, self.covariances, self.priors)
        for j in range(self.n_values):
            memset(self.sums, 0, PANEL * sizeof(double))
            self.loops.subtract_rows(
                self.sums, n, self.covariances, width, self.n_observed,
                self.duals + j * self.stride, 1, -1,
            )
            for q in range(n):
                means[queries[q] * self.n_values + j] += weights[q] * self.sums[q]
        if variances:
            self.loops.whiten_columns(
                self.factor, self.stride, self.n_observed, self.covariances, width, self.sums
            )
            for q in range(n):
                variances[queries[q]] += weights[q] * max(self.priors[q] - self.sums[q], 0)


def add_predictions(
    Patch patch,
    const idx[:, ::1] designs,
    const idx[::1] edges,
    const idx[::1] members,
    const double[::1] weights,
    const double[:, ::1] values,
    const double[:] noise,
    double[:, ::1] means,
    double[::1] variances,
    double[:, ::1] errors,
):
    """Add to `means` and, unless it is None, to `variances`. Returns False for an invalid kernel.

    Unless it is None, `errors[t, i]` gets the standardised error of the first value at the design's
    site i, given those before it.
    """
    cdef idx t, i, start, size
    cdef bint valid = True
    cdef bint wants_errors = errors is not None
    cdef double* out = &variances[0] if variances is not None else NULL
    cdef Tile tile = Tile(patch, values, noise)
    with nogil:
        for t in range(designs.shape[0]):
            size = count_rows(&designs[t, 0], designs.shape[1])
            valid = tile.condition(&designs[t, 0], size)
            if not valid:
                break
            for i in range(size * wants_errors):
                errors[t, i] = tile.whitened(i)[0]
            start = edges[t]
            while start < edges[t + 1]:
                size = min(<idx> PANEL, edges[t + 1] - start)
                tile.add(&members[start], &weights[start], size, &means[0, 0], out)
                start += size
    return valid


def add_surroundings(
    const double[:, :, ::1] places,
    const idx[:, ::1] designs,
    const idx[::1] edges,
    const idx[::1] members,
    const double[::1] weights,
    const double[:, ::1] queries,
    const double[:, :, ::1] amounts,
    double total_weight,
    double[::1] gaps,
    double[:, ::1] averages,
):
    """Add each query's distance to its design, and the averages of some amounts around it.

    `places` and `amounts` have shape (tiles, sites, any). A site at distance d weighs
    (1 - d^2 / r^2)^2, within the radius r at which the weights add up to `total_weight`.
    """
    cdef Workspace work = Workspace()
    cdef idx t, q, k, start, size, n, width
    cdef idx n_dims = queries.shape[1]
    cdef idx n_amounts = amounts.shape[2]
    cdef double* panel = work.doubles(n_dims * PANEL)
    cdef double* squares = work.doubles(designs.shape[1] * PANEL)
    cdef double* least = work.doubles(PANEL)
    cdef double* sums = work.doubles(PANEL)
    with nogil:
        for t in range(designs.shape[0]):
            size = count_rows(&designs[t, 0], designs.shape[1])
            start = edges[t]
            while start < edges[t + 1]:
                n = min(<idx> PANEL, edges[t + 1] - start)
                width = padded(n)
                for k in range(n_dims):
                    for q in range(width):
                        panel[k * PANEL + q] = queries[members[start + min(q, n - 1)], k]
                work.loops.cross_distances(
                    &places[t, 0, 0], n_dims, 1, n_dims, size, panel, width, squares
                )
                work.loops.weigh_nearby(
                    squares, size, width, min(total_weight, size / 2.0) * (n_amounts > 0), least
                )
                for q in range(n):
                    gaps[members[start + q]] += weights[start + q] * sqrt(least[q])
                for k in range(n_amounts):
                    memset(sums, 0, PANEL * sizeof(double))
                    work.loops.subtract_rows(
                        sums, n, squares, width, size, &amounts[t, 0, k], n_amounts, -1
                    )
                    for q in range(n):
                        averages[members[start + q], k] += weights[start + q] * sums[q]
                start += n
