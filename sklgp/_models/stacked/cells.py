"""The layout of spatial cells: the split, and the halo of nearby sites that each cell borrows."""

import math

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._utils.parallel import Runner, batches, stop_if_cancelled

from .blending import CellBlender
from .halo import nearest_outside

# One core site in this many searches for the halo. Nearby sites would find the same ones.
_PROBE_STEP = 16


def _lower_side(column: Floats, count: int) -> NDArray[np.bool_]:
    """Mark about `count` of the least values. Equal values stay together, unless all are equal."""
    pivot = np.partition(column, count)[count]
    cuts = [cut for cut in (column < pivot, column <= pivot) if cut.any() and not cut.all()]
    if not cuts:
        return np.arange(len(column)) < count
    return min(cuts, key=lambda cut: abs(np.count_nonzero(cut) - count))


def split(coordinates: Floats, size: int) -> Indices:
    """Label distinct points by the leaves of a kd-tree, with about `size` points in each."""
    labels = np.empty(len(coordinates), dtype=np.intp)
    n_cells = 0
    pending = [
        (np.arange(len(coordinates)), coordinates.T.copy(), math.ceil(len(coordinates) / size))
    ]
    while pending:
        stop_if_cancelled()
        rows, columns, n_leaves = pending.pop()
        if n_leaves == 1:
            labels[rows] = n_cells
            n_cells += 1
            continue
        column = columns[np.ptp(columns, axis=1).argmax()]
        left = _lower_side(column, len(rows) * (n_leaves // 2) // n_leaves)
        for side in (np.flatnonzero(~left), np.flatnonzero(left)):
            pending.append((rows[side], columns.take(side, axis=1), math.ceil(len(side) / size)))
    return labels


def _halos(
    search: MetricSearch,
    points: Floats,
    places: Floats,
    cells: Indices,
    size: int,
    cores: list[Indices],
) -> list[Indices]:
    probes = [core[::_PROBE_STEP] for core in cores]
    found = search.query(points[np.concatenate(probes)], min(len(points), size + 2 * _PROBE_STEP))
    groups = np.split(found, np.cumsum([len(one) for one in probes[:-1]], dtype=np.intp))
    halos = np.empty((len(cores), size), dtype=np.intp)
    return [
        halo[: nearest_outside(places, cells, core, group.ravel(), halo)]
        for core, group, halo in zip(cores, groups, halos, strict=True)
    ]


def find_halos(blender: CellBlender, places: Floats, size: int, runner: Runner) -> list[Indices]:
    """Return, for each cell, up to `size` of the sites nearest to it. Sites are in random order.

    `places` are the sites in the blender's metric.
    """
    search = blender.search
    cores = blender.cores
    size = min(size, len(places))
    cost = len(places) / len(cores) * (search.cost / _PROBE_STEP + 200 * size)
    common = (search, blender.points, places, blender.cells, size)
    tasks = [(*common, cores[part]) for part in batches(len(cores), cost)]
    return [halo for part in runner.stream(_halos, tasks, "Finding halos") for halo in part]
