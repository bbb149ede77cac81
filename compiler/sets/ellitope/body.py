"""A centred ellitope or spectratope, and proofs about it.

If W <= S(lambda + delta), then y'W y <= phi(lambda) + delta phi(1) on the set. Any multipliers prove something,
with delta the largest eigenvalue of W - S(lambda) relative to S(1).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.linalg import lapack

from infsup.backends.ellitope.budgets import Ball, Budget, support
from infsup.backends.ellitope.forms import Block, Forms, Multipliers, Prior
from infsup.compiler.sets.ellitope.allowances import Allowance
from infsup.compiler.sets.ellitope.frame import least_eigenvalue
from infsup.compiler.sets.repair import EPSILON
from infsup.model.operators import Array, Matrix, dense


@dataclass(frozen=True, eq=False)
class Limits:
    """The set T of `count` groups. Those that neither a ball nor the allowance names have t <= 1."""

    count: int
    balls: tuple[Ball, ...] = ()
    allowance: Allowance | None = None

    @cached_property
    def budgets(self) -> tuple[Budget, ...]:
        return (*self.balls, self.allowance.budget()) if self.allowance else self.balls

    def cost(self, scalars: Array, cones: tuple[Array, ...] = ()) -> float:
        """A proved phi(lambda), for lambda >= 0. The solver's multipliers for T, if given, save a solve."""
        if not self.allowance:
            return support(self.balls, scalars, (scalars,) * len(self.balls))
        own, others = self.allowance.groups, scalars.copy()
        others[own] = 0.0
        proved = self.allowance.image.certify(scalars[own], cones[-1][own.size :] if cones else None)
        return support(self.balls, others, (others,) * len(self.balls)) + proved.value

    def feasible(self, prior: Prior) -> Prior:
        """The prior, with its point t moved into T."""
        if not self.allowance:
            return prior
        image, t = self.allowance.image, prior.t.copy()
        v = image.view.system.pulled_inside(np.nan_to_num(prior.auxiliary[-1])) if prior.auxiliary else None
        t[self.allowance.groups] = image.at(image.view.system.inside if v is None else v)
        return prior._replace(t=t)

    def after_one_more(self) -> Limits:
        """The same, behind a new first group."""
        balls = tuple(replace(ball, groups=ball.groups + 1) for ball in self.balls)
        return Limits(
            self.count + 1, balls, self.allowance and replace(self.allowance, groups=self.allowance.groups + 1)
        )


@dataclass(frozen=True, eq=False)
class Body:
    """`rows` holds the groups' rows in order, then the entries of each block."""

    rows: Matrix
    groups: Array
    heights: tuple[int, ...]
    limits: Limits
    floor: float  # at most the least eigenvalue of rows'rows

    @property
    def dimension(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def forms(self) -> Forms:
        if not self.heights:
            return Forms(self.rows, self.groups, (), self.limits.budgets)
        count = self.limits.count
        ends = np.searchsorted(self.groups, np.arange(count - len(self.heights), count + 1))
        blocks = tuple(Block(self.rows[a:b], h) for a, b, h in zip(ends, ends[1:], self.heights, strict=False))
        return Forms(self.rows[: ends[0]], self.groups[: ends[0]], blocks, self.limits.budgets)

    @cached_property
    def total(self) -> float:
        """The largest |rows @ y|^2 on the set, or more."""
        return self.limits.cost(np.concatenate([np.ones(self.limits.count - len(self.heights)), self.heights]))

    @property
    def radius(self) -> float:
        """The largest |y| on the set, or more."""
        return float(np.sqrt(self.total / self.floor)) if self.dimension else 0.0

    def lifted(self, offsets: Array | None) -> Body:
        """The body of the points (y, s) with |s| <= 1, whose rows are `rows @ y + offsets * s`."""
        column = np.zeros((len(self.groups), 1)) if offsets is None else offsets[:, None]
        parts = [[np.zeros((1, self.dimension)), np.ones((1, 1))], [self.rows, column]]
        rows = sp.block_array(parts, format="csr") if sp.issparse(self.rows) else np.block(parts)
        floor = min(self.floor, 1.0) if offsets is None else least_eigenvalue(dense(rows.T @ rows))[1]
        return Body(rows, np.concatenate([[0], self.groups + 1]), self.heights, self.limits.after_one_more(), floor)

    def even_prior(self) -> float:
        """The variance of a white prior that just fits, or roughly so."""
        squares = self.rows.multiply(self.rows) if sp.issparse(self.rows) else self.rows**2
        traces = np.bincount(self.groups, np.ravel(squares.sum(axis=1)), self.limits.count).astype(float)
        traces[len(traces) - len(self.heights) :] /= self.heights
        used = max([traces.max(initial=0.0), *(ball.gauge(traces[ball.groups]) for ball in self.limits.balls)])
        return float(1 / used) if used else 1.0

    def swing(self, slopes: Array, offsets: Array | None = None) -> Array:
        """A bound on each row of `slopes @ y`, up to rounding. It is exact on a box or an ellipsoid."""
        if not self.dimension:
            return np.zeros(len(slopes))
        rows = dense(self.rows)
        combinations = rows @ np.linalg.solve(rows.T @ rows, slopes.T)
        squares = np.add.reduceat(combinations**2, np.flatnonzero(np.diff(self.groups, prepend=-1)))
        is_simple = not (self.limits.allowance or self.heights)
        bounds = np.sqrt(squares).sum(axis=0) if is_simple else np.sqrt(self.total * squares.sum(axis=0))
        bounds = bounds if offsets is None else bounds + np.abs(offsets @ combinations)
        if is_simple:  # the rows that hold one coordinate each may box it more tightly
            is_single = np.count_nonzero(rows, axis=1) == 1
            room = np.ones(len(rows)) if offsets is None else 1 + np.abs(offsets)
            tightest = (np.abs(rows[is_single]) / room[is_single, None]).max(axis=0, initial=0.0)
            bounds = np.minimum(bounds, np.abs(slopes) @ (1 / tightest)) if tightest.all() else bounds
        return np.asarray(bounds)

    def largest(self, W: Array, proposed: Multipliers, miss: float = 0.0) -> float:
        """A proved bound on y'W y over the set, where the rows may be wrong by a vector of length `miss`."""
        if not self.dimension:
            return 0.0
        scalars = np.nan_to_num(proposed.scalars).clip(0)
        matrices = tuple(map(positive_part, proposed.matrices))
        scalars[len(scalars) - len(matrices) :] = [np.trace(matrix) for matrix in matrices]
        S = self.forms.combine(Multipliers(scalars, matrices))
        doubt = 4 * EPSILON * self.dimension * (S.diagonal().max() + np.abs(W).max())
        slack, delta = S - W, 2 * doubt / self.floor
        if not np.isfinite(slack).all():
            return np.inf
        if lapack.dpotrf(slack + doubt * np.eye(len(S)))[1]:
            gram = dense(self.rows.T @ self.rows)
            least = la.eigh(slack, gram, eigvals_only=True, subset_by_index=(0, 0), check_finite=False)[0]
            delta += max(-least, 0.0) * (1 + 1e-9)
        bound = self.limits.cost(scalars, proposed.cones) + delta * self.total
        return float((np.sqrt(max(bound, 0.0)) + np.sqrt(scalars.max() + delta) * miss) ** 2 * (1 + 1e-14))


def positive_part(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix + matrix.T) / 2)
    return np.asarray((vectors * values.clip(0)) @ vectors.T)
