"""Two questions about a constrained program: whether its minimum is attained, and whether at a single point."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.depth import ConeProduct
from infsup.backends.fitting.constrained import PRECISE, ConstrainedProgram
from infsup.backends.fitting.curvature import curvature_at, factorise, is_factorable
from infsup.backends.fitting.determinant import LogDeterminant
from infsup.backends.fitting.losses import Matrix, Squares, scaled_rows
from infsup.backends.fitting.penalties import RowNorms
from infsup.backends.fitting.terms import SmoothProgram, Term, generic

_VIOLATION = 1e-9  # of a ray, as a share of its largest gain
_QUICK_RAY = 1e5  # entries, up to which the neatest ray is worth a conic program
_MOVED = 1e-3  # curved constraints let a unique minimiser move by the root of the solver's tolerance


def falling_ray(fit: ConstrainedProgram) -> Array | None:
    """A ray of the set, in v, along which nothing rises and something falls for ever.

    The candidate is the projection of the total gain on the cone of such rays. Only a few rows of a tall program
    are imposed, and others join them when they are violated. What is returned has been checked against all.
    """
    size = fit.cost.size
    widen = sp.diags_array(fit.units, shape=(fit.units.size, size))
    cost = fit.cost / (np.abs(fit.cost).max(initial=0.0) or 1.0)
    equal, signed, squares, gain = [], [], [], -cost
    for term in fit.smooth.terms:
        rays, K = term.function.rays(), term.matrix()
        equal.append(_unit_rows(rays.fixed @ K, fit.units))
        if rays.side:
            square = sp.csr_array(rays.rising @ K) @ widen
            squares.append(square / (np.abs(square.data).max(initial=0.0) or 1.0))
            gain = gain + np.eye(rays.side).ravel() @ squares[-1]
        else:
            signed.append(_unit_rows(rays.rising @ K, fit.units))
            gain[: fit.units.size] += signed[-1].sum(axis=0)
    pinned = [rows[np.diff(rows.indptr) == 1].indices for rows in equal if sp.issparse(rows)]
    if not gain.any() or np.unique(np.concatenate([np.zeros(0), *pinned])).size == fit.units.size:
        return None
    groups = [(rows, True) for rows in equal] + [(rows, False) for rows in signed]
    batch = min(max(4 * fit.units.size, 200), 2000)
    imposed = []
    for rows, is_equal in groups:
        is_thin = is_equal and rows.size <= 2 * rows.shape[0]
        imposed.append(np.random.default_rng(0).permutation(rows.shape[0])[: None if is_thin else batch])
    while True:
        program = ProgramBuilder()
        ray = program.variable(size)
        program.in_cones(-(fit.G @ ray), *fit.product.cones)
        program.nonnegative(-(cost @ ray))
        for (rows, is_equal), picked in zip(groups, imposed, strict=True):
            (program.zero if is_equal else program.nonnegative)(rows[picked] @ ray[: fit.units.size])
        for square in squares:
            program.semidefinite(square @ ray)
        outcome = Clarabel().solve(program.minimise(-(gain / np.abs(gain).max()) @ ray, ray), PRECISE)
        if outcome.x is None:
            return None
        found, head = outcome.x, outcome.x[: fit.units.size]
        spectra = [np.linalg.eigvalsh((s @ found).reshape(round(s.shape[0] ** 0.5), -1)) for s in squares]
        gains = [*(rows @ head for rows in signed), *spectra, np.array([-cost @ found])]
        allowed = _VIOLATION * max(part.max(initial=0.0) for part in gains)
        misses = [np.abs(rows @ head) if is_equal else -(rows @ head) for rows, is_equal in groups]
        slack = -(fit.G @ found)
        settled = [
            *(miss[picked] for miss, picked in zip(misses, imposed, strict=True)),
            *(-spectrum for spectrum in spectra),
            np.abs(slack[fit.product.is_zero[fit.product.owners]]),
            -fit.product.depth(slack),
            np.array([cost @ found]),
        ]
        if allowed < 1e-19 or max(part.max(initial=0.0) for part in settled) > allowed:
            return None
        worst = [np.argsort(-miss)[: min(batch, int((miss > allowed).sum()))] for miss in misses]
        if not any(rows.size for rows in worst):
            return found
        imposed = [np.concatenate(pair) for pair in zip(imposed, worst, strict=True)]


def free_ray(program: SmoothProgram, x: Array) -> Array | None:
    """The same without constraints, in x, given the point that a search has reached."""

    def in_basis(smooth: SmoothProgram, units: Array) -> Array | None:
        origin, plain = np.zeros(units.size), replace(smooth, linear=np.zeros(units.size))
        no_set = sp.csr_array((0, units.size)), np.zeros(0), ConeProduct(())
        ray = falling_ray(ConstrainedProgram(plain, origin, units, units * smooth.linear, 0.0, *no_set, origin))
        return None if ray is None else units * ray

    rays = [(term.function.rays(), term.apply(x)) for term in program.terms]
    separates = not program.linear.any() and all(not r.fixed.shape[0] and (r.rising @ u > 0).all() for r, u in rays)
    if separates and sum(u.size for _, u in rays) * program.size > _QUICK_RAY:
        return x
    stiffness = program.stiffness()
    ray = in_basis(program, 1 / np.sqrt(np.where(stiffness > 0, stiffness, stiffness.max() or 1.0)))
    if ray is not None or separates or not is_factorable(program):
        return x if ray is None and separates else ray
    # Nearly collinear columns can hide a ray below the solver's tolerance, and orthogonal ones cannot.
    basis = curvature_at(program.in_strips(), None).factor
    ray = in_basis(program.along(basis), np.ones(basis.shape[1])) if basis.size else None
    return None if ray is None else basis @ ray


def held_alone(terms: Iterable[Term[Any]], size: int) -> Array:
    """The variables that have a row to themselves in a norm, or in a loss that is curved there."""
    is_held = np.zeros(size, bool)
    for term in terms:
        function, (rows, places, _) = term.function, term.lone_entries()
        if isinstance(function, RowNorms):
            is_held[places[function.weights[rows // function.width] > 0]] = True
        elif isinstance(function, Squares | LogDeterminant):
            is_held[places[function.stiffness[rows] > 0]] = True
    return is_held


def is_determined(program: SmoothProgram, is_free: Array) -> bool:
    """Whether the losses are strictly convex in these variables. Where that is slow to find out, it is not claimed."""
    is_free = is_free & ~held_alone(program.terms, program.size)
    if not is_free.any():
        return True
    rows = sum(term.offset.size for term in program.terms)
    if is_free.sum() > min(rows, 2500) or any(not t.is_stored and t.entries > 2e7 for t in program.terms):
        return False
    program = program.among(is_free)
    return is_factorable(program) and not curvature_at(program.in_strips(), None).nullity


def _unit_rows(rows: Matrix, units: Array) -> Matrix:
    rows = rows @ sp.diags_array(units) if sp.issparse(rows) else rows * units
    lengths = np.sqrt((rows * rows).sum(axis=1))
    scaled = scaled_rows(1 / np.where(lengths > 0, lengths, 1.0), rows)
    return sp.csr_array(scaled) if sp.issparse(scaled) else scaled


def shortest_minimiser(fit: ConstrainedProgram, v: Array, shared: list[Matrix]) -> Array | None:
    """The minimiser with the shortest x, given the minimiser `v`, or `None` if that is the only one.

    The minimisers are the points of the set that give the losses the same arguments and cost no more.
    They also agree on the `shared` rows, in which the cost is strictly convex.
    """
    size, root = fit.units.size, fit.root(v)
    if size <= 2500 and not factorise(lambda: [root[:, :size]], size).nullity:
        return None
    value, gradient = fit.evaluate(v)
    if not any(term.function.has_boundary for term in fit.smooth.terms):
        gradient = fit.cost  # only a loss with a boundary has linear parts, which the Hessian does not pin
    steepness = max(np.abs(gradient).max(), 1e-3 * np.abs(root.data).max(initial=0.0) ** 2, 1e-300)
    product, bar = fit.product, value + 1e-8 * max(abs(value), fit.smooth.floor)

    def unit_at(start: Array) -> float:
        """A wide set's own unit may dwarf the fit."""
        return float(np.clip(np.abs(fit.x(start) / fit.units).max() or 1.0, 1e-4, 1.0))

    def nearest(start: Array, weights: Array, shift: Array) -> Array:
        unit, slack = unit_at(start), product.pushed_inside(fit.b - fit.G @ start)
        slack[product.is_zero[product.owners]] = 0.0
        rows = np.maximum(product.largest(np.abs(slack)), unit)[product.owners]
        program = ProgramBuilder()
        move = program.variable(v.size)
        program.in_cones((slack - fit.G @ move * unit) / rows, *product.cones)
        program.zero(_unit_rows(sp.vstack([root, *shared], format="csr"), np.ones(v.size)) @ move)
        if gradient.any():
            program.nonnegative(1e-12 - (gradient / steepness) @ move)
        found = Clarabel().solve(program.minimise(0.0, (move[:size] - shift / unit) * weights), PRECISE).x
        return start if found is None or fit.evaluate(start + unit * found)[0] > bar else start + unit * found

    # `v` may be a corner of the minimisers, so both ways are tried.
    probes = (nearest(v, np.ones(size), sign * unit_at(v) * generic(size)) for sign in (1, -1))
    if not any(np.abs(probe - v)[:size].max() > _MOVED * unit_at(v) for probe in probes):
        return None
    for _ in range(4):  # a move is accurate only to a share of its own length
        v, start = nearest(v, fit.units / fit.units.max(), -fit.x(v) / fit.units), v
        if np.abs(v - start)[:size].max() < unit_at(v) / 10:
            break
    return v
