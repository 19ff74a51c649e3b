"""The choice of a warp, by how well each predicts rows that are left out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from sklgp._core.typing import Floats
from sklgp._fitting.stacking import is_clear
from sklgp._predictive.links import Clipped, Warp
from sklgp._predictive.marginals import t_cdf, t_log_density

from .likelihoods import Intervals
from .pilot import Pilot, sample_rows
from .propagation import PseudoRows

# Box-Cox powers, and how far each one's origin lies beyond the data, as a share of the way from
# their edge to their mean. They run from a mild root to a plain logarithm.
_SHAPES = ((0.5, 0.3), (0.5, 0.02), (0.25, 0.02), (0.0, 0.3), (0.0, 0.05), (0.0, 0.003))
# Less skew than this is not worth a fit. Nor is any within two standard errors of zero.
_LEAST_SKEW = 0.5
# A warp must gain so many nats a row, and two standard errors, on this many rows.
_LEAST_GAIN = 0.02
_N_TRIALS = 2000
# Errors are scored as a t, so that a few large ones cannot decide.
_DEGREES = 8
# The factors on the predicted std that are tried, about the one that suits the exact rows.
_FACTORS = np.exp(np.linspace(-0.5, 0.5, 11))
# The quantiles whose average is a mean, and whose pinball loss is a CRPS.
_LEVELS = (np.arange(32) + 0.5) / 32
# So many rows give the marginal distribution.
_N_MARGINAL = 20_000


@dataclass(frozen=True)
class Amounts:
    """Values of y within their bounds. The censored ones stand for any z beyond."""

    y: Floats
    bounds: tuple[float, float]
    is_censored: NDArray[np.bool_]

    @property
    def skew(self) -> float:
        offsets = (self.y - self.y.mean()) / np.ptp(self.y)
        return float(np.mean(offsets * offsets**2) / np.mean(offsets**2) ** 1.5)

    @property
    def is_skewed(self) -> bool:
        return abs(self.skew) > max(_LEAST_SKEW, 2 * np.sqrt(6 / len(self.y)))

    def normal_fit(self, warp: Warp | None) -> tuple[float, float]:
        """Return the mean and std of the normal whose quantiles the uncensored z lie nearest."""
        order = np.argsort(self.y)[:: -(-len(self.y) // _N_MARGINAL)]
        z = warp(self.y[order]) if warp else self.y[order]
        size = np.ptp(z) or np.ptp(self.y)
        is_exact = ~self.is_censored[order]
        scores = ndtri((np.arange(len(z)) + 0.5) / len(z))[is_exact]
        if len(np.unique(z[is_exact])) < 2:
            return z.mean(), size
        slope, center = np.polyfit(scores, (z[is_exact] - z[0]) / size, 1)
        return z[0] + size * center, size * slope

    def candidates(self) -> list[Warp]:
        """Return warps for the longer tail, each with the normal fit of y itself."""
        edge, far = np.sort([self.y.min(), self.y.max()])[:: 1 if self.skew >= 0 else -1]
        span = self.y.mean() - edge
        center, std = self.normal_fit(None)
        warps = []
        for power, offset in _SHAPES:
            reach = offset + (far - edge) / span
            warp = Warp(power, edge - offset * span, span, offset, reach, slope=np.sign(span))
            own_center, own_std = self.normal_fit(warp)
            factor = std / own_std
            warps.append(
                warp._replace(center=center - factor * own_center, slope=factor * warp.slope)
            )
        return warps

    def pseudo_rows(self, warp: Warp | None, known_std: Floats) -> tuple[PseudoRows, float, float]:
        """Return first pseudo-observations of z, and the mean and std that they are relative to."""
        center, std = self.normal_fit(warp)
        z = ((warp(self.y) if warp else self.y) - center) / std
        rows = np.flatnonzero(self.is_censored)
        is_low = self.y[rows] - self.bounds[0] < self.bounds[1] - self.y[rows]
        intervals = Intervals(np.where(is_low, -np.inf, z[rows]), np.where(is_low, z[rows], np.inf))
        values = np.where(self.is_censored, 0, z)
        return PseudoRows.start(values, (known_std / std) ** 2, rows, intervals), center, std


def _log_scores(errors: Floats, std: Floats, sides: Floats) -> tuple[Floats, float]:
    """Return each row's log likelihood under the best factor on the std, and that factor.

    `sides` is -1 or 1 for a row that is censored at a lower or an upper bound, and else 0.
    """
    is_exact = sides == 0
    factors = (np.median(np.abs(errors / std)[is_exact]) / 0.7 + 1e-100) * _FACTORS[:, None]
    z = np.clip(errors / (factors * std), -1e100, 1e100)
    logs = t_log_density(z, _DEGREES) - np.log(factors * std)
    beyond = t_cdf(-sides[~is_exact] * z[:, ~is_exact], np.asarray(_DEGREES))
    logs[:, ~is_exact] = np.log(np.maximum(beyond, 1e-300))
    best = logs.sum(axis=1).argmax()
    return logs[best], float(factors[best, 0])


class _Trials:
    """Some rows, each predicted from the others under several warps and one kernel.

    The kernel is fitted under the first warp.
    """

    def __init__(
        self, pilot: Pilot, amounts: Amounts, known_std: Floats, warps: list[Warp | None]
    ) -> None:
        rows = sample_rows(pilot.labels, _N_TRIALS)
        pseudo, self._center, self._unit = amounts.pseudo_rows(warps[0], known_std)
        if amounts.is_censored.any():
            pseudo, field = pseudo.settle(pilot, n_rounds=2)
        else:
            field = pilot.fit(pseudo.values, pseudo.noise)
        self._links = [Clipped(warp, amounts.bounds, self._unit) for warp in warps]
        z = np.column_stack([link.latent(amounts.y) for link in self._links])
        z = (z - self._center) / self._unit
        # A censored row lies as far beyond its bound under every warp.
        beyond = (pseudo.values - z[:, 0])[:, None]
        self._means, variance = field.leave_one_out(z + beyond, pseudo.noise, rows)
        std = np.sqrt(variance + pseudo.known_noise[rows])

        self._truth = amounts.y[rows]
        sides = amounts.is_censored[rows] * np.where(self._truth == amounts.bounds[0], -1, 1)
        self._stds = []
        self._scored = []
        self.log_densities = []
        for errors, link in zip((z[rows] - self._means).T, self._links, strict=True):
            logs, factor = _log_scores(errors, std, sides)
            self._stds.append(factor * std)
            log_slopes = (sides == 0) * link.log_slope(self._truth)
            self._scored.append((errors, std, sides, log_slopes))
            self.log_densities.append(logs + log_slopes)

    def by_regime(self, index: int) -> Floats:
        """Return a warp's log densities if the high rows and the low ones each have a spread."""
        errors, std, sides, log_slopes = self._scored[index]
        logs = self.log_densities[index].copy()
        is_high = self._means[:, 0] > self._means[:, 0].mean()
        for own in (is_high, ~is_high):
            if np.count_nonzero(sides[own] == 0) > 1:
                logs[own] = _log_scores(errors[own], std[own], sides[own])[0] + log_slopes[own]
        return logs

    def losses(self, index: int) -> Floats:
        """Return each row's CRPS and its squared error, in y's units, under one of the warps."""
        z = self._means[:, index, None] + self._stds[index][:, None] * ndtri(_LEVELS)
        errors = self._links[index].value(self._center + self._unit * z) - self._truth[:, None]
        errors /= np.ptp(self._truth)
        return np.array(
            [(errors * ((errors > 0) - _LEVELS)).mean(axis=1), errors.mean(axis=1) ** 2]
        )


def _does_no_harm(before: Floats, after: Floats) -> bool:
    crps_gains, squared_gains = before - after
    return bool(crps_gains.mean() > 0) and not is_clear(-squared_gains)


def choose_warp(pilot: Pilot, amounts: Amounts, known_std: Floats, is_forced: bool) -> Warp | None:
    """Return the best warp, if it is forced or clearly beats none."""
    rows = sample_rows(pilot.labels, _N_TRIALS)
    if len(np.unique(amounts.y[rows][~amounts.is_censored[rows]])) < 3:
        return None
    warps = [None, *amounts.candidates()]
    trials = _Trials(pilot, amounts, known_std, warps)
    logs = trials.log_densities
    best = 1 + int(np.argmax(np.sum(logs[1:], axis=1)))
    if is_forced:
        return warps[best]
    if not is_clear(logs[best] - logs[0], _LEAST_GAIN):
        return None
    # A warp may gain merely by evening out two regimes, which some models do themselves.
    if pilot.has_regimes and not is_clear(trials.by_regime(best) - trials.by_regime(0)):
        return None
    if _does_no_harm(trials.losses(0), trials.losses(best)):
        return warps[best]
    # A few huge values may have set the kernel of y itself, so the warp gets one of its own.
    own = _Trials(pilot, amounts, known_std, [warps[best]])
    return warps[best] if _does_no_harm(trials.losses(0), own.losses(0)) else None
