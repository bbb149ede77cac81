"""The half of the interior point that holds Q = V V', Z and H, for matrices A and B.

Every step is taken in the coordinates of V, where Q = I. A change E of Q then gives

    dZ = target I - Z - (Z E + E Z) / 2.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.ellitope.design import Piece, dual_bound
from infsup.backends.ellitope.direct.dense import cholesky, is_positive_definite
from infsup.backends.ellitope.direct.limits import Limits, Reply
from infsup.backends.ellitope.direct.newton import Accuracy, Frame, NewtonSystem, newton_basis
from infsup.backends.ellitope.direct.path import Lower, Upper
from infsup.backends.ellitope.direct.repair import repaired
from infsup.backends.ellitope.direct.schur import Stack
from infsup.backends.ellitope.direct.weights import Weights
from infsup.backends.ellitope.forms import Multipliers

_SINGLE_UNTIL = 1e-5  # the relative duality gap below which directions are computed in double precision
_HARD = 100  # and the conjugate-gradient steps in one iteration after which they are


class Part(NamedTuple):
    """What never changes of a piece."""

    piece: Piece
    stack: Stack
    columns: slice  # among the unknowns of all pieces
    interior: Multipliers  # for which S is well conditioned


class MatrixMove(NamedTuple):
    dQ: list[Array]
    dZ: list[Array]
    RdH: Array
    steps: int  # of conjugate gradients


class MatrixEstimate:
    def __init__(
        self, parts: Sequence[Part], V: list[Array], Z: list[Array], H: Array | None = None, hard: bool = False
    ) -> None:
        self.parts, self.V, self.Z, self.hard = parts, V, Z, hard
        A = np.hstack([part.piece.A @ factor for part, factor in zip(parts, V, strict=True)])
        B = np.hstack([part.piece.B @ factor for part, factor in zip(parts, V, strict=True)])
        self.weights = Weights(A, B, H)
        self.degree, self.risk = A.shape[1], self.weights.risk

    @cached_property
    def rows(self) -> list[Array]:
        return [part.stack.rows @ V for part, V in zip(self.parts, self.V, strict=True)]

    @cached_property
    def traces(self) -> Array:
        return np.concatenate([part.stack.products(F, F) for part, F in zip(self.parts, self.rows, strict=True)])

    def product(self, move: MatrixMove | None = None, step: float = 0.0) -> float:
        total = sum(Z.trace() for Z in self.Z)
        if move is not None:
            for Z, dQ, dZ in zip(self.Z, move.dQ, move.dZ, strict=True):
                total += step * (dZ.trace() + np.vdot(dQ, Z) + step * np.vdot(dQ, dZ))
        return float(total)

    def newton(
        self, limits: Limits, mu: float
    ) -> Callable[[Array, float, MatrixMove | None], tuple[MatrixMove, Reply]]:
        weights = self.weights
        # A direction needs few digits, and the next iteration sees its errors: only the residual is in double.
        rough = not self.hard and mu * (self.degree + limits.degree) > _SINGLE_UNTIL * self.risk
        work: type[np.floating[Any]] = np.float32 if rough else np.float64
        D, seen, lag = (matrix.astype(work, copy=False) for matrix in (weights.D, weights.seen, weights.lag))
        frames, residuals = [], []
        for part, rows, Z, entries in zip(self.parts, self.rows, self.Z, limits.layout.entries, strict=True):
            own_D, own_seen = weights.D[:, part.columns], weights.seen[:, part.columns]
            X = own_D.T @ own_D
            basis, dual = newton_basis(X, own_seen.T @ own_seen, Z, work)
            pencil = part.stack.pencil(rows @ basis, work)
            frames.append(Frame(part.columns, entries, basis.astype(work), dual.astype(work), pencil, Z.astype(work)))
            residuals.append((X - part.stack.combine(rows, limits.pair.x[entries])).astype(work, copy=False))
        system = NewtonSystem(frames, D, seen, limits.compliance())
        bias_lag = lag.T @ seen

        def solve(room: Array, target: float, predicted: MatrixMove | None) -> tuple[MatrixMove, Reply]:
            aims = [target * np.eye(len(Z), dtype=work) for Z in self.Z]
            tops, own_lag, behind = residuals, lag, bias_lag
            if predicted is not None:
                dD = -predicted.RdH.T @ seen
                own_lag = lag + seen @ self._times(dD, predicted.dQ).T
                behind = own_lag.T @ seen
                aims = [aim - dQ @ dZ for aim, dQ, dZ in zip(aims, predicted.dQ, predicted.dZ, strict=True)]
                tops = [top + square for top, square in zip(tops, self._products(dD, dD), strict=True)]
            tops = [top + aim - 2 * part for top, aim, part in zip(tops, aims, self._products(D, behind), strict=True)]
            # A residual stays in Z = S - D'D, where the bracket feels all of it; the predictor only sets the target.
            plain = mu * mu * max(self.degree / 32, 1)
            reply = system.solve(tops, room, Accuracy(0.1 * mu, 0.1, plain) if target else Accuracy(0.5 * mu, 0.5))
            dQ = system.changes()
            halves = [(aim - frame.Z - frame.Z @ E) / 2 for aim, frame, E in zip(aims, frames, dQ, strict=True)]
            RdH = own_lag + seen @ self._times(D, dQ).T
            return MatrixMove(dQ, [half + half.T for half in halves], RdH, system.steps), reply

        return solve

    def tests(self, move: MatrixMove) -> list[Callable[[float], bool]]:
        def test(matrix: Array, change: Array) -> Callable[[float], bool]:
            matrix = matrix.astype(change.dtype, copy=False)
            return lambda step: is_positive_definite(matrix + step * change)

        return [*map(test, self.Z, move.dZ), *(test(np.eye(len(dQ)), dQ) for dQ in move.dQ)]

    def moved(self, move: MatrixMove, step: float) -> MatrixEstimate:
        factors = [cholesky(np.eye(len(dQ)) + step * dQ.astype(float)) for dQ in move.dQ]
        V = [V @ L for V, L in zip(self.V, factors, strict=True)]
        Z = [L.T @ (Z + step * dZ) @ L for Z, dZ, L in zip(self.Z, move.dZ, factors, strict=True)]
        H = self.weights.moved(move.RdH, step)
        return MatrixEstimate(
            self.parts, V, [(matrix + matrix.T) / 2 for matrix in Z], H, self.hard or move.steps > _HARD
        )

    def bracket(self, limits: Limits) -> tuple[Lower, Upper]:
        H = self.weights.H
        pieces, priors = [part.piece for part in self.parts], tuple(limits.priors(self.V))
        multipliers = tuple(
            repaired(part.piece, H, own, part.interior)
            for part, own in zip(self.parts, limits.multipliers(), strict=True)
        )
        bias = max(piece.forms.cost(own) for piece, own in zip(pieces, multipliers, strict=True))
        return Lower(dual_bound(pieces, priors), priors), Upper(bias + np.vdot(H, H), H, multipliers)

    def _times(self, matrix: Array, blocks: list[Array]) -> Array:
        return np.hstack([matrix[:, part.columns] @ block for part, block in zip(self.parts, blocks, strict=True)])

    def _products(self, left: Array, right: Array) -> list[Array]:
        """The diagonal blocks of left' right."""
        return [left[:, part.columns].T @ right[:, part.columns] for part in self.parts]
