"""`all(F for k in values)` evaluated for every `k` at once, with `k` along a leading axis.

This gives one constraint with many rows in place of many small ones. It covers the usual forms, in which every turn
has the same shapes. On anything else, and on any error, it gives up and the plain loop runs, so it alters no message.
"""

import math
from collections.abc import Callable, Iterator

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


class Batch:
    """`fixed` evaluates what does not depend on the loop, and `builtin` finds a function that no name hides."""

    def __init__(
        self, name: str, values: Array, fixed: Callable[[Node], Term], builtin: Callable[[str], Builtin | None]
    ) -> None:
        self._name, self._values, self._fixed, self._builtin = name, values, fixed, builtin

    def all(self, body: Node) -> Formula | None:
        # Each turn would draw its own random numbers, and giving up inside nested loops would repeat their work.
        if "randn" in _names(body) or _has_loop(body):
            return None
        try:
            return self._formula(body)
        except (_GiveUp, ModelError):
            return None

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
        return self._name in _names(node)

    def _rows(self, node: Node) -> Term:
        """The value with a leading axis: one entry for each turn, or a single one if it is the same on all."""
        if not self._varies(node):
            value = self._fixed(node).numeric()
            self._require_small(value.shape, 1)
            return Term(_reshaped(value, (1, *value.shape)), node.span)
        return Term(self._varying(node), node.span)

    def _varying(self, node: Node) -> Value:
        match node:
            case Name():
                return self._values
            case syntax.Unary(operator="-"):
                return -self._rows(node.operand).numeric()
            case syntax.Index() if not self._varies(node.base):
                return self._picked(self._fixed(node.base), node.subscripts)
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
        self._require_small(item, len(self._values))
        a, b = (v if v.shape[1:] == item else _reshaped(v, v.shape + (1,) * len(item)) for v in (a, b))
        return left.holding(a), right.holding(b)

    def _require_small(self, item: Shape, turns: int) -> None:
        if not 0 < turns * math.prod(item) <= _LARGEST:
            raise _GiveUp

    def _product(self, left: Node, right: Node) -> Numeric:
        if self._varies(right):
            if self._varies(left):
                raise _GiveUp
            vectors, known = self._rows(right), self._fixed(left).constant()
            if len(vectors.value.shape) != 2 or known.ndim > 2:
                raise _GiveUp
            return arithmetic.calculate("@", vectors, Term(known.T, left.span))
        vector = self._fixed(right)
        if len(vector.numeric().shape) != 1:
            raise _GiveUp
        if isinstance(left, syntax.Index) and len(left.subscripts) == 1 and not self._varies(left.base):
            # `M[rows] @ x` is `(M @ x)[rows]`, which keeps a sparse `M` sparse.
            matrix = self._fixed(left.base)
            return self._picked(matrix.holding(arithmetic.calculate("@", matrix, vector)), left.subscripts)
        if len((rows := self._rows(left)).value.shape) < 2:
            raise _GiveUp
        return arithmetic.calculate("@", rows, vector)

    def _call(self, name: str, node: syntax.Call) -> Value:
        builtin, (first, *others) = self._builtin(name), node.arguments or (node,)
        keywords = {keyword.name.text: self._fixed(keyword.value) for keyword in node.keywords}
        if builtin is None or first is node or any(map(self._varies, others)):
            raise _GiveUp
        rows, extras = self._rows(first), [*map(self._fixed, others), *keywords.values()]
        turns, *item = rows.value.shape
        if name in _ENTRYWISE and not extras:
            return builtin.function(rows)
        is_exponent = name == "norm" and len(extras) == 1 and keywords.keys() <= {"p"} and len(item) < 2
        if name not in _REDUCTIONS or (extras and not is_exponent):
            raise _GiveUp
        flat = rows.holding(_reshaped(rows.value, (turns, math.prod(item))))
        return builtin.function(flat, *extras, axis=rows.holding(np.float64(1)))

    def _picked(self, base: Term, subscripts: tuple[Node, ...]) -> Numeric:
        """An index with one subscript that varies, and `:` for any others."""
        whole = base.numeric()
        chosen = [k for k, part in enumerate(subscripts) if not isinstance(part, syntax.Slice) or any(part.bounds)]
        if len(chosen) != 1 or len(subscripts) > len(whole.shape) or isinstance(base.value, list):
            raise _GiveUp
        axis = chosen[0]
        places = self._places(subscripts[axis], whole.shape[axis])
        self._require_small(whole.shape, 1)
        self._require_small(whole.shape[:axis] + whole.shape[axis + 1 :], places.size)
        if not isinstance(whole, Affine | np.ndarray):
            raise _GiveUp
        source = algebra.positions(whole.shape) if isinstance(whole, Affine) else whole
        picked = np.moveaxis(np.take(source, places, axis), axis, 0)
        return algebra.rearranged(whole, picked) if isinstance(whole, Affine) else picked

    def _places(self, subscript: Node, length: int) -> Array:
        """For each turn, a position or a row of positions."""
        if isinstance(subscript, syntax.Slice):
            if len(subscript.bounds) != 2 or not subscript.bounds[0] or not subscript.bounds[1]:
                raise _GiveUp
            starts, stops = (_whole(self._rows(bound).value, 0, length) for bound in subscript.bounds if bound)
            widths = stops - starts
            if (widths != widths[0]).any() or widths[0] < 1:
                raise _GiveUp
            self._require_small((widths[0],), len(widths))
            return np.broadcast_to(starts, widths.shape)[:, None] + np.arange(widths[0])
        value = self._rows(subscript).value
        if isinstance(value, np.ndarray) and value.dtype == bool:
            if value.shape[1:] != (length,) or (value.sum(axis=1) != value[0].sum()).any():
                raise _GiveUp
            return np.nonzero(value)[1].reshape(len(value), int(value[0].sum()))
        return _whole(value, -length, length - 1) % length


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
