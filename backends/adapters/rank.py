"""CVXOPT and QICS need independent equalities, and a matrix with independent columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from infsup.backends.conic import Array, ConicProgram, Kind, blocks
from infsup.backends.protocol import Outcome, Status
from infsup.backends.rewrites import equalities

_DEPENDENT = 1e-11  # a unit column this near the span of the others lies in it
_INCONSISTENT = 1e-8


def solve_at_full_rank(program: ConicProgram, solve: Callable[[ConicProgram], Outcome]) -> Outcome:
    """Leave out the dependent equalities and columns of a program whose objective is linear."""
    zero_rows = np.flatnonzero(equalities(program))
    independent, relations = _split(program.A[zero_rows].T.tocsc())
    if (contradiction := _descent(relations, program.b[zero_rows])) is not None:
        certificate = _spread(contradiction, zero_rows, program.b.size)
        return Outcome(Status.INFEASIBLE, z=certificate, message="the equalities contradict each other")
    rows = ~equalities(program)
    rows[zero_rows[independent]] = True
    columns, lines = _split(program.A)
    cones = tuple(
        run._replace(copies=int(rows[span].sum())) if run.kind is Kind.ZERO else run
        for run, span in blocks(program.cones)
    )
    A = program.A[rows][:, columns]
    outcome = solve(replace(program, c=program.c[columns], A=A, b=program.b[rows], cones=cones))
    if outcome.status in (Status.SOLVED, Status.INACCURATE) and _descent(lines, program.c) is not None:
        return Outcome(Status.UNBOUNDED, message="the objective falls along a line that no constraint limits")
    x = None if outcome.x is None else _spread(outcome.x, columns, program.c.size)
    z = None if outcome.z is None else _spread(outcome.z, rows, program.b.size)
    return replace(outcome, x=x, z=z)


def _split(matrix: sp.csc_array) -> tuple[Array, Array]:
    """The places of a largest independent set of columns, and a basis of the null space in columns."""
    width = matrix.shape[1]
    lengths = np.sqrt(matrix.power(2).sum(axis=0))
    lengths[lengths == 0] = 1
    unit = matrix @ sp.diags_array(1 / lengths) if width else matrix
    if _clearly_independent(unit):
        return np.arange(width), np.zeros((width, 0))
    R, order = scipy.linalg.qr(unit.toarray(), mode="r", pivoting=True, overwrite_a=True)
    rank = np.count_nonzero(np.abs(R.diagonal()) > _DEPENDENT)
    null = np.empty((width, width - rank))
    null[order] = np.vstack([-scipy.linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:]), np.eye(width - rank)])
    return np.sort(order[:rank]), null / lengths[:, None]


def _clearly_independent(unit: sp.csc_array) -> bool:
    """A pivoted Cholesky factor settles the usual case for a small part of the cost of one iteration."""
    height, width = unit.shape
    if not width:
        return True
    columns = unit.toarray() if unit.nnz > 0.05 * height * width else unit
    gram = sp.csc_array(columns.T @ columns).toarray()
    return bool(gram.diagonal().all() and scipy.linalg.lapack.dpstrf(gram, tol=1e-10, overwrite_a=True)[2] == width)


def _descent(directions: Array, slope: Array) -> Array | None:
    """A direction, up to sign, along which `slope` falls by more than rounding."""
    falls = slope @ directions
    rounding = _INCONSISTENT * (np.abs(slope) @ np.abs(directions)) + _DEPENDENT * (1 + np.abs(slope).max(initial=0))
    clear = np.flatnonzero(np.abs(falls) > rounding)
    return -directions[:, clear[0]] / falls[clear[0]] if clear.size else None


def _spread(values: Array, places: Array, size: int) -> Array:
    whole = np.zeros(size)
    whole[places] = values
    return whole
