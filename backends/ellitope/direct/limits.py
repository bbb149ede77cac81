"""The half of the interior point that limits the prior: multipliers, slacks and the point t of T.

    traces(Q) + slack = t,    slack * multipliers = mu,    t maximises lambda't over T

A block's trace, slack and multiplier are packed matrices. Linearised and eliminated, these equations tell the other
half only that  traces(dQ) = room + C d(multipliers),  where the compliance C is positive definite.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array, Cones, Kind, unpack
from infsup.backends.ellitope.budgets import Ball, Budget, ConicBudget
from infsup.backends.ellitope.direct.cones import Change, Pair, Product
from infsup.backends.ellitope.direct.hull import Hull, HullMove, HullPoint, Section
from infsup.backends.ellitope.forms import Multipliers, Prior


class Groups(NamedTuple):
    """What the limits need to know of a piece."""

    ranks: Array  # roughly how many directions each group limits; for a block, each of its rows
    heights: tuple[int, ...]  # of the blocks, which are the last groups
    budgets: tuple[Budget, ...]


class Layout:
    """The multipliers of all pieces in one vector. `owners` gives the group of each entry."""

    def __init__(self, pieces: Sequence[Groups]) -> None:
        self.pieces, self.count = pieces, 0
        self.sections: list[Section] = []
        self.entries: list[slice] = []
        cones, widths = [], []
        for ranks, heights, budgets in pieces:
            own = [Cones(Kind.NONNEGATIVE, 1, ranks.size - len(heights))]
            own += [Cones(Kind.SEMIDEFINITE, height, 1) for height in heights]
            start = self.entries[-1].stop if self.entries else 0
            self.entries.append(slice(start, start + sum(run.rows for run in own)))
            self.sections.append(Section(self.count + np.arange(ranks.size), budgets))
            self.count += ranks.size
            cones += own
            widths += [np.full(run.copies, run.width) for run in own]
        self.cones = Product(tuple(cones))
        self.owners = np.repeat(np.arange(self.count), np.concatenate(widths))
        self.balls = [b for b in pieces[0].budgets if isinstance(b, Ball)] if len(pieces) == 1 else []

    def spread(self, t: Array) -> Array:
        """t_k, or t_k I for a block."""
        return np.asarray(self.cones.unit * t[self.owners])

    def totals(self, entries: Array) -> Array:
        """lambda_k, or the trace for a block."""
        return np.bincount(self.owners, self.cones.unit * entries, self.count)


class Response(NamedTuple):
    """The derivative of t in lambda: `diag(diagonal) - downdates downdates'`, and `block` on the groups `within`."""

    diagonal: Array
    downdates: Array
    within: Array
    block: Array


class Reply(NamedTuple):
    """The other half's changes. After an inexact solve, traces = room + C felt holds for `felt` near `multipliers`."""

    multipliers: Array
    felt: Array
    traces: Array


class LimitsMove(NamedTuple):
    pair: Change
    dt: Array
    hull: HullMove | None


@dataclass(frozen=True, eq=False)
class Limits:
    layout: Layout
    pair: Pair  # the multipliers and the slacks
    t: Array
    hull: HullPoint | None

    @staticmethod
    def start(pieces: Sequence[Groups]) -> Limits:
        """The centre of T, weighted by rank, before any prior takes up the slack."""
        layout = Layout(pieces)
        weights = layout.totals(layout.spread(np.concatenate([piece.ranks for piece in pieces])))
        t, scalars, point = np.ones(layout.count), weights.copy(), None
        for ball in layout.balls:
            t[ball.groups] = (weights[ball.groups] / weights[ball.groups].sum()) ** (2 / ball.p)
            scalars[ball.groups] /= t[ball.groups]
        if len(pieces) > 1 or any(isinstance(budget, ConicBudget) for budget in pieces[0].budgets):
            hull = Hull(layout.sections)
            point, scalars[hull.groups] = hull.centre(weights[hull.groups])
            t[hull.groups] = point.pair.x[: hull.groups.size]
        multipliers = layout.spread(scalars / layout.totals(layout.cones.unit))
        return Limits(layout, Pair(layout.cones, multipliers, layout.spread(t)), t, point)

    def loaded(self, traces: Array, factor: float) -> Limits:
        """With these traces taken out of the slack, and all multipliers multiplied by `factor`."""
        hull = self.hull and replace(self.hull, pair=replace(self.hull.pair, y=factor * self.hull.pair.y))
        return replace(self, pair=Pair(self.pair.cones, factor * self.pair.x, self.pair.y - traces), hull=hull)

    @property
    def degree(self) -> int:
        return self.pair.cones.degree + (self.hull.pair.cones.degree if self.hull else 0)

    @cached_property
    def scalars(self) -> Array:
        return self.layout.totals(self.pair.x)

    def product(self) -> float:
        return self.pair.product() + (self.hull.pair.product() if self.hull else 0.0)

    def infeasibility(self) -> float:
        return self.hull.infeasibility(self.scalars[self.hull.hull.groups]) if self.hull else 0.0

    @cached_property
    def response(self) -> Response:
        diagonal, downdates = np.zeros(self.t.size), np.zeros((self.t.size, len(self.layout.balls)))
        for column, ball in enumerate(self.layout.balls):
            t, scalars, power = self.t[ball.groups], self.scalars[ball.groups], 2 / (ball.p - 2)
            diagonal[ball.groups] = power * t / scalars
            downdates[ball.groups, column] = t * np.sqrt(power / (scalars @ t))
        if self.hull is None:
            return Response(diagonal, downdates, np.zeros(0, int), np.zeros((0, 0)))
        return Response(diagonal, downdates, self.hull.hull.groups, self.hull.compliance())

    def compliance(self) -> Array:
        """C as a dense matrix."""
        C, layout = self.pair.weights(), self.layout
        if layout.balls or self.hull:
            diagonal, downdates, within, block = self.response
            whole = np.diag(diagonal) - downdates @ downdates.T
            whole[np.ix_(within, within)] += block
            places = np.flatnonzero(layout.cones.unit)
            C[np.ix_(places, places)] += whole[np.ix_(layout.owners[places], layout.owners[places])]
        return C

    def offer(
        self, traces: Array, target: float, predicted: LimitsMove | None
    ) -> tuple[Array, Callable[[Reply], LimitsMove]]:
        """The room, and the move that goes with a reply."""
        layout, drift, finish = self.layout, np.zeros(self.t.size), None
        for ball in layout.balls:
            drift[ball.groups] = _ball_drift(ball, self.t[ball.groups], self.scalars[ball.groups])
        if self.hull:
            within = self.hull.hull.groups
            drift[within], finish = self.hull.offer(self.scalars[within], target, predicted.hull if predicted else None)
            drift[within] += self.hull.variables[: within.size] - self.t[within]
        missing = layout.spread(self.t) - traces - self.pair.y

        def move(reply: Reply) -> LimitsMove:
            dt, hull = drift, None
            if layout.balls or finish:
                scalars, (diagonal, downdates, within, block) = layout.totals(reply.felt), self.response
                dt = drift + diagonal * scalars - downdates @ (scalars @ downdates)
                dt[within] += block @ scalars[within]
                hull = finish(layout.totals(reply.multipliers)[within], scalars[within]) if finish else None
            return LimitsMove(Change(reply.multipliers, missing + layout.spread(dt) - reply.traces), dt, hull)

        return missing + layout.spread(drift) - self.pair.aim(target, predicted.pair if predicted else None), move

    def test(self, move: LimitsMove) -> Callable[[float], bool]:
        def passes(step: float) -> bool:
            moved = self.moved(move, step)
            return moved.pair.is_interior() and (moved.hull is None or moved.hull.pair.is_interior())

        return passes

    def moved(self, move: LimitsMove, step: float) -> Limits:
        hull = self.hull.moved(move.hull, step) if self.hull and move.hull else None
        return Limits(self.layout, self.pair.moved(move.pair, step), self.t + step * move.dt, hull)

    def multipliers(self) -> list[Multipliers]:
        """Each piece's own."""
        layout, found = self.layout, []
        z = self.hull.multipliers(self.scalars[self.hull.hull.groups]) if self.hull else np.zeros(0)
        for j, (piece, section) in enumerate(zip(layout.pieces, layout.sections, strict=True)):
            scalars, cones = self.scalars[section.groups], [np.zeros(0)] * len(piece.budgets)
            for i, budget in enumerate(piece.budgets):
                if self.hull and isinstance(budget, ConicBudget):
                    cones[i] = z[self.hull.hull.members[j, i].rows]
                    scalars[budget.groups] = (budget.G.T @ cones[i])[: budget.groups.size].clip(0)
            blocks = zip(range(scalars.size - len(piece.heights), scalars.size), piece.heights, strict=True)
            matrices = [(k, unpack(self.pair.x[layout.owners == section.groups[k]], height)) for k, height in blocks]
            scaled = tuple(matrix * scalars[k] / np.trace(matrix) for k, matrix in matrices)
            found.append(Multipliers(scalars, scaled, tuple(cones)))
        return found

    def priors(self, factors: Sequence[Array]) -> list[Prior]:
        """Each piece's factor with its point of T."""
        variables = self.hull.variables if self.hull else np.zeros(0)
        shares = self.hull.hull.shares.at(variables) if self.hull else [1.0]
        found = []
        for j, (V, section, share) in enumerate(zip(factors, self.layout.sections, shares, strict=True)):
            auxiliary = [np.zeros(0)] * len(section.budgets)
            for i, budget in enumerate(section.budgets):
                if self.hull and isinstance(budget, ConicBudget):
                    auxiliary[i] = self.hull.hull.members[j, i].auxiliary.at(variables) / share
            found.append(Prior(V, self.t[section.groups] / share, tuple(auxiliary), float(share)))
        return found


def _ball_drift(ball: Ball, t: Array, scalars: Array) -> Array:
    """Newton's step, in logarithms, towards the t on the sphere that is proportional to lambda^(2 / (p - 2))."""
    mismatch = 2 / (ball.p - 2) * np.log(scalars / scalars.max()) - np.log(t)
    return np.asarray(t * (mismatch - (scalars * t) @ mismatch / (scalars @ t) - np.log(ball.gauge(t))))
