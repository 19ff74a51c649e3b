"""Read data frames, and make them for estimators that were fitted with column names."""

from typing import Any

import numpy as np

from .wrappers import column_names, unwrap


def some_rows(X: Any, part: slice) -> Any:
    """Slice an array, a list or a frame by position."""
    return getattr(X, "iloc", X)[part]


def as_input(estimator: Any, table: Any) -> Any:
    """Give an array the column names that the estimator was fitted with, if any."""
    names = getattr(unwrap(estimator).entrance, "feature_names_in_", None)
    if names is None or hasattr(table, "columns"):
        return table
    try:
        import pandas as pd
    except ImportError:
        import polars as pl

        return pl.DataFrame(dict(zip(names, table.T.tolist(), strict=True)), strict=False)
    return pd.DataFrame(table, columns=names).infer_objects()


def made_up_input(estimator: Any, table: np.ndarray) -> Any:
    """Return `as_input`, but refuse unseen categories, which a treed model would accept."""
    layers = unwrap(estimator)
    X = as_input(estimator, table)
    categories = getattr(layers.model, "categories_", [])
    if any(labels is not None for labels in categories):
        columns = np.asarray(layers.rows(X), dtype=object).T
        for name, labels, column in zip(
            column_names(layers.model), categories, columns, strict=True
        ):
            if labels is not None and (unseen := set(column) - set(labels)):
                raise ValueError(
                    f"{name} is categorical, and {unseen.pop()!r} is not one of its labels, "
                    f"{set(labels)}. It cannot vary over a range."
                )
    return X
