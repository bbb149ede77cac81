"""How much memory there is, and the refusal of a step that would need more.

The step is refused beforehand, since a solver that cannot allocate may abort, and the system may kill the process.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from infsup.backends.conic import ConicProgram
from infsup.backends.fill import factor_entries
from infsup.backends.protocol import Backend
from infsup.model.affine import Affine, Space
from infsup.model.errors import SolveError
from infsup.model.operators import Matrix

ALWAYS_FITS = 100e6  # bytes
SMALLER = "use fewer unknowns, observations or pieces, or a machine with more memory"
_BYTES_AN_ENTRY = 60  # of a matrix that is multiplied out, converted and scaled
_BYTES_A_FACTOR_ENTRY = 16
_LEAST_FILLING = 4000  # rows and variables; below this even a full factor fits
_CONTAINER = Path("/sys/fs/cgroup")
_allowed: ContextVar[float | None] = ContextVar("allowed", default=None)


@contextmanager
def allowing(size: float | None) -> Iterator[None]:
    """In this thread and block, the user's own figure stands for what is available."""
    token = _allowed.set(size)
    try:
        yield
    finally:
        _allowed.reset(token)


def require(size: float, step: str) -> None:
    if size > ALWAYS_FITS and size > (room := available_memory()):
        raise shortage(step, size, room)


def require_to_solve(program: ConicProgram, backend: Backend) -> None:
    """A plan knows only a program's size. Once it is built, its pattern tells how much its factor will fill."""
    size = backend.cost(program.size).bytes
    require(size, backend.name)
    if program.b.size + program.c.size > _LEAST_FILLING:
        entries = factor_entries(program, harmless=(available_memory() - size) / _BYTES_A_FACTOR_ENTRY)
        require(_BYTES_A_FACTOR_ENTRY * entries, f"the factorisation in {backend.name}")


def shortage(step: str, size: float, room: float, remedy: str = SMALLER, *notes: str) -> SolveError:
    need = f"{step} would need about {in_bytes(size)} of memory"
    return SolveError(f"{need}, and {in_bytes(room)} is available", None, remedy, *notes)


def matrix_of(expression: Affine, space: Space) -> Matrix:
    """The expression's matrix, if there is room to work with it."""
    entries = sum(operator.entries for operator in expression.terms.values())
    require(_BYTES_AN_ENTRY * entries, f"writing out a {expression.rows:,} x {space.size:,} matrix")
    return space.matrix(expression)


def available_memory() -> float:
    if (allowed := _allowed.get()) is not None:
        return allowed
    import psutil

    room = float(psutil.virtual_memory().available)
    if sys.platform == "linux":
        process = psutil.Process()
        used, cap = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
        room = min(room, _container_limit() - used.rss, math.inf if cap == psutil.RLIM_INFINITY else cap - used.vms)
    return room


def _container_limit() -> float:
    """Inside a container, the system still reports the host's memory."""
    try:
        return float((_CONTAINER / "memory.max").read_text())
    except (OSError, ValueError):
        return math.inf


def in_bytes(size: float) -> str:
    for unit in ("MB", "GB"):
        if (size := size / (1e6 if unit == "MB" else 1e3)) < 1000:
            return f"{max(size, 1):.3g} {unit}"
    return f"{size / 1e3:,.0f} TB"
