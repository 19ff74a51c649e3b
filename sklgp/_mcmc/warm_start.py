"""Carry the regions' parameters from where a chain ended over to other rows."""

from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats

from .parameters import LENGTHS, LINEAR
from .region import RegionColumns, RegionProblem

# The fields of a state, and what `PartitionSetup.save_end` adds to them.
ChainEnd = dict[str, Any]


class WarmStart(NamedTuple):
    """Each chain's end, the settings that must stay as they were, and the fits so far."""

    chain_ends: list[ChainEnd]
    signature: dict[str, Any]
    n_fits: int


def resume_parameters(
    saved: ChainEnd, fresh: Any, problem: RegionProblem, columns: RegionColumns
) -> tuple[Floats, Floats, Floats]:
    """Return a state's `thetas`, `centers` and `inclusion`, for these columns.

    What no longer applies comes from the `fresh` state of one region.
    """
    thetas = fresh.thetas.repeat(len(saved["thetas"]), axis=0)
    if not np.array_equal(saved["leaf_columns"], columns.columns):
        return thetas, fresh.centers, fresh.inclusion

    priors = problem.priors
    n_real = len(priors.free)
    growth = columns.length_units / saved["length_units"]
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
    return thetas, centers, saved["inclusion"]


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
