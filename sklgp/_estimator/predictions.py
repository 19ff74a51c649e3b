"""Every public prediction, built from a model's marginal and joint distributions."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats, Seed
from sklgp._data.columns import Rows
from sklgp._data.inputs import read_targets
from sklgp._predictive.distribution import Batch
from sklgp._utils.validation import (
    check_count,
    check_option,
    check_output_size,
    check_probabilities,
    interval_quantiles,
    make_generator,
    per_row,
)

from .distributions import DistributionMethods


def _log_density(batch: Batch, y: Floats) -> Floats:
    is_missing = np.isnan(y)
    if not is_missing.any():
        return batch.joint_log_density(y)
    y = np.where(is_missing, batch.quantile(0.5), y)
    each = np.where(is_missing, 0, batch.log_density(y)).sum(axis=1)
    return np.where(is_missing.any(axis=1), each, batch.joint_log_density(y))


class PredictionMethods(DistributionMethods):
    """Checks the arguments, and reduces the distributions of y to answers."""

    @abstractmethod
    def _rows(self, X: ArrayLike) -> Rows:
        """Read query rows."""

    def _summarize(
        self,
        rows: Rows,
        summaries: Callable[[Batch, slice], list[Floats]],
        n_summaries: int,
        include_noise: bool,
        with_spread: bool = True,
    ) -> Floats:
        """Reduce the marginals batch by batch, to shape (n_summaries, rows[, targets])."""
        out = np.empty((n_summaries, len(rows.points), len(self._target_scaling().scale)))
        for part, marginals in self._batches(rows, include_noise, with_spread):
            out[:, part] = summaries(marginals, part)
        return out[..., 0] if out.shape[2] == 1 else out

    def _mean(self, rows: Rows, include_noise: bool = True) -> Floats:
        return self._summarize(rows, lambda batch, _: [batch.mean()], 1, include_noise, False)[0]

    def _mean_and_std(self, rows: Rows, include_noise: bool) -> Floats:
        return self._summarize(
            rows, lambda batch, _: [batch.mean(), batch.total_std()], 2, include_noise
        )

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
    ) -> Floats | tuple[Floats, Floats]:
        """Predict the mean, and optionally the standard deviation or the covariance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        return_std : bool, default=False
            Whether to return each row's standard deviation.
        return_cov : bool, default=False
            Whether to return the covariance between rows. It is refused above 4 GiB.
        include_noise : bool, default=True
            Whether the spread is that of a new measurement, with the learned noise, or that of
            the noise-free function. `alpha` and `noise_variance` are never included.

        Returns
        -------
        y_mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictive means.
        y_std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Only with `return_std`.
        y_cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_targets)
            Only with `return_cov`. Its diagonal is `y_std` squared.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        rows = self._rows(X)
        if return_std:
            mean, std = self._mean_and_std(rows, include_noise)
            return mean, std
        n_rows = len(rows.points)
        scale = self._target_scaling().scale
        if return_cov:
            check_output_size(
                f"The covariance of {n_rows:,} rows",
                n_rows**2 * len(scale),
                "Use return_std=True, or sample_y for joint draws.",
            )
        mean = self._mean(rows, include_noise)
        if not return_cov:
            return mean
        covariance = self._covariance(rows, include_noise)
        return mean, covariance[..., 0] if len(scale) == 1 else covariance

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: Seed = 0, include_noise: bool = True
    ) -> Floats:
        """Draw from the joint predictive distribution of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features) or list of object
            Query rows.
        n_samples : int, default=1
            The number of draws. More than 4 GiB of them is refused.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the draws. The default repeats them, and None does not.
        include_noise : bool, default=True
            Whether to add the learned noise to each draw.

        Returns
        -------
        y_samples : ndarray of shape (n_samples_X, n_samples) or \
(n_samples_X, n_targets, n_samples)
            The draws.
        """
        check_count("n_samples", n_samples, 1)
        check_option("include_noise", include_noise, (True, False))
        rows = self._rows(X)
        rng = make_generator(random_state)
        scale = self._target_scaling().scale
        check_output_size(
            f"n_samples={n_samples:,} draws of {len(rows.points):,} rows",
            int(n_samples) * len(rows.points) * len(scale),
            "Draw fewer at a time, with another random_state for each call.",
        )
        draws = self._draws(rows, include_noise, n_samples, rng)
        return draws[:, 0] if len(scale) == 1 else draws

    def predict_quantiles(
        self, X: ArrayLike, quantiles: ArrayLike, include_noise: bool = True
    ) -> Floats:
        """Return quantiles of each row's predictive distribution.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        quantiles : float or array-like of shape (n_quantiles,)
            Probabilities strictly between 0 and 1.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        y_quantiles : ndarray of shape (n_samples, n_quantiles) or \
(n_samples, n_targets, n_quantiles)
            The quantiles, in the order given.
        """
        levels = check_probabilities("quantiles", quantiles)
        rows = self._rows(X)
        check_output_size(
            f"{len(levels):,} quantiles of {len(rows.points):,} rows",
            len(levels) * len(rows.points) * len(self._target_scaling().scale),
            "Ask for fewer at a time.",
        )
        out = self._summarize(
            rows,
            lambda batch, _: list(map(batch.quantile, levels)),
            len(levels),
            include_noise,
        )
        return np.moveaxis(out, 0, -1)

    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, include_noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each row's central predictive interval.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        confidence : float, default=0.95
            The probability inside the interval.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The ends of the intervals.
        """
        ends = self.predict_quantiles(X, interval_quantiles(confidence), include_noise)
        return ends[..., 0], ends[..., 1]

    def predict_cdf(self, X: ArrayLike, threshold: ArrayLike, include_noise: bool = True) -> Floats:
        """Return the probability that each row's value is at most a threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        threshold : float or array-like of shape (n_samples,) or (n_samples, n_targets)
            One threshold, or one for each row.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        probability : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictive distribution function.
        """
        return self._below("cdf", X, threshold, include_noise)

    def predict_shortfall(
        self, X: ArrayLike, threshold: ArrayLike, include_noise: bool = True
    ) -> Floats:
        """Return how far each row's value is expected to fall below a threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        threshold : float or array-like of shape (n_samples,) or (n_samples, n_targets)
            One threshold, or one for each row.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        shortfall : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The mean of ``max(threshold - y, 0)``.
        """
        return self._below("shortfall", X, threshold, include_noise)

    def _below(
        self,
        method: str,
        X: ArrayLike,
        threshold: ArrayLike,
        include_noise: bool,
    ) -> Floats:
        rows = self._rows(X)
        limits = per_row(
            "threshold", threshold, len(rows.points), len(self._target_scaling().scale)
        )
        return self._summarize(
            rows, lambda batch, part: [getattr(batch, method)(limits[part])], 1, include_noise
        )[0]

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """Return the log density of each row's targets, as new measurements.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The observed targets. Among several, a NaN is left out, and the others in its row count
            as independent.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            One value per row, for all its targets together. For a count, or a y on a bound, it is
            the log of a probability.
        """
        rows = self._rows(X)
        targets = read_targets(y, len(rows.points), allows_gaps=True)
        n_fitted = len(self._target_scaling().scale)
        if targets.shape[1] != n_fitted:
            raise ValueError(f"y has {targets.shape[1]} targets, but the model has {n_fitted}.")
        found = self._batches(rows, include_noise=True, with_spread=True)
        return np.concatenate([_log_density(batch, targets[part]) for part, batch in found])
