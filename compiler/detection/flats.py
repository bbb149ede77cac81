"""A fault's contrast in closed form, where the noise is known and no inequality holds its hardest signals.

Keep only the equalities. The whitened means then differ by c + C w, and the magnitude is n + g'w, for a free w.
With u the shortest solution of C'u = g, the statistic u't is constant without a fault and follows the magnitude with
one. At a whitened distance D, no magnitude passes n - u'c + D |u|. That is reached if its signals are in their sets.
"""

import math

import numpy as np

from infsup.compiler.functionals.contrast import Comparison, Contrast, Start
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.testing.lower import is_shift_family

_MOST_VARIABLES = 400
_RANK = 1e-6  # of unit columns: weights that lean on a smaller singular value are left to a solver's proof
_REACHED = 1e-9


def flat_contrast(comparison: Comparison) -> Contrast | None:
    """`None` unless the bound is reached, so that no solver could do better."""
    high, low, product = comparison.high, comparison.low, comparison.high.product
    systems = [high.view.system, low.view.system]
    if not (is_shift_family(product) and product.is_simple) or max(each.size for each in systems) > _MOST_VARIABLES:
        return None
    bases = [system.free_directions for system in systems]
    moves, other_moves = high.image.matrix @ bases[0], low.image.matrix @ bases[1]
    start, other_start = high.image.at(high.inside), low.image.at(low.inside)
    C, c = np.hstack([moves[:-2], -other_moves[:-2]]), (start - other_start)[:-2]
    g = np.concatenate([moves[-2], np.zeros(bases[1].shape[1])])
    # A column that is only the rounding in a basis must not be scaled up.
    terms = [abs(each.image.matrix) @ np.abs(basis) for each, basis in zip((high, low), bases, strict=True)]
    sizes = np.hstack([each[:-2] for each in terms])
    lengths = np.linalg.norm(sizes, axis=0)
    lengths[lengths == 0] = 1.0
    left, values, right = np.linalg.svd(C / lengths, full_matrices=False)
    inverse = (right.T / np.where(values > _RANK, values, np.inf)) @ left.T / lengths[:, None]
    u = inverse.T @ g
    u += inverse.T @ (g - C.T @ u)
    residual, deviation = g - C.T @ u, float(np.linalg.norm(u))
    if not deviation or (np.abs(residual) > 16 * EPSILON * (lengths * deviation + np.abs(g))).any():
        return None

    missed, false = (math.sqrt(2 * level) for level in comparison.levels)
    distance = missed + false
    w = inverse @ (distance * (1 - _REACHED) * u / deviation - c)
    first, second = high.inside + bases[0] @ w[: moves.shape[1]], low.inside + bases[1] @ w[moves.shape[1] :]
    violation = max(systems[0].violation(first), systems[1].violation(second))
    if violation > _REACHED or np.linalg.norm(c + C @ w) > distance:
        return None
    rounding = 16 * EPSILON * (np.abs(u) @ (np.abs(start) + np.abs(other_start))[:-2] + abs(start[-2]))
    ceiling, scale = float(start[-2] - u @ c + distance * deviation + 2 * rounding), deviation / false
    offset = float(-u @ other_start[:-2] - false * deviation - rounding)
    leaks = zip((high, low), bases, np.split(residual, [moves.shape[1]]), strict=True)
    leak = max(float(np.linalg.norm(basis @ part / each.view.units)) for each, basis, part in leaks)
    hardest = Start((first, second), scale, ceiling)
    return Contrast(product.on_features(u)[0], offset, ceiling, 0.0, scale, hardest, ceiling, ceiling, leak)
