"""What the stationary kernels share in reading and showing their arguments."""

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats


def centered_arguments(
    X: ArrayLike, Y: ArrayLike | None, eval_gradient: bool, n_lengths: int
) -> tuple[Floats, Floats]:
    """Return X and Y about a shared origin, so that scaling them loses no digits."""
    if eval_gradient and Y is not None:
        raise ValueError("Gradient can only be evaluated when Y is None.")
    left = np.atleast_2d(X).astype(np.float64)
    right = left if Y is None else np.atleast_2d(Y)
    if n_lengths not in (1, left.shape[1]):
        raise ValueError(f"The kernel has {n_lengths} length scales for {left.shape[1]} columns.")
    origin = right[0] if len(right) else 0
    return left - origin, right - origin


def brief(values: ArrayLike) -> str:
    """Format a hyperparameter as scikit-learn's kernels do."""
    text = ", ".join(f"{value:.3g}" for value in np.ravel(values))
    return f"[{text}]" if np.size(values) > 1 else text
