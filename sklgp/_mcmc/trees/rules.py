"""A tree's splits in the user's columns and units, and the rows that they send to each node."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices

from .routing import Router
from .space import LEFT, RIGHT
from .split_columns import SplitColumns


class Rules(NamedTuple):
    """A tree in preorder. A leaf has -1 for its children and its feature.

    A rule on a category has a NaN threshold. Its row of `goes_left` has an entry per code, and a
    last one for categories that the fit did not see.
    """

    left: Indices
    right: Indices
    feature: Indices
    threshold: Floats
    goes_left: NDArray[np.bool_]

    def descend(self, table: Floats) -> Iterator[tuple[int, Indices]]:
        """Yield each node that rows reach, in preorder, with those rows in ascending order."""
        pending = [(0, np.arange(len(table)))]
        while pending:
            node, rows = pending.pop()
            yield node, rows
            if self.left[node] >= 0:
                values = table[rows, self.feature[node]]
                if np.isnan(self.threshold[node]):
                    is_left = self.goes_left[node, values.astype(np.intp)]
                else:
                    is_left = values <= self.threshold[node]
                sides = [(self.right[node], rows[~is_left]), (self.left[node], rows[is_left])]
                pending += [side for side in sides if len(side[1])]

    def apply(self, table: Floats) -> Indices:
        """Return the number of the node at which each row ends."""
        leaves = np.empty(len(table), dtype=np.intp)
        for node, rows in self.descend(table):
            leaves[rows] = node
        return leaves

    def outline(self) -> dict[str, Any]:
        """Return the entries of an estimator's `tree_` that depend on the rules alone."""
        depth = np.zeros(len(self.left), dtype=np.intp)
        for node in np.flatnonzero(self.left >= 0):
            depth[[self.left[node], self.right[node]]] = depth[node] + 1
        return {
            "node_count": len(depth),
            "n_leaves": int(np.count_nonzero(self.left < 0)),
            "max_depth": int(depth.max()),
            "children_left": self.left,
            "children_right": self.right,
            "feature": self.feature,
            "threshold": self.threshold,
            "depth": depth,
        }


class Routes(NamedTuple):
    """Several trees' rules, one after another. A row of `nodes` has the children and the feature.

    For a leaf, the last of those is its place among its tree's leaves.
    """

    roots: Indices
    nodes: Indices
    thresholds: Floats
    goes_left: NDArray[np.uint8]

    @classmethod
    def of(cls, trees: Sequence[Rules]) -> "Routes":
        roots = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])])
        nodes = []
        for root, tree in zip(roots, trees, strict=True):
            is_leaf = tree.left < 0
            children = np.where(is_leaf, -1, root + np.array([tree.left, tree.right]))
            last = np.where(is_leaf, np.cumsum(is_leaf) - 1, tree.feature)
            nodes.append(np.column_stack([*children, last]))
        thresholds = np.concatenate([tree.threshold for tree in trees])
        goes_left = np.concatenate([tree.goes_left for tree in trees]).astype(np.uint8, order="C")
        return cls(roots, np.concatenate(nodes), thresholds, goes_left)

    def labels(self, table: Floats, draws: slice = slice(None)) -> Indices:
        """Return each row's leaf in some of the trees, with shape (trees, rows)."""
        out = np.empty((len(self.roots[draws]), len(table)), dtype=np.intp)
        Router(self.nodes, self.thresholds, self.goes_left, table).run(self.roots[draws], out)
        return out


def draw_rules(
    nodes: Indices,
    masks: NDArray[np.bool_],
    leaf_counts: Floats,
    splits: SplitColumns,
    rng: np.random.Generator,
) -> Rules:
    """Place each threshold in its gap, and send unseen categories the way of a random row."""
    left = nodes[:, LEFT].copy()
    right = nodes[:, RIGHT].copy()
    counts = np.zeros(len(left))
    counts[left < 0] = leaf_counts
    for node in reversed(np.flatnonzero(left >= 0)):
        counts[node] = counts[left[node]] + counts[right[node]]
    # A rule is on a number or on a category, so one uniform draw serves either.
    uniforms = rng.random(len(left))
    thresholds = splits.thresholds(nodes, uniforms)
    unseen_goes_left = uniforms * counts < counts[left]
    goes_left = np.column_stack([masks, unseen_goes_left])
    return Rules(left, right, splits.features(nodes), thresholds, goes_left)
