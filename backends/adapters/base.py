"""What every adapter does around its library: check the program, and turn each failure into an outcome."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from infsup.backends.conic import Array, ConicProgram, ConicSize
from infsup.backends.protocol import Cost, Outcome, Settings, Status


class Adapter(ABC):
    """A `Backend` whose `attempt` sees only sound programs, and may raise or return anything that its solver does."""

    name: str

    @abstractmethod
    def attempt(self, program: ConicProgram, settings: Settings) -> Outcome: ...

    @abstractmethod
    def cost(self, size: ConicSize) -> Cost: ...

    def refusal(self, size: ConicSize) -> str | None:
        return None

    def solve(self, program: ConicProgram, settings: Settings) -> Outcome:
        try:
            if reason := fault(program) or self.refusal(program.size):
                return Outcome(Status.FAILED, message=reason)
            return _with_finite_points(self.attempt(program, settings))
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in Rust is no `Exception`
            return Outcome(Status.FAILED, message=f"{type(error).__name__}: {error}")


def fault(program: ConicProgram) -> str | None:
    """What makes a program meaningless. Solvers answer such programs with a false status, or with a panic."""
    A, F = program.A, program.F
    shape = (sum(run.rows for run in program.cones), program.c.size)
    if A.shape != shape or program.b.shape != shape[:1] or (F is not None and F.shape[1] != shape[1]):
        return f"the program's arrays do not fit its {shape[0]} rows and {shape[1]} variables"
    if A.format != "csc":
        return "the program's matrix is not stored by columns"
    if not _finite(np.concatenate([program.c, program.b, A.data, () if F is None else F.data, (program.offset,)])):
        return "the program holds a number that is infinite or NaN"
    return None


def _finite(values: Array | None) -> bool:
    return values is None or bool(np.isfinite(values).all())


def _with_finite_points(outcome: Outcome) -> Outcome:
    if outcome.status is Status.INFEASIBLE:
        return replace(outcome, x=None, z=outcome.z if _finite(outcome.z) else None, objective=np.inf)
    if outcome.status is Status.UNBOUNDED:
        return replace(outcome, x=None, z=None, objective=-np.inf)
    if outcome.x is not None and outcome.z is not None and _finite(outcome.x) and _finite(outcome.z):
        return outcome
    status = Status.LIMIT if outcome.status is Status.LIMIT else Status.FAILED
    return Outcome(status, iterations=outcome.iterations, message=f"{outcome.message}, with no finite point")
