"""Predictions of time and memory for one solve, from a program's size alone."""

from infsup.backends.conic import ConicSize, Kind
from infsup.backends.protocol import Cost

_ITERATIONS = 20


def sparse_interior_point(size: ConicSize) -> Cost:
    """One sparse factorisation an iteration, in which a semidefinite cone of d rows is a dense d x d block."""
    rows = squares = cubes = 0.0
    for run in size.cones:
        rows += run.rows
        if run.kind is Kind.SEMIDEFINITE:
            squares += run.copies * float(run.width) ** 2
            cubes += run.copies * float(run.width) ** 3
    entries = size.nonzeros + rows + size.variables
    # The pattern is unknown. A dense matrix with this many entries leaves a dense core of this side.
    core = min(size.variables, rows, size.nonzeros**0.5)
    iteration = 1e-7 * entries + 2e-8 * squares + 1e-11 * cubes + 1e-10 * size.nonzeros * core
    return Cost(1e-4 + _ITERATIONS * iteration, 1e6 + 400 * entries + 60 * squares + 16 * core**2)
