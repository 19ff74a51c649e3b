"""One target's training rows, as the wavelets see them."""

from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.sites import shuffled_sites
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.wild_values import OutlierSearch
from sklgp._solvers.trend import TrendBasis, least_squares
from sklgp._solvers.vecchia import Observations
from sklgp._utils.parallel import Runner, batches

from .frame import Frame
from .pilot import pilot_sides

# The first rounds learn the fields from this many rows.
MAX_SAMPLE = 25000


class Problem:
    """Rows sorted by site, with the sites in random order, and a target of unit size.

    `points` are in the box. `columns` holds the trend's terms, then the target less `center`,
    over `unit`. `detrended` is that target less its least squares trend, with outliers replaced.
    `is_outlier` alone is in the caller's order.
    """

    def __init__(
        self,
        rows: Rows,
        target: Floats,
        known_noise: Floats,
        is_centered: bool,
        outlier_search: tuple[Optimizer, Runner] | None,
        rng: np.random.Generator,
    ) -> None:
        # Sites get a random order that does not depend on the order of the rows.
        sites = shuffled_sites(rows.points, rng)
        self.trend = TrendBasis.from_rows(rows, None)
        terms = self.trend(rows)
        self.n_sites = int(sites.max()) + 1
        detrended = target.copy()
        extra = np.zeros(len(target))
        if terms.size:
            parts = batches(len(target), terms.shape[1] * min(terms.shape[1], 200))
            chunks = (np.column_stack([target[part], terms[part]]) for part in parts)
            detrended -= terms @ least_squares(chunks, 1)[0][:, 0]
        if outlier_search:
            outliers = OutlierSearch(rows.points, sites, False, *outlier_search)
            extra = outliers.extra_noise(detrended, known_noise)
        self.is_outlier = extra > 0
        ordinary = target[extra == 0]
        # Outliers have skewed the estimator's own normalisation.
        self.center = float(ordinary.mean()) if is_centered and extra.any() else 0.0
        sizes = np.abs(ordinary - self.center)
        self.unit = float(np.hypot.reduce(sizes) / np.sqrt(len(ordinary))) or 1.0
        detrended[self.is_outlier] = detrended[~self.is_outlier].mean()

        order = np.argsort(sites, kind="stable")
        self.rows = rows.take(order)
        self.sites = sites[order]
        self.known_noise = (known_noise + extra)[order] / self.unit / self.unit
        self.columns = np.column_stack([terms, (target - self.center) / self.unit])[order]
        self.detrended = detrended[order] / self.unit
        self.sample = np.sort(rng.permutation(len(order))[:MAX_SAMPLE])
        self.frame = self._frame()
        self.points = self.frame(self.rows.points)

    def _frame(self) -> Frame:
        frame = Frame.around(self.rows.points)
        sample = self.sample
        if len(frame.extents) == 1:
            return frame
        sites = np.unique(self.sites[sample], return_inverse=True)[1]
        points = frame(self.rows.points[sample])
        values = self.detrended[sample, None]
        data = Observations.from_rows(points, sites, values, np.zeros(len(sample)))
        return replace(frame, sides=pilot_sides(data.points, data.values[:, 0]))
