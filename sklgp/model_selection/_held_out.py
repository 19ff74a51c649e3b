"""Each row's predictive distribution, from a fit that never saw it."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import cross_val_predict
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import get_routing_for_object

from sklgp._adapters.normal import with_distributions
from sklgp._adapters.summaries import Summaries
from sklgp._adapters.wrappers import unwrap
from sklgp._core.typing import Floats
from sklgp._utils.validation import check_option, check_output_size, check_probabilities


class _Summarizer(BaseEstimator):
    """An estimator whose prediction is all the summaries, for scikit-learn to cross-validate."""

    def __init__(self, estimator: Any, summaries: Summaries) -> None:
        self.estimator = estimator
        self.summaries = summaries

    def __sklearn_clone__(self) -> "_Summarizer":
        return _Summarizer(clone(self.estimator), self.summaries)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.estimator.fit(X, y, **params)
        return self

    def predict(self, X: Any) -> Floats:
        return np.concatenate(list(self.summaries.batches(self.estimator, X)))


def cross_val_predict_distribution(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    cv: Any = None,
    quantiles: ArrayLike | None = (0.025, 0.975),
    include_noise: bool = True,
    params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Bunch:
    """Predict each row's mean, standard deviation and quantiles, with its fold held out.

    Parameters
    ----------
    estimator : estimator, bare or wrapped
        An sklgp regressor or one with ``predict(return_std=True)``. A clone is fitted to each fold.
    X : array-like of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets.
    groups : array-like of shape (n_samples,), default=None
        Labels for a splitter that needs them, such as ``GroupKFold``.
    cv : int, splitter or iterable of splits, default=None
        As in ``cross_val_predict``: each row must be tested once. None means 5 consecutive folds.
    quantiles : float or array-like of shape (n_quantiles,) or None, default=(0.025, 0.975)
        Probabilities strictly between 0 and 1.
    include_noise : bool, default=True
        Whether to describe a new measurement or the noise-free function.
    params : dict, default=None
        Passed to ``fit``. Those with an entry for each row, such as ``noise_variance``, are split.
    n_jobs : int, default=None
        The number of folds to fit at once.

    Returns
    -------
    held_out : Bunch
        ``mean`` and ``std``, of shape (n_samples,) or (n_samples, n_targets), and ``quantiles``,
        with one more axis. All are in the units of `y`, and in the order of its rows.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import KrigingRegressor
    >>> from sklgp.model_selection import cross_val_predict_distribution
    >>> X = np.random.default_rng(0).random((60, 2))
    >>> held_out = cross_val_predict_distribution(KrigingRegressor(), X, np.sin(6 * X[:, 0]))
    >>> held_out.std.shape, held_out.quantiles.shape
    ((60,), (60, 2))
    """
    check_option("include_noise", include_noise, (True, False))
    levels = np.empty(0) if quantiles is None else check_probabilities("quantiles", quantiles)
    check_output_size(
        f"{len(levels):,} quantiles", len(levels) * np.asarray(y).size, "Ask for fewer."
    )
    # Called for its check, which would otherwise come only after a fit.
    with_distributions(unwrap(estimator).model)
    summarizer = _Summarizer(estimator, Summaries(levels, np.empty(0), include_noise))
    values = cross_val_predict(summarizer, X, y, groups=groups, cv=cv, n_jobs=n_jobs, params=params)
    if values.shape[1] == 1:
        values = values[:, 0]
    return Bunch(mean=values[..., 0], std=values[..., 1], quantiles=values[..., 2:])
