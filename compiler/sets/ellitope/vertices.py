"""Pieces with few vertices: simplices and l1 balls, however they were written.

Each function finds a polytope around the piece. It is the piece itself if its vertices satisfy every other constraint.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.compiler.sets.ellitope.bounds import Bounds
from infsup.compiler.sets.ellitope.frame import Levels
from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.ellitope.view import Layout
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import precise
from infsup.model.operators import Array

_WORST_CONDITION = 1e7
_TOUCHING = 1e-7


class Simplex(NamedTuple):
    vertices: Array
    shares: Rows  # the barycentric coordinates
    lines: Array


def cross_polytope(layout: Layout) -> Array | None:
    """The vertices of an l1 ball, one a column over all the variables."""
    bounds = layout.bounds
    for group, p, _ in bounds.thin:
        rows = layout.on_body(bounds.rows.take(bounds.groups == group))
        if p == 1 and len(rows) == layout.body.dimension and (inverse := _inverse(rows[:, :-1])) is not None:
            corners = np.hstack([np.eye(len(rows)), -np.eye(len(rows))])
            if (found := _checked(layout, bounds, inverse @ (corners - rows[:, -1:]))) is not None:
                return found
    return None


def simplex(bounds: Bounds, cuts: Rows, units: Array, levels: Levels) -> Simplex | None:
    """A simplex's largest ball touches its facets and no others."""
    is_tight = cuts.in_units(units).lengths() > 0
    cuts = cuts.take(is_tight).times(1 / cuts.in_units(units).lengths()[is_tight])
    # Only the frame is wanted here, so the cuts may pose as slabs.
    groups = np.concatenate([bounds.groups, bounds.count + np.arange(len(cuts))])
    posing = replace(bounds, rows=Rows.joined(bounds.rows, cuts), groups=groups, heights=(), balls=(), allowance=None)
    layout = Layout(posing, levels)
    faces = Rows.joined(cuts, slab_sides(bounds))
    rows, n = layout.on_body(faces), layout.body.dimension
    lengths = np.linalg.norm(rows[:, :-1], axis=1)
    useful = np.flatnonzero(lengths > 1e-9 * lengths.max(initial=0.0))
    if useful.size <= n or not n:
        return None
    rows = rows[useful] / lengths[useful, None]
    facets = np.arange(n + 1)
    if useful.size > n + 1:
        program = ProgramBuilder()
        y, radius = program.variable(n), program.variable()
        touching = program.nonnegative(rows[:, :-1] @ y + rows[:, -1] - radius)
        outcome = precise()(program.minimise(-radius))
        if outcome.z is None:
            return None
        # A facet that is stated twice shares its multiplier, so only one of equal rows may count.
        order = np.argsort(-outcome.dual(touching))
        facets = order[np.sort(np.unique(rows[order].round(9), axis=0, return_index=True)[1])[: n + 1]]
    inverse = _inverse(rows[facets])
    if inverse is None or not (inverse[-1] > 1e-9 * np.abs(inverse[:-1]).max(axis=0)).all():
        return None
    found = _checked(layout, bounds, inverse[:-1] / inverse[-1])
    shares = faces.take(useful[facets]).times(inverse[-1] / lengths[useful[facets]])
    return None if found is None else Simplex(found, shares, layout.frame.lines)


def slab_sides(bounds: Bounds) -> Rows:
    """Both sides of each slab, as cuts."""
    slabs = bounds.rows.take(bounds.is_slab)
    return Rows.joined(slabs.plus(1.0), slabs.times(-np.ones(len(slabs))).plus(1.0))


def _inverse(matrix: Array) -> Array | None:
    is_square = matrix.size and matrix.shape[0] == matrix.shape[1]
    return np.linalg.inv(matrix) if is_square and np.linalg.cond(matrix) < _WORST_CONDITION else None


def _checked(layout: Layout, bounds: Bounds, y: Array) -> Array | None:
    """The points, moved apart by more than their rounding, if they satisfy all the bounds."""
    if bounds.balls or bounds.allowance or bounds.heights or any(thin.height for thin in bounds.thin):
        return None
    middle = y.mean(axis=1, keepdims=True)
    y = middle + (y - middle) * (1 + 10 * EPSILON * _WORST_CONDITION)
    points = np.asarray(layout.frame.centre[:, None] + layout.frame.image @ y)
    reach = np.abs(points).max(axis=1)
    values = bounds.rows.matrix() @ points + bounds.rows.constant[:, None]
    lengths = np.zeros((bounds.count, values.shape[1]))
    powers = np.full(bounds.count, 2.0)
    for group, p, _ in bounds.thin:
        powers[group] = p
    np.add.at(lengths, bounds.groups, np.abs(values) ** powers[bounds.groups, None])
    slacks = bounds.cuts.matrix() @ points + bounds.cuts.constant[:, None]
    doubt = _TOUCHING * np.abs(slacks).max(axis=1, initial=0.0) + 100 * EPSILON * bounds.cuts.sizes(reach)
    return points if (lengths <= 1 + 10 * _TOUCHING).all() and (slacks >= -doubt[:, None]).all() else None
