"""New values of y, under an observation model that was learned without them."""

import numpy as np
from scipy.special import ndtri, stdtr

from sklgp._core.typing import Floats
from sklgp._predictive.response import Response

from .likelihoods import Intervals, Likelihood, Poisson
from .propagation import PseudoRows


def _is_possible(response: Response, y: Floats) -> bool:
    if response.is_poisson:
        return bool((y == np.maximum(np.rint(y), 0)).all())
    if response.steps:
        values = response.steps.values
        misses = np.abs(y - values[response.steps.number(y)])
        return bool((misses <= 1e-4 * np.diff(values).min()).all())
    return bool((y == np.clip(y, *response.bounds)).all())


def observe_new(
    response: Response, points: Floats, y: Floats, mean: Floats, std: Floats, unit: float
) -> Floats | None:
    """Return each row's z, the std of any noise that is added to it, and its standardised error.

    `mean` and `std` predict z, whose spread is about `unit`. Censored and discrete rows become
    pseudo-observations by one step of expectation propagation. Returns None if the response rules
    a value out.
    """
    if not _is_possible(response, y):
        return None
    jumps = response.offsets(points) - response.shift
    z = np.zeros(len(y)) if response.is_discrete else response.link.latent(y) - jumps
    soft = np.flatnonzero(response.is_discrete | np.isin(y, response.bounds))
    added_std = np.zeros(len(y))
    errors = (z - mean) / std
    if len(soft):
        likelihood: Likelihood = Poisson(y)
        if response.steps:
            low, high = response.steps.interval(y)
            likelihood = Intervals(low / unit, high / unit, response.steps.blur / unit)
        elif not response.is_poisson:
            is_low = y[soft] == response.bounds[0]
            edge = z[soft] / unit
            likelihood = Intervals(np.where(is_low, -np.inf, edge), np.where(is_low, edge, np.inf))
        pseudo = PseudoRows.given(mean[soft] / unit, (std[soft] / unit) ** 2, likelihood)
        z[soft] = unit * pseudo.values
        added_std[soft] = unit * np.sqrt(pseudo.added_noise)
        errors[soft] = (z - mean)[soft] / np.hypot(std, added_std)[soft]
    if np.isfinite(response.degrees):
        # The normal score that is as rare as this error is under the heavy tails.
        degrees = response.degrees
        errors = -ndtri(stdtr(degrees, -np.abs(errors) / np.sqrt(1 - 2 / degrees)))
    return np.array([z, added_std, errors])
