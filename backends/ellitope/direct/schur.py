"""A piece's forms in the Newton basis, and their Schur complement

    sum over i, j of  kernel_ij (S_k)_ij (S_l)_ij.

Written out it takes K^2 n^2 work. But the kernel only preconditions, so it may be replaced by a few blocks of rank
one, and for kernel = u v' the complement is the entrywise product of F diag(u) F' and F diag(v) F', added up by group.
"""

from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from infsup.backends.conic import Array, dense, pack, triangle, unpack
from infsup.backends.ellitope.forms import Forms

_SPREAD = 0.9  # the widest range, in logarithms, of the ratio of two kernel rows that share a block


class Pencil(Protocol):
    """The linear map from multipliers to S(lambda), and its adjoint."""

    def combine(self, multipliers: Array) -> Array: ...

    def traces(self, matrix: Array) -> Array: ...

    def schur(self, kernel: Array) -> tuple[Array, Array]:
        """A kernel near the one given, and its exact complement."""


class Stack:
    """The rows of all forms in one dense matrix: group after group, then block after block."""

    def __init__(self, forms: Forms) -> None:
        order = np.argsort(forms.groups, kind="stable")
        self.rows = np.vstack([dense(forms.rows)[order], *(dense(block.entries) for block in forms.blocks)])
        self.groups, self.count = forms.groups[order], forms.row_groups
        self.singles = np.array_equal(self.groups, np.arange(self.count))
        self.adder = sp.csr_array((np.ones(order.size), (self.groups, np.arange(order.size))), (self.count, order.size))
        self.blocks, row, entry = [], order.size, self.count
        for block in forms.blocks:
            rows, entries = block.entries.shape[0], block.height * (block.height + 1) // 2
            self.blocks.append(_Block(slice(row, row + rows), slice(entry, entry + entries), block.height))
            row, entry = row + rows, entry + entries
        self.entries = entry

    def by_group(self, values: Array) -> Array:
        return values if self.singles else np.asarray(self.adder @ values)

    def products(self, left: Array, right: Array) -> Array:
        """The traces of E, where `left @ right.T` is `rows @ E @ rows.T`."""
        plain = self.groups.size
        scalars = np.bincount(self.groups, np.einsum("ij,ij->i", left[:plain], right[:plain]), self.count)
        matrices = [pack(block.across(left) @ block.across(right).T) for block in self.blocks]
        return np.concatenate([scalars, *matrices]) if matrices else scalars

    def combine(self, rows: Array, multipliers: Array) -> Array:
        """S(lambda), for the rows in any basis."""
        multipliers = multipliers.astype(rows.dtype, copy=False)
        weighted = multipliers[self.groups, None] * rows[: self.groups.size]
        mixed = [unpack(multipliers[block.entries], block.height) @ block.across(rows) for block in self.blocks]
        if mixed:
            weighted = np.vstack([weighted, *(part.reshape(-1, rows.shape[1]) for part in mixed)], dtype=rows.dtype)
        return np.asarray(rows.T @ weighted)

    def pencil(self, rows: Array, work: DTypeLike) -> Pencil:
        """For the rows in some basis. The Schur complement is in double precision, the rest in `work`."""
        (r, n), K = self.rows.shape, self.count
        # Flops an iteration over n^2, with a pass over the forms' memory counted as some dozens.
        if not self.blocks and r * (3 * r / n + 40) > K * (K + 400):
            return _Matrices(self, rows, work)
        return _Rows(self, rows, work)


class _Block(NamedTuple):
    rows: slice
    entries: slice
    height: int

    def across(self, stacked: Array) -> Array:
        return stacked[self.rows].reshape(self.height, -1)


class _Matrices:
    """A few forms of many rows each are cheapest as matrices."""

    def __init__(self, stack: Stack, rows: Array, work: DTypeLike) -> None:
        self.side, starts = rows.shape[1], stack.adder.indptr
        self.exact = np.array([(part.T @ part).ravel() for part in np.split(rows, starts[1:-1])])
        self.forms = self.exact.astype(work, copy=False)

    def combine(self, multipliers: Array) -> Array:
        return np.asarray(multipliers.astype(self.forms.dtype) @ self.forms).reshape(self.side, self.side)

    def traces(self, matrix: Array) -> Array:
        return np.asarray(self.forms @ matrix.ravel())

    def schur(self, kernel: Array) -> tuple[Array, Array]:
        return kernel, (self.exact * kernel.ravel()) @ self.exact.T


class _Rows:
    def __init__(self, stack: Stack, rows: Array, work: DTypeLike) -> None:
        self.stack, self.exact, self.rows = stack, rows, rows.astype(work, copy=False)

    def combine(self, multipliers: Array) -> Array:
        return self.stack.combine(self.rows, multipliers)

    def traces(self, matrix: Array) -> Array:
        return self.stack.products(self.rows @ matrix, self.rows)

    def schur(self, kernel: Array) -> tuple[Array, Array]:
        stack, plain = self.stack, self.stack.groups.size
        half, columns = np.zeros_like(kernel), np.ascontiguousarray(self.exact.T)
        by_row, complement = np.zeros((plain, plain)), np.zeros((stack.entries, stack.entries))
        for members, u, others, v in _rank_one_blocks(kernel):
            half[members[:, None], others] = u[:, None] * v
            left, right = columns[members] * np.sqrt(2 * u)[:, None], columns[others] * np.sqrt(v)[:, None]
            left, right = left.T @ left, right.T @ right
            self._add_blocks(complement, left, right)
            left *= right
            by_row += left[:plain, :plain]
        complement[: stack.count, : stack.count] = stack.by_group(stack.by_group(by_row).T)
        return half + half.T, complement

    def _add_blocks(self, complement: Array, left: Array, right: Array) -> None:
        stack, plain = self.stack, self.stack.groups.size
        for i, block in enumerate(stack.blocks):
            width = (block.rows.stop - block.rows.start) // block.height
            mixed = [gram[:plain, block.rows].reshape(plain, block.height, width) for gram in (left, right)]
            part = stack.by_group(_packed(mixed[0] @ mixed[1].swapaxes(1, 2)))
            complement[: stack.count, block.entries] += part
            complement[block.entries, : stack.count] += part.T
            for other in stack.blocks[: i + 1]:
                shape = block.height, width, other.height, -1
                first, second = (
                    gram[block.rows, other.rows].reshape(shape).swapaxes(1, 2).reshape(block.height * other.height, -1)
                    for gram in (left, right)
                )
                products = (first @ second.T).reshape((block.height, other.height) * 2)
                part = _packed(_packed(products.transpose(1, 3, 0, 2)).transpose(2, 0, 1))
                complement[block.entries, other.entries] += part
                if other is not block:
                    complement[other.entries, block.entries] += part.T


def _packed(matrices: Array) -> Array:
    """The symmetric parts, packed."""
    row, column, factor = triangle(matrices.shape[-1])
    return np.asarray((matrices[..., row, column] + matrices[..., column, row]) * (factor / 2))


def _rank_one_blocks(kernel: Array) -> list[tuple[Array, Array, Array, Array]]:
    """Rows, u, columns and v of disjoint positive blocks u v' that, with their transposes, are near the kernel."""
    found, others, logs = [], np.arange(len(kernel)), np.log(kernel).astype(np.float32)
    while others.size:
        ratios = logs - logs[others.size // 2, :, None]  # the kernel is symmetric, and columns reduce faster
        high, low = ratios.max(axis=0), ratios.min(axis=0)
        apart = high - low > _SPREAD
        alike, rest = np.flatnonzero(~apart), np.flatnonzero(apart)
        levels = (high + low)[alike].astype(float) / 2
        v = np.exp((logs[alike].sum(axis=0) - levels.sum()) / levels.size)
        v[alike] /= 2
        found.append((others[alike], np.exp(levels), others, v))
        others, logs = others[rest], logs.take(rest, axis=0).take(rest, axis=1)
    return found
