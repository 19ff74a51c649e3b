"""NumPy's random numbers, one at a time and without the GIL."""

import numpy as np

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport exp, log
from libc.stdint cimport uint64_t

from sklgp._core.simd cimport idx


# These come from npyrandom, a static library, so they do not depend on the NumPy that is running.
cdef extern from "numpy/random/distributions.h" nogil:
    uint64_t random_bounded_uint64(
        bitgen_t* bits, uint64_t offset, uint64_t span, uint64_t mask, bint use_mask
    )
    double random_standard_normal(bitgen_t* bits)
    double random_standard_exponential(bitgen_t* bits)
    double random_beta(bitgen_t* bits, double a, double b)


@cython.final
cdef class Stream:
    """The draws of one chain. It takes no lock, so only one thread may use it at a time."""

    def __cinit__(self, seed):
        # The generator owns the memory that `bits` points to.
        self.bit_generator = np.random.PCG64(seed)
        self.bits = <bitgen_t*> PyCapsule_GetPointer(self.bit_generator.capsule, "BitGenerator")

    cpdef double uniform(self) noexcept nogil:
        """Return a number in [0, 1). For its log, which could be infinite, use `exponential`."""
        return self.bits.next_double(self.bits.state)

    cpdef double log_uniform(self, double low, double high) noexcept nogil:
        """Return a number from `low` to `high` whose log is uniform."""
        return low * exp(self.uniform() * log(high / low))

    cpdef idx below(self, idx n) noexcept nogil:
        """Return one of 0, ..., n - 1, or 0 if there are none."""
        return <idx> random_bounded_uint64(self.bits, 0, max(n - 1, 0), 0, False)

    cpdef double normal(self) noexcept nogil:
        return random_standard_normal(self.bits)

    cpdef double exponential(self) noexcept nogil:
        return random_standard_exponential(self.bits)

    cpdef double beta(self, double a, double b) noexcept nogil:
        return random_beta(self.bits, a, b)
