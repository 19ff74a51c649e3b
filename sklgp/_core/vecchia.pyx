"""The Vecchia likelihood: a weighted product of small conditional densities.

Block b lists rows, padded at the end with -1. Its last `n_scored[b]` rows are scored given the
ones before them. One block that scores every row gives the exact likelihood.
"""

from libc.math cimport INFINITY, M_PI, log
from libc.string cimport memcpy

from .block cimport Block
from .patch cimport Patch, count_rows
from .simd cimport idx


cdef idx load_block(
    Block block,
    const idx[::1] rows,
    const double[:, ::1] values,
    const double[:] noise,
) except -1 nogil:
    cdef idx i
    cdef idx size = count_rows(&rows[0], rows.shape[0])
    cdef idx width = values.shape[1]
    block.patch.load(&rows[0], size)
    for i in range(size):
        block.noise[i] = noise[rows[i]]
        memcpy(block.values + i * width, &values[rows[i], 0], width * sizeof(double))
    return size


def negative_log_likelihood(
    Patch patch,
    const idx[:, ::1] blocks,
    const idx[::1] n_scored,
    const double[::1] block_weights,
    const double[:, ::1] values,
    const double[:] noise,
    const double[:] noise_slopes,
    double[::1] gradient,
    double[::1] in_noise=None,
):
    """Return the loss, summed over the columns of `values`, or infinity if it has none.

    Unless it is None, `gradient` is added to: the patch's parameters, then one parameter in
    which each row's noise has the derivative `noise_slopes`. Any `in_noise` gets the slopes in
    each row's own noise.
    """
    cdef idx b, i, size, first
    cdef idx n_values = values.shape[1]
    cdef bint with_gradient = gradient is not None
    cdef double loss
    cdef double total = 0
    cdef Block block = Block(patch, n_values)
    cdef double* precisions = block.doubles(n_values)
    cdef double* block_noise_slopes = block.doubles(patch.capacity)
    cdef double* block_gradient = block.doubles(patch.n_parameters + 1)
    with nogil:
        for i in range(n_values):
            precisions[i] = 1
        for b in range(blocks.shape[0]):
            size = load_block(block, blocks[b], values, noise)
            if not block.factorize(size, with_gradient):
                total = INFINITY
                break
            first = size - n_scored[b]
            loss = n_values * (block.log_determinant(first) + n_scored[b] * log(2 * M_PI))
            for i in range(n_values):
                loss += block.squared_error(first, i)
            total += 0.5 * block_weights[b] * loss
            if with_gradient:
                block.differentiate(first, n_values, precisions)
                patch.parameter_gradient(block.weights, block.stride, block_gradient)
                for i in range(size):
                    block_noise_slopes[i] = noise_slopes[blocks[b, i]]
                    if in_noise is not None and not block.floored[i]:
                        in_noise[blocks[b, i]] += (
                            block_weights[b] * block.weights[i * block.stride + i]
                        )
                block_gradient[patch.n_parameters] = block.noise_gradient(block_noise_slopes)
                for i in range(patch.n_parameters + 1):
                    gradient[i] += block_weights[b] * block_gradient[i]
    return total


def whiten(
    Patch patch,
    const idx[:, ::1] blocks,
    const idx[::1] n_scored,
    const double[:, ::1] values,
    const double[:] noise,
    double[:, ::1] out,
):
    """Write the standardised conditional errors of the scored rows, in order.

    Returns False if the kernel is not positive definite.
    """
    cdef idx b, i, size
    cdef idx written = 0
    cdef bint valid = True
    cdef Block block = Block(patch, values.shape[1])
    with nogil:
        for b in range(blocks.shape[0]):
            size = load_block(block, blocks[b], values, noise)
            valid = block.factorize(size, False)
            if not valid:
                break
            for i in range(size - n_scored[b], size):
                memcpy(&out[written, 0], block.whitened(i), values.shape[1] * sizeof(double))
                written += 1
    return valid
