"""Whether a parallelotope fits in a convex piece.

Depth in a cone is concave and homogeneous. So c + V theta is in the set for all |theta_i| <= 1 if each cone's depth
at c is at least the most that G V theta can take from it, its extent. For a linear row that is the sum of |G V|, and
for the rows Y = G V of a norm it is at most the square root of the sum of |Y'Y|.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Kind, blocks, unpack
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.system import TOUCHING, System
from infsup.compiler.solve import precise
from infsup.model.operators import Array, Matrix, dense, selection

_GRAM_ENTRIES = 2_000_000  # past this many, the cruder extent that treats each row alone
_EXPONENTIAL_SLOPE = 2.5  # the exponential cone holds the ball of radius 1 / this around its axis
_LARGEST_GROWTH = 30.0


class Norms(NamedTuple):
    """Equally many `rows` for each of these cones. Their Euclidean norm counts in the cone's extent."""

    cones: Array
    rows: Matrix

    def extents(self, V: Array, smoothing: float) -> tuple[Array, Array]:
        """Bounds on the norms over the parallelotope, and their gradients in `rows @ V`, one cone's after another."""
        count, edges = self.cones.size, V.shape[1]
        Y = (self.rows @ V).reshape(count, -1, edges)
        energy = np.einsum("kij,kij->k", Y, Y)
        if Y.shape[1] == 1 or count * edges**2 > _GRAM_ENTRIES:
            sizes = np.sqrt(Y**2 + (energy * (2 * smoothing / edges) ** 2 / Y.shape[1] + 1e-300)[:, None, None])
            sums = sizes.sum(axis=2, keepdims=True)
            extents = np.linalg.norm(sums[..., 0], axis=1)
            return extents, Y / sizes * (sums / extents[:, None, None])
        gram = Y.transpose(0, 2, 1) @ Y
        sizes = np.sqrt(gram**2 + ((energy * 4 * smoothing / edges**2) ** 2 + 1e-300)[:, None, None])
        extents = np.sqrt(sizes.sum(axis=(1, 2)))
        return extents, Y @ (gram / sizes) / extents[:, None, None]


@dataclass(frozen=True, eq=False)
class Room:
    """Edges are given in the `basis` of the moves that keep the equalities and the exact observations."""

    system: System
    basis: Matrix
    norms: tuple[Norms, ...]
    roomy: Array  # the cones that the edges can move, and that leave them room

    @staticmethod
    def of(view: ConicSet, exact: sp.csr_array) -> "Room":
        system, product = view.system, view.system.product
        depths = product.depth(system.b - system.G @ system.inside)
        is_flat = product.is_zero | (depths <= (TOUCHING if system.inside.any() else 0.0))
        kept = sp.vstack([system.G[np.flatnonzero(is_flat[product.owners])], exact], "csr")
        is_tied = np.bincount(kept.indices, minlength=system.size) > 0
        is_loose = np.zeros(system.size, bool)  # epigraphs stay where the centre puts them
        for variable, place in view.space.places.items():
            is_loose[place] = not variable.atom
        basis = selection(np.flatnonzero(is_loose & ~is_tied), system.size).T.tocsr()
        if is_tied.any():
            null = la.null_space(dense(kept[:, np.flatnonzero(is_tied)]), rcond=1e-14)
            basis = np.hstack([dense(basis), selection(np.flatnonzero(is_tied), system.size).T @ null])
        norms, first = [], 0
        for run, rows in blocks(product.cones):
            cones = np.flatnonzero(~is_flat[first : first + run.copies])
            places = np.arange(rows.start, rows.stop).reshape(run.copies, run.width)[cones]
            slope = _EXPONENTIAL_SLOPE if run.kind is Kind.EXPONENTIAL else 1.0
            for part in np.split(places, [1], axis=1) if run.kind is Kind.SECOND_ORDER else [places]:
                moved = slope * system.G[part.ravel()] @ basis
                is_moved = (abs(moved) @ np.ones(basis.shape[1])).reshape(part.shape).any(axis=1)
                if is_moved.any():
                    moved = moved[np.flatnonzero(is_moved.repeat(part.shape[1]))]
                    is_full = 10 * moved.size > moved.shape[0] * moved.shape[1]
                    norms.append(Norms(first + cones[is_moved], dense(moved) if is_full else moved))
            first += run.copies
        roomy = np.unique(np.concatenate([np.zeros(0, int), *(each.cones for each in norms)]))
        return Room(system, basis, tuple(norms), roomy)

    def depths(self, centre: Array) -> Array:
        return self.system.product.depth(self.system.b - self.system.G @ centre)

    def extents(self, V: Array, smoothing: float = 0.0) -> tuple[Array, list[Array]]:
        total, gradients = np.zeros(self.system.product.widths.size), []
        for norms in self.norms:
            extents, gradient = norms.extents(V, smoothing)
            total[norms.cones] += extents
            gradients.append(gradient)
        return total, gradients

    def gauge(self, V: Array, centre: Array) -> float:
        """Divided by this, the edges fit, whatever the rounding."""
        system = self.system
        moves, extents, first = self.basis @ V, self.extents(V)[0], 0
        for run, rows in blocks(system.product.cones):
            if run.kind is Kind.SEMIDEFINITE:  # a matrix's spectral norm is at most that of its entries' sizes
                sizes = unpack(np.abs(system.G[rows] @ moves).sum(axis=1).reshape(run.copies, -1), run.side)
                own = slice(first, first + run.copies)
                extents[own] = np.minimum(extents[own], np.linalg.eigvalsh(sizes)[:, -1])
            first += run.copies
        doubt = system.product.largest(abs(system.G) @ np.abs(moves).sum(axis=1)) * system.product.widths
        extents, depths = (extents + 4 * EPSILON * doubt)[self.roomy], self.depths(centre)[self.roomy]
        return float((extents / depths).max(initial=0.0)) if (depths > 0).all() else np.inf

    def smooth_gauge(self, V: Array, depths: Array, power: float, smoothing: float) -> tuple[float, Array]:
        """A power mean in place of the largest ratio, and its gradient."""
        extents, gradients = self.extents(V, smoothing)
        ratios = extents[self.roomy] / depths[self.roomy]
        terms = (ratios / ratios.max()) ** power
        value = ratios.max() * terms.mean() ** (1 / power)
        weights = np.zeros(extents.size)
        weights[self.roomy] = value * terms / terms.sum() / extents[self.roomy]
        pulled = (
            norms.rows.T @ (weights[norms.cones, None, None] * gradient).reshape(-1, V.shape[1])
            for norms, gradient in zip(self.norms, gradients, strict=True)
        )
        return float(value), sum(pulled, np.zeros_like(V))

    def ellipsoid(self, depths: Array) -> Array:
        """S, where the mean over the cones of their squared ratios is v'Sv for a single edge v."""
        total = np.zeros((self.basis.shape[1],) * 2)
        for cones, rows in self.norms:
            scaled = sp.diags_array(1 / depths[cones].repeat(rows.shape[0] // cones.size)) @ rows
            total += dense(scaled.T @ scaled) / self.roomy.size
        return total

    def best_centre(self, V: Array, centre: Array) -> Array:
        """The centre at which these edges can be longest."""
        system, product = self.system, self.system.product
        program = ProgramBuilder()
        point, growth = program.variable(system.size), program.variable()
        needed = self.extents(V)[0][product.owners] * product.axis
        program.in_cones(system.b - system.G @ point - growth * needed, *product.cones)
        program.nonnegative(_LARGEST_GROWTH - growth)
        outcome = precise()(program.minimise(-growth))
        found = None if outcome.x is None else system.pulled_inside(outcome[point])
        # A little of the old centre leaves room in the cones that these edges do not use.
        return centre if found is None else 0.999 * found + 0.001 * centre
