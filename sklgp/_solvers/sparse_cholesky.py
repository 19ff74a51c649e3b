"""The Cholesky factor of a sparse covariance of points, and what follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.dissection import Dissector, locate
from sklgp._core.multifrontal import Fronts
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.sparse_pairs import SPARSER
from sklgp._utils.parallel import stop_if_cancelled
from sklgp._utils.validation import check_output_size

# A front is held beside its two children's updates.
_FRONTS_AT_ONCE = 3


class EliminationTree(NamedTuple):
    """The rows in `order`, and each row's place in that, its rank.

    Node i owns the ranks from ``edges[i]`` on. Its boundary starts at ``bounds[i]`` of
    `boundaries`, and its panel at ``offsets[i]`` of the factor. Children come first.
    """

    order: Indices
    ranks: Indices
    edges: Indices
    children: Indices
    bounds: Indices
    boundaries: Indices
    offsets: Indices

    @classmethod
    def of(cls, lower: sparse.csr_array, points: Floats) -> "EliminationTree":
        """Dissect a pattern, and refuse it as soon as its factor is seen to be too large."""
        dissector = Dissector(lower, np.ascontiguousarray(points), stop_if_cancelled)
        order, edges, children = dissector.tree()
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        what = f"The sparse factor of {len(order):,} rows, or only its first part,"
        boundaries = []
        offsets = [0]
        found = dissector.boundaries(ranks, edges, children)
        for n_own, boundary in zip(np.diff(edges).tolist(), found, strict=True):
            size = n_own + len(boundary)
            boundaries.append(boundary)
            offsets.append(offsets[-1] + n_own * size)
            check_output_size(what, offsets[-1] + _FRONTS_AT_ONCE * size * size, SPARSER)
        bounds = np.cumsum([0, *map(len, boundaries)])
        joined = np.concatenate(boundaries)
        return cls(order, ranks, edges, children, bounds, joined, np.array(offsets))

    @property
    def front_sizes(self) -> Indices:
        return np.diff(self.edges) + np.diff(self.bounds)

    def path_cost(self) -> float:
        """Return the multiply-adds from a leaf up to the root, on average over the rows."""
        n_below = np.diff(self.edges)
        for node, children in enumerate(self.children):
            n_below[node] += n_below[children[children >= 0]].sum()
        return float(np.diff(self.offsets) @ (n_below / len(self.order)))


class SparsePlan(NamedTuple):
    """All that depends on a pattern alone. `locate` describes the arrays."""

    tree: EliminationTree
    in_parents: Indices
    entries: Indices
    firsts: Indices
    places: Indices

    @classmethod
    def of(cls, lower: sparse.csr_array, points: Floats) -> "SparsePlan":
        """Plan for a lower triangle that has its whole diagonal, and links nearby points."""
        tree = EliminationTree.of(lower, points)
        return cls(tree, *locate(tree, lower))

    def factorize(self, values: Floats) -> "SparseFactor":
        """Factorise the matrix that has these values in the pattern's places."""
        factor = SparseFactor(self, np.empty(self.tree.offsets[-1] + 1))
        if not (factor.fronts().factorize(values) and np.isfinite(factor.log_determinant())):
            raise IndefiniteKernelError
        return factor


@dataclass(frozen=True)
class SparseFactor:
    """L, such that L L' is a matrix K with its rows in the tree's order."""

    plan: SparsePlan
    panels: Floats

    def fronts(self) -> Fronts:
        return Fronts(self.plan, self.panels, stop_if_cancelled)

    def log_determinant(self) -> float:
        """Return that of K."""
        tree = self.plan.tree
        nodes = np.repeat(np.arange(len(tree.children)), np.diff(tree.edges))
        columns = np.arange(len(nodes)) - tree.edges[nodes]
        diagonal = self.panels[tree.offsets[nodes] + columns * (tree.front_sizes[nodes] + 1)]
        return float(2 * np.log(diagonal).sum())

    def whiten(self, columns: Floats) -> Floats:
        """Return rows whose inner products are ``columns.T @ inv(K) @ columns``."""
        rows = columns.take(self.plan.tree.order, axis=0)
        self.fronts().substitute(rows, transposed=False)
        return rows

    def finish_solve(self, whitened: Floats) -> Floats:
        """Turn what `whiten` has returned, which is overwritten, into ``inv(K) @ columns``."""
        self.fronts().substitute(whitened, transposed=True)
        return whitened.take(self.plan.tree.ranks, axis=0)

    def solve(self, columns: Floats) -> Floats:
        return self.finish_solve(self.whiten(columns))

    def inverse_on_pattern(self) -> Floats:
        """Return the values of K's inverse in the pattern's places."""
        out = np.empty(len(self.plan.entries))
        self.fronts().invert(out)
        return out

    def whiten_sparse(self, rows: sparse.csr_array) -> Iterator[tuple[Indices, Floats]]:
        """Yield some of the rows, and a block B. The ``B @ B.T`` add up to ``rows K^-1 rows'``."""
        ranked = (rows.data, self.plan.tree.ranks[rows.indices], rows.indptr)
        return self.fronts().whiten(sparse.csr_array(ranked, shape=rows.shape).T.tocsr())

    def quadratic_forms(self, rows: sparse.csr_array) -> Floats:
        """Return the diagonal of ``rows @ inv(K) @ rows.T``."""
        out = np.zeros(rows.shape[0])
        for reached, block in self.whiten_sparse(rows):
            out[reached] += np.einsum("ij,ij->i", block, block)
        return out
