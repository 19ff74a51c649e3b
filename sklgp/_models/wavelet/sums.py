"""The sums over the rows that the variational bound needs of one grid's wavelets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._solvers.features import Sums
from sklgp._utils.parallel import Runner

from .basis import Basis
from .features import add_submatrix


class Batch(NamedTuple):
    """Rows in the box, with their noise precisions. `columns` holds the terms, then the target."""

    places: Floats
    columns: Floats
    precisions: Floats


class Energies(NamedTuple):
    """Each feature's sum of squares over the rows: plain, and weighted by their precisions."""

    plain: Floats
    weighted: Floats

    def best_features(self, variances: Floats, count: int) -> Indices:
        """Return the features that explain most, given their prior variances.

        Times the variance, the plain energy is what a feature does for the squared error, and the
        weighted one what it does for the bound. Their geometric mean serves both.
        """
        scores = variances * np.sqrt(self.plain * self.weighted)
        useful = np.flatnonzero(scores > 0)
        # On a grid many features tie, and rounding errors must not decide between them.
        rounded = np.round(np.log(scores[useful]), 2)
        best_first = useful[np.argsort(-rounded, kind="stable")]
        return np.sort(best_first[:count])


def _total(results: Iterator[Floats]) -> Floats:
    total = next(results)
    for result in results:
        total += result
    return total


def sum_energies(basis: Basis, batches: list[Batch], runner: Runner) -> Energies:
    """Return the energies of all the features."""
    tasks = [(batch.places, batch.precisions) for batch in batches]
    return Energies(*_total(runner.stream(basis.energies, tasks, "Choosing features")))


def _products(basis: Basis, addresses: Indices, batch: Batch) -> Floats:
    """Return the weighted products of some features and the batch's columns."""
    size = len(addresses) + batch.columns.shape[1]
    products = np.zeros((size, size))
    scales = np.sqrt(batch.precisions)
    for _, active, block in basis.blocks(batch.places, addresses, batch.columns, scales):
        add_submatrix(products, active, block @ block.T)
    return products


def sum_rows(
    basis: Basis, batches: list[Batch], energies: Energies, kept: Indices, runner: Runner
) -> Sums:
    """Return the sums for a bound whose inducing variables are the `kept` features."""
    addresses = basis.addresses(kept)
    tasks = [(basis, addresses, batch) for batch in batches]
    products = _total(runner.stream(_products, tasks, "Summing features"))
    precisions = np.concatenate([batch.precisions for batch in batches])
    trace = energies.weighted * basis.left_out_shares(kept)
    return Sums.from_products(kept, products, trace, precisions)
