"""The log marginal likelihood of labels, as expectation propagation approximates it.

It is the likelihood of the pseudo-observations, corrected in each row by the ratio of the label's
own leave-one-out probability to its pseudo-observation's (Rasmussen and Williams, 2006, eq. 3.65).
"""

import numpy as np
from scipy.special import log_ndtr
from scipy.stats import norm
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import search_for
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import Sampling, sampled_blocks
from sklgp._solvers.vecchia import VecchiaLikelihood

from .choice import LABEL_STEPS, pseudo_labels
from .pilot import MAX_EXACT, N_NEIGHBORS, Pilot, PilotField

# Sets of sweeps. They settle the pseudo-observations to about three digits.
_N_ROUNDS = 3


def label_evidence(pilot: Pilot, kernel: Kernel, labels: Floats) -> tuple[float, Floats]:
    """Return the log likelihood of a kernel, and its gradient. The trend is set to its best."""
    field = PilotField.of(pilot, kernel, None)
    pseudo = pseudo_labels(labels)
    for _ in range(_N_ROUNDS):
        pseudo = pseudo.swept(field)
    mean, variance = field.leave_one_out(pseudo.values, pseudo.noise, pseudo.rows)
    exact = log_ndtr((2 * labels - 1) * mean[:, 0] / np.sqrt(variance + LABEL_STEPS.blur**2))
    stand_in = norm.logpdf(pseudo.values, mean[:, 0], np.sqrt(variance + pseudo.noise))

    trend = pilot.terms @ field.coefficients(pseudo.values, pseudo.noise)
    order = np.argsort(pilot.labels, kind="stable")
    sites = Sites.of_rows(pilot.points, pseudo.values[:, None] - trend, pseudo.noise).take(order)
    search = search_for(sites.points, covariance_of_kernel(kernel, sites.points))
    blocks = sampled_blocks(sites.points, search, Sampling(len(sites), N_NEIGHBORS, 1, MAX_EXACT))
    found = VecchiaLikelihood(sites, blocks)(kernel)(kernel.theta)
    assert isinstance(found, tuple)
    loss, gradient = found
    return float((exact - stand_in).sum() - loss), -gradient
