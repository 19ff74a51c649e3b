"""Convergence diagnostics from rank-normalised split chains (Vehtari et al., 2021)."""

import numpy as np
from scipy import special, stats

from sklgp._core.typing import Floats

# Each half of a chain needs two draws to have a variance.
_LEAST_DRAWS = 4
# A variance of normal scores below this is rounding: every half chain stood still.
_NO_VARIANCE = 1e-20


def _halves(chains: Floats) -> Floats:
    half = chains.shape[1] // 2
    return np.vstack([chains[:, :half], chains[:, -half:]])


def _normal_scores(chains: Floats) -> Floats:
    """Replace each draw by the normal quantile of its rank, with Blom's offsets."""
    ranks = stats.rankdata(chains).reshape(chains.shape)
    return special.ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))


def _variances(chains: Floats) -> tuple[float, float]:
    """Return the variance within chains, and the estimate of the whole that also compares them."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)


def r_hat(chains: Floats) -> float:
    """Return R-hat of draws with shape (chains, draws): NaN for under 4 draws, 1 if constant."""
    if chains.shape[1] < _LEAST_DRAWS:
        return np.nan
    halves = _halves(chains)
    # Chains that agree in location but not in spread differ in their distances from the median.
    folded = np.abs(halves - np.median(halves))
    ratios = []
    for values in (halves, folded):
        if np.ptp(values) > 0:
            within, whole = _variances(_normal_scores(values))
            ratios.append(np.sqrt(whole / within) if within > _NO_VARIANCE else np.inf)
    return float(max(ratios, default=1.0))


def effective_size(chains: Floats) -> float:
    """Return the bulk effective sample size: NaN for under 4 draws, all of them if constant."""
    if chains.shape[1] < _LEAST_DRAWS:
        return np.nan
    halves = _halves(chains)
    if np.ptp(halves) == 0:
        return float(chains.size)
    scores = _normal_scores(halves)
    n = halves.shape[1]
    within, whole = _variances(scores)
    # Padding to twice the length keeps the transform from wrapping around.
    spectra = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * n)) ** 2
    autocovariances = np.fft.irfft(spectra.mean(axis=0))[:n] / n
    correlations = 1 - (within - autocovariances) / whole
    correlations[0] = 1
    # Geyer's sequence: sums of neighbouring lags, for as long as they are positive and falling.
    pair_sums = correlations[: n - n % 2].reshape(-1, 2).sum(axis=1)
    falling = np.maximum(np.minimum.accumulate(pair_sums), 0)
    correlation_time = 2 * falling.sum() - 1
    # Draws that alternate can bring that time to zero, so S draws count as at most S log10(S).
    return float(scores.size / max(correlation_time, 1 / np.log10(scores.size)))
