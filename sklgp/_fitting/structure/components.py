"""How many principal components of many targets are worth a model each, if few are enough."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._fitting.kernel_draws import MAX_SITES_TO_AVERAGE
from sklgp._fitting.observations.pilot import Pilot, sample_rows
from sklgp._fitting.observations.support import find_bounds
from sklgp._solvers.components import TargetComponents

# With fewer targets, a model for each costs little and lets each keep its own warp.
_LEAST_TARGETS = 10
# The components must be at most this share of the targets, and this many.
_MOST_SHARE = 0.4
_MOST_COMPONENTS = 24
# With more gaps than this, a row says too little of its own scores.
_MOST_MISSING = 0.3
_N_FILLS = 12
_N_TURNS = 100
# The first few components must hold this share of the variance, or the targets share little.
_N_LEADING = 4
_LEAST_COMMON_SHARE = 0.5
# Components are added until those that are left out hold this share of the squared error.
_NEGLIGIBLE = 0.003
# So many in a row are noise, and end the search, if their left-out errors keep this much variance.
_N_NOISY = 2
_NOISE_SHARE = 0.9
# So many targets that the components serve worst, and so many others, are also fitted alone. Their
# squared error may then be this many times smaller.
_N_CHECKED = 3
_MOST_LOSS = 2
_N_LEFT_OUT = 500


def may_have_components(y: Floats, n_sites: int) -> bool:
    """Say whether targets are many, and none needs an observation model of its own."""
    if y.shape[1] < _LEAST_TARGETS or n_sites < MAX_SITES_TO_AVERAGE:
        return False
    if np.isnan(y).mean() > _MOST_MISSING:
        return False
    columns = (column[~np.isnan(column)] for column in y.T)
    is_censored = [np.ptp(one) > 0 and np.isin(one, find_bounds(one)).any() for one in columns]
    # A curve may well rest on a bound at its ends.
    return bool(np.mean(is_censored) < 0.5)


def _principal_axes(values: Floats, rank: int) -> Floats:
    """Return all the components' loadings. A NaN is filled in from the first few, in rounds."""
    is_missing = np.isnan(values)
    filled = np.where(is_missing, 0, values)
    for step in range(1 + _N_FILLS * is_missing.any()):
        left, sizes, axes = np.linalg.svd(filled, full_matrices=False)
        # Shrunk by the next size, and at first more, or a component would fit its own fill.
        kept = min(1 + 2 * step, rank)
        shrunk = sizes[:kept] - sizes[kept] ** 2 / np.maximum(sizes[:kept], 1e-300)
        filled[is_missing] = ((left[:, :kept] * shrunk) @ axes[:kept])[is_missing]
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return (signs * sizes / np.sqrt(len(values)))[:, None] * axes


def _localized(loadings: Floats) -> Floats:
    """Turn components until each loads on few targets, by Kaiser's varimax.

    Each then behaves as those targets do. A higher principal component is a contrast between many,
    and is far harder to predict.
    """
    sizes = np.linalg.norm(loadings, axis=1)
    axes = loadings / sizes[:, None]
    turn = np.eye(len(axes))
    for _ in range(_N_TURNS):
        turned = turn @ axes
        pulls = turned**3 - turned * (turned**2).mean(axis=1, keepdims=True)
        left, _, right = np.linalg.svd(pulls @ axes.T)
        turn = left @ right
    return np.linalg.norm(turn * sizes, axis=1)[:, None] * (turn @ axes)


def _left_out_errors(pilot: Pilot, values: Floats) -> Floats:
    noise = np.zeros(len(values))
    rows = sample_rows(pilot.labels, _N_LEFT_OUT)
    return values[rows] - pilot.fit(values, noise).leave_one_out(values, noise, rows).mean[:, 0]


def find_components(values: Floats, pilot: Pilot) -> TargetComponents | None:
    """Return the components of standardised targets, or None if each is better fitted alone."""
    n_rows, n_targets = values.shape
    most = min(int(_MOST_SHARE * n_targets), _MOST_COMPONENTS, n_rows // 3)
    axes = _principal_axes(values, most)
    variances = (axes**2).sum(axis=1)
    if not variances[:_N_LEADING].sum() > _LEAST_COMMON_SHARE * variances.sum():
        return None
    most = min(most, int(np.sum(variances > 1e-20 * variances[0])))
    scores, _ = TargetComponents(axes[:most], axes[most:]).scores(values)

    errors: list[Floats] = []
    shares = np.empty(0)
    for count in range(1, most + 1):
        errors.append(_left_out_errors(pilot, np.ascontiguousarray(scores[:, count - 1])))
        shares = np.append(shares, np.mean(errors[-1] ** 2))
        if count > _N_NOISY and (shares[-_N_NOISY:] > _NOISE_SHARE).all():
            count -= _N_NOISY
            break
        if variances[count:].sum() < _NEGLIGIBLE * shares @ variances[:count]:
            break

    # The rows have chosen the axes, so other rows lie further from them.
    rest = axes[count:][variances[count:] > 1e-20 * variances[0]] / (1 - count / n_rows)
    components = TargetComponents(_localized(axes[:count]), rest)
    scores, _ = components.scores(values)
    errors = [_left_out_errors(pilot, np.ascontiguousarray(own)) for own in scores.T]
    rows = sample_rows(pilot.labels, _N_LEFT_OUT)
    misses = values[rows] - (scores[rows] - np.transpose(errors)) @ components.loadings
    spread_out = np.linspace(0, n_targets, _N_CHECKED, endpoint=False) + n_targets / 2 / _N_CHECKED
    checked = np.union1d(
        np.argsort(-components.rest_variances)[:_N_CHECKED], spread_out.astype(int)
    )
    alone = 0.0
    for target in checked:
        is_measured = ~np.isnan(values[:, target])
        alone += np.mean(
            _left_out_errors(pilot.take(is_measured), values[is_measured, target]) ** 2
        )
    together = np.nansum(misses[:, checked] ** 2) / len(rows)
    return components if together < _MOST_LOSS * alone + 1e-8 else None
