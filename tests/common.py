"""Data, kernels and dense references that share no code with the package."""

import numpy as np
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sklgp.kernels import FreeMatern, RotatedMatern

# All take three columns.
NATIVE_KERNELS = {
    "rbf": C(1.3) * RBF(0.4) + WhiteKernel(0.05),
    "matern12": Matern([0.5, 0.9, 0.7], nu=0.5) * C(0.8) + WhiteKernel(0.02),
    "matern32": C(2.0, "fixed") * Matern([0.5, 0.9, 0.7], nu=1.5) + WhiteKernel(0.02),
    "matern52": Matern(0.6, nu=2.5) + C(0.5) * WhiteKernel(0.1),
    "matern72": Matern(0.6, nu=3.5) + WhiteKernel(0.03),
    "any_nu": Matern([0.5, 0.9, 0.7], nu=0.8, length_scale_bounds="fixed") + WhiteKernel(0.03),
    "free_nu": C(1.2) * FreeMatern([0.5, 0.9, 0.7], 2.2) + WhiteKernel(0.03),
    "rational": C(1.1) * RationalQuadratic(0.5, 0.7) + WhiteKernel(0.05),
    "two_terms": C(0.7) * Matern(1.5, nu=0.5) + C(0.4) * RBF([0.2, 0.3, 0.5]) + WhiteKernel(0.01),
    "nested": C(1.5) * (RBF(0.5, "fixed") + C(0.3) + WhiteKernel(0.04)),
    "rotated": C(1.2) * RotatedMatern([0.5, 0.9, 0.7], [0.6, -0.4, 0.3])
    + RBF([2.0, 1.0, 3.0])
    + WhiteKernel(0.02),
}
COMPOSED_KERNELS = {
    "product": RBF(0.8) * Matern(0.9) + WhiteKernel(0.05),
    "power": RationalQuadratic(0.7) ** 2 + WhiteKernel(0.02),
    "polynomial": C(0.3) * DotProduct(0.7) ** 3 + WhiteKernel(0.05),
    "linear": WhiteKernel(0.02) + DotProduct(0.5, "fixed") * RBF([0.5, 0.9, 0.7]) + DotProduct(),
    # With so long a period it is valid in three columns too, to within the noise.
    "periodic": C(0.8) * RBF(0.9) * ExpSineSquared(0.9, 4.0) + (Matern(0.5) + WhiteKernel(0.1)),
}
OBJECT_KERNELS = {
    "nonstationary": DotProduct(0.5) * (RBF([0.5, 0.9, 0.7]) + WhiteKernel(0.05)),
    "root": RationalQuadratic(0.7) ** 1.5 + WhiteKernel(0.02),
}
KERNELS = NATIVE_KERNELS | COMPOSED_KERNELS | OBJECT_KERNELS


def truth(X):
    return np.sin(6 * X[:, 0]) + X[:, 1]


def make_data(n_rows=200, n_columns=2, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_columns))
    return X, truth(X) + noise * rng.standard_normal(n_rows)


def random_field(X, rng, length, nu, n_waves=300):
    """Return a field of unit variance whose covariance is Matern, as a sum of random waves."""
    stretches = np.sqrt(rng.chisquare(2 * nu, n_waves) / (2 * nu)) * length
    frequencies = rng.standard_normal((X.shape[1], n_waves)) / stretches
    phases = rng.uniform(0, 2 * np.pi, n_waves)
    return np.sqrt(2 / n_waves) * np.cos(X @ frequencies + phases).sum(axis=1)


def unaligned(array):
    """Return a copy that starts at an odd address, as a view of a file or a message can."""
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def central_differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([(function(point + one) - function(point - one)) / (2 * step) for one in steps])


def dense_kriging(kernel, X, y, queries, noise, basis=None, query_basis=None):
    """Return the mean and covariance, from the bordered system if there is a trend."""
    system, cross = kernel(X) + np.diag(np.broadcast_to(noise, len(X))), kernel(X, queries)
    if basis is not None:
        system = np.block([[system, basis], [basis.T, np.zeros((basis.shape[1],) * 2)]])
        cross = np.vstack([cross, query_basis.T])
    weights = np.linalg.solve(system, cross)
    return weights[: len(X)].T @ y, kernel(queries) - weights.T @ cross
