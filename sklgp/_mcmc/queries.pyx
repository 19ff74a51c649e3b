"""Predict from every region of every draw in one loop, given their factorisations."""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memset

from sklgp._core.patch cimport describe
from sklgp._core.simd cimport PANEL, Correlation, Workspace, idx, padded


cdef class RegionTable(Workspace):
    """Reads the arrays of a `PackedRegions`. It can serve several threads at once."""

    cdef const idx[::1] sizes, starts, first_regions
    cdef const double[::1] numbers
    cdef const double[:, ::1] factors, scalars
    cdef const double[:, :, ::1] trends
    cdef bint single_index
    cdef idx largest, most_regions
    cdef Correlation* forms

    def __init__(self, packed):
        cdef idx region
        self.sizes = packed.sizes
        self.starts = packed.starts
        self.first_regions = packed.first_regions
        self.numbers = packed.numbers
        self.factors = packed.factors
        self.scalars = packed.scalars
        self.trends = packed.trends
        self.single_index = packed.single_index
        self.largest = max(packed.sizes.max(), 0)
        self.most_regions = np.diff(packed.first_regions).max()
        self.forms = <Correlation*> self.doubles(len(packed.sizes) * sizeof(Correlation))
        for region, (family, nu) in enumerate(zip(packed.families, packed.nus)):
            describe(self.forms + region, self, family, nu, False)


cdef class Predictor(Workspace):
    """One thread's pass over some queries, which go through a region side by side."""

    cdef RegionTable table
    cdef const double[:, ::1] points, terms
    cdef double* coordinates
    cdef double* columns
    cdef double* means
    cdef double* variances
    cdef double* sums

    def __init__(self, RegionTable table, points, terms):
        self.table = table
        self.points = points
        self.terms = terms
        self.coordinates = self.doubles((self.points.shape[1] + 1) * PANEL)
        self.columns = self.doubles((table.largest + self.terms.shape[1]) * PANEL)
        self.means = self.doubles(3 * PANEL)
        self.variances = self.means + PANEL
        self.sums = self.variances + PANEL

    cdef idx embed(self, idx region, const idx* rows, idx n) noexcept nogil:
        """Put queries where the correlation has unit length scales, and count its dimensions."""
        cdef idx k, q
        cdef idx n_dims = 0
        cdef double factor
        cdef double* out = self.coordinates
        if self.table.single_index:
            memset(out, 0, PANEL * sizeof(double))
        for k in range(self.points.shape[1]):
            factor = self.table.factors[region, k]
            if self.table.single_index:
                for q in range(n):
                    out[q] += factor * self.points[rows[q], k]
            elif factor:
                for q in range(n):
                    out[n_dims * PANEL + q] = factor * self.points[rows[q], k]
                n_dims += 1
        return max(n_dims, 1)

    cdef void predict(self, idx region, const idx* rows, idx n, bint with_spread) noexcept nogil:
        """Fill `means` and `variances`, without the noise."""
        cdef idx k, q, n_dims
        cdef idx size = self.table.sizes[region]
        cdef idx n_terms = self.terms.shape[1]
        cdef idx width = padded(n)
        cdef double* terms = self.columns + size * width
        cdef const double* pivots = &self.table.numbers[self.table.starts[region]]
        cdef const double* duals = pivots
        cdef double* sums
        if size:
            n_dims = self.embed(region, rows, n)
            duals += size * n_dims
            self.loops.cross_distances(
                pivots, n_dims, 1, n_dims, size, self.coordinates, width, self.columns
            )
            self.loops.correlate(self.table.forms + region, size * width, self.columns, NULL, NULL)
        for k in range(n_terms):
            for q in range(n):
                terms[k * width + q] = self.terms[rows[q], k]
        memset(self.variances, 0, PANEL * sizeof(double))
        # The first combination is the mean, and the others are its loadings on the trend's errors.
        for k in range(1 + n_terms * with_spread):
            sums = self.sums if k else self.means
            memset(sums, 0, PANEL * sizeof(double))
            self.loops.subtract_rows(sums, n, self.columns, width, size, duals + k * size, 1, -1)
            self.loops.subtract_rows(
                sums, n, terms, width, n_terms, &self.table.trends[region, k, 0], 1, -1
            )
            for q in range(n * (k > 0)):
                self.variances[q] += sums[q] * sums[q]
        if size and with_spread:
            self.loops.whiten_columns(
                duals + (1 + n_terms) * size, size, size, self.columns, width, self.sums
            )
            for q in range(n):
                self.variances[q] += self.table.scalars[region, 0] * max(1 - self.sums[q], 0)

    def run(
        self,
        const idx[:, ::1] labels,
        bint include_noise,
        double[:, ::1] means,
        double[:, :, ::1] spreads,
    ):
        """Fill `means` and, unless it is None, `spreads` with the stds and then the degrees.

        `labels` and the outputs have a row for each draw. Regions of negative size are skipped.
        """
        cdef idx draw, place, region, i, q, start, n
        cdef idx n_rows = labels.shape[1]
        cdef bint with_spread = spreads is not None
        cdef double noise
        cdef idx* order = self.indices(n_rows)
        cdef idx* stops = self.indices(self.table.most_regions + 1)
        with nogil:
            for draw in range(labels.shape[0]):
                memset(stops, 0, (self.table.most_regions + 1) * sizeof(idx))
                for i in range(n_rows):
                    stops[labels[draw, i] + 1] += 1
                for place in range(self.table.most_regions):
                    stops[place + 1] += stops[place]
                for i in range(n_rows):
                    order[stops[labels[draw, i]]] = i
                    stops[labels[draw, i]] += 1
                start = 0
                while start < n_rows:
                    place = labels[draw, order[start]]
                    region = self.table.first_regions[draw] + place
                    n = min(<idx> PANEL, stops[place] - start)
                    if self.table.sizes[region] >= 0:
                        self.predict(region, order + start, n, with_spread)
                        noise = include_noise * self.table.scalars[region, 1]
                        for q in range(n):
                            i = order[start + q]
                            means[draw, i] = self.means[q]
                            if with_spread:
                                spreads[0, draw, i] = sqrt(self.variances[q] + noise)
                                spreads[1, draw, i] = self.table.scalars[region, 2]
                    start += n
