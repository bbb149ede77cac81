"""The conic program that a target's design would hand to a solver."""

from typing import NoReturn

from infsup.backends.conic import ConicProgram
from infsup.compiler import methods
from infsup.compiler.driver import placed_on
from infsup.compiler.memory import require
from infsup.compiler.solve import Solve
from infsup.model.errors import ModelError
from infsup.model.problem import Problem
from infsup.model.targets import Target

_BYTES_AN_ENTRY = 300  # built, then written as text


class _Captured(Exception):
    pass


class _Capture(Solve):
    def __call__(self, program: ConicProgram) -> NoReturn:
        raise _Captured(program)


def first_program(problem: Problem, target: Target) -> tuple[ConicProgram, int]:
    """The first program of the best conic plan, at unit scale, and how many programs that plan has."""
    with placed_on(target):
        for plan in sorted(methods.plans(problem, target), key=lambda plan: plan.rank):
            if plan.size is None:
                continue
            entries = plan.size.nonzeros + sum(run.rows for run in plan.size.cones)
            require(_BYTES_AN_ENTRY * entries, "writing this program")
            try:
                plan.design(_Capture())
            except _Captured as captured:
                return captured.args[0], plan.programs
        raise ModelError(f"`{target.name}` is designed without a conic program, so there is none to export")
