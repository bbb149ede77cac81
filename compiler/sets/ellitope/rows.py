"""Stacks of affine rows. Constraints may come one by one in thousands, so none of them costs a SciPy call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.model.affine import Affine, Space
from infsup.model.operators import Array, Identity, Matrix, Operator

NONE = np.zeros(0, np.intp)
_SMALL = 20_000  # entries; below this a dense matrix is quicker whatever it holds


def spread(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """The indices of consecutive runs, and the number of the run that each belongs to."""
    owners = np.repeat(np.arange(lengths.size), lengths)
    return np.arange(owners.size) + (starts - np.cumsum(lengths) + lengths)[owners], owners


@dataclass(frozen=True, eq=False)
class Rows:
    """`matrix @ v + constant`. The nonzero entries are listed in order of row, then of column."""

    row: Array
    column: Array
    values: Array
    constant: Array
    width: int

    @staticmethod
    def empty(width: int) -> Rows:
        return Rows(NONE, NONE, np.zeros(0), np.zeros(0), width)

    @staticmethod
    def of(expressions: Sequence[Affine], space: Space) -> Rows:
        places, counts, columns, values, top = [], [], [], [], 0
        for expression in expressions:
            for variable, operator in expression.terms.items():
                pointers, indices, data = _compressed(operator)
                places.append((top, space.places[variable].start, pointers.size, data.size))
                counts.append(pointers)
                columns.append(indices)
                values.append(data)
            top += expression.rows
        constant = np.concatenate([np.zeros(0), *(expression.constant for expression in expressions)])
        if not places:
            return Rows(NONE, NONE, np.zeros(0), constant, space.size)
        tops, lefts, heights, sizes = np.array(places).T
        # The step from one term's last pointer to the next one's first is never positive.
        row = np.repeat(spread(tops, heights)[0][:-1], np.maximum(np.diff(np.concatenate(counts)), 0))
        column, entries = np.concatenate(columns) + np.repeat(lefts, sizes), np.concatenate(values).astype(float)
        order = np.argsort(row * space.size + column, kind="stable")
        order = order[entries[order] != 0]
        return Rows(row[order], column[order], entries[order], constant, space.size)

    @staticmethod
    def joined(*parts: Rows) -> Rows:
        filled = [part for part in parts if len(part)] or [parts[0]]
        if len(filled) == 1:
            return filled[0]
        tops = np.cumsum([0, *map(len, filled)])
        return Rows(
            np.concatenate([part.row + top for part, top in zip(filled, tops, strict=False)]),
            np.concatenate([part.column for part in filled]),
            np.concatenate([part.values for part in filled]),
            np.concatenate([part.constant for part in filled]),
            parts[0].width,
        )

    def __len__(self) -> int:
        return self.constant.size

    @property
    def counts(self) -> Array:
        return np.bincount(self.row, minlength=len(self))

    def take(self, picked: Array) -> Rows:
        """The rows that an index array or a mask picks."""
        picked = np.flatnonzero(picked) if picked.dtype == bool else picked
        if not picked.size:
            return Rows.empty(self.width)
        counts = self.counts
        source, row = spread((np.cumsum(counts) - counts)[picked], counts[picked])
        return Rows(row, self.column[source], self.values[source], self.constant[picked], self.width)

    def times(self, factors: Array) -> Rows:
        return Rows(self.row, self.column, self.values * factors[self.row], self.constant * factors, self.width)

    def plus(self, amounts: Array | float) -> Rows:
        return Rows(self.row, self.column, self.values, self.constant + amounts, self.width)

    def in_units(self, units: Array) -> Rows:
        return Rows(self.row, self.column, self.values * units[self.column], self.constant, self.width)

    def at(self, v: Array) -> Array:
        return np.asarray(self.constant + np.bincount(self.row, self.values * v[self.column], len(self)))

    def sizes(self, reach: Array) -> Array:
        """The sum of each row's terms in absolute value, which sets the scale of its rounding."""
        terms = np.bincount(self.row, np.abs(self.values) * reach[self.column], len(self))
        return np.asarray(np.abs(self.constant) + terms)

    def lengths(self) -> Array:
        return np.sqrt(np.bincount(self.row, self.values**2, len(self)))

    def column_lengths(self) -> Array:
        return np.sqrt(np.bincount(self.column, self.values**2, self.width))

    def dense(self) -> Array:
        matrix = np.zeros((len(self), self.width))
        matrix[self.row, self.column] = self.values
        return matrix

    def sparse(self) -> sp.csr_array:
        pointers = np.concatenate([[0], np.cumsum(self.counts)])
        return sp.csr_array((self.values, self.column, pointers), shape=(len(self), self.width))

    def matrix(self) -> Matrix:
        return self.dense() if len(self) * self.width <= max(_SMALL, 10 * self.values.size) else self.sparse()


def _compressed(operator: Operator) -> tuple[Array, Array, Array]:
    """Row pointers, columns and values."""
    if isinstance(operator, Identity):
        places = np.arange(operator.size + 1)
        return places, places[:-1], np.ones(operator.size)
    matrix = operator.matrix()
    if isinstance(matrix, np.ndarray):
        height, width = matrix.shape
        return np.arange(height + 1) * width, np.arange(matrix.size) % max(width, 1), matrix.ravel()
    matrix = matrix if matrix.format == "csr" else matrix.tocsr()
    return matrix.indptr, matrix.indices, matrix.data
