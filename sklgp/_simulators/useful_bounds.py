"""Draw in bounds that reach far beyond all the settings that fit.

A uniform prior over very wide bounds leaves next to no weight for those settings. The posterior
then prefers a plateau where the simulator does nothing, and the discrepancy or the noise does its
work. That is Lindley's paradox: wide bounds were meant to say little, and decide the answer.
"""

from collections.abc import Callable

import numpy as np

from sklgp._core.typing import Floats

from .modes import Ends
from .settings import SettingsPrior

# Bounds keep so many times the change that moves the simulator by the spread of y.
_REACH = 5.0
# A rival fit is kept if it leaves under so many times the best one's squares. With few rows it may
# leave more, unless it also loses so much log likelihood.
_RIVAL_RATIO = 2.0
_RIVAL_LOSS = 10.0
# In standard scores.
_DIFFERENCE_STEP = 1e-4


def _reach(
    prior: SettingsPrior, residuals: Callable[[Floats], Floats], center: Floats, size: float
) -> Floats:
    """Return how far each setting can go from a fit, with the others making up for it."""
    count = len(prior)
    settings = prior.settings(center + _DIFFERENCE_STEP * np.eye(count + 1, count, -1))
    widths = np.ptp(prior.settings(np.outer([-2, 2], np.ones(count))), axis=0)
    steps = np.diag(settings[1:] - settings[0]) / widths
    found = residuals(settings)
    with np.errstate(all="ignore"):
        slopes = (found[1:] - found[0]) / (size * steps[:, None])
    # A step that fails, or that a bound holds back, shows no slope.
    slopes[~np.isfinite(slopes).all(axis=1)] = 0
    axes, singular, _ = np.linalg.svd(slopes / np.sqrt(slopes.shape[1]), full_matrices=False)
    # The one keeps the reach of a setting that does nothing to a few widths of its prior.
    return _REACH * widths * np.sqrt(axes**2 @ (1 / (1 + singular**2)))


def useful_prior(
    prior: SettingsPrior, residuals: Callable[[Floats], Floats], ends: Ends, y: Floats
) -> SettingsPrior:
    """Return the prior itself, or one with closer bounds for the settings that are uniform."""
    n_free = len(y) - len(prior)
    if n_free < 1:
        return prior
    ratio = max(_RIVAL_RATIO, np.exp(2 * _RIVAL_LOSS / n_free))
    centers = ends.centers[ends.noise <= ratio * ends.noise[0]]
    size = np.sqrt(y.var() + ends.noise[0])
    reaches = np.array([_reach(prior, residuals, center, size) for center in centers])
    fits = prior.settings(centers)
    box = np.column_stack([(fits - reaches).min(axis=0), (fits + reaches).max(axis=0)])
    box = box.clip(prior.box[:, :1], prior.box[:, 1:])
    is_kept = np.array([one is not None for one in prior.given]) | (box[:, 0] >= box[:, 1])
    box[is_kept] = prior.box[is_kept]
    return prior if np.array_equal(box, prior.box) else SettingsPrior(box, prior.given)
