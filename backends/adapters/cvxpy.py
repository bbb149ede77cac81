"""CVXPY, with Clarabel or another solver behind it."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters import solvers
from infsup.backends.adapters.base import Adapter
from infsup.backends.adapters.clarabel import solve_quadratic
from infsup.backends.adapters.rank import solve_at_full_rank
from infsup.backends.adapters.solvers import Solver, alone_and_quiet, pass_on_interrupt, ticking
from infsup.backends.conic import Array, Cones, ConicProgram, ConicSize, Kind
from infsup.backends.protocol import Cost, Outcome, Settings, Status
from infsup.backends.rewrites import cut, gathered, unpacking, with_linear_objective, with_nothing_empty

_STATUSES = {
    "optimal": Status.SOLVED,
    "optimal_inaccurate": Status.INACCURATE,
    "user_limit": Status.LIMIT,
    "infeasible": Status.INFEASIBLE,
    "infeasible_inaccurate": Status.INFEASIBLE,
    "unbounded": Status.UNBOUNDED,
    "unbounded_inaccurate": Status.UNBOUNDED,
}
# Each solver's words for its tolerances, its limit on iterations and its limit on seconds.
_OPTIONS = {
    solvers.SCS: (("eps_abs", "eps_rel"), "max_iters", "time_limit_secs"),
    solvers.OSQP: (("eps_abs", "eps_rel"), "max_iter", "time_limit"),
    solvers.ECOS: (("abstol", "reltol", "feastol"), "max_iters", None),
    solvers.CVXOPT: ((), "max_iters", None),  # it breaks down at tolerances below its own
    solvers.HIGHS: ((), None, "time_limit"),
}
_SCS_SLACK, _SCS_ITERATIONS = 100, 100_000  # a first-order method may never reach an interior-point tolerance
_SCS_INTERRUPTED, _ECOS_INTERRUPTED = -5, -4


class Cvxpy(Adapter):
    SOLVERS = (
        *(solvers.CLARABEL, solvers.SCS, solvers.ECOS, solvers.CVXOPT, solvers.HIGHS, solvers.OSQP),
        *(solvers.MOSEK, solvers.GUROBI, solvers.SDPA),
    )

    def __init__(self, solver: Solver | None = None) -> None:
        self.name = f"cvxpy:{solver.name}" if solver else "cvxpy"
        self.solver = solver or solvers.CLARABEL

    def refusal(self, size: ConicSize) -> str | None:
        return self.solver.refusal(size, "cvxpy")

    def cost(self, size: ConicSize) -> Cost:
        seconds, memory = self.solver.cost(size)
        constraints = sum(run.copies if run.kind is Kind.SEMIDEFINITE else 1 for run in size.cones)
        return Cost(seconds + 2e-3 * (1 + constraints) + 1e-6 * size.nonzeros, memory + 1e8 + 400 * size.nonzeros)

    def attempt(self, program: ConicProgram, settings: Settings) -> Outcome:
        if not self.solver.needs_full_rank:
            return self._run(program, settings)
        return cut(solve_at_full_rank(with_linear_objective(program), partial(self._run, settings=settings)), program)

    def _run(self, program: ConicProgram, settings: Settings) -> Outcome:
        # `Problem.solve` is taken in its three documented steps, since whole it drops the point of a stalled solve.
        options = self._options(settings)
        with alone_and_quiet():
            model = _Model(with_nothing_empty(program))
            data, chain, inverse = model.problem.get_problem_data(self.solver.name, solver_opts=options)
        if self.solver is solvers.CLARABEL:
            outcome = solve_quadratic(sp.csc_array(data["P"]) if "P" in data else None, _standard_form(data), settings)
            raw: Any = SimpleNamespace(status="Solved", x=outcome.x, z=outcome.z, obj_val=0, solve_time=0, iterations=0)
        else:
            with ticking(self.solver.name, settings), alone_and_quiet():
                raw = chain.solve_via_data(model.problem, data, solver_opts=options)
            if self._was_interrupted(raw):
                pass_on_interrupt()
        with alone_and_quiet():
            solution = chain.invert(raw, inverse)
            if self.solver is not solvers.CLARABEL:
                outcome = self._verdict(solution, raw)
            if outcome.status is Status.FAILED:
                return outcome
            return cut(model.read(solution, outcome), program)

    def _options(self, settings: Settings) -> dict[str, float]:
        tolerances, iterations, seconds = _OPTIONS.get(self.solver, ((), None, None))
        options = dict.fromkeys(tolerances, settings.tolerance)
        if self.solver is solvers.SCS:
            options = dict.fromkeys(tolerances, _SCS_SLACK * settings.tolerance) | {"max_iters": _SCS_ITERATIONS}
        if iterations and settings.iterations is not None:
            options[iterations] = max(settings.iterations, 1)
        if seconds and settings.seconds is not None:
            options[seconds] = max(settings.seconds, 1e-9)  # zero would mean no limit
        return options

    def _was_interrupted(self, raw: Any) -> bool:
        if self.solver is solvers.SCS:
            return bool(raw["info"]["status_val"] == _SCS_INTERRUPTED)
        return self.solver is solvers.ECOS and bool(raw["info"]["exitFlag"] == _ECOS_INTERRUPTED)

    def _verdict(self, solution: Any, raw: Any) -> Outcome:
        status = _STATUSES.get(solution.status, Status.FAILED)
        if self.solver is solvers.SCS and "reached" in raw["info"]["status"]:
            status = Status.LIMIT  # at a limit SCS guesses a status, which CVXPY passes on as an inaccurate answer
        message = f"{self.solver.name}: {solution.status}"
        return Outcome(status, iterations=int(solution.attr.get("num_iters") or 0), message=message)


class _Model:
    """A program as a CVXPY problem."""

    def __init__(self, program: ConicProgram) -> None:
        import cvxpy as cp

        self.program, self.x = program, cp.Variable(program.c.size)
        self.constraints: list[tuple[Cones, Array, Any]] = []
        A = program.A.tocsr()
        for run, rows in gathered(program.cones):
            for group in np.split(rows, run.copies if run.kind is Kind.SEMIDEFINITE else 1):
                self.constraints.append((run, group, self._constraint(run, A[group], program.b[group])))
        objective = program.c @ self.x + program.offset
        if program.F is not None and program.F.nnz:
            objective += cp.sum_squares(program.F @ self.x) / 2
        self.problem = cp.Problem(cp.Minimize(objective), [constraint for _, _, constraint in self.constraints])

    def _constraint(self, run: Cones, A: sp.csr_array, b: Array) -> Any:
        import cvxpy as cp

        match run.kind:
            case Kind.ZERO:
                return A @ self.x == b
            case Kind.NONNEGATIVE:
                return A @ self.x <= b
            case Kind.SECOND_ORDER:
                heads = np.arange(b.size) % run.side == 0
                tails = cp.reshape(b[~heads] - A[~heads] @ self.x, (run.side - 1, run.copies), order="F")
                return cp.SOC(b[heads] - A[heads] @ self.x, tails)
            case Kind.SEMIDEFINITE:
                U = unpacking(run.side)
                return cp.PSD(cp.reshape(U @ b - (U @ A) @ self.x, (run.side, run.side), order="F"))
            case Kind.EXPONENTIAL:
                return cp.ExpCone(*(b[i::3] - A[i::3] @ self.x for i in range(3)))

    def read(self, solution: Any, outcome: Outcome) -> Outcome:
        """The outcome with the solution's point. What is missing becomes NaN."""
        self.problem.unpack(solution)
        z = np.full(self.program.b.size, np.nan)
        for run, rows, constraint in self.constraints:
            if solution.dual_vars.get(constraint.id) is None:
                continue
            dual = constraint.dual_value
            if run.kind is Kind.SEMIDEFINITE:
                dual = unpacking(run.side).T @ dual.ravel()
            elif run.kind is Kind.SECOND_ORDER:
                dual = np.column_stack([dual[0], np.reshape(dual[1], (-1, run.copies)).T])
            elif run.kind is Kind.EXPONENTIAL:
                dual = np.column_stack(dual)
            z[rows] = np.ravel(dual)
        return replace(outcome, x=self.x.value, z=z, objective=float(self.problem.value))


def _standard_form(data: dict[str, Any]) -> ConicProgram:
    """What CVXPY made for Clarabel. Calling Clarabel ourselves brings progress and Ctrl-C, which CVXPY defers."""
    dims = data["dims"]
    cones = (
        Cones(Kind.ZERO, 1, dims.zero),
        Cones(Kind.NONNEGATIVE, 1, dims.nonneg),
        *(Cones(Kind.SECOND_ORDER, side, 1) for side in dims.soc),
        *(Cones(Kind.SEMIDEFINITE, side, 1) for side in dims.psd),
        Cones(Kind.EXPONENTIAL, 3, dims.exp),
    )
    return ConicProgram(data["c"], sp.csc_array(data["A"]), data["b"], cones)
