"""Exchanges between temperatures, on a target that one chain cannot explore."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklgp._mcmc.tempering import Ladder

# Two modes, the second e times as likely, with a deep valley between them.
LOG_LIKELIHOODS = np.array([0.0, -30.0, 1.0])


class Walker:
    """A Metropolis random walk on three states in a row."""

    def __init__(self, rng):
        self.rng = rng
        self.powers = np.ones(1)
        self.place = 0

    @property
    def log_likelihood(self):
        return LOG_LIKELIHOODS[self.place]

    def run(self, n_rounds, n_moves):
        for _ in range(n_rounds * n_moves):
            proposal = self.place + (1 if self.rng.random() < 0.5 else -1)
            if 0 <= proposal <= 2:
                log_ratio = self.powers[0] * (LOG_LIKELIHOODS[proposal] - self.log_likelihood)
                if log_ratio > -self.rng.exponential():
                    self.place = proposal
        return float(n_rounds)


def visit(powers, n_draws):
    """Return a ladder, and the share of its cold draws in each state."""
    rng = np.random.default_rng(0)
    ladder = Ladder([Walker(rng) for _ in powers], np.array(powers), rng)
    places = []
    for _ in range(n_draws):
        assert ladder.run(2, 2) == 2
        places.append(ladder.cold.place)
    return ladder, np.bincount(places, minlength=3) / n_draws


def test_one_temperature_stays_in_its_mode():
    ladder, shares = visit([1.0], 500)
    assert_array_equal(shares, [1, 0, 0])
    assert not ladder.exchanges.any()


def test_the_cold_chain_visits_each_mode_in_proportion():
    powers = [1.0, 0.2, 0.02]
    ladder, shares = visit(powers, 5000)
    assert_allclose(shares, np.exp(LOG_LIKELIHOODS) / np.exp(LOG_LIKELIHOODS).sum(), atol=0.03)
    assert [walker.powers[0] for walker in ladder.samplers] == powers
    n_tried, n_accepted = ladder.exchanges
    assert 0 < n_accepted < n_tried == 10000
