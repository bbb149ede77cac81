"""The moment bound of a quadratic h'w + w'H w / 2, for w of mean m and covariance T between T0 and R R'.

With J = R'H R, and c = R'(h + H m), its logarithm is h'm + m'H m / 2 + c'(I - G)^-1 c / 2 plus one of:

    NEAR    G = J       -ln det(I - J) / 2 + tr((T - R R') H) / 2 + d (2 + d) |J|_F^2 / (2 (1 - |J|_2))
    ABOVE   G >= J, 0   -ln det(I - G) / 2
    BELOW   G = J <= 0  -ln det(I - T0^(1/2) H T0^(1/2)) / 2

In NEAR, d = 1 - sqrt(the least ratio of T0 to R R'), so the bound is exact for a known covariance. Only ABOVE holds
for sub-Gaussian noise. BELOW needs no R: as R grows, the term in c tends to (h + H m)'(-H)^-1 (h + H m) / 2.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.linear import Linear, diagonal, stack, symmetric_blocks, transpose
from infsup.compiler.schemes.exponential import exp_minus_one

_LARGEST_NORM = 0.99  # of J, in NEAR


class Bound(Enum):
    NEAR = auto()
    ABOVE = auto()
    BELOW = auto()


def sandwich(left: Array, matrix: Linear, right: Array) -> Linear:
    """`left @ matrix @ right`."""
    product: Linear = sp.kron(sp.csr_array(left), sp.csr_array(right.T), format="csr") @ matrix
    return product


@dataclass(frozen=True, eq=False)
class LiftedNoise:
    """One draw's noise. H is `active.T @ core @ active`. The term in c has the matrix `ceiling * I - G`.

    Without a bound from above, `ceiling` is 0, `factor` is `active.T`, and h must lie in its range.
    """

    kind: Bound
    active: Array
    factor: Array
    lowest_factor: Array
    ceiling: float
    drift: float  # the d of NEAR

    def bound(self, program: ProgramBuilder, core: Linear, unit: float, margin: float) -> tuple[Linear, Linear]:
        """The terms that hold neither m nor T, and G. The core's entries are near `unit`."""
        reach, side = self.active @ self.factor, self.factor.shape[1]
        G, value = sandwich(reach.T, core, reach), Linear.of(0.0)
        if self.kind is Bound.BELOW:
            program.semidefinite(-core / unit - diagonal(margin, len(self.active)))
            lowest = self.active @ self.lowest_factor
            return _minus_log_determinant(program, sandwich(lowest.T, core, lowest), unit) / 2, G
        if self.kind is Bound.ABOVE:
            cover = program.symmetric(side, semidefinite=True)
            program.semidefinite(cover - G / unit)
            G = cover * unit
        elif self.drift:
            norm, square = program.variable(), program.variable()
            program.nonnegative(_LARGEST_NORM - norm * unit)
            for sign in (1, -1):
                program.semidefinite(diagonal(norm, side) + G * (sign / unit))
            program.rotated(square, 1 - norm * unit, G / unit)
            value = square * (unit**2 * self.drift * (2 + self.drift) / 2)
        return value + _minus_log_determinant(program, G, unit) / 2, G

    def numbers(self, core: Array, proposed: Array) -> tuple[float, Array]:
        """The same as numbers, from the G that a program proposed. The value is infinite outside the domain."""
        reach, value = self.active @ self.factor, 0.0
        G = inner = reach.T @ core @ reach
        if self.kind is Bound.BELOW:
            lowest = self.active @ self.lowest_factor
            inner = lowest.T @ core @ lowest
            value = 0.0 if np.linalg.eigvalsh(core)[-1] < 0 else np.inf
        elif self.kind is Bound.ABOVE:
            lacking = -min(np.linalg.eigvalsh(proposed)[0], np.linalg.eigvalsh(proposed - G)[0], 0.0)
            G = inner = proposed + (lacking + 1e-14 * np.abs([proposed, G]).max()) * np.eye(len(G))
        values = np.linalg.eigvalsh(inner)
        if self.kind is Bound.NEAR and self.drift:
            norm = np.abs(values).max()
            value = self.drift * (2 + self.drift) * (values @ values) / (2 * (1 - norm)) if norm < 1 else np.inf
        if not np.linalg.eigvalsh(G)[-1] < self.ceiling * (1 - 1e-9):
            return np.inf, G
        rounding = 1e-15 * values.size * np.abs(values).max() * (1 / (1 - values)).sum()
        return float(value - np.log1p(-values).sum() / 2 + rounding), G


def _minus_log_determinant(program: ProgramBuilder, matrix: Linear, unit: float) -> Linear:
    """At least -ln det(I - matrix), with variables of their own for what is of second order in `unit`.

    With D diagonal and N strictly lower, I - matrix >= (D + N) D^-1 (D + N)', whose determinant is that of D.
    """
    side = round(matrix.size**0.5)
    rest, losses = program.symmetric(side), program.variable(side)
    triangular = -(matrix + rest * unit**2)
    pivots, lower = triangular[:: side + 1], triangular * np.tri(side, k=-1).ravel()
    program.semidefinite(symmetric_blocks(rest, transpose(lower, side) / unit, diagonal(pivots + 1, side)))
    logs = pivots - losses * unit**2
    program.nonnegative((pivots - exp_minus_one(program, logs, Linear.of(1.0), np.full(side, unit))) / unit**2)
    return -logs.sum()


def bordered(top: Linear, borders: list[Linear], corners: list[Linear]) -> Linear:
    """The symmetric matrix with `top`, the borders below it, and the corners down the rest of the diagonal."""
    sides = [round(corner.size**0.5) for corner in corners]
    whole, start, placed = sum(sides), 0, Linear.of(np.zeros(sum(sides) ** 2))
    for corner, side in zip(corners, sides, strict=True):
        own = start + np.arange(side)
        placed, start = placed + corner.scatter((own[:, None] * whole + own).ravel(), whole * whole), start + side
    return symmetric_blocks(top, stack(*borders), placed)
