"""The one way to run tasks in parallel, with progress, BLAS limits and prompt interruption."""

import functools
import multiprocessing
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from .shipping import call, shipped

Result = TypeVar("Result")

_current_task = threading.local()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return max((library["num_threads"] for library in _blas().info()), default=1)


class _BlasLimit:
    """One limit for the process, shared by overlapping calls so that the last one restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limiter: Any = None
        self._allowance = 1

    @property
    def allowance(self) -> int:
        """The number of BLAS threads that this process has when it is not limited here."""
        return self._allowance if self._users else _blas_threads()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._allowance = _blas_threads()
                self._limiter = _blas().limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limiter.restore_original_limits()


single_threaded_blas = _BlasLimit()


class _Cancellation:
    """Tells running threads that their results are no longer wanted."""

    requested = False


def stop_if_cancelled() -> None:
    """End a long task whose caller was interrupted. Ctrl-C reaches only the main thread."""
    if getattr(_current_task, "cancellation", _Cancellation).requested:
        raise InterruptedError


def _run_task(
    cancellation: _Cancellation, function: Callable[..., Result], *arguments: object
) -> Result:
    _current_task.cancellation = cancellation
    try:
        # A worker process starts with a limit of its own.
        with single_threaded_blas():
            return function(*arguments)
    finally:
        del _current_task.cancellation


def _worker_count(n_jobs: int | None, require: str | None) -> int:
    backend, configured = get_active_backend(prefer="threads", require=require)
    if not getattr(backend, "uses_threads", False):
        return effective_n_jobs(n_jobs)
    if n_jobs is None and configured is not None and not backend.nesting_level:
        n_jobs = configured
    cores = cpu_count()
    if backend.nesting_level:
        # joblib tells a worker process its share of the cores through its BLAS limit.
        cores = single_threaded_blas.allowance if multiprocessing.parent_process() else 1
    n_jobs = n_jobs or 1
    return max(1, min(cores, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs))


def _in_pool(
    function: Callable[..., Any], tasks: Sequence[tuple], n_workers: int, require: str | None
) -> Generator[Any, None, None]:
    backend = get_active_backend(prefer="threads", require=require)[0]
    cancellation = _Cancellation()
    pool = Parallel(n_workers, prefer="threads", require=require, return_as="generator")
    with ExitStack() as stack:
        if is_remote := not getattr(backend, "uses_threads", False):
            function, tasks = call, stack.enter_context(shipped(function, tasks, backend))
        try:
            results = pool(delayed(_run_task)(cancellation, function, *task) for task in tasks)
            for result in stack.enter_context(closing(results)):
                yield result.content if is_remote else result
        finally:
            cancellation.requested = True


@dataclass(frozen=True)
class Runner:
    """Runs tasks as an estimator's `n_jobs` and `verbose` ask.

    Without `serial_blas`, tasks that run one at a time may use BLAS's own threads. When the
    backend has other processes, the function, and any argument that is the same object in every
    task, reach each worker once. `require` is joblib's.
    """

    n_jobs: int | None = 1
    verbose: int = 0
    serial_blas: bool = True
    require: str | None = None

    @property
    def local(self) -> "Runner":
        """A runner whose tasks stay in this process, for work that reads all the data."""
        return replace(self, require="sharedmem")

    def stream(
        self, function: Callable[..., Result], tasks: Sequence[tuple], label: str
    ) -> Iterator[Result]:
        """Yield ``function(*task)`` for each task, in order."""
        progress = tqdm(total=len(tasks), desc=label, unit="task") if self.verbose else None
        try:
            n_workers = _worker_count(self.n_jobs, self.require) if len(tasks) > 1 else 1
            n_workers = min(n_workers, len(tasks))
            with single_threaded_blas() if self.serial_blas or n_workers > 1 else nullcontext():
                if n_workers > 1:
                    results = _in_pool(function, tasks, n_workers, self.require)
                else:
                    results = (function(*task) for task in tasks)
                with closing(results):
                    for result in results:
                        if progress is not None:
                            progress.update()
                        yield result
        finally:
            if progress is not None:
                progress.close()

    def map(
        self, function: Callable[..., Result], tasks: Sequence[tuple], label: str
    ) -> list[Result]:
        """Return ``function(*task)`` for each task, in order."""
        return list(self.stream(function, tasks, label))


def batches(n_rows: int, cost_per_row: float, max_rows: int = 65536) -> list[slice]:
    """Split rows into slices of a twentieth of a second, given a rough cost in multiply-adds.

    The split never depends on the number of workers, so neither does any result.
    """
    size = int(max(1, min(max_rows, 5e8 // max(cost_per_row, 1))))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def product_batches(n_columns: int, cost_per_column: float) -> list[slice]:
    """Split a large matrix product, which BLAS runs fastest in pieces of half a second."""
    return batches(n_columns, cost_per_column / 20)
