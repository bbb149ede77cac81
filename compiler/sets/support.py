"""The support function of what a convex set shows: the largest w'e over the values e of an expression.

With e = origin + E v and b - G v in K,   w'e <= w'origin + b'z   for every z in the dual cone with G'z = E'w.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import Linear, Operand
from infsup.backends.protocol import Outcome, Status
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.repair import EPSILON, Equation, repair
from infsup.compiler.solve import Solve, precise
from infsup.model.affine import Affine
from infsup.model.operators import Array, Matrix

_COSTLY_REPAIR = 1e-6  # past this share of the bound, fresh multipliers are worth a solve
_LARGEST_LEAK = 1e-7  # as a share of the direction


class Proved(NamedTuple):
    """A proved bound, infinite if there is none. `leak` is the rounding left per unit of distance, if unbounded."""

    value: float
    leak: float = 0.0


@dataclass(frozen=True, eq=False)
class Support:
    """A bound on a support function, inside a program."""

    image: "Image"
    bound: Linear
    multipliers: Linear
    rows: slice

    def hardest(self, outcome: Outcome, weight: float = 1.0) -> Array | None:
        """A point `v` of the set that attains it, where `bound` counts `weight` times in the objective."""
        return self.image.view.system.pulled_inside(outcome.dual(self.rows) * self.image.row_scales / weight)


@dataclass(frozen=True, eq=False)
class Image:
    """The values `origin + matrix @ v` of an expression. Scale it so that the values that matter are near 1."""

    view: ConicSet
    matrix: sp.csr_array
    origin: Array

    @staticmethod
    def of(view: ConicSet, expression: Affine) -> "Image":
        return Image(view, *view.coordinates(expression))

    def at(self, v: Array) -> Array:
        return np.asarray(self.origin + self.matrix @ v)

    def member(self, program: ProgramBuilder) -> tuple[Linear, Linear]:
        """A new point `v` of the set, and the expression there."""
        v = self.view.system.member(program)
        return v, self.matrix @ v + self.origin

    @cached_property
    def row_scales(self) -> Array:
        largest = np.ones(self.matrix.shape[1])
        np.maximum.at(largest, self.matrix.indices, np.abs(self.matrix.data))
        return 1 / largest

    def support(self, program: ProgramBuilder, weights: Operand) -> Support:
        system, weights = self.view.system, Linear.of(weights)
        multipliers = program.dual_variable(system.product.cones)
        rows = program.zero((system.transposed @ multipliers - self.matrix.T @ weights) * self.row_scales)
        return Support(self, self.origin @ weights + system.b @ multipliers, multipliers, rows)

    def certify(self, weights: Array, multipliers: Array | None = None) -> Proved:
        """The support function at exactly these weights. Without good multipliers, it solves for its own."""
        proved = Proved(np.inf)
        if multipliers is not None:
            proved = self._proved(weights, multipliers)
            claimed = self.view.system.b @ multipliers
            terms = np.abs(self.view.system.b) @ np.abs(multipliers)
            if proved.value - self.origin @ weights - claimed <= _COSTLY_REPAIR * (terms + 1e-3):
                return proved
        return min(proved, self._proved(weights, self._solved(weights, precise())[1]))

    def maximise(self, weights: Array, solve: Solve | None = None) -> tuple[Proved, Array | None]:
        """The support function, and a point `v` of the set that nearly attains it if one was found."""
        v, multipliers = self._solved(weights, solve or precise())
        return self._proved(weights, multipliers), None if v is None else self.view.system.pulled_inside(v)

    def equation(self, weights: Array, multipliers: Array, freedom: Matrix | None = None) -> Equation:
        moved = None if freedom is None else self.matrix.T @ sp.csr_array(freedom)
        magnitude = abs(self.matrix).T @ np.abs(weights)
        return Equation(self.view.system, multipliers, self.matrix.T @ weights, magnitude, moved)

    def _solved(self, weights: Array, solve: Solve) -> tuple[Array | None, Array]:
        system, direction = self.view.system, self.matrix.T @ weights
        # What is only rounding must not make the program unbounded.
        direction[np.abs(direction) <= 100 * EPSILON * (abs(self.matrix).T @ np.abs(weights))] = 0.0
        length = np.abs(direction).max(initial=0.0)
        if length == 0:
            return system.inside, np.zeros(system.b.size)
        program = ProgramBuilder()
        v = system.member(program)
        outcome = solve(program.minimise(-(direction / length) @ v))
        if outcome.z is None or outcome.status in (Status.UNBOUNDED, Status.INFEASIBLE):
            return None, np.zeros(system.b.size)
        return outcome.x, outcome.z * length

    def _proved(self, weights: Array, multipliers: Array) -> Proved:
        system, equation = self.view.system, self.equation(weights, multipliers)
        (repaired,), step = repair([equation])
        residual = equation.residual(repaired, step)
        if not equation.excess(repaired, residual) <= 1:
            return Proved(np.inf)
        # Huge multipliers make a whole direction pass for their rounding, and only a bounded set can pay for that.
        size = equation.magnitude.max(initial=1e-5)
        if np.abs(residual).max(initial=0.0) > _LARGEST_LEAK * size and not system.is_bounded:
            return Proved(np.inf)
        terms = np.abs(self.origin) @ np.abs(weights) + np.abs(system.b) @ np.abs(repaired)
        value = self.origin @ weights + system.b @ repaired + 8 * EPSILON * terms + np.abs(residual).sum()
        value += EPSILON * equation.magnitude.sum()  # large weights that cancel leave the direction itself in doubt
        leaks = (residual / self.view.units)[: self.view.space.size]
        return Proved(float(value), 0.0 if not leaks.any() or system.is_bounded else float(np.linalg.norm(leaks)))


class Claim(NamedTuple):
    """A support at `weights + freedom @ step`, where the step is in the procedure's parameters."""

    image: Image
    weights: Array
    multipliers: Array
    freedom: Matrix


def settle(claims: Sequence[Claim]) -> tuple[Array, list[Array]]:
    """A small step in the procedure's parameters, and multipliers that prove every claim after it.

    A solver's procedure is slightly biased along unbounded directions, which no multiplier can mend.
    Take the step first, then `certify` each support with its multipliers.
    """
    equations = [claim.image.equation(claim.weights, claim.multipliers, claim.freedom) for claim in claims]
    multipliers, step = repair(equations, claims[0].freedom.shape[1])
    return step, multipliers
