from sklgp._core.simd cimport Workspace, idx
from sklgp._mcmc.evidence cimport Evidence
from sklgp._mcmc.hierarchy cimport RegionPrior
from sklgp._mcmc.stream cimport Stream
from .cuts cimport CutProposal
from .tree cimport Tree

cdef enum:
    GROW, PRUNE, CHANGE, SHIFT, SWAP, ROTATE, STEP, SWITCH, SHARED, N_MOVES

# The factors of an acceptance ratio. The last three are ratios of proposal probabilities: of the
# node, of its rule, and of a new leaf's parameters.
cdef enum:
    LIKELIHOOD, PRIOR, NODE, RULE, RELATIVE, N_FACTORS


cdef class TreeMoves(Workspace):
    cdef Evidence evidence
    cdef RegionPrior prior
    cdef CutProposal cuts
    cdef Tree tree, trial
    cdef Stream stream
    cdef readonly double[::1] powers
    cdef readonly idx[:, ::1] tallies
    cdef double[N_FACTORS] factors
    cdef double threshold
    cdef int move
    cdef public bint is_greedy, repairs
    cdef idx* merged

    cdef void begin(self, int move) noexcept nogil
    cdef bint passes(self) noexcept nogil
    cdef bint accept(self) noexcept nogil
    cdef int refit(self, Tree tree) except -1 nogil
    cdef int rearrange(self) except -1 nogil
    cdef int rescore(self) except -1 nogil
    cdef int assess(self) except -1 nogil
    cdef int conclude(self) except -1 nogil
    cdef int grow(self) except -1 nogil
    cdef int try_columns(self, idx node) except -1 nogil
    cdef int prune(self) except -1 nogil
    cdef int change(self, idx node, idx column) except -1 nogil
    cdef int shift(self) except -1 nogil
    cdef int swap(self, bint keeps_partition) except -1 nogil
    cdef void slide(self, idx node) noexcept nogil
    cdef int move_tree(self) except -1 nogil
