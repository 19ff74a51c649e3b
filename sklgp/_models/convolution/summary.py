"""The most probable tree of knots, as users read it."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.trees.rules import Rules
from sklgp._mcmc.trees.tree_text import tree_text

from .layout import KnotDraws


def rules_on_points(learned: KnotDraws) -> Rules:
    """Return the most probable tree, with its cuts in the model's columns and their units."""
    rules = learned.draws[learned.best].rules
    frame = learned.layout.frame
    is_cut = rules.left >= 0
    places = np.tile(rules.threshold[is_cut, None], len(frame.columns))
    values = frame.restore(places / 2 ** (learned.layout.n_levels - 1))
    feature = rules.feature.copy()
    threshold = rules.threshold.copy()
    threshold[is_cut] = values[np.arange(len(values)), feature[is_cut]]
    feature[is_cut] = frame.columns[feature[is_cut]]
    return rules._replace(feature=feature, threshold=threshold)


def describe_tree(
    learned: KnotDraws, points: Floats, y: Floats, sources: Indices, y_scale: float
) -> Bunch:
    """Return the arrays that `TreedConvolutionRegressor.tree_` documents.

    `sources` has the column of X that each of the points' comes from.
    """
    layout = learned.layout
    knots = layout.knots
    rules = rules_on_points(learned)
    draw = learned.draws[learned.best]
    is_leaf = rules.left < 0
    members = dict(rules.descend(points))
    rows = [members.get(node, np.empty(0, dtype=np.intp)) for node in range(len(is_leaf))]
    # A bump's mean square over a cell turns the variance of a weight into that of the surface.
    within_cell = np.tile((np.arange(16)[:, None] + 0.5) / 16, len(knots.sides))
    mean_square = (knots.bumps(within_cell, 0)[1] ** 2).sum(axis=1).mean()
    y_unit = y_scale * layout.unit * np.sqrt(draw.scale)
    amplitude = np.full((len(is_leaf), layout.n_levels), np.nan)
    amplitude[is_leaf] = y_unit * np.sqrt(mean_square * draw.variances)
    spacing = np.full((layout.n_levels, sources.max() + 1), np.nan)
    spacing[:, sources[layout.frame.columns]] = np.outer(
        0.5 ** np.arange(layout.n_levels), layout.frame.units
    )
    with np.errstate(over="ignore"):
        noise = np.where(is_leaf, y_unit * y_unit * layout.noise, np.nan)
    return Bunch(
        **rules.outline() | {"feature": np.where(is_leaf, -1, sources[rules.feature])},
        left_categories=np.full(len(is_leaf), None),
        n_node_samples=np.array(list(map(len, rows))),
        value=np.array([y[own].mean() if len(own) else np.nan for own in rows]),
        noise_level=noise,
        amplitude=amplitude,
        spacing=spacing,
    )


def knots_text(tree: Bunch, names: Sequence[str], digits: int, table: Floats) -> str:
    """Return one line per side of a rule, and one per leaf."""

    def leaf_text(node: int) -> str:
        levels = np.flatnonzero(tree.amplitude[node])
        used = [f"{tree.amplitude[node, level]:.{digits}g} at level {level}" for level in levels]
        return f"{tree.n_node_samples[node]} rows, " + (
            f"std {', '.join(used)}" if used else "no bumps"
        )

    return tree_text(tree, names, digits, table, leaf_text)
