"""From a model's latent distributions, in normalised units, to those of y."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._data.training import TargetScaling
from sklgp._predictive.distribution import Batch, Distribution, PerTarget
from sklgp._predictive.joint import (
    Independent,
    Joint,
    Part,
    SharedByLabel,
    Widened,
    covariance_of,
    draw_batches,
)
from sklgp._predictive.linked_covariance import SCORES, hermite_loadings, link_covariance
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import N_TABULATED, Response
from sklgp._utils.parallel import batches
from sklgp._utils.validation import check_option

# The multiply-adds that one component of a row costs under an observation model, roughly.
_RESPONSE_COST = 5000


class Piece(NamedTuple):
    """Some consecutive rows, and their z: with its noise and, if the function is wanted, without.

    Both are ``shifts + factors * z`` for the z of the model's joint distribution.
    """

    part: slice
    noisy: Marginals
    field: Marginals | None
    shifts: Floats
    factors: Floats


def _moved(part: slice, step: int) -> slice:
    return slice(part.start + step, part.stop + step)


class Latent(NamedTuple):
    """One target's share of a `Piece`, and its observation model."""

    response: Response
    noisy: Marginals
    field: Marginals | None

    def distribution(self) -> Distribution:
        if self.field is None:
            return self.response.measured(self.noisy)
        return self.response.noise_free(self.noisy, self.field)

    def take(self, rows: slice) -> "Latent":
        return Latent(self.response, self.noisy.take(rows), self.field and self.field.take(rows))

    def loadings(self, std: Floats) -> Floats:
        """Return the Hermite coefficients of y, as a function of z's normal score."""
        own = self.field or self.noisy
        z = own.mean() + own.total_std() * SCORES
        if self.field is None:
            return hermite_loadings(self.response.typical_at(z), std)
        return hermite_loadings(self.response.function_at(z, self.noisy, self.field), std)


class DistributionMethods(ABC):
    """Adds what a model leaves out: novelty, fixed noise, y's units, and the observation model."""

    @abstractmethod
    def _target_scaling(self) -> TargetScaling:
        """Return the map from normalised targets to z."""

    @abstractmethod
    def _target_responses(self) -> list[Response]:
        """Return the map from z to y, for each target."""

    @abstractmethod
    def _blas_limit(self) -> AbstractContextManager:
        """Return the context for algebra that does not go through a runner."""

    @abstractmethod
    def _target_marginals(
        self, rows: Rows, include_noise: bool, with_spread: bool
    ) -> Iterator[Marginals]:
        """Yield the distributions of consecutive batches. Without spread only means are read."""

    @abstractmethod
    def _target_joint(self, rows: Rows, include_noise: bool) -> Joint:
        """Return the distribution of all the rows together."""

    @abstractmethod
    def _novelty_std(self) -> Floats:
        """Return the std of the effect of each kind of novelty, with shape (kinds, targets)."""

    @abstractmethod
    def _fixed_noise_std(self) -> Floats:
        """Return the std of each target's noise that the model's distributions leave out."""

    @property
    def _is_plain(self) -> bool:
        return all(response.is_plain for response in self._target_responses())

    @property
    def _is_linear(self) -> bool:
        return all(response.is_linear for response in self._target_responses())

    def _offsets(self, points: Floats) -> Floats:
        """Return what is added to the scaled targets to give z, with shape (rows, targets)."""
        offset = self._target_scaling().offset
        if self._is_plain:
            return offset[None]
        return offset + np.column_stack([one.offsets(points) for one in self._target_responses()])

    def _added_std(self, novelty: Indices) -> Floats:
        return np.sqrt((novelty >= 0) @ self._novelty_std() ** 2)

    def _latent_batches(
        self, rows: Rows, include_noise: bool, with_spread: bool = True
    ) -> Iterator[tuple[slice, Marginals]]:
        """Yield consecutive runs of rows, with their distributions of z."""
        part = slice(0, 0)
        noise_std = include_noise * self._fixed_noise_std()
        scale = self._target_scaling().scale
        for marginals in self._target_marginals(rows, include_noise, with_spread):
            part = slice(part.stop, part.stop + marginals.location.shape[1])
            if rows.novelty is not None and with_spread:
                added = self._added_std(rows.novelty[part])
                marginals = replace(marginals, std=np.hypot(marginals.std, added))
            if noise_std.any():
                marginals = replace(marginals, std=np.hypot(marginals.std, noise_std))
            yield part, marginals.rescaled(self._offsets(rows.points[part]), scale)

    def _by_target(self, noisy: Marginals, field: Marginals | None) -> list[Latent]:
        return [
            Latent(response, noisy.of_target(target), field and field.of_target(target))
            for target, response in enumerate(self._target_responses())
        ]

    def _corrections(self, rows: Rows, noisy: Marginals) -> tuple[Floats, Floats]:
        """Return shifts and factors of z, so that a curve turns no mere doubt into a mean."""
        shifts = np.zeros(noisy.location.shape[1:])
        factors = np.ones(shifts.shape)
        added = np.zeros(shifts.shape)
        if rows.novelty is not None:
            added = self._added_std(rows.novelty) * self._target_scaling().scale
        for target, (response, own, _) in enumerate(self._by_target(noisy, None)):
            column = slice(target, target + 1)
            if np.isfinite(response.top):
                factors[:, column] = response.narrowing(own)
                shifts[:, column] = (1 - factors[:, column]) * own.mean()
                own = own.rescaled(shifts[:, column], factors[:, column])
            if added.any() and not response.is_linear:
                shifts[:, column] += response.shift_to_keep_mean(own, (factors * added)[:, column])
        return shifts, factors

    def _pieces(self, rows: Rows, include_noise: bool, with_spread: bool = True) -> Iterator[Piece]:
        """Yield short runs of rows. The mean under a curve needs z both with noise and without."""
        needs_both = not (include_noise or self._is_linear)
        with_spread |= not self._is_linear
        for outer, noisy in self._latent_batches(rows, include_noise or needs_both, with_spread):
            fields = iter([(slice(0, outer.stop - outer.start), noisy)])
            if needs_both:
                fields = self._latent_batches(rows.take(outer), include_noise=False)
            cost = _RESPONSE_COST * (noisy.location[:, 0].size + needs_both * N_TABULATED)
            for inner, field in fields:
                for short in batches(inner.stop - inner.start, cost):
                    own = _moved(short, inner.start)
                    part = _moved(own, outer.start)
                    change = self._corrections(rows.take(part), noisy.take(own))
                    without = None if include_noise else field.take(short).rescaled(*change)
                    yield Piece(part, noisy.take(own).rescaled(*change), without, *change)

    def _batches(
        self, rows: Rows, include_noise: bool, with_spread: bool
    ) -> Iterator[tuple[slice, Batch]]:
        """Yield consecutive runs of rows, with their distributions of y."""
        check_option("include_noise", include_noise, (True, False))
        if self._is_plain:
            yield from self._latent_batches(rows, include_noise, with_spread)
            return
        for part, noisy, field, *_ in self._pieces(rows, include_noise, with_spread):
            yield part, self._observed(noisy, field)

    def _observed(self, noisy: Marginals, field: Marginals | None) -> PerTarget:
        targets = [latent.distribution() for latent in self._by_target(noisy, field)]
        return PerTarget(targets, field or noisy)

    def _event_variance(self, rows: Rows, target: int) -> Floats:
        """Return what rare events add to the variance of a new measurement in each row."""
        parts = []
        for _, noisy, *_ in self._pieces(rows, include_noise=True):
            latent = self._by_target(noisy, None)[target]
            calm = latent._replace(response=replace(latent.response, events=None))
            whole, rest = (one.distribution().total_std()[:, 0] for one in (latent, calm))
            parts.append((whole - rest) * (whole + rest))
        return np.concatenate(parts)

    def _whole_joint(self, rows: Rows, include_noise: bool) -> Joint:
        parts: list[Part] = []
        if rows.novelty is not None:
            parts += map(SharedByLabel, rows.novelty.T, self._novelty_std())
        if include_noise and (noise_std := self._fixed_noise_std()).any():
            parts.append(Independent(np.tile(noise_std, (len(rows.points), 1))))
        return Widened(self._target_joint(rows, include_noise), parts)

    def _covariance(self, rows: Rows, include_noise: bool) -> Floats:
        """Return the covariance of y, with shape (rows, rows, targets)."""
        with self._blas_limit():
            covariance = covariance_of(self._whole_joint(rows, include_noise))
        covariance *= self._target_scaling().scale ** 2
        if self._is_plain:
            return covariance
        stds: list[list[Floats]] = [[] for _ in self._target_responses()]
        loadings: list[list[Floats]] = [[] for _ in self._target_responses()]
        for _, noisy, field, *_ in self._pieces(rows, include_noise):
            for target, latent in enumerate(self._by_target(noisy, field)):
                stds[target].append(latent.distribution().total_std())
                if not latent.response.is_linear:
                    loadings[target].append(latent.loadings(stds[target][-1]))
        for target, own in enumerate(loadings):
            std = np.concatenate(stds[target])[:, 0]
            if own:
                link_covariance(covariance[..., target], np.concatenate(own), std)
            else:
                np.fill_diagonal(covariance[..., target], std * std)
        return covariance

    def _draws(
        self, rows: Rows, include_noise: bool, n_samples: int, rng: np.random.Generator
    ) -> Floats:
        """Return joint draws of y, with shape (rows, targets, n_samples)."""
        with self._blas_limit():
            draws = self._whole_joint(rows, include_noise).sample(n_samples, rng)
        draws *= self._target_scaling().scale[:, None]
        draws += self._offsets(rows.points)[..., None]
        if self._is_plain:
            return draws
        tail_factors = [one.tail_factors(n_samples, rng) for one in self._target_responses()]
        for part, noisy, field, shifts, factors in self._pieces(rows, include_noise):
            draws[part] *= factors[..., None]
            draws[part] += shifts[..., None]
            for target, latent in enumerate(self._by_target(noisy, field)):
                z = draws[part, target]
                for piece in draw_batches(z):
                    response, own_noisy, own_field = latent.take(piece)
                    if own_field is None:
                        z[piece] = response.measure(z[piece], own_noisy, tail_factors[target], rng)
                    else:
                        z[piece] = response.function_at(z[piece], own_noisy, own_field)
        return draws
