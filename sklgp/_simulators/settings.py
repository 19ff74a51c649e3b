"""The prior of a simulator's settings, as a map from standard normal numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.optimize import Bounds

from sklgp._core.typing import Floats

# The sampler's few particles cannot show the shape of a posterior in more dimensions.
MAX_SETTINGS = 20
# Within this many standard deviations, a probability differs from 1 by more than rounding.
_WIDEST_SCORE = 8.0


def read_bounds(bounds: ArrayLike | Bounds) -> Floats:
    """Return one row of (low, high) for each setting."""
    pairs = np.column_stack([bounds.lb, bounds.ub]) if isinstance(bounds, Bounds) else bounds
    try:
        box = np.array(pairs, dtype=np.float64)
    except (TypeError, ValueError):
        box = np.empty(0)
    if box.ndim != 2 or box.shape[1] != 2 or not box.size or not (box[:, 0] < box[:, 1]).all():
        raise ValueError(
            f"bounds must be a (low, high) pair in order for each setting, got {bounds!r}."
        )
    if len(box) > MAX_SETTINGS:
        raise ValueError(f"bounds has {len(box):,} settings, and the limit is {MAX_SETTINGS}.")
    return box


def read_priors(prior: Any, box: Floats) -> list[Any]:
    """Return a frozen SciPy distribution for each setting, or None for a uniform one."""
    priors = list(prior) if isinstance(prior, Sequence) else [prior] * len(box)
    is_valid = [one is None or (hasattr(one, "dist") and hasattr(one, "pdf")) for one in priors]
    if len(priors) != len(box) or not all(is_valid):
        raise ValueError(
            "prior must be a frozen continuous SciPy distribution or None, or a list of one for "
            f"each of the {len(box)} settings, got {prior!r}."
        )
    for place, (low, high) in enumerate(box):
        if priors[place] is None:
            if not np.isfinite(high - low):
                raise ValueError(f"Setting {place} needs finite bounds, or a prior.")
        elif not priors[place].cdf(high) - priors[place].cdf(low) > 1e-9:
            raise ValueError(f"The prior of setting {place} has no weight within its bounds.")
    return priors


class SettingsPrior:
    """Independent distributions, each cut off at its bounds."""

    def __init__(self, box: Floats, priors: list[Any]) -> None:
        self.box = box
        self.given = priors
        self._priors = [
            stats.uniform(low, high - low) if one is None else one
            for one, (low, high) in zip(priors, box, strict=True)
        ]
        self._ends = np.array([one.cdf(box[place]) for place, one in enumerate(self._priors)]).T

    def __len__(self) -> int:
        return len(self.box)

    def settings(self, standard: Floats) -> Floats:
        """Return the settings that rows of standard normal numbers stand for."""
        low, high = self._ends
        shares = low + (high - low) * special.ndtr(standard.clip(-_WIDEST_SCORE, _WIDEST_SCORE))
        columns = [one.ppf(own) for one, own in zip(self._priors, shares.T, strict=True)]
        return np.clip(np.column_stack(columns), *self.box.T)

    def scores(self, settings: Floats) -> Floats:
        """Invert `settings`."""
        low, high = self._ends
        shares = np.transpose([one.cdf(settings[:, i]) for i, one in enumerate(self._priors)])
        return special.ndtri((shares - low) / (high - low)).clip(-_WIDEST_SCORE, _WIDEST_SCORE)

    def log_density(self, settings: Floats) -> Floats:
        """Return each row's log density, up to a constant."""
        logs = sum(one.logpdf(own) for one, own in zip(self._priors, settings.T, strict=True))
        is_inside = ((settings >= self.box[:, 0]) & (settings <= self.box[:, 1])).all(axis=1)
        return np.where(is_inside, logs, -np.inf)
