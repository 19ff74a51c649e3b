"""What every estimator promises, beyond the pitfalls."""

import io
import pickle
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from common import make_data, rmse, truth
from estimators import ALL, DEFAULTS, require_parameter, short_chains
from sklgp._estimator import saved_state

X, y = make_data()
Z, z = make_data(30, seed=1)
every_variant = pytest.mark.parametrize("make", ALL)
defaults_only = pytest.mark.parametrize("make", DEFAULTS)


def briefly(make):
    """The checks are of the interface, so one short chain or one grid is enough."""
    return make(**short_chains(make, n_chains=1, n_burn=12, n_draws=10, n_kept=3, n_shifts=1))


@parametrize_with_checks([briefly(entry.values[0]) for entry in DEFAULTS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_variant
@pytest.mark.parametrize(("given", "returned"), [((), ()), ((1,), ()), ((2,), (2,))])
def test_shapes(make, given, returned):
    values = np.column_stack([y, -y])[:60, : max(given, default=1)].reshape(60, *given)
    model, shape = make().fit(X[:60], values), (30, *returned)
    assert [part.shape for part in model.predict(Z, return_std=True)] == [shape, shape]
    assert model.predict(Z, return_cov=True)[1].shape == (30, *shape)
    assert model.sample_y(Z, 4).shape == (*shape, 4)
    assert model.predict_quantiles(Z, [0.1, 0.5, 0.9]).shape == (*shape, 3)
    assert [part.shape for part in model.predict_interval(Z)] == [shape, shape]
    assert model.log_predictive_density(X[:30], values[:30]).shape == (30,)


@every_variant
@pytest.mark.parametrize("include_noise", [True, False])
def test_mean_std_and_covariance_agree(make, include_noise):
    model = make().fit(X, y)
    mean, std = model.predict(Z, return_std=True, include_noise=include_noise)
    same_mean, covariance = model.predict(Z, return_cov=True, include_noise=include_noise)
    assert_allclose([model.predict(Z), same_mean], [mean, mean], rtol=1e-12)
    assert_allclose(np.diag(covariance), std**2, rtol=1e-9)
    assert_allclose(covariance, covariance.T, rtol=0, atol=1e-15)
    assert np.linalg.eigvalsh(covariance).min() > -1e-14
    assert (np.median(std) > 0.04) == include_noise


@every_variant
def test_density_quantiles_and_std_describe_one_distribution(make):
    model, site = make().fit(X, y), Z[:1]
    (mean,), (std,) = model.predict(site, return_std=True)
    values = mean + std * np.linspace(-12, 12, 1201)
    density = np.exp(model.log_predictive_density(np.repeat(site, 1201, axis=0), values))
    assert_allclose(integrate.trapezoid(density * (values - mean) ** 2, values), std**2, rtol=1e-3)
    cdf = integrate.cumulative_trapezoid(density, values, initial=0)
    assert_allclose(model.predict_cdf(site, values[640]), cdf[640], atol=1e-4)
    shortfall = integrate.trapezoid(cdf[:641], values[:641])
    assert_allclose(model.predict_shortfall(site, values[640]), shortfall, rtol=1e-3)
    assert_allclose(
        np.interp(np.ravel(model.predict_interval(site, 0.9)), values, cdf), [0.05, 0.95], atol=1e-4
    )


@defaults_only
def test_known_noise_is_never_in_the_std(make):
    std = make().fit(X, y, noise_variance=0.05**2).predict(Z, return_std=True)[1]
    assert np.median(std) < 0.03


@defaults_only
def test_seeds(make):
    model = make(random_state=np.random.RandomState(0)).fit(X, y)
    assert_array_equal(model.sample_y(Z), model.sample_y(Z))
    assert (model.sample_y(Z, random_state=1) != model.sample_y(Z)).all()


@every_variant
def test_workers_change_nothing(make):
    queries = make_data(3000, seed=2)[0]
    expected = make().fit(X, y).predict(queries, return_std=True)
    model = make(n_jobs=2).fit(X, y)
    assert_array_equal(model.predict(queries, return_std=True), expected)
    with joblib.parallel_config(backend="loky"):
        assert_allclose(model.fit(X, y).predict(queries, return_std=True), expected, rtol=1e-9)


@defaults_only
def test_column_roles_by_name_mask_and_slice(make):
    require_parameter(make, "spatial_features")
    covariate = np.random.default_rng(3).normal(50, 10, 200)
    frame = pd.DataFrame({"height": covariate, "east": X[:, 0], "north": X[:, 1]})
    roles = ([1, -1], ["east", "north"], [False, True, True], slice(1, None), frame.columns[1:])
    models = [make(spatial_features=one).fit(frame, y + 0.2 * covariate) for one in roles]
    assert_allclose(models[0].coef_, 0.2, atol=0.002)
    for model in models:
        assert_array_equal(model.predict(frame), models[0].predict(frame))


@defaults_only
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # From older SLSQP.
@pytest.mark.parametrize("kernel", [None, 1.0 * RBF(0.3) + WhiteKernel(0.01)])
def test_optimizer_settings_take_effect(make, kernel):
    calls = []

    def custom(objective, start, bounds):
        result = optimize.minimize(objective, start, jac=True, bounds=bounds, method="SLSQP")
        calls.append(result.fun)
        return result.x, result.fun

    model = make(kernel, optimizer=custom).fit(X, y)
    assert rmse(model.predict(Z), truth(Z)) < 0.04
    n_plain = len(calls)
    make(kernel, optimizer=custom, n_restarts_optimizer=2).fit(X, y)
    # The wavelet model runs two searches, with wavelets and without.
    assert len(calls) == 2 * n_plain + (4 if "wavelet" in model.get_params() else 2)
    assert make(kernel, optimizer=None).fit(X, y).kernel_ != model.kernel_


@defaults_only
def test_copy_X_train_and_normalize_y(make):
    assert not np.shares_memory(make().fit(X, y).X_train_, X)
    assert np.shares_memory(make(copy_X_train=False).fit(X, y).X_train_, X)
    if "leaf_priors" in make().get_params():
        # Leaves have a trend of their own, which hides the prior mean unless it is switched off.
        no_trend = dict.fromkeys(["trend_ratio", "intercept_ratio"], (1e-20, 0, 0))
        make = partial(make, leaf_priors=no_trend)
    far = [make(normalize_y=flag).fit(X, y).predict([[1e6, 1e6]])[0] for flag in (True, False)]
    assert abs(far[0] - y.mean()) < y.std() and abs(far[1]) < 1e-9


@defaults_only
def test_progress_is_shown_only_on_request(make, capsys):
    make().fit(X, y).predict(Z)
    assert capsys.readouterr() == ("", "")
    make(verbose=1).fit(X, y).predict(Z)
    assert "Predicting: 100%" in capsys.readouterr().err


@defaults_only
@pytest.mark.parametrize("routing", [False, True])
def test_pipelines_pass_return_std(make, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        mean, std = make_pipeline(StandardScaler(), make()).fit(X, y).predict(Z, return_std=True)
    assert np.mean(np.abs(z - mean) < 2.5 * std) > 0.9


@defaults_only
def test_bad_and_oversized_requests_are_refused(make):
    model, many = make().fit(X, y), np.zeros((10**6, 2))
    for call, cause in [
        (lambda: model.predict(many, return_cov=True), "GiB.*return_std"),
        (lambda: model.sample_y(many, 10**5), "GiB.*fewer"),
        (lambda: model.sample_y(Z, 0), "n_samples"),
        (lambda: model.predict_quantiles(Z, [0.5, 95]), "quantiles"),
        (lambda: model.predict_interval(Z, 95), "confidence"),
        (lambda: model.log_predictive_density(Z, Z), "y has 2 targets"),
        (lambda: model.predict(Z * np.nan), "Input X"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(RuntimeError, match="At most one"):
        model.predict(Z, return_std=True, return_cov=True)


@every_variant
def test_a_pickle_names_only_public_classes(make, monkeypatch):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    model = make().fit(X, y)
    saved = pickle.dumps(model)
    assert_array_equal(Recorder(io.BytesIO(saved)).load().sample_y(Z), model.sample_y(Z))
    assert {name for name in modules if "sklgp" in name} <= {"sklgp", "sklgp.kernels"}
    monkeypatch.setattr(saved_state, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade sklgp"):
        pickle.loads(saved)
