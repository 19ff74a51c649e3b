"""A target's own posterior, corrected by what the other targets add in a coregion.

The coregion predicts the target from its own sites alone, and with help. The model's own fit is
better than the first. Their difference is added to the second, as far as the target's own rows
still decide. So where the others add nothing, nothing changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows, Tangents
from sklgp._predictive.joint import Independent, JointSum, Scaled
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Slopes
from sklgp._utils.parallel import Runner, batches

from .cokriging import CoKriging, Estimate
from .effects.posterior import EffectsPosterior
from .universal import UniversalKriging

# A slope is taken over this share of a site's size.
_STEP = 0.1


class _Own(NamedTuple):
    """The target's own estimate, and the mean and variance of its trend."""

    estimate: Estimate
    trend: Floats
    trend_variance: Floats


@dataclass(frozen=True)
class CoKriged:
    """The posterior of a coregion's `member`, with any effects that it has."""

    own: UniversalKriging
    effects: EffectsPosterior | None
    cokriging: CoKriging
    member: int

    @property
    def cost(self) -> float:
        return self.own.cost + self.cokriging.cost + (self.effects.cost if self.effects else 0)

    def _own(self, rows: Rows) -> _Own:
        moments = self.own.moments(rows)
        mean = moments.mean[:, 0]
        field = moments.std(include_noise=False)[:, 0] ** 2
        noise = moments.noise[:, 0]
        if self.effects:
            mean, field, noise = np.add([mean, field, noise], self.effects.estimate(rows))
        # The coregion has a mean of its own, but knows nothing of the covariates.
        doubt = (moments.loadings**2).sum(axis=1) * (len(self.own.basis.terms) > 1)
        trend = self.own.basis(rows) @ self.own.trend.coefficients[:, 0]
        return _Own(Estimate(mean, field + 1e-200, noise), trend, doubt)

    def _corrected(self, found: _Own, alone: Estimate, helped: Estimate) -> Estimate:
        own = found.estimate
        whole = (helped.field + helped.noise) / (alone.field + alone.noise)
        share = np.minimum(np.minimum(helped.field / alone.field, whole), 1)
        mean = found.trend + helped.mean + share * (own.mean - found.trend - alone.mean)
        field = share * helped.field / alone.field * own.field
        field += (1 - share) * (helped.field + found.trend_variance)
        noise = (share * own.noise + (1 - share) * alone.noise) * helped.noise / alone.noise
        widening = share + (1 - share) * self.cokriging.coregion.optimism[self.member]
        corrected = np.array([mean, widening * field, widening * noise])
        # Effects may know more than all the targets' neighbours do, as a season does in a forecast.
        ratios = np.minimum((own.field + own.noise) / (corrected[1:].sum(axis=0) + 1e-200), 1e50)
        return Estimate(*corrected + (own - corrected) / (1 + ratios**4))

    def _estimates(self, rows: Rows) -> tuple[Floats, ...]:
        """Return the corrected estimate, and the target's own field's variance."""
        designs = self.cokriging.designs(self.member, rows.points)
        is_measured = self.cokriging.measured(rows.points, designs)
        own = self._own(rows)
        pair = self.cokriging.estimates(self.member, rows.points, designs, is_measured)
        return *self._corrected(own, *pair), own.estimate.field

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        mean, field, noise, _ = self._estimates(rows)
        std = np.sqrt(field + include_noise * noise)
        return Marginals(mean[None, :, None], std[None, :, None], self.own.degrees)

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointSum:
        """Scale the target's own errors. What lasts in them, such as a station's effect, stays."""
        tasks = [(rows.take(part),) for part in batches(len(rows.points), self.cost)]
        mean, field, noise, own_field = runner.concatenate(self._estimates, tasks, "Predicting")
        parts = list(self.own.joint(rows, False, runner).parts)
        parts += self.effects.errors(rows, False, runner.local) if self.effects else []
        scaled = Scaled(np.sqrt(field / own_field), parts)
        return JointSum(
            mean[:, None], [scaled, Independent(np.sqrt(include_noise * noise)[:, None])]
        )

    def slopes(self, rows: Rows, tangents: Tangents) -> Slopes:
        """Take central differences with the designs held, and leave any shared nugget out."""
        cokriging = self.cokriging
        designs = cokriging.designs(self.member, rows.points)
        nowhere = np.zeros((len(rows.points), len(designs)), dtype=bool)
        own_mean = self._own(rows).estimate.mean
        means, variances = self.own.slopes(rows, tangents)
        own = np.array([means[0, ..., 0], variances[..., 0]])
        own += self.effects.slopes(rows, tangents) if self.effects else 0
        out = np.empty(own[0].shape)
        for direction in range(out.shape[1]):
            points, covariates = (part[:, direction] for part in tangents)
            step = _STEP / (np.abs(points * cokriging.same_site.maps[0]).max() or 1.0)
            sides = []
            for move in (step, -step):
                moved = Rows(rows.points + move * points, rows.covariates + move * covariates)
                found = self._own(moved)
                mean = own_mean + move * own[0, :, direction]
                found = found._replace(estimate=found.estimate._replace(mean=mean))
                pair = cokriging.estimates(self.member, moved.points, designs, nowhere)
                sides.append(self._corrected(found, *pair).mean)
            out[:, direction] = (sides[0] - sides[1]) / (2 * step)
        # The target's own variance stands, about the new slope.
        return Slopes(out[None, ..., None], (own[1] + (out - own[0]) ** 2)[..., None])
