"""`+ - * / @ ^` on constants and on expressions in the signals."""

import math

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, curvature
from infsup.dsl.messages import counted, sized
from infsup.dsl.sizes import densified, first_nonfinite, require_entries, require_room
from infsup.dsl.values import Numeric, Ratio, Term, Value, mismatch
from infsup.model.affine import Affine, variables_in
from infsup.model.atoms import DataProduct, Norm, SumSquares
from infsup.model.operators import Matrix, Shape

ENTRYWISE = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


def calculate(operator: str, left: Term, right: Term) -> Value:
    if type(left.value) is np.float64 and type(right.value) is np.float64 and operator != "@":
        return ENTRYWISE[operator](left.value, right.value)
    if operator in "+-*/" and (combined := _with_ratio(operator, left, right)):
        return combined
    a, b = left.numeric(), right.numeric()
    if operator == "@":
        return _matrix_product(left, a, right, b)
    shape = common_shape(left, a, right, b)
    if not isinstance(a, Affine) and not isinstance(b, Affine):
        return _constants(operator, a, b, shape)
    require_room(shape)
    if operator in "+-":
        first, second = (algebra.broadcast(term.holding(v).expression(), shape) for term, v in ((left, a), (right, b)))
        return first + second if operator == "+" else first - second
    if operator == "^":
        return _power(left, a, right)
    if operator == "/":
        return _ratio(left, right) if isinstance(b, Affine) else _scaled(a, _reciprocal(right), shape)
    if isinstance(a, Affine) and isinstance(b, Affine):
        return _data_product(left, algebra.broadcast(a, shape), right, algebra.broadcast(b, shape))
    return _scaled(a, right.checked(b), shape) if isinstance(a, Affine) else _scaled(b, left.checked(a), shape)


def common_shape(left: Term, a: Numeric, right: Term, b: Numeric) -> Shape:
    """The shape to which two values broadcast."""
    if a.shape == b.shape or not a.shape or not b.shape:
        return tuple(a.shape or b.shape)
    sizes = f"{left.label} is {sized(a.shape)}, but {right.label} is {sized(b.shape)}"
    is_column = any(len(v.shape) == 1 and u.shape == (*v.shape, 1) and v.shape != (1,) for u, v in ((a, b), (b, a)))
    if is_column and (isinstance(a, Affine) or isinstance(b, Affine)):
        remedy = (
            "to pair the entries, take the column with `[:, 0]`; for all pairs, make the vector a row: `v[None, :]`"
        )
        raise mismatch(left, right, f"{sizes}, so they would broadcast to a square", remedy)
    try:
        return np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise mismatch(left, right, sizes) from None


def _constants(operator: str, a: Matrix, b: Matrix, shape: Shape) -> Matrix:
    if sp.issparse(a) or sp.issparse(b):
        if operator in "+-" and sp.issparse(a) and sp.issparse(b) and a.shape == b.shape:
            return a + b if operator == "+" else a - b
        matrix, other = (b, a) if operator == "*" and not (sp.issparse(a) and a.shape == shape) else (a, b)
        if sp.issparse(matrix) and matrix.shape == shape and not first_nonfinite(other):
            if operator == "*":
                return sp.csr_array(matrix * other)
            if operator == "/" and not sp.issparse(other) and other.all():
                return sp.csr_array(matrix * (1 / other) if other.shape else matrix / other)
            if operator == "^" and not other.shape and other.dtype.kind == "f" and other > 0:
                return matrix.power(float(other))
    require_room(shape)
    return ENTRYWISE[operator](densified(a), densified(b))


def _scaled(expression: Affine, factors: Matrix, shape: Shape) -> Affine:
    factors = densified(factors)
    return algebra.broadcast(expression, shape).scaled(
        factors if factors.size == 1 else np.broadcast_to(factors, shape)
    )


def _reciprocal(divisor: Term) -> Matrix:
    values = densified(divisor.finite())
    if not values.all():
        raise divisor.error("has a zero, so nothing can be divided by it")
    return 1 / values


def _ratio(left: Term, right: Term) -> Ratio:
    parts = [algebra.realised(term.affine()) for term in (left, right)]
    for term, part in zip((left, right), parts, strict=True):
        if part.rows != 1:
            raise term.unlike("one real number", "a ratio of signals has one affine number above and one below")
    return Ratio(*(part.reshaped(()) for part in parts))


def _with_ratio(operator: str, left: Term, right: Term) -> Ratio | None:
    """A ratio and a number make another ratio, as in `100 * (b / a - 1)`."""
    ratio, other = (left.value, right) if isinstance(left.value, Ratio) else (right.value, left)
    if not isinstance(ratio, Ratio) or not isinstance(other.value, np.float64):
        return None
    (above, below), number, is_first = ratio, float(other.finite()), other is right
    if operator == "*":
        return Ratio(above.scaled(number), below)
    if operator == "/":
        return Ratio(above.scaled(_reciprocal(other)), below) if is_first else Ratio(below.scaled(number), above)
    first, second = (above, below.scaled(number)) if is_first else (below.scaled(number), above)
    return Ratio(first + second if operator == "+" else first - second, below)


def _is_data(expression: Affine) -> bool:
    return all(variable.role in ("recorded", "atom") for variable in variables_in([expression]))


def _data_product(left: Term, a: Affine, right: Term, b: Affine) -> Affine:
    data, other = (a, b) if _is_data(a) else (b, a)
    if not _is_data(data):
        raise mismatch(
            left,
            right,
            f"{left.label} and {right.label} both depend on signals, so their product is not affine",
            "for a square, write `e^2`, `sum_squares(e)` or `quad_form(e, S)`",
        )
    if not all(curvature.is_affine(factor) and not factor.is_complex for factor in (a, b)):
        remedy = "to use the numbers in any other way, give them a name with `let`"
        raise mismatch(left, right, "an observation's data can only multiply a real affine expression", remedy)
    columns = algebra.stack([data.reshaped((data.size,)), other.reshaped((data.size,))], 1)
    return algebra.applied(DataProduct(columns), data.shape)


def _power(left: Term, base: Numeric, right: Term) -> Affine:
    exponent = right.scalar()
    if exponent not in (1, 2):
        raise right.unlike("the exponent 2", "for other powers of signals, bound `norm(e, p)`")
    if exponent == 1:
        return left.expression()
    if base.is_complex:
        raise left.error("is complex, so its square is not convex", "for the squared modulus, write `abs(e)^2`")
    atom = curvature.sole_atom(base)
    if isinstance(atom, Norm) and (atom.p == 2 or atom.argument.shape[1] == 1):
        return algebra.applied(SumSquares(atom.argument), base.shape)
    return algebra.applied(SumSquares(magnitude(left, base).reshaped((base.size, 1))), base.shape)


def magnitude(term: Term, value: Affine) -> Affine:
    """The value in a form whose norm or square is convex."""
    if (argument := curvature.as_magnitude(value)) is None:
        raise term.error(
            f"is {curvature.name(value)} and may have either sign, so its size is not convex",
            "a norm or a square takes what is affine, or convex and never negative, such as `pos(e)`",
        )
    return argument


def _matrix_product(left: Term, a: Numeric, right: Term, b: Numeric) -> Numeric:
    for term, value in ((left, a), (right, b)):
        if not value.shape:
            raise term.unlike("a vector or a matrix", "to multiply by a number, write `*`")
    axis = max(len(b.shape) - 2, 0)
    if a.shape[-1] != b.shape[axis]:
        across = counted(a.shape[-1], "column" if len(a.shape) > 1 else "entry")
        down = counted(b.shape[axis], "row" if len(b.shape) > 1 else "entry")
        raise mismatch(left, right, f"{left.label} has {across}, but {right.label} has {down}")
    if len(a.shape) > 2 and len(b.shape) > 2:
        raise mismatch(left, right, "only one side of `@` may have more than two axes")
    shape = (*b.shape[:axis], *a.shape[:-1], *b.shape[axis + 1 :])
    if not isinstance(a, Affine) and not isinstance(b, Affine):
        return _constant_product(a, b, shape)
    if not isinstance(a, Affine):
        product = algebra.along(b, a if a.ndim == 2 else a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), axis)
        # An operator remembers that it is finite, so a large design is scanned only once.
        if len(b.shape) > 1 or first_nonfinite(product):
            left.checked(a)
        return product.reshaped(shape)
    if not isinstance(b, Affine):
        if b.ndim > 2:
            raise right.unlike("a vector or a matrix")
        columns = right.checked(b).T if b.ndim == 2 else right.checked(b)[None]
        return algebra.along(a, columns, len(a.shape) - 1).reshaped(shape)
    if len(a.shape) == len(b.shape) == 1:
        return algebra.summed(_data_product(left, a, right, b), None)
    if _is_data(a) or _is_data(b):
        raise mismatch(
            left, right, "an observation's data can multiply signals with `@` only as a vector with a vector"
        )
    return _data_product(left, a, right, b)


def _constant_product(a: Matrix, b: Matrix, shape: Shape) -> Matrix:
    if sp.issparse(a) and sp.issparse(b):
        products = np.bincount(a.indices, minlength=a.shape[1]) @ np.diff(b.indptr).astype(float)
        require_entries(min(products, math.prod(shape)))
        return a @ b
    require_room(shape)
    return a @ b if max(a.ndim, b.ndim) <= 2 else densified(a) @ densified(b)
