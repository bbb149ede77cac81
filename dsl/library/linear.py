"""Functions that sum, pick and arrange entries, of constants and of expressions in the signals alike."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, arithmetic
from infsup.dsl.library.builtin import builtin
from infsup.dsl.messages import counted, sized
from infsup.dsl.sizes import densified, require_room
from infsup.dsl.values import Generated, Numeric, Term
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.operators import RunningSum, Shape, diagonal
from infsup.model.rounding import without_rounding_parts


def reduced_axis(e: Term, shape: Shape, axis: Term | None) -> int | None:
    """A bare comprehension is combined item by item, and anything else over all its entries."""
    if isinstance(e.value, Generated):
        return 0
    return axis.axis(shape) if axis and axis.value is not None else None


def _total(value: Numeric, axis: int | None) -> Numeric:
    return algebra.summed(value, axis) if isinstance(value, Affine) else value.sum(axis=axis)


@builtin("sum(e, axis = None)", "The sum of all entries, along an axis, or of the items of `e for k in ...`.")
def sum_(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.numeric()
    return _total(value, reduced_axis(e, value.shape, axis))


@builtin("mean(e, axis = None)", "The mean of all entries, along an axis, or of the items of `e for k in ...`.")
def mean(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.numeric()
    along = reduced_axis(e, value.shape, axis)
    if not (count := math.prod(value.shape) if along is None else value.shape[along]):
        raise e.error("has no entries, so it has no mean")
    return arithmetic.calculate("/", e.holding(_total(value, along)), e.holding(np.float64(count)))


@builtin("cumsum(e, axis = None)", "Running sums along an axis, or of the flattened entries.")
def cumsum(e: Term, *, axis: Term | None = None) -> Numeric:
    value = e.numeric()
    shape = value.shape if axis and axis.value is not None else (math.prod(value.shape),)
    along = axis.axis(shape) if axis and axis.value is not None else 0
    if isinstance(value, Affine):
        return algebra.filtered(value, RunningSum(shape, along), shape)
    return np.cumsum(densified(value).reshape(shape), along)


@builtin("diff(e, order = 1, axis = -1, at = None)", "Differences; with `at`, the derivative's estimate on that grid.")
def diff(e: Term, *, order: Term | None = None, axis: Term | None = None, at: Term | None = None) -> Numeric:
    value, times = e.numeric(), order.whole(0) if order else 1
    if not value.shape:
        raise e.unlike("a vector or an array")
    along = axis.axis(value.shape) if axis else len(value.shape) - 1
    length = value.shape[along]
    if order and times > 50:
        raise order.unlike("an order of at most 50")
    grid = _grid(at, length) if at else None
    matrix = None if times else diagonal(np.ones(length))
    for step in range(1, times + 1):
        rows = max(length - step, 0)
        weights = np.ones(rows) if grid is None else step / (grid[step:] - grid[:-step])
        columns = np.arange(rows)[:, None] + np.arange(2)
        entries = np.outer(weights, [-1.0, 1.0]).ravel(), columns.ravel(), 2 * np.arange(rows + 1)
        first = sp.csr_array(entries, shape=(rows, max(length - step + 1, 0)))
        matrix = first if matrix is None else first @ matrix
    assert matrix is not None
    if isinstance(value, Affine):
        return algebra.along(value, matrix, along)
    if sp.issparse(value):
        return sp.csr_array(value @ matrix.T if along else matrix @ value)
    moved = np.moveaxis(value, along, 0)
    flat = matrix @ moved.reshape(length, math.prod(moved.shape[1:]))
    return np.moveaxis(flat.reshape(len(flat), *moved.shape[1:]), 0, along)


def _grid(at: Term, length: int) -> Numeric:
    grid = densified(at.real())
    if grid.shape != (length,):
        raise at.unlike(sized((length,)))
    steps = np.diff(grid)
    if not ((steps > 0).all() or (steps < 0).all()):
        place = int(np.argmax(steps * np.sign(steps[0]) <= 0))
        found = f"entries {place} and {place + 1} are {grid[place]:g} and {grid[place + 1]:g}"
        raise at.error("is not strictly increasing or decreasing", found, "`unique` gives a grid without ties")
    return grid


def _main_diagonal(term: Term, value: Numeric) -> Numeric:
    if len(value.shape) != 2:
        raise term.unlike("a matrix")
    return (
        value.take(np.arange(min(value.shape)) * (value.shape[1] + 1))
        if isinstance(value, Affine)
        else value.diagonal()
    )


@builtin("trace(M)", "The sum of a matrix's diagonal.")
def trace(M: Term) -> Numeric:
    return _total(_main_diagonal(M, M.numeric()), None)


@builtin("diag(e)", "A matrix's diagonal, or the diagonal matrix of a vector.")
def diag(e: Term) -> Numeric:
    value = e.numeric()
    if len(value.shape) != 1:
        return _main_diagonal(e, value)
    if isinstance(value, Affine):
        return algebra.scattered(value, np.arange(value.size) * (value.size + 1), (value.size, value.size))
    return diagonal(value.copy())


def _parts(terms: Sequence[Term]) -> list[Term]:
    """Arguments given one by one, or as one list."""
    parts = [terms[0].holding(item) for item in terms[0].items()] if len(terms) == 1 else list(terms)
    if not parts:
        raise ModelError("there is nothing to join")
    return parts


def _unlike_first(parts: list[Term], values: list[Numeric], place: int, rule: str) -> ModelError:
    found = f"the first part is {sized(values[0].shape)}, but part {place + 1} is {sized(values[place].shape)}"
    return ModelError(found, parts[place].span, rule, *parts[0].notes, *parts[place].notes)


@builtin("concat(a, b, ..., axis = 0)", "Arrays joined along an axis; a single number counts as a vector.")
def concat(*arrays: Term, axis: Term | None = None) -> Numeric:
    parts = _parts(arrays)
    values = [part.numeric() for part in parts]
    values = [v if v.shape else v.reshaped((1,)) if isinstance(v, Affine) else np.reshape(v, 1) for v in values]
    along = axis.axis(values[0].shape) if axis else 0
    others = [(len(v.shape), v.shape[:along], v.shape[along + 1 :]) for v in values]
    for place, found in enumerate(others):
        if found != others[0]:
            rule = f"only axis {along} may differ; `v[None, :]` is a vector as a row, and `v[:, None]` as a column"
            raise _unlike_first(parts, values, place, rule)
    return algebra.join(values, along)


@builtin("stack(a, b, ..., axis = 0)", "Arrays of one shape, side by side along a new axis.")
def stack(*arrays: Term, axis: Term | None = None) -> Numeric:
    parts = _parts(arrays)
    values = [part.numeric() for part in parts]
    for place, value in enumerate(values):
        if value.shape != values[0].shape:
            raise _unlike_first(parts, values, place, "`stack` needs one shape; `concat` joins end to end")
    return algebra.stack(values, axis.axis((len(values), *values[0].shape)) if axis else 0)


@builtin("reshape(e, n, ...)", "The same entries, row by row, in another shape; one length may be -1.")
def reshape(e: Term, n: Term, *more: Term) -> Numeric:
    value = e.value if isinstance(e.value, np.ndarray) else e.numeric()
    asked, size = tuple(k for term in (n, *more) for k in term.wholes(-1)), math.prod(value.shape)
    known = math.prod(length for length in asked if length != -1)
    shape = tuple(size // max(known, 1) if length == -1 else length for length in asked)
    if math.prod(shape) != size or asked.count(-1) > 1:
        raise e.error(f"has {counted(size, 'entry')}, which do not fill the shape ({', '.join(map(str, asked))})")
    if sp.issparse(value) and len(shape) == 2:
        require_room((max(shape),))
        return sp.csr_array(value.reshape(shape))
    require_room(shape)
    return value.reshaped(shape) if isinstance(value, Affine) else densified(value).reshape(shape)[()]


@builtin("re(z)", "The real part.")
def re(z: Term) -> Numeric:
    value = z.numeric()
    return algebra.real_part(value) if isinstance(value, Affine) else value.real


@builtin("im(z)", "The imaginary part.")
def im(z: Term) -> Numeric:
    value = z.numeric()
    return algebra.imaginary_part(without_rounding_parts(value)) if isinstance(value, Affine) else value.imag


@builtin("conj(z)", "The complex conjugate.")
def conj(z: Term) -> Numeric:
    value = z.numeric()
    return algebra.conjugate(value) if isinstance(value, Affine) else value.conj()
