"""The default model of the cheapest level."""

from typing import Any

import numpy as np

from sklgp._core.typing import Floats
from sklgp._covariance.variances import with_noise
from sklgp._fitting.kernel_draws import MAX_SITES_TO_AVERAGE
from sklgp._models.kriging.estimator import KrigingRegressor
from sklgp._models.local.estimator import LocalApproxGPRegressor

# Up to here an exact fit takes a few seconds.
_MAX_KRIGED_ROWS = 2000
# The usual size of a simulator's design (Loeppky, Sacks and Welch, 2009). It settles on one kernel.
_ROWS_PER_INPUT = 10
# From few rows, noise below this share of the variance is the prior's doing and not the data's.
_PRIOR_NOISE_SHARE = 1e-3


class _BestKernel(KrigingRegressor):
    def _averages_few_rows(self) -> bool:
        return False


def fit_cheapest(X: Any, y: Floats, noise: Floats, **options: Any) -> Any:
    """Return a fitted model. The options are those that both kinds take."""
    if len(y) > _MAX_KRIGED_ROWS:
        return LocalApproxGPRegressor(**options).fit(X, y, noise)
    if not _ROWS_PER_INPUT * X.shape[1] <= len(y) <= MAX_SITES_TO_AVERAGE:
        return KrigingRegressor(**options).fit(X, y, noise)
    # An average over kernels would allow for noise that few simulators have, and blur the runs.
    plain: dict[str, Any] = options | {
        "structure": None,
        "warp": None,
        "bounds": None,
        "outliers": "keep",
    }
    best = _BestKernel(**plain).fit(X, y, noise)
    kernel = best.kernel_
    if options["noise_level"] is None and best.noise_level_ < _PRIOR_NOISE_SHARE * np.var(y):
        kernel = with_noise(kernel, 0.0)
    model = KrigingRegressor(kernel, trend="constant", alpha=0, optimizer=None, **plain)
    return model.fit(X, y, noise)
