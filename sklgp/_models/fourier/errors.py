"""How the errors of a sum of waves move together."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import sums_by_label, whole_groups
from sklgp._predictive.correlation import Blocks, standard_normal
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._utils.parallel import batches, stop_if_cancelled

from .waves import Waves

# A batch of features takes 16 MB.
_NUMBERS_AT_ONCE = 2 * 10**6


@dataclass(frozen=True)
class WaveErrors:
    """The features at `points`, times coefficients of covariance ``root @ root.T``.

    `std` is that of the result at each point.
    """

    waves: Waves
    root: Floats
    points: Floats
    std: Floats

    @property
    def _n_at_once(self) -> int:
        return _NUMBERS_AT_ONCE // self.waves.size

    def _unit_features(self, rows: Indices | slice) -> Floats:
        stop_if_cancelled()
        return self.waves(self.points[rows]) / self.std[rows, None]

    def _times(self, matrix: Floats) -> Floats:
        out = np.empty((len(self.points), matrix.shape[1]))
        for part in batches(len(out), matrix.size / 20, self._n_at_once):
            out[part] = self._unit_features(part) @ matrix
        return out

    def covariance(self) -> tuple[Floats, Blocks]:
        loadings = self._times(self.root)
        parts = row_blocks(len(loadings), self.waves.size)
        blocks = ((part, loadings[part] @ loadings[: part.stop].T) for part in parts)
        return np.linalg.norm(loadings, axis=1), blocks

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        draws = np.empty((len(self.points), n_samples))
        for part in batches(n_samples, 1, self._n_at_once):
            shape = (len(self.root), part.stop - part.start)
            draws[:, part] = self._times(self.root @ standard_normal(rng, shape))
        return draws, np.arange(len(draws))

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        variances = np.zeros((groups.max() + 1, coefficients.shape[1]))
        for lot in whole_groups(groups, self._n_at_once):
            present, own = np.unique(groups[lot], return_inverse=True)
            sums = np.zeros((coefficients.shape[1], len(present), self.waves.size))
            for part in batches(len(lot), 1, self._n_at_once) if len(lot) else []:
                features = self._unit_features(lot[part])
                for out, weights in zip(sums, coefficients[lot[part]].T, strict=True):
                    found = sums_by_label(own[part], features, weights)
                    out[: len(found)] += found
            variances[present] = ((sums @ self.root) ** 2).sum(axis=2).T
        return variances
