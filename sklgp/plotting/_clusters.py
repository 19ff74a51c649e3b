"""The clusters of a product partition model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import model_with, unwrap
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import unbroken_longitudes

from ._canvas import VERBATIM, Display, label_axes, with_defaults
from ._view import Features, View

# An ellipse of so many standard deviations holds 86% of a normal cloud.
_REACH = 2
# Matplotlib's default cycle has so many colours. Smaller clusters than those are drawn in grey.
_N_COLORS = 10
_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 100)).view(float).reshape(-1, 2)


@dataclass(eq=False)
class ClusterDisplay(Display):
    """The training rows, coloured by cluster, with an ellipse around each of the ten largest.

    A cluster is labelled with its number and, in brackets, how sure the model is of it.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 2)
        The rows, in the two columns shown.
    clusters : ndarray of shape (n_samples,)
        Each one's cluster, or -1 if it is in none.
    certainty : ndarray of shape (n_clusters,)
        The probability that two rows of a cluster are together.
    labels : sequence of str
        The names of the columns.
    """

    points: Floats
    clusters: Indices
    certainty: Floats
    labels: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        *,
        features: Features | None = None,
        target: int | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Draw the most typical partition of the training rows.

        Parameters
        ----------
        estimator : fitted ProductPartitionRegressor, bare or wrapped
            The model.
        X : array-like of shape (n_samples, n_features), default=None
            The training rows, which only a pipeline needs.
        features : pair of int or str, default=None
            The columns on the x and y axes. None means the first two spatial ones, and then
            covariates. In a pipeline it means the first two.
        target : int, default=None
            The column of y, if there are several.
        ax : matplotlib axes, default=None
            Where to draw. None makes a new figure.
        **style : dict
            Passed to matplotlib's ``scatter``.

        Returns
        -------
        display : ClusterDisplay
            The drawn display.
        """
        model = model_with(estimator, "clusters_", "ProductPartitionRegressor")
        index = Target(estimator, target).index
        described = model.clusters_[index] if isinstance(model.clusters_, list) else model.clusters_
        if features is None:
            if model.n_features_in_ < 2:
                raise ValueError("ClusterDisplay needs two columns, and the model has one.")
            first = [] if unwrap(estimator).steps else described.features.tolist()
            features = list(dict.fromkeys([*first, 0, 1]))[:2]
        view = View(estimator, X, features)
        view.require(2)
        clusters = np.atleast_2d(model.labels_)[index]
        if len(view.points) != len(clusters):
            raise ValueError("X must be the training rows.")
        points = view.points
        if model.coordinates == "lonlat":
            for axis in np.flatnonzero(np.equal(view.columns, described.features[0])):
                points[:, axis] = unbroken_longitudes(points[:, axis])
        return cls(points, clusters, described.certainty, view.labels).plot(ax, **style)

    def _draw(self, axes: Any, **style: Any) -> None:
        (ax,) = axes
        palette = np.array([*(f"C{number}" for number in range(_N_COLORS)), "0.75"])
        colors = palette[np.minimum(self.clusters, _N_COLORS)]
        self.scatter_ = ax.scatter(*self.points.T, **with_defaults(style, c=colors, s=10))
        self.ellipses_ = []
        for number, certainty in enumerate(self.certainty[:_N_COLORS]):
            own = self.points[self.clusters == number]
            center = own.mean(axis=0)
            variances, directions = np.linalg.eigh(np.cov(own.T, bias=True))
            outline = center + _REACH * (_CIRCLE * np.sqrt(np.abs(variances))) @ directions.T
            self.ellipses_ += ax.plot(*outline.T, color=palette[number], linewidth=1.5)
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": palette[number]}
            text = f"{number} ({certainty:.2f})"
            ax.text(*center, text, ha="center", va="center", bbox=box, **VERBATIM)
        label_axes(ax, self.labels)
