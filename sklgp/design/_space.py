"""A space of named settings, and its three forms: dicts, a table of numbers, and the unit cube."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.categories import MAX_CATEGORIES
from sklgp._data.inputs import as_frame, is_series

# A distribution with no end is searched up to this much probability from that side.
_TAIL = 1e-3
# A value that went through single precision may pass the end of its range by this share.
_ROUNDING = float(np.finfo(np.float32).eps)
# Whole numbers beyond this are not all floats.
_LARGEST_INTEGER = 2**53


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(-1e300 < cast(float, value) < 1e300)


def _within(value: Any, low: float, high: float) -> float | None:
    if not _is_number(value):
        return None
    nearest = min(max(float(value), low), high)
    return nearest if abs(nearest - value) <= _ROUNDING * abs(nearest) else None


@dataclass(frozen=True)
class Interval:
    """Any number from `low` to `high`. The other entries have the same members."""

    low: float
    high: float

    def from_unit(self, unit: Floats) -> Floats:
        """Return the table's numbers at some places in [0, 1]."""
        return np.clip((1 - unit) * self.low + unit * self.high, self.low, self.high)

    def to_unit(self, numbers: Floats) -> Floats:
        """Undo `from_unit`."""
        return (numbers - self.low) / (self.high - self.low or 1.0)

    def features(self, numbers: Floats) -> Floats:
        """Return the columns that a surrogate sees."""
        return numbers[:, None]

    def number(self, value: Any) -> float | None:
        """Return the table's number for a user's value, or None if that lies outside."""
        return _within(value, self.low, self.high)

    def value(self, number: float) -> Any:
        """Undo `number`."""
        return float(number)


@dataclass(frozen=True)
class _Integers:
    values: range

    def from_unit(self, unit: Floats) -> Floats:
        places = np.minimum(np.floor(unit * len(self.values)), len(self.values) - 1)
        return self.values.start + self.values.step * places

    def to_unit(self, numbers: Floats) -> Floats:
        return ((numbers - self.values.start) / self.values.step + 0.5) / len(self.values)

    def features(self, numbers: Floats) -> Floats:
        return numbers[:, None]

    def number(self, value: Any) -> float | None:
        is_whole = _is_number(value) and value == int(value)
        return float(value) if is_whole and int(value) in self.values else None

    def value(self, number: float) -> Any:
        return int(number)


@dataclass(frozen=True)
class _Distributed:
    """A surrogate sees the quantile, so a log-uniform setting is modelled on its log scale."""

    distribution: Any

    @property
    def is_continuous(self) -> bool:
        return not hasattr(self.distribution, "pmf")

    def from_unit(self, unit: Floats) -> Floats:
        low, high = self.distribution.support()
        unit = np.clip(unit, _TAIL * np.isinf(low), 1 - _TAIL * np.isinf(high))
        return np.clip(self.distribution.ppf(unit), low, high).astype(np.float64)

    def to_unit(self, numbers: Floats) -> Floats:
        own = 0 if self.is_continuous else self.distribution.pmf(numbers)
        return self.distribution.cdf(numbers) - own / 2

    def features(self, numbers: Floats) -> Floats:
        return self.to_unit(numbers)[:, None]

    def number(self, value: Any) -> float | None:
        number = _within(value, *self.distribution.support())
        if number is None or self.is_continuous:
            return number
        return number if self.distribution.pmf(number) > 0 else None

    def value(self, number: float) -> Any:
        return float(number) if self.is_continuous or number % 1 else int(number)


@dataclass(frozen=True)
class _Labels:
    labels: list[Any]

    def from_unit(self, unit: Floats) -> Floats:
        return np.minimum(np.floor(unit * len(self.labels)), len(self.labels) - 1)

    def to_unit(self, numbers: Floats) -> Floats:
        return (numbers + 0.5) / len(self.labels)

    def features(self, numbers: Floats) -> Floats:
        return np.eye(len(self.labels))[numbers.astype(np.intp)]

    def number(self, value: Any) -> float | None:
        for place, label in enumerate(self.labels):
            if label is value or np.array_equal(_boxed(label), _boxed(value)):
                return float(place)
        # An object that defines no equality comes back from a pickle as another one.
        texts = [repr(label) for label in self.labels]
        return float(texts.index(repr(value))) if repr(value) in texts else None

    def value(self, number: float) -> Any:
        return self.labels[int(number)]


def _boxed(label: Any) -> np.ndarray:
    return np.asarray(label, dtype=object)


Entry = Interval | _Integers | _Distributed | _Labels


def _read_entry(name: Any, given: Any) -> Entry:
    if isinstance(given, tuple) and len(given) == 2 and all(map(_is_number, given)):
        if given[0] <= given[1]:
            return Interval(float(given[0]), float(given[1]))
    elif isinstance(given, range):
        if given and max(abs(given[0]), abs(given[-1])) < _LARGEST_INTEGER:
            return _Integers(given)
    elif isinstance(given, list | set | frozenset | np.ndarray):
        listed = given.tolist() if isinstance(given, np.ndarray) else given
        labels = listed if isinstance(listed, list) else sorted(listed, key=repr)
        if len(labels) > MAX_CATEGORIES:
            raise ValueError(
                f"space[{name!r}] has {len(labels):,} categories, and the limit is "
                f"{MAX_CATEGORIES}. For numbers in order, give a range."
            )
        if labels:
            return _Labels(list(labels))
    elif hasattr(given, "dist") and hasattr(given, "ppf") and _is_number(given.ppf(0.5)):
        return _Distributed(given)
    raise ValueError(
        f"space[{name!r}] must be a (low, high) tuple in order, a range, a frozen SciPy "
        f"distribution or a list of categories, and not empty, got {given!r}."
    )


class Space:
    """A table has a column for each entry, which holds its number or the place of its label."""

    def __init__(self, space: Mapping[Any, Any]) -> None:
        if not isinstance(space, Mapping) or not space:
            raise ValueError(f"space must be a dict with an entry for each setting, got {space!r}.")
        self._given = dict(space)
        self.entries = [_read_entry(name, given) for name, given in space.items()]
        self.is_label = np.array([isinstance(entry, _Labels) for entry in self.entries])

    def __len__(self) -> int:
        return len(self.entries)

    def _each(self, method: str, table: Floats) -> Floats:
        pairs = zip(self.entries, table.T, strict=True)
        return np.column_stack([getattr(entry, method)(column) for entry, column in pairs])

    def from_unit(self, unit: Floats) -> Floats:
        """Return the table of some points of the unit cube, or of the nearest inside it."""
        return self._each("from_unit", np.clip(unit, 0, 1))

    def to_unit(self, table: Floats) -> Floats:
        """Undo `from_unit`."""
        return self._each("to_unit", table)

    def features(self, table: Floats) -> Floats:
        """Return the rows that a surrogate sees."""
        return self._each("features", table)

    def unit_slopes(self, slopes: Floats) -> Floats:
        """Turn slopes along the features into slopes in the unit cube. Labels get none."""
        out = np.zeros((len(slopes), len(self)))
        ends = self.from_unit(np.outer([0, 1], np.ones(len(self))))
        start = 0
        for place, entry in enumerate(self.entries):
            low, high = entry.features(ends[:, place])
            if not self.is_label[place]:
                out[:, place] = slopes[:, start] * (high - low)
            start += len(low)
        return out

    def distances(self, first: Floats, second: Floats) -> Floats:
        """Return distances between two tables' rows in the unit cube, where labels lie 1 apart."""
        squares = np.zeros((len(first), len(second)))
        columns = zip(self.to_unit(first).T, self.to_unit(second).T, self.is_label, strict=True)
        for own, other, is_label in columns:
            steps = own[:, None] - other
            squares += steps != 0 if is_label else steps * steps
        return np.sqrt(squares)

    def points(self, table: Floats) -> list[dict[Any, Any]]:
        """Return a table's rows as the user reads them."""
        named = list(zip(self._given, self.entries, strict=True))
        return [
            {name: entry.value(number) for (name, entry), number in zip(named, row, strict=True)}
            for row in table
        ]

    def read(self, X: Any) -> Floats:
        """Return the table of a dict, a list of dicts or a data frame."""
        if is_series(X) and hasattr(X, "items"):
            # One row of a pandas frame.
            X = dict(X.items())
        frame = as_frame(X)
        points = X if frame is None else frame.rows(named=True)
        if isinstance(points, Mapping):
            points = [points]
        if not isinstance(points, Sequence) or not all(isinstance(p, Mapping) for p in points):
            raise ValueError(f"X must be a dict, a list of dicts or a data frame, got {X!r}.")
        return np.array([self._row(point) for point in points]).reshape(-1, len(self))

    def _row(self, point: Mapping[Any, Any]) -> list[float]:
        if unknown := [name for name in point if name not in self._given]:
            raise ValueError(f"A point has the entry {unknown[0]!r}, which the space lacks.")
        row = []
        for (name, given), entry in zip(self._given.items(), self.entries, strict=True):
            if name not in point:
                raise ValueError(f"A point lacks the entry {name!r}.")
            number = entry.number(point[name])
            if number is None:
                allowed = given.support() if isinstance(entry, _Distributed) else given
                shown = np.array(allowed).tolist() if isinstance(allowed, tuple) else allowed
                raise ValueError(
                    f"The entry {name!r} is {point[name]!r}, which is outside its space, {shown}."
                )
            row.append(number)
        return row
