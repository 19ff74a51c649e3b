"""The ways to group the rows: by columns whose values recur, or by track."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.views import term_shares
from sklgp._data.columns import SPHERE_DIMS, indicator_groups, varying_columns
from sklgp._data.labels import first_rows, label_pairs, label_rows
from sklgp._data.scales import column_scales
from sklgp._data.tracks import Tracks, seem_lined
from sklgp._data.training import TrainingData
from sklgp._solvers.effects.kinds import Levels

from .priors import independent_levels

# Fewer levels say nothing of how levels vary, and with fewer rows to each they pass for noise.
_LEAST_LEVELS = 5
_LEAST_ROWS_PER_LEVEL = 3
# Each level takes about 10 kB.
MAX_LEVELS = 200_000
# So many rows show whether a column's values recur: more than this share of them then do.
N_GLANCED = 20_000
_LEAST_RECURRING = 0.1
# Pairs are tried among at most so many columns that recur.
_MOST_PAIRED = 5
_MAX_TRACK_DIMS = 3
# A term acts as an effect if it differs within levels by this share of what it does between them.
_MIMICKED = 0.15
_FEW_LEVELS = 50
# So many rows for the root of the levels hold at least some hundreds of pairs that share one.
_ROWS_FOR_PAIRS = 100
# A sample takes its levels in so many clusters, to see short distances in all parts of the data.
_N_CLUSTERS = 16


class LevelGrouping(NamedTuple):
    """An effect with no prior yet, and each row's level. A row on no track has -1."""

    effect: Levels
    labels: Indices

    @property
    def n_levels(self) -> int:
        return int(self.labels.max()) + 1

    def is_mimicked_by(self, kernel: Kernel, data: TrainingData) -> bool:
        """Say whether a term of a kernel is nearly constant within the levels.

        If all are, the kernel just ignores the other columns. That is right, unless the levels are
        so few that it has taken their chance differences for a field.
        """
        rows = np.flatnonzero(data.site_labels < _ROWS_FOR_PAIRS * self.n_levels**0.5)
        rows = rows[np.lexsort((data.site_labels[rows], self.labels[rows]))]
        points = data.rows.points[rows]
        within = np.diff(points, axis=0)[np.diff(self.labels[rows]) == 0]
        if not len(within):
            return False
        across = np.diff(points[np.argsort(data.site_labels[rows], kind="stable")], axis=0)
        is_constant = term_shares(kernel, within) < _MIMICKED * term_shares(kernel, across)
        return bool(is_constant.any() and (not is_constant.all() or self.n_levels <= _FEW_LEVELS))

    def holds(self, data: TrainingData, n_levels: int) -> np.ndarray:
        """Mark the rows of about so many levels."""
        if self.n_levels <= n_levels:
            return np.ones(len(self.labels), dtype=bool)
        # The site of a level's first row is a random number.
        ranks = np.full(self.n_levels + 1, len(self.labels))
        np.minimum.at(ranks, self.labels, data.site_labels)
        centers = np.argsort(ranks[:-1], kind="stable")[:_N_CLUSTERS]
        firsts = np.flatnonzero(data.site_labels == ranks[self.labels])
        firsts = firsts[self.labels[firsts] >= 0]
        points = data.rows.points[firsts[first_rows(self.labels[firsts])]][:, self.effect.columns]
        places = (points - points[0]) / column_scales(points, 1.0)
        return np.isin(self.labels, KDTree(places).query(places[centers], n_levels // _N_CLUSTERS))


def glance(data: TrainingData, n_rows: int, among: np.ndarray | None = None) -> TrainingData:
    """Return the rows of the first sites, about so many, or of those that are marked."""
    labels = data.site_labels if among is None else data.site_labels[among]
    if len(labels) <= n_rows and among is None:
        return data
    is_kept = data.site_labels <= np.partition(labels, last := min(n_rows, len(labels)) - 1)[last]
    return data.take(np.flatnonzero(is_kept if among is None else is_kept & among))


def column_units(points: Floats, on_sphere: bool) -> list[Indices]:
    """Return the columns that vary. Those of the sphere, and of a category, stay together."""
    numbers = np.arange(points.shape[1])
    numbers[: SPHERE_DIMS * on_sphere] = 0
    for group in indicator_groups(points):
        numbers[group] = group.start
    varying = np.unique(numbers[varying_columns(points)])
    return [np.flatnonzero(numbers == number) for number in varying]


def _recurs(values: Floats) -> bool:
    ordered = np.sort(values[:, 0])
    n_distinct = 1 + np.count_nonzero(np.diff(ordered) > 1e-9 * (ordered[-1] - ordered[0]))
    is_binary = n_distinct <= 2 and values.shape[1] == 1
    return not is_binary and bool(n_distinct < (1 - _LEAST_RECURRING) * len(ordered))


def find_groupings(
    data: TrainingData, first: TrainingData, units: list[Indices]
) -> list[LevelGrouping]:
    """Return single columns and pairs, each with the others that it determines.

    `first` is a `glance` at the data.
    """
    points = data.rows.points
    recurring = [unit for unit in units if _recurs(first.rows.points[:, unit])]
    if len(units) < 2 or not recurring:
        return []
    labels = [label_rows(points[:, unit], merge_near=True) for unit in recurring]
    keys = list(labels)
    if len(labels) <= _MOST_PAIRED and len(units) > 2:
        keys += [label_pairs(*pair) for pair in combinations(labels, 2)]
    most = min(len(points) // _LEAST_ROWS_PER_LEVEL, MAX_LEVELS)
    found: dict[tuple[int, ...], LevelGrouping] = {}
    for key in keys:
        if not _LEAST_LEVELS <= key.max() + 1 <= most:
            continue
        sources = first_rows(key)[key]
        own = [
            unit
            for unit, values in zip(recurring, labels, strict=True)
            if np.array_equal(values[sources[:100]], values[:100])
            and np.array_equal(values[sources], values)
        ]
        if len(own) < len(units):
            columns = np.concatenate(own)
            found.setdefault(
                tuple(columns), LevelGrouping(Levels(columns, independent_levels(1)), key)
            )
    return list(found.values())


def find_tracks(
    data: TrainingData, first: TrainingData, units: list[Indices]
) -> list[LevelGrouping]:
    """Return the rows' tracks, if they have any."""
    columns = np.concatenate(units)
    if not 2 <= len(columns) <= _MAX_TRACK_DIMS + data.on_sphere:
        return []
    points = data.rows.points
    points = points if len(columns) == points.shape[1] else points[:, columns]
    scales = column_scales(first.rows.points[:, columns], 1.0)
    scales[: SPHERE_DIMS * data.on_sphere] = scales[:SPHERE_DIMS].max()
    if not seem_lined(points, 1 / scales, points[data.site_labels.argmin()]):
        return []
    tracks = Tracks.find(points[first_rows(data.site_labels)], 1 / scales)
    if tracks is None:
        return []
    return [
        LevelGrouping(
            Levels(columns, independent_levels(1), None, tracks), tracks.labels_of(points)
        )
    ]
