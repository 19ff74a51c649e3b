"""Held-out predictions, at the data's own spacing and inside gaps of many sizes."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.neighbors import Holes
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._models.local.field import log_gaps
from sklgp._models.local.local_fit import LocalFit
from sklgp._models.local.member import N_ROUGHNESS_NEIGHBORS, Design, Member
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import Runner, batches

_LARGEST_GAP_SHARE = 0.05
# The default alpha. No measurement really has this noise, so it must not excuse any error.
_JITTER = 1e-10


@dataclass(frozen=True)
class Holdout:
    """Training sites, each with a ball that is hidden from it and its nearest sites outside.

    The first `n_single` balls hide one site. The rest overlap, so each of their rows is `worth`
    less than one independent trial.
    """

    search: MetricSearch
    rows: Indices
    holes: Holes
    candidates: Indices
    log_gaps: Floats
    n_single: int
    worth: Floats

    @classmethod
    def draw(
        cls,
        leader: Member,
        n_single: int,
        n_gaps: int,
        n_candidates: int,
        rng: np.random.Generator,
        runner: Runner,
    ) -> "Holdout":
        """Hide single sites, and balls of 3 sites up to a twentieth of all, evenly in log size."""
        points = leader.sites.points
        search = MetricSearch(points, leader.covariance.metric())
        n_sites = len(points)
        largest = _LARGEST_GAP_SHARE * n_sites
        n_single = min(n_sites, n_single)
        n_gaps = min(n_sites, n_gaps) * (largest > 3)
        rows = n_sites - 1 - np.arange(n_single + n_gaps) % n_sites
        is_gap = np.arange(len(rows)) >= n_single
        sizes = np.where(is_gap, 3 * (largest / 3) ** rng.random(len(rows)), 1)

        # Sites come in random order, so the third nearest among the first 3 / size of them is
        # about as far as the size-th nearest of all.
        before = np.minimum(np.ceil(3 * n_sites / sizes), n_sites).astype(np.intp)
        parts = batches(len(rows), search.cost + 300 * n_candidates)
        tasks: list[tuple] = [(points[rows[part]], 3, before[part]) for part in parts]
        nearest = np.concatenate(runner.map(search.query, tasks, "Sizing gaps"))
        here = search.embed(points[rows])
        reach = search.embed(points[np.where(is_gap, nearest[:, 2], nearest[:, 1])]) - here
        # A row lies off its gap's centre, as most rows in real gaps do. The odd factor keeps
        # the sites of a grid off the edge, where rounding would decide.
        holes = Holes(
            here + (0.6 * is_gap * rng.random(len(rows)))[:, None] * reach,
            np.linalg.norm(reach, axis=1) * np.where(is_gap, 0.9937, 0.5),
        )
        count = min(max(n_candidates, N_ROUGHNESS_NEIGHBORS), n_sites - 1)
        tasks = [
            (points[rows[part]], count, None, Holes(holes.centers[part], holes.radii[part]))
            for part in parts
        ]
        candidates = np.concatenate(runner.map(search.query, tasks, "Hiding gaps"))
        gaps = log_gaps(search, points, points[rows], candidates[:, 0])
        overlap = is_gap * 0.1 * sizes * n_gaps / n_sites
        return cls(search, rows, holes, candidates, gaps, n_single, 1 / np.sqrt(1 + overlap))

    def errors(
        self,
        members: list[Member],
        design: Design,
        local_fit: LocalFit | None,
        runner: Runner,
        step: int = 1,
    ) -> tuple[Floats, Floats]:
        """Return every step-th row's errors and predicted variances, as (rows, members)."""
        rows = self.rows[::step]
        candidates = self.candidates[::step]
        if design.method == "all":
            parts = runner.map(self._exact_errors, [(one,) for one in members], "Validating")
            errors, variances = np.stack(parts, axis=2)[:, ::step]
        else:
            free_noise = local_fit.free_noise(members[0]) if local_fit else np.empty(0)
            cost = members[0].cost(design, len(members), bool(local_fit))
            tasks = [
                (members, design, local_fit, free_noise, rows[part], candidates[part])
                for part in batches(len(rows), cost)
            ]
            parts = runner.map(_local_errors, tasks, "Validating")
            errors, variances = np.concatenate(parts, axis=1)
        jitter = np.minimum(members[0].sites.known_noise[rows, None], _JITTER)
        return errors, np.maximum(variances - jitter, 1e-3 * jitter + 1e-200)

    def _exact_errors(self, member: Member) -> Floats:
        """With Q = K^-1, hidden rows H have covariance Q_HH^-1 and errors Q_HH^-1 (Q y)_H."""
        sites = member.sites
        dense = DenseKriging(member.covariance, sites.points, sites.values[:, :1], member.noise)
        precision = dense.precision()
        dual = dense.dual[:, 0]
        embedded = self.search.embed(sites.points)
        variances = 1 / precision[self.rows, self.rows]
        errors = dual[self.rows] * variances
        for index in range(self.n_single, len(self.rows)):
            offsets = embedded - self.holes.centers[index]
            row = self.rows[index]
            is_hidden = np.einsum("ij,ij->i", offsets, offsets) < self.holes.radii[index] ** 2
            is_hidden[row] = True
            hidden = np.flatnonzero(is_hidden)
            column = np.linalg.solve(precision[np.ix_(hidden, hidden)], hidden == row)
            errors[index] = column @ dual[hidden]
            variances[index] = column @ (hidden == row)
        return np.array([errors, variances])

    def best_design(self, leader: Member, designs: list[Design], runner: Runner) -> Design:
        """Return the design with the least error. Ties go to the first."""
        step = -(-len(self.rows) // 2000)
        results = [self.errors([leader], design, None, runner, step) for design in designs]
        scale = np.sqrt(results[0][1])
        losses = [np.abs(errors / scale).mean() for errors, _ in results]
        return designs[np.argmin(np.round(np.log(np.add(losses, 1e-300)), 6))]


def _local_errors(
    members: list[Member],
    design: Design,
    local_fit: LocalFit | None,
    free_noise: Floats,
    rows: Indices,
    candidates: Indices,
) -> Floats:
    sites = members[0].sites
    queries = sites.points[rows]
    neighbors = members[0].select(queries, candidates, design)
    out = np.empty((2, len(rows), len(members)))
    for index, member in enumerate(members):
        if local_fit:
            mean, signal, noise = local_fit.krige(member, free_noise, queries, neighbors, 1)[0]
        else:
            mean, signal, noise = member.krige(queries, neighbors)
        out[0, :, index] = sites.values[rows, 0] - mean[:, 0]
        out[1, :, index] = signal[:, 0] + sites.shares[rows] * noise[:, 0] + sites.known_noise[rows]
    return out
