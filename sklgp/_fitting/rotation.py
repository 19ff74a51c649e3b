"""Default kernels in rotated axes, for tables whose function varies along mixtures of columns.

The axes are the principal directions of a fit's gradients: its active subspace (Constantine, 2015).
"""

from collections.abc import Callable

import numpy as np
from sklearn.gaussian_process.kernels import Kernel, Matern

from sklgp._core.covariance import NativeCovariance
from sklgp._core.patch import correlate
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.scales import column_scales
from sklgp._data.sites import Sites
from sklgp._predictive.marginals import t_log_density
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp.kernels import RotatedMatern

from .budgets import MAX_SPATIAL_DIMS
from .candidates import Candidate, Term
from .default_kernels import DefaultKernels

# A full map costs the square of the columns for every point of a design.
_MOST_COLUMNS = 64
# The sites that give the gradients, and the most that are held out to judge the axes.
_N_FITTED = 1200
_N_HELD_OUT = 600
_LEAST_SITES_PER_COLUMN = 12
_N_NEIGHBORS = 50
_MOST_ROUNDS = 4
# The held-out log score must improve by so many standard errors, and by so much for each row.
_LEAST_ERRORS = 3.0
_LEAST_GAIN = 0.02
_SCORE_DEGREES = 4


class RotatedKernels(DefaultKernels):
    """The same kernels, with a length for each of some `axes` of the scaled columns."""

    axes: Floats

    @classmethod
    def like(cls, kernels: DefaultKernels, axes: Floats) -> "RotatedKernels":
        rotated = cls.__new__(cls)
        vars(rotated).update(vars(kernels))
        rotated.axes = axes
        return rotated

    def seen(self, points: Floats) -> Floats:
        own = points[:, self.columns]
        return (own - own[0]) / self.scales @ self.axes.T * self.scales

    def _correlation(self, term: Term, all_columns: bool) -> Kernel:
        plain = super()._correlation(term, False)
        if not all_columns:
            return plain
        assert isinstance(plain, Matern)
        full = (self.scales / plain.length_scale)[:, None] * self.axes / self.scales
        triangle = np.linalg.qr(full, mode="r")
        lengths = 1 / np.abs(np.diag(triangle))
        lengths, upper = self._widen(
            lengths, np.sign(np.diag(triangle))[:, None] * triangle * lengths
        )
        shear = upper[np.triu_indices(len(lengths), 1)]
        limit = max(100.0, 10 * np.abs(shear).max())
        return RotatedMatern(lengths, shear, term.nu, plain.length_scale_bounds, (-limit, limit))


def _gradients(kernels: DefaultKernels, fitted: Candidate, sites: Sites) -> Floats:
    """Return the slopes of a fit of one term at the sites, in its own scaled axes."""
    points = kernels.seen(sites.points)
    covariance = covariance_of_kernel(kernels.kernel(fitted), points)
    assert isinstance(covariance, NativeCovariance)
    dual = DenseKriging(covariance, points, sites.targets, sites.noise(covariance.white)).dual[:, 0]
    places = (points - points[0]) * covariance.maps[0]
    sizes = (places**2).sum(axis=1)
    probes = slice(400)
    squares = np.maximum(sizes[probes, None] + sizes - 2 * places[probes] @ places.T, 0)
    pulls = correlate(covariance.families[0], covariance.shapes[0], squares, True)[1] * dual
    np.fill_diagonal(pulls, 0)
    slopes = pulls.sum(axis=1, keepdims=True) * places[probes] - pulls @ places
    return slopes * covariance.maps[0] * kernels.scales


def _held_out_scores(kernel: Kernel, sites: Sites, n_held_out: int) -> Floats:
    """Return the log densities of the last sites, given all the others, at their best scale."""
    covariance = covariance_of_kernel(kernel, sites.points)
    noise = sites.noise(covariance.noise(sites.points))
    known, hidden = slice(-n_held_out), slice(-n_held_out, None)
    system = (sites.points[known], sites.targets[known], noise[known])
    means, field = NeighborKriging(covariance, *system, _N_NEIGHBORS).predict(sites.points[hidden])
    errors = sites.targets[hidden, 0] - means[:, 0]
    std = np.sqrt(field + noise[hidden])
    std *= np.median(np.abs(errors / std)) / 0.74 + 1e-12
    return t_log_density(errors / std, _SCORE_DEGREES) - np.log(std)


def rotate(
    kernels: DefaultKernels,
    pilot: Candidate,
    sites: Sites,
    refit: Callable[[DefaultKernels, Candidate, Sites], Candidate],
) -> tuple[DefaultKernels, Candidate]:
    """Turn the axes for as long as held-out sites clearly prefer it. Return them and their fit."""
    n_columns = len(kernels.columns)
    is_table = MAX_SPATIAL_DIMS < n_columns <= _MOST_COLUMNS and kernels.n_lengths == n_columns
    if not is_table or len(sites) < _LEAST_SITES_PER_COLUMN * n_columns or sites.n_targets > 1:
        return kernels, pilot
    sites = sites.take(np.arange(min(len(sites), 5000)))
    n_held_out = min(len(sites) // 3, _N_HELD_OUT)
    known = sites.take(np.arange(len(sites) - n_held_out))
    scores = None
    for _ in range(_MOST_ROUNDS):
        gradients = _gradients(kernels, pilot, known.take(np.arange(min(len(known), _N_FITTED))))
        _, sizes, turn = np.linalg.svd(gradients, full_matrices=False)
        if not sizes[0] > 0:
            break
        axes = turn @ kernels.axes if isinstance(kernels, RotatedKernels) else turn
        rotated = RotatedKernels.like(kernels, axes)
        # A length is short where the slopes are steep, by the ratio that the steepest have now.
        steepness = np.linalg.norm(gradients, axis=0)
        lengths = pilot.terms[0].lengths[steepness.argmax()] + np.log(
            steepness.max() / (sizes + 1e-4 * sizes[0])
        )
        fitted = refit(rotated, pilot.with_term(lengths=lengths), known)
        if scores is None:
            scores = _held_out_scores(kernels.kernel(pilot, True), sites, n_held_out)
        own = _held_out_scores(rotated.kernel(fitted, True), sites, n_held_out)
        gains = own - scores
        if gains.mean() < max(_LEAST_ERRORS * gains.std() / np.sqrt(n_held_out), _LEAST_GAIN):
            break
        kernels, pilot, scores = rotated, fitted, own
    return kernels, pilot


def directions_of(metric: Floats, points: Floats) -> Floats:
    """Return a metric's axes as unit rows, shortest first. A point times one is a coordinate."""
    scales = column_scales(points[:20_000])
    varies = metric.any(axis=0) & (scales > 0)
    directions = np.zeros((varies.sum(), len(scales)))
    directions[:, varies] = np.linalg.svd(metric[:, varies] * scales[varies])[2] / scales[varies]
    largest = directions[np.arange(len(directions)), np.abs(directions * scales).argmax(axis=1)]
    return directions * (np.sign(largest) / np.linalg.norm(directions, axis=1))[:, None]
