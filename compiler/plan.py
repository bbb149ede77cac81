"""A method plans, then designs."""

from collections.abc import Callable
from dataclasses import dataclass

from infsup.backends.conic import ConicSize
from infsup.backends.protocol import Cost
from infsup.compiler.solve import Solve
from infsup.runtime.procedure import Procedure


@dataclass(frozen=True, eq=False)
class Plan:
    """One way to design a procedure, with its sizes. Making a plan allocates nothing large.

    A method lists its plans from the best guarantee to the worst. Plans of one `rank` promise the same,
    and `auto` takes the cheapest of the best rank that fits in memory and in reasonable time.
    """

    method: str
    structure: tuple[str, ...]  # what was found in the model, in sentences for `explain`
    design: Callable[[Solve], Procedure]
    size: ConicSize | None = None  # of the largest conic program, where there is one
    programs: int = 1
    direct: Cost | None = None  # on the `structured` backend, where it has a method
    rank: int = 0
    advice: tuple[str, ...] = ()  # how the model might be made cheaper, if it does not fit
