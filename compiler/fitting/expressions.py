"""Read convex expressions and constraints as terms: functions of affine maps of the variables."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from infsup.backends.fitting.losses import Loss, Squares
from infsup.backends.fitting.penalties import Balls, Box, Penalty, PositiveSemidefinite, RowNorms, SingularValues
from infsup.backends.fitting.terms import Term
from infsup.compiler.sets.lowering import isolate_atom
from infsup.model.affine import Affine, Space, total
from infsup.model.atoms import Atom, Maximum, Norm, NuclearNorm, SumSquares
from infsup.model.formulas import Constraint, Equality, Inequality, Semidefinite
from infsup.model.operators import Array, Explicit, Identity, Operator

F = TypeVar("F")
_SMALL_MATRIX = 200_000  # entries; a smaller operator is multiplied out


def term(function: F, argument: Affine, space: Space) -> Term[F]:
    blocks = tuple((space.places[variable], _block(operator)) for variable, operator in argument.terms.items())
    return Term(function, blocks, argument.constant, space.size)


def _block(operator: Operator) -> Any:
    is_plain = isinstance(operator, Explicit | Identity) or operator.entries <= _SMALL_MATRIX
    return operator.matrix() if is_plain else operator


def split_squares(expression: Affine, space: Space) -> tuple[list[Term[Loss]], Affine]:
    """The sums of squares in a convex scalar, and what is left of it."""
    squares: list[Term[Loss]] = []
    rest = {}
    for variable, operator in expression.terms.items():
        atom = _flattened(variable.atom)
        if isinstance(atom, SumSquares) and is_affine(atom.argument):
            weights = np.repeat(2 * operator.adjoint(np.ones(1)), atom.argument.shape[1])
            squares.append(term(Squares(weights, np.zeros(weights.size)), atom.argument, space))
        else:
            rest[variable] = operator
    return squares, replace(expression, terms=rest)


def squared_norm(expression: Affine) -> Affine | None:
    """The square of a lone Euclidean norm, which has the same minimisers."""
    if len(expression.terms) == 1:
        ((variable, operator),) = expression.terms.items()
        atom = _flattened(variable.atom)
        if isinstance(atom, Norm) and atom.p == 2 and atom.size == 1 and operator.apply(np.ones(1))[0] > 0:
            return SumSquares(atom.argument).expression(())
    return None


def shared_by_minimisers(expression: Affine, has_company: bool) -> list[Affine]:
    """The arguments of squares, and that of a round norm which is the whole objective."""
    is_alone = len(expression.terms) == 1 and not has_company
    return [
        atom.argument
        for variable, weights in expression.terms.items()
        if isinstance(atom := variable.atom, SumSquares)
        or (is_alone and isinstance(atom, Norm) and atom.size == 1 and 1 < atom.p < np.inf)
        if atom and weights.adjoint(np.ones(1)).all()
    ]


def is_affine(expression: Affine) -> bool:
    return not any(variable.atom for variable in expression.terms)


def _flattened(atom: Atom | None) -> Atom | None:
    """Squares or a Euclidean norm of whole Euclidean norms, as the same of their arguments."""
    if isinstance(atom, SumSquares) or (isinstance(atom, Norm) and atom.p == 2):
        argument = atom.argument
        if len(argument.terms) == 1 and not argument.constant.any():
            ((variable, operator),) = argument.terms.items()
            inner = _flattened(variable.atom)
            is_euclidean = isinstance(inner, Norm) and (inner.p == 2 or inner.argument.shape[1] == 1)
            if inner and is_euclidean and isinstance(operator, Identity):
                return replace(atom, argument=inner.argument.reshaped((atom.size, inner.argument.size // atom.size)))
    return atom


def penalties(expression: Affine, space: Space) -> tuple[list[Term[Any]], Array] | None:
    """A convex scalar as terms with proximal maps and a linear part, up to a constant, if it can be so written."""
    found: list[Term[Any]] = []
    linear = np.zeros(space.size)

    def add(part: Affine, outer: Array) -> bool:
        for variable, operator in part.terms.items():
            weights, atom = operator.adjoint(outer), _flattened(variable.atom)
            if atom is None:
                linear[space.places[variable]] += weights
                continue
            argument, width = atom.argument, atom.argument.shape[-1]
            each = np.repeat(weights, width)
            function: Penalty | Loss
            match atom:
                case Norm(p=p) if (p == 1 or width == 1) and not is_affine(argument):
                    if not add(argument, each):
                        return False
                    continue
                case _ if not is_affine(argument):
                    return False
                case Norm(p=p) if p == 1 or width == 1:
                    function = RowNorms(1, each)
                case Norm(p=2):
                    function = RowNorms(width, weights)
                case SumSquares():
                    function = Squares(2 * each, np.zeros(each.size))
                case Maximum() if width == 2:  # max(a, b) = (a + b + |a - b|) / 2
                    add(argument, each / 2)
                    first, second = (argument.take(np.arange(side, argument.size, 2)) for side in (0, 1))
                    function, argument = RowNorms(1, weights / 2), total([first, -second])
                case NuclearNorm():
                    function = SingularValues(argument.size, argument.shape[0], float(weights[0]))
                case _:
                    return False
            found.append(term(function, argument, space))
        return True

    return (found, linear) if add(expression, np.ones(1)) else None


def indicator(constraint: Constraint, space: Space) -> Term[Penalty] | None:
    """A constraint as a set with an easy projection, if it is one."""
    expression = constraint.expression
    match constraint:
        case Equality():
            return term(Box(1, 0.0, 0.0), expression, space)
        case Inequality() if is_affine(expression):
            return term(Box(1, -np.inf, 0.0), expression, space)
        case Semidefinite() if not expression.is_complex:
            return term(PositiveSemidefinite(expression.size), expression, space)
    if not (isolated := isolate_atom(constraint)):
        return None
    atom, bounds = _flattened(isolated[0]), isolated[1].constant
    if atom is None or isolated[1].terms or not is_affine(atom.argument) or (bounds < 0).any():
        return None
    width = atom.argument.shape[-1]
    match atom:
        case Norm(p=p) if p == np.inf or width == 1:
            return term(Box(1, -np.repeat(bounds, width), np.repeat(bounds, width)), atom.argument, space)
        case Norm(p=p) if p in (1, 2):
            return term(Balls(width, bounds, p == 2), atom.argument, space)
        case SumSquares():
            return term(Balls(width, np.sqrt(bounds), True), atom.argument, space)
    return None
