"""Refit a pilot kernel on all the rows, and lay out the waves that it needs."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.candidates import Candidate
from sklgp._fitting.default_kernels import SMOOTHNESSES, DefaultKernels, LossOf
from sklgp._fitting.kernel_choice import KernelChoice
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.plain_kriging import learn_trend
from sklgp._solvers.features import NOISE_FLOOR
from sklgp._utils.parallel import batches

from .bound import WaveLoss, WaveSums
from .posterior import FourierPosterior
from .spectrum import choose_waves, margins
from .waves import Waves

# One evaluation of the bound then takes a fifth of a second.
MOST_BY_DEFAULT = 2000
# Under heavy noise a pilot is often far too rough, so a search first gets no more than this.
MOST_AT_FIRST = 700
# The longest first length scale, in standard deviations of its column.
_FIRST_LENGTH = 0.5
# The waves are laid out again while a fit asks for this many times the margin or the features.
_OUTGROWN = 1.5
_MAX_NEW_LAYOUTS = 2
# This many times the waves are tried, if their power exceeds noise by so many standard errors.
_WIDENING = 4
_CLEAR_SIGNAL = 4.0
# A step of the search must gain this many nats.
_LEAST_GAIN = 0.5


def _shortened(candidate: Candidate) -> Candidate:
    """Return a kernel that is the same up close, but whose terms fade within the data.

    A pilot's neighbours cannot tell the two apart, and a long range would spend the waves on
    distances that the data do not have.
    """
    terms = []
    for term in candidate.terms:
        excess = max(term.lengths.min() - np.log(_FIRST_LENGTH), 0)
        variance = term.variance - 2 * min(term.nu, 1) * excess
        terms.append(term._replace(variance=variance, lengths=term.lengths - excess))
    return candidate.with_parts(tuple(terms), candidate.noise)


class WaveSearch:
    """Works on pairs of a kernel and the sums of its waves, of which there are any `n_inducing`."""

    def __init__(
        self, data: TrainingData, basis: TrendBasis, search: KernelSearch, n_inducing: int | None
    ) -> None:
        self.data = data
        self.basis = basis
        self.search = search
        self.n_inducing = n_inducing
        self.rows = data.table(basis)
        self.box = np.array([[column.min(), column.max()] for column in self.rows.points.T]).T

    def _covariance(self, kernel: Kernel) -> NativeCovariance:
        covariance = covariance_of_kernel(kernel, self.rows.points)
        assert isinstance(covariance, NativeCovariance)
        return covariance

    def _waves(self, kernel: Kernel, columns: Indices, most: int = MOST_BY_DEFAULT) -> Waves:
        covariance = self._covariance(kernel)
        floor = NOISE_FLOOR * covariance.variances.sum() + 1e-300
        precision = None
        if self.n_inducing is None:
            precision = float((1 / np.maximum(self.rows.noise(covariance.white), floor)).sum())
        return choose_waves(covariance, columns, self.box, self.n_inducing or most, precision)

    def _sums(self, choice: KernelChoice, waves: Waves) -> WaveSums:
        white = self._covariance(choice.kernel).white
        sums = WaveSums.of(waves, self.rows, white, self.search.runner)
        return replace(sums, is_noise=bool(choice.defaults))

    def posterior(self, choice: KernelChoice, sums: WaveSums) -> FourierPosterior:
        stationary = learn_trend(choice.kernel, self.data, self.basis, self.search.runner)
        return FourierPosterior(stationary, sums, self.data)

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

    def _refit(self, choice: KernelChoice, sums: WaveSums) -> KernelChoice:
        tolerance = _LEAST_GAIN / len(self.rows)
        optimizer = self.search.optimizer
        columns = sums.waves.columns
        if not choice.defaults:
            loss = WaveLoss(sums, columns, self.rows.points.shape[1], choice.kernel)
            return choice.moved_by(loss, optimizer, tolerance / 100)
        kernels, (best, *_), *_ = choice.defaults
        loss_of = partial(WaveLoss, sums, np.arange(len(columns)), len(columns))
        best = self._climb(kernels, best, loss_of, tolerance)
        return choice.with_candidate(best)

    def _score(self, choice: KernelChoice, sums: WaveSums) -> float:
        return sums.solve(sums.log_parameters(self._covariance(choice.kernel), sums.waves)).bound

    def start(
        self, choice: KernelChoice, columns: Indices, most: int
    ) -> tuple[KernelChoice, WaveSums]:
        """Lay out the waves. A default kernel of two scales needs far more, so one may win."""
        starts = [choice]
        if choice.defaults and self.search.optimizer.method is not None:
            best, *rivals = choice.defaults.candidates
            singles = [one for one in rivals if len(one.terms) < len(best.terms)]
            starts = [choice.with_candidate(_shortened(one)) for one in [best, *singles[:1]]]
        layouts = [(one, self._sums(one, self._waves(one.kernel, columns, most))) for one in starts]
        return max(layouts, key=lambda pair: self._score(*pair))

    def _has_finer_signal(self, choice: KernelChoice, sums: WaveSums, wider: Waves) -> bool:
        """Say whether the residuals hold more than noise at frequencies beyond the kept ones."""
        posterior = self.posterior(choice, sums)
        noise = self.rows.noise(posterior.covariance.white + posterior.left_out) + 1e-300
        finer = wider._replace(cycles=wider.cycles[len(sums.waves.cycles) :])
        found = np.zeros(finer.table.size, dtype=np.complex128)
        total = 1e-300
        for part in batches(len(noise), finer.table.size):
            rows = self.data.rows.take(part)
            errors = self.rows.targets[part] - posterior.moments(rows, with_spread=False).mean
            errors /= np.sqrt(noise[part, None])
            found += finer.table.sums(finer.phases(rows.points), errors)[0]
            total += (errors**2).sum()
        powers = np.abs(found[finer.cycles @ finer.table.strides]) ** 2 / total
        # Noise gives each a power of 1. Over a part of a period, neighbours in the grid are alike.
        extents = np.ptp(self.box, axis=0)[finer.columns]
        n_independent = max(len(powers) * np.prod(extents / finer.periods), 1)
        return bool((powers.mean() - 1) * np.sqrt(n_independent) > _CLEAR_SIGNAL)

    def _widened(self, choice: KernelChoice, sums: WaveSums) -> tuple[KernelChoice, WaveSums]:
        """Try more waves if the rows show some, since a fit knows nothing beyond its own."""
        size = min(_WIDENING * sums.waves.size, MOST_BY_DEFAULT)
        wider = choose_waves(
            self._covariance(choice.kernel), sums.waves.columns, self.box, size, None
        )
        if wider.size < _OUTGROWN * sums.waves.size or not self._has_finer_signal(
            choice, sums, wider
        ):
            return choice, sums
        new_sums = self._sums(choice, wider)
        rivals = [(choice, sums), (self._refit(choice, new_sums), new_sums)]
        return max(rivals, key=lambda pair: self._score(*pair))

    def settle(self, choice: KernelChoice, sums: WaveSums) -> tuple[KernelChoice, WaveSums]:
        """Refit the kernel, and try new waves whenever it has outgrown them."""
        columns = sums.waves.columns
        extents = np.ptp(self.box, axis=0)[columns]
        choice = self._refit(choice, sums)
        for _ in range(_MAX_NEW_LAYOUTS):
            waves = self._waves(choice.kernel, columns)
            margin = margins(self._covariance(choice.kernel), columns)
            has_room = (margin < _OUTGROWN * (sums.waves.periods - extents)).all()
            is_wasteful = np.prod(sums.waves.periods / waves.periods) > _OUTGROWN**2
            if has_room and not is_wasteful and waves.size < _OUTGROWN * sums.waves.size:
                break
            new_sums = self._sums(choice, waves)
            refitted = self._refit(choice, new_sums)
            if self._score(refitted, new_sums) < self._score(choice, sums):
                break
            choice = refitted
            sums = new_sums
        if choice.defaults and self.n_inducing is None:
            choice, sums = self._widened(choice, sums)
        if np.ptp(self.rows.known_noise) > 0:
            sums = self._sums(choice, sums.waves)
        return choice, sums
