"""Rank the sites that were found around a cell by their distance to its core."""

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from sklgp._core.selection cimport sort_keys
from sklgp._core.simd cimport Workspace, idx, padded


def nearest_outside(
    const double[:, ::1] places,
    const idx[::1] cells,
    const idx[::1] core,
    const idx[::1] found,
    idx[::1] out,
):
    """Write the nearest of the `found` sites that lie in other cells, and return their number.

    Distances are rounded, so that sites which tie, as on a grid, are ordered by number.
    """
    cdef idx i, k, site
    cdef idx count = 0
    cdef idx kept = 0
    cdef idx size = core.shape[0]
    cdef idx stride = padded(size)
    cdef Workspace work = Workspace()
    cdef uint64_t* keys = <uint64_t*> work.doubles(found.shape[0])
    cdef double* coordinates = work.doubles((places.shape[1] + 1) * stride)
    cdef double* distances = coordinates + places.shape[1] * stride
    cdef double least
    cdef float rounded
    cdef uint32_t pattern
    with nogil:
        for i in range(size):
            for k in range(places.shape[1]):
                coordinates[k * stride + i] = places[core[i], k]
        for i in range(found.shape[0]):
            if cells[found[i]] != cells[core[0]]:
                keys[count] = <uint64_t> found[i] << 32 | <uint64_t> i
                count += 1
        sort_keys(keys, count)
        site = -1
        for i in range(count):
            if <idx> (keys[i] >> 32) == site:
                continue
            site = keys[i] >> 32
            least = INFINITY
            work.loops.point_distances(
                coordinates, stride, places.shape[1], size, &places[site, 0], 1, distances
            )
            for k in range(size):
                least = min(least, distances[k])
            rounded = <float> least
            memcpy(&pattern, &rounded, sizeof(float))
            keys[kept] = <uint64_t> pattern << 32 | <uint64_t> site
            kept += 1
        sort_keys(keys, kept)
        kept = min(kept, out.shape[0])
        for i in range(kept):
            out[i] = keys[i] & 0xFFFFFFFFU
    return kept
