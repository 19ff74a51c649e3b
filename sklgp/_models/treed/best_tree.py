"""The most probable tree, as arrays in the user's units."""

from collections import Counter

import numpy as np
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import bounds_around
from sklgp._data.categories import Categories
from sklgp._mcmc.region import RegionUnits
from sklgp._mcmc.region_posterior import Regions

from .rules import Rules
from .split_columns import within_gap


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
    columns = units.columns
    offset, scale = scaling
    n_nodes = len(rules.left)
    is_leaf = rules.left < 0
    y_unit = scale * units.unit
    members = [rows for _, rows in rules.descend(table)]
    depth = np.zeros(n_nodes, dtype=np.intp)
    left_categories = np.full(n_nodes, None)
    for node in np.flatnonzero(~is_leaf):
        depth[[rules.left[node], rules.right[node]]] = depth[node] + 1
        labels = categories[rules.feature[node]]
        if labels is not None:
            left_categories[node] = labels[rules.goes_left[node, : len(labels)]]

    def by_node(values: Floats) -> Floats:
        out = np.full((n_nodes, *values.shape[1:]), np.nan)
        out[is_leaf] = values
        return out

    inverse_lengths = np.zeros((is_leaf.sum(), table.shape[1]))
    coef = np.zeros_like(inverse_lengths)
    inverse_lengths[:, columns.columns] = leaves.factors / columns.length_units
    coefficients = y_unit * leaves.coefficients
    if units.steep_trend is not None:
        coefficients = coefficients + scale * units.steep_trend
    if columns.has_slopes:
        # The trend sees each column's range as a width of 2.
        coef[:, columns.columns] = 2 * coefficients[:, 1:] / columns.ranges
    at_center = offset + coefficients[:, 0]
    noise = leaves.variances * leaves.own_noise + units.fixed_noise
    is_curved = leaves.factors.any(axis=1)
    with np.errstate(divide="ignore", over="ignore"):
        return Bunch(
            node_count=n_nodes,
            n_leaves=int(is_leaf.sum()),
            max_depth=int(depth.max()),
            children_left=rules.left,
            children_right=rules.right,
            feature=rules.feature,
            threshold=rules.threshold,
            left_categories=left_categories,
            depth=depth,
            n_node_samples=np.array([len(rows) for rows in members]),
            value=offset + scale * np.array([y[rows].mean() for rows in members]),
            intercept=by_node(at_center - coef[:, columns.columns] @ columns.centers),
            coef=by_node(coef),
            length_scale=by_node(1 / inverse_lengths),
            nu=by_node(np.where(is_curved, leaves.nus, np.nan)),
            variance=by_node(is_curved * leaves.variances * y_unit * y_unit),
            noise_level=by_node(noise * y_unit * y_unit),
        )


def largest_leaf_kernel(
    leaves: Regions, units: RegionUnits, tree: Bunch, columns: Indices
) -> Kernel:
    """Return the kernel of the leaf with the most rows, in normalised units of y."""
    nodes = np.flatnonzero(tree.children_left < 0)
    leaf = tree.n_node_samples[nodes].argmax()
    variance = leaves.variances[leaf] * units.unit**2
    noise = variance * leaves.own_noise[leaf] + units.fixed_noise * units.unit**2
    white = WhiteKernel(noise, bounds_around(noise) if leaves.own_noise[leaf] else "fixed")
    if not len(columns):
        return white
    lengths = np.abs(tree.length_scale[nodes[leaf], columns])
    bounds = bounds_around(np.append(lengths, units.columns.ranges))
    nu = float(leaves.nus[leaf]) if leaves.factors[leaf].any() else np.inf
    correlation = RBF(lengths, bounds) if nu == np.inf else Matern(lengths, bounds, nu)
    return ConstantKernel(variance, bounds_around(variance)) * correlation + white
