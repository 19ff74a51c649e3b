"""The kernel of what a simulator gets wrong: drawn for few sites, or the best one for many."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import Covariance
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.variances import as_relative_start, multiplied, with_noise
from sklgp._data.labels import first_rows, label_rows
from sklgp._data.sites import Sites
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_draws import KernelDraws, KernelSpace
from sklgp._models.kriging.estimator import KrigingRegressor

from .fields import Measurements

# A fit of a kernel beside a constant and a scale needs more rows than those two.
_LEAST_ROWS = 3


class Differences(NamedTuple):
    """Either `draws` of kernels, or one `kernel`. They hold the noise, and are in y's units."""

    draws: KernelDraws | None = None
    kernel: Kernel | None = None

    def covariances(self, points: Floats, count: int) -> list[Covariance]:
        """Return one for each of `count` draws."""
        if self.draws is None:
            return [covariance_of_kernel(self.kernel, points)] * count
        return list(self.draws.covariances())


class KernelOptions(NamedTuple):
    """What the user has said about the kernel and the noise."""

    kernel: Kernel | None
    fits_kernel: bool
    noise_level: float | None

    def space(self, data: Measurements) -> KernelSpace:
        """Return the kernels to draw from."""
        points = data.places.points[first_rows(data.labels)]
        learns_noise = self.noise_level is None
        return DefaultKernels(points, 1.0, False, rotate=False, learns_noise=learns_noise).space()

    def with_fixed_noise(self, draws: KernelDraws) -> KernelDraws:
        """Give drawn kernels the noise that the user has fixed, if any."""
        if self.noise_level is None:
            return draws
        return draws._replace(noise_ratios=self.noise_level / draws.variances)

    def best_kernel(
        self, data: Measurements, residuals: Floats, doubt: Floats, covariates: Floats
    ) -> Kernel:
        """Fit the residuals, whose variances are known to include `doubt`."""
        points = data.places.points
        kernel = self.kernel
        if kernel is not None and self.noise_level is not None:
            kernel = with_noise(kernel, self.noise_level)
        is_kept = not self.fits_kernel or len(points) < _LEAST_ROWS
        if kernel is not None and (is_kept or kernel.n_dims == 0):
            return kernel
        variance = float(residuals.var()) or 1.0
        if self.kernel is not None:
            kernel = as_relative_start(self.kernel, variance, points)
        model = KrigingRegressor(
            kernel,
            criterion="reml" if covariates.size else "ml",
            structure=None,
            spatial_features=slice(points.shape[1]),
            noise_level=None if self.noise_level is None else self.noise_level / variance,
            outliers="keep",
            warp=None,
            bounds=None,
            optimizer="fmin_l_bfgs_b" if self.fits_kernel else None,
        )
        known_noise = (data.known_noise + doubt) / variance
        model.fit(np.hstack([points, covariates]), residuals / np.sqrt(variance), known_noise)
        return multiplied(model.kernel_, variance)


def pooled(data: Measurements, has_constant: bool) -> tuple[Sites, Measurements]:
    """Return the sites that `RestrictedLikelihood` takes, and one row that stands for each."""
    labels = label_rows(np.column_stack([data.labels, data.known_noise]))
    first = first_rows(labels)
    own = Measurements(data.places.take(first), *(column[first] for column in data[1:]))
    return data.table(has_constant).pool(labels, 1.0), own
