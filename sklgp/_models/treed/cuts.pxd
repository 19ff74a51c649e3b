from libc.stdint cimport uint64_t

from sklgp._core.simd cimport Workspace, idx
from sklgp._mcmc.evidence cimport Evidence
from sklgp._mcmc.stream cimport Stream
from sklgp._mcmc.trees.tree cimport Tree


cdef class CutProposal(Workspace):
    cdef Evidence evidence
    cdef idx n_levels, size
    cdef bint categorical, is_exact
    cdef double scanned_share, drawn_evidence
    cdef uint64_t* keys
    cdef idx* ordered
    cdef idx* ranks
    cdef double* totals
    cdef double* counts
    cdef double* weights
    cdef double* scores
    cdef double* right_scores

    cdef void rank_categories(self, const int* levels, const idx* rows) noexcept nogil
    cdef int scan(
        self, Tree tree, idx node, const idx* rows, idx n, double power
    ) except -1 nogil
    cdef idx level(self, idx place) noexcept nogil
    cdef void draw(self, Tree tree, idx node, Stream stream) noexcept nogil
    cdef double log_probability(self, Tree tree, idx node) noexcept nogil
