"""The variances of the wavelet coefficients: a decay with the level, times a field over space."""

from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats

from .basis import Basis

# Theta holds the coarsest level's log variance, its change per level, what is added for scaling
# functions and for each further wavelet factor, and then the field. The first four have these
# modes and precisions, which leave them free by 3 or more either way.
_TYPICAL = np.array([-1.5, -1.2, 0.0, 0.0])
_PRECISIONS = np.array([0.05, 0.1, 0.1, 0.1])
N_GLOBAL = len(_TYPICAL)
# Of a feature's variance, for targets of unit size. They only keep the arithmetic sound.
_LOG_LIMITS = (-50.0, 8.0)
# Where a feature reads the field, in its own cells from its centre.
_PROBES = np.linspace(-1, 1, 9)
_PROBE_WEIGHTS = np.exp(-2 * _PROBES**2) / np.exp(-2 * _PROBES**2).sum()
# A reader with more entries is sparse: on a long axis each feature reads only a few of the nodes.
_MOST_DENSE = 50000
# Added to the curvature, so that directions which the data hardly inform get short steps too.
_DAMPING = 0.1

# The weights with which the features' positions along an axis average the field's nodes.
Reader: TypeAlias = Floats | sparse.csr_array


def typical_theta(lattice: Lattice) -> Floats:
    """Return the prior's mode, for targets of unit size."""
    theta = np.append(_TYPICAL, np.zeros(lattice.size))
    # The variance is shared among the columns.
    theta[0] -= np.log(len(lattice.columns))
    return theta


def term_amplitudes(theta: Floats, n_terms: int) -> Floats:
    """Return the typical amplitude of each term of a sum over columns, up to a common factor."""
    log_variances = theta[N_GLOBAL:].reshape(n_terms, -1)
    return np.exp(log_variances.mean(axis=1) / 2)


def _along_axes(tensor: Floats, matrices: list[Reader]) -> Floats:
    """Multiply each axis after the first by its matrix."""
    for matrix in matrices:
        moved = np.moveaxis(tensor, 1, -1)
        tensor = (moved.reshape(-1, moved.shape[-1]) @ matrix).reshape(*moved.shape[:-1], -1)
    return tensor


class Prior:
    """The map from theta to every feature's variance, and theta's normal prior."""

    def __init__(self, basis: Basis, lattice: Lattice) -> None:
        self.basis = basis
        self.lattice = lattice
        self.mode = typical_theta(lattice)
        self.precision = linalg.block_diag(np.diag(_PRECISIONS), lattice.precision())
        self._readers = [
            [self._reader(level, axis) for axis in range(len(basis.extents))]
            for level in range(basis.n_levels)
        ]
        # Odd positions are wavelets, so this counts the wavelets among each feature's factors.
        n_wavelets = np.concatenate(
            [
                np.tile((np.indices(shape) % 2).sum(axis=0).ravel(), basis.n_terms)
                for shape in basis.shapes
            ]
        )
        levels = np.repeat(np.arange(basis.n_levels), np.diff(basis.offsets))
        self._design = np.array(
            [np.ones(basis.size), levels, n_wavelets == 0, np.maximum(n_wavelets - 1, 0)]
        )
        # Scaling functions belong to the coarsest level alone.
        self._exists = (n_wavelets > 0) | (levels == 0)

    def _reader(self, level: int, axis: int) -> Reader:
        """Return the weights with which each position averages the nodes along an axis."""
        line = Lattice(np.zeros(1), self.basis.extents[[axis]], (self.lattice.shape[axis],))
        probes = self.basis.centers(level, axis)[:, None] + self.basis.steps[level] * _PROBES
        averages = sparse.csr_array(
            (
                np.tile(_PROBE_WEIGHTS, len(probes)),
                np.arange(probes.size),
                np.arange(len(probes) + 1) * len(_PROBES),
            )
        )
        reader = averages @ line.matrix(probes.reshape(-1, 1))
        return reader.toarray() if len(probes) * line.size <= _MOST_DENSE else reader

    def variances(self, theta: Floats) -> Floats:
        """Return each feature's variance."""
        field = theta[N_GLOBAL:].reshape(-1, *self.lattice.shape)
        logs = np.concatenate(
            [_along_axes(field, [one.T for one in readers]).ravel() for readers in self._readers]
        )
        logs += theta[:N_GLOBAL] @ self._design
        return np.exp(np.clip(logs, *_LOG_LIMITS, out=logs), out=logs) * self._exists

    def _to_nodes(self, values: Floats) -> Floats:
        """Share out a value for each feature among the nodes that it reads."""
        by_level = np.split(values, self.basis.offsets[1:-1])
        total = np.zeros(self.lattice.size)
        for part, shape, readers in zip(by_level, self.basis.shapes, self._readers, strict=True):
            total += _along_axes(part.reshape(-1, *shape), readers).ravel()
        return total

    def pull_back(self, variances: Floats, slopes: Floats) -> Floats:
        """Turn a gradient in the log variances into one in theta."""
        low, high = np.exp(_LOG_LIMITS)
        slopes = slopes * ((variances > low) & (variances < high))
        return np.append(self._design @ slopes, self._to_nodes(slopes))

    def curvature(self, information: Floats) -> Floats:
        """Guess a loss's Hessian in theta, from that in each log variance.

        A feature counts as if it sat on its nodes in turn, which errs toward short steps.
        """
        weighted = self._design * information
        mixed = np.array([self._to_nodes(row) for row in weighted])
        hessian = np.block([[weighted @ self._design.T, mixed], [mixed.T, np.diag(mixed[0])]])
        return hessian + _DAMPING * np.eye(len(hessian))
