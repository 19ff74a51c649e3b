# Symmetric matrices of a few rows, stored whole and row by row. Only lower triangles are read.
from libc.math cimport log, sqrt

from sklgp._core.simd cimport idx


cdef inline double factorize(double* matrix, idx size) noexcept nogil:
    """Overwrite a matrix with its Cholesky factor, and return its log determinant.

    The diagonal gets reciprocals. Every matrix here is a prior's plus sums, and so is definite.
    """
    cdef idx i, j, k
    cdef double total
    cdef double product = 1
    cdef double log_det = 0
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i * size + j]
            for k in range(j):
                total -= matrix[i * size + k] * matrix[j * size + k]
            if j < i:
                matrix[i * size + j] = total * matrix[j * size + j]
        # Rounding in the sums may exceed a vague prior.
        total = max(total, 1e-14 * matrix[i * size + i])
        matrix[i * size + i] = 1 / sqrt(total)
        product *= total
        if not 1e-100 < product < 1e100:
            log_det += log(product)
            product = 1
    return log_det + log(product)


cdef inline double whiten(const double* factor, idx size, double* vector) noexcept nogil:
    """Multiply a vector by the factor's inverse, in place, and return its sum of squares."""
    cdef idx i, k
    cdef double total
    cdef double squares = 0
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i * size + k] * vector[k]
        vector[i] = total * factor[i * size + i]
        squares += vector[i] * vector[i]
    return squares


cdef inline void add_outer(
    double* matrix, idx size, const double* vector, double weight
) noexcept nogil:
    cdef idx i, j
    for i in range(size):
        for j in range(i + 1):
            matrix[i * size + j] += weight * vector[i] * vector[j]
