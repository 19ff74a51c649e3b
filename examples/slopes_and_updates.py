"""
A smooth map, its slopes, and new rows
======================================

The local model's map is continuous, so it has a slope everywhere. Where two tiles disagree, as deep
in a gap, that slope wavers and its interval widens. New rows then sharpen it, with no new fit.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import LocalApproxGPRegressor

rng = np.random.default_rng(0)


def measure(X: np.ndarray) -> np.ndarray:
    """Return noisy heights of some hills."""
    return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + rng.normal(0, 0.3, len(X))


X = rng.random((30_000, 2))
X = X[np.linalg.norm(X - 0.5, axis=1) > 0.25]
model = LocalApproxGPRegressor().fit(X, measure(X))
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4.6), layout="constrained")

pixels = np.stack(np.meshgrid(*[np.linspace(0, 1, 300)] * 2), axis=2)
heights = model.predict(pixels.reshape(-1, 2)).reshape(300, 300)
figure.colorbar(left.imshow(heights, origin="lower", extent=(0, 1, 0, 1)))
arrows = pixels[10::20, 10::20].reshape(-1, 2)
left.quiver(*arrows.T, *model.predict_gradient(arrows).T)
left.add_patch(plt.Circle((0.5, 0.5), 0.25, fill=False, color="white"))
left.set_title("The mean and its gradient; no rows in the circle")

line = np.column_stack([np.linspace(0, 1, 300), np.full(300, 0.45)])
truth = 9 * np.cos(9 * line[:, 0]) * np.cos(7 * 0.45)


def draw_slope(axes: plt.Axes, title: str) -> None:
    """Draw the slope along the line, with its 95% interval."""
    slope, std = (part[:, 0] for part in model.predict_gradient(line, return_std=True))
    axes.fill_between(line[:, 0], slope - 1.96 * std, slope + 1.96 * std, color="0.85")
    axes.plot(line[:, 0], slope, label="predicted")
    axes.plot(line[:, 0], truth, "k--", label="truth")
    axes.set(title=title, ylim=(-13, 13))
    axes.legend(loc="upper right")


draw_slope(middle, "The eastward slope across the gap")
X_new = rng.uniform(0.3, 0.7, (500, 2))
model.partial_fit(X_new, measure(X_new))
draw_slope(right, "After partial_fit with 500 rows in the gap")
figure.savefig("slopes_and_updates.png", dpi=110)
