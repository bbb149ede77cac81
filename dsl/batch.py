"""`all(F for k in values)` evaluated for every `k` at once, with `k` along a leading axis.

This gives one constraint with many rows in place of many small ones. It covers the usual forms. On anything else,
and on any error, it gives up and the plain loop runs, so it alters no message.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from infsup.dsl import algebra, arithmetic, constraints, logic, syntax
from infsup.dsl.library.builtin import Builtin
from infsup.dsl.sizes import densified
from infsup.dsl.syntax import Name, Node, Operation
from infsup.dsl.values import Numeric, Term, Value
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.formulas import Formula
from infsup.model.operators import Array, Shape

_ENTRYWISE = ("abs", "pos", "sqrt", "exp", "log", "sin", "cos", "round", "floor", "ceil", "re", "im")
_REDUCTIONS = ("norm", "sum_squares", "sum", "mean", "max", "min")
_LARGEST = 20_000_000  # entries of one intermediate array; past this the loop needs less memory


class _GiveUp(Exception):
    pass


class _Ragged(Exception):
    """The turns pick different numbers of entries."""

    def __init__(self, widths: Array) -> None:
        self.widths = widths


def may_batch(comprehension: syntax.Comprehension) -> bool:
    """Each turn would draw its own random numbers, and giving up on an inner loop would repeat its work."""
    return "randn" not in _names(comprehension) and not _has_loop(comprehension.item)


@dataclass(frozen=True)
class Batch:
    """`values` has, for each loop name, its value on every turn.

    `fixed` evaluates what does not depend on them, and `builtin` finds a function that no name hides.
    """

    values: Mapping[str, Array]
    fixed: Callable[[Node], Term]
    builtin: Callable[[str], Builtin | None]

    def all(self, body: Node) -> Formula | None:
        try:
            return self._by_width(body)
        except (_GiveUp, ModelError):
            return None

    def _by_width(self, body: Node) -> Formula:
        """Turns that pick equally many entries go together."""
        try:
            return self._formula(body)
        except _Ragged as ragged:
            groups = [ragged.widths == width for width in np.unique(ragged.widths)]
        batches = [replace(self, values={name: v[group] for name, v in self.values.items()}) for group in groups]
        return constraints.all_of([batch._by_width(body) for batch in batches])

    def _formula(self, node: Node) -> Formula:
        if not isinstance(node, Operation):
            raise _GiveUp
        if node.operators[0] == "and":
            return constraints.all_of([self._formula(operand) for operand in node.operands])
        if not set(node.operators) <= {"<=", ">=", "=="}:
            raise _GiveUp
        sides = [self._rows(operand) for operand in node.operands]
        parts = [logic.compare(sign, *self._aligned(*sides[k : k + 2])) for k, sign in enumerate(node.operators)]
        if not all(isinstance(part, Formula) for part in parts):
            raise _GiveUp
        return constraints.all_of(parts)

    def _varies(self, node: Node) -> bool:
        return any(name in self.values for name in _names(node))

    def _rows(self, node: Node) -> Term:
        """The value with a leading axis: one entry for each turn, or a single one if it is the same on all."""
        if not self._varies(node):
            value = self.fixed(node).numeric()
            self._require_small(value.shape, 1)
            return Term(_reshaped(value, (1, *value.shape)), node.span)
        return Term(self._varying(node), node.span)

    def _varying(self, node: Node) -> Value:
        match node:
            case Name():
                return self.values[node.text]
            case syntax.Unary(operator="-"):
                return -self._rows(node.operand).numeric()
            case syntax.Index() if not self._varies(node.base):
                return self._picked(self.fixed(node.base), node.subscripts)
            case syntax.Call(function=Name(text=name)) if not any(self._varies(k.value) for k in node.keywords):
                return self._call(name, node)
            case Operation(operators=("@",), operands=(left, right)):
                return self._product(left, right)
            case Operation(operators=signs) if len(signs) == 1 and signs[0] in logic.COMPARISONS:
                mask = logic.compare(signs[0], *self._aligned(*map(self._rows, node.operands)))
                return Term(mask, node.span).mask()
            case Operation(operators=signs) if set(signs) <= arithmetic.ENTRYWISE.keys():
                total, *others = map(self._rows, node.operands)
                for sign, other in zip(signs, others, strict=True):
                    total = total.holding(arithmetic.calculate(sign, *self._aligned(total, other)))
                return total.numeric()
        raise _GiveUp

    def _aligned(self, left: Term, right: Term) -> tuple[Term, Term]:
        a, b = left.numeric(), right.numeric()
        if a.shape[1:] and b.shape[1:] and a.shape[1:] != b.shape[1:]:
            raise _GiveUp
        item = a.shape[1:] or b.shape[1:]
        self._require_small(item, max(a.shape[0], b.shape[0]))
        a, b = (v if v.shape[1:] == item else _reshaped(v, v.shape + (1,) * len(item)) for v in (a, b))
        return left.holding(a), right.holding(b)

    def _require_small(self, item: Shape, turns: int) -> None:
        if not 0 < turns * math.prod(item) <= _LARGEST:
            raise _GiveUp

    def _product(self, left: Node, right: Node) -> Numeric:
        if self._varies(right):
            if self._varies(left):
                raise _GiveUp
            vectors, known = self._rows(right), self.fixed(left).constant()
            if len(vectors.value.shape) != 2 or known.ndim > 2:
                raise _GiveUp
            return arithmetic.calculate("@", vectors, Term(known.T, left.span))
        vector = self.fixed(right)
        if len(vector.numeric().shape) != 1:
            raise _GiveUp
        if isinstance(left, syntax.Index) and len(left.subscripts) == 1 and not self._varies(left.base):
            # `M[rows] @ x` is `(M @ x)[rows]`, which keeps a sparse `M` sparse.
            matrix = self.fixed(left.base)
            return self._picked(matrix.holding(arithmetic.calculate("@", matrix, vector)), left.subscripts)
        if len((rows := self._rows(left)).value.shape) < 2:
            raise _GiveUp
        return arithmetic.calculate("@", rows, vector)

    def _call(self, name: str, node: syntax.Call) -> Value:
        builtin, (first, *others) = self.builtin(name), node.arguments or (node,)
        keywords = {keyword.name.text: self.fixed(keyword.value) for keyword in node.keywords}
        if builtin is None or first is node or any(map(self._varies, others)):
            raise _GiveUp
        rows, extras = self._rows(first), [*map(self.fixed, others), *keywords.values()]
        turns, *item = rows.value.shape
        if name in _ENTRYWISE and not extras:
            return builtin.function(rows)
        is_exponent = name == "norm" and len(extras) == 1 and keywords.keys() <= {"p"} and len(item) < 2
        if name not in _REDUCTIONS or (extras and not is_exponent):
            raise _GiveUp
        flat = rows.holding(_reshaped(rows.value, (turns, math.prod(item))))
        return builtin.function(flat, *extras, axis=rows.holding(np.float64(1)))

    def _picked(self, base: Term, subscripts: tuple[Node, ...]) -> Numeric:
        """An index of single positions, or of one slice or mask, with `:` on the other axes."""
        whole = base.numeric()
        if (
            isinstance(base.value, list)
            or not isinstance(whole, Affine | np.ndarray)
            or len(subscripts) > len(whole.shape)
        ):
            raise _GiveUp
        axes = [k for k, part in enumerate(subscripts) if not isinstance(part, syntax.Slice) or any(part.bounds)]
        places = [self._places(subscripts[axis], whole.shape[axis]) for axis in axes]
        if len(axes) > 1 and any(found.ndim > 1 for found in places):
            raise _GiveUp
        others = tuple(length for axis, length in enumerate(whole.shape) if axis not in axes)
        self._require_small(others, max(found.size for found in places))
        source = algebra.positions(whole.shape) if isinstance(whole, Affine) else whole
        picked = np.moveaxis(source, axes, range(len(axes)))[tuple(places)]
        if places[0].ndim > 1:
            picked = np.moveaxis(picked, 1, axes[0] + 1)
        return algebra.rearranged(whole, picked) if isinstance(whole, Affine) else picked

    def _places(self, subscript: Node, length: int) -> Array:
        """For each turn, a position or a row of positions."""
        if isinstance(subscript, syntax.Slice):
            if len(subscript.bounds) != 2:
                raise _GiveUp
            starts, stops = (
                np.minimum(_whole(self._rows(bound).value, 0, 2**53), length) if bound else np.array([default])
                for bound, default in zip(subscript.bounds, (0, length), strict=True)
            )
            widths = stops - starts
            width = _common(widths)
            self._require_small((width,), len(widths))
            return np.asarray(np.broadcast_to(starts, widths.shape)[:, None] + np.arange(width))
        value = self._rows(subscript).value
        if isinstance(value, np.ndarray) and value.dtype == bool:
            if value.shape[1:] != (length,):
                raise _GiveUp
            width = _common(value.sum(axis=1))
            return np.nonzero(value)[1].reshape(len(value), width)
        return np.asarray(_whole(value, -length, length - 1) % length)


def _common(widths: Array) -> int:
    if (widths != widths[0]).any():
        raise _Ragged(widths)
    return int(widths[0])


def _whole(values: Value, least: int, most: int) -> Array:
    if not isinstance(values, np.ndarray) or values.ndim != 1 or values.dtype.kind not in "if":
        raise _GiveUp
    if not ((values >= least) & (values <= most) & (values % 1 == 0)).all():
        raise _GiveUp
    return values.astype(np.intp)


def _reshaped(value: Numeric, shape: Shape) -> Numeric:
    return value.reshaped(shape) if isinstance(value, Affine) else densified(value).reshape(shape)


def _names(node: object) -> Iterator[str]:
    if isinstance(node, Name):
        yield node.text
    elif isinstance(node, tuple):
        for part in node:
            yield from _names(part)


def _has_loop(node: object) -> bool:
    return isinstance(node, syntax.Loop) or (isinstance(node, tuple) and any(map(_has_loop, node)))
