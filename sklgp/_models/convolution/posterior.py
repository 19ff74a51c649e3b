"""Predictions from the kept trees. Under each, the weights are jointly normal.

Single rows need only the covariances of knots whose bumps meet, and those are averaged over the
draws once. Knots beyond the box keep the prior of the nearest one inside.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklgp._core.frontal import QuadraticForms
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._estimator.reporting import Estimates
from sklgp._mcmc.trees.rules import Routes
from sklgp._predictive.feature_errors import FeatureErrors, UnitCoefficients
from sklgp._predictive.joint import Independent, JointMixture, JointSum, Part
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.features import NOISE_FLOOR
from sklgp._solvers.frontal import FrontalFactor
from sklgp._utils.parallel import Runner

from .knots import Knots
from .layout import KnotDraw, Layout
from .products import sparse_rows

# The multiply-adds that one bump at one query is worth. It bounds a batch's memory too.
_BUMP_COST = 500


class Design(NamedTuple):
    """Some rows' bumps and then terms, with the number of the variable that each belongs to.

    A bump beyond the box has the nearest knot's number, and is not `is_inside`. Its `addresses`
    tell it from the others with that number's level.
    """

    variables: Indices
    values: Floats
    is_inside: np.ndarray
    addresses: Indices


@dataclass(frozen=True)
class KnotPosterior:
    """`variances` and `means` have a row for each variable and a column for each draw.

    `covariance` is the mean over the draws, where it is needed, as an upper triangle.
    """

    layout: Layout
    knots: Knots
    products: sparse.csr_array
    scales: Floats
    variances: Floats
    means: Floats
    covariance: sparse.csr_array

    @classmethod
    def condition(
        cls, layout: Layout, knots: Knots, products: sparse.csr_array, draws: list[KnotDraw]
    ) -> "KnotPosterior":
        leaves = Routes.of([draw.rules for draw in draws]).labels(knots.nodes.T.astype(float, "C"))
        variances = np.column_stack(
            [
                np.append(draw.variances[own, knots.knot_levels], 1 / layout.term_precisions)
                for draw, own in zip(draws, leaves, strict=True)
            ]
        )
        covariance = products * 0.0
        means = np.empty(variances.shape)
        for number, draw in enumerate(draws):
            factor = _factor(products, variances[:, number])
            means[:, number] = factor.mean()
            factor.add_covariance(covariance, draw.scale / len(draws))
        covariance.eliminate_zeros()
        scales = np.array([draw.scale for draw in draws])
        return cls(layout, knots, products, scales, variances, means, covariance)

    @property
    def _levels(self) -> Indices:
        """The levels that any draw uses."""
        return np.unique(self.knots.knot_levels[self.variances[: len(self.knots)].any(axis=1)])

    @property
    def cost(self) -> float:
        n_bumps = (self.knots.degree + 1) ** len(self.knots.sides) * len(self._levels)
        return _BUMP_COST * (n_bumps + len(self.layout.basis.terms) + 10)

    def _design(self, places: Floats, terms: Floats, with_addresses: bool = False) -> Design:
        knots = self.knots
        numbers = np.tile(len(knots) + np.arange(terms.shape[1]), (len(terms), 1))
        parts = []
        for level in self._levels:
            indices, bumps = knots.bumps(places, level)
            flat, is_inside = knots.flat(indices, level)
            addresses = knots.addresses(indices) if with_addresses else flat[:, :0]
            parts.append((knots.numbers[level][flat], bumps, is_inside, addresses))
        parts.append((numbers, terms, numbers >= 0, numbers if with_addresses else numbers[:, :0]))
        return Design(*(np.ascontiguousarray(np.hstack(one)) for one in zip(*parts, strict=True)))

    def _inside(self, design: Design) -> sparse.csr_array:
        return sparse_rows(design.variables, design.values * design.is_inside, len(self.means))

    def moments(self, rows: Rows, with_spread: bool = True) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the mean of the draws' variances, and the variance of their means."""
        layout = self.layout
        places = layout.frame(rows.points)
        # Rows of one cell have the same knots, and share the gathering of their covariances.
        order = np.lexsort(np.floor(places.T * 2.0 ** self._levels.max(initial=0)))
        terms = layout.terms(rows)
        design = self._design(places[order], terms[order])
        found = np.zeros((3, len(order)))
        means = self._inside(design) @ self.means
        found[0, order] = layout.unit * means.mean(axis=1)
        if with_spread:
            inside = np.where(design.is_inside, design.variables, -1)
            within = np.maximum(QuadraticForms(self.covariance).of(inside, design.values), 0)
            if not design.is_inside.all():
                prior = (self.variances @ self.scales / len(self.scales))[design.variables]
                within += (prior * design.values**2 * ~design.is_inside).sum(axis=1)
            found[1:, order] = layout.unit**2 * np.array([within, means.var(axis=1)])
        return found[0] + terms @ layout.coefficients, found[1], found[2]

    @property
    def noises(self) -> Floats:
        """Each draw's noise variance of a new row."""
        return self.layout.unit**2 * self.layout.noise * self.scales

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        """Return normal distributions, with the mean and the variance of the draws' mixture."""
        mean, within, between = self.moments(rows, with_spread)
        std = np.sqrt(within + between + include_noise * self.noises.mean())
        return Marginals(mean[None, :, None], std[None, :, None])

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointMixture:
        layout = self.layout
        terms = layout.terms(rows)
        design = self._design(layout.frame(rows.points), terms, with_addresses=True)
        inside = layout.unit * self._inside(design)
        means = inside @ self.means + (terms @ layout.coefficients)[:, None]
        owners, entries = np.nonzero(~design.is_inside)
        nearest = design.variables[owners, entries]
        beyond = np.column_stack([nearest, design.addresses[owners, entries]])
        others, columns = np.unique(beyond, axis=0, return_inverse=True)
        bumps = layout.unit * design.values[owners, entries]

        def under(draw: int) -> JointSum:
            size = np.sqrt(self.scales[draw])
            factor = _factor(self.products, self.variances[:, draw])
            parts: list[Part] = [FeatureErrors(size * inside, factor)]
            if len(others):
                values = size * bumps * np.sqrt(self.variances[nearest, draw])
                shape = (len(terms), len(others))
                outside = sparse.csr_array((values, (owners, columns.ravel())), shape)
                parts.append(FeatureErrors(outside, UnitCoefficients(len(others))))
            if include_noise:
                parts.append(Independent(np.full((len(terms), 1), np.sqrt(self.noises[draw]))))
            return JointSum(means[:, [draw]], parts)

        return JointMixture((len(terms), 1), np.full(len(self.scales), 1 / len(self.scales)), under)

    def estimates(self, n_covariates: int) -> Estimates:
        layout = self.layout
        to_raw = layout.basis.to_raw_covariates(n_covariates)
        own = slice(len(self.knots), len(self.means))
        upper = self.covariance[own, own].toarray()
        within = np.einsum("ij,jk,ik->i", to_raw, upper + np.triu(upper, 1).T, to_raw)
        slopes = to_raw @ (layout.coefficients[:, None] + layout.unit * self.means[own])
        std = np.sqrt(layout.unit**2 * np.maximum(within, 0) + slopes.var(axis=1))
        floor = np.array([NOISE_FLOOR * layout.unit**2])
        return Estimates(
            self.noises.mean(keepdims=True), floor, slopes.mean(axis=1)[None], std[None]
        )


def _factor(products: sparse.csr_array, variances: Floats) -> FrontalFactor:
    with np.errstate(divide="ignore"):
        return FrontalFactor.of(products, 1 / variances)
