"""A smooth program over any conic set:  minimise  f(x) + c'v  subject to  b - G v in K,  where x is read off v.

Its own method is the proximal Newton method: minimise the quadratic model of f over the set, then backtrack.
The model's multipliers z bound what is left to gain. With R'R the Hessian, g the gradient and d the step, that is

    z'(b - G v) + |R d|^2 / 2 + |g + c + G'z + R'R d|'(1 + |v|).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, ConicProgram
from infsup.backends.depth import ConeProduct
from infsup.backends.fitting.curvature import pull_of_guesses, roots, square_root
from infsup.backends.fitting.losses import ConicLoss, Squares, scaled_rows
from infsup.backends.fitting.terms import SmoothProgram, counted
from infsup.backends.linear import Linear
from infsup.backends.protocol import Outcome, Settings

PRECISE = Settings(tolerance=1e-12)
_DAMPING = 1e-6


class Iterate(NamedTuple):
    """`lower` is the estimate of the minimum from below, and `is_active` marks the cones that hold the point back."""

    v: Array
    iterations: int = 0
    lower: float = -np.inf
    is_active: Array | None = None


class _Step(NamedTuple):
    direction: Array
    excess: float
    is_active: Array


@dataclass(frozen=True, eq=False)
class ConstrainedProgram:
    """x is `centre + units * v[:n]`. `inside` lies deep in the set. `offset` is added to the objective."""

    smooth: SmoothProgram
    centre: Array
    units: Array
    cost: Array
    offset: float
    G: sp.csr_array
    b: Array
    product: ConeProduct
    inside: Array

    def x(self, v: Array) -> Array:
        return np.asarray(self.centre + self.units * v[: self.units.size])

    @cached_property
    def _strips(self) -> SmoothProgram:
        return self.smooth.in_strips()

    def evaluate(self, v: Array) -> tuple[float, Array]:
        value, gradient = self._strips.evaluate(self.x(v))
        return value + self.cost @ v + self.offset, self.cost + self._padded(self.units * gradient)

    def _padded(self, head: Array) -> Array:
        return np.concatenate([head, np.zeros(self.cost.size - head.size)])

    def root(self, v: Array | None, program: SmoothProgram | None = None) -> sp.csr_array:
        """R, with R'R the Hessian in v, at the losses' guesses if no point is given."""
        program, size = program or self._strips, self.units.size
        x = None if v is None else self.x(v)
        rows = sum(term.offset.size for term in program.terms)
        if rows > size and not all(term.is_sparse and term.entries < size**2 for term in program.terms):
            root = sp.csr_array(square_root(lambda: roots(program, x), size))
        else:
            root = sp.vstack([sp.csr_array((0, size)), *map(sp.csr_array, roots(program, x))], format="csr")
        return sp.csr_array(root @ sp.diags_array(self.units, shape=(size, self.cost.size)))

    def conic(self) -> tuple[ConicProgram, Callable[[Outcome], Iterate]]:
        program = ProgramBuilder()
        v = program.variable(self.cost.size)
        program.in_cones(self.b - self.G @ v, *self.product.cones)
        x = v[: self.units.size] * self.units + self.centre
        squares = replace(self.smooth, terms=tuple(t for t in self.smooth.terms if type(t.function) is Squares))
        cost = self.cost @ v + (self.units * squares.evaluate(self.centre)[1]) @ v[: self.units.size]
        for term in self.smooth.terms:
            if isinstance(term.function, ConicLoss):
                cost = cost + term.function.epigraph(program, term.matrix() @ x + term.offset)
        root = self.root(None, squares.in_strips())
        scale = max(np.abs(cost.values).max(initial=0.0), np.abs(root.data).max(initial=0.0) ** 2) or 1.0
        objective = Linear(cost.rows, cost.columns, cost.values / scale, np.zeros(1))
        conic = program.minimise(objective, root @ v / np.sqrt(2 * scale) if root.nnz else None)
        return conic, lambda outcome: Iterate(outcome[v], outcome.iterations)

    def solve_directly(self, settings: Settings) -> Iterate:
        return self.descend(self.inside if settings.iterations is not None else self.start(), settings)

    def start(self) -> Array:
        """The point of the set at which the losses' arguments come closest to their guesses."""
        if all(type(term.function) is Squares for term in self.smooth.terms):
            return self.inside
        root, pull = self.root(None), self._padded(self.units * pull_of_guesses(self._strips))
        gradient = root.T @ (root @ (self.inside + self._padded(self.centre / self.units))) - pull + self.cost
        if (step := self._step(self.inside, gradient, root, 1.0)) is None:
            return self.inside
        is_bounded = any(term.function.has_boundary for term in self.smooth.terms)
        shares = (0.0, 1e-6, 1e-3, 0.1, 0.5, 1.0) if is_bounded else (0.0, 1.0)
        return min((self.inside + (1 - share) * step.direction for share in shares), key=lambda v: self.evaluate(v)[0])

    def descend(self, v: Array, settings: Settings) -> Iterate:
        """From a point of the set. With no iterations allowed, this only measures the point."""
        value, gradient = self.evaluate(v)
        found, previous, reach, steps = Iterate(v), np.inf, 1.0, counted(settings, 200)
        while value < np.inf:
            root = self.root(v)
            step = self._step(v, gradient, root, reach)
            if step is None:
                break
            found = Iterate(v, found.iterations, value - step.excess, step.is_active)
            scale = max(abs(value), self.smooth.floor)
            has_stalled = 0.9 * previous < step.excess < 1e-7 * scale
            if step.excess <= 1e-14 * scale or has_stalled or next(steps, None) is None:
                break
            for length in 0.5 ** np.arange(50):
                lower, slopes = self.evaluate(v + length * step.direction)
                if lower <= value + 1e-4 * length * (gradient @ step.direction) + 1e-13 * scale:
                    break
            else:
                break
            v, value, gradient, previous = v + length * step.direction, lower, slopes, step.excess
            found, reach = found._replace(v=v, iterations=found.iterations + 1), np.abs(step.direction).max()
            if step.excess <= 1e-10 * scale:
                break
        return found

    def _step(self, v: Array, gradient: Array, root: sp.csr_array, reach: float) -> _Step | None:
        """The step's unit shrinks with the steps, so that the solver's error shrinks too."""
        slope, bend = np.abs(gradient).max(initial=0.0), np.abs(root.data).max(initial=0.0) ** 2
        natural = slope / bend if bend else 1.0
        units = dict.fromkeys([min(max(natural, reach, 1e-9), 1.0), 1.0, max(natural, 1.0)])
        return next(filter(None, (self._step_in(unit, v, gradient, root) for unit in units)), None)

    def _step_in(self, unit: float, v: Array, gradient: Array, root: sp.csr_array) -> _Step | None:
        slope, bend = np.abs(gradient).max(initial=0.0), np.abs(root.data).max(initial=0.0) ** 2
        scale = max(slope * unit, 1e-6 * bend * unit**2) or 1.0
        slack, product = self.b - self.G @ v, self.product
        rows = np.maximum(product.largest(np.abs(slack)), unit)[product.owners]
        # Undamped, a solver drifts along flat directions to the middle of a wide set.
        damping = _DAMPING * np.sqrt(bend) * sp.eye_array(self.units.size, v.size)
        F = sp.csc_array(sp.vstack([root, damping]) * (unit / np.sqrt(scale))) if bend else None
        A = sp.csc_array(scaled_rows(unit / rows, self.G))
        outcome = Clarabel().solve(ConicProgram(gradient * (unit / scale), A, slack / rows, product.cones, F), PRECISE)
        if outcome.x is None or outcome.z is None:
            return None
        z = product.pushed_inside(outcome.z, dual=True) * scale / rows
        direction = unit * outcome.x
        image = root @ direction
        residual = gradient + self.G.T @ z + root.T @ image
        excess = abs(z @ slack) + image @ image / 2 + np.abs(residual) @ (1 + np.abs(v))
        is_active = product.largest(np.abs(outcome.z)) > product.depth(slack / rows - A @ outcome.x)
        return _Step(direction, float(excess), is_active)
