"""Warnings about searches that stopped early, or that ended on a kernel's bounds."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import takewhile
from traceback import walk_stack

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

# By the column of a kernel's bounds.
_SIDES = ("lower", "upper")
_REMEDIES = ("Decreasing", "Increasing")


def caller_level() -> int:
    """Return the `stacklevel` at which the calling function's warning names the user's own line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in takewhile(lambda name: name.startswith("sklgp."), modules))


def _pinned(kernel: Kernel) -> Iterator[tuple[Hyperparameter, int, int]]:
    """Yield the hyperparameter, its dimension and the side, for each entry on a bound."""
    free = [spec for spec in kernel.hyperparameters if not spec.fixed]
    entries = [(spec, dim) for spec in free for dim in range(spec.n_elements)]
    has_noise_field = any(spec.name.endswith("noise_field") for spec in free)
    for index, side in np.argwhere(np.isclose(kernel.bounds.reshape(-1, 2), kernel.theta[:, None])):
        spec, dim = entries[index]
        # Beside a noise field, the even noise may well have nothing left to explain.
        if not (has_noise_field and spec.name.endswith("noise_level") and side == 0):
            yield spec, dim, side


def warn_unless_settled(kernels: Sequence[Kernel], converged: bool) -> None:
    """Give one warning for all searches that stopped early or ended on a bound."""
    pinned = dict.fromkeys(
        f"kernel__{spec.name}_bounds ({_SIDES[side]})"
        for kernel in kernels
        for spec, _, side in _pinned(kernel)
    )
    problems = []
    if pinned:
        problems.append(
            f"The fitted kernel lies on {', '.join(pinned)}. Wider bounds may fit better."
        )
    if not converged:
        problems.append(
            "The optimiser stopped early. Start kernel nearer the data's scales, or raise "
            "n_restarts_optimizer."
        )
    if problems:
        warnings.warn(" ".join(problems), ConvergenceWarning, stacklevel=caller_level())


def warn_of_each_bound(kernel: Kernel) -> None:
    """Give scikit-learn's warnings, whose text callers filter on."""
    for spec, dim, side in _pinned(kernel):
        warnings.warn(
            f"The optimal value found for dimension {dim} of parameter {spec.name} is close to "
            f"the specified {_SIDES[side]} bound {spec.bounds[dim][side]}. "
            f"{_REMEDIES[side]} the bound and calling fit again may find a "
            "better value.",
            ConvergenceWarning,
            stacklevel=caller_level(),
        )


def warn_of_chains_apart(r_hat: float) -> None:
    """Give one warning for all the targets whose chains disagree."""
    warnings.warn(
        f"The chains disagree (R-hat {r_hat:.1f}): they have found different partitions. "
        "Predictions weigh those on held-out rows, but the reported partition and its "
        "probabilities depend on random_state. A higher n_burn may help.",
        ConvergenceWarning,
        stacklevel=caller_level(),
    )
