"""Joint distributions in which the targets move together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats

from .joint import Joint, Total, draw_batches
from .marginals import Correlations, Marginals

# Among dense rows, about this share of a field's error comes from the field, and the rest from the
# rows' noise. Far from them it all does.
_LEAST_FIELD_SHARE = 0.3
# A density needs a matrix that is safely invertible.
_LEAST_OWN_SHARE = 1e-3


def as_correlation(covariance: Floats) -> Floats:
    """Return a valid correlation matrix near that of a symmetric matrix."""
    std = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    root = correlation_root(covariance / std / std[:, None])
    return np.clip(root @ root.T, -1, 1)


def correlation_root(correlation: Floats) -> Floats:
    """Return the root that mixes the least, with any negative eigenvalue set to zero."""
    values, vectors = np.linalg.eigh(correlation)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    norms = np.linalg.norm(root, axis=1, keepdims=True)
    return np.where(norms > 0, root / (norms + 1e-300), np.eye(len(root)))


class Ties(NamedTuple):
    """Correlations between the targets: of their fields, their noise, and their whole values.

    `errors` is that of the usual errors of prediction.
    """

    field: Floats
    noise: Floats
    values: Floats
    errors: Floats

    def tie(self, marginals: Marginals) -> Marginals:
        """Return distributions whose joint density has that usual correlation."""
        if len(marginals.location) > 1:
            return marginals
        matrix = self.errors + _LEAST_OWN_SHARE * (np.eye(len(self.errors)) - self.errors)
        numbers = np.zeros(marginals.location.shape[:2], dtype=np.intp)
        degrees = float(np.min(marginals.degrees))
        correlations = Correlations(matrix[None], numbers)
        return replace(marginals, degrees=degrees, weights=1.0, correlations=correlations)


@dataclass(frozen=True)
class Tied:
    """Targets that were fitted one by one, whose standardised errors are mixed in the draws.

    `joint` gives their distribution, with noise or without, and `moments` its means and stds.
    """

    shape: tuple[int, ...]
    joint: Callable[[bool], Joint]
    moments: Callable[[bool], Floats]
    ties: Ties
    include_noise: bool

    def add_covariance(self, total: Total) -> None:
        self.joint(self.include_noise).add_covariance(total)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        out = self.joint(False).sample(n_samples, rng)
        mean, field = self.moments(False)[..., None]
        whole = self.moments(True)[1, ..., None]
        noise = np.sqrt(np.maximum(whole - field, 0) * (whole + field))
        field = np.maximum(field, 1e-150)
        of_field, of_noise = map(correlation_root, self.ties[:2])
        overlap = (of_field * of_noise).sum(axis=1)[:, None]
        for rows in draw_batches(out):
            ratios = np.minimum(noise[rows] / field[rows], 1e100) ** 2
            share = ((1 + _LEAST_FIELD_SHARE * ratios) / (1 + ratios)).mean(axis=1, keepdims=True)
            errors = (out[rows] - mean[rows]) / field[rows]
            mixed = share * (of_field @ errors) + (1 - share) * (of_noise @ errors)
            mixed /= np.sqrt(share**2 + (1 - share) ** 2 + 2 * share * (1 - share) * overlap)
            out[rows] = mean[rows] + field[rows] * mixed
            if self.include_noise:
                out[rows] += noise[rows] * (of_noise @ rng.standard_normal(mixed.shape))
        return out


@dataclass(frozen=True)
class Loaded:
    """Targets that are sums of independent `sources`, each times its row of `loadings`.

    Every row also has noise of its own: standard normals times `noise_root`.
    """

    sources: Sequence[Joint]
    loadings: Floats
    noise_root: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sources[0].shape[0], self.loadings.shape[1]

    def add_covariance(self, total: Total) -> None:
        for source, loadings in zip(self.sources, self.loadings, strict=True):
            source.add_covariance(total.weighted(loadings**2))
        total.add_diagonal(np.broadcast_to((self.noise_root**2).sum(axis=0), self.shape))

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        scores = np.concatenate([one.sample(n_samples, rng) for one in self.sources], axis=1)
        out = np.empty((*self.shape, n_samples))
        for rows in draw_batches(out):
            noise = rng.standard_normal((len(scores[rows]), len(self.noise_root), n_samples))
            out[rows] = self.loadings.T @ scores[rows] + self.noise_root.T @ noise
        return out
