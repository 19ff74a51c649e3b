"""Find which inputs matter, with the uncertainty that the surrogate leaves.

Both analyses treat the inputs as independent, and use joint draws of the noise-free function.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats import qmc
from sklearn.utils import Bunch

from ._typing import Floats, Seed
from ._validation import as_floats, check_count, interval_quantiles, make_generator
from ._wrappers import Target, as_input, column_names

__all__ = ["main_effects", "sobol_indices"]

# Joint draws are exact up to about this many rows.
_DRAWN_ROWS = 3000


class _Experiment:
    """A surrogate as a function on the unit cube, through each input's quantile function."""

    def __init__(self, model: Any, bounds: Any, target: int | None, random_state: Seed) -> None:
        self._model, self._target = model, Target(model, target)
        self.rng, self.n_inputs = make_generator(random_state), model.n_features_in_
        self.names = column_names(model, self.n_inputs)
        if isinstance(bounds, Mapping):
            if set(bounds) != set(self.names):
                raise ValueError(f"bounds must have the keys {self.names}, got {list(bounds)}.")
            bounds = [bounds[name] for name in self.names]
        if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != self.n_inputs:
            raise ValueError(f"bounds needs an entry for each of the {self.n_inputs} columns.")
        self._bounds = list(bounds)

    def cube(self, n_rows: int, n_columns: int) -> Floats:
        """Return at least `n_rows` scrambled Sobol points, a power of two."""
        points = qmc.Sobol(n_columns, seed=self.rng).random_base2(int(n_rows - 1).bit_length())
        return np.clip(points, 1e-9, 1 - 1e-9)

    def values(self, column: int, levels: Floats) -> np.ndarray:
        """Return an input's quantiles."""
        entry = self._bounds[column]
        if hasattr(entry, "ppf"):
            return entry.ppf(levels)
        if np.asarray(entry).dtype.kind == "U" and np.ndim(entry) == 1:
            return np.array(entry, dtype=object)[
                stats.randint(0, len(entry)).ppf(levels).clip(0).astype(int)
            ]
        ends = as_floats("bounds", entry)
        if ends.shape != (2,) or ends[0] > ends[1]:
            raise ValueError(
                f"bounds for {self.names[column]} must be (low, high), a frozen SciPy distribution "
                f"or a list of strings, got {entry!r}."
            )
        return ends[0] + levels * (ends[1] - ends[0])

    def _rows(self, cube: Floats) -> Floats:
        flat = cube.reshape(-1, self.n_inputs)
        table = np.column_stack([self.values(k, levels) for k, levels in enumerate(flat.T)])
        return self._target.prepare(as_input(self._model, table))

    def mean(self, cube: Floats) -> Floats:
        """Return the predicted mean, with a last axis of one in place of the inputs."""
        return self._target.call("predict", self._rows(cube)).reshape(*cube.shape[:-1], 1)

    def draws(self, cube: Floats, n_draws: int) -> Floats:
        """Return joint draws, with the draws in place of the inputs."""
        draws = self._target.call(
            "sample_y", self._rows(cube), n_draws, self.rng, include_noise=False
        )
        return draws.reshape(*cube.shape[:-1], n_draws)


def _pick_freeze(experiment: _Experiment, n_rows: int) -> Floats:
    """Return the samples A and B, then for each input A with that column from B."""
    first, second = np.split(experiment.cube(n_rows, 2 * experiment.n_inputs), 2, axis=1)
    swapped = np.where(np.eye(experiment.n_inputs, dtype=bool)[:, None], second, first)
    return np.concatenate([[first, second], swapped])


def _indices(outputs: Floats) -> Floats:
    """Return Saltelli's first-order and Jansen's total estimates, as (2, inputs, draws)."""
    outputs = outputs - outputs[:2].mean(axis=(0, 1))
    changes, variance = outputs[2:] - outputs[0], outputs[:2].var(axis=(0, 1))
    parts = np.array([(outputs[1] * changes).mean(axis=1), (changes**2).mean(axis=1) / 2])
    return np.divide(parts, variance, out=np.zeros_like(parts), where=variance > 0)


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
    that sample's error.

    Parameters
    ----------
    model : fitted sklgp estimator, or a pipeline that ends in one
        The surrogate.
    bounds : sequence or dict
        For each column, in order or by name: ``(low, high)`` for a uniform input, a frozen SciPy
        distribution, or a list of strings for equally likely categories.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples and the draws.
    n_samples : int, default=4096
        The size of the large sample, rounded up to a power of two. It takes
        ``n_samples * (n_features + 2)`` predictions.
    n_draws : int, default=200
        The number of posterior draws.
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
    check_count("n_samples", n_samples, 16)
    check_count("n_draws", n_draws, 2)
    levels, experiment = (
        interval_quantiles(confidence),
        _Experiment(model, bounds, target, random_state),
    )
    of_mean = _indices(experiment.mean(_pick_freeze(experiment, n_samples)))
    small = _pick_freeze(experiment, max(_DRAWN_ROWS // (2 * experiment.n_inputs + 4), 128))
    shifts = _indices(experiment.draws(small, n_draws)) - _indices(experiment.mean(small))
    first, total = np.clip(of_mean + shifts, 0, 1)
    return Bunch(
        first_order=first.mean(axis=1),
        total_order=total.mean(axis=1),
        first_order_interval=np.quantile(first, levels, axis=1).T,
        total_order_interval=np.quantile(total, levels, axis=1).T,
        feature_names=experiment.names,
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
    model : fitted sklgp estimator, or a pipeline that ends in one
        The surrogate.
    bounds : sequence or dict
        The inputs' distributions, as in :func:`sobol_indices`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples and the draws.
    grid_resolution : int, default=21
        The number of evenly spaced quantiles of each input. For an unbounded distribution they
        run from 1% to 99%.
    n_draws : int, default=200
        The number of posterior draws.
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
        feature_names : list of str
            The columns' names.
    """
    check_count("grid_resolution", grid_resolution, 2)
    check_count("n_draws", n_draws, 2)
    levels, experiment = (
        interval_quantiles(confidence),
        _Experiment(model, bounds, target, random_state),
    )
    large = experiment.cube(512, experiment.n_inputs)
    grids, means, bands = [], [], []
    for column in range(experiment.n_inputs):
        ends = experiment.values(column, np.array([0.0, 1.0]))
        margin = 0.01 if ends.dtype.kind == "f" and not np.isfinite(ends).all() else 1e-12
        grid = np.linspace(margin, 1 - margin, grid_resolution)
        cube = np.repeat(large[None], grid_resolution, axis=0)
        cube[..., column] = grid[:, None]
        mean = experiment.mean(cube)
        errors = (experiment.draws(cube[:, :64], n_draws) - mean[:, :64]).mean(axis=1)
        grids.append(experiment.values(column, grid))
        means.append(mean.mean(axis=(1, 2)))
        bands.append(means[-1] + np.quantile(errors, levels, axis=1))
    lower, upper = np.swapaxes(bands, 0, 1)
    return Bunch(
        grid_values=np.array(grids),
        mean=np.array(means),
        lower=lower,
        upper=upper,
        feature_names=experiment.names,
    )
