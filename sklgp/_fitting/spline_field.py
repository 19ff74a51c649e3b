"""Smooth log fields: splines on a lattice, whose nodes have a normal prior.

A Gibbs kernel's lengths and amplitudes, a noise that changes over space, and the variances of
wavelets are all such fields. They differ only in the loss that reads them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from sklgp._core.typing import Floats

from .optimize import Objective, Optimizer, Optimum

# Multiples of a lattice's precision, under which neighbouring nodes differ by 2 down to 1/16.
_STIFFNESSES = 4.0 ** np.arange(-1, 5)
# A field must beat a constant by this much log evidence.
_LEAST_EVIDENCE = 1.0


@dataclass(frozen=True)
class PenalisedLoss:
    """A loss, plus the negative log of a normal prior with this `precision` and `mode`."""

    loss: Objective
    precision: Floats
    mode: Floats | float = 0.0

    def __call__(self, parameters: Floats, eval_gradient: bool = True) -> Any:
        offsets = parameters - self.mode
        pull = self.precision @ offsets
        penalty = pull @ offsets / 2
        result = self.loss(parameters, eval_gradient=eval_gradient)
        if not eval_gradient:
            return result + penalty
        return result[0] + penalty, result[1] + pull

    def minimize(
        self,
        start: Floats,
        information: Floats,
        optimizer: Optimizer,
        least_gain: float,
        max_steps: int,
        bounds: Floats | None = None,
    ) -> Optimum:
        """Search until a step gains less than `least_gain`.

        `information` is a guess at the Hessian of the loss alone. With the prior's, it lets a
        search over hundreds of nodes end in a few steps.
        """
        if bounds is None:
            bounds = np.tile([-np.inf, np.inf], (len(start), 1))
        curvature = information + self.precision
        return optimizer.run_whitened(self, start, bounds, curvature, least_gain, max_steps)


def best_stiffness(precision: Floats, information: Floats, scores: Floats) -> float | None:
    """Return the multiple of a prior precision that has most evidence, or None for no field.

    Each node has a normal estimate of this `information`, and `scores` is their product.
    """
    best = None
    most_evidence = _LEAST_EVIDENCE
    prior_log_root = np.log(np.diag(linalg.cholesky(precision, check_finite=False))).sum()
    for stiffness in _STIFFNESSES:
        root = linalg.cholesky(stiffness * precision + np.diag(information), check_finite=False)
        whitened = linalg.solve_triangular(root, scores, trans="T", check_finite=False)
        log_root = np.log(np.diag(root) / np.sqrt(stiffness)).sum()
        evidence = whitened @ whitened / 2 - log_root + prior_log_root
        if evidence > most_evidence:
            best = stiffness
            most_evidence = evidence
        elif best is not None:
            break
    return best
