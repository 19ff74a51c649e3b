"""Exact losses of a kernel's theta: maximum likelihood, restricted likelihood, leave-one-out.

Q is the inverse covariance, and P is Q with the trend projected out. Every loss has a matrix W
such that its derivative is sum(W * dK), so one pass over the kernel gives the whole gradient.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from sklgp._core.dense import PairedRuns, cholesky, invert_from_cholesky
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import KernelForm, ObjectForm, PairForm
from sklgp._data.sites import Sites
from sklgp._utils.linalg import mirror_lower, solve_lower
from sklgp._utils.parallel import product_batches, stop_if_cancelled

from .kernel_loss import KernelLoss, has_noise_field, new_gradient, training_patch
from .trend import COLLINEAR

CRITERIA = ("ml", "reml", "loo")

# A native tile stays in cache. An object's holds this many derivatives, to spare Python calls.
_NATIVE_TILE = 160
_OBJECT_TILE_ENTRIES = 2**24
# Each part of a composed kernel has buffers of its own, and fresh memory is slow to touch.
_COMPOSED_TILE = 64


def _add_outer(matrix: Floats, keep: float, weight: float, columns: Floats) -> None:
    """Set the lower triangle to ``keep * matrix + weight * columns @ columns.T``."""
    for part in product_batches(columns.shape[1], matrix.size / 2):
        beta = 1 if part.start else keep
        linalg.blas.dsyrk(weight, columns[:, part], beta, matrix, lower=True, overwrite_c=True)


class ExactLoss(KernelLoss):
    """The loss to minimise, summed over the targets.

    The `groups` hold single rows. They differ only in their targets and their known noise.

    For "loo" it is n/2 times the log of the mean squared leave-one-out error. That is blind to
    the kernel's amplitude, so `pins_amplitude` adds n/2 times the squared log of the mean squared
    standardised error, which vanishes at Bachoc's variance estimate.

    Without `always_floor`, the noise floor is used only where the plain matrix cannot be
    factorised, so the numbers are scikit-learn's wherever it has any.
    """

    def __init__(
        self,
        form: KernelForm,
        groups: Sequence[Sites],
        criterion: str,
        always_floor: bool,
        pins_amplitude: bool = False,
    ) -> None:
        self.form = form
        self.groups = groups
        self.criterion = criterion
        self.always_floor = always_floor
        self.pins_amplitude = pins_amplitude
        self.n_rows = float(sum(group.targets.size for group in groups))
        terms = groups[0].terms
        self._basis = linalg.orth(terms, COLLINEAR) if terms.size else terms

    def given_factor(self, factor: Floats) -> float:
        """Return a likelihood's loss, from the Cholesky factor that all the targets share."""
        (group,) = self.groups
        return self._score(factor, group.targets, group.known_noise, False)[0]

    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        covariance = self.form.covariance(theta)
        points = self.groups[0].points
        tile_size = _NATIVE_TILE
        if isinstance(self.form, ObjectForm):
            tile_size = int(np.sqrt(_OBJECT_TILE_ENTRIES / (len(theta) + 1)))
        elif isinstance(self.form, PairForm) and len(points) > _NATIVE_TILE:
            tile_size = _COMPOSED_TILE
        patch, white = training_patch(covariance, points, min(len(points), tile_size))
        tiles = PairedRuns(patch)
        total = 0.0
        whole, gradient = new_gradient(covariance, patch)
        matrix = np.zeros((len(points), len(points)), order="F")
        for group in self.groups:
            targets = group.targets
            known_noise = group.known_noise
            floored = self._factorize(tiles, matrix, white + known_noise, differentiate)
            if floored is None:
                return np.inf, theta
            loss, weights = self._score(matrix, targets, known_noise, differentiate)
            total += loss
            if differentiate:
                diagonal = np.einsum("ii->i", weights)
                gradient[-1] += diagonal[~floored].sum()
                if has_noise_field(covariance):
                    covariance.add_noise_gradient(points, diagonal * ~floored, whole)
                diagonal[floored] *= 1 + RELATIVE_NOISE_FLOOR
                tiles.add_gradient(weights, gradient, stop_if_cancelled)
        if differentiate and not isinstance(self.form, ObjectForm):
            return total, self.form.theta_gradient(theta, whole)
        return total, gradient[:-1]

    def _factorize(
        self, tiles: PairedRuns, matrix: Floats, noise: Floats, for_gradient: bool
    ) -> np.ndarray | None:
        """Leave the Cholesky factor in `matrix`, and mark the rows that got the floor."""
        diagonal = np.einsum("ii->i", matrix)
        floor_shares = [RELATIVE_NOISE_FLOOR] if self.always_floor else [0.0, RELATIVE_NOISE_FLOOR]
        for share in floor_shares:
            tiles.fill(matrix, for_gradient, stop_if_cancelled)
            floor = share * diagonal
            diagonal += np.maximum(noise, floor)
            if cholesky(matrix, stop_if_cancelled):
                return noise < floor
        return None

    def _score(
        self, matrix: Floats, targets: Floats, known_noise: Floats, differentiate: bool
    ) -> tuple[float, Floats]:
        """Return the loss and, if asked, the lower triangle of W. The factor is overwritten."""
        n_rows, n_targets = targets.shape
        n_terms = self._basis.shape[1]
        values = np.hstack([targets, self._basis])
        whitened = solve_lower(matrix, values)
        residuals = whitened[:, :n_targets]
        directions = whitened[:, n_targets:]
        log_determinant = 2 * np.log(np.diag(matrix)).sum()
        n_free = n_rows
        if n_terms:
            directions, triangle = np.linalg.qr(directions)
            residuals = residuals - directions @ (directions.T @ residuals)
            if self.criterion == "reml":
                log_determinant += 2 * np.log(np.abs(np.diag(triangle))).sum()
                n_free -= n_terms
        loss = (
            np.vdot(residuals, residuals)
            + n_targets * (log_determinant + n_free * np.log(2 * np.pi))
        ) / 2
        if not differentiate and self.criterion != "loo":
            return loss, matrix

        solved = solve_lower(matrix, np.hstack([residuals, directions]), transposed=True)
        dual = solved[:, :n_targets]
        invert_from_cholesky(matrix, stop_if_cancelled)
        if n_terms and self.criterion != "ml":
            _add_outer(matrix, 1, -1, solved[:, n_targets:])
        if self.criterion == "loo":
            # Errors that are known to be mostly noise say little about the kernel. Noise under
            # a thousandth of the variance is no reason to prefer one row to another.
            trust = 1 / (known_noise + np.median(known_noise) + 1e-3 * targets.var() + 1e-100)
            return self._score_leave_one_out(matrix, dual, trust / trust.mean(), differentiate)
        _add_outer(matrix, n_targets / 2, -0.5, dual)
        return loss, matrix

    def _score_leave_one_out(
        self, projected: Floats, dual: Floats, trust: Floats, differentiate: bool
    ) -> tuple[float, Floats]:
        """With q = diag(P), a row's error is its dual over q, and its variance is 1 / q."""
        precisions = np.maximum(np.diag(projected), 1e-300)[:, None]
        errors = dual / precisions
        squared = (trust @ errors**2).sum() + 1e-300
        standardized = np.vdot(errors, dual) + 1e-300
        misfit = np.log(standardized / dual.size) * self.pins_amplitude
        loss = dual.size / 2 * (np.log(squared / dual.size) + misfit**2)
        if not differentiate:
            return loss, projected

        # W = P diag(outer) P - (P inner) dual', made symmetric.
        by_error = dual.size / squared * trust[:, None] / precisions
        by_misfit = dual.size * misfit / standardized
        outer = ((by_error + by_misfit) * errors**2).sum(axis=1)
        mirror_lower(projected)
        pulled = projected @ ((by_error + 2 * by_misfit) * errors)
        weights = np.zeros_like(projected)
        for part in product_batches(len(dual), len(dual) ** 2):
            stop_if_cancelled()
            below = slice(part.start, None)
            weights[below, part] = projected[:, below].T @ (projected[:, part] * outer[:, None])
        linalg.blas.dsyr2k(-0.5, pulled, dual, beta=1, c=weights, lower=True, overwrite_c=True)
        return loss, weights
