"""The waves' prior variances under a kernel, and which waves to keep.

The features are those of Cheema and Rasmussen (2024): averages of the field's Fourier transform
over small cells of frequency. They are independent, and their prior repeats with the periods.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel

from sklgp._core.covariance import NativeCovariance, noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.gibbs_parts import leaves
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import varying_columns
from sklgp.kernels import FreeMatern, RotatedMatern

from .waves import Table, Waves

MAX_COLUMNS = 3
_KNOWN_KERNELS = (RBF, Matern, FreeMatern, RotatedMatern, ConstantKernel, WhiteKernel)
# A period is the data's extent and so many length scales. Opposite edges then have a correlation
# of 0.02 at most.
_MARGIN = 4.0
# The variance of the repeating prior is summed over about so many of its copies.
_N_COPIES = 400
# The waves are chosen from a box of frequencies with this many times as many as may be kept.
_CANDIDATES_PER_KEPT = 8
# The waves that are left out may add this share to the squared error of the mean.
_MOST_EXCESS = 0.02


def _squared_metrics(covariance: NativeCovariance, columns: Indices) -> Iterator[Floats]:
    """Yield each term's G, under which a step's squared length is ``step @ G @ step``."""
    for metric in covariance.maps:
        seen = (np.diag(metric) if metric.ndim == 1 else metric)[:, columns]
        yield seen.T @ seen


def wave_columns(kernel: Kernel, points: Floats) -> Indices | None:
    """Return the columns that waves must span, or None if they cannot stand for this kernel."""
    covariance = covariance_of_kernel(kernel, points)
    is_known = all(type(leaf) in _KNOWN_KERNELS for leaf, _ in leaves(kernel))
    if not (is_known and isinstance(covariance, NativeCovariance)):
        return None
    is_seen = np.atleast_2d(covariance.metric()).any(axis=0)
    columns = np.flatnonzero(varying_columns(points) & is_seen)
    fades = all(square.diagonal().all() for square in _squared_metrics(covariance, columns))
    return columns if fades and 0 < len(columns) <= MAX_COLUMNS else None


def margins(covariance: NativeCovariance, columns: Indices) -> Floats:
    """Return how far the periods must exceed the data in each column."""
    reaches = []
    for square in _squared_metrics(covariance, columns):
        norms = np.sqrt(square.diagonal())
        reaches.append(np.sqrt(np.linalg.inv(square / norms / norms[:, None]).diagonal()) / norms)
    return _MARGIN * np.max(reaches, axis=0)


def _log_density(nu: float, squares: Floats, n_dims: int) -> Floats:
    """Return the log spectral density of a Matern correlation of unit length."""
    if np.isinf(nu):
        return n_dims / 2 * np.log(2 * np.pi) - 2 * np.pi**2 * squares
    power = nu + n_dims / 2
    constant = n_dims / 2 * np.log(2 * np.pi / nu) + gammaln(power) - gammaln(nu)
    return constant - power * np.log1p(2 * np.pi**2 * squares / nu)


def log_variances(covariance: NativeCovariance, waves: Waves) -> Floats:
    """Return the log prior variance of each frequency's cosine, which is its sine's too."""
    by_term = []
    terms = (covariance.variances, covariance.shapes, _squared_metrics(covariance, waves.columns))
    for variance, nu, square in zip(*terms, strict=True):
        root = np.linalg.cholesky(square * waves.periods * waves.periods[:, None])
        squares = ((waves.cycles @ np.linalg.inv(root).T) ** 2).sum(axis=1)
        log_scale = np.log(max(variance, 1e-300)) - np.log(root.diagonal()).sum()
        by_term.append(log_scale + _log_density(nu, squares, len(root)))
    return np.logaddexp.reduce(by_term) + np.log(2) * waves.cycles.any(axis=1)


def _total_variance(covariance: NativeCovariance, waves: Waves) -> float:
    """Return the variance of the repeating prior."""
    n_dims = len(waves.columns)
    reach = int(np.ceil(_N_COPIES ** (1 / n_dims) / 2))
    copies = np.indices([2 * reach + 1] * n_dims).reshape(n_dims, -1).T - reach
    steps = np.zeros((len(copies), covariance.maps.shape[1]))
    steps[:, waves.columns] = copies * waves.periods
    return float(covariance.cross(np.zeros((1, steps.shape[1])), steps).sum())


def feature_variances(covariance: NativeCovariance, waves: Waves) -> Floats:
    """Return each feature's variance, and last the variance that they leave out everywhere."""
    kept = np.exp(np.maximum(log_variances(covariance, waves), -300))
    total = _total_variance(covariance, waves)
    left_out = max(total - kept.sum(), 0) + noise_floor(total)
    return np.append(waves.per_feature(kept), left_out)


def _candidates(lengths: Floats, count: float) -> Indices:
    """Return about so many frequencies, lowest first, from a box of equal sides in lengths."""
    radius = lengths.min() / 2
    while (table := Table((radius / lengths).astype(np.intp))).size < count:
        radius *= 1.1
    numbers = np.arange(table.size) + table.size - 1
    cycles = np.array(np.unravel_index(numbers, 2 * table.limits + 1)).T - table.limits
    radii = np.linalg.norm(cycles * lengths / radius, axis=1)
    return cycles[np.argsort(np.round(radii, 6), kind="stable")]


def _enough(variances: Floats, beyond: float, information: float) -> int:
    """Return how many of the descending variances matter, given the data's precision on each."""
    errors = variances / (1 + information * variances)
    excess = np.cumsum((variances - errors)[::-1])[::-1]
    return int(np.count_nonzero(excess > _MOST_EXCESS * (errors.sum() + beyond)))


def choose_waves(
    covariance: NativeCovariance, columns: Indices, box: Floats, most: int, precision: float | None
) -> Waves:
    """Return the `most` features of greatest variance, for points between the corners of a box.

    Given the rows' total `precision`, it stops at those that the rows could tell from noise.
    """
    lowest, highest = box[:, columns]
    margin = margins(covariance, columns)
    periods = highest - lowest + margin
    lengths = (
        1 / np.max([one.diagonal() for one in _squared_metrics(covariance, columns)], 0) ** 0.5
    )
    shares = lengths / periods
    count = (most + 1) // 2
    cycles = _candidates(np.maximum(shares, shares.max() / most), _CANDIDATES_PER_KEPT * count)
    waves = Waves(columns, (lowest + highest) / 2, periods, cycles)
    logs = log_variances(covariance, waves)
    # Rounding must not choose between mirrored frequencies. Zero stays first.
    order = np.append(0, 1 + np.argsort(-np.round(logs[1:] - logs[0], 6), kind="stable"))
    if precision is not None:
        variances = np.exp(logs[order])
        beyond = max(_total_variance(covariance, waves) - variances.sum(), 0)
        # The rows fill only a part of a period, or of a length if that is longer.
        filled = np.maximum(highest - lowest, lengths) / periods
        count = min(count, _enough(variances, beyond, precision / 2 / filled.prod()) + 1)
    return waves._replace(cycles=cycles[order[:count]])
