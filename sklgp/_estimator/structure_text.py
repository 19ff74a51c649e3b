"""What a fit has found, in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Indices
from sklgp._solvers.effects.blocks import Block, LevelBlock

from .structure import Structure

# Dates are held as seconds.
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


class ColumnNames(NamedTuple):
    """The names behind each column of the points and then of the covariates, and the dates."""

    names: Sequence[Sequence[str]]
    dates: Sequence[str]

    def of(self, columns: Indices | Sequence[int]) -> str:
        names = list(dict.fromkeys(name for column in columns for name in self.names[column]))
        return names[0] if len(names) == 1 else f"({', '.join(names)})"


def _period(period: float, is_date: bool) -> str:
    if not is_date:
        return f"{period:.4g}"
    unit, size = next((one for one in _TIME_UNITS if period >= 1.5 * one[1]), _TIME_UNITS[-1])
    return f"{period / size:.4g} {unit}"


def _sentence(block: Block, names: ColumnNames) -> str:
    if not isinstance(block, LevelBlock):
        name = names.of([block.kind.axis.column])
        return f"a cycle in {name} with period {_period(block.kind.period, name in names.dates)}"
    levels = block.kind
    what = (
        f"a slope in {names.of([levels.slope.column])}"
        if levels.slope
        else "an offset"
        if levels.tracks
        else "an effect"
    )
    kind = "tracks in" if levels.tracks else "values of"
    return f"{what} for each of {len(block.points):,} {kind} {names.of(levels.columns)}"


def describe_structure(
    structure: Structure, rotated: dict[int, Indices], n_targets: int, names: ColumnNames
) -> list[str]:
    """Return a sentence for each finding. `rotated` has the turned columns of some series."""
    _, components, ties, coregions, peaks = structure.learned
    found = [
        (number, _sentence(block, names))
        for number, posterior in structure.effects.items()
        for block in posterior.blocks
    ]
    found += [
        (number, f"a narrow {'peak' if peak.mean[0] > 0 else 'dip'} near row {peak.row} of X")
        for number, own_peaks in enumerate(peaks)
        for peak in own_peaks
    ]
    found += [(number, f"rotated axes in {names.of(own)}") for number, own in rotated.items()]
    owner = "component" if components else "target"
    sentences = [
        text if n_targets == 1 else f"{owner} {n}: {text}"
        for n, text in sorted(found, key=lambda pair: pair[0])
    ]
    if components:
        count = len(components.loadings)
        sentences.insert(0, f"{n_targets:,} targets made of {count} component{'s' * (count > 1)}")
    elif ties:
        sentences.append("targets that are correlated")
    for coregion in coregions:
        for target in coregion.served:
            others = ", ".join(map(str, np.setdiff1d(coregion.targets, target)))
            sentences.append(f"target {target}: gaps filled with the help of target {others}")
    return sentences
