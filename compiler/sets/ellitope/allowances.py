"""Constraints that meet the signals only through squares. With t for those squares, they describe an ellitope's T."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.ellitope.budgets import ConicBudget
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.sets.ellitope.norms import SPECTRAL, as_power
from infsup.compiler.sets.support import Image
from infsup.model.affine import Affine, Variable, concatenate, variables_in
from infsup.model.formulas import Inequality, Piece
from infsup.model.operators import Array


@dataclass(frozen=True, eq=False)
class Allowance:
    """The set T, as the values of `image`. Its entries are near 1 where they are largest."""

    groups: Array
    image: Image

    def budget(self) -> ConicBudget:
        """Its variables are t and the set's own v; its first rows tie them, and the others are the set's."""
        program = ProgramBuilder()
        t, v = program.variable(self.groups.size), program.variable(self.image.view.system.size)
        program.zero(self.image.matrix @ v + self.image.origin - t)
        system = self.image.view.system
        program.in_cones(system.b - system.G @ v, *system.product.cones)
        return ConicBudget.of(self.groups, program)


def separate(piece: Piece, signals: Sequence[Variable]) -> tuple[Piece, Piece]:
    """The constraints that reach the signals directly, and those that describe T."""
    tied = set(signals)
    if all(variable.atom or variable in tied for variable in variables_in(c.expression for c in piece)):
        return piece, ()
    outside = [{variable for variable in _outer(c.expression) if not variable.atom} for c in piece]
    squares = {variable for c in piece for variable in _outer(c.expression) if variable.atom}
    links = outside + [_plain(square) for square in squares]
    while reached := [link for link in links if link & tied and not link <= tied]:
        tied.update(*reached)
    # T may be described by squares of its own, as in `sum_squares(t) <= 1`.
    own = set().union(*outside) - tied
    described = tuple(c for c in piece if not own.isdisjoint(variables_in([c.expression])))
    return tuple(c for c in piece if own.isdisjoint(variables_in([c.expression]))), described


def squares_under(described: Piece) -> list[Variable]:
    """The squares that T bounds: those of variables which its constraints use in no other way."""
    outer = dict.fromkeys(variable for c in described for variable in _outer(c.expression))
    return [variable for variable in outer if variable.atom and not _plain(variable) & outer.keys()]


def allowed_values(described: Piece, squares: list[Variable]) -> tuple[Image, Array] | None:
    """The values of the squares over their extents, and those extents, which may be infinite. `None` if T is empty."""
    stand_ins = {square: Variable("t", square.size) for square in squares}
    t = concatenate([Affine.of(np.zeros(0)), *map(Affine.over, stand_ins.values())])
    piece = tuple(replace(c, expression=_replaced(c.expression, stand_ins)) for c in described)
    view = conic_set((*piece, Inequality(-t)), [t])
    if view is None:
        return None
    image = Image.of(view, t)
    extents = np.abs(image.origin) + abs(image.matrix).sum(axis=1)
    if not view.system.is_bounded:
        extents *= [image.certify(row / extents).value for row in np.eye(t.rows)]
        extents[extents <= 0] = 1.0
    return Image(view, sp.csr_array(sp.diags_array(1 / extents) @ image.matrix), image.origin / extents), extents


def _outer(expression: Affine) -> Iterator[Variable]:
    """Plain variables and squares, found through all other atoms."""
    for variable in expression.terms:
        power = as_power(variable.atom) if variable.atom else None
        if not variable.atom or (power and power.exponent == 2 and power.p in (2, SPECTRAL) and not power.height):
            yield variable
        else:
            yield from _outer(variable.atom.argument)


def _plain(square: Variable) -> set[Variable]:
    return {variable for variable in variables_in([Affine.over(square)]) if not variable.atom}


def _replaced(expression: Affine, stand_ins: dict[Variable, Variable]) -> Affine:
    terms = {}
    for variable, operator in expression.terms.items():
        if variable.atom and variable not in stand_ins:
            atom = replace(variable.atom, argument=_replaced(variable.atom.argument, stand_ins))
            variable = replace(variable, atom=atom)
        terms[stand_ins.get(variable, variable)] = operator
    return replace(expression, terms=terms)
