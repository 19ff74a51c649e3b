"""Which inputs matter, and how."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch

from sklgp.inspection import main_effects, sobol_indices

from ._canvas import VERBATIM, Display, add_legend, axes_for, label_axes, with_defaults


@dataclass(eq=False)
class SobolDisplay(Display):
    """Each input's first-order and total Sobol index, with posterior intervals.

    Parameters
    ----------
    result : :class:`~sklearn.utils.Bunch`
        What :func:`~sklgp.inspection.sobol_indices` returned.
    """

    result: Bunch

    @classmethod
    def from_estimator(cls, estimator: Any, bounds: Any, *, ax: Any = None, **options: Any) -> Self:
        """Estimate the indices, and draw them.

        Parameters
        ----------
        estimator : fitted sklgp estimator, bare or wrapped
            The model.
        bounds : sequence or dict
            The inputs' distributions.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **options : dict
            Passed to :func:`~sklgp.inspection.sobol_indices`.

        Returns
        -------
        display : SobolDisplay
            The drawn display.
        """
        return cls(sobol_indices(estimator, bounds, **options)).plot(ax)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        places = np.arange(len(self.result.feature_names))
        for shift, key, label in [
            (-0.2, "first_order", "alone"),
            (0.2, "total_order", "with interactions"),
        ]:
            ax.barh(places + shift, self.result[key], **{"height": 0.4, "label": label, **style})
            ax.hlines(places + shift, *self.result[f"{key}_interval"].T, color="black")
        ax.set_yticks(places, self.result.feature_names, **VERBATIM)
        # Room for the legend, which matplotlib would place over the intervals.
        top = -0.5 - 0.12 * len(places)
        ax.set(xlabel="share of the output's variance", ylim=(len(places) - 0.5, top))
        add_legend(ax, loc="upper right", ncols=2)


@dataclass(eq=False)
class MainEffectsDisplay(Display):
    """The average output along each input, with a posterior band, one panel each.

    Parameters
    ----------
    result : :class:`~sklearn.utils.Bunch`
        What :func:`~sklgp.inspection.main_effects` returned.
    """

    result: Bunch

    @classmethod
    def from_estimator(cls, estimator: Any, bounds: Any, *, ax: Any = None, **options: Any) -> Self:
        """Estimate the main effects, and draw them.

        Parameters
        ----------
        estimator : fitted sklgp estimator, bare or wrapped
            The model.
        bounds : sequence or dict
            The inputs' distributions.
        ax : array of matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **options : dict
            Passed to :func:`~sklgp.inspection.main_effects`.

        Returns
        -------
        display : MainEffectsDisplay
            The drawn display.
        """
        return cls(main_effects(estimator, bounds, **options)).plot(ax)

    def _axes(self, ax: Any) -> Any:
        return axes_for(ax, len(self.result.feature_names), sharey=True)

    def _draw(self, axes: Any, **style: Any) -> None:
        result = self.result
        for k, ax in enumerate(axes):
            if result.is_categorical[k]:
                self._draw_categories(ax, k, style)
            else:
                self._draw_curve(ax, k, style)
            label_axes(ax, [result.feature_names[k]])
        axes[0].set_ylabel("average output", **VERBATIM)

    def _draw_curve(self, ax: Any, column: int, style: dict[str, Any]) -> None:
        result = self.result
        grid = result.grid_values[column].astype(float)
        (line,) = ax.plot(grid, result.mean[column], **style)
        lower = result.lower[column]
        upper = result.upper[column]
        ax.fill_between(grid, lower, upper, color=line.get_color(), alpha=0.25)

    def _draw_categories(self, ax: Any, column: int, style: dict[str, Any]) -> None:
        result = self.result
        grid = result.grid_values[column]
        # Categories repeat along the grid, so draw the first of each run.
        is_first = np.r_[True, grid[1:] != grid[:-1]]
        labels = [str(label) for label in grid[is_first]]
        places = np.arange(len(labels), dtype=float)
        ax.set_xticks(places, labels, **VERBATIM)
        ax.set_xlim(-0.5, len(labels) - 0.5)
        style = with_defaults(style, marker="o", linestyle="")
        (line,) = ax.plot(places, result.mean[column, is_first], **style)
        lower = result.lower[column, is_first]
        upper = result.upper[column, is_first]
        ax.vlines(places, lower, upper, linewidth=8, color=line.get_color(), alpha=0.25)
