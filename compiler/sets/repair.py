"""Turn a solver's nearly feasible multipliers into a proof.

For z in the dual cone with G'z = a, every point of {v : b - G v in K} has a'v <= b'z. The residual a - G'z
goes into the multipliers, and into the procedure's parameters where it has any. Cones that bound the set are then
restored with its balance. The others may move only as far as their depth allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.system import System

EPSILON = float(np.finfo(float).eps)
_ROUNDING = 1e-13  # a residual below this share of the terms that cancel in it is rounding
_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Equation:
    """G'z = direction + freedom @ step, where `magnitude` bounds the terms that were summed into `direction`."""

    system: System
    multipliers: Array
    direction: Array
    magnitude: Array
    freedom: sp.sparray | None = None

    def residual(self, multipliers: Array, step: Array) -> Array:
        moved = self.direction if self.freedom is None else self.direction + self.freedom @ step
        return np.asarray(moved - self.system.transposed @ multipliers)

    def excess(self, multipliers: Array, residual: Array) -> float:
        """The largest residual, in units of what rounding explains."""
        if not residual.any():
            return 0.0
        terms = self.magnitude + abs(self.system.transposed) @ np.abs(multipliers)
        return float((np.abs(residual) / (_ROUNDING * (terms + 1e-3 * terms.max()) + np.finfo(float).tiny)).max())


def repair(equations: Sequence[Equation], parameters: int = 0, has_rays: bool = False) -> tuple[list[Array], Array]:
    """Multipliers in the dual cones, and a step in the parameters. The caller checks the residuals that remain.

    With `has_rays`, no cone is taken to bound its set: an empty set has no balance to ask for.
    """
    is_ray = [~(e.system.product.is_zero | (not has_rays and e.system.balance.is_bounding)) for e in equations]
    is_rigid = not any(rays.any() for rays in is_ray)
    step = np.zeros(parameters)
    found = [e.system.product.pushed_inside(e.multipliers, dual=True) for e in equations]
    best, absorber = (np.inf, found, step), None
    for attempt in range(_ROUNDS):
        residuals = [e.residual(z, step) for e, z in zip(equations, found, strict=True)]
        excess = max(e.excess(z, r) for e, z, r in zip(equations, found, residuals, strict=True))
        has_stalled = excess > best[0] / 2
        best = min(best, (excess, found, step), key=lambda candidate: candidate[0])
        if excess <= (0.01 if attempt else 0.3) or (has_stalled and (is_rigid or best[0] <= 1)):
            break
        if is_rigid and not parameters:
            found = [z + e.system.absorber(r) for e, z, r in zip(equations, found, residuals, strict=True)]
            continue
        if absorber is None or not is_rigid:
            moves = [_moves(*each) for each in zip(equations, found, residuals, is_ray, strict=True)]
            rows = [sp.block_diag([move.T @ e.system.G for e, move in zip(equations, moves, strict=True)])]
            if parameters:
                rows.append(-sp.vstack([e.freedom for e in equations]).T)
            absorber = LeastNorm(sp.vstack(rows))
        *changes, change = np.split(absorber(np.concatenate(residuals)), np.cumsum([m.shape[1] for m in moves]))
        step = step + change
        found = [
            _rays_restored(e.system, z + move @ change, rays, 1.0 if attempt < 2 else 16.0)
            for e, z, move, change, rays in zip(equations, found, moves, changes, is_ray, strict=True)
        ]
    _, found, step = best
    return found if has_rays else [_rebalanced(e.system, z) for e, z in zip(equations, found, strict=True)], step


def _moves(equation: Equation, multipliers: Array, residual: Array, is_ray: Array) -> sp.csr_array:
    """The ways in which multipliers may change, one a column, each as long as it is safe."""
    product = equation.system.product
    largest = max(np.abs(multipliers).max(initial=0.0), equation.magnitude.max(initial=0.0)) or 1.0
    depths = np.where(is_ray, np.maximum(product.depth(multipliers, dual=True), 0.0), 0.0)
    room = np.where(is_ray, np.sqrt((depths + 1e-4 * np.abs(residual).max(initial=0.0)) / largest), 1.0)
    moves = sp.diags_array(room[product.owners])
    # A multiplier on the surface of a curved cone has no depth, but it can always be stretched.
    is_curved = is_ray & (product.widths > 1)
    rows = np.flatnonzero(is_curved[product.owners])
    lengths = np.sqrt(product.largest(np.abs(multipliers)) * largest)[product.owners[rows]]
    places = (rows, (np.cumsum(is_curved) - 1)[product.owners[rows]])
    stretches = np.divide(multipliers[rows], lengths, out=np.zeros(rows.size), where=lengths > 0)
    return sp.hstack([moves, sp.csr_array((stretches, places), shape=(multipliers.size, is_curved.sum()))], "csr")


def _rays_restored(system: System, multipliers: Array, is_ray: Array, overshoot: float) -> Array:
    """Overshooting in a curved cone leaves room for the next correction."""
    product = system.product
    push = product.pushed_inside(multipliers, dual=True) - multipliers
    return np.asarray(multipliers + push * (is_ray * np.where(product.widths > 1, overshoot, 1.0))[product.owners])


def _rebalanced(system: System, multipliers: Array) -> Array:
    balance, product = system.balance, system.product
    doubt = 4 * EPSILON * (product.widths - 1) ** 0.5 * product.largest(np.abs(multipliers))
    lacking = (doubt - product.depth(multipliers, dual=True))[balance.is_bounding]
    amount = float((lacking / balance.depths[balance.is_bounding]).max(initial=0.0))
    return multipliers + amount * balance.multipliers
