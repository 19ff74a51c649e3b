"""One effect on the training rows: its columns, their prior, and what they say at other rows."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows, Tangents
from sklgp._data.labels import first_rows, label_rows, shuffled_sites
from sklgp._data.scales import column_scales
from sklgp._predictive.correlation import SameWithinSites
from sklgp._predictive.joint import Correlated, Independent, OnRows, Part
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.precision import DensePrecision, Matrix, Precision, precision_of, whitening
from sklgp._solvers.slopes import dense_slopes, planned_slopes
from sklgp._solvers.solver import Solver
from sklgp._solvers.tiling import Plan
from sklgp._utils.parallel import Runner, batches

from .kinds import Cycle, Levels

# Up to so many coefficients, dense algebra takes about a second.
MAX_DENSE = 2500
# The levels that stand in for an unseen one, where the doubt about it is worked out.
_N_NEARBY = 64
# An iterative solve takes up to so many levels together, which costs about as much as a step does.
_CLUSTER_SIZE = 400
# A row has a level if it is nearer than this share of the levels' spacing. That forgives rounding.
_SAME_LEVEL = 1e-3
# A cycle is differentiated over this share of its period.
_STEP = 1e-6


class Reach(NamedTuple):
    """Some rows' columns, and the variances that no coefficient accounts for."""

    columns: Matrix
    field: Floats | float = 0.0
    noise: Floats | float = 0.0


class CycleBlock:
    """The features of a cycle, whose coefficients are independent."""

    def __init__(self, cycle: Cycle, rows: Rows) -> None:
        self.kind = cycle
        self.columns = sparse.csr_array(cycle.features(rows))
        self.cost = 50.0 * len(cycle.variances)

    def prior_root(self) -> Floats:
        """Return R, where the coefficients' prior covariance is R R'."""
        return np.diag(np.sqrt(self.kind.variances))

    def prior_whitening(self, runner: Runner) -> Matrix:
        """Return a sparse W, where their prior precision is W'W."""
        return sparse.diags_array(self.kind.variances**-0.5, format="csr")

    def clusters(self) -> list[Indices]:
        """Return sets of coefficients that lie close together."""
        return [np.arange(len(self.kind.variances))]

    def set_mean(self, coefficients: Floats) -> None:
        self._mean = coefficients

    def mean(self, rows: Rows) -> Floats:
        return self.kind.features(rows) @ self._mean

    def reach(self, rows: Rows) -> Reach:
        return Reach(self.kind.features(rows))

    def own_errors(self, rows: Rows, include_noise: bool, runner: Runner) -> list[Part]:
        """Return the errors whose variances `reach` gives."""
        return []

    def slopes(self, rows: Rows, tangents: Tangents) -> tuple[Floats, Floats]:
        """Return the mean's slopes and those errors' variances, with shape (rows, directions)."""
        column = self.kind.axis.column
        step = _STEP * self.kind.period * np.eye(rows.points.shape[1])[column]
        ahead, behind = rows.points + step, rows.points - step
        change = self.mean(rows._replace(points=ahead)) - self.mean(rows._replace(points=behind))
        slopes = (change / (ahead - behind)[:, column])[:, None] * tangents.points[..., column]
        return slopes, np.zeros(slopes.shape)


class LevelBlock:
    """The levels that the training rows show, in random order. Its methods are `CycleBlock`'s."""

    def __init__(self, levels: Levels, rows: Rows, is_exact: bool = False) -> None:
        self.kind = levels
        keys = levels.keys(rows)
        members = np.flatnonzero(keys[:, 0] >= 0) if levels.tracks else np.arange(len(keys))
        labels = shuffled_sites(keys[members], np.random.default_rng(0))
        self.points = keys[members[first_rows(labels)]]
        shape = (len(keys), len(self.points))
        self.columns = sparse.csr_array((levels.factors(rows)[members], (members, labels)), shape)
        self.is_exact = is_exact or len(self.points) <= _N_NEARBY
        self.cost = 1e5

    def under(self, kernel: Kernel) -> "LevelBlock":
        """Return the same levels with another prior. This one must not have used its own."""
        other = copy(self)
        other.kind = self.kind._replace(kernel=kernel)
        return other

    @cached_property
    def _prior(self) -> Precision:
        covariance = covariance_of_kernel(self.kind.kernel, self.points)
        is_dense = len(self.points) <= MAX_DENSE
        return precision_of(covariance, self.points, covariance.noise(self.points), is_dense)

    @cached_property
    def _nearby(self) -> Precision:
        if self.is_exact and isinstance(self._prior, DensePrecision):
            return self._prior
        solver = self._prior.solver
        return precision_of(solver.covariance, self.points, solver.noise, False, _N_NEARBY)

    def prior_root(self) -> Floats:
        assert isinstance(self._prior, DensePrecision)
        return self._prior.solver.factor

    def prior_whitening(self, runner: Runner) -> Matrix:
        solver = self._prior.solver
        nearby = precision_of(solver.covariance, self.points, solver.noise, False)
        return whitening(nearby, runner).columns

    def clusters(self) -> list[Indices]:
        return KDTree((self.points - self.points[0]) / self._matcher[1], _CLUSTER_SIZE).leaves()

    def set_mean(self, coefficients: Floats) -> None:
        prior = self._prior.solver
        system = (prior.covariance, self.points, coefficients[:, None], prior.noise)
        self._solver: Solver
        if isinstance(prior, DenseKriging):
            self._solver = DenseKriging(*system, earlier=prior)
        else:
            self._solver = NeighborKriging(*system, _N_NEARBY, prior.search)

    @cached_property
    def _matcher(self) -> tuple[KDTree, Floats]:
        """A tree of the levels, and the unit of each column in which a match lies within 1."""
        scales = column_scales(self.points, np.inf)
        places = (self.points - self.points[0]) / scales
        others = KDTree(places).query(places[:1000], 2)[:, 1]
        spacing = np.median(np.linalg.norm(places[others] - places[:1000], axis=1))
        units = scales * _SAME_LEVEL * (spacing or 1.0)
        return KDTree((self.points - self.points[0]) / units), units

    def _match(self, rows: Rows) -> tuple[Floats, Indices, Indices]:
        """Return the rows' distinct keys, each row's place there, and each key's level or -1."""
        keys = self.kind.keys(rows)
        places = label_rows(keys)
        keys = keys[first_rows(places)]
        tree, units = self._matcher
        nearest = tree.query(np.clip((keys - self.points[0]) / units, -1e100, 1e100), 1)[:, 0]
        is_seen = (np.abs(keys - self.points[nearest]) <= units).all(axis=1)
        return keys, places, np.where(is_seen, nearest, -1)

    def _values(self, rows: Rows) -> Floats:
        keys, places, seen = self._match(rows)
        values = np.where(seen < 0, 0, self._solver.values[seen, 0])
        unseen = np.flatnonzero(seen < 0)
        for part in batches(len(unseen), self._solver.cost):
            values[unseen[part]] = self._solver.predict(keys[unseen[part]], False)[0][:, 0]
        return values[places]

    def mean(self, rows: Rows) -> Floats:
        return self.kind.factors(rows) * self._values(rows)

    def _weights(self, keys: Floats, seen: Indices) -> tuple[sparse.csr_array, Floats]:
        """Return each key's weights on the levels, and the variance that its kernel leaves."""
        known = np.flatnonzero(seen >= 0)
        unseen = np.flatnonzero(seen < 0)
        parts = [sparse.eye_array(len(self.points), format="csr")[seen[known]]]
        variances = np.zeros(len(keys))
        for part in batches(len(unseen), self._nearby.cost):
            weights, variances[unseen[part]] = self._nearby.weights(keys[unseen[part]])
            parts.append(sparse.csr_array(weights))
        return sparse.vstack(parts, "csr")[np.argsort(np.append(known, unseen))], variances

    @property
    def _nugget(self) -> float:
        return float(self._prior.solver.noise[0])

    def reach(self, rows: Rows) -> Reach:
        keys, places, seen = self._match(rows)
        weights, variances = self._weights(keys, seen)
        factors = self.kind.factors(rows)
        columns = sparse.diags_array(factors) @ weights[places]
        own = factors**2 * (variances + (seen < 0) * self._nugget)[places]
        # A track's offset is an error of its measurements, and no part of the map between tracks.
        return Reach(columns, noise=own) if self.kind.tracks else Reach(columns, own)

    def own_errors(self, rows: Rows, include_noise: bool, runner: Runner) -> list[Part]:
        keys, places, seen = self._match(rows)
        new = np.flatnonzero(seen[places] < 0)
        if not len(new):
            return []
        factors = self.kind.factors(rows)[new, None]
        nugget = np.sqrt(self._nugget) * factors
        if self.kind.tracks:
            return [OnRows(new, Independent(include_noise * nugget))]
        std = np.sqrt(self._weights(keys, seen)[1])[places[new], None] * factors
        correlation = self._solver.error_correlation(keys[places[new]], runner)
        parts = [Correlated(std, correlation), Correlated(nugget, SameWithinSites(places[new]))]
        return [OnRows(new, part) for part in parts]

    def slopes(self, rows: Rows, tangents: Tangents) -> tuple[Floats, Floats]:
        if self.kind.tracks:
            return np.zeros(tangents.points.shape[:2]), np.zeros(tangents.points.shape[:2])
        solver = self._solver
        keys = self.kind.keys(rows)
        directions = tangents.points[..., self.kind.columns]
        if isinstance(solver, DenseKriging):
            kriged = dense_slopes(solver, keys, directions)
        else:
            assert isinstance(solver, NeighborKriging)
            plan = Plan.one_each(solver.neighbors(keys))
            kriged = planned_slopes(solver, keys, directions, plan, np.zeros(directions.shape[:2]))
        factors = self.kind.factors(rows)[:, None]
        slopes = factors * kriged.slopes[..., 0]
        variances = (factors**2 + 1e-300) * kriged.variances[..., 0]
        if axis := self.kind.slope:
            is_free = (axis(rows) == axis.offsets(rows))[:, None]
            moves = is_free * np.concatenate(tangents, axis=2)[..., axis.column] / axis.scale
            keys, places, seen = self._match(rows)
            own = (self._weights(keys, seen)[1] + (seen < 0) * self._nugget)[places]
            slopes += moves * self._values(rows)[:, None]
            variances += moves**2 * own[:, None]
        return slopes, variances


Block = CycleBlock | LevelBlock
