"""The parameters of the observation model, and what a fit reports of it."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.variances import as_relative_start, multiplied, with_noise
from sklgp._data.columns import Rows
from sklgp._data.training import DEFAULT_ALPHA
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.budgets import FOR_WEAK_ROWS, QUICK
from sklgp._fitting.observations.choice import ObservationChooser
from sklgp._fitting.observations.observed import Observed
from sklgp._fitting.observations.pilot import Pilot
from sklgp._fitting.optimize import Optimizer
from sklgp._predictive.response import Response
from sklgp._utils.validation import check_option

from .convergence import caller_level
from .parameters import SharedParameters
from .reporting import per_target

# Whole numbers beyond this are not all floats.
_LARGEST_COUNT = 2**50
# A warning names so many values, and so many targets.
_N_NAMED = 3


class OutlierWarning(UserWarning):
    """A fit left out some rows, treated them as rare events, or kept what may be a code."""

    __module__ = "sklgp"


def _read_bounds(bounds: Any) -> tuple[float, float] | str | None:
    if bounds is None or (isinstance(bounds, str) and bounds == "auto"):
        return bounds
    try:
        lower, upper = bounds
        pair = (-np.inf if lower is None else lower + 0.0, np.inf if upper is None else upper + 0.0)
        if pair[0] < pair[1]:
            return float(pair[0]), float(pair[1])
    except (TypeError, ValueError):
        pass
    raise ValueError(f'bounds must be "auto", None, or (lower, upper) in order, got {bounds!r}.')


def _values_in_rows(y: Floats) -> str:
    values = np.unique(y)
    named = ", ".join(f"{value:g}" for value in values[:_N_NAMED])
    if len(values) > _N_NAMED:
        named = f"{values[0]:g} to {values[-1]:g}"
    return f"y = {named} in {len(y):,} row{'s' * (len(y) > 1)}"


def _remarks(observed: Observed, y: Floats) -> list[str]:
    wild = observed.wild
    reasons = [
        (observed.is_code, "looks like a missing-value code, and was left out."),
        (wild.is_fault, "is unlike all other rows, as a code or a glitch is, and was left out."),
        (
            wild.is_event,
            "is far from the rows nearby, and was treated as a rare event that may happen "
            'anywhere. If those are glitches, set outliers="drop".',
        ),
        (wild.is_plateau, "fills a region and was kept. If it is a code, remove those rows."),
    ]
    return [f"{_values_in_rows(y[mask])} {reason}" for mask, reason in reasons if mask.any()]


def warn_of_outliers(found: Sequence[Observed], targets: Floats, positions: Indices) -> None:
    """Give one warning for all the targets, in the user's own count of rows."""
    is_used = positions >= 0
    remarks = []
    for target, observed in enumerate(found):
        if observed.is_wild.any() or observed.wild.is_plateau.any():
            own = " ".join(_remarks(observed.take(positions[is_used]), targets[is_used, target]))
            remarks.append(own if len(found) == 1 else f"In target {target}, {own}")
    if len(remarks) > _N_NAMED:
        remarks[_N_NAMED:] = [f"{len(remarks) - _N_NAMED} more targets have such rows."]
    if remarks:
        message = " ".join([*remarks, 'outliers="keep" fits every row as it is.'])
        warnings.warn(message, OutlierWarning, stacklevel=caller_level())


def describe_responses(responses: Sequence[Response]) -> dict[str, Any]:
    """Return the fitted attributes by name."""
    warps = [
        one.warp and Bunch(power=one.warp.power, origin=float(one.warp.origin)) for one in responses
    ]
    return {
        "warp_": warps[0] if len(warps) == 1 else warps,
        "bounds_": per_target(np.array([response.bounds for response in responses])),
        "degrees_": per_target(np.array([response.degrees for response in responses])),
    }


class ObservationParameters(SharedParameters):
    """Says what each "auto" means, given the other parameters."""

    outliers: str = "auto"
    warp: bool | str | None = "auto"
    bounds: tuple[float | None, float | None] | str | None = "auto"
    # Whether the model gives each part of the data a noise of its own.
    _has_regimes: ClassVar[bool] = False

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("outliers", self.outliers, ("auto", "drop", "keep"))
        check_option("warp", self.warp, ("auto", True, False, None))
        check_option("likelihood", self.likelihood, ("normal", "poisson", "bernoulli"))
        has_bounds = isinstance(_read_bounds(self.bounds), tuple)
        if self.likelihood != "normal" and (has_bounds or self.warp not in ("auto", False, None)):
            raise ValueError(f"likelihood={self.likelihood!r} takes neither warp nor bounds.")

    def _leaves_model_open(self, rows: Rows) -> bool:
        """Say whether "auto" may act. A user's kernel is their whole model."""
        return self.kernel is None

    def _check_targets(self, targets: Floats, has_known_noise: bool) -> None:
        counts = np.sum(~np.isnan(targets), axis=0)
        if counts.min() < min(2, len(targets)):
            raise ValueError(
                f"Input y has {counts.min()} values that are not NaN in target {counts.argmin()}, "
                "and a spread needs at least 2."
            )
        if self.likelihood == "normal":
            return
        if has_known_noise:
            raise ValueError(
                f"likelihood={self.likelihood!r} sets each row's noise, so it takes neither "
                "noise_variance nor alpha."
            )
        is_poisson = self.likelihood == "poisson"
        is_valid = targets == np.clip(np.rint(targets), 0, _LARGEST_COUNT if is_poisson else 1)
        is_valid |= np.isnan(targets)
        if not is_valid.all():
            wanted = "counts, which are whole and not negative" if is_poisson else "0 or 1"
            raise ValueError(
                f"likelihood={self.likelihood!r} needs y to hold {wanted}, got "
                f"{targets[~is_valid][0]:g}."
            )

    def _pilot_points(self, rows: Rows) -> Floats:
        """Return the inputs as the model's kernel sees them."""
        return rows.points

    def _pilot(self, rows: Rows, site_labels: Indices, rng: np.random.Generator) -> Pilot:
        has_mean = self.kernel is None or self._normalizes_y()
        terms = TrendBasis.from_rows(rows, self.trend or ("constant" if has_mean else None))(rows)
        search = self._kernel_search(QUICK if self.likelihood == "normal" else FOR_WEAK_ROWS)
        # Restarts and a user's own optimiser are for the model's fit.
        method = "fmin_l_bfgs_b" if self.kernel is None or self.optimizer is not None else None
        learns_noise = search.learns_noise and self.noise_level != 0
        search = replace(search, optimizer=Optimizer(method, 0), learns_noise=learns_noise)
        points = self._pilot_points(rows)
        return Pilot(points, terms, site_labels, search, deepcopy(rng), None, self._has_regimes)

    def _pilot_kernel(self, points: Floats, unit: float) -> Kernel | None:
        """Return the user's kernel, for values of z that were divided by `unit`."""
        kernel = self._given_kernel
        if kernel is None or (self.normalize_y is True and self.likelihood == "normal"):
            return kernel
        variance = float(np.exp(np.clip(2 * np.log(unit), -600, 600)))
        if self._keeps_kernel:
            kernel = multiplied(kernel, 1 / variance)
        else:
            kernel = as_relative_start(kernel, variance, points)
        return kernel if self.noise_level is None else with_noise(kernel, 0.0)

    def _observe(
        self,
        rows: Rows,
        site_labels: Indices,
        targets: Floats,
        known_std: Floats,
        rng: np.random.Generator,
        is_plain: bool = False,
    ) -> list[Observed]:
        """Learn each target's observation model. A plain one only leaves out gross faults."""
        is_open = self._leaves_model_open(rows)
        outliers: str | None = self.outliers
        if outliers == "keep" or (outliers == "auto" and not is_open):
            outliers = None
        elif self.noise_level == 0 or self.likelihood != "normal":
            outliers = "codes"
        # Noise and trends that the user states are in the units of y, which a warp would change.
        keeps_units = known_std.any() or np.any(np.not_equal(self.alpha, DEFAULT_ALPHA))
        may_transform = is_open and self._normalizes_y() and not keeps_units
        has_slopes = rows.covariates.size > 0 or self.trend not in (None, "constant")
        warp = None if self.warp == "auto" and (has_slopes or not may_transform) else self.warp
        bounds = _read_bounds(self.bounds)
        if bounds == "auto" and not is_open:
            bounds = None
        is_all_auto = self.warp == "auto" and bounds == "auto" and self.noise_level is None
        may_step = may_transform and is_all_auto

        pilot = self._pilot(rows, site_labels, rng)
        found = []
        for y, own_std in zip(targets.T, np.broadcast_to(known_std, targets.shape).T, strict=True):
            chooser = ObservationChooser(
                self.likelihood,
                outliers,
                warp,
                bounds,
                may_step,
                replace(pilot, rng=deepcopy(rng)),
                lambda unit: self._pilot_kernel(pilot.points, unit),
            )
            if is_plain:
                chooser = chooser.plain(y)
            found.append(chooser.choose(np.ascontiguousarray(y), own_std))
            if isinstance(bounds, tuple):
                _check_within(y[~found[-1].is_dropped], bounds)
        return found


def _check_within(y: NDArray, bounds: tuple[float, float]) -> None:
    outside = y[(y < bounds[0]) | (y > bounds[1])]
    if len(outside):
        raise ValueError(f"y holds {outside[0]:g}, which lies outside bounds={bounds}.")
