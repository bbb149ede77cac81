"""A checked model: what is known, what is observed and what is wanted."""

from dataclasses import dataclass

from infsup.model.affine import Affine, Point, Variable
from infsup.model.errors import Source, Span
from infsup.model.formulas import Formula
from infsup.model.operators import Array
from infsup.model.schemes import Observation
from infsup.model.targets import Target


@dataclass(frozen=True, eq=False)
class Signal:
    """`expression` is the signal as the user sees it. It is an isometry of `variable`, its real coordinates."""

    name: str
    variable: Variable
    expression: Affine
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """`known` is every `signal ... in` and every `assume` together."""

    source: Source
    signals: tuple[Signal, ...]
    known: Formula
    observations: tuple[Observation, ...]
    targets: tuple[Target, ...]

    def named(self, point: Point) -> dict[str, Array]:
        """The signals at a point, by the user's names."""
        return {signal.name: signal.expression.at(point) for signal in self.signals}
