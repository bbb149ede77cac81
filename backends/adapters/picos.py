"""PICOS, with the installed solver that suits a program's cones, and another where that one breaks down."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.base import Adapter
from infsup.backends.adapters.cost import ITERATIONS
from infsup.backends.adapters.rank import solve_at_full_rank
from infsup.backends.adapters.solvers import (
    CVXOPT,
    ECOS,
    GUROBI,
    MOSEK,
    QICS,
    Solver,
    alone_and_quiet,
    pass_on_interrupt,
    ticking,
)
from infsup.backends.conic import Array, Cones, ConicProgram, ConicSize, Kind
from infsup.backends.protocol import Cost, Outcome, Settings, Status
from infsup.backends.rewrites import cut, gathered, unpacking, with_linear_objective, with_nothing_empty

_PREFERRED = (ECOS, CVXOPT, QICS)
_AFFORDABLE_FALLBACK = Cost(seconds=60, bytes=5e8)
_MOST_ITERATIONS = 200  # PICOS would allow a million
_NEARLY = 100  # a stall within this factor of the tolerance is not worth another solve
_FEW_ROWS = 1500
_STALLS = (Status.INACCURATE, Status.FAILED)
_STATUSES = {"feasible": Status.SOLVED, "infeasible": Status.INFEASIBLE, "unbounded": Status.UNBOUNDED}
_ECOS_INACCURATE, _ECOS_INTERRUPTED = 10, -4


class Picos(Adapter):
    SOLVERS = (*_PREFERRED, MOSEK, GUROBI)

    def __init__(self, solver: Solver | None = None) -> None:
        self.name = f"picos:{solver.name.lower()}" if solver else "picos"
        self.solver = solver

    def refusal(self, size: ConicSize) -> str | None:
        if self.solver:
            return self.solver.refusal(size, "picos")
        if self._solvers(size):
            return None
        if ECOS.lacking(size):
            return f"PICOS needs QICS where semidefinite and exponential cones meet; {QICS.remedy}"
        return f"PICOS needs ECOS for exponential cones; {ECOS.remedy}"

    def cost(self, size: ConicSize) -> Cost:
        costs = [solver.cost(size) for solver in self._solvers(size) or [QICS]]
        # PICOS takes cones one at a time, and copies the whole matrix to append each.
        cones = 2 + sum(run.copies for run in size.cones if run.side > 1)
        building = cones * (1e-3 + 2e-8 * (size.nonzeros + size.variables)) + 2e-6 * size.nonzeros
        memory = 2e8 + 600 * size.nonzeros + cones * (3e4 + 100 * size.variables)
        return Cost(costs[0].seconds + building, max(cost.bytes for cost in costs) + memory)

    def attempt(self, program: ConicProgram, settings: Settings) -> Outcome:
        linear, search = with_linear_objective(program), _Search(settings)
        with ticking("PICOS", settings), alone_and_quiet():
            best = Outcome(Status.FAILED)
            for solver in self._solvers(program.size):
                before, solve = search.error, partial(search.run, solver)
                outcome = solve_at_full_rank(linear, solve) if solver.needs_full_rank else solve(linear)
                if search.error < before or outcome.status not in _STALLS or best.status is Status.FAILED:
                    best = outcome
                if search.finished or best.status not in _STALLS:
                    break
        return cut(best, program)

    def _solvers(self, size: ConicSize) -> list[Solver]:
        if self.solver:
            return [self.solver]
        able = [solver for solver in _PREFERRED if not solver.lacking(size) and solver.installed]
        return able[:1] + [solver for solver in able[1:] if np.less(solver.cost(size), _AFFORDABLE_FALLBACK).all()]


class _Search:
    """Solves of one program that share a deadline. `error` is the least that any has left of its largest residual."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.started, self.error, self.finished = settings, time.monotonic(), np.inf, False

    def run(self, solver: Solver, program: ConicProgram) -> Outcome:
        model = _Model(with_nothing_empty(program))
        best = Outcome(Status.FAILED)
        for slack, options in _tactics(solver, program):
            try:
                error, outcome = self._once(solver, model, slack * self.settings.tolerance, options)
            except Exception as breakdown:
                error, outcome = np.inf, Outcome(Status.FAILED, message=f"{solver.name}: {breakdown}")
            if error < self.error or outcome.status not in _STALLS or best.status is Status.FAILED:
                best = outcome
            self.error = min(error, self.error)
            self.finished = self.error <= _NEARLY * self.settings.tolerance
            if slack > 1 and best.status is Status.SOLVED:
                return cut(replace(best, status=Status.INACCURATE), program)
            if self.finished or best.status not in _STALLS:
                break
        return cut(best, program)

    def _once(
        self, solver: Solver, model: "_Model", tolerance: float, options: dict[str, Any]
    ) -> tuple[float, Outcome]:
        limit, seconds = self.settings.iterations, self.settings.seconds
        if seconds is not None:
            seconds = max(seconds - (time.monotonic() - self.started), 1e-9)
            if solver in (CVXOPT, ECOS):  # they have no clock
                affordable = seconds * ITERATIONS / solver.cost(model.program.size).seconds
                limit = int(affordable) if affordable < (limit or _MOST_ITERATIONS) else limit
        solution = model.problem.solve(
            solver=solver.name.lower(),
            max_iterations=_MOST_ITERATIONS if limit is None else max(limit, 1),
            timelimit=None if seconds is None or solver in (CVXOPT, ECOS) else int(np.ceil(seconds)),
            abs_ipm_opt_tol=tolerance,
            rel_ipm_opt_tol=tolerance,
            rel_prim_fsb_tol=tolerance,
            rel_dual_fsb_tol=tolerance,
            **options,
        )
        status, iterations, error, word = _verdict(solution)
        if status is Status.INACCURATE and limit is not None and iterations >= limit:
            status = Status.LIMIT
        x, z = model.read(solution)
        objective = float(model.program.c @ x + model.program.offset)
        error = error if np.isfinite([error, objective, z.sum()]).all() else np.inf
        return error, Outcome(status, x, z, objective, iterations, f"{solver.name}: {word}")


def _tactics(solver: Solver, program: ConicProgram) -> list[tuple[float, dict[str, Any]]]:
    """The tries that a solver gets: a factor on the tolerance, and options."""
    if solver is CVXOPT:  # past the accuracy that it can reach it wanders off or raises, and its good iterates are lost
        return [(1, {}), (1e2, {}), (1e4, {})]
    if solver is QICS and program.b.size <= _FEW_ROWS:  # steadier on exponential cones, at a dense matrix of rows^2
        return [(1, {}), (1, {"qics_params": {"use_invhess": False}})]
    return [(1, {})]


def _verdict(solution: Any) -> tuple[Status, int, float, str]:
    """Status, iterations, largest residual and the solver's own words. PICOS calls a near miss optimal."""
    status, info = _STATUSES.get(solution.problemStatus, Status.INACCURATE), solution.info
    if found := info.get("ecos_sol"):
        found = found["info"]
        if found["exitFlag"] == _ECOS_INTERRUPTED:
            pass_on_interrupt()
        status = Status.INACCURATE if found["exitFlag"] == _ECOS_INACCURATE else status
        error = max(found["pres"], found["dres"], found["gap"] / max(1, abs(found["pcost"])))
        return status, found["iter"], error, found["infostring"]
    if found := info.get("qics_info"):
        if found["sol_status"] == "near_optimal":
            status = Status.INACCURATE
        if status is Status.INACCURATE and found["exit_status"] == "max_time":
            status = Status.LIMIT
        error = max(found["p_feas"], found["d_feas"], found["opt_gap"])
        return status, found["num_iter"], error, f"{found['sol_status']}, {found['exit_status']}"
    if found := info.get("cvxopt_sol"):
        error = np.inf
        if found["gap"] is not None:
            gap = found["gap"] / max(1, abs(found["primal objective"]))
            error = max(found["primal infeasibility"], found["dual infeasibility"], gap)
        return status, found["iterations"], error, found["status"]
    return status, 0, np.inf, solution.problemStatus


class _Model:
    """A program with a linear objective as a PICOS problem."""

    def __init__(self, program: ConicProgram) -> None:
        import picos

        self.program, self.x = program, picos.RealVariable("x", program.c.size)
        self.problem = picos.Problem(
            verbosity=-1, primals=None, duals=None, apply_solution=False, cvxopt_kktsolver="qr", cvxopt_kktreg=None
        )
        self.problem.set_objective("min", self._affine(sp.csr_array(program.c[None]), np.zeros(1)))
        self.constraints: list[tuple[Cones, Array, Any]] = []
        A = -program.A.tocsr()
        for run, rows in gathered(program.cones):
            for group in np.split(rows, run.copies if run.side > 1 else 1):
                group = group[::-1] if run.kind is Kind.EXPONENTIAL else group  # PICOS orders that cone backwards
                constraint = self.problem.add_constraint(self._constraint(run, A[group], program.b[group]))
                self.constraints.append((run, group, constraint))

    def _affine(self, matrix: sp.csr_array, constant: Array, columns: int = 1) -> Any:
        import cvxopt
        import picos

        if matrix.nnz > 0.1 * matrix.shape[0] * matrix.shape[1]:  # from triplets, a column takes quadratic time
            slope = cvxopt.sparse(cvxopt.matrix(matrix.toarray().astype(float)))
        else:
            entries = matrix.tocoo()
            slope = cvxopt.spmatrix(entries.data, entries.row.astype(int), entries.col.astype(int), matrix.shape, "d")
        coefficients = {self.x: slope, (): cvxopt.matrix(constant.astype(float))}
        return picos.expressions.AffineExpression("s", (constant.size // columns, columns), coefficients)

    def _constraint(self, run: Cones, matrix: sp.csr_array, constant: Array) -> Any:
        import picos

        match run.kind:
            case Kind.ZERO:
                return self._affine(matrix, constant) == 0
            case Kind.NONNEGATIVE:
                # PICOS loses the multipliers from QICS of a bare `x >= 0`, so that is doubled, and `read` undoes it.
                return self._affine(2 * matrix, 2 * constant) >= 0
            case Kind.SECOND_ORDER:
                return self._affine(matrix, constant) << picos.soc()
            case Kind.SEMIDEFINITE:
                U = unpacking(run.side)
                return self._affine(U @ matrix, U @ constant, run.side) >> 0
            case Kind.EXPONENTIAL:
                return self._affine(matrix, constant) << picos.expcone()

    def read(self, solution: Any) -> tuple[Array, Array]:
        """The solution's point. What is missing becomes NaN."""
        z = np.full(self.program.b.size, np.nan)
        for run, rows, constraint in self.constraints:
            if (found := solution.duals.get(constraint)) is not None:
                dual = np.ravel(found) * (2 if run.kind is Kind.NONNEGATIVE else 1)
                z[rows] = unpacking(run.side).T @ dual if run.kind is Kind.SEMIDEFINITE else dual
        x = solution.primals.get(self.x)
        return np.full(self.program.c.size, np.nan) if x is None else np.ravel(x), z
