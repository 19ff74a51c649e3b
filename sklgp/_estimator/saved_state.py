"""The layout in which models are pickled, and its version.

A pickle holds parameters, public fitted attributes and plain data, never an object of a private
class. A change to that data raises FORMAT_VERSION and teaches `upgrade` the step.
"""

import dataclasses
import functools
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

FORMAT_VERSION = 1
FORMAT_KEY = "_sklgp_format"


def _is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    names = getattr(kind, "_fields", None) or [spec.name for spec in dataclasses.fields(kind)]
    hints = get_type_hints(kind)
    return {name: hints[name] for name in names}


def to_plain(value: Any) -> Any:
    """Turn dataclasses and named tuples into dicts of their fields, at any depth.

    One whose fields are not what should be saved has a `pack` method, and `unpack` to undo it.
    """
    kind: Any = type(value)
    if not _is_record(kind):
        return kind(map(to_plain, value)) if kind in (list, tuple) else value
    parts = {name: getattr(value, name) for name in _field_types(kind)}
    packed = value.pack(parts) if hasattr(kind, "pack") else parts
    return {name: to_plain(part) for name, part in packed.items()}


def from_plain(kind: Any, saved: Any) -> Any:
    """Undo `to_plain`, guided by the annotation `kind` and by those of the fields."""
    origin = get_origin(kind)
    members = get_args(kind)
    if saved is None:
        return None
    if origin is UnionType:
        return from_plain(members[0], saved)
    if origin is list:
        return [from_plain(members[0], item) for item in saved]
    if origin is tuple and ... not in members:
        return tuple(map(from_plain, members, saved))
    if not _is_record(kind):
        # An unpickler that shares its buffers, as Dask's does, can leave an array unaligned.
        return np.require(saved, requirements="A") if isinstance(saved, np.ndarray) else saved
    types = _field_types(kind)
    parts = {name: from_plain(types.get(name), part) for name, part in saved.items()}
    return kind(**(kind.unpack(parts) if hasattr(kind, "unpack") else parts))


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Bring a pickled state to the current format, in place."""
    version = state.pop(FORMAT_KEY)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this sklgp reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sklgp to open it."
        )
    return state
