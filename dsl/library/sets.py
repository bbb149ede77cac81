"""The sets that have names."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, arithmetic, calculus, constraints, curvature, definite, logic
from infsup.dsl.calculus import derived, fresh, member
from infsup.dsl.constraints import all_of, at_most, equal
from infsup.dsl.library.builtin import builtin
from infsup.dsl.library.convex import exponent, norm_of, squares_of
from infsup.dsl.messages import counted, sized
from infsup.dsl.sizes import densified, require_entries
from infsup.dsl.values import SetValue, Term, shape_from
from infsup.model.affine import Affine
from infsup.model.atoms import SpectralNorm
from infsup.model.errors import Span
from infsup.model.formulas import Formula, Hull, Points, Semidefinite
from infsup.model.operators import Array, Matrix


@builtin("reals(n, ...)", "All real arrays of this shape; `reals()` is the real numbers.")
def reals(*shape: Term) -> SetValue:
    return calculus.whole(shape_from(shape, 1))


@builtin("complex(n, ...)", "All complex arrays of this shape.")
def complex_(*shape: Term) -> SetValue:
    return calculus.whole(shape_from(shape, 1), is_complex=True)


def _matrices(n: Term, is_complex: bool, is_positive: bool = False, has_unit_trace: bool = False) -> SetValue:
    side = n.whole(1)

    def holds(element: Affine, span: Span) -> Formula:
        is_self_adjoint, matrix = constraints.self_adjoint(element, span)
        parts = [is_self_adjoint, Semidefinite(matrix, span)] if is_positive else [is_self_adjoint]
        if has_unit_trace:
            entries = algebra.real_part(matrix.take(np.arange(side) * (side + 1)))
            parts.append(equal(algebra.summed(entries, None), Affine.of(1.0), span))
        return all_of(parts)

    return SetValue((side, side), holds, is_complex, is_self_adjoint=True)


@builtin("symmetric(n)", "The real symmetric matrices.")
def symmetric(n: Term) -> SetValue:
    return _matrices(n, is_complex=False)


@builtin("hermitian(n)", "The complex Hermitian matrices.")
def hermitian(n: Term) -> SetValue:
    return _matrices(n, is_complex=True)


@builtin("psd(n)", "The real symmetric positive semidefinite matrices.")
def psd(n: Term) -> SetValue:
    return _matrices(n, is_complex=False, is_positive=True)


@builtin("density(n)", "The complex Hermitian positive semidefinite matrices of trace 1.")
def density(n: Term) -> SetValue:
    return _matrices(n, is_complex=True, is_positive=True, has_unit_trace=True)


@builtin("box(lower, upper)", "The arrays between two bounds, which broadcast together and may be infinite.")
def box(lower: Term, upper: Term) -> SetValue:
    low, high = lower._replace(value=lower.numeric()), upper._replace(value=upper.numeric())
    shape = arithmetic.common_shape(low, low.value, high, high.value)
    if not isinstance(low.value, Affine) and not isinstance(high.value, Affine):
        if np.any(is_empty := logic.compare(">", low, high)):
            place = np.unravel_index(np.argmax(is_empty), shape)
            where = f" at [{', '.join(map(str, place))}]" if place else ""
            raise lower.error(f"is above {upper.label}{where}, so the box is empty")
    else:
        for bound in (low, high):
            if isinstance(bound.value, Affine) or bound.value.dtype.kind == "c":
                bound.real_expression()

    def holds(element: Affine, span: Span) -> Formula:
        inside = Term(element, span)
        return all_of([logic.at_most(*pair, element.shape, span) for pair in ((low, inside), (inside, high))])

    return SetValue(shape, holds, stretched=lambda larger: SetValue(larger, holds))


@builtin("ball(n, radius = 1, p = 2)", "The vectors, or arrays of shape `n`, whose p-norm is at most the radius.")
def ball(n: Term, radius: Term | None = None, p: Term | None = None) -> SetValue:
    power, bound = exponent(p), _radius(radius) if radius else np.array(1.0)
    return SetValue(shape_from([n], 1), lambda element, span: at_most(norm_of(element, power), bound, span))


def _radius(term: Term) -> Affine | Array:
    if not isinstance(term.value, Affine):
        if term.scalar() < 0:
            raise term.unlike("a radius of at least 0")
        return np.array(term.scalar())
    if term.value.rows != 1 or not curvature.is_concave(term.value):
        raise term.unlike("one real number that is affine or concave")
    return term.value.reshaped(())


@builtin("simplex(n)", "The probability vectors: nonnegative entries that sum to 1.")
def simplex(n: Term) -> SetValue:
    def holds(element: Affine, span: Span) -> Formula:
        is_nonnegative = at_most(np.zeros(element.shape), element, span)
        return all_of([is_nonnegative, equal(algebra.summed(element, None), Affine.of(1.0), span)])

    return SetValue(shape_from([n], 1), holds)


@builtin("points(M)", "A finite set, with one row a point; the entries of a vector are single numbers.")
def points(M: Term) -> SetValue:
    rows = densified(M.finite())
    if not rows.shape or not rows.size:
        raise M.unlike("a list of points")
    is_complex = bool(np.iscomplexobj(rows))
    flat = rows.reshape(len(rows), -1)
    coordinates = np.hstack([flat.real, flat.imag]) if is_complex else flat
    return SetValue(rows.shape[1:], lambda element, span: Points(element, coordinates, span), is_complex)


@builtin("ellipsoid(S)", "The vectors with `x' S x <= 1`, for a positive semidefinite `S`.")
def ellipsoid(S: Term) -> SetValue:
    return _ellitope([S], None, None)


@builtin("ellitope([S1, S2, ...], T = unit box, R = identity)", "`{R y : y' S_k y <= t_k, t in T}`.")
def ellitope(S: Term, T: Term | None = None, R: Term | None = None) -> SetValue:
    matrices = _listed(S, "a list of matrices")
    if getattr(S.value, "ndim", 0) == 2:
        raise S.unlike("a list of matrices", "for one matrix, write `[S]` or `ellipsoid(S)`")
    return _ellitope(matrices, T, R)


def _ellitope(matrices: Sequence[Term], T: Term | None, R: Term | None) -> SetValue:
    size = definite.square(matrices[0]).shape[0]
    factors = [definite.factor(term, definite.square(term, size)) for term in matrices]
    is_complex = any(map(np.iscomplexobj, factors))
    return _bounded_by(size, len(factors), lambda y, k: squares_of(y.times(factors[k])), T, R, is_complex)


@builtin("spectratope([M1, M2, ...], T = unit box, R = identity)", "`{R y : (sum_i y_i M_k[i])^2 <= t_k I, t in T}`.")
def spectratope(M: Term, T: Term | None = None, R: Term | None = None) -> SetValue:
    pencils = [_pencil(term) for term in _listed(M, "a list of stacks of symmetric matrices")]
    size = pencils[0].shape[1]
    if other := next((pencil.shape[1] for pencil in pencils if pencil.shape[1] != size), None):
        raise M.error(f"has one stack of {size} matrices and another of {other}", "each has one for every coordinate")

    def level(y: Affine, k: int) -> Affine:
        side = math.isqrt(pencils[k].shape[0])
        largest = algebra.applied(SpectralNorm(algebra.as_real_matrix(y.times(pencils[k], (side, side)))))
        return squares_of(largest) if T else largest

    return _bounded_by(size, len(pencils), level, T, R, False)


def _pencil(term: Term) -> Matrix:
    """The matrix that takes `y` to the flattened `sum_i y_i M[i]`."""
    stack = densified(term.finite())
    if stack.ndim != 3 or stack.shape[1] != stack.shape[2] or not stack.size:
        raise term.error(
            f"has an item that is {sized(stack.shape)}", "each is a stack of n symmetric matrices, n x d x d"
        )
    gaps = np.abs(stack - stack.conj().transpose(0, 2, 1)).max(axis=(1, 2))
    if (is_asymmetric := gaps > 1e-6 * np.abs(stack).max(axis=(1, 2))).any():
        remedy = "to bound a matrix that is not symmetric, write `spectral_norm(X) <= 1`"
        raise term.error(f"has a stack whose matrix {np.argmax(is_asymmetric)} is not symmetric", remedy)
    columns = stack.reshape(len(stack), -1).T
    return sp.csr_array(columns) if 4 * np.count_nonzero(columns) < columns.size else columns


def _listed(term: Term, wanted: str) -> list[Term]:
    if not (items := term.items()):
        raise term.unlike(wanted)
    return [term.holding(item) for item in items]


def _bounded_by(
    size: int, count: int, level: Callable[[Affine, int], Affine], T: Term | None, R: Term | None, is_complex: bool
) -> SetValue:
    """`{R y : level(y, k) <= t_k, t in T}`."""
    bounds = calculus.at_shape(T.set(), (count,)) if T else None
    if T and bounds and (not calculus.fits(bounds.shape, (count,)) or bounds.is_complex):
        raise T.unlike(f"a set of real vectors with {counted(count, 'entry')}", "it has one entry for each constraint")

    def holds(element: Affine, span: Span) -> Formula:
        if bounds is None:
            return all_of([at_most(level(element, k), np.array(1.0), span) for k in range(count)])
        t = fresh(bounds, "t")
        parts = [at_most(level(element, k), t.take(np.array(k)), span) for k in range(count)]
        return all_of([*parts, bounds.holds(t, span)])

    inner = derived([bounds], (size,), holds, is_complex) if bounds else SetValue((size,), holds, is_complex)
    if R is None:
        return inner
    if R.finite().ndim != 2 or R.finite().shape[1] != size:
        raise R.unlike(f"a matrix with {counted(size, 'column')}")
    return calculus.calculate("@", R, R.holding(inner))


@builtin("preimage(A, X)", "The vectors `u` with `A @ u` in `X`.")
def preimage(A: Term, X: Term) -> SetValue:
    matrix = A.finite()
    space = calculus.at_shape(X.set(), matrix.shape[:-1])
    if matrix.ndim not in (1, 2) or not (
        calculus.fits(matrix.shape[:-1], space.shape) or matrix.shape[:-1] == space.shape[:1]
    ):
        raise A.error(f"is {sized(matrix.shape)}, but each element of {X.label} is {sized(space.shape)}")
    rows = matrix if matrix.ndim == 2 else matrix[None]
    shape = (rows.shape[1], *(space.shape[1:] if matrix.shape[:-1] == space.shape[:1] else ()))
    return derived([space], shape, lambda u, span: member(algebra.along(u, rows, 0), space, span), space.is_complex)


@builtin("product(X, Y, ...)", "The vectors made of an element of each set, flattened and joined end to end.")
def product(X: Term, *more: Term) -> SetValue:
    terms = [X, *more] if more or isinstance(X.value, SetValue) else _listed(X, "a list of sets")
    sets = [term.set() for term in terms]
    starts = np.cumsum([0, *(math.prod(space.shape) for space in sets)])
    require_entries(starts[-1])

    def holds(element: Affine, span: Span) -> Formula:
        return all_of([member(element.take(np.arange(*starts[k : k + 2])), one, span) for k, one in enumerate(sets)])

    return derived(sets, (int(starts[-1]),), holds, any(space.is_complex for space in sets))


@builtin("hull(X)", "The closed convex hull.")
def hull(X: Term) -> SetValue:
    space = X.set()
    sample = fresh(space)
    calculus.require_fixed(X, space.holds(sample, X.span), sample, "the argument of `hull`")

    def holds(element: Affine, span: Span) -> Formula:
        own = fresh(space)
        return Hull(element, span, element=own, formula=space.holds(own, span))

    return derived([space], space.shape, holds, space.is_complex, space.is_self_adjoint)
