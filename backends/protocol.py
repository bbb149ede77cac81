"""What a solver is given, and what it gives back. Failures are outcomes, never exceptions."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from infsup.backends.conic import Array, ConicProgram, ConicSize
from infsup.backends.linear import Linear


class Status(StrEnum):
    SOLVED = "solved"
    INACCURATE = "inaccurate"
    LIMIT = "limit reached"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    FAILED = "failed"


class Progress(NamedTuple):
    """A sign of life from a long solve: `done` of `total` steps, where the total is known."""

    activity: str
    done: int
    total: int | None = None
    gap: float | None = None


@dataclass(frozen=True)
class Settings:
    gap: float = 1e-4  # relative distance between the proved primal and dual bounds of a design
    tolerance: float = 1e-8  # for conic solvers' own stopping rules
    iterations: int | None = None
    seconds: float | None = None
    progress: Callable[[Progress], None] | None = None

    @property
    def is_cut_short(self) -> bool:
        """The user has limited each solve, so further rounds to close a gap are unwanted."""
        return self.iterations is not None or self.seconds is not None


class Cost(NamedTuple):
    """A rough prediction for one solve."""

    seconds: float
    bytes: float


@dataclass(frozen=True, eq=False)
class Outcome:
    """A solver's proposal. `x` and `z` are finite, or `None` where it has no point to offer."""

    status: Status
    x: Array | None = None
    z: Array | None = None
    objective: float = np.nan  # the solver's own claim, which proves nothing
    iterations: int = 0
    message: str = ""

    def __getitem__(self, entries: Linear) -> Array:
        assert self.x is not None, "read an outcome only where it has a point"
        return entries.at(self.x)

    def dual(self, rows: slice) -> Array:
        assert self.z is not None, "read an outcome only where it has a point"
        return self.z[rows]


class Backend(Protocol):
    """A solver of conic programs."""

    @property
    def name(self) -> str: ...

    def refusal(self, size: ConicSize) -> str | None:
        """Why it cannot take programs with these cones, and the remedy; `None` if it can."""

    def cost(self, size: ConicSize) -> Cost: ...

    def solve(self, program: ConicProgram, settings: Settings) -> Outcome:
        """Raises nothing but `KeyboardInterrupt`."""


Answer_co = TypeVar("Answer_co", covariant=True)


@runtime_checkable
class StructuredProgram(Protocol[Answer_co]):
    """A program that has a method of its own, and gives its conic form on demand."""

    def solve_directly(self, settings: Settings) -> Answer_co:
        """The `structured` backend. It returns its best point, however early it stops."""

    def conic(self) -> tuple[ConicProgram, Callable[[Outcome], Answer_co]]:
        """The conic form, and the way back from an outcome that has a point."""
