"""A convex set {v : b - G v in K} at unit scale, and what is known of its shape."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.depth import ConeProduct
from infsup.backends.linear import Linear
from infsup.backends.protocol import Outcome
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.solve import precise

TOUCHING = 1e-7  # a solver cannot tell a smaller depth from none
_FEASIBLE = 1e-9  # the violation allowed in cones that the set touches everywhere
_LOST = 1e14  # this far from the origin, the constants are lost in rounding


class Balance(NamedTuple):
    """Multipliers with G'z = 0, strictly inside the dual of each cone that bounds the set, and zero in the others.

    Adding them to a certificate changes no direction, so they can pay for any repair in those cones.
    The other cones are the ones that some ray of the set moves away from.
    """

    multipliers: Array
    depths: Array
    is_bounding: Array


@dataclass(frozen=True, eq=False)
class System:
    G: sp.csr_array
    b: Array
    product: ConeProduct

    @property
    def size(self) -> int:
        return int(self.G.shape[1])

    @cached_property
    def transposed(self) -> sp.csr_array:
        return self.G.T.tocsr()

    @cached_property
    def absorber(self) -> LeastNorm:
        return LeastNorm(self.G)

    def member(self, program: ProgramBuilder, weight: Linear | float = 1.0) -> Linear:
        """A new variable in `weight` times the set. A weight of zero gives the directions in which it is unbounded."""
        point = program.variable(self.size)
        program.in_cones(Linear.of(weight) * self.b - self.G @ point, *self.product.cones)
        return point

    @cached_property
    def deepest(self) -> Outcome:
        """Maximise the least depth, up to 1. The depth is the last variable, and the cap the last row."""
        program = ProgramBuilder()
        point, depth = program.variable(self.size), program.variable()
        program.in_cones(self.b - self.G @ point - depth * self.product.axis, *self.product.cones)
        program.nonnegative(1 - depth)
        return precise()(program.minimise(-depth))

    def violation(self, point: Array) -> float:
        slack = self.b - self.G @ point
        misses = np.abs(slack[self.product.is_zero[self.product.owners]])
        return float(max(misses.max(initial=0.0), -self.product.depth(slack).min(initial=0.0)))

    @cached_property
    def inside(self) -> Array:
        """A point in the relative interior, as far as a solver can find one."""
        nearest = self.on_equalities(np.zeros(self.size))
        depths = self.product.depth(self.b - self.G @ nearest)
        if depths.min(initial=1.0) > 1e-3 or self._is_central(depths) or self.deepest.x is None:
            return nearest
        found = self.on_equalities(self.deepest.x[:-1])
        is_deeper = self.product.depth(self.b - self.G @ found).min() >= depths.min() - TOUCHING
        return found if is_deeper and np.abs(found).max(initial=0.0) < _LOST else nearest

    def _is_central(self, depths: Array) -> bool:
        """Whether the cones' pulls cancel at a point of these depths, as at the middle of slabs however thin."""
        if not (depths > 0).all():
            return False
        pulls = self.product.axis / depths[self.product.owners]
        return bool((np.abs(self.transposed @ pulls) <= 1e-12 * (abs(self.transposed) @ np.abs(pulls))).all())

    def pulled_inside(self, point: Array) -> Array | None:
        """A point of the set near a solver's nearly feasible one, or `None` if there is no proof of one."""
        point = self.on_equalities(point)
        depths = self.product.depth(self.b - self.G @ point)
        if (depths < -_FEASIBLE).any() and self._flats:
            G, b, correction = self._flats
            point = self.on_equalities(point + correction(b - G @ point))
            depths = self.product.depth(self.b - self.G @ point)
        if (depths < 0).any():
            room = self.product.depth(self.b - self.G @ self.inside)
            movable = (depths < 0) & (room > 0) & ((room > TOUCHING) | (depths < -_FEASIBLE))
            share = (depths[movable] / (depths[movable] - room[movable])).max(initial=0.0)
            point = point + min(1.0, share * (1 + 1e-9)) * (self.inside - point)
        # Far along a ray, no point is nearer to the equalities than its own rounding.
        rounding = min(1e-15 * np.abs(point).max(initial=0.0), 1e3 * _FEASIBLE)
        return point if self.violation(point) <= _FEASIBLE + rounding else None

    @cached_property
    def _equalities(self) -> tuple[sp.csr_array, Array, LeastNorm]:
        rows = np.flatnonzero(self.product.is_zero[self.product.owners])
        return self.G[rows], self.b[rows], LeastNorm(self.G[rows].T)

    @cached_property
    def _flats(self) -> tuple[sp.csr_array, Array, LeastNorm] | None:
        """The equalities, with the inequalities that the set touches everywhere, if there are any of those."""
        room = self.product.depth(self.b - self.G @ self.inside)
        is_flat = (np.abs(room) <= TOUCHING) & (self.product.widths == 1)
        rows = np.flatnonzero((is_flat | self.product.is_zero)[self.product.owners])
        return (self.G[rows], self.b[rows], LeastNorm(self.G[rows].T)) if is_flat.any() else None

    def on_equalities(self, point: Array) -> Array:
        if self.product.is_zero.any():
            G, b, correction = self._equalities
            for _ in range(2):
                point = point + correction(b - G @ point)
        return point

    @cached_property
    def free_directions(self) -> Array:
        """Orthonormal columns that span the moves which the equalities allow. They are dense."""
        if not self.product.is_zero.any():
            return np.eye(self.size)
        basis = scipy.linalg.null_space(self._equalities[0].toarray(), 1e-13)
        return np.where(np.abs(basis) > np.finfo(float).eps, basis, 0.0)

    @cached_property
    def _equality_absorber(self) -> LeastNorm:
        return LeastNorm(self._equalities[0])

    def with_equalities_fitted(self, multipliers: Array, direction: Array) -> Array:
        """The multipliers, with those of the equalities set to leave the least of `direction - G'z`."""
        if not self.product.is_zero.any():
            return multipliers
        fitted, rows = multipliers.copy(), self.product.is_zero[self.product.owners]
        fitted[rows] += self._equality_absorber(direction - self.transposed @ multipliers)
        return fitted

    @cached_property
    def balance(self) -> Balance:
        product = self.product
        # Symmetric sets and simplices balance without a solve.
        guess = self._balanced(product.axis, ~product.is_zero)
        if (guess.is_bounding | product.is_zero).all():
            return guess
        program = ProgramBuilder()
        depths = program.variable(product.widths.size, nonnegative=True)
        multipliers = program.dual_variable(product.cones) + depths[product.owners] * product.axis
        program.nonnegative(1 - depths)
        program.zero(self.transposed @ multipliers)
        outcome = precise()(program.minimise(-depths.sum()))
        is_bounding = np.zeros_like(product.is_zero)
        found = np.zeros(self.b.size)
        if outcome.x is not None:
            found, is_bounding = outcome[multipliers], (outcome[depths] > 0.5) & ~product.is_zero
        while ((balance := self._balanced(found, is_bounding)).is_bounding != is_bounding).any():
            is_bounding = balance.is_bounding
        return balance

    def _balanced(self, multipliers: Array, is_bounding: Array) -> Balance:
        """Project onto G'z = 0 with only these cones and the equalities, and see which stay strictly inside."""
        kept = (is_bounding | self.product.is_zero)[self.product.owners] * 1.0
        multipliers = multipliers * kept
        if (residual := self.transposed @ multipliers).any():
            absorber = self.absorber if kept.all() else LeastNorm(sp.diags_array(kept) @ self.G)
            for _ in range(3):
                multipliers = multipliers - kept * absorber(residual)
                residual = self.transposed @ multipliers
        depths = self.product.depth(multipliers, dual=True)
        largest = max(np.abs(multipliers).max(initial=0.0), 1.0)
        is_exact = (np.abs(residual) <= 1e-13 * (abs(self.transposed) @ np.abs(multipliers) + 1e-3)).all()
        return Balance(multipliers, depths, is_bounding & (depths > 1e-9 * largest) & is_exact)

    @cached_property
    def is_bounded(self) -> bool:
        """No ray moves a cone, and no line escapes them all."""
        is_constrained = np.bincount(self.G.indices, minlength=self.size) > 0
        if not is_constrained.all() or not (self.balance.is_bounding | self.product.is_zero).all():
            return False
        residual = np.cos(np.arange(1.0, self.size + 1) ** 2)  # any direction without structure will do
        for _ in range(3):
            residual = residual - self.transposed @ self.absorber(residual)
        return bool(np.abs(residual).max(initial=0.0) < 1e-9)
