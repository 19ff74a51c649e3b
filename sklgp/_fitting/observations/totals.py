"""The shift of z under which a model's predicted total is the observed one.

Under a warp or a clip, the mean of y rests on the far side of z's distribution, which no family
gets quite right. This is the purpose of Duan's smearing estimate (1983), as one constant.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from sklgp._core.typing import Floats, Indices
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import Response

_N_ROWS = 500


def rows_for_total(y: Floats) -> tuple[Indices, Floats]:
    """Return a sample of the rows, and weights under which its mean is nearly that of all.

    It is evenly spaced in the order of y, and denser where y is far out.
    """
    if len(y) <= _N_ROWS:
        return np.arange(len(y)), np.full(len(y), 1 / len(y))
    order = np.argsort(y, kind="stable")
    distances = np.abs(y[order] - np.median(y))
    sizes = 1 + distances / (distances.mean() or 1)
    places = np.cumsum(sizes).searchsorted((np.arange(_N_ROWS) + 0.5) * sizes.sum() / _N_ROWS)
    places, counts = np.unique(places, return_counts=True)
    weights = counts / sizes[places]
    return order[places], weights / weights.sum()


def shift_for_total(
    response: Response, batches: Sequence[Marginals], y: Floats, weights: Floats
) -> float:
    """Return the shift, given the distributions of z at those rows.

    It is at most their median std, or a few doubtful rows would move many that are known exactly.
    """
    std = float(np.median(np.concatenate([batch.total_std()[:, 0] for batch in batches])))

    def excess(stds: float) -> float:
        shifted = (batch.moved(stds * std) for batch in batches)
        means = np.concatenate([response.measured(batch).mean()[:, 0] for batch in shifted])
        return float(weights @ (means - y)) / response.unit

    if not excess(-1) < 0 < excess(1):
        return 0.0
    return std * optimize.brentq(excess, -1, 1, xtol=1e-4)
