"""Training data in the form that every model fits."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._utils.repeated import is_repeated, joined, take_rows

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
        lowest = np.nanmin(y, axis=0)
        spread = np.nanmax(y, axis=0) - lowest
        # Within [0, 1] the squares neither overflow nor underflow.
        unit = (y - lowest) / np.where(spread > 0, spread, 1)
        mean, std = (np.nanmean, np.nanstd) if np.isnan(unit).any() else (np.mean, np.std)
        scale = np.where(spread > 0, spread * std(unit, axis=0), 1)
        return cls(lowest + spread * mean(unit, axis=0), scale)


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
        The latent z. An ordinary value stands in for each wild one. NaN was not measured.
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
    def has_gaps(self) -> bool:
        """Whether some row lacks one of the targets."""
        return self.n_targets > 1 and bool(np.isnan(self.targets).any())

    @property
    def shares_noise(self) -> bool:
        """Whether all targets have the same rows and known noise, and so one factorisation."""
        return not self.has_gaps and (
            self.known_noise.shape[1] == 1
            or bool((self.known_noise == self.known_noise[:, :1]).all())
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

    def take(self, kept: Indices) -> "TrainingData":
        """Return some of the rows, with their sites numbered anew in the same order."""
        places = np.full(len(self.targets) + 1, -1)
        places[kept] = np.arange(len(kept))
        return replace(
            self,
            rows=self.rows.take(kept),
            targets=self.targets[kept],
            known_noise=take_rows(self.known_noise, kept),
            is_wild=self.is_wild[kept],
            site_labels=np.unique(self.site_labels[kept], return_inverse=True)[1],
            row_numbers=self.row_numbers[kept],
            positions=places[self.positions],
        )

    def of_target(self, target: int) -> "TrainingData":
        """Return the rows in which one target was measured."""
        if self.n_targets == 1:
            return self
        own = replace(
            self,
            targets=self.targets[:, [target]],
            known_noise=np.broadcast_to(self.known_noise, self.targets.shape)[:, [target]],
            is_wild=self.is_wild[:, [target]],
        )
        is_measured = ~np.isnan(own.targets[:, 0])
        return own if is_measured.all() else own.take(np.flatnonzero(is_measured))

    def split_targets(self, together: bool) -> list["TrainingData"]:
        """Return the groups of targets that are fitted as one: all of them, or each alone."""
        return [self] if together else list(map(self.of_target, range(self.n_targets)))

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
