"""Save where a chain ended, and carry that over to other rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._mcmc.parameters import LENGTHS, LINEAR
from sklgp._mcmc.region import RegionColumns

from .problem import TreeProblem
from .split_columns import SplitColumns
from .state import COLUMN, CUT, State

# The fields of a `State`, what `save_state` adds to them, and the chain's "thin".
ChainEnd = dict[str, Any]


class WarmStart(NamedTuple):
    """Each chain's end, the settings that must stay as they were, and the fits so far."""

    chain_ends: list[ChainEnd]
    signature: dict[str, Any]
    n_fits: int


def save_state(
    state: State, leaf_columns: RegionColumns, splits: SplitColumns, categories: Categories
) -> ChainEnd:
    """Describe a chain's end in the user's terms, which outlast the ranks and ranges of X."""
    features = splits.features(state.nodes)
    left_labels = []
    for feature, mask in zip(features, state.masks, strict=True):
        labels = None if feature < 0 else categories[feature]
        left_labels.append([] if labels is None else list(labels[mask[: len(labels)]]))
    return {
        **state._asdict(),
        "features": features,
        "thresholds": splits.thresholds(state.nodes, np.full(len(features), 0.5)),
        "left_labels": left_labels,
        "leaf_columns": leaf_columns.columns,
        "length_units": leaf_columns.length_units,
    }


def resume_state(
    saved: ChainEnd,
    fresh: State,
    problem: TreeProblem,
    leaf_columns: RegionColumns,
    splits: SplitColumns,
    categories: Categories,
) -> State:
    """Carry a saved chain over to these rows. What no longer applies comes from `fresh`."""
    if len(saved["nodes"]) >= 2 * problem.max_leaves:
        return fresh
    nodes, masks = _resume_rules(saved, problem.mask_size, splits, categories)
    thetas = fresh.thetas.repeat(len(nodes), axis=0)
    if not np.array_equal(saved["leaf_columns"], leaf_columns.columns):
        return fresh._replace(nodes=nodes, masks=masks, thetas=thetas)

    priors = problem.priors
    n_real = len(priors.free)
    growth = leaf_columns.length_units / saved["length_units"]
    reals = _in_new_units(saved["thetas"][:, :n_real], growth, problem.kernel.single_index)
    thetas[:, :n_real] = np.where(priors.free, reals, thetas[:, :n_real])
    if priors.selects:
        switches = slice(n_real, -1)
        thetas[:, switches] = saved["thetas"][:, switches]
    forms = saved["thetas"][:, -1].astype(np.intp)
    is_allowed = priors.form_weights[forms - LINEAR] > 0
    thetas[is_allowed, -1] = forms[is_allowed]

    centers = _in_new_units(saved["centers"], growth, problem.kernel.single_index)
    centers = np.where(priors.shared_spreads > 0, centers, priors.medians)
    return State(nodes, masks, thetas, centers, saved["inclusion"])


def _resume_rules(
    saved: ChainEnd, mask_size: int, splits: SplitColumns, categories: Categories
) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the saved nodes and masks in these levels. A split on a lost column becomes a leaf."""
    nodes = saved["nodes"].copy()
    masks = np.zeros((len(nodes), mask_size), dtype=bool)
    features = list(splits.columns)
    for node, feature in enumerate(saved["features"]):
        if feature not in features:
            nodes[node] = -1
            continue
        column = features.index(feature)
        nodes[node, COLUMN] = column
        labels = categories[feature]
        if labels is None:
            gap_starts = splits.gaps[column][:, 0]
            nodes[node, CUT] = np.searchsorted(gap_starts, saved["thresholds"][node], "right") - 1
        else:
            masks[node, : len(labels)] = [label in saved["left_labels"][node] for label in labels]
    return nodes, masks


def _in_new_units(reals: Floats, growth: Floats, single_index: bool) -> Floats:
    """Return real parameters, on the last axis, for columns whose units grew by these factors."""
    reals = reals.copy()
    lengths = reals[..., LENGTHS:]
    # There is a length scale for each column, or one for columns that share a unit, or none.
    growth = growth[: lengths.shape[-1]]
    if single_index:
        lengths *= growth
    else:
        lengths -= np.log(growth)
    return reals
