"""What every sampler needs: the acceptance rule, and a count of its work."""

import numpy as np

from sklgp._utils.parallel import stop_if_cancelled

from cpython.exc cimport PyErr_CheckSignals

from sklgp._core.simd cimport Workspace, idx
from .stream cimport Stream

# The work between checks for Ctrl-C: 30 ms seems instant, and seldom takes the GIL.
cdef double PAUSE_INTERVAL = 3e7


cdef class Meter(Workspace):
    """`work` adds up a model of the time spent, in nanoseconds.

    Unlike a clock, it gives the same chain on every run.
    """

    cdef int charge(self, double nanoseconds) except -1 nogil:
        """Count work, and let Ctrl-C through now and then."""
        self.work += nanoseconds
        if self.work > self.next_pause:
            self.next_pause = self.work + PAUSE_INTERVAL
            with gil:
                PyErr_CheckSignals()
                stop_if_cancelled()


cdef class Metropolis(Workspace):
    """A move calls `begin`, writes the logs of its ratio's `factors`, and asks `accept`.

    Each factor is raised to its entry of `powers`. The likelihood's is the inverse temperature,
    and the chain is valid while the others are 1. `tallies` counts each move's attempts, then its
    successes.
    """

    def __init__(self, seed, idx n_moves):
        self.stream = Stream(seed)
        self.powers = np.ones(MAX_FACTORS)
        self.tallies = np.zeros((2, n_moves), dtype=np.intp)

    cdef void begin(self, int move) noexcept nogil:
        cdef idx k
        for k in range(MAX_FACTORS):
            self.factors[k] = 0
        self.move = move
        # The log of a uniform draw, which the log of the acceptance ratio has to exceed.
        self.threshold = -self.stream.exponential()
        self.tallies[0, move] += 1

    cdef bint passes(self) noexcept nogil:
        cdef idx k
        cdef double total = 0
        for k in range(MAX_FACTORS):
            total += self.powers[k] * self.factors[k]
        return total > self.threshold

    cdef bint accept(self) noexcept nogil:
        cdef bint accepted = self.passes()
        self.tallies[1, self.move] += accepted
        return accepted
