"""Kernels that scikit-learn lacks. They combine with its own, and work in its estimators."""

from ._free_matern import FreeMatern
from ._gibbs import Gibbs
from ._rotated import RotatedMatern
from ._taper import Taper

# Pickles name the public path, so the private modules are free to move.
FreeMatern.__module__ = Gibbs.__module__ = RotatedMatern.__module__ = Taper.__module__ = __name__

__all__ = ["FreeMatern", "Gibbs", "RotatedMatern", "Taper"]
