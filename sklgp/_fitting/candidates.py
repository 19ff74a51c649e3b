"""One of the default kernels, as the parameters that a search moves."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats


class Term(NamedTuple):
    """One Matern term. The variance and lengths are logs, relative to the data's scales."""

    nu: float
    variance: float
    lengths: Floats
    shear: Floats


@dataclass(frozen=True)
class Candidate:
    """A sum of terms plus a log noise, and its penalised loss once it is fitted.

    A finite `spread` is the prior std of a term's log lengths about their own mean. That prior, and
    not the data, then sets `n_shrunk` of the parameters.
    """

    terms: tuple[Term, ...]
    noise: float
    loss: float = np.inf
    spread: float = np.inf
    n_shrunk: float = 0.0

    @property
    def n_fitted(self) -> float:
        """The effective number of parameters."""
        return len(self.parameters) - len(self.terms) * self.n_shrunk

    def with_parts(self, terms: tuple[Term, ...], noise: float) -> "Candidate":
        """Return an unfitted candidate under the same prior."""
        return replace(self, terms=terms, noise=noise, loss=np.inf)

    @property
    def nu(self) -> float:
        """The smoothness of the first term."""
        return self.terms[0].nu

    @property
    def parameters(self) -> Floats:
        """The free parameters, in the order of the kernel's theta."""
        parts = [np.r_[term.variance, term.lengths, term.shear] for term in self.terms]
        return np.r_[np.concatenate(parts), self.noise]

    def at(self, parameters: Floats, loss: float = np.inf) -> "Candidate":
        """Return the same families with other parameters."""
        first_shear = 1 + len(self.terms[0].lengths)
        rows = np.split(parameters[:-1], len(self.terms))
        terms = tuple(
            Term(term.nu, row[0], row[1:first_shear], row[first_shear:])
            for term, row in zip(self.terms, rows, strict=True)
        )
        return replace(self, terms=terms, noise=parameters[-1], loss=loss)

    def amplified(self, factor: float) -> "Candidate":
        """Return the candidate with all its variances multiplied."""
        terms = tuple(term._replace(variance=term.variance + np.log(factor)) for term in self.terms)
        return self.with_parts(terms, self.noise + np.log(factor))

    def with_term(self, **changes: Any) -> "Candidate":
        """Return an unfitted copy with changes to its first term."""
        return self.with_parts((self.terms[0]._replace(**changes), *self.terms[1:]), self.noise)


def best_of(candidates: list[Candidate]) -> Candidate:
    """Return the candidate of least loss. Ties go to the first."""
    return min(candidates, key=lambda candidate: candidate.loss)
