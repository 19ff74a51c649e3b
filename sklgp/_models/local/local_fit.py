"""Priors and results of the refit at each site."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import SPHERE_DIMS
from sklgp._data.sites import Sites
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.slopes import KrigedSlopes, dense_slopes
from sklgp._solvers.solver import Solver

from .refit import Refit

# The 95% point of a Gamma(3/2, 1) distribution.
_GAMMA_95 = 3.907364
# A refit may always multiply a parameter by as much as this, and by as little as that.
_LEAST_HEADROOM = 10.0
_LEAST_MULTIPLIER = 1e-8
# The share of the variance that a refit of the noise starts from, if the kernel has none.
_STARTING_NUGGET = 1e-3
# The sites are in random order, so the first ones give their diameter.
_N_MEASURED = 1000
# With fewer neighbours the Student-t that a free scale gives has no useful variance.
_LEAST_NEIGHBORS_FOR_SCALE = 5


class Kriged(NamedTuple):
    """The means of all the value columns, and the variances of the field and of the noise.

    The variances have one column, or one per target.
    """

    mean: Floats
    field: Floats
    noise: Floats


class LocalEstimates(NamedTuple):
    """Per query: factors on the length of each column, and on each target's variance."""

    length_factors: Floats
    scales: Floats
    noise_factors: Floats = np.ones(1)


@dataclass(frozen=True)
class LocalFit:
    """What is refitted at each site, in the terms of `Refit`.

    The parameters are multipliers. `column_parameter` says which one multiplies each column's
    squared length scale, and `noise_parameter` which one the noise; -1 means none. Each has a
    Gamma prior with its entry of `rates`, and `bounds` on its log. With `free_scale` the variance
    is estimated too. `added_noise` gives a kernel without noise some to multiply.
    """

    column_parameter: Indices
    noise_parameter: int
    rates: Floats
    bounds: Floats
    free_scale: bool
    added_noise: float

    @classmethod
    def plan(
        cls,
        solver: Solver,
        what: str,
        per_column: bool,
        on_sphere: bool,
        n_neighbors: int,
        has_known_noise: bool,
    ) -> "LocalFit":
        """Set Gamma(3/2) priors with 95% of their mass below a cap.

        The cap is the data's squared diameter for twice the squared length scale, and the
        signal's variance for the noise; but never less than ten times the global fit.
        """
        covariance = solver.covariance
        sample = solver.points[:_N_MEASURED]
        columns = np.full(sample.shape[1], -1, dtype=np.intp)
        caps = []
        if what != "noise":
            columns[:] = np.arange(len(columns)) if per_column else 0
            if on_sphere:
                columns = np.maximum(columns - SPHERE_DIMS + 1, 0)
            metric = covariance.metric()
            embedded = (sample - sample[0]) @ (np.diag(metric) if metric.ndim == 1 else metric.T)
            caps += [pdist(embedded, "sqeuclidean").max(initial=0) / 2] * (columns.max() + 1)
        added_noise = 0.0
        if what != "length_scale":
            variance = covariance.variance(sample).mean()
            white = covariance.noise(sample).mean()
            added_noise = 0.0 if white > 0 else _STARTING_NUGGET * variance + 1e-300
            caps.append(variance / (white + added_noise))
        limits = np.maximum(caps, _LEAST_HEADROOM)
        return cls(
            column_parameter=columns,
            noise_parameter=-1 if what == "length_scale" else len(caps) - 1,
            rates=_GAMMA_95 / limits,
            bounds=np.log(np.column_stack([np.full(len(caps), _LEAST_MULTIPLIER), limits])),
            # A free scale would also multiply the noise that the user says is known.
            free_scale=bool(n_neighbors >= _LEAST_NEIGHBORS_FOR_SCALE and not has_known_noise),
            added_noise=float(added_noise),
        )

    def free_noise(self, solver: Solver, sites: Sites) -> Floats:
        """Return the part of each site's noise that the refit may scale."""
        return sites.shares * (solver.covariance.noise(sites.points) + self.added_noise)

    def krige(
        self,
        solver: Solver,
        sites: Sites,
        free_noise: Floats,
        queries: Floats,
        neighbors: Indices,
    ) -> tuple[Kriged, LocalEstimates]:
        """Refit on each query's neighbours, and predict it."""
        n_targets = sites.n_targets
        n_queries = len(queries)
        mean = np.empty((n_queries, solver.values.shape[1]))
        variance = np.empty(n_queries)
        squared_error = np.empty((n_queries, n_targets))
        multipliers = np.empty((n_queries, len(self.rates)))
        refit = Refit(
            solver.covariance.patch(sites.points, queries, neighbors.shape[1] + 1),
            solver.values,
            n_targets,
            sites.known_noise,
            free_noise,
            self.column_parameter,
            self.noise_parameter,
            self.rates,
            self.bounds,
            self.free_scale,
        )
        if not refit.run(neighbors, mean, variance, squared_error, multipliers):
            raise IndefiniteKernelError

        scales = np.ones_like(squared_error)
        if self.free_scale:
            scales = squared_error / np.maximum((neighbors >= 0).sum(axis=1, keepdims=True) - 2, 1)
        # Parameter -1, which means "not refitted", reads this column of ones.
        multipliers = np.column_stack([multipliers, np.ones(n_queries)])
        noise = (solver.covariance.noise(queries) + self.added_noise) * multipliers[
            :, self.noise_parameter
        ]
        return (
            Kriged(mean, variance[:, None] * scales, noise[:, None] * scales),
            LocalEstimates(
                np.sqrt(multipliers[:, self.column_parameter]),
                scales,
                multipliers[:, self.noise_parameter],
            ),
        )

    def slopes(
        self,
        solver: Solver,
        sites: Sites,
        free_noise: Floats,
        queries: Floats,
        directions: Floats,
        neighbors: Indices,
    ) -> KrigedSlopes:
        """Differentiate each query's refitted model, whose variance is left unscaled."""
        _, estimates = self.krige(solver, sites, free_noise, queries, neighbors)
        parts = []
        for place, (query, rows) in enumerate(zip(queries, neighbors, strict=True)):
            factors = estimates.length_factors[place]
            points = query + (sites.points[rows] - query) / factors
            noise = sites.known_noise[rows] + estimates.noise_factors[place] * free_noise[rows]
            dense = DenseKriging(solver.covariance, points, solver.values[rows], noise)
            parts.append(dense_slopes(dense, query[None], directions[place][None] / factors))
        return KrigedSlopes(*map(np.concatenate, zip(*parts, strict=True)))
