"""The coefficients of a linear mean by generalised least squares: one solve over whitened rows."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._utils.linalg import reduce_rows
from sklgp._utils.parallel import Runner, batches

from .solver import Solver

# Terms count as collinear where their condition number passes the inverse of this. Its square,
# which the coefficients' covariance has, still leaves two digits.
COLLINEAR = 1e-7
# Opposite effects of collinear terms cancel in the data, so each may be this many times their std.
_OPEN_EFFECT = 10
_LEAST_LEFT = 1e-9


class Trend(NamedTuple):
    """Coefficients of shape (terms, targets). A target's have the covariance ``root @ root.T``."""

    coefficients: Floats
    root: Floats

    @classmethod
    def none(cls, n_targets: int) -> "Trend":
        return cls(np.empty((0, n_targets)), np.empty((0, 0)))


def in_chunks(rows: Floats) -> Iterator[Floats]:
    """Yield the rows in pieces that `reduce_rows` takes without holding off Ctrl-C."""
    n_columns = rows.shape[1]
    # A piece with fewer rows than columns would cost as much as a square one.
    for part in batches(len(rows), n_columns * min(n_columns, 200)):
        yield rows[part]


def least_squares(whitened: Iterable[Floats], n_targets: int, open_std: float = 0.0) -> Trend:
    """Regress the first `n_targets` columns on the rest, over chunks of rows of unit noise.

    Collinear terms share their effect. Any contrast that they leave open gets the std `open_std`.
    """
    reduced = reduce_rows(np.roll(chunk, -n_targets, axis=1) for chunk in whitened)
    terms = reduced[:, :-n_targets]
    targets = reduced[:, -n_targets:]
    norms = np.linalg.norm(terms, axis=0)
    norms[norms == 0] = 1
    left, singular, right = np.linalg.svd(terms / norms, full_matrices=False)
    kept = singular > COLLINEAR * singular[0]
    root = right[kept].T / singular[kept] / norms[:, None]
    coefficients = root @ (left[:, kept].T @ targets)
    if open_std and not kept.all():
        contrasts = np.linalg.qr(right[~kept].T / norms[:, None]).Q
        root = np.hstack([root, open_std * contrasts])
    return Trend(coefficients, root)


def residual_trend(rows: Sites) -> tuple[Floats, float]:
    """Return one target's least squares coefficients, and the size of what they leave.

    Of an exact trend a billionth is taken to be left, or a model would fit its rounding errors.
    """
    coefficients = np.empty(0)
    if rows.terms.size:
        weights = 1 / np.sqrt(rows.targets.var() + rows.known_noise + 1e-300)
        scaled = rows.values * (weights / weights.max())[:, None]
        coefficients = least_squares(in_chunks(scaled), 1).coefficients[:, 0]
    left = np.hypot.reduce(np.abs(rows.targets[:, 0] - rows.terms @ coefficients))
    whole = np.hypot.reduce(np.abs(rows.targets[:, 0]))
    return coefficients, float(max(left, _LEAST_LEFT * whole) / np.sqrt(len(rows))) or 1.0


def replicate_contrasts(covariance: Covariance, sites: Sites) -> Iterator[Floats]:
    """Yield the whitened rows that the differences within sites add to those of their means."""
    if sites.replicates:
        floor = noise_floor(covariance.variance(sites.points))
        yield from in_chunks(sites.contrasts(covariance.noise(sites.points), floor))


def fit_trend(solver: Solver, sites: Sites, runner: Runner, intercept_std: float = np.inf) -> Trend:
    """Fit the trend of sites whose targets and terms are the solver's values."""
    if not sites.terms.size:
        return Trend.none(sites.n_targets)
    prior = np.eye(1, sites.n_targets + sites.terms.shape[1], sites.n_targets) / intercept_std
    contrasts = replicate_contrasts(solver.covariance, sites)
    whitened = chain(solver.whitened(runner), contrasts, [prior])
    return least_squares(whitened, sites.n_targets, _OPEN_EFFECT * sites.targets.std())
