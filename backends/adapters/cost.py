"""Predictions of time and memory for one solve, from a program's size alone. Memory errs high."""

from infsup.backends.conic import ConicSize, Kind
from infsup.backends.protocol import Cost

ITERATIONS = 20  # of an interior-point method, whatever the size
_SPLITTING_ITERATIONS = 2000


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
    iteration = 1e-7 * entries + 1e-6 * rows + 2e-8 * squares + 1e-11 * cubes + 1e-10 * size.nonzeros * core
    memory = 1e6 + 200 * size.nonzeros + 1000 * (rows + size.variables) + 64 * squares + 16 * core**2
    return Cost(1e-4 + ITERATIONS * iteration, memory)


def dense_interior_point(size: ConicSize) -> Cost:
    """The scaled matrix is kept dense, with semidefinite cones unpacked, and is factorised in each iteration."""
    rows = sum(run.rows * (2.0 if run.kind is Kind.SEMIDEFINITE else 1.0) for run in size.cones)
    variables = size.variables + 1.0
    iteration = 1e-3 + variables * (1e-10 * rows * variables + 4e-10 * _eigen_work(size) + 5e-8 * rows)
    return Cost(ITERATIONS * iteration, 1e7 + 48 * variables * (rows + variables) + 400 * size.nonzeros + 1000 * rows)


def splitting(size: ConicSize) -> Cost:
    """One factorisation, then many cheap iterations, each with an eigendecomposition for every semidefinite cone."""
    rows = sum(run.rows for run in size.cones)
    core = min(size.variables, rows, size.nonzeros**0.5)
    iteration = 5e-9 * size.nonzeros + 1e-7 * (rows + size.variables) + 2e-9 * _eigen_work(size)
    memory = 1e6 + 200 * size.nonzeros + 1000 * (rows + size.variables) + 16 * core**2
    return Cost(1e-9 * size.nonzeros * core + _SPLITTING_ITERATIONS * iteration, memory)


def _eigen_work(size: ConicSize) -> float:
    return sum(run.copies * float(run.side) ** 3 for run in size.cones if run.kind is Kind.SEMIDEFINITE)
