"""The conic budgets of a design as one set, and the interior point that moves in it.

A union's pieces share the weight 1: piece j has the budget share_j T_j, so all of its budgets join the set

    {t : share_j h - G [t; u] in cones for each budget of each piece j, and the shares add up to 1}.

Once equalities and idle variables are eliminated, t = t_0 + T w, and the point solves  G w + s = h,  G'z = T'lambda.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Kind, blocks
from infsup.backends.ellitope.budgets import Budget, ConicBudget, boxed
from infsup.backends.ellitope.direct.cones import Change, Pair, Product
from infsup.backends.ellitope.direct.steps import safe
from infsup.backends.linear import Linear, stack

_CENTRING_STEPS = 60
_WIDENING = 1e-10


class Section(NamedTuple):
    """A piece's budgets, with the numbers that its groups have among all groups."""

    groups: Array
    budgets: tuple[Budget, ...]


class Member(NamedTuple):
    """Where a conic budget is in the hull."""

    rows: slice
    auxiliary: Linear


class Hull:
    def __init__(self, sections: Sequence[Section]) -> None:
        union = len(sections) > 1
        if union:
            self.groups = np.concatenate([section.groups for section in sections])
        else:
            self.groups = np.concatenate([b.groups for b in sections[0].budgets if isinstance(b, ConicBudget)])
        program = ProgramBuilder()
        t = program.variable(self.groups.size, nonnegative=True)
        t = t.scatter(self.groups, sum(section.groups.size for section in sections))
        self.shares = program.variable(len(sections), nonnegative=True) if union else Linear.of(1.0)
        self.members: dict[tuple[int, int], Member] = {}
        if union:
            program.zero(self.shares.sum() - 1)
        for j, (groups, budgets) in enumerate(sections):
            if union:
                program.nonnegative(self.shares[j] - t[groups[boxed(budgets, groups.size)]])
            for i, budget in enumerate(budgets):
                if union or isinstance(budget, ConicBudget):
                    conic = budget.conic()
                    u = program.variable(conic.G.shape[1] - conic.groups.size)
                    slack = self.shares[j] * conic.h - conic.G @ stack(t[groups[conic.groups]], u)
                    self.members[j, i] = Member(program.in_cones(slack, *conic.cones), u)
        self._reduce(ConicBudget.of(self.groups, program))

    def _reduce(self, whole: ConicBudget) -> None:
        G, self.equal = whole.G.toarray(), np.zeros(whole.h.size, bool)
        for run, rows in blocks(whole.cones):
            self.equal[rows] = run.kind is Kind.ZERO
        self.cones = Product(tuple(run for run in whole.cones if run.kind is not Kind.ZERO))
        self.whole, self.solver = whole, la.pinv(G[self.equal])
        self.origin = self.solver @ whole.h[self.equal]
        basis = la.null_space(G[self.equal]) if self.equal.any() else np.eye(G.shape[1])
        self.h, G = (whole.h - G @ self.origin)[~self.equal], (whole.G @ basis)[~self.equal]
        R, order = la.qr(G, mode="r", pivoting=True)
        pivots = np.abs(np.diag(R))
        kept = np.sort(order[: np.count_nonzero(pivots > 1e-13 * pivots.max(initial=0.0))])
        self.G, self.basis = G[:, kept], basis[:, kept]
        self.T = self.basis[: self.groups.size]

    def centre(self, weights: Array) -> tuple[HullPoint, Array]:
        """The point that maximises the sum of `weights * ln t` less the barrier, and the multipliers that hold it."""
        point = self._approach(weights)
        if point is None:
            # A set without an interior gains one; its multipliers still bound the cost of the set as given.
            self.h = self.h + _WIDENING * max(1.0, np.abs(self.h).max()) * self.cones.unit
            point = self._approach(weights)
        if point is None:
            raise np.linalg.LinAlgError("the budget is empty or unbounded")
        # The rows t >= 0 stood in for the forms, which now take over their part of the multipliers.
        z = point.pair.y.copy()
        z[: weights.size] /= 1 + weights
        return replace(point, pair=replace(point.pair, y=z)), z[: weights.size] * weights

    def _approach(self, weights: Array) -> HullPoint | None:
        targets, none = np.ones(self.h.size), np.zeros(weights.size)
        targets[: weights.size] += weights
        unit, size, residual = self.cones.unit, max(1.0, np.abs(self.h).max()), 1.0
        point = HullPoint(self, np.zeros(self.G.shape[1]), Pair(self.cones, unit * size, targets * unit / size))
        with suppress(np.linalg.LinAlgError):
            for _ in range(_CENTRING_STEPS):
                move = point.offer(none, targets, None)[1](none, none)
                step = safe([point.test(move)])
                point = point.moved(move, step)
                if step == 0:
                    break
                # No step is ever full if an auxiliary variable is unbounded, but then the multipliers stay small.
                residual *= 1 - step
                feasible = step == 1 or (residual < 1e-10 and point.pair.y.max() * size < 1e6 * targets.max())
                if feasible and np.abs(move.pair.dx / point.pair.x)[: weights.size].max() < 0.2:
                    return point
        return None


class HullMove(NamedTuple):
    dw: Array
    pair: Change


@dataclass(frozen=True, eq=False)
class HullPoint:
    hull: Hull
    w: Array
    pair: Pair  # the slack s and its multiplier z

    @property
    def variables(self) -> Array:
        """t, then the shares and the auxiliary variables."""
        return np.asarray(self.hull.origin + self.hull.basis @ self.w)

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The inverse of R, where R'R = G'W G, and T times it."""
        R = np.linalg.qr(self.pair.scaled(self.hull.G), mode="r") if self.w.size else np.zeros((0, 0))
        inverse = la.solve_triangular(R, np.eye(len(R)), check_finite=False)
        return inverse, self.hull.T @ inverse

    def compliance(self) -> Array:
        """The derivative of t in lambda."""
        root = self._factors[1]
        return np.asarray(root @ root.T)

    def offer(
        self, scalars: Array, target: float | Array, predicted: HullMove | None
    ) -> tuple[Array, Callable[[Array, Array], HullMove]]:
        """The change of t if lambda stays at `scalars`, and the move for a change of lambda and its felt part."""
        hull, pair, (inverse, root) = self.hull, self.pair, self._factors
        missing = hull.h - hull.G @ self.w - pair.x
        aim = pair.aim(target, predicted.pair if predicted else None)
        pull = inverse.T @ (hull.T.T @ scalars - hull.G.T @ (pair.y + aim - pair.weighted(missing)))

        def move(change: Array, felt: Array) -> HullMove:
            dw, dual_dw = (inverse @ (pull + root.T @ part) for part in (felt, change))
            dz = aim - pair.weighted(missing - hull.G @ dual_dw)
            # W magnifies rounding, and the bound on the cost needs G'z = T'lambda to many digits.
            error = hull.T.T @ (scalars + change) - hull.G.T @ (pair.y + dz)
            dz += pair.weighted(hull.G @ (inverse @ (error @ inverse)))
            return HullMove(dw, Change(missing - hull.G @ dw, dz))

        return root @ pull, move

    def test(self, move: HullMove) -> Callable[[float], bool]:
        return lambda step: self.pair.moved(move.pair, step).is_interior()

    def moved(self, move: HullMove, step: float) -> HullPoint:
        return HullPoint(self.hull, self.w + step * move.dw, self.pair.moved(move.pair, step))

    def multipliers(self, scalars: Array) -> Array:
        """z on all rows, the equalities too."""
        hull, z = self.hull, np.zeros(self.hull.equal.size)
        z[~hull.equal] = self.pair.y
        wanted = np.concatenate([scalars, np.zeros(hull.origin.size - scalars.size)])
        z[hull.equal] = hull.solver.T @ (wanted - hull.whole.G.T @ z)
        return z

    def infeasibility(self, scalars: Array) -> float:
        """The larger relative residual of the point's two equations."""
        hull, (s, z) = self.hull, (self.pair.x, self.pair.y)
        primal = np.abs(hull.h - hull.G @ self.w - s).max() / max(np.abs(hull.h).max(), np.abs(s).max())
        dual = np.abs(hull.G.T @ z - hull.T.T @ scalars) @ (1 + np.abs(self.w)) / (np.abs(hull.h) @ np.abs(z))
        return float(max(primal, dual))
