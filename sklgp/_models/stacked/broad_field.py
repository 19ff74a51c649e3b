"""A second field, as wide as the data, that widens the coefficients' intervals as they need.

A kernel is fitted almost wholly to short distances, but the errors of the intercept and of a
smooth covariate's slope depend on the longest. The broad field stands for what it misses there.
"""

import numpy as np
from scipy import linalg, special

from sklgp._core.typing import Floats
from sklgp._covariance.search import MetricSearch
from sklgp._utils.linalg import reduce_rows

from .conjugate import ConjugatePosterior, update
from .grid import Candidate
from .priors import Prior

# A field as wide as the data varies slowly, so few knots represent it.
N_KNOTS = 48
# The nodes of the integral over its standard deviation, from negligible to dominant. They are
# relative to a row's under the fitted kernel.
_AMPLITUDES = np.geomspace(1e-4, 30, 23)


class BroadField:
    """An exponential field of unknown amplitude, as a sum of its correlations with some knots."""

    def __init__(self, knots: Floats, fitted: Candidate) -> None:
        places = MetricSearch(knots[:1], fitted.map).embed(knots)
        radius = np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)) or 1.0
        self._knots = knots
        self._covariance = Candidate(0.5, fitted.map / radius, 0.0).covariance
        self.amplitudes = _AMPLITUDES * np.sqrt(1 + fitted.noise_ratio)

    def __call__(self, points: Floats) -> Floats:
        """Return the field's terms, with shape (points, knots)."""
        return self._covariance.cross(points, self._knots)

    def integrate_out(self, prior: Prior, whitened: Floats, n_rows: int) -> ConjugatePosterior:
        """Do as `update`, on rows that end with the field's terms. The amplitude's prior is flat.

        The result has the mean and variances of the mixture over amplitudes. Several targets
        share one root, which is right on average.
        """
        n_terms, n_targets = prior.mean.shape
        n_knots = len(self._knots)
        precision = self(self._knots) + 1e-8 * np.eye(n_knots)
        prior = prior._replace(mean=np.vstack([prior.mean, np.zeros((n_knots, n_targets))]))
        fits = []
        log_evidence = []
        for amplitude in self.amplitudes:
            both = linalg.block_diag(prior.precision, precision / amplitude**2)
            mean, root, scale, degrees = update(prior._replace(precision=both), whitened, n_rows)
            # The root is a triangle, so its diagonal gives the volume of the posterior.
            volume = np.log(np.abs(np.diag(root))).sum() - n_knots * np.log(amplitude)
            log_evidence.append(n_targets * volume - degrees / 2 * np.linalg.slogdet(scale)[1])
            fits.append((mean[:n_terms], root[:n_terms], scale))
        # The nodes are even in the log, so a flat prior weighs each by its amplitude.
        weights = special.softmax(np.log(self.amplitudes) + log_evidence)
        means, roots, scales = map(np.array, zip(*fits, strict=True))
        mean = np.tensordot(weights, means, 1)
        scale = np.tensordot(weights, scales, 1)
        variances = np.diag(scale) / (degrees - n_targets - 1)
        roots *= np.sqrt(np.einsum("ktt->kt", scales) / np.diag(scale)).mean(axis=1)[:, None, None]
        spreads = np.concatenate([roots, (means - mean) / np.sqrt(n_targets * variances)], axis=2)
        weighted = np.sqrt(weights)[:, None, None] * spreads.swapaxes(1, 2)
        root = reduce_rows(weighted)
        return ConjugatePosterior(mean, root.T, scale, degrees)
