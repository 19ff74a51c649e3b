"""One target's rows and priors as the sampler reads them, and where its chain is."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices

# Page and Quintana's first to fourth.
COHESIONS = ("centroid", "diameter", "auxiliary", "double_dipper")
MAX_CLUSTERS = 512
# The least noise, for residuals of unit size. Sums are updated row by row, and must keep their
# digits when a row of this weight leaves them.
NOISE_FLOOR = 1e-8


class ClusterPriors(NamedTuple):
    """The mean and std of the normal prior of each shared parameter. A std of 0 fixes it.

    A cluster's coefficients are normal about shared ones, with a variance for each term. Its log
    noise is normal about a centre, with some spread. y is in units of its residuals.
    """

    coefficient: tuple[float, float] = (0.0, 1.0)
    log_variance: tuple[float, float] = (-2.0, 2.5)
    noise_center: tuple[float, float] = (-2.0, 3.0)
    log_noise_spread: tuple[float, float] = (-0.5, 0.6)


class ClusterState(NamedTuple):
    """Each row's cluster, each cluster's log noise, and the parameters that `ClusterPriors` has."""

    labels: Indices
    log_noises: Floats
    coefficients: Floats
    log_variances: Floats
    noise_center: float
    log_noise_spread: float


@dataclass(frozen=True, kw_only=True)
class ClusterProblem:
    """`features` has the `n_spatial` standardised coordinates, and then any modelled covariates."""

    features: Floats
    n_spatial: int
    terms: Floats
    y: Floats
    known_noise: Floats
    cohesion: str
    concentration: float
    learns_noise: bool = True
    priors: ClusterPriors = field(default_factory=ClusterPriors)
    max_clusters: int = MAX_CLUSTERS

    def start(self, labels: Indices) -> ClusterState:
        """Return a state with these clusters, and all else at the middle of its prior."""
        coefficient, log_variance, noise_center, log_noise_spread = (one for one, _ in self.priors)
        n_terms = self.terms.shape[1]
        return ClusterState(
            labels,
            np.full(labels.max() + 1, noise_center),
            np.full(n_terms, coefficient),
            np.full(n_terms, log_variance),
            noise_center,
            log_noise_spread,
        )
