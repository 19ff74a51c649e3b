"""Classification, by a local model of the odds for each class."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.gaussian_process.kernels import CompoundKernel, Kernel
from sklearn.utils import _safe_indexing, assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.variances import without_mean
from sklgp._fitting.observations.evidence import label_evidence
from sklgp._utils.validation import as_floats, check_count, check_option

from .estimator import LocalApproxGPRegressor

# Each class is a fit of its own. More than this is likelier a column of ids, or of amounts.
_MAX_CLASSES = 255


def _evidence(model: LocalApproxGPRegressor, theta: Floats) -> tuple[float, Floats]:
    data = model._data
    labels = np.rint(model.y_train_ + model._scaling.offset)[data.row_numbers]
    pilot = model._pilot(data.rows, data.site_labels, np.random.default_rng(0))
    with model._blas_limit():
        return label_evidence(pilot, without_mean(model.kernel_).clone_with_theta(theta), labels)


class LocalApproxGPClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian process classification for many rows, in the place of ``GaussianProcessClassifier``.

    The log odds of a class are a Gaussian process. Expectation propagation turns each label into a
    noisy measurement of them, and :class:`LocalApproxGPRegressor` predicts from those. Time and
    memory grow about linearly with the rows. With more than two classes, each is fitted against
    the rest, and their probabilities are scaled to add up to 1.

    Parameters
    ----------
    kernel : scikit-learn kernel, default=None
        The covariance of the log odds. None fits a Matern kernel with a length scale per column.
    n_neighbors : int, default=None
        The training rows that predict each query. None means 150, or all if there are few.
    structure : "auto" or None, default="auto"
        "auto" looks for what one kernel misses: small pockets of a class, effects of stations, and
        cycles. `estimators_` name what they find. A given `kernel` turns this off.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that the kernel sees. The rest act linearly on the log odds. None means all.
    categorical_features : array-like of int, str or bool, slice, "from_dtype" or None, \
default="from_dtype"
        Columns of labels, as in :class:`LocalApproxGPRegressor`.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the first two spatial columns as longitude and latitude in degrees.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        Fits the hyperparameters. None keeps `kernel` as given.
    n_restarts_optimizer : int, default=0
        Extra searches from random starts.
    max_iter_predict : int, default=100
        scikit-learn's limit on its Newton steps. There are none here, so it has no effect.
    warm_start : bool, default=False
        scikit-learn's reuse of those steps, which has no effect either.
    copy_X_train : bool, default=True
        Whether the models keep a copy of X, or may keep the caller's own array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows that are sampled for fitting. None is a fixed seed.
    multi_class : {"one_vs_rest", "one_vs_one"}, default="one_vs_rest"
        "one_vs_one" fits each pair of classes, on its own rows, and couples their probabilities.
    n_jobs : int, default=None
        Threads for fitting and prediction. None means 1, and -1 all cores.
    verbose : int, default=0
        Above 0, progress is shown.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order.
    n_classes_ : int
        Their number.
    estimators_ : list of LocalApproxGPRegressor
        The model of the second class or, with more than two, of each class or pair.
    kernel_ : kernel
        Its fitted kernel, or a ``CompoundKernel`` of theirs.
    log_marginal_likelihood_value_ : float
        The log likelihood of `kernel_` alone. It is computed when it is read.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import LocalApproxGPClassifier
    >>> X = np.random.default_rng(0).random((300, 2))
    >>> model = LocalApproxGPClassifier().fit(X, np.where(X[:, 0] > X[:, 1], "wet", "dry"))
    >>> model.predict([[0.9, 0.1], [0.1, 0.9]])
    array(['wet', 'dry'], dtype='<U3')
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_neighbors: int | None = None,
        structure: str | None = "auto",
        spatial_features: ArrayLike | slice | None = None,
        categorical_features: ArrayLike | slice | None = "from_dtype",
        coordinates: str = "cartesian",
        optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        max_iter_predict: int = 100,
        warm_start: bool = False,
        copy_X_train: bool = True,
        random_state: Seed = None,
        multi_class: str = "one_vs_rest",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.n_neighbors = n_neighbors
        self.structure = structure
        self.spatial_features = spatial_features
        self.categorical_features = categorical_features
        self.coordinates = coordinates
        self.optimizer = optimizer
        self.n_restarts_optimizer = n_restarts_optimizer
        self.max_iter_predict = max_iter_predict
        self.warm_start = warm_start
        self.copy_X_train = copy_X_train
        self.random_state = random_state
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _binary_model(self) -> LocalApproxGPRegressor:
        shared = LocalApproxGPRegressor().get_params().keys() & self.get_params(deep=False)
        options = {name: getattr(self, name) for name in shared}
        return LocalApproxGPRegressor(likelihood="bernoulli", **options)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the model. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Training inputs. Objects need a kernel that takes them.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_count("max_iter_predict", self.max_iter_predict, 1)
        check_option("warm_start", self.warm_start, (True, False))
        check_option("multi_class", self.multi_class, ("one_vs_rest", "one_vs_one"))
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must hold 2 or more classes, got {len(classes)} class.")
        if len(classes) > _MAX_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes, and the limit is {_MAX_CLASSES}.")
        # Each contest is a class, and the one that it is fitted against or else -1 for all.
        if self.multi_class == "one_vs_one" or len(classes) == 2:
            contests = np.column_stack(np.tril_indices(len(classes), -1))
        else:
            contests = np.column_stack([np.arange(len(classes)), np.full(len(classes), -1)])
        models = []
        for own, rival in contests:
            is_used = np.isin(numbers, [own, rival]) | (rival < 0)
            rows = X if is_used.all() else _safe_indexing(X, np.flatnonzero(is_used))
            models.append(self._binary_model().fit(rows, numbers[is_used] == own))

        self.classes_ = classes
        self.n_classes_ = len(classes)
        self.estimators_ = models
        self._contests = contests
        kernels = [model.kernel_ for model in models]
        self.kernel_ = kernels[0] if len(kernels) == 1 else CompoundKernel(kernels)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(models[0], name):
                setattr(self, name, getattr(models[0], name))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability, with the doubt about the odds averaged in.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        wins = np.column_stack([model.predict(X) for model in self.estimators_])
        # No finite data rule a class out.
        wins = np.clip(wins, 1e-12, 1 - 1e-12)
        own, rival = self._contests.T
        if rival[0] >= 0:
            # For consistent pairs, 1 / p_i is 1 plus the odds against i in each of its own.
            against = np.ones((self.n_classes_, len(wins)))
            np.add.at(against, own, (1 / wins - 1).T)
            np.add.at(against, rival, (wins / (1 - wins)).T)
            wins = 1 / against.T
        return wins / wins.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.

        Returns
        -------
        classes : ndarray of shape (n_samples,)
            Values from `classes_`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def latent_mean_and_variance(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Return the posterior of the second class's log odds, if there are two classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.

        Returns
        -------
        latent_mean, latent_var : ndarray of shape (n_samples,)
            The mean and the variance.
        """
        check_is_fitted(self)
        if self.n_classes_ > 2:
            raise ValueError(f"The log odds need 2 classes, and there are {self.n_classes_}.")
        (model,) = self.estimators_
        found = [one for _, one in model._latent_batches(model._rows(X), include_noise=False)]
        mean, std = np.concatenate([np.hstack([one.mean(), one.total_std()]) for one in found]).T
        return mean, std * std

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The log likelihood of the fitted kernel."""
        return self.log_marginal_likelihood(eval_gradient=False)

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Return the approximate log likelihood of hyperparameters, averaged over `estimators_`.

        Parameters
        ----------
        theta : array-like of shape (n_kernel_params,), default=None
            Hyperparameters, laid out as ``kernel_.theta``, or as one class's to give them to all.
            None means the fitted ones.
        eval_gradient : bool, default=False
            Whether to return the gradient too.
        clone_kernel : bool, default=True
            If False, `theta` is written into `kernel_`. Predictions do not change.

        Returns
        -------
        log_likelihood : float
            With the mean of the log odds at its best value.
        log_likelihood_gradient : ndarray of shape (n_kernel_params,)
            Only with `eval_gradient`.
        """
        check_is_fitted(self)
        kernels = [model.kernel_ for model in self.estimators_]
        fitted = np.concatenate([kernel.theta for kernel in kernels])
        values = fitted if theta is None else as_floats("theta", theta)
        if values.shape not in {fitted.shape, kernels[0].theta.shape}:
            raise ValueError(f"theta must be {len(fitted)} numbers, got {theta!r}.")
        is_shared = len(values) < len(fitted)
        thetas = [values] * len(kernels) if is_shared else np.split(values, len(kernels))
        found = list(map(_evidence, self.estimators_, thetas))
        for kernel, own in zip(kernels, thetas, strict=True) if not clone_kernel else []:
            kernel.theta = own
        value = float(np.mean([own for own, _ in found]))
        slopes = np.array([own for _, own in found]) / len(found)
        return (
            (value, slopes.sum(axis=0) if is_shared else slopes.ravel()) if eval_gradient else value
        )
