"""A centred ellitope or spectratope.

    {y : |M_k y|^2 <= t_k for each group of rows, S_k[y] S_k[y]' <= t_k I for each block, for some t in T}

Multipliers give it the matrix S(lambda) = sum of lambda_k M_k'M_k + sum of M_k'(Lambda_k kron I) M_k, where a block's
M_k maps y to the entries of S_k[y].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array, dense
from infsup.backends.ellitope.budgets import Ball, Budget, support

Matrix: TypeAlias = Array | sp.csr_array


class Multipliers(NamedTuple):
    scalars: Array  # lambda, one for each group; a block's is at least the trace of its matrix
    matrices: tuple[Array, ...] = ()  # Lambda, one for each block
    cones: tuple[Array, ...] = ()  # z, one for each budget; empty for a ball

    def times(self, factor: float) -> "Multipliers":
        matrices, cones = (tuple(factor * part for part in parts) for parts in (self.matrices, self.cones))
        return Multipliers(factor * self.scalars, matrices, cones)


def zero_multipliers(count: int, heights: tuple[int, ...], budgets: tuple[Budget, ...]) -> Multipliers:
    cones = tuple(np.zeros(0 if isinstance(budget, Ball) else budget.h.size) for budget in budgets)
    return Multipliers(np.zeros(count), tuple(np.zeros((height, height)) for height in heights), cones)


class Prior(NamedTuple):
    """The covariance Q = V V', whose traces are at most `share * t`. The shares of a union's pieces add up to 1."""

    V: Array
    t: Array
    auxiliary: tuple[Array, ...] = ()  # u, one for each budget; empty for a ball
    share: float = 1.0


@dataclass(frozen=True, eq=False)
class Block:
    """`entries @ y` is the matrix S[y], of `height` rows, in C order. Its multiplier has side `height`."""

    entries: Matrix
    height: int

    @property
    def width(self) -> int:
        return int(self.entries.shape[0]) // self.height

    def combine(self, multiplier: Array) -> Array:
        weighted = multiplier @ dense(self.entries).reshape(self.height, -1)
        return np.asarray(self.entries.T @ weighted.reshape(self.entries.shape))

    def moment(self, V: Array) -> Array:
        """The mean of S[y] S[y]' when y has covariance V V'."""
        images = (self.entries @ V).reshape(self.height, -1)
        return np.asarray(images @ images.T)


@dataclass(frozen=True, eq=False)
class Forms:
    """Row `i` belongs to group `groups[i]`. These run from 0, and the blocks take the numbers after them.

    The sum of all the forms is positive definite. A group that no budget names has t_k = 1.
    """

    rows: Matrix
    groups: Array
    blocks: tuple[Block, ...] = ()
    budgets: tuple[Budget, ...] = ()

    @property
    def dimension(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def row_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def count(self) -> int:
        return self.row_groups + len(self.blocks)

    def zero_multipliers(self) -> Multipliers:
        return zero_multipliers(self.count, tuple(block.height for block in self.blocks), self.budgets)

    def combine(self, multipliers: Multipliers) -> Array:
        """S(lambda)."""
        total = np.asarray(self.rows.T @ (multipliers.scalars[self.groups, None] * dense(self.rows)))
        for block, multiplier in zip(self.blocks, multipliers.matrices, strict=True):
            total += block.combine(multiplier)
        return total

    def cost(self, multipliers: Multipliers) -> float:
        """phi(lambda), taking the multipliers as feasible."""
        return support(self.budgets, multipliers.scalars, multipliers.cones)

    def row_traces(self, V: Array) -> Array:
        images = self.rows @ V
        return np.bincount(self.groups, np.einsum("ij,ij->i", images, images), self.row_groups)

    def traces(self, V: Array) -> Array:
        """The least t that the covariance V V' needs: Tr(S_k V V'), or for a block its moment's largest eigenvalue."""
        return np.concatenate([self.row_traces(V), [np.linalg.eigvalsh(b.moment(V))[-1] for b in self.blocks]])
