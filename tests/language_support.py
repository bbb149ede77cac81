"""Short ways to check a model's text and to look into the result."""

import numpy as np
from scipy.optimize import linprog

from infsup.dsl import check
from infsup.model.affine import Space, variables_in
from infsup.model.errors import ModelError, Source
from infsup.model.formulas import Equality, Inequality, NormAtLeast, Semidefinite, pieces
from infsup.model.operators import dense


def model(text, **params):
    return check(Source("model.inf", text), params)


def errors_of(text, **options):
    try:
        check(Source("model.inf", text), **options)
    except ModelError as error:
        return error
    raise AssertionError("the model was accepted")


def holds(formula, point, slack=1e-9):
    """Whether a formula holds at a point. Pieces with auxiliary variables must be linear in them."""
    return any(_piece_holds(piece, point, slack) for piece in pieces(formula))


def _piece_holds(piece, point, slack):
    free = [v for v in variables_in(c.expression for c in piece) if v not in point and not v.atom]
    if not free:
        return all(_violation(constraint, point) <= slack for constraint in piece)
    space = Space([*free, *point])
    origin = {**point, **{variable: np.zeros(variable.size) for variable in free}}
    count = sum(variable.size for variable in free)
    rows, bounds = [], []
    for constraint in piece:
        for sign in (1, -1) if isinstance(constraint, Equality) else (1,):
            rows.append(sign * dense(space.matrix(constraint.expression))[:, :count])
            bounds.append(slack - sign * constraint.expression.coordinates(origin))
    return linprog(np.zeros(count), np.vstack(rows), np.concatenate(bounds), bounds=(None, None)).success


def _violation(constraint, point):
    value = constraint.expression.at(point)
    if isinstance(constraint, NormAtLeast):
        return constraint.radius - np.linalg.norm(value)
    return {
        Inequality: np.max,
        Equality: lambda v: np.abs(v).max(),
        Semidefinite: lambda v: -np.linalg.eigvalsh(v)[0],
    }[type(constraint)](value)
