"""Design the same targets on several backends, each in a process of its own."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import BrokenExecutor, wait
from contextlib import suppress
from typing import Any

import psutil

from infsup.api.result import plain
from infsup.api.solving import attempt, chosen
from infsup.api.tables import Rows
from infsup.api.workers import process
from infsup.backends.builder import ProgramBuilder
from infsup.backends.protocol import Progress, Settings
from infsup.compiler.driver import Request
from infsup.compiler.routes import conic_backend
from infsup.model.errors import InfsupError, SolveError
from infsup.model.problem import Problem

BACKENDS = ("clarabel", "cvxpy", "picos", "structured")
_POLL_SECONDS = 0.01


def compare(
    problem: Problem,
    backends: Sequence[str],
    request: Request,
    targets: Collection[str],
    limit: float,
) -> Rows:
    """A backend that crashes, or takes over `limit` seconds, gets a row with an `error`."""
    chosen(problem, targets)
    for backend in backends:
        conic_backend(backend)
    rows, errors = [], []
    for done, backend in enumerate(backends):

        def tick(backend: str = backend, done: int = done) -> None:
            if request.settings.progress:
                request.settings.progress(Progress(f"comparing {backend}", done, len(backends)))

        own = Request(backend, request.detached().settings, request.memory)
        row, error = _in_own_process(problem, own, targets, limit, tick)
        rows.append({"backend": backend, **row})
        errors += [error] if error else []
    return Rows(problem.source, rows, errors)


def _in_own_process(
    problem: Problem, request: Request, targets: Collection[str], limit: float, tick: Callable[[], None]
) -> tuple[dict[str, Any], InfsupError | None]:
    executor, peak = process(), 0
    try:
        worker = psutil.Process(executor.submit(_warm_up, request.backend).result())
        future, deadline = executor.submit(_design, problem, request, targets), time.monotonic() + limit
        while True:
            with suppress(psutil.Error):
                peak = max(peak, worker.memory_info().rss)
            if wait([future], _POLL_SECONDS).done:
                row, error = future.result()
                return row | {"megabytes": round(peak / 1e6)}, error
            if time.monotonic() > deadline:
                error = SolveError(f"stopped at the time limit of {limit:g} s")
                break
            tick()
    except BrokenExecutor:
        error = SolveError("its process died, perhaps for lack of memory")
    finally:
        executor.shutdown(kill_workers=True)
    return {"targets": {}, "error": str(error), "megabytes": round(peak / 1e6)}, error


def _warm_up(backend: str) -> int:
    """Import the backend's library before the clock starts."""
    program = ProgramBuilder()
    with suppress(Exception):
        conic_backend(backend).solve(program.minimise(program.variable(nonnegative=True)), Settings())
    return int(psutil.Process().pid)


def _design(problem: Problem, request: Request, targets: Collection[str]) -> tuple[dict[str, Any], InfsupError | None]:
    solution = attempt(problem, request, targets)
    row = solution.to_dict()
    for name, result in solution.items():
        row["targets"][name]["solver_claim"] = plain(result.procedure.solver_claim)
    return row, next(iter(solution.errors.values()), None)
