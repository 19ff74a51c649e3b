"""How the user has asked for the rows to be split and weighed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Indices
from sklgp._data.training import TrainingData


@dataclass(frozen=True)
class SplitOptions:
    """The estimator's parameters, as a fit needs them. `labels` has one entry per row."""

    partition: str | None
    size: int | None
    halo: float
    combine: str
    n_folds: int | None
    labels: Indices | None


def read_labels(labels: ArrayLike | None, data: TrainingData) -> Indices | None:
    """Return the user's labels of the training rows as ranks."""
    if labels is None:
        return None
    array = np.asarray(labels)
    if array.shape != data.positions.shape:
        raise ValueError(
            f"partition_labels must have shape {data.positions.shape}, got {array.shape}."
        )
    try:
        distinct, numbers = np.unique(array[data.row_numbers], return_inverse=True)
        is_missing = any(one is None or one != one for one in distinct)
    except TypeError as error:
        raise ValueError(f"partition_labels cannot be sorted: {error}") from error
    if is_missing:
        raise ValueError("partition_labels has missing values.")
    return numbers
