"""The priors that users can set, and the form in which the sampler reads them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats
from sklgp._utils.validation import as_floats

from .parameters import INTERCEPT, LENGTHS, NOISE, TREND, VARIANCE

# A triple is a median, the spread of the logs between leaves, and that of their shared centre.
DEFAULT_PRIORS: dict[str, Any] = {
    "length_scale": (0.3, 0.5, 0.8),
    "noise_ratio": (0.01, 2.5, 3.0),
    "intercept_ratio": (0.1, 2.0, 2.5),
    "trend_ratio": (0.1, 2.0, 2.5),
    "variance": (1.0, 2.5, 1.0),
    "degrees": (8.0, 1.0),
    "linear": 0.6,
}
_TRIPLES = ("length_scale", "noise_ratio", "intercept_ratio", "trend_ratio", "variance")
_WIDEST = 10.0


def check_leaf_priors(leaf_priors: Any) -> dict[str, Any]:
    """Return the defaults, overridden by the entries given."""
    given = {} if leaf_priors is None else leaf_priors
    if not isinstance(given, Mapping) or set(given) - set(DEFAULT_PRIORS):
        raise ValueError(
            f"leaf_priors must be a dict with keys among {list(DEFAULT_PRIORS)}, got {given!r}."
        )
    out = {}
    for name, value in {**DEFAULT_PRIORS, **given}.items():
        out[name] = numbers = as_floats(f"leaf_priors[{name!r}]", value)
        if name in _TRIPLES:
            need = f"(median from 1e-20 to 1e20, spread, shared spread), spreads 0 to {_WIDEST:g}"
            is_valid = numbers.shape == (3,) and 1e-20 <= numbers[0] <= 1e20
            is_valid = is_valid and numbers.min() >= 0 and numbers[1:].max() <= _WIDEST
        elif name == "degrees":
            need = "a pair, for a process and for a linear leaf, each above 0 and at most 1e6"
            is_valid = numbers.shape == (2,) and numbers.min() > 0 and numbers.max() <= 1e6
        else:
            need = "at least 0 and below 1"
            is_valid = numbers.ndim == 0 and 0 <= numbers < 1
        if not is_valid:
            raise ValueError(f"leaf_priors[{name!r}] must be {need}, got {value!r}.")
        if name in _TRIPLES and numbers[1] == 0 and numbers[2] > 0:
            raise ValueError(f"leaf_priors[{name!r}] with no spread cannot have a shared spread.")
    return out


class Priors(NamedTuple):
    """Normal priors of a leaf's real parameters, of which those not `free` keep their start.

    `form_weights` holds the probability of a linear leaf, then that of each correlation. With
    `selects`, each column may leave the correlation. `degrees` are those of the variance's prior,
    with a correlation and without.
    """

    medians: Floats
    spreads: Floats
    shared_spreads: Floats
    free: NDArray[np.bool_]
    form_weights: Floats
    selects: bool
    degrees: Floats

    @classmethod
    def for_leaves(
        cls,
        settings: dict[str, Any],
        leaf_model: str,
        n_lengths: int,
        n_families: int,
        single_index: bool,
    ) -> "Priors":
        """Lay out checked `leaf_priors`. A parameter with no spread stays at its median."""
        table = np.empty((LENGTHS + n_lengths, 3))
        table[NOISE] = settings["noise_ratio"]
        table[TREND] = settings["trend_ratio"]
        table[VARIANCE] = settings["variance"]
        table[LENGTHS:] = settings["length_scale"]
        table[INTERCEPT] = settings["intercept_ratio"]
        table[:, 0] = np.log(table[:, 0])
        if single_index:
            # A weight is a signed inverse length scale.
            median, spread, shared_spread = settings["length_scale"]
            table[LENGTHS:] = 0, spread / median, shared_spread / median
        medians, spreads, shared_spreads = table.T.copy()
        linear = {"gp": 0.0, "gp_llm": float(settings["linear"])}.get(leaf_model, 1.0)
        weights = np.array([linear] + [(1 - linear) / n_families] * n_families * (linear < 1))
        selects = leaf_model == "gp_llm" and n_lengths > 1 and not single_index
        degrees = settings["degrees"]
        return cls(medians, spreads, shared_spreads, spreads > 0, weights, selects, degrees)
