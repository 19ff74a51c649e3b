"""Add rows to a fitted model, and search for its hyperparameters again only when that is due."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.inputs import read_targets
from sklgp._data.training import TrainingData
from sklgp._fitting.observations.new_rows import observe_new
from sklgp._utils.repeated import joined, per_value

from .finding import EffectMethods

# With half as many rows again, a parameter's standard error falls by a fifth. All the searches
# together then cost a few times the last one.
_GROWTH = 1.5
# New rows are tested for errors that are this many times their predicted std, by Page's cumulative
# sum of log likelihood ratios. It may pass the log of their number by so much, which chance brings
# about in a few of a thousand runs. One row that is five stds off does it.
_WIDER = 2.0
_MOST_SURPRISE = 6.0


def _surprise_after(before: float, errors: Floats) -> tuple[float, float]:
    """Return the cumulative sum after some rows' standardised errors, and the highest it rose."""
    squares = np.minimum(np.abs(errors), 1e6).max(axis=1) ** 2
    # The largest of several targets' errors is so much more likely to be large by chance.
    ratios = squares * (1 - _WIDER**-2) / 2 - np.log(_WIDER * errors.shape[1])
    totals = before + np.cumsum(ratios)
    sums = totals - np.minimum(np.minimum.accumulate(totals), 0)
    return float(sums[-1]), float(sums.max())


class UpdateMethods(EffectMethods):
    """Adds `partial_fit`. A model may speed it up through `_extend`."""

    __metadata_request__partial_fit: ClassVar = {"noise_variance": True}

    def _extend(self, data: TrainingData, learned: Any, before: Any) -> tuple[Any, Any]:
        """Return a group's record and its posterior, given the one that lacks the last rows."""
        return learned, self._condition(data, learned, self._runner)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit. If this fails, the estimator stays as it was.

        The hyperparameters and the scaling of y stay as they are. All rows are fitted afresh once
        they have grown by half since the last search, or if the new ones lie much further from
        their predictions than those allow, or hold a label or a value that the fit has ruled out,
        or a NaN.
        After `set_params`, call `fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            More training inputs. On an estimator that is not fitted, the first ones.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        noise_variance : float or array-like of shape (n_samples,) or \
(n_samples, n_targets), default=None
            Their known measurement noise, in the units of `y` squared.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if "_posteriors" not in vars(self):
            return self.fit(X, y, noise_variance)
        with self._all_or_nothing():
            self._check_parameters()
            if np.ndim(self.alpha):
                raise ValueError("partial_fit needs one alpha for all rows. Use noise_variance.")
            features = self._features(X)
            targets = read_targets(y, len(features), self._links_targets)
            if targets.shape[1] != self._data.n_targets:
                raise ValueError(
                    f"y has {targets.shape[1]} targets, but the model has {self._data.n_targets}."
                )
            noise = self._read_noise_variance(noise_variance, targets)
            history = self._history
            self._history = history._replace(
                y=np.vstack([history.y, targets]),
                noise_variance=joined(history.noise_variance, noise),
            )
            self.X_train_ = np.concatenate([self.X_train_, features])
            with self._blas_limit():
                if not self._add_rows(features, targets, noise):
                    self._refit()
        return self

    def _refit(self) -> None:
        rng = self._generator()
        categorical = np.flatnonzero([one is not None for one in self._roles.categories or []])
        self._assign_roles(self.X_train_, categorical, self._roles.times)
        y = self._history.y.reshape(-1, *self.y_train_.shape[1:])
        self._fit(*self._read_rows(self.X_train_, y, self._history.noise_variance, rng), rng)

    def _add_rows(self, features: NDArray, targets: Floats, given_noise: Floats) -> bool:
        """Condition on the new rows too, unless a new search is due. Say whether that was done."""
        history = self._history
        rows = self._roles.split(features)
        if rows.novelty is not None or self._roles.has_new_labels(features):
            return False
        if len(history.y) >= _GROWTH * history.n_searched or np.isnan(targets).any():
            return False

        offset, scale = self._scaling
        alpha, noise = self._split_known_noise(given_noise, targets.shape)
        stated = per_value(np.add, noise, self._fixed_noise or 0.0)
        known_noise = self._normalized_noise(alpha, stated)
        found = self._observe_new(rows, targets, known_noise)
        if found is None:
            return False
        z, added_std, errors = found
        surprise, highest = _surprise_after(history.surprise, errors)
        limit = _MOST_SURPRISE + np.log(len(history.y) - history.n_searched)
        if highest > limit and not self._keeps_kernel:
            return False

        if added_std.any():
            known_noise = known_noise + (added_std / scale) ** 2
        drops_copies = self.kernel is None and not added_std.any()
        data = self._data.with_rows(rows, (z - offset) / scale, known_noise, drops_copies)
        has_noise = bool(data.has_noise_variance or stated.any() or added_std.any())
        data = replace(data, has_noise_variance=has_noise)
        together = len(self._learned) == 1
        if together and not data.shares_noise:
            return False

        self._set_structure(data, self._structure.learned, self._runner)
        groups = self._groups()
        self._data = data
        self._history = history._replace(surprise=surprise)
        normalized = ((targets - offset) / scale).reshape(-1, *self.y_train_.shape[1:])
        self.y_train_ = np.concatenate([self.y_train_, normalized])
        learned = [
            self._adapt(groups[number], own) if number in self._structure.effects else own
            for number, own in enumerate(self._learned)
        ]
        extended = map(self._extend, groups, learned, self._posteriors)
        self._learned, self._posteriors = map(list, zip(*extended, strict=True))
        self._structure = self._structure.with_help(data, self._posteriors)
        self._averages = [
            one.condition(group) for one, group in zip(self._learned_averages, groups, strict=False)
        ]
        self._report(data)
        return True

    def _observe_new(self, rows: Rows, targets: Floats, known_noise: Floats) -> Floats | None:
        """Return the rows' z, any added noise's std and the errors, or None if a y is ruled out."""
        batches = [marginals for _, marginals in self._latent_batches(rows, include_noise=True)]
        offsets = self._offsets(rows.points) - self._scaling.offset
        means = np.concatenate([batch.mean() for batch in batches]) - offsets
        stds = np.concatenate([batch.total_std() for batch in batches])
        scale = self._scaling.scale
        own_noise = np.maximum(known_noise - self._fixed_noise_std() ** 2, 0)
        stds = np.hypot(stds, scale * np.sqrt(own_noise + 1e-12))
        found = []
        for target, response in enumerate(self._responses):
            prediction = (means[:, target], stds[:, target], float(scale[target]))
            own = observe_new(response, rows.points, targets[:, target], *prediction)
            if own is None:
                return None
            found.append(own)
        return np.stack(found, axis=-1)
