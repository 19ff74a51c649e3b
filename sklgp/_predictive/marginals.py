"""The predictive distribution of each row on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches

# Student's t is normal to double precision well before this, and the formulas stay finite.
NORMAL_DEGREES = 1e15
# The numbers in one array of a padded batch. The formulas make a dozen such arrays.
_MAX_ENTRIES = 200_000


class Correlations(NamedTuple):
    """A few correlation matrices between targets, and the number of each component's."""

    matrices: Floats
    numbers: Indices

    @classmethod
    def join(cls, parts: Sequence["Correlations"]) -> "Correlations":
        """Return one flat list of components after another."""
        counts = [len(part.matrices) for part in parts]
        starts = np.cumsum(counts) - counts
        numbers = [part.numbers + start for part, start in zip(parts, starts, strict=True)]
        return cls(np.concatenate([part.matrices for part in parts]), np.concatenate(numbers))

    def whiten(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the squared Mahalanobis lengths of z, and the diagonals of their factors."""
        used, numbers = np.unique(self.numbers, return_inverse=True)
        factors = np.linalg.cholesky(self.matrices[used])
        inverses = np.linalg.inv(factors)
        flat = z.reshape(numbers.size, -1, 1)
        squared = np.empty(numbers.size)
        for part in batches(len(flat), 100 * factors[0].size):
            squared[part] = ((inverses[numbers.ravel()[part]] @ flat[part]) ** 2).sum(axis=(1, 2))
        diagonals = np.einsum("kii->ki", factors)[numbers.ravel()]
        return squared.reshape(*z.shape[:2], 1), diagonals.reshape(z.shape)


@dataclass(frozen=True)
class Marginals:
    """Mixtures of Student-t distributions. Infinite degrees of freedom give normal ones.

    `location` has shape (components, rows, targets), and the next three broadcast to it. `std` is
    a component's standard deviation, so `degrees` must exceed 2. With `correlations`, each
    component is a multivariate t over the targets.
    """

    location: Floats
    std: Floats
    degrees: Floats | float = np.inf
    weights: Floats | float = 1.0
    correlations: Correlations | None = None

    @classmethod
    def side_by_side(cls, groups: Sequence["Marginals"]) -> "Marginals":
        """Join independent groups of targets. Shorter mixtures get components of no weight."""
        if len(groups) == 1:
            return groups[0]
        n_components = max(len(group.location) for group in groups)
        by_group = [group._padded(n_components) for group in groups]
        location, std, degrees, weights = map(np.dstack, zip(*by_group, strict=True))
        return cls(location, std, degrees, weights)

    @classmethod
    def mixture(cls, parts: Sequence["Marginals"], shares: Sequence[float]) -> "Marginals":
        """Return the distribution that is each of some others with a given probability."""
        arrays = [
            replace(part, weights=part.weights * share)._padded(len(part.location))
            for part, share in zip(parts, shares, strict=True)
        ]
        location, std, degrees, weights = map(np.concatenate, zip(*arrays, strict=True))
        return cls(location, std, degrees if np.isfinite(degrees).any() else np.inf, weights)

    def _padded(self, n_components: int) -> Sequence[Floats]:
        """Return the four arrays in full. The last component is repeated, with no weight."""
        *others, weights = np.broadcast_arrays(self.location, self.std, self.degrees, self.weights)
        if len(weights) == n_components:
            return [*others, weights]
        added = [(0, n_components - len(weights)), (0, 0), (0, 0)]
        return [*(np.pad(one, added, "edge") for one in others), np.pad(weights, added)]

    def rescaled(self, offset: Floats, scale: Floats) -> "Marginals":
        """Return the distribution of ``offset + scale * y``."""
        location = offset + scale * self.location
        return Marginals(location, scale * self.std, self.degrees, self.weights, self.correlations)

    def moved(self, shifts: Floats | float) -> "Marginals":
        """Return the distribution of ``shifts + y``."""
        return replace(self, location=self.location + shifts)

    def _part(self, rows: slice | Indices, targets: slice) -> "Marginals":
        def part(array: Floats | float) -> Floats:
            whole = np.broadcast_to(
                array, (*self.location.shape[:2], np.shape(np.atleast_1d(array))[-1])
            )
            return whole[:, rows, targets if whole.shape[2] > 1 else slice(None)]

        degrees = part(self.degrees) if np.ndim(self.degrees) else self.degrees
        return Marginals(part(self.location), part(self.std), degrees, part(self.weights))

    def take(self, rows: slice | Indices) -> "Marginals":
        """Return some of the rows."""
        if isinstance(rows, slice) and rows == slice(0, self.location.shape[1]):
            return self
        correlations = self.correlations
        if correlations:
            correlations = correlations._replace(numbers=correlations.numbers[:, rows])
        return replace(self._part(rows, slice(None)), correlations=correlations)

    def of_target(self, target: int) -> "Marginals":
        """Return one of the targets."""
        if self.location.shape[2] == 1 and self.correlations is None:
            return self
        return self._part(slice(None), slice(target, target + 1))

    def with_jumps(self, jumps: Floats, shares: Floats) -> "Marginals":
        """Return the mixture of this and its copies, moved by jumps of these probabilities."""
        location, std, weights = np.broadcast_arrays(self.location, self.std, self.weights)
        copies = (len(jumps) + 1, 1, 1)
        degrees = self.degrees
        if np.ndim(degrees):
            degrees = np.tile(np.broadcast_to(degrees, location.shape), copies)
        return Marginals(
            np.concatenate([location + jump for jump in (0, *jumps)]),
            np.tile(std, copies),
            degrees,
            np.concatenate([weights * share for share in (1 - shares.sum(), *shares)]),
        )

    def latent_of(self, y: Floats) -> Floats:
        return y

    def mean(self) -> Floats:
        """Return the means, with shape (rows, targets)."""
        if np.ndim(self.weights) == 0:
            return self.weights * self.location.sum(axis=0)
        return (self.weights * self.location).sum(axis=0)

    def total_std(self) -> Floats:
        """Return the standard deviations, with shape (rows, targets)."""
        if len(self.location) == 1:
            return (self.std + np.zeros(self.location.shape))[0]
        offsets, stds = np.broadcast_arrays(self.location - self.mean(), self.std)
        weights = np.broadcast_to(self.weights, offsets.shape)
        with np.errstate(all="ignore"):
            squares = sum(np.einsum("c...,c...,c...->...", weights, x, x) for x in (offsets, stds))
        if np.all((squares > 1e-250) & (squares < np.inf)):
            return np.sqrt(squares)
        # This takes several times as long, but neither overflows nor underflows.
        return np.hypot.reduce(np.sqrt(weights) * np.hypot(stds, offsets), axis=0)

    def _degrees_and_scale(self) -> tuple[Floats, Floats]:
        degrees = np.minimum(self.degrees, NORMAL_DEGREES)
        return degrees, np.maximum(self.std * np.sqrt(1 - 2 / degrees), 1e-300)

    def standardized(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return y as each component's standard t value, with its degrees and its scale."""
        degrees, scale = self._degrees_and_scale()
        with np.errstate(over="ignore"):
            return np.clip((y - self.location) / scale, -1e150, 1e150), degrees, scale

    def log_density(self, y: Floats) -> Floats:
        """Return the log densities at y, with shape (rows, targets)."""
        z, degrees, scale = self.standardized(y)
        logs = t_log_density(z, degrees) - np.log(scale)
        return logs[0] if len(logs) == 1 else special.logsumexp(logs, b=self.weights, axis=0)

    def joint_log_density(self, y: Floats) -> Floats:
        """Return the log density of each row's targets together, with shape (rows,)."""
        if self.correlations is None:
            return self.log_density(y).sum(axis=1)
        n_targets = y.shape[1]
        z, degrees, scale = self.standardized(y)
        # Whitening may magnify z, whose square must stay finite.
        squared, diagonals = self.correlations.whiten(np.clip(z, -1e140, 1e140))
        widths = np.sqrt(np.pi * degrees) * scale * diagonals
        gamma_ratios = special.poch((degrees + np.arange(n_targets)) / 2, 0.5)
        logs = (np.log(gamma_ratios) - np.log(widths)).sum(axis=2, keepdims=True)
        logs -= (degrees + n_targets) / 2 * np.log1p(squared / degrees)
        return special.logsumexp(logs, b=self.weights, axis=0)[:, 0]

    def cdf(self, y: Floats) -> Floats:
        """Return the probabilities of at most y, with shape (rows, targets)."""
        z, degrees, _ = self.standardized(y)
        return np.minimum((self.weights * t_cdf(z, degrees)).sum(axis=0), 1)

    def survival(self, y: Floats) -> Floats:
        """Return the probabilities of more than y, which keep their digits where they are small."""
        return replace(self, location=-self.location).cdf(-y)

    def shortfall(self, y: Floats) -> Floats:
        """Return the expected distances below y, with shape (rows, targets)."""
        z, degrees, scale = self.standardized(y)
        tail = scale * np.exp(t_log_density(z, degrees)) * ((degrees + z**2) / (degrees - 1))
        parts = np.maximum((y - self.location) * t_cdf(z, degrees) + tail, 0)
        return (self.weights * parts).sum(axis=0)

    def quantile(self, probability: float) -> Floats:
        """Return one quantile, with shape (rows, targets)."""
        degrees, scale = self._degrees_and_scale()
        distinct, places = np.unique(degrees, return_inverse=True)
        standard = np.where(
            distinct < NORMAL_DEGREES,
            special.stdtrit(distinct, probability),
            special.ndtri(probability),
        )
        own = self.location + scale * standard[places].reshape(np.shape(degrees))
        if len(own) == 1:
            return own[0]
        parts = (self.location, self.std, degrees, self.weights)
        flat: list[Any] = [np.broadcast_to(part, own.shape).reshape(len(own), -1) for part in parts]
        quantiles = _mixture_quantile(Marginals(*flat), own.reshape(len(own), -1), probability)
        return quantiles.reshape(own.shape[1:])


class RaggedMixtures:
    """Mixtures whose number of components differs from row to row, as one flat list.

    Component c belongs to row ``rows[c]``. `location` and `std` have shape (components, targets).
    """

    def __init__(
        self,
        rows: Indices,
        weights: Floats,
        location: Floats,
        std: Floats,
        degrees: Floats,
        correlations: Correlations,
    ) -> None:
        self._weights = weights
        self._location = location
        self._std = std
        self._degrees = degrees
        self._correlations = correlations
        self._order = np.argsort(rows, kind="stable")
        self.counts = np.bincount(rows)
        self.n_targets = location.shape[1]
        self._starts = np.cumsum(self.counts) - self.counts

    def padded(self, rows: slice, n_components: int) -> Marginals:
        """Return some rows' mixtures. A short one repeats its last component, with no weight."""
        ranks = np.arange(n_components)[:, None]
        chosen = self._order[self._starts[rows] + np.minimum(ranks, self.counts[rows] - 1)]
        weights = self._weights[chosen] * (ranks < self.counts[rows])
        return Marginals(
            self._location[chosen],
            self._std[chosen],
            self._degrees[chosen, None],
            weights[..., None],
            self._correlations._replace(numbers=self._correlations.numbers[chosen]),
        )


def padded_batches(groups: Sequence[RaggedMixtures]) -> Iterator[Marginals]:
    """Yield the distributions of consecutive rows, given independent groups of targets."""
    counts = np.max([group.counts for group in groups], axis=0)
    n_targets = sum(group.n_targets for group in groups)
    step = max(_MAX_ENTRIES // (int(counts.max()) * n_targets), 1)
    for start in range(0, len(counts), step):
        rows = slice(start, start + step)
        yield Marginals.side_by_side([group.padded(rows, counts[rows].max()) for group in groups])


def t_log_density(z: Floats, degrees: Floats | float) -> Floats:
    """Return the log density of Student's t with unit scale."""
    constant = np.log(special.poch(degrees / 2, 0.5) / np.sqrt(np.pi * degrees))
    return constant - (degrees + 1) / 2 * np.log1p(z**2 / degrees)


def t_cdf(z: Floats, degrees: Floats) -> Floats:
    """Return its distribution function."""
    return special.ndtr(z) if np.all(degrees == NORMAL_DEGREES) else special.stdtr(degrees, z)


def _mixture_quantile(mixtures: Marginals, own: Floats, probability: float) -> Floats:
    """Run Newton's method within the bracket that the components' `own` quantiles give.

    Every array has shape (components, mixtures). SciPy's bracketing root finder, which cannot
    use the density, takes half as long again.
    """
    arrays = (mixtures.location, mixtures.std, mixtures.degrees, mixtures.weights)
    low = own.min(axis=0)
    high = own.max(axis=0)
    point = (mixtures.weights * own).sum(axis=0)
    unsettled = np.arange(len(point))
    # Half of these steps are enough to bisect the bracket down to rounding.
    for step in range(100):
        parts: list[Any] = [np.asarray(array)[:, unsettled] for array in arrays]
        mixture = Marginals(*parts)
        at = point[unsettled]
        excess = mixture.cdf(at) - probability
        low[unsettled[excess < 0]] = at[excess < 0]
        high[unsettled[excess >= 0]] = at[excess >= 0]
        with np.errstate(all="ignore"):
            newton = at - excess * np.exp(-mixture.log_density(at))
        is_safe = (newton >= low[unsettled]) & (newton <= high[unsettled])
        # Between far modes Newton's method can crawl, so later steps take turns with bisection.
        is_safe &= step < 8 or step % 2 == 0
        point[unsettled] = np.where(is_safe, newton, (low[unsettled] + high[unsettled]) / 2)
        # The step just taken squares this relative error.
        is_close = is_safe & (np.abs(excess) < 1e-6 * min(probability, 1 - probability))
        unsettled = unsettled[~is_close & (point[unsettled] != at)]
        if not len(unsettled):
            break
    return point
