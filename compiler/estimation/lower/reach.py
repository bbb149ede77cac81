"""How far a convex piece reaches from a base point along every axis at once, by the triangle inequality."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.model.affine import Affine, Space, variables_in
from infsup.model.atoms import Maximum, Norm, NuclearNorm, SpectralNorm
from infsup.model.formulas import Equality, Inequality, Piece
from infsup.model.operators import Array

_FURTHEST = 1e100


class Reaches(NamedTuple):
    """`base + lengths[side, i] e_i` is in the piece, for a positive and a negative side; zero where none was found."""

    lengths: Array
    holds_base: bool


def reaches(piece: Piece, space: Space, base: Array) -> Reaches | None:
    """`None` unless the constraints are made of the signals, norms and maxima alone."""
    for variable in variables_in(constraint.expression for constraint in piece):
        is_lipschitz = isinstance(variable.atom, Norm | Maximum | SpectralNorm | NuclearNorm)
        if not is_lipschitz and variable not in space.places:
            return None
    if not all(isinstance(constraint, Inequality | Equality) for constraint in piece):
        return None
    point, shape = space.point(base), (2, space.size)
    low, high, holds_base = np.zeros(shape), np.full(shape, _FURTHEST), True
    for constraint in piece:
        linear, bent = _slopes(constraint.expression, space)
        for sign in (1, -1) if isinstance(constraint, Equality) else (1,):
            slack = -sign * constraint.expression.coordinates(point)
            holds_base &= bool((slack >= 0).all())
            for side, direction in enumerate((sign, -sign)):
                rise = sp.coo_array(direction * linear + bent)
                ratios, is_rising = slack[rise.row] / np.where(rise.data == 0, 1.0, rise.data), rise.data > 0
                np.minimum.at(high[side], rise.col[is_rising], ratios[is_rising])
                mends = (rise.data < 0) & (slack[rise.row] < 0)
                np.maximum.at(low[side], rise.col[mends], ratios[mends])
                high[side, np.bincount(rise.col[mends], minlength=space.size) < (slack < 0).sum()] = 0.0
    return Reaches(np.where(high >= low, high, 0.0) * np.array([[1.0], [-1.0]]), holds_base)


def _slopes(expression: Affine, space: Space) -> tuple[sp.csr_array, sp.csr_array]:
    """A move t e_i changes the expression by `linear[:, i] t`, give or take `bent[:, i] |t|`."""
    plain = {variable: operator for variable, operator in expression.terms.items() if not variable.atom}
    linear = sp.csr_array(space.matrix(Affine(expression.shape, plain, expression.constant)))
    bent = sp.csr_array(linear.shape)
    for variable, operator in expression.terms.items():
        if atom := variable.atom:
            inner, inner_bent = _slopes(atom.argument, space)
            moved, width = abs(inner) + inner_bent, atom.argument.rows // atom.size
            p = min(atom.p, 2.0) if isinstance(atom, Norm) else 1.0
            rows = sp.kron(sp.eye_array(atom.size), np.ones((1, width)), "csr")
            bent = bent + abs(sp.csr_array(operator.matrix())) @ (rows @ moved.power(p)).power(1 / p)
    return linear, bent
