from sklgp._core.simd cimport Workspace, idx
from .stream cimport Stream

# The first two factors of every acceptance ratio. A sampler numbers its own from N_SHARED_FACTORS.
cdef enum:
    LIKELIHOOD, PRIOR, N_SHARED_FACTORS

cdef enum:
    MAX_FACTORS = 8


cdef class Meter(Workspace):
    cdef double work, next_pause

    cdef int charge(self, double nanoseconds) except -1 nogil


cdef class Metropolis(Workspace):
    cdef Stream stream
    cdef readonly double[::1] powers
    cdef readonly idx[:, ::1] tallies
    cdef double[MAX_FACTORS] factors
    cdef double threshold
    cdef int move

    cdef void begin(self, int move) noexcept nogil
    cdef bint passes(self) noexcept nogil
    cdef bint accept(self) noexcept nogil
