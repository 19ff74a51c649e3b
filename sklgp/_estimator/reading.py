"""From the X and y that a user holds to the rows that a model sees."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import may_take_ids
from sklgp._data.categories import as_objects, categorical_columns
from sklgp._data.columns import Rows
from sklgp._data.geoframes import check_same_crs, crs_of
from sklgp._data.idle_rows import informative_rows
from sklgp._data.inputs import (
    as_frame,
    is_series,
    read_objects,
    read_table,
    read_targets,
    time_columns,
    with_nan_for_gaps,
)
from sklgp._data.labels import shuffled_sites
from sklgp._data.roles import ColumnRoles
from sklgp._data.training import DEFAULT_ALPHA, History, TrainingData
from sklgp._fitting.observations.observed import Observed
from sklgp._fitting.structure.components import find_components, may_have_components
from sklgp._predictive.response import Response
from sklgp._solvers.components import TargetComponents
from sklgp._utils.repeated import compact, is_repeated, per_value, repeated, take_rows
from sklgp._utils.validation import (
    check_variances,
)

from .observation import ObservationParameters, warn_of_outliers
from .reporting import per_target
from .structure_text import ColumnNames
from .user_units import UserUnits


class ReadingMethods(ObservationParameters):
    """Reads training rows and query rows, and records what they were."""

    # A model that splits on labels wants each category as one column of their numbers.
    _expands_categories: ClassVar[bool] = True
    # Whether the targets may have gaps, and may be fitted through components.
    _links_targets: ClassVar[bool] = False
    _responses: list[Response]
    _history: History
    _components: TargetComponents | None
    # The coordinate reference system of the training points, if they came with one.
    _crs: str | None = None

    def _read(
        self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None, rng: np.random.Generator
    ) -> tuple[TrainingData, Floats]:
        """Check and normalise the training rows, and set the attributes that describe them.

        Also return their y as it was measured, with NaN for each value that is dropped.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return self._read_rows(self._read_columns(X), y, noise_variance, rng)

    def _read_rows(
        self,
        features: NDArray,
        y: ArrayLike,
        noise_variance: ArrayLike | None,
        rng: np.random.Generator,
    ) -> tuple[TrainingData, Floats]:
        """Do as `_read`, once the columns have their roles."""
        targets = read_targets(y, len(features), self._links_targets)
        given_noise = self._read_noise_variance(noise_variance, targets)
        alpha, noise = self._split_known_noise(given_noise, targets.shape)
        self._check_targets(
            targets, has_known_noise=bool(noise.any() or alpha.max() > DEFAULT_ALPHA)
        )

        self.X_train_ = features.copy() if self.copy_X_train else features
        rows = self._roles.split(self.X_train_)
        kept, positions = self._informative_rows(features, rows, targets, alpha, noise)
        if len(kept) < len(features) or not self.copy_X_train:
            rows = rows.take(kept)
        stated = per_value(np.add, noise, self._fixed_noise or 0.0)
        whole = stated if self._normalizes_y() else per_value(np.add, stated, alpha)
        known_std = take_rows(per_value(np.sqrt, whole), kept)
        measured = targets if len(kept) == len(targets) else targets[kept]
        before_shuffle = rng.bit_generator.state
        site_labels = shuffled_sites(rows.points, rng)
        found = self._observe_all(rows, site_labels, measured, known_std, rng)
        self._report_outliers(found, measured, targets, positions)

        is_useful = ~np.logical_and.reduce([observed.is_dropped for observed in found])
        if not is_useful.all():
            # From here on, the fit is the very one that the other rows would have had alone.
            useful = np.flatnonzero(is_useful)
            found = [observed.take(useful) for observed in found]
            rows = rows.take(useful)
            kept = kept[useful]
            measured = measured[useful]
            places = np.where(is_useful, np.cumsum(is_useful) - 1, -1)
            positions = np.where(positions < 0, -1, places[positions])
            rng.bit_generator.state = before_shuffle
            site_labels = shuffled_sites(rows.points, rng)

        self._responses = [observed.response for observed in found]
        z, added_std, is_wild, is_dropped = (
            np.column_stack([getattr(observed, name) for observed in found])
            for name in ("z", "added_std", "is_wild", "is_dropped")
        )
        if (is_missing := np.isnan(measured)).any():
            z[is_missing] = np.nan
            is_wild &= ~is_missing
        self._scaling = self._choose_scaling(z)
        offset, scale = self._scaling
        kernel_scale = scale if self._converts_units else np.ones(len(scale))
        self._units = UserUnits(kernel_scale, self._fixed_noise)
        known_noise = take_rows(self._normalized_noise(alpha, stated), kept)
        if added_std.any():
            known_noise = known_noise + (added_std / scale) ** 2

        with np.errstate(over="ignore"):
            normalized = (targets - offset) / scale
            used = slice(1) if is_repeated(alpha) and is_repeated(noise) else positions >= 0
            given = alpha[used] * scale * scale + noise[used]
            self.known_noise_ = per_target(np.median(given, axis=0))
        self.y_train_ = normalized[:, 0] if np.ndim(np.asarray(y)) == 1 else normalized
        self._history = History(targets.copy(), given_noise, len(targets))
        latent = (z - offset) / scale
        data = TrainingData(
            rows=rows,
            targets=normalized if np.array_equal(latent, normalized) else latent,
            known_noise=known_noise,
            is_wild=is_wild,
            site_labels=site_labels,
            row_numbers=kept,
            positions=positions,
            on_sphere=self._roles.on_sphere,
            has_noise_variance=bool(stated.any() or added_std.any()),
            has_pseudo_rows=bool(added_std.any()),
        )
        return data, np.where(is_dropped, np.nan, measured) if is_dropped.any() else measured

    def _informative_rows(
        self, features: NDArray, rows: Rows, targets: Floats, alpha: Floats, noise: Floats
    ) -> tuple[Indices, Indices]:
        """Do as `informative_rows`, as far as the user's kernel and likelihood allow."""
        if self.kernel is None:
            # Labels and counts tie of their own accord, so none is a mere copy.
            table = self._roles.encode(features) if self.likelihood == "normal" else None
            return informative_rows(table, targets, alpha, noise)
        self._check_kernel(rows.points)
        if self._converts_units:
            return informative_rows(None, targets, alpha, noise)
        return np.arange(len(features)), np.arange(len(features))

    def _observe_all(
        self,
        rows: Rows,
        site_labels: Indices,
        y: Floats,
        known_std: Floats,
        rng: np.random.Generator,
    ) -> list[Observed]:
        """Learn the observation models, or plain ones if the targets have few `_components`."""
        self._components = None
        is_open = self._leaves_model_open(rows) and self._normalizes_y() and not known_std.any()
        is_open &= self.likelihood == "normal" and self.noise_level is None
        is_open &= self.warp in ("auto", False, None) and isinstance(self.bounds, str | None)
        is_wanted = self._links_targets and self.structure == "auto" and self.optimizer is not None
        if is_open and is_wanted and may_have_components(y, site_labels.max() + 1):
            found = self._observe(rows, site_labels, y, known_std, rng, is_plain=True)
            z = np.column_stack([np.where(one.is_wild, np.nan, one.z) for one in found])
            offset, scale = self._choose_scaling(z)
            is_useful = ~np.isnan(z).all(axis=1)
            pilot = self._pilot(rows, site_labels, rng).take(is_useful)
            self._components = find_components(((z - offset) / scale)[is_useful], pilot)
        return found if self._components else self._observe(rows, site_labels, y, known_std, rng)

    def _report_outliers(
        self, found: list[Observed], measured: Floats, targets: Floats, positions: Indices
    ) -> None:
        # A NaN is left out as a code is, but is no news.
        found = [
            observed._replace(is_code=observed.is_code & ~np.isnan(y))
            for observed, y in zip(found, measured.T, strict=True)
        ]
        is_wild = np.logical_or.reduce([observed.is_wild for observed in found])
        is_dropped = np.logical_or.reduce([observed.is_dropped for observed in found])
        self.outliers_ = np.flatnonzero(is_wild[positions] & (positions >= 0))
        self.dropped_ = np.flatnonzero(is_dropped[positions] & (positions >= 0))
        if self.outliers == "auto":
            warn_of_outliers(found, targets, positions)

    @staticmethod
    def _read_noise_variance(noise_variance: ArrayLike | None, y: Floats) -> Floats:
        given = 0.0 if noise_variance is None else noise_variance
        if np.shape(given) == y.shape and (is_missing := np.isnan(y)).any():
            given = np.where(is_missing, 0, with_nan_for_gaps(given))
        noise = compact(check_variances("noise_variance", given, *y.shape))
        return noise if is_repeated(noise) else noise.copy()

    def _normalized_noise(self, alpha: Floats, stated: Floats) -> Floats:
        if not stated.any():
            return alpha
        scale = self._scaling.scale
        return per_value(np.add, alpha, per_value(lambda noise: noise / scale / scale, stated))

    def _split_known_noise(self, noise: Floats, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Return the part of the known noise that is in normalised units, and the part in y's."""
        alpha = compact(check_variances("alpha", self.alpha, *shape))
        zeros = repeated(np.zeros(alpha.shape[1]), len(alpha))
        if (alpha == DEFAULT_ALPHA).all() and (self.kernel is None or self._converts_units):
            # The floor does this jitter's job, and follows what a steep trend leaves of y.
            return zeros, noise
        return (zeros, per_value(np.add, noise, alpha)) if self._converts_units else (alpha, noise)

    def _read_columns(self, X: Any) -> NDArray:
        """Return the training inputs, and record their columns' names and roles."""
        if (crs := crs_of(X)) != self._crs:
            self._crs = crs
        X = self._check_names(X, reset=True)
        on_sphere = self.coordinates == "lonlat"
        takes_vectors = self.kernel is None or self.kernel.requires_vector_input
        categorical = categorical_columns(X, self.categorical_features if takes_vectors else None)
        if len(categorical):
            features = as_objects(X)
        elif takes_vectors:
            features = read_table("X", X)
        else:
            has_roles = self.spatial_features is not None or on_sphere
            features = read_objects(X, keeps_integers=may_take_ids(self.kernel) and not has_roles)
        self._check_width(X, features, reset=True)
        self._assign_roles(features, categorical, time_columns(X))
        return features

    def _assign_roles(self, features: NDArray, categorical: Indices, times: Indices | None) -> None:
        names = getattr(self, "feature_names_in_", None)
        on_sphere = self.coordinates == "lonlat"
        roles = ColumnRoles.find(features, names, self.spatial_features, categorical, on_sphere)
        roles = replace(roles, expands_categories=self._expands_categories, times=times)
        self._roles = roles.with_constants(features, kernel_sees_all=self.kernel is not None)
        if roles.spatial is not None:
            self.categories_ = roles.categories or [None] * features.shape[1]

    @property
    def coef_names_(self) -> NDArray:
        """The covariate of each entry of `coef_`. A category's have the form ``column=label``."""
        n_columns = self.X_train_.shape[-1]
        names = self._names_of_x()
        return np.array(
            [
                names[column] if label is None else f"{names[column]}={label}"
                for column, label in self._roles.covariate_sources(n_columns)
            ],
            dtype=object,
        )

    def _names_of_x(self) -> list[str]:
        numbered = [f"x{place}" for place in range(self.X_train_.shape[-1])]
        return list(getattr(self, "feature_names_in_", numbered))

    def _column_names(self) -> ColumnNames:
        if self._roles.spatial is None:
            return ColumnNames([], [])
        names = self._names_of_x()
        points = [[names[column] for column in own] for own in self._roles.point_sources()]
        dates = [
            names[column] for column in ([] if self._roles.times is None else self._roles.times)
        ]
        return ColumnNames([*points, *([name] for name in self.coef_names_)], dates)

    def _check_names(self, X: Any, reset: bool) -> Any:
        """Record or check a frame's columns, and return it in memory.

        Wrong names explain more than whatever a conversion would trip over, so this comes first.
        """
        frame = as_frame(X)
        if frame is None or is_series(X):
            return X
        return validate_data(self, frame.to_native(), reset=reset, skip_check_array=True)

    def _check_width(self, X: Any, features: NDArray, reset: bool) -> None:
        """Record or check the number of columns of a table that is no frame."""
        if features.ndim == 2 and as_frame(X) is None:
            validate_data(self, features, reset=reset, skip_check_array=True)

    def _is_like_training_array(self, X: Any) -> bool:
        """Say whether X would pass every check as it is. They take longer than a row does."""
        fitted = vars(self)
        return (
            type(X) is np.ndarray
            and "_posteriors" in fitted
            and "feature_names_in_" not in fitted
            and X.dtype == self.X_train_.dtype == np.float64
            and X.shape[1:] == self.X_train_.shape[1:]
            and X.ndim == 2
            and X.size > 0
            and X.flags.c_contiguous
            and X.flags.aligned
            and bool(np.isfinite(X).all())
        )

    def _features(self, X: ArrayLike) -> NDArray:
        """Return new rows in the form of `X_train_`."""
        if self._is_like_training_array(X):
            return np.asarray(X)
        check_is_fitted(self)
        check_same_crs("X", crs_of(X), self._crs)
        X = self._check_names(X, reset=False)
        features = self._roles.read(X)
        self._check_width(X, features, reset=False)
        return features

    def _rows(self, X: ArrayLike) -> Rows:
        features = self._features(X)
        return self._roles.split(features)
