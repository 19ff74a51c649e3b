"""The posterior of the coefficients from all the cells together.

It is the conjugate posterior under a block Vecchia likelihood. A few sites from all over come
first. Then each cell is conditioned on those, and on the part of its halo in earlier cells.
"""

from itertools import chain

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import Blocks, whiten
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.trend import replicate_contrasts
from sklgp._utils.linalg import reduce_rows
from sklgp._utils.parallel import Runner, in_tasks

from .broad_field import N_KNOTS, BroadField
from .conjugate import ConjugatePosterior, update
from .expert import MAX_NATIVE_ROWS, ExpertRows
from .grid import Candidate
from .priors import Prior

# Sites from all over. They carry the dependence over long distances, which decides the intercept.
_N_SPREAD_SITES = 120


def _triangle(candidate: Candidate, broad: BroadField | None, parts: list[ExpertRows]) -> Floats:
    """Return a triangle with the inner products of the parts' whitened, scored rows."""
    table = Sites.join([part.table for part in parts])
    sizes = [len(part.table) for part in parts]
    rows = np.full((len(parts), max(sizes)), -1, dtype=np.intp)
    is_filled = np.arange(max(sizes)) < np.array(sizes)[:, None]
    rows[is_filled] = np.arange(sum(sizes))
    blocks = Blocks(rows, np.array([part.n_scored for part in parts], np.intp), np.ones(len(rows)))
    values = np.hstack([table.values, broad(table.points)]) if broad else table.values
    covariance = candidate.covariance
    noise = table.noise(candidate.noise_ratio)
    if len(parts) == 1 and sizes[0] > MAX_NATIVE_ROWS:
        dense = DenseKriging(covariance, table.points, values, noise)
        whitened = (dense.factor.T @ dense.dual)[-parts[0].n_scored :]
    else:
        whitened = whiten(covariance, table.points, values, noise, blocks)
    return reduce_rows([whitened])


def shared_posterior(
    candidate: Candidate,
    prior: Prior,
    sites: Sites,
    n_rows: int,
    cells: Indices,
    cores: list[Indices],
    halos: list[Indices],
    with_broad_field: bool,
    runner: Runner,
) -> ConjugatePosterior:
    """Return the posterior under one candidate, and perhaps a broad field.

    The sites are in random order.
    """
    spread = np.arange(min(_N_SPREAD_SITES, len(cells)))
    parts = [ExpertRows(sites.take(spread), len(spread))]
    for cell, (core, halo) in enumerate(zip(cores, halos, strict=True)):
        scored = core[core >= len(spread)]
        earlier = halo[(cells[halo] < cell) & (halo >= len(spread))]
        rows = np.concatenate([spread, earlier, scored])
        if len(scored):
            parts.append(ExpertRows(sites.take(rows), len(scored)))
    broad = None
    width = sites.n_targets + sites.terms.shape[1]
    if with_broad_field and len(prior.mean) and len(cells) >= N_KNOTS:
        broad = BroadField(sites.points[:N_KNOTS], candidate)
        width += N_KNOTS
    tasks = in_tasks(parts, [3e6 + (len(part.table) + width) ** 3 / 3 for part in parts])
    triangles = runner.stream(
        _triangle, [(candidate, broad, task) for task in tasks], "Pooling cells"
    )
    # The broad field is the same for all the rows of a site, so their contrasts have none of it.
    contrasts = (
        np.pad(chunk, [(0, 0), (0, width - chunk.shape[1])])
        for chunk in replicate_contrasts(candidate.covariance, sites)
    )
    whitened = reduce_rows(chain(triangles, contrasts))
    if broad:
        return broad.integrate_out(prior, whitened, n_rows)
    return update(prior, whitened, n_rows)
