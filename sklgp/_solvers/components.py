"""Many targets as sums of a few components, each of which a model fits as one target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.labels import label_rows, rows_by_label
from sklgp._data.training import TrainingData
from sklgp._predictive.marginals import Marginals

# No target is taken to follow from the components more exactly than this, in variance.
_LEAST_REST = 1e-10


class TargetComponents(NamedTuple):
    """A row's targets are its scores times `loadings`, plus standard normals times `rest`.

    The loadings are orthogonal, and the training rows' scores have a variance of 1.
    """

    loadings: Floats
    rest: Floats

    @property
    def rest_variances(self) -> Floats:
        return (self.rest**2).sum(axis=0)

    def scores(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's scores, and the variances that its NaN leave them."""
        to_scores = self.loadings.T / (self.loadings**2).sum(axis=1)
        is_missing = np.isnan(values)
        filled = np.where(is_missing, 0, values)
        variances = np.zeros((len(values), len(self.loadings)))
        partial = np.flatnonzero(is_missing.any(axis=1))
        rest = self.rest_variances + _LEAST_REST
        for lot in rows_by_label(label_rows(is_missing[partial])) if len(partial) else []:
            rows = partial[lot]
            gaps = is_missing[rows[0]]
            weighted = self.loadings * (~gaps / rest)
            covariance = np.linalg.inv(np.eye(len(weighted)) + weighted @ self.loadings.T)
            guesses = filled[rows] @ weighted.T @ covariance @ self.loadings[:, gaps]
            filled[np.ix_(rows, gaps)] = guesses
            moves = self.loadings[:, gaps] @ to_scores[gaps]
            variances[rows] = ((covariance @ moves) * moves).sum(axis=0)
        return filled @ to_scores, variances

    def series(self, data: TrainingData) -> TrainingData:
        """Return the data with the scores for targets."""
        scores, variances = self.scores(np.where(data.is_wild, np.nan, data.targets))
        has_noise = bool(variances.any())
        return replace(
            data,
            targets=scores,
            known_noise=variances if has_noise else data.known_noise[:, :1],
            is_wild=np.zeros(scores.shape, dtype=bool),
            has_noise_variance=has_noise,
        )

    def expanded(self, scores: Marginals, include_noise: bool) -> Marginals:
        """Return the targets' distributions, given those of the scores."""
        variances = scores.total_std() ** 2 @ self.loadings**2 + include_noise * self.rest_variances
        return Marginals((scores.mean() @ self.loadings)[None], np.sqrt(variances)[None])
