"""A diagram of a treed model's most probable tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import column_names, model_with
from sklgp._utils.number_text import number_text

from ._canvas import VERBATIM, axes_for

# A rule lists this many categories at most, so that its box stays narrow.
_MAX_LABELS = 4
# A huge tree gets crowded, rather than an image too large to render.
_MAX_INCHES = 200
# Numbers get enough digits to place them within 1/500 of their range.
_STEPS_PER_RANGE = 500


def _describe(tree: Bunch, node: int, names: Sequence[str], table: np.ndarray) -> str:
    """Return a leaf's summary, or a split's rule."""
    if tree.children_left[node] < 0:
        spread = np.nanmax(tree.value) - np.nanmin(tree.value)
        mean = number_text(tree.value[node], spread / _STEPS_PER_RANGE or np.inf)
        noise = np.sqrt(tree.noise_level[node])
        return f"leaf {node}\n{tree.n_node_samples[node]} rows\nmean {mean}\nnoise {noise:.2g}"
    column = tree.feature[node]
    labels = tree.left_categories[node]
    name = names[column]
    if labels is None:
        precision = np.ptp(table[:, column].astype(np.float64)) / _STEPS_PER_RANGE
        return f"{name} <= {number_text(tree.threshold[node], precision)}"
    shown = [str(label) for label in labels[:_MAX_LABELS]]
    if len(labels) > _MAX_LABELS:
        shown.append("...")
    return f"{name} in {{{', '.join(shown)}}}"


def plot_tree(
    estimator: Any,
    *,
    feature_names: Sequence[str] | None = None,
    target: int | None = None,
    fontsize: float = 9,
    ax: Any = None,
) -> list[Any]:
    """Draw the most probable tree. Rows for which a rule holds go left.

    Parameters
    ----------
    estimator : fitted TreedGPRegressor or TreedConvolutionRegressor, bare or wrapped
        The model. The rules and means are those of the X and y that it saw.
    feature_names : sequence of str, default=None
        None means the names that it was fitted with.
    target : int, default=None
        The column of y, if there are several.
    fontsize : float, default=9
        The size of the text.
    ax : matplotlib axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    boxes : list of matplotlib text
        One for each node, in the order of `tree_`.
    """
    model = model_with(estimator, "trees_", "TreedGPRegressor or TreedConvolutionRegressor")
    tree = model.trees_[Target(estimator, target).index]
    names = column_names(model) if feature_names is None else list(feature_names)
    if len(names) != model.n_features_in_:
        raise ValueError(f"feature_names needs {model.n_features_in_} names, got {len(names)}.")
    texts = [_describe(tree, node, names, model.X_train_) for node in range(tree.node_count)]
    longest = max(len(line) for text in texts for line in text.splitlines())
    # Inches for each point of the font: 0.01 for a character, and 0.13 for a level of the tree.
    box_width = 0.01 * (min(longest, 30) + 2)
    inches = fontsize * np.array([box_width, 0.13])
    size = np.clip(inches * [tree.n_leaves, tree.max_depth + 1.3], (4, 1), _MAX_INCHES)
    (ax,) = axes_for(ax, size=tuple(size))

    is_leaf = tree.children_left < 0
    across = np.cumsum(is_leaf) - 1.0
    # Nodes are in preorder, so going backwards places children before their parent.
    for node in np.flatnonzero(~is_leaf)[::-1]:
        left = tree.children_left[node]
        right = tree.children_right[node]
        across[node] = (across[left] + across[right]) / 2
        path = [left, node, right]
        ax.plot(across[path], tree.depth[path], color="0.5", zorder=1)
    ax.set(xlim=(-0.5, tree.n_leaves - 0.5), ylim=(tree.max_depth + 0.5, -0.3))
    ax.set_axis_off()
    return [
        ax.text(
            across[node],
            tree.depth[node],
            texts[node],
            ha="center",
            va="center",
            fontsize=fontsize,
            bbox={
                "boxstyle": "round",
                "facecolor": "#dbe9f6" if is_leaf[node] else "white",
                "edgecolor": "0.4",
            },
            **VERBATIM,
        )
        for node in range(tree.node_count)
    ]
