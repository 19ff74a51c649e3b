cimport cython
from libc.math cimport M_PI, log

from sklgp._core.simd cimport idx


# Declared here because a cimport of numpy.random would also tie the module to the layout of
# NumPy's Python classes, and this struct is all that it needs.
cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void* state
        double (*next_double)(void* state) noexcept nogil


@cython.final
cdef class Stream:
    cdef object bit_generator
    cdef bitgen_t* bits

    cpdef double uniform(self) noexcept nogil
    cpdef double log_uniform(self, double low, double high) noexcept nogil
    cpdef idx below(self, idx n) noexcept nogil
    cpdef double normal(self) noexcept nogil
    cpdef double exponential(self) noexcept nogil
    cpdef double beta(self, double a, double b) noexcept nogil


cdef inline double log_normal(double x, double mean, double std) noexcept nogil:
    return -0.5 * (((x - mean) / std) ** 2 + log(2 * M_PI * std * std))
