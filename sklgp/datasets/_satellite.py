"""The satellite temperatures of the Heaton et al. (2019) competition."""

from os import PathLike

import numpy as np
from sklearn.utils import Bunch

_URL = (
    "https://raw.githubusercontent.com/finnlindgren/heatoncomparison/"
    "32a64d27fad5b3acf95c73b8ca9d9cc035219769/Data/AllSatelliteTemps.RData"
)
_SHA256 = "876bb415454e39d164f7cedd066a73d9ee787267bf7f7b2a8caecf061f8f30c5"


def fetch_satellite_temps(
    *, data_home: str | PathLike[str] | None = None, url: str = _URL
) -> Bunch:
    """Download a day of land surface temperatures with cloud gaps, and cache it.

    The data are from NASA's MODIS instrument, as prepared by Heaton et al. [1]_. They are not part
    of sklgp, and their repository states no licence. This needs the "datasets" extra.

    Parameters
    ----------
    data_home : str or path, default=None
        The cache folder. None means "sklgp" in the user's cache.
    url : str, default=the authors' repository
        Where to get the file, such as a mirror. Its checksum is verified.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        X_train, X_test : ndarray of shape (105569, 2) and (42740, 2)
            Grid coordinates of the visible pixels and the hidden ones. Treat them as Cartesian.
        y_train, y_test : ndarray of shape (105569,) and (42740,)
            Temperatures in degrees Celsius.
        feature_names : list of str
            The names of the columns.

    References
    ----------
    .. [1] M. J. Heaton et al. (2019). A case study competition among methods for analyzing large
       spatial data. Journal of Agricultural, Biological and Environmental Statistics 24.
    """
    try:
        import pooch
        import rdata
    except ImportError as error:
        raise ImportError(
            "fetch_satellite_temps needs two packages: pip install pooch rdata"
        ) from error
    folder = pooch.os_cache("sklgp") if data_home is None else data_home
    path = pooch.retrieve(url, f"sha256:{_SHA256}", "AllSatelliteTemps.RData", folder)
    table = rdata.read_rda(path)["all.sat.temps"]
    X = table[["Lon", "Lat"]].to_numpy(float)
    visible = table["MaskTemp"].to_numpy(float)
    truth = table["TrueTemp"].to_numpy(float)
    is_train = ~np.isnan(visible)
    is_test = ~is_train & ~np.isnan(truth)
    return Bunch(
        X_train=X[is_train],
        y_train=visible[is_train],
        X_test=X[is_test],
        y_test=truth[is_test],
        feature_names=["lon", "lat"],
    )
