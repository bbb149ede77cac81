"""Proved bounds on each entry of what a convex set shows."""

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.support import Image
from infsup.compiler.sets.system import System

SOLVED_ENTRIES = 64  # more are not worth two programs each


def single_rows(system: System) -> Array:
    """The linear inequalities that hold one variable."""
    is_linear = ((system.product.widths == 1) & ~system.product.is_zero)[system.product.owners]
    return np.flatnonzero(is_linear & (np.diff(system.G.indptr) == 1))


def variable_bounds(system: System) -> tuple[Array, Array]:
    """From those inequalities alone."""
    G, rows = system.G, single_rows(system)
    columns, slopes = G.indices[G.indptr[rows]], G.data[G.indptr[rows]]
    lower, upper = np.full(system.size, -np.inf), np.full(system.size, np.inf)
    np.minimum.at(upper, columns[slopes > 0], system.b[rows][slopes > 0] / slopes[slopes > 0])
    np.maximum.at(lower, columns[slopes < 0], system.b[rows][slopes < 0] / slopes[slopes < 0])
    return lower, upper


def plain_extremes(image: Image) -> tuple[Array, Array]:
    """From the variables' own bounds, with no program."""
    lower, upper = variable_bounds(image.view.system)
    rising, falling = image.matrix.maximum(0), image.matrix.minimum(0)
    return image.origin + rising @ lower + falling @ upper, image.origin + rising @ upper + falling @ lower


def extremes(view: ConicSet, rows: Array, origin: Array) -> tuple[Array, Array]:
    """Proved bounds on each entry of `origin + rows @ v`. They are equal where the equalities fix it."""
    system = view.system
    anchor, lengths = system.inside, np.abs(rows).max(axis=1, initial=0.0)
    directions, which = np.unique(rows / np.where(lengths > 0, lengths, 1.0)[:, None], axis=0, return_inverse=True)
    moves, free = np.zeros((2, len(directions))), system.free_directions
    for index, direction in enumerate(directions):
        if np.abs(direction @ free).max(initial=0.0) > 1e-14:
            image = Image(view, sp.csr_array(direction[None]), -direction[None] @ anchor)
            moves[:, index] = [sign * image.certify(np.array([sign])).value for sign in (-1.0, 1.0)]
    lowest, highest = origin + rows @ anchor + moves[:, which.ravel()] * lengths
    return lowest, highest
