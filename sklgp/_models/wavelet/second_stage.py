"""Give an ensemble of wavelets its detail."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.variances import as_relative_start, multiplied
from sklgp._data.sites import Sites
from sklgp._fitting.kernel_search import KernelFit, KernelSearch
from sklgp._solvers.tiling import suits_tiles

from .conditioning import residuals_of, with_detail
from .detail import count_neighbors, split_noise, standardize
from .detail_search import DetailSearch
from .learned import ErrorBars, LearnedDetail
from .posterior import WaveletPosterior
from .rows import WaveletRows

# Wavelets that nearly interpolate leave residuals that say nothing, so the correction stops here.
_MAX_INFLATION = 10


def detail_unit(
    posterior: WaveletPosterior, places: Floats, nugget: float, inflation: float
) -> float:
    """Return what a unit of the detail's kernel is in the normalised target, on average."""
    _, scaling = split_noise(posterior.noise(places), nugget)
    return float(inflation * scaling.mean() * posterior.unit * posterior.unit)


@dataclass(frozen=True)
class SecondStage:
    """Fits what the wavelets leave. `degrees` is always their effective number of coefficients."""

    rows: WaveletRows
    search: KernelSearch

    def _residuals(self, posterior: WaveletPosterior) -> Sites:
        return residuals_of(posterior.grids, self.rows, self.search.runner)

    def _detail_search(
        self, posterior: WaveletPosterior, residuals: Sites, common: float
    ) -> DetailSearch:
        sites = residuals.pool_equals(self.rows.site_labels)
        return DetailSearch(sites, self.rows.frame, posterior.noise, common, self.search)

    def _inflation(self, degrees: float) -> float:
        """Return the factor by which the squared errors at new rows exceed the residuals."""
        return 1 / max(1 - degrees / len(self.rows.table), 1 / _MAX_INFLATION)

    def _attach(
        self,
        posterior: WaveletPosterior,
        residuals: Sites,
        degrees: float,
        kernel: Kernel,
        nugget: float,
    ) -> WaveletPosterior:
        rows = self.rows
        noise = posterior.noise(rows.places)
        n_neighbors = count_neighbors(kernel, nugget, residuals, noise, rows.frame.is_additive)
        # The harmonic mean, since a site's noise falls as one over its rows.
        n_repeats = float(1 / np.mean(1 / np.bincount(rows.site_labels)))
        error_bars = ErrorBars(self._inflation(degrees), n_repeats=n_repeats)
        detail = LearnedDetail(kernel, nugget, n_neighbors, suits_tiles(residuals.points))
        posterior = replace(posterior, error_bars=error_bars)
        return with_detail(posterior, detail, rows, self.search.runner, residuals)

    def fit_given(
        self, posterior: WaveletPosterior, degrees: float, kernel: Kernel, rng: np.random.Generator
    ) -> tuple[WaveletPosterior, bool]:
        """Add a detail with a user's kernel, and say whether its search converged."""
        residuals = self._residuals(posterior)
        sites = residuals.pool_equals(self.rows.site_labels)
        sites = standardize(sites, posterior.noise(self.rows.frame(sites.points)), nugget=0.0)
        unit = detail_unit(posterior, self.rows.places, 0.0, self._inflation(degrees))
        if self.search.optimizer.method is None or kernel.n_dims == 0:
            fit = KernelFit(multiplied(kernel, 1 / unit))
        else:
            start = as_relative_start(kernel, unit, sites.points)
            fit = self.search.fit_given(clone(start), sites, rng)
        return self._attach(posterior, residuals, degrees, fit.kernel, 0.0), fit.converged

    def fit_default(
        self, posterior: WaveletPosterior, degrees: float, relevance: Floats, common: float
    ) -> WaveletPosterior:
        """Add a detail, unless the residuals are white.

        `relevance` is the amplitude of each term of the wavelets' sum. Replicates have shown
        that a `common` share of the noise field is signal.
        """
        residuals = self._residuals(posterior)
        search = self._detail_search(posterior, residuals, common / self._inflation(degrees))
        if self.rows.frame.is_additive:
            found = search.fit_interactions(relevance)
        else:
            found = search.fit_short_range(n_kept=len(posterior.grids[0].kept))
        if found is None:
            return posterior
        posterior = replace(posterior, noise=found.noise)
        return self._attach(posterior, residuals, degrees, found.kernel, found.nugget)
