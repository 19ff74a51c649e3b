"""Random generators that are safe to hand to SciPy."""

from numbers import Integral

import numpy as np

from sklgp._core.typing import Seed
from sklgp._utils.validation import make_generator


def spawnable_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator for `scipy.stats.qmc`, whose results then follow `random_state`.

    SciPy ignores a generator's state, and spawns a child from its seed sequence. A caller's
    generator may have no such sequence, as with ``Philox(key=1)``, or one that is unrelated to its
    state, as after ``jumped()``. So a new generator is seeded from its stream.
    """
    rng = make_generator(random_state)
    if isinstance(random_state, Integral | np.random.RandomState):
        # This generator was seeded just now, so its sequence and its state agree.
        return rng
    return np.random.default_rng(rng.integers(2**63, size=2))
