"""Halve rows again and again, into compact groups of equal size."""

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from sklgp._core.selection cimport key_row, pack_key, select_key
from sklgp._core.simd cimport idx

# A position along a box's side is scaled to an integer up to this, which fits in 32 bits.
cdef double N_POSITIONS = 4e9
# Keeps that scale finite for a box of no width.
cdef double NARROWEST_SIDE = 1e-290


def split_level(
    const double[:, ::1] points,
    idx level,
    uint64_t[::1] order,
    double[:, :, ::1] boxes,
):
    """Find the box of each node of one level, and halve its rows along its widest side.

    The low 32 bits of `order` are row numbers. The high bits are scratch.
    """
    cdef idx n = points.shape[0]
    cdef idx n_nodes = (<idx> 1) << level
    cdef bint is_last_level = 2 * n_nodes > boxes.shape[0]
    cdef idx node, i, k, start, middle, stop, widest
    cdef uint64_t row, position
    cdef double scale
    cdef double* low
    cdef double* high
    with nogil:
        for node in range(n_nodes):
            start = (node * n) >> level
            stop = ((node + 1) * n) >> level
            low = &boxes[n_nodes - 1 + node, 0, 0]
            high = &boxes[n_nodes - 1 + node, 1, 0]
            for k in range(points.shape[1]):
                low[k] = INFINITY
                high[k] = -INFINITY
            for i in range(start, stop):
                order[i] = key_row(order[i])
                for k in range(points.shape[1]):
                    low[k] = min(low[k], points[order[i], k])
                    high[k] = max(high[k], points[order[i], k])
            if is_last_level:
                continue
            widest = 0
            for k in range(points.shape[1]):
                if high[k] - low[k] > high[widest] - low[widest]:
                    widest = k
            scale = N_POSITIONS / max(high[widest] - low[widest], NARROWEST_SIDE)
            for i in range(start, stop):
                row = order[i]
                position = <uint64_t> ((points[row, widest] - low[widest]) * scale)
                order[i] = pack_key(position, row)
            middle = ((2 * node + 1) * n) >> (level + 1)
            select_key(&order[start], stop - start, middle - start)
