"""A field's joint distribution: the wavelets' own covariance, plus the detail's."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process.kernels import Matern

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.columns import Rows
from sklgp._data.sites import first_rows, label_sites, shuffled_sites
from sklgp._predictive.joint import Correlation, ScaledJoint
from sklgp._predictive.sequential import SequentialCorrelation, error_correlation
from sklgp._solvers.features import TAIL
from sklgp._utils.parallel import Runner, batches

from .detail import Detail
from .field import Field, Spread
from .member import Member

# Scattered rows share few of the fine features, so these tiles are small.
_TILE_ROWS = 64
_NUMBERS_AT_ONCE = 2 * 10**7
# The range of the prior beyond the box, as a share of its longest side.
_FAR_RANGE = 0.25


class _Loadings:
    """One member's errors at some rows, as sums of independent standard normal variables.

    The levels beyond the finest are left out. `tail` is their variance.
    """

    def __init__(self, member: Member, points: Floats, terms: Floats) -> None:
        self.member = member
        self.points = points
        self.terms = terms
        variances = member.variances.copy()
        self.tail = TAIL * member.basis.combine(points, variances, squared=True)[-1]
        variances[member.kept] = 0
        dropped = np.flatnonzero(variances)
        self._places = member.basis.places(dropped)
        self._std = np.sqrt(variances[dropped])

    def _kept(self) -> Iterator[tuple[Indices, Indices, Floats]]:
        return self.member.basis.blocks(self.points, self.member.places, self.terms)

    def _dropped(self) -> Iterator[tuple[Indices, Indices, Floats]]:
        nothing = self.terms[:, :0]
        return self.member.basis.blocks(self.points, self._places, nothing, max_rows=_TILE_ROWS)

    def add_covariance(self, out: Floats) -> None:
        """Add the covariance between the rows."""
        loadings = np.empty((len(self.points), len(self.member.root)))
        for rows, active, block in self._kept():
            loadings[rows] = block.T @ self.member.root[active]
        for part in batches(len(out), loadings.size / 4):
            out[part] += loadings[part] @ loadings.T
        seen: list[tuple[Indices, Indices, Floats]] = []
        for rows, active, block in self._dropped():
            block = block * self._std[active, None]
            out[np.ix_(rows, rows)] += block.T @ block
            position = np.full(len(self._std), -1)
            position[active] = np.arange(len(active))
            for other_rows, other_active, other_block in seen:
                shared = position[other_active]
                product = block[shared[shared >= 0]].T @ other_block[shared >= 0]
                out[np.ix_(rows, other_rows)] += product
                out[np.ix_(other_rows, rows)] += product.T
            seen.append((rows, active, block))

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        """Add a draw to each column."""
        root = self.member.root
        size = max(1, _NUMBERS_AT_ONCE // (1 + len(self._std) + len(root) + root.size // 1000))
        for start in range(0, out.shape[1], size):
            columns = out[:, start : start + size]
            kept = root @ rng.standard_normal((len(root), columns.shape[1]))
            dropped = self._std[:, None] * rng.standard_normal((len(self._std), columns.shape[1]))
            for blocks, coefficients in ((self._kept(), kept), (self._dropped(), dropped)):
                for rows, active, block in blocks:
                    columns[rows] += block.T @ coefficients[active]


@dataclass(frozen=True)
class WaveletJoint:
    """A row is its mean, plus `scale` times the members' summed errors, plus further parts.

    Those are the `loadings` times standard normal variables, each of `others` on its own rows,
    `site_std` times an error per site, and the noise.
    """

    mean: Floats
    members: list[_Loadings]
    scale: Floats
    loadings: Floats
    others: list[tuple[Indices, ScaledJoint]]
    sites: Indices
    site_std: Floats
    noise_std: Floats

    def covariance(self) -> Floats:
        """Return the covariance, with shape (rows, rows, 1)."""
        out = np.zeros((len(self.mean),) * 2)
        for member in self.members:
            member.add_covariance(out)
        for part in batches(len(out), 100 * len(out)):
            out[part] *= self.scale[part, None] * self.scale
            out[part] += self.loadings[part] @ self.loadings.T
            out[part] += (self.sites[part, None] == self.sites) * (
                self.site_std[part, None] * self.site_std
            )
        for rows, other in self.others:
            covariance = other.covariance()[..., 0]
            for part in batches(len(rows), 100 * len(rows)):
                out[np.ix_(rows[part], rows)] += covariance[part]
        out[np.diag_indices(len(out))] += self.noise_std**2
        return out[..., None]

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return draws, with shape (rows, 1, n_samples)."""
        out = np.zeros((len(self.mean), n_samples))
        for member in self.members:
            member.add_draws(out, rng)
        shared = rng.standard_normal((self.loadings.shape[1], n_samples))
        at_sites = np.empty((self.sites.max() + 1, n_samples))
        for part in batches(len(at_sites), 100 * n_samples):
            rng.standard_normal(out=at_sites[part])
        for part in batches(len(out), (100 + len(shared)) * n_samples):
            draws = out[part]
            draws *= self.scale[part, None]
            draws += self.mean[part, None] + self.loadings[part] @ shared
            draws += self.site_std[part, None] * at_sites[self.sites[part]]
            draws += self.noise_std[part, None] * rng.standard_normal(draws.shape)
        for rows, other in self.others:
            draws = other.sample(n_samples, rng)[:, 0]
            for part in batches(len(rows), 100 * n_samples):
                out[rows[part]] += draws[part]
        return out[:, None]


def _scaled(std: Floats, labels: Indices, correlation: Correlation) -> ScaledJoint:
    zeros = np.zeros((len(std), 1))
    return ScaledJoint(zeros, std[:, None], zeros, zeros[:, :0], labels, correlation)


def _detail_errors(detail: Detail, queries: Floats, std: Floats, runner: Runner) -> ScaledJoint:
    given = (detail.covariance, detail.points, detail.noise)
    return _scaled(std, *error_correlation(*given, queries, None, False, runner, detail.search))


def _unfolded(field: Field, points: Floats) -> Floats:
    """Return points in the box's units, with no gap cut out and no limit on their distance."""
    frame = field.frame
    offsets = points[:, frame.columns] - [ends[0] for ends in frame.stretches]
    return np.ascontiguousarray(
        np.clip(offsets, -1e40 * frame.units, 1e40 * frame.units) / frame.units
    )


def _far_errors(points: Floats, std: Floats, runner: Runner) -> ScaledJoint:
    labels = shuffled_sites(points, np.random.default_rng(0))
    sites = points[first_rows(labels)]
    covariance = kernel_form(Matern(_FAR_RANGE), sites).covariance()
    no_rows = np.empty((len(sites), 0), dtype=np.intp)
    correlation = SequentialCorrelation.from_designs(
        covariance, sites[:0], np.empty(0), sites, no_rows, np.ones(len(sites)), runner
    )
    return _scaled(std, labels, correlation)


def joint_distribution(
    field: Field, rows: Rows, include_noise: bool, runner: Runner
) -> WaveletJoint:
    """Return the joint distribution of a field at these rows."""
    tasks = [(rows.take(part),) for part in batches(len(rows.points), field.cost)]
    means, spreads = zip(*runner.stream(field.predict, tasks, "Predicting"), strict=True)
    spread = Spread(*map(np.concatenate, zip(*spreads, strict=True)))
    points = field.frame(rows.points)
    terms = field.trend(rows)
    members = [_Loadings(member, points, terms) for member in field.members]
    scale = field.unit * np.sqrt(spread.share)

    others = []
    if field.detail:
        std = field.unit * np.sqrt(spread.detail)
        others.append((np.arange(len(std)), _detail_errors(field.detail, rows.points, std, runner)))
    if len(far := np.flatnonzero(spread.beyond)):
        std = (scale * np.sqrt(spread.beyond))[far]
        others.append((far, _far_errors(_unfolded(field, rows.points[far]), std, runner)))
    return WaveletJoint(
        field.center + field.unit * np.concatenate(means),
        members,
        scale / np.sqrt(len(members)),
        np.hstack([scale[:, None] * spread.disagreement, field.unit * spread.slopes]),
        others,
        label_sites(points),
        scale * np.sqrt(np.mean([member.tail for member in members], axis=0)),
        field.unit * np.sqrt(spread.noise * include_noise),
    )
