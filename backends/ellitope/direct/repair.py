"""Multipliers that satisfy D'D <= S(lambda) for a given H.

They grow in proportion to themselves, which costs least, plus a little of an interior point, which reaches the
directions where S(lambda) is nearly singular.
"""

from infsup.backends.conic import Array
from infsup.backends.ellitope.budgets import Budget, support
from infsup.backends.ellitope.design import Piece
from infsup.backends.ellitope.direct.dense import largest_ratio
from infsup.backends.ellitope.forms import Multipliers


def repaired(piece: Piece, H: Array, multipliers: Multipliers, interior: Multipliers) -> Multipliers:
    D, direction = piece.B - H.T @ piece.A, repair_direction(piece.forms.budgets, multipliers, interior)
    excess = largest_ratio(D.T @ D - piece.forms.combine(multipliers), piece.forms.combine(direction))
    return plus(multipliers, max(excess, 0.0), direction)


def repair_direction(budgets: tuple[Budget, ...], multipliers: Multipliers, interior: Multipliers) -> Multipliers:
    own, other = (support(budgets, point.scalars, point.cones) for point in (multipliers, interior))
    return plus(multipliers, 0.05 * own / other, interior)


def plus(first: Multipliers, factor: float, second: Multipliers) -> Multipliers:
    return Multipliers(
        first.scalars + factor * second.scalars,
        tuple(a + factor * b for a, b in zip(first.matrices, second.matrices, strict=True)),
        tuple(a + factor * b for a, b in zip(first.cones, second.cones, strict=True)),
    )
