"""The gradient of the predicted mean, for models whose posteriors have `slopes`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows, Tangents
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Slopes
from sklgp._utils.parallel import batches
from sklgp._utils.validation import check_option, check_output_size

from .base import BaseGPRegressor

# Under a curve, the mean of y also moves with the variance of z, whose slope is taken over this
# share of each column's range. The curve's own slope is taken over this share of a unit of z.
_VARIANCE_STEP = 1e-7
_CURVE_STEP = 1e-5


def _slopes_side_by_side(posteriors: list[Any], rows: Rows, tangents: Tangents) -> Slopes:
    groups = [posterior.slopes(rows, tangents) for posterior in posteriors]
    return Slopes(*(np.concatenate(parts, axis=-1) for parts in zip(*groups, strict=True)))


class GradientMethods(BaseGPRegressor):
    """Adds `predict_gradient`."""

    def predict_gradient(
        self, X: ArrayLike, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Predict how fast the mean changes with each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        return_std : bool, default=False
            Whether to return the standard deviation of the function's own slope too.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_targets)
            In units of y for each unit of the column: a degree for longitude and latitude, and a
            second for dates. A column of labels gets NaN.
        gradient_std : ndarray of the same shape
            Only with `return_std`. It is infinite if the kernel is so rough that the function has
            no slope, as with ``Matern(nu=0.5)``, and for a column that the fit never saw vary.
        """
        check_option("return_std", return_std, (True, False))
        features = self._features(X)
        if self._roles.spatial is None:
            raise ValueError("predict_gradient needs X to be a table of numbers.")
        n_rows, n_columns = features.shape
        scale = self._scaling.scale
        check_output_size(
            f"The gradients of {n_rows:,} rows", 2 * features.size * len(scale), "Ask for fewer."
        )
        rows = self._roles.split(features)
        posteriors = self._posteriors_for(rows)
        cost = 10 * n_columns * sum(posterior.cost for posterior in posteriors)
        cost += sum(effects.cost for effects in self._structure.effects.values())
        parts = batches(n_rows, cost + 500 * n_columns * rows.points.shape[1], max_rows=2048)
        found = self._runner.stream(
            self._gradient, [(features[part], return_std) for part in parts], "Predicting"
        )
        out = np.concatenate(list(found), axis=1)
        if self._roles.constants is not None:
            out[1][:, ~np.isnan(self._roles.constants)] = np.inf
        out[:, :, [labels is not None for labels in self.categories_]] = np.nan
        gradient, std = out[..., 0] if len(scale) == 1 else out
        return (gradient, std) if return_std else gradient

    def _gradient(self, features: NDArray, with_std: bool) -> Floats:
        """Return the slopes and their stds, with shape (2, rows, columns, targets)."""
        rows = self._roles.split(features)
        tangents = self._roles.tangents(features)
        slopes = _slopes_side_by_side(self._posteriors_for(rows), rows, tangents)
        slopes = self._structure.slopes(slopes, rows, tangents)
        scale = self._scaling.scale
        found = np.array([scale * slopes.means.mean(axis=0), scale * np.sqrt(slopes.variances)])
        if self._is_linear:
            return found
        noisy = self._latent(rows, include_noise=True)
        if with_std:
            found[1] = self._std_under_curve(rows, noisy, *found)
        for column in range(features.shape[1]):
            own = Tangents(tangents.points[:, column], tangents.covariates[:, column])
            moves = scale * slopes.means[:, :, column]
            widening = self._variance_slopes(rows, own, noisy)
            found[0, :, column] = self._mean_slopes(rows, noisy, moves, widening)
        return found

    def _latent(self, rows: Rows, include_noise: bool) -> Marginals:
        """Return the distributions of z at a batch of rows."""
        found = [marginals for _, marginals in self._latent_batches(rows, include_noise)]
        parts = (np.broadcast_arrays(one.location, one.std) for one in found)
        location, std = (np.concatenate(own, axis=1) for own in zip(*parts, strict=True))
        return Marginals(location, std, np.min(found[0].degrees), 1 / len(location))

    def _variance_slopes(self, rows: Rows, tangent: Tangents, noisy: Marginals) -> Floats:
        """Return the slope of z's variance, from the side on which no design has changed."""
        sample = self._data.rows.take(slice(None, None, -(-len(self._data.targets) // 1000)))
        ranges = np.ptp(np.hstack(sample[:2]), axis=0)
        size = np.abs(np.hstack(tangent) / np.where(ranges > 0, ranges, np.inf)).max()
        if size == 0:
            return np.zeros(noisy.location.shape)
        sides = []
        for step in np.array([1, -1]) * _VARIANCE_STEP / size:
            moved = rows._replace(
                points=rows.points + step * tangent.points,
                covariates=rows.covariates + step * tangent.covariates,
            )
            sides.append((self._latent(moved, include_noise=True).std ** 2 - noisy.std**2) / step)
        return np.where(np.abs(sides[0]) < np.abs(sides[1]), *sides)

    def _mean_slopes(self, rows: Rows, noisy: Marginals, moves: Floats, widening: Floats) -> Floats:
        """Return the slope of y's mean, given those of each component's mean and variance."""
        variances = noisy.std**2 + 1e-300
        rates = np.maximum(np.abs(moves) / self._scaling.scale, np.abs(widening) / variances)
        step = _CURVE_STEP / np.maximum(rates.max(axis=0), 1e-300)
        means = []
        for own in (step, -step):
            std = np.sqrt(variances + own * widening)
            moved = replace(noisy, location=noisy.location + own * moves, std=std)
            means.append(
                self._observed(moved.rescaled(*self._corrections(rows, moved)), None).mean()
            )
        return (means[0] - means[1]) / (2 * step)

    def _std_under_curve(self, rows: Rows, noisy: Marginals, slope: Floats, std: Floats) -> Floats:
        """Return the stds of y's slopes. The curve's own steepness is in doubt as z is."""
        field = self._latent(rows, include_noise=False).total_std()
        noise = np.sqrt(np.maximum(noisy.total_std() ** 2 - field**2, 0))
        ones = np.ones((1, *field.shape))
        low, high = (
            self._mean_slopes(rows, Marginals(z[None], noise[None]), ones, 0 * ones)[:, None]
            for z in (noisy.mean() - field, noisy.mean() + field)
        )
        steepness = np.sqrt((low**2 + high**2) / 2) + 1e-300
        return np.hypot(steepness * std, (high - low) / 2 * slope)
