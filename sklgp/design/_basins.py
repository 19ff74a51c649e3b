"""Leave a basin whose bottom has been found, by filling it in.

Expected improvement alone stays in the first good basin, since its runs there convince the
surrogate that nothing else is as deep. So once it promises little, the runs in that basin are
given an ordinary value, and a second surrogate of the filled function leads the search.
"""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

from ._space import Space
from ._surrogates import Surrogate

# Where the surrogate is read, on the way from a run to a basin's bottom.
_STOPS = np.linspace(0, 1, 7)
# A rise on that way must be this share of the basin's depth to count as a ridge.
_LEAST_RIDGE = 0.01


def in_basin(
    space: Space, objective: Surrogate, table: Floats, bottom: Floats, depth: float
) -> NDArray[np.bool_]:
    """Mark the rows from which the predicted mean falls all the way to `bottom`."""
    start = space.features(table)
    end = space.features(bottom[None])
    way = start + _STOPS[:, None, None] * (end - start)
    means = objective.mean(way.reshape(-1, start.shape[1])).reshape(len(_STOPS), -1)
    rises = means - np.minimum.accumulate(means)
    return rises.max(axis=0) <= _LEAST_RIDGE * depth
