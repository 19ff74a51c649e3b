"""Normal predictive distributions for the models of other packages."""

from collections.abc import Iterator
from inspect import signature
from typing import Any

import numpy as np

from sklgp._core.typing import Floats
from sklgp._predictive.distribution import Batch
from sklgp._predictive.marginals import Marginals
from sklgp._utils.validation import per_row

from .wrappers import check_sklgp_model, is_sklgp


class _NormalPredictions:
    """The marginal methods of sklgp, for a model that has only ``return_std``."""

    def __init__(self, model: Any) -> None:
        taken = signature(model.predict).parameters.values() if hasattr(model, "predict") else ()
        if not any(one.name == "return_std" or one.kind == one.VAR_KEYWORD for one in taken):
            raise ValueError(
                f"The model's predict must take return_std, got {model!r}. For the probability of "
                'a class, fit LocalApproxGPRegressor(likelihood="bernoulli") to 0 and 1.'
            )
        self._model = model

    def predict(self, X: Any, return_std: bool = False, include_noise: bool = True) -> Any:
        if not include_noise:
            # This always raises: other packages' models cannot leave the noise out.
            check_sklgp_model(self._model)
        return self._model.predict(X, return_std=return_std)

    def _marginals(self, X: Any, include_noise: bool = True) -> Marginals:
        mean, std = self.predict(X, return_std=True, include_noise=include_noise)
        return Marginals(mean.reshape(1, len(mean), -1), std.reshape(1, len(std), -1))

    def predict_quantiles(self, X: Any, quantiles: Floats, include_noise: bool = True) -> Floats:
        marginals = self._marginals(X, include_noise)
        out = np.stack([marginals.quantile(level) for level in quantiles], axis=-1)
        return out[:, 0] if out.shape[1] == 1 else out

    def predict_cdf(self, X: Any, threshold: Floats) -> Floats:
        marginals = self._marginals(X)
        out = marginals.cdf(per_row("y", threshold, *marginals.location.shape[1:]))
        return out[:, 0] if out.shape[1] == 1 else out

    def log_predictive_density(self, X: Any, y: Floats) -> Floats:
        marginals = self._marginals(X)
        if y.shape != marginals.location.shape[1:]:
            raise ValueError(f"y has shape {y.shape}, which is not that of the predictions.")
        if not marginals.std.all():
            raise ValueError("The model's std must be positive for a density to exist.")
        return marginals.log_density(y).sum(axis=1)


def with_distributions(model: Any) -> Any:
    """Return a bare model or, if it has only a mean and a std, a normal stand-in."""
    return model if is_sklgp(model) else _NormalPredictions(model)


def marginal_batches(model: Any, X: Any, include_noise: bool = True) -> Iterator[Batch]:
    """Yield a bare model's distributions of consecutive rows, in the units of its y."""
    if not is_sklgp(model):
        yield _NormalPredictions(model)._marginals(X, include_noise)
        return
    for _, marginals in model._batches(model._rows(X), include_noise, with_spread=True):
        yield marginals
