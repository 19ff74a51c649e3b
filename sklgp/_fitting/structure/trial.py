"""A sample of the rows under one kernel, on which effects are weighed."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._solvers.effects.blocks import LevelBlock
from sklgp._solvers.effects.coefficients import Coefficients, Gram
from sklgp._solvers.effects.kinds import Cycle, Levels
from sklgp._solvers.effects.posterior import less_least_squares, shuffled_order
from sklgp._solvers.precision import Matrix, as_dense, precision_of, whitening
from sklgp._utils.parallel import Runner

Effect = Levels | Cycle

# Up to here the exact precision takes no longer than Vecchia's.
_MAX_EXACT = 300
# Directions that the rows inform less than this share of the best are rounding.
_LEAST_INFORMATION = 1e-12


def name_of(effect: Effect) -> Hashable:
    """Return what sets an effect's columns, whatever its prior."""
    if isinstance(effect, Cycle):
        return effect.axis.column, effect.frequency, effect.n_harmonics
    return tuple(effect.columns), effect.slope, effect.tracks is None


class Signal(NamedTuple):
    """What the rows say of some coefficients u: `scores` is ``design @ u`` plus unit noise."""

    design: Floats
    scores: Floats

    @classmethod
    def of(cls, information: Floats, products: Floats) -> "Signal":
        values, vectors = np.linalg.eigh(information)
        is_kept = values > max(_LEAST_INFORMATION * values[-1], 1e-200)
        roots = np.sqrt(values[is_kept])
        return cls(roots[:, None] * vectors.T[is_kept], products @ vectors[:, is_kept] / roots)

    def alike(self) -> tuple[float, float]:
        """Return the gain in log likelihood from independent coefficients, and their variance."""
        if not len(self.scores):
            return 0.0, 1e-12
        information = (self.design**2).sum(axis=1)
        variances = np.geomspace(1e-2, 1e10, 61) / np.median(information)
        ratios = np.outer(variances, information)
        gains = (self.scores**2 * ratios / (1 + ratios) - np.log1p(ratios)).sum(axis=1) / 2
        return float(gains.max()), float(variances[gains.argmax()])


class Sample:
    """Some of one target's rows, in random order, and the columns that effects have on them."""

    def __init__(self, data: TrainingData, basis: TrendBasis) -> None:
        self.data = data.take(shuffled_order(data))
        self.rows = self.data.rows
        self.table = self.data.table(basis)
        self.y = less_least_squares(self.table.targets[:, 0], self.table.terms)[0]
        self._levels: dict[Hashable, LevelBlock] = {}

    def __len__(self) -> int:
        return len(self.y)

    def levels(self, effect: Levels) -> LevelBlock:
        """Return the levels of an effect, under any prior."""
        name = name_of(effect)
        if name not in self._levels:
            self._levels[name] = LevelBlock(effect, self.rows)
        return self._levels[name]

    def columns(self, effect: Effect) -> Matrix:
        if isinstance(effect, Cycle):
            return effect.features(self.rows)
        return self.levels(effect).columns

    def prior_root(self, effect: Effect) -> Floats:
        if isinstance(effect, Cycle):
            return np.diag(np.sqrt(effect.variances))
        return self.levels(effect).under(effect.kernel).prior_root()

    def all_columns(self, effects: Sequence[Effect]) -> sparse.csr_array:
        """Return the terms of the trend, and then the effects' columns."""
        parts = [self.table.terms, *map(self.columns, effects)]
        return sparse.hstack(list(map(sparse.csr_array, parts)), "csr")

    def chooser(self, search: KernelSearch, rest: Floats, **options: Any) -> KernelChooser:
        """Return what fits a kernel to these values. The options are the search's."""
        rows = Sites.of_rows(self.table.points, rest[:, None], self.table.known_noise)
        return KernelChooser(rows, self.data.site_labels, replace(search, **options))

    def plain_rest(self, effects: Sequence[Effect]) -> Floats:
        """Return what is left when the effects take all that they can."""
        weights = sparse.diags_array(1.0 - self.data.is_wild[:, 0])
        columns = self.all_columns(effects)
        return self.y - columns @ lsqr(weights @ columns, weights @ self.y, 0.1, iter_lim=100)[0]


class KernelTrial:
    """The sample, whitened under a kernel. Inner products are kept, as priors change more often."""

    def __init__(self, sample: Sample, kernel: Kernel) -> None:
        self.sample = sample
        self.kernel = kernel
        table = sample.table
        covariance = covariance_of_kernel(kernel, table.points)
        noise = table.noise(covariance.noise(table.points))
        precision = precision_of(covariance, table.points, noise, len(sample) <= _MAX_EXACT)
        self.whitening, self._log_std = whitening(precision, Runner())
        self._whitened: dict[Hashable, Matrix] = {
            None: self.whitening @ np.column_stack([sample.y, table.terms])
        }
        self._products: dict[tuple[Hashable, Hashable], Floats] = {}

    def whitened(self, effect: Effect) -> Matrix:
        name = name_of(effect)
        if name not in self._whitened:
            self._whitened[name] = self.whitening @ self.sample.columns(effect)
        return self._whitened[name]

    def _product(self, left: Hashable, right: Hashable) -> Floats:
        if (left, right) not in self._products:
            product = as_dense(self._whitened[left].T @ self._whitened[right])
            self._products[left, right] = product
            self._products[right, left] = product.T
        return self._products[left, right]

    def given(self, effects: Sequence[Effect] = ()) -> "Fit":
        """Condition on the rows, with these effects."""
        parts = [self._whitened[None], *map(self.whitened, effects)]
        names = [None, *map(name_of, effects)]
        matrix = np.block([[self._product(left, right) for right in names] for left in names])
        gram = Gram(matrix, self.sample.table.terms.shape[1], self._log_std)
        found = Coefficients.dense(gram, list(map(self.sample.prior_root, effects)))
        return Fit(self, list(effects), parts, found)


class Fit:
    """The posterior of some effects in a trial."""

    def __init__(
        self,
        trial: KernelTrial,
        effects: list[Effect],
        parts: list[Matrix],
        coefficients: Coefficients,
    ) -> None:
        self.trial = trial
        self.effects = effects
        self.coefficients = coefficients
        self.log_evidence = coefficients.log_evidence
        self._parts = parts

    @cached_property
    def errors(self) -> Floats:
        """The whitened residuals."""
        edges = np.cumsum([part.shape[1] for part in self._parts])[:-1]
        weights = np.split(np.append(1, -self.coefficients.mean), edges)
        return np.sum([part @ own for part, own in zip(self._parts, weights, strict=True)], axis=0)

    @cached_property
    def _root(self) -> Floats:
        _, root, trend_root, _ = self.coefficients
        return np.hstack([root, np.pad(trend_root, ((0, len(root) - len(trend_root)), (0, 0)))])

    def signal(self, columns: Matrix) -> Signal:
        """Return what the rows say of the coefficients of more columns, beside these effects."""
        whitened = self.trial.whitening @ columns
        cross = np.vstack([as_dense(part.T @ whitened) for part in self._parts])[1:]
        explained = self._root.T @ cross
        information = as_dense(whitened.T @ whitened) - explained.T @ explained
        return Signal.of(information, whitened.T @ self.errors)

    def rescaled_signal(self, columns: Matrix) -> Signal:
        """Do as `signal`, with the kernel's variance set to what these rows show."""
        design, scores = self.signal(columns)
        std = np.sqrt(np.mean(self.errors**2)) + 1e-100
        return Signal(design / std, scores / std)

    def drawn_rest(self, rng: np.random.Generator) -> Floats:
        """Return y less a draw of the trend and the effects, which varies as the field does."""
        sample = self.trial.sample
        _, root, *_ = found = self.coefficients
        drawn = found.mean + root @ rng.standard_normal(root.shape[1])
        return (sample.y - sample.all_columns(self.effects) @ drawn) * ~sample.data.is_wild[:, 0]
