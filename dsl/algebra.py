"""NumPy's array operations, for expressions in the signals. Shapes have been checked by the caller."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.dsl.sizes import densified, entries_of, first_nonfinite, require_entries, require_room
from infsup.model.affine import Affine, concatenate
from infsup.model.atoms import Atom
from infsup.model.errors import ModelError
from infsup.model.limits import NESTING
from infsup.model.operators import Array, Explicit, Kronecker, Matrix, Operator, Shape, between_identities

_ROUNDING = 1e-14
_INSPECTED = 20_000_000  # entries; a larger complex expression is taken to be truly complex
_SMALL_KRONECKER = 100_000  # entries; a larger product of a dense matrix with identities stays unformed


class Slices(Sequence[Any]):
    """An array or expression as the sequence of its slices along the first axis."""

    def __init__(self, whole: Any) -> None:
        self._whole = whole

    def __len__(self) -> int:
        return int(self._whole.shape[0])

    def __getitem__(self, place: Any) -> Any:
        whole, place = self._whole, range(len(self))[place]
        if isinstance(whole, Affine):
            step = math.prod(whole.shape[1:])
            return whole.take(np.arange(place * step, (place + 1) * step).reshape(whole.shape[1:]))
        return whole[[place]].toarray()[0] if sp.issparse(whole) else whole[place]


def lifted(value: Any) -> Affine:
    if isinstance(value, Affine):
        return value
    if fault := first_nonfinite(value):
        raise ModelError(f"a constant here has {fault}", None, "only finite numbers can be combined with signals")
    return Affine.of(densified(value))


def lowered(expression: Affine) -> Any:
    """The expression, or its value if it has no variables."""
    return expression if expression.terms else expression.at({})[()]


def applied(atom: Atom, shape: Shape = ()) -> Affine:
    """An atom's value, as an expression."""
    if not atom.argument.terms:
        return Affine.of(atom.at({}).reshape(shape))
    if atom.depth > NESTING:
        raise ModelError(f"convex functions are nested more than {NESTING} deep here")
    if fault := first_nonfinite(atom.argument):
        raise ModelError(f"this expression has {fault}")
    return atom.expression(shape)


def positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def rearranged(expression: Affine, places: Array) -> Affine:
    """`take`, which costs nothing where no entry moves."""
    if places.size == expression.size and (places.ravel() == np.arange(places.size)).all():
        return expression.reshaped(places.shape)
    return expression.take(places)


def broadcast(expression: Affine, shape: Shape) -> Affine:
    if expression.size == math.prod(shape):
        return expression if expression.shape == shape else expression.reshaped(shape)
    return expression.take(np.broadcast_to(positions(expression.shape), shape))


def transposed(expression: Affine) -> Affine:
    return rearranged(expression, positions(expression.shape).T)


def in_rows(expression: Affine, axis: int | None) -> tuple[Affine, Shape]:
    """A matrix with one row for each result of a reduction along the axis, and the shape of those results."""
    if axis is None:
        return expression.reshaped((1, expression.size)), ()
    shape = expression.shape[:axis] + expression.shape[axis + 1 :]
    places = np.moveaxis(positions(expression.shape), axis, -1).reshape(math.prod(shape), expression.shape[axis])
    return rearranged(expression, places), shape


def real_part(expression: Affine) -> Affine:
    return expression.flat().take(positions(expression.shape)) if expression.is_complex else expression


def imaginary_part(expression: Affine) -> Affine:
    return expression.as_complex().flat().take(positions(expression.shape) + expression.size)


def realised(expression: Affine) -> Affine:
    """The real part if the imaginary part is only ever rounding, as in `trace(P @ rho)`; else the expression."""
    if not expression.is_complex or not expression.size:
        return expression
    if any(math.prod(operator.shape) > _INSPECTED for operator in expression.terms.values()):
        return expression
    probe = expression.at({variable: np.cos(np.arange(variable.size)) for variable in expression.terms})
    if np.abs(probe.imag).max() > 1e-6 * np.abs(probe.real).max() > 0:  # spares most the forming of matrices
        return expression
    for block in (expression.constant[:, None], *(operator.matrix() for operator in expression.terms.values())):
        real, imaginary = np.split(densified(abs(block).max(axis=1)).ravel(), 2)
        if not (imaginary <= _ROUNDING * real).all():
            return expression
    return real_part(expression)


def conjugate(expression: Affine) -> Affine:
    if not expression.is_complex:
        return expression
    flipped = expression.flat().scaled(np.repeat([1.0, -1.0], expression.size))
    return Affine(expression.shape, flipped.terms, flipped.constant, True)


def from_parts(real: Affine, imaginary: Affine) -> Affine:
    both = concatenate([real, imaginary])
    return Affine(real.shape, both.terms, both.constant, True)


def as_real_matrix(matrix: Affine) -> Affine:
    """A complex matrix as [re, -im; im, re], which has each of its singular values twice."""
    if not matrix.is_complex:
        return matrix
    real, imaginary = real_part(matrix), imaginary_part(matrix)
    return _join_expressions([_join_expressions(row, 1) for row in ([real, -imaginary], [imaginary, real])], 0)


def filtered(expression: Affine, operator: Operator, shape: Shape) -> Affine:
    """A real operator on the entries, whether they are real or complex."""
    if not expression.is_complex:
        return expression.mapped(operator, shape)
    return from_parts(real_part(expression).mapped(operator, shape), imaginary_part(expression).mapped(operator, shape))


def along(expression: Affine, matrix: Matrix, axis: int) -> Affine:
    """The matrix times every vector that runs along the axis."""
    head, tail = expression.shape[:axis], expression.shape[axis + 1 :]
    shape, before, after = (*head, matrix.shape[0], *tail), math.prod(head), math.prod(tail)
    require_room(shape)
    if before == after == 1:
        return expression.times(matrix, shape)
    if sp.issparse(matrix) or before * matrix.size * after <= _SMALL_KRONECKER:
        require_entries(before * matrix.size * after)
        return expression.times(between_identities(before, matrix, after), shape)
    if np.iscomplexobj(matrix):
        return along(expression, matrix.real, axis) + along(expression, matrix.imag, axis).scaled(1j)
    copies = 2 if expression.is_complex else 1
    return expression.mapped(Kronecker(copies * before, matrix, after), shape, expression.is_complex)


def summed(expression: Affine, axis: int | None) -> Affine:
    if axis is None:
        expression, axis = expression.reshaped((expression.size,)), 0
    shape = expression.shape
    ones = np.ones((1, shape[axis]))
    return along(expression, sp.csr_array(ones) if len(shape) > 1 else ones, axis).reshaped(
        shape[:axis] + shape[axis + 1 :]
    )


def scattered(expression: Affine, places: Array, shape: Shape) -> Affine:
    """An array of zeros to which each entry is added at its flat place."""
    require_room(shape)
    entries = np.ones(expression.size), (places.ravel(), np.arange(expression.size))
    return filtered(expression, Explicit(sp.csr_array(entries, shape=(math.prod(shape), expression.size))), shape)


def join(parts: Sequence[Any], axis: int) -> Any:
    """`concatenate`, for any mix of dense and sparse constants and expressions."""
    if any(isinstance(part, Affine) for part in parts):
        return _join_expressions([lifted(part) for part in parts], axis)
    require_entries(sum(part.size for part in parts))
    if any(map(sp.issparse, parts)):
        return (sp.hstack if axis else sp.vstack)([sp.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis)


def _join_expressions(parts: list[Affine], axis: int) -> Affine:
    require_entries(sum(map(entries_of, parts)))
    if any(part.is_complex for part in parts):
        real, imaginary = ([half(part) for part in parts] for half in (real_part, imaginary_part))
        return from_parts(_join_expressions(real, axis), _join_expressions(imaginary, axis))
    first, whole = parts[0].shape, concatenate(parts)
    if axis == 0:
        return whole.reshaped((sum(part.shape[0] for part in parts), *first[1:]))
    starts = np.cumsum([0, *(part.size for part in parts)])
    places = [start + positions(part.shape) for start, part in zip(starts, parts, strict=False)]
    return rearranged(whole, np.concatenate(places, axis))


def stack(parts: Sequence[Any], axis: int = 0) -> Any:
    first = parts[0].shape
    require_room((len(parts), *first))
    shape = (*first[:axis], 1, *first[axis:])
    return join([p.reshaped(shape) if isinstance(p, Affine) else densified(p).reshape(shape) for p in parts], axis)
