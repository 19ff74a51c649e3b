"""The Vecchia likelihood of a kernel's theta, on all sites or on a sample of its terms."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core import vecchia
from sklgp._core.covariance import (
    ObjectCovariance,
)
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import KernelForm, ObjectForm, kernel_form
from sklgp._data.sites import Sites
from sklgp._utils.parallel import batches, stop_if_cancelled

from .blocks import Blocks, bundler_for
from .criteria import ExactLoss
from .kernel_loss import KernelLoss, has_noise_field, new_gradient, training_patch
from .scatter import Scatter

# The loops over a block are made for small ones. Beyond this, LAPACK is two or three times as fast.
_LARGEST_FAST_BLOCK = 160


class VecchiaLikelihood:
    """Some terms of the likelihood of sites from `Sites.pool_equals`, summed over the targets.

    Calling it with a kernel gives that kernel's loss. `n_rows` is how many rows it is worth.
    Kernels that are not `is_plain_sum` need single rows.
    """

    def __init__(self, sites: Sites, blocks: list[Blocks]) -> None:
        # Copying out the sites in use makes an evaluation independent of the data's size.
        is_used = np.zeros(len(sites), dtype=bool)
        for part in blocks:
            is_used[part.rows] = True
        used = np.flatnonzero(is_used)
        self.sites = sites.take(used)
        places = np.empty(used[-1] + 1, dtype=np.intp)
        places[used] = np.arange(len(used))
        self.blocks = [
            Blocks(places[rows[part]], n_scored[part], weights[part])
            for rows, n_scored, weights in blocks
            for part in batches(len(rows), rows.shape[1] ** 2 * sites.n_targets)
        ]
        self._ranks = used
        self.n_rows = sum(float(part.weights @ part.n_scored) for part in blocks)
        self.is_exact = bool(blocks[0].n_scored[0] == len(sites))
        self.scatter = Scatter(sites, self.n_rows / len(sites)) if sites.replicates else None

    def through(self, seen: Callable[[Floats], Floats]) -> "VecchiaLikelihood":
        """Return the same terms, for kernels that see a function of the points."""
        narrow = copy(self)
        narrow.sites = replace(self.sites, points=seen(self.sites.points))
        return narrow

    def tilted(self, tilt: float) -> "VecchiaLikelihood":
        """Return the same terms, with their weights tilted further as in `sampled_blocks`."""
        weights = [
            part.weights * (1 + self._ranks[part.rows[:, -1]]) ** -tilt for part in self.blocks
        ]
        total = sum(own @ part.n_scored for own, part in zip(weights, self.blocks, strict=True))
        tilted = copy(self)
        tilted.blocks = [
            part._replace(weights=own * self.n_rows / total)
            for own, part in zip(weights, self.blocks, strict=True)
        ]
        return tilted

    def __call__(self, kernel: Kernel) -> KernelLoss:
        sites = self.sites
        form = kernel_form(kernel, sites.points)
        is_large_block = self.is_exact and len(sites) > _LARGEST_FAST_BLOCK
        if not (is_large_block and np.isclose(self.n_rows, len(sites)) and sites.shares.min() == 1):
            return VecchiaLoss(form, self)
        rows = Sites.of_rows(sites.points, sites.targets, sites.known_noise)
        loss = ExactLoss(form, [rows], "ml", always_floor=True)
        loss.n_rows = self.n_rows
        return loss


class VecchiaLoss(KernelLoss):
    """The negative log likelihood of one kernel's theta."""

    def __init__(self, form: KernelForm, likelihood: VecchiaLikelihood) -> None:
        self.form = form
        self.n_rows = likelihood.n_rows
        self._likelihood = likelihood

    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        sites = self._likelihood.sites
        blocks = self._likelihood.blocks
        covariance = self.form.covariance(theta)
        capacity = max(part.rows.shape[1] for part in blocks)
        patch, white = training_patch(covariance, sites.points, capacity)
        noise = sites.noise(white)
        loss = 0.0
        whole, gradient = new_gradient(covariance, patch)
        in_noise = np.zeros(len(sites)) if has_noise_field(covariance) else None
        for part in blocks:
            stop_if_cancelled()
            out = gradient if differentiate else None
            system = (sites.targets, noise)
            size = part.rows.shape[1]
            is_simple = part.n_scored.max() == 1
            if is_simple and (bundler := bundler_for(patch, size, *system, differentiate)):
                loss += bundler.negative_log_likelihood(part.rows, part.weights, sites.shares, out)
            else:
                loss += vecchia.negative_log_likelihood(
                    patch, *part, *system, sites.shares, out, in_noise
                )
        if isinstance(self.form, ObjectForm) or isinstance(covariance, ObjectCovariance):
            return loss, gradient[:-1]
        if has_noise_field(covariance):
            covariance.add_noise_gradient(sites.points, in_noise * sites.shares, whole)
        if scatter := self._likelihood.scatter:
            loss += scatter.add_loss(covariance, whole)
        return loss, self.form.theta_gradient(theta, whole) if differentiate else theta
