# Partial and full sorts of distinct integer keys, with no branch on the data in the inner loop.
from libc.stdint cimport uint64_t

from .simd cimport idx

cdef enum:
    # Runs this short are sorted by insertion, which has no pivot to choose.
    SHORT_RUN = 12


cdef inline idx partition(uint64_t* keys, idx n) noexcept nogil:
    """Split the keys about the median of three of them, and return where that one lands."""
    cdef idx i
    cdef idx n_below = 0
    cdef idx first = n // 4
    cdef idx second = n // 2
    cdef idx third = n - 1 - n // 4
    cdef uint64_t key, pivot
    if keys[first] > keys[second]:
        first, second = second, first
    if keys[second] > keys[third]:
        second = first if keys[first] > keys[third] else third
    pivot = keys[second]
    keys[second] = keys[n - 1]
    for i in range(n - 1):
        key = keys[i]
        keys[i] = keys[n_below]
        keys[n_below] = key
        n_below += key < pivot
    keys[n - 1] = keys[n_below]
    keys[n_below] = pivot
    return n_below


cdef inline void select_key(uint64_t* keys, idx n, idx rank) noexcept nogil:
    """Put the key of this rank in its sorted place, with the smaller ones before it."""
    cdef idx place
    while n > 1:
        place = partition(keys, n)
        if place == rank:
            return
        if place > rank:
            n = place
        else:
            keys += place + 1
            rank -= place + 1
            n -= place + 1


cdef inline void sort_keys(uint64_t* keys, idx n) noexcept nogil:
    cdef idx i, j, place
    cdef uint64_t key, other
    while n > SHORT_RUN:
        place = partition(keys, n)
        sort_keys(keys, place)
        keys += place + 1
        n -= place + 1
    for i in range(1, n):
        key = keys[i]
        for j in range(i, 0, -1):
            other = keys[j - 1]
            keys[j] = max(key, other)
            key = min(key, other)
        keys[0] = key


cdef inline uint64_t pack_key(uint64_t rank, uint64_t row) noexcept nogil:
    """Return a key that sorts by rank and then by row. Both fit in 32 bits."""
    return (rank << 32) | row


cdef inline idx key_rank(uint64_t key) noexcept nogil:
    return key >> 32


cdef inline idx key_row(uint64_t key) noexcept nogil:
    return key & 0xFFFFFFFFU


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    """Hash an integer, by the output function of SplitMix64. Zero gives zero."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)
