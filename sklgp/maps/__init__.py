"""From a model to a map, as xarray Datasets. These need the "maps" extra."""

from ._fill import fill_gaps
from ._predict import predict_grid

__all__ = ["fill_gaps", "predict_grid"]
