"""The convex functions from which every convex expression is built. A concave one is the negative of a convex one.

`argument` is affine, or convex where the atom grows with it: always for `Maximum`, and where the argument is
nonnegative for `Norm` and `SumSquares`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.model.affine import Affine, Point, Variable, variables_in
from infsup.model.operators import Array, Shape


@dataclass(frozen=True, eq=False)
class Atom(ABC):
    argument: Affine

    @property
    def size(self) -> int:
        return 1

    def at(self, point: Point) -> Array:
        return self._at(self.argument, point)

    @abstractmethod
    def of(self, argument: Array) -> Array | float: ...

    def expression(self, shape: Shape | None = None) -> Affine:
        """The atom's value, as a new variable."""
        return Affine.over(Variable(type(self).__name__, self.size, self, "atom"), shape)

    def applied_to(self, argument: Affine) -> Affine:
        """The same function of another argument, as a vector."""
        return replace(self, argument=argument).expression() if argument.terms else Affine.of(self._at(argument, {}))

    @cached_property
    def depth(self) -> int:
        """How many atoms lie inside one another here."""
        return 1 + max((variable.atom.depth for variable in self.argument.terms if variable.atom), default=0)

    def _at(self, argument: Affine, point: Point) -> Array:
        return np.ravel(self.of(argument.at(point)))


@dataclass(frozen=True, eq=False)
class RowAtom(Atom, ABC):
    """One value for each row of a real matrix."""

    @property
    def size(self) -> int:
        return self.argument.shape[0]


@dataclass(frozen=True, eq=False)
class Norm(RowAtom):
    """`abs` is the norm of rows of one entry, or of two for a complex number."""

    p: float = 2.0

    def of(self, argument: Array) -> Array:
        # Dividing by the largest entry keeps high powers in range.
        largest = np.abs(argument).max(axis=1, initial=0.0)
        norms: Array = largest * np.linalg.norm(argument / np.where(largest > 0, largest, 1.0)[:, None], self.p, axis=1)
        return norms


@dataclass(frozen=True, eq=False)
class SumSquares(RowAtom):
    """`e^2` has rows of one entry, and `quad_form` one row, which holds a factor times the vector."""

    def of(self, argument: Array) -> Array:
        return np.asarray(np.square(argument).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Maximum(RowAtom):
    """`pos` has a column of zeros."""

    def of(self, argument: Array) -> Array:
        return np.asarray(argument.max(axis=1))


@dataclass(frozen=True, eq=False)
class DataProduct(RowAtom):
    """Recorded data, in the first column, times an affine expression in the second: `y * (X @ w)` in a hinge loss.

    It occurs only in a fit's objective and penalty, and is affine once `substitute` has put the data in.
    """

    def of(self, argument: Array) -> Array:
        return np.asarray(argument[:, 0] * argument[:, 1])

    def applied_to(self, argument: Affine) -> Affine:
        if any(variable.role == "recorded" for variable in variables_in([argument])):
            return super().applied_to(argument)
        return argument.take(np.arange(1, argument.size, 2)).scaled(argument.constant[::2])


@dataclass(frozen=True, eq=False)
class SpectralNorm(Atom):
    """Of a real matrix; a complex one enters as [re, -im; im, re]."""

    def of(self, argument: Array) -> float:
        return float(np.linalg.norm(argument, 2))


@dataclass(frozen=True, eq=False)
class NuclearNorm(Atom):
    """Of a real matrix; a complex one enters as half of [re, -im; im, re]."""

    def of(self, argument: Array) -> float:
        return float(np.linalg.norm(argument, "nuc"))


@dataclass(frozen=True, eq=False)
class Transport(Atom):
    """The least cost of a nonnegative plan whose row sums, followed by its column sums, are the argument."""

    cost: Array

    def marginals(self) -> sp.csr_array:
        """The matrix that takes a flattened plan to its row and column sums."""
        p, q = self.cost.shape
        return sp.vstack([sp.kron(sp.eye_array(p), np.ones((1, q))), sp.kron(np.ones((1, p)), sp.eye_array(q))], "csr")

    def of(self, argument: Array) -> float:
        from scipy.optimize import linprog

        mass = np.abs(argument).sum() or 1.0
        plan = linprog(self.cost.ravel(), A_eq=self.marginals(), b_eq=argument / mass)
        return float(plan.fun * mass) if plan.success else np.inf
