"""Means, spreads, quantiles and exceedances in the units of y, from one pass through a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from sklgp._core.typing import Floats
from sklgp._predictive.distribution import Batch
from sklgp._utils.parallel import batches

from .frames import some_rows
from .normal import marginal_batches
from .target_transform import TargetTransform
from .wrappers import is_sklgp, unwrap

# Moments through a transform of y are sums over the quantiles at these normal scores. They stop at
# 4, as the exponential of a Student-t has no mean.
_SCORES = np.linspace(-4, 4, 33)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
# Another package's model may hold a matrix of these rows by its training rows.
_FOREIGN_ROWS = 2000


def _moments(quantiles: Floats) -> tuple[Floats, Floats]:
    mean = quantiles @ _WEIGHTS
    return mean, np.sqrt((quantiles - mean[..., None]) ** 2 @ _WEIGHTS)


class Summaries(NamedTuple):
    """What is wanted of each row, after its mean and its standard deviation.

    `quantiles` are probabilities. `limits` are the values to exceed, in the inner model's units.
    """

    quantiles: Floats
    limits: Floats
    include_noise: bool

    @property
    def n_values(self) -> int:
        return 2 + len(self.quantiles) + len(self.limits)

    def batches(self, estimator: Any, X: Any) -> Iterator[Floats]:
        """Yield those of consecutive rows, with shape (rows, targets, values)."""
        layers = unwrap(estimator)
        rows = layers.rows(X)
        parts = [rows]
        if not is_sklgp(layers.model):
            parts = [some_rows(rows, part) for part in batches(np.shape(rows)[0], 1, _FOREIGN_ROWS)]
        for part in parts:
            for batch in marginal_batches(layers.model, part, self.include_noise):
                if layers.transform.transformers:
                    yield np.dstack(self._transformed(batch, layers.transform))
                else:
                    yield np.dstack(self._plain(batch))

    def _chances_below(self, batch: Batch, shape: tuple[int, ...]) -> list[Floats]:
        return [np.clip(batch.cdf(np.full(shape, limit)), 0, 1) for limit in self.limits]

    def _plain(self, batch: Batch) -> list[Floats]:
        mean = batch.mean()
        above = [1 - below for below in self._chances_below(batch, mean.shape)]
        return [mean, batch.total_std(), *map(batch.quantile, self.quantiles), *above]

    def _transformed(self, batch: Batch, transform: TargetTransform) -> list[Floats]:
        inner = np.dstack([batch.quantile(level) for level in ndtr(_SCORES)])
        outer = transform.backward(inner)
        is_falling = (outer[..., 0] > outer[..., -1]).any(axis=0)
        inner_mean, inner_std = _moments(inner)
        outer_mean, outer_std = _moments(outer)
        # What the sums miss of the model's own moments is put back, so a linear map is exact.
        stretch = outer_std / np.where(inner_std > 0, inner_std, np.inf)
        mean = outer_mean + np.where(is_falling, -stretch, stretch) * (batch.mean() - inner_mean)
        values = [mean, stretch * batch.total_std()]
        for level in self.quantiles:
            mirrored = batch.quantile(1 - level) if is_falling.any() else 0.0
            own = np.where(is_falling, mirrored, batch.quantile(level))
            # Beside the far quantiles, the transform finds its range even if all these lie outside.
            values.append(transform.backward(np.dstack([inner[..., [0, -1]], own]))[..., -1])
        chances = self._chances_below(batch, mean.shape)
        return values + [np.where(is_falling, below, 1 - below) for below in chances]
