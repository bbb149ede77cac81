"""Functions of constants."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from infsup.dsl import definite
from infsup.dsl.arithmetic import calculate, common_shape
from infsup.dsl.inputs import Inputs
from infsup.dsl.library.builtin import Builtin, builtin
from infsup.dsl.sizes import densified, require_entries, require_room
from infsup.dsl.values import DENSE, Term, Value, is_numeric, shape_from
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Matrix, diagonal
from infsup.model.schemes import Counts
from infsup.model.table import Table


@builtin("load(path, ...)", "The array or table in a file; the path is relative to the model.")
def load(outside: Inputs, path: Term, **options: Term) -> Value:
    return outside.load(path.text(), {name: _plain(term) for name, term in options.items()})


def _plain(term: Term) -> object:
    """An option as an ordinary Python value."""
    if term.value is None or isinstance(term.value, str):
        return term.value and str(term.value)
    values: Array = np.asarray(term.value) if isinstance(term.value, DENSE) else term.array()
    is_whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return (values.astype(int) if is_whole else values).tolist()


@builtin("counts(v)", "Data as tallies over the repeats: one for each category, or the successes.")
def counts(v: Term) -> Counts:
    return Counts(v.array())


@builtin("range(start = 0, stop, step = 1)", "The numbers from `start` up to `stop`, which is left out.")
def range_(start: Term | None = None, stop: Term | None = None, step: Term | None = None) -> Array:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise ModelError("`range` needs the argument `stop`")
    first, last, stride = _finite(start) if start else 0.0, _finite(stop), _finite(step) if step else 1.0
    if step and stride == 0:
        raise step.unlike("a step other than 0")
    require_entries(count := max((last - first) / stride, 0))
    values = first + stride * np.arange(math.ceil(count * (1 - 1e-14)))
    is_whole = first.is_integer() and stride.is_integer() and max(abs(first), abs(last)) < 2**53
    return values.astype(np.int64) if is_whole else values


def _finite(term: Term) -> float:
    term.finite()
    return term.scalar()


@builtin("linspace(start, stop, n)", "`n` evenly spaced numbers, both ends included.")
def linspace(start: Term, stop: Term, n: Term) -> Array:
    require_entries(count := n.whole(0))
    return np.linspace(_finite(start), _finite(stop), count)


@builtin("eye(n, m = n)", "The identity matrix, stored sparse.")
def eye(n: Term, m: Term | None = None) -> Matrix:
    rows, columns = n.whole(1), (m or n).whole(1)
    require_entries(max(rows, columns))
    return diagonal(np.ones(rows)) if rows == columns else sp.eye_array(rows, columns, format="csr")


@builtin("ones(n, ...)", "An array of ones.")
def ones(n: Term, *more: Term) -> Array:
    return np.ones(shape_from([n, *more]))


@builtin("zeros(n, ...)", "An array of zeros.")
def zeros(n: Term, *more: Term) -> Array:
    return np.zeros(shape_from([n, *more]))


@builtin("randn(n, ...)", "Independent standard normal numbers, fixed by the seed.")
def randn(outside: Inputs, *shape: Term) -> Value:
    return outside.normal(shape_from(shape))[()]


@builtin("len(v)", "The length of the first axis; for a table, the number of rows.")
def len_(v: Term) -> Value:
    if isinstance(v.value, Table) and len(lengths := {np.shape(c)[:1] for c in v.value.columns.values()} - {()}) == 1:
        return np.float64(lengths.pop()[0])
    return np.float64(len(v.items()))


@builtin("shape(M)", "The lengths of all the axes; for a set, those of its elements.")
def shape(M: Term) -> Value:
    return tuple(map(np.float64, (M.value if hasattr(M.value, "shape") else M.numeric()).shape))


def _entrywise(name: str, function: Callable[[Array], Array], doc: str, takes_complex: bool = True) -> Builtin:
    def apply(v: Term) -> Matrix:
        if isinstance(v.value, Affine):
            raise v.error(f"is not a constant, and `{name}` takes only constants", *_INSTEAD.get(name, ()))
        values = v.constant()
        if values.dtype.kind == "c" and not takes_complex:
            raise v.unlike("a real value")
        if sp.issparse(values) and function(np.zeros(1)) == 0:
            return sp.csr_array((function(values.data), values.indices, values.indptr), shape=values.shape, copy=True)
        return function(densified(values))

    return Builtin(f"{name}(v)", doc, apply)


_INSTEAD = {
    "sqrt": ["for the root of a sum of squares, write `norm(e)`"],
    "exp": ["for a log link, write `poisson(log = e)`, `bernoulli(logit = e)` or `discrete(logits = e)`"],
    "log": ["to maximise a likelihood, write `fit NAME: likelihood`"],
}

sqrt = _entrywise("sqrt", np.sqrt, "The square root of each entry.")
exp = _entrywise("exp", np.exp, "The exponential of each entry.")
log = _entrywise("log", np.log, "The natural logarithm of each entry.")
sin = _entrywise("sin", np.sin, "The sine of each entry, in radians.")
cos = _entrywise("cos", np.cos, "The cosine of each entry, in radians.")
sign = _entrywise("sign", np.sign, "-1, 0 or 1 for each entry.")
round_ = _entrywise("round", np.round, "The nearest whole number to each entry; halves go to the even one.")
floor = _entrywise("floor", np.floor, "Each entry rounded down.", takes_complex=False)
ceil = _entrywise("ceil", np.ceil, "Each entry rounded up.", takes_complex=False)


@builtin("mod(a, b)", "The remainder of `a` divided by `b`, with the sign of `b`.")
def mod(a: Term, b: Term) -> Matrix:
    dividend, divisor = densified(a.real()), densified(b.real())
    require_room(common_shape(a, dividend, b, divisor))
    return np.mod(dividend, divisor)


@builtin("outer(a, b)", "The matrix of all products of an entry of `a` and an entry of `b`.")
def outer(a: Term, b: Term) -> Array:
    left, right = a.array(), b.array()
    require_room((left.size, right.size))
    return np.outer(left, right)


@builtin("kron(A, B)", "The Kronecker product; sparse if either side is.")
def kron(A: Term, B: Term) -> Matrix:
    left, right = A.constant(), B.constant()
    require_entries(left.size * right.size)
    require_entries(max(left.shape, default=1) * max(right.shape, default=1))
    if (sp.issparse(left) or sp.issparse(right)) and max(left.ndim, right.ndim) == 2:
        return sp.kron(*(sp.csr_array(m if m.ndim == 2 else np.atleast_2d(m)) for m in (left, right)), format="csr")
    require_entries(math.prod(left.shape) * math.prod(right.shape))
    return np.kron(densified(left), densified(right))


@builtin("toeplitz(column, row = conj(column))", "The matrix with constant diagonals and this first column and row.")
def toeplitz(column: Term, row: Term | None = None) -> Matrix:
    first = _vector(column)
    top = _vector(row) if row else first.conj()
    require_room((first.size, top.size))
    return scipy.linalg.toeplitz(first, top)


def _vector(term: Term) -> Array:
    if (values := term.array()).ndim != 1:
        raise term.unlike("a vector")
    return values


@builtin("inv(M)", "The inverse of a square matrix.")
def inv(M: Term) -> Matrix:
    matrix = definite.square(M)
    if definite.is_diagonal(matrix) and matrix.diagonal().all():
        return diagonal(1 / matrix.diagonal())
    matrix = densified(matrix)
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        inverse = np.full_like(matrix, np.inf)
    # These sums are about one for a well-posed inverse, whatever the units of the rows and columns.
    if not np.abs(matrix * inverse.T).sum(axis=1).max() < 1e15:
        raise M.error("is singular, so it has no inverse", "for the pseudo-inverse, write `pinv(M)`")
    return inverse


@builtin("pinv(M)", "The Moore-Penrose pseudo-inverse.")
def pinv(M: Term) -> Array:
    if (matrix := densified(M.finite())).ndim != 2:
        raise M.unlike("a matrix")
    return np.linalg.pinv(matrix, rcond=max(matrix.shape) * np.finfo(float).eps)


@builtin(
    "where(mask, a, b)", "`a` where the mask is true, else `b`. With the mask alone, the positions where it is true."
)
def where(mask: Term, a: Term | None = None, b: Term | None = None) -> Value:
    chosen = mask.mask()
    if a is None and b is None:
        if chosen.ndim != 1:
            raise mask.unlike("a vector")
        return np.flatnonzero(chosen)
    if a is None or b is None:
        raise ModelError("`where` needs both `a` and `b`, or neither")
    first, second = a.numeric(), b.numeric()
    if isinstance(first, Affine) or isinstance(second, Affine):
        parts = (_masked(mask.holding(kept), term) for kept, term in ((chosen, a), (~chosen, b)))
        return calculate("+", *parts)
    first, second = a.array(), b.array()
    both = np.broadcast_to(False, common_shape(a, first, b, second))
    require_room(common_shape(mask, chosen, b, both))
    return np.where(chosen, first, second)[()]


def _masked(mask: Term, term: Term) -> Term:
    """Zero outside the mask, even where a constant is undefined there."""
    if isinstance(term.numeric(), Affine):
        return term.holding(calculate("*", mask, term))
    require_room(common_shape(mask, mask.mask(), term, term.array()))
    return term.holding(np.where(mask.mask(), term.array(), 0.0)[()])


def _sortable(term: Term) -> Array:
    if isinstance(term.value, np.ndarray) and not is_numeric(term.value):
        return term.value
    values = term.array()
    term.holding(np.where(np.isinf(values), 0, values)).real()
    return values


@builtin("unique(v)", "The distinct entries, in increasing order.")
def unique(v: Term) -> Array:
    return np.unique(_sortable(v))


@builtin("sort(v)", "A vector's entries in increasing order.")
def sort(v: Term) -> Array:
    if (values := _sortable(v)).ndim != 1:
        raise v.unlike("a vector")
    return np.sort(values)


@builtin(
    'searchsorted(grid, v, side = "left")',
    "For each entry of `v`, the position in an increasing grid where it belongs.",
)
def searchsorted(grid: Term, v: Term, *, side: Term | None = None) -> Value:
    points, values = _sortable(grid), np.asarray(v.value) if isinstance(v.value, str) else _sortable(v)
    if points.ndim != 1 or (points[1:] < points[:-1]).any():
        raise grid.error("is not a vector in increasing order", "`sort` and `unique` give one")
    if (points.dtype.kind == "U") != (values.dtype.kind == "U"):
        raise v.error(f"and {grid.label} must both be numbers, or both text")
    return np.searchsorted(points, values, "right" if side and side.choice("left", "right") == "right" else "left")
