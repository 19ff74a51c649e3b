"""The Matern kernel whose length scale and amplitude change over space."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from sklgp._core.gibbs import MAX_LOG_FACTOR
from sklgp._core.lattice import Lattice
from sklgp._core.matern import MAX_NU
from sklgp._core.patch import correlate, matern_family
from sklgp._core.typing import Floats
from sklgp._utils.validation import as_floats, check_option

from ._arguments import brief, centered_arguments
from ._gibbs_layout import box_around, read_corners, read_lattice, read_lengths, share_nodes

_SIGNAL_FIELDS = ("amplitude_field", "length_field")
FIELDS = (*_SIGNAL_FIELDS, "noise_field")
# The default of scikit-learn's Matern.
_UNADAPTED_NU = 1.5


class Gibbs(Kernel):
    r"""Matern or RBF kernel whose length scale and amplitude are fitted fields over space.

    In the form of Paciorek and Schervish, with :math:`\rho` the stationary correlation and d
    the number of columns,

    .. math::
        k = \sigma^2 a a' \left(\frac{2 l l'}{l^2 + l'^2}\right)^{d/2}
            \rho\left(\sqrt{\frac{2}{l^2 + l'^2}} \, |(x - x') / \ell|\right)

    The logs of the factors a(x) and l(x) are quadratic B-splines over a box, and keep their edge
    values beyond it. With more than three columns each is a sum of one function per column.

    sklgp's estimators fill in from the data whatever is None, and fit the fields under a
    smoothness penalty. Any other estimator needs ``Gibbs().adapted_to(X)``, and applies no
    penalty. Like scikit-learn's kernels it has no noise: add a ``WhiteKernel`` for that.
    Where the noise clearly changes over space, an estimator then moves the changing part into
    `noise_field`, and the ``WhiteKernel`` keeps what is the same everywhere.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=None
        The lengths that l(x) multiplies. None means one per column, started from the data.
    nu : float, default=None
        The smoothness: up to 50, or infinity for the RBF. None lets an estimator choose among
        0.5, 1.5 and 2.5, and otherwise means 1.5.
    variance : float, default=1.0
        The variance where a(x) is 1.
    n_nodes : int or tuple of int, default=None
        The most nodes that a field has, up to 1,500; or the number along each varying column,
        at least 3; or, above three columns, a tuple of one number for them all. None means 1.5
        times the root of the number of rows, up to 400.
    stiffness : float, default=None
        The weight of the penalty, which is half the sum of squared differences of log a(x)^2
        and of log l(x)^2 between neighbouring nodes. A higher one gives smoother fields. None
        lets an estimator choose among powers of 16, and otherwise means 1.
    domain : array-like of shape (2, n_features), default=None
        The low and high corners of the box. Columns in which they are equal are ignored. None
        means the training rows' bounding box, without any that lie far from the rest.
    amplitude_field, length_field : array-like of shape (n_nodes,), default=None
        The nodes of log a(x) and log l(x). None means zeros. They may be negative, so `theta`
        holds them as they are and not as logs.
    length_scale_bounds : pair of floats or "fixed", default=None
        Limits on `length_scale` during fitting. None means 1e-8 of the box's shortest side and
        1e5 of its longest.
    variance_bounds : pair of floats or "fixed", default=(1e-10, 1e10)
        Limits on `variance` during fitting.
    amplitude_field_bounds, length_field_bounds : "free" or "fixed", default="free"
        Whether the field is fitted.
    noise_field : array-like of shape (n_nodes,), default=None
        The nodes of log n(x), which gives each row white noise of variance ``variance * n(x)**2``.
        None means no such noise, unless an estimator finds it beside a free ``WhiteKernel``.
    noise_field_bounds : "free" or "fixed", default="free"
        "fixed" keeps `noise_field` as it is, even if that is None.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import WhiteKernel
    >>> from sklgp import LocalApproxGPRegressor
    >>> from sklgp.kernels import Gibbs
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((300, 1))
    >>> y = np.sin(3 / (X[:, 0] + 0.1)) + rng.normal(0, 0.05, 300)
    >>> kernel = LocalApproxGPRegressor(Gibbs() + WhiteKernel()).fit(X, y).kernel_.k1
    >>> left, right = kernel.local_length_scale([[0.1], [0.9]])[:, 0]
    >>> bool(right > 5 * left)
    True
    """

    # A pickle that was made without these parameters has their defaults.
    noise_field: ArrayLike | None = None
    noise_field_bounds: str = "free"

    def __init__(
        self,
        length_scale: ArrayLike | None = None,
        nu: float | None = None,
        variance: float = 1.0,
        n_nodes: int | tuple[int, ...] | None = None,
        stiffness: float | None = None,
        domain: ArrayLike | None = None,
        amplitude_field: ArrayLike | None = None,
        length_field: ArrayLike | None = None,
        length_scale_bounds: ArrayLike | None = None,
        variance_bounds: ArrayLike = (1e-10, 1e10),
        amplitude_field_bounds: str = "free",
        length_field_bounds: str = "free",
        noise_field: ArrayLike | None = None,
        noise_field_bounds: str = "free",
    ) -> None:
        self.length_scale = length_scale
        self.nu = nu
        self.variance = variance
        self.n_nodes = n_nodes
        self.stiffness = stiffness
        self.domain = domain
        self.amplitude_field = amplitude_field
        self.length_field = length_field
        self.length_scale_bounds = length_scale_bounds
        self.variance_bounds = variance_bounds
        self.amplitude_field_bounds = amplitude_field_bounds
        self.length_field_bounds = length_field_bounds
        self.noise_field = noise_field
        self.noise_field_bounds = noise_field_bounds

    def adapted_to(self, X: ArrayLike) -> Self:
        """Return a copy in which what is None is set from these rows.

        `nu` and `stiffness` depend on the targets, and stay as they are.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training inputs.

        Returns
        -------
        kernel : Gibbs
            A kernel that can be evaluated and fitted by any estimator.
        """
        points = np.atleast_2d(as_floats("X", X))
        out = clone(self)
        if out.domain is None:
            out.domain = box_around(points)
        low, high = read_corners(out.domain, points.shape[1])
        varies = high > low
        sides = high - low
        # A constant column is ignored, but still needs a positive length scale.
        widths = np.where(varies, sides, sides.max() or 1)
        if out.length_scale is None:
            out.length_scale = widths / 2 if len(widths) > 1 else widths[0] / 2
        if out.length_scale_bounds is None:
            out.length_scale_bounds = (1e-8 * widths.min(), 1e5 * widths.max())
        extents = (widths / read_lengths(out.length_scale, len(widths)))[varies]
        out.n_nodes = share_nodes(out.n_nodes, extents, len(points))
        for name in _SIGNAL_FIELDS:
            if getattr(out, name) is None:
                setattr(out, name, np.zeros(out.lattice.size))
        out._check()
        return out

    @property
    def is_adapted(self) -> bool:
        """Whether the box, the nodes, the fields and the length scales are all set."""
        needed = ("domain", "length_scale", "length_scale_bounds", *_SIGNAL_FIELDS)
        return np.iterable(self.n_nodes) and all(getattr(self, one) is not None for one in needed)

    @property
    def lattice(self) -> Lattice:
        """The nodes of the fields."""
        return read_lattice(self.domain, self.n_nodes)

    @property
    def smoothness(self) -> float:
        """The value of `nu` in use."""
        return _UNADAPTED_NU if self.nu is None else self.nu

    def _check(self) -> None:
        if not self.is_adapted:
            raise ValueError(
                "This Gibbs kernel has no box to lay its fields over yet. Fit it in an sklgp "
                "estimator, or call adapted_to(X) first."
            )
        nu = self.smoothness
        if not (isinstance(nu, Real) and (0 < nu <= MAX_NU or nu == np.inf)):
            raise ValueError(f"nu must be None, in (0, {MAX_NU:g}] or infinite, got {nu!r}.")
        stiffness = 1 if self.stiffness is None else self.stiffness
        for name, value in {"variance": self.variance, "stiffness": stiffness}.items():
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"{name} must be a positive number, got {value!r}.")
        size = self.lattice.size
        for name in FIELDS:
            check_option(f"{name}_bounds", getattr(self, f"{name}_bounds"), ("free", "fixed"))
            nodes = getattr(self, name)
            if nodes is not None and as_floats(name, nodes).shape != (size,):
                raise ValueError(f"{name} must have one value for each of the {size} nodes.")

    def _field_spec(self, name: str) -> Hyperparameter:
        size = 0 if getattr(self, name) is None else np.size(getattr(self, name))
        is_fixed = size == 0 or str(getattr(self, f"{name}_bounds")) == "fixed"
        bounds = "fixed" if is_fixed else (-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        return Hyperparameter(name, "numeric", bounds, size)

    @property
    def hyperparameter_amplitude_field(self) -> Hyperparameter:
        """The specification of `amplitude_field`."""
        return self._field_spec("amplitude_field")

    @property
    def hyperparameter_length_field(self) -> Hyperparameter:
        """The specification of `length_field`."""
        return self._field_spec("length_field")

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        """The specification of `length_scale`."""
        if self.length_scale is None or self.length_scale_bounds is None:
            return Hyperparameter("length_scale", "numeric", "fixed", 0)
        size = np.size(self.length_scale)
        return Hyperparameter("length_scale", "numeric", self.length_scale_bounds, size)

    @property
    def hyperparameter_noise_field(self) -> Hyperparameter:
        """The specification of `noise_field`."""
        return self._field_spec("noise_field")

    @property
    def hyperparameter_variance(self) -> Hyperparameter:
        """The specification of `variance`."""
        return Hyperparameter("variance", "numeric", self.variance_bounds)

    def _free_hyperparameters(self) -> list[Hyperparameter]:
        return [spec for spec in self.hyperparameters if not spec.fixed]

    @property
    def theta(self) -> Floats:
        """The free fields as they are, and the logs of the rest, in the order of their names."""
        values = {
            spec.name: np.ravel(getattr(self, spec.name)) for spec in self._free_hyperparameters()
        }
        parts = [one if name in FIELDS else np.log(one) for name, one in values.items()]
        return np.concatenate([[], *parts])

    @theta.setter
    def theta(self, theta: Floats) -> None:
        if len(theta) != self.n_dims:
            raise ValueError(f"theta must have {self.n_dims} entries, got {len(theta)}.")
        start = 0
        for spec in self._free_hyperparameters():
            stop = start + spec.n_elements
            part = np.array(theta[start:stop], dtype=np.float64)
            start = stop
            if spec.name not in FIELDS:
                part = np.exp(part if len(part) > 1 else part[0])
            setattr(self, spec.name, part)

    @property
    def bounds(self) -> Floats:
        """The limits on `theta`."""
        parts = [
            one.bounds if one.name in FIELDS else np.log(one.bounds)
            for one in self._free_hyperparameters()
        ]
        return np.vstack([np.empty((0, 2)), *parts])

    def is_stationary(self) -> bool:
        """Return False."""
        return False

    def _checked_points(self, X: ArrayLike) -> Floats:
        self._check()
        points = np.atleast_2d(as_floats("X", X))
        read_corners(self.domain, points.shape[1])
        return points

    def _log_factors(self, points: Floats, names: tuple[str, ...] = _SIGNAL_FIELDS) -> Floats:
        """Return a row for each field: by default log a(x) and log l(x)."""
        fields = [np.array(getattr(self, name), dtype=np.float64) for name in names]
        logs = [self.lattice.evaluate(points, field) for field in fields]
        return np.clip(logs, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)

    def local_amplitude(self, X: ArrayLike) -> Floats:
        """Return the prior standard deviation at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The kernel's inputs.

        Returns
        -------
        amplitude : ndarray of shape (n_samples,)
            In normalised units, if the estimator normalised y.
        """
        log_amplitude, _ = self._log_factors(self._checked_points(X))
        return np.exp(log_amplitude) * np.sqrt(self.variance)

    def local_length_scale(self, X: ArrayLike) -> Floats:
        """Return the length scales at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The kernel's inputs.

        Returns
        -------
        length_scale : ndarray of shape (n_samples, n_features)
            In the columns' units. Ignored columns get infinity.
        """
        points = self._checked_points(X)
        low, high = read_corners(self.domain)
        lengths = np.where(high > low, read_lengths(self.length_scale, len(low)), np.inf)
        _, log_length = self._log_factors(points)
        return np.exp(log_length)[:, None] * lengths

    def local_noise(self, X: ArrayLike) -> Floats:
        """Return the variance of the noise that changes over space, at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The kernel's inputs.

        Returns
        -------
        noise : ndarray of shape (n_samples,)
            Zero without a `noise_field`. Any ``WhiteKernel`` adds to it.
        """
        points = self._checked_points(X)
        if self.noise_field is None:
            return np.zeros(len(points))
        return self.variance * np.exp(2 * self._log_factors(points, ("noise_field",))[0])

    def diag(self, X: ArrayLike) -> Floats:
        """Return the diagonal of the kernel matrix.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            The argument.

        Returns
        -------
        K_diag : ndarray of shape (n_samples_X,)
            The variances.
        """
        return self.local_amplitude(X) ** 2 + self.local_noise(X)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Return the kernel matrix, and optionally its gradient.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            Left argument.
        Y : array-like of shape (n_samples_Y, n_features), default=None
            Right argument. None means `X`.
        eval_gradient : bool, default=False
            Whether to return the gradient in `theta`. It needs ``Y=None``.

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Y)
            The covariances.
        K_gradient : ndarray of shape (n_samples_X, n_samples_X, n_dims)
            Only with `eval_gradient`.
        """
        points = self._checked_points(X)
        lattice = self.lattice
        nu = self.smoothness
        others = points if Y is None else self._checked_points(Y)
        lengths = read_lengths(self.length_scale, points.shape[1])
        varies = lattice.high > lattice.low
        left, right = centered_arguments(X, Y, eval_gradient, len(lengths))
        left = left * varies / lengths
        right = right * varies / lengths
        logs = self._log_factors(points)
        # X's factors are columns and Y's are rows, so that they broadcast to the matrix.
        amplitude, length = np.exp(logs[..., None])
        other_amplitude, other_length = np.exp(self._log_factors(others))
        mixing = 2 / (length**2 + other_length**2)
        power = varies.sum() / 2
        squared = mixing * cdist(left, right, "sqeuclidean")
        values, slopes, _ = correlate(matern_family(nu), nu, squared, eval_gradient)
        scales = self.variance * amplitude * other_amplitude
        scales = scales * (length * other_length * mixing) ** power
        values = scales * values
        noise = np.diag(self.local_noise(points)) if Y is None else np.zeros(())
        if not eval_gradient:
            return values + noise

        slopes = scales * slopes
        share = length**2 * mixing
        # The derivatives of k(x, x') in log a(x) and in log l(x), with x' held.
        in_log_amplitude = values
        in_log_length = power * values * (1 - share) - slopes * squared * share
        weights = lattice.matrix(points).toarray()
        parts = {"variance": (values + noise)[..., None]}
        if self.noise_field is not None:
            parts["noise_field"] = 2 * noise[..., None] * weights
        for name, slope, log in zip(
            _SIGNAL_FIELDS, [in_log_amplitude, in_log_length], logs, strict=True
        ):
            # Where a field is clipped, its nodes have no effect.
            is_unclipped = np.abs(log) < MAX_LOG_FACTOR
            node_weights = weights * is_unclipped[:, None]
            through_x = slope[..., None] * node_weights[:, None]
            # A node also acts through x', which is the transpose.
            parts[name] = through_x + through_x.swapaxes(0, 1)
        if len(lengths) > 1:
            squared_by_length = mixing[..., None] * (left[:, None] - left) ** 2
        else:
            squared_by_length = squared[..., None]
        parts["length_scale"] = -2 * slopes[..., None] * squared_by_length
        chosen = [parts[spec.name] for spec in self._free_hyperparameters()]
        return values + noise, np.concatenate([np.empty((*values.shape, 0)), *chosen], axis=2)

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("length_scale", "nu", "variance", "stiffness")
        }
        parts = [f"{name}={brief(value)}" for name, value in shown.items() if value is not None]
        if self.n_nodes is not None:
            parts.append(f"n_nodes={self.n_nodes}")
        return f"{type(self).__name__}({', '.join(parts)})"
