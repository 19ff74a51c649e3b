"""The priors that users can set, and the form in which the sampler reads them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats
from sklgp._utils.validation import as_floats

from .parameters import INTERCEPT, LENGTHS, NOISE, TREND, VARIANCE

# A triple is a median, the spread of the logs between regions, and that of their shared centre.
DEFAULT_PRIORS: dict[str, Any] = {
    # In ranges of the column: a few bends across the data.
    "length_scale": (0.3, 0.5, 0.8),
    # These are wide, since regimes may differ by orders of magnitude.
    "noise_ratio": (0.01, 2.5, 3.0),
    "intercept_ratio": (0.1, 2.0, 2.5),
    "trend_ratio": (0.1, 2.0, 2.5),
    "variance": (1.0, 2.5, 1.0),
    # The second is weak, since without a process the variance only scales the trend and the noise.
    "degrees": (8.0, 1.0),
    # A slight preference for the simpler model.
    "linear": 0.6,
}
_TRIPLES = ("length_scale", "noise_ratio", "intercept_ratio", "trend_ratio", "variance")
# Within these limits, exponentials of draws and log gammas of the degrees stay finite.
_WIDEST = 10.0
_MEDIAN_RANGE = (1e-20, 1e20)
_MOST_DEGREES = 1e6


def _check_entry(name: str, value: Any) -> Floats:
    label = f"leaf_priors[{name!r}]"
    numbers = as_floats(label, value)
    if name in _TRIPLES:
        need = f"(median from 1e-20 to 1e20, spread, shared spread), spreads 0 to {_WIDEST:g}"
        least, most = _MEDIAN_RANGE
        is_valid = (
            numbers.shape == (3,)
            and least <= numbers[0] <= most
            and all(0 <= spread <= _WIDEST for spread in numbers[1:])
        )
    elif name == "degrees":
        need = "a pair, for a process and for a linear leaf, each above 0 and at most 1e6"
        is_valid = numbers.shape == (2,) and all(0 < one <= _MOST_DEGREES for one in numbers)
    else:
        need = "at least 0 and below 1"
        is_valid = numbers.ndim == 0 and bool(0 <= numbers < 1)
    if not is_valid:
        raise ValueError(f"{label} must be {need}, got {value!r}.")
    if name in _TRIPLES and numbers[1] == 0 and numbers[2] > 0:
        raise ValueError(f"{label} with no spread cannot have a shared spread.")
    return numbers


def check_leaf_priors(leaf_priors: Any) -> dict[str, Any]:
    """Return the defaults, overridden by the entries given."""
    given = {} if leaf_priors is None else leaf_priors
    if not isinstance(given, Mapping) or set(given) - set(DEFAULT_PRIORS):
        raise ValueError(
            f"leaf_priors must be a dict with keys among {list(DEFAULT_PRIORS)}, got {given!r}."
        )
    return {name: _check_entry(name, value) for name, value in {**DEFAULT_PRIORS, **given}.items()}


class Priors(NamedTuple):
    """Normal priors of a region's real parameters, of which those not `free` keep their start.

    `form_weights` holds the probability of a linear region, then that of each correlation. With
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
    def for_regions(
        cls,
        settings: dict[str, Any],
        leaf_model: str,
        n_lengths: int,
        family_shares: Sequence[float],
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
        if leaf_model == "gp_llm":
            linear = float(settings["linear"])
        else:
            linear = 0.0 if leaf_model == "gp" else 1.0
        form_weights = [linear]
        if linear < 1:
            form_weights += [(1 - linear) * share / sum(family_shares) for share in family_shares]
        return cls(
            medians=medians,
            spreads=spreads,
            shared_spreads=shared_spreads,
            free=spreads > 0,
            form_weights=np.array(form_weights),
            selects=leaf_model == "gp_llm" and n_lengths > 1 and not single_index,
            degrees=settings["degrees"],
        )
