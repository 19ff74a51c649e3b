# Random numbers from SplitMix64, whose whole state is one integer.
from libc.math cimport M_PI, cos, exp, log, sqrt
from libc.stdint cimport uint64_t

from sklgp._core.simd cimport idx


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double uniform(uint64_t* stream) noexcept nogil:
    """Return a number strictly between 0 and 1."""
    stream[0] += 0x9E3779B97F4A7C15ULL
    return ((scramble(stream[0]) >> 12) + 0.5) / 4503599627370496.0


cdef inline idx below(uint64_t* stream, idx n) noexcept nogil:
    return <idx> (uniform(stream) * n)


cdef inline double normal(uint64_t* stream) noexcept nogil:
    cdef double radius = sqrt(-2 * log(uniform(stream)))
    return radius * cos(2 * M_PI * uniform(stream))


cdef inline double log_uniform(uint64_t* stream, double low, double high) noexcept nogil:
    return low * exp(uniform(stream) * log(high / low))
