"""Names for the array types that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Always float64. NumPy's stubs lose that through too many functions to check it.
Floats: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.intp]
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
