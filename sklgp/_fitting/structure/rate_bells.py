"""Fit one bell to the counts or labels around it, by their own likelihood."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sklgp._core.typing import Floats, Indices
from sklgp._fitting.observations.choice import LABEL_STEPS, label_likelihood
from sklgp._fitting.observations.likelihoods import Likelihood, Poisson
from sklgp._solvers.peaks import peak_features

from .bells import MOST_PER_SITE, Bell, BellSites

# The heights that are tried, in log rate or log odds, and the std of their prior.
_HEIGHTS = np.concatenate([-np.geomspace(10, 0.05, 24), np.geomspace(0.05, 10, 24)])
_HEIGHT_STD = 4.0
# The prior std of the level about a bell, relative to the model's.
_LEVEL_STD = 0.5
# Fitting its place and shape raises a first bell's gain by about this factor.
_PROMISE = 1.5
# Below this share of its height, a site is outside a bell.
_OUTSIDE = 0.01
_DIFFERENCE_STEP = 1e-3


class Family(NamedTuple):
    """The `mean` of y at each z. y is at most `top`, which is one for labels."""

    mean: Callable[[Floats], Floats]
    top: float
    likelihood: Callable[[Floats], Likelihood]

    def loss(self, y: Floats, mean: Floats) -> Floats:
        """Return the log likelihood that a mean loses, next to y itself."""
        if np.isinf(self.top):
            return special.kl_div(y, mean)
        return special.kl_div(y, mean) + special.kl_div(1 - y, 1 - mean)

    def score(self, y: Floats, mean: Floats) -> Floats:
        """Return the signed root of the deviance, which is about standard normal."""
        return np.sign(y - mean) * np.sqrt(2 * self.loss(y, mean).clip(0))

    def box_scores(self, means: Floats, expected: Floats, totals: Floats) -> Floats:
        """Score boxes of so many rows. An expected mean is worth at least a part of one case."""
        least = 0.1 / totals.clip(1)
        return self.score(means.clip(0, self.top), expected.clip(least, self.top - least))


FAMILIES = {
    "poisson": Family(lambda z: np.exp(z.clip(-300, 300)), np.inf, Poisson),
    "bernoulli": Family(
        lambda z: special.ndtr((z / LABEL_STEPS.blur).clip(-8, 8)),
        1.0,
        label_likelihood,
    ),
}


class Rates(NamedTuple):
    """Each row's `y`. Its z is `shifts`, plus `scale` times the model's mean."""

    family: Family
    y: Floats
    shifts: Floats
    scale: float


class RateSites:
    """The rows around a bell. `field` has the model's z at the sites, without any covariates.

    The model may have bent to the bell. So the bell is fitted on a quadratic in the field's place,
    and `followed` is the part of its height that the model has.
    """

    def __init__(
        self, field: BellSites, bell: Bell, members: Indices, rates: Rates, z: Floats
    ) -> None:
        self.sites = field.sites
        self.places = field.places
        self._members = members
        self._rates = rates
        self._last: tuple[Bell, tuple[float, float]] | None = None
        self._quadratics = _LEVEL_STD * field.quadratics[members]
        family, y = rates[:2]
        self.followed, rest = field.fit(bell)
        bent = (self.followed * bell(self.places) + rest / field.roots)[members]
        outside = (bell(self.places) < _OUTSIDE) + 1e-9

        def levelled(own: Floats) -> Floats:
            def loss(level: float) -> float:
                losses = self._by_site(family.loss(y, family.mean(own + level)))
                return float(outside @ losses + (level / _LEVEL_STD) ** 2 / 2)

            return own + optimize.minimize_scalar(loss, bounds=(-3, 3)).x

        # On rough ground the two need different levels, and a shared one would pass for a miss.
        self._z = levelled(z)
        self._smooth_z = levelled(z - bent)
        means = family.mean(self._smooth_z)
        variances = self._by_site(means * (1 - means / family.top))
        squares = self._by_site(y - means) ** 2 / variances
        # One label cannot scatter more than its chance says, but counts and repeats can.
        may_scatter = np.isinf(family.top) or len(y) > len(self.sites)
        self._dispersion = max(np.average(squares, weights=outside), 1) if may_scatter else 1

    def _by_site(self, values: Floats) -> Floats:
        return np.bincount(self._members, values, len(self.sites))

    def _scores(self, z: Floats, rise: Floats) -> Floats:
        family, y = self._rates[:2]
        return family.score(y, family.mean(z + rise)) / np.sqrt(self._dispersion)

    def _best(self, bell: Bell, z: Floats) -> tuple[float, float]:
        """Return the most that a bell on this z gains, and its height. No site counts for much."""
        family, y = self._rates[:2]
        shape = bell(self.places)[self._members]
        before = family.loss(y, family.mean(z))
        found = []
        for height in _HEIGHTS:
            gains = self._by_site(before - family.loss(y, family.mean(z + height * shape)))
            gains = np.minimum(gains / self._dispersion, MOST_PER_SITE[0] ** 2 / 2)
            found.append((gains.sum() - (height / _HEIGHT_STD) ** 2 / 2, height))
        return max(found)

    def _own_best(self, bell: Bell) -> tuple[float, float]:
        """Return that on the smooth ground. Each bell is asked about several times in a row."""
        if self._last is None or self._last[0] is not bell:
            self._last = bell, self._best(bell, self._smooth_z)
        return self._last[1]

    def residuals(self, bell: Bell) -> Floats:
        height = self._own_best(bell)[1]
        terms = np.column_stack([height * bell(self.places)[self._members], self._quadratics])
        mode = self._laplace(self._smooth_z, terms, np.eye(terms.shape[1])[0])[1]
        scores = self._scores(self._smooth_z, terms @ mode)
        return self._by_site(scores - scores.mean())

    def promise(self, bell: Bell) -> float:
        return _PROMISE * self.own_gain(bell)

    def best_step(self, bell: Bell) -> Floats:
        z = self._smooth_z

        def scores(free: Floats) -> Floats:
            rise = _HEIGHT_STD * free[0] * bell.changed(free[1:])(self.places)[self._members]
            return np.append(self._scores(z, rise), free)

        start = np.append(self._own_best(bell)[1] / _HEIGHT_STD, np.zeros(bell.n_free))
        return optimize.least_squares(scores, start, ftol=0.01 / len(z), max_nfev=20).x[1:]

    def own_gain(self, bell: Bell) -> float:
        return self._own_best(bell)[0]

    def missed_gain(self, bell: Bell) -> float:
        gain, height = self._best(bell, self._z)
        return gain if height * self._own_best(bell)[1] > 0 else 0.0

    def _laplace(self, z: Floats, features: Floats, start: Floats) -> tuple[float, Floats, Floats]:
        """Return the log evidence of standard normal coefficients, their mode, and a root."""
        scores = partial(self._scores, z)

        def slopes(free: Floats) -> Floats:
            rise = features @ free
            own = (scores(rise + _DIFFERENCE_STEP) - scores(rise - _DIFFERENCE_STEP)) / 2
            return np.vstack([own[:, None] / _DIFFERENCE_STEP * features, np.eye(len(free))])

        end = optimize.least_squares(
            lambda free: np.append(scores(features @ free), free), start, slopes, max_nfev=30
        )
        values, vectors = np.linalg.eigh(end.jac.T @ end.jac)
        values = values.clip(1)
        return -end.cost - np.log(values).sum() / 2, end.x, vectors / np.sqrt(values)

    def posterior(self, bell: Bell) -> tuple[Floats, Floats]:
        """Return the mode of the features' coefficients, and a root of their covariance."""
        z = self._smooth_z
        height = self._own_best(bell)[1]
        features = peak_features(bell.offsets(self.places))[self._members]
        own = slice(features.shape[1])
        fits = []
        for stds in bell.feature_priors(height):
            terms = np.hstack([features * stds, self._quadratics])
            start = np.sign(height) * np.eye(terms.shape[1])[0]
            evidence, mode, root = self._laplace(z, terms, start)
            fits.append((evidence, stds * mode[own], stds[:, None] * root[own]))
        _, mean, root = max(fits, key=lambda fit: fit[0])
        return mean / self._rates.scale, root / self._rates.scale
