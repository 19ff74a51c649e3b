"""Where a Gibbs kernel's fields lie: their box and their nodes, from the data or from the user."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.lattice import LEAST_NODES, MAX_JOINT_COLUMNS, Lattice, lattice_shape
from sklgp._core.typing import Floats
from sklgp._data.columns import varying_columns
from sklgp._utils.validation import as_floats

Nodes = int | tuple[int, ...] | None

# Each node adds a hyperparameter to both fields, so their number sets the cost of a fit.
_MAX_NODES = 1500
_MAX_DEFAULT_NODES = 400
# With the root, more rows give both finer fields and more rows for each node.
_NODES_PER_ROOT_ROW = 1.5


def box_around(points: Floats) -> Floats:
    """Return the corners of the points' box, which one wild entry must not stretch."""
    least, low, high, most = np.quantile(points, [0, 0.02, 0.98, 1], axis=0)
    # The box ends at most one width of the central 96% of the rows beyond them.
    reach = np.where(high > low, high - low, np.inf)
    low = np.maximum(least, low - reach)
    high = np.minimum(most, high + reach)
    return np.array([low, np.where(varying_columns(points), high, low)])


def read_corners(domain: ArrayLike | None, n_columns: int | None = None) -> Floats:
    """Return the low and the high corner of a `domain`."""
    corners = as_floats("domain", domain)  # type: ignore[arg-type]
    if corners.ndim != 2 or len(corners) != 2 or (corners[0] > corners[1]).any():
        raise ValueError(f"domain must hold a low and a high corner, got {domain!r}.")
    if n_columns not in (None, corners.shape[1]):
        raise ValueError(f"domain has {corners.shape[1]} columns, but X has {n_columns}.")
    return np.ascontiguousarray(corners)


def read_lengths(length_scale: ArrayLike | None, n_columns: int) -> Floats:
    """Return one length, or one for each column."""
    lengths = np.ravel(as_floats("length_scale", length_scale))  # type: ignore[arg-type]
    if len(lengths) not in (1, n_columns) or (lengths <= 0).any():
        raise ValueError(
            f"length_scale needs 1 or {n_columns} positive numbers, got {length_scale!r}."
        )
    return lengths


def share_nodes(n_nodes: Nodes, extents: Floats, n_rows: int) -> Nodes:
    """Turn a total or None into the nodes per axis. `read_lattice` judges all else."""
    if n_nodes is None:
        n_nodes = min(_MAX_DEFAULT_NODES, 1 + int(_NODES_PER_ROOT_ROW * np.sqrt(n_rows)))
    if isinstance(n_nodes, Integral) and 0 < int(n_nodes) <= _MAX_NODES:
        return lattice_shape(extents, int(n_nodes))
    return n_nodes


def read_lattice(domain: ArrayLike | None, n_nodes: Nodes) -> Lattice:
    """Return the lattice that has these nodes per axis."""
    low, high = read_corners(domain)
    n_varying = int((high > low).sum())
    shape = np.asarray(n_nodes)
    n_axes = n_varying if n_varying <= MAX_JOINT_COLUMNS else 1
    is_valid = shape.shape == (n_axes,)
    if is_valid and n_axes > 0:
        # An additive field repeats its one axis for every varying column.
        n_copies = n_varying // n_axes
        is_valid = (
            shape.dtype.kind in "iu"
            and shape.min() >= LEAST_NODES
            and shape.prod(dtype=float) * n_copies <= _MAX_NODES
        )
    if not is_valid:
        raise ValueError(
            f"n_nodes must be a positive integer, or {n_axes} integers of at least "
            f"{LEAST_NODES}, for at most {_MAX_NODES:,} nodes over the {n_varying} varying "
            f"columns. Got {n_nodes!r}."
        )
    return Lattice(low, high, tuple(shape.tolist()))
