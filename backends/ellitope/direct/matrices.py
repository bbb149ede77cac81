"""The half of the interior point that holds Q = V V', Z and H, for matrices A and B.

Every step is taken in the coordinates of V, where Q = I. H is a variable of its own: tied to the Bayes estimate of Q,
it would swing with every step and keep the steps short. With R'R = I + A A' and seen = R'^-1 A, a change E of Q gives

    R dH = seen (B + D E)' - R H,      dZ = target I - Z - (Z E + E Z) / 2.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.ellitope.design import Piece, dual_bound
from infsup.backends.ellitope.direct.dense import cholesky, is_positive_definite, ridge_root, solve_upper
from infsup.backends.ellitope.direct.limits import Limits, Reply
from infsup.backends.ellitope.direct.newton import Accuracy, Frame, NewtonSystem, newton_basis
from infsup.backends.ellitope.direct.path import Lower, Upper
from infsup.backends.ellitope.direct.repair import repaired
from infsup.backends.ellitope.direct.schur import Stack
from infsup.backends.ellitope.forms import Multipliers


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


class MatrixEstimate:
    def __init__(self, parts: Sequence[Part], V: list[Array], Z: list[Array], H: Array | None = None) -> None:
        """Without an H it takes the Bayes estimate."""
        self.parts, self.V, self.Z = parts, V, Z
        A = np.hstack([part.piece.A @ factor for part, factor in zip(parts, V, strict=True)])
        B = np.hstack([part.piece.B @ factor for part, factor in zip(parts, V, strict=True)])
        self.degree, self.R = A.shape[1], ridge_root(A)
        self.seen = solve_upper(self.R, A, transposed=True)
        bayes = self.seen @ B.T
        self.H = solve_upper(self.R, bayes) if H is None else H
        self.D = B - self.H.T @ A
        self.lag = bayes - self.R @ self.H
        self.risk = float(np.vdot(self.D, self.D) + np.vdot(self.H, self.H) - np.vdot(self.lag, self.lag))

    @cached_property
    def traces(self) -> Array:
        images = [part.stack.rows @ V for part, V in zip(self.parts, self.V, strict=True)]
        return np.concatenate([part.stack.products(F, F) for part, F in zip(self.parts, images, strict=True)])

    def product(self, move: MatrixMove | None = None, step: float = 0.0) -> float:
        total = sum(Z.trace() for Z in self.Z)
        if move is not None:
            for Z, dQ, dZ in zip(self.Z, move.dQ, move.dZ, strict=True):
                total += step * (dZ.trace() + np.vdot(dQ, Z) + step * np.vdot(dQ, dZ))
        return float(total)

    def newton(
        self, limits: Limits, mu: float
    ) -> Callable[[Array, float, MatrixMove | None], tuple[MatrixMove, Reply]]:
        D, seen, frames = self.D, self.seen, []
        for part, V, Z, entries in zip(self.parts, self.V, self.Z, limits.layout.entries, strict=True):
            basis, dual = newton_basis(D[:, part.columns], seen[:, part.columns], Z)
            frames.append(Frame(part.columns, entries, basis, dual, part.stack.pencil(V @ basis), Z))
        system = NewtonSystem(frames, D, seen, limits.compliance())
        forms, columns = system.combine(limits.pair.x), [part.columns for part in self.parts]

        def solve(room: Array, target: float, predicted: MatrixMove | None) -> tuple[MatrixMove, Reply]:
            lag, aims = self.lag, [target * np.eye(len(Z)) for Z in self.Z]
            if predicted is not None:
                dD = -predicted.RdH.T @ seen
                lag = lag + seen @ self._times(dD, predicted.dQ).T
                aims = [aim - dQ @ dZ for aim, dQ, dZ in zip(aims, predicted.dQ, predicted.dZ, strict=True)]
            ahead = D - 2 * lag.T @ seen
            tops = [aim + D[:, own].T @ ahead[:, own] for aim, own in zip(aims, columns, strict=True)]
            if predicted is not None:
                tops = [top + dD[:, own].T @ dD[:, own] for top, own in zip(tops, columns, strict=True)]
            # A residual stays in Z = S - D'D, where the bracket feels all of it; the predictor only sets the target.
            accuracy = (
                Accuracy(0.1 * mu, 0.1, mu * mu * max(self.degree / 32, 1)) if target else Accuracy(0.5 * mu, 0.5)
            )
            reply = system.solve(system.into_basis(tops) - forms, room, accuracy)
            dQ = system.changes()
            halves = [(aim - Z - Z @ E) / 2 for aim, Z, E in zip(aims, self.Z, dQ, strict=True)]
            move = MatrixMove(dQ, [half + half.T for half in halves], lag + seen @ self._times(D, dQ).T)
            return move, reply

        return solve

    def tests(self, move: MatrixMove) -> list[Callable[[float], bool]]:
        def test(matrix: Array, change: Array) -> Callable[[float], bool]:
            return lambda step: is_positive_definite(matrix + step * change)

        return [*map(test, self.Z, move.dZ), *(test(np.eye(len(dQ)), dQ) for dQ in move.dQ)]

    def moved(self, move: MatrixMove, step: float) -> MatrixEstimate:
        factors = [cholesky(np.eye(len(dQ)) + step * dQ) for dQ in move.dQ]
        V = [V @ L for V, L in zip(self.V, factors, strict=True)]
        Z = [L.T @ (Z + step * dZ) @ L for Z, dZ, L in zip(self.Z, move.dZ, factors, strict=True)]
        H = self.H + step * solve_upper(self.R, move.RdH)
        return MatrixEstimate(self.parts, V, [(matrix + matrix.T) / 2 for matrix in Z], H)

    def bracket(self, limits: Limits) -> tuple[Lower, Upper]:
        pieces, priors = [part.piece for part in self.parts], tuple(limits.priors(self.V))
        multipliers = tuple(
            repaired(part.piece, self.H, own, part.interior)
            for part, own in zip(self.parts, limits.multipliers(), strict=True)
        )
        bias = max(piece.forms.cost(own) for piece, own in zip(pieces, multipliers, strict=True))
        return Lower(dual_bound(pieces, priors), priors), Upper(bias + np.vdot(self.H, self.H), self.H, multipliers)

    def _times(self, matrix: Array, blocks: list[Array]) -> Array:
        return np.hstack([matrix[:, part.columns] @ block for part, block in zip(self.parts, blocks, strict=True)])
