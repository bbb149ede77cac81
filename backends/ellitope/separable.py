"""The ellitope design when A, B and all the forms are diagonal:

    minimise  phi(lambda) + |h|^2   subject to   (b_i - h_i a_i)^2 <= (S'lambda)_i

Its dual maximises the sum of b_i^2 q_i / (1 + a_i^2 q_i) over variances q >= 0 with S q <= t for some t in T.
"""

from collections.abc import Callable

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import ConicProgram
from infsup.backends.ellitope.budgets import Ball, ConicBudget
from infsup.backends.ellitope.design import Answer, Diagonals
from infsup.backends.ellitope.direct.diagonals import solve
from infsup.backends.ellitope.lowering import budget_variables
from infsup.backends.ellitope.shapes import SeparableShape
from infsup.backends.protocol import Outcome, Settings


class SeparableProgram(Diagonals):
    @property
    def shape(self) -> SeparableShape:
        balls = tuple(budget.size for budget in self.budgets if isinstance(budget, Ball))
        conic = tuple(budget.size for budget in self.budgets if isinstance(budget, ConicBudget))
        return SeparableShape(self.a.size, self.forms.shape[0], self.forms.nnz, balls, conic)

    def solve_directly(self, settings: Settings) -> Answer:
        return solve(self, settings)

    def conic(self) -> tuple[ConicProgram, Callable[[Outcome], Answer]]:
        program = ProgramBuilder()
        weights = program.variable(self.a.size)
        variables = budget_variables(program, self.budgets, self.forms.shape[0])
        # Each coordinate is measured in units of its own extent, so that the cone's two sides are of one size.
        extent = self.forms.max(axis=0).toarray().ravel() ** -0.5
        room = (self.forms.T @ variables.scalars) * extent**2
        rows = program.rotated(room, 1.0, (self.b - weights * self.a) * extent)

        def answer(outcome: Outcome) -> Answer:
            V = extent * np.sqrt(outcome.dual(rows).reshape(-1, 3)[:, :2].mean(axis=1).clip(0))
            prior = variables.prior(outcome, V, 1.0, self.forms @ V**2)
            multipliers = variables.multipliers(outcome)
            return Answer(
                outcome.status, outcome[weights], (multipliers,), (prior,), outcome.objective, outcome.iterations
            )

        return program.minimise(variables.cost, squares=weights), answer
