"""Neighbours that follow a kernel term by term: each term's nearest, taken in turn.

One metric cannot serve a term that ties a day's stations and one that ties a station's days. Nor
can it find last year's rows for a periodic term.
"""

from dataclasses import dataclass

import numpy as np

from sklgp._core.covariance import Covariance, ObjectCovariance
from sklgp._core.neighbors import Holes, KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import nearest_zero

from .search import MetricSearch, ObjectSearch, Search, search_for
from .views import TermView, distinct_terms

# A kernel with no native form is scanned, unless a tree finds this share of the nearest few of some
# points among twice as many.
_N_PROBES = 8
_N_PROBED = 20
_ENOUGH_FOUND = 0.7


class _ViewSearch:
    """A tree in one term's coordinates."""

    def __init__(self, points: Floats, view: TermView) -> None:
        self._origin = nearest_zero(points)[0]
        self._view = view
        places = self.embed(points)
        self._tree = KDTree(places)
        self.cost = places.shape[1] * min(len(points), 200 * 2.0 ** min(places.shape[1], 30)) * 4

    def embed(self, points: Floats) -> Floats:
        return self._view(np.clip(points - self._origin, -1e100, 1e100))

    def query(self, queries: Floats, k: int, before: Indices | None = None) -> Indices:
        return self._tree.query(self.embed(queries), k, before)


def padding_last(neighbors: Indices) -> Indices:
    """Move each row's -1 to its end."""
    return np.take_along_axis(neighbors, np.argsort(neighbors < 0, kind="stable"), axis=1)


def without_repeats(neighbors: Indices) -> Indices:
    """Keep the first of each row's equal entries. -1 pads its end."""
    order = np.argsort(neighbors, kind="stable")
    ranked = np.take_along_axis(neighbors, order, axis=1)
    ranked[:, 1:][ranked[:, 1:] == ranked[:, :-1]] = -1
    out = np.empty_like(ranked)
    np.put_along_axis(out, order, ranked, axis=1)
    return padding_last(out)


def in_turn(lists: list[Indices]) -> Indices:
    """Merge lists of neighbours by rank, without repeats, into one as long. -1 pads its end."""
    if len(lists) == 1:
        return lists[0]
    merged = without_repeats(np.stack(lists, axis=2).reshape(len(lists[0]), -1))
    return np.ascontiguousarray(merged[:, : lists[0].shape[1]])


class TermSearch(MetricSearch):
    """Takes turns between the kernel's one metric and its other terms.

    Distances and holes are measured in that metric, which also gives the first neighbour.
    """

    def __init__(
        self, main: MetricSearch, points: Floats, others: list[_ViewSearch | ObjectSearch]
    ) -> None:
        vars(self).update(vars(main))
        self._points = points
        self.others = others
        self.cost = main.cost + sum(search.cost for search in others)

    def query(
        self, queries: Floats, k: int, before: Indices | None = None, holes: Holes | None = None
    ) -> Indices:
        lists = [search.query(queries, k, before) for search in self.others]
        for nearest in lists if holes else []:
            assert holes
            places = self.embed(self._points[nearest.ravel()]).reshape(*nearest.shape, -1)
            distances = np.linalg.norm(places - holes.centers[:, None], axis=2)
            nearest[distances < holes.radii[:, None]] = -1
        return in_turn([super().query(queries, k, before, holes), *lists])


def _is_served(main: MetricSearch, scan: ObjectSearch, points: Floats) -> bool:
    probes = points[-_N_PROBES:]
    wanted = scan.query(probes, _N_PROBED)
    found = main.query(probes, 2 * _N_PROBED)
    return bool((wanted[..., None] == found[:, None]).any(axis=2).mean() >= _ENOUGH_FOUND)


def search_by_term(points: Floats, covariance: Covariance, main: Search | None = None) -> Search:
    """Return a search that serves every term. That may be `main`, the one of `search_for`."""
    main = main or search_for(points, covariance)
    if not isinstance(main, MetricSearch) or isinstance(main, TermSearch):
        return main
    others: list[_ViewSearch | ObjectSearch] = []
    for term in distinct_terms(covariance, points):
        if not isinstance(term, ObjectCovariance):
            others.append(_ViewSearch(points, term))
        elif not _is_served(main, scan := ObjectSearch(points, term), points):
            others.append(scan)
    return TermSearch(main, points, others) if others else main


@dataclass(frozen=True)
class _WithinRuns:
    """One term's search among predecessors. In `points`, a tree's runs lie far apart."""

    search: MetricSearch | _ViewSearch | ObjectSearch
    points: Floats

    @classmethod
    def of(
        cls, search: MetricSearch | _ViewSearch | ObjectSearch, points: Floats, starts: Indices
    ) -> "_WithinRuns":
        if isinstance(search, ObjectSearch) or not starts.any():
            return cls(search, points)
        places = search.embed(points)
        gap = 1 + 2 * np.ptp(places, axis=0).sum()
        places = np.column_stack([places, gap * starts])
        return cls(MetricSearch(places, np.ones(places.shape[1])), places)

    def query(self, part: slice, k: int, starts: Indices) -> Indices:
        rows = np.arange(part.start, part.stop)
        if isinstance(self.search, ObjectSearch):
            return self.search.query(self.points[part], k, rows, since=starts)
        nearest = self.search.query(self.points[part], k, rows)
        return np.where(nearest < starts[:, None], -1, nearest)


class PredecessorSearch:
    """Finds each point's nearest predecessors in its own run, which begins at its `starts`."""

    def __init__(self, points: Floats, covariance: Covariance, starts: Indices) -> None:
        main = search_for(points, covariance)
        whole = search_by_term(points, covariance, main)
        others = whole.others if isinstance(whole, TermSearch) else []
        self._searches = [_WithinRuns.of(one, points, starts) for one in (main, *others)]
        self._starts = starts
        self.cost = whole.cost
        self.follows_terms = bool(others)

    def query(self, part: slice, k: int) -> Indices:
        """Return the neighbours of consecutive points, as `KDTree.query` does."""
        return in_turn([one.query(part, k, self._starts[part]) for one in self._searches])
