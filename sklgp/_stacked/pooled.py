"""The posterior of the coefficients from all the cells together.

It is the conjugate posterior under a block Vecchia likelihood. A few sites from all over come
first. Then each cell is conditioned on those, and on the part of its halo in earlier cells.
"""

import numpy as np

from .._likelihood import Blocks, whiten
from .._parallel import Runner, stop_if_cancelled
from .._typing import Floats, Indices
from .components import in_tasks
from .conjugate import Posterior, update
from .expert import Part
from .grid import Candidate
from .priors import Prior
from .table import Pooled

# These carry the dependence over long distances, which decides the intercept.
_N_SKELETON = 120


def _triangle(candidate: Candidate, parts: list[Part]) -> Floats:
    """Return a triangle with the inner products of the parts' whitened, scored rows."""
    whitened = []
    for table, targets, n_scored, _ in parts:
        stop_if_cancelled()
        blocks = Blocks(np.arange(len(targets))[None], np.array([n_scored], np.intp), np.ones(1))
        values, noise = np.hstack([targets, table.terms]), table.noise(candidate.noise_ratio)
        whitened.append(whiten(candidate.covariance, table.points, values, noise, blocks))
    return np.asarray(np.linalg.qr(np.vstack(whitened), mode="r"))


def pooled_posterior(
    candidate: Candidate,
    prior: Prior,
    pooled: Pooled,
    n_rows: int,
    cells: Indices,
    cores: list[Indices],
    halos: list[Indices],
    runner: Runner,
) -> Posterior:
    """Return the posterior under one candidate. The sites are in random order."""
    skeleton = np.arange(min(_N_SKELETON, len(cells)))
    parts = [Part(pooled.table.take(skeleton), pooled.targets[skeleton], len(skeleton))]
    for cell, (core, halo) in enumerate(zip(cores, halos, strict=True)):
        scored = core[core >= len(skeleton)]
        rows = np.concatenate(
            [skeleton, halo[(cells[halo] < cell) & (halo >= len(skeleton))], scored]
        )
        if len(scored):
            parts.append(Part(pooled.table.take(rows), pooled.targets[rows], len(scored)))
    tasks = in_tasks(parts, [3e6 + len(part.targets) ** 3 / 3 for part in parts])
    triangles = runner.map(_triangle, [(candidate, task) for task in tasks], "Pooling cells")
    return update(prior, np.vstack([*triangles, pooled.contrasts]), n_rows)
