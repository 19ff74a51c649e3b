"""Cosines and sines on a grid of frequencies, and sums over them that are linear in their number.

The product of two waves is a pair of waves, at the sum and the difference of their frequencies. So
all products are read from one table, over a grid twice as wide. And a wave is a product over the
columns, so that table is one matrix product.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches

Complexes = NDArray[np.complex128]
# A batch's powers take about a megabyte, and so stay in the cache.
_POWERS_AT_ONCE = 2**16


def _powers(base: Complexes, count: int) -> Complexes:
    """Return the powers from 0 on, with shape (count, rows)."""
    out = np.empty((count, len(base)), dtype=np.complex128)
    out[0] = 1
    done = 1
    while done < count:
        step = min(done, count - done)
        np.multiply(out[:step], out[done - 1] * base, out=out[done : done + step])
        done += step
    return out


@dataclass(frozen=True)
class Table:
    """The frequencies up to `limits` in each column, flattened. It keeps one of each pair +-z.

    A frequency's number is linear in z, and its opposite has the opposite number.
    """

    limits: Indices

    @cached_property
    def strides(self) -> Indices:
        return np.append(np.cumprod(2 * self.limits[:0:-1] + 1)[::-1], 1).astype(np.intp)

    @property
    def size(self) -> int:
        return int(self.limits @ self.strides) + 1

    @property
    def _shape(self) -> tuple[int, int]:
        """How many waves the two factors have."""
        if len(self.limits) == 1:
            return (math.isqrt(self.size) + 1,) * 2
        width = int(2 * self.limits[-1] + 1)
        return int((self.limits[0] + 1) * self.strides[0]) // width, width

    @property
    def _kept(self) -> slice:
        first = int(self.strides[0]) // 2
        return slice(first, first + self.size)

    def _factors(self, phases: Floats) -> tuple[Complexes, Complexes]:
        """Return two sets of waves at each row, whose products are the table's."""
        first, *others = np.exp(2j * np.pi * phases.T)
        if not others:
            fine = _powers(first, self._shape[1])
            return _powers(fine[-1] * first, self._shape[0]), fine
        factors = [_powers(first, self.limits[0] + 1)]
        for base, limit in zip(others, self.limits[1:], strict=True):
            positive = _powers(base, limit + 1)
            factors.append(np.concatenate([positive[:0:-1].conj(), positive]))
        left = factors[0]
        for middle in factors[1:-1]:
            left = (left[:, None] * middle).reshape(-1, len(phases))
        return left, factors[-1]

    def _batches(self, n_rows: int) -> list[slice]:
        return batches(n_rows, 1, max(_POWERS_AT_ONCE // sum(self._shape), 64))

    def sums(self, phases: Floats, weights: Floats) -> Complexes:
        """Return each wave's sum over the rows, times each column of weights."""
        total = np.zeros((weights.shape[1], *self._shape), dtype=np.complex128)
        for part in self._batches(len(phases)):
            left, right = self._factors(phases[part])
            for out, column in zip(total, weights[part].T, strict=True):
                out += (left * column) @ right.T
        return total.reshape(len(total), -1)[:, self._kept]

    def evaluate(self, phases: Floats, coefficients: Complexes) -> Floats:
        """Return the real part of a sum of waves, with a column for each row of coefficients."""
        padded = np.zeros((len(coefficients), *self._shape), dtype=np.complex128)
        padded.reshape(len(padded), -1)[:, self._kept] = coefficients
        out = np.empty((len(phases), len(padded)))
        for part in self._batches(len(phases)):
            left, right = self._factors(phases[part])
            out[part] = np.einsum("kij,ij->jk", padded @ right, left).real
        return out


class Waves(NamedTuple):
    """The features: a cosine at each frequency, then a sine at each but the first, which is zero.

    `cycles` counts each frequency's cycles in the `periods` of some `columns` of the points.
    """

    columns: Indices
    center: Floats
    periods: Floats
    cycles: Indices

    @property
    def size(self) -> int:
        return 2 * len(self.cycles) - 1

    @property
    def table(self) -> Table:
        return Table(np.abs(self.cycles).max(axis=0))

    @property
    def wide_table(self) -> Table:
        """The table of the features' products."""
        return Table(2 * self.table.limits)

    def phases(self, points: Floats) -> Floats:
        return (points[:, self.columns] - self.center) / self.periods

    def per_feature(self, values: Floats) -> Floats:
        """Repeat a value for each frequency, for its cosine and its sine."""
        return np.append(values, values[1:])

    def __call__(self, points: Floats) -> Floats:
        """Return the features, with shape (rows, features)."""
        angles = 2 * np.pi * self.phases(points) @ self.cycles.T
        return np.hstack([np.cos(angles), np.sin(angles[:, 1:])])

    def _sums_and_differences(self) -> tuple[Indices, Indices]:
        """Return the places of each pair's, in the wide table with its opposites before it."""
        table = self.wide_table
        numbers = self.cycles @ table.strides
        shifted = (numbers + table.size - 1)[:, None]
        return shifted + numbers, shifted - numbers

    def moments(self, sums: Complexes) -> Floats:
        """Turn sums over `table` into those of the features."""
        own = sums[:, self.cycles @ self.table.strides]
        return np.hstack([own.real, own.imag[:, 1:]])

    def products(self, wide_sums: Complexes) -> Floats:
        """Turn sums over `wide_table` into those of the features' products."""
        mirrored = np.append(wide_sums[:0:-1].conj(), wide_sums) / 2
        plus, minus = (mirrored[places] for places in self._sums_and_differences())
        mixed = (plus.imag + minus.imag)[1:]
        sines = (minus.real - plus.real)[1:, 1:]
        return np.block([[minus.real + plus.real, mixed.T], [mixed, sines]])

    def linear_form(self, weights: Floats) -> Complexes:
        """Return the coefficients in `table` of the features times each column of weights."""
        table = self.table
        count = len(self.cycles)
        numbers = self.cycles @ table.strides
        out = np.zeros((weights.shape[1], table.size), dtype=np.complex128)
        out.real[:, numbers] = weights[:count].T
        out.imag[:, numbers[1:]] = -weights[count:].T
        return out

    def quadratic_form(self, matrix: Floats) -> Complexes:
        """Return the coefficients in `wide_table` of ``features @ matrix @ features``."""
        count = len(self.cycles)
        size = self.wide_table.size
        cosines = matrix[:count, :count]
        sines = np.pad(matrix[count:, count:], ((1, 0), (1, 0)))
        mixed = np.pad(matrix[count:, :count], ((1, 0), (0, 0)))
        mirrored = np.zeros(2 * size - 1, dtype=np.complex128)
        for places, sign in zip(self._sums_and_differences(), (-1, 1), strict=True):
            even = (cosines + sign * sines) / 2
            mirrored.real += np.bincount(places.ravel(), even.ravel(), len(mirrored))
            mirrored.imag -= np.bincount(places.ravel(), mixed.ravel(), len(mirrored))
        folded = mirrored[size - 1 :]
        folded[1:] += mirrored[: size - 1][::-1].conj()
        return folded[None]
