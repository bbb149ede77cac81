"""Vectors of affine functions of a program's variables. Matrices are such vectors in C order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array

Operand: TypeAlias = "Linear | Array | float"
_NO_INDICES = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Linear:
    """Coefficients are kept as triplets, since on small programs a sparse matrix costs more than its arithmetic."""

    rows: Array
    columns: Array
    values: Array
    constant: Array

    # NumPy and SciPy then leave `array + linear` and `matrix @ linear` to this class.
    __array_ufunc__ = None

    @staticmethod
    def of(operand: Operand, size: int | None = None) -> Linear:
        """The operand as a `Linear`; one of a single entry is repeated to `size`."""
        if not isinstance(operand, Linear):
            operand = Linear(_NO_INDICES, _NO_INDICES, np.zeros(0), np.asarray(operand, float).ravel())
        if size is None or size == operand.size:
            return operand
        if operand.size != 1:
            raise ValueError(f"{operand.size} entries cannot stand for {size}")
        rows = np.repeat(np.arange(size), operand.columns.size)
        return Linear(
            rows, np.tile(operand.columns, size), np.tile(operand.values, size), operand.constant.repeat(size)
        )

    @property
    def size(self) -> int:
        return self.constant.size

    def matrix(self, variables: int | None = None) -> sp.csr_array:
        width = self.columns.max(initial=-1) + 1 if variables is None else variables
        return sp.csr_array((self.values, (self.rows, self.columns)), shape=(self.size, width))

    def at(self, x: Array) -> Array:
        value: Array = self.constant + np.bincount(self.rows, self.values * x[self.columns], self.size)
        return value

    def sum(self) -> Linear:
        return Linear(np.zeros_like(self.rows), self.columns, self.values, self.constant.sum(keepdims=True))

    def scatter(self, places: Array, size: int) -> Linear:
        """A vector of `size` entries, where entry `i` of this one is added at `places[i]`."""
        constant = np.bincount(places, self.constant, size).astype(float, copy=False)  # of no places, it is integer
        return Linear(places[self.rows], self.columns, self.values, constant)

    def __add__(self, other: Operand) -> Linear:
        other = Linear.of(other)
        size = other.size if self.size == 1 else self.size
        left, right = Linear.of(self, size), Linear.of(other, size)
        return Linear(
            np.concatenate([left.rows, right.rows]),
            np.concatenate([left.columns, right.columns]),
            np.concatenate([left.values, right.values]),
            left.constant + right.constant,
        )

    __radd__ = __add__

    def __neg__(self) -> Linear:
        return Linear(self.rows, self.columns, -self.values, -self.constant)

    def __sub__(self, other: Operand) -> Linear:
        return self + -other

    def __rsub__(self, other: Operand) -> Linear:
        return -self + other

    def __mul__(self, factor: Array | float) -> Linear:
        factors = np.ravel(factor)
        if factors.size == 1:
            return Linear(self.rows, self.columns, self.values * factors, self.constant * factors)
        wide = Linear.of(self, factors.size)
        return Linear(wide.rows, wide.columns, wide.values * factors[wide.rows], wide.constant * factors)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Array | float) -> Linear:
        return self * (1 / divisor)

    def __rmatmul__(self, left: Array | sp.sparray) -> Linear:
        """A matrix times this vector; a vector on the left gives the inner product."""
        if left.ndim == 1:
            if left.size != self.size:
                raise ValueError(f"no inner product of {left.size} entries with {self.size}")
            return (self * left).sum()
        constant = np.ravel(left @ self.constant)  # a sparse matrix of one row may give a scalar
        if self.rows.size == self.size and np.array_equal(self.rows, np.arange(self.size)):
            if isinstance(left, np.ndarray):
                row, column = np.nonzero(left)
                values = left[row, column]
            else:
                entries = left.tocoo()
                row, column, values = entries.row, entries.col, entries.data
            return Linear(row, self.columns[column], values * self.values[column], constant)
        product = (sp.csr_array(left) @ self.matrix()).tocoo()
        return Linear(product.row, product.col, product.data, constant)

    def __getitem__(self, index: Any) -> Linear:
        """The entries that a slice or an index array of any shape picks, flattened."""
        picked = np.arange(self.size)[index].ravel()
        counts = np.bincount(self.rows, minlength=self.size)
        starts, lengths = (np.cumsum(counts) - counts)[picked], counts[picked]
        rows = np.repeat(np.arange(picked.size), lengths)
        within = np.arange(rows.size) - (np.cumsum(lengths) - lengths)[rows]
        source = np.argsort(self.rows, kind="stable")[starts[rows] + within]
        return Linear(rows, self.columns[source], self.values[source], self.constant[picked])


def stack(*operands: Operand) -> Linear:
    parts = [Linear.of(operand) for operand in operands] or [Linear.of(np.zeros(0))]
    starts = np.cumsum([0, *(part.size for part in parts)])
    return Linear(
        np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)]),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.constant for part in parts]),
    )


def side_by_side(height: int, *operands: Operand) -> Linear:
    """Matrices of `height` rows each, joined along their columns."""
    parts = [Linear.of(operand) for operand in operands]
    joined = stack(*parts)
    if height <= 1:
        return joined
    places = np.arange(joined.size).reshape(height, -1)
    ends = np.cumsum([part.size // height for part in parts])
    return joined.scatter(np.concatenate([part.ravel() for part in np.split(places, ends[:-1], axis=1)]), joined.size)


def transpose(matrix: Linear, height: int) -> Linear:
    return matrix.scatter(np.arange(matrix.size).reshape(-1, max(height, 1)).T.ravel(), matrix.size)


def diagonal(entries: Operand, side: int) -> Linear:
    return Linear.of(entries, side).scatter(np.arange(side) * (side + 1), side * side)


def symmetric_blocks(top: Operand, below: Operand, bottom: Operand) -> Linear:
    """The matrix [top, below'; below, bottom]."""
    upper, lower = (round(Linear.of(corner).size ** 0.5) for corner in (top, bottom))
    return stack(side_by_side(upper, top, transpose(Linear.of(below), lower)), side_by_side(lower, below, bottom))
