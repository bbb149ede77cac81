"""Checks on how much an expression would store, made before it is stored, and on whether its numbers are finite."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.limits import ARRAY_AXES, ARRAY_ENTRIES, NESTING, OPERATOR_PARTS
from infsup.model.operators import Array, Chain, Explicit, Matrix, Operator, Shape, Total, dense

_WORTH_MULTIPLYING_OUT = 4_000_000  # entries


def require_room(shape: Shape) -> None:
    if len(shape) > ARRAY_AXES:
        raise ModelError(f"this array would have {len(shape)} axes, and the limit is {ARRAY_AXES}")
    require_entries(math.prod(max(length, 1) for length in shape))


def require_entries(count: float) -> None:
    if count > ARRAY_ENTRIES:
        shown = f"{int(count):,}" if count < 1e15 else "more than 10^15"
        raise ModelError(f"this would store {shown} numbers, and the limit for one array is {ARRAY_ENTRIES:,}")


def densified(matrix: Matrix) -> Array:
    if sp.issparse(matrix):
        require_room(matrix.shape)
    return dense(matrix)


def multiplied_out(operator: Operator) -> Matrix:
    require_entries(operator.entries)
    return operator.matrix()


def settled(expression: Affine) -> Affine:
    """The same expression, with operators that have grown into long recipes multiplied out.

    Without this, a chain of `let`s could double the work of one product on every line.
    """
    for variable, operator in expression.terms.items():
        if operator.parts <= NESTING:
            continue
        if math.prod(operator.shape) <= _WORTH_MULTIPLYING_OUT:
            expression = replace(expression, terms={**expression.terms, variable: Explicit(operator.matrix())})
        elif operator.parts > OPERATOR_PARTS or _depth(operator) > NESTING:
            raise ModelError(
                "this expression chains too many large transforms",
                None,
                f"the limits are {OPERATOR_PARTS:,} in all, and {NESTING} inside one another",
            )
    return expression


def _inner(operator: Operator) -> tuple[Operator, ...]:
    return operator.factors if isinstance(operator, Chain) else operator.terms if isinstance(operator, Total) else ()


def _depth(operator: Operator) -> int:
    return 1 + max(map(_depth, _inner(operator)), default=0)


def _stored(operator: Operator) -> Iterator[Explicit]:
    if isinstance(operator, Explicit):
        yield operator
    for inner in _inner(operator):
        yield from _stored(inner)


def entries_of(value: Any) -> int:
    """How many numbers a value stores, an expression's matrices included."""
    if isinstance(value, Affine):
        return max(value.size, sum(part.entries for operator in value.terms.values() for part in _stored(operator)))
    return int(getattr(value, "size", 1))


def first_nonfinite(value: Any) -> str | None:
    """The first number that is not finite, in words."""
    if isinstance(value, Affine):
        is_finite = all(part.is_finite for operator in value.terms.values() for part in _stored(operator))
        return None if is_finite and not first_nonfinite(value.constant) else "numbers too large to compute with"
    numbers = value.data if sp.issparse(value) else value
    # The sum is finite unless some entry is not, and needs no array of flags.
    if np.isfinite(numbers.sum()) or np.isfinite(numbers).all():
        return None
    place = np.unravel_index(np.argmin(np.isfinite(numbers)), numbers.shape)
    where = f" at [{', '.join(map(str, place))}]" if place and not sp.issparse(value) else ""
    return ("a missing or undefined value (NaN)" if np.isnan(numbers[place]) else "an infinite value") + where
