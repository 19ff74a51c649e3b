"""The one way to run tasks in parallel, with progress and prompt interruption."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from tqdm import tqdm

from sklgp._core.typing import Floats

from .blas import single_threaded_blas
from .shipping import call, shipped

Item = TypeVar("Item")
Result = TypeVar("Result")

# The multiply-adds that one core does in about a twentieth of a second.
TASK_COST = 5e8

_current_task = threading.local()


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


def _is_on_dask_worker() -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and hasattr(distributed.worker.thread_state, "execution_state")


def _uses_threads(backend: Any) -> bool:
    return bool(getattr(backend, "uses_threads", False))


def _worker_count(n_jobs: int | None, backend: Any) -> int:
    """Return how many tasks to run at once. None takes joblib's setting, but not when nested."""
    is_nested = bool(backend.nesting_level) or _is_on_dask_worker()
    if n_jobs is None and is_nested:
        return 1
    if not _uses_threads(backend):
        return effective_n_jobs(n_jobs)
    cores = cpu_count()
    # Asked with a preference for threads, joblib would hide the configured count.
    wanted = n_jobs or get_active_backend()[1] or 1
    if wanted < 0:
        wanted += cores + 1
    if is_nested:
        # joblib tells a worker process its share of the cores through its BLAS limit.
        cores = single_threaded_blas.allowance if multiprocessing.parent_process() else 1
    return max(1, min(cores, wanted))


def _in_pool(
    function: Callable[..., Any],
    tasks: Sequence[tuple],
    n_workers: int,
    backend: Any,
    require: str | None,
) -> Generator[Any, None, None]:
    cancellation = _Cancellation()
    is_remote = not _uses_threads(backend)
    can_stream = backend.supports_return_generator
    pool = Parallel(
        n_workers,
        prefer="threads",
        require=require,
        return_as="generator" if can_stream else "list",
    )
    with ExitStack() as stack:
        if is_remote:
            tasks = stack.enter_context(shipped(function, tasks, backend))
            function = call
        try:
            results = pool(delayed(_run_task)(cancellation, function, *task) for task in tasks)
            if can_stream:
                stack.enter_context(closing(results))
            for result in results:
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
            backend = get_active_backend(prefer="threads", require=self.require)[0]
            n_workers = _worker_count(self.n_jobs, backend) if len(tasks) > 1 else 1
            n_workers = min(n_workers, len(tasks))
            with single_threaded_blas() if self.serial_blas or n_workers > 1 else nullcontext():
                if n_workers > 1:
                    results = _in_pool(function, tasks, n_workers, backend, self.require)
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

    def concatenate(
        self, function: Callable[..., Sequence[Floats]], tasks: Sequence[tuple], label: str
    ) -> list[Floats]:
        """Run tasks that each return some arrays, and join the results row after row."""
        results = zip(*self.stream(function, tasks, label), strict=True)
        return [np.concatenate(arrays) for arrays in results]


def batches(n_rows: int, cost_per_row: float, max_rows: int = 65536) -> list[slice]:
    """Split rows into slices of a twentieth of a second, given a rough cost in multiply-adds.

    The split never depends on the number of workers, so neither does any result.
    """
    size = int(max(1, min(max_rows, TASK_COST // max(cost_per_row, 1))))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def product_batches(n_columns: int, cost_per_column: float) -> list[slice]:
    """Split a large matrix product, which BLAS runs fastest in pieces of half a second."""
    return batches(n_columns, cost_per_column / 20)


def in_tasks(items: Sequence[Item], costs: Sequence[float]) -> list[list[Item]]:
    """Group consecutive items into tasks of about equal cost.

    Each is twice the usual size, to repay sending its own rows to a worker.
    """
    tasks: list[list[Item]] = []
    spent = np.inf
    for item, cost in zip(items, costs, strict=True):
        if spent + cost > 2 * TASK_COST:
            tasks.append([])
            spent = 0
        tasks[-1].append(item)
        spent += cost
    return tasks
