"""
A cheap simulator, and a wrong one
==================================

On the left, eleven cheap runs give the shape of a function, and four accurate ones fix its level
and scale. The other panels calibrate a formula for a falling ball that leaves out the air. A
discrepancy mends the predictions, but neither fit measures gravity.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import KrigingRegressor, MultiFidelityRegressor, SimulatorCalibrator
from sklgp.datasets import make_ball_drop


def accurate(x: np.ndarray) -> np.ndarray:
    """Return Forrester's function."""
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def fall(X: np.ndarray, U: np.ndarray) -> np.ndarray:
    """Return the seconds to fall in a vacuum, given the height and gravity."""
    return np.sqrt(2 * X[:, 0] / U[:, 0])


figure, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4.4), layout="constrained")

many = np.linspace(0, 1, 11)
few = np.array([0, 0.4, 0.6, 1])
cheap = accurate(many) / 2 + 10 * many - 10
runs = np.column_stack([np.r_[many, few], np.repeat([0, 1], [11, 4])])
model = MultiFidelityRegressor().fit(runs, np.r_[cheap, accurate(few)])
alone = KrigingRegressor().fit(few[:, None], accurate(few))
grid = np.linspace(0, 1, 200)
left.plot(grid, model.predict(np.column_stack([grid, np.ones(200)])), lw=3, label="Both levels")
left.plot(grid, alone.predict(grid[:, None]), label="Accurate runs alone")
left.plot(grid, accurate(grid), "k:", label="Truth")
left.plot(few, accurate(few), "ko", label="Accurate runs")
left.plot(many, cheap, "x", color="gray", label="Cheap runs")
left.set(title=f"Two fidelities: scale {model.scales_[0]:.2f}", xlabel="x", ylabel="y")
left.legend()

X, y = make_ball_drop(random_state=0)
heights, truth = make_ball_drop(X=np.linspace(0.2, 4.5, 100)[:, None], noise=0)
middle.plot(X, y - make_ball_drop(X=X, noise=0)[1], ".", color="gray", label="Measured")
for label, discrepancy in [("With a discrepancy", True), ("Without", False)]:
    tuned = SimulatorCalibrator(fall, [(3, 15)], discrepancy=discrepancy).fit(X, y)
    lower, upper = tuned.predict_interval(heights, include_noise=False)
    middle.fill_between(heights[:, 0], lower - truth, upper - truth, alpha=0.6, label=label)
    right.hist(tuned.parameter_samples_, np.linspace(3, 15, 61), alpha=0.6, label=label)
middle.axhline(0, color="k", ls=":")
middle.set(title="95% bands of the prediction", xlabel="Height (m)", ylabel="Error (s)")
middle.legend()
right.axvline(9.8, color="k", ls=":", label="Truth")
right.set(title="The posterior of gravity", xlabel="m/s²", ylabel="Draws")
right.legend(loc="center right")
figure.savefig("simulators.png", dpi=100)
