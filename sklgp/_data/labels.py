"""Which rows are the same: in all their values, or in their site.

Rows at one site are replicates. Every model takes that definition from `label_sites`.
"""

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats, Indices

from .inputs import is_numeric_table


def _levels(column: Floats, merge_near: bool) -> Indices:
    """Return each value's rank among the column's distinct ones."""
    distinct, levels = np.unique(column, return_inverse=True)
    if merge_near and len(distinct) > 1:
        gaps = np.diff(distinct)
        # Negligible beside both the column's range and its own usual spacing.
        tolerance = min(1e-7 * gaps.sum(), 1e-5 * np.quantile(gaps, 0.9))
        return np.append(0, np.cumsum(gaps > tolerance))[levels]
    return levels


def label_pairs(major: Indices, minor: Indices) -> Indices:
    """Label the distinct pairs of two labels, in sorted order."""
    return np.unique(major * (minor.max() + 1) + minor, return_inverse=True)[1]


def label_rows(table: Floats, merge_near: bool = False) -> Indices:
    """Label the distinct rows in sorted order, so that the rows' own order does not matter.

    With `merge_near`, values that differ by little more than rounding count as equal.
    """
    labels = np.zeros(len(table), dtype=np.intp)
    for column in table.T:
        if labels.max() == len(table) - 1:
            break
        levels = _levels(column, merge_near)
        labels = label_pairs(labels, levels) if labels.any() else levels
    return labels


def label_sites(points: Floats) -> Indices:
    """Label the distinct points. Objects that are not vectors all count as distinct."""
    if not is_numeric_table(points):
        return np.arange(len(points))
    return label_rows(points, merge_near=True)


def shuffled_sites(points: Floats, rng: np.random.Generator) -> Indices:
    """Label the distinct points in random order."""
    labels = label_sites(points)
    return rng.permutation(labels.max() + 1)[labels]


def random_order(table: Floats, rng: np.random.Generator) -> Indices:
    """Return a shuffle of the rows, whose result is the same whatever order they came in."""
    return np.argsort(label_rows(table), kind="stable")[rng.permutation(len(table))]


def label_new_sites(points: Floats, labels: Indices, new: Floats) -> tuple[Indices, Indices]:
    """Label new points like those that they equal, or else after all the others.

    Also return some of the old rows, among which are all that a new one equals.
    """
    n_sites = labels.max() + 1
    if not is_numeric_table(points):
        return n_sites + np.arange(len(new)), np.empty(0, dtype=np.intp)
    twins = np.flatnonzero(np.isin(points[:, 0], new[:, 0]))
    kinds = label_rows(np.vstack([points[twins], new]))
    first = first_rows(kinds)[kinds[len(twins) :]]
    numbers = np.append(labels[twins], np.zeros(len(new), dtype=np.intp))
    founders = np.unique(first[first >= len(twins)])
    numbers[founders] = n_sites + np.arange(len(founders))
    return numbers[first], twins


def first_rows(labels: Indices) -> Indices:
    """Return the first row that has each label."""
    rows = np.empty(labels.max() + 1, dtype=np.intp)
    rows[labels[::-1]] = np.arange(len(labels) - 1, -1, -1)
    return rows


def joined_ranges(starts: Indices, sizes: Indices) -> Indices:
    """Return the numbers in some ranges, one range after another."""
    shifts = np.repeat(starts - sizes.cumsum() + sizes, sizes)
    return shifts + np.arange(len(shifts))


def rows_by_label(labels: Indices) -> list[Indices]:
    """Return the rows that have each of the labels in use, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def whole_groups(labels: Indices, n_rows: int) -> list[Indices]:
    """Split the rows into lots of about `n_rows`, but never those that share a label."""
    counts = np.bincount(labels)
    return rows_by_label((np.cumsum(counts) - counts)[labels] // n_rows)


def sums_by_label(labels: Indices, table: Floats, weights: Floats | None = None) -> Floats:
    """Return the sum of the rows that have each label, up to the largest."""
    weights = np.ones(len(labels)) if weights is None else weights
    return sparse.csc_array((weights, labels, np.arange(len(labels) + 1))) @ table
