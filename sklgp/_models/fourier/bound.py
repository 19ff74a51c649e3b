"""The variational bound of the waves, as a loss in a kernel's theta."""

from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import NativeForm
from sklgp._data.sites import Sites
from sklgp._solvers.features import NOISE_FLOOR, Solution, Sums, solve
from sklgp._solvers.kernel_loss import KernelLoss
from sklgp._utils.parallel import Runner, batches

from .spectrum import feature_variances, margins
from .waves import Complexes, Waves

# The prior variances are smooth in theta and cheap, so central differences give them nine digits.
_STEP = 1e-5
# In periods. Beyond this, too many copies of the prior overlap for their variance to be summed.
_WIDEST_MARGIN = 2.0


def _sum_batch(
    waves: Waves, points: Floats, columns: Floats, precisions: Floats
) -> tuple[Complexes, Complexes, Floats]:
    phases = waves.phases(points)
    weighted = columns * precisions[:, None]
    wide = waves.wide_table.sums(phases, precisions[:, None])[0]
    return wide, waves.table.sums(phases, weighted), columns.T @ weighted


@dataclass(frozen=True)
class WaveSums:
    """The sums of rows whose target is in multiples of `unit`, under a kernel's `white` noise.

    Under other noise, every row's is multiplied as that of a row with the `typical` known noise.

    The bound charges for all the variance that the waves leave out, even if no data could resolve
    it, and so favours kernels that are too smooth. Where the rest `is_noise` there is no charge.
    """

    waves: Waves
    sums: Sums
    unit: float
    white: float
    typical: float
    is_noise: bool = False

    @classmethod
    def of(cls, waves: Waves, rows: Sites, white: float, runner: Runner) -> "WaveSums":
        unit = float(np.hypot.reduce(np.abs(rows.targets[:, 0])) / np.sqrt(len(rows))) or 1.0
        if np.ptp(rows.known_noise) == 0:
            # Any level will then do, and a fixed one gives the same sums for every kernel.
            white = unit * unit
        precisions = 1 / np.maximum(rows.noise(white) / unit / unit, NOISE_FLOOR)
        columns = np.hstack([rows.terms, rows.targets / unit])
        cost = waves.wide_table.size + columns.shape[1] * waves.table.size
        parts = batches(len(rows), cost)
        tasks = [(waves, rows.points[part], columns[part], precisions[part]) for part in parts]
        found = runner.stream(_sum_batch, tasks, "Summing")
        wide, narrow, among = next(found)
        for more in found:
            wide += more[0]
            narrow += more[1]
            among += more[2]
        moments = waves.moments(narrow)
        products = np.block([[waves.products(wide), moments.T], [moments, among]])
        trace = np.append(np.zeros(waves.size), precisions.sum())
        sums = Sums.from_products(np.arange(waves.size), products, trace, precisions)
        return cls(waves, sums, unit, white, float(np.median(rows.known_noise)))

    def log_parameters(self, covariance: NativeCovariance, waves: Waves) -> Floats:
        """Return the logs of the features' variances, and last of the factor on the noise."""
        variances = feature_variances(covariance, waves) / self.unit / self.unit
        noise = (covariance.white + self.typical) / self.unit / self.unit
        if self.is_noise:
            noise += variances[-1]
            variances[-1] = 1e-300
        summed_under = max((self.white + self.typical) / self.unit / self.unit, NOISE_FLOOR)
        return np.log(np.append(variances, max(noise, NOISE_FLOOR) / summed_under))

    def solve(self, log_parameters: Floats) -> Solution:
        """Return the solution, with the bound of the target in its own units."""
        solution = solve(self.sums, np.exp(log_parameters[:-1]), np.exp(log_parameters[-1]))
        return solution._replace(bound=solution.bound - self.sums.n_rows * np.log(self.unit))


class WaveLoss(KernelLoss):
    """Minus the bound. The kernel sees the waves' columns at the places `columns` of `n_dims`."""

    def __init__(self, sums: WaveSums, columns: Indices, n_dims: int, kernel: Kernel) -> None:
        self.n_rows = sums.sums.n_rows
        self._sums = sums
        self._waves = sums.waves._replace(columns=columns)
        self._form = NativeForm(kernel, n_dims)

    def _log_parameters(self, theta: Floats) -> Floats:
        return self._sums.log_parameters(self._form.covariance(theta), self._waves)

    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        try:
            margin = margins(self._form.covariance(theta), self._waves.columns)
            if (margin > _WIDEST_MARGIN * self._waves.periods).any():
                return np.inf, theta
            solution = self._sums.solve(self._log_parameters(theta))
            steps = _STEP * np.eye(len(theta))[: len(theta) * differentiate]
            changes = [
                self._log_parameters(theta + s) - self._log_parameters(theta - s) for s in steps
            ]
        except np.linalg.LinAlgError:
            return np.inf, theta
        slopes = np.append(solution.slopes, solution.noise_slope) / (2 * _STEP)
        return -solution.bound, np.array([-change @ slopes for change in changes])
