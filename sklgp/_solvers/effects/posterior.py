"""What effects add to the prediction of a model that has fitted the rest of y.

That model kriges y - Z u, for the mean of u. A query whose columns are z, and whose kriging weights
are w, gains z'u. Its error gains h'e, where h = z - Z'w and e is the error of u. The trend's terms
count among the columns, as its coefficients move with u.
"""

from copy import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows, Tangents
from sklgp._data.training import TrainingData
from sklgp._predictive.correlation import standard_normal
from sklgp._predictive.joint import Part, Total, draw_batches
from sklgp._solvers.precision import DensePrecision, Matrix, as_dense, precision_of
from sklgp._solvers.trend import in_chunks, least_squares
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.repeated import repeated

from .blocks import MAX_DENSE, Block, CycleBlock, LevelBlock
from .coefficients import Coefficients, Gram
from .kinds import Effects

# The loadings of a joint error are made in pieces of at most so many numbers.
_MOST_LOADINGS = 4_000_000
# The doubt about the effects is differentiated over this share of each column's range.
_STEP = 1e-7
# Where the errors' covariance is too large to hold, so many draws stand for it. That gives their
# share of a std to 6%.
_N_DRAWS = 128
_MEAN_COST = 2e4


def shuffled_order(data: TrainingData) -> Indices:
    """Return the rows site after site. That order is random, and depends on their content alone."""
    if data.site_labels.max() + 1 == len(data.site_labels):
        return np.argsort(data.site_labels)
    # The digits of y shuffle a site's rows, which its size would sort.
    return np.lexsort((data.targets[:, 0] * 7919 % 1, data.site_labels))


def less_least_squares(y: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """Return what a plain fit of the terms leaves, and its coefficients.

    Inner products of y itself would lose what a steep trend leaves.
    """
    if terms.shape[1] <= 1:
        return y, np.zeros(terms.shape[1])
    coefficients = least_squares(in_chunks(np.column_stack([y, terms])), 1).coefficients[:, 0]
    return y - terms @ coefficients, coefficients


@dataclass(frozen=True)
class _EffectErrors:
    """The errors ``exposures @ root`` times standard normals."""

    exposures: sparse.csr_array
    root: Floats

    def add_covariance(self, total: Total) -> None:
        width = max(_MOST_LOADINGS // self.exposures.shape[0], 1)
        for start in range(0, self.root.shape[1], width):
            total.add_low_rank(self.exposures @ self.root[:, start : start + width], 1.0)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        for draws in batches(out.shape[2], 10 * self.root.size):
            errors = self.root @ standard_normal(
                rng, (self.root.shape[1], draws.stop - draws.start)
            )
            for part in draw_batches(out[..., draws]):
                out[part, 0, draws] += self.exposures[part] @ errors


class EffectsPosterior:
    """The effects of one target, given its rows. Without spread, only `fitted` may be used."""

    # Where the covariates are held, if the trend is left out of the predictions.
    _held_covariates: Floats | None = None

    def __init__(
        self, effects: Effects, data: TrainingData, runner: Runner, with_spread: bool = True
    ) -> None:
        self.effects = effects
        self._order = shuffled_order(data)
        rows = data.rows.take(self._order)
        table = data.table(effects.basis).take(self._order)
        self.blocks: list[Block] = [
            *(LevelBlock(levels, rows, effects.is_exact) for levels in effects.levels),
            *(CycleBlock(cycle, rows) for cycle in effects.cycles),
        ]
        self._n_covariates = rows.covariates.shape[1]
        self._n_terms = table.terms.shape[1]
        own = [block.columns for block in self.blocks]
        self._columns = sparse.hstack([sparse.csr_array(table.terms), *own], "csr")

        covariance = covariance_of_kernel(effects.kernel, table.points)
        noise = table.noise(covariance.noise(table.points))
        self._precision = precision_of(covariance, table.points, noise, effects.is_exact)
        y, plain = less_least_squares(table.targets[:, 0], table.terms)
        columns = sparse.hstack([sparse.csr_array(y[:, None]), self._columns], "csr")
        chunks = self._precision.whitened(columns, runner)
        edges = np.cumsum([self._n_terms, *(one.shape[1] for one in own)])
        is_dense = edges[-1] - edges[0] <= MAX_DENSE
        n_probes = 0 if is_dense else _N_DRAWS if with_spread else 1
        gram = Gram.of(chunks, self._n_terms, effects.basis.intercept_std, n_probes)
        if is_dense:
            found = Coefficients.dense(gram, [block.prior_root() for block in self.blocks])
        else:
            starts = zip(self.blocks, edges - edges[0], strict=False)
            clusters = [start + rows for block, start in starts for rows in block.clusters()]
            whitenings = [block.prior_whitening(runner) for block in self.blocks]
            found = Coefficients.sparse(gram, whitenings, clusters)
        self._has_one_draw = n_probes == 1
        self.mean = found.mean + np.pad(plain, (0, edges[-1] - edges[0]))
        self.root = np.ascontiguousarray(found.root)
        self.places = [slice(*pair) for pair in pairwise(edges)]
        for block, place in zip(self.blocks, self.places, strict=True):
            block.set_mean(self.mean[place])

    def latent(self) -> "EffectsPosterior":
        """Return the posterior that predicts the field alone, without the trend."""
        latent = copy(self)
        latent._held_covariates = held = np.zeros(self._n_covariates)
        n_points = self._precision.solver.points.shape[1]
        for levels in self.effects.levels:
            if levels.slope and levels.slope.column >= n_points:
                held[levels.slope.column - n_points] = levels.slope.center
        return latent

    def _as_asked(self, rows: Rows) -> Rows:
        held = self._held_covariates
        return rows if held is None else Rows(rows.points, repeated(held, len(rows.points)))

    def fitted(self, rng: np.random.Generator | None = None) -> Floats:
        """Return Z u at the training rows: for the mean of u or, with `rng`, for a draw."""
        own = self.mean.copy()
        own[: self._n_terms] = 0
        if rng is not None:
            # The trend's part of the error keeps what is left from shifting its coefficients.
            is_drawn = self._has_one_draw
            own += self.root @ (np.ones(1) if is_drawn else rng.standard_normal(self.root.shape[1]))
        out = np.empty(len(self._order))
        out[self._order] = self._columns @ own
        return out

    @property
    def cost(self) -> float:
        """The multiply-adds for one query's spread, roughly."""
        rank = self.root.shape[1]
        exposure = len(self.root) / 10 if self.effects.is_exact else 200
        return self._precision.cost + sum(block.cost for block in self.blocks) + 5 * exposure * rank

    def _exposures(self, rows: Rows) -> tuple[Matrix, Floats, Floats]:
        """Return h, and the variances of the field and the noise that unseen levels add."""
        reaches = [block.reach(rows) for block in self.blocks]
        parts = [
            self.effects.basis(rows) * (self._held_covariates is None),
            *(one.columns for one in reaches),
        ]
        own = sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
        kriged = self._precision.weights(rows.points)[0] @ self._columns
        variances = np.zeros((2, len(rows.points)))
        for reach in reaches:
            variances[0] += reach.field
            variances[1] += reach.noise
        return own - kriged, variances[0], variances[1]

    def moments(
        self, rows: Rows, include_noise: bool, with_spread: bool, runner: Runner
    ) -> list[Floats]:
        """Return what is added to the mean and to the variance of some rows."""
        rows = self._as_asked(rows)
        parts = batches(len(rows.points), self.cost if with_spread else _MEAN_COST)
        tasks = [(rows.take(part), include_noise, with_spread) for part in parts]
        return runner.concatenate(self._moments, tasks, "Adding effects")

    def _mean(self, rows: Rows) -> Floats:
        return np.sum([block.mean(rows) for block in self.blocks], axis=0)

    def estimate(self, rows: Rows) -> Floats:
        """Return what is added to a batch's mean, to its field's variance and to its noise."""
        exposures, field, noise = self._exposures(rows)
        loadings = exposures @ self.root
        return np.array(
            [self._mean(rows), np.einsum("ij,ij->i", loadings, loadings) + field, noise]
        )

    def _moments(self, rows: Rows, include_noise: bool, with_spread: bool) -> tuple[Floats, Floats]:
        if not with_spread:
            return self._mean(rows), np.zeros(len(rows.points))
        mean, field, noise = self.estimate(rows)
        return mean, field + include_noise * noise

    def _sparse_exposures(self, rows: Rows) -> sparse.csr_array:
        return sparse.csr_array(self._exposures(rows)[0])

    def errors(self, rows: Rows, include_noise: bool, runner: Runner) -> list[Part]:
        """Return the errors whose variances `moments` gives."""
        rows = self._as_asked(rows)
        tasks = [(rows.take(part),) for part in batches(len(rows.points), self.cost)]
        exposures = sparse.vstack(runner.map(self._sparse_exposures, tasks, "Predicting"), "csr")
        own = [part for one in self.blocks for part in one.own_errors(rows, include_noise, runner)]
        return [_EffectErrors(exposures, self.root), *own]

    def slopes(self, rows: Rows, tangents: Tangents) -> tuple[Floats, Floats]:
        """Return what is added to the slopes and their variances, with shape (rows, directions)."""
        slopes, variances = np.sum([one.slopes(rows, tangents) for one in self.blocks], axis=0)
        ranges = np.ptp(self._precision.solver.points, axis=0)
        here = self._exposures(rows)[0]
        for direction in range(slopes.shape[1]):
            moves = Tangents(*(part[:, direction] for part in tangents))
            size = np.abs(moves.points / np.where(ranges > 0, ranges, np.inf)).max()
            sides = []
            # Of the two sides, one may have other neighbours. A covariate acts linearly.
            for step in np.array([1, -1]) * (_STEP / size if size else 1.0):
                moved = Rows(rows.points + step * moves.points, rows.covariates + step * moves[1])
                loadings = (self._exposures(moved)[0] - here) @ self.root / step
                sides.append(np.einsum("ij,ij->i", loadings, loadings))
            variances[:, direction] += np.minimum(*sides)
        return slopes, variances

    def _readings(self) -> tuple[Floats, Floats]:
        """Return what u adds to the intercept and the covariates' slopes, and their exposures.

        The data cannot tell a covariate's slope from the mean of its levels' slopes, so the two are
        reported together.
        """
        n_points = self._precision.solver.points.shape[1]
        readings = np.zeros((1 + self._n_covariates, len(self.mean)))
        for block, place in zip(self.blocks, self.places, strict=True):
            axis = block.kind.slope if isinstance(block, LevelBlock) else None
            if axis and axis.column >= n_points:
                weight = 1 / (axis.scale * (place.stop - place.start))
                readings[1 + axis.column - n_points, place] = weight
                readings[0, place] -= axis.center * weight
        shifts = readings @ self.mean
        readings[:, : self._n_terms] = self.effects.basis.to_raw_covariates(self._n_covariates)
        return shifts, readings

    def trend_doubt(self) -> tuple[Floats, Floats]:
        """Return what is added to the intercept and the covariates' slopes, and to their stds."""
        shifts, readings = self._readings()
        return shifts, np.linalg.norm(readings @ self.root, axis=1)

    def draws_with_trend(
        self, rows: Rows, n_samples: int, rng: np.random.Generator, runner: Runner
    ) -> Floats:
        """Draw what is added to those and then to some rows, with shape (both, n_samples)."""
        shifts, readings = self._readings()
        exposures = [sparse.csr_array(readings)]
        out = np.empty((len(shifts) + len(rows.points), 1, n_samples))
        out[: len(shifts)] = shifts[:, None, None]
        if len(rows.points):
            out[len(shifts) :] = self.moments(rows, False, False, runner)[0][:, None, None]
            shared, *own = self.errors(rows, False, runner)
            assert isinstance(shared, _EffectErrors)
            exposures.append(shared.exposures)
            for part in own:
                part.add_draws(out[len(shifts) :], rng)
        _EffectErrors(sparse.vstack(exposures, "csr"), self.root).add_draws(out, rng)
        return out[:, 0]

    def lost_precisions(self) -> Floats:
        """Return how far the doubt about u lowers the diagonal of the exact model's P."""
        assert isinstance(self._precision, DensePrecision)
        loadings = self._precision.solve(as_dense(self._columns @ self.root))
        out = np.empty(len(loadings))
        out[self._order] = np.einsum("ij,ij->i", loadings, loadings)
        return out
