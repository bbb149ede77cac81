"""The solver that a method is handed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from infsup.backends.adapters.checked import CheckedClarabel
from infsup.backends.conic import ConicProgram
from infsup.backends.protocol import Backend, Outcome, Progress, Settings, Status, StructuredProgram
from infsup.backends.registry import find
from infsup.compiler.memory import require_to_solve
from infsup.model.errors import SolveError

T = TypeVar("T")
U = TypeVar("U")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
_TINY = 1000  # numbers in a program that is not worth a prediction of its memory
_HUGE = 1e100  # programs are scaled near 1, and the squares of anything larger may overflow


@dataclass(frozen=True)
class Solve:
    """`backend` takes the conic programs. With `is_structured`, a structured program uses its own method."""

    backend: Backend = field(default_factory=lambda: find("clarabel"))
    settings: Settings = field(default_factory=Settings)
    is_structured: bool = False
    mapper: Mapper = map

    def __call__(self, program: ConicProgram) -> Outcome:
        """Whatever the solver says, which may be false. Its vectors at least are finite and of the right length."""
        if program.A.nnz + program.b.size + program.c.size > _TINY:
            require_to_solve(program, self.backend)
        try:
            outcome = self.backend.solve(program, self.settings)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a plug-in may break the protocol, and a Rust panic is no `Exception`
            return Outcome(Status.FAILED, message=repr(error))
        for vector, like in ((outcome.x, program.c), (outcome.z, program.b)):
            if vector is not None and not (np.shape(vector) == like.shape and np.abs(vector).max(initial=0) < _HUGE):
                return Outcome(Status.FAILED, message="its answer is not a vector of finite numbers")
        return outcome

    def point(self, program: ConicProgram) -> Outcome:
        """An outcome that has a point, however poor."""
        outcome = self(program)
        if outcome.x is None or outcome.z is None or outcome.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            detail = f" ({outcome.message})" if outcome.message else ""
            raise SolveError(f"{self.backend.name} gave no usable point: {outcome.status}{detail}")
        return outcome

    def structured(self, program: StructuredProgram[T]) -> T:
        if self.is_structured:
            return program.solve_directly(self.settings)
        conic, recover = program.conic()
        return recover(self.point(conic))

    def detached(self) -> "Solve":
        """The same without the progress callback and the workers, to keep for later or to send to a worker."""
        return replace(self, settings=replace(self.settings, progress=None), mapper=map)

    def report(self, activity: str, done: int, total: int | None = None) -> None:
        if self.settings.progress:
            self.settings.progress(Progress(activity, done, total))

    def each(self, activity: str, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Independent jobs, in order, with progress. They may run in other processes, so both must pickle."""
        results = []
        for result in self.mapper(work, items):
            results.append(result)
            self.report(activity, len(results), len(items))
        return results


def precise() -> Solve:
    """Clarabel at full accuracy, for the small programs inside a certificate, whichever backend designs."""
    return Solve(CheckedClarabel())
