"""The predictive distribution of many rows together, composed from independent parts.

A model states its errors as a sum of parts, or as a mixture of such sums. The covariance, the
variances of averages and the draws all follow from that one statement.

A part's `spread` turns its standard errors into the targets' errors. With shape (rows, targets)
or (rows, 1) it holds standard deviations, and the targets are independent. With shape
(rows, targets, targets) it holds a root of each row's covariance between targets.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches

from .correlation import Correlation, SameWithinSites, standard_normal
from .covariance_sum import CovarianceSum
from .group_sums import GroupSums

Total = CovarianceSum | GroupSums

# The multiply-adds that drawing or moving one number is worth.
_DRAW_COST = 100


class Part(Protocol):
    """Errors of zero mean."""

    def add_covariance(self, total: Total) -> None:
        """Add their covariance between rows, for each target."""

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        """Add draws to an array of shape (rows, targets, n_samples)."""


class Joint(Protocol):
    """What a model supplies for questions about many rows. `shape` is (rows, targets)."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def add_covariance(self, total: Total) -> None:
        """Add the covariance between rows, for each target."""

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return a new array of shape (rows, targets, n_samples)."""


def covariance_of(joint: Joint) -> Floats:
    """Return the covariance between rows, with shape (rows, rows, targets)."""
    total = CovarianceSum.zeros(*joint.shape)
    joint.add_covariance(total)
    return total.finish()


def draw_batches(draws: Floats) -> list[slice]:
    """Split the rows of an array of draws, so that work on it needs little more memory."""
    return batches(len(draws), _DRAW_COST * draws[:1].size)


def _spread_out(spread: Floats, standard: Floats) -> Floats:
    return spread @ standard if spread.ndim == 3 else spread[..., None] * standard


@dataclass(frozen=True)
class Independent:
    """An error of its own in every row, such as noise."""

    spread: Floats

    def add_covariance(self, total: Total) -> None:
        total.add_diagonal((np.atleast_3d(self.spread) ** 2).sum(axis=2))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        if self.spread.any():
            for part in draw_batches(out):
                out[part] += _spread_out(self.spread[part], rng.standard_normal(out[part].shape))


@dataclass(frozen=True)
class Correlated:
    """The errors of a field. All targets share their correlation between rows."""

    spread: Floats
    correlation: Correlation

    def add_covariance(self, total: Total) -> None:
        total.add_correlated(self.spread, self.correlation)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        at_sites, sites = self.correlation.sample(out[0].size, rng)
        for part in draw_batches(out):
            standard = at_sites[sites[part]].reshape(out[part].shape)
            out[part] += _spread_out(self.spread[part], standard)


@dataclass(frozen=True)
class LowRank:
    """`loadings` times a few standard normal errors, such as those of a trend's coefficients.

    Each target has errors of its own, which its `std` multiplies.
    """

    loadings: Floats
    std: Floats | float = 1.0

    def add_covariance(self, total: Total) -> None:
        total.add_low_rank(self.loadings, self.std)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        errors = standard_normal(rng, (self.loadings.shape[1], *out.shape[1:]))
        self.add_effects(out, errors * np.reshape(self.std, (-1, 1)))

    def add_effects(self, out: Floats, errors: Floats) -> None:
        """Add the effects of given errors, of shape (rank, targets, n_samples)."""
        rank = len(errors)
        for part in batches(len(out), (_DRAW_COST + rank) * out[:1].size) if rank else []:
            out[part] += np.tensordot(self.loadings[part], errors, 1)


@dataclass(frozen=True)
class SharedByLabel:
    """One error for all the rows that have a label, with a std for each target. -1 has none."""

    labels: Indices
    std: Floats

    def add_covariance(self, total: Total) -> None:
        spread = (self.labels >= 0)[:, None] * self.std
        total.add_correlated(spread, SameWithinSites(self.labels + 1))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        errors = self.std[:, None] * standard_normal(rng, (self.labels.max() + 2, *out.shape[1:]))
        errors[-1] = 0
        for part in draw_batches(out):
            out[part] += errors[self.labels[part]]


@dataclass(frozen=True)
class OnRows:
    """A part that only some of the rows have. They ascend."""

    rows: Indices
    part: Part

    def add_covariance(self, total: Total) -> None:
        self.part.add_covariance(total.on_rows(self.rows))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        draws = np.zeros((len(self.rows), *out.shape[1:]))
        self.part.add_draws(draws, rng)
        for part in draw_batches(draws):
            out[self.rows[part]] += draws[part]


@dataclass(frozen=True)
class OnTarget:
    """A part that only one of the targets has."""

    target: int
    part: Part

    def add_covariance(self, total: Total) -> None:
        self.part.add_covariance(total.on_targets(slice(self.target, self.target + 1)))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        self.part.add_draws(out[:, self.target : self.target + 1], rng)


@dataclass(frozen=True)
class Scaled:
    """Some parts, times a factor for each row."""

    factors: Floats
    parts: Sequence[Part]

    def add_covariance(self, total: Total) -> None:
        for part in self.parts:
            part.add_covariance(total.scaled(self.factors))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        draws = JointSum(np.zeros(out.shape[:2]), self.parts).sample(out.shape[2], rng)
        for rows in draw_batches(out):
            out[rows] += self.factors[rows, None, None] * draws[rows]


@dataclass(frozen=True)
class Shift:
    """No error, but an addition to the mean."""

    mean: Floats

    def add_covariance(self, total: Total) -> None:
        pass

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        out += self.mean[..., None]


@dataclass(frozen=True)
class HeavyTailed:
    """Parts that share one uncertain scale: a multivariate t with the covariance of their sum."""

    parts: Sequence[Part]
    degrees: float

    def add_covariance(self, total: Total) -> None:
        for part in self.parts:
            part.add_covariance(total)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        is_normal = np.isinf(self.degrees)
        draws = out if is_normal else np.zeros(out.shape)
        for part in self.parts:
            part.add_draws(draws, rng)
        if not is_normal:
            scales = np.sqrt((self.degrees - 2) / rng.chisquare(self.degrees, out.shape[1:]))
            for rows in draw_batches(out):
                out[rows] += scales * draws[rows]


@dataclass(frozen=True)
class JointSum:
    """A mean of shape (rows, targets), plus independent parts."""

    mean: Floats
    parts: Sequence[Part]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def add_covariance(self, total: Total) -> None:
        for part in self.parts:
            part.add_covariance(total)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        out = np.empty((*self.shape, n_samples))
        for rows in draw_batches(out):
            out[rows] = self.mean[rows, :, None]
        for part in self.parts:
            part.add_draws(out, rng)
        return out


@dataclass(frozen=True)
class Widened:
    """Any distribution, plus independent parts."""

    joint: Joint
    parts: Sequence[Part]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.joint.shape

    def add_covariance(self, total: Total) -> None:
        self.joint.add_covariance(total)
        for part in self.parts:
            part.add_covariance(total)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        out = self.joint.sample(n_samples, rng)
        for part in self.parts:
            part.add_draws(out, rng)
        return out


def allot_draws(
    weights: Floats, n_samples: int, rng: np.random.Generator
) -> Iterator[tuple[int, Indices]]:
    """Yield each component of a mixture that gets any draws, with those draws' places.

    This is systematic sampling: every component gets its share to within one draw.
    """
    positions = (rng.permutation(n_samples) + rng.random()) / n_samples
    # Shuffled, because components with a period would otherwise be met at the same phase.
    order = rng.permutation(len(weights))
    sources = order[np.searchsorted(np.cumsum(weights[order])[:-1], positions, side="right")]
    for source in np.unique(sources):
        yield int(source), np.flatnonzero(sources == source)


@dataclass(frozen=True)
class JointMixture:
    """One of several sums, with these probabilities. Each is built only while it is needed."""

    shape: tuple[int, ...]
    weights: Floats
    component: Callable[[int], JointSum]

    def beside(self, other: JointSum, share: float) -> "JointMixture":
        """Return the mixture with one more component, which has this probability."""
        last = len(self.weights)
        return JointMixture(
            self.shape,
            np.append((1 - share) * self.weights, share),
            lambda index: other if index == last else self.component(index),
        )

    def add_covariance(self, total: Total) -> None:
        """Add the mean of the components' covariances, and the covariance of their means."""
        means = np.empty((*self.shape, len(self.weights)))
        for index, weight in enumerate(self.weights):
            component = self.component(index)
            component.add_covariance(total.weighted(weight))
            means[..., index] = component.mean
        offsets = (means - (means @ self.weights)[..., None]) * np.sqrt(self.weights)
        for target in range(self.shape[1]):
            LowRank(offsets[:, target]).add_covariance(total.on_targets(slice(target, target + 1)))

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        out = np.empty((*self.shape, n_samples))
        for index, places in allot_draws(self.weights, n_samples, rng):
            draws = self.component(index).sample(len(places), rng)
            for rows in draw_batches(draws):
                out[rows, :, places] = draws[rows]
        return out


@dataclass(frozen=True)
class SideBySide:
    """Independent groups of targets, in order."""

    groups: Sequence[Joint]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.groups[0].shape[0], sum(group.shape[1] for group in self.groups)

    def add_covariance(self, total: Total) -> None:
        first = 0
        for group in self.groups:
            group.add_covariance(total.on_targets(slice(first, first + group.shape[1])))
            first += group.shape[1]

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        parts = [group.sample(n_samples, rng) for group in self.groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
