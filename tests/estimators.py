"""The estimators that the shared suites run. A new estimator joins by adding its name."""

from functools import partial

import pytest

import sklgp

# Each name has the settings that send small data down its other code paths.
VARIANTS = {
    "KrigingRegressor": [{"criterion": "loo"}],
    "LocalApproxGPRegressor": [{"n_neighbors": 30}, {"local_fit": "both", "n_neighbors": 30}],
}

DEFAULTS = [pytest.param(getattr(sklgp, name), id=name) for name in VARIANTS]
ALL = DEFAULTS + [
    pytest.param(partial(getattr(sklgp, name), **options), id=f"{name}-{'-'.join(options)}")
    for name, variants in VARIANTS.items()
    for options in variants
]


def require_parameter(make, name):
    if name not in make().get_params():
        pytest.skip(f"This estimator has no {name}.")
