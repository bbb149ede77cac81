"""Arrays that are affine in some variables.

A variable may stand for the value of a convex atom. A convex expression is then simply affine in such variables,
with nonnegative coefficients on them, and every operation here serves it too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.model.operators import (
    Array,
    Explicit,
    Identity,
    Matrix,
    Operator,
    Shape,
    add,
    compose,
    diagonal,
    from_coordinates,
    real_coordinates,
    rows_of,
    rows_scaled,
    selection,
)

if TYPE_CHECKING:
    from infsup.model.atoms import Atom


@dataclass(frozen=True, eq=False)
class Variable:
    """A block of real coordinates: a signal, a draw, an auxiliary unknown of a set, or the value of `atom`."""

    name: str
    size: int
    atom: Atom | None = field(default=None, repr=False)
    role: Literal["signal", "draw", "recorded", "auxiliary", "element", "atom"] = "signal"


Point: TypeAlias = Mapping[Variable, Array]


@dataclass(frozen=True, eq=False)
class Affine:
    """In real coordinates, `constant + sum(operator.apply(variable))`. Nothing here broadcasts."""

    shape: Shape
    terms: Mapping[Variable, Operator]
    constant: Array
    is_complex: bool = False

    @staticmethod
    def of(values: Array | complex) -> Affine:
        is_complex = bool(np.iscomplexobj(values))
        return Affine(np.shape(values), {}, real_coordinates(np.asarray(values), is_complex), is_complex)

    @staticmethod
    def over(variable: Variable, shape: Shape | None = None, is_complex: bool = False) -> Affine:
        shape = (variable.size,) if shape is None else shape
        return Affine(shape, {variable: Identity(variable.size)}, np.zeros(variable.size), is_complex)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """The number of real coordinates."""
        return self.constant.size

    def coordinates(self, point: Point) -> Array:
        """The real coordinates at a point, which need not give the values of atoms."""
        total = self.constant
        for variable, operator in self.terms.items():
            known = point[variable] if variable.atom is None or variable in point else variable.atom.at(point)
            total = total + operator.apply(known)
        return total

    def at(self, point: Point) -> Array:
        return from_coordinates(self.coordinates(point), self.shape, self.is_complex)

    def mapped(self, operator: Operator, shape: Shape, is_complex: bool = False) -> Affine:
        """The result of an operator on the real coordinates."""
        terms = {variable: compose(operator, inner) for variable, inner in self.terms.items()}
        constant = operator.apply(self.constant) if self.constant.any() else np.zeros(operator.shape[0])
        return Affine(shape, terms, constant, is_complex)

    def times(self, matrix: Matrix, shape: Shape | None = None) -> Affine:
        """A real or complex matrix times the flattened entries."""
        shape = (matrix.shape[0],) if shape is None else shape
        if not self.is_complex and not np.iscomplexobj(matrix):
            return self.mapped(Explicit(matrix), shape)
        real, imaginary = matrix.real, matrix.imag
        parts = [[real, -imaginary], [imaginary, real]] if self.is_complex else [[real], [imaginary]]
        if not sp.issparse(matrix):
            return self.mapped(Explicit(np.block(parts)), shape, True)
        stacked = sp.block_array(parts, format="csr")
        stacked.eliminate_zeros()
        return self.mapped(Explicit(stacked), shape, True)

    def take(self, picked: Array) -> Affine:
        """The flattened entries that an index array picks, in its shape."""
        rows = np.concatenate([picked.ravel(), picked.ravel() + self.size]) if self.is_complex else picked.ravel()
        terms = {variable: rows_of(operator, rows) for variable, operator in self.terms.items()}
        return Affine(picked.shape, terms, self.constant[rows], self.is_complex)

    def scaled(self, factors: Array | complex) -> Affine:
        """Entry by entry times one number, or one number an entry."""
        entries = np.ravel(factors) * np.ones(self.size)
        if np.iscomplexobj(entries):
            return self.times(diagonal(entries), self.shape)
        entries = np.tile(entries, 2) if self.is_complex else entries
        terms = {variable: rows_scaled(operator, entries) for variable, operator in self.terms.items()}
        return Affine(self.shape, terms, entries * self.constant, self.is_complex)

    def reshaped(self, shape: Shape) -> Affine:
        return replace(self, shape=shape)

    def flat(self) -> Affine:
        """The real coordinates, as a real vector."""
        return Affine((self.rows,), self.terms, self.constant)

    def as_complex(self) -> Affine:
        if self.is_complex:
            return self
        return self.mapped(Explicit(selection(np.arange(self.size), 2 * self.size).T.tocsr()), self.shape, True)

    def __add__(self, other: Affine) -> Affine:
        return total([self, other])

    def __neg__(self) -> Affine:
        return self.scaled(-1.0)

    def __sub__(self, other: Affine) -> Affine:
        return self + (-other if other.terms else replace(other, constant=-other.constant))


def total(parts: Sequence[Affine]) -> Affine:
    """The sum of expressions of one size."""
    is_complex = any(part.is_complex for part in parts)
    parts = [part.as_complex() if is_complex else part for part in parts]
    operators: dict[Variable, list[Operator]] = {}
    for part in parts:
        for variable, operator in part.terms.items():
            operators.setdefault(variable, []).append(operator)
    terms = {variable: add(found) for variable, found in operators.items()}
    return Affine(parts[0].shape, terms, sum((part.constant for part in parts[1:]), parts[0].constant), is_complex)


def concatenate(parts: Sequence[Affine]) -> Affine:
    """The real coordinates of all the parts, one after another, as a real vector."""
    if len(parts) == 1:
        return parts[0].flat()
    starts = np.cumsum([0, *(part.rows for part in parts)])
    users: dict[Variable, list[int]] = {}
    for index, part in enumerate(parts):
        for variable in part.terms:
            users.setdefault(variable, []).append(index)

    def placed(indices: list[int], operator: Operator) -> Operator:
        rows = np.concatenate([np.arange(starts[index], starts[index + 1]) for index in indices])
        return (
            operator if rows.size == starts[-1] else compose(Explicit(selection(rows, starts[-1]).T.tocsr()), operator)
        )

    terms = {}
    for variable, indices in users.items():
        plain = [i for i in indices if isinstance(parts[i].terms[variable], Explicit | Identity)]
        pieces = [placed([i], parts[i].terms[variable]) for i in sorted(set(indices) - set(plain))]
        if plain:
            pieces.append(placed(plain, Explicit(_joined([parts[i].terms[variable].matrix() for i in plain], 0))))
        terms[variable] = add(pieces)
    return Affine((int(starts[-1]),), terms, np.concatenate([np.zeros(0), *(part.constant for part in parts)]))


def _joined(matrices: list[Matrix], axis: int) -> Matrix:
    """Stack matrices, densely where that stores no more."""
    if len(matrices) == 1:
        return matrices[0]
    if 2 * sum(matrix.size for matrix in matrices) > sum(math.prod(matrix.shape) for matrix in matrices):
        return np.concatenate([matrix.toarray() if sp.issparse(matrix) else matrix for matrix in matrices], axis)
    return (sp.hstack if axis else sp.vstack)([sp.csr_array(matrix) for matrix in matrices], format="csr")


def variables_in(expressions: Iterable[Affine]) -> list[Variable]:
    """Every variable that the expressions use, through atoms too; an atom comes after what it uses."""
    found: dict[Variable, None] = {}

    def visit(expression: Affine) -> None:
        for variable in expression.terms:
            if variable not in found:
                if variable.atom:
                    visit(variable.atom.argument)
                found[variable] = None

    for expression in expressions:
        visit(expression)
    return list(found)


def substitute(expression: Affine, replacements: dict[Variable, Affine]) -> Affine:
    """The expression with variables replaced, inside atoms too. An atom of known numbers becomes a number.

    The atoms that are rebuilt are added to `replacements`, so that expressions which shared one still do.
    """
    for variable in variables_in([expression]):
        atom = variable.atom
        if atom and variable not in replacements and any(inner in replacements for inner in atom.argument.terms):
            replacements[variable] = atom.applied_to(_replaced(atom.argument, replacements))
    return _replaced(expression, replacements)


def _replaced(expression: Affine, replacements: Mapping[Variable, Affine]) -> Affine:
    kept = {variable: operator for variable, operator in expression.terms.items() if variable not in replacements}
    parts = [
        replacements[variable].mapped(operator, expression.shape, expression.is_complex)
        for variable, operator in expression.terms.items()
        if variable in replacements
    ]
    return total([replace(expression, terms=kept), *parts]) if parts else expression


class Space:
    """Variables laid end to end in one real vector."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.places: dict[Variable, slice] = {}
        self.size = 0
        for variable in dict.fromkeys(variables):
            self.places[variable] = slice(self.size, self.size + variable.size)
            self.size += variable.size

    def expression(self, matrix: Matrix, constant: Array) -> Affine:
        terms = {variable: Explicit(matrix[:, place]) for variable, place in self.places.items()}
        return Affine(constant.shape, terms, constant)

    def point(self, vector: Array) -> Point:
        return {variable: vector[place] for variable, place in self.places.items()}

    def vector(self, point: Point) -> Array:
        return np.concatenate([np.zeros(0), *(point[variable] for variable in self.places)])

    def operator(self, expression: Affine) -> Operator:
        """The expression's linear part, on the whole vector."""
        terms = [
            operator
            if variable.size == self.size
            else compose(operator, Explicit(selection(np.arange(self.size)[self.places[variable]], self.size)))
            for variable, operator in expression.terms.items()
        ]
        return add(terms) if terms else Explicit(sp.csr_array((expression.rows, self.size)))

    def matrix(self, expression: Affine) -> Matrix:
        """The same as a dense or sparse matrix."""
        blocks, reached = [], 0
        for variable in sorted(expression.terms, key=lambda variable: self.places[variable].start):
            if gap := self.places[variable].start - reached:
                blocks.append(sp.csr_array((expression.rows, gap)))
            blocks.append(expression.terms[variable].matrix())
            reached = self.places[variable].stop
        if reached < self.size or not blocks:
            blocks.append(sp.csr_array((expression.rows, self.size - reached)))
        return _joined(blocks, 1)
