"""What is known of the signals: a tree of constraints.

A variable that is neither a signal nor a draw is auxiliary, and the formula says that some value of it exists.
That is how images, sums and the `T` of an ellitope are written: `ellitope([S], T, R)` holds `e` where
`e == R y`, `SumSquares(M y) <= t` and `t in T`, with `S = M'M`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from infsup.model.affine import Affine, Variable, variables_in
from infsup.model.errors import ModelError, Span
from infsup.model.limits import UNION_PIECES
from infsup.model.operators import Array


@dataclass(frozen=True, eq=False)
class Constraint:
    expression: Affine
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Inequality(Constraint):
    """Every entry of a real convex expression is at most zero. All its numbers are finite."""


@dataclass(frozen=True, eq=False)
class Equality(Constraint):
    """An affine expression is zero."""


@dataclass(frozen=True, eq=False)
class Semidefinite(Constraint):
    """A symmetric or Hermitian affine matrix is positive semidefinite."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Hull(Constraint):
    """The expression is in the closed convex hull of the values of `element` where `formula` holds.

    `element` and `formula` have variables of their own, which nothing outside uses.
    """

    element: Affine
    formula: Formula


@dataclass(frozen=True, eq=False, kw_only=True)
class NormAtLeast(Constraint):
    """The expression's Euclidean norm is at least `radius`. This is not convex: only quadratic detectors take it."""

    radius: float


@dataclass(frozen=True, eq=False)
class Points:
    """The expression's real coordinates are one of the rows of `points`."""

    expression: Affine
    points: Array
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class AllOf:
    parts: tuple[Formula, ...] = ()


@dataclass(frozen=True, eq=False)
class AnyOf:
    parts: tuple[Formula, ...]


Formula: TypeAlias = Constraint | Points | AllOf | AnyOf
Piece: TypeAlias = tuple[Constraint, ...]


def conjuncts(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, AllOf):
        for part in formula.parts:
            yield from conjuncts(part)
    else:
        yield formula


def variables_of(formula: Formula) -> set[Variable]:
    if isinstance(formula, AllOf | AnyOf):
        return set().union(*map(variables_of, formula.parts))
    return set(variables_in([formula.expression]))


def count_pieces(formula: Formula) -> int:
    match formula:
        case AllOf(parts):
            return math.prod(map(count_pieces, parts))
        case AnyOf(parts):
            return sum(map(count_pieces, parts))
        case Points(_, points):
            return len(points)
    return 1


def pieces(formula: Formula) -> list[Piece]:
    """The formula as a union of intersections of constraints. Some pieces may be empty."""
    if (count := count_pieces(formula)) > UNION_PIECES:
        shown = f"{count:,}" if count < 10**12 else f"about 10^{int(math.log10(count))}"
        raise ModelError(
            f"this set is a union of {shown} pieces, and the limit is {UNION_PIECES:,}",
            None,
            "each `or` inside an `and` multiplies the pieces; use fewer, or a convex set that holds them all",
        )
    return _expand(formula) if count else []


def _expand(formula: Formula) -> list[Piece]:
    match formula:
        case AllOf(parts):
            return [tuple(itertools.chain(*choice)) for choice in itertools.product(*map(_expand, parts))]
        case AnyOf(parts):
            return [piece for part in parts if count_pieces(part) for piece in _expand(part)]
        case Points(expression, points, span):
            return [(Equality(expression.flat() - Affine.of(point), span),) for point in points]
    return [(formula,)]
