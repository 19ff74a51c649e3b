"""Cycles: peaks in the periodogram of what a fit leaves, made exact by the likelihood."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._solvers.effects.kinds import Axis, Cycle

from .priors import fit_cycle, gain_and_slopes
from .trial import Fit, Sample

# Fewer turns cannot be told from the swings of any smooth function.
_LEAST_TURNS = 2.9
_LEAST_VALUES = 12
_MOST_HARMONICS = 10
# Beside other columns, a shorter period would only pick out rows that were taken at even steps.
_ROWS_PER_TURN = 8
# The periodogram has so many frequencies to each Fourier bin, and so many cells to a short period.
_PER_BIN = 4
_CELLS_PER_TURN = 4
# Its background is the median over bands whose ends are this factor apart, and at least so wide.
_BAND_RATIO = 1.4
_LEAST_BAND = 6
_N_PEAKS = 3
# The log odds of a peak that stands out, which chance brings about in one column in 200.
_LEAST_ODDS = 6.0
# A smooth field of several swings seldom has this share of its variance in one wave.
_DOMINANT_SHARE = 0.6
# Within so many bins of a known harmonic, a peak is its sideband.
_SIDEBAND = 2
# A peak may be one of these harmonics. A longer cycle must gain so much more to be believed,
# and its new harmonics must hold this share of the variance.
_ORDERS = (2, 3)
_LONGER_MARGIN = 12.0
_LEAST_NEW_SHARE = 1e-3


class Timeline(NamedTuple):
    """A column that may have cycles. Its `span` and frequencies are in the units of its `axis`.

    Peaks are looked for up to `highest`. Harmonics above `nyquist` would be aliases.
    """

    axis: Axis
    span: float
    highest: float
    nyquist: float

    @classmethod
    def of(cls, rows: Rows, column: int, is_alone: bool) -> "Timeline | None":
        axis = Axis.of(rows, column)
        gaps = np.diff(np.unique(axis.offsets(rows))) if axis.scale > 0 else np.empty(0)
        if len(gaps) < _LEAST_VALUES:
            return None
        usual, short = np.quantile(gaps, [0.5, 0.05])
        span = float(gaps.sum())
        # Clusters far apart would ask for more frequencies than their rows can tell.
        most_turns = 2 * len(gaps) if is_alone else len(rows.points) / _ROWS_PER_TURN
        return cls(
            axis, span, min(0.5 / usual, 2 * len(gaps) / span, most_turns / span), 0.5 / short
        )

    def cycle(self, frequency: float) -> Cycle:
        n_harmonics = int(np.clip(1.01 * self.nyquist / frequency, 1, _MOST_HARMONICS))
        return Cycle(self.axis, frequency, np.ones(4 * n_harmonics + 2))

    def _periodogram(self, rows: Rows, values: Floats) -> tuple[Floats, Floats]:
        """Return frequencies, in turns over the span, and the power at each."""
        n_bins = int(self.span * self.highest) + 1
        size = fft.next_fast_len(_CELLS_PER_TURN * n_bins, real=True)
        places = self.axis.offsets(rows)
        cells = np.rint((places - places.min()) / self.span * size).astype(np.intp)
        spectrum = fft.rfft(np.bincount(cells.clip(0, size), values), _PER_BIN * size)
        return np.arange(_PER_BIN * n_bins) / _PER_BIN, np.abs(spectrum[: _PER_BIN * n_bins]) ** 2

    def dominant(self, sample: Sample) -> float | None:
        """Return the frequency of a wave that is most of what a parabola leaves of y.

        A smooth kernel follows a few turns of such a wave so well that it leaves no clear peak.
        """
        drift = np.vander(self.axis(sample.rows), 3)
        rest = sample.y - drift @ np.linalg.lstsq(drift, sample.y, rcond=None)[0]
        turns, power = self._periodogram(sample.rows, rest)
        is_most = 2 * power.max() > _DOMINANT_SHARE * len(rest) * (rest @ rest)
        best = turns[power.argmax()]
        return float(best / self.span) if is_most and best >= _LEAST_TURNS else None

    def peaks(self, rows: Rows, dual: Floats, known: Sequence[Cycle]) -> Floats:
        """Return the frequencies at which Q times the residuals stands out most."""
        turns, power = self._periodogram(rows, dual)
        edges = [0]
        while edges[-1] < len(power):
            edges.append(max(int(_BAND_RATIO * edges[-1]), edges[-1] + _LEAST_BAND * _PER_BIN))
        medians = [np.median(band) for band in np.split(power, edges[1:-1])]
        middles = (np.add(edges[:-1], edges[1:]) / 2) / _PER_BIN
        ratios = power / (np.interp(turns, middles, medians) + 1e-300) - np.log1p(turns)
        is_peak = (
            (turns >= _LEAST_TURNS) & (power > np.roll(power, 1)) & (power > np.roll(power, -1))
        )
        for cycle in known:
            own = cycle.frequency * self.span
            nearest = np.clip(np.rint(turns / own), 1, cycle.n_harmonics) * own
            is_peak &= (np.abs(turns - nearest) > _SIDEBAND) | (cycle.axis != self.axis)
        peaks = np.flatnonzero(is_peak)
        return turns[peaks[np.argsort(-ratios[peaks])[:_N_PEAKS]]] / self.span

    def _surprise(self, fit: Fit, frequency: float) -> float:
        """Return the log odds against a peak so high, among all that were looked at."""
        rows = fit.trial.sample.rows
        waves = Cycle(self.axis, frequency, np.ones(6)).features(rows)[:, :2]
        scores = fit.rescaled_signal(waves).scores
        # Every octave is as likely to hold a cycle.
        n_rivals = frequency * self.span * np.log(2 + self.span * self.highest)
        return float(scores @ scores / 2 - np.log(n_rivals))

    def strongest(self, fit: Fit) -> tuple[float, float]:
        """Return the log odds of the best peak that a fit leaves, and its frequency."""
        known = [effect for effect in fit.effects if isinstance(effect, Cycle)]
        peaks = self.peaks(fit.trial.sample.rows, fit.trial.whitening.T @ fit.errors, known)
        return max(((self._surprise(fit, one), float(one)) for one in peaks), default=(0.0, 0.0))

    def refined(self, fit: Fit, cycle: Cycle) -> tuple[Cycle, float]:
        """Return the best cycle within half a bin of this one, and its gain beside a fit."""
        rows = fit.trial.sample.rows
        cycle, _ = fit_cycle(cycle, fit.signal(cycle.features(rows)))
        # A drifting phase would hide a wrong frequency.
        steady = np.delete(np.arange(len(cycle.variances)), np.s_[2 * cycle.n_harmonics : -2])

        def loss(shift: float) -> float:
            moved = cycle._replace(frequency=cycle.frequency + shift / self.span)
            signal = fit.signal(moved.features(rows)[:, steady])
            return -gain_and_slopes(signal, np.diag(cycle.variances[steady]))[0]

        width = min(cycle.frequency * self.span / 10, 0.4)
        options = {"xatol": 1e-3}
        shift = optimize.minimize_scalar(loss, bounds=(-width, width), options=options).x
        cycle = cycle._replace(frequency=cycle.frequency + shift / self.span)
        return fit_cycle(cycle, fit.signal(cycle.features(rows)))

    def longer(self, cycle: Cycle) -> list[Cycle]:
        """Return the cycles that have this one as an early harmonic."""
        cycles = [self.cycle(cycle.frequency / order) for order in _ORDERS]
        return [one for one in cycles if one.frequency * self.span >= _LEAST_TURNS]

    def best_of(self, cycle: Cycle, fits: Iterable[Fit]) -> Cycle:
        """Return the cycle, or a clearly better one of those. Each is judged beside its own fit."""
        found = [(-np.inf, cycle)]
        for longer, fit in zip(self.longer(cycle), fits, strict=False):
            rows = fit.trial.sample.rows
            (_, least), (longer, gain) = (
                fit_cycle(one, fit.signal(one.features(rows))) for one in (cycle, longer)
            )
            squares = np.linalg.lstsq(longer.features(rows), fit.trial.sample.y, rcond=1e-4)[0] ** 2
            power = squares[: 2 * longer.n_harmonics].reshape(2, -1).sum(axis=0)
            order = round(cycle.frequency / longer.frequency)
            is_new = power[order - 1 :: order].sum() < (1 - _LEAST_NEW_SHARE) * power.sum()
            if is_new and gain > least + _LONGER_MARGIN:
                found.append((fit.log_evidence + gain, longer))
        return max(found, key=lambda pair: pair[0])[1]


def strongest_peak(timelines: Sequence[Timeline], fit: Fit) -> tuple[Timeline, float] | None:
    """Return the column and the frequency of the best peak that a fit leaves, if any stands out."""
    peaks = [timeline.strongest(fit) for timeline in timelines]
    if not peaks or max(peaks)[0] < _LEAST_ODDS:
        return None
    return timelines[peaks.index(max(peaks))], max(peaks)[1]
