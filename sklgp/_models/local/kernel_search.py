"""The global fit of a user's kernel."""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._covariance.gibbs_parts import adapt_kernel, has_gibbs
from sklgp._covariance.kernel_forms import ObjectForm, kernel_form
from sklgp._fitting.gibbs_fit import fit_fields
from sklgp._fitting.gibbs_search import GibbsSearch
from sklgp._fitting.kernel_search import HIGH_DIMENSIONAL, SPATIAL, blocks_for, likelihood_of
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.vecchia import Observations, Sampling
from sklgp._utils.parallel import Runner

# Each block costs a Python call.
_OBJECT_KERNEL = Sampling(n_blocks=100, n_given=40, n_scored=20, n_exact=400)

_FINE_TOLERANCE = 1e-10
# Fields need terms all over space, and weight on long distances makes them serve gaps too.
_FIELD_SAMPLE_FACTOR = 5
_FIELD_TILT = 0.5


def _fit_gibbs(
    kernel: Kernel,
    data: Observations,
    sampling: Sampling,
    optimizer: Optimizer,
    rng: np.random.Generator,
    runner: Runner,
) -> tuple[Kernel, bool]:
    """Search on a small sample, then refine the fields on a larger one."""
    kernel = GibbsSearch(kernel, data, optimizer, runner).run(rng)
    sampling = sampling._replace(
        n_blocks=_FIELD_SAMPLE_FACTOR * sampling.n_blocks,
        n_given=2 * sampling.n_given // 3,
        tilt=_FIELD_TILT,
    )
    loss = likelihood_of(data, blocks_for(kernel, data.points, sampling), kernel)
    fit = fit_fields(kernel, data.points, loss, optimizer)
    return fit.kernel, fit.converged


def fit_kernel(
    kernel: Kernel,
    data: Observations,
    n_exact: int,
    optimizer: Optimizer,
    rng: np.random.Generator,
    runner: Runner,
) -> tuple[Kernel, bool]:
    """Fit a user's kernel, and say whether the search converged."""
    if not isinstance(kernel_form(adapt_kernel(kernel, data.points), data.points), ObjectForm):
        sampling = SPATIAL._replace(n_given=30) if data.points.shape[1] <= 3 else HIGH_DIMENSIONAL
    else:
        sampling = _OBJECT_KERNEL
    sampling = sampling._replace(n_exact=max(sampling.n_exact, n_exact))
    if has_gibbs(kernel):
        return _fit_gibbs(kernel, data, sampling, optimizer, rng, runner)
    starts = [kernel.theta, *optimizer.restarts(kernel.bounds, rng)]
    # The second round has neighbours in the metric that the first one found.
    for _ in range(1 if len(data.points) <= sampling.n_exact else 2):
        loss = likelihood_of(data, blocks_for(kernel, data.points, sampling), kernel)
        end = optimizer.best_of(loss, starts, kernel.bounds, loss.n_rows, _FINE_TOLERANCE, runner)
        kernel = kernel.clone_with_theta(end.theta)
        starts = [end.theta]
    return kernel, end.converged
