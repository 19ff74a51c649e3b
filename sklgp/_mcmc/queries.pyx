"""The loops over query rows that prediction repeats for every region of every draw."""

from libc.string cimport memset

from sklgp._core.patch cimport describe
from sklgp._core.simd cimport Correlation, Workspace, idx

# Queries go through the forward substitution side by side, so that it stays in registers.
cdef enum:
    BATCH = 32


def krige_from_all(
    int family,
    double nu,
    const double[:, ::1] points,
    const double[:, ::1] factor,
    const double[:, :] dual,
    const double[:, ::1] queries,
    double[:, ::1] means,
    double[::1] variances,
):
    """Write k' dual for each query and, unless `variances` is None, 1 - |factor^-1 k|^2.

    `factor` is lower triangular, and the points have unit length scales.
    """
    cdef Workspace work = Workspace()
    cdef Correlation form
    cdef idx i, k, q, size
    cdef idx start = 0
    cdef idx n = points.shape[0]
    cdef idx n_dims = points.shape[1]
    cdef idx dual_stride = dual.strides[0] // <idx> sizeof(double)
    cdef bint with_variances = variances is not None
    cdef double* coordinates = work.doubles(n_dims * BATCH)
    cdef double* covariances = work.doubles(n * BATCH)
    cdef double* total = work.doubles(BATCH)
    cdef double* row
    describe(&form, work, family, nu, False)
    with nogil:
        while start < queries.shape[0]:
            size = min(<idx> BATCH, queries.shape[0] - start)
            for k in range(n_dims):
                for q in range(size):
                    coordinates[k * BATCH + q] = queries[start + q, k]
            for i in range(n):
                row = covariances + i * BATCH
                work.loops.point_distances(coordinates, BATCH, n_dims, size, &points[i, 0], 1, row)
                work.loops.correlate(&form, size, row, NULL, NULL)
            for k in range(dual.shape[1]):
                memset(total, 0, BATCH * sizeof(double))
                work.loops.subtract_rows(
                    total, size, covariances, BATCH, n, &dual[0, k], dual_stride, -1
                )
                for q in range(size):
                    means[start + q, k] = total[q]
            if with_variances:
                memset(total, 0, BATCH * sizeof(double))
                for i in range(n):
                    row = covariances + i * BATCH
                    work.loops.subtract_rows(
                        row, size, covariances, BATCH, i, &factor[i, 0], 1, 1 / factor[i, i]
                    )
                    for q in range(size):
                        total[q] += row[q] * row[q]
                for q in range(size):
                    variances[start + q] = max(1 - total[q], 0)
            start += size
