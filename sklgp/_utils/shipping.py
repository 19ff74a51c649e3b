"""Send tasks to other processes, with what they have in common sent once per worker."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from joblib import wrap_non_picklable_objects

# Below this, sending a copy with each task costs less than a round trip.
_MIN_SHARED_BYTES = 100_000
# Dask warns of a message above 10 MB.
_PIECE_BYTES = 8_000_000


class Parcel:
    """Travels as one string of bytes, which hides its arrays from Dask.

    joblib's backend scatters each large array that it sees. It takes a round trip for each, and
    the data die with the worker that holds them. Dask also delivers arrays at any address, and
    native code needs them aligned.
    """

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content

    def __bytes__(self) -> bytes:
        # The wrapper also serves functions and classes that were defined in a script.
        return pickle.dumps(wrap_non_picklable_objects([self.content], keep_wrapper=False), 5)

    def __reduce__(self) -> tuple[Callable[..., "Parcel"], tuple[bytes]]:
        return _assemble, (bytes(self),)


@functools.lru_cache(maxsize=1)
def _read(path: Path) -> Parcel:
    return _assemble(path.read_bytes())


def _assemble(*pieces: bytes) -> Parcel:
    return Parcel(*pickle.loads(b"".join(pieces)))


def call(common: Parcel | Path, own: Parcel) -> Parcel:
    """Run one task. Both parcels map places to values, and place 0 is the function."""
    values = (_read(common) if isinstance(common, Path) else common).content | own.content
    function, *arguments = (values[place] for place in range(len(values)))
    return Parcel(function(*arguments))


@contextmanager
def _delivered(common: Parcel, backend: Any) -> Iterator[Any]:
    """Yield what stands for the parcel in a task."""
    payload = bytes(common)
    kind = type(backend).__name__
    if len(payload) >= _MIN_SHARED_BYTES and kind == "DaskDistributedBackend":
        # The result of a task, unlike scattered data, is made again if its worker dies.
        submit = functools.partial(backend.client.submit, pure=False)
        starts = range(0, len(payload), _PIECE_BYTES)
        yield submit(_assemble, *(submit(bytes, payload[at : at + _PIECE_BYTES]) for at in starts))
    elif len(payload) >= _MIN_SHARED_BYTES and kind == "LokyBackend":
        with tempfile.TemporaryDirectory(prefix="sklgp-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "common.pickle")
            path.write_bytes(payload)
            yield path
    else:
        yield common


@contextmanager
def shipped(
    function: Callable[..., Any], tasks: Sequence[tuple], backend: Any
) -> Iterator[list[tuple]]:
    """Yield the arguments of `call` for each task.

    The function is common to the tasks, and so is an argument that is the same object in each.
    """
    calls = [dict(enumerate((function, *task))) for task in tasks]
    common = {
        place: value
        for place, value in calls[0].items()
        if all(place in one and one[place] is value for one in calls)
    }
    with _delivered(Parcel(common), backend) as handle:
        yield [
            (handle, Parcel({place: one[place] for place in one if place not in common}))
            for one in calls
        ]
