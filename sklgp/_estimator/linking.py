"""Several targets that share information, and rotated kernels, for models that krige."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.variances import multiplied
from sklgp._data.inputs import is_numeric_table, read_targets
from sklgp._data.training import TrainingData
from sklgp._fitting.budgets import MAX_SPATIAL_DIMS, THOROUGH, Budget
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.rotation import directions_of
from sklgp._fitting.structure.links import find_links
from sklgp._utils.blas import single_threaded_blas

from .base import Choice
from .finding import EffectMethods


class LinkMethods(EffectMethods):
    """For models that give each target a `UniversalKriging` of its own."""

    _links_targets: ClassVar[bool] = True
    _learns_from_draws: ClassVar[bool] = True

    def _model_search(self, budget: Budget = THOROUGH) -> KernelSearch:
        """Return the search for the kernel that predicts."""
        rotates = self.structure == "auto" and self.likelihood == "normal"
        return replace(self._kernel_search(budget), rotates=rotates)

    def _link_targets(self, choices: list[Choice]) -> None:
        data = self._data
        learned = self._structure.learned
        is_wanted = self.structure == "auto" and is_numeric_table(data.rows.points)
        is_wanted &= self.kernel is None or data.has_gaps
        if len(choices) == 1 or learned.components or not is_wanted:
            return
        # Targets share their effects too, so they are linked as they were first fitted.
        kernels = [choice.kernel for choice in choices if choice.kernel is not None]
        with single_threaded_blas():
            ties, coregions = find_links(learned.less_peaks(data), self._posteriors, kernels)
        learned = learned._replace(ties=ties, coregions=coregions)
        self._structure = replace(self._structure, learned=learned).with_help(
            data, self._posteriors
        )

    def _target_kernel(self, kernel: Kernel, target: int) -> Kernel:
        """Return a kernel of the series that a target follows, as the user reads it."""
        factor = self._structure.series_of(target)[1]
        return self._reported(
            kernel if factor == 1 else multiplied(kernel, factor**2 + 1e-300), target
        )

    def _rotated_series(self) -> dict[int, Indices]:
        covariances = [posterior.solver.covariance for posterior in self._posteriors]
        seen = {
            number: np.flatnonzero(one.maps[0].any(axis=0))
            for number, one in enumerate(covariances if self.kernel is None else [])
            if isinstance(one, NativeCovariance) and one.maps.ndim == 3
        }
        return {number: own for number, own in seen.items() if len(own) > MAX_SPATIAL_DIMS}

    def _report(self, data: TrainingData) -> None:
        super()._report(data)
        number = self._structure.series_of(0)[0]
        self.directions_ = None
        if number in self._rotated_series():
            solver = self._posteriors[number].solver
            self.directions_ = directions_of(solver.covariance.metric(), solver.points)

    @property
    def target_correlation_(self) -> Floats:
        """The correlations between the targets, as far as the fit has linked them."""
        check_is_fitted(self, "_posteriors")
        _, components, ties, *_ = self._structure.learned
        if components is None:
            return ties.values.copy() if ties else np.eye(self._data.n_targets)
        scores = components.series(self._data).targets
        common = np.linalg.qr(scores - scores.mean(axis=0), mode="r") / np.sqrt(len(scores))
        root = np.vstack([common @ components.loadings, components.rest])
        root = root / (np.linalg.norm(root, axis=0) + 1e-300)
        correlation = np.clip(root.T @ root, -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination of the predictions, averaged over the targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The observed targets. Among several, a NaN is left out.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.

        Returns
        -------
        score : float
            1 is perfect, and 0 is no better than the mean of y.
        """
        mean = self.predict(X)
        targets = read_targets(y, len(mean), allows_gaps=True)
        if not np.isnan(targets).any() or targets.shape != np.shape(mean):
            return float(r2_score(targets, mean, sample_weight=sample_weight))
        weights = np.ones(len(mean)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(own[known], predicted[known], sample_weight=weights[known])
            for own, predicted, known in zip(
                targets.T, np.transpose(mean), ~np.isnan(targets.T), strict=True
            )
            if known.sum() > 1
        ]
        return float(np.mean(scores))
