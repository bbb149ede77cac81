"""Sets from sets: `&`, `|`, sums, shifts, multiples, images and the set builder.

An auxiliary variable is used only where no predicate will do, since the compiler recognises structure in predicates.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, arithmetic, constraints
from infsup.dsl.constraints import all_of, any_of, equal
from infsup.dsl.messages import sized
from infsup.dsl.sizes import settled
from infsup.dsl.values import SetValue, Term, mismatch
from infsup.model.affine import Affine, Variable
from infsup.model.errors import Span
from infsup.model.formulas import AllOf, Formula
from infsup.model.operators import Array, Explicit, Shape


def fresh(space: SetValue, name: str = "auxiliary", role: Literal["auxiliary", "signal"] = "auxiliary") -> Affine:
    """Any element of the set's whole space, as an isometry of a new variable."""
    if not space.is_self_adjoint:
        size = math.prod(space.shape) * (2 if space.is_complex else 1)
        return Affine.over(Variable(name, size, role=role), space.shape, space.is_complex)
    basis = _self_adjoint_basis(space.shape[0], space.is_complex)
    return Affine.over(Variable(name, basis.shape[1], role=role)).mapped(Explicit(basis), space.shape, space.is_complex)


def _self_adjoint_basis(side: int, is_complex: bool) -> sp.csr_array:
    """Orthonormal columns: one for each entry of the upper triangle, then the imaginary parts above the diagonal."""

    def columns(offset: int, mirror: float) -> sp.csr_array:
        i, j = np.triu_indices(side, offset)
        weights = np.where(i == j, 0.5, math.sqrt(0.5))  # a diagonal entry is its own mirror, and is added twice
        places = np.concatenate([i * side + j, j * side + i]), np.tile(np.arange(i.size), 2)
        return sp.csr_array((np.concatenate([weights, mirror * weights]), places), shape=(side**2, i.size))

    return sp.block_diag([columns(0, 1), columns(1, -1)], format="csr") if is_complex else columns(0, 1)


def member(element: Affine, space: SetValue, span: Span) -> Formula:
    """`element in space`, for an affine element with as many entries as the set's."""
    element = settled(element.reshaped(space.shape))
    if element.is_complex and not space.is_complex:
        is_real = equal(algebra.imaginary_part(element), Affine.of(np.zeros(space.shape)), span)
        return all_of([is_real, space.holds(algebra.real_part(element), span)])
    return space.holds(element.as_complex() if space.is_complex else element, span)


def fits(shape: Shape, wanted: Shape) -> bool:
    return shape == wanted or math.prod(shape) == math.prod(wanted) == 1


def at_shape(space: SetValue, shape: Shape) -> SetValue:
    """The set, broadcast to the shape if it is a box that can be."""
    return space.stretched(shape) if space.stretched and broadcasts(space.shape, shape) else space


def membership(left: Term, right: Term, span: Span) -> Formula:
    """`EXPR in SET`."""
    element = left.affine()
    space = at_shape(right.set(), element.shape)
    if fits(element.shape, space.shape):
        return member(element, space, span)
    notes = [] if space.shape else ["for every entry, write `all(x[k] in X for k in range(n))`"]
    message = f"{left.label} is {sized(element.shape)}, but each element of {right.label} is {sized(space.shape)}"
    raise mismatch(left, right, message, *notes)


def derived(
    sources: Sequence[SetValue],
    shape: Shape,
    holds: Callable[[Affine, Span], Formula],
    is_complex: bool,
    is_self_adjoint: bool = False,
) -> SetValue:
    depth, parts = 1 + max(source.depth for source in sources), sum(source.parts for source in sources)
    return SetValue(shape, holds, is_complex, is_self_adjoint, depth, parts)


def combine(operator: str, terms: Sequence[Term]) -> SetValue:
    """A run of `&` or of `|`."""
    sets = _alike(terms)
    join, field, structure = (all_of, all, any) if operator == "&" else (any_of, any, all)
    return derived(
        sets,
        max((one.shape for one in sets), key=len),
        lambda element, span: join([member(element, one, span) for one in sets]),
        field(one.is_complex for one in sets),
        structure(one.is_self_adjoint for one in sets),
    )


def calculate(operator: str, left: Term, right: Term) -> SetValue:
    """`+ - * / @` with a set on at least one side."""
    is_left, is_right = isinstance(left.value, SetValue), isinstance(right.value, SetValue)
    space, other = (left, right) if is_left else (right, left)
    if operator == "-":
        negative = scaled(right.value, -1.0) if is_right else algebra.lowered(-right.affine())
        return calculate("+", left, right.holding(negative))
    if operator == "+":
        return _sum(left, right) if is_left and is_right else _shifted(space, other)
    if is_left and is_right:
        raise mismatch(left, right, f"two sets cannot be joined by `{operator}`", "for pairs, write `product(X, Y)`")
    if operator == "^" or (operator == "/" and is_right):
        raise space.unlike("a number or an array")
    factors = other.finite()
    if operator != "@" and not sp.issparse(factors) and broadcasts(factors.shape, space.value.shape) and factors.all():
        return scaled(space.value, factors if operator == "*" else 1 / factors)

    def transform(element: Affine) -> Affine:
        sides = (left.holding(element), right) if is_left else (left, right.holding(element))
        image: Affine = arithmetic.calculate(operator, *sides)
        return image

    return image_of(space.value, transform)


def scaled(space: SetValue, factors: Array | float) -> SetValue:
    """The set times nonzero numbers."""
    inverse = 1 / np.broadcast_to(factors, space.shape)
    is_complex = bool(np.iscomplexobj(inverse))
    return derived(
        [space],
        space.shape,
        lambda element, span: member(element.scaled(inverse), space, span),
        space.is_complex or is_complex,
        space.is_self_adjoint and not is_complex and np.size(factors) == 1,
    )


def image_of(space: SetValue, transform: Callable[[Affine], Affine]) -> SetValue:
    sample = transform(fresh(space))

    def holds(element: Affine, span: Span) -> Formula:
        source = fresh(space)
        return all_of([equal(element, transform(source), span), space.holds(source, span)])

    return derived([space], sample.shape, holds, sample.is_complex)


def built(space: SetValue, element: Variable, condition: Formula) -> SetValue:
    """`{u in space: condition}`, where `element` holds the coordinates of `u`."""

    def holds(value: Affine, span: Span) -> Formula:
        return all_of([space.holds(value, span), constraints.instantiated(condition, element, value)])

    depth = max(space.depth, constraints.depth(condition)) + 1
    parts = space.parts + sum(1 for _ in constraints.leaves(condition))
    return replace(space, holds=holds, depth=depth, parts=parts, stretched=None)


def whole(shape: Shape, is_complex: bool = False) -> SetValue:
    return SetValue(shape, lambda element, span: AllOf(), is_complex)


def require_fixed(term: Term, formula: Formula, own: Affine, role: str) -> None:
    """Refuse a set whose formula uses anything but its own element and auxiliary variables."""
    for variable in constraints.variables(formula):
        if variable.role not in ("auxiliary", "atom") and variable not in own.terms:
            raise term.error(f"depends on `{variable.name}`, but {role} must be a fixed set")


def _sum(left: Term, right: Term) -> SetValue:
    first, second = _alike([left, right])

    def holds(element: Affine, span: Span) -> Formula:
        one, other = fresh(first), fresh(second)
        return all_of([equal(element, one + other, span), first.holds(one, span), second.holds(other, span)])

    is_complex, is_self_adjoint = (
        first.is_complex or second.is_complex,
        first.is_self_adjoint and second.is_self_adjoint,
    )
    return derived([first, second], first.shape, holds, is_complex, is_self_adjoint)


def _shifted(term: Term, by: Term) -> SetValue:
    shift = by.affine()
    space = at_shape(term.set(), shift.shape)
    if not broadcasts(shift.shape, space.shape):
        message = f"{by.label} is {sized(shift.shape)}, but each element of {term.label} is {sized(space.shape)}"
        raise mismatch(term, by, message)
    offset = algebra.broadcast(shift, space.shape)
    return derived(
        [space],
        space.shape,
        lambda element, span: member(element - offset, space, span),
        space.is_complex or offset.is_complex,
        space.is_self_adjoint and not constraints.asymmetry(offset).size,
    )


def broadcasts(shape: Shape, wanted: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    return len(shape) <= len(wanted) and all(length in (1, full) for length, full in pairs)


def _alike(terms: Sequence[Term]) -> list[SetValue]:
    """The sets, which must have one shape once boxes are broadcast."""
    largest = max(terms, key=lambda term: (math.prod(term.set().shape), len(term.set().shape)))
    shape = largest.set().shape
    sets = [at_shape(term.set(), shape) for term in terms]
    for term, one in zip(terms, sets, strict=True):
        if not fits(one.shape, shape):
            message = (
                f"each element of {term.label} is {sized(one.shape)}, but each of {largest.label} is {sized(shape)}"
            )
            raise mismatch(term, largest, message)
    return sets
