"""The disciplined rules: curvature and sign, entry by entry, from the signs of the coefficients on atoms."""

import numpy as np
import scipy.sparse as sp

from infsup.dsl import messages
from infsup.dsl.sizes import multiplied_out
from infsup.model.affine import Affine, Variable, variables_in
from infsup.model.atoms import Atom, DataProduct, Maximum, Transport
from infsup.model.operators import Array, Chain, Circulant, Identity, Operator, RunningSum


def is_curved(variable: Variable) -> bool:
    return variable.atom is not None and not isinstance(variable.atom, DataProduct)


def is_affine(expression: Affine) -> bool:
    return not any(map(is_curved, expression.terms))


def is_convex(expression: Affine) -> bool:
    return is_affine(expression) or not (expression.is_complex or _bends(expression)[1].any())


def is_concave(expression: Affine) -> bool:
    return is_affine(expression) or not (expression.is_complex or _bends(expression)[0].any())


def name(expression: Affine) -> str:
    if is_affine(expression):
        return "affine"
    return "convex" if is_convex(expression) else "concave" if is_concave(expression) else "neither convex nor concave"


def sources(expression: Affine) -> list[str]:
    """A note on which of the user's unknowns the expression depends."""
    names = dict.fromkeys(f"`{variable.name}`" for variable in variables_in([expression]) if not variable.atom)
    return [f"it depends on {messages.listed(names, 'and')}"] if names else []


def sole_atom(expression: Affine) -> Atom | None:
    """The atom, if the expression is nothing but its value."""
    if len(expression.terms) != 1 or expression.is_complex or expression.constant.any():
        return None
    [(variable, operator)] = expression.terms.items()
    return variable.atom if isinstance(operator, Identity) else None


def as_magnitude(expression: Affine) -> Affine | None:
    """The expression with signs changed so that each entry is affine, or convex and nonnegative, if that can be.

    A norm of the result is the norm of the expression, and is convex.
    """
    if is_affine(expression):
        return expression
    if expression.is_complex:
        return None
    up, down = _bends(expression)
    turned = expression.scaled(np.where(down, -1.0, 1.0)) if down.any() else expression
    return turned if (_nonnegative(turned) | ~(up | down)).all() and not (up & down).any() else None


def _bends(expression: Affine) -> tuple[Array, Array]:
    """Which entries have a positive coefficient on some convex atom, and which a negative one."""
    up, down = np.zeros((2, expression.rows), bool)
    for variable, operator in expression.terms.items():
        if is_curved(variable):
            positive, negative = _signs(operator)
            up, down = up | positive, down | negative
    return up, down


def _nonnegative(expression: Affine) -> Array:
    """Which entries are known never to be negative."""
    nonnegative: set[Variable] = set()

    def entries(inner: Affine) -> Array:
        known: Array = inner.constant >= 0
        for variable, operator in inner.terms.items():
            positive, negative = _signs(operator)
            known &= ~negative if variable in nonnegative else ~(positive | negative)
        return known

    for variable in variables_in([expression]):
        match atom := variable.atom:
            case Maximum():
                is_known = entries(atom.argument).reshape(atom.argument.shape).any(axis=1).all()
            case Transport():
                is_known = (atom.cost >= 0).all()
            case _:
                is_known = np.bool_(is_curved(variable))
        if is_known:
            nonnegative.add(variable)
    return entries(expression)


def _signs(operator: Operator) -> tuple[Array, Array]:
    """Which rows may have a positive entry, and which a negative one."""
    rows = operator.shape[0]
    if isinstance(operator, Identity | RunningSum):
        return np.ones(rows, bool), np.zeros(rows, bool)
    if isinstance(operator, Circulant):
        return np.full(rows, (operator.kernel > 0).any()), np.full(rows, (operator.kernel < 0).any())
    if isinstance(operator, Chain) and not any(_signs(factor)[1].any() for factor in operator.factors[1:]):
        return _signs(operator.factors[0])
    matrix = multiplied_out(operator)
    if not sp.issparse(matrix):
        return (matrix > 0).any(axis=1), (matrix < 0).any(axis=1)
    matrix = matrix.tocsr()
    owners = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    positive, negative = np.zeros((2, rows), bool)
    positive[owners[matrix.data > 0]] = negative[owners[matrix.data < 0]] = True
    return positive, negative
