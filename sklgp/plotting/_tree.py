"""A diagram of a treed model's most probable tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._wrappers import Target, column_names, model_with
from ._canvas import VERBATIM, axes_for

_MAX_LABELS = 4


def _describe(tree: Bunch, node: int, names: Sequence[str]) -> str:
    if tree.children_left[node] < 0:
        mean, noise = tree.value[node], np.sqrt(tree.noise_level[node])
        return f"leaf {node}\n{tree.n_node_samples[node]} rows\nmean {mean:.3g}\nnoise {noise:.2g}"
    name, labels = names[tree.feature[node]], tree.left_categories[node]
    if labels is None:
        # Enough digits for a threshold such as a time or a northing.
        return (
            f"{name} <= {tree.threshold[node]:.{max(4, len(f'{abs(tree.threshold[node]):.0f}'))}g}"
        )
    shown = [*map(str, labels[:_MAX_LABELS]), *["..."] * (len(labels) > _MAX_LABELS)]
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
    estimator : fitted TreedGPRegressor, or a pipeline that ends in one
        The model. In a pipeline, the rules are about the columns that it sees.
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
    model = model_with(estimator, "trees_", "TreedGPRegressor")
    tree = model.trees_[Target(estimator, target).index]
    names = (
        column_names(model, model.n_features_in_) if feature_names is None else list(feature_names)
    )
    if len(names) != model.n_features_in_:
        raise ValueError(f"feature_names needs {model.n_features_in_} names, got {len(names)}.")
    (ax,) = axes_for(ax, size=(max(4, 1.3 * tree.n_leaves), 1.2 * tree.max_depth + 1.6))

    is_leaf = tree.children_left < 0
    across = np.cumsum(is_leaf) - 1.0
    # Nodes are in preorder, so going backwards places children before their parent.
    for node in np.flatnonzero(~is_leaf)[::-1]:
        left, right = tree.children_left[node], tree.children_right[node]
        across[node] = (across[left] + across[right]) / 2
        path = [left, node, right]
        ax.plot(across[path], tree.depth[path], color="0.5", zorder=1)
    ax.set(xlim=(-0.5, tree.n_leaves - 0.5), ylim=(tree.max_depth + 0.5, -0.3))
    ax.set_axis_off()
    return [
        ax.text(
            across[node],
            tree.depth[node],
            _describe(tree, node, names),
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
