import numpy as np
import pytest
from scipy import stats

from sklgp._mcmc.stream import Stream

N_DRAWS = 20_000


def test_uniform_draws_are_those_of_numpy():
    """The bit generator is the running NumPy's, so this checks the struct that they share."""
    seed = 2**63 - 1
    stream = Stream(seed)
    expected = np.random.Generator(np.random.PCG64(seed)).random(100)
    assert [stream.uniform() for _ in expected] == expected.tolist()


@pytest.mark.parametrize(
    ("method", "arguments", "distribution"),
    [
        ("log_uniform", (2, 12), stats.loguniform(2, 12)),
        ("normal", (), stats.norm()),
        ("exponential", (), stats.expon()),
        ("beta", (1, 1), stats.beta(1, 1)),
        ("beta", (2, 30), stats.beta(2, 30)),
    ],
)
def test_draws_have_their_distribution(method, arguments, distribution):
    draw = getattr(Stream(0), method)
    draws = [draw(*arguments) for _ in range(N_DRAWS)]
    assert stats.kstest(draws, distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("n", [2, 7])
def test_integers_are_equally_likely(n):
    stream = Stream(0)
    counts = np.bincount([stream.below(n) for _ in range(N_DRAWS)])
    assert len(counts) == n
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("n", [0, 1])
def test_a_range_with_no_choice_gives_zero(n):
    assert Stream(0).below(n) == 0
