"""Where a new chain starts: one region, with the parameters of one stationary process."""

import numpy as np

from sklgp._core.typing import Floats

from .evidence import Evidence
from .parameters import LENGTHS, LINEAR
from .priors import Priors
from .region import RegionProblem
from .stationary import N_START_ROWS

# In standard deviations of the prior. From further out a random walk would take long to return.
_FARTHEST_START = 4
# In the same units. A length scale so far above the median all but ignores its column.
_IDLE_LENGTH = 2.4
# The start lies on a grid of this step, so that rounding in the optimiser, as from a change of
# units, changes no draw.
_GRID_STEP = 0.25
# One weight's best sign depends on the others', so each is tried again.
_N_SIGN_PASSES = 2
# A gain in log evidence below this may be rounding.
_LEAST_GAIN = 1e-6


def first_parameters(problem: RegionProblem, fitted: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the `thetas`, `centers` and `inclusion` of one region, near the `fitted` values."""
    priors = problem.priors
    prior_std = np.hypot(priors.spreads, priors.shared_spreads)
    reach = _FARTHEST_START * prior_std
    plausible = np.clip(fitted, priors.medians - reach, priors.medians + reach)
    if not problem.kernel.single_index:
        # A fit may be as short as the rows' spacing, and a longer length would see only noise.
        shortest = -np.log(len(problem.values))
        plausible[LENGTHS:] = np.minimum(plausible, np.maximum(fitted, shortest))[LENGTHS:]
    rounded = np.round(plausible / _GRID_STEP) * _GRID_STEP
    reals = np.where(priors.free, rounded, fitted)

    is_long = fitted > priors.medians + _IDLE_LENGTH * prior_std
    is_idle = (is_long & priors.free)[LENGTHS:] & priors.selects
    has_process = len(priors.form_weights) > 1
    form = 0 if has_process else LINEAR
    theta = np.concatenate([reals, ~is_idle, [form]])
    if problem.kernel.single_index and has_process:
        _choose_signs(problem, theta)
    return theta[None], priors.medians.copy(), np.full(len(is_idle), 0.5)


def without_rough_regions(problem: RegionProblem) -> Priors:
    """Rule out a rough correlation that is a choice. It would blur a jump that is yet to be cut."""
    weights = problem.priors.form_weights.copy()
    if len(weights) > 2:
        weights[1:][problem.kernel.nus < 1] = 0
    return problem.priors._replace(form_weights=weights / weights.sum())


def _choose_signs(problem: RegionProblem, theta: Floats) -> None:
    """Set the signs of a single index's weights, in place.

    A chain could hardly take a weight through zero. The signs start as those of the least squares
    slopes, and then each is flipped if that raises the evidence, the largest weight first.
    """
    rows = np.arange(min(len(problem.values), N_START_ROWS))
    terms = problem.values[rows, :-1]
    y = problem.values[rows, -1]
    slopes = np.linalg.lstsq(terms, y, rcond=None)[0][1:]
    weights = theta[LENGTHS : len(problem.priors.free)]
    weights[slopes < 0] *= -1

    evidence = Evidence(problem)
    best = evidence.log_evidence(rows, theta)
    largest_first = np.argsort(-np.abs(weights), kind="stable")
    for _ in range(_N_SIGN_PASSES):
        for column in largest_first:
            weights[column] *= -1
            flipped = evidence.log_evidence(rows, theta)
            if flipped > best + _LEAST_GAIN:
                best = flipped
            else:
                weights[column] *= -1
