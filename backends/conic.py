"""The one conic form.

    minimise  |F x|^2 / 2 + c'x + offset   subject to   b - A x in K

The multiplier z lies in the dual of K and satisfies F'F x + c + A'z = 0.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]


class Kind(StrEnum):
    ZERO = "zero"
    NONNEGATIVE = "nonnegative"
    SECOND_ORDER = "second-order"  # (t, x) with |x| <= t
    SEMIDEFINITE = "semidefinite"  # the upper triangle by columns, off-diagonal entries times sqrt(2)
    EXPONENTIAL = "exponential"  # (x, y, z) with y exp(x / y) <= z


class Cones(NamedTuple):
    """A run of equal cones. `side` is a matrix's side, or else the rows of one cone (1 for the linear kinds)."""

    kind: Kind
    side: int
    copies: int

    @property
    def width(self) -> int:
        return self.side * (self.side + 1) // 2 if self.kind is Kind.SEMIDEFINITE else self.side

    @property
    def rows(self) -> int:
        return self.width * self.copies


@dataclass(frozen=True)
class ConicSize:
    """What is known of a program before it is built, which is enough to predict its cost."""

    variables: int
    cones: tuple[Cones, ...]
    nonzeros: int


@dataclass(frozen=True, eq=False)
class ConicProgram:
    c: Array
    A: sp.csc_array
    b: Array
    cones: tuple[Cones, ...]
    F: sp.csc_array | None = None
    offset: float = 0.0

    @property
    def size(self) -> ConicSize:
        return ConicSize(self.c.size, self.cones, self.A.nnz + (0 if self.F is None else self.F.nnz))


def blocks(cones: tuple[Cones, ...]) -> list[tuple[Cones, slice]]:
    """Each run of cones with the rows that it takes."""
    found, start = [], 0
    for run in cones:
        found.append((run, slice(start, start + run.rows)))
        start += run.rows
    return found


def triangle(side: int) -> tuple[Array, Array, Array]:
    """The row, the column and the factor of each entry of a packed symmetric matrix."""
    column, row = np.tril_indices(side)
    return row, column, np.where(row == column, 1.0, np.sqrt(2.0))


def pack(matrices: Array) -> Array:
    """Symmetric matrices, on the last two axes, as points of the semidefinite cone."""
    row, column, factor = triangle(matrices.shape[-1])
    packed: Array = matrices[..., row, column] * factor
    return packed


def unpack(packed: Array, side: int) -> Array:
    row, column, factor = triangle(side)
    matrices = np.empty((*packed.shape[:-1], side, side))
    matrices[..., row, column] = matrices[..., column, row] = packed / factor
    return matrices


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix)
