"""Equivalent forms of a conic program, for solvers and file formats that take less than the whole form.

New variables and rows go last, so the way back from such a rewrite is to cut `x` and `z` to their old lengths.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array, Cones, ConicProgram, Kind, blocks, triangle
from infsup.backends.protocol import Outcome


def with_linear_objective(program: ConicProgram) -> ConicProgram:
    """|Fx|^2 / 2 <= t  is  |(t - 1/2, Fx)| <= t + 1/2."""
    if program.F is None or not program.F.nnz:
        return replace(program, F=None)
    rows = sp.block_diag([np.ones((2, 1)), program.F], format="csc")
    slack = np.concatenate([[0.5, -0.5], np.zeros(program.F.shape[0])])
    cone = Cones(Kind.SECOND_ORDER, slack.size, 1)
    return _extended(replace(program, F=None), np.ones(1), -rows[:, 1:], -rows[:, :1], slack, cone)


def with_diagonal_squares(program: ConicProgram) -> ConicProgram:
    """|Fx|^2 is |y|^2 with y = Fx, which keeps one long row of F from filling F'F."""
    assert program.F is not None
    height, width = program.F.shape
    identity, zeros = sp.eye_array(height, format="csc"), np.zeros(height)
    lifted = _extended(program, zeros, program.F, -identity, zeros, Cones(Kind.ZERO, 1, height))
    return replace(lifted, F=sp.hstack([sp.csc_array((height, width)), identity], format="csc"))


def with_nothing_empty(program: ConicProgram) -> ConicProgram:
    """Most solvers break on a program with no inequality, or on a constraint with no variable.

    Such a program gets a variable u with u = 0 and u >= -1, which also enters each of those constraints.
    """
    used = np.zeros(program.b.size, bool)
    used[program.A.indices[program.A.data != 0]] = True
    constraints = [rows.reshape(run.copies if run.side > 1 else 1, -1) for run, rows in gathered(program.cones)]
    u = np.zeros((program.b.size, 1))
    for rows in constraints:
        u[rows[~used[rows].any(axis=1), 0]] = 1
    if not u.any() and not equalities(program).all():
        return program
    A = sp.csc_array(sp.block_array([[program.A, sp.csc_array(u)], [None, -np.ones((2, 1))]], format="csc"))
    F = None if program.F is None else sp.hstack([program.F, sp.csc_array((program.F.shape[0], 1))], format="csc")
    cones = (*program.cones, Cones(Kind.ZERO, 1, 1), Cones(Kind.NONNEGATIVE, 1, 1))
    return ConicProgram(np.append(program.c, 0.0), A, np.append(program.b, [0.0, 1.0]), cones, F, program.offset)


def cut(outcome: Outcome, original: ConicProgram) -> Outcome:
    x = None if outcome.x is None else outcome.x[: original.c.size]
    z = None if outcome.z is None else outcome.z[: original.b.size]
    return replace(outcome, x=x, z=z)


def gathered(cones: tuple[Cones, ...]) -> list[tuple[Cones, Array]]:
    """Equal cones in one run each, in the order of `Kind`, with their rows. A cone of one row is a half-line."""
    rows_of: dict[tuple[Kind, int], list[Array]] = {}
    for run, rows in blocks(cones):
        if run.rows:
            kind = Kind.NONNEGATIVE if run.side == 1 and run.kind is not Kind.ZERO else run.kind
            rows_of.setdefault((kind, run.side), []).append(np.arange(rows.start, rows.stop))
    found = []
    for kind, side in sorted(rows_of, key=lambda cone: list(Kind).index(cone[0])):
        joined = np.concatenate(rows_of[kind, side])
        found.append((Cones(kind, side, joined.size // Cones(kind, side, 1).width), joined))
    return found


def equalities(program: ConicProgram) -> Array:
    """A mask of the rows in the zero cone."""
    is_zero = np.array([run.kind is Kind.ZERO for run in program.cones], bool)
    return is_zero.repeat([run.rows for run in program.cones])


def unpacking(side: int) -> sp.csr_array:
    """The map from a packed symmetric matrix to all its entries. Its transpose packs."""
    row, column, factor = triangle(side)
    places = np.empty((side, side), np.intp)
    places[row, column] = places[column, row] = np.arange(row.size)
    return sp.csr_array((1 / factor[places.ravel()], places.ravel(), np.arange(side * side + 1)))


def _extended(program: ConicProgram, c: Array, old: sp.sparray, new: sp.sparray, b: Array, cone: Cones) -> ConicProgram:
    """With new variables u of cost `c`, and the constraint that `b - old x - new u` lies in `cone`."""
    A = sp.csc_array(sp.block_array([[program.A, None], [old, new]], format="csc"))
    return replace(program, c=np.append(program.c, c), A=A, b=np.append(program.b, b), cones=(*program.cones, cone))
