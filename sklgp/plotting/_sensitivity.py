"""Which inputs matter, and how."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch

from ..inspection import main_effects, sobol_indices
from ._canvas import VERBATIM, Display, axes_for, label_axes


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
        estimator : fitted sklgp estimator, or a pipeline that ends in one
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
        ax.set(xlabel="share of the output's variance", ylim=(len(places) - 0.5, -0.5))
        ax.legend()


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
        estimator : fitted sklgp estimator, or a pipeline that ends in one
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
            grid, options = result.grid_values[k], style
            if isinstance(grid[0], str):
                labels, grid = np.unique(grid, return_inverse=True)
                ax.set_xticks(range(len(labels)), labels, **VERBATIM)
                options = {"marker": "o", "linestyle": "", **style}
            (line,) = ax.plot(grid.astype(float), result.mean[k], **options)
            band = ax.fill_between if options is style else ax.vlines
            band(
                grid.astype(float),
                result.lower[k],
                result.upper[k],
                color=line.get_color(),
                alpha=0.25,
            )
            label_axes(ax, [result.feature_names[k], "average output"][: 1 + (k == 0)])
