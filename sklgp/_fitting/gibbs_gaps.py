"""How much a Gibbs kernel's fields flatter it in gaps whose rows have helped to fit them.

The fields are flexible enough to follow the targets themselves, a little. So a ball that is hidden
only while it is predicted looks easier than a real gap, in which the fields are guessed too.
"""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import free_fields
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import sampled_blocks
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.vecchia import VecchiaLikelihood

from .budgets import VALIDATED
from .calibration import HeldOutErrors, VarianceModel
from .gibbs_fit import fit_fields
from .optimize import Optimizer

# So many balls each hide this share of the sites, which leaves three quarters of them.
_N_BALLS = 15
_BALL_SHARE = 0.02
# So many hidden sites are predicted. Those in one ball err alike, so they count for this many.
_N_JUDGED = 2000
_WORTH = 400


def _flattened(kernel: Kernel) -> Kernel:
    theta = kernel.theta
    for _, places in free_fields(kernel):
        for entries in places.values():
            theta[entries] = theta[entries].mean()
    return kernel.clone_with_theta(theta)


def gap_optimism(kernel: Kernel, sites: Sites, knots: Floats, optimizer: Optimizer) -> Floats:
    """Return the log of the factor by which real gaps raise the squared error, at each knot.

    The knots are logs of gaps in the kernel's metric. The sites have zero mean and random order.
    """
    points = sites.points
    metric = covariance_of_kernel(kernel, points).metric()
    size = int(_BALL_SHARE * len(sites))
    if size < 2 or len(knots) < 2:
        return np.zeros(len(knots))
    hidden = np.unique(MetricSearch(points, metric).query(points[-_N_BALLS:], size))
    rest = sites.take(np.setdiff1d(np.arange(len(sites)), hidden))
    judged = sites.take(hidden[:_N_JUDGED])
    search = MetricSearch(rest.points, metric)
    blocks = sampled_blocks(
        rest.points, search, VALIDATED.sampling(points.shape[1]), VALIDATED.tilt
    )
    start = _flattened(kernel)
    refitted = fit_fields(start, rest.points, VecchiaLikelihood(rest, blocks)(start), optimizer)
    nearest = rest.points[search.query(judged.points, 1)[:, 0]]
    log_gaps = np.log(search.distances(judged.points, nearest) + 1e-300)

    def shifts(fitted: Kernel) -> Floats:
        covariance = covariance_of_kernel(fitted, points)
        noise = rest.noise(covariance.noise(rest.points))
        solver = NeighborKriging(covariance, rest.points, rest.targets, noise, search=search)
        means, field = solver.predict(judged.points)
        errors = HeldOutErrors(
            judged.targets[:, 0] - means[:, 0],
            field + judged.shares * covariance.noise(judged.points),
            judged.known_noise,
            np.full(len(judged), min(_WORTH / len(judged), 1)),
        )
        return VarianceModel.fit(errors, knots, log_gaps, np.zeros(len(judged)), (0, 0)).shifts

    # The first knot is at the sites' own spacing, where no ball was hidden.
    return np.append(0, np.maximum(shifts(refitted.kernel) - shifts(kernel), 0)[1:])
