"""The layout in which models are pickled. doc/saved_format.rst describes it.

A pickle holds the parameters, the public attributes, the training data and what was learned, and
never an object of a private class. Whatever follows from those is built again on loading.
"""

import dataclasses
import functools
from collections.abc import Collection
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.roles import ColumnRoles
from sklgp._data.training import History, TargetScaling, TrainingData
from sklgp._predictive.response import Response
from sklgp._utils.repeated import is_repeated

from .averaging import LearnedAverage
from .format_1 import migrate
from .structure import LearnedStructure
from .user_units import UserUnits

FORMAT_VERSION = 2
FORMAT_KEY = "_sklgp_format"


def _is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    names = getattr(kind, "_fields", None) or [spec.name for spec in dataclasses.fields(kind)]
    hints = get_type_hints(kind)
    return {name: hints[name] for name in names}


def to_plain(value: Any) -> Any:
    """Turn dataclasses and named tuples into dicts of their fields, at any depth."""
    kind: Any = type(value)
    if _is_record(kind):
        return {name: to_plain(getattr(value, name)) for name in _field_types(kind)}
    return kind(map(to_plain, value)) if kind in (list, tuple) else value


def from_plain(kind: Any, saved: Any) -> Any:
    """Undo `to_plain`, guided by the annotation `kind` and by those of the fields."""
    origin = get_origin(kind)
    members = get_args(kind)
    if saved is None:
        return None
    if origin is UnionType or (origin is not None and type(None) in members):
        return from_plain(members[0], saved)
    if origin is list:
        return [from_plain(members[0], item) for item in saved]
    if origin is tuple and ... not in members:
        return tuple(map(from_plain, members, saved))
    if _is_record(kind):
        types = _field_types(kind)
        return kind(**{name: from_plain(types[name], part) for name, part in saved.items()})
    return _aligned(saved)


def _aligned(saved: Any) -> Any:
    # An unpickler that shares its buffers, as Dask's does, can leave an array unaligned.
    return np.require(saved, requirements="A") if isinstance(saved, np.ndarray) else saved


def _pack_training(
    data: TrainingData, roles: ColumnRoles, scaling: TargetScaling, units: UserUnits, y: Any
) -> dict:
    """Leave out what `X_train_` and `y_train_` hold, and what is the same in every row."""
    is_constant = (data.known_noise == data.known_noise[0]).all()
    has_copies = len(data.row_numbers) < len(data.positions)
    is_in_y = np.array_equal(data.targets, y.reshape(len(y), -1)[data.row_numbers], equal_nan=True)
    return {
        **to_plain(roles),
        **to_plain(scaling),
        **to_plain(units),
        "targets": None if is_in_y else data.targets,
        "known_noise": data.known_noise[:1] if is_constant else data.known_noise,
        "has_noise_variance": data.has_noise_variance,
        "wild_values": np.argwhere(data.is_wild),
        "site_labels": data.site_labels.astype(np.min_scalar_type(len(data.site_labels))),
        "positions": data.positions.astype(np.int32) if has_copies else None,
    }


def _unpack_training(saved: dict[str, Any], features: Any, y: Any) -> dict[str, Any]:
    saved = {name: _aligned(value) for name, value in saved.items()}
    roles = ColumnRoles(**{name: saved[name] for name in _field_types(ColumnRoles)})
    row_numbers = positions = np.arange(len(y))
    rows = roles.split(_aligned(features))
    if saved["positions"] is not None:
        positions = saved["positions"].astype(np.intp)
        places, first = np.unique(positions, return_index=True)
        row_numbers = first[places >= 0]
        rows = rows.take(row_numbers)
    targets = saved["targets"]
    if targets is None:
        targets = y.reshape(len(y), -1)[row_numbers]
    is_wild = np.zeros(targets.shape, dtype=bool)
    is_wild[tuple(saved["wild_values"].T)] = True
    known_noise = np.broadcast_to(
        saved["known_noise"], (len(targets), saved["known_noise"].shape[1])
    )
    data = TrainingData(
        rows=rows,
        targets=targets,
        known_noise=known_noise,
        is_wild=is_wild,
        site_labels=saved["site_labels"].astype(np.intp),
        row_numbers=row_numbers,
        positions=positions,
        on_sphere=roles.on_sphere,
        has_noise_variance=saved["has_noise_variance"],
    )
    scaling = TargetScaling(saved["offset"], saved["scale"])
    units = UserUnits(saved["kernel_scale"], saved["fixed_noise"])
    return {"_data": data, "_roles": roles, "_scaling": scaling, "_units": units}


def _normalized(history: History, scaling: TargetScaling) -> Floats:
    with np.errstate(over="ignore"):
        return (history.y - scaling.offset) / scaling.scale


def _pack_history(history: History, scaling: TargetScaling, attributes: dict[str, Any]) -> dict:
    """Take `y_train_` out of the attributes, if it follows from the history."""
    y_train = attributes["y_train_"]
    if np.array_equal(_normalized(history, scaling).ravel(), y_train.ravel(), equal_nan=True):
        del attributes["y_train_"]
    noise = history.noise_variance
    brief = history._replace(noise_variance=noise[:1].copy() if is_repeated(noise) else noise)
    return to_plain(brief) | {"y_shape": y_train.shape}


def _unpack_history(saved: dict[str, Any]) -> History:
    history = History(*(_aligned(saved[name]) for name in History._fields))
    noise = history.noise_variance
    return history._replace(noise_variance=np.broadcast_to(noise, (len(history.y), noise.shape[1])))


def pack(variables: dict[str, Any], parameter_names: Collection[str]) -> dict[str, Any]:
    """Return what to pickle, given an estimator's variables."""
    attributes = dict(variables)
    parameters = {name: attributes.pop(name) for name in parameter_names if name in attributes}
    training = learned = history = structure = None
    averages = to_plain(attributes.pop("_learned_averages", []))
    responses = to_plain(attributes.pop("_responses", []))
    if "_learned" in attributes:
        del attributes["_posteriors"], attributes["_averages"], attributes["_rest"]
        structure = to_plain(attributes.pop("_structure").learned)
        data, roles, scaling, units = map(attributes.pop, ("_data", "_roles", "_scaling", "_units"))
        training = _pack_training(data, roles, scaling, units, attributes["y_train_"])
        history = _pack_history(attributes.pop("_history"), scaling, attributes)
        learned = to_plain(attributes.pop("_learned"))
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "parameters": parameters,
        "attributes": attributes,
        "training": training,
        "history": history,
        "learned": learned,
        "structure": structure,
        "averages": averages,
        "responses": responses,
    }


def check_format(version: int) -> None:
    """Refuse what a later release has saved."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this sklgp reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sklgp to open it."
        )


def unpack(state: dict[str, Any], estimator_type: type, learned_type: Any) -> dict[str, Any]:
    """Return an estimator's variables, bar its posteriors, from a state of any format."""
    version = state[FORMAT_KEY]
    check_format(version)
    if version == 1:
        variables = {name: value for name, value in state.items() if name != FORMAT_KEY}
        state = migrate(variables, estimator_type)
    variables = state["parameters"] | state["attributes"]
    if state["learned"] is not None:
        variables["_history"] = history = _unpack_history(state["history"])
        scaling = TargetScaling(state["training"]["offset"], state["training"]["scale"])
        y_train = _normalized(history, scaling).reshape(state["history"]["y_shape"])
        variables.setdefault("y_train_", y_train)
        variables |= _unpack_training(
            state["training"], variables["X_train_"], variables["y_train_"]
        )
        variables["_learned"] = [from_plain(learned_type, one) for one in state["learned"]]
        variables["_learned_structure"] = from_plain(LearnedStructure, state["structure"])
        variables["_learned_averages"] = from_plain(list[LearnedAverage], state["averages"])
        variables["_responses"] = from_plain(list[Response], state["responses"])
    return variables
