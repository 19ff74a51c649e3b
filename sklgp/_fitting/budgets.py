"""How much of the likelihood a kernel search may look at, and how closely it must converge."""

from typing import NamedTuple

from sklgp._solvers.blocks import Sampling

# Up to here a few neighbours screen off the rest, as they do in space. In more dimensions it
# takes many, and scoring several points per block pays for them.
MAX_SPATIAL_DIMS = 3
# The tilt for a kernel that must serve gaps: halfway from the likelihood to equal weight on scales.
GAP_TILT = 0.5
# Overlapping blocks weigh the rows unevenly, and under heavy noise that hides a weak signal.
_FOR_HEAVY_NOISE = Sampling(n_blocks=2500, n_given=40, n_scored=1, n_exact=512)


class Budget(NamedTuple):
    """The effort of a search.

    Attributes
    ----------
    spatial, high_dimensional : Sampling
        The terms of the likelihood, for native kernels of few dimensions and of many.
    object_kernel : Sampling
        Those for other kernels, where each block costs a call into Python.
    tolerance : float
        The least useful gain in log likelihood per row.
    tilt : float
        As in `sampled_blocks`. Real fields are not of any one family, and weight on long
        distances makes the fit serve gaps too.
    n_rough_sites : int or None
        The sites that give a first metric and the trend. None means all.
    tries_smoother : bool
        Whether a smoother family is fitted even if a rougher one has already done better.
    """

    spatial: Sampling
    high_dimensional: Sampling
    object_kernel: Sampling
    tolerance: float
    tilt: float = 0.0
    n_rough_sites: int | None = None
    tries_smoother: bool = True

    def sampling(self, n_dims: int, is_native: bool = True) -> Sampling:
        if not is_native:
            return self.object_kernel
        return self.spatial if n_dims <= MAX_SPATIAL_DIMS else self.high_dimensional

    def scaled(self, factor: float) -> "Budget":
        """Return the budget with this many times the blocks."""
        samplings = [one._replace(n_blocks=int(factor * one.n_blocks)) for one in self[:3]]
        return self._with(*samplings)

    def for_heavy_noise(self) -> "Budget":
        """Return the budget for more noise than signal, which a few neighbours cannot average."""
        return self._replace(spatial=_FOR_HEAVY_NOISE, tilt=0.0)

    def exact_up_to(self, n_sites: int) -> "Budget":
        """Return the budget, with the exact likelihood for at least this many sites."""
        return self._with(*(one._replace(n_exact=max(one.n_exact, n_sites)) for one in self[:3]))

    def _with(self, spatial: Sampling, high_dimensional: Sampling, other: Sampling) -> "Budget":
        return self._replace(
            spatial=spatial, high_dimensional=high_dimensional, object_kernel=other
        )


# For a kernel that makes the predictions. 4,000 scored points set a variance to about 2%, and the
# exact likelihood takes over where it costs no more than those terms.
THOROUGH = Budget(
    spatial=Sampling(n_blocks=4000, n_given=20, n_scored=1, n_exact=256),
    high_dimensional=Sampling(n_blocks=200, n_given=80, n_scored=20, n_exact=400),
    object_kernel=Sampling(n_blocks=100, n_given=40, n_scored=20, n_exact=400),
    tolerance=1e-6,
)
# For a kernel that a model goes on to vary or correct. Its blocks score neighbouring points
# together, which tells less about each, at about a third of the cost.
QUICK = Budget(
    spatial=Sampling(n_blocks=500, n_given=24, n_scored=8, n_exact=200),
    high_dimensional=Sampling(n_blocks=100, n_given=60, n_scored=20, n_exact=300),
    object_kernel=THOROUGH.object_kernel,
    tolerance=1e-5,
    n_rough_sites=2000,
    tries_smoother=False,
)
# For choices that are judged on terms which were not fitted. Every point is a term of its own,
# bar the first few, and there are enough to hold out a third.
VALIDATED = Budget(
    spatial=Sampling(n_blocks=4500, n_given=20, n_scored=1, n_exact=10),
    high_dimensional=Sampling(n_blocks=2000, n_given=40, n_scored=1, n_exact=10),
    object_kernel=Sampling(n_blocks=150, n_given=20, n_scored=1, n_exact=10),
    tolerance=1e-5,
    tilt=GAP_TILT,
)
# For labels and counts, each of which is mostly noise.
FOR_WEAK_ROWS = QUICK._replace(spatial=_FOR_HEAVY_NOISE._replace(n_blocks=1500, n_exact=300))

# For the kernels under which effects are weighed. Those must gain a hundred times this tolerance.
FOR_STRUCTURE = QUICK._replace(tolerance=1e-4)
