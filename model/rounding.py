"""Rows of an expression that only rounding keeps from being zero, such as `sin(pi * range(n)) @ x` among other waves.

Every row is scaled to unit size before it is solved. Such a row would then be a constraint that nobody wrote, or a
measurement that nobody made.
"""

from dataclasses import replace

import numpy as np

from infsup.model.affine import Affine, Space
from infsup.model.operators import Array, Explicit, Identity, dense

_ROUNDING = 1e-12
_PROBES = 3
_INSPECTED = 10_000_000  # entries
_FACTORISED = 1e8  # rows times columns times the fewer of them
_DEPENDENT = 1e-13  # below this singular value, the compiler takes an equation to repeat the others
_CLIFF = 1e-6


def _flat_rows(expression: Affine) -> Array:
    """A mask of the rows whose slopes are negligible beside the other rows' slopes in the same variables."""
    is_negligible = np.full(expression.rows, not any(isinstance(each, Identity) for each in expression.terms.values()))
    for operator in expression.terms.values():
        if not is_negligible.any():
            break
        rows, columns = operator.shape
        sizes = np.abs(operator.adjoint(_probes(rows))).max(axis=1, keepdims=True)
        probes, is_faint = _probes(columns) / np.where(sizes > 0, sizes, 1.0), sizes <= _ROUNDING * sizes.max()
        plain, faint = (np.abs(operator.apply(probes * part)).max(axis=1) for part in (~is_faint, is_faint))
        # A faint column is all rounding, or else in a very small unit. Then its own rows are exactly zero elsewhere.
        limit = _ROUNDING * np.sqrt(columns / rows)
        is_negligible &= (plain <= limit) & ((faint <= limit) | (plain > 0))
    return is_negligible


def _idle_rows(expression: Affine) -> Array:
    """A mask of the rows whose constant is negligible too."""
    constants = np.abs(expression.constant)
    is_idle = constants <= _ROUNDING * constants.max(initial=0.0)
    if expression.rows < 2 or not expression.terms or not is_idle.any() or any(each.atom for each in expression.terms):
        return np.zeros(expression.rows, bool)
    return np.asarray(is_idle & _flat_rows(expression))


def without_idle_rows(expression: Affine) -> Affine:
    """A constraint's expression, without the rows that compare nothing but rounding with zero."""
    is_idle = _idle_rows(expression)
    return expression.flat().take(np.flatnonzero(~is_idle)) if is_idle.any() else expression


def without_rounding_rates(rates: Affine) -> Affine:
    """Rates or chances, with zero for each that is only rounding. Its negative terms show that it is no tiny rate."""
    rows = np.flatnonzero(_idle_rows(rates))
    if not 0 < rows.size * sum(variable.size for variable in rates.terms) <= _INSPECTED:
        return rates
    idle, kept = rates.take(rows), np.ones(rates.rows)
    least = [idle.constant, *(dense(operator.matrix()).min(axis=1) for operator in idle.terms.values())]
    kept[rows] = np.min(least, axis=0) >= 0
    return rates if kept.all() else rates.scaled(kept)


def without_rounding_parts(expression: Affine) -> Affine:
    """A complex expression in which a part that is only rounding has no slope. An entry's parts share their unit."""
    if not expression.is_complex or not expression.size or not expression.terms:
        return expression
    is_idle = _flat_rows(expression)
    is_idle &= ~np.roll(is_idle, expression.size)
    return replace(expression, terms=expression.flat().scaled(1.0 - is_idle).terms) if is_idle.any() else expression


def near_dependence(equations: Affine) -> float | None:
    """How nearly some equations repeat the others, if it is near enough to be rounding and too far to be ignored.

    Rounding shows as a cliff in the singular values. Those of a merely ill-conditioned matrix fall by degrees.
    """
    space = Space(equations.terms)
    is_dense = all(
        isinstance(each, Explicit) and isinstance(each.stored, np.ndarray) for each in equations.terms.values()
    )
    side = min(equations.rows, space.size)
    if side < 2 or not is_dense or equations.rows * space.size * side > _FACTORISED:
        return None
    matrix = dense(space.matrix(equations))
    for axis in (1, 0):
        largest = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(largest > 0, largest, 1.0)
    values = np.linalg.svd(matrix, compute_uv=False)
    is_doubtful = (values[1:] > _DEPENDENT * values[0]) & (values[1:] < _CLIFF * values[:-1])
    return float(values[1:][is_doubtful][0] / values[0]) if is_doubtful.any() else None


def _probes(size: int) -> Array:
    """Columns without structure."""
    return np.asarray(np.cos(np.arange(1.0, _PROBES * size + 1) ** 2).reshape(size, _PROBES))
