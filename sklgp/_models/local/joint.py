"""A field's joint distribution: its own marginals, tied by the leading kernel's correlation."""

import numpy as np

from sklgp._data.columns import Rows
from sklgp._predictive.joint import ScaledJoint
from sklgp._predictive.sequential import error_correlation
from sklgp._utils.parallel import Runner, batches

from .field import Field


def joint_distribution(
    field: Field, rows: Rows, include_noise: bool, as_matrix: bool, runner: Runner
) -> ScaledJoint:
    """Return the joint distribution of a field's targets at these rows."""
    tasks = [(rows.take(part),) for part in batches(len(rows.points), field.cost)]
    parts = [prediction[:4] for prediction in runner.stream(field.predict, tasks, "Predicting")]
    mean, signal, noise, loadings = map(np.concatenate, zip(*parts, strict=True))

    leader = field.leader
    labels, correlation = error_correlation(
        leader.covariance,
        field.sites.points,
        leader.noise,
        rows.points,
        field.dense,
        as_matrix,
        runner,
        field.search,
    )
    noise_std = np.sqrt(noise * include_noise)
    return ScaledJoint(
        mean, np.sqrt(signal), noise_std, loadings, labels, correlation, field.degrees
    )
