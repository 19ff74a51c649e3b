"""Hold BLAS to one thread during a call, and leave the process as it was."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the BLAS libraries with one limit for the process, and those with one per thread."""
    blas = ThreadpoolController().select(user_api="blas")
    process_wide: list[str] = []
    per_thread: list[str] = []
    for library in blas.info():
        is_per_thread = library["internal_api"] == "mkl" or (
            library.get("threading_layer") == "openmp"
        )
        (per_thread if is_per_thread else process_wide).append(library["filepath"])
    return blas.select(filepath=process_wide), blas.select(filepath=per_thread)


def _n_threads() -> int:
    counts = [library["num_threads"] for group in _libraries() for library in group.info()]
    return max(counts, default=1)


def _give_up_control(libraries: ThreadpoolController) -> None:
    """Let other threads set limits again.

    threadpoolctl ignores every thread but the one that last set OpenBLAS's limit, until that
    one leaves its outermost ``with`` block. This is such a block, which changes nothing.
    """
    with libraries.limit(limits=None):
        pass


class _BlasLimit:
    """Overlapping calls share the limit of the process, and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._restore: Callable[[], None]
        self._allowance = 1

    @property
    def allowance(self) -> int:
        """The number of BLAS threads that this process has when it is not limited here."""
        return self._allowance if self._n_users else _n_threads()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        process_wide, per_thread = _libraries()
        with self._lock:
            if self._n_users == 0:
                self._allowance = _n_threads()
                self._restore = process_wide.limit(limits=1).restore_original_limits
                _give_up_control(process_wide)
            self._n_users += 1
        try:
            with per_thread.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._n_users -= 1
                if self._n_users == 0:
                    self._restore()
                    _give_up_control(process_wide)


single_threaded_blas = _BlasLimit()
