"""Cross-validation for rows that lie in space, and for predictions that have error bars."""

from ._blocks import SpatialBlockKFold
from ._held_out import cross_val_predict_distribution

__all__ = ["SpatialBlockKFold", "cross_val_predict_distribution"]
