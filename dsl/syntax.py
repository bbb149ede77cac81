"""The syntax tree: what the text says, before anything is known of what it means."""

from typing import NamedTuple, TypeAlias

from infsup.model.errors import Span


class Literal(NamedTuple):
    span: Span
    value: object


class Name(NamedTuple):
    span: Span
    text: str


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: "Node"


class Operation(NamedTuple):
    """A run of operators of one precedence, kept flat so that a long sum is not a deep tree."""

    span: Span
    operators: tuple[str, ...]
    operands: tuple["Node", ...]


class Keyword(NamedTuple):
    name: Name
    value: "Node"


class Call(NamedTuple):
    span: Span
    function: "Node"
    arguments: tuple["Node", ...]
    keywords: tuple[Keyword, ...]


class Slice(NamedTuple):
    span: Span
    bounds: tuple["Node | None", ...]


class Index(NamedTuple):
    span: Span
    base: "Node"
    subscripts: tuple["Node", ...]


class Attribute(NamedTuple):
    span: Span
    base: "Node"
    name: Name


class Items(NamedTuple):
    span: Span
    items: tuple["Node", ...]
    is_tuple: bool


class Loop(NamedTuple):
    """`name in values`, with the `if` conditions that follow it."""

    name: Name
    values: "Node"
    conditions: tuple["Node", ...] = ()


class Comprehension(NamedTuple):
    """`is_bare` where it stands without square brackets, as the only argument of a call."""

    span: Span
    item: "Node"
    loops: tuple[Loop, ...]
    is_bare: bool


class SetBuilder(NamedTuple):
    span: Span
    element: Loop
    condition: "Node"


Node: TypeAlias = (
    Literal | Name | Unary | Operation | Call | Slice | Index | Attribute | Items | Comprehension | SetBuilder
)


class Statement(NamedTuple):
    """`body` is the expressions in order: the sides of `vs`, or a scheme and its repeats.

    A statement with a syntax error is `is_broken`, and keeps only what name it was meant to define.
    """

    span: Span
    keyword: str
    name: Name | None
    body: tuple[Node, ...] = ()
    family: tuple[Loop, ...] = ()
    options: tuple[Keyword, ...] = ()
    minimizes: bool = False
    is_broken: bool = False


def joined(first: Span, last: Span) -> Span:
    return Span(first.source, first.line, first.column, last.end_line, last.end_column)
