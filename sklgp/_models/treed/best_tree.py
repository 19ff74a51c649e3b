"""The most probable tree, as arrays in the user's units."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from sklearn.utils import Bunch

from sklgp._core.typing import Floats
from sklgp._data.categories import Categories
from sklgp._mcmc.region import RegionUnits
from sklgp._mcmc.region_models import region_models
from sklgp._mcmc.region_posterior import Regions
from sklgp._mcmc.trees.rules import Rules
from sklgp._mcmc.trees.split_columns import within_gap


def most_probable(trees: list[tuple[Rules, Regions]], log_posteriors: Floats) -> int:
    """Return the best draw among those with the commonest splits' columns, and then leaf models.

    Densities alone cannot rank trees whose leaves have different numbers of parameters.
    """
    shapes = [tuple(rules.feature) for rules, _ in trees]
    curved_columns = [tuple((leaves.factors != 0).flat) for _, leaves in trees]
    models = list(zip(shapes, curved_columns, strict=True))
    n_shapes = Counter(shapes)
    n_models = Counter(models)
    return max(
        range(len(shapes)),
        key=lambda draw: (n_shapes[shapes[draw]], n_models[models[draw]], log_posteriors[draw]),
    )


def central_rules(rules: Rules, table: Floats) -> Rules:
    """Centre each threshold in its node's gap, and send absent categories to the larger side."""
    threshold = rules.threshold.copy()
    goes_left = rules.goes_left.copy()
    members = dict(rules.descend(table))
    for node in np.flatnonzero(rules.left >= 0):
        values = table[:, rules.feature[node]]
        left = values[members[rules.left[node]]]
        right = values[members[rules.right[node]]]
        if np.isnan(threshold[node]):
            goes_left[node] = len(left) >= len(right)
            goes_left[node, left.astype(np.intp)] = True
            goes_left[node, right.astype(np.intp)] = False
        else:
            low = left.max()
            high = right.min()
            threshold[node] = within_gap((low + high) / 2, low, high)
    return rules._replace(threshold=threshold, goes_left=goes_left)


def describe_tree(
    rules: Rules,
    leaves: Regions,
    units: RegionUnits,
    table: Floats,
    y: Floats,
    scaling: tuple[float, float],
    categories: Categories,
) -> Bunch:
    """Return the arrays that `TreedGPRegressor.tree_` documents.

    y is normalised, and `scaling` is the offset and the scale that undo that.
    """
    offset, scale = scaling
    n_nodes = len(rules.left)
    is_leaf = rules.left < 0
    members = [rows for _, rows in rules.descend(table)]
    left_categories = np.full(n_nodes, None)
    for node in np.flatnonzero(~is_leaf):
        labels = categories[rules.feature[node]]
        if labels is not None:
            left_categories[node] = labels[rules.goes_left[node, : len(labels)]]

    def by_node(values: Floats) -> Floats:
        out = np.full((n_nodes, *values.shape[1:]), np.nan)
        out[is_leaf] = values
        return out

    models = region_models(leaves, units, table.shape[1], scaling)
    return Bunch(
        **rules.outline(),
        left_categories=left_categories,
        n_node_samples=np.array([len(rows) for rows in members]),
        value=offset + scale * np.array([y[rows].mean() for rows in members]),
        **{name: by_node(values) for name, values in models.items()},
    )


def leaf_text(tree: Bunch, names: Sequence[str], digits: int, node: int) -> str:
    """Describe a leaf and its model."""
    curved = list(compress(names, np.isfinite(tree.length_scale[node])))
    if curved:
        model = f"GP in {', '.join(curved)}"
    else:
        model = "linear" if tree.coef[node].any() else "constant"
    return (
        f"{tree.n_node_samples[node]} rows, mean {tree.value[node]:.{digits}g}, "
        f"noise std {np.sqrt(tree.noise_level[node]):.{digits}g}, {model}"
    )
