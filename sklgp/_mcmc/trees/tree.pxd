from libc.stdint cimport uint64_t

from sklgp._core.simd cimport Workspace, idx
from ..stream cimport Stream


cdef struct Node:
    # A leaf has left < 0. Levels up to `cut` go left, unless the column is categorical.
    idx left, right, column, cut
    idx parent, depth, start, count
    bint used
    # Hashes of the leaf's rows now, and when its fit was made.
    uint64_t key, fitted_key
    double evidence


cdef class Tree(Workspace):
    cdef const int[:, ::1] levels
    cdef const idx[::1] n_levels
    cdef const unsigned char[::1] categorical
    cdef const double[::1] log_split, log_stop, log_rule
    cdef idx capacity, n_rows, min_leaf, theta_size, fit_size, mask_size
    cdef idx n_slots, n_nodes, n_leaves, n_branches, n_twigs
    cdef double log_prior
    cdef Node* nodes
    cdef double* thetas
    cdef double* fits
    cdef char* masks
    cdef idx* rows
    cdef idx* spare
    cdef idx* preorder
    cdef idx* leaves
    cdef idx* branches
    cdef idx* twigs

    cdef double* theta(self, idx node) noexcept nogil
    cdef double* fit(self, idx node) noexcept nogil
    cdef char* mask(self, idx node) noexcept nogil
    cdef void copy(self, Tree other) noexcept nogil
    cdef idx new_leaf(self) noexcept nogil
    cdef bint can_split(self, idx node) noexcept nogil
    cdef bint is_twig(self, idx node) noexcept nogil
    cdef idx depth(self) noexcept nogil
    cdef bint same_rule(self, idx first, idx second) noexcept nogil
    cdef void copy_rule(self, idx source, idx target) noexcept nogil
    cdef void exchange_rules(self, idx first, idx second) noexcept nogil
    cdef bint is_rotation(self, idx node) noexcept nogil
    cdef void swap(self, idx node) noexcept nogil
    cdef void shift(self, idx node, Stream stream) noexcept nogil
    cdef void promote(self, idx child, idx node) noexcept nogil
    cdef idx divide(self, idx node) noexcept nogil
    cdef bint descend(self, idx node, bint repair) noexcept nogil
    cdef bint arrange(self, bint repair) noexcept nogil
    cdef void merge_children(self, idx node, idx* out) noexcept nogil
    cdef double log_likelihood(self) noexcept nogil
