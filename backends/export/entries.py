"""What the formats share: a linear objective, and constraints as lists of coordinates."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.base import fault
from infsup.backends.conic import Array, ConicProgram
from infsup.backends.rewrites import with_linear_objective, with_nothing_empty


def writable(program: ConicProgram) -> ConicProgram:
    if reason := fault(program):
        raise ValueError(reason)
    return with_nothing_empty(with_linear_objective(program))


def slacks(program: ConicProgram) -> sp.csr_array:
    """The matrix [b, -A], whose rows give the slacks from (1, x)."""
    matrix = sp.hstack([sp.csc_array(program.b[:, None]), -program.A], format="csr")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def lines(*columns: Array) -> Iterable[str]:
    """A line for each row of a table. Floats get the digits that bring them back exactly."""
    return (" ".join(map(repr, row)) for row in zip(*(np.asarray(column).tolist() for column in columns), strict=True))
