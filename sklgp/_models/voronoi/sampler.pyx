"""One Markov chain over Voronoi cells and the regions that they form."""

import numpy as np

from sklgp._mcmc.region_moves import REGION_MOVES, REGION_SUMMARIES
from .problem import MARGIN, CellState

from libc.math cimport exp, log
from libc.string cimport memcpy

from sklgp._core.simd cimport idx
from .cells cimport Cells, Division
from .judging cimport (
    BIRTH, DEATH, JACOBIAN, LABEL, MERGE, PAIR, RELABEL, RELATIVE, SHIFT, SPLIT, CellJudge,
)

MOVES = (*REGION_MOVES, "shift", "pair", "birth", "death", "relabel", "split", "merge")
FACTORS = ("likelihood", "prior", "label", "relative", "screen", "jacobian")
SUMMARIES = (*REGION_SUMMARIES, "n_regions", "n_cells")

# The constants below set how fast the chain mixes. None changes its stationary distribution.

# How often moves are tried: births or deaths, pairs, relabellings, and splits or merges. Shifts
# get the rest.
SHARES = (0.4, 0.1, 0.03, 0.02)
# A greedy burn-in starts from many regions, and spends this share of its moves on merging them.
cdef double GREEDY_MERGE_SHARE = 0.2
# A step's size is log-uniform, from a share of the rows' spacing along a line up to this.
cdef double FINEST_STEP_ROWS = 1.5
cdef double WIDEST_STEP = 0.15
# A pair's distance changes by this many times a step, on the log scale.
cdef double STRETCH = 4
# A new cell mostly joins the region that it is born in, which changes no row or only a few.
cdef double HOST_SHARE = 0.7
# In a split, the chance that a cell goes with the nearer of the two cells that were drawn.
cdef double NEARER_SHARE = 0.8
cdef double LOW = -MARGIN
cdef double HIGH = 1 + MARGIN

cdef enum:
    # The shifts that follow each round of a leap's relaxation.
    N_ADJUSTMENTS = 20


cdef class CellSampler(CellJudge):
    """Call `use_rows` first."""

    cdef Cells saved
    cdef Division saved_division
    cdef readonly idx n_marks
    cdef readonly double[::1] shares

    def __init__(self, problem, state, seed):
        CellJudge.__init__(self, problem, state, seed)
        self.shares = np.array(SHARES)
        self.saved = Cells(problem.places, self.max_cells)
        self.saved_division = Division(
            0, self.division.capacity, self.theta_size, self.evidence.fit_size
        )

    cdef double step_size(self) noexcept nogil:
        cdef double finest = min(FINEST_STEP_ROWS / self.cells.n_rows, WIDEST_STEP)
        return self.stream.log_uniform(finest, WIDEST_STEP)

    cdef bint replace(self, idx cell) noexcept nogil:
        """Update the rows after a centre has moved, unless it has left the box."""
        cdef idx k
        for k in range(self.trial.n_dims):
            if not LOW <= self.trial.site(cell)[k] <= HIGH:
                return False
        self.trial.assign(cell)
        self.trial.claim(cell)
        return True

    cdef int shift(self) except -1 nogil:
        cdef idx k
        cdef idx cell = self.stream.below(self.cells.n_cells)
        cdef double size = self.step_size()
        self.begin_cells(SHIFT)
        for k in range(self.trial.n_dims):
            self.trial.site(cell)[k] += size * self.stream.normal()
        return self.replace(cell) and self.conclude()

    cdef int move_pair(self) except -1 nogil:
        """Move two centres along their border, or apart. Either keeps the plane between them."""
        cdef idx k
        cdef idx first = self.stream.below(self.cells.n_cells)
        cdef idx second = self.stream.below(self.cells.n_cells)
        cdef double* one = self.trial.site(first)
        cdef double* other = self.trial.site(second)
        cdef double size = self.step_size()
        cdef double change, log_stretch
        cdef double along = 0
        cdef double square = 0
        if self.cells.labels[first] == self.cells.labels[second]:
            return 0
        self.begin_cells(PAIR)
        if self.stream.below(2):
            log_stretch = STRETCH * size * self.stream.normal()
            self.factors[JACOBIAN] = self.trial.n_dims * log_stretch
            for k in range(self.trial.n_dims):
                change = (exp(log_stretch) - 1) * (one[k] - other[k]) / 2
                one[k] += change
                other[k] -= change
        else:
            for k in range(self.trial.n_dims):
                change = size * self.stream.normal()
                along += change * (one[k] - other[k])
                square += (one[k] - other[k]) ** 2
                one[k] += change
                other[k] += change
            for k in range(self.trial.n_dims if square else 0):
                change = along / square * (one[k] - other[k])
                one[k] -= change
                other[k] -= change
        return self.replace(first) and self.replace(second) and self.conclude()

    cdef idx open_like(self, idx source) noexcept nogil:
        """Return a new region whose parameters are a relative of another's, or -1 if none fits."""
        cdef idx region = self.next_division.open_region()
        if region >= 0:
            self.prior.draw_relative(
                self.division.theta(source), self.next_division.theta(region), self.stream
            )
            if self.is_forced:
                memcpy(
                    self.next_division.theta(region), self.division.theta(source),
                    self.theta_size * sizeof(double),
                )
            self.factors[RELATIVE] = -self.prior.relative_log_ratio(
                self.division.theta(source), self.next_division.theta(region)
            )
        return region

    cdef void close_into(self, idx region, idx source) noexcept nogil:
        """Account for a region that goes, and that `open_like` would bring back from another."""
        self.factors[RELATIVE] = self.prior.relative_log_ratio(
            self.division.theta(source), self.division.theta(region)
        )

    cdef double seating(self, idx size, idx n_others) noexcept nogil:
        """Return the prior chance that a cell joins so many of the others, or is alone."""
        return (size or self.concentration) / (n_others + self.concentration)

    cdef double birth_chance(self, Cells others, idx region, idx host) noexcept nogil:
        """Return the probability that `birth` gives a new cell this label."""
        if not self.joins:
            return 1
        return HOST_SHARE * (region == host) + (1 - HOST_SHARE) * self.seating(
            others.size_of(region), others.n_cells
        )

    cdef int birth(self) except -1 nogil:
        cdef idx k, host, region
        cdef idx cell = self.cells.n_cells
        cdef double square
        self.begin_cells(BIRTH)
        if cell == self.max_cells:
            return 0
        for k in range(self.trial.n_dims):
            self.trial.site(cell)[k] = LOW + (HIGH - LOW) * self.stream.uniform()
        host = self.cells.labels[self.cells.nearest(self.trial.site(cell), 1, &square)]
        if self.joins and not self.is_forced and self.stream.uniform() < HOST_SHARE:
            region = host
        elif self.joins and not self.is_forced and self.stream.uniform() >= self.seating(0, cell):
            region = self.cells.labels[self.stream.below(cell)]
        else:
            region = self.open_like(host)
        if region < 0:
            return 0
        self.factors[LABEL] = -log(self.birth_chance(self.cells, region, host))
        self.trial.labels[cell] = region
        self.trial.n_cells += 1
        self.trial.claim(cell)
        return self.conclude()

    cdef int death(self) except -1 nogil:
        cdef idx host
        cdef idx cell = self.stream.below(self.cells.n_cells)
        cdef idx region = self.cells.labels[cell]
        cdef double square
        self.begin_cells(DEATH)
        if self.cells.n_cells == 1:
            return 0
        self.trial.remove(cell)
        host = self.trial.labels[self.trial.nearest(self.cells.site(cell), 1, &square)]
        self.factors[LABEL] = log(self.birth_chance(self.trial, region, host))
        if self.trial.size_of(region) == 0:
            self.close_into(region, host)
        return self.conclude()

    cdef int relabel(self) except -1 nogil:
        """Draw a cell's label from its prior, given the other cells."""
        cdef idx n_others = self.cells.n_cells - 1
        cdef idx cell = self.stream.below(self.cells.n_cells)
        cdef idx before = self.cells.labels[cell]
        cdef idx n_left = self.cells.size_of(before) - 1
        cdef idx after = before
        self.begin_cells(RELABEL)
        if self.stream.uniform() >= self.seating(0, n_others):
            after = self.cells.labels[(cell + 1 + self.stream.below(n_others)) % (n_others + 1)]
            if n_left == 0:
                self.close_into(before, after)
        elif n_left:
            after = self.open_like(before)
        if after < 0 or after == before:
            return 0
        self.factors[LABEL] = log(
            self.seating(n_left, n_others) / self.seating(self.cells.size_of(after), n_others)
        )
        self.trial.labels[cell] = after
        return self.conclude()

    cdef double chance_to_follow(self, idx cell, idx first, idx second) noexcept nogil:
        """Return the probability that a split sends a cell with the second of the two drawn."""
        cdef idx k
        cdef double excess = 0
        for k in range(self.cells.n_dims):
            excess += (self.cells.site(cell)[k] - self.cells.site(first)[k]) ** 2
            excess -= (self.cells.site(cell)[k] - self.cells.site(second)[k]) ** 2
        return NEARER_SHARE if excess > 0 else 1 - NEARER_SHARE

    cdef int split_or_merge(self) except -1 nogil:
        """Draw two cells. The second leaves the first's region with some others, or joins it."""
        cdef idx cell
        cdef idx first = self.stream.below(self.cells.n_cells)
        cdef idx second = self.stream.below(self.cells.n_cells)
        cdef idx kept = self.cells.labels[first]
        cdef idx other = self.cells.labels[second]
        cdef bint splits = kept == other
        cdef bint follows
        cdef double chance
        cdef double log_chance = 0
        if first == second:
            return 0
        self.begin_cells(SPLIT if splits else MERGE)
        if splits:
            other = self.open_like(kept)
            if other < 0:
                return 0
        else:
            self.close_into(other, kept)
        self.trial.labels[second] = other if splits else kept
        for cell in range(self.cells.n_cells):
            follows = self.cells.labels[cell] == other
            if cell != first and cell != second and (follows or self.cells.labels[cell] == kept):
                chance = self.chance_to_follow(cell, first, second)
                if splits:
                    follows = self.stream.uniform() < chance
                log_chance += log(chance if follows else 1 - chance)
                self.trial.labels[cell] = other if follows and splits else kept
        self.factors[LABEL] = -log_chance if splits else log_chance
        return self.conclude()

    cdef int move_partition(self) except -1 nogil:
        cdef double choice = self.stream.uniform()
        if self.division.capacity == 1:
            return 0
        if self.joins and self.is_greedy and self.stream.uniform() < GREEDY_MERGE_SHARE:
            return self.split_or_merge()
        if choice < self.shares[0]:
            return self.birth() if self.stream.below(2) else self.death()
        choice -= self.shares[0]
        if choice < self.shares[1]:
            return self.move_pair()
        choice -= self.shares[1]
        if self.joins and choice < self.shares[2]:
            return self.relabel()
        if self.joins and choice < self.shares[2] + self.shares[3]:
            return self.split_or_merge()
        return self.shift()

    def settle(self, idx n_shifts):
        """Only shift centres, as after new rows have fallen on the wrong sides of borders."""
        with nogil:
            for _ in range(n_shifts * self.cells.n_cells if self.n_regions > 1 else 0):
                self.shift()

    cdef int leap(self) except -1 nogil:
        """Open a region, close one, or move a cell from one to another."""
        cdef int has_moved
        cdef idx choice = self.stream.below(4 if self.joins else 2)
        self.saved.copy(self.cells)
        self.saved_division.copy(self.division)
        self.is_forced = True
        if choice == 0:
            has_moved = self.birth()
        elif choice == 1:
            has_moved = self.death()
        elif choice == 2:
            has_moved = self.relabel()
        else:
            has_moved = self.split_or_merge()
        self.is_forced = False
        return has_moved

    cdef int adjust_partition(self) except -1 nogil:
        for _ in range(N_ADJUSTMENTS):
            self.shift()

    cdef int undo_leap(self) except -1 nogil:
        self.trial.copy(self.saved)
        self.next_division.copy(self.saved_division)
        self.adopt()

    def summarize(self, double[::1] summaries, double[::1] curved, double[::1] marks):
        """Write the SUMMARIES, and add to `curved`. There are no marks."""
        cdef idx first = len(REGION_SUMMARIES)
        self.summarize_regions(summaries, curved)
        summaries[first] = self.n_regions
        summaries[first + 1] = self.cells.n_cells

    def state(self):
        """Return where the chain is, with the regions in the order of `fits`."""
        cdef idx n_cells = self.cells.n_cells
        sites = np.array(<double[:n_cells, :self.cells.n_dims]> self.cells.sites)
        labels = np.unique(np.array(<idx[:n_cells]> self.cells.labels), return_inverse=True)[1]
        shared = np.array(self.prior.centers), np.array(self.prior.inclusion)
        return CellState(sites, labels, self.region_thetas(), *shared)
