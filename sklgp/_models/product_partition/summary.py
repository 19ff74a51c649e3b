"""The typical partition's clusters, as users read them."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import Bunch

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import unbroken_longitudes
from sklgp._data.labels import rows_by_label
from sklgp._data.training import TargetScaling
from sklgp._estimator.reporting import noise_and_trend
from sklgp._mcmc.consensus import counterparts, group_certainty, largest_first
from sklgp._utils.number_text import number_text

from .posterior import ClusterPosterior


def typical_labels(posterior: ClusterPosterior, typical: int) -> Indices:
    """Return the ordinary rows' clusters in one draw, numbered from the largest."""
    labels = posterior.draws[typical].labels
    return largest_first(labels)[labels]


def _ellipse(places: Floats, on_sphere: bool) -> tuple[Floats, Floats]:
    """Return the mean and the covariance of some places. A longitude may cross the date line."""
    if on_sphere:
        places = np.column_stack([unbroken_longitudes(places[:, 0]), places[:, 1:]])
    offsets = places - places.mean(axis=0)
    return places.mean(axis=0), offsets.T @ offsets / len(places)


def describe_clusters(
    posterior: ClusterPosterior,
    typical: Indices,
    sample_labels: Indices,
    places: Floats,
    on_sphere: bool,
    n_covariates: int,
    scaling: TargetScaling,
) -> Bunch:
    """Return the arrays that `ProductPartitionRegressor.clusters_` documents.

    `sample_labels` and `places` have a row for each of the user's. A cluster's line is averaged
    over the draws, each of which offers its cluster that holds the most of this one's rows.
    """
    draws = np.array([draw.labels for draw in posterior.draws], dtype=np.intp)
    matches = np.array([counterparts(one, typical).argmax(axis=1) for one in draws])
    sizes = draws.max(axis=1) + 1
    lines = []
    for own in matches.T:
        shares = [np.eye(1, size, match)[0] for size, match in zip(sizes, own, strict=True)]
        lines.append(noise_and_trend([posterior.line_estimates(shares, n_covariates)], scaling))
    members = np.flatnonzero(sample_labels >= 0)
    groups = [members[rows] for rows in rows_by_label(sample_labels[members])]
    centers, covariances = zip(*(_ellipse(places[rows], on_sphere) for rows in groups), strict=True)
    names = ("intercept", "coef", "coef_std", "noise_level")
    return Bunch(
        n_clusters=len(groups),
        n_samples=np.array(list(map(len, groups))),
        center=np.array(centers),
        covariance=np.array(covariances),
        certainty=group_certainty(typical, draws),
        **{name: np.array([line[f"{name}_"] for line in lines]) for name in names},
    )


def clusters_text(
    clusters: Bunch, spatial_names: Sequence[str], covariate_names: Sequence[str], digits: int
) -> str:
    """Return a few lines on each cluster."""
    lines = []
    for number in range(clusters.n_clusters):
        reaches = np.sqrt(np.diagonal(clusters.covariance[number]))
        place = ", ".join(
            f"{name} {number_text(center, reach / 10 or np.inf, digits)} +/- {reach:.2g}"
            for name, center, reach in zip(
                spatial_names, clusters.center[number], reaches, strict=True
            )
        )
        size = clusters.n_samples[number]
        lines += [
            f"cluster {number}: {size} row{'s' * int(size > 1)}, "
            f"certainty {clusters.certainty[number]:.2f}",
            f"    at {place}",
            f"    intercept {clusters.intercept[number]:.{digits}g}, "
            f"noise std {np.sqrt(clusters.noise_level[number]):.{digits}g}",
        ]
        lines += [
            f"    slope of {name} {slope:.{digits}g} +/- {std:.2g}"
            for name, slope, std in zip(
                covariate_names, clusters.coef[number], clusters.coef_std[number], strict=True
            )
        ]
    return "\n".join(lines) + "\n"
