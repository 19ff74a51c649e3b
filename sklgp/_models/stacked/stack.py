"""The fitted model of targets that share their noise: experts, and the weights between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.marginals import Marginals, padded_batches
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.validation import check_output_size

from .blending import CellBlender
from .coarse_field import coarse_field
from .components import Components
from .expert_set import ExpertSet, ExpertWeights
from .gate import Gate
from .grid import Candidate

# The components that a batch of queries may have, for each target, which bounds its memory.
_MAX_COMPONENTS = 300_000
# With cells, a batch has as many queries as there are sites, within these limits.
_MIN_BATCH = 8192
_MAX_BATCH = 131_072


@dataclass(frozen=True)
class Cells:
    """Local experts, their blend, the candidate that shaped them, and when they give way.

    If `is_residual`, they have fitted what the global experts' coarse field leaves.
    """

    experts: ExpertSet
    blender: CellBlender
    center: Candidate
    gate: Gate
    is_residual: bool

    def shares(self, points: Floats, runner: Runner) -> tuple[ExpertWeights, Floats]:
        """Return the cells' weights after global experts have had theirs, and each query's gap."""
        parts = batches(len(points), self.blender.cost, max_rows=8192)
        found = runner.local.map(
            self.blender.shares, [(points[part],) for part in parts], "Finding cells"
        )
        gaps = np.concatenate([one for _, one in found])
        moved = [
            shares._replace(rows=shares.rows + part.start)
            for (shares, _), part in zip(found, parts, strict=True)
        ]
        rows, experts, weights = map(np.concatenate, zip(*moved, strict=True))
        weights *= 1 - self.gate.global_weight(gaps)[rows]
        kept = weights > 0
        return ExpertWeights(rows[kept], experts[kept], weights[kept]), gaps

    def predict(
        self, points: Floats, terms: Floats, with_spread: bool, runner: Runner
    ) -> tuple[list[Components], Floats]:
        """Return the cells' components, and the weight that they leave to global experts."""
        shares, gaps = self.shares(points, runner)
        parts = self.experts.predict(points, terms, shares, with_spread, runner)
        left = self.gate.global_weight(gaps)
        if not (with_spread and parts):
            return parts, left
        assert self.experts.shared
        joined = Components.join(parts)
        # The factor leaves alone the variance that comes from the shared coefficients.
        common = (joined.loadings**2).sum(axis=1)[:, None] * np.diag(self.experts.shared.covariance)
        own = np.maximum(joined.field_variance - common, 0)
        average = joined.total(own, len(points)) / np.maximum(1 - left, 1e-300)[:, None]
        factors = self.gate.variance_factor(gaps, average)[joined.rows]
        return [joined._replace(field_variance=common + factors * own)], left


@dataclass(frozen=True)
class Stack:
    """Experts that each predict anywhere in space, with constant weights, and perhaps cells."""

    basis: TrendBasis
    global_experts: ExpertSet
    global_weights: Floats
    cells: Cells | None = None

    @property
    def n_targets(self) -> int:
        return int(self.global_experts.experts[0].dual.shape[2])

    @property
    def partitions(self) -> ExpertSet:
        """The experts among which the rows were split."""
        return self.cells.experts if self.cells else self.global_experts

    def global_mixture(self) -> Iterator[tuple[int, int, float]]:
        """Yield each global expert that counts, a place among its candidates, and its weight."""
        for index in np.flatnonzero(self.global_weights):
            for place, weight in enumerate(self.global_experts.experts[index].weights):
                yield int(index), place, self.global_weights[index] * weight

    @property
    def batch_size(self) -> int:
        """The queries to predict at once. Each batch factorises the experts that it needs."""
        if self.cells:
            size = min(max(len(self.cells.blender.cells), _MIN_BATCH), _MAX_BATCH)
        else:
            size = _MAX_COMPONENTS // sum(1 for _ in self.global_mixture())
            size = max(size, 4 * max(map(len, self.global_experts.members)))
        return max(size // self.n_targets, 256)

    def partition_weights(self, points: Floats, runner: Runner) -> sparse.csr_array:
        """Return the weights of the main experts, with a row per point."""
        if self.cells:
            shares = self.cells.shares(points, runner)[0]
        else:
            size = 3 * len(points) * int(np.count_nonzero(self.global_weights))
            check_output_size("The weights", size, "They are constant: see partition_weights_.")
            shares = ExpertWeights.constant(np.ones(len(points)), self.global_weights)
        shape = (len(points), len(self.partitions.experts))
        return sparse.csr_array((shares.weights, (shares.rows, shares.experts)), shape=shape)

    def predict(self, rows: Rows, latent: bool, with_spread: bool, runner: Runner) -> Components:
        """Return the mixture at each row: of the targets, or of the `latent` field."""
        points = rows.points
        terms = self.basis(rows) * (not latent)
        parts: list[Components] = []
        left = np.ones(len(points))
        if self.cells:
            parts, left = self.cells.predict(points, terms, with_spread, runner)
            if self.cells.is_residual:
                coarse = coarse_field(self.global_experts, points, runner)
                parts = [part._replace(mean=part.mean + coarse[part.rows]) for part in parts]
        shares = ExpertWeights.constant(left, self.global_weights)
        factor = self.cells.gate.global_factor if self.cells else 1.0
        for part in self.global_experts.predict(points, terms, shares, with_spread, runner):
            parts.append(part._replace(field_variance=factor * part.field_variance))
        return Components.join(parts)


def stream_marginals(
    stacks: Sequence[Stack],
    rows: Rows,
    latent: bool,
    include_noise: bool,
    with_spread: bool,
    runner: Runner,
) -> Iterator[Marginals]:
    """Yield the distributions of the targets, or of the `latent` field, batch by batch.

    The work of one batch is shared out by expert, so that each is factorised once for it.
    """
    step = min(stack.batch_size for stack in stacks)
    for start in range(0, len(rows.points), step):
        batch = rows.take(slice(start, start + step))
        groups = [stack.predict(batch, latent, with_spread, runner) for stack in stacks]
        if with_spread:
            yield from padded_batches([group.mixtures(include_noise) for group in groups])
        else:
            mean = np.hstack([group.total(group.mean, len(batch.points)) for group in groups])
            yield Marginals(mean[None], np.zeros(1))
