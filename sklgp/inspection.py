"""Find which inputs matter, with the uncertainty that the surrogate leaves.

Both analyses treat the inputs as independent, and use joint draws of the noise-free function.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from scipy.stats import qmc
from sklearn.utils import Bunch

from sklgp._adapters.frames import made_up_input
from sklgp._adapters.seeds import spawnable_generator
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import column_names
from sklgp._core.typing import Floats, Seed
from sklgp._utils.validation import (
    as_floats,
    check_count,
    check_output_size,
    interval_quantiles,
)

__all__ = ["main_effects", "sobol_indices"]

# Outer limits on the counts. The limit on memory, which depends on the inputs, is often lower.
_MAX_SAMPLES = 100_000_000
_MAX_DRAWS = 1_000_000
_MAX_GRID_RESOLUTION = 1_000_000
# Joint draws cost the cube of their rows.
_DRAWN_ROWS = 3000
# With many inputs the small sample stays this large, though it then takes more rows than that.
_MIN_SMALL_SAMPLE = 128
# A main effect averages the mean over this many points. Sobol points are balanced in powers of two.
_N_AVERAGED = 512
# Draws only add their departure from the mean, so they use fewer of those points.
_N_AVERAGED_IN_DRAWS = 64
# The error of integration is judged from this many parts of a sample, each a power of two as well.
_N_BLOCKS = 8


def _read_input(name: str, entry: Any) -> Any:
    """Return an input's quantile function, or an array of its categories."""
    # SciPy's older distributions call it ppf, and its newer ones icdf.
    quantile_function = getattr(entry, "ppf", getattr(entry, "icdf", None))
    if quantile_function:
        return quantile_function
    if isinstance(entry, Set) and entry:
        # A set has no order, so fix one: numbers first, then strings.
        return np.array(sorted(entry, key=lambda one: (isinstance(one, str), one)), dtype=object)
    items = np.array(entry, dtype=object)
    if items.ndim == 1 and items.size and all(isinstance(item, str) for item in items):
        return items
    if items.shape == (2,):
        low, high = as_floats("bounds", items)
        if low <= high:
            return lambda levels: low + levels * (high - low)
    raise ValueError(
        f"bounds for {name} must be (low, high), a SciPy distribution or a set of categories, "
        f"got {entry!r}."
    )


class _CubeFunction:
    """A surrogate as a function on the unit cube, through each input's quantile function."""

    def __init__(self, model: Any, bounds: Any, target: int | None, random_state: Seed) -> None:
        self._model = model
        self._target = Target(model, target)
        self.rng = spawnable_generator(random_state)
        self.names = column_names(model)
        self.n_inputs = len(self.names)
        self.is_transformed = bool(self._target.transform.transformers)
        if isinstance(bounds, Mapping):
            if set(bounds) != set(self.names):
                raise ValueError(f"bounds must have the keys {self.names}, got {list(bounds)}.")
            bounds = [bounds[name] for name in self.names]
        if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != self.n_inputs:
            raise ValueError(f"bounds needs an entry for each of the {self.n_inputs} columns.")
        self._inputs = list(map(_read_input, self.names, bounds))
        self.n_categories = np.array([0 if callable(one) else len(one) for one in self._inputs])

    def cube(self, n_rows: int, n_columns: int) -> Floats:
        """Return at least `n_rows` scrambled Sobol points, a power of two."""
        exponent = int(n_rows - 1).bit_length()
        points = qmc.Sobol(n_columns, seed=self.rng).random_base2(exponent)
        # An unbounded distribution has infinite quantiles at 0 and 1.
        return np.clip(points, 1e-9, 1 - 1e-9)

    def values(self, column: int, levels: Floats) -> np.ndarray:
        """Return an input's quantiles."""
        entry = self._inputs[column]
        if callable(entry):
            return entry(levels)
        return entry[np.minimum(levels * len(entry), len(entry) - 1).astype(int)]

    def _rows(self, cube: Floats) -> Floats:
        flat = cube.reshape(-1, self.n_inputs)
        table = np.column_stack([self.values(k, levels) for k, levels in enumerate(flat.T)])
        return self._target.prepare(made_up_input(self._model, table))

    def mean(self, cube: Floats) -> Floats:
        """Return the predicted mean, with a last axis of one in place of the inputs."""
        return self._target.values("predict", self._rows(cube)).reshape(*cube.shape[:-1], 1)

    def draws(self, cube: Floats, n_draws: int) -> Floats:
        """Return joint draws, with the draws in place of the inputs."""
        draws = self._target.values(
            "sample_y", self._rows(cube), n_draws, self.rng, include_noise=False
        )
        return draws.reshape(*cube.shape[:-1], n_draws)


def _pick_freeze(function: _CubeFunction, n_rows: int) -> Floats:
    """Return the samples A and B, then for each input A with that column from B."""
    first, second = np.split(function.cube(n_rows, 2 * function.n_inputs), 2, axis=1)
    swapped = np.where(np.eye(function.n_inputs, dtype=bool)[:, None], second, first)
    return np.concatenate([[first, second], swapped])


def _estimate_indices(outputs: Floats) -> Floats:
    """Return Saltelli's first-order and Jansen's total estimates, as (2, inputs, draws)."""
    # The first axis is in the order of `_pick_freeze`.
    outputs = outputs - outputs[:2].mean(axis=(0, 1))
    at_a = outputs[0]
    at_b = outputs[1]
    changes = outputs[2:] - at_a
    variance = outputs[:2].var(axis=(0, 1))
    first_order = (at_b * changes).mean(axis=1)
    total_order = (changes**2).mean(axis=1) / 2
    parts = np.array([first_order, total_order])
    return np.divide(parts, variance, out=np.zeros_like(parts), where=variance > 0)


def _in_blocks(outputs: Floats) -> Floats:
    """Turn (groups, sample, 1) into (groups, sample, blocks). Each block fills the cube evenly."""
    return outputs.reshape(len(outputs), _N_BLOCKS, -1).swapaxes(1, 2)


def _integration_errors(by_block: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
    """Draw errors of an average, from its blocks' estimates on the last axis.

    The blocks fill each other's gaps, so treating them as independent errs on the wide side.
    """
    error = by_block.std(axis=-1, ddof=1, keepdims=True) / np.sqrt(_N_BLOCKS)
    return error * rng.standard_t(_N_BLOCKS - 1, n_draws)


def sobol_indices(
    model: Any,
    bounds: Any,
    random_state: Seed = None,
    *,
    n_samples: int = 4096,
    n_draws: int = 200,
    confidence: float = 0.95,
    target: int | None = None,
) -> Bunch:
    """Return the share of the output's variance that is due to each input.

    The indices of the predicted mean are integrated on a large sample. Each draw then adds the
    difference between its own indices and the mean's on a small sample, which removes most of
    that sample's error. The intervals also count the large sample's own error.

    Parameters
    ----------
    model : fitted sklgp estimator, bare or wrapped
        The surrogate.
    bounds : sequence or dict
        For each column, in order or by name: ``(low, high)`` for a uniform input, a SciPy
        distribution, or a set of equally likely categories. Strings may also come as a list.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples and the draws.
    n_samples : int, default=4096
        The size of the large sample, rounded up to a power of two. It takes
        ``n_samples * (n_features + 2)`` predictions.
    n_draws : int, default=200
        The number of posterior draws, at most 1,000,000.
    confidence : float, default=0.95
        The probability inside the intervals.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    result : :class:`~sklearn.utils.Bunch`
        first_order, total_order : ndarray of shape (n_features,)
            Posterior means of each input's share alone, and with all its interactions.
        first_order_interval, total_order_interval : ndarray of shape (n_features, 2)
            Central posterior intervals.
        feature_names : list of str
            The columns' names.
    """
    check_count("n_samples", n_samples, 16, most=_MAX_SAMPLES)
    check_count("n_draws", n_draws, 2, most=_MAX_DRAWS)
    levels = interval_quantiles(confidence)
    function = _CubeFunction(model, bounds, target, random_state)
    # The factor 4 allows for rounding up to a power of two, and for a copy.
    size = 4 * int(n_samples) * (function.n_inputs + 2) * function.n_inputs
    check_output_size("The large sample", size, "Lower n_samples.")
    large_design = _pick_freeze(function, n_samples)
    # A point takes n_inputs + 2 rows, and rounding up to a power of two can double the points.
    n_small = max(_DRAWN_ROWS // (2 * (function.n_inputs + 2)), _MIN_SMALL_SAMPLE)
    small_design = _pick_freeze(function, n_small)
    n_drawn_rows = small_design.size // function.n_inputs
    check_output_size("The draws", n_drawn_rows * int(n_draws), "Lower n_draws.")
    large_mean = function.mean(large_design)
    small_draws = function.draws(small_design, n_draws)
    small_mean = function.mean(small_design)
    shifts = _estimate_indices(small_draws) - _estimate_indices(small_mean)
    draws = _estimate_indices(large_mean) + shifts
    errors = _integration_errors(_estimate_indices(_in_blocks(large_mean)), n_draws, function.rng)
    means = np.clip(draws, 0, 1).mean(axis=2)
    intervals = np.quantile(np.clip(draws + errors, 0, 1), levels, axis=2)
    return Bunch(
        first_order=means[0],
        total_order=means[1],
        first_order_interval=intervals[:, 0].T,
        total_order_interval=intervals[:, 1].T,
        feature_names=function.names,
    )


def main_effects(
    model: Any,
    bounds: Any,
    random_state: Seed = None,
    *,
    grid_resolution: int = 21,
    n_draws: int = 200,
    confidence: float = 0.95,
    target: int | None = None,
) -> Bunch:
    """Return the output's average as one input moves and the others follow their distributions.

    Parameters
    ----------
    model : fitted sklgp estimator, bare or wrapped
        The surrogate.
    bounds : sequence or dict
        The inputs' distributions, as in :func:`sobol_indices`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples and the draws.
    grid_resolution : int, default=21
        The number of evenly spaced quantiles of each input. For an unbounded distribution they
        run from 1% to 99%. It must be at least the number of any input's categories.
    n_draws : int, default=200
        The number of posterior draws, at most 1,000,000.
    confidence : float, default=0.95
        The probability inside the bands.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    result : :class:`~sklearn.utils.Bunch`
        grid_values : ndarray of shape (n_features, grid_resolution)
            The values of each input.
        mean, lower, upper : ndarray of shape (n_features, grid_resolution)
            The average output, in the units of y, and its pointwise band.
        is_categorical : ndarray of shape (n_features,)
            Whether an input was given as categories, which then repeat along its grid.
        feature_names : list of str
            The columns' names.
    """
    check_count("grid_resolution", grid_resolution, 2, most=_MAX_GRID_RESOLUTION)
    check_count("n_draws", n_draws, 2, most=_MAX_DRAWS)
    levels = interval_quantiles(confidence)
    function = _CubeFunction(model, bounds, target, random_state)
    most = function.n_categories.max()
    if grid_resolution < most:
        raise ValueError(f"grid_resolution must be at least {most}, to reach every category.")
    size = 4 * int(grid_resolution) * _N_AVERAGED * function.n_inputs
    check_output_size("The grid", size, "Lower grid_resolution.")
    size = int(grid_resolution) * _N_AVERAGED_IN_DRAWS * int(n_draws)
    check_output_size("The draws", size, "Lower n_draws or grid_resolution.")
    background = function.cube(_N_AVERAGED, function.n_inputs)
    grids = []
    means = []
    bands = []
    for column in range(function.n_inputs):
        ends = function.values(column, np.array([0.0, 1.0]))
        is_unbounded = ends.dtype.kind == "f" and not np.isfinite(ends).all()
        # At exactly 0, SciPy's discrete distributions give a value below their support.
        margin = 0.01 if is_unbounded else 1e-12
        grid = np.linspace(margin, 1 - margin, grid_resolution)
        cube = np.repeat(background[None], grid_resolution, axis=0)
        cube[..., column] = grid[:, None]
        mean = function.mean(cube)
        drawn = function.draws(cube[:, :_N_AVERAGED_IN_DRAWS], n_draws)
        departures = (drawn - mean[:, :_N_AVERAGED_IN_DRAWS]).mean(axis=1)
        average = mean.mean(axis=(1, 2))
        draws = average[:, None] + departures
        # Undoing a transform of y does not carry a mean to a mean, so average the draws.
        means.append(draws.mean(axis=1) if function.is_transformed else average)
        draws += _integration_errors(_in_blocks(mean).mean(axis=1), n_draws, function.rng)
        grids.append(function.values(column, grid))
        bands.append(np.quantile(draws, levels, axis=1))
    lower, upper = np.swapaxes(bands, 0, 1)
    return Bunch(
        grid_values=np.array(grids),
        mean=np.array(means),
        lower=lower,
        upper=upper,
        is_categorical=function.n_categories > 0,
        feature_names=function.names,
    )
