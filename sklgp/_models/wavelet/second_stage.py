"""Give an ensemble of wavelets its detail."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._fitting.kernel_search import KernelSearch

from .conditioning import residuals_of, with_detail
from .detail import count_neighbors, standardize
from .detail_search import DetailSearch
from .learned import ErrorBars, LearnedDetail
from .posterior import WaveletPosterior
from .rows import WaveletRows

# Wavelets that nearly interpolate leave residuals that say nothing, so the correction stops here.
_MAX_INFLATION = 10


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
        detail = LearnedDetail(kernel, nugget, n_neighbors)
        posterior = replace(posterior, error_bars=error_bars)
        return with_detail(posterior, detail, rows, self.search.runner, residuals)

    def _without_wavelets(self, posterior: WaveletPosterior) -> WaveletPosterior:
        # The covariates are centred, so the intercept is a mean. The target has unit size.
        level = np.average(self.rows.target, weights=1 / (1 + self.rows.table.known_noise))
        grids = [posterior.grids[0].without_wavelets(float(level))]
        return replace(posterior, grids=grids, noise=posterior.noise.flattened(1.0))

    def fit_given(
        self, posterior: WaveletPosterior, degrees: float, kernel: Kernel, rng: np.random.Generator
    ) -> tuple[WaveletPosterior, bool]:
        """Add a detail with a user's kernel, and say whether its search converged."""
        residuals = self._residuals(posterior)
        sites = residuals.pool_equals(self.rows.site_labels)
        sites = standardize(sites, posterior.noise(self.rows.frame(sites.points)), nugget=0.0)
        fit = self.search.fit_given(clone(kernel), sites, rng)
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
        is_additive = self.rows.frame.is_additive
        if is_additive:
            found = search.fit_interactions(relevance)
        else:
            found = search.fit_short_range(n_kept=len(posterior.grids[0].kept))
        if found is None:
            return posterior
        if is_additive and self.search.optimizer.method is not None:
            # A sum over the columns mistakes interactions for wiggles, which a smooth kernel
            # cannot take out again. So it must gain more than its coefficients would by chance.
            bare = self._without_wavelets(posterior)
            whole = self._residuals(bare)
            rival = self._detail_search(bare, whole, common=0.0).fit_interactions(relevance)
            if rival and rival.loss < found.loss + degrees / self.rows.n_sites:
                bare = replace(bare, noise=rival.noise)
                return self._attach(bare, whole, 0.0, rival.kernel, rival.nugget)
        posterior = replace(posterior, noise=found.noise)
        return self._attach(posterior, residuals, degrees, found.kernel, found.nugget)
