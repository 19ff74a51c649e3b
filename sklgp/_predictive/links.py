"""Increasing maps from a model's latent value z to a continuous y."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import boxcox, inv_boxcox

from sklgp._core.typing import Floats


class Warp(NamedTuple):
    """z is ``center + slope * BoxCox(u)``, where u is ``(y - origin) / span``.

    A negative `span` suits a long lower tail. Beyond the u of the data, from `low` to `high`, the
    curve goes on as a line: an exponentiated t has no mean, and a trend would explode.
    """

    power: float
    origin: float
    span: float
    low: float
    high: float
    center: float = 0.0
    slope: float = 1.0

    def __call__(self, y: Floats) -> Floats:
        u = (y - self.origin) / self.span
        inside = np.clip(u, self.low, self.high)
        curve = boxcox(inside, self.power) + (u - inside) * inside ** (self.power - 1)
        return self.center + self.slope * curve

    def inverse(self, z: Floats) -> Floats:
        curve = (z - self.center) / self.slope
        inside = np.clip(curve, *boxcox([self.low, self.high], self.power))
        u = inv_boxcox(inside, self.power)
        low_slope, high_slope = np.power([self.low, self.high], 1 - self.power)
        beyond = curve - inside
        return self.origin + self.span * (u + beyond * np.where(beyond < 0, low_slope, high_slope))

    def log_slope(self, y: Floats) -> Floats:
        """Return the log of dz/dy."""
        inside = np.clip((y - self.origin) / self.span, self.low, self.high)
        return np.log(self.slope / self.span) + (self.power - 1) * np.log(inside)


class Link(Protocol):
    """A map that is flat at its `bounds`, outside the latent `limits`. `unit` is y's spread."""

    @property
    def bounds(self) -> tuple[float, float]: ...

    @property
    def limits(self) -> tuple[float, float]: ...

    @property
    def unit(self) -> float: ...

    def value(self, z: Floats) -> Floats: ...

    def latent(self, y: Floats) -> Floats:
        """Return the largest z whose value is at most y, for y within the bounds."""

    def log_slope(self, y: Floats) -> Floats:
        """Return the log of dz/dy."""


@dataclass(frozen=True)
class Clipped:
    """A warp, if there is one, and then a clip. Beyond any `edges`, y jumps to its bound."""

    warp: Warp | None
    bounds: tuple[float, float]
    unit: float
    edges: tuple[float, float] | None = None

    @property
    def limits(self) -> tuple[float, float]:
        lower, upper = self.latent(np.array(self.bounds))
        return lower, upper

    def value(self, z: Floats) -> Floats:
        y = self.warp.inverse(z) if self.warp else z
        if self.edges in (None, self.bounds):
            return np.clip(y, *self.bounds)
        assert self.edges
        return np.select([y <= self.edges[0], y >= self.edges[1]], list(self.bounds), y)

    def latent(self, y: Floats) -> Floats:
        y = np.clip(y, *self.edges) if self.edges else y
        return self.warp(y) if self.warp else y

    def log_slope(self, y: Floats) -> Floats:
        return self.warp.log_slope(y) if self.warp else np.zeros(y.shape)


@dataclass(frozen=True)
class Tabulated:
    """A map of its own in each row, by its values at ``start + step * (0, 1, ...)``.

    `start` and `step` have shape (rows, 1). Arguments have their rows on the last axis but one.
    """

    start: Floats
    step: Floats
    values: Floats
    bounds: tuple[float, float]
    unit: float
    limits: tuple[float, float] = (-np.inf, np.inf)

    def _piece(self, place: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the piece that serves a place on the grid, its first value, and its rise."""
        piece = np.clip(place, 0, self.values.shape[1] - 2).astype(np.intp)
        rows = np.arange(len(self.values))[:, None]
        first = self.values[rows, piece]
        return piece, first, self.values[rows, piece + 1] - first

    def value(self, z: Floats) -> Floats:
        place = (z - self.start) / self.step
        piece, first, rise = self._piece(place)
        return np.clip(first + (place - piece) * rise, *self.bounds)

    def _piece_at(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        return self._piece((self.values <= y).sum(axis=1, keepdims=True) - 1.0)

    def latent(self, y: Floats) -> Floats:
        piece, first, rise = self._piece_at(y)
        on_flat = np.where(y >= first, np.inf, -np.inf)
        with np.errstate(over="ignore"):
            share = np.divide(y - first, rise, out=on_flat, where=rise > 0)
            return self.start + self.step * (piece + share)

    def log_slope(self, y: Floats) -> Floats:
        return np.log(self.step) - np.log(np.maximum(self._piece_at(y)[2], 1e-300))
