"""Checks on parameters and per-row arguments. A failure is a ValueError that names its cause."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats, Seed

# Work on a result takes a few times its size, which an ordinary machine must still hold.
MAX_OUTPUT_BYTES = 4 * 2**30
# Each quantile of a mixture is a search of its own.
MAX_QUANTILES = 10_000


def check_option(name: str, value: object, options: Collection[object]) -> None:
    """Require one of a few strings, booleans or None."""
    if not (value is None or isinstance(value, str | bool | np.bool_)) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_count(
    name: str, value: object, least: int, allow_none: bool = False, most: int | None = None
) -> None:
    """Require an integer from `least` to `most`."""
    if value is None and allow_none:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name}={value:,} is above the limit of {most:,}.")


def check_number(name: str, value: object, least: float) -> None:
    """Require a finite number that is at least `least`."""
    if not isinstance(value, Real) or isinstance(value, bool) or not least <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least {least}, got {value!r}.")


def check_above(name: str, value: object, bound: float) -> None:
    """Require a finite number that is greater than `bound`."""
    if not isinstance(value, Real) or isinstance(value, bool) or not bound < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above {bound}, got {value!r}.")


def check_target(target: int, n_targets: int) -> None:
    """Require the number of a column of y."""
    check_count("target", target, 0)
    if target >= n_targets:
        raise ValueError(f"target must be below {n_targets}, got {target}.")


def check_n_jobs(n_jobs: object) -> None:
    """Require what joblib takes."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")


def as_floats(name: str, value: ArrayLike) -> Floats:
    """Convert to float64, and require finite numbers."""
    try:
        array = np.asarray(value).astype(np.float64, casting="unsafe", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only: {error}") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return np.require(array, requirements="A")


def per_row(name: str, value: ArrayLike, n_rows: int, n_targets: int) -> Floats:
    """Return numbers as (n_rows, 1), or as (n_rows, n_targets) if given per target."""
    array = as_floats(name, value)
    if array.shape not in {(), (1,), (n_rows,), (n_rows, 1), (n_rows, n_targets)}:
        raise ValueError(
            f"{name} must be a scalar or an array with same number of entries as y. "
            f"({'x'.join(map(str, array.shape))} != {n_rows})"
        )
    return np.broadcast_to(array, n_rows)[:, None] if array.ndim < 2 else array


def check_variances(name: str, value: ArrayLike, n_rows: int, n_targets: int) -> Floats:
    """Return variances as `per_row` does."""
    array = per_row(name, value, n_rows, n_targets)
    if (array < 0).any():
        raise ValueError(f"{name} is a variance and cannot be negative, got {array.min()}.")
    return array


def check_probabilities(name: str, value: ArrayLike) -> Floats:
    """Return a flat array of numbers strictly between 0 and 1."""
    array = np.atleast_1d(as_floats(name, value))
    if array.size > MAX_QUANTILES:
        raise ValueError(
            f"{name} has {array.size:,} entries, and the limit is {MAX_QUANTILES:,}. Use sample_y "
            "or predict_cdf."
        )
    if array.ndim != 1 or array.size == 0 or ((array <= 0) | (array >= 1)).any():
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")
    return array


def interval_quantiles(confidence: float) -> list[float]:
    """Return the probabilities at the ends of a central interval."""
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence!r}.")
    return [(1 - confidence) / 2, (1 + confidence) / 2]


def check_output_size(what: str, n_numbers: int, alternative: str) -> None:
    """Refuse a result that would exhaust memory, before any work is done."""
    if 8 * n_numbers > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"{what} would take {8 * n_numbers / 2**30:,.1f} GiB of memory, and the limit is "
            f"{MAX_OUTPUT_BYTES // 2**30} GiB. {alternative}"
        )


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator for anything that scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(f"random_state cannot be used as a seed: {random_state!r}.") from error
