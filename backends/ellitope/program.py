"""The ellitope design, for white noise and pieces j that share one H:

    minimise  max_j phi_j(lambda_j) + |H|^2   subject to   (B_j - H'A_j)'(B_j - H'A_j) <= S_j(lambda_j)

In conic form each constraint is [I, D; D', S] >= 0 with D = B - H'A, and its multiplier's bottom right block is Q.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, ConicProgram, unpack
from infsup.backends.ellitope.budgets import Ball, ConicBudget
from infsup.backends.ellitope.design import Answer, Piece, compressed
from infsup.backends.ellitope.direct.solve import solve
from infsup.backends.ellitope.forms import Forms, Multipliers, Prior
from infsup.backends.ellitope.lowering import form_variables
from infsup.backends.ellitope.segments import Segments, is_segment
from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape
from infsup.backends.linear import Linear, symmetric_blocks
from infsup.backends.protocol import Outcome, Settings


@dataclass(frozen=True, eq=False)
class EllitopeProgram:
    pieces: tuple[Piece, ...]

    @property
    def shape(self) -> EllitopeShape:
        first = self.pieces[0]
        return EllitopeShape(len(first.A), len(first.B), tuple(shape_of(piece.forms) for piece in self.pieces))

    def solve_directly(self, settings: Settings) -> Answer:
        return solve(self.pieces, settings)

    def conic(self) -> tuple[ConicProgram, Callable[[Outcome], Answer]]:
        pieces, expand = compressed(self.pieces)
        m, k = len(pieces[0].A), len(pieces[0].B)
        program = ProgramBuilder()
        weights, worst = program.variable(m * k), program.variable()
        flat = [j for j, piece in enumerate(pieces) if is_segment(piece.forms)]
        readers = [
            ([j], _inequality(program, piece, weights, worst))
            for j, piece in enumerate(pieces)
            if not is_segment(piece.forms)
        ]
        if flat:
            readers.append((flat, _segment_cones(program, Segments.of([pieces[j] for j in flat]), weights, worst)))

        def answer(outcome: Outcome) -> Answer:
            H = outcome[weights].reshape(m, k)
            found = {j: pair for places, read in readers for j, pair in zip(places, read(outcome, H), strict=True)}
            multipliers, priors = zip(*(found[j] for j in range(len(pieces))), strict=True)
            return Answer(outcome.status, expand(H), multipliers, priors, outcome.objective, outcome.iterations)

        return program.minimise(worst, squares=weights), answer


_Reader: TypeAlias = Callable[[Outcome, Array], Iterable[tuple[Multipliers, Prior]]]


def _bias(A: Array, B: Array, weights: Linear) -> Linear:
    """D', which has a row for each unknown."""
    bias: Linear = B.T.ravel() - sp.kron(sp.coo_array(A.T), sp.eye_array(len(B)), format="coo") @ weights
    return bias


def _inequality(program: ProgramBuilder, piece: Piece, weights: Linear, worst: Linear) -> _Reader:
    (k, n), variables = piece.B.shape, form_variables(program, piece.forms)
    rows = program.semidefinite(symmetric_blocks(np.eye(k), _bias(piece.A, piece.B, weights), variables.matrix))
    share = program.nonnegative(worst - variables.cost)

    def read(outcome: Outcome, H: Array) -> list[tuple[Multipliers, Prior]]:
        V = psd_factor(unpack(outcome.dual(rows), k + n)[k:, k:])
        prior = variables.budget.prior(outcome, V, float(outcome.dual(share)[0]), piece.forms.traces(V))
        return [(variables.multipliers(outcome), prior)]

    return read


def _segment_cones(program: ProgramBuilder, segments: Segments, weights: Linear, worst: Linear) -> _Reader:
    count = segments.ends.size
    rows = program.rotated(Linear.of(worst, count), 1.0, _bias(segments.A, segments.B, weights))

    def read(outcome: Outcome, H: Array) -> Iterable[tuple[Multipliers, Prior]]:
        shares = outcome.dual(rows).reshape(count, -1)[:, :2].mean(axis=1).clip(0)
        return zip(segments.multipliers(H), segments.priors(shares), strict=True)

    return read


def shape_of(forms: Forms) -> FormsShape:
    factors = [forms.rows, *(block.entries for block in forms.blocks)]
    return FormsShape(
        forms.dimension,
        forms.groups.size,
        forms.row_groups,
        tuple((block.height, block.width) for block in forms.blocks),
        tuple(budget.size for budget in forms.budgets if isinstance(budget, Ball)),
        tuple(budget.size for budget in forms.budgets if isinstance(budget, ConicBudget)),
        sum(int(np.count_nonzero(factor)) if isinstance(factor, np.ndarray) else factor.nnz for factor in factors),
    )


def psd_factor(matrix: Array) -> Array:
    """V for which V V' is the nearest positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values.clip(0)))
