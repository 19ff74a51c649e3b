from libc.stdint cimport uint64_t

from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport N_SHARED_FACTORS
from sklgp._mcmc.region_moves cimport N_REGION_MOVES, RegionMoves
from .cells cimport Cells, Division

cdef enum:
    SHIFT = N_REGION_MOVES
    PAIR, BIRTH, DEATH, RELABEL, SPLIT, MERGE, N_MOVES

# Ratios of proposal probabilities: of labels, of a new region's parameters, and of the first stage
# of a delayed acceptance. The last is the change in volume of a pair that is moved apart.
cdef enum:
    LABEL = N_SHARED_FACTORS
    RELATIVE, SCREEN, JACOBIAN


cdef class CellJudge(RegionMoves):
    cdef Cells cells, trial
    cdef Division division, next_division
    cdef idx min_rows, max_cells
    cdef bint joins, is_forced
    cdef double log_cell_odds, concentration
    cdef idx* moved
    cdef idx* sizes
    cdef uint64_t* keys

    cdef double log_prior_of(self, Cells cells) noexcept nogil
    cdef void begin_cells(self, int move) noexcept nogil
    cdef idx small_region(self) noexcept nogil
    cdef bint settle_counts(self, bint repairs) noexcept nogil
    cdef idx list_moved(self) noexcept nogil
    cdef int local_density(self, idx row, idx region, double* out) except -1 nogil
    cdef int screen(self, idx n_moved) except -1 nogil
    cdef int refit(self) except -1 nogil
    cdef void adopt(self) noexcept nogil
    cdef int conclude(self) except -1 nogil
