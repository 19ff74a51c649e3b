"""The exact posterior of targets that share a factorisation."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel, kernel_form
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.criteria import ExactLoss
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

# A row's precision is lost in rounding once the trend has taken all but this share of it.
_LEAST_PRECISION_SHARE = 1e-12


class Learned(NamedTuple):
    """A fitted kernel, the trend's terms, and the criterion that chose the kernel.

    Without `always_floor`, the noise floor is used only if the plain matrix cannot be factorised,
    so the numbers are scikit-learn's wherever it has any.
    """

    kernel: Kernel
    basis: TrendBasis
    criterion: str
    always_floor: bool

    def likelihood(self, kernel: Kernel, groups: list[Sites]) -> ExactLoss:
        """Return the negative log likelihood: the restricted one if that was the criterion."""
        criterion = "reml" if self.criterion == "reml" else "ml"
        return ExactLoss(
            kernel_form(kernel, groups[0].points), groups, criterion, self.always_floor
        )


class ExactPosterior(UniversalKriging):
    """Universal kriging from every row."""

    solver: DenseKriging

    @classmethod
    def of_rows(
        cls,
        kernel: Kernel,
        rows: Sites,
        basis: TrendBasis,
        always_floor: bool = True,
        earlier: DenseKriging | None = None,
    ) -> "ExactPosterior":
        covariance = covariance_of_kernel(kernel, rows.points)
        system = (covariance, rows.points, rows.values, rows.noise(covariance.noise(rows.points)))
        try:
            solver = DenseKriging(*system, floor=always_floor, earlier=earlier)
        except IndefiniteKernelError:
            if always_floor:
                raise
            solver = DenseKriging(*system, floor=True, earlier=earlier)
        return cls.condition(solver, rows, basis, Runner())

    @classmethod
    def prior(cls, kernel: Kernel, like: Rows, n_targets: int) -> "ExactPosterior":
        """Return the prior, as the posterior given one row of overwhelming noise."""
        row = Sites.of_rows(like.points[:1], np.zeros((1, n_targets)), np.array([1e200]))
        return cls.of_rows(kernel, row, TrendBasis.from_rows(Rows(row.points, row.terms), None))

    @property
    def dual(self) -> Floats:
        """The inverse covariance times the targets less their trend."""
        return self.solver.dual[:, : self.n_targets]

    def given_trend(self) -> tuple[Floats, Floats]:
        """Do as `leave_one_out` for the first target, with the trend as it was fitted."""
        precisions = np.diag(self.solver.precision())
        return self.dual[:, 0] / precisions, 1 / precisions

    def leave_one_out(self, lost: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """Return each row's errors given the others, and their variance with all its noise.

        `lost` is the part of each row's precision that effects have taken.
        """
        trend_part = self.solver.dual[:, self.n_targets :] @ self.trend.root
        plain = np.diag(self.solver.precision())
        precisions = plain - (trend_part**2).sum(axis=1) - lost
        if (precisions <= _LEAST_PRECISION_SHARE * plain).any():
            raise ValueError(
                "Leave-one-out is undefined, because one row alone determines a coefficient of "
                "the trend or of a covariate."
            )
        return self.dual / precisions[:, None], 1 / precisions

    def leave_one_out_std(self, variances: Floats, include_noise: bool) -> Floats:
        """Turn the variances of `leave_one_out` into spreads as `predict` means them."""
        field = np.maximum(variances - self.solver.noise, 0)
        return np.sqrt(field + include_noise * self.solver.covariance.noise(self.solver.points))
