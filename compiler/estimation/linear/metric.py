"""A loss as a family of quadratic forms.

If the unit ball of the dual norm is an ellitope with forms S and cost phi, then for any multipliers

    loss(e)^2 <= phi(mu) e' inverse(S(mu)) e.
"""

import math

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.ellitope.forms import Block, Forms, Multipliers
from infsup.backends.ellitope.lowering import form_variables
from infsup.backends.linear import Linear, symmetric_blocks, transpose
from infsup.backends.protocol import Outcome
from infsup.compiler.sets.ellitope.body import positive_part
from infsup.model.affine import Affine
from infsup.model.operators import Array

_LEAST_MULTIPLIER = 1e-12  # of the largest


def euclidean_factor(expression: Affine, loss: str) -> float:
    """The loss is at most this times the Euclidean norm."""
    return math.sqrt({"l1": expression.size, "nuclear": min(expression.shape, default=1)}.get(loss, 1))


class Metric:
    """Omega = S(mu), scaled to be near the identity. The squared loss is at most `budget` e' inverse(Omega) e."""

    def __init__(self, program: ProgramBuilder, expression: Affine, loss: str) -> None:
        self._program, self.side, self.loss = program, expression.rows, loss
        self.matrix: Linear | Array = np.eye(self.side)
        self.budget = euclidean_factor(expression, loss) ** 2
        if loss != "l2":
            self._dual = _dual_ball(expression, loss)
            self._variables = form_variables(program, self._dual)
            self.matrix = self._variables.matrix
            program.nonnegative(1 - self._variables.cost / self.budget)

    def squares(self, columns: Linear) -> Linear:
        program, count = self._program, columns.size // self.side
        if self.loss == "nuclear":
            return self.gram(columns)[:: count + 1]
        if self.loss == "l2":
            bounds = program.variable(count)
            program.rotated(bounds, 1.0, transpose(columns, self.side))
            return bounds
        terms = program.variable(columns.size)
        program.rotated(
            terms, Linear.of(self.matrix)[np.repeat(np.arange(self.side) * (self.side + 1), count)], columns
        )
        return terms.scatter(np.tile(np.arange(count), self.side), count)

    def gram(self, columns: Linear) -> Linear:
        """A matrix that is at least Z' inverse(Omega) Z."""
        gram = self._program.symmetric(columns.size // self.side)
        self._program.semidefinite(symmetric_blocks(gram, columns, self.matrix))
        return gram

    def factor(self, outcome: Outcome) -> Array:
        """C for which the squared loss is at most `budget` |C e|^2, whatever the outcome holds."""
        if self.loss == "l2":
            return np.eye(self.side)
        found = self._variables.multipliers(outcome)
        least = _LEAST_MULTIPLIER * max(np.abs(found.scalars).max(), 1.0)
        matrices = tuple(positive_part(matrix) + least * np.eye(len(matrix)) for matrix in found.matrices)
        scalars = np.array([np.trace(matrix) for matrix in matrices]) if matrices else found.scalars.clip(least)
        omega = self._dual.combine(Multipliers(scalars, matrices)) * (self.budget / scalars.sum())
        # The shift pays for the rounding in the factorisation, and costs its share of the budget.
        shift = 1e-9 if matrices else 0.0
        triangle = np.linalg.cholesky(omega + shift * np.eye(self.side))
        return np.asarray(la.solve_triangular(triangle, np.eye(self.side), lower=True) * (1 + 1e-14 + shift))

    @staticmethod
    def size(side: int, loss: str, columns: int, density: int) -> ConicSize:
        """Of `squares` on so many columns, whose entries have `density` coefficients each."""
        cones, variables = {
            "l2": (Cones(Kind.SECOND_ORDER, side + 2, columns), columns),
            "l1": (Cones(Kind.SECOND_ORDER, 3, side * columns), side * columns),
            "nuclear": (Cones(Kind.SEMIDEFINITE, side + columns, min(columns, 1)), columns * (columns + 1) // 2),
        }[loss]
        return ConicSize(variables, (cones,), side * columns * density + 2 * variables)


def _dual_ball(expression: Affine, loss: str) -> Forms:
    identity = sp.eye_array(expression.rows, format="csr")
    if loss == "l1":
        return Forms(identity, np.arange(expression.rows) % expression.size)
    places = np.arange(expression.size).reshape(expression.shape)
    signs = np.ones(places.shape)
    if expression.is_complex:
        places = np.block([[places, places + expression.size], [places + expression.size, places]])
        signs = np.block([[signs, -signs], [signs, signs]])
    blocks = tuple(
        Block(sp.csr_array(sp.diags_array(sign.ravel()) @ identity[place.ravel()]), len(place))
        for place, sign in ((places, signs), (places.T, signs.T))
    )
    return Forms(identity[:0], np.zeros(0, np.intp), blocks)
