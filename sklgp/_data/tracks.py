"""Tracks: the lines along which a ship, a plane or a satellite has taken its rows.

They are found from the points alone, so the order of the rows does not matter. A point's heading is
the direction of its nearest others. Points join a track if each lies on the other's heading.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches

# The points that give a heading, and how wide their line may be for its length.
_N_HEADING = 9
_MOST_WIDTH = 0.12
# Failing that, so many of so many must lie within this sine of one line. Chance does it in 2%.
_LEAST_VOTES = 5
_N_VOTERS = 24
_VOTE_SINE = 0.03
# So many points, of a patch of so many, show whether most lie on lines.
_N_AROUND = 3000
_N_PROBED = 100
_LEAST_LINED_SHARE = 0.5
# A track is followed through a crossing by looking at so many points, within this sine of an angle.
_N_LINKED = 48
_MOST_TURN = 0.15
_THINNINGS = (1, 4)
# A shorter piece is a chance alignment, or lies between crossings and joins a track later.
_LEAST_POINTS = 12
# A point is on a track if it is within so many of the tracks' widths, or this share of a step.
_WIDTHS = 5
_STEP_SHARE = 0.05


def _line(offsets: Floats, is_used: np.ndarray) -> tuple[Floats, Floats, Floats]:
    """Return the direction of each row's used offsets, and their spread along it and across."""
    shares = (is_used / is_used.sum(axis=1, keepdims=True))[..., None]
    centered = offsets - (shares * offsets).sum(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((shares * centered).swapaxes(1, 2) @ centered)
    spreads = np.sqrt(np.maximum(values, 0))
    return vectors[..., -1], spreads[:, -1], spreads[:, -2]


def _headings(places: Floats, tree: KDTree, rows: Indices) -> tuple[Floats, ...]:
    """Return each row's heading, the step and the width of its line, and whether it is on one."""
    offsets = places[tree.query(places[rows], _N_VOTERS)] - places[rows, None]
    is_used = np.tile(np.arange(_N_VOTERS) < _N_HEADING, (len(rows), 1))
    _, lengths, widths = _line(offsets, is_used)
    is_mixed = widths >= _MOST_WIDTH * lengths
    # Where tracks are close for their steps, the heading is that which most points lie exactly on.
    mixed = offsets[is_mixed]
    units = mixed / (np.linalg.norm(mixed, axis=2, keepdims=True) + 1e-300)
    agree = (units @ units.swapaxes(1, 2)) ** 2 > 1 - _VOTE_SINE**2
    is_used[is_mixed] = agree[np.arange(len(mixed)), agree.sum(axis=2).argmax(axis=1)]
    is_used[:, 0] = True
    headings, lengths, widths = _line(offsets, is_used)
    counts = is_used.sum(axis=1)
    return headings, lengths * np.sqrt(12) / counts, widths, counts >= _LEAST_VOTES


def _aside(offsets: Floats, headings: Floats) -> Floats:
    """Return how far offsets lead off their headings."""
    along = np.einsum("...d,...d->...", offsets, headings)
    return np.sqrt(np.maximum(np.einsum("...d,...d->...", offsets, offsets) - along**2, 0))


def _links(places: Floats, headings: Floats, width: float) -> Iterator[Indices]:
    """Yield pairs of points that continue each other's line, as two rows."""
    tree = KDTree(places)
    for part in batches(len(places), 1e5):
        others = tree.query(places[part], min(_N_LINKED, len(places)))
        offsets = places[others] - places[part, None]
        own = headings[part, None]
        aside = np.maximum(_aside(offsets, own), _aside(offsets, headings[others]))
        allowed = width + _MOST_TURN / 4 * np.linalg.norm(offsets, axis=2)
        is_linked = (aside < allowed) & (_aside(headings[others], own) < _MOST_TURN)
        yield np.array([part.start + np.nonzero(is_linked)[0], others[is_linked]])


def _pieces(places: Floats, headings: Floats, width: float) -> Indices:
    """Label the points by their line. Thinner samples reach across longer crossings."""
    sizes = [-(-len(places) // thinning) for thinning in _THINNINGS]
    links = [one for size in sizes for one in _links(places[:size], headings[:size], width)]
    pairs = tuple(np.concatenate(links, axis=1))
    graph = sparse.coo_array((np.ones(len(pairs[0])), pairs), (len(places), len(places)))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def seem_lined(points: Floats, metric: Floats, center: Floats) -> bool:
    """Say whether most of the points around a centre lie on lines. That is a cheap first look."""
    squares = sum(
        ((column - own) * factor) ** 2
        for column, own, factor in zip(points.T, center, metric, strict=True)
    )
    size = min(_N_AROUND, len(points))
    places = np.unique(
        (points[np.argpartition(squares, size - 1)[:size]] - center) * metric, axis=0
    )
    if len(places) < 2 * _LEAST_POINTS:
        return False
    probes = np.linspace(0, len(places) - 1, _N_PROBED).astype(np.intp)
    return bool(_headings(places, KDTree(places), probes)[-1].mean() > _LEAST_LINED_SHARE / 2)


class Tracks(NamedTuple):
    """Points that lie clearly on a track, as ``(point - origin) * metric``, with their headings.

    Any other point belongs to the track whose line passes within `width` of it, if that is near.
    """

    origin: Floats
    metric: Floats
    places: Floats
    headings: Floats
    labels: Indices
    width: float
    step: float

    @classmethod
    def find(cls, points: Floats, metric: Floats) -> "Tracks | None":
        """Return the tracks of distinct points in random order, if most lie on two or more."""
        places = (points - points[0]) * metric
        tree = KDTree(places)
        found = [_headings(places, tree, np.r_[part]) for part in batches(len(places), 1e5)]
        headings, steps, widths, is_lined = map(np.concatenate, zip(*found, strict=True))
        if is_lined.mean() < _LEAST_LINED_SHARE:
            return None
        step = float(np.median(steps[is_lined]))
        width = max(_WIDTHS * float(np.median(widths[is_lined])), _STEP_SHARE * step)
        # Where two tracks meet at a narrow angle, a heading between theirs would join them.
        lined = np.flatnonzero(is_lined & (widths < width / 2))
        pieces = _pieces(places[lined], headings[lined], width)
        is_long = np.bincount(pieces)[pieces] >= _LEAST_POINTS
        distinct, labels = np.unique(pieces[is_long], return_inverse=True)
        if len(distinct) < 2 or is_long.sum() < _LEAST_LINED_SHARE * len(places):
            return None
        kept = lined[is_long]
        return cls(points[0].copy(), metric, places[kept], headings[kept], labels, width, step)

    def labels_of(self, points: Floats) -> Indices:
        """Return each point's track, or -1."""
        tree = KDTree(self.places)
        out = np.empty(len(points), dtype=np.intp)
        for part in batches(len(points), 1e5):
            places = np.clip((points[part] - self.origin) * self.metric, -1e100, 1e100)
            nearest = tree.query(places, min(_N_LINKED, len(self.places)))
            offsets = places[:, None] - self.places[nearest]
            distances = np.linalg.norm(offsets, axis=2)
            aside = _aside(offsets, self.headings[nearest])
            is_on = (aside < self.width) & (distances < _N_LINKED * self.step)
            # Of two tracks that cross, the one whose line passes nearer has it.
            misses = np.where(
                is_on, aside + self.width * distances / (_N_LINKED * self.step), np.inf
            )
            best = nearest[np.arange(len(places)), misses.argmin(axis=1)]
            out[part] = np.where(is_on.any(axis=1), self.labels[best], -1)
        return out
