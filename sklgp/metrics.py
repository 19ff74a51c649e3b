"""Scores for predictions that come with error bars.

The functions take normal predictions as a mean and a standard deviation. The scorers go in
``scoring=``. They use an estimator's own predictive distribution if it has one, and otherwise
``predict(X, return_std=True)``. They look inside pipelines, fitted searches and
``TransformedTargetRegressor``, and always score in the units of y.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from sklgp._adapters.frames import some_rows
from sklgp._adapters.normal import marginal_batches, with_distributions
from sklgp._adapters.wrappers import Layers, unwrap
from sklgp._core.typing import Floats
from sklgp._data.inputs import read_targets, with_nan_for_gaps
from sklgp._predictive.distribution import Batch
from sklgp._predictive.normal import normal_crps, normal_density
from sklgp._predictive.quantile_curve import QuantileCurve
from sklgp._utils.parallel import batches
from sklgp._utils.validation import as_floats, interval_quantiles

__all__ = [
    "crps",
    "interval_coverage",
    "interval_score",
    "log_density_scorer",
    "neg_crps_scorer",
    "neg_interval_score_scorer",
    "negative_log_predictive_density",
]

# Values of y scored at a time. Their quantiles then take 10 MB.
_BATCH_VALUES = 20000
# A normal score that stands for infinity: the density there is zero in float64.
_FAR_SCORE = 40
# A narrower piece of a quantile curve is a jump, which has no area, and whose slope is rounding.
_LEAST_WIDTH = 1e-7


def _table(name: str, values: ArrayLike, like: Floats | None = None) -> Floats:
    """Return shape (rows, targets), so that a column vector cannot broadcast against a row."""
    array = as_floats(name, values)
    if like is not None and array.ndim == 0:
        return np.broadcast_to(array, like.shape)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must have one or two dimensions and not be empty.")
    array = array.reshape(len(array), -1)
    if like is not None and array.shape != like.shape:
        raise ValueError(f"{name} has shape {array.shape}, but y_true has {like.shape}.")
    return array


def _targets(y: ArrayLike) -> Floats:
    """Return a scorer's y. Among several targets, NaN marks those that were not measured."""
    table = with_nan_for_gaps(y)
    if np.ndim(table) != 2 or np.shape(table)[1] == 1:
        return _table("y", y)
    return read_targets(table, len(table), allows_gaps=True)


def _errors_and_std(y_true: ArrayLike, mean: ArrayLike, std: ArrayLike) -> tuple[Floats, Floats]:
    truth = _table("y_true", y_true)
    spread = _table("std", std, truth)
    if (spread < 0).any():
        raise ValueError("std cannot be negative.")
    return truth - _table("mean", mean, truth), spread


def crps(y_true: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Return the continuous ranked probability score. Lower is better.

    It has the units of y, and becomes the mean absolute error as `std` goes to zero.

    Parameters
    ----------
    y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
        The observed values, and the normal predictions.

    Returns
    -------
    score : float
        The average over rows and targets.

    Examples
    --------
    >>> from sklgp.metrics import crps
    >>> round(crps([0.0], [0.0], [1.0]), 4)
    0.2337
    """
    return float(np.mean(normal_crps(*_errors_and_std(y_true, mean, std))))


def negative_log_predictive_density(y_true: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Return minus the log density of the observed values. Lower is better.

    Parameters
    ----------
    y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
        The observed values, and the normal predictions. `std` must be positive.

    Returns
    -------
    score : float
        The average over rows and targets.
    """
    errors, spread = _errors_and_std(y_true, mean, std)
    if not spread.all():
        raise ValueError("std must be positive for a density to exist.")
    return float(np.mean(0.5 * (errors / spread) ** 2 + np.log(spread * np.sqrt(2 * np.pi))))


def _interval_losses(lower: Floats, upper: Floats, confidence: float) -> Floats:
    """Score intervals whose ends are given relative to the truth."""
    return upper - lower + 2 / (1 - confidence) * (np.maximum(lower, 0) + np.maximum(-upper, 0))


def interval_score(
    y_true: ArrayLike, mean: ArrayLike, std: ArrayLike, confidence: float = 0.95
) -> float:
    """Return the central interval's width plus a penalty for misses. Lower is better.

    Parameters
    ----------
    y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
        The observed values, and the normal predictions.
    confidence : float, default=0.95
        The interval's probability. A miss costs ``2 / (1 - confidence)`` times its distance.

    Returns
    -------
    score : float
        The average over rows and targets.
    """
    errors, spread = _errors_and_std(y_true, mean, std)
    half_width = spread * ndtri(interval_quantiles(confidence)[1])
    return float(_interval_losses(-half_width - errors, half_width - errors, confidence).mean())


def interval_coverage(
    y_true: ArrayLike, mean: ArrayLike, std: ArrayLike, confidence: float = 0.95
) -> float:
    """Return the share of values inside their central interval. It should be near `confidence`.

    Parameters
    ----------
    y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
        The observed values, and the normal predictions.
    confidence : float, default=0.95
        The interval's probability.

    Returns
    -------
    coverage : float
        The share over rows and targets.
    """
    errors, spread = _errors_and_std(y_true, mean, std)
    return float(np.mean(np.abs(errors) <= spread * ndtri(interval_quantiles(confidence)[1])))


def _crps_from_quantiles(scores: Floats, errors: Floats) -> Floats:
    """Integrate the pinball loss, given quantiles minus the truth at some normal scores.

    Between grid points the quantile is taken as linear in the normal score, which makes the
    result exact for a normal distribution. With e(z) the error of the quantile at normal score z,

        CRPS = 2 * integral of (max(e, 0) - e * Phi(z)) * phi(z) dz,

    and both terms have closed forms on each linear piece.
    """
    widths = np.diff(scores)
    slopes = np.diff(errors) / np.where(widths > _LEAST_WIDTH, widths, np.inf)
    intercepts = errors[..., :-1] - slopes * scores[..., :-1]
    # The first and the last piece run on into the tails.
    edges = scores.copy()
    edges[..., [0, -1]] = -_FAR_SCORE, _FAR_SCORE
    low = edges[..., :-1]
    high = edges[..., 1:]

    # The first term: e is positive from its zero crossing to the end of the piece.
    with np.errstate(over="ignore"):
        crossing = np.clip(-intercepts / np.maximum(slopes, 1e-300), low, high)
    mass_above = ndtr(high) - ndtr(crossing)
    moment_above = normal_density(crossing) - normal_density(high)
    above = intercepts * mass_above + slopes * moment_above

    # The second term: Phi * phi integrates to Phi**2 / 2, and z * Phi * phi to `first_moment`.
    first_moment = ndtr(np.sqrt(2) * edges) / (2 * np.sqrt(np.pi))
    first_moment -= normal_density(edges) * ndtr(edges)
    weighted = intercepts * np.diff(ndtr(edges) ** 2) / 2 + slopes * np.diff(first_moment)
    return 2 * (above - weighted).sum(axis=-1)


def _distributions(layers: Layers, X: ArrayLike, truth: Floats) -> Iterator[tuple[Batch, Floats]]:
    """Yield the inner model's distributions of consecutive rows, and the truth there."""
    rows = layers.rows(X)
    n_rows = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    if n_rows != len(truth):
        raise ValueError(f"X has {n_rows} rows, but y has {len(truth)}.")
    done = 0
    for part in batches(n_rows, 1, max(_BATCH_VALUES // truth.shape[1], 1)):
        for marginals in marginal_batches(layers.model, some_rows(rows, part)):
            mean = marginals.mean()
            own = truth[done : done + len(mean)]
            done += len(own)
            # Called for its checks: the predictions must be finite, and have the shape of y.
            _table("The prediction", mean + marginals.total_std(), own)
            yield marginals, own


def neg_crps_scorer(estimator: Any, X: ArrayLike, y: ArrayLike) -> float:
    """Score an estimator by minus its :func:`crps`. Higher is better.

    Parameters
    ----------
    estimator : fitted estimator
        An sklgp estimator or one with ``predict(return_std=True)``, bare or wrapped.
    X : array-like of shape (n_samples, n_features)
        Test rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their observed values.

    Returns
    -------
    score : float
        The average over rows and targets.
    """
    truth = _targets(y)
    layers = unwrap(estimator)
    total = 0.0
    for marginals, own in _distributions(layers, X, truth):
        scores, quantiles = QuantileCurve.of(marginals)
        errors = layers.transform.backward(quantiles) - own[..., None]
        # A decreasing transform of y reverses the curve.
        is_reversed = errors[..., :1] > errors[..., -1:]
        scores = np.where(is_reversed, -scores[..., ::-1], scores)
        total += _crps_from_quantiles(scores, np.sort(errors))[~np.isnan(own)].sum()
    return -float(total / np.isfinite(truth).sum())


def log_density_scorer(estimator: Any, X: ArrayLike, y: ArrayLike) -> float:
    """Score an estimator by its log predictive density. Higher is better.

    Parameters
    ----------
    estimator : fitted estimator
        An sklgp estimator or one with ``predict(return_std=True)``, bare or wrapped.
    X : array-like of shape (n_samples, n_features)
        Test rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their observed values.

    Returns
    -------
    score : float
        The average over rows and targets.
    """
    layers = unwrap(estimator)
    truth = _targets(y)
    model = with_distributions(layers.model)
    transform = layers.transform
    logs = model.log_predictive_density(layers.rows(X), transform.forward(truth))
    return float((logs + transform.log_jacobian(truth)).sum() / np.isfinite(truth).sum())


def neg_interval_score_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike, confidence: float = 0.95
) -> float:
    """Score an estimator by minus its :func:`interval_score`. Higher is better.

    Parameters
    ----------
    estimator : fitted estimator
        An sklgp estimator or one with ``predict(return_std=True)``, bare or wrapped.
    X : array-like of shape (n_samples, n_features)
        Test rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Their observed values.
    confidence : float, default=0.95
        The interval's probability. Set it with :func:`functools.partial`.

    Returns
    -------
    score : float
        The average over rows and targets.
    """
    truth = _targets(y)
    levels = interval_quantiles(confidence)
    layers = unwrap(estimator)
    total = 0.0
    for marginals, own in _distributions(layers, X, truth):
        ends = np.dstack([marginals.quantile(level) for level in levels])
        errors = np.sort(layers.transform.backward(ends)) - own[..., None]
        total += _interval_losses(errors[..., 0], errors[..., 1], confidence)[~np.isnan(own)].sum()
    return -float(total / np.isfinite(truth).sum())
