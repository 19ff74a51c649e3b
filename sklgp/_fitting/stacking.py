"""Weights that combine models: by their held-out log densities, or by their held-out errors."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from sklgp._core.typing import Floats
from sklgp._utils.parallel import TASK_COST, stop_if_cancelled

from .simplex import Ascent

# In mean log density. It is the gap that `stacking_weights` promises.
_TOLERANCE = 1e-9
# Relative to a row's best model. At the optimum the mixture has at least 1 / rows of that
# density, so this floor changes nothing, and squares of ratios stay finite.
_LEAST_LOG_RATIO = -200.0
# A Newton step is cubic in the models that have any weight.
_MAX_MODELS = 20000
# Enough for weights that are good to about 0.02.
_N_BOOTSTRAPS = 500
# In nats, at one row.
_MOST_LEAD = 5.0


def stack_densities(log_densities: Floats) -> tuple[Floats, float]:
    """Return the best weights for the models on the first axis, and their optimality gap."""
    n_models, n_rows = log_densities.shape
    relative = np.maximum(log_densities - log_densities.max(axis=0), _LEAST_LOG_RATIO)
    weights = np.zeros(n_models)
    weights[relative.sum(axis=1).argmax()] = 1
    ascent = Ascent(np.exp(relative, order="C"))
    steps_left = 500 + 50 * n_models
    gap = np.inf
    while gap > _TOLERANCE and steps_left > 0:
        stop_if_cancelled()
        cost = n_rows * (50 + n_models + (np.count_nonzero(weights) + 20) ** 2)
        n_steps = int(min(steps_left, 1 + TASK_COST // cost))
        gap = ascent.run(weights, _TOLERANCE, n_steps)
        steps_left -= n_steps
    return weights, gap


def shrunk_stacking(log_densities: Floats, rows_for_each: int) -> Floats:
    """Return the weights of a few models, as if each were also the only one to explain some rows.

    That is their mode under a Dirichlet prior (Yao, Vehtari and Gelman, 2022).
    """
    own_rows = np.where(np.eye(len(log_densities)), 0, -np.inf).repeat(rows_for_each, axis=1)
    return stack_densities(np.hstack([log_densities, own_rows]))[0]


def is_clear(gains: Floats, least: float = 0.0) -> bool:
    """Say whether the mean of some rows' gains is above `least`, and two standard errors."""
    return bool(gains.mean() > max(least, 2 * gains.std() / np.sqrt(len(gains))))


def rival_weight(own: Floats, rival: Floats) -> float:
    """Return the weight of a rival model, given both models' log densities at held-out rows.

    A model that is clearly worse gets none, unless mixing it in is a clear gain.
    """
    logs = np.array([own, rival])
    weights = shrunk_stacking(logs, 1)
    mixed = special.logsumexp(logs, axis=0, b=weights[:, None])
    best = logs.sum(axis=1).argmax()
    # Capped, or a loser's few vast misses would make its loss look uncertain.
    lead = np.clip(logs[best] - logs[1 - best], -_MOST_LEAD, _MOST_LEAD)
    if is_clear(lead) and not is_clear(mixed - logs[best]):
        return float(best)
    return float(weights[1])


def stack_errors(errors: Floats, worth: Floats, shrinkage: float) -> Floats:
    """Return the convex weights on the columns of `errors` that give the least squared error.

    They are pulled toward equal weights, by `shrinkage` times the models' disagreement.
    """
    n_models = errors.shape[1]
    scaled = errors * np.sqrt(worth)[:, None]
    ridge = np.sqrt(shrinkage * scaled.var(axis=1).sum() + 1e-9)
    system = np.vstack([scaled, ridge * (np.eye(n_models) - 1 / n_models)])
    # The loss is homogeneous, so the last equation sets only the size of the weights.
    system = np.vstack([system / (np.linalg.norm(system) + ridge), np.ones(n_models)])
    wanted = np.append(np.zeros(len(system) - 1), 1)
    # SciPy 1.13's nnls can cycle where the models nearly agree.
    weights = optimize.lsq_linear(system, wanted, (0, np.inf), "bvls", tol=1e-14).x.clip(0)
    return weights / weights.sum()


def pseudo_bma(log_densities: Floats, rng: np.random.Generator) -> Floats:
    """Return weights in proportion to each model's held-out likelihood, Bayesian bootstrapped."""
    n_rows = log_densities.shape[1]
    totals = n_rows * log_densities @ rng.dirichlet(np.ones(n_rows), _N_BOOTSTRAPS).T
    weights = special.softmax(totals, axis=0).mean(axis=1)
    # Every model with any weight costs time at each prediction.
    weights[weights < 1e-6 * weights.max()] = 0
    return weights / weights.sum()


def stacking_weights(log_densities: ArrayLike) -> tuple[Floats, float]:
    """Return the mixture of models that best predicts held-out rows.

    Parameters
    ----------
    log_densities : array-like of shape (n_samples, n_models)
        Each model's log density at rows that it was not fitted on, for up to 20,000 models.
        Minus infinity is allowed, if some model gives the row a density.

    Returns
    -------
    weights : ndarray of shape (n_models,)
        They sum to 1, and maximise the mixture's mean log density.
    gap : float
        No other weights raise that mean by more than this. The search ends at 1e-9.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp import stacking_weights
    >>> stacking_weights(np.log([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1]]))[0].round(3)
    array([0.5, 0.5, 0. ])
    """
    try:
        table = np.asarray(log_densities, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"log_densities must hold numbers only: {error}") from error
    if table.ndim != 2 or table.size == 0 or table.shape[1] > _MAX_MODELS:
        raise ValueError(
            f"log_densities must have shape (n_samples, n_models), with 1 to {_MAX_MODELS:,} "
            f"models, got {table.shape}."
        )
    if not np.isfinite(table.max(axis=1)).all():
        raise ValueError("log_densities has a row with NaN, infinity, or no finite entry.")
    return stack_densities(table.T)
