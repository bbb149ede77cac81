"""Coordinates for {v : E v + e = 0, M v + m bounded}: v = centre + image @ y + lines @ w, with w free.

The centre makes M v + m shortest, and M @ image is well conditioned. Ranks are judged on the factors, after each
variable has been given a unit and each constraint unit size. Doubt always goes to the larger set: nearly dependent
equalities count once, and a direction that is barely bounded counts as free.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.linalg import lapack

from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.units import reciprocal
from infsup.model.operators import Array, Matrix, dense

Levels = Callable[[], Array]  # units for the variables that no constraint gives one; infinite if there is none
_WELL_CONDITIONED = 1e-5  # the least eigenvalue of M'M at which M is kept as it is, and so stays sparse
_DEPENDENT = 1e-11  # a singular value of the equalities
_LARGEST_DENSE_DIAGONAL = 128


@dataclass(frozen=True, eq=False)
class Frame:
    centre: Array
    image: Matrix
    lines: Array  # orthonormal in `units`
    units: Array
    rows: Matrix  # M @ image
    floor: float  # at most the least eigenvalue of rows'rows
    is_mixed: Array  # the variables whose entries of `image` and `lines` come from a factorisation
    condition: float  # of the equalities
    is_consistent: bool


def frame(rows: Rows, groups: Array, equalities: Rows, statements: Array, levels: Levels) -> Frame:
    lengths = rows.column_lengths()
    if not len(equalities) and lengths.all() and (found := _as_it_stands(rows, 1 / lengths)):
        return found
    size = rows.width
    equalities, is_consistent = _without_rounding(equalities, statements)
    centre, is_fixed = np.zeros(size), np.zeros(size, bool)
    is_single = (equalities.counts == 1)[equalities.row]
    centre[equalities.column[is_single]] = (
        -equalities.constant[equalities.row[is_single]] / equalities.values[is_single]
    )
    is_fixed[equalities.column[is_single]] = True
    units = _units(lengths, equalities, levels(), is_fixed)
    is_mixed = ~is_fixed & ((lengths > 0) | (equalities.column_lengths() > 0))
    mixed, condition = np.flatnonzero(is_mixed), 1.0

    basis = None
    E = equalities.take(equalities.counts > 1)
    if len(E) and mixed.size:
        scaled = E.in_units(units).dense()[:, mixed]
        weights = reciprocal(np.linalg.norm(scaled, axis=1))
        left, values, right = np.linalg.svd(scaled * weights[:, None], full_matrices=len(E) < mixed.size)
        rank = int((values > _DEPENDENT).sum())
        basis, condition = right[rank:].T, max(1.0, 1 / values[:rank].min(initial=1.0))
        for _ in range(2):
            centre[mixed] -= units[mixed] * (
                right[:rank].T @ (left[:, :rank].T @ (weights * E.at(centre)) / values[:rank])
            )
    slack = 1e-13 * equalities.sizes(np.abs(centre) + units * is_mixed * np.abs(centre / units)[mixed].max(initial=0.0))
    is_consistent &= bool((np.abs(equalities.at(centre)) <= slack).all())

    M = rows.in_units(units).dense()[:, mixed]
    balanced = M * reciprocal(np.sqrt(np.bincount(groups, (M**2).sum(axis=1))))[groups, None]
    balanced = balanced if basis is None else balanced @ basis
    _, values, right = np.linalg.svd(balanced, full_matrices=len(balanced) < balanced.shape[1])
    rank = int((values > min(40 * EPSILON * condition * values.max(initial=1.0), 1e-9)).sum())
    directions = right.T if basis is None else basis @ right.T
    bounded = directions[:, :rank] if basis is not None or rank < mixed.size else np.eye(rank)

    image, lines = np.zeros((size, rank)), np.zeros((size, directions.shape[1] - rank))
    image[mixed] = units[mixed, None] * _orthonormalised(M @ bounded, bounded)
    lines[mixed] = units[mixed, None] * directions[:, rank:]
    alone = np.flatnonzero(~is_mixed & ~is_fixed)
    axes = np.zeros((size, alone.size))
    axes[alone, np.arange(alone.size)] = units[alone]
    factor = np.asarray(rows.matrix() @ image)
    for _ in range(2):
        centre = centre - image @ (factor.T @ rows.at(centre))
    return Frame(centre, image, np.hstack([lines, axes]), units, factor, 0.9, is_mixed, condition, is_consistent)


def _as_it_stands(rows: Rows, units: Array) -> Frame | None:
    """The usual case, in which scaling the columns is enough. It takes one Cholesky factorisation."""
    size, M = rows.width, rows.in_units(units).matrix()
    factor, floor = least_eigenvalue(dense(M.T @ M))
    if floor < _WELL_CONDITIONED:
        return None
    centre = np.zeros(size)
    for _ in range(2 * rows.constant.any()):
        centre = centre - units * lapack.dpotrs(factor, M.T @ rows.at(centre))[0]
    image = np.diag(units) if size <= _LARGEST_DENSE_DIAGONAL else sp.diags_array(units, format="csr")
    return Frame(centre, image, np.zeros((size, 0)), units, M, floor, np.zeros(size, bool), 1.0, True)


def least_eigenvalue(gram: Array) -> tuple[Array, float]:
    """The Cholesky factor, and a safe figure for the least eigenvalue from LAPACK's estimate of the inverse's norm."""
    if not gram.size:
        return gram, 1.0
    factor, failure = lapack.dpotrf(gram)
    return factor, 0.0 if failure else float(lapack.dpocon(factor, 1.0)[0]) / 2


def _orthonormalised(M: Array, basis: Array) -> Array:
    """`basis` times the inverse of M's triangular factor. Long rows go first, which keeps short ones accurate."""
    if not M.size:
        return basis
    triangle, order = la.qr(M[np.argsort(-np.abs(M).max(axis=1))], mode="r", pivoting=True, check_finite=False)
    return np.asarray(la.solve_triangular(triangle[: M.shape[1]], basis[:, order].T, trans="T", check_finite=False).T)


def _without_rounding(equalities: Rows, statements: Array) -> tuple[Rows, bool]:
    """Drop the rows that are only rounding beside the others of their constraint, as in the DFT of a real vector."""
    _, which = np.unique(statements[equalities.row] * equalities.width + equalities.column, return_inverse=True)
    largest = np.zeros(which.size)
    np.maximum.at(largest, which, np.abs(equalities.values))
    is_real = np.bincount(equalities.row, np.abs(equalities.values) > 1e-14 * largest[which], len(equalities)) > 0
    return equalities.take(is_real), not equalities.constant[~is_real].any()


def _units(lengths: Array, equalities: Rows, levels: Array, is_fixed: Array) -> Array:
    """Bounds give units first, then the noise; equalities pass them on to variables that have none."""
    with np.errstate(divide="ignore"):
        units = np.where(is_fixed, 0.0, 1 / lengths)
        row, column, sizes = equalities.row, equalities.column, np.abs(equalities.values)
        fallbacks = [levels]
        while (is_open := np.isinf(units)).any():
            largest, reach = np.zeros(len(equalities)), np.full(units.size, np.inf)
            np.maximum.at(largest, row, sizes * np.where(is_open, 0.0, units)[column])
            np.minimum.at(reach, column, np.where(largest > 0, largest, np.inf)[row] / sizes)
            if np.isinf(reach[is_open]).all():
                if fallbacks:
                    reach = fallbacks.pop()
                elif (tied := column[is_open[column]]).size:
                    reach[tied[0]] = 1.0
                else:
                    reach[:] = 1.0
            units = np.where(is_open, reach, units)
    return np.where(is_fixed, 1.0, units)
