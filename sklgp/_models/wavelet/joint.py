"""The errors of many rows together: the wavelets' own, plus the detail's."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._data.labels import label_sites, whole_groups
from sklgp._predictive.correlation import SameWithinSites
from sklgp._predictive.covariance_sum import CovarianceSum
from sklgp._predictive.group_sums import GroupSums
from sklgp._predictive.joint import Correlated, LowRank, OnRows, Part, Total
from sklgp._predictive.sequential import PriorErrors
from sklgp._utils.parallel import Runner

from .basis import TAIL
from .detail import Detail
from .grid import GridPosterior
from .spread import Spread

# Scattered rows share few of the fine features, so these tiles are small.
_TILE_ROWS = 64
# The coefficients that are drawn at a time, which take 160 MB.
_NUMBERS_AT_ONCE = 2 * 10**7
# The rows of small groups whose features are held at a time.
_ROWS_AT_ONCE = 4096
# The range of the prior beyond the box, as a share of its longest side.
_FAR_RANGE = 0.25
# In sides of the box. Its square is still finite.
_FARTHEST = 1e40

Tiles = Iterator[tuple[Indices, Indices, Floats]]


class _GridErrors:
    """One grid's errors at some rows, each times its `scale`, without the levels beyond the finest.

    The kept coefficients have their posterior, and the dropped ones their prior.
    """

    def __init__(self, grid: GridPosterior, places: Floats, terms: Floats, scale: Floats) -> None:
        self._grid = grid
        self._places = places
        self._terms = terms
        self._scale = scale
        variances = grid.variances.copy()
        variances[grid.kept] = 0
        dropped = np.flatnonzero(variances)
        self._dropped_addresses = grid.basis.addresses(dropped)
        self._dropped_std = np.sqrt(variances[dropped])

    def _kept(self, rows: Indices | slice = slice(None)) -> Tiles:
        return self._grid.basis.blocks(
            self._places[rows], self._grid.addresses, self._terms[rows], self._scale[rows]
        )

    def _dropped(self, rows: Indices | slice = slice(None)) -> Tiles:
        no_terms = self._terms[rows, :0]
        return self._grid.basis.blocks(
            self._places[rows], self._dropped_addresses, no_terms, self._scale[rows], _TILE_ROWS
        )

    def add_covariance(self, total: Total) -> None:
        if isinstance(total, GroupSums):
            self._add_to_sums(total)
        else:
            self._add_to_matrix(total)

    def _add_to_sums(self, total: GroupSums) -> None:
        places = np.arange(len(self._dropped_std))
        shape = (len(places), len(places))
        dropped_root = sparse.csr_array((self._dropped_std, (places, places)), shape=shape)
        for rows in whole_groups(total.groups, _ROWS_AT_ONCE):
            total.on_rows(rows).add_features(self._kept(rows), self._grid.root)
            total.on_rows(rows).add_features(self._dropped(rows), dropped_root)

    def _add_to_matrix(self, total: CovarianceSum) -> None:
        root = self._grid.root
        loadings = np.empty((len(self._places), len(root)))
        for rows, active, block in self._kept():
            loadings[rows] = block.T @ root[active]
        total.add_low_rank(loadings, 1.0)

        earlier: list[tuple[Indices, Indices, Floats]] = []
        for rows, active, block in self._dropped():
            block = block * self._dropped_std[active, None]
            total.add_between(rows, rows, block.T @ block)
            position = np.full(len(self._dropped_std), -1)
            position[active] = np.arange(len(active))
            for other_rows, other_active, other_block in earlier:
                shared = position[other_active]
                is_shared = shared >= 0
                product = block[shared[is_shared]].T @ other_block[is_shared]
                total.add_between(rows, other_rows, product)
                total.add_between(other_rows, rows, product.T)
            earlier.append((rows, active, block))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        root = self._grid.root
        std = self._dropped_std
        # The last term bounds the time of a product with the root, so that Ctrl-C is heard.
        per_draw = 1 + len(std) + len(root) + root.size // 1000
        size = max(1, _NUMBERS_AT_ONCE // per_draw)
        for start in range(0, out.shape[2], size):
            columns = out[:, 0, start : start + size]
            kept = root @ rng.standard_normal((len(root), columns.shape[1]))
            dropped = std[:, None] * rng.standard_normal((len(std), columns.shape[1]))
            for tiles, coefficients in ((self._kept(), kept), (self._dropped(), dropped)):
                for rows, active, block in tiles:
                    columns[rows] += block.T @ coefficients[active]


def _unfolded(frame: Frame, points: Floats) -> Floats:
    """Return points in the box's units, with no void cut out, however far away they lie."""
    offsets = points[:, frame.columns] - [stretches.ends[0] for stretches in frame.stretches]
    limit = _FARTHEST * frame.units
    return np.ascontiguousarray(np.clip(offsets, -limit, limit) / frame.units)


def error_parts(
    grids: list[GridPosterior],
    detail: Detail | None,
    frame: Frame,
    points: Floats,
    terms: Floats,
    spread: Spread,
    unit: float,
    runner: Runner,
) -> list[Part]:
    """Return the noise-free errors at some points, one part for each of the `spread`'s."""
    places = frame(points)
    scale = unit * np.sqrt(spread.share)
    parts: list[Part] = [
        _GridErrors(grid, places, terms, scale / np.sqrt(len(grids))) for grid in grids
    ]
    finest = [grid.basis.combine(places, grid.variances, squared=True)[-1] for grid in grids]
    tail_std = unit * np.sqrt(spread.share * TAIL * np.mean(finest, axis=0) + spread.rough)
    parts.append(Correlated(tail_std[:, None], SameWithinSites(label_sites(places))))
    parts.append(LowRank(np.hstack([scale[:, None] * spread.disagreement, unit * spread.slopes])))
    if detail:
        correlation = detail.predictor.error_correlation(points, runner)
        parts.append(Correlated(unit * np.sqrt(spread.detail)[:, None], correlation))
    far = np.flatnonzero(spread.beyond)
    if len(far):
        prior = NativeCovariance.matern(1.5, np.full(len(frame.columns), 1 / _FAR_RANGE))
        correlation = PriorErrors(prior, _unfolded(frame, points[far]), runner)
        far_std = (scale * np.sqrt(spread.beyond))[far, None]
        parts.append(OnRows(far, Correlated(far_std, correlation)))
    return parts
