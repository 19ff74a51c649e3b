"""The fitted model of one target."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._fitting.noise_field import NoiseField
from sklgp._solvers.trend import TrendBasis

from .detail import Detail, split_noise
from .frame import Frame
from .member import Member


def faded(factor: float, signal: Floats, noise: Floats) -> Floats:
    """Return a factor that holds among the data, and turns to 1 where the signal dominates."""
    return factor + (1 - factor) * (signal / (signal + noise)) ** 4


class Spread(NamedTuple):
    """The parts of each row's variance, for targets of unit size.

    `wavelets` is the members' average variance, and `disagreement` has their means' deviations,
    scaled to add their variance. `beyond` is the prior outside the box. A `share` of those
    three counts, and `detail` is added. Kriging cannot undo an error in the covariates' slopes,
    so `slopes` has loadings that restore the rest of their variance.
    """

    wavelets: Floats
    disagreement: Floats
    beyond: Floats
    share: Floats
    detail: Floats
    slopes: Floats
    noise: Floats

    def signal(self) -> Floats:
        """Return the variance of the noise-free function."""
        smooth = self.wavelets + (self.disagreement**2).sum(axis=1) + self.beyond
        return self.share * smooth + self.detail + (self.slopes**2).sum(axis=1)


@dataclass(frozen=True)
class Field:
    """An ensemble of shifted grids, a noise field, and perhaps a kriged detail.

    They model the target less `center`, over `unit`. `inflation` corrects the variance
    among the data: of the detail and the noise, or else of the wavelets and the noise. The detail
    sees the noise averaged over a site's `n_repeats` rows.
    """

    frame: Frame
    trend: TrendBasis
    center: float
    unit: float
    members: list[Member]
    noise: NoiseField
    detail: Detail | None
    inflation: float = 1.0
    far_variance: float = 0.0
    n_repeats: float = 1.0

    @property
    def cost(self) -> float:
        """A rough count of the multiply-adds for one query."""
        wavelets = sum(1e4 + len(member.mean) ** 2 / 50 for member in self.members)
        return wavelets + (self.detail.cost if self.detail else 0)

    def noise_and_detail(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the learned noise, and the detail's prior variance, at points in the box."""
        noise = self.noise(points)
        if self.detail is None:
            return self.inflation * noise, np.zeros(len(points))
        white, rest = split_noise(noise, self.detail.nugget)
        white += self.detail.white * rest
        return self.inflation * white, self.inflation * self.detail.variance * rest

    def prior_variance(self, points: Floats) -> Floats:
        """Return what each level adds to the prior variance, with shape (levels, points)."""
        inside = np.clip(points, 0, self.frame.sides)
        parts = [one.basis.combine(inside, one.variances, squared=True) for one in self.members]
        return np.mean(parts, axis=0)

    def krige(self, rows: Rows, points: Floats) -> tuple[Floats, Floats]:
        """Return the detail's mean, and the share of its variance that is left."""
        if self.detail is None:
            return np.zeros(len(points)), np.zeros(len(points))
        mean, variance = self.detail.krige(rows.points, self.detail.neighbors(rows.points))
        scale = np.sqrt(split_noise(self.noise(points), self.detail.nugget)[1])
        return scale * mean, variance / max(self.detail.variance, 1e-300)

    def _beyond(self, points: Floats, distance: Floats, inside: Floats) -> Floats:
        """Return the variance that the features leave out, given the variance that they have."""
        out = np.zeros(len(points))
        far = np.flatnonzero(distance > 0)
        for member in self.members if len(far) else []:
            out[far] += member.basis.missing_variance(points[far], member.variances)
        out /= len(self.members)
        # A calm edge says nothing of what lies a box's length away.
        return out - np.expm1(-(distance**2)) * np.maximum(self.far_variance - inside - out, 0)

    def predict(self, rows: Rows, with_spread: bool = True) -> tuple[Floats, Spread | None]:
        """Predict a batch of rows, in the field's own units."""
        points, distance = self.frame.locate(rows.points)
        terms = self.trend(rows)
        means = np.column_stack([member.predict(points, terms) for member in self.members])
        mean = means.mean(axis=1)
        correction, left = self.krige(rows, points)
        if not with_spread:
            return mean + correction, None
        wavelets = np.mean(
            [
                one.kept_variance(points, terms) + one.left_out_variance(points)
                for one in self.members
            ],
            axis=0,
        )
        noise, detail = self.noise_and_detail(points)
        beyond = self._beyond(points, distance, wavelets)
        if self.detail:
            pooled = noise / self.n_repeats + 1e-300
            share = (pooled + left * detail) / (pooled + detail)
            slopes = np.hstack([one.slope_loadings(points, terms) for one in self.members])
            slopes *= np.sqrt(np.maximum(1 - share, 0) / len(self.members))[:, None]
        else:
            slopes = np.empty((len(points), 0))
            share = faded(self.inflation, wavelets + beyond, noise / self.inflation)
        return mean + correction, Spread(
            wavelets,
            (means - mean[:, None]) / np.sqrt(len(self.members)),
            beyond,
            share,
            left * detail,
            slopes,
            noise,
        )
