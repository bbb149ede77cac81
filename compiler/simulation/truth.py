"""The signals at which a simulation draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from infsup.compiler.sets.allowed import allowed, conic_sets
from infsup.compiler.sets.conic import conic_set
from infsup.model.affine import Affine, Point, variables_in
from infsup.model.errors import ModelError
from infsup.model.formulas import (
    AllOf,
    Constraint,
    Equality,
    Formula,
    Hull,
    Inequality,
    NormAtLeast,
    Semidefinite,
    pieces,
)
from infsup.model.operators import real_coordinates
from infsup.model.problem import Problem

_SLACK = 1e-8


def point_of(problem: Problem, values: Mapping[str, Any]) -> Point:
    """The inverse of `Problem.named`. One number stands for every entry."""
    point = {}
    for signal in problem.signals:
        if signal.name not in values:
            raise ModelError(f"the truth has no value for `{signal.name}`", signal.span, "give one for every signal")
        expression, value = signal.expression, np.asarray(values[signal.name])
        if value.dtype.kind not in "biufc" or value.size not in (1, expression.size) or not np.isfinite(value).all():
            raise ModelError(f"the truth for `{signal.name}` must be {expression.size} finite number(s)", signal.span)
        value = np.broadcast_to(value.ravel(), expression.size).reshape(expression.shape)
        wanted = real_coordinates(value if expression.is_complex else value.real, expression.is_complex)
        point[signal.variable] = expression.terms[signal.variable].adjoint(wanted)
        if np.abs(expression.at(point) - value).max() > _SLACK * np.abs(value).max():
            raise ModelError(f"the truth for `{signal.name}` is not real, symmetric or Hermitian as it is", signal.span)
    return point


def some_point(problem: Problem) -> Point:
    view = conic_sets(problem, allowed(problem), [])[0]
    return view.point(view.system.inside)


def holds(formula: Formula, point: Point) -> bool:
    """Whether the signals satisfy the formula, up to rounding, for some value of its other variables."""
    for piece in pieces(formula):
        is_open = [isinstance(each, Hull) or not _is_fixed(each.expression, point) for each in piece]
        if all(_is_met(each, point) for each, needs_solve in zip(piece, is_open, strict=True) if not needs_solve):
            rest = tuple(each for each, needs_solve in zip(piece, is_open, strict=True) if needs_solve)
            if not rest or conic_set(rest + _near(point), []):
                return True
    return False


def fixed(formula: Formula, point: Point) -> Formula:
    """The formula with the signals held at the point."""
    return AllOf((formula, *_near(point)))


def _near(point: Point) -> tuple[Constraint, ...]:
    offsets = [(Affine.over(variable) - Affine.of(value), np.abs(value).max()) for variable, value in point.items()]
    return tuple(
        Inequality(offset.scaled(sign) - Affine.of(np.full(offset.rows, _SLACK * size)))
        for offset, size in offsets
        for sign in (1, -1)
    )


def _is_fixed(expression: Affine, point: Point) -> bool:
    return all(variable.atom or variable in point for variable in variables_in([expression]))


def _is_met(constraint: Constraint, point: Point) -> bool:
    expression = constraint.expression
    value = expression.at(point)
    terms = np.abs(expression.coordinates(point) - expression.constant).max(initial=0.0)
    largest = max((np.abs(point[each]).max() for each in expression.terms if each in point), default=0.0)
    slack = _SLACK * max(terms, np.abs(expression.constant).max(initial=0.0), 1e-4 * largest)
    match constraint:
        case Equality():
            return bool(np.abs(value).max(initial=0.0) <= slack)
        case Semidefinite():
            return bool(np.linalg.eigvalsh(value)[0] >= -slack)
        case NormAtLeast(radius=radius):
            return bool(np.linalg.norm(value) >= radius - slack)
    return bool(value.max(initial=0.0) <= slack)
