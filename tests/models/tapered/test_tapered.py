import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import KERNELS, central_differences, dense_kriging, make_data, random_field, rmse
from sklgp import KrigingRegressor, LocalApproxGPRegressor, TaperedGPRegressor
from sklgp._data.labels import label_rows
from sklgp._data.sites import Sites
from sklgp._models.tapered.criteria import Pattern, TaperedLoss
from sklgp._models.tapered.layout import TaperLayout
from sklgp._utils import validation
from sklgp.kernels import Taper
from sklgp.metrics import interval_coverage

SIGNAL = 1.3 * Matern(0.3, nu=0.5)
KERNEL = SIGNAL + WhiteKernel(0.05)


def clustered(n_rows, n_columns=2, seed=0):
    rng = np.random.default_rng(seed)
    centers = 0.1 + 0.8 * rng.random((4, n_columns))
    X = centers[rng.integers(4, size=n_rows)] + rng.normal(0, 0.03, (n_rows, n_columns))
    X[::5] = rng.random(X[::5].shape)
    return X, random_field(X, rng, 0.1, 0.5) + rng.normal(0, 0.1, n_rows)


def fixed(kernel=KERNEL, **options):
    return TaperedGPRegressor(kernel, optimizer=None, normalize_y=False, alpha=0, **options)


def disc_overlap(sites, n_neighbors):
    """Return the overlap taper in the plane, from the area of a lens."""

    def taper(first, second):
        a, b = (np.sort(cdist(one, sites))[:, n_neighbors - 1] / 2 for one in (first, second))
        a = a[:, None]
        d = np.maximum(cdist(first, second), 1e-150)
        angles = [
            np.arccos(np.clip((d**2 + r**2 - s**2) / (2 * d * r), -1, 1))
            for r, s in [(a, b), (b, a)]
        ]
        lens = sum(r**2 * (t - np.sin(2 * t) / 2) for r, t in zip((a, b), angles, strict=True))
        return np.where(d < 1e-100, np.minimum(a, b) ** 2 * np.pi, lens) / (np.pi * a * b)

    return taper


def full_scale(taper, inducing):
    """Return the kernel whose part through the inducing points stays whole."""

    def kernel(first, second=None):
        noise = 0.05 * np.eye(len(first)) if second is None else 0
        second = first if second is None else second
        whole = 0
        if len(inducing):
            whole = SIGNAL(first, inducing) @ np.linalg.solve(
                SIGNAL(inducing), SIGNAL(inducing, second)
            )
        return whole + (SIGNAL(first, second) - whole) * taper(first, second) + noise

    return kernel


@pytest.mark.parametrize("n_inducing", [0, 30])
@pytest.mark.parametrize("taper", ["adaptive", Taper([0.1, 0.2]), Taper(0.15, "bohman")], ids=str)
@pytest.mark.parametrize("trend", [None, "linear"])
def test_predictions_and_likelihood_equal_their_dense_forms(taper, n_inducing, trend):
    X, y = clustered(520)
    queries = np.vstack([X[500:], X[:2], [[3.0, -2.0]]])
    # The last rows repeat some sites.
    X, y = np.vstack([X[:500], X[:20]]), np.append(y[:500], y[:20] + 0.1)
    model = fixed(taper=taper, n_neighbors=20, n_inducing=n_inducing, trend=trend).fit(X, y)
    inducing = model._posteriors[0].solver.points[model._learned[0].inducing]
    assert model.n_inducing_ == n_inducing
    kernel = full_scale(disc_overlap(X[:500], 20) if taper == "adaptive" else taper, inducing)
    bases = [np.column_stack([np.ones(len(one)), one]) for one in (X, queries)] if trend else []
    mean, covariance = dense_kriging(kernel, X, y, queries, 0, *bases)
    assert_allclose(model.predict(queries), mean, atol=1e-6)
    assert_allclose(
        model.predict(queries, return_std=True)[1] ** 2, covariance.diagonal(), atol=1e-6
    )
    assert_allclose(model.predict(queries, return_cov=True)[1], covariance, atol=1e-6)

    precision = np.linalg.inv(kernel(X))
    if trend:
        terms = bases[0]
        y = y - terms @ np.linalg.solve(terms.T @ precision @ terms, terms.T @ precision @ y)
    expected = stats.multivariate_normal(cov=kernel(X)).logpdf(y)
    assert_allclose(model.log_marginal_likelihood_value_, expected, atol=1e-4)


@pytest.mark.parametrize("n_inducing", [0, 30])
def test_left_out_variances_equal_their_dense_form(n_inducing):
    model = fixed(taper=Taper(0.2), n_inducing=n_inducing).fit(*clustered(400))
    solver = model._posteriors[0].solver
    kernel = full_scale(Taper(0.2), solver.points[model._learned[0].inducing])
    assert_allclose(solver.precision_diagonal(), np.linalg.inv(kernel(solver.points)).diagonal())


@pytest.mark.parametrize("options", [{"taper": Taper(1e5)}, {"n_neighbors": 300, "n_inducing": 0}])
def test_a_huge_support_gives_the_exact_gp(options):
    X, y = clustered(320)
    exact = KrigingRegressor(KERNEL, optimizer=None, alpha=0).fit(X[:300], y[:300])
    model = fixed(**options).fit(X[:300], y[:300])
    assert_allclose(*(one.predict(X[300:], return_std=True) for one in (model, exact)), atol=1e-7)
    assert_allclose(model.log_marginal_likelihood_value_, exact.log_marginal_likelihood_value_)


@pytest.mark.parametrize(
    "signal",
    [
        2.0 * Taper([0.2, 0.3], "bohman"),
        SIGNAL * Taper(0.2, "spherical"),
        Taper([0.3, 0.1]) ** 2 + 0.5 * RBF(0.2) * Taper([0.1, 0.2], "power2"),
    ],
    ids=str,
)
def test_a_compact_kernel_is_not_approximated(signal):
    X, y = make_data(420)
    kernel = signal + WhiteKernel(0.05)
    model = fixed(kernel, taper=None).fit(X[:400], y[:400])
    mean, covariance = dense_kriging(kernel, X[:400], y[:400], X[400:], 0)
    assert_allclose(model.predict(X[400:]), mean, atol=1e-8)
    assert_allclose(model.predict(X[400:], return_cov=True)[1], covariance, atol=1e-8)


@pytest.mark.parametrize(
    ("taper", "n_columns"),
    [*((name, n) for name in ("adaptive", "warp", "fixed") for n in (1, 2, 3)), ("adaptive", 6)],
)
def test_every_taper_is_a_correlation_on_clustered_sites(taper, n_columns):
    X = clustered(600, n_columns)[0]
    lower = TaperLayout.of(taper, 30, KERNEL, X).over(KERNEL, X).lower()
    assert_allclose(lower.diagonal(), 1)
    assert np.linalg.eigvalsh(lower.toarray(), UPLO="L")[0] > -1e-12
    assert 15 < 2 * lower.nnz / len(X) < 36


def test_the_warp_evens_out_the_neighbours():
    X = clustered(5000)[0]

    def spread(taper):
        counts = np.diff(TaperLayout.of(taper, 30, KERNEL, X).over(KERNEL, X).across(X).indptr)
        return np.quantile(counts, 0.1), np.quantile(counts, 0.9)

    assert spread("fixed")[0] <= 2
    assert 12 < spread("warp")[0] < spread("warp")[1] < 50


@pytest.mark.parametrize("criterion", ["one-taper", "two-taper"])
@pytest.mark.parametrize("name", ["two_terms", "rotated", "product", "root", "compact"])
def test_the_tapered_likelihoods_and_their_gradients(criterion, name):
    X, y = make_data(260, 3)
    is_compact = name == "compact"
    kernel = (
        1.2 * Taper([0.4, 0.5, 0.3], "bohman") + WhiteKernel(0.1) if is_compact else KERNELS[name]
    )
    layout = TaperLayout.of(None if is_compact else Taper(0.4), 0, kernel, X)
    sites = Sites.of_rows(X, y[:, None], np.full(len(X), 0.01))
    loss = TaperedLoss(sites, lambda moved: Pattern(layout.over(moved, X)), criterion, kernel)
    taper = 1 if is_compact else Taper(0.4)(X)

    def dense(theta):
        matrix = kernel.clone_with_theta(theta)(X) * taper + 0.01 * np.eye(len(X))
        inverse = np.linalg.inv(matrix) * (taper if criterion == "two-taper" else 1)
        return (np.linalg.slogdet(2 * np.pi * matrix)[1] + y @ inverse @ y) / 2

    if is_compact and criterion == "two-taper":
        with pytest.raises(ValueError, match="two-taper"):
            TaperedGPRegressor(kernel, taper=None, criterion=criterion).fit(X, y)
        return
    value, gradient = loss(kernel.theta)
    assert_allclose(value, dense(kernel.theta))
    assert_allclose(gradient, central_differences(dense, kernel.theta), atol=1e-4, rtol=1e-5)


def test_pooled_replicates_have_the_likelihood_of_their_rows():
    X, y = make_data(200)
    X[150:] = X[:50]
    rows = Sites.of_rows(X, y[:, None], np.zeros(200))
    losses = []
    for sites in (rows, rows.pool_equals(label_rows(X))):
        pattern = Pattern(TaperLayout.of(Taper(0.3), 0, KERNEL, X).over(KERNEL, sites.points))
        losses.append(
            TaperedLoss(replace(sites), lambda _, p=pattern: p, "one-taper", KERNEL)(KERNEL.theta)
        )
    assert_allclose(*(np.append(*one) for one in losses))


def test_one_taper_stretches_the_range_and_two_tapers_do_not():
    rng = np.random.default_rng(0)
    X = rng.random((1200, 2))
    kernel = 1.0 * Matern(0.05, nu=0.5) + WhiteKernel(0.01, "fixed")
    y = np.linalg.cholesky(kernel(X)) @ rng.standard_normal(len(X))
    lengths = {}
    for criterion in ("one-taper", "two-taper"):
        model = TaperedGPRegressor(
            kernel, taper=Taper(0.15), criterion=criterion, normalize_y=False
        )
        lengths[criterion] = model.fit(X, y).kernel_.k1.k2.length_scale
    assert 0.04 < lengths["two-taper"] < 0.055 < lengths["one-taper"]


def test_defaults_on_clustered_sites_are_close_to_the_local_model_and_honest():
    X, y = clustered(9000)
    queries = np.vstack([X[7500::5], X[7501::5]])
    measured = np.append(y[7500::5], y[7501::5])
    model = TaperedGPRegressor(n_inducing=100).fit(X[:7500], y[:7500])
    mean, std = pickle.loads(pickle.dumps(model)).predict(queries, return_std=True)
    local = LocalApproxGPRegressor().fit(X[:7500], y[:7500]).predict(queries)
    assert rmse(mean, measured) < 1.06 * rmse(local, measured)
    assert 0.92 < interval_coverage(measured, mean, std) < 0.975


@pytest.mark.parametrize(
    "options",
    [
        {"taper": "warp"},
        {"taper": "fixed", "criterion": "one-taper"},
        {"criterion": "two-taper"},
        {"taper": None, "trend": "quadratic"},
        {"taper": None, "criterion": "one-taper"},
    ],
    ids=str,
)
def test_other_settings_fit_default_kernels_with_a_constant_column(options):
    X, y = make_data(1000, noise=0.1)
    X = np.column_stack([X, np.ones(len(X))])
    model = TaperedGPRegressor(**options).fit(X[:700], y[:700])
    mean, std = model.predict(X[700:], return_std=True)
    assert rmse(mean, y[700:]) < 0.2
    assert 0.9 < interval_coverage(y[700:], mean, std) < 0.99
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X[700:]), mean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taper": "wide"}, "taper must be"),
        ({"taper": Taper(-1.0)}, "support must be a positive"),
        ({"taper": Taper([1.0, 2.0])}, "cannot be evaluated"),
        ({"taper": None, "kernel": KERNEL}, "Taper as a factor"),
        ({"taper": None, "n_inducing": 5}, "needs a taper"),
        ({"taper": "warp"}, "up to 3 spatial columns"),
        ({"criterion": "ml"}, "criterion must be"),
    ],
)
def test_bad_settings_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        TaperedGPRegressor(**options).fit(*make_data(100, 4))


def test_too_many_pairs_are_refused_before_they_are_stored(monkeypatch):
    monkeypatch.setattr(validation, "MAX_OUTPUT_BYTES", 2**22)
    with pytest.raises(ValueError, match="linked pairs of 3,000 rows"):
        fixed(taper=Taper(1.0)).fit(*make_data(3000))
