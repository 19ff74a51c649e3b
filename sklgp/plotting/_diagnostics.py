"""Whether a fit can be trusted: chains, stacking weights and intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import model_with
from sklgp._core.typing import Floats

from ._canvas import VERBATIM, Display, add_legend, axes_for, label_axes, with_defaults


@dataclass(eq=False)
class TraceDisplay(Display):
    """The chains of a treed model, one panel per quantity. They should overlap, with no drift.

    Parameters
    ----------
    traces : dict of ndarray of shape (n_chains, n_draws)
        The draws of each quantity.
    """

    traces: Mapping[str, Floats]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        names: Sequence[str] | None = None,
        *,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Draw entries of a sampled model's `trace_`.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            A model that samples partitions, such as TreedGPRegressor.
        names : sequence of str, default=None
            The entries to draw. None means the log posterior and the number of parts.
        target : int, default=None
            The column of y, if there are several.
        ax : array of matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        display : TraceDisplay
            The drawn display.
        """
        trace = model_with(estimator, "trace_", "TreedGPRegressor or another sampler").trace_
        if names is None:
            names = ["log_posterior", next(name for name in trace if name.startswith("n_"))]
        wanted = [names] if isinstance(names, str) else list(names)
        index = Target(estimator, target).index
        if not wanted or set(wanted) - set(trace):
            raise ValueError(f"names must be among {list(trace)}, got {names!r}.")
        traces = {name: np.atleast_3d(trace[name])[..., index] for name in wanted}
        return cls(traces).plot(ax, **style)

    def _axes(self, ax: Any) -> Any:
        return axes_for(ax, len(self.traces))

    def _draw(self, axes: Any, **style: Any) -> None:
        for ax, (name, draws) in zip(axes, self.traces.items(), strict=True):
            ax.plot(draws.T, **with_defaults(style, linewidth=0.8, alpha=0.8))
            label_axes(ax, ["draw", name])


@dataclass(eq=False)
class StackingWeightsDisplay(Display):
    """The two levels of a stacked model's weights, in two panels.

    Parameters
    ----------
    weights : ndarray of shape (n_partitions, n_candidates)
        The candidates' weights within each partition.
    partition_weights : ndarray of shape (n_partitions,)
        The partitions' own weights.
    candidates : sequence of str
        A description of each candidate.
    """

    weights: Floats
    partition_weights: Floats
    candidates: Sequence[str]

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **style: Any) -> Self:
        """Draw a stacked model's `weights_` and `partition_weights_`.

        Parameters
        ----------
        estimator : fitted StackedSpatialRegressor, bare or wrapped
            The model.
        ax : pair of matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``imshow``.

        Returns
        -------
        display : StackingWeightsDisplay
            The drawn display.
        """
        model = model_with(estimator, "partition_weights_", "StackedSpatialRegressor")
        candidates = [
            f"nu {one['nu']:g}, length {np.min(one['length_scale']):.2g}, "
            f"noise ratio {one['noise_ratio']:.2g}"
            for one in model.grid_
        ]
        return cls(model.weights_, model.partition_weights_, candidates).plot(ax, **style)

    def _axes(self, ax: Any) -> Any:
        # A quarter of an inch for each candidate's label.
        height = max(3.5, 0.25 * len(self.candidates))
        return axes_for(ax, 2, size=(11, height))

    def _draw(self, axes: Any, **style: Any) -> None:
        within, across = axes
        self.image_ = within.imshow(
            self.weights.T, **with_defaults(style, aspect="auto", cmap="Blues", vmin=0, vmax=1)
        )
        within.figure.colorbar(self.image_, ax=within, label="weight within the partition")
        within.set_yticks(
            range(len(self.candidates)), self.candidates, fontsize="small", **VERBATIM
        )
        across.stairs(self.partition_weights, np.arange(len(self.weights) + 1) - 0.5, fill=True)
        across.set_ylabel("weight of the partition")
        for ax in axes:
            ax.set_xlabel("partition")
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)


@dataclass(eq=False)
class IntervalCalibrationDisplay(Display):
    """The share of held-out values inside central intervals, against what was promised.

    A curve below the diagonal means intervals that are too narrow.

    Parameters
    ----------
    confidence, coverage : ndarray of shape (n_levels,)
        The promised and the observed shares.
    name : str
        The curve's name in the legend.
    """

    confidence: Floats
    coverage: Floats
    name: str

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        name: str | None = None,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Measure the coverage of the model's own intervals, and draw it.

        Parameters
        ----------
        estimator : fitted estimator, bare or wrapped
            An sklgp estimator or one with ``predict(return_std=True)``.
        X : array-like of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their observed values.
        name : str, default=None
            The curve's name. None means the model's class.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        display : IntervalCalibrationDisplay
            The drawn display.
        """
        surrogate = Target(estimator, target, any_model=True)
        rows = surrogate.prepare(X)
        values = surrogate.observed(y, len(rows))
        rows = rows[~np.isnan(values)]
        values = surrogate.in_model_units(values[~np.isnan(values)])
        # The probability of the narrowest central interval that holds each value.
        chance_below = surrogate.call("predict_cdf", rows, values)
        needed = np.sort(np.abs(2 * chance_below - 1))
        confidence = np.linspace(0, 1, 101)
        coverage = np.searchsorted(needed, confidence, side="right") / len(needed)
        return cls(confidence, coverage, name or type(surrogate.model).__name__).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        ax.plot([0, 1], [0, 1], color="0.6", linestyle=":")
        (self.line_,) = ax.plot(self.confidence, self.coverage, **{"label": self.name, **style})
        label_axes(ax, ["probability of the interval", "share of values inside"])
        add_legend(ax)
