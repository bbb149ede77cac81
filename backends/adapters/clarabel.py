"""Clarabel, whose conventions the conic form follows."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from threading import Event
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.base import Adapter
from infsup.backends.adapters.cost import sparse_interior_point
from infsup.backends.conic import Cones, ConicProgram, ConicSize, Kind
from infsup.backends.protocol import Cost, Outcome, Progress, Settings, Status

STATUSES = {
    "Solved": Status.SOLVED,
    "AlmostSolved": Status.INACCURATE,
    "InsufficientProgress": Status.INACCURATE,
    "NumericalError": Status.INACCURATE,
    "MaxIterations": Status.LIMIT,
    "MaxTime": Status.LIMIT,
    "PrimalInfeasible": Status.INFEASIBLE,
    "AlmostPrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "AlmostDualInfeasible": Status.UNBOUNDED,
}
_BRIEF_SECONDS = 0.05
_GLANCE_SECONDS = 0.1


class Clarabel(Adapter):
    name = "clarabel"

    def cost(self, size: ConicSize) -> Cost:
        return sparse_interior_point(size)

    def attempt(self, program: ConicProgram, settings: Settings) -> Outcome:
        P = _zeros(program.c.size) if program.F is None else (program.F.T @ program.F).tocsc()
        found = run((P, program.c, program.A, program.b, _cones(program.cones)), program.size, settings)
        status = str(found.status)
        return Outcome(
            STATUSES.get(status, Status.FAILED),
            np.array(found.x),
            np.array(found.z),
            found.obj_val + program.offset,
            found.iterations,
            f"Clarabel: {status}",
        )


def run(problem: tuple[Any, ...], size: ConicSize, settings: Settings) -> Any:
    """Clarabel's solution of `(P, q, A, b, cones)`."""
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = settings.tolerance
    if settings.iterations is not None:
        options.max_iter = settings.iterations
    if settings.seconds is not None:
        options.time_limit = settings.seconds
    solver = clarabel.DefaultSolver(*problem, options)
    if sparse_interior_point(size).seconds < _BRIEF_SECONDS:
        return solver.solve()
    return _watched(solver, settings)


def _watched(solver: Any, settings: Settings) -> Any:
    """Clarabel defers signals and swallows its callback's exceptions, so it works in a thread while this one waits."""
    abandoned, steps = Event(), [Progress("Clarabel", 0)]

    def should_stop(info: Any) -> bool:
        steps.append(Progress("Clarabel", info.iterations, gap=info.gap_rel))
        return abandoned.is_set()

    solver.set_termination_callback(should_stop)
    with ThreadPoolExecutor(1) as pool:
        try:
            solving = pool.submit(solver.solve)
            while True:
                finished = wait([solving], _GLANCE_SECONDS).done
                if settings.progress:
                    settings.progress(steps[-1])
                if finished:
                    return solving.result()
        finally:
            abandoned.set()


@lru_cache(maxsize=64)
def _zeros(side: int) -> sp.csc_array:
    """Kept, since making one takes as long as solving a tiny program."""
    return sp.csc_array((side, side))


def _cones(cones: tuple[Cones, ...]) -> list[Any]:
    found = []
    for run in cones:
        match run.kind:
            case Kind.ZERO:
                found.append(clarabel.ZeroConeT(run.rows))
            case Kind.NONNEGATIVE:
                found.append(clarabel.NonnegativeConeT(run.rows))
            case Kind.SECOND_ORDER:
                found += [clarabel.SecondOrderConeT(run.side)] * run.copies
            case Kind.SEMIDEFINITE:
                found += [clarabel.PSDTriangleConeT(run.side)] * run.copies
            case Kind.EXPONENTIAL:
                found += [clarabel.ExponentialConeT()] * run.copies
    return found
