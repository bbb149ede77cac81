"""Comparisons and the words that join them. On constants they give masks, and on signals constraints."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from infsup.dsl import algebra, calculus, constraints, curvature, messages
from infsup.dsl.arithmetic import common_shape
from infsup.dsl.sizes import densified, first_nonfinite, require_room
from infsup.dsl.syntax import joined
from infsup.dsl.values import DENSE, Numeric, SetValue, Term, Value, mismatch
from infsup.model.affine import Affine
from infsup.model.atoms import Norm, SumSquares
from infsup.model.errors import ModelError, Span
from infsup.model.formulas import AllOf, Formula, NormAtLeast
from infsup.model.operators import Array, Shape

COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def compare(operator: str, left: Term, right: Term) -> Value:
    span = joined(left.span, right.span)
    if operator == "in":
        if isinstance(right.value, SetValue) or isinstance(left.value, Affine):
            return calculus.membership(left, right, span)
        return np.isin(*_comparable(left, right))[()]
    if _is_text(left) or _is_text(right):
        a, b = _comparable(left, right)
    else:
        a, b = left.numeric(), right.numeric()
    shape = common_shape(left, a, right, b)
    require_room(shape)
    if operator not in ("==", "!="):
        a, b = (algebra.realised(value) if isinstance(value, Affine) else value for value in (a, b))
        for term, value in ((left, a), (right, b)):
            if value.is_complex if isinstance(value, Affine) else value.dtype.kind == "c":
                raise term.error("is complex, so it has no order", "take `re`, `im` or `abs` of it")
    if not isinstance(a, Affine) and not isinstance(b, Affine):
        return COMPARISONS[operator](_defined(left, a), _defined(right, b))
    if operator == "==":
        first, second = (algebra.broadcast(_equated(term), shape) for term in (left, right))
        return constraints.equal(first, second, span)
    if operator not in ("<=", ">="):
        remedy = "sets are closed: write `x <= a or x >= b`" if operator == "!=" else f"write `{operator}=`"
        raise mismatch(left, right, f"`{operator}` compares only constants", remedy)
    small, large = left._replace(value=a), right._replace(value=b)
    return at_most(small, large, shape, span) if operator == "<=" else at_most(large, small, shape, span)


def at_most(small: Term, large: Term, shape: Shape, span: Span) -> Formula:
    """`small <= large`, for numeric terms that broadcast to the shape."""
    if isinstance(small.value, Affine) and not curvature.is_convex(small.value):
        found = curvature.name(small.value)
        raise small.error(f"is {found}, so it cannot be bounded from above", messages.CONVEXITY_RULE)
    if isinstance(large.value, Affine) and not curvature.is_concave(large.value):
        if outside := _outside_ball(small, large.value, span):
            return outside
        found = curvature.name(large.value)
        raise large.error(f"is {found}, so it cannot be bounded from below", messages.CONVEXITY_RULE)
    return constraints.at_most(_spread(small, shape), _spread(large, shape), span)


def connect(operator: str, terms: Sequence[Term]) -> Value:
    """A run of `and`, `or`, `&` or `|`."""
    if operator in "&|":
        if any(isinstance(term.value, SetValue) for term in terms):
            return calculus.combine(operator, terms)
        if any(isinstance(term.value, Formula) for term in terms):
            raise wrong_connective(operator, joined(terms[0].span, terms[-1].span))
    elif any(isinstance(term.value, SetValue) for term in terms) and not isinstance(terms[0].value, Formula):
        remedy = f"write `{'&' if operator == 'and' else '|'}`"
        raise mismatch(terms[0], terms[-1], f"`{operator}` joins constraints, not sets", remedy)
    if operator not in "&|" and not all(isinstance(term.value, DENSE) for term in terms):
        return (constraints.all_of if operator == "and" else constraints.any_of)([term.formula() for term in terms])
    join = np.logical_and if operator in ("and", "&") else np.logical_or

    def pair(left: Term, right: Term) -> Term:
        require_room(common_shape(left, left.mask(), right, right.mask()))
        return Term(join(left.value, right.value), joined(left.span, right.span))

    return reduce(pair, terms).value


def wrong_connective(operator: str, span: Span) -> ModelError:
    word = "and" if operator == "&" else "or"
    remedy = f"write `{word}`, which also joins masks without brackets"
    return ModelError(f"`{operator}` joins sets and masks, not constraints", span, remedy)


def negate(term: Term) -> Array:
    if isinstance(term.value, Formula):
        raise term.error("is a constraint, and `not` applies only to masks", "turn the inequality round")
    return np.logical_not(term.mask())


def _is_text(term: Term) -> bool:
    return isinstance(term.value, str) or (isinstance(term.value, DENSE) and term.value.dtype.kind == "U")


def _comparable(left: Term, right: Term) -> tuple[Array, Array]:
    if _is_text(left) != _is_text(right):
        text, other = (left, right) if _is_text(left) else (right, left)
        raise mismatch(left, right, f"{text.label} is text, but {other.label} is not")
    return (np.asarray(left.value), np.asarray(right.value)) if _is_text(left) else (left.array(), right.array())


def _defined(term: Term, value: Numeric) -> Array:
    values = densified(value)
    if values.dtype.kind in "fc" and np.isnan(values).any():
        raise term.error(f"has {first_nonfinite(np.where(np.isinf(values), 0, values))}")
    return values


def _equated(term: Term) -> Affine:
    value = term.expression()
    if not curvature.is_affine(value):
        raise term.error(f"is {curvature.name(value)}, so it cannot be set equal to anything", messages.CONVEXITY_RULE)
    return value


def _spread(term: Term, shape: Shape) -> Affine | Array:
    if isinstance(term.value, Affine):
        return algebra.broadcast(term.value, shape)
    return np.full(shape, _defined(term, term.value))


def _outside_ball(bound: Term, size: Affine, span: Span) -> Formula | None:
    """`norm(e) >= c`, the one constraint that need not be convex. The statement decides whether it is allowed."""
    atom = curvature.sole_atom(size)
    is_euclidean = isinstance(atom, SumSquares) or (isinstance(atom, Norm) and atom.p == 2)
    if not atom or not is_euclidean or size.size != 1 or not curvature.is_affine(atom.argument):
        return None
    if isinstance(bound.value, Affine) or math.prod(bound.value.shape) != 1:
        return None
    if (least := float(bound.real().sum())) <= 0:
        return AllOf()
    return NormAtLeast(atom.argument.flat(), span, radius=math.sqrt(least) if isinstance(atom, SumSquares) else least)
