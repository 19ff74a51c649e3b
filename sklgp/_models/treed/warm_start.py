"""Save the tree at a chain's end, and carry it over to other rows."""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Indices
from sklgp._data.categories import Categories
from sklgp._mcmc.trees.space import COLUMN, CUT
from sklgp._mcmc.trees.split_columns import SplitColumns
from sklgp._mcmc.warm_start import ChainEnd

from .state import State


def save_state(state: State, splits: SplitColumns, categories: Categories) -> ChainEnd:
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
    }


def resume_rules(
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
