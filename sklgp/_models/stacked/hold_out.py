"""Trials in gaps: what the experts would have predicted at sites inside hidden balls.

Nothing is refitted. A site is predicted by those cells around its ball that have not seen it, and
the global experts drop the ball's rows in closed form.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import rows_by_label
from sklgp._data.sites import Sites
from sklgp._fitting.holdout import HiddenBalls
from sklgp._utils.parallel import Runner

from .blending import CellBlender, anchors_share
from .components import Components
from .expert_set import ExpertSet, ExpertWeights
from .forgetting import hidden_means, hidden_variances


class Trials(NamedTuple):
    """One predictor's errors at the hidden sites, and the variances that it gave them.

    `gaps` and `worth` have an entry per site, and the rest have a column per target too.
    `other_variance` is that of the noise, and of the experts' disagreement.
    """

    gaps: Floats
    worth: Floats
    errors: Floats
    field_variance: Floats
    other_variance: Floats


class HeldOut(NamedTuple):
    """The trials of three predictors, at the same sites.

    `all_around` blends the cells on every side of the ball. Like the `global_experts`, it has to
    interpolate, so the two can be compared. `as_queried` blends the cells as a query would, which
    near the edge of a gap means the nearest cell alone. Its variances are therefore the ones that
    real predictions have at the same gap, and the ones to calibrate.
    """

    all_around: Trials
    as_queried: Trials
    global_experts: Trials


class _Pairs(NamedTuple):
    """Each hidden site with each cell that predicts it.

    `votes` are the anchors'. `rim` is the nearest site that the cell has seen, at `distances`.
    `reach` is that of the hidden site's anchors.
    """

    sites: Indices
    cells: Indices
    votes: Floats
    rim: Indices
    distances: Floats
    reach: Floats

    def blend(self, weights: Floats, n_sites: int) -> sparse.csc_array:
        """Return the matrix that averages each site's pairs with these weights."""
        weights = weights / np.bincount(self.sites, weights)[self.sites]
        entries = (self.sites, np.arange(len(weights)))
        return sparse.csc_array((weights, entries), shape=(n_sites, len(weights)))


def _find_pairs(cells: ExpertSet, blender: CellBlender, balls: HiddenBalls) -> _Pairs:
    """Let the anchors outside each ball vote, and drop the cells that have seen its site."""
    embed = blender.search.embed
    places = embed(balls.points)
    votes, reach = blender.shares_around(balls.points, balls.holes)
    distances = np.empty(len(votes.rows))
    rim = np.empty_like(votes.rows)
    # A cell may reach into the ball, so its gap is measured to what it has seen.
    for group in rows_by_label(votes.experts):
        seen = cells.members[votes.experts[group[0]]]
        to_seen = cdist(places[votes.rows[group]], embed(cells.table.points[seen]))
        distances[group] = to_seen.min(axis=1)
        rim[group] = seen[to_seen.argmin(axis=1)]
    pairs = _Pairs(votes.rows, votes.experts, votes.weights, rim, distances, reach[votes.rows])
    is_unseen = distances > 1e-150
    return _Pairs(*(column[is_unseen] for column in pairs))


def _predict_pairs(
    cells: ExpertSet, hidden: Sites, pairs: _Pairs, runner: Runner
) -> tuple[Floats, Floats, Floats]:
    """Return each pair's mean, its field variance, and its other variance."""
    assert cells.shared
    queries = hidden.take(pairs.sites)
    n_pairs = len(queries)
    shares = ExpertWeights(np.arange(n_pairs), pairs.cells, np.ones(n_pairs))
    parts = Components.join(cells.predict(queries.points, queries.terms, shares, True, runner))
    mean = parts.total(parts.mean, n_pairs)
    noise = parts.total(parts.noise_variance, n_pairs) * queries.shares[:, None]
    noise += queries.known_noise[:, None] * np.diag(cells.shared.covariance)
    disagreement = parts.total((parts.mean - mean[parts.rows]) ** 2, n_pairs)
    return mean, parts.total(parts.field_variance, n_pairs), noise + disagreement


def _blends(pairs: _Pairs, n_sites: int) -> tuple[list[sparse.csc_array], list[Floats]]:
    """Return the blends of `all_around` and `as_queried`, and each site's gap under each."""
    all_around = pairs.blend(pairs.votes, n_sites)
    with np.errstate(divide="ignore"):
        mean_gaps = 1 / (all_around @ (1 / pairs.distances))
    least_gaps = np.full(n_sites, np.inf)
    np.minimum.at(least_gaps, pairs.sites, pairs.distances)
    is_nearest = pairs.distances == least_gaps[pairs.sites]
    nearest = pairs.blend(pairs.votes * is_nearest, n_sites)
    widening = anchors_share(least_gaps[pairs.sites], pairs.reach)
    as_queried = all_around.multiply(widening) + nearest.multiply(1 - widening)
    return [all_around, sparse.csc_array(as_queried)], [mean_gaps, least_gaps]


def _predict_globally(
    global_experts: ExpertSet,
    balls: HiddenBalls,
    hidden: Sites,
    rim: Floats,
    blends: list[sparse.csc_array],
    runner: Runner,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the global experts' mean, field and other variance, and each blend's coarse field."""
    is_hidden = balls.hides(global_experts.table.points)
    tasks = [
        (global_experts, index, hidden, is_hidden[:, rows], rim, blends)
        for index, rows in enumerate(global_experts.members)
    ]
    means, fields = zip(*runner.map(hidden_means, tasks, "Holding out blocks"), strict=True)
    embed = balls.search.embed
    distances = cdist(embed(hidden.points), embed(global_experts.table.points))
    distances[is_hidden] = np.inf
    variances = [
        hidden_variances(global_experts, index, hidden, distances[:, rows])
        for index, rows in enumerate(global_experts.members)
    ]
    field, noise = np.mean(variances, axis=0)
    return np.mean(means, axis=0), field, noise + np.var(means, axis=0), np.mean(fields, axis=0)


def hold_out(
    cells: ExpertSet,
    blender: CellBlender,
    global_experts: ExpertSet,
    is_residual: bool,
    balls: HiddenBalls,
    targets: Floats,
    runner: Runner,
) -> HeldOut | None:
    """Predict the site of each ball without the ball. `targets` are those of all the sites.

    Return None if every cell has seen every hidden site.
    """
    pairs = _find_pairs(cells, blender, balls)
    tried = np.unique(pairs.sites)
    if not len(tried):
        return None
    hidden = cells.table.take(balls.sites)
    hidden = replace(hidden, terms=hidden.terms[:, : global_experts.table.terms.shape[1]])
    blends, gaps = _blends(pairs, len(hidden))
    means, fields, others = _predict_pairs(cells, hidden, pairs, runner)
    rim = cells.table.points[pairs.rim]
    *global_moments, coarse_fields = _predict_globally(
        global_experts, balls, hidden, rim, blends if is_residual else [], runner
    )

    def trials(gaps: Floats, mean: Floats, field: Floats, other: Floats) -> Trials:
        columns = (gaps, balls.worth, mean - targets[balls.sites], field, other)
        return Trials(*(column[tried] for column in columns))

    of_cells = []
    for number, blend in enumerate(blends):
        mean = blend @ means
        other = blend @ (others + (means - mean[pairs.sites]) ** 2)
        if is_residual:
            mean += coarse_fields[number]
        of_cells.append(trials(gaps[number], mean, blend @ fields, other))
    all_around, as_queried = of_cells
    return HeldOut(all_around, as_queried, trials(gaps[0], *global_moments))
