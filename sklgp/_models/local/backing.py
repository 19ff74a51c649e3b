"""Whether designs need a base of sites that all queries share."""

import numpy as np

from sklgp._fitting.calibration import HeldOutErrors
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging

from .designs import MAX_SITES_FOR_EXACT, Design

_N_PROBES = 200
_N_NEIGHBORS = 32
# The size of a base, and the most that its mean error may be beside that of the nearest sites. The
# first is a cheap look. The second is far slower to predict with, and so must be clearly better.
_STAGES = ((500, 1.4), (MAX_SITES_FOR_EXACT, 0.8))


def backed_design(leader: NeighborKriging, design: Design) -> tuple[Design, HeldOutErrors] | None:
    """Return a design with a base and that base's errors, if fewer sites in all would do better."""
    points, values, noise = leader.points, leader.values[:, :1], leader.noise
    probes = np.arange(len(points))[-_N_PROBES:]
    if len(points) <= MAX_SITES_FOR_EXACT:
        return None
    nearby = np.abs(values[probes] - leader.leave_one_out(probes)[0][:, :1]).mean()
    for size, most in _STAGES:
        base = slice(min(size, probes[0]))
        solver = DenseKriging(leader.covariance, points[base], values[base], noise[base])
        means, field = solver.predict(points[probes])
        errors = (values[probes] - means)[:, 0]
        if np.abs(errors).mean() >= most * nearby:
            return None
    variances = field + leader.covariance.noise(points[probes])
    held_out = HeldOutErrors(
        errors, variances, np.maximum(field + noise[probes] - variances, 0), np.ones(_N_PROBES)
    )
    return Design("nn", _N_NEIGHBORS, _N_NEIGHBORS, design.by_term, MAX_SITES_FOR_EXACT), held_out
