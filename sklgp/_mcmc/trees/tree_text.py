"""A fitted tree as text."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.utils import Bunch

from sklgp._core.typing import Floats
from sklgp._utils.number_text import number_text

# A threshold is shown to one part in so many of its column's range, however far that is from zero.
_THRESHOLD_RESOLUTION = 500


def _line(depth: int, text: str) -> str:
    return "|   " * depth + "|--- " + text + "\n"


def _conditions(tree: Bunch, node: int, name: str, digits: int, values: Floats) -> tuple[str, str]:
    """Return the conditions to go left and right. `values` are those of the node's column."""
    if tree.left_categories[node] is None:
        precision = np.ptp(values) / _THRESHOLD_RESOLUTION
        threshold = number_text(tree.threshold[node], precision, digits)
        return f"{name} <= {threshold}", f"{name} >  {threshold}"
    labels = "{" + ", ".join(map(str, tree.left_categories[node])) + "}"
    return f"{name} in {labels}", f"{name} not in {labels}"


def tree_text(
    tree: Bunch, names: Sequence[str], digits: int, table: Floats, leaf_text: Callable[[int], str]
) -> str:
    """Return one line per side of a rule, and one per leaf."""
    lines = []
    condition_of: dict[int, str] = {}
    for node in range(tree.node_count):
        if node in condition_of:
            lines.append(_line(tree.depth[node] - 1, condition_of[node]))
        feature = tree.feature[node]
        if feature < 0:
            lines.append(_line(tree.depth[node], f"leaf {node}: {leaf_text(node)}"))
        else:
            left, right = _conditions(tree, node, names[feature], digits, table[:, feature])
            condition_of[tree.children_left[node]] = left
            condition_of[tree.children_right[node]] = right
    return "".join(lines)
