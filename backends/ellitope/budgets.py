"""The set T that bounds an ellitope's forms, as a product of budgets.

A group that no budget names has t_k <= 1. Only the support function phi(lambda) = max of lambda't over T enters a
design, and for T = {t : h - G [t; u] in cones} it is the least h'z over z in the dual cones with G'z = [lambda; 0].
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, ConicSize
from infsup.backends.linear import Linear
from infsup.backends.powers import p_norm


@dataclass(frozen=True, eq=False)
class ConicBudget:
    """The t, an entry for each of `groups`, with `h - G [t; u]` in the cones for some u. Bounded where t >= 0."""

    groups: Array
    G: sp.csr_array
    h: Array
    cones: tuple[Cones, ...]

    @staticmethod
    def of(groups: Array, constraints: ProgramBuilder) -> ConicBudget:
        """The set that a builder's constraints describe; its first variables are t."""
        program = constraints.minimise(0.0)
        return ConicBudget(groups, sp.csr_array(program.A), program.b, program.cones)

    @property
    def size(self) -> ConicSize:
        return ConicSize(self.G.shape[1], self.cones, self.G.nnz)

    def conic(self) -> ConicBudget:
        return self


@dataclass(frozen=True, eq=False)
class Ball:
    """`norm(e, p) <= 1` for 2 < p < inf, where t_k = e_k^2: the unit ball of the p/2 norm."""

    groups: Array
    p: float

    def support(self, multipliers: Array) -> float:
        return _norm(multipliers, self.p / (self.p - 2))

    def gauge(self, t: Array) -> float:
        return _norm(t, self.p / 2)

    @property
    def size(self) -> ConicSize:
        return ball_size(self.groups.size, self.p)

    def conic(self) -> ConicBudget:
        program = ProgramBuilder()
        p_norm(program, Linear.of(1.0), program.variable(self.groups.size), self.p / 2)
        return ConicBudget.of(self.groups, program)


Budget: TypeAlias = Ball | ConicBudget


def ball_size(count: int, p: float) -> ConicSize:
    two, pairs = Ball(np.arange(2), p).conic().size, (count + 1) // 2
    cones = tuple(run._replace(copies=run.copies * pairs) for run in two.cones)
    return ConicSize(two.variables * pairs, cones, two.nonzeros * pairs)


def boxed(budgets: tuple[Budget, ...], count: int) -> Array:
    """The groups, out of `count`, that no budget names."""
    unnamed = np.ones(count, bool)
    for budget in budgets:
        unnamed[budget.groups] = False
    return np.flatnonzero(unnamed)


def support(budgets: tuple[Budget, ...], scalars: Array, cones: tuple[Array, ...]) -> float:
    """phi(lambda). A conic budget's part is h'z, which is a bound only as far as its multipliers z are feasible."""
    parts = (
        budget.support(scalars[budget.groups]) if isinstance(budget, Ball) else budget.h @ z
        for budget, z in zip(budgets, cones, strict=True)
    )
    return float(scalars[boxed(budgets, scalars.size)].sum() + sum(parts))


def gauge(budgets: tuple[Budget, ...], traces: Array, t: Array) -> float:
    """The least g for which g T dominates the traces. Of a conic budget it uses only the point `t`."""
    found = traces[boxed(budgets, traces.size)].max(initial=0.0)
    for budget in budgets:
        used = traces[budget.groups]
        if isinstance(budget, Ball):
            found = max(found, budget.gauge(used))
        else:
            found = max(found, (used / np.maximum(t[budget.groups], 1e-150)).max(initial=0.0))
    return float(found)


def _norm(entries: Array, power: float) -> float:
    largest = np.abs(entries).max(initial=0.0)
    return float(largest * np.sum(np.abs(entries / largest) ** power) ** (1 / power)) if largest else 0.0
