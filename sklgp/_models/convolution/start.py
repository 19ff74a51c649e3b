"""Where the chains start: a tree that is grown greedily, from scores of single knots.

With m and v a weight's posterior mean and variance, and L its prior variance, the other weights
leave it the likelihood exp(q w - s w^2 / 2), for s = 1 / v - 1 / L and q = m / v. So a variance t
would add (q^2 t / (1 + s t) - log(1 + s t)) / 2 to the log evidence (Tipping and Faul, 2003). Sums
of those over boxes suggest cuts, and the exact evidence decides.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.trees.space import CUT, LEFT
from sklgp._solvers.frontal import FrontalFactor

from .problem import KnotProblem, KnotTree
from .sampler import KnotSampler

# A level's variance is sought among rungs this far apart.
_STEP = 4
# Bumps that are not in use each claim all of a signal that they would share. So a box is also tried
# with a variance that is this many rungs lower.
_OVERCOUNT = 8
# A box must promise so many nats, which is about what the prior asks for one cut.
_LEAST_GAIN = 10.0
# The search ends after so many boxes in a row have failed, or so much work, in rough nanoseconds.
_MOST_FAILURES = 4
_MOST_WORK = 3e9


class _Box(NamedTuple):
    """The nodes from `low` to `high` of a leaf, where a level would get another rung."""

    gain: float
    leaf: int
    level: int
    low: Indices
    high: Indices
    inner: int
    outer: int


def _tune(sampler: KnotSampler, problem: KnotProblem, levels: range) -> None:
    """Offer some levels of each leaf other rungs, or none, and each cut a shift."""
    nodes, rungs = sampler.state()

    def is_better(table: np.ndarray, entry: tuple[int, int], value: float) -> bool:
        before = table[entry]
        table[entry] = value
        if not (is_taken := value >= 0 and sampler.try_tree(nodes, rungs)):
            table[entry] = before
        return is_taken

    def climb(table: np.ndarray, entry: tuple[int, int], step: int) -> None:
        for signed in (step, -step):
            while sampler.work < _MOST_WORK and is_better(table, entry, table[entry] + signed):
                pass

    for node in range(len(nodes)):
        if nodes[node, LEFT] >= 0:
            climb(nodes, (node, CUT), 2 ** (len(problem.lowest) - levels.stop))
            continue
        for level in np.intersect1d(np.flatnonzero(rungs[node]), levels)[::-1]:
            if sampler.work < _MOST_WORK and not is_better(rungs, (node, level), 0):
                climb(rungs, (node, level), _STEP)


def _likelihoods(problem: KnotProblem, variances: Floats, noise: float) -> tuple[Floats, Floats]:
    """Return each knot's s and q squared, given the present variances."""
    products = problem.products
    n_knots = len(variances)
    with np.errstate(divide="ignore"):
        precisions = np.append(1 / variances, problem.term_precisions)
    factor = FrontalFactor.of(products, precisions)
    means = np.append(factor.mean(), -1)
    diagonal = sparse.eye_array(len(means), format="csr") * 0.0
    factor.add_covariance(diagonal, 1.0)
    squares = products.diagonal()
    s = squares[:n_knots].copy()
    q = (squares * means - products @ means - means @ products)[:n_knots]
    used = np.flatnonzero(variances)
    doubts = np.maximum(diagonal.data[used], 1e-300)
    s[used] = np.maximum(1 / doubts - precisions[used], 0)
    q[used] = means[used] / doubts
    return s, q * q / noise


def _best_run(places: Indices, gains: Floats) -> tuple[int, int]:
    """Return the first and the last place of the run whose gains have the greatest sum."""
    distinct, labels = np.unique(places, return_inverse=True)
    totals = np.append(0, np.cumsum(np.bincount(labels, gains)))
    last = (totals[1:] - np.minimum.accumulate(totals[:-1])).argmax()
    return distinct[totals[: last + 1].argmin()], distinct[last]


def _best_box(nodes: Indices, gains: Floats) -> tuple[Indices, Indices]:
    """Grow a box from the best knot, one axis at a time."""
    low = nodes[:, gains.argmax()].copy()
    high = low.copy()
    for axis in np.tile(np.arange(len(nodes)), 3):
        is_within = (nodes >= low[:, None]) & (nodes <= high[:, None])
        is_within[axis] = True
        crossed = is_within.all(axis=0)
        low[axis], high[axis] = _best_run(nodes[axis, crossed], gains[crossed])
    return low, high


def _boxes(problem: KnotProblem, tree: KnotTree, noise: float, levels: range) -> Iterator[_Box]:
    """Yield the most promising box for some levels of each leaf."""
    leaves = tree.rules().apply(problem.levels.T)
    rungs = tree.rungs[leaves, problem.knot_levels]
    s, q_squared = _likelihoods(problem, problem.variances(rungs), noise)
    for level in levels:
        for leaf in np.unique(leaves[problem.knot_levels == level]):
            own = np.flatnonzero((leaves == leaf) & (problem.knot_levels == level))
            present = tree.rungs[leaf, level]
            options = np.r_[present, 0, problem.lowest[level] : problem.highest + 1 : _STEP]
            t = problem.variances(options)[:, None]
            gains = (q_squared[own] * t / (1 + s[own] * t) - np.log1p(s[own] * t)) / 2
            nodes = problem.levels[:, own].astype(np.intp)
            inner, outer = np.maximum(gains - gains[1], 0).sum(axis=1).argmax(), 1
            for _ in range(2):
                low, high = _best_box(nodes, gains[inner] - gains[outer])
                is_inside = ((nodes >= low[:, None]) & (nodes <= high[:, None])).all(axis=0)
                inner, outer = (gains @ is_inside).argmax(), (gains @ ~is_inside).argmax()
            gain = gains[inner] @ is_inside + gains[outer] @ ~is_inside - gains[0].sum()
            # A side of the box that no knot of the level lies beyond needs no cut.
            half_step = 2 ** (len(problem.lowest) - 1 - level) // 2
            low = np.where(low > nodes.min(axis=1), low - half_step, -1)
            high = np.where(high < nodes.max(axis=1), high + half_step, -1)
            yield _Box(gain, leaf, level, low, high, options[inner], options[outer])


def _with_box(tree: KnotTree, box: _Box, n_levels: Indices) -> KnotTree:
    """Cut a box out of a leaf, and off it first the sides that leave the most outside."""
    cuts = [(low / n_levels[axis], axis, low - 1, True) for axis, low in enumerate(box.low)]
    cuts += [(1 - high / n_levels[axis], axis, high, False) for axis, high in enumerate(box.high)]
    nodes = list(tree.nodes)
    rungs = list(tree.rungs)
    inner, outer = tree.rungs[[box.leaf, box.leaf]]
    inner[box.level] = box.inner
    outer[box.level] = box.outer
    node = box.leaf
    for _, axis, cut, keeps_right in sorted(cuts, reverse=True):
        if cut >= 0:
            nodes[node] = np.array([len(nodes), len(nodes) + 1, axis, cut])
            node = len(nodes) + keeps_right
            nodes += [np.full(4, -1)] * 2
            rungs += [outer] * 2
    rungs[node] = inner
    return KnotTree(np.array(nodes), np.array(rungs))


def _take_a_box(sampler: KnotSampler, problem: KnotProblem, levels: range) -> bool:
    """Try the best boxes, each with its cuts and without, and say whether one was taken."""
    tree = sampler.state()
    boxes = sorted(_boxes(problem, tree, sampler.noise, levels), key=lambda box: -box.gain)
    for box in boxes[:_MOST_FAILURES]:
        if box.gain < _LEAST_GAIN:
            break
        nowhere = np.full(len(box.low), -1)
        variants = [box._replace(low=nowhere, high=nowhere), box]
        if box.inner - _OVERCOUNT >= problem.lowest[box.level]:
            variants += [one._replace(inner=box.inner - _OVERCOUNT) for one in variants]
        trials = [_with_box(tree, variant, problem.n_levels) for variant in variants]
        # All are tried, so that the best one stands.
        if sum(sampler.try_tree(*one) for one in trials if len(one.nodes) < 2 * problem.max_leaves):
            return True
    return False


def first_tree(problem: KnotProblem) -> KnotTree:
    """Find where each level is needed, from the coarsest on.

    A fine level can do the work of any coarser one, so those have their turn first, and are then
    left alone until the end.
    """
    empty = KnotTree(np.full((1, 4), -1), np.zeros((1, len(problem.lowest))))
    sampler = KnotSampler(problem, empty, 0)
    n_levels = len(problem.lowest)
    for levels in [
        *(range(max(level - 1, 0), level + 1) for level in range(n_levels)),
        range(n_levels),
    ]:
        while sampler.work < _MOST_WORK and _take_a_box(sampler, problem, levels):
            _tune(sampler, problem, levels)
    _tune(sampler, problem, range(n_levels))
    return sampler.state()
