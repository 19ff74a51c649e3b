"""Draws from a posterior over a few parameters, by sequential Monte Carlo.

Draws from the prior are weighted by a rising power of the likelihood, resampled, and moved by
Metropolis steps (Del Moral, Doucet and Jasra, 2006). Unlike one chain, they hold several modes.
"""

from collections.abc import Callable

import numpy as np

from sklgp._core.typing import Floats, Indices

_N_PARTICLES = 96
# Each rise in the power leaves this share of the particles' effective number.
_KEPT_SHARE = 0.5
# About a third of the steps are accepted, so after these most copies of a particle have parted.
_N_STEPS = 4
# The rises that are tried, as shares of what is left of the power.
_RISES = np.append(np.geomspace(1, 1e-8, 54), np.geomspace(5e-9, 1e-32, 40))
# Exact data under a smooth kernel take about ten stages.
_MAX_STAGES = 30


def evenly_spaced(weights: Floats, count: int) -> Indices:
    """Return the items at evenly spaced quantiles of some weights, which need not sum to 1."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, totals[-1] * (np.arange(count) + 0.5) / count)


def _next_weights(log_likelihoods: Floats, power_left: float) -> tuple[float, Floats]:
    """Return the largest rise in the power that enough particles survive, and their weights."""
    weights = np.exp(np.outer(power_left * _RISES, log_likelihoods - log_likelihoods.max()))
    effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    choice = min(int(np.sum(effective < _KEPT_SHARE * weights.shape[1])), len(_RISES) - 1)
    return power_left * _RISES[choice], weights[choice]


def move_particles(
    log_likelihood: Callable[[Floats], Floats],
    particles: Floats,
    values: Floats,
    rng: np.random.Generator,
    power: float = 1.0,
) -> None:
    """Take one Metropolis step from each particle, and update it and its value in place."""
    # The difference of two particles has the posterior's own shape (ter Braak, 2006).
    steps = rng.permutation(particles) - rng.permutation(particles)
    steps += 0.3 * particles.std(axis=0) * rng.standard_normal(particles.shape)
    sizes = rng.uniform(0.3, 1.7, (len(particles), 1)) / np.sqrt(particles.shape[1])
    proposed = particles + sizes * steps
    proposed_values = log_likelihood(proposed)
    gains = power * (proposed_values - values)
    gains -= (proposed**2 - particles**2).sum(axis=1) / 2
    is_taken = gains > -rng.exponential(size=len(particles))
    particles[is_taken] = proposed[is_taken]
    values[is_taken] = proposed_values[is_taken]


def sample_posterior(
    log_likelihood: Callable[[Floats], Floats],
    n_parameters: int,
    rng: np.random.Generator,
    n_particles: int = _N_PARTICLES,
    max_stages: int = _MAX_STAGES,
    n_steps: int = _N_STEPS,
) -> Floats:
    """Return draws of equal weight, one to a row, under independent standard normal priors."""
    particles = rng.standard_normal((n_particles, n_parameters))
    values = log_likelihood(particles)
    power_left = 1.0
    for _ in range(max_stages):
        rise, weights = _next_weights(values, power_left)
        power_left -= rise
        chosen = evenly_spaced(weights, n_particles)
        particles = particles[chosen]
        values = values[chosen]
        for _ in range(n_steps):
            move_particles(log_likelihood, particles, values, rng, 1 - power_left)
        if power_left == 0:
            break
    return particles
