"""One target's training rows, as the wavelets see them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.noise_field import NoiseField
from sklgp._solvers.trend import in_chunks, least_squares

from .clusters import label_clusters
from .pilot import pilot_sides
from .replicates import SharedErrors
from .sums import Batch


class RowNoise(NamedTuple):
    """The learned noise that weighs the rows in the bound.

    A `common` share of it is one error for each cluster: a cell of side `cluster_side` in the box
    or, if that is 0, a site.
    """

    field: NoiseField
    common: float = 0.0
    cluster_side: float = 0.0


@dataclass(frozen=True)
class WaveletRows:
    """Rows sorted by site, with the sites in random order, and a target in multiples of `unit`.

    `places` are the points in the box of the `frame`.
    """

    table: Sites
    site_labels: Indices
    basis: TrendBasis
    unit: float
    frame: Frame
    places: Floats

    @classmethod
    def of(cls, data: TrainingData, basis: TrendBasis, unit: float, frame: Frame) -> "WaveletRows":
        order = np.argsort(data.site_labels, kind="stable")
        table = data.table(basis).take(order)
        table = replace(
            table, targets=table.targets / unit, known_noise=table.known_noise / unit / unit
        )
        return cls(table, data.site_labels[order], basis, unit, frame, frame(table.points))

    @classmethod
    def measure(cls, data: TrainingData, trend: str | None, sample: Indices) -> "WaveletRows":
        """Give the target unit size, and fit a frame to a sample of the sorted rows."""
        target = data.targets[:, 0]
        # The root mean square, without forming squares that could overflow.
        unit = float(np.hypot.reduce(np.abs(target)) / np.sqrt(len(target))) or 1.0
        frame = Frame.around(data.rows.points)
        rows = cls.of(data, TrendBasis.from_rows(data.rows, trend), unit, frame)
        if len(frame.extents) == 1:
            return rows
        _, labels = np.unique(rows.site_labels[sample], return_inverse=True)
        values = rows.detrended()[sample, None]
        sampled = Sites.of_rows(rows.places[sample], values, np.zeros(len(sample)))
        sites = sampled.pool_equals(labels)
        frame = replace(frame, sides=pilot_sides(sites.points, sites.targets[:, 0]))
        return replace(rows, frame=frame, places=frame(rows.table.points))

    @property
    def n_sites(self) -> int:
        return int(self.site_labels[-1]) + 1

    @property
    def target(self) -> Floats:
        return self.table.targets[:, 0]

    def detrended(self) -> Floats:
        """Return the target less its plain least squares trend."""
        if not self.table.terms.size:
            return self.target
        trend = least_squares(in_chunks(self.table.values), 1)
        return self.table.less_trend(trend.coefficients).targets[:, 0]

    def shared_errors(self, rows: Indices, noise: RowNoise) -> SharedErrors:
        """Return the errors of some rows, of which those in one cluster have a part in common."""
        places = self.places[rows]
        clusters = label_clusters(places, self.site_labels[rows], noise.cluster_side)
        return SharedErrors(
            clusters, self.table.known_noise[rows], noise.field(places), noise.common
        )

    def batches(self, parts: list[Indices], noise: RowNoise) -> list[Batch]:
        """Return some parts of the rows, weighted by their noise."""
        rows = np.concatenate(parts)
        places = self.places[rows]
        columns = np.hstack([self.table.terms[rows], self.table.targets[rows]])
        if noise.common:
            columns, precisions = self.shared_errors(rows, noise).decorrelate(columns)
        else:
            precisions = 1 / (self.table.known_noise[rows] + noise.field(places))
        edges = np.cumsum([len(part) for part in parts])[:-1]
        pieces = [np.split(array, edges) for array in (places, columns, precisions)]
        return [Batch(*piece) for piece in zip(*pieces, strict=True)]
