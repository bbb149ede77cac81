"""Convex and concave functions, and the words that gather constraints."""

import math

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, constraints, curvature, definite
from infsup.dsl.arithmetic import common_shape, magnitude
from infsup.dsl.library.builtin import builtin
from infsup.dsl.library.linear import reduced_axis
from infsup.dsl.messages import sized
from infsup.dsl.sizes import densified, require_room
from infsup.dsl.values import DENSE, Numeric, Term, Value
from infsup.model.affine import Affine, concatenate
from infsup.model.atoms import Maximum, Norm, NuclearNorm, SpectralNorm, SumSquares, Transport
from infsup.model.formulas import Formula
from infsup.model.operators import Shape


def _real_rows(value: Affine, axis: int | None) -> tuple[Affine, Shape]:
    """The rows to reduce, with the real and imaginary parts of complex ones side by side."""
    rows, shape = algebra.in_rows(value, axis)
    if rows.is_complex:
        places = algebra.positions(rows.shape)
        rows = algebra.rearranged(rows.flat(), np.concatenate([places, places + rows.size], axis=1))
    return rows, shape


def modulus(value: Affine) -> Affine:
    return algebra.applied(Norm(_real_rows(value.reshaped((value.size, 1)), 1)[0]), value.shape)


def norm_of(value: Affine, p: float, axis: int | None = None) -> Affine:
    rows, shape = _real_rows(modulus(value) if value.is_complex and p != 2 else value, axis)
    return algebra.applied(Norm(rows, p), shape) if rows.size else Affine.of(np.zeros(shape))


def squares_of(value: Affine, axis: int | None = None) -> Affine:
    rows, shape = _real_rows(value, axis)
    return algebra.applied(SumSquares(rows), shape) if rows.size else Affine.of(np.zeros(shape))


def exponent(p: Term | None) -> float:
    if p and isinstance(p.value, str):
        raise p.unlike("a number", "`norm(M)` is the Frobenius norm; see also `spectral_norm` and `nuclear_norm`")
    if p and p.scalar() < 1:
        raise p.unlike("an exponent of at least 1", "below 1, the ball is not convex")
    return p.scalar() if p else 2.0


@builtin("abs(e)", "The absolute value or modulus of each entry.")
def abs_(e: Term) -> Numeric:
    value = e.numeric()
    return modulus(magnitude(e, value)) if isinstance(value, Affine) else abs(value)


@builtin("norm(e, p = 2, axis = None)", "The p-norm of all entries, or along an axis; `p` is at least 1, or `inf`.")
def norm(e: Term, p: Term | None = None, *, axis: Term | None = None) -> Numeric:
    value, power = e.expression(), exponent(p)
    along = axis.axis(value.shape) if axis and axis.value is not None else None
    if p and power == 2 and along is None and len(value.shape) == 2 and min(value.shape) > 1:
        raise e.error(
            "is a matrix, and its 2-norm means different things in different languages",
            "write `norm(M)` for the root of the sum of squares, or `spectral_norm(M)` for the largest singular value",
        )
    return algebra.lowered(norm_of(magnitude(e, value), power, along))


@builtin("sum_squares(e, axis = None)", "The sum of the squared sizes of all entries, or along an axis.")
def sum_squares(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.expression()
    along = axis.axis(value.shape) if axis and axis.value is not None else None
    return algebra.lowered(squares_of(magnitude(e, value), along))


@builtin("quad_form(e, S)", "`e' S e`, for a vector `e` and a positive semidefinite `S`.")
def quad_form(e: Term, S: Term) -> Numeric:
    vector = e.affine()
    if len(vector.shape) > 1:
        raise e.unlike("a vector")
    return algebra.lowered(squares_of(vector.times(definite.factor(S, definite.square(S, vector.size)))))


def _matrix(term: Term) -> Affine:
    if len((value := term.affine()).shape) != 2 or not value.size:
        raise term.unlike("a matrix")
    return value


@builtin("spectral_norm(M)", "The largest singular value.")
def spectral_norm(M: Term) -> Numeric:
    return algebra.lowered(algebra.applied(SpectralNorm(algebra.as_real_matrix(_matrix(M)))))


@builtin("nuclear_norm(M)", "The sum of the singular values.")
def nuclear_norm(M: Term) -> Numeric:
    value = _matrix(M)
    return algebra.lowered(
        algebra.applied(NuclearNorm(algebra.as_real_matrix(value).scaled(0.5) if value.is_complex else value))
    )


def _extreme(term: Term, value: Numeric, axis: int | None, sign: float) -> Numeric:
    """The largest entry, or with `sign` -1 the smallest, as `min(e) = -max(-e)`."""
    if not (math.prod(value.shape) if axis is None else value.shape[axis]):
        raise term.error("has no entries to choose from")
    if not isinstance(value, Affine):
        if value.dtype.kind == "c":
            raise term.unlike("a real value")
        found = value.max(axis=axis) if sign > 0 else value.min(axis=axis)
        return densified(found) if sp.issparse(found) else found
    rising = term.holding(value).real_expression() if sign > 0 else -term.holding(value).real_expression()
    if not curvature.is_convex(rising):
        rule = "a maximum takes what is convex, and a minimum what is concave"
        raise term.error(f"is {curvature.name(value)}, so the result would be neither convex nor concave", rule)
    rows, shape = algebra.in_rows(rising, axis)
    largest = algebra.applied(Maximum(rows), shape)
    return largest if sign > 0 else -largest


def _pairwise(a: Term, b: Term, sign: float) -> Numeric:
    first, second = a.numeric(), b.numeric()
    shape = common_shape(a, first, b, second)
    require_room(shape)
    sides = [
        algebra.broadcast(v, shape) if isinstance(v, Affine) else np.broadcast_to(densified(v), shape)
        for v in (first, second)
    ]
    is_first_fit = not isinstance(first, Affine) or (curvature.is_convex if sign > 0 else curvature.is_concave)(first)
    culprit = b if is_first_fit and isinstance(second, Affine) else a
    return _extreme(culprit, algebra.stack(sides, len(shape)), len(shape), sign)


@builtin("max(e, axis = None)", "The largest entry, overall or along an axis.")
def max_(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.numeric()
    return _extreme(e, value, reduced_axis(e, value.shape, axis), 1)


@builtin("min(e, axis = None)", "The smallest entry, overall or along an axis.")
def min_(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.numeric()
    return _extreme(e, value, reduced_axis(e, value.shape, axis), -1)


@builtin("maximum(a, b)", "The larger of the two, entry by entry.")
def maximum(a: Term, b: Term) -> Numeric:
    return _pairwise(a, b, 1)


@builtin("minimum(a, b)", "The smaller of the two, entry by entry.")
def minimum(a: Term, b: Term) -> Numeric:
    return _pairwise(a, b, -1)


@builtin("pos(e)", "Each entry, or zero where it is negative.")
def pos(e: Term) -> Numeric:
    return _pairwise(e, e.holding(np.float64(0)), 1)


@builtin("wasserstein(p, q, cost)", "The least cost of moving the masses `p` to `q`; `cost` has a row for each of `p`.")
def wasserstein(p: Term, q: Term, cost: Term) -> Numeric:
    sides = [term.holding(term.affine()).real_expression() for term in (p, q)]
    prices, shape = densified(cost.real()), (sides[0].size, sides[1].size)
    if prices.shape != shape or not prices.size:
        raise cost.unlike(
            f"a {sized(shape)} matrix", f"it has a row for each entry of {p.label}, and a column for each of {q.label}"
        )
    return algebra.lowered(algebra.applied(Transport(concatenate(sides), prices)))


def _gathered(items: Term, is_all: bool) -> Value:
    is_single = isinstance(items.value, np.ndarray | np.generic | Formula)
    if isinstance(items.value, Formula) and not is_all:
        remedy = "name the alternatives, as in `any(x[k] >= 1 for k in range(n))`"
        raise items.error("is one constraint on all its entries, so `any` has nothing to choose from", remedy)
    parts = [items] if is_single else [items.holding(item) for item in items.items()]
    if is_single and isinstance(items.value, DENSE):
        return items.mask().all() if is_all else items.mask().any()
    if all(isinstance(part.value, DENSE) for part in parts):
        return np.bool_((all if is_all else any)(part.mask().all() for part in parts))
    return (constraints.all_of if is_all else constraints.any_of)([part.formula() for part in parts])


@builtin("all(F for k in ...)", "Every one of the constraints holds; or a mask is true everywhere.")
def all_(items: Term) -> Value:
    return _gathered(items, is_all=True)


@builtin(
    "any(F for k in ...)", "At least one of the constraints holds, which makes a union; or a mask is true somewhere."
)
def any_(items: Term) -> Value:
    return _gathered(items, is_all=False)
