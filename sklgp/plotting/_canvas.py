"""Axes to draw on, and text that is drawn as typed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

# Without this, matplotlib reads dollar signs in a user's text as mathematics.
VERBATIM = {"parse_math": False, "usetex": False}
# Five panels of 3.2 inches fill a wide screen.
_PANELS_PER_ROW = 5
_PANEL_WIDTH = 3.2
_PANEL_HEIGHT = 3
# Matplotlib refuses each of these keywords beside the one on its right.
_CONFLICTS = {
    "linewidth": "lw",
    "linestyle": "ls",
    "color": "c",
    "c": "color",
    "vmin": "norm",
    "vmax": "norm",
}


def with_defaults(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return the caller's style, and the defaults that it leaves open."""
    allowed = {key: value for key, value in defaults.items() if _CONFLICTS.get(key) not in style}
    return allowed | style


def axes_for(
    ax: Any, n_panels: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> Any:
    """Return the caller's axes as a flat array, or those of a new figure."""
    if ax is not None:
        if np.size(ax) != n_panels:
            raise ValueError(f"ax must hold {n_panels} axes, got {np.size(ax)}.")
        return np.ravel(ax)
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("sklgp.plotting needs matplotlib: pip install matplotlib") from error
    n_columns = min(n_panels, _PANELS_PER_ROW)
    n_rows = math.ceil(n_panels / n_columns)
    if n_panels > 1 and size is None:
        size = (_PANEL_WIDTH * n_columns, _PANEL_HEIGHT * n_rows)
    _, grid = pyplot.subplots(
        n_rows, n_columns, figsize=size, squeeze=False, layout="constrained", **options
    )
    for unused in grid.flat[n_panels:]:
        unused.remove()
    return grid.ravel()[:n_panels]


def label_axes(ax: Any, labels: Sequence[str]) -> None:
    """Name the x axis, and the y axis if there is a second label."""
    for setter, label in zip((ax.set_xlabel, ax.set_ylabel), labels, strict=False):
        setter(label, **VERBATIM)


def add_legend(ax: Any, **options: Any) -> None:
    """Draw the legend, with its labels as typed."""
    for text in ax.legend(**options).get_texts():
        text.set(**VERBATIM)


class Display(ABC):
    """Computed values that can be drawn on one panel or several."""

    @abstractmethod
    def _draw(self, axes: Any, **style: Any) -> None: ...

    def _axes(self, ax: Any) -> Any:
        return axes_for(ax)

    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw the display, and set `ax_` and `figure_`.

        Parameters
        ----------
        ax : matplotlib axes, or an array with one for each panel, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to the matplotlib call that draws the main artist.

        Returns
        -------
        display : Display
            This display.
        """
        axes = self._axes(ax)
        self._draw(axes, **style)
        self.ax_ = axes[0] if len(axes) == 1 else axes
        self.figure_ = axes[0].figure
        return self
