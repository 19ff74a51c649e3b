"""A quick stationary fit, whose leave-one-out predictions judge the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import Search, search_for
from sklgp._data.sites import Sites
from sklgp._fitting.candidates import Candidate
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import PLAIN_FAMILIES, KernelSearch
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging

# Up to here, one inverse costs less than every row's own neighbours do.
MAX_EXACT = 400
# Enough to average the noise of labels and small counts.
N_NEIGHBORS = 40


class LeftOut(NamedTuple):
    """Means of shape (rows, columns), and a variance that has the learned noise but no other."""

    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Pilot:
    """One target's rows, and the means to fit a kernel to any values at them.

    `terms` are those of the mean, an intercept first, or none if that is zero. `labels` number the
    sites at random. A `kernel` is the user's, in the units of the values. With `has_regimes`,
    the model that follows can give each part of the data a spread of its own.
    """

    points: Floats
    terms: Floats
    labels: Indices
    search: KernelSearch
    rng: np.random.Generator
    kernel: Kernel | None = None
    has_regimes: bool = False

    def take(self, is_kept: NDArray[np.bool_]) -> "Pilot":
        if is_kept.all():
            return self
        labels = np.unique(self.labels[is_kept], return_inverse=True)[1]
        return replace(self, points=self.points[is_kept], terms=self.terms[is_kept], labels=labels)

    def chooser(self, values: Floats, known_noise: Floats) -> KernelChooser:
        rows = Sites.of_rows(self.points, values.reshape(len(values), -1), known_noise, self.terms)
        return KernelChooser(rows, self.labels, self.search)

    def fit(self, values: Floats, known_noise: Floats) -> "PilotField":
        """Search for a kernel from scratch."""
        plain = self
        if self.terms.shape[1] == 1:
            # A search under a trend takes several rounds, and a mere mean is not worth them.
            plain = replace(self, terms=self.terms[:, :0])
            values = values - np.average(values, weights=1 / (1 + known_noise))
        choice = plain.chooser(values, known_noise).choose(self.kernel, self.rng, PLAIN_FAMILIES)
        defaults = choice.defaults and (choice.defaults.kernels, choice.defaults.candidates[0])
        return PilotField.of(self, choice.kernel, defaults)


@dataclass(frozen=True)
class PilotField:
    """A fitted kernel, and a search in its metric. `defaults` say which default kernel it is."""

    pilot: Pilot
    kernel: Kernel
    search: Search
    defaults: tuple[DefaultKernels, Candidate] | None

    @classmethod
    def of(
        cls, pilot: Pilot, kernel: Kernel, defaults: tuple[DefaultKernels, Candidate] | None
    ) -> "PilotField":
        search = search_for(pilot.points, covariance_of_kernel(kernel, pilot.points))
        return cls(pilot, kernel, search, defaults)

    def refit(self, values: Floats, known_noise: Floats) -> "PilotField":
        """Fit other values, starting from this kernel."""
        pilot = self.pilot
        if self.defaults is None:
            return replace(pilot, kernel=self.kernel).fit(values, known_noise)
        kernels, start = self.defaults
        chooser = pilot.chooser(values, known_noise)
        sites = chooser.residuals(chooser.trend(self.kernel).coefficients)
        likelihood = pilot.search.likelihood(sites, self.kernel).through(kernels.seen)
        (best,) = pilot.search.fit_each(kernels, [start], likelihood)
        if pilot.search.has_weak_rows:
            # The noise of rare counts overshoots, and would swing ever wider from round to round.
            best = replace(best, noise=(best.noise + start.noise) / 2)
        return PilotField.of(pilot, kernels.kernel(best, all_columns=True), (kernels, best))

    def coefficients(self, values: Floats, known_noise: Floats) -> Floats:
        """Return the trend of each column of values."""
        return self.pilot.chooser(values, known_noise).trend(self.kernel).coefficients

    def _solver(self, residuals: Floats, known_noise: Floats) -> NeighborKriging:
        points = self.pilot.points
        covariance = covariance_of_kernel(self.kernel, points)
        noise = known_noise + covariance.noise(points)
        return NeighborKriging(covariance, points, residuals, noise, N_NEIGHBORS, self.search)

    def leave_one_out(
        self, values: Floats, known_noise: Floats, rows: Indices, coefficients: Floats | None = None
    ) -> LeftOut:
        """Predict each column of values at some rows, from the other rows."""
        values = values.reshape(len(values), -1)
        if coefficients is None:
            coefficients = self.coefficients(values, known_noise)
        trend = self.pilot.terms @ coefficients
        nearby = self._solver(values - trend, known_noise)
        white = nearby.covariance.noise(nearby.points[rows])
        if len(values) > MAX_EXACT:
            mean, field = nearby.leave_one_out(rows)
        else:
            dense = DenseKriging(nearby.covariance, nearby.points, nearby.values, nearby.noise)
            totals = 1 / np.diag(dense.precision())
            mean = (dense.values - dense.dual * totals[:, None])[rows]
            field = np.maximum(totals - dense.noise, 0)[rows]
        return LeftOut(trend[rows] + mean, np.maximum(field + white, 1e-14))

    def predict(
        self, values: Floats, known_noise: Floats, points: Floats, terms: Floats
    ) -> LeftOut:
        """Predict one column of values at other rows."""
        coefficients = self.coefficients(values, known_noise)
        solver = self._solver(values[:, None] - self.pilot.terms @ coefficients, known_noise)
        mean, field = solver.predict(points)
        variance = np.maximum(field + solver.covariance.noise(points), 1e-14)
        return LeftOut(terms @ coefficients + mean, variance)

    def metric(self) -> Floats:
        return covariance_of_kernel(self.kernel, self.pilot.points).metric()

    def noise_level(self) -> float:
        """Return the variance of the learned noise."""
        points = self.pilot.points[:1]
        return float(covariance_of_kernel(self.kernel, points).noise(points)[0])


def sample_rows(labels: Indices, count: int) -> Indices:
    """Return up to `count` rows, from the last sites. That is a random sample."""
    if len(labels) <= count:
        return np.arange(len(labels))
    last = np.flatnonzero(labels > labels.max() - count)
    return last[np.argsort(labels[last], kind="stable")][:: -(-len(last) // count)]
