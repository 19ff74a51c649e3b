"""The most probable tree, as arrays in the user's units and as text."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._mcmc.region import RegionUnits
from sklgp._mcmc.region_posterior import Regions
from sklgp._utils.number_text import number_text

from .forest import Rules


def most_probable(trees: list[tuple[Rules, Regions]], log_posteriors: Floats) -> int:
    """Return the best draw among those with the commonest splits' columns, and then leaf models.

    Densities alone cannot rank trees whose leaves have different numbers of parameters.
    """
    shapes = [tuple(rules.feature) for rules, _ in trees]
    models = [(tuple(rules.feature), *(leaves.factors != 0).flat) for rules, leaves in trees]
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
            threshold[node] = min((low + high) / 2, np.nextafter(high, low))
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
    """Return the arrays that `TreedGPRegressor.tree_` documents. y is normalised."""
    columns = units.columns
    offset, scale = scaling
    n_nodes = len(rules.left)
    is_leaf = rules.left < 0
    size = scale * units.unit
    members = [rows for _, rows in rules.descend(table)]
    depth = np.zeros(n_nodes, dtype=np.intp)
    left_categories = np.full(n_nodes, None)
    for node in np.flatnonzero(~is_leaf):
        depth[[rules.left[node], rules.right[node]]] = depth[node] + 1
        if (labels := categories[rules.feature[node]]) is not None:
            left_categories[node] = labels[rules.goes_left[node, : len(labels)]]

    def by_node(values: Floats) -> Floats:
        out = np.full((n_nodes, *values.shape[1:]), np.nan)
        out[is_leaf] = values
        return out

    inverse_lengths, coef = np.zeros((2, is_leaf.sum(), table.shape[1]))
    inverse_lengths[:, columns.columns] = leaves.factors / columns.length_units
    if columns.has_slopes:
        coef[:, columns.columns] = 2 * size * leaves.coefficients[:, 1:] / columns.ranges
    at_center = offset + size * leaves.coefficients[:, 0]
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
            variance=by_node(is_curved * leaves.variances * size * size),
            noise_level=by_node(noise * size * size),
        )


def largest_leaf_kernel(
    leaves: Regions, units: RegionUnits, tree: Bunch, columns: Indices
) -> Kernel:
    """Return the kernel of the leaf with the most rows, in normalised units of y."""
    nodes = np.flatnonzero(tree.children_left < 0)
    leaf = tree.n_node_samples[nodes].argmax()
    variance = leaves.variances[leaf] * units.unit**2
    white = WhiteKernel(variance * leaves.own_noise[leaf] + units.fixed_noise * units.unit**2)
    if not leaves.factors[leaf].any():
        return white
    lengths = np.abs(tree.length_scale[nodes[leaf], columns])
    nu = float(leaves.nus[leaf])
    correlation = RBF(lengths) if nu == np.inf else Matern(lengths, nu=nu)
    return ConstantKernel(variance) * correlation + white


def _leaf_text(tree: Bunch, node: int, names: Sequence[str], digits: int) -> str:
    curved = list(compress(names, np.isfinite(tree.length_scale[node])))
    model = "linear" if tree.coef[node].any() else "constant"
    return (
        f"leaf {node}: {tree.n_node_samples[node]} rows, mean {tree.value[node]:.{digits}g}, "
        f"noise std {np.sqrt(tree.noise_level[node]):.{digits}g}, "
        + (f"GP in {', '.join(curved)}" if curved else model)
    )


def tree_text(tree: Bunch, names: Sequence[str], digits: int, table: Floats) -> str:
    """Return one line per side of a rule, and one per leaf."""
    lines: list[str] = []
    conditions: dict[int, str] = {}
    for node in range(tree.node_count):
        if node in conditions:
            lines.append("|   " * (tree.depth[node] - 1) + "|--- " + conditions[node])
        if tree.children_left[node] < 0:
            lines.append(
                "|   " * tree.depth[node] + "|--- " + _leaf_text(tree, node, names, digits)
            )
            continue
        if tree.left_categories[node] is None:
            precision = np.ptp(table[:, tree.feature[node]]) / 500
            signs = ("<=", "> ")
            operand = number_text(tree.threshold[node], precision, digits)
        else:
            signs = ("in", "not in")
            operand = "{" + ", ".join(map(str, tree.left_categories[node])) + "}"
        children = (tree.children_left[node], tree.children_right[node])
        for child, sign in zip(children, signs, strict=True):
            conditions[child] = f"{names[tree.feature[node]]} {sign} {operand}"
    return "\n".join(lines) + "\n"
