"""The table that models condition on: single rows, or the means of each site's replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices

from .labels import first_rows, label_rows


class Replicates(NamedTuple):
    """The rows that share their site with others, and what their mean leaves out.

    `deviations` holds each one's targets and then its terms, less their site's. `weights` are
    their shares of the site's mean.
    """

    sites: Indices
    deviations: Floats
    known_noise: Floats
    weights: Floats


@dataclass(frozen=True)
class Sites:
    """Points with their targets, the terms of their linear mean, and their noise.

    A site's noise variance is `known_noise`, plus `shares` times the noise that a kernel gives
    a single row. So a row that was not pooled has a share of 1.
    """

    points: Floats
    targets: Floats
    terms: Floats
    known_noise: Floats
    shares: Floats
    replicates: Replicates | None = None

    @classmethod
    def of_rows(
        cls, points: Floats, targets: Floats, known_noise: Floats, terms: Floats | None = None
    ) -> "Sites":
        """Return rows as they are, each a site of its own."""
        terms = np.empty((len(points), 0)) if terms is None else terms
        return cls(points, targets, terms, known_noise, np.ones(len(points)))

    @classmethod
    def join(cls, tables: Sequence["Sites"]) -> "Sites":
        """Return one table after another, without their replicates."""
        columns = zip(*(table._columns() for table in tables), strict=True)
        points, targets, terms, known_noise, shares = map(np.concatenate, columns)
        return cls(points, targets, terms, known_noise, shares)

    def _columns(self) -> tuple[Floats, ...]:
        return self.points, self.targets, self.terms, self.known_noise, self.shares

    def __len__(self) -> int:
        return len(self.points)

    @property
    def n_targets(self) -> int:
        return int(self.targets.shape[1])

    @property
    def values(self) -> Floats:
        """The targets and then the terms, in a new array."""
        return np.hstack([self.targets, self.terms])

    def take(self, sites: Indices) -> "Sites":
        """Return some of the sites, without their replicates."""
        points, targets, terms, known_noise, shares = (
            column.take(sites, axis=0) for column in self._columns()
        )
        return Sites(points, targets, terms, known_noise, shares)

    def noise(self, white: float | Floats) -> Floats:
        """Return each site's noise variance, under a kernel that gives a row `white`."""
        return self.known_noise + self.shares * white

    def less_trend(self, coefficients: Floats) -> "Sites":
        """Return the sites with the terms times these coefficients taken off their targets."""
        if not coefficients.size:
            return self
        replicates = self.replicates
        if replicates:
            deviations = replicates.deviations.copy()
            deviations[:, : self.n_targets] -= deviations[:, self.n_targets :] @ coefficients
            replicates = replicates._replace(deviations=deviations)
        return replace(
            self, targets=self.targets - self.terms @ coefficients, replicates=replicates
        )

    def standardized(self, variances: Floats, added_noise: Floats) -> "Sites":
        """Add to the known noise of each site's rows, then divide them by that site's std."""
        std = np.sqrt(variances)[:, None]
        replicates = self.replicates
        if replicates:
            own = replicates.sites
            replicates = replicates._replace(
                deviations=replicates.deviations / std[own],
                known_noise=(replicates.known_noise + added_noise[own]) / variances[own],
            )
        known_noise = self.noise(added_noise) / variances
        return Sites(
            self.points, self.targets / std, self.terms / std, known_noise, self.shares, replicates
        )

    def pool(self, labels: Indices, white: float | Floats) -> "Sites":
        """Average the rows of each label by their precision. That tells a GP all that they do.

        The sites come in the order of their labels. `white` is the kernel's noise at each row.
        """
        first = first_rows(labels)
        if len(first) == len(labels):
            return self.take(first)
        values = self.values
        weights = precision_shares(labels, self.noise(white))
        means = weighted_sums(labels, values, weights)
        repeated = np.flatnonzero(np.bincount(labels)[labels] > 1)
        return Sites(
            self.points[first],
            np.ascontiguousarray(means[:, : self.n_targets]),
            np.ascontiguousarray(means[:, self.n_targets :]),
            np.bincount(labels, weights**2 * self.known_noise),
            np.bincount(labels, weights**2),
            Replicates(
                labels[repeated],
                values[repeated] - means[labels[repeated]],
                self.known_noise[repeated],
                weights[repeated],
            ),
        )

    def pool_equals(self, labels: Indices) -> "Sites":
        """Average only the rows that share their known noise too, which suits any kernel.

        A search over kernels needs that, as it changes the noise that `pool` weighs by.
        """
        if labels.max() + 1 < len(labels) and np.ptp(self.known_noise) > 0:
            labels = label_rows(np.column_stack([labels, self.known_noise]))
        return self.pool(labels, 1.0)

    def contrasts(self, white: Floats, floor: Floats) -> Floats:
        """Return the replicates' deviations in units of their noise, given each site's.

        They say nothing of a field, but much about the noise and the covariates.
        """
        if not self.replicates:
            return np.empty((0, self.n_targets + self.terms.shape[1]))
        sites, deviations, known_noise, _ = self.replicates
        noise = np.maximum(known_noise + white[sites], floor[sites])
        return deviations / np.sqrt(noise)[:, None]


def precision_shares(labels: Indices, noise: Floats) -> Floats:
    """Return each row's share of the total precision of its label."""
    least = np.full(labels.max() + 1, np.inf)
    np.minimum.at(least, labels, noise)
    # Relative to the label's best row, so that rows with no noise simply take over.
    weights = np.divide(least[labels], noise, out=np.ones(len(noise)), where=noise > 0)
    return weights / np.bincount(labels, weights)[labels]


def weighted_sums(labels: Indices, values: Floats, weights: Floats) -> Floats:
    """Return the weighted sum of each column over each label's rows."""
    return np.column_stack([np.bincount(labels, weights * column) for column in values.T])
