"""Means over groups of rows, with their standard errors."""

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._data.labels import sums_by_label
from sklgp._predictive.group_sums import GroupSums
from sklgp._utils.validation import as_floats, check_option

from .predictions import PredictionMethods


def _check_one_per_row(name: str, shape: tuple[int, ...], n_rows: int) -> None:
    if shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(
            f"{name} must have one entry for each of {n_rows} rows, got shape {shape}."
        )


def _read_groups(groups: ArrayLike | None, n_rows: int) -> Indices:
    """Return each row's place among the sorted labels."""
    if groups is None:
        return np.zeros(n_rows, dtype=np.intp)
    # NumPy would turn a NaN in a list of strings into one more string.
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    _check_one_per_row("groups", labels.shape, n_rows)
    message = "groups must hold labels of one kind, with none missing."
    try:
        distinct, places = np.unique(labels.ravel(), return_inverse=True)
    except TypeError as error:
        raise ValueError(message) from error
    # Only NaN and NaT differ from themselves.
    if np.ma.is_masked(groups) or np.not_equal(distinct, distinct).any():
        raise ValueError(message)
    return places


def _read_shares(weights: ArrayLike | None, groups: Indices) -> Floats:
    """Return each row's share of its group's weight."""
    values = np.ones(len(groups)) if weights is None else as_floats("weights", weights)
    _check_one_per_row("weights", values.shape, len(groups))
    if (values < 0).any():
        raise ValueError(f"weights cannot be negative, got {values.min()}.")
    values = values / (values.max() or 1.0)
    totals = np.bincount(groups, values.ravel())[groups]
    if not totals.all():
        raise ValueError(f"weights are all zero in the group of row {totals.argmin()}.")
    return values.ravel() / totals


class AverageMethods(PredictionMethods):
    """Adds `predict_average` to the answers for single rows."""

    def predict_average(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        return_std: bool = False,
        include_noise: bool = False,
    ) -> Floats | tuple[Floats, Floats]:
        """Predict the mean over each group of rows, and optionally its standard error.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        groups : array-like of shape (n_samples,), default=None
            Each row's label: a number, a string or a date. None makes one group of all rows.
        weights : array-like of shape (n_samples,), default=None
            How much each row counts within its group, such as its area. None counts all alike.
        return_std : bool, default=False
            Whether to return the standard errors. They allow for errors that move together.
        include_noise : bool, default=False
            Whether to describe the mean of one new measurement at each row, or that of the
            noise-free function.

        Returns
        -------
        average : ndarray of shape (n_groups,) or (n_groups, n_targets)
            The means, in the order of ``numpy.unique(groups)``.
        std : ndarray of shape (n_groups,) or (n_groups, n_targets)
            Only with `return_std`.
        """
        check_option("include_noise", include_noise, (True, False))
        rows = self._rows(X)
        labels = _read_groups(groups, len(rows.points))
        shares = _read_shares(weights, labels)
        mean = self._mean(rows)
        average = sums_by_label(labels, mean, shares)
        if not return_std:
            return average
        return average, self._average_std(rows, labels, shares, include_noise).reshape(
            average.shape
        )

    def _average_std(
        self, rows: Rows, groups: Indices, shares: Floats, include_noise: bool
    ) -> Floats:
        """Tie the function's errors as those of z are tied, and leave the noise independent.

        A curve from z to y only weakens a correlation, so the result may be a little wide.
        """
        scale = self._target_scaling().scale
        coefficients = np.tile(shares[:, None], len(scale))
        total = GroupSums.zeros(groups, coefficients)
        if include_noise or not self._is_linear:
            std = self._mean_and_std(rows, include_noise=False)[1].reshape(coefficients.shape)
        if include_noise:
            noisy = self._mean_and_std(rows, include_noise=True)[1].reshape(std.shape)
            total.add_diagonal(np.maximum(noisy - std, 0) / scale * ((noisy + std) / scale))
        if not self._is_linear:
            for part, latent in self._latent_batches(rows, include_noise=False):
                coefficients[part] *= std[part] / np.maximum(latent.total_std(), 1e-300)
        with self._blas_limit():
            self._whole_joint(rows, include_noise=False).add_covariance(total)
        return scale * np.sqrt(total.variances)
