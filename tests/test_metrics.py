import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import make_data
from sklgp import KrigingRegressor, LocalApproxGPRegressor, metrics
from sklgp._predictive.marginals import Marginals

SCORERS = {
    metrics.neg_crps_scorer: metrics.crps,
    metrics.log_density_scorer: metrics.negative_log_predictive_density,
    metrics.neg_interval_score_scorer: metrics.interval_score,
}
KERNEL = Matern(1.0) + WhiteKernel(0.01)


def crps_by_integration(cdf, value):
    below = integrate.quad(lambda x: cdf(x) ** 2, -np.inf, value)[0]
    return below + integrate.quad(lambda x: (1 - cdf(x)) ** 2, value, np.inf)[0]


def test_functions_match_their_definitions():
    y, mean, std = np.array([0.3, -4.0, 9.0]), np.array([0.0, 1.0, 8.0]), np.array([1.0, 2.0, 0.1])
    areas = [
        crps_by_integration(stats.norm(m, s).cdf, v) for v, m, s in zip(y, mean, std, strict=True)
    ]
    assert_allclose(metrics.crps(y, mean, std), np.mean(areas))
    assert_allclose(metrics.crps(y, mean, 0), np.abs(y - mean).mean())
    density = stats.norm.logpdf(y, mean, std).mean()
    assert_allclose(metrics.negative_log_predictive_density(y, mean, std), -density)
    lower, upper = stats.norm.interval(0.8, mean, std)
    misses = lower[1] - y[1] + y[2] - upper[2]
    assert_allclose(
        metrics.interval_score(y, mean, std, 0.8), ((upper - lower).sum() + 10 * misses) / 3
    )
    assert metrics.interval_coverage(y[:, None], mean, std, 0.8) == 1 / 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2], [1], [1, 1]), "mean"),
        (([1], [1], [-1]), "std"),
        (([np.nan], [1], [1]), "y_true"),
        (([], [], []), "y_true"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.crps(*arguments)


@pytest.mark.parametrize("kind", [GaussianProcessRegressor, LocalApproxGPRegressor])
@pytest.mark.parametrize("scorer", SCORERS)
def test_scorers_on_pipelines_and_searches(kind, scorer):
    (X, y), (Z, z) = make_data(60), make_data(30, seed=1, noise=1)
    y, z = np.column_stack([y, 2 * y]), np.column_stack([z, -z])
    pipeline = make_pipeline(StandardScaler(), "passthrough", kind(KERNEL, optimizer=None))
    search = GridSearchCV(pipeline, {f"{kind.__name__.lower()}__alpha": [1e-8, 10]}, scoring=scorer)
    best = search.fit(X, y).best_estimator_
    assert best[-1].alpha == 1e-8
    expected = -SCORERS[scorer](z, *best.predict(Z, return_std=True))
    assert_allclose(scorer(search, Z, z), expected, rtol=1e-9)
    assert np.isfinite(cross_val_score(best[-1], X, y[:, 0], scoring=scorer)).all()


def test_scorers_work_in_batches(monkeypatch):
    (X, y), (Z, z) = make_data(30), make_data(25, seed=1)
    model = LocalApproxGPRegressor(KERNEL, optimizer=None).fit(X, y)
    monkeypatch.setattr(metrics, "_BATCH_VALUES", 7)
    for scorer, function in SCORERS.items():
        assert_allclose(-scorer(model, Z, z), function(z, *model.predict(Z, return_std=True)))
        with pytest.raises(ValueError, match="24"):
            scorer(model, Z, z[1:])


def test_scorers_use_a_student_t_where_there_is_one():
    (X, y), (Z, z) = make_data(60), make_data(5, seed=1, noise=0.2)
    model = LocalApproxGPRegressor(KERNEL, optimizer=None, n_neighbors=5, local_fit="noise")
    mean, std = model.fit(X, y).predict(Z, return_std=True)
    students = [stats.t(5, m, s * np.sqrt(3 / 5)) for m, s in zip(mean, std, strict=True)]
    pairs = list(zip(students, z, strict=True))
    areas = [crps_by_integration(student.cdf, value) for student, value in pairs]
    assert_allclose(-metrics.neg_crps_scorer(model, Z, z), np.mean(areas), rtol=2e-3)
    assert_allclose(
        metrics.log_density_scorer(model, Z, z), np.mean([t.logpdf(v) for t, v in pairs])
    )


def test_a_mixture_of_student_t_and_normal():
    parts, weights = [stats.t(4, -1, 0.5), stats.norm(2, 3)], np.array([0.3, 0.7])
    arrays = ([-1.0, 2.0], [part.std() for part in parts], [4, np.inf], weights)
    mixture = Marginals(*(np.reshape(array, (2, 1, 1)) for array in arrays))
    mean = weights @ [part.mean() for part in parts]
    assert_allclose(mixture.mean(), mean)
    assert_allclose(mixture.total_std() ** 2, weights @ [p.moment(2) for p in parts] - mean**2)
    assert_allclose(np.exp(mixture.log_density(0.4)), weights @ [part.pdf(0.4) for part in parts])
    assert_allclose(mixture.cdf(0.4), weights @ [part.cdf(0.4) for part in parts])
    assert_allclose(
        mixture.shortfall(0.4), weights @ [p.expect(lambda y: 0.4 - y, ub=0.4) for p in parts]
    )
    for level in (1e-6, 0.2, 0.999):
        assert_allclose(
            weights @ [part.cdf(mixture.quantile(level).item()) for part in parts], level
        )


def test_quantiles_between_far_modes():
    mixture = Marginals(np.reshape([-1e3, 0, 5e4], (3, 1, 1)), np.ones((3, 1, 1)), 5.0, 1 / 3)
    for level in (0.1, 0.3333, 0.34, 0.9):
        assert_allclose(mixture.cdf(mixture.quantile(level)), level)


@pytest.mark.parametrize("minor", [0.5, 0.1, 0.02])
@pytest.mark.parametrize("value", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_crps_of_two_far_modes(minor, value, sign, monkeypatch):
    weights, means, std = np.array([1 - minor, minor]), np.array([0.0, 1.0]), 0.002
    mixture = Marginals(
        sign * means[:, None, None], np.full((2, 1, 1), std), np.inf, weights[:, None, None]
    )
    monkeypatch.setattr(metrics, "marginal_batches", lambda model, rows: [mixture])
    model = TransformedTargetRegressor(
        KrigingRegressor(), func=lambda y: sign * y, inverse_func=lambda y: sign * y
    ).fit([[0.0], [1.0]], [0.0, 1.0])
    grid = np.linspace(-0.1, 1.1, 1_200_001)
    cdf = stats.norm.cdf(grid[:, None], means, std) @ weights
    exact = np.trapezoid((cdf - (grid >= value)) ** 2, grid)
    assert_allclose(-metrics.neg_crps_scorer(model, [[0.5]], [value]), exact, rtol=0.01)
