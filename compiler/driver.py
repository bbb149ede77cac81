"""The whole way from a target to a procedure: plan, choose a route, design, and try the next route if it fails."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from infsup.backends.protocol import Settings
from infsup.backends.threads import blas_threads
from infsup.compiler import methods
from infsup.compiler.memory import SMALLER, allowing
from infsup.compiler.routes import AUTO, STRUCTURED, Route, fitting
from infsup.compiler.solve import Mapper, Solve
from infsup.model.errors import InfsupError, SolveError
from infsup.model.problem import Problem
from infsup.model.targets import Target
from infsup.runtime.procedure import Designed, Guaranteed, Procedure

_SECOND_TRY = 3.0  # predicted seconds that are always worth spending to close a gap
_WIDE_GAP = 0.01
_IMPRECISE = "when every solver fails, precision is often lacking: bound any signal that is barely observed"
_UNFINISHED = "No solver closed the gap. The risk is proved, but the method may allow a smaller one."


@dataclass(frozen=True)
class Request:
    backend: str = AUTO
    settings: Settings = field(default_factory=Settings)
    memory: float | None = None  # bytes; by default what the machine has free
    mapper: Mapper = map

    def detached(self) -> "Request":
        """The same without the progress callback and the workers, to keep for later or to send to a worker."""
        return replace(self, settings=replace(self.settings, progress=None), mapper=map)


def design(problem: Problem, target: Target, request: Request) -> Designed:
    start, wide = time.perf_counter(), max(request.settings.gap, _WIDE_GAP)
    best: tuple[Procedure, Route] | None = None
    failures: list[tuple[Route, SolveError]] = []
    with placed_on(target), allowing(request.memory), blas_threads():
        for route in fitting(methods.plans(problem, target), request.backend, request.memory):
            if best and route.cost.seconds > max(_SECOND_TRY, time.perf_counter() - start):
                continue
            if best and route.is_reserve and _is_final(best[0], replace(request.settings, gap=wide)):
                continue
            try:
                procedure = _follow(route, request)
            except SolveError as error:
                failures.append((route, error))
                continue
            if best is None or _figure(procedure) < _figure(best[0]):
                best = procedure, route
            if _is_final(procedure, request.settings):
                break
        if best is None:
            raise _all_failed(failures)
    procedure = best[0]
    if isinstance(procedure, Guaranteed) and not _is_final(procedure, replace(request.settings, gap=wide)):
        procedure = replace(procedure, notes=(*procedure.notes, _UNFINISHED))
    backend = STRUCTURED if procedure.is_direct else best[1].name
    return Designed(target.name, procedure, backend, time.perf_counter() - start)


@contextmanager
def placed_on(target: Target) -> Iterator[None]:
    """Errors get the target's line. Overflow is silent here, because certificates check their own numbers."""
    try:
        with np.errstate(all="ignore"):
            yield
    except InfsupError as error:
        error.locate(target.span)
        raise
    except MemoryError:
        raise SolveError("the memory ran out", target.span, SMALLER) from None


def _follow(route: Route, request: Request) -> Procedure:
    try:
        procedure = route.plan.design(Solve(route.backend, request.settings, route.is_structured, request.mapper))
    except (np.linalg.LinAlgError, ArithmeticError) as error:
        raise SolveError(f"double precision was not enough on {route.name}: {error}") from error
    except MemoryError:
        raise SolveError(f"the memory ran out on {route.name}", None, SMALLER) from None
    if isinstance(procedure, Guaranteed) and not 0 <= procedure.risk < math.inf:
        raise SolveError(f"the answer of {route.name} proves no finite risk")
    return procedure


def _figure(procedure: Procedure) -> float:
    """Of two procedures for one target, the better has the smaller figure."""
    figures = (getattr(procedure, name, None) for name in ("repeats", "log_risk", "risk", "objective"))
    return float(next((figure for figure in figures if figure is not None), 0.0))


def _is_final(procedure: Procedure, settings: Settings) -> bool:
    gap = getattr(procedure, "solver_gap", None)
    return settings.is_cut_short or gap is None or bool(gap <= settings.gap)


def _all_failed(failures: list[tuple[Route, SolveError]]) -> SolveError:
    first = failures[0][1].diagnostics[0]
    others = dict.fromkeys(f"then {route.name}: {error.diagnostics[0].message}" for route, error in failures[1:])
    notes = [*(first.notes or ["try another backend, or higher limits"]), *others]
    return SolveError(first.message, first.span, *notes, *[_IMPRECISE] * any(route.is_reserve for route, _ in failures))
