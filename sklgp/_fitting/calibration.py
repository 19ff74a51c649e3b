"""Blend weights and variance corrections, as functions of the distance to the nearest site.

Each is piecewise linear in the log of that distance, and is learned from held-out predictions.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from sklgp._core.typing import Floats

# Past the widest validated gap everything fades, and the leading kernel is left as it is.
_FADE = np.log(10)
_MAX_MEMBERS = 3
_LEAST_GAIN = 0.005
# Held-out gaps differ from real ones, so the weights hedge between the chosen members.
_SHRINKAGE = 0.5
# Larger squared errors count by their log, so that one outlier cannot widen every interval.
_OUTLIER = 50.0


def _hat_functions(knots: Floats, log_gaps: Floats) -> Floats:
    """Return the weights that interpolate between knots, with shape (rows, knots)."""
    return np.column_stack([np.interp(log_gaps, knots, unit) for unit in np.eye(len(knots))])


def _place_knots(log_gaps: Floats, n_single: int) -> Floats:
    """Return knots from the usual spacing up to the widest gaps, about a factor of 4 apart."""
    low = np.median(log_gaps[:n_single])
    high = np.quantile(log_gaps[n_single:], 0.9) if n_single < len(log_gaps) else low
    if high < low + 0.2:
        return np.array([low])
    return np.linspace(low, high, min(6, 1 + int(np.ceil((high - low) / np.log(4)))))


@dataclass(frozen=True)
class Calibration:
    """At each knot: the members' weights, and a factor ``exp(shift + power * roughness)``.

    `inflation` multiplies the variance everywhere.
    """

    knots: Floats
    weights: Floats
    shifts: Floats
    powers: Floats
    inflation: float = 1.0

    @classmethod
    def learn(
        cls,
        log_gaps: Floats,
        n_single: int,
        worth: Floats,
        roughness: Floats,
        errors: Floats,
        variances: Floats,
    ) -> tuple[list[int], "Calibration"]:
        """Choose members to blend, from their held-out errors, and correct the variance.

        `worth` is how many independent trials each row counts as.
        """
        knots = _place_knots(log_gaps, n_single)
        hats = _hat_functions(knots, log_gaps)
        shifts, powers = _fit_variance(hats, roughness, errors[:, 0] ** 2 / variances[:, 0], worth)
        variance = variances[:, 0] * np.exp(hats @ shifts + hats @ powers * roughness)
        chosen, weights = _fit_blend(hats * worth[:, None], errors / np.sqrt(variance)[:, None])
        error, variance = (
            ((hats @ weights) * part[:, chosen]).sum(axis=1) for part in (errors, variances)
        )
        return chosen, cls(
            knots, weights, *_fit_variance(hats, roughness, error**2 / variance, worth)
        )

    @classmethod
    def neutral(cls) -> "Calibration":
        """Return the calibration that changes nothing."""
        return cls(np.zeros(1), np.ones((1, 1)), np.zeros(1), np.zeros(1))

    def _interpolate(self, log_gaps: Floats, at_knots: Floats, beyond: Floats | float) -> Floats:
        knots = np.append(self.knots, self.knots[-1] + _FADE)
        hats = _hat_functions(knots, log_gaps)
        return hats[:, :-1] @ at_knots + np.multiply.outer(hats[:, -1], beyond)

    def blend(self, log_gaps: Floats) -> Floats:
        """Return the weights, with shape (rows, members)."""
        return self._interpolate(log_gaps, self.weights, np.eye(self.weights.shape[1])[0])

    def variance_factor(self, log_gaps: Floats, roughness: Floats) -> Floats:
        """Return what each row's variance is multiplied by."""
        shifts, powers = (
            self._interpolate(log_gaps, part, 0) for part in (self.shifts, self.powers)
        )
        return self.inflation * np.exp(shifts + powers * roughness)


def _smoothness_penalty(n_knots: int, toward_zero: float, between_knots: float) -> Floats:
    steps = np.diff(np.eye(n_knots), axis=0)
    return toward_zero * np.eye(n_knots) + between_knots * steps.T @ steps


def _fit_variance(
    hats: Floats, roughness: Floats, squared_z: Floats, worth: Floats
) -> tuple[Floats, Floats]:
    """Return the shifts and powers that maximise a penalised normal likelihood."""
    n_knots = hats.shape[1]
    features = np.hstack([hats, hats * roughness[:, None]])
    penalty = np.kron(np.diag([1.0, 2.0]), _smoothness_penalty(n_knots, 2.0, 5.0))
    # Exact predictions would otherwise send the variance to zero.
    log_squares = np.log(squared_z + 1e-4)

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        log_factor = features @ coefficients
        ratio = np.exp(np.minimum(log_squares - log_factor, 600))
        capped = np.minimum(ratio, _OUTLIER)
        value = worth @ (log_factor + capped * (1 + np.log(np.maximum(ratio / _OUTLIER, 1))))
        pull = penalty @ coefficients
        return value + coefficients @ pull, features.T @ (worth * (1 - capped)) + 2 * pull

    result = optimize.minimize(
        loss,
        np.zeros(2 * n_knots),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] * n_knots + [(0, 1)] * n_knots,
        options={"ftol": 1e-14, "gtol": 1e-8},
    )
    return result.x[:n_knots], result.x[n_knots:]


def _stack(errors: Floats, worth: Floats, prior: Floats) -> Floats:
    """Return the convex weights of least squared error, shrunk toward `prior`."""
    scaled = errors * np.sqrt(worth)[:, None]
    ridge = np.sqrt(_SHRINKAGE * scaled.var(axis=1).sum() + 1e-9)
    # A heavy last equation makes the weights sum to one.
    heavy = 1e4 * (np.linalg.norm(scaled) + ridge)
    system = np.vstack([scaled, ridge * np.eye(len(prior)), np.full(len(prior), heavy)])
    weights = optimize.nnls(system, np.r_[np.zeros(len(scaled)), ridge * prior, heavy])[0]
    return weights / weights.sum()


def _fit_blend(worth: Floats, errors: Floats) -> tuple[list[int], Floats]:
    """Choose members and their weights, given each row's worth at each knot.

    Starts from member 0, and adds another only if some knot gains more than chance explains.
    """
    errors = errors / np.maximum(np.abs(errors).min(axis=1, keepdims=True) / 3, 1)

    def blend(members: list[int]) -> tuple[Floats, Floats]:
        equal = np.full(len(members), 1 / len(members))
        weights = np.array([_stack(errors[:, members], knot, equal) for knot in worth.T])
        return weights, worth * (errors[:, members] @ weights.T) ** 2

    def evidence(trial_losses: Floats) -> float:
        gains = losses - trial_losses
        chance = np.maximum(np.linalg.norm(gains, axis=0), _LEAST_GAIN * losses.sum(axis=0))
        return float(np.max(gains.sum(axis=0) / (chance + 1e-300)))

    chosen = [0]
    weights, losses = blend([0])
    while len(chosen) < min(_MAX_MEMBERS, errors.shape[1]):
        trials = {k: blend([*chosen, k]) for k in range(errors.shape[1]) if k not in chosen}
        credible = [k for k in trials if evidence(trials[k][1]) > 1]
        if not credible:
            break
        best = min(
            credible, key=lambda k: (trials[k][1].sum(axis=0) / (losses.sum(axis=0) + 1e-300)).sum()
        )
        chosen = [*chosen, best]
        weights, losses = trials[best]
    return chosen, weights
