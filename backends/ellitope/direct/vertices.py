"""The direct method for a union of segments.

Q is diagonal, its entries q add up to at most 1, and the Newton operator is the matrix 2 X * Y + diag(z / q), where
the product is taken entry by entry. It is small enough to factor.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.ellitope.design import Answer, Piece, compressed
from infsup.backends.ellitope.direct.dense import cholesky_solve, nudged_cholesky
from infsup.backends.ellitope.direct.limits import Groups, Limits, Reply
from infsup.backends.ellitope.direct.path import FILL, Lower, Upper, follow, opening
from infsup.backends.ellitope.direct.steps import positivity
from infsup.backends.ellitope.direct.weights import Weights
from infsup.backends.ellitope.forms import Prior
from infsup.backends.ellitope.segments import Segments
from infsup.backends.protocol import Settings


def solve_segments(pieces: Sequence[Piece], settings: Settings, started: float) -> Answer:
    short, expand = compressed(pieces, graded=True)
    segments, count = Segments.of(short), len(pieces)
    limits, q = Limits.start([Groups(np.array([count]), (), ())]), np.full(count, FILL / count)
    estimate = VertexEstimate(segments, q, q)
    mu, limits = opening(limits, estimate, segments.squared_biases(estimate.weights.H).max() / count)
    estimate.z = mu / q
    answer = follow(estimate, limits, settings, started)
    priors = segments.priors(answer.priors[0].V ** 2)
    return replace(answer, H=expand(answer.H), multipliers=segments.multipliers(answer.H), priors=priors)


class VertexMove(NamedTuple):
    dq: Array
    dz: Array
    RdH: Array


class VertexEstimate:
    """As in the matrix case, `weights` is in the coordinates where Q = I."""

    def __init__(self, segments: Segments, q: Array, z: Array, H: Array | None = None) -> None:
        self.segments, self.q, self.z = segments, q, z
        self.weights = Weights(segments.A * np.sqrt(q), segments.B * np.sqrt(q), H)
        self.degree, self.risk, self.traces = q.size, self.weights.risk, q.sum(keepdims=True)

    def product(self, move: VertexMove | None = None, step: float = 0.0) -> float:
        return float(self.q @ self.z if move is None else (self.q + step * move.dq) @ (self.z + step * move.dz))

    def newton(
        self, limits: Limits, mu: float
    ) -> Callable[[Array, float, VertexMove | None], tuple[VertexMove, Reply]]:
        q, z, D, seen = self.q, self.z, self.weights.D, self.weights.seen
        factor = nudged_cholesky(2 * (D.T @ D) * (seen.T @ seen) + np.diag(q * z))
        response = cholesky_solve(factor, q)
        complement = q @ response + limits.compliance()[0]

        def solve(room: Array, target: float, predicted: VertexMove | None) -> tuple[VertexMove, Reply]:
            lag, aim, top = self.weights.lag, np.full(q.size, target), -limits.pair.x * q
            if predicted is not None:
                dD = -predicted.RdH.T @ seen
                lag, aim = lag + seen @ (dD * predicted.dq / q).T, aim - predicted.dq * predicted.dz
                top += (dD * dD).sum(axis=0)
            free = cholesky_solve(factor, top + aim + (D * (D - 2 * lag.T @ seen)).sum(axis=0))
            change = (q @ free - room) / complement
            E = free - change * response
            move = VertexMove(q * E, aim / q - z - z * E, lag + seen @ (D * E).T)
            return move, Reply(change, change, move.dq.sum(keepdims=True))

        return solve

    def tests(self, move: VertexMove) -> list[Callable[[float], bool]]:
        return [positivity(self.q, move.dq), positivity(self.z, move.dz)]

    def moved(self, move: VertexMove, step: float) -> VertexEstimate:
        H = self.weights.moved(move.RdH, step)
        return VertexEstimate(self.segments, self.q + step * move.dq, self.z + step * move.dz, H)

    def bracket(self, limits: Limits) -> tuple[Lower, Upper]:
        (A, B, _), H, V = self.segments, self.weights.H, np.sqrt(self.q / self.q.sum())
        lower = Lower(Weights(A * V, B * V).risk, (Prior(V, np.ones(1)),))
        return lower, Upper(self.segments.squared_biases(H).max() + np.vdot(H, H), H, ())
