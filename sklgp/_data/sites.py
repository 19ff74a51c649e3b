"""The table that models condition on: single rows, or the means of each site's replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.repeated import is_repeated, repeated, take_rows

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
        return cls(points, targets, terms, known_noise, repeated(1.0, len(points)))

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
            take_rows(column, sites) for column in self._columns()
        )
        return Sites(points, targets, terms, known_noise, shares)

    def noise(self, white: float | Floats) -> Floats:
        """Return each site's noise variance, under a kernel that gives a row `white`."""
        return self.known_noise + self.shares * white

    def noise_view(self, white: float | Floats) -> Floats:
        """Do as `noise`, but take no memory if every site has the same."""
        if all(map(is_repeated, (self.known_noise, self.shares, white))):
            return repeated(
                self.known_noise[0] + self.shares[0] * np.atleast_1d(white)[0], len(self)
            )
        return self.noise(white)

    def less_trend(self, coefficients: Floats) -> "Sites":
        """Return the sites with the terms times these coefficients taken off their targets."""
        if not coefficients.size:
            return self
        replicates = self.replicates
        if replicates:
            deviations = replicates.deviations.copy()
            deviations[:, : self.n_targets] -= deviations[:, self.n_targets :] @ coefficients
            replicates = replicates._replace(deviations=deviations)
        terms = self.terms[:1] if is_repeated(self.terms) else self.terms
        return replace(self, targets=self.targets - terms @ coefficients, replicates=replicates)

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
        weights = precision_shares(labels, self.noise_view(white))
        targets = weighted_sums(labels, self.targets, weights)
        terms = weighted_sums(labels, self.terms, weights)
        known_noise = np.bincount(labels, weights**2 * self.known_noise)
        shares = np.bincount(labels, weights**2)

        is_shared = (np.bincount(labels) > 1)[labels]
        weights = weights[is_shared]
        own = labels[is_shared]
        deviations = np.empty((len(own), self.n_targets + terms.shape[1]))
        columns = zip([*self.targets.T, *self.terms.T], [*targets.T, *terms.T], strict=True)
        for out, (column, means) in zip(deviations.T, columns, strict=True):
            out[:] = column[is_shared]
            out -= means[own]
        row_noise = take_rows(self.known_noise, np.flatnonzero(is_shared))
        replicates = Replicates(own, deviations, row_noise, weights)
        return Sites(self.points[first], targets, terms, known_noise, shares, replicates)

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
    if is_repeated(noise):
        return (1 / np.maximum(np.bincount(labels), 1))[labels]
    least = np.full(labels.max() + 1, np.inf)
    np.minimum.at(least, labels, noise)
    # Relative to the label's best row, so that rows with no noise simply take over.
    weights = np.divide(least[labels], noise, out=np.ones(len(noise)), where=noise > 0)
    return weights / np.bincount(labels, weights)[labels]


def weighted_sums(labels: Indices, values: Floats, weights: Floats) -> Floats:
    """Return the weighted sum of each column over each label's rows."""
    sums = np.empty((labels.max() + 1, values.shape[1]))
    for out, column in zip(sums.T, values.T, strict=True):
        out[:] = np.bincount(labels, weights * column)
    return sums
