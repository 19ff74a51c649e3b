"""Rank the sites that were found around a cell by their distance to its core."""

from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from sklgp._core.selection cimport key_rank, key_row, pack_key, sort_keys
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
    cdef idx n_outside = 0
    cdef idx n_kept = 0
    cdef idx core_size = core.shape[0]
    cdef idx stride = padded(core_size)
    cdef Workspace work = Workspace()
    cdef uint64_t* keys = <uint64_t*> work.doubles(found.shape[0])
    cdef double* coordinates = work.doubles((places.shape[1] + 1) * stride)
    cdef double* distances = coordinates + places.shape[1] * stride
    cdef double least_distance
    cdef float rounded
    cdef uint32_t pattern
    with nogil:
        for i in range(core_size):
            for k in range(places.shape[1]):
                coordinates[k * stride + i] = places[core[i], k]
        for i in range(found.shape[0]):
            if cells[found[i]] != cells[core[0]]:
                keys[n_outside] = pack_key(found[i], i)
                n_outside += 1
        # Sorting by site brings its repeats together.
        sort_keys(keys, n_outside)
        site = -1
        for i in range(n_outside):
            if key_rank(keys[i]) == site:
                continue
            site = key_rank(keys[i])
            least_distance = INFINITY
            work.loops.point_distances(
                coordinates, stride, places.shape[1], core_size, &places[site, 0], 1, distances
            )
            for k in range(core_size):
                least_distance = min(least_distance, distances[k])
            rounded = <float> least_distance
            # The bits of floats that are not negative sort as the floats do.
            memcpy(&pattern, &rounded, sizeof(float))
            keys[n_kept] = pack_key(pattern, site)
            n_kept += 1
        sort_keys(keys, n_kept)
        n_kept = min(n_kept, out.shape[0])
        for i in range(n_kept):
            out[i] = key_row(keys[i])
    return n_kept
