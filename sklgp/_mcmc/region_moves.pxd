from sklgp._core.simd cimport idx
from .evidence cimport Evidence
from .hierarchy cimport RegionPrior
from .metropolis cimport Metropolis

# A sampler numbers its own moves from N_REGION_MOVES.
cdef enum:
    STEP, SWITCH, SHARED, N_REGION_MOVES


# A view of one region, whose storage belongs to the partition.
cdef struct Region:
    double* theta
    double* fit
    double* evidence
    const idx* rows
    idx count
    # Whether the last `leap` has changed its rows.
    bint is_new


cdef class RegionMoves(Metropolis):
    cdef Evidence evidence
    cdef RegionPrior prior
    cdef Region* regions
    cdef readonly idx n_regions
    cdef public bint is_greedy, repairs
    cdef idx theta_size
    cdef double* theta
    cdef double* fit
    cdef double* scores
    cdef double** thetas
    cdef idx* choices

    cdef void list_regions(self) noexcept nogil
    cdef double partition_log_prior(self) noexcept nogil
    cdef int move_partition(self) except -1 nogil
    cdef int leap(self) except -1 nogil
    cdef int adjust_partition(self) except -1 nogil
    cdef int undo_leap(self) except -1 nogil

    cdef void begin_region(self, int move, Region* region) noexcept nogil
    cdef int conclude_region(self, Region* region, bint same_fit) except -1 nogil
    cdef void nudge(self, idx k, double step) noexcept nogil
    cdef double draw_step(self, idx k, idx n_rows) noexcept nogil
    cdef int step(self, Region* region) except -1 nogil
    cdef int step_trend(self, Region* region, idx k) except -1 nogil
    cdef int switch(self, Region* region) except -1 nogil
    cdef double score(self, Region* region) noexcept nogil
    cdef int move_center(self, idx k) except -1 nogil
    cdef int sweep(self) except -1 nogil
    cdef double total_evidence(self) noexcept nogil
    cdef double joint_density(self) noexcept nogil
    cdef int relax(self, double goal) except -1 nogil
