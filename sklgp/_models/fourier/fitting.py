"""Fit one target: a pilot kernel, then waves, unless plain kriging predicts better."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows
from sklgp._fitting.comparison import MOST_LEVERAGE, is_clear_gain
from sklgp._fitting.kernel_choice import KernelChoice, KernelChooser
from sklgp._fitting.plain_kriging import MAX_EXACT, inflated_kernel, learn_trend
from sklgp._predictive.normal import normal_crps
from sklgp._solvers.universal import UniversalKriging

from .bound import WaveSums
from .posterior import FourierPosterior, Learned
from .search import MOST_AT_FIRST, MOST_BY_DEFAULT, WaveSearch
from .spectrum import MAX_COLUMNS, wave_columns

# Paired scores at so many rows show a difference of a few percent.
_N_PROBES = 1000
# Kriging takes over if its score is better by this many standard errors.
_CLEAR_LEAD = 2.0


class FourierFit(NamedTuple):
    """A fitted target, its standardised left-out errors, and whether its search converged."""

    learned: Learned
    posterior: FourierPosterior | UniversalKriging
    errors: Floats | None
    converged: bool


class FourierFitter(WaveSearch):
    """Fits one target. With `n_inducing`, the waves are kept however they predict."""

    @cached_property
    def probes(self) -> Indices:
        """The rows that are left out in turn."""
        return first_rows(self.data.site_labels)[:_N_PROBES]

    def _left_out(self, posterior: FourierPosterior) -> Floats:
        """Return the probes' errors, each given all other rows, and their std."""
        moments = posterior.moments(self.data.rows.take(self.probes))
        fitted = moments.std(include_noise=False)[:, 0] ** 2
        noise = self.rows.known_noise[self.probes] + moments.noise[:, 0] + 1e-300
        share = 1 - np.minimum(
            fitted / (noise + posterior.sums.is_noise * posterior.left_out), MOST_LEVERAGE
        )
        errors = (self.rows.targets[self.probes] - moments.mean)[:, 0] / share
        return np.array([errors, np.sqrt(fitted / share + noise + posterior.left_out)])

    def _unless_beaten(
        self, choice: KernelChoice, sums: WaveSums, kriged: Floats | None
    ) -> FourierFit | None:
        """Return the waves' fit, unless kriging's left-out errors and stds are clearly better."""
        posterior = self.posterior(choice, sums)
        errors, std = self._left_out(posterior)
        losses = normal_crps(errors, std)
        if kriged is not None and is_clear_gain(losses - normal_crps(*kriged), _CLEAR_LEAD):
            return None
        return FourierFit(
            Learned(posterior.stationary, sums.waves, posterior.sums.is_noise),
            posterior,
            errors / std,
            choice.converged,
        )

    def fit(self, kernel: Kernel | None, rng: np.random.Generator) -> FourierFit:
        data = self.data
        runner = self.search.runner
        chooser = KernelChooser(data.table(self.basis.as_asked()), data.site_labels, self.search)
        choice = chooser.choose(kernel, rng)
        stationary = learn_trend(inflated_kernel(choice, len(self.rows)), data, self.basis, runner)
        columns = wave_columns(choice.kernel, self.rows.points)
        if columns is None and self.n_inducing is not None and data.site_labels.any():
            raise ValueError(
                f"n_inducing asks for Fourier features, which need 1 to {MAX_COLUMNS} spatial "
                "columns that vary, and a sum of RBF, Matern, FreeMatern, RotatedMatern and "
                "WhiteKernel terms."
            )
        is_small = self.n_inducing is None and data.site_labels.max() < MAX_EXACT
        if columns is None or is_small:
            plain = stationary.condition(data)
            return FourierFit(Learned(stationary, None), plain, None, choice.converged)

        kriged = None if self.n_inducing else np.array(stationary.left_out(data, self.probes))
        searches = self.search.optimizer.method is not None and choice.kernel.n_dims > 0
        for most in (MOST_AT_FIRST, MOST_BY_DEFAULT) if searches else (MOST_BY_DEFAULT,):
            start = self.start(choice, columns, most)
            if fit := self._unless_beaten(*start, kriged):
                break
        if fit and searches:
            fit = self._unless_beaten(*self.settle(*start), kriged)
        if fit:
            return fit
        assert kriged is not None
        errors = kriged[0] / kriged[1]
        return FourierFit(
            Learned(stationary, None), stationary.condition(data), errors, choice.converged
        )
