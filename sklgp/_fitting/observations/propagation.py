"""Expectation propagation: a normal pseudo-observation in the place of each row that is not one.

Left out, a row has a normal z with mean m and variance v. Seen, z has the mean a and the variance
b. The pseudo-observation that would do the same has the precision t = 1/b - 1/v, and the value
m + (a - m) / (b t). Any model can then fit those, with 1/t as known noise. Once they have settled,
their likelihood has the gradient of the true one's approximation (Rasmussen and Williams, 2006,
section 5.5.2), so fits of the kernel can take turns with updates.
"""

from dataclasses import dataclass, replace

import numpy as np

from sklgp._core.typing import Floats, Indices

from .likelihoods import Likelihood
from .pilot import MAX_EXACT, Pilot, PilotField

# All rows move at once, so each takes only this share of its step.
_DAMPING = 0.7
# For a z of unit variance. A row that says less than this is as good as absent.
_LEAST_PRECISION = 1e-2
# Sweeps between two fits of the kernel: over neighbours, and where they are exact and cheap.
_N_SWEEPS = 2
_N_EXACT_SWEEPS = 6


@dataclass(frozen=True)
class PseudoRows:
    """Every row's value and added noise. The `rows` have a `likelihood`, and the others are exact.

    `known_noise` is the user's, which is a part of z.
    """

    values: Floats
    added_noise: Floats
    known_noise: Floats
    rows: Indices
    likelihood: Likelihood

    @classmethod
    def start(
        cls, values: Floats, known_noise: Floats, rows: Indices, likelihood: Likelihood
    ) -> "PseudoRows":
        """Take each of the `rows` on its own, as if z lay about its value with unit std."""
        blank = cls(values, np.zeros(len(values)), known_noise, rows, likelihood)
        return blank._moved(*blank._matched(values[rows], np.ones(len(rows))))

    @classmethod
    def given(cls, mean: Floats, variance: Floats, likelihood: Likelihood) -> "PseudoRows":
        """Return rows that all have the likelihood, given predictions that have not seen them."""
        zeros = np.zeros(len(mean))
        blank = cls(zeros, zeros, zeros, np.arange(len(mean)), likelihood)
        return blank._moved(*blank._matched(mean, variance))

    @property
    def noise(self) -> Floats:
        return self.known_noise + self.added_noise

    def _matched(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the values and the precisions that suit these predictions of the rows."""
        variance = np.maximum(variance, self.likelihood.least_variance)
        seen_mean, seen_variance = self.likelihood.tilt(mean, variance)
        precisions = np.maximum(1 / seen_variance - 1 / variance, _LEAST_PRECISION)
        return mean + (seen_mean - mean) * (1 + 1 / (precisions * variance)), precisions

    def _moved(self, own_values: Floats, precisions: Floats) -> "PseudoRows":
        values = self.values.copy()
        added_noise = self.added_noise.copy()
        values[self.rows] = own_values
        added_noise[self.rows] = 1 / precisions
        return replace(self, values=values, added_noise=added_noise)

    def swept(self, field: PilotField) -> "PseudoRows":
        """Update all the rows a few times, under one kernel."""
        pseudo = self
        rows = self.rows
        is_exact = len(self.values) <= MAX_EXACT
        coefficients = field.coefficients(self.values, self.noise)
        for _ in range(_N_EXACT_SWEEPS if is_exact else _N_SWEEPS):
            mean, variance = field.leave_one_out(pseudo.values, pseudo.noise, rows, coefficients)
            values, precisions = self._matched(mean[:, 0], variance + self.known_noise[rows])
            new = _DAMPING * precisions
            old = (1 - _DAMPING) / pseudo.added_noise[rows]
            pseudo = self._moved(
                (new * values + old * pseudo.values[rows]) / (new + old), new + old
            )
        return pseudo

    def settle(self, pilot: Pilot, n_rounds: int) -> tuple["PseudoRows", PilotField]:
        """Fit a kernel and update the rows, in turn."""
        field = pilot.fit(self.values, self.noise)
        pseudo = self.swept(field)
        for _ in range(n_rounds - 1):
            field = field.refit(pseudo.values, pseudo.noise)
            pseudo = pseudo.swept(field)
        return pseudo, field
