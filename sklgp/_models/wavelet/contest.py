"""Whether the wavelets beat plain kriging, judged on sites that each leaves out in turn."""

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._fitting.calibration import optimism
from sklgp._fitting.comparison import MOST_LEVERAGE, is_clear_gain
from sklgp._fitting.plain_kriging import from_neighbors
from sklgp._predictive.normal import normal_crps
from sklgp._solvers.universal import UniversalKriging

from .posterior import WaveletPosterior
from .rows import WaveletRows

# Paired scores at so many sites show a difference of about 1%.
_N_PROBES = 2000


def _of_stationary(stationary: UniversalKriging, probes: Indices, unit: float) -> Floats:
    """Return the errors, and their predicted std."""
    solver = from_neighbors(stationary.solver)
    means, field = solver.leave_one_out(probes)
    errors = solver.values[probes, 0] - means[:, 0]
    return np.array([errors, np.sqrt(field + solver.noise[probes])]) / unit


def _of_wavelets(
    posterior: WaveletPosterior, rows: WaveletRows, probes: Indices, common: float, n_fitted: float
) -> Floats:
    """Leave a site out of the detail exactly, and out of the wavelets by its leverage."""
    own = np.flatnonzero(rows.site_labels < len(probes))
    sites = rows.table.take(own).pool(rows.site_labels[own], posterior.noise(rows.places[own]))
    places = posterior.frame(sites.points)
    kriged = posterior.detail.solver.leave_one_out(probes) if posterior.detail else None
    mean, spread = posterior.among_wavelets(sites.points, sites.terms, kriged, with_spread=True)
    assert spread

    left_out = np.mean([grid.left_out_variance(places) for grid in posterior.grids], axis=0)
    fitted = np.maximum(spread.wavelets - left_out, 0)
    in_bound = sites.known_noise + posterior.noise(places) * (common + (1 - common) * sites.shares)
    leverage = np.minimum(fitted / in_bound, MOST_LEVERAGE)
    if posterior.detail:
        # A site's pull on the wavelets shows in its neighbours' residuals, so kriging undoes all
        # but a share of it. The more they follow the site alone, the less that holds.
        leverage *= spread.share + (1 - spread.share) * leverage
    errors = (sites.targets[:, 0] - mean) / (1 - leverage)
    errors *= np.sqrt(optimism(n_fitted, rows.n_sites))
    signal = spread.signal() + fitted * leverage / (1 - leverage) * np.minimum(spread.share, 1)
    return np.array([errors, np.sqrt(signal + sites.noise(spread.noise))])


def wavelets_win(
    posterior: WaveletPosterior,
    stationary: UniversalKriging,
    rows: WaveletRows,
    common: float,
    n_fitted: float,
) -> tuple[bool, Floats]:
    """Say whether the wavelets' CRPS is lower by more than its standard error.

    The sites have also set `n_fitted` of their variances, which flatters them. The winner's
    standardised errors are returned too.
    """
    if rows.n_sites < 2:
        return False, np.empty(0)
    probes = np.arange(min(rows.n_sites, _N_PROBES))
    plain = _of_stationary(stationary, probes, rows.unit)
    wavelets = _of_wavelets(posterior, rows, probes, common, n_fitted)
    gains = normal_crps(*plain) - normal_crps(*wavelets)
    is_won = is_clear_gain(gains, n_errors=1)
    errors, std = wavelets if is_won else plain
    return is_won, errors / (std + 1e-300)
