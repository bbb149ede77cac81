"""Bounds on a quadratic form over a region, as variables of a conic program.

On a piece, with z = (y, 1), cuts P z >= 0 and rows R z in the unit lp ball, the form

    S(lambda) + level e e' - P'N P + R'Z R,   with N >= 0 entry by entry,

is at most phi(lambda) + level + norm_q(Z), where 1/p + 1/q = 1 and the norm is taken over the entries.
For a nuclear-norm ball, the spectral norm of the partial transpose of Z takes its place.
"""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.ellitope.lowering import form_variables
from infsup.backends.ellitope.program import shape_of
from infsup.backends.linear import Linear, diagonal, symmetric_blocks, transpose
from infsup.backends.powers import p_norm
from infsup.backends.protocol import Outcome
from infsup.compiler.sets.ellitope.region import Region
from infsup.compiler.sets.ellitope.view import Ellitope, Thin
from infsup.compiler.sets.repair import EPSILON
from infsup.model.operators import Array

_MOST_PRODUCT_ENTRIES = 3_000_000


class Metric(Protocol):
    """A positive definite matrix Omega of `side` rows, inside a program."""

    side: int
    matrix: Linear | Array

    def squares(self, columns: Linear) -> Linear:
        """For each column z of a matrix of `side` rows, a variable that is at least z' inverse(Omega) z."""


def product_entries(view: Ellitope) -> int:
    """The coefficients that the cuts and the thin balls would add to a program; 0 if that is too many."""
    pairs = sum(count * (count + 1) // 2 for count in (len(view.cuts), *(len(thin.rows) for thin in view.thin)))
    entries = pairs * (view.body.dimension + 1) ** 2
    return entries if entries <= _MOST_PRODUCT_ENTRIES else 0


class Majorant:
    """`matrix` is a form on (y, 1) that is at most `cost` on the piece."""

    def __init__(self, program: ProgramBuilder, view: Ellitope) -> None:
        self.view, side = view, view.body.dimension + 1
        self._forms = form_variables(program, replace(view.body, rows=view.lifted.rows[1:]).forms)
        self._level = program.variable()
        self._extra, extra_cost = self._level.scatter(np.array([side * side - 1]), side * side), self._level
        self._products, self._spreads = Linear.of(np.zeros(0)), []
        self._is_tightened = bool(product_entries(view))
        if self._is_tightened and len(view.cuts):
            first, second = np.triu_indices(len(view.cuts) + 1, 1)
            rows = np.vstack([view.cuts, np.eye(side)[-1]])
            self._products = program.variable(first.size, nonnegative=True)
            self._extra = self._extra - _symmetric_products(rows[first], rows[second]) @ self._products
        for thin in view.thin if self._is_tightened else ():
            self._spreads.append(program.symmetric(len(thin.rows)))
            norm = program.variable()
            if thin.height:
                for sign in (1, -1):
                    program.semidefinite(diagonal(norm, len(thin.rows)) + sign * self._spreads[-1][_swapped(thin)])
            else:
                p_norm(program, norm, self._spreads[-1], _conjugate(thin.p))
            self._extra = self._extra + np.kron(thin.rows.T, thin.rows.T) @ self._spreads[-1]
            extra_cost = extra_cost + norm
        self.matrix, self.cost = self._forms.matrix + self._extra, self._forms.cost + extra_cost

    def proved(self, outcome: Outcome, W: Array) -> float:
        """A bound on the form W over the piece, whatever the outcome holds."""
        view, bound = self.view, float(outcome[self._level][0])
        terms, W = abs(bound) + np.abs(W).max(), W.copy()
        W[-1, -1] -= bound
        if self._products.size:
            N = np.zeros((len(view.cuts) + 1,) * 2)
            N[np.triu_indices(len(N), 1)] = outcome[self._products].clip(0) / 2
            rows = np.vstack([view.cuts, np.eye(len(W))[-1]])
            W, terms = W + rows.T @ (N + N.T) @ rows, terms + 2 * N.sum()
        for thin, spread in zip(view.thin, self._spreads, strict=False):
            Z = outcome[spread]
            W = W - thin.rows.T @ Z.reshape(len(thin.rows), -1) @ thin.rows
            bound += _dual_norm(thin, Z) * (1 + view.miss * len(thin.rows)) ** 2
            terms += np.abs(Z).sum()
        found = self._forms.multipliers(outcome)
        bound += view.lifted.largest(W, found._replace(scalars=np.concatenate([[0.0], found.scalars])), view.miss)
        return float(bound + 8 * EPSILON * terms * view.lifted.radius**2)


class Worst:
    """`bound` is at least F' inverse(Omega) F + linear all over a lifted region. Both are functions in its columns.

    A `tangent` (C0, C) adds |C0|^2 - 2 C0'C, which is at least -|C|^2.
    """

    def __init__(
        self,
        program: ProgramBuilder,
        region: Region,
        F: Linear,
        linear: Linear,
        metric: Metric,
        tangent: tuple[Array, Linear] | None = None,
    ) -> None:
        self._region, self.bound = region, program.variable()
        self._majorants = [Majorant(program, view) for view in region.views]
        entries, first = np.arange(F.size).reshape(metric.side, -1), region.first_point
        known, unknown = tangent or (np.zeros((0, linear.size)), Linear.of(np.zeros(0)))
        drifts = np.arange(known.size).reshape(known.shape)
        for majorant, place in zip(self._majorants, region.places, strict=True):
            side, own = place.stop - place.start, known[:, place]
            half = (linear[place] / 2).scatter(np.arange(side) + side * (side - 1), side**2)
            if tangent:
                half += (own.T @ own).ravel() / 2 - sp.kron(own.T, sp.eye_array(side), "csr") @ unknown[
                    drifts[:, place]
                ]
            corner = majorant.matrix - half - transpose(half, side)
            program.semidefinite(symmetric_blocks(corner, F[entries[:, place]], metric.matrix))
            program.nonnegative(self.bound - majorant.cost)
        if region.points.shape[1]:
            if tangent:
                terms = (known.ravel() - 2 * unknown) * known.ravel()
                linear = linear + terms.scatter(drifts.ravel() % linear.size, linear.size)
            program.nonnegative(self.bound - metric.squares(F[entries[:, first:]]) - linear[first:])

    def proved(self, outcome: Outcome, F: Array, linear: Array, C: Array | None = None) -> float:
        """A bound on |F|^2 + linear - |C|^2, whatever the outcome holds."""
        return self._region.largest(F, [partial(majorant.proved, outcome) for majorant in self._majorants], linear, C)

    @staticmethod
    def sizes(region: Region, side: int, density: int) -> list[ConicSize]:
        """What it adds to a program, points aside, if each entry of F has `density` coefficients."""
        sizes = []
        for view in region.views:
            n, entries = view.body.dimension + 1, product_entries(view)
            pairs = entries // n**2
            cones = (Cones(Kind.SEMIDEFINITE, n + side, 1), Cones(Kind.NONNEGATIVE, 1, pairs + 1))
            nuclear = tuple(Cones(Kind.SEMIDEFINITE, len(t.rows), 2) for t in view.thin if t.height and entries)
            sizes += [
                shape_of(view.lifted.forms).conic_size(),
                ConicSize(pairs, cones + nuclear, entries // 2 + n * side * density),
            ]
        return sizes


def _symmetric_products(left: Array, right: Array) -> Array:
    outer = np.einsum("pi,pj->ijp", left, right)
    return np.asarray((outer + outer.transpose(1, 0, 2)).reshape(-1, len(left)) / 2)


def _swapped(thin: Thin) -> Array:
    """The places of the partial transpose: entry (i j, k l) comes from (i l, k j)."""
    side = len(thin.rows)
    return np.arange(side * side).reshape((thin.height, side // thin.height) * 2).swapaxes(1, 3).reshape(side, side)


def _dual_norm(thin: Thin, Z: Array) -> float:
    if thin.height:
        return float(np.linalg.norm(Z[_swapped(thin)], 2))
    largest = np.abs(Z).max() or 1.0
    return float(largest * np.linalg.norm(Z / largest, _conjugate(thin.p)))


def _conjugate(p: float) -> float:
    return np.inf if p == 1 else p / (p - 1)
