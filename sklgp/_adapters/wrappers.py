"""Reach the model inside scikit-learn's wrappers."""

from typing import Any, NamedTuple

from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .target_transform import TargetTransform


class Layers(NamedTuple):
    """A model, and what its wrappers do to X and to y on the way there."""

    steps: tuple[Any, ...]
    transform: TargetTransform
    model: Any

    @property
    def entrance(self) -> Any:
        """The estimator that sees the caller's columns."""
        return self.steps[0] if self.steps else self.model

    def rows(self, X: Any) -> Any:
        """Return the X that the model would see."""
        for step in self.steps:
            X = step.transform(X)
        return X


def unwrap(estimator: Any) -> Layers:
    """Look inside pipelines, searches, frozen estimators and transformed targets."""
    steps = []
    transformers = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
            estimator = estimator[-1]
        elif isinstance(estimator, TransformedTargetRegressor):
            transformers.append(getattr(estimator, "transformer_", estimator.transformer))
            estimator = getattr(estimator, "regressor_", estimator.regressor)
        elif hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
            # A search, such as GridSearchCV. Searches have no public base class.
            estimator = getattr(estimator, "best_estimator_", estimator.estimator)
        else:
            return Layers(tuple(steps), TargetTransform(tuple(transformers)), estimator)


def is_sklgp(model: Any) -> bool:
    """Tell whether a bare model has this package's methods."""
    return hasattr(model, "predict_shortfall")


def check_sklgp_model(model: Any) -> None:
    """Require one of this package's estimators."""
    if not is_sklgp(model):
        raise ValueError(
            f"The model must be an sklgp estimator, or end in one, got {model!r}. "
            "KrigingRegressor takes the place of GaussianProcessRegressor."
        )


def model_with(estimator: Any, attribute: str, kind: str) -> Any:
    """Return the final model, which must have an attribute that only a fitted `kind` has."""
    model = unwrap(estimator).model
    if not hasattr(model, attribute):
        raise ValueError(f"The model must be a fitted {kind}, or end in one, got {model!r}.")
    return model


def column_names(estimator: Any) -> list[str]:
    """Return the names that an estimator was fitted with, or x0, x1, and so on."""
    entrance = unwrap(estimator).entrance
    if hasattr(entrance, "feature_names_in_"):
        return list(entrance.feature_names_in_)
    if not hasattr(entrance, "n_features_in_"):
        raise NotFittedError(f"{entrance!r} is not fitted, or does not record n_features_in_.")
    return [f"x{k}" for k in range(entrance.n_features_in_)]
