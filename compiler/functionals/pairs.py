"""Two signals that no procedure tells apart, as far from each other in n / d as can be found."""

import math
from typing import NamedTuple

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import stack
from infsup.backends.protocol import Status
from infsup.compiler.functionals.contrast import Comparison, Start, fraction, ratio_at
from infsup.compiler.schemes.regions import Window, scaling_at
from infsup.compiler.solve import precise
from infsup.compiler.testing.lower import is_shift_family
from infsup.compiler.testing.pair import affinity
from infsup.model.operators import Array

_ROUNDS = 6
_MARGIN = 2e-7  # of the budget, so that a solver's answer is within it
_HALVINGS = 24


class Confusion(NamedTuple):
    """`distance` is infinite, with no points, where a solver finds no limit to it."""

    distance: float
    points: tuple[Array, Array] | None = None


def confusion(comparison: Comparison, budget: float, start: Start) -> Confusion | None:
    """The distance is the high signal's n / d, less the low one's unless the price is 0."""
    high, low, points, aim = comparison.high, comparison.low, start.points, budget * (1 - _MARGIN)
    best: Confusion | None = None
    for attempt in range(_ROUNDS if budget > 0 else 0):
        found = _farthest(comparison, aim, points)
        if found.points is None:
            return best or (found if found.distance == math.inf else None)
        points = found.points
        spent = -affinity(high, points[0], low, points[1])
        within = points if spent <= budget else _drawn_together(comparison, points, budget)
        before = best.distance if best else -math.inf
        if within and (distance := _distance(comparison, within)) > before:
            best = Confusion(distance, within)
        is_used_up = 1 - 1e-5 < spent / budget <= 1
        is_plain = is_shift_family(high.product) and comparison.price is not None
        if best and ((is_used_up and is_plain) or (attempt and best.distance - before <= 1e-6 * abs(best.distance))):
            break
        if spent > budget or not high.product.is_simple:
            aim *= float(np.clip(budget / max(spent, 1e-300), 0.25, 4.0)) * (1 - _MARGIN * 5**attempt)
    return best


def is_hidden(comparison: Comparison) -> bool:
    """Whether n grows along a ray of the high region, while the observations move as along a ray of the low one."""
    regions, program = (comparison.high, comparison.low), ProgramBuilder()
    rays = [region.view.system.member(program, 0.0) for region in regions]
    upper, lower = (region.image.matrix @ ray for region, ray in zip(regions, rays, strict=True))
    sizes = np.maximum(comparison.high.spread, comparison.low.spread)
    moves = (upper - lower)[:-2] / np.where(sizes > 0, sizes, 1.0)[:-2]
    program.zero(stack(moves, upper[-2] / (comparison.high.spread[-2] or 1.0) - 1))
    return precise()(program.minimise(0.0, stack(*rays))).status is Status.SOLVED


def _distance(comparison: Comparison, points: tuple[Array, Array]) -> float:
    value = ratio_at(comparison.high, points[0])
    return value if comparison.price == 0 else value - ratio_at(comparison.low, points[1])


def _farthest(comparison: Comparison, aim: float, points: tuple[Array, Array]) -> Confusion:
    regions = (comparison.high, comparison.low)
    scaling = scaling_at(list(zip(regions, points, strict=True)), aim)
    windows = [Window.of(region, scaling, v) for region, v in zip(regions, points, strict=True)]
    program = ProgramBuilder()
    (v, upper), (other_v, lower) = (window.image.member(program) for window in windows)
    cost = comparison.high.product.separation(program, upper[:-2], lower[:-2], scaling).cost
    program.nonnegative(1 - cost / aim)
    if comparison.price is None:
        numerator, denominator = fraction(comparison.high, points[0])
        gain = np.array([1.0, -numerator / denominator]) @ upper[-2:]
        room = np.array([-1.0, comparison.cut]) @ lower[-2:]
        program.nonnegative(room / (np.abs(room.matrix(program.variables).data).max(initial=0.0) or 1.0))
    else:
        gain = upper[-2] - lower[-2] * comparison.price
    gain = gain - gain.constant
    outcome = precise()(program.minimise(-gain / (np.abs(gain.matrix(program.variables).data).max(initial=0.0) or 1.0)))
    if outcome.x is None or outcome.status in (Status.UNBOUNDED, Status.INFEASIBLE):
        return Confusion(math.inf if outcome.status is Status.UNBOUNDED else -math.inf)
    first, second = windows[0].point(outcome[v]), windows[1].point(outcome[other_v])
    if first is None or second is None:
        return Confusion(-math.inf)
    return Confusion(_distance(comparison, (first, second)), (first, second))


def _drawn_together(comparison: Comparison, points: tuple[Array, Array], budget: float) -> tuple[Array, Array] | None:
    """Within one region, the low signal can move towards the high one until the budget is met."""
    region, (first, second) = comparison.high, points
    if comparison.low is not region:
        return None
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS if region.product.is_simple else _HALVINGS // 2):
        middle = (low + high) / 2
        is_within = -affinity(region, first, region, first + middle * (second - first)) <= budget
        low, high = (middle, high) if is_within else (low, middle)
    return first, first + low * (second - first)
