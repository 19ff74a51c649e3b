"""The estimators that the shared suites run. A new estimator joins by adding its name."""

from functools import partial

import pytest

import sklgp

# Each name has the settings that send small data down its other code paths.
VARIANTS = {
    "FourierSVGPRegressor": [{"n_inducing": 150}],
    "KrigingRegressor": [{"criterion": "loo"}],
    "LocalApproxGPRegressor": [{"n_neighbors": 30}, {"local_fit": "both", "n_neighbors": 30}],
    "ProductPartitionRegressor": [],
    "StackedSpatialRegressor": [{"partition_size": 50, "halo": 2.0}],
    "TaperedGPRegressor": [{"n_inducing": 40}],
    "TreedConvolutionRegressor": [{"stationary_weight": 0}],
    "TreedGPRegressor": [{"max_exact_samples": 32, "n_chains": 1, "n_draws": 30, "n_trees": 3}],
    "VoronoiGPRegressor": [],
    "WaveletSVGPRegressor": [],
}

# `make test` runs the shared suites on these, and leaves the others to `make test-thorough`.
QUICK = {"KrigingRegressor", "LocalApproxGPRegressor", "LocalApproxGPRegressor-n_neighbors"}


def entry(name, **options):
    label = "-".join([name, *options])
    make = partial(getattr(sklgp, name), **options) if options else getattr(sklgp, name)
    return pytest.param(make, id=label, marks=() if label in QUICK else pytest.mark.thorough)


DEFAULTS = [entry(name) for name in VARIANTS]
ALL = DEFAULTS + [entry(name, **options) for name, own in VARIANTS.items() for options in own]


def short_chains(make, **lengths):
    """Return those of these settings that an estimator has. `n_kept` stands for `n_trees` too."""
    lengths["n_trees"] = lengths["n_kept"]
    return {name: lengths[name] for name in lengths.keys() & make().get_params()}


def require_parameter(make, name):
    if name not in make().get_params():
        pytest.skip(f"This estimator has no {name}.")
