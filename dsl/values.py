"""What expressions evaluate to, and `Term`, which turns a value into what its use requires or says why it cannot.

A constant is a NumPy array or scalar, or a CSR array. Numbers are floats; only `range` and `searchsorted` give
integers, which marks them as positions. An expression in the signals is an `Affine`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, curvature, messages
from infsup.dsl.sizes import densified, first_nonfinite, require_room
from infsup.model.affine import Affine
from infsup.model.errors import ModelError, Span
from infsup.model.formulas import AllOf, AnyOf, Formula
from infsup.model.limits import NESTING, SET_PARTS
from infsup.model.operators import Array, Matrix, Shape
from infsup.model.schemes import Counts, Scheme
from infsup.model.table import Table
from infsup.model.targets import Hypothesis

Value: TypeAlias = Any
Numeric: TypeAlias = Any  # a constant or an `Affine`

DENSE = (np.ndarray, np.generic)


class Ratio(NamedTuple):
    numerator: Affine
    denominator: Affine


class Sampling(NamedTuple):
    """What a scheme's function returns."""

    scheme: Scheme
    draw: Affine


class Family(dict[tuple[float | str, ...], Hypothesis]):
    """Hypotheses, by the values that name them."""


class Generated(list[Value]):
    """The items of a comprehension without brackets, which `sum` and its like combine item by item."""


@dataclass(frozen=True)
class SetValue:
    """`holds` says that an affine expression of the set's shape and field is in it, with fresh auxiliary variables.

    `is_self_adjoint` promises that every element is symmetric or Hermitian, so that a signal needs fewer coordinates.
    A box has `stretched`, which gives it at any shape to which its bounds broadcast.
    """

    shape: Shape
    holds: Callable[[Affine, Span], Formula]
    is_complex: bool = False
    is_self_adjoint: bool = False
    depth: int = 1
    parts: int = 1
    stretched: Callable[[Shape], SetValue] | None = None

    def __post_init__(self) -> None:
        require_room(self.shape)
        if 0 in self.shape:
            raise ModelError("the elements of this set would have no entries")
        if self.depth > NESTING:
            raise ModelError(f"this set is nested more than {NESTING} deep", None, "use `all(...)` or `any(...)`")
        if self.parts > SET_PARTS:
            raise ModelError(f"this set is built from more than {SET_PARTS:,} parts")


def describe(value: Value) -> str:
    """The value in words that can follow "is"."""
    if isinstance(value, Affine):
        kind = ("complex, " if value.is_complex else "") + curvature.name(value)
        return f"{messages.sized(value.shape)} ({kind})"
    if isinstance(value, DENSE) or sp.issparse(value):
        kind = {"b": "a mask", "c": "complex", "U": "text"}.get(value.dtype.kind, "")
        if not value.shape:
            return str(value).lower() if kind == "a mask" else f"the number {value:g}" if kind != "text" else kind
        return messages.sized(value.shape) + (f" ({kind})" if kind else "")
    match value:
        case str():
            return "text"
        case SetValue(shape=shape):
            return f"a set in which each element is {messages.sized(shape)}"
        case Table():
            return f"a table with {messages.counted(len(value), 'column')}"
        case Family():
            return f"a family of hypotheses with {messages.counted(len(value), 'member')}"
    kinds = {Ratio: "a ratio", Sampling: "a scheme", Hypothesis: "a hypothesis", Counts: "a set of tallies"}
    if type(value) in kinds:
        return kinds[type(value)]
    if isinstance(value, list | tuple):
        return f"a list of {messages.counted(len(value), 'item')}"
    return "a constraint" if isinstance(value, Formula) else "`None`" if value is None else "only for use in an index"


class Term(NamedTuple):
    """A value, with the text that gave it and, for a name, where it came from."""

    value: Value
    span: Span
    origin: str = ""

    @property
    def label(self) -> str:
        return messages.quoted(self.span.text)

    @property
    def notes(self) -> list[str]:
        return [f"{self.label} is {describe(self.value)}, {self.origin}"] if self.origin else []

    def holding(self, value: Value) -> Term:
        return Term(value, self.span)

    def error(self, complaint: str, *notes: str) -> ModelError:
        """An error that opens with this term's text."""
        return ModelError(f"{self.label} {complaint}", self.span, *notes, *self.notes)

    def unlike(self, wanted: str, *notes: str) -> ModelError:
        if isinstance(self.value, Ratio):
            notes = ("a ratio of signals can only be the whole of an `estimate`",)
        origin = [f"{self.label} is {self.origin}"] if self.origin else []
        found = describe(self.value)
        if found == f"the number {self.span.text}":
            return ModelError(f"{wanted} is needed here, not {self.label}", self.span, *notes)
        return ModelError(f"{self.label} is {found}, but {wanted} is needed here", self.span, *notes, *origin)

    def numeric(self) -> Numeric:
        """Numbers, as floats, or an expression in the signals."""
        value = self.value
        if isinstance(value, Table):
            value = value.matrix()
        elif type(value) in (list, tuple, Generated):
            value = self._stacked()
        if isinstance(value, Affine):
            return value
        if not (isinstance(value, DENSE) or sp.issparse(value)) or value.dtype.kind not in "biufc":
            raise self.unlike("a number or an array")
        return value if value.dtype.kind in "fc" else value.astype(float)

    def _stacked(self) -> Numeric:
        items: list[Numeric] = [self.holding(item).numeric() if is_numeric(item) else None for item in self.value]
        for item, given in zip(items, self.value, strict=True):
            if item is None:
                raise self.error(f"holds an item that is {describe(given)}, so it is not an array")
            if item.shape != items[0].shape:
                sizes = f"one is {messages.sized(items[0].shape)}, and another is {messages.sized(item.shape)}"
                raise self.error("has items of different shapes", sizes, "to join them end to end, use `concat`")
        return algebra.stack(items) if items else np.zeros(0)

    def constant(self) -> Matrix:
        """Dense or sparse numbers."""
        value = self.numeric()
        if isinstance(value, Affine):
            raise self.error("is not a constant, and only a constant can be used here", *curvature.sources(value))
        return value

    def array(self) -> Array:
        return densified(self.constant())

    def finite(self) -> Matrix:
        return self.checked(self.constant())

    def checked(self, value: Numeric) -> Numeric:
        """The value, which is this term's in some form, if all its numbers are finite."""
        if fault := first_nonfinite(value):
            raise self.error(f"has {fault}", "only finite numbers can be used here")
        return value

    def real(self) -> Matrix:
        """Finite real numbers, dense or sparse."""
        value = self.finite()
        if value.dtype.kind == "c":
            raise self.unlike("a real value")
        return value

    def expression(self) -> Affine:
        """Any expression in the signals, or finite constants as one."""
        value = self.numeric()
        return value if isinstance(value, Affine) else Affine.of(densified(self.checked(value)))

    def affine(self) -> Affine:
        value = self.expression()
        if not curvature.is_affine(value):
            raise self.error(f"is {curvature.name(value)}, but must be affine in the signals here")
        return value

    def real_expression(self) -> Affine:
        value = algebra.realised(self.expression())
        if value.is_complex:
            raise self.error("is complex, but must be real here", "take `re`, `im` or `abs` of it")
        return value

    def scalar(self) -> float:
        """One real number, which may be infinite."""
        value = self.array() if is_numeric(self.value) else None
        if value is None or value.size != 1 or value.dtype.kind == "c" or math.isnan(value.item()):
            raise self.unlike("one real number")
        return float(value.item())

    def whole(self, least: float = -math.inf) -> int:
        value = self.scalar()
        if not value.is_integer() or value < least:
            raise self.unlike("a whole number" + (f" of at least {least}" if least > -math.inf else ""))
        if abs(value) > 2**53:
            raise self.error("is too large to count with", "the limit on a whole number is 2^53")
        return int(value)

    def wholes(self, least: float = -math.inf) -> list[int]:
        values = self.array()
        if values.ndim > 1:
            raise self.unlike("a list of whole numbers")
        return [self.holding(value).whole(least) for value in values.ravel()]

    def probability(self) -> float:
        if not 0 < (value := self.scalar()) < 1:
            hints = [f"for {value:g}%, write {value / 100:g}"] if 1 < value < 100 else []
            raise self.unlike("a probability strictly between 0 and 1", *hints)
        return value

    def mask(self) -> Array:
        if not isinstance(self.value, DENSE) or self.value.dtype.kind != "b":
            raise self.unlike("a mask", "compare constants to get one, as in `v != 0`")
        return np.asarray(self.value)

    def flag(self) -> bool:
        if not isinstance(self.value, DENSE) or self.value.dtype.kind != "b" or self.value.size != 1:
            raise self.unlike("`true` or `false`")
        return bool(self.value.item())

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.unlike("text in quotes")
        return str(self.value)

    def choice(self, *choices: str) -> str:
        shown = messages.listed(f'"{choice}"' for choice in choices)
        if not isinstance(self.value, str):
            raise self.unlike(shown)
        if self.value not in choices:
            raise self.error(f"is not a choice here; write {shown}")
        return str(self.value)

    def axis(self, shape: Shape) -> int:
        if not -len(shape) <= (axis := self.whole()) < len(shape):
            raise self.error(f"is not an axis of something that is {messages.sized(shape)}", "axes count from 0")
        return axis % len(shape)

    def set(self) -> SetValue:
        if not isinstance(self.value, SetValue):
            is_pair = isinstance(self.value, np.ndarray) and self.value.shape == (2,)
            raise self.unlike("a set", *(["an interval is `box(lower, upper)`"] if is_pair else []))
        return self.value

    def formula(self) -> Formula:
        """A constraint. A mask is one that always or never holds."""
        if isinstance(self.value, Formula):
            return self.value
        if isinstance(self.value, DENSE) and self.value.dtype.kind == "b":
            return AllOf() if self.value.all() else AnyOf(())
        hints = ["write `EXPR in SET`"] if isinstance(self.value, SetValue) else []
        raise self.unlike("a constraint", *hints)

    def items(self) -> Sequence[Value]:
        """The items of a list, the members of a family, or the slices along the first axis."""
        value = self.value
        if type(value) in (list, tuple, Generated):
            return list(value)
        if isinstance(value, Family):
            return list(value.values())
        if not isinstance(value, DENSE):
            value = self.numeric() if is_numeric(value) else np.float64()
        if not value.shape:
            hints = ["to count up to it, write `range(n)`"] if isinstance(self.value, DENSE) else []
            raise self.unlike("a list", *hints)
        return algebra.Slices(value)


def is_numeric(value: Value) -> bool:
    if isinstance(value, DENSE):
        return value.dtype.kind in "biufc"
    return isinstance(value, Affine | Table) or type(value) in (list, tuple, Generated) or bool(sp.issparse(value))


def as_list(items: list[Value]) -> Value:
    """Numbers and vectors become an array at once. Anything else stays a list until it is used as an array."""
    if items and all(isinstance(item, str) for item in items):
        return np.array(items)
    if items and all(isinstance(item, DENSE) and item.dtype.kind in "biufc" for item in items):
        shape = items[0].shape
        if len(shape) < 2 and all(item.shape == shape for item in items):
            require_room((len(items), *shape))
            return np.array(items)
    if _depth(items) > NESTING:
        raise ModelError(f"this list is nested more than {NESTING} deep")
    return items


def _depth(value: Value) -> int:
    depth = 0
    while type(value) in (list, tuple) and value:
        value, depth = value[0], depth + 1
    return depth


def shape_from(lengths: Sequence[Term], least: int = 0) -> Shape:
    """A shape written as `p, q` or as `(p, q)`."""
    shape = tuple(lengths[0].wholes(least) if len(lengths) == 1 else [term.whole(least) for term in lengths])
    require_room(shape)
    return shape


def mismatch(left: Term, right: Term, message: str, *notes: str) -> ModelError:
    span = Span(left.span.source, left.span.line, left.span.column, right.span.end_line, right.span.end_column)
    is_ordered = (left.span.line, left.span.column) <= (right.span.line, right.span.column)
    return ModelError(message, span if is_ordered else left.span, *notes, *dict.fromkeys(left.notes + right.notes))
