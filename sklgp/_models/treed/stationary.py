"""One stationary GP on a sample of the rows, which tells the chains where to start."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, WhiteKernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import NativeForm
from sklgp._data.sites import label_sites
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.vecchia import Likelihood, Observations, exact_blocks
from sklgp._utils.parallel import Runner

N_START_ROWS = 256
# From here on, idle columns can hide the ones that matter from a search that starts with all.
_MANY_COLUMNS = 6


def _default_kernel(lengths: Floats) -> Kernel:
    signal = ConstantKernel(1.0, (1e-3, 100.0)) * RBF(lengths, (0.002, 30.0))
    return signal + WhiteKernel(0.1, (1e-8, 10.0))


@dataclass(frozen=True)
class StationaryFit:
    """Fits kernels to a few rows. Each fit also says whether its search converged."""

    points: Floats
    y: Floats
    known_noise: Floats
    optimizer: Optimizer
    runner: Runner
    rng: np.random.Generator

    def _loss(self, kernel: Kernel) -> Likelihood:
        points = np.ascontiguousarray(self.points)
        sites = label_sites(points)
        data = Observations.from_rows(points, sites, self.y[:, None], self.known_noise)
        return Likelihood(NativeForm(kernel, points.shape[1]), data, exact_blocks(len(data.points)))

    def _search(
        self, kernel: Kernel, loss: Likelihood, starts: list[Floats]
    ) -> tuple[Kernel, bool]:
        bounds = kernel.bounds
        starts = starts + self.optimizer.restarts(bounds, self.rng)
        best = self.optimizer.best_of(loss, starts, bounds, len(self.y), 1e-4, self.runner)
        return kernel.clone_with_theta(best.theta), best.converged

    def given(self, kernel: Kernel) -> tuple[Kernel, bool]:
        """Fit the user's kernel."""
        if kernel.n_dims == 0 or self.optimizer.method is None:
            return kernel, True
        return self._search(kernel, self._loss(kernel), [kernel.theta])

    def default(self) -> tuple[Kernel, bool]:
        """Fit an RBF with noise, to columns of unit range and a target of unit size."""
        n_columns = self.points.shape[1]
        even = np.full(n_columns, np.sqrt(n_columns))
        kernel = _default_kernel(0.3 * even)
        if self.optimizer.method is None:
            return kernel, True
        loss = self._loss(kernel)
        theta = kernel.theta

        def likeliest(choices: Floats, head_start: float) -> Floats:
            thetas = [np.r_[theta[0], np.log(lengths), theta[-1]] for lengths in choices]
            losses = np.array([loss(one, eval_gradient=False) for one in thetas])
            losses[0] -= head_start
            return thetas[np.argmin(losses)]

        # From a length scale that is far too long, a search would take fine detail for noise.
        # The longest is still the safest, as its gradient does not vanish.
        starts = [likeliest(np.outer([0.3, 0.1, 0.03, 0.01], even), 0.1 * len(self.y))]
        if n_columns >= _MANY_COLUMNS:
            starts.append(likeliest(np.where(np.eye(n_columns), 0.3, 2 * even), 0))
        return self._search(kernel, loss, starts)

    def held_out_error(self, kernel: Kernel) -> float:
        """Return the mean squared error of predicting each row from the others."""
        covariance = kernel(self.points)
        covariance += np.diag(np.minimum(self.known_noise, 1e100) + 1e-9 * covariance[0, 0])
        precision = linalg.cho_solve(linalg.cho_factor(covariance), np.eye(len(self.y)))
        return float(np.mean((precision @ self.y / np.diag(precision)) ** 2))
