"""Bring a state that was pickled in format 1 to format 2. It works on plain data alone.

Format 1 held each model's own tables, and not the rows that they came from. So the training data
are rebuilt to give those same tables when the model is conditioned.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows, label_rows, label_sites
from sklgp._data.roles import ColumnRoles
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.response import Response

from .observation import describe_responses

Plain = dict[str, Any]

# What format 1 read from constants.
_LOCAL_N_NEARBY = 40
_LOCAL_FADE = np.log(10)
_TREED_EXACT_FACTOR = 4
_TREED_N_NEIGHBORS = 100
# Format 1 could leave out a field that had its default.
_WAVELET_ERROR_BARS = ("inflation", "far_variance", "n_repeats")


class _Training:
    """The training data of format 2, first as the public attributes give them."""

    def __init__(self, state: Plain, roles: Plain, scaling: Plain) -> None:
        self._roles = ColumnRoles(**roles)
        self._fixed = vars(self._roles) | scaling
        self._features = state["X_train_"]
        self._all_targets = state["y_train_"].reshape(len(self._features), -1)
        self.typical_noise = np.ravel(state["known_noise_"]) / scaling["scale"] / scaling["scale"]
        self.use_rows(np.arange(len(self._features)))

    def use_rows(self, positions: Indices) -> None:
        """Take the first of the caller's rows that has each position."""
        self.positions = positions
        self.row_numbers = first_rows(positions)
        self.rows = self._roles.split(self._features).take(self.row_numbers)
        self.targets = self._all_targets[self.row_numbers]
        self.known_noise = np.tile(self.typical_noise, (len(self.targets), 1))
        self.is_wild = np.zeros(self.targets.shape, dtype=bool)
        self.site_labels = label_sites(self.rows.points)

    def drop_copies(self) -> None:
        """Drop the rows that format 1 took for copies, and did not record."""
        inputs = label_rows(self._roles.encode(self._features))
        labels = label_rows(np.column_stack([inputs, self._all_targets]))
        kept = first_rows(labels)
        n_repeated = (np.bincount(inputs) > 1).sum()
        n_varied = (np.bincount(inputs[kept]) > 1).sum()
        is_discrete = label_rows(self._all_targets[kept]).max() + 1 < 0.9 * len(kept)
        is_chance = 2 * n_varied > n_repeated or (n_varied > 0 and is_discrete)
        sources = np.arange(len(labels)) if is_chance else kept[labels]
        self.use_rows(np.unique(sources, return_inverse=True)[1])

    def number_sites_as(self, points: Floats) -> None:
        """Give each site the number of the one of these points that lies there."""
        joined = label_rows(np.vstack([points, self.rows.points]))
        rows = first_rows(joined[len(points) :])[joined[: len(points)]]
        self.number_sites_by(rows)

    def number_sites_by(self, rows: Indices) -> None:
        """Give each site the number of the one of these rows that lies there."""
        numbers = np.empty(self.site_labels.max() + 1, dtype=np.intp)
        numbers[self.site_labels[rows]] = np.arange(len(rows))
        self.site_labels = numbers[self.site_labels]

    def terms(self, basis: Plain) -> Floats:
        return TrendBasis(**basis)(self.rows)

    def columns(self, n_groups: int) -> list[slice]:
        """Return the targets of each group."""
        return [slice(None)] if n_groups == 1 else [slice(t, t + 1) for t in range(n_groups)]

    def plain(self) -> Plain:
        return self._fixed | {
            "kernel_scale": np.ones(self.targets.shape[1]),
            "fixed_noise": None,
            "targets": self.targets,
            "known_noise": self.known_noise,
            # Only a fit reads this.
            "has_noise_variance": False,
            "wild_values": np.argwhere(self.is_wild),
            "site_labels": self.site_labels,
            "positions": self.positions,
        }


def _kriging(model: Plain, training: _Training, state: Plain) -> list[Plain]:
    training.use_rows(model["positions"])
    training.known_noise = model["problem"]["known_noise"]
    shared = {name: model[name] for name in ("basis", "criterion", "always_floor")}
    return [shared | {"kernel": kernel} for kernel in model["kernels"]]


def _local_calibration(old: Plain | None, sites: Plain) -> Plain | None:
    if old is None:
        return None
    variance = {
        "knots": np.append(old["knots"], old["knots"][-1] + _LOCAL_FADE),
        "shifts": np.append(old["shifts"], 0) + np.log(old["inflation"]),
        "powers": np.append(old["powers"], 0),
    }
    weights = np.vstack([old["weights"], np.eye(old["weights"].shape[1])[0]])
    replicates = {name: sites[name] for name in ("scatter", "degrees")}
    return {
        "variance": variance,
        "weights": weights,
        "n_nearby": _LOCAL_N_NEARBY,
        "replicates": replicates if sites["degrees"].any() else None,
    }


def _rows_of_local_sites(field: Plain, training: _Training, columns: slice) -> None:
    """Give every row its site's saved mean, and a known noise that pools to the saved one."""
    sites = field["sites"]
    labels = training.site_labels
    trend = training.terms(field["basis"]) @ field["coefficients"]
    training.targets[:, columns] = trend + sites["values"][labels, : trend.shape[1]]
    training.known_noise[:, columns] = (sites["known_noise"] * np.bincount(labels))[labels, None]


def _local(fields: list[Plain], training: _Training, state: Plain) -> list[Plain]:
    if (fields[0]["sites"]["degrees"] + 1).sum() < len(training.targets):
        training.drop_copies()
    training.number_sites_by(training.positions[fields[0]["site_rows"]])
    for field, columns in zip(fields, training.columns(len(fields)), strict=True):
        _rows_of_local_sites(field, training, columns)
    return [
        {name: field[name] for name in ("kernels", "basis", "design", "local_fit")}
        | {
            "trend": {"coefficients": field["coefficients"], "root": field["coefficient_root"]},
            "calibration": _local_calibration(field["calibration"], field["sites"]),
        }
        for field in fields
    ]


def _stacked_level(level: Plain, variance: float) -> Plain:
    experts = level["experts"]
    weights = np.zeros((len(experts), len(level["grid"])))
    for row, expert in zip(weights, experts, strict=True):
        row[expert["candidates"]] = expert["weights"]
    posteriors = {
        name: np.concatenate([expert["posterior"][name] for expert in experts])
        for name in ("mean", "root", "scale")
    }
    degrees = np.array([expert["posterior"]["degrees"] for expert in experts])
    return posteriors | {
        "grid": level["grid"],
        "variance": variance,
        "weights": weights,
        "degrees": degrees,
    }


def _leading_field(level: Plain, index: int, points: Floats) -> tuple[Floats, int]:
    """Return the field of an expert's weightiest candidate at some points, and its place."""
    expert = level["experts"][index]
    place = int(expert["weights"].argmax())
    candidate = level["grid"][expert["candidates"][place]]
    covariance = NativeCovariance.matern(candidate["nu"], candidate["map"])
    own = level["table"]["points"][level["members"][index]]
    return covariance.cross(points, own) @ expert["dual"][place], place


def _site_means(stack: Plain, index: int, places: Indices) -> Floats:
    """Return the means of some of a cell's sites, less the shared trend, as K times its dual."""
    level = stack["cells"]["level"]
    table = level["table"]
    expert = level["experts"][index]
    sites = level["members"][index][places]
    field, place = _leading_field(level, index, table["points"][sites])
    ratio = level["grid"][expert["candidates"][place]]["noise_ratio"]
    noise = table["known_noise"][sites] + table["shares"][sites] * ratio
    means = (
        field + noise[:, None] * expert["dual"][place, places] + expert["posterior"]["mean"][place]
    )
    if stack["cells"]["is_residual"]:
        wide = range(len(stack["wide"]["experts"]))
        means += np.mean(
            [_leading_field(stack["wide"], k, table["points"][sites])[0] for k in wide], 0
        )
    return means


def _rows_of_cells(stack: Plain, training: _Training, columns: slice) -> Floats:
    """Give every replicate its site's mean, and return each row's relative known noise."""
    level = stack["cells"]["level"]
    labels = training.site_labels
    counts = np.bincount(labels)
    means = np.zeros((len(counts), training.targets[:, columns].shape[1]))
    for index, sites in enumerate(level["members"]):
        places = np.flatnonzero((stack["cells"]["labels"][sites] == index) & (counts[sites] > 1))
        if len(places):
            means[sites[places]] = _site_means(stack, index, places)
    trend = training.terms(stack["basis"]) @ level["shared"]["mean"]
    is_replicate = counts[labels] > 1
    training.targets[is_replicate, columns] = (trend + means[labels])[is_replicate]
    return (level["table"]["known_noise"] * counts)[labels]


def _stacked_gate(old: Plain) -> Plain:
    is_beyond_first = np.arange(len(old["knots"])) > 0
    variance = {
        "knots": np.log(old["knots"]),
        "shifts": np.append(0, old["log_factors"]),
        "powers": old["power"] * is_beyond_first,
    }
    kept = {name: old[name] for name in ("start", "end", "typical")}
    return kept | {"variance": variance, "global_factor": old.get("global_factor", 1.0)}


def _ratio(values: Floats | float, relative: Floats) -> float:
    """Return the variance that known noise was divided by. Without any noise, it is immaterial."""
    is_known = relative > 0
    ratios = np.broadcast_to(values, relative.shape)[is_known] / relative[is_known]
    return float(np.median(ratios)) if len(ratios) and np.median(ratios) > 0 else 1.0


def _stack(stack: Plain, training: _Training, columns: slice) -> Plain:
    wide = stack["wide"]
    cells = stack["cells"]
    relative = _rows_of_cells(stack, training, columns) if cells else wide["table"]["known_noise"]
    variance = wide_variance = _ratio(training.typical_noise[columns][0], relative)
    training.known_noise[:, columns] = variance * relative[:, None]
    learned = {"basis": stack["basis"], "wide_weights": stack["wide_weights"], "cells": None}
    wide_rows = wide["members"]
    if cells:
        # The global experts have one row of each of the first sites.
        rows = first_rows(training.site_labels)[: len(wide["table"]["points"])]
        wide_rows = [rows[sites] for sites in wide["members"]]
        wide_variance = _ratio(variance * relative[rows], wide["table"]["known_noise"])
        sizes = np.array([len(sites) for sites in cells["level"]["members"]])
        learned["cells"] = {
            "level": _stacked_level(cells["level"], variance),
            "labels": cells["labels"],
            "halo_size": int((sizes - np.bincount(cells["labels"])).max()),
            "center": cells["center"],
            "pooling_ratio": cells["center"]["noise_ratio"],
            "shared": cells["level"]["shared"],
            "is_residual": cells["is_residual"],
            "gate": _stacked_gate(cells["gate"]),
        }
    return learned | {"wide": _stacked_level(wide, wide_variance), "wide_rows": wide_rows}


def _stacked(stacks: list[Plain], training: _Training, state: Plain) -> list[Plain]:
    cells = stacks[0]["cells"]
    if cells:
        has_lost_copies = state["kernel"] is None
    else:
        has_lost_copies = len(stacks[0]["wide"]["table"]["points"]) < len(training.targets)
    if has_lost_copies:
        training.drop_copies()
    if cells:
        training.number_sites_as(cells["level"]["table"]["points"])
    groups = zip(stacks, training.columns(len(stacks)), strict=True)
    return [_stack(stack, training, columns) for stack, columns in groups]


def _treed_noise(forest: Plain, training: _Training, target: int) -> None:
    """Read the known noise from a forest's shuffled rows. Sorting both sides pairs them up."""
    kept = np.flatnonzero(~training.is_wild[:, target])
    sites = forest["sites"]
    saved = np.argsort(label_rows(np.column_stack([forest["table"], sites["values"][:, -1]])))
    rows = np.column_stack([training.rows.points[kept], training.targets[kept, target]])
    if len(saved) == len(kept):
        noise = np.maximum(sites["known_noise"][saved] - sites["fixed_noise"], 0)
        training.known_noise[kept[np.argsort(label_rows(rows))], target] = (
            noise * forest["unit"] ** 2
        )


def _treed(model: Plain, training: _Training, state: Plain) -> list[Plain]:
    is_outlier = state.pop("_is_outlier", training.is_wild)
    del state["_categorical"]
    if len(model["forests"][0]["table"]) < np.count_nonzero(~is_outlier[:, 0]):
        training.drop_copies()
    training.is_wild = is_outlier[training.row_numbers]
    learned = []
    for target, forest in enumerate(model["forests"]):
        _treed_noise(forest, training, target)
        sites = forest["sites"]
        units = {
            "columns": forest["columns"],
            "unit": forest["unit"],
            "fixed_noise": sites["fixed_noise"],
            "single_index": sites["single_index"],
        }
        solvers = {
            "max_exact": _TREED_EXACT_FACTOR * sites["max_exact"],
            "n_neighbors": _TREED_N_NEIGHBORS,
        }
        warm_start = {
            "chain_ends": model["ends"][target],
            "signature": model["signature"],
            "n_fits": model["n_fits"],
        }
        learned.append(
            {
                "trees": forest["trees"],
                "units": units,
                "solvers": solvers,
                "best_rules": model["best_rules"][target],
                "warm_start": warm_start,
            }
        )
    return learned


def _wavelet_grid(member: Plain, shift_mean: float, adds_intercept: bool) -> Plain:
    """Return a grid as solved. The field's own centre, if it had one, joins the intercept."""
    mean = member["mean"].copy()
    triangle = member["root"]
    if adds_intercept:
        root = np.zeros((len(mean) + 1, len(mean) + 1))
        root[np.triu_indices(len(mean))] = triangle
        triangle = root[np.triu_indices(len(root))]
        mean = np.append(mean, 0)
    if shift_mean:
        mean[len(member["kept"])] += shift_mean
    solved = {"variances": member["variances"], "mean": mean, "triangle": triangle}
    return {
        "shift": member["basis"]["shift"],
        "kept": member["kept"],
        "theta": None,
        "solved": solved,
    }


def _wavelet_field(field: Plain, training: _Training) -> Plain:
    basis = field["trend"]
    adds_intercept = bool(field["center"]) and not len(basis["terms"])
    if adds_intercept:
        basis = vars(TrendBasis.from_rows(training.rows, "constant"))
    detail = field["detail"]
    if detail:
        training.number_sites_as(detail["points"])
        solved = np.array([detail["values"][:, 0], detail["noise"]])
        detail = {name: detail[name] for name in ("kernel", "nugget", "n_neighbors")}
        detail["solved"] = solved
    shift_mean = field["center"] / field["unit"]
    stretches = [{"ends": ends} for ends in field["frame"]["stretches"]]
    return {
        "frame": field["frame"] | {"stretches": stretches},
        "basis": basis,
        "unit": field["unit"],
        "taps": field["members"][0]["basis"]["taps"],
        "n_levels": field["members"][0]["basis"]["n_levels"],
        "grids": [_wavelet_grid(one, shift_mean, adds_intercept) for one in field["members"]],
        "amplitude": None,
        "row_noise": None,
        "noise": field["noise"],
        "detail": detail,
        "error_bars": {name: field[name] for name in _WAVELET_ERROR_BARS if name in field},
    }


def _wavelet(fields: list[Plain], training: _Training, state: Plain) -> list[Plain]:
    # Format 1 kept neither theta nor each row's known noise, so everything stays solved.
    return [_wavelet_field(field, training) for field in fields]


_MIGRATIONS: dict[str, Callable[[Any, _Training, Plain], list[Plain]]] = {
    "KrigingRegressor": _kriging,
    "LocalApproxGPRegressor": _local,
    "StackedSpatialRegressor": _stacked,
    "TreedGPRegressor": _treed,
    "WaveletSVGPRegressor": _wavelet,
}


def _history(state: Plain, training: Plain) -> Plain:
    """Undo the normalisation of y and of its known noise, as format 1 kept neither as given."""
    y_train = state["y_train_"]
    y = training["offset"] + training["scale"] * y_train.reshape(len(y_train), -1)
    noise = np.zeros((1, 1))
    if training["has_noise_variance"]:
        noise = training["known_noise"]
        if training["positions"] is not None and len(noise) > 1:
            noise = noise[training["positions"]]
        alpha = state.get("alpha", 0.0)
        noise = np.maximum(noise - (0.0 if np.ndim(alpha) else alpha), 0) * training["scale"] ** 2
    return {
        "y": y,
        "noise_variance": noise,
        "n_searched": len(y),
        "surprise": 0.0,
        "y_shape": y_train.shape,
    }


def migrate(state: Plain, estimator_type: type) -> Plain:
    """Return the state in format 2, given an estimator's variables as format 1 held them."""
    training = learned = history = None
    responses: list[Plain] = []
    if "_model" in state:
        categories = state["categories_"] if len(state.get("_categorical", [])) else None
        roles = state.pop("_roles") | {"categories": categories}
        rebuilt = _Training(state, roles, state.pop("_scaling"))
        # A user's subclass is migrated as its base.
        name = next(one.__name__ for one in estimator_type.__mro__ if one.__name__ in _MIGRATIONS)
        learned = _MIGRATIONS[name](state.pop("_model"), rebuilt, state)
        training = rebuilt.plain()
        history = _history(state, training)
        n_targets = rebuilt.targets.shape[1]
        responses = [{}] * n_targets
        state |= describe_responses([Response()] * n_targets)
        state["structure_"] = []
        if name == "TreedGPRegressor":
            state["chain_weights_"] = np.ones(state["thin_"].shape) / state["thin_"].shape[-1]
        if name in ("KrigingRegressor", "LocalApproxGPRegressor"):
            state["directions_"] = None
        state["dropped_"] = state.setdefault("outliers_", np.empty(0, dtype=np.intp))
    names = inspect.signature(estimator_type).parameters.keys() & state
    parameters = {name: state.pop(name) for name in sorted(names)}
    return {
        "parameters": parameters,
        "attributes": state,
        "training": training,
        "history": history,
        "learned": learned,
        "structure": {
            "effects": [],
            "components": None,
            "ties": None,
            "coregions": [],
            "peaks": [],
        },
        "averages": [],
        "responses": responses,
    }
