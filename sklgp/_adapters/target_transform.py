"""Between the units of y and those that a TransformedTargetRegressor gave to its model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklgp._core.typing import Floats

# The ends of a transformer's range are found to within 1/4,000 of the values' range.
_N_PROBES = 4001


@dataclass(frozen=True)
class TargetTransform:
    """Fitted transformers of y, the outermost first. With none it changes nothing.

    They must be monotone in each target. Arrays have rows first, then targets.
    """

    transformers: tuple[Any, ...] = ()

    def _apply(self, table: Floats, inverse: bool) -> Floats:
        steps = reversed(self.transformers) if inverse else self.transformers
        # Values that a transformer cannot take come back as NaN, and are dealt with here.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            for step in steps:
                result = step.inverse_transform(table) if inverse else step.transform(table)
                table = np.asarray(result, dtype=np.float64).reshape(len(table), -1)
        return table

    def _check_separate(self, table: Floats, inverse: bool) -> None:
        """Require that a change to one target leaves the others alone."""
        moved = np.eye(table.shape[1], dtype=bool)
        low = table.min(axis=0)
        high = table.max(axis=0)
        # The first row has every target low. Each further row raises one of them.
        after = self._apply(np.vstack([low, np.where(moved, high, low)]), inverse)
        is_unchanged = np.isclose(after[1:], after[0], rtol=1e-12, atol=0, equal_nan=True)
        if after.shape[1] != len(low) or not np.all(moved | is_unchanged):
            raise ValueError("The transformer of y must treat each target on its own.")

    def forward(self, y: Floats) -> Floats:
        """Return y in the model's units."""
        if not self.transformers:
            return y
        self._check_separate(y, inverse=False)
        values = self._apply(y, inverse=False)
        if not np.isfinite(values).all():
            raise ValueError("The transformer of y gives NaN or infinity for these values.")
        return values

    def _reachable(self, table: Floats) -> tuple[Floats, Floats]:
        """Return the ends of the part of the values' range that some y maps to."""
        probes = np.linspace(table.min(axis=0), table.max(axis=0), _N_PROBES)
        y = self._apply(probes, inverse=True)
        is_valid = np.isfinite(y)
        if is_valid.any(axis=0).all():
            # Transformers may refuse NaN, so a valid y stands in for each invalid one.
            largest_valid = np.where(is_valid, y, -np.inf).max(axis=0)
            y = np.where(is_valid, y, largest_valid)
            # A probe is reachable if the round trip returns it, to within a step and rounding.
            slack = probes[1] - probes[0] + 1e-6 * np.abs(probes)
            # Where the inverse is flat, as at the ties of a quantile map, nothing comes back.
            is_flat = np.gradient(y, axis=0) == 0
            is_valid &= is_flat | (np.abs(self._apply(y, inverse=False) - probes) <= slack)
        if not is_valid.any(axis=0).all():
            raise ValueError("The transformer of y cannot invert the model's predictions.")
        ends = np.where(is_valid, probes, np.nan)
        return np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)

    def backward(self, values: Floats) -> Floats:
        """Return the model's values in the units of y.

        A value that no y maps to, such as a negative root, counts as the nearest that one does.
        """
        if not self.transformers:
            return values
        moved = np.moveaxis(values, 1, -1)
        table = moved.reshape(-1, moved.shape[-1])
        self._check_separate(table, inverse=True)
        y = self._apply(np.clip(table, *self._reachable(table)), inverse=True)
        return np.moveaxis(y.reshape(moved.shape), -1, 1)

    def log_jacobian(self, y: Floats) -> Floats:
        """Return what turns a log density in the model's units into one of y, for each row."""
        if not self.transformers:
            return np.zeros(len(y))
        values = self.forward(y)
        # A central difference of the inverse. The step is small beside the values' range, and the
        # second term keeps it above rounding when that range is tiny.
        size = np.ptp(values, axis=0) + 1e-3 * np.abs(values).max(axis=0)
        step = 1e-4 * np.where(size > 0, size, 1)
        below = self._apply(values - step, inverse=True)
        above = self._apply(values + step, inverse=True)
        if not np.all(np.sign(above - y) * np.sign(y - below) > 0):
            raise ValueError(
                "y has no density where its transformer is flat or ends. Use neg_crps_scorer."
            )
        return np.log(2 * step / np.abs(above - below)).sum(axis=1)
