"""Training data in the form that every model fits."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._utils.repeated import is_repeated, joined

from .columns import Rows
from .labels import first_rows, label_new_sites, label_rows
from .sites import Sites
from .trend_basis import TrendBasis

# scikit-learn's, which is a jitter and no real noise.
DEFAULT_ALPHA = 1e-10
# Relative to the targets' variance. The value that stands in for a wild one then moves no
# prediction by more than a ten-thousandth of their spread.
_WILD_NOISE = 1e4


class TargetScaling(NamedTuple):
    """Each target is ``offset + scale * normalised``."""

    offset: Floats
    scale: Floats

    @classmethod
    def from_targets(cls, y: Floats, normalize: bool) -> "TargetScaling":
        """Use the mean and standard deviation. A constant target keeps its unit."""
        if not normalize:
            return cls(np.zeros(y.shape[1]), np.ones(y.shape[1]))
        lowest = y.min(axis=0)
        spread = np.ptp(y, axis=0)
        # Within [0, 1] the squares neither overflow nor underflow.
        unit = (y - lowest) / np.where(spread > 0, spread, 1)
        return cls(
            lowest + spread * unit.mean(axis=0), np.where(spread > 0, spread * unit.std(axis=0), 1)
        )


class History(NamedTuple):
    """The targets and the known noise as they were given, with a row for each of `X_train_`.

    The last search saw `n_searched` of them. `surprise` is how far the later ones disagree with it.
    """

    y: Floats
    noise_variance: Floats
    n_searched: int
    surprise: float = 0.0


@dataclass(frozen=True)
class TrainingData:
    """The rows that carry information, with targets and known noise in normalised units.

    Attributes
    ----------
    rows : Rows
        The inputs, split by role.
    targets : ndarray of shape (n_rows, n_targets)
        The latent z. An ordinary value stands in for each wild one.
    known_noise : ndarray of shape (n_rows, 1) or (n_rows, n_targets)
        `alpha` plus `noise_variance`, and the noise of any pseudo-observation.
    is_wild : ndarray of shape (n_rows, n_targets)
        The values that no model should follow.
    site_labels : ndarray of shape (n_rows,)
        Each row's site. The numbers are random, so the first sites are a sample of all. They do
        not depend on the order of the rows.
    row_numbers : ndarray of shape (n_rows,)
        Each row's place in the caller's X.
    positions : ndarray of shape (n_samples,)
        For each of the caller's rows, the row here that stands for it, or -1 if none does.
    on_sphere : bool
        Whether the first three columns of the points lie on the unit sphere.
    has_noise_variance : bool
        Whether any row has known noise in the units of y.
    has_pseudo_rows : bool
        Whether some rows stand for censored or discrete ones. Their noise is then exact, but no
        measure of how far they scatter.
    """

    rows: Rows
    targets: Floats
    known_noise: Floats
    is_wild: NDArray[np.bool_]
    site_labels: Indices
    row_numbers: Indices
    positions: Indices
    on_sphere: bool
    has_noise_variance: bool
    has_pseudo_rows: bool = False

    @property
    def n_targets(self) -> int:
        return int(self.targets.shape[1])

    @property
    def shares_noise(self) -> bool:
        """Whether all targets have the same known noise, and so can share a factorisation."""
        return self.known_noise.shape[1] == 1 or bool(
            (self.known_noise == self.known_noise[:, :1]).all()
        )

    def per_sample(self, values: NDArray, masked: float) -> NDArray:
        """Return values for each of the caller's rows, given those of the rows here."""
        spread = values[self.positions]
        spread[self.positions < 0] = masked
        return spread

    def with_rows(
        self, rows: Rows, targets: Floats, known_noise: Floats, drops_copies: bool
    ) -> "TrainingData":
        """Return the data with more rows. With `drops_copies`, mere copies add nothing."""
        n_old = len(self.targets)
        labels, twins = label_new_sites(self.rows.points, self.site_labels, rows.points)
        places = n_old + np.arange(len(targets))
        sources = places
        if drops_copies:
            old = np.column_stack(
                [self.site_labels[twins], self.rows.covariates[twins], self.targets[twins]]
            )
            kinds = label_rows(
                np.vstack([old, np.column_stack([labels, rows.covariates, targets])])
            )
            sources = np.append(twins, places)[first_rows(kinds)[kinds[len(twins) :]]]
        kept = np.flatnonzero(sources == places)
        sources = np.where(sources < n_old, sources, n_old + places[kept].searchsorted(sources))
        return replace(
            self,
            rows=Rows(*map(np.concatenate, zip(self.rows[:2], rows.take(kept)[:2], strict=True))),
            targets=np.vstack([self.targets, targets[kept]]),
            known_noise=joined(self.known_noise, known_noise[kept]),
            is_wild=np.vstack([self.is_wild, np.zeros(targets[kept].shape, dtype=bool)]),
            site_labels=np.append(self.site_labels, labels[kept]),
            row_numbers=np.append(self.row_numbers, len(self.positions) + kept),
            positions=np.append(self.positions, sources),
        )

    def split_targets(self, together: bool) -> list["TrainingData"]:
        """Return the groups of targets that are fitted as one: all of them, or each alone."""
        if together or self.n_targets == 1:
            return [self]
        known_noise = np.broadcast_to(self.known_noise, self.targets.shape)
        return [
            replace(
                self,
                targets=self.targets[:, [target]],
                known_noise=known_noise[:, [target]],
                is_wild=self.is_wild[:, [target]],
            )
            for target in range(self.n_targets)
        ]

    def table(self, basis: TrendBasis) -> Sites:
        """Return the rows of targets that share their noise, with their trend's terms.

        A row that is wild in any of them gets so much noise that it barely counts.
        """
        known_noise = self.known_noise[:, 0]
        if self.is_wild.any():
            added = _WILD_NOISE * self.targets.var(axis=0).max()
            known_noise = known_noise + added * self.is_wild.any(axis=1)
        elif not is_repeated(known_noise):
            known_noise = np.ascontiguousarray(known_noise)
        return Sites.of_rows(self.rows.points, self.targets, known_noise, basis(self.rows))
