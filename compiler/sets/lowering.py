"""Constraints as cones, in the user's own units. Each atom becomes its epigraph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import Linear, diagonal, symmetric_blocks
from infsup.backends.powers import p_norm
from infsup.compiler.memory import matrix_of, require
from infsup.model.affine import Affine, Space
from infsup.model.atoms import Atom, Maximum, Norm, NuclearNorm, SpectralNorm, SumSquares, Transport
from infsup.model.errors import ModelError
from infsup.model.formulas import Constraint, Equality, Hull, Inequality, Semidefinite

_BYTES_AN_UNKNOWN = 500  # to write a simple set down and scale it


class Parabolas(NamedTuple):
    """Second-order rows (t, x) that stand for |x|^2 <= t. They become true cones once x has a unit."""

    rows: slice
    copies: int


class Lowering:
    """The variables of `space` come first in the program. `hull` writes a hull's points, which needs solves."""

    def __init__(self, space: Space, hull: Callable[[ProgramBuilder, Hull], Linear]) -> None:
        require(_BYTES_AN_UNKNOWN * space.size, f"a set in {space.size:,} unknowns")
        self.program = ProgramBuilder()
        self.space = space
        self.parabolas: list[Parabolas] = []
        self._hull = hull
        self._vector = self.program.variable(space.size)
        for variable, place in space.places.items():
            if variable.atom:
                self._at_most(variable.atom, self._vector[place])

    def linear(self, expression: Affine) -> Linear:
        return Linear.of(matrix_of(expression, self.space) @ self._vector + expression.constant)

    def add(self, constraint: Constraint) -> None:
        expression = constraint.expression
        match constraint:
            case Inequality() if isolated := isolate_atom(constraint):
                self._at_most(isolated[0], self.linear(isolated[1]))
            case Inequality():
                self.program.nonnegative(-self.linear(expression))
            case Equality():
                self.program.zero(self.linear(expression))
            case Semidefinite():
                matrix = self.linear(expression)
                if expression.is_complex:
                    real, imaginary = matrix[: expression.size], matrix[expression.size :]
                    matrix = symmetric_blocks(real, imaginary, real)
                self.program.semidefinite(matrix)
            case Hull():
                self.program.zero(self.linear(expression) - self._hull(self.program, constraint))
            case _:
                remedy = 'only a `test` with `detector = "quadratic"` takes it'
                raise ModelError("a norm that is bounded from below is not convex", constraint.span, remedy)

    def _at_most(self, atom: Atom, bounds: Linear) -> None:
        program, argument = self.program, self.linear(atom.argument)
        height, width = atom.argument.shape if len(atom.argument.shape) == 2 else (1, atom.argument.size)
        is_known = bounds.values.size == 0 and bool((bounds.constant >= 0).all())
        is_affine = not any(variable.atom for variable in atom.argument.terms)
        match atom:
            case Norm() | SumSquares() | SpectralNorm() | NuclearNorm() if is_known and is_affine:
                # A bound of zero leaves the cone no interior, and is simply an equality.
                is_zero = bounds.constant == 0
                if is_zero.any():
                    entries = np.arange(argument.size).reshape(atom.size, -1)
                    program.zero(argument[entries[is_zero]])
                    argument, bounds = argument[entries[~is_zero]], bounds[~is_zero]
        if not bounds.size:
            return
        match atom:
            case Norm(p=p):
                p_norm(program, bounds, argument, p)
            case SumSquares() if is_known:
                p_norm(program, Linear.of(np.sqrt(bounds.constant)), argument, 2)
            case SumSquares():
                self.parabolas.append(Parabolas(program.second_order(bounds, argument), bounds.size))
            case Maximum():
                program.nonnegative(bounds[np.repeat(np.arange(height), width)] - argument)
            case SpectralNorm():
                program.semidefinite(symmetric_blocks(diagonal(bounds, width), argument, diagonal(bounds, height)))
            case NuclearNorm():
                right, left = program.symmetric(width), program.symmetric(height)
                program.semidefinite(symmetric_blocks(right, argument, left))
                program.nonnegative(2 * bounds - right[:: width + 1].sum() - left[:: height + 1].sum())
            case Transport(cost=cost):
                plan = program.variable(cost.size, nonnegative=True)
                program.zero(atom.marginals() @ plan - argument)
                program.nonnegative(bounds - cost.ravel() @ plan)


def isolate_atom(constraint: Constraint) -> tuple[Atom, Affine] | None:
    """An inequality as `atom <= affine`, entry by entry, where it has that form. It then needs no epigraph."""
    expression = constraint.expression
    atoms = [variable for variable in expression.terms if variable.atom]
    if not isinstance(constraint, Inequality) or len(atoms) != 1 or atoms[0].size != expression.rows:
        return None
    (variable,) = atoms
    coefficients = sp.csr_array(expression.terms[variable].matrix())
    weights = coefficients.diagonal()
    if coefficients.count_nonzero() != weights.size or (weights <= 0).any():
        return None
    others = {other: operator for other, operator in expression.terms.items() if other is not variable}
    assert variable.atom
    return variable.atom, Affine((expression.rows,), others, expression.constant).scaled(-1 / weights)
