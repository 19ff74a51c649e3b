"""The terms of the linear mean: a polynomial in the spatial columns, plus the covariates."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.repeated import repeated

from .columns import Rows, Tangents, varying_columns

TREND_DEGREES = {None: 0, "constant": 0, "linear": 1, "quadratic": 2}
# A solve for more coefficients takes seconds for every batch of rows.
MAX_TERMS = 2000
# The prior std of the mean of normalised targets. It says a quarter of what one row does. A flat
# prior would let a very smooth kernel carry the mean far from all the data.
_MEAN_STD = 2.0


@dataclass(frozen=True)
class TrendBasis:
    """Products of two standardised inputs.

    Input 0 is the constant 1, then come the spatial columns, then the covariates. With any
    terms at all, the first is the intercept. Its prior has the std `intercept_std`, about zero.
    """

    centers: Floats
    scales: Floats
    terms: Indices
    intercept_std: float = np.inf

    @classmethod
    def from_rows(cls, rows: Rows, trend: str | None) -> "TrendBasis":
        """Choose the terms. Constant columns get none."""
        degree = TREND_DEGREES[trend]
        n_covariates = rows.covariates.shape[1]
        if trend is None and n_covariates == 0:
            return cls(np.empty(0), np.empty(0), np.empty((0, 2), dtype=np.intp))
        if degree and not (rows.points.ndim == 2 and rows.points.dtype.kind in "fiub"):
            raise ValueError(f"trend={trend!r} needs numeric columns in X.")
        inputs = np.column_stack([rows.points, rows.covariates]) if degree else rows.covariates
        n_spatial = inputs.shape[1] - n_covariates
        varying = 1 + np.flatnonzero(varying_columns(inputs))
        terms = [(0, column) for column in [0, *varying]]
        if degree == 2:
            terms += combinations_with_replacement(varying[varying <= n_spatial], 2)
        if len(terms) > min(len(inputs), MAX_TERMS):
            raise ValueError(
                f"The trend and covariates have {len(terms)} coefficients, for {len(inputs)} rows "
                f"and a limit of {MAX_TERMS}. Lower trend, or widen spatial_features."
            )
        scales = np.ones(inputs.shape[1])
        scales[varying - 1] = inputs.std(axis=0)[varying - 1]
        return cls(inputs.mean(axis=0), scales, np.array(terms, dtype=np.intp))

    def with_unknown_mean(self) -> "TrendBasis":
        """Give an empty basis an intercept, as the targets' own mean is only an estimate."""
        if len(self.terms):
            return self
        return replace(self, terms=np.zeros((1, 2), dtype=np.intp), intercept_std=_MEAN_STD)

    def as_asked(self) -> "TrendBasis":
        """Undo `with_unknown_mean`. Kernels are fitted under this basis."""
        if np.isinf(self.intercept_std):
            return self
        return replace(self, terms=self.terms[:0], intercept_std=np.inf)

    def __call__(self, rows: Rows) -> Floats:
        """Return the terms at each row, with shape (rows, terms)."""
        if len(self.terms) == 0:
            return np.empty((len(rows.points), 0))
        if len(self.terms) == 1:
            return repeated(np.ones(1), len(rows.points))
        inputs = self._inputs(rows)
        return inputs[:, self.terms[:, 0]] * inputs[:, self.terms[:, 1]]

    def _seen(self, rows: Rows | Tangents) -> Floats:
        has_points = len(self.centers) > rows.covariates.shape[-1]
        return np.concatenate(rows[:2], axis=-1) if has_points else rows.covariates

    def _inputs(self, rows: Rows) -> Floats:
        standard = (self._seen(rows) - self.centers) / self.scales
        return np.column_stack([np.ones(len(standard)), standard])

    def slopes(self, rows: Rows, tangents: Tangents) -> Floats:
        """Return the terms' slopes, with shape (rows, directions, terms)."""
        if len(self.terms) <= 1:
            return np.zeros((*tangents.points.shape[:2], len(self.terms)))
        inputs = self._inputs(rows)[:, None]
        moves = np.pad(self._seen(tangents) / self.scales, ((0, 0), (0, 0), (1, 0)))
        first, second = self.terms.T
        return moves[..., first] * inputs[..., second] + inputs[..., first] * moves[..., second]

    def to_raw_covariates(self, n_covariates: int) -> Floats:
        """Return the map from coefficients to an intercept and slopes in the covariates' units.

        The intercept is the trend at zero covariates and the average spatial position.
        """
        out = np.zeros((1 + n_covariates, len(self.terms)))
        out[0, :1] = 1
        first_covariate = len(self.centers) - n_covariates
        for index, column in enumerate(self.terms[:, 1] - 1):
            if column >= first_covariate:
                out[1 + column - first_covariate, index] = 1 / self.scales[column]
                out[0, index] = -self.centers[column] / self.scales[column]
        return out
