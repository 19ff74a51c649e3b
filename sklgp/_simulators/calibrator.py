"""Calibration: tune a simulator to field data, and model what it still gets wrong."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted

from sklgp._adapters.wrappers import unwrap
from sklgp._core.typing import Floats, Seed
from sklgp._estimator.parameters import SharedParameters
from sklgp._utils.parallel import batches
from sklgp._utils.validation import as_floats, check_option

from .base import CorrectingRegressor
from .calibration import (
    Calibration,
    SettingsSampler,
    evidence_for,
    kernel_log_weights,
    log_evidences,
)
from .corrected import Corrected, LevelLink, Noisy
from .evidence import IMPOSSIBLE
from .fields import LatentField, Located, Measurements, RunPlaces
from .settings import SettingsPrior, read_bounds, read_priors
from .sources import AtSettings, KnownFunction, Source, source_of


class SimulatorCalibrator(CorrectingRegressor):
    """Fit a simulator's settings to field data, and predict the field.

    A measurement is the simulator at unknown settings, plus a Gaussian process for what the
    simulator gets wrong, plus noise [1]_. Predictions average over the settings' posterior.

    The data cannot tell other settings from another discrepancy. So this tunes predictions, and
    the settings measure nothing unless the simulator is right.

    Parameters
    ----------
    simulator : callable or fitted estimator
        A function of arrays ``(X, U)``, which have a row for each run, that returns one number for
        each. NaN rules those settings out. It is run under 10,000 settings or more at each site.
        For a slow simulator give an emulator: a regressor that was fitted to its runs, on the
        columns of X and then those of U. It is never refitted, and ``clone`` keeps it.
    bounds : array-like of shape (n_settings, 2) or scipy.optimize.Bounds
        The range of each of up to 20 settings. One that has a prior may be infinite.
    prior : frozen SciPy distribution or list of them, default=None
        The prior of every setting or of each, cut off at the bounds. None is uniform.
    discrepancy : bool, default=True
        False says that the simulator is right at some settings, so only noise is left.
    kernel : scikit-learn kernel, default=None
        That of the discrepancy, in the units of y. None samples Matern kernels with the settings,
        for up to 100 sites. Otherwise one kernel is fitted to the residuals of least squares.
    noise_level : float, default=None
        Fixes the noise variance. None learns it, unless `kernel` has no ``WhiteKernel``.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, at most 255 in each. "from_dtype" takes a data frame's categorical and
        text columns. A function then gets X as an array of objects.
    optimizer : "fmin_l_bfgs_b" or None, default="fmin_l_bfgs_b"
        None keeps `kernel` as given.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampler. None is a fixed seed, so a refit gives the same model.

    Attributes
    ----------
    parameters_ : ndarray of shape (n_settings,)
        The most probable settings.
    parameter_samples_ : ndarray of shape (1024, n_settings)
        Draws from their posterior, which are not all independent.
    bounds_ : ndarray of shape (n_settings, 2)
        The bounds that the fit used. Those of a setting with no prior are drawn in, if they reach
        far beyond all settings that fit.
    noise_level_ : float
        The noise variance, in the units of y squared.
    simulator_ : callable or estimator
        The simulator that the fit used.
    known_noise_ : float
        The median of `noise_variance`.
    categories_ : list of ndarray or None
        Each column's labels, or None for a numeric one.
    X_train_ : ndarray of shape (n_samples, n_features)
        The field data's inputs.
    y_train_ : ndarray of shape (n_samples,)
        Their measurements.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    References
    ----------
    .. [1] M. C. Kennedy and A. O'Hagan (2001). Bayesian calibration of computer models. Journal of
       the Royal Statistical Society B 63.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import SimulatorCalibrator
    >>> def decay(X, U):
    ...     return np.exp(-U[:, 0] * X[:, 0])
    >>> X = np.linspace(0, 1, 30)[:, None]
    >>> y = np.exp(-2 * X[:, 0]) + np.random.default_rng(0).normal(0, 0.005, 30)
    >>> SimulatorCalibrator(decay, [(0, 5)], discrepancy=False).fit(X, y).parameters_.round(1)
    array([2.])
    """

    _learned_type = Calibration
    _learned: Calibration

    def __init__(
        self,
        simulator: Any,
        bounds: Any,
        prior: Any = None,
        discrepancy: bool = True,
        kernel: Kernel | None = None,
        *,
        noise_level: float | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b",
        random_state: Seed = None,
    ) -> None:
        self.simulator = simulator
        self.bounds = bounds
        self.prior = prior
        self.discrepancy = discrepancy
        self.kernel = kernel
        self.noise_level = noise_level
        self.categorical_features = categorical_features
        self.optimizer = optimizer
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        # A clone of an emulator would have forgotten its runs.
        twin.simulator = self.simulator
        return twin

    def _check_parameters(self) -> None:
        # These bounds are the settings', so the checks of y's own are passed over.
        SharedParameters._check_parameters(self)
        check_option("discrepancy", self.discrepancy, (True, False))
        if self.kernel is not None and not self.discrepancy:
            raise ValueError("kernel is that of the discrepancy, so it needs discrepancy=True.")
        if hasattr(self.simulator, "predict"):
            model = unwrap(self.simulator).model
            # Kriging predicts from its prior before a fit, so scikit-learn's check passes it.
            if isinstance(model, BaseEstimator) and not any(
                name[-1] == "_" for name in vars(model)
            ):
                raise NotFittedError("simulator is not fitted. Fit it to its runs first.")
        elif not callable(self.simulator):
            raise ValueError(
                f"simulator must be a function of (X, U) or a fitted estimator, got "
                f"{self.simulator!r}."
            )

    def _check_emulator(self, n_settings: int) -> None:
        entrance = unwrap(self.simulator).entrance
        n_columns = self.n_features_in_ + n_settings
        if getattr(entrance, "n_features_in_", n_columns) != n_columns:
            raise ValueError(
                f"simulator was fitted on {entrance.n_features_in_} columns, but X has "
                f"{self.n_features_in_} and bounds has {n_settings} settings."
            )
        own = list(getattr(self, "feature_names_in_", []))
        first = list(getattr(entrance, "feature_names_in_", own))[: len(own)]
        if first != own:
            raise ValueError(f"simulator must start with the columns of X, {own}, and has {first}.")
        if np.size(getattr(unwrap(self.simulator).model, "y_train_", [0])[0]) > 1:
            raise ValueError("simulator has several targets, and must have one.")

    def _places(self, features: NDArray) -> RunPlaces:
        levels = np.ones(len(features), dtype=np.intp)
        return RunPlaces(features, self._roles.split(features).points, levels)

    def _source(self, error_metric: Floats | None) -> Source:
        simulator = self.simulator_
        if hasattr(simulator, "predict"):
            return source_of(simulator, error_metric)
        n_inputs = self.X_train_.shape[1]

        def run(table: NDArray) -> Any:
            return simulator(table[:, :n_inputs], table[:, n_inputs:].astype(np.float64))

        return KnownFunction(run)

    def _field_data(self) -> Measurements:
        return self._measurements(np.arange(len(self.y_train_)))

    def _learn(self, X: ArrayLike, rng: np.random.Generator) -> Calibration:
        box = read_bounds(self.bounds)
        priors = read_priors(self.prior, box)
        prior = SettingsPrior(box, priors)
        data = self._field_data()
        self._check_kernel(data.places.points)
        self.simulator_ = self.simulator
        metric = None
        if hasattr(self.simulator, "predict"):
            self._check_emulator(len(box))
            middle = prior.settings(np.zeros((1, len(box))))[0]
            metric = self._error_metric(self.simulator, self.X_train_, middle, rng)
        has_discrepancy = bool(self.discrepancy)
        source = self._source(metric)
        sampler = SettingsSampler(source, data, prior, self._kernel_options, has_discrepancy, rng)
        self.parameter_samples_, settings, differences = sampler.sample()
        weights = kernel_log_weights(log_evidences(sampler.evidence, settings, differences))
        box = sampler.prior.box
        return Calibration(
            box, priors, metric, has_discrepancy, sampler.typical, settings, differences, weights
        )

    def _build_fields(self) -> list[LatentField]:
        learned = self._learned
        source = self._source(learned.error_metric)
        data = self._field_data()
        points = data.places.points
        covariances = learned.differences.covariances(points, len(learned.settings))
        fields: list[LatentField] = []
        for settings, covariance in zip(learned.settings, covariances, strict=True):
            below = AtSettings(source, settings)
            if learned.has_discrepancy or not isinstance(source, KnownFunction):
                fields.append(Corrected(below, 1, data, [LevelLink(covariance)]))
            else:
                fields.append(Noisy(below, covariance.noise(points[:1]).item()))
        return fields

    def _log_posterior(self) -> Callable[[Floats], Floats]:
        learned = self._learned
        prior = SettingsPrior(learned.box, learned.priors)
        source = self._source(learned.error_metric)
        evidence = evidence_for(
            source,
            self._field_data(),
            learned.differences,
            learned.typical,
            learned.has_discrepancy,
        )

        def log_posterior(settings: Floats) -> Floats:
            out = prior.log_density(settings)
            if len(inside := np.flatnonzero(out > -np.inf)):
                logs = log_evidences(evidence, settings[inside], learned.differences)
                found = special.logsumexp(logs + learned.log_weights, axis=1)
                out[inside] += np.where(found > IMPOSSIBLE, found, -np.inf)
            return out

        return log_posterior

    def _describe(self) -> None:
        places = self._places(self.X_train_[:1000])
        self.bounds_ = self._learned.box.copy()
        self.noise_level_ = float(np.mean([field.noise(places) for field in self._fields]))
        log_posterior = self._log_posterior()
        kept = self._learned.settings
        start = kept[log_posterior(kept).argmax()]
        spread = self.parameter_samples_.std(axis=0)

        def loss(step: Floats) -> float:
            return float(np.clip(-log_posterior((start + spread * step)[None])[0], -1e200, 1e200))

        simplex = 0.3 * np.eye(len(start) + 1, len(start), -1)
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-4}
        step = optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).x
        self.parameters_ = start + spread * step

    def log_posterior(self, parameters: ArrayLike) -> Floats | float:
        """Return the log posterior density of settings, up to a constant.

        Sampled kernels are averaged out, which is accurate where the posterior has its weight.

        Parameters
        ----------
        parameters : array-like of shape (n_settings,) or (n_rows, n_settings)
            The settings.

        Returns
        -------
        log_density : float or ndarray of shape (n_rows,)
            Minus infinity outside `bounds_`.
        """
        check_is_fitted(self)
        settings = as_floats("parameters", parameters)
        table = np.atleast_2d(settings)
        if table.shape[1:] != self.parameters_.shape:
            raise ValueError(
                f"parameters must have {len(self.parameters_)} settings in each row, got shape "
                f"{settings.shape}."
            )
        with self._blas_limit():
            found = self._log_posterior()(table)
        return found if settings.ndim == 2 else float(found[0])

    def predict_discrepancy(
        self, X: ArrayLike, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Predict the field less the simulator, averaged over the settings.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Query rows.
        return_std : bool, default=False
            Whether to return the standard deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Zero with ``discrepancy=False``.
        std : ndarray of shape (n_samples,)
            Only with `return_std`.
        """
        rows = self._rows(X)
        mean, std = self._discrepancy(rows.covariates)
        if rows.novelty is not None:
            std = np.hypot(std, self._added_std(rows.novelty)[:, 0])
        return (mean, std) if return_std else mean

    def _novelty_std(self) -> Floats:
        """Let the discrepancy change by its own size, along a column that never varied."""
        step = len(self.X_train_) // 100 + 1
        mean, std = self._discrepancy(self.X_train_[::step])
        return np.full((1, 1), np.sqrt(np.mean(mean**2 + std**2)))

    def _discrepancy(self, features: NDArray) -> tuple[Floats, Floats]:
        places = self._places(features)
        mean, std = np.zeros((2, len(places.points)))
        fields = [one for one in self._fields if isinstance(one, Corrected)]
        cost = sum(field.cost for field in fields)
        for part in batches(len(mean), cost) if self._learned.has_discrepancy else []:
            with self._blas_limit():
                found = [field.at(places.take(part), below_counts=False)[:2] for field in fields]
            mixture = Located(*map(np.concatenate, zip(*found, strict=True)))
            mean[part] = mixture.mean
            std[part] = np.sqrt(mixture.variance)
        return mean, std
