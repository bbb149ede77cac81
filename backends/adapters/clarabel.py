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
from infsup.backends.rewrites import cut, with_diagonal_squares

_STALLS = ("InsufficientProgress", "NumericalError")
_STATUSES = {
    "Solved": Status.SOLVED,
    "AlmostSolved": Status.INACCURATE,
    **dict.fromkeys(_STALLS, Status.INACCURATE),
    "MaxIterations": Status.LIMIT,
    "MaxTime": Status.LIMIT,
    "PrimalInfeasible": Status.INFEASIBLE,
    "AlmostPrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "AlmostDualInfeasible": Status.UNBOUNDED,
}
_BRIEF_SECONDS = 0.01  # a solve predicted to take less is not worth a thread
_GLANCE_SECONDS = 0.1


class Clarabel(Adapter):
    name = "clarabel"

    def cost(self, size: ConicSize) -> Cost:
        return sparse_interior_point(size)

    def attempt(self, program: ConicProgram, settings: Settings) -> Outcome:
        if program.F is None:
            return solve_quadratic(None, program, settings)
        if _gram_fills(program.F):
            return cut(self.attempt(with_diagonal_squares(program), settings), program)
        return solve_quadratic(_gram(program.F), program, settings)


def solve_quadratic(P: sp.csc_array | None, program: ConicProgram, settings: Settings) -> Outcome:
    """Solve with `x'Px / 2` as the quadratic term. `P` is symmetric, or its upper triangle."""
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = settings.tolerance
    if settings.iterations is not None:
        options.max_iter = settings.iterations
    if settings.seconds is not None:
        options.time_limit = settings.seconds
    size = ConicSize(program.c.size, program.cones, program.A.nnz + (0 if P is None else P.nnz))
    P = _zeros(size.variables) if P is None else P
    brief = sparse_interior_point(size).seconds < _BRIEF_SECONDS

    def solve() -> Any:
        solver = clarabel.DefaultSolver(P, program.c, program.A, program.b, _cones(program.cones), options)
        return solver.solve() if brief else _watched(solver, settings)

    found = solve()
    if str(found.status) in _STALLS:
        # Dependent columns can break the very first factorisation. Refinement undoes the larger shift.
        options.static_regularization_constant, options.max_step_fraction = 1e-6, 0.9
        options.time_limit = max(options.time_limit - found.solve_time, 0)
        found = min(found, solve(), key=_shortfall)
    word = str(found.status)
    status = _STATUSES.get(word, Status.FAILED)
    if status is Status.UNBOUNDED and program.b.max(initial=0) >= clarabel.get_infinity():
        return Outcome(Status.FAILED, message=f"Clarabel ignores bounds of {clarabel.get_infinity():g} or more")
    x, z = np.array(found.x), np.array(found.z)
    return Outcome(status, x, z, found.obj_val + program.offset, found.iterations, f"Clarabel: {word}")


def _shortfall(found: Any) -> float:
    if _STATUSES.get(str(found.status)) in (Status.SOLVED, Status.INFEASIBLE, Status.UNBOUNDED):
        return 0.0
    gap = abs(found.obj_val - found.obj_val_dual) / max(1, abs(found.obj_val))
    return float(np.nan_to_num(found.r_prim + found.r_dual + gap, nan=np.inf))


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


def _gram_fills(F: sp.csc_array) -> bool:
    width = F.shape[1]
    return bool(width > 100 and min(width**2, np.square(np.bincount(F.indices)).sum()) > 10 * (F.nnz + width))


def _gram(F: sp.csc_array) -> sp.csc_array:
    height, width = F.shape
    if max(height, width) * width > 10 * F.nnz + 10_000:
        return (F.T @ F).tocsc()
    dense = F.toarray()
    gram = dense.T @ dense
    column, row = np.nonzero(np.tril(gram))
    return sp.csc_array((gram[row, column], row, np.searchsorted(column, np.arange(width + 1))), shape=gram.shape)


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
