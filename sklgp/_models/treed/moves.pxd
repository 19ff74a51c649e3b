from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport N_SHARED_FACTORS
from sklgp._mcmc.region_moves cimport N_REGION_MOVES, RegionMoves
from sklgp._mcmc.trees.tree cimport Tree
from .cuts cimport CutProposal

cdef enum:
    GROW = N_REGION_MOVES
    PRUNE, CHANGE, SHIFT, SWAP, ROTATE, N_MOVES

# Ratios of proposal probabilities: of the node, of its rule, and of a new leaf's parameters.
cdef enum:
    NODE = N_SHARED_FACTORS
    RULE, RELATIVE


cdef class TreeMoves(RegionMoves):
    cdef CutProposal cuts
    cdef Tree tree, trial
    cdef idx* merged

    cdef int refit(self, Tree tree) except -1 nogil
    cdef int rearrange(self) except -1 nogil
    cdef int rescore(self) except -1 nogil
    cdef int assess(self) except -1 nogil
    cdef int conclude(self) except -1 nogil
    cdef int grow(self) except -1 nogil
    cdef int try_columns(self, idx node) except -1 nogil
    cdef int prune(self) except -1 nogil
    cdef int change(self, idx node, idx column) except -1 nogil
    cdef int shift(self, idx node) except -1 nogil
    cdef int swap(self, bint keeps_partition) except -1 nogil
    cdef void slide(self, idx node) noexcept nogil
