"""Kriging from neighbours, and sequential simulation of its errors.

Row q of `designs` lists the rows that predict query q, padded at the end with -1.
"""

from libc.math cimport sqrt

from .block cimport Block
from .patch cimport Patch, count_rows
from .simd cimport MAX_LANES, Workspace, idx


cdef class Site(Block):
    """A block of training rows, followed by one query."""

    def __init__(self, Patch patch, values, noise):
        Block.__init__(self, patch, values.shape[1])
        self.all_values = values
        self.all_noise = noise
        self.rows = self.indices(patch.capacity)

    cdef idx load(self, const idx* design, idx width, idx query) except -1 nogil:
        """Load a design and its query, and return the design's size."""
        cdef idx i, j
        cdef idx size = count_rows(design, width)
        for i in range(size):
            self.rows[i] = design[i]
            if design[i] < self.patch.n_points:
                self.noise[i] = self.all_noise[design[i]]
                for j in range(self.n_values):
                    self.values[i * self.n_values + j] = self.all_values[design[i], j]
        self.rows[size] = self.patch.n_points + query
        self.patch.load(self.rows, size + 1)
        return size

    cdef double predict(self, double* mean) noexcept nogil:
        """After `factorize`, write the query's means and return its noise-free variance."""
        cdef idx i, j
        cdef idx n = self.n_observed
        cdef double whitened_covariance
        cdef double variance = self.factor[n * self.stride + n]
        cdef const double* errors
        for j in range(self.n_values):
            mean[j] = 0
        for i in range(n):
            whitened_covariance = self.factor[i * self.stride + n]
            errors = self.whitened(i)
            variance -= whitened_covariance * whitened_covariance
            for j in range(self.n_values):
                mean[j] += whitened_covariance * errors[j]
        return max(variance, 0)

    cdef void write_weights(self, double* column, idx first, double* out) noexcept nogil:
        """After `factorize`, write the query's weights on the rows from `first` on."""
        cdef idx i
        cdef idx n = self.n_observed
        for i in range(n):
            column[i * MAX_LANES] = self.factor[i * self.stride + n]
        self.back_substitute(column, MAX_LANES, 1)
        for i in range(first, n):
            out[i - first] = column[i * MAX_LANES]


def krige(
    Patch patch,
    const idx[:, ::1] designs,
    const double[:, ::1] values,
    const double[:] noise,
    double[:, ::1] mean,
    double[::1] variance,
    double[:, :, ::1] errors,
):
    """Predict every column of `values` at each query. Returns False for an invalid kernel.

    Unless it is None, `errors[q, i]` gets the standardised errors of the design's row i given
    the rows before it, for as many rows and columns as it has room for.
    """
    cdef idx q, i, j, size
    cdef idx n_errors = 0 if errors is None else errors.shape[1]
    cdef bint valid = True
    cdef Site site = Site(patch, values, noise)
    with nogil:
        for q in range(designs.shape[0]):
            size = site.load(&designs[q, 0], designs.shape[1], q)
            valid = site.factorize(size, False)
            if not valid:
                break
            variance[q] = site.predict(&mean[q, 0] if mean.shape[1] else NULL)
            for i in range(min(size, n_errors)):
                for j in range(errors.shape[2]):
                    errors[q, i, j] = site.whitened(i)[j]
    return valid


def kriging_weights(
    Patch patch,
    const idx[:, ::1] designs,
    const double[:, ::1] no_values,
    const double[:] noise,
    double[:, ::1] weights,
    double[::1] variance,
):
    """Write each query's weights on its design, and its noise-free variance.

    Returns False for an invalid kernel.
    """
    cdef idx q, size
    cdef bint valid = True
    cdef Site site = Site(patch, no_values, noise)
    cdef double* column = site.doubles(patch.capacity * MAX_LANES)
    with nogil:
        for q in range(designs.shape[0]):
            size = site.load(&designs[q, 0], designs.shape[1], q)
            valid = site.factorize(size, False)
            if not valid:
                break
            variance[q] = site.predict(NULL)
            site.write_weights(column, 0, &weights[q, 0])
    return valid


def regress_on_earlier(
    Patch patch,
    const idx[:, ::1] designs,
    const double[:, ::1] no_values,
    const double[:] noise,
    const double[::1] query_jitter,
    idx first_query,
    double[:, ::1] weights,
    double[::1] innovation,
):
    """Regress each query on a design that holds training rows, then earlier queries.

    Writes the earlier queries' weights, and the standard deviation that is left.
    Returns False for an invalid kernel.
    """
    cdef idx q, size, n_training
    cdef bint valid = True
    cdef Site site = Site(patch, no_values, noise)
    cdef double* column = site.doubles(patch.capacity * MAX_LANES)
    with nogil:
        for q in range(designs.shape[0]):
            size = site.load(&designs[q, 0], designs.shape[1], first_query + q)
            n_training = size
            while n_training > 0 and designs[q, n_training - 1] >= patch.n_points:
                n_training -= 1
                site.noise[n_training] = query_jitter[designs[q, n_training] - patch.n_points]
            valid = site.factorize(size, False)
            if not valid:
                break
            innovation[q] = sqrt(site.predict(NULL))
            site.write_weights(column, n_training, &weights[q, 0])
    return valid


def propagate(
    const idx[:, ::1] parents, const double[:, ::1] weights, idx first, double[:, ::1] draws
):
    """Add to each row of `draws` from `first` on, in order, the weighted rows of its parents.

    The width of `draws` is a multiple of MAX_LANES, which is 8.
    """
    cdef idx q, i
    cdef idx width = draws.shape[1]
    cdef Workspace work = Workspace()
    with nogil:
        for q in range(parents.shape[0]):
            for i in range(count_rows(&parents[q, 0], parents.shape[1])):
                work.loops.scale_into(
                    &draws[parents[q, i], 0], width, weights[q, i], 1, &draws[first + q, 0]
                )


def propagate_back(
    const idx[:, ::1] parents, const double[:, ::1] weights, idx first, double[:, ::1] effects
):
    """Apply the transpose of `propagate`: each row, from the last, is added to its parents."""
    cdef idx q, i, j
    with nogil:
        for q in range(parents.shape[0] - 1, -1, -1):
            for i in range(count_rows(&parents[q, 0], parents.shape[1])):
                for j in range(effects.shape[1]):
                    effects[parents[q, i], j] += weights[q, i] * effects[first + q, j]
