"""Independent chains: how long they run, which draws they keep, and what is reported of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import check_count, check_number, check_output_size

from .diagnostics import effective_size, r_hat

Result = TypeVar("Result")

# Far beyond any use, and small enough to refuse a slip of the exponent before any work.
_MAX_CHAINS = 1000
_MAX_STEPS = 10**6
_MAX_TEMPERATURES = 100
_MAX_KEPT = 100_000


@dataclass(frozen=True)
class Schedule:
    """How long the chains run, how many of all their draws are kept, and their likelihoods' powers.

    `thin` is the rounds of moves per draw, or None to let the burn-in choose.
    """

    n_chains: int
    n_burn: int
    n_draws: int
    thin: int | None
    n_kept: int
    powers: Floats

    @classmethod
    def read(cls, estimator: Any, kept_name: str, n_traced: int) -> "Schedule":
        """Check an estimator's parameters. Each draw is to record `n_traced` numbers."""
        check_count("n_chains", estimator.n_chains, 1, most=_MAX_CHAINS)
        check_count("n_burn", estimator.n_burn, 0, most=_MAX_STEPS)
        check_count("n_draws", estimator.n_draws, 1, most=_MAX_STEPS)
        check_count("thin", estimator.thin, 1, allow_none=True, most=_MAX_STEPS)
        n_temperatures = getattr(estimator, "n_temperatures", 1)
        max_temperature = getattr(estimator, "max_temperature", 1)
        check_count("n_temperatures", n_temperatures, 1, most=_MAX_TEMPERATURES)
        check_number("max_temperature", max_temperature, 1)
        check_count(kept_name, getattr(estimator, kept_name), 1)
        n_recorded = int(estimator.n_chains) * int(estimator.n_draws)
        n_kept = min(getattr(estimator, kept_name), n_recorded)
        check_count(kept_name, n_kept, 1, most=_MAX_KEPT)
        check_output_size(
            f"A trace of {n_recorded:,} draws", n_recorded * n_traced, "Lower n_chains or n_draws."
        )
        powers = np.geomspace(1, 1 / max_temperature, n_temperatures)
        return cls(
            estimator.n_chains, estimator.n_burn, estimator.n_draws, estimator.thin, n_kept, powers
        )

    def kept_draws(self, chain: int) -> Indices:
        """Return a chain's share of the kept draws, which are spaced evenly over all the chains."""
        total = self.n_chains * self.n_draws
        places = np.arange(1, self.n_kept + 1) * total // self.n_kept - 1
        chains, draws = np.divmod(places, self.n_draws)
        return draws[chains == chain]


def run_chains(
    run_chain: Callable[..., Result], tasks_by_target: Sequence[Sequence[tuple]], runner: Runner
) -> list[list[Result]]:
    """Run the chains of all the targets in one pool, and return each target's."""
    tasks = [task for own in tasks_by_target for task in own]
    results = iter(runner.map(run_chain, tasks, "Sampling"))
    return [[next(results) for _ in own] for own in tasks_by_target]


def describe_mixing(
    chains: Sequence[Any], names: Sequence[str], moves: Sequence[str], y_unit: float, n_rows: int
) -> dict[str, Any]:
    """Return the traces and their diagnostics, as fitted attributes.

    A chain has `summaries`, a column for each name: the log posterior, the log likelihood and the
    noise, for y in multiples of `y_unit`, and then counts. Its `tallies` say how often each move
    was tried, and how often accepted.
    """
    summaries = np.array([chain.summaries for chain in chains])
    traces = {name: summaries[:, :, place] for place, name in enumerate(names)}
    tallies = dict(zip(moves, np.sum([chain.tallies for chain in chains], axis=0).T, strict=True))
    with np.errstate(over="ignore"):
        in_user_units = [
            *(summaries[:, :, place] - n_rows * np.log(y_unit) for place in (0, 1)),
            summaries[:, :, 2] * y_unit * y_unit,
            *(summaries[:, :, place].astype(np.intp) for place in range(3, len(names))),
        ]
    return {
        "trace_": dict(zip(names, in_user_units, strict=True)),
        "thin_": np.array([chain.thin for chain in chains]),
        "r_hat_": {name: r_hat(values) for name, values in traces.items()},
        "ess_": {name: effective_size(values) for name, values in traces.items()},
        "acceptance_rates_": {
            move: float(accepted / tried) if tried else np.nan
            for move, (tried, accepted) in tallies.items()
        },
    }


def _stack(values: list[Any], axis: int) -> Any:
    if isinstance(values[0], dict):
        return {key: _stack([one[key] for one in values], axis) for key in values[0]}
    return np.stack(values, axis=axis)


def over_targets(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Join each target's attributes. A trace gets the targets on its last axis, as ArviZ reads."""
    if len(reports) == 1:
        return reports[0]
    return {
        name: _stack([report[name] for report in reports], -1 if name == "trace_" else 0)
        for name in reports[0]
    }
