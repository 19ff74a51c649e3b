"""Where the chains start: one leaf, or where earlier chains ended."""

from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.categories import Categories
from sklgp._mcmc.evidence import Evidence
from sklgp._mcmc.parameters import LENGTHS, LINEAR
from sklgp._mcmc.region import RegionColumns
from sklgp._mcmc.stationary import N_START_ROWS

from .layout import SplitColumns
from .problem import Problem
from .state import State


class WarmStart(NamedTuple):
    """Each chain's end from `save_state`, what must stay as it was, and the fits so far."""

    chain_ends: list[dict[str, Any]]
    signature: dict[str, Any]
    n_fits: int


def single_leaf(problem: Problem, reals: Floats) -> State:
    """Return a tree of one leaf, whose free parameters are near these, within reason."""
    priors = problem.priors
    reach = 4 * np.hypot(priors.spreads, priors.shared_spreads)
    is_curved = len(priors.form_weights) > 1
    is_on = ~(priors.selects & priors.free & (reals > priors.medians + 0.6 * reach))[LENGTHS:]
    # On a grid, so that rounding in the optimiser, as from a change of units, changes no draw.
    within = np.round(np.clip(reals, priors.medians - reach, priors.medians + reach) * 4) / 4
    reals = np.where(priors.free, within, reals)
    theta = np.concatenate([reals, is_on, [0 if is_curved else LINEAR]])
    if problem.kernel.single_index and is_curved:
        _choose_signs(problem, theta)
    centers = np.where(priors.free & (priors.shared_spreads > 0), reals, priors.medians)
    centers = (centers + priors.medians) / 2
    masks = np.zeros((1, problem.mask_size), dtype=bool)
    return State(np.full((1, 4), -1), masks, theta[None], centers, np.full(len(is_on), 0.5))


def _choose_signs(problem: Problem, theta: Floats) -> None:
    """Flip index weights while that helps. A chain could hardly take one through zero."""
    evidence = Evidence(problem)
    rows = np.arange(min(len(problem.values), N_START_ROWS))
    weights = theta[LENGTHS : len(problem.priors.free)]
    slopes = np.linalg.lstsq(problem.values[rows, :-1], problem.values[rows, -1], rcond=None)[0]
    weights *= np.where(slopes[1:] < 0, -1, 1)
    best = evidence.log_evidence(rows, theta)
    for place in np.tile(np.argsort(-np.abs(weights), kind="stable"), 2):
        weights[place] *= -1
        if (score := evidence.log_evidence(rows, theta)) > best + 1e-6:
            best = score
        else:
            weights[place] *= -1


def save_state(
    state: State, leaves: RegionColumns, splits: SplitColumns, categories: Categories
) -> dict[str, Any]:
    """Describe a chain's end in the user's terms, which outlast the ranks and ranges of X."""
    features = np.append(splits.columns, -1)[state.nodes[:, 2]]
    labels = [None if feature < 0 else categories[feature] for feature in features]
    return {
        **state._asdict(),
        "features": features,
        "thresholds": splits.thresholds(state.nodes, np.full(len(features), 0.5)),
        "left_labels": [
            [] if known is None else list(known[mask[: len(known)]])
            for known, mask in zip(labels, state.masks, strict=True)
        ],
        "leaf_columns": leaves.columns,
        "length_units": leaves.length_units,
    }


def resume_state(
    saved: dict[str, Any],
    fresh: State,
    problem: Problem,
    leaves: RegionColumns,
    splits: SplitColumns,
    categories: Categories,
) -> State:
    """Carry a saved chain over to these rows. What no longer applies comes from `fresh`."""
    nodes = saved["nodes"].copy()
    columns = list(splits.columns)
    if len(nodes) >= 2 * problem.max_leaves:
        return fresh
    masks = np.zeros((len(nodes), problem.mask_size), dtype=bool)
    for node, feature in enumerate(saved["features"]):
        if feature not in columns:
            nodes[node] = -1
            continue
        nodes[node, 2] = column = columns.index(feature)
        if (labels := categories[feature]) is not None:
            in_left = [label in saved["left_labels"][node] for label in labels]
            masks[node, : len(labels)] = in_left
        else:
            lows = splits.gaps[column][:, 0]
            nodes[node, 3] = np.searchsorted(lows, saved["thresholds"][node], "right") - 1

    thetas = fresh.thetas.repeat(len(nodes), axis=0)
    if not np.array_equal(saved["leaf_columns"], leaves.columns):
        return fresh._replace(nodes=nodes, masks=masks, thetas=thetas)
    priors = problem.priors
    n_real = len(fresh.centers)
    reals = np.vstack([saved["thetas"][:, :n_real], saved["centers"]])
    growth = (leaves.length_units / saved["length_units"])[: n_real - LENGTHS]
    if problem.kernel.single_index:
        reals[:, LENGTHS:] *= growth
    else:
        reals[:, LENGTHS:] -= np.log(growth)
    thetas[:, :n_real] = np.where(priors.free, reals[:-1], thetas[:, :n_real])
    if priors.selects:
        thetas[:, n_real:-1] = saved["thetas"][:, n_real:-1]
    is_allowed = priors.form_weights[saved["thetas"][:, -1].astype(np.intp) - LINEAR] > 0
    thetas[is_allowed, -1] = saved["thetas"][is_allowed, -1]
    centers = np.where(priors.shared_spreads > 0, reals[-1], priors.medians)
    return State(nodes, masks, thetas, centers, saved["inclusion"])
