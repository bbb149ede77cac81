"""Two points of a set that differ much in one output and little in the others.

Write b, A and C for the wanted, noisy and exact outputs, and beta(g, f) for half the range of b - A'g - C'f over the
hull of the pieces. For a convex homogeneous loss L, the least L(beta, |g|) is the largest b'd over

    d = (u+ - u-) / 2,   u+ and u- in tau times the hull,   C d = 0,   (tau, |A d|) in the polar set of L,

and g and f are the multipliers of the last two constraints.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, ConicProgram, ConicSize, Kind
from infsup.backends.linear import Linear, stack
from infsup.backends.modulus.box import Box, Slopes
from infsup.backends.protocol import Outcome, Settings

_THINNEST = 1e-8


class Piece(NamedTuple):
    """The outputs `origin + outputs @ v`, over the v with `b - G v` in the cones."""

    G: sp.csr_array
    b: Array
    cones: tuple[Cones, ...]
    outputs: sp.csr_array
    origin: Array

    def units(self, noisy: int) -> Array:
        """How far each variable moves before a constraint or a noisy output notices."""
        seen = slice(*self.outputs.indptr[[1, 1 + noisy]])
        notice = np.sqrt(np.bincount(self.outputs.indices[seen], self.outputs.data[seen] ** 2, self.G.shape[1]))
        np.maximum.at(notice, self.G.indices, np.abs(self.G.data))
        return 1 / np.where(notice > 0, np.maximum(notice, _THINNEST), 1.0)

    def row_scales(self, units: Array) -> Array:
        """A thin or loose inequality does best with its constant and its coefficients equally far from 1."""
        lengths = abs(self.G) @ units
        is_linear = np.repeat([run.kind is Kind.NONNEGATIVE for run in self.cones], [run.rows for run in self.cones])
        is_scaled = is_linear.astype(bool) & (self.b > 0) & (lengths > 0)
        return np.asarray(np.where(is_scaled, lengths * np.maximum(self.b, _THINNEST * lengths), 1.0) ** -0.5)


class Loss(NamedTuple):
    """The largest entry of `rows @ (beta, |g|)`, or with `is_round` its Euclidean length."""

    rows: Array
    is_round: bool


class Side(NamedTuple):
    """One piece's part in u+ or u-: a `point` in `share` times the piece, and the multipliers of its cones."""

    point: Array
    share: float
    multipliers: Array


class _Member(NamedTuple):
    point: Linear
    share: Linear
    rows: slice
    row_scales: Array

    def read(self, outcome: Outcome, scale: float) -> Side:
        return Side(outcome[self.point], outcome[self.share][0], outcome.dual(self.rows) * self.row_scales * scale)


class Proposal(NamedTuple):
    weights: Array  # g, then f
    sides: tuple[Sequence[Side], ...]  # for u+, and unless the set is symmetric for u-
    claim: float  # the solver's own value of the loss, if it has one


@dataclass(frozen=True, eq=False)
class ModulusProgram:
    """A conic solver takes `loss`. The direct method needs a `box`, and takes the true loss through its `slopes`."""

    pieces: tuple[Piece, ...]
    noisy: int
    unit: float  # of the wanted output; near the optimum is best
    loss: Loss
    slopes: Slopes
    is_symmetric: bool = False  # one piece, which v -> -v maps to itself
    box: Box | None = None

    def solve_directly(self, settings: Settings) -> Proposal:
        assert self.box
        weights, step, share = self.box.solve(self.slopes, settings.iterations)
        direction = self.pieces[0].outputs.T @ np.concatenate([[1.0], -weights])
        length = np.hypot(share, np.linalg.norm(weights))  # the conic form's points have this near 1
        step, share = step / length, share / length
        sides = [
            [
                Side(
                    share * self.box.centre + sign * step,
                    share,
                    self.box.multipliers(sign * direction, self.pieces[0].b.size),
                )
            ]
            for sign in self._signs
        ]
        return Proposal(weights, tuple(sides), np.nan)

    def conic(self) -> tuple[ConicProgram, Callable[[Outcome], Proposal]]:
        program, (rows, is_round) = ProgramBuilder(), self.loss
        mixture = program.variable(len(rows), nonnegative=not is_round)
        if not is_round:
            program.zero(mixture.sum() - 1)
        total, reach = rows[:, 0] @ mixture, rows[:, 1] @ mixture
        is_plain = is_round and np.array_equal(rows, np.eye(2))
        members = [self._members(program, total) for _ in self._signs]
        half = _sum(
            (piece.outputs @ point + share * piece.origin) * (sign / len(members))
            if len(self.pieces) > 1
            else piece.outputs @ point * (sign / len(members))
            for sign, side in zip(self._signs, members, strict=True)
            for piece, (point, share, *_) in zip(self.pieces, side, strict=True)
        )
        seen, exact = half[1 : 1 + self.noisy], half[1 + self.noisy :]
        hidden = program.zero(exact)
        # The plain sum of squares needs no cone, and solvers are more accurate without one.
        ball = None if is_plain else program.second_order(reach, seen)
        squares = stack(mixture, seen) if is_plain else mixture if is_round else None

        def recover(outcome: Outcome) -> Proposal:
            noisy = outcome[seen] if ball is None else -outcome.dual(ball)[1:] / 2
            scale = self.unit * len(members) / 2
            sides = [[member.read(outcome, scale) for member in side] for side in members]
            value = abs(outcome.objective) ** 0.5 if is_round else -outcome.objective / 2
            weights = np.concatenate([noisy, -outcome.dual(hidden) / 2])
            return Proposal(weights * self.unit, tuple(sides), value * self.unit)

        return program.minimise(half[0] * (-2 / self.unit), squares), recover

    @property
    def size(self) -> ConicSize:
        copies, height = len(self._signs), self.pieces[0].origin.size
        runs = [run._replace(copies=run.copies * copies) for piece in self.pieces for run in piece.cones]
        runs += [Cones(Kind.SECOND_ORDER, self.noisy + 1, 1), Cones(Kind.ZERO, 1, height - self.noisy)]
        variables = sum(piece.G.shape[1] + 1 for piece in self.pieces)
        entries = sum(piece.G.nnz + piece.b.size + piece.outputs.nnz + height for piece in self.pieces)
        return ConicSize(copies * variables + len(self.loss.rows), tuple(runs), copies * entries)

    @property
    def _signs(self) -> tuple[int, ...]:
        return (1,) if self.is_symmetric else (1, -1)

    def _members(self, program: ProgramBuilder, total: Linear) -> list[_Member]:
        shares = program.variable(len(self.pieces), nonnegative=len(self.pieces) > 1)
        program.zero(shares.sum() - total)
        found = []
        for index, piece in enumerate(self.pieces):
            units = piece.units(self.noisy)
            point, share, scales = program.variable(units.size) * units, shares[index], piece.row_scales(units)
            rows = program.in_cones((share * piece.b - piece.G @ point) * scales, *piece.cones)
            found.append(_Member(point, share, rows, scales))
        return found


def _sum(terms: Iterable[Linear]) -> Linear:
    parts = list(terms)
    return stack(*parts).scatter(np.tile(np.arange(parts[0].size), len(parts)), parts[0].size)
