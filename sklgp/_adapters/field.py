"""The part of a fitted model that its kernel describes, as a variogram needs it."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.variances import without_mean
from sklgp._data.columns import Rows
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.peaks import peak_means
from sklgp._utils.parallel import Runner

from .frames import as_input
from .target import Target
from .wrappers import unwrap

# A kernel gives only whole matrices, so pairs are read off the diagonals of small ones.
_BLOCK = 64
# The rows on which a pipeline is tried, to see which of their columns reach the kernel.
_N_PROBED = 200
_INSTEAD = "VariogramDisplay.from_data draws the data alone."


class KernelField:
    """One target's field, in the units of y. Tables are arrays of the caller's own columns."""

    def __init__(self, estimator: Any, target: int | None, like: Any) -> None:
        self._estimator = estimator
        self._like = like
        self._target = Target(estimator, target)
        self._model = model = self._target.model
        index = self._target.index
        has_parts = hasattr(model, "trace_") or hasattr(model, "decompose")
        if has_parts or not hasattr(model, "kernel_") or model._structure.learned.components:
            raise ValueError(f"No one kernel describes this {type(model).__name__}. {_INSTEAD}")
        self._response = model._responses[index]
        if self._response.is_discrete:
            raise ValueError(f"y takes few values, so the kernel is not of y itself. {_INSTEAD}")
        if model._roles.spatial is None:
            raise ValueError("A variogram needs X to be a table of numbers.")
        owner = index if hasattr(model, "kernels_") else 0
        kernel = model.kernels_[owner] if hasattr(model, "kernels_") else model.kernel_
        kernel = without_mean(kernel[0] if isinstance(kernel, list) else kernel)
        self._covariance = covariance_of_kernel(kernel, model._data.rows.points)
        self._scale = float(model._scaling.scale[index])
        self._unit = (self._scale / model._units.kernel_scale[owner]) ** 2
        self._effects = model._structure.effects.get(index)
        self._peaks = model._structure.learned.peaks_of(index)

    @property
    def on_sphere(self) -> bool:
        """Whether the first two of the kernel's columns are longitude and latitude."""
        return bool(self._model._roles.on_sphere)

    def describe(self, name: str) -> str:
        """Return the words for what the kernel describes, given the name of y."""
        if self._target.transform.transformers:
            name = f"transformed {name}"
        if self._response.warp:
            name = f"warped {name}"
        has_trend = len(TrendBasis.from_rows(self._model._data.rows, self._model.trend).terms) > 1
        removed = ["trend"] * has_trend + ["effects"] * (self._effects is not None)
        removed += ["peaks"] * bool(self._peaks)
        return f"{name}, less its {' and '.join(removed)}" if removed else name

    def rows(self, table: NDArray) -> Rows:
        """Return the rows as the model reads them."""
        X = as_input(self._estimator, table, self._like)
        return self._model._rows(unwrap(self._estimator).rows(X))

    def columns(self, table: NDArray) -> list[int]:
        """Return the caller's columns that reach the kernel, in its own order."""
        if not unwrap(self._estimator).steps:
            return self._model._roles.spatial.tolist()
        sample = table[np.random.default_rng(0).permutation(len(table))[:_N_PROBED]]
        points = self.rows(sample).points
        reached = {}
        for column in range(table.shape[1]):
            changed = sample.copy()
            changed[:, column] = np.roll(sample[:, column], 1)
            moved = np.flatnonzero((self.rows(changed).points != points).any(axis=0))
            if len(moved):
                reached[column] = (moved[0], moved[-1])
        return sorted(reached, key=reached.__getitem__)

    def place_columns(self, table: NDArray, seen: list[int]) -> list[int]:
        """Return the first two of the kernel's columns that are no labels and, if any, no dates."""
        numeric = [column for column in seen if isinstance(table[0, column], Real)]
        if unwrap(self._estimator).steps:
            return numeric[:2]
        numeric = [column for column in numeric if self._model.categories_[column] is None]
        times = self._model._roles.times
        return [column for column in numeric if times is None or column not in times][
            :2
        ] or numeric[:1]

    def measurements(self, y: ArrayLike | None, n_rows: int) -> Floats:
        """Return y as the model got it, with NaN for the training rows that it set aside."""
        training = self._model._history.y[:, self._target.index]
        values = training.copy() if y is None else self._target.observed(y, n_rows).copy()
        if y is not None:
            is_known = ~np.isnan(values)
            values[is_known] = self._target.in_model_units(values[is_known])
        if values.shape == training.shape and np.allclose(values, training, 1e-12, 0, True):
            values[self._model.outliers_] = np.nan
            values[self._model._data.positions < 0] = np.nan
        return values

    def residuals(self, rows: Rows, y: Floats) -> Floats:
        """Return what is left for the kernel. The trend is fitted by ordinary least squares."""
        z = self._response.link.latent(y) - self._response.offsets(rows.points)
        z = z - self._scale * peak_means(self._peaks, rows.points)
        if self._effects is not None:
            z = z - self._scale * self._effects.moments(rows, False, False, Runner())[0]
        terms = TrendBasis.from_rows(rows, self._model.trend)(rows)
        return z - terms @ np.linalg.lstsq(terms, z)[0] if terms.size else z

    def nugget(self, points: Floats) -> float:
        """Return the variance of the noise, both learned and known."""
        known = np.ravel(self._model.known_noise_)[self._target.index]
        return float(self._unit * self._covariance.noise(points).mean() + known)

    def covariances(self, first: Floats, second: Floats) -> Floats:
        """Return that of each of the kernel's points with its partner, without the noise."""
        parts = [slice(start, start + _BLOCK) for start in range(0, len(first), _BLOCK)]
        blocks = (self._covariance.cross(first[part], second[part]) for part in parts)
        return self._unit * np.concatenate([block.diagonal().copy() for block in blocks])

    def semivariances(self, first: Floats, second: Floats) -> Floats:
        """Return half the variance of each pair's difference, without the noise."""
        variances = self._covariance.variance(first) + self._covariance.variance(second)
        return self._unit * variances / 2 - self.covariances(first, second)
