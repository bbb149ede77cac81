"""Constraints that come in opposite pairs, which halve a design or give it a direct method."""

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Kind, blocks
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


def cancelled(system: System, opposite: Array, multipliers: Array) -> Array:
    """The cheapest multipliers with the same G'z that differ only within pairs: in each, one is zero."""
    lengths = abs(system.G) @ np.ones(system.size)
    pulls, is_paired = multipliers * lengths, opposite != np.arange(opposite.size)
    return np.asarray(np.divide(np.maximum(pulls - pulls[opposite], 0.0), lengths, multipliers * 1.0, where=is_paired))


def is_centred(system: System) -> bool:
    opposite = opposite_rows(system)
    return opposite is not None and is_symmetric(system, opposite)
