"""Fit one target: a pilot kernel lays out the waves, and their bound then refits it on all rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.candidates import Candidate
from sklgp._fitting.default_kernels import SMOOTHNESSES, DefaultKernels, LossOf
from sklgp._fitting.kernel_choice import KernelChoice, KernelChooser
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.plain_kriging import MAX_EXACT, inflated_kernel, learn_trend
from sklgp._predictive.normal import normal_crps
from sklgp._solvers.features import NOISE_FLOOR
from sklgp._solvers.universal import UniversalKriging

from .bound import NegativeBound, WaveSums
from .posterior import FourierPosterior, Learned
from .spectrum import MAX_COLUMNS, choose_waves, feature_variances, margins, wave_columns
from .waves import Waves

# One evaluation of the bound then takes a fifth of a second.
_MOST_BY_DEFAULT = 2000
# Under heavy noise a pilot is often far too rough, so a search first gets no more than this.
_MOST_AT_FIRST = 700
# The waves are laid out again while a fit asks for this many times the margin or the features.
_OUTGROWN = 1.5
_MAX_NEW_LAYOUTS = 2
# A step of the search must gain this many nats.
_LEAST_GAIN = 0.1
# Paired scores at so many rows show a difference of a few percent.
_N_PROBES = 1000
# Kriging takes over if its score is better by this many standard errors.
_CLEAR_LEAD = 2.0
# A row that the waves all but interpolate has an error too small to scale up reliably.
_MOST_LEVERAGE = 0.99


class FourierFit(NamedTuple):
    """A fitted target, its standardised left-out errors, and whether its search converged."""

    learned: Learned
    posterior: FourierPosterior | UniversalKriging
    errors: Floats | None
    converged: bool


def _with_candidate(choice: KernelChoice, candidate: Candidate) -> KernelChoice:
    assert choice.defaults
    kernel = choice.defaults.kernels.kernel(candidate, all_columns=True)
    return choice._replace(kernel=kernel, defaults=choice.defaults._replace(candidates=[candidate]))


class FourierFitter:
    """Fits one target. With `n_inducing`, the waves are kept however they predict."""

    def __init__(
        self, data: TrainingData, basis: TrendBasis, search: KernelSearch, n_inducing: int | None
    ) -> None:
        self.data = data
        self.basis = basis
        self.search = search
        self.n_inducing = n_inducing
        self.rows = data.table(basis)
        self.box = np.array([[column.min(), column.max()] for column in self.rows.points.T]).T
        self.probes = np.flatnonzero(data.site_labels < _N_PROBES)
        self.probes = self.probes[np.unique(data.site_labels[self.probes], return_index=True)[1]]

    def _covariance(self, kernel: Kernel) -> NativeCovariance:
        covariance = covariance_of_kernel(kernel, self.rows.points)
        assert isinstance(covariance, NativeCovariance)
        return covariance

    def _waves(self, kernel: Kernel, columns: Indices, most: int = _MOST_BY_DEFAULT) -> Waves:
        covariance = self._covariance(kernel)
        floor = NOISE_FLOOR * covariance.variances.sum() + 1e-300
        precision = None
        if self.n_inducing is None:
            precision = float((1 / np.maximum(self.rows.noise(covariance.white), floor)).sum())
        return choose_waves(covariance, columns, self.box, self.n_inducing or most, precision)

    def _sums(self, kernel: Kernel, waves: Waves) -> WaveSums:
        return WaveSums.of(waves, self.rows, self._covariance(kernel).white, self.search.runner)

    def _left_out(self, posterior: FourierPosterior) -> Floats:
        """Return the probes' errors, each given all other rows, and their std."""
        moments = posterior.moments(self.data.rows.take(self.probes))
        fitted = moments.std(include_noise=False)[:, 0] ** 2
        noise = self.rows.known_noise[self.probes] + moments.noise[:, 0] + 1e-300
        share = 1 - np.minimum(fitted / noise, _MOST_LEVERAGE)
        errors = (self.rows.targets[self.probes] - moments.mean)[:, 0] / share
        return np.array([errors, np.sqrt(fitted / share + noise + posterior.left_out)])

    def _climb(
        self, kernels: DefaultKernels, start: Candidate, loss_of: LossOf, tolerance: float
    ) -> Candidate:
        """Fit a default kernel, and then smoother or rougher ones for as long as they pay."""
        best = kernels.fit(start, loss_of, self.search.optimizer, tolerance)
        place = SMOOTHNESSES.index(start.nu)
        for others in (SMOOTHNESSES[place + 1 :], SMOOTHNESSES[:place][::-1]):
            for nu in others if best.nu == start.nu else ():
                rival = kernels.fit(
                    best.with_term(nu=nu), loss_of, self.search.optimizer, tolerance
                )
                if rival.loss >= best.loss:
                    break
                best = rival
        return best

    def _refit(self, choice: KernelChoice, sums: WaveSums, climbs: bool) -> KernelChoice:
        tolerance = _LEAST_GAIN / len(self.rows)
        optimizer = self.search.optimizer
        columns = sums.waves.columns
        if not choice.defaults:
            kernel = choice.kernel
            loss = NegativeBound(sums, columns, self.rows.points.shape[1], kernel)
            end = optimizer.run(loss, kernel.theta, kernel.bounds, loss.n_rows, tolerance / 100)
            return choice._replace(
                kernel=kernel.clone_with_theta(end.theta), converged=end.converged
            )
        kernels, (best, *_), *_ = choice.defaults
        if self.search.learns_noise:
            # What the waves leave out will pass for noise. Far less would send the search astray.
            left_out = feature_variances(self._covariance(choice.kernel), sums.waves)[-1]
            best = replace(
                best, noise=np.logaddexp(best.noise, np.log(left_out / kernels.variance))
            )
        loss_of = partial(NegativeBound, sums, np.arange(len(columns)), len(columns))
        if climbs:
            best = self._climb(kernels, best, loss_of, tolerance)
        else:
            best = kernels.fit(best, loss_of, optimizer, tolerance)
        return _with_candidate(choice, best)

    def _bound(self, choice: KernelChoice, sums: WaveSums) -> float:
        return sums.solve(sums.log_parameters(self._covariance(choice.kernel), sums.waves)).bound

    def _start(
        self, choice: KernelChoice, columns: Indices, most: int
    ) -> tuple[KernelChoice, WaveSums]:
        """Lay out the waves. A default kernel of two scales needs far more, so one may win."""
        starts = [choice]
        if choice.defaults and len(choice.defaults.candidates[0].terms) > 1:
            singles = [one for one in choice.defaults.candidates if len(one.terms) == 1]
            starts += [_with_candidate(choice, single) for single in singles[:1]]
        layouts = [
            (one, self._sums(one.kernel, self._waves(one.kernel, columns, most))) for one in starts
        ]
        return max(layouts, key=lambda pair: self._bound(*pair))

    def _settle(self, choice: KernelChoice, sums: WaveSums) -> tuple[KernelChoice, WaveSums]:
        """Refit the kernel, and try new waves whenever it has outgrown them."""
        columns = sums.waves.columns
        extents = np.ptp(self.box, axis=0)[columns]
        choice = self._refit(choice, sums, climbs=True)
        for _ in range(_MAX_NEW_LAYOUTS):
            waves = self._waves(choice.kernel, columns)
            margin = margins(self._covariance(choice.kernel), columns)
            has_room = (margin < _OUTGROWN * (sums.waves.periods - extents)).all()
            if has_room and waves.size < _OUTGROWN * sums.waves.size:
                break
            new_sums = self._sums(choice.kernel, waves)
            refitted = self._refit(choice, new_sums, climbs=False)
            if self._bound(refitted, new_sums) < self._bound(choice, sums):
                break
            choice = refitted
            sums = new_sums
        if np.ptp(self.rows.known_noise) > 0:
            sums = self._sums(choice.kernel, sums.waves)
        return choice, sums

    def _unless_beaten(
        self, choice: KernelChoice, sums: WaveSums, kriged: Floats | None
    ) -> FourierFit | None:
        """Return the waves' fit, unless kriging's left-out errors and stds are clearly better."""
        stationary = learn_trend(choice.kernel, self.data, self.basis, self.search.runner)
        posterior = FourierPosterior(stationary, sums, self.data)
        errors, std = self._left_out(posterior)
        if kriged is not None:
            leads = normal_crps(errors, std) - normal_crps(*kriged)
            if leads.mean() > _CLEAR_LEAD * leads.std() / np.sqrt(len(leads)):
                return None
        return FourierFit(
            Learned(stationary, sums.waves), posterior, errors / std, choice.converged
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
        for most in (_MOST_AT_FIRST, _MOST_BY_DEFAULT) if searches else (_MOST_BY_DEFAULT,):
            start = self._start(choice, columns, most)
            if fit := self._unless_beaten(*start, kriged):
                break
        if fit and searches:
            fit = self._unless_beaten(*self._settle(*start), kriged)
        if fit:
            return fit
        assert kriged is not None
        errors = kriged[0] / kriged[1]
        return FourierFit(
            Learned(stationary, None), stationary.condition(data), errors, choice.converged
        )
