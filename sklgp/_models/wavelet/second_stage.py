"""Give a field of wavelets its detail."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.vecchia import Observations
from sklgp._utils.parallel import Runner, batches

from .detail import Detail, Leftovers
from .detail_search import DetailSearch
from .field import Field
from .member import Member
from .problem import Problem
from .slopes import refit_slopes


def _ensemble_mean(members: list[Member], points: Floats, terms: Floats) -> Floats:
    return np.mean([member.predict(points, terms) for member in members], axis=0)


@dataclass(frozen=True)
class SecondStage:
    """Fits what the wavelets leave. `degrees` is always their effective number of coefficients."""

    problem: Problem
    optimizer: Optimizer
    runner: Runner

    def _residuals(self, field: Field) -> Floats:
        points = self.problem.points
        columns = self.problem.columns
        tasks = [
            (field.members, points[part], columns[part, :-1])
            for part in batches(len(points), 2e4 * len(field.members))
        ]
        means = self.runner.map(_ensemble_mean, tasks, "Finding residuals")
        return columns[:, -1] - np.concatenate(means)

    def _search(self, field: Field, residuals: Floats) -> DetailSearch:
        problem = self.problem
        data = Observations.from_rows(
            problem.rows.points, problem.sites, residuals[:, None], problem.known_noise
        )
        return DetailSearch(data, problem.frame, field.noise, self.optimizer, self.runner)

    def _inflation(self, degrees: float) -> float:
        """Return the factor by which the squared errors at new rows exceed the residuals."""
        return 1 / max(1 - degrees / len(self.problem.points), 0.1)

    def _attach(
        self, field: Field, residuals: Floats, degrees: float, kernel: Kernel, nugget: float
    ) -> Field:
        problem = self.problem
        inflation = self._inflation(degrees)
        noise = field.noise(problem.points)
        is_additive = problem.frame.n_terms > 1
        rows = Leftovers(problem.rows.points, problem.sites, residuals, noise, problem.known_noise)
        detail = Detail.from_rows(kernel, nugget, rows, is_additive)
        if len(problem.trend.terms) > 1:
            members = refit_slopes(field.members, detail, inflation, rows, problem, self.runner)
            field = replace(field, members=members)
            rows = rows._replace(residuals=self._residuals(field))
            detail = Detail.from_rows(kernel, nugget, rows, is_additive)
        n_repeats = float(1 / np.mean(1 / np.bincount(problem.sites)))
        return replace(field, detail=detail, inflation=inflation, n_repeats=n_repeats)

    def _without_wavelets(self, field: Field) -> Field:
        # The covariates are centred, and outliers have much known noise.
        level = np.average(self.problem.columns[:, -1], weights=1 / (1 + self.problem.known_noise))
        members = [field.members[0].without_wavelets(float(level))]
        return replace(field, members=members, noise=field.noise.flattened(1.0))

    def fit_given(
        self, field: Field, degrees: float, kernel: Kernel, rng: np.random.Generator
    ) -> tuple[Field, bool]:
        """Add a detail with a user's kernel, and say whether its search converged."""
        residuals = self._residuals(field)
        kernel, converged = self._search(field, residuals).fit_given(kernel, rng)
        return self._attach(field, residuals, degrees, kernel, 0.0), converged

    def fit_default(self, field: Field, degrees: float, relevance: Floats, common: float) -> Field:
        """Add a detail unless the residuals are white. See `DetailSearch.fit_default`."""
        residuals = self._residuals(field)
        n_kept = len(field.members[0].kept)
        found = self._search(field, residuals).fit_default(
            n_kept, relevance, common / self._inflation(degrees)
        )
        if found is None:
            return field
        if self.problem.frame.n_terms > 1 and self.optimizer.method is not None:
            # A sum over the columns mistakes interactions for wiggles, which a smooth kernel
            # cannot take out again. So it must gain more than its coefficients would by chance.
            bare = self._without_wavelets(field)
            whole = self._residuals(bare)
            rival = self._search(bare, whole).fit_default(0, relevance, 0.0)
            if rival and rival.loss < found.loss + degrees / self.problem.n_sites:
                field = bare
                residuals = whole
                degrees = 0.0
                found = rival
        field = replace(field, noise=found.noise)
        return self._attach(field, residuals, degrees, found.kernel, found.nugget)
