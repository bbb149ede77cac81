"""A fit as a sum of functions with proximal maps, for the matrix-free method."""

from dataclasses import replace

import numpy as np

from infsup.backends.fitting.determinant import LogDeterminant
from infsup.backends.fitting.proximal import ProximalProgram
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.expressions import indicator, penalties
from infsup.model.affine import Space, variables_in
from infsup.model.formulas import Equality, Piece
from infsup.model.operators import Array


def proximal_program(criterion: Criterion, piece: Piece) -> ProximalProgram | None:
    """The signals come first among its variables. It is `None` if a penalty or a set has no proximal map."""
    auxiliary = [variable for variable in variables_in(c.expression for c in piece) if not variable.atom]
    space = Space([*criterion.space.places, *auxiliary])
    # A loss keeps its own argument inside its domain.
    spans = {own.span for own in criterion.likelihoods.values() if own.loss.has_boundary} - {None}
    sets = [indicator(c, space) for c in piece if c.span not in spans or isinstance(c, Equality)]
    rest = penalties(criterion.rest, space)
    if rest is None or None in sets:
        return None
    terms = [*(replace(term, size=space.size) for term in criterion.terms), *rest[0], *filter(None, sets)]
    return ProximalProgram(tuple(term for term in terms if term.blocks), rest[1], criterion.floor)


def singular_direction(program: ProximalProgram) -> Array | None:
    """A direction in which a precision can grow where the data do not vary, and which no other term notices."""
    for term in program.terms:
        loss = term.function
        if not isinstance(loss, LogDeterminant) or not loss.null.size:
            continue
        squares = term.squared_columns(np.ones(term.offset.size))
        for wanted in (np.diag(np.diag(loss.S) == 0) * 1.0, np.outer(loss.null[:, 0], loss.null[:, 0])):
            direction = term.adjoint(wanted.ravel()) / np.where(squares > 0, squares, 1.0)
            is_reached = wanted.any() and np.allclose(term.apply(direction), wanted.ravel(), 0, 1e-12)
            is_noticed = any(other.apply(direction).any() for other in program.terms if other is not term)
            if is_reached and not is_noticed and program.linear @ direction <= 0:
                return direction
    return None
