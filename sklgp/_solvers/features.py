"""The collapsed variational bound, from sums over the rows that are taken once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from sklgp._core.dense import cholesky
from sklgp._core.typing import Floats, Indices
from sklgp._fitting.noise_field import noise_pull
from sklgp._models.wavelet.basis import Basis, tiles
from sklgp._models.wavelet.features import add_submatrix
from sklgp._models.wavelet.prior import Prior
from sklgp._utils.parallel import Runner, stop_if_cancelled

# The levels beyond the finest count as white noise. Each has a quarter of the last one's variance.
TAIL = 1 / 3
# Of the coefficient of a standardised covariate, for targets of unit size.
TREND_VARIANCE = 1e4
# Above the rounding in the sums, so that they always factorise.
_RELATIVE_JITTER = 1e-12
_BATCH_ROWS = 16384
_PANEL = 800


class Batch(NamedTuple):
    """Points in the box. `columns` holds the trend's terms, and then the target."""

    points: Floats
    columns: Floats
    precisions: Floats


def split_batches(points: Floats) -> list[Indices]:
    """Split rows into compact batches, whatever the number of workers."""
    return list(tiles(points, _BATCH_ROWS))


def _gram(basis: Basis, places: Indices, batch: Batch) -> Floats:
    out = np.zeros((len(places) + batch.columns.shape[1],) * 2)
    for _, active, block in basis.blocks(
        batch.points, places, batch.columns, np.sqrt(batch.precisions)
    ):
        add_submatrix(out, active, block @ block.T)
    return out


def _total(results: Iterator[Floats]) -> Floats:
    total = next(results)
    for result in results:
        total += result
    return total


def left_out(basis: Basis, kept: Indices) -> Floats:
    """Return the multiple of each feature's variance that the kept ones leave unexplained."""
    shares = np.ones(basis.size)
    shares[kept] = 0
    shares[basis.offsets[-2] :] += TAIL
    return shares


@dataclass(frozen=True)
class Sums:
    """All that the bound needs of the rows, each weighted by its noise precision.

    `gram` is the lower triangle of the products of the kept features and the trend's terms, and
    `moments` has their products with the target. `trace` is each feature's sum of squares,
    times its `left_out`.
    """

    kept: Indices
    gram: Floats
    moments: Floats
    squares: float
    trace: Floats
    log_precisions: float
    n_rows: int

    @classmethod
    def accumulate(
        cls, basis: Basis, variances: Floats, n_kept: int, batches: list[Batch], runner: Runner
    ) -> "Sums":
        """Keep the features that explain the most, and sum over the batches."""
        tasks: list[tuple] = [(batch.points, batch.precisions) for batch in batches]
        plain, weighted = _total(runner.stream(basis.energies, tasks, "Choosing features"))
        # Halfway between what a feature does for the error and for the bound.
        scores = variances * np.sqrt(plain * weighted)
        useful = np.flatnonzero(scores > 0)
        # On a grid many features tie, and rounding errors must not decide between them.
        ranks = np.argsort(-np.round(np.log(scores[useful]), 2), kind="stable")
        kept = np.sort(useful[ranks[:n_kept]])

        tasks = [(basis, basis.places(kept), batch) for batch in batches]
        products = _total(runner.stream(_gram, tasks, "Summing features"))
        gram = products[:-1, :-1].copy(order="F")
        gram[np.diag_indices(len(gram))] *= 1 + _RELATIVE_JITTER
        return cls(
            kept,
            gram,
            products[-1, :-1].copy(),
            products[-1, -1],
            weighted * left_out(basis, kept),
            sum(np.log(batch.precisions).sum() for batch in batches),
            sum(len(batch.points) for batch in batches),
        )


class Solution(NamedTuple):
    """The bound, and the coefficients' posterior: its covariance is ``root @ root.T``.

    `slopes` is the gradient in the log variances, and `information` guesses minus the diagonal
    of the Hessian. `degrees` is the effective number of coefficients.
    """

    bound: float
    mean: Floats
    root: Floats
    slopes: Floats
    noise_slope: float
    information: Floats
    degrees: float


def invert_lower(lower: Floats) -> Floats:
    """Invert a triangular matrix in place, panel by panel so that Ctrl-C gets through."""
    for start in range(0, len(lower), _PANEL):
        stop_if_cancelled()
        panel = slice(start, start + _PANEL)
        done = slice(start)
        lower[panel, panel] = lapack.dtrtri(lower[panel, panel], lower=True, overwrite_c=True)[0]
        if start:
            part = blas.dtrmm(-1, lower[done, done], lower[panel, done], side=1, lower=True)
            lower[panel, done] = blas.dtrmm(1, lower[panel, panel], part, lower=True)
    return lower


def solve(sums: Sums, variances: Floats, noise: float) -> Solution:
    """Evaluate the bound where each row's noise variance is `noise` over its precision."""
    size = len(sums.gram)
    n_kept = len(sums.kept)
    prior = np.append(variances[sums.kept], np.full(size - n_kept, TREND_VARIANCE))
    system = sums.gram.copy(order="F")
    system[np.diag_indices(size)] += noise / prior
    if not cholesky(system, stop_if_cancelled):
        raise np.linalg.LinAlgError("The wavelet features' sums are not positive definite.")
    log_determinant = np.log(np.diag(system) ** 2 * prior / noise).sum()
    root = invert_lower(system).T
    whitened = sums.moments @ root
    mean = root @ whitened
    root *= np.sqrt(noise)
    # The posterior's variances and squared means, as shares of the prior's variances.
    left = np.einsum("ij,ij->i", root, root) / prior
    used = mean**2 / prior

    trace = sums.trace * variances / noise
    misfit = (sums.squares - whitened @ whitened) / noise + trace.sum()
    constant = sums.n_rows * np.log(2 * np.pi * noise) - sums.log_precisions
    slopes = -trace / 2
    information = trace / 2
    slopes[sums.kept] += (used + left - 1)[:n_kept] / 2
    information[sums.kept] += (1 - left[:n_kept]) ** 2 / 2
    degrees = size - left.sum()
    return Solution(
        -(constant + misfit + log_determinant) / 2,
        mean,
        root,
        slopes,
        (misfit - used.sum() + degrees - sums.n_rows) / 2,
        information,
        degrees,
    )


class Objective:
    """Minus the penalised bound, in the prior's theta and then the log of a factor on the noise.

    `log_noise` is the typical learned noise where that factor is 1.
    """

    def __init__(self, prior: Prior, sums: Sums, log_noise: float) -> None:
        self.prior = prior
        self.sums = sums
        self.log_noise = log_noise
        self._last: tuple[Floats, Floats, Solution] | None = None

    def solution(self, parameters: Floats) -> tuple[Floats, Solution]:
        """Return the variances and the posterior. A search asks twice for its two ends."""
        last = self._last
        if last is None or not np.array_equal(last[0], parameters):
            variances = self.prior.variances(parameters[:-1])
            solution = solve(self.sums, variances, np.exp(parameters[-1]))
            last = self._last = (parameters.copy(), variances, solution)
        return last[1:]

    def __call__(self, parameters: Floats, eval_gradient: bool = True) -> Any:
        variances, solution = self.solution(parameters)
        penalty, pull = self.prior.penalty(parameters[:-1])
        noise_penalty, noise_slope = noise_pull(self.log_noise + parameters[-1])
        loss = penalty + noise_penalty - solution.bound
        if not eval_gradient:
            return loss
        slopes = pull - self.prior.pull_back(variances, solution.slopes)
        return loss, np.append(slopes, noise_slope - solution.noise_slope)

    def curvature(self, parameters: Floats) -> Floats:
        """Guess the Hessian."""
        solution = self.solution(parameters)[1]
        out = np.pad(self.prior.curvature(solution.information), (0, 1))
        out[-1, -1] = max(self.sums.n_rows - solution.degrees + 2 * solution.noise_slope, 1) / 2
        return out
