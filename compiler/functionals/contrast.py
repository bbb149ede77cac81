"""A statistic S, affine in the observations, that tells high values of n / d on one region from low ones on another:

    on the high region   S >= n - ceiling * d,        except with one given chance,
    on the low region    S <= price * (n - cut * d),  except with another.

For every scale a > 0, a statistic T passes a ln E exp(T / a) + a r with chance at most exp(-r). So with S = f't + k,

    max over high [n - ceiling d + a ln E exp(-f't / a)] + max over low [price (cut d - n) + b ln E exp(f't / b)]
        + a r_high + b r_low <= 0

is enough. That is convex in f, the scales, the ceiling and the price together, and the least ceiling is sought.
With d = 1, a price of 1 gives an interval for n, and a price of 0 an alarm that catches every n above the ceiling.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import Linear, stack
from infsup.compiler.schemes.family import Scaling
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region, Window, scaling_at
from infsup.compiler.schemes.worst import Side, prove, worst
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import Solve
from infsup.compiler.testing import proposals
from infsup.compiler.testing.lower import is_shift_family
from infsup.compiler.testing.pair import affinity
from infsup.model.errors import SolveError
from infsup.model.operators import Array

_ROUNDS = 6
_LEAST_SCALE = 1e-6  # a scale of zero is the constant estimate, whose moment bound is a limit
_LEAST_PRICE = 1e-9
_WELL_SCALED = 30.0
_FINE_TOLERANCE = 1e-11
_RUNAWAY = 1e5  # a scale that grows this much is on its way to hiding unbounded noise in rounding
_HEAVIEST = 1e8  # beside weights this far above the usual, n itself passes for rounding along an unbounded direction


def level_for(product: Product, chance: float) -> float:
    """The r that gives this chance. For a normal statistic, z^2 / 2 makes the bound its exact quantile."""
    if product.is_normal:
        return max(-float(ndtri(chance)), 1e-3) ** 2 / 2
    return -math.log(chance)


def fraction(region: Region, v: Array) -> tuple[float, float]:
    """n and d, which are the last two rows of the region's image."""
    numerator, denominator = region.image.at(v)[-2:]
    return float(numerator), float(denominator)


def ratio_at(region: Region, v: Array) -> float:
    numerator, denominator = fraction(region, v)
    return numerator / denominator


class Start(NamedTuple):
    """A guess at the hardest point of each region, and where known at the scale and the ceiling."""

    points: tuple[Array, Array]
    scale: float | None = None
    ceiling: float | None = None


@dataclass(frozen=True, eq=False)
class Contrast:
    """S is `coefficients @ totals + offset`. `scale` is the low region's, and `dual` bounds the least ceiling."""

    coefficients: Array
    offset: float
    ceiling: float
    price: float
    scale: float
    hardest: Start
    claim: float
    dual: float
    leak: float = 0.0


@dataclass(frozen=True, eq=False)
class Comparison:
    """Without a `price` the best is chosen. No ceiling below `floor` is sought, since distant regions have no least."""

    high: Region
    low: Region
    levels: tuple[float, float]
    price: float | None
    floor: float = -math.inf
    cut: float = 0.0
    least_denominator: float = 1.0  # on the high region
    shares_scale: bool = False
    weights: Array | None = None  # where they are given

    @property
    def level(self) -> float:
        return max(self.levels)

    @property
    def is_bounded(self) -> bool:
        return self.high.view.system.is_bounded and self.low.view.system.is_bounded

    @property
    def may_be_ever_noisier(self) -> bool:
        return not is_shift_family(self.high.product) and not self.is_bounded

    def scaling(self, points: tuple[Array, Array]) -> Scaling:
        return scaling_at([(self.high, points[0]), (self.low, points[1])], self.level)

    def noticed(self, points: tuple[Array, Array]) -> float:
        """Roughly how far n - cut d moves before the observations notice."""
        scaling, direction = self.scaling(points), np.array([1.0, -self.cut])
        if self.weights is not None and self.weights.any():
            return float(np.linalg.norm(self.weights / scaling.units)) * self.level
        regions = (self.high,) if self.price == 0 else (self.high, self.low)
        windows = [Window.of(region, scaling, v) for region, v in zip(regions, points, strict=False)]
        moves = [np.abs(direction @ window.image.matrix[-2:]).max(initial=0.0) for window in windows]
        return float(max(moves)) or abs(fraction(self.high, points[0])[0]) or 1.0


def design_contrast(comparison: Comparison, solve: Solve, start: Start) -> Contrast:
    try:
        return _refined(comparison, solve, start)
    except SolveError as error:
        if comparison.may_be_ever_noisier:
            error.locate(None, "if a rate or a variance can grow without limit, give it an upper bound")
        raise


def _refined(comparison: Comparison, solve: Solve, start: Start) -> Contrast:
    """Each round is scaled by the last one's answer, and magnified about its hardest points."""
    usual = comparison.noticed(start.points) / comparison.level
    scale = max(start.scale or usual, usual / _HEAVIEST)  # noiseless data drive a guess towards zero
    heaviest = math.inf if comparison.is_bounded else _HEAVIEST * usual
    start, best, dual = start._replace(scale=scale), None, -math.inf
    for attempt in range(_ROUNDS):
        try:
            found, is_solved = _round(comparison, solve, start, heaviest)
        except SolveError:
            if not attempt:
                raise
            break
        if found.scale > _RUNAWAY * scale and comparison.may_be_ever_noisier:
            raise SolveError("no finite bound was found")
        dual = max(dual, found.dual)
        has_stalled = best is not None and found.ceiling >= best.ceiling - 1e-6 * abs(best.ceiling - comparison.cut)
        if found.ceiling < (best.ceiling if best else math.inf):
            best = found
        if solve.settings.is_cut_short and not is_solved:
            break
        assert found.hardest.scale and start.scale
        if best and 1 / _WELL_SCALED < found.hardest.scale / start.scale < _WELL_SCALED:
            width = max(abs(best.ceiling - comparison.cut), 1e-3 * start.scale)
            if has_stalled or best.ceiling - dual <= solve.settings.gap / 10 * width:
                break
            # What is left is the solver's error, times the many noise levels that the set is wide.
            solve = replace(solve, settings=replace(solve.settings, tolerance=_FINE_TOLERANCE))
        start = found.hardest
    if best is None:
        raise SolveError(f"the answer of {solve.backend.name} proves no finite bound")
    return replace(best, dual=min(dual, best.ceiling))


def _round(comparison: Comparison, solve: Solve, start: Start, heaviest: float) -> tuple[Contrast, bool]:
    high, low, level, unit = comparison.high, comparison.low, comparison.level, start.scale
    assert unit
    scaling = comparison.scaling(start.points)
    near, other_near = fraction(high, start.points[0])[1], fraction(low, start.points[1])[1]
    guess = comparison.cut if start.ceiling is None else start.ceiling

    program = ProgramBuilder()
    given = comparison.weights
    weights = program.variable(scaling.units.size) * scaling.units if given is None else Linear.of(given / unit)
    scales = program.variable(1 if comparison.shares_scale else 2)
    program.nonnegative(scales - _LEAST_SCALE)
    scales, rise = Linear.of(scales, 2), program.variable()
    step = unit * level / near  # of the ceiling, for a rise of 1
    if math.isfinite(comparison.floor):
        room = (guess - comparison.floor) / step
        program.nonnegative((rise + room) / max(abs(room), 1.0))
    price = Linear.of(comparison.price) if comparison.price is not None else program.variable(1, nonnegative=True)
    usual = near / other_near
    upper = _tilted(high, np.array([[1, -guess], [0, -step]]) / unit)
    lower = _tilted(low, np.array([[-usual, usual * comparison.cut]]) / unit)
    sides = (
        worst(program, upper, -1.0, weights, scaling, scales[0], stack(1.0, rise), start.points[0]),
        worst(program, lower, 1.0, weights, scaling, scales[1], price, start.points[1]),
    )
    budget = program.nonnegative(-(sides[0].value + sides[1].value + np.array(comparison.levels) / level @ scales))
    outcome = solve.point(program.minimise(rise))

    claim = guess + step * float(outcome[rise][0])
    a, b = np.maximum(outcome[scales], _LEAST_SCALE / 2).tolist()
    above, below = (side.side(outcome) for side in sides)
    paid = max(float(outcome[price][0]), _LEAST_PRICE) if comparison.price is None else comparison.price
    below = _stretched(below._replace(plus=np.array([paid])), a / b)
    proved_weights, (over, under) = prove(outcome[weights], [above, below], scaling, a)
    if unit * np.abs(proved_weights / scaling.units).max(initial=0.0) > heaviest:
        raise SolveError("the weights found are so large that double precision cannot show them to be unbiased")
    reach = under.value * b / a + b * comparison.levels[1]
    excess = unit * (over.value + a * comparison.levels[0] + reach)
    coefficients, constant = high.product.on_features(proved_weights * unit)
    offset = float(constant) - unit * reach
    excess += 16 * EPSILON * (abs(offset) + unit * abs(reach) + near * (abs(claim) + abs(comparison.cut)))
    # What is left over is paid by the ceiling. Only with d = 1 is a surplus worth the same everywhere.
    is_affine = comparison.price is not None
    ceiling = claim + (excess if is_affine else max(excess, 0.0) / comparison.least_denominator)

    weight = float(outcome.dual(budget)[0])
    found = [side.hardest(outcome, weight) if weight > 1e-6 else None for side in sides]
    first, second = (old if new is None else new for old, new in zip(start.points, found, strict=True))
    is_solved = proposals.is_solved(outcome)
    is_floored = claim <= comparison.floor + 1e-3 * step
    dual = claim if is_solved else -math.inf
    if comparison.shares_scale and is_affine and high.product.is_simple and not is_floored:
        overspent = max(-affinity(high, first, low, second) - level, 0.0)
        dual = fraction(high, first)[0] - fraction(low, second)[0] - 2 * a * unit * overspent
    scale = unit if is_floored else max(a * unit, b * unit, 1e-2 * abs(claim - comparison.cut) * near / level)
    hardest = Start((first, second), scale, claim)
    leak = unit * max(over.leak, under.leak * b / a)
    ceiling = ceiling if math.isfinite(ceiling) and math.isfinite(offset) else math.inf
    return Contrast(coefficients, offset, ceiling, paid * usual, b * unit, hardest, claim, dual, leak), is_solved


def _tilted(region: Region, mixture: Array) -> Region:
    """The region with these mixtures of n and d in their place."""
    image = region.image
    rows = sp.block_diag([sp.eye_array(image.origin.size - 2), sp.csr_array(mixture)], "csr")
    return Region(region.product, Image(image.view, rows @ image.matrix, rows @ image.origin))


def _stretched(side: Side, factor: float) -> Side:
    """The same side at `factor` times its scale, where its worst case is that many times as large."""
    assert side.multipliers is not None and side.plus is not None
    return Side(side.region, side.sign * factor, side.free * factor, side.multipliers * factor, side.plus * factor)
