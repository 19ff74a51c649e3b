import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern

from sklgp._core import simd
from sklgp._core.patch import (
    RATIONAL_QUADRATIC_FAMILY,
    TABULATED_MATERN_FAMILY,
    correlate,
    matern_family,
)


def run_with(value):
    return subprocess.run(
        [sys.executable, "-c", "import sklgp; print(sklgp.instruction_set())"],
        env={**os.environ, "SKLGP_SIMD": value},
        capture_output=True,
        text=True,
    )


def test_environment_variable_forces_a_lower_set():
    assert run_with("baseline").stdout.strip() == "baseline"
    assert run_with("avx512").stdout.strip() == simd.available_instruction_sets()[-1]
    assert "SKLGP_SIMD must be one of" in run_with("sse9").stderr


def test_each_available_set_can_be_chosen(instruction_set):
    assert simd.instruction_set() == instruction_set


def test_exp_is_accurate_to_rounding(instruction_set):
    squared = np.r_[0, np.geomspace(1e-20, 290, 20001)]
    values = correlate(matern_family(np.inf), 0, squared, False)[0]
    assert_allclose(values, np.exp(-squared / 2), rtol=1e-15)


@pytest.mark.parametrize("alpha", [1e-3, 1.0, 1e7])
def test_log_is_accurate_to_rounding(instruction_set, alpha):
    squared = np.r_[0, np.geomspace(1e-20, 1e20, 20001)]
    values = correlate(RATIONAL_QUADRATIC_FAMILY, alpha, squared, False)[0]
    assert_allclose(values, np.exp(-alpha * np.log1p(squared / (2 * alpha))), rtol=0, atol=1e-15)


@pytest.mark.parametrize(
    "family", [*map(matern_family, [0.5, 1, 1.5, 2.5, 3.5, np.inf]), RATIONAL_QUADRATIC_FAMILY]
)
def test_huge_distances_give_zero(instruction_set, family):
    assert not np.any(correlate(family, 2.0, np.array([1e200, np.inf]), True))


@pytest.mark.parametrize("nu", [0.1, 0.5, 1.0, 2.5, 3.3, 12.0, 50.0])
def test_the_matern_table_equals_the_bessel_function(instruction_set, nu):
    distances = np.geomspace(1e-4 if nu > 10 else 1e-12, 100, 5001)
    values = correlate(TABULATED_MATERN_FAMILY, nu, np.r_[0, distances**2], False)[0]
    expected = Matern(nu=nu)([[0]], distances[:, None])[0]
    assert_allclose(values, np.r_[1, expected], rtol=0, atol=2e-13)
