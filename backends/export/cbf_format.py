"""The Conic Benchmark Format, version 3."""

from collections.abc import Iterable

import numpy as np

from infsup.backends.conic import ConicProgram, Kind, triangle
from infsup.backends.export.entries import lines, slacks, writable
from infsup.backends.rewrites import gathered

_DOMAINS = {Kind.ZERO: "L=", Kind.NONNEGATIVE: "L+", Kind.SECOND_ORDER: "Q", Kind.EXPONENTIAL: "EXP"}


def cbf(program: ConicProgram) -> str:
    """The program's own variables come first, and the optimal value is the same."""
    program = writable(program)
    matrix, variables = slacks(program), program.c.size
    domains: list[str] = []
    sides: list[int] = []
    scalar_rows = [np.zeros(0, np.intp)]
    slopes: list[str] = []
    constants: list[str] = []
    for run, rows in gathered(program.cones):
        if run.kind is Kind.SEMIDEFINITE:
            found = matrix[rows].tocoo()
            cone, place = np.divmod(found.row, run.width)
            upper, lower, factor = (part[place] for part in triangle(run.side))
            table = (cone + len(sides), found.col - 1, lower, upper, found.data / factor)
            slopes += lines(*(column[found.col > 0] for column in table))
            constants += lines(*(column[found.col == 0] for column in (table[0], *table[2:])))
            sides += [run.side] * run.copies
        else:
            name = _DOMAINS[run.kind]
            domains += [f"{name} {run.rows}"] if run.side == 1 else [f"{name} {run.side}"] * run.copies
            # The format orders the exponential cone backwards.
            scalar_rows.append(rows.reshape(-1, 3)[:, ::-1].ravel() if run.kind is Kind.EXPONENTIAL else rows)
    scalars = matrix[np.concatenate(scalar_rows)]
    A, b, used = scalars[:, 1:].tocoo(), scalars[:, :1].tocoo(), np.flatnonzero(program.c)
    sections = [
        "VER\n3\n",
        "OBJSENSE\nMIN\n",
        f"VAR\n{variables} 1\nF {variables}\n",
        _section("PSDCON", map(str, sides)),
        _section("CON", domains, f"{scalars.shape[0]} "),
        _section("OBJACOORD", lines(used, program.c[used])),
        f"OBJBCOORD\n{float(program.offset)!r}\n" if program.offset else "",
        _section("ACOORD", lines(A.row, A.col, A.data)),
        _section("BCOORD", lines(b.row, b.data)),
        _section("HCOORD", slopes),
        _section("DCOORD", constants),
    ]
    return "\n".join(filter(None, sections))


def _section(keyword: str, entries: Iterable[str], before_count: str = "") -> str:
    body = list(entries)
    return "\n".join([keyword, f"{before_count}{len(body)}", *body, ""]) if body else ""
