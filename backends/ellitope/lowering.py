"""An ellitope's multipliers as variables of a conic program: S(lambda) and phi(lambda) are linear in them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.ellitope.budgets import Ball, Budget, boxed
from infsup.backends.ellitope.forms import Block, Forms, Multipliers, Prior
from infsup.backends.linear import Linear, stack
from infsup.backends.protocol import Outcome

_NOISE = 1e-6  # in a conic solver's multipliers, relative to the largest


@dataclass(frozen=True, eq=False)
class BudgetVariables:
    """The multipliers `scalars` >= 0, and `cost`, which is at least phi of them and can equal it."""

    budgets: tuple[Budget, ...]
    scalars: Linear
    cost: Linear
    cones: tuple[Linear, ...]
    balances: tuple[slice, ...]  # the rows G'z = [lambda; 0], whose multipliers are the point [t; u]

    def multipliers(self, outcome: Outcome) -> Multipliers:
        pairs = zip(self.budgets, self.cones, strict=True)
        cones = tuple(np.zeros(0) if isinstance(budget, Ball) else outcome[z] for budget, z in pairs)
        return Multipliers(outcome[self.scalars], (), cones)

    def prior(self, outcome: Outcome, V: Array, share: float = 1.0, traces: Array | None = None) -> Prior:
        """V with its point of T; `share` is the weight that `cost` has in the program's Lagrangian.

        Where t and the `traces` of V are both near zero their ratio is noise, so t is raised to cover such traces.
        """
        t, auxiliary, scale = np.ones(self.scalars.size), [], share if share > 0 else np.inf
        for budget, rows in zip(self.budgets, self.balances, strict=True):
            own, u = np.split(outcome.dual(rows) / scale, [budget.groups.size])
            if traces is not None:
                needed = traces[budget.groups] / scale
                own = np.where((needed > own) & (needed <= own + _NOISE * np.abs(own).max() / scale), needed, own)
            t[budget.groups] = own
            auxiliary.append(np.zeros(0) if isinstance(budget, Ball) else u)
        return Prior(V * (share > 0), t, tuple(auxiliary), share)


@dataclass(frozen=True, eq=False)
class FormVariables:
    budget: BudgetVariables
    matrices: tuple[Linear, ...]
    matrix: Linear  # S(lambda), n x n

    @property
    def cost(self) -> Linear:
        return self.budget.cost

    def multipliers(self, outcome: Outcome) -> Multipliers:
        """As the solver left them: not yet moved into their cones."""
        matrices = tuple(outcome[matrix].reshape(round(matrix.size**0.5), -1) for matrix in self.matrices)
        return self.budget.multipliers(outcome)._replace(matrices=matrices)


def budget_variables(program: ProgramBuilder, budgets: tuple[Budget, ...], count: int) -> BudgetVariables:
    scalars = program.variable(count, nonnegative=True)
    cost, cones, balances = scalars[boxed(budgets, count)].sum(), [], []
    for budget in (budget.conic() for budget in budgets):
        z = program.dual_variable(budget.cones)
        wanted = stack(scalars[budget.groups], np.zeros(budget.G.shape[1] - budget.groups.size))
        balances.append(program.zero(budget.G.T @ z - wanted))
        cones.append(z)
        cost = cost + budget.h @ z
    return BudgetVariables(budgets, scalars, cost, tuple(cones), tuple(balances))


def form_variables(program: ProgramBuilder, forms: Forms) -> FormVariables:
    budget = budget_variables(program, forms.budgets, forms.count)
    matrix, matrices = _row_forms(forms) @ budget.scalars, []
    for group, block in enumerate(forms.blocks, forms.row_groups):
        multiplier = program.symmetric(block.height, semidefinite=True)
        program.zero(budget.scalars[group] - multiplier[:: block.height + 1].sum())
        matrix = matrix + _block_forms(block) @ multiplier
        matrices.append(multiplier)
    return FormVariables(budget, tuple(matrices), matrix)


def _row_forms(forms: Forms) -> sp.coo_array:
    """The n^2 x K matrix whose column k is S_k."""
    n, entries = forms.dimension, sp.coo_array(forms.rows)
    places = (forms.groups[entries.row].astype(np.intp) * n + entries.col, entries.row)
    spread = sp.csr_array((entries.data, places), shape=(forms.count * n, entries.shape[0]))
    stacked = sp.coo_array(spread @ forms.rows)
    group, row = np.divmod(stacked.row.astype(np.intp), n)
    return sp.coo_array((stacked.data, (row * n + stacked.col, group)), shape=(n * n, forms.count))


def _block_forms(block: Block) -> sp.coo_array:
    """The n^2 x height^2 matrix that takes Lambda to M'(Lambda kron I) M."""
    n, height, entries = block.entries.shape[1], block.height, sp.coo_array(block.entries)
    row, column = np.divmod(entries.row.astype(np.intp), block.width)
    by_column = sp.csr_array((entries.data, (column, row * n + entries.col)), shape=(block.width, height * n))
    products = sp.coo_array(by_column.T @ by_column)
    (a, i), (b, j) = np.divmod(products.row.astype(np.intp), n), np.divmod(products.col.astype(np.intp), n)
    return sp.coo_array((products.data, (i * n + j, a * height + b)), shape=(n * n, height * height))
