"""The solvers behind CVXPY and PICOS, described without importing any of them."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from threading import Event, RLock, Thread
from typing import NamedTuple, NoReturn

import numpy as np

from infsup.backends.adapters.cost import dense_interior_point, sparse_interior_point, splitting
from infsup.backends.conic import ConicSize, Kind
from infsup.backends.protocol import Cost, Progress, Settings
from infsup.backends.shared import NO_WARNINGS

_TICK_SECONDS = 0.2
_TURN = RLock()


class Solver(NamedTuple):
    name: str
    module: str
    package: str
    lacks: tuple[Kind, ...]
    cost: Callable[[ConicSize], Cost]

    @property
    def installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def needs_full_rank(self) -> bool:
        return self.cost is dense_interior_point

    @property
    def remedy(self) -> str:
        return f"install {self.name} with `pip install {self.package}`"

    def lacking(self, size: ConicSize) -> list[Kind]:
        """The kinds of cone in a program that this solver cannot take. A cone of one row is a half-line."""
        return [
            kind for kind in self.lacks if any(run.kind is kind and run.side > 1 and run.rows for run in size.cones)
        ]

    def refusal(self, size: ConicSize, library: str) -> str | None:
        if not (lacking := self.lacking(size)):
            return None
        return f"{self.name} takes no {' or '.join(lacking)} cones; the backend `{library}` picks a solver that does"


_CURVED = (Kind.SECOND_ORDER, Kind.SEMIDEFINITE, Kind.EXPONENTIAL)
CLARABEL = Solver("CLARABEL", "clarabel", "clarabel", (), sparse_interior_point)
CVXOPT = Solver("CVXOPT", "cvxopt", "cvxopt", (Kind.EXPONENTIAL,), dense_interior_point)
ECOS = Solver("ECOS", "ecos", "ecos", (Kind.SEMIDEFINITE,), sparse_interior_point)
GUROBI = Solver("GUROBI", "gurobipy", "gurobipy", (Kind.SEMIDEFINITE, Kind.EXPONENTIAL), sparse_interior_point)
HIGHS = Solver("HIGHS", "highspy", "highspy", _CURVED, sparse_interior_point)
MOSEK = Solver("MOSEK", "mosek", "mosek", (), sparse_interior_point)
OSQP = Solver("OSQP", "osqp", "osqp", _CURVED, splitting)
QICS = Solver("QICS", "qics", "'infsup[qics]'", (), dense_interior_point)
SCS = Solver("SCS", "scs", "scs", (), splitting)
SDPA = Solver("SDPA", "sdpap", "sdpa-python", (Kind.EXPONENTIAL,), dense_interior_point)


@contextmanager
def alone_and_quiet() -> Iterator[None]:
    """Threads take turns: CVXOPT's options and the signal handlers of ECOS and SCS are global."""
    with _TURN, NO_WARNINGS, np.errstate(all="ignore"):
        yield


@contextmanager
def ticking(activity: str, settings: Settings) -> Iterator[None]:
    """Signs of life for a solver that has no callback. They come from another thread, and count no iterations."""
    if (progress := settings.progress) is None:
        yield
        return
    finished = Event()
    raised: list[BaseException] = []

    def tick() -> None:
        try:
            while not finished.wait(_TICK_SECONDS):
                progress(Progress(activity, 0))
        except BaseException as error:
            raised.append(error)

    ticker = Thread(target=tick, daemon=True)
    try:
        ticker.start()
        yield
    finally:
        finished.set()
        if ticker.is_alive():
            ticker.join()
    if raised:
        raise raised[0]


def pass_on_interrupt() -> NoReturn:
    """ECOS and SCS catch Ctrl-C themselves, so the main thread has not heard of it."""
    signal.raise_signal(signal.SIGINT)
    raise KeyboardInterrupt
