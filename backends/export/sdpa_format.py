"""The sparse SDPA format: minimise c'x subject to sum_i x_i F_i - F_0 being semidefinite.

An equality is two inequalities, and |u| <= t is the arrow matrix [t, u'; u, t I].
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array, Cones, ConicProgram, Kind, triangle
from infsup.backends.export.entries import lines, slacks, writable
from infsup.backends.rewrites import gathered


def sdpa(program: ConicProgram) -> str:
    """The program's own variables come first, and the optimal value is the same."""
    if any(run.kind is Kind.EXPONENTIAL and run.rows for run in program.cones):
        raise ValueError("the SDPA format has no exponential cones, which this program needs; export it as .cbf")
    program = _without_offset(writable(program))
    matrix, runs = slacks(program), gathered(program.cones)
    sides: list[int] = []
    tables = []
    linear = [sign * matrix[rows] for run, rows in runs if run.side == 1 for sign in _signs(run)]
    if linear:
        found = sp.vstack(linear).tocoo()
        tables.append((found.col, np.zeros_like(found.row), found.row, found.row, found.data))
        sides.append(-found.shape[0])  # a negative side marks a diagonal block
    for run, rows in runs:
        if run.side > 1:
            source, row, column, divisor = _layout(run)
            found = matrix[rows.reshape(run.copies, -1)[:, source].ravel()].tocoo()
            cone, place = np.divmod(found.row, source.size)
            tables.append((found.col, cone + len(sides), row[place], column[place], found.data / divisor[place]))
            sides += [run.side] * run.copies
    term, block, row, column, value = map(np.concatenate, zip(*tables, strict=True))
    order = np.lexsort((column, row, block, term))
    table = (term, block + 1, row + 1, column + 1, np.where(term == 0, -value, value))
    head = ([program.c.size], [len(sides)], sides, program.c.tolist())
    return "\n".join([*(" ".join(map(repr, line)) for line in head), *lines(*(part[order] for part in table)), ""])


def _signs(run: Cones) -> tuple[int, ...]:
    return (1, -1) if run.kind is Kind.ZERO else (1,)


def _layout(run: Cones) -> tuple[Array, Array, Array, Array]:
    """For each entry of a block's upper triangle: the cone's row that it holds, its row, its column, and a divisor."""
    if run.kind is Kind.SEMIDEFINITE:
        return np.arange(run.width), *triangle(run.side)
    whole, tail = np.arange(run.side), np.arange(1, run.side)
    return np.r_[0 * whole, tail], np.r_[whole, 0 * tail], np.r_[whole, tail], np.ones(2 * run.side - 1)


def _without_offset(program: ConicProgram) -> ConicProgram:
    """The format has no constant, so minimise a last variable that is at least the offset."""
    if not program.offset:
        return program
    A = sp.csc_array(sp.block_diag([program.A, [[-1.0]]], format="csc"))
    c, b = np.append(program.c, 1.0), np.append(program.b, -program.offset)
    return replace(program, c=c, A=A, b=b, cones=(*program.cones, Cones(Kind.NONNEGATIVE, 1, 1)), offset=0.0)
