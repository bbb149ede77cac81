"""Independent jobs in this process, in local worker processes, or on a Dask cluster. Results come back in order."""

import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from infsup.model.errors import ModelError, SolveError

T = TypeVar("T")
U = TypeVar("U")
_CONNECT_SECONDS = 10


class WorkerLost(SolveError):
    """A job took its process down with it."""


def process(threads: int | None = None) -> Any:
    """An executor with one fresh process, which does not run the caller's script again."""
    from loky import ProcessPoolExecutor

    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if threads else ()
    return ProcessPoolExecutor(1, env={name: str(threads) for name in names})


@dataclass(frozen=True)
class Workers:
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs < 1:
            raise ModelError(f"`jobs` must be 1 or more, not {self.jobs}")

    def __call__(self, work: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        with closing(self.outcomes(work, items)) as outcomes:  # type: ignore[type-var]
            for outcome in outcomes:
                if isinstance(outcome, WorkerLost):
                    raise outcome
                yield outcome

    def outcomes(self, work: Callable[[T], U], items: Sequence[T]) -> Iterator[U | WorkerLost]:
        """A job that kills its worker gives a `WorkerLost`, and the others go on."""
        if self.scheduler:
            yield from _on_cluster(self.scheduler, work, items)
        elif self.jobs > 1 and len(items) > 1:
            yield from _in_processes(min(self.jobs, len(items)), work, items)
        else:
            yield from map(work, items)


def _in_processes(jobs: int, work: Callable[[T], U], items: Sequence[T]) -> Iterator[U | WorkerLost]:
    # One executor a process: in a shared pool, one death would fail every job that is waiting.
    threads = max(1, (os.cpu_count() or 1) // jobs)
    executors = [process(threads) for _ in range(jobs)]
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index in range(jobs):
        idle.put(index)

    def run(item: T) -> U | WorkerLost:
        index = idle.get()
        try:
            result: U = executors[index].submit(work, item).result()
            return result
        except BrokenExecutor:
            executors[index] = process(threads)
            return WorkerLost("its worker process died", None, "it may have run out of memory; try fewer jobs")
        finally:
            idle.put(index)

    feeders = ThreadPoolExecutor(jobs)
    try:
        yield from feeders.map(run, items)
    finally:
        feeders.shutdown(wait=False, cancel_futures=True)
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _on_cluster(address: str, work: Callable[[T], U], items: Sequence[T]) -> Iterator[U | WorkerLost]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ModelError("a scheduler needs Dask", None, "install infsup with the extra `cluster`") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        # Wrapped, so that Dask does not read a tuple or a dataclass as a task of its own.
        for future in client.map(_Job.run, [_Job(work, item) for item in items], pure=False):
            try:
                yield future.result()
            except KilledWorker:
                yield WorkerLost("it killed every worker that tried it", None, "they may have run out of memory")


class _Job:
    def __init__(self, work: Callable[[Any], Any], item: Any) -> None:
        self.work, self.item = work, item

    def run(self) -> Any:
        return self.work(self.item)
