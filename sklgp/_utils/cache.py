"""Factorisations that a fitted model keeps between calls, within a budget of memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from sklgp._core.typing import Floats

# What one group of targets may keep. Beyond it, factors are worked out again when they are needed.
FACTOR_BYTES = 256_000_000


class FactorCache:
    """Holds the arrays that were used last. Threads can share it, and a pickle of it is empty."""

    def __init__(self) -> None:
        self._arrays: OrderedDict[Hashable, Floats] = OrderedDict()
        self._lock = threading.Lock()
        self.n_bytes = 0

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()

    def get(self, key: Hashable, make: Callable[[], Floats]) -> Floats:
        """Return the array of a key, which is made if it is not held."""
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
                return self._arrays[key]
        array = make()
        with self._lock:
            if key not in self._arrays and array.nbytes <= FACTOR_BYTES:
                self._arrays[key] = array
                self.n_bytes += array.nbytes
            while self.n_bytes > FACTOR_BYTES:
                self.n_bytes -= self._arrays.popitem(last=False)[1].nbytes
        return array
