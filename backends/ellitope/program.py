"""The ellitope design, for white noise and pieces j that share one H:

    minimise  max_j phi_j(lambda_j) + |H|^2   subject to   (B_j - H'A_j)'(B_j - H'A_j) <= S_j(lambda_j)

In conic form each constraint is [S, D'; D, I] >= 0 with D = B - H'A, and its multiplier's top left block is Q.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, ConicProgram, unpack
from infsup.backends.ellitope.budgets import Ball, ConicBudget
from infsup.backends.ellitope.design import Answer, Piece, compressed
from infsup.backends.ellitope.direct.solve import solve
from infsup.backends.ellitope.forms import Forms
from infsup.backends.ellitope.lowering import form_variables
from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape
from infsup.backends.linear import stack, symmetric_blocks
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
        weights = program.variable(k * m)  # H'
        variables, inequalities = [], []
        for A, B, forms in pieces:
            variables.append(form_variables(program, forms))
            bias = B.ravel() - sp.kron(sp.eye_array(k), sp.coo_array(A.T), format="coo") @ weights
            inequalities.append(program.semidefinite(symmetric_blocks(variables[-1].matrix, bias, np.eye(k))))
        worst, shares = variables[0].cost, None
        if len(pieces) > 1:
            worst = program.variable()
            shares = program.nonnegative(worst - stack(*(own.cost for own in variables)))

        def answer(outcome: Outcome) -> Answer:
            priors = []
            for j, (piece, own, rows) in enumerate(zip(pieces, variables, inequalities, strict=True)):
                n = piece.forms.dimension
                V = psd_factor(unpack(outcome.dual(rows), n + k)[:n, :n])
                priors.append(own.budget.prior(outcome, V, 1.0 if shares is None else outcome.dual(shares)[j]))
            H = expand(outcome[weights].reshape(k, m).T)
            multipliers = tuple(own.multipliers(outcome) for own in variables)
            return Answer(outcome.status, H, multipliers, tuple(priors), outcome.objective, outcome.iterations)

        return program.minimise(worst, squares=weights), answer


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
