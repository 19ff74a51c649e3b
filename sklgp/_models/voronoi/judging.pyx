"""Accept or reject an edited tessellation, with as little algebra as that takes.

A move that changes no row's region needs none. Most others put a row on the wrong side of a
border, which its few nearest rows already show. So those judge a move first, and the regions'
evidence only corrects their verdict: delayed acceptance (Christen and Fox, 2005).
"""

from libc.math cimport log
from libc.stdint cimport uint64_t
from libc.string cimport memset

from sklgp._core.selection cimport key_row, pack_key, select_key, sort_keys
from sklgp._core.simd cimport idx
from sklgp._mcmc.metropolis cimport LIKELIHOOD, PRIOR
from sklgp._mcmc.region_moves cimport Region, RegionMoves
from .cells cimport Cells, Division

cdef enum:
    # The first stage looks at so many of the moved rows, each given so many of a region's.
    N_SCREENED = 3
    N_NEARBY = 10
    # The time of a pass over the rows, for each row, in the rough nanoseconds of `Meter.work`.
    EDIT_ROW_COST = 6
    SEARCH_ROW_COST = 3
    EDIT_COST = 300

# The first stage's log ratio is held within this, so that its errors cannot bar a good move.
cdef double MOST_SCREENED = 6
# Squared distances in the unit box are ranked in steps of this share of the largest.
cdef double DISTANCE_STEPS = 4e9


cdef class CellJudge(RegionMoves):
    """A move edits `trial`, gives any new region's parameters to `next_division`, and concludes.

    With `is_forced`, any move that the prior allows is accepted.
    """

    def __init__(self, problem, state, seed):
        cdef const double[:, ::1] thetas = state.thetas
        cdef idx region, k
        n_rows = len(problem.values)
        capacity = max(problem.max_regions, len(thetas))
        RegionMoves.__init__(self, problem, state, seed, N_MOVES, capacity)
        self.min_rows = problem.min_rows
        self.joins = problem.joins
        self.log_cell_odds = log(problem.cell_odds)
        self.concentration = problem.concentration
        self.max_cells = max(problem.max_cells, len(state.labels))
        self.cells = Cells(problem.places, self.max_cells)
        self.trial = Cells(problem.places, self.max_cells)
        self.division = Division(n_rows, capacity, self.theta_size, self.evidence.fit_size)
        self.next_division = Division(n_rows, capacity, self.theta_size, self.evidence.fit_size)
        self.moved = self.indices(n_rows)
        self.sizes = self.indices(capacity)
        self.keys = <uint64_t*> self.indices(n_rows)
        self.cells.load(state.sites, state.labels)
        self.division.n_slots = len(thetas)
        for region in range(len(thetas)):
            for k in range(self.theta_size):
                self.division.theta(region)[k] = thetas[region, k]

    def use_rows(self, idx n_rows):
        """Score the regions afresh on the first rows. Those with too few of them are removed."""
        with nogil:
            self.cells.n_rows = n_rows
            self.cells.assign(-1)
            self.trial.copy(self.cells)
            self.next_division.copy(self.division)
            self.settle_counts(True)
            memset(self.next_division.is_changed, 1, self.division.capacity)
            self.refit()
            self.adopt()

    cdef void list_regions(self) noexcept nogil:
        cdef idx region
        self.n_regions = 0
        for region in range(self.division.n_slots):
            if self.division.counts[region]:
                self.regions[self.n_regions] = Region(
                    self.division.theta(region), self.division.fit(region),
                    self.division.evidences + region,
                    self.division.rows + self.division.starts[region],
                    self.division.counts[region], self.division.is_changed[region],
                )
                self.n_regions += 1

    cdef double log_prior_of(self, Cells cells) noexcept nogil:
        """Return that of the number of cells and of their labels. The centres are uniform."""
        cdef idx cell, region
        cdef double total = cells.n_cells * self.log_cell_odds
        if not self.joins:
            return total
        memset(self.sizes, 0, self.division.capacity * sizeof(idx))
        for cell in range(cells.n_cells):
            # The Chinese restaurant process, one cell at a time.
            region = cells.labels[cell]
            total += log((self.sizes[region] or self.concentration) / (cell + self.concentration))
            self.sizes[region] += 1
        return total

    cdef double partition_log_prior(self) noexcept nogil:
        return self.log_prior_of(self.cells)

    cdef void begin_cells(self, int move) noexcept nogil:
        self.begin(move)
        self.trial.copy(self.cells)
        self.next_division.copy(self.division)

    cdef idx small_region(self) noexcept nogil:
        """Return a cell of the trial's smallest region if that has too few rows, and else -1."""
        cdef idx cell, count
        cdef idx found = -1
        cdef idx fewest = min(self.min_rows, self.trial.n_rows)
        for cell in range(self.trial.n_cells):
            count = self.next_division.counts[self.trial.labels[cell]]
            if count < fewest:
                found = cell
                fewest = count
        return found

    cdef bint settle_counts(self, bint repairs) noexcept nogil:
        """Count the trial's rows, and return whether each region has enough."""
        cdef idx cell
        while True:
            self.next_division.count(self.trial)
            cell = self.small_region()
            if cell < 0 or not repairs:
                return cell < 0
            self.trial.remove(cell)

    cdef idx list_moved(self) noexcept nogil:
        """List the rows whose region the trial changes, mark those regions, and count the rows."""
        cdef idx i, before, after
        cdef idx n_moved = 0
        memset(self.next_division.is_changed, 0, self.division.capacity)
        for i in range(self.cells.n_rows):
            before = self.cells.labels[self.cells.owners[i]]
            after = self.trial.labels[self.trial.owners[i]]
            if before != after:
                self.moved[n_moved] = i
                n_moved += 1
                self.next_division.is_changed[before] = True
                self.next_division.is_changed[after] = True
        return n_moved

    cdef int local_density(self, idx row, idx region, double* out) except -1 nogil:
        """Write a row's log density, given the nearest rows that stay in a region.

        Those are the same for the reverse move, whose first stage is therefore the inverse.
        """
        cdef idx i, other, n_nearby
        cdef idx n_staying = 0
        cdef idx[N_NEARBY + 1] chosen
        cdef double[N_NEARBY + 2] scores
        cdef const idx* rows = self.division.rows + self.division.starts[region]
        for i in range(self.division.counts[region]):
            other = rows[i]
            self.keys[n_staying] = pack_key(
                <uint64_t> (self.cells.measured[other] * DISTANCE_STEPS / self.cells.n_dims), other
            )
            n_staying += self.trial.labels[self.trial.owners[other]] == region
        n_nearby = min(n_staying, min(<idx> N_NEARBY, self.evidence.max_exact - 1))
        if n_nearby < n_staying:
            select_key(self.keys, n_staying, n_nearby)
        sort_keys(self.keys, n_nearby)
        for i in range(n_nearby):
            chosen[i] = key_row(self.keys[i])
        chosen[n_nearby] = row
        scores[0] = 0
        self.evidence.score_prefixes(chosen, n_nearby + 1, self.division.theta(region), scores + 1)
        out[0] = scores[n_nearby + 1] - scores[n_nearby]
        self.evidence.charge(SEARCH_ROW_COST * self.cells.n_rows)

    cdef int screen(self, idx n_moved) except -1 nogil:
        """Run the first stage, and return whether the move goes on. Rows are in random order."""
        cdef idx i, row, region
        cdef double before, after
        cdef double total = 0
        for region in range(self.next_division.n_slots):
            # A region that opens or closes has no rows that stay.
            if region == self.division.n_slots or (
                (self.division.counts[region] == 0) != (self.next_division.counts[region] == 0)
            ):
                return 1
        for i in range(min(n_moved, <idx> N_SCREENED)):
            row = self.moved[i]
            self.cells.measure(self.cells.places + row, self.cells.stride)
            self.local_density(row, self.cells.labels[self.cells.owners[row]], &before)
            self.local_density(row, self.trial.labels[self.trial.owners[row]], &after)
            total += after - before
        # A failed factorisation gives NaN, which must not pass for a verdict.
        total = self.powers[LIKELIHOOD] * total if total == total else 0
        total = max(-MOST_SCREENED, min(total, MOST_SCREENED))
        self.factors[SCREEN] = -total
        return total > -self.stream.exponential()

    cdef int refit(self) except -1 nogil:
        """Score the trial's regions whose rows have changed, and set the likelihood's factor."""
        cdef idx region, count
        cdef double change = -self.total_evidence()
        self.next_division.sort(self.trial)
        for region in range(self.next_division.n_slots):
            count = self.next_division.counts[region]
            if count and self.next_division.is_changed[region]:
                self.evidence.summarize(
                    self.next_division.rows + self.next_division.starts[region], count,
                    self.next_division.theta(region), self.next_division.fit(region),
                )
                self.next_division.evidences[region] = self.evidence.score(
                    self.next_division.fit(region), count, self.next_division.theta(region)
                )
            change += self.next_division.evidences[region] if count else 0
        self.factors[LIKELIHOOD] = change

    cdef void adopt(self) noexcept nogil:
        cdef idx region
        self.cells.copy(self.trial)
        self.division.copy(self.next_division)
        self.division.sort(self.cells)
        for region in range(self.division.n_slots if self.is_forced else 0):
            self.division.is_changed[region] = self.next_division.is_changed[region]
        self.list_regions()

    cdef int conclude(self) except -1 nogil:
        """Return whether the trial was accepted. The move has set its proposal's factors."""
        cdef idx n_moved
        self.evidence.charge(EDIT_COST + EDIT_ROW_COST * self.cells.n_rows)
        if not self.settle_counts(self.repairs):
            return 0
        self.factors[PRIOR] = self.log_prior_of(self.trial) - self.log_prior_of(self.cells)
        n_moved = self.list_moved()
        if n_moved == 0:
            if self.is_forced or not self.accept():
                return 0
            self.cells.copy(self.trial)
            return 1
        if not (self.is_forced or self.screen(n_moved)):
            return 0
        self.refit()
        if not (self.is_forced or self.accept()):
            return 0
        self.adopt()
        return 1
