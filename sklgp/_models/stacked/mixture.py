"""From flat lists of components to the marginals that the base class reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import Runner

from .components import Components
from .stack import Stack

# The entries of a padded batch.
_MAX_ENTRIES = 200_000


@dataclass(frozen=True)
class CorrelatedMarginals(Marginals):
    """Mixtures of multivariate t. `correlation` has shape (components, rows, targets, targets)."""

    correlation: Floats | float = 1.0

    def rescaled(self, offset: Floats, scale: Floats) -> "CorrelatedMarginals":
        return replace(self, location=offset + scale * self.location, std=scale * self.std)

    def log_density(self, y: Floats) -> Floats:
        """Return the joint log density of each row, shared equally among its targets."""
        degrees, scale = self._degrees_and_scale()
        n_targets = y.shape[1]
        factor = np.linalg.cholesky(np.asarray(self.correlation))
        with np.errstate(over="ignore"):
            errors = np.clip((y - self.location) / scale, -1e140, 1e140)
        squared = (np.linalg.solve(factor, errors[..., None]) ** 2).sum(axis=2)
        widths = np.sqrt(np.pi * degrees) * scale * np.diagonal(factor, axis1=2, axis2=3)
        rises = special.poch((degrees + np.arange(n_targets)) / 2, 0.5)
        logs = (np.log(rises) - np.log(widths)).sum(axis=2, keepdims=True)
        logs -= (degrees + n_targets) / 2 * np.log1p(squared / degrees)
        joint = special.logsumexp(logs, b=self.weights, axis=0)
        return np.broadcast_to(joint / n_targets, y.shape)


class _Padded:
    """Finds the components of a run of rows. Short lists repeat their last, with no weight."""

    def __init__(self, components: Components, n_rows: int) -> None:
        self.components = components
        self.order = np.argsort(components.rows, kind="stable")
        self.counts = np.bincount(components.rows, minlength=n_rows)
        self.starts = np.cumsum(self.counts) - self.counts

    def marginals(self, rows: slice, depth: int, include_noise: bool) -> CorrelatedMarginals:
        parts = self.components
        ranks = np.arange(depth)[:, None]
        at = self.order[self.starts[rows] + np.minimum(ranks, self.counts[rows] - 1)]
        weights = parts.weights[at] * (ranks < self.counts[rows])
        return CorrelatedMarginals(
            parts.mean[at],
            np.sqrt(parts.field_variance[at] + include_noise * parts.noise_variance[at]),
            parts.degrees[at, None],
            weights[..., None],
            parts.correlation[at],
        )


def _mixtures(
    groups: Sequence[Components], n_rows: int, include_noise: bool
) -> Iterator[Marginals]:
    """Yield the distributions of consecutive rows. Groups of targets are independent."""
    padded = [_Padded(group, n_rows) for group in groups]
    counts = np.max([one.counts for one in padded], axis=0)
    n_targets = sum(group.mean.shape[1] for group in groups)
    step = max(_MAX_ENTRIES // (int(counts.max()) * n_targets**2), 1)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        parts = [one.marginals(rows, counts[rows].max(), include_noise) for one in padded]
        if len(parts) == 1:
            yield parts[0]
        else:
            names = ("location", "std", "degrees", "weights")
            yield Marginals(*(np.dstack([getattr(one, name) for one in parts]) for name in names))


def marginals(
    stacks: Sequence[Stack],
    rows: Rows,
    latent: bool,
    include_noise: bool,
    with_spread: bool,
    runner: Runner,
) -> Iterator[Marginals]:
    """Yield the distributions of the targets, or of the `latent` field, batch by batch."""
    step = min(stack.batch_size for stack in stacks)
    for start in range(0, len(rows.points), step):
        batch = rows.take(slice(start, start + step))
        groups = [stack.predict(batch, latent, with_spread, runner) for stack in stacks]
        if with_spread:
            yield from _mixtures(groups, len(batch.points), include_noise)
        else:
            mean = np.hstack([group.total(group.mean, len(batch.points)) for group in groups])
            yield Marginals(mean[None], np.zeros(1))
