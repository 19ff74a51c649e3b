"""A mixture over partitions that are not trees, against dense Student-t formulas."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from common import make_data
from sklgp._data.columns import Rows
from sklgp._data.training import TrainingData
from sklgp._mcmc import packed_regions
from sklgp._mcmc.mixture import PartitionDraws, PartitionMixture
from sklgp._mcmc.region import RegionColumns, RegionUnits
from sklgp._mcmc.region_posterior import Regions, RegionSolvers
from sklgp._predictive.joint import covariance_of
from sklgp._utils.parallel import Runner

UNIT = 2.0
TREND_RATIO = 0.5
PRIOR_DEGREES = 5
PRIOR_VARIANCE = 0.7
# For the outside of a disc, which is linear, and for its inside.
NUS = np.array([np.inf, 1.5])
FACTORS = np.array([[0.0, 0.0], [4.0, 2.0]])
NOISE_RATIOS = np.array([0.3, 0.02])


class Disc(NamedTuple):
    """Region 1 is within `radius` of the middle of the unit square, and region 0 is the rest."""

    radius: float

    def contains(self, table):
        return np.linalg.norm(table - 0.5, axis=1) < self.radius

    def partition(self, table):
        labels = self.contains(table).astype(int)
        return {label: np.flatnonzero(labels == label) for label in np.unique(labels)}


class Discs(list):
    def labels(self, table, draws=slice(None)):
        return np.array([disc.contains(table) for disc in self[draws]], dtype=np.intp)


DISCS = [Disc(0.3), Disc(0.35), Disc(0.42)]
X, y = make_data(80)
y = y + 3 * DISCS[1].contains(X)
COLUMNS = RegionColumns.from_table(X, np.arange(2), isotropic=False, has_slopes=True)


def dense_covariance(region, table):
    """Return the covariance of the process and the noise, in units of the region's variance."""
    noise = NOISE_RATIOS[region] * np.eye(len(table))
    if not FACTORS[region].any():
        return noise
    return noise + Matern(nu=NUS[region])(table / np.ptp(X, axis=0) * FACTORS[region])


def dense_basis(table):
    return np.column_stack([np.ones(len(table)), 2 * (table - X.min(0)) / np.ptp(X, axis=0) - 1])


def fit_regions(disc):
    """Return each region's conjugate posterior, by generalised least squares."""
    posteriors = []
    for region, rows in disc.partition(X).items():
        basis = dense_basis(X[rows])
        values = y[rows] / UNIT
        inverse = np.linalg.inv(dense_covariance(region, X[rows]))
        precision = basis.T @ inverse @ basis + np.eye(3) / TREND_RATIO
        coefficients = np.linalg.solve(precision, basis.T @ inverse @ values)
        scatter = values @ inverse @ values - coefficients @ precision @ coefficients
        degrees = PRIOR_DEGREES + len(rows)
        variance = (PRIOR_DEGREES * PRIOR_VARIANCE + scatter) / (degrees - 2)
        root = np.linalg.cholesky(variance * np.linalg.inv(precision))
        posteriors.append((variance, degrees, coefficients, root))
    variances, degrees, coefficients, roots = map(np.array, zip(*posteriors, strict=True))
    return Regions(NUS, FACTORS, variances, NOISE_RATIOS, np.zeros(2), degrees, coefficients, roots)


def dense_prediction(disc, queries):
    """Condition each region's multivariate t, whose scale matrix includes the trend's prior."""
    mean = np.empty(len(queries))
    degrees = np.empty(len(queries))
    covariance = np.zeros((len(queries), len(queries)))
    for region, inside in disc.partition(queries).items():
        rows = disc.partition(X)[region]
        n = len(rows)
        table = np.vstack([X[rows], queries[inside]])
        basis = dense_basis(table)
        joint = dense_covariance(region, table) + TREND_RATIO * basis @ basis.T
        weights = np.linalg.solve(joint[:n, :n], joint[:n, n:])
        scatter = y[rows] @ np.linalg.solve(joint[:n, :n], y[rows])
        variance = (UNIT**2 * PRIOR_DEGREES * PRIOR_VARIANCE + scatter) / (PRIOR_DEGREES + n - 2)
        mean[inside] = weights.T @ y[rows]
        degrees[inside] = PRIOR_DEGREES + n
        covariance[np.ix_(inside, inside)] = variance * (joint[n:, n:] - joint[n:, :n] @ weights)
    return mean, covariance, degrees


def rows_of(table):
    return Rows(table, np.empty((len(table), 0)))


@pytest.fixture(params=[10**9, 100], ids=["factors kept", "no memory"])
def mixture(request, monkeypatch):
    """The last training row is wild, and must count for nothing."""
    numbers = np.arange(len(X) + 1)
    data = TrainingData(
        rows=rows_of(np.vstack([X, [0.5, 0.5]])),
        targets=np.append(y, 99)[:, None],
        known_noise=np.zeros((len(numbers), 1)),
        is_wild=(numbers == len(X))[:, None],
        site_labels=numbers,
        row_numbers=numbers,
        positions=numbers,
        on_sphere=False,
        has_noise_variance=False,
    )
    units = RegionUnits(COLUMNS, UNIT, fixed_noise=0.0, single_index=False)
    draws = PartitionDraws(Discs(DISCS), list(map(fit_regions, DISCS)))
    monkeypatch.setattr(packed_regions, "FACTOR_BYTES", request.param)
    mixture = PartitionMixture.condition(data, draws, units, RegionSolvers(max_exact=100))
    assert len(mixture.packed.unpacked_draws) == (2 if request.param == 100 else 0)
    return mixture


@pytest.mark.parametrize("width", [1.2, 0.1], ids=["both regions", "one region"])
def test_discs_match_dense_algebra(mixture, width):
    queries = 0.5 + width * (make_data(40, seed=1)[0] - 0.5)
    by_draw = [dense_prediction(disc, queries) for disc in DISCS]
    means, covariances, degrees = map(np.array, zip(*by_draw, strict=True))
    variances = np.diagonal(covariances, axis1=1, axis2=2)

    marginals = mixture.marginals(rows_of(queries), include_noise=True, with_spread=True)
    assert_allclose(marginals.location[..., 0], means, atol=1e-8)
    assert_allclose(marginals.std[..., 0] ** 2, variances, rtol=1e-7)
    values = means[0] + 0.1
    scales = np.sqrt(variances * (1 - 2 / degrees))
    density = stats.t.pdf(values, degrees, means, scales).mean(axis=0)
    assert_allclose(np.exp(marginals.log_density(values[:, None]))[:, 0], density, rtol=1e-6)

    joint = mixture.joint(rows_of(queries), include_noise=True, runner=Runner())
    expected = covariances.mean(axis=0) + np.cov(means.T, bias=True)
    assert_allclose(covariance_of(joint)[..., 0], expected, atol=1e-7)
