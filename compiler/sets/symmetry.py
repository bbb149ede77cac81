"""Constraints that come in opposite pairs, which halve a design or give it a direct method."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Kind, blocks
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.system import System
from infsup.model.operators import Array


def opposite_rows(system: System) -> Array | None:
    """For each linear inequality, one with the opposite direction, if all have one. Other rows are their own."""
    product = system.product
    rows = np.flatnonzero(((product.widths == 1) & ~product.is_zero)[product.owners])
    G, opposite = system.G[rows], np.arange(system.b.size)
    lengths = abs(G) @ np.ones(system.size)
    if rows.size % 2 or not lengths.all():
        return None
    keys = G @ (1.5 + np.cos(np.arange(system.size) ** 2.0)) / lengths  # equal only for equal directions
    forward, backward = np.lexsort((system.b[rows], keys)), np.lexsort((system.b[rows], -keys))
    directions = sp.diags_array(1 / lengths) @ G
    opposite[rows[forward]] = rows[backward]
    is_paired = np.abs((directions[forward] + directions[backward]).data).max(initial=0.0) < 1e-14
    return opposite if is_paired and (opposite[opposite] == np.arange(opposite.size)).all() else None


def is_symmetric(system: System, opposite: Array) -> bool:
    """Whether -v is in the set whenever v is, exactly."""
    signs = np.ones(system.b.size)  # changes of sign that each cone allows
    for run, rows in blocks(system.product.cones):
        if run.kind in (Kind.SEMIDEFINITE, Kind.EXPONENTIAL):
            return False
        if run.kind is not Kind.NONNEGATIVE:
            signs[rows] = -1.0
        if run.kind is Kind.SECOND_ORDER:
            signs[rows][:: run.width] = 1.0
    mirrored = sp.diags_array(signs) @ system.G[opposite]
    return np.array_equal(signs * system.b[opposite], system.b) and not (mirrored + system.G).count_nonzero()


def about_its_middle(view: ConicSet) -> ConicSet:
    """The same polytope seen from its centre of symmetry, if it has one, as `0 <= x <= 1` does."""
    system, product = view.system, view.system.product
    if (product.widths > 1).any() or product.is_zero.any() or (opposite := opposite_rows(system)) is None:
        return view
    if is_symmetric(system, opposite):
        return view
    lengths = abs(system.G) @ np.ones(system.size)
    G, b = sp.diags_array(1 / lengths) @ system.G, system.b / lengths
    G, middles = ((G - G[opposite]) / 2).tocsr(), (b - b[opposite]) / 2
    fit, centre = LeastNorm(G.T), np.zeros(system.size)
    for _ in range(2):
        centre += fit(middles - G @ centre)
    slacks = b - G @ centre
    widths = np.maximum(slacks, slacks[opposite])
    if not (np.abs(slacks - slacks[opposite]) <= 1e-12 * widths).all():
        return view
    scales = 1 / np.maximum(widths, 1.0)
    centred = System((sp.diags_array(scales) @ G).tocsr(), widths * scales, product)
    return replace(view, centre=view.centre + view.units * centre, system=centred)


def cancelled(system: System, opposite: Array, multipliers: Array) -> Array:
    """The cheapest multipliers with the same G'z that differ only within pairs: in each, one is zero."""
    lengths = abs(system.G) @ np.ones(system.size)
    pulls, is_paired = multipliers * lengths, opposite != np.arange(opposite.size)
    return np.asarray(np.divide(np.maximum(pulls - pulls[opposite], 0.0), lengths, multipliers * 1.0, where=is_paired))


def is_centred(system: System) -> bool:
    opposite = opposite_rows(system)
    return opposite is not None and is_symmetric(system, opposite)
