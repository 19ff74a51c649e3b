"""Convergence diagnostics from rank-normalised split chains (Vehtari et al., 2021)."""

import numpy as np
from scipy import special, stats

from sklgp._core.typing import Floats


def _halves(chains: Floats) -> Floats:
    half = chains.shape[1] // 2
    return np.vstack([chains[:, :half], chains[:, -half:]])


def _normal_scores(chains: Floats) -> Floats:
    ranks = stats.rankdata(chains).reshape(chains.shape)
    return special.ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))


def _variances(chains: Floats) -> tuple[float, float]:
    """Return the variance within chains, and the estimate of the whole that also compares them."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)


def r_hat(chains: Floats) -> float:
    """Return R-hat of draws with shape (chains, draws): NaN for under 4 draws, 1 if constant."""
    if chains.shape[1] < 4:
        return np.nan
    halves = _halves(chains)
    worst = []
    for values in (halves, np.abs(halves - np.median(halves))):
        if np.ptp(values) > 0:
            within, whole = _variances(_normal_scores(values))
            worst.append(np.sqrt(whole / within) if within > 1e-20 else np.inf)
    return float(max(worst, default=1.0))


def effective_size(chains: Floats) -> float:
    """Return the bulk effective sample size: NaN for under 4 draws, all of them if constant."""
    if chains.shape[1] < 4:
        return np.nan
    halves = _halves(chains)
    if np.ptp(halves) == 0:
        return float(chains.size)
    scores = _normal_scores(halves)
    n = halves.shape[1]
    within, whole = _variances(scores)
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * n)) ** 2
    correlations = 1 - (within - np.fft.irfft(power.mean(axis=0))[:n] / n) / whole
    correlations[0] = 1
    # Geyer's sequence: sums of neighbouring lags, for as long as they are positive and falling.
    pairs = np.minimum.accumulate(correlations[: n // 2 * 2].reshape(-1, 2).sum(axis=1))
    time = 2 * np.maximum(pairs, 0).sum() - 1
    return float(scores.size / max(time, 1 / np.log10(scores.size)))
