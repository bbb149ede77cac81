"""What every designed procedure has in common.

A procedure is a frozen dataclass of numbers, text, arrays, operators, tuples, dictionaries and further such
dataclasses. It holds no expression and no function, so that it can be saved and applied without the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from infsup.backends.threads import blas_threads
from infsup.model.errors import SolveError
from infsup.model.operators import Array
from infsup.runtime.data import Channel, Sample

T = TypeVar("T")
_CONTRADICTION = 1e-4  # a share of the risk; rounding explains far less


class Deferred(Generic[T]):
    """A value that is computed when it is first read. Pass a `functools.partial`, so that it pickles."""

    def __init__(self, source: Callable[[], T] | T) -> None:
        self._source: Callable[[], T] | T | None = source

    def get(self) -> T | None:
        """`None` if the memory or a solver failed, which must not lose the procedure and its proved risk."""
        source, value = self._source, None
        if not callable(source):
            return source
        with np.errstate(all="ignore"), blas_threads(), suppress(SolveError, MemoryError, np.linalg.LinAlgError):
            value = source()
        self._source = value
        return value


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A risk that no procedure beats, where one is proved, and the hardest signals found, each by signal name."""

    value: float | None = None
    method: str | None = None
    hardest: tuple[Mapping[str, Array], ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Procedure(ABC):
    kind: ClassVar[str]  # the target's keyword

    method: str
    channels: tuple[Channel, ...]
    notes: tuple[str, ...] = ()  # sentences that the user must see beside the result
    solver_claim: float | None = None  # the solver's own unproved figure, in the unit of the result
    is_direct: bool = False  # whether `structured` did the work of a conic backend that gave nothing usable

    @abstractmethod
    def reported(self) -> tuple[str, ...]:
        """The attributes that are result fields, in the order to show them."""

    @abstractmethod
    def guarantee(self) -> str:
        """What is proved, in a sentence or two."""

    @abstractmethod
    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        """The result fields that data give. Each is an array or a list with one entry for each row of the batch."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Guaranteed(Procedure, ABC):
    """A procedure with a proved worst-case risk."""

    risk: float
    solver_gap: float | None
    leak: float = 0.0
    bound: Deferred[LowerBound]

    @property
    def _bound(self) -> LowerBound:
        return self.bound.get() or LowerBound()

    @property
    def lower_bound(self) -> float | None:
        value = self._bound.value
        if value is not None and 0 < (1 + _CONTRADICTION) * self.risk < value - self.leak:
            found = f"a lower bound of {value:.6g} contradicts the risk of {self.risk:.6g}, so one of them is wrong"
            raise SolveError(found, None, "trust neither: this is a fault in infsup, or double precision has run out")
        return None if value is None else min(value, self.risk)

    @property
    def lower_bound_method(self) -> str | None:
        return self._bound.method

    @property
    def hardest(self) -> tuple[Mapping[str, Array], ...]:
        return self._bound.hardest


@dataclass(frozen=True, eq=False)
class Designed:
    """A target's procedure, the backend that designed it, and how long that took."""

    name: str
    procedure: Procedure
    backend: str
    seconds: float
