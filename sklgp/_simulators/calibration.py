"""Sample a simulator's settings together with the kernel of its discrepancy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.gaussian_process.kernels import WhiteKernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.labels import first_rows
from sklgp._fitting.particles import move_particles, sample_posterior
from sklgp._utils.validation import check_output_size

from .differences import Differences, KernelOptions, pooled
from .evidence import (
    Evidence,
    ExactEvidence,
    FixedEvidence,
    WhiteEvidence,
    only_noise,
    simulated,
)
from .fields import Measurements, RunPlaces
from .modes import Ends, find_modes
from .settings import SettingsPrior
from .sources import KnownFunction, Source
from .useful_bounds import useful_prior

# Beyond so many sites the kernel is fitted once, as a factorisation for each draw would be slow.
_MAX_SITES_TO_SAMPLE = 100
_N_PARTICLES = 128
# Data that pin many settings to many digits take this many stages.
_MAX_STAGES = 200
# After tempering, the particles are recorded so many times, with so many steps before each.
_N_ROUNDS = 8
_N_STEPS = 4
# A random walk needs more steps in more dimensions.
_STEPS_PER_SETTING = 3
# The draws that predict. Each is a run of the simulator and a kriging of its residuals.
_N_KEPT = 48
# Enough for a particle that tempering left on a plateau to find its way to a mode.
_N_JUMPS = 24
# A change of the log likelihood that varies so little over the draws is lost in their own error.
_NEGLIGIBLE_NATS = 0.2
# The prior std of the log of the noise, about that of the best fit's residuals. It is next to flat.
_NOISE_PRIOR_STD = 4.0
# Residuals below this share of y's size are rounding.
_LEAST_RESIDUAL = 1e-9
# Where the data cannot show it, the simulator is taken to leave about this share of y squared.
_UNSEEN_SHARE = 0.01
# Each kept draw holds a factor, and a few more matrices are in use at a time.
_N_MATRICES = _N_KEPT + 4


class Calibration(NamedTuple):
    """The kept draws, and what `log_posterior` needs.

    `log_weights` undo each kernel's evidence. `typical` are the settings of least squares.
    """

    box: Floats
    priors: list[Any]
    error_metric: Floats | None
    has_discrepancy: bool
    typical: Floats
    settings: Floats
    differences: Differences
    log_weights: Floats


def is_few(data: Measurements) -> bool:
    """Say whether every draw can afford a factorisation."""
    return len(pooled(data, has_constant=False)[0]) <= _MAX_SITES_TO_SAMPLE


def evidence_for(
    source: Source,
    data: Measurements,
    differences: Differences,
    typical: Floats,
    has_discrepancy: bool,
) -> Evidence:
    """Return the likelihood of settings, under drawn kernels or one fixed kernel."""
    if isinstance(source, KnownFunction) and not has_discrepancy:
        return WhiteEvidence(source, data)
    if differences.kernel is None:
        return ExactEvidence(source, data, None)
    fixed = covariance_of_kernel(differences.kernel, data.places.points)
    if is_few(data) and not isinstance(source, KnownFunction):
        return ExactEvidence(source, data, fixed)
    return FixedEvidence(source, data, fixed, typical)


def log_evidences(evidence: Evidence, settings: Floats, differences: Differences) -> Floats:
    """Return the log likelihood of every row of settings under every kernel."""
    if differences.draws is None:
        return evidence(settings, differences)[:, None]
    return np.array([evidence(own[None], differences) for own in settings])


def kernel_log_weights(logs: Floats) -> Floats:
    """Return minus the log of each kernel's evidence, given `log_evidences` of posterior draws.

    With it, the likelihoods average to the settings' own posterior. It is the fixed point of
    reverse logistic regression (Geyer, 1994), where every row and every column has the same sum.
    """
    weights = np.zeros(logs.shape[1])
    for _ in range(100):
        shares = logs - special.logsumexp(logs + weights, axis=1, keepdims=True)
        weights = -special.logsumexp(shares, axis=0)
    return weights - weights.max()


def representative(draws: Floats, count: int) -> Indices:
    """Pick draws one by one, to keep their means and covariances near those of all."""
    left, singular, _ = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)
    scores = np.sqrt(len(draws)) * left[:, singular > 1e-12 * singular[0]]
    products = (scores[:, :, None] * scores[:, None]).reshape(len(draws), -1)
    # The mean matters most, as it moves every prediction.
    moments = np.hstack([scores, (products - products.mean(axis=0)) / (2 * draws.shape[1])])
    total = np.zeros(moments.shape[1])
    picks: list[int] = []
    for _ in range(count):
        misfits = ((total + moments) ** 2).sum(axis=1)
        misfits[picks] = np.inf
        picks.append(int(misfits.argmin()))
        total += moments[picks[-1]]
    return np.array(picks)


def _check_rows_are_own(source: Source, sites: RunPlaces, prior: SettingsPrior) -> None:
    """Refuse a function that takes one row's settings for all, which NumPy would broadcast."""
    pair = prior.settings(np.outer([-0.5, 0.5], np.ones(len(prior))))
    one, other = (simulated(source, sites.take(slice(10)), own) for own in (pair, pair[::-1]))
    if np.array_equal(*one) and np.array_equal(*other) and not np.array_equal(one, other):
        raise ValueError(
            "The simulator uses the same settings for all rows. U has a row for each row of X, so "
            "the first setting is U[:, 0], and not U[0]."
        )


class SettingsSampler:
    """Starts from least squares, which gives the size of what the simulator leaves."""

    def __init__(
        self,
        source: Source,
        data: Measurements,
        prior: SettingsPrior,
        options: KernelOptions,
        has_discrepancy: bool,
        rng: np.random.Generator,
    ) -> None:
        if has_discrepancy or not isinstance(source, KnownFunction):
            n_sites = int(data.labels.max() + 1)
            advice = "Average nearby measurements, or use a sample of them."
            check_output_size(f"Calibrating on {n_sites:,} sites", _N_MATRICES * n_sites**2, advice)
        self._source = source
        self._data = data
        self.prior = prior
        self._options = options
        self._has_discrepancy = has_discrepancy
        self._rng = rng
        self._sites = data.places.take(first_rows(data.labels))
        _check_rows_are_own(source, self._sites, prior)
        least = _LEAST_RESIDUAL * (np.abs(data.y).max() or 1.0)
        self._least_noise = least**2
        ends = self._find_modes()
        if (narrowed := useful_prior(prior, self._residuals, ends, data.y)) is not prior:
            best = prior.settings(ends.centers[:1])
            self.prior = narrowed
            ends = self._find_modes(narrowed.scores(best))
        self.typical = self.prior.settings(ends.centers[:1])[0]
        residuals = self._residuals(self.typical[None])[0]
        n_free = len(data.y) - len(prior)
        # With no rows to spare, least squares leaves nothing, and that shows nothing.
        left = np.sum(residuals**2) / n_free if n_free > 0 else np.mean(data.y**2) * _UNSEEN_SHARE
        self._variance = float(left + least**2)
        self._space = options.space(data)
        self._fixed = self._fixed_kernel(residuals)
        shared = Differences(kernel=self._fixed)
        self.evidence = evidence_for(source, data, shared, self.typical, has_discrepancy)

    def _residuals(self, settings: Floats) -> Floats:
        return self._data.y - simulated(self._source, self._sites, settings)[:, self._data.labels]

    def _find_modes(self, known: Floats | None = None) -> Ends:
        ends, self._modes = find_modes(
            lambda standard: self._residuals(self.prior.settings(standard)),
            (len(self._data.y), len(self.prior)),
            self._least_noise,
            self._rng,
            known,
        )
        return ends

    def _fixed_kernel(self, residuals: Floats) -> Any:
        """Return the one kernel that every draw shares, or None if each has its own."""
        options = self._options
        data = self._data
        is_sampled = options.kernel is None and options.fits_kernel and is_few(data)
        if is_sampled and (self._has_discrepancy or options.noise_level is None):
            return None
        doubt = self._source.at(self._sites.with_settings(self.typical)).variance[data.labels]
        if self._has_discrepancy:
            return options.best_kernel(data, residuals, doubt, np.empty((len(doubt), 0)))
        noise = options.noise_level
        if noise is None:
            noise = self._variance - np.mean(doubt + data.known_noise)
        return WhiteKernel(max(noise, self._least_noise))

    def _differences(self, standard: Floats) -> Differences:
        own = standard[:, len(self.prior) :]
        if self._fixed is not None:
            return Differences(kernel=self._fixed)
        if self._has_discrepancy:
            draws = self._space.kernels(own, self._variance)
            return Differences(self._options.with_fixed_noise(draws))
        variances = self._variance * np.exp(_NOISE_PRIOR_STD * own[:, 0])
        return Differences(only_noise(variances, self._sites.points.shape[1]))

    def _settings(self, standard: Floats) -> Floats:
        return self.prior.settings(standard[:, : len(self.prior)])

    def sample(self) -> tuple[Floats, Floats, Differences]:
        """Return many draws of the settings, and a few of them with their kernels."""
        n_own = 0 if self._fixed else self._space.n_parameters if self._has_discrepancy else 1
        # An emulator's covariance is slow, so it only follows the settings once tempering is over.
        typical_doubt = self.evidence.doubts(self.typical[None])

        def rough(standard: Floats) -> Floats:
            return self.evidence(
                self._settings(standard), self._differences(standard), typical_doubt
            )

        def exact(standard: Floats) -> Floats:
            return self.evidence(self._settings(standard), self._differences(standard))

        n_parameters = len(self.prior) + n_own
        n_steps = max(_N_STEPS, _STEPS_PER_SETTING * len(self.prior))
        particles = sample_posterior(
            rough, n_parameters, self._rng, _N_PARTICLES, _MAX_STAGES, n_steps
        )
        values = rough(particles)
        for _ in range(_N_JUMPS):
            self._modes.jump(rough, particles, values, self._rng)
        exact_values = exact(particles)
        is_rough_enough = np.ptp(exact_values - values) < _NEGLIGIBLE_NATS
        log_likelihood = rough if is_rough_enough else exact
        values = values if is_rough_enough else exact_values
        rounds = []
        for _ in range(_N_ROUNDS):
            self._modes.jump(log_likelihood, particles, values, self._rng)
            for _ in range(n_steps):
                move_particles(log_likelihood, particles, values, self._rng)
            rounds.append(particles.copy())
        draws = np.vstack(rounds)
        settings = self._settings(draws)
        kept = representative(settings, _N_KEPT)
        return settings, settings[kept], self._differences(draws[kept])
