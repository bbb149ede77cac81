"""A target n / d on each piece of the allowed signals, with its proved range there."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.protocol import Status
from infsup.compiler.functionals.contrast import Comparison, Start, fraction, ratio_at
from infsup.compiler.functionals.pairs import Confusion, budget_for, confusion
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region, regions
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, Point
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.data import Channel
from infsup.runtime.procedure import LowerBound

_SHOWN_ENTRIES = 6
_MARGINS = (0.0, 1e-7, 1e-4)  # of the range; on an unbounded set, a proof may need some room


@dataclass(frozen=True, eq=False)
class Part:
    """One piece. Its image ends with n and d, both times `sign`, so that d is at least `least_denominator` > 0."""

    region: Region
    sign: float = 1.0
    least_denominator: float = 1.0

    @cached_property
    def extremes(self) -> tuple[tuple[float, Array], tuple[float, Array]]:
        """Proved bounds on n / d from below and from above, each with a point that comes close, if it is finite."""
        return self._extreme(-1.0), self._extreme(1.0)

    @property
    def bottom(self) -> float:
        return self.extremes[0][0]

    @property
    def top(self) -> float:
        return self.extremes[1][0]

    def towards(self, v: Array, value: float) -> Array:
        """A point from `v` towards an extreme, at which n / d is as near this value as it gets."""
        end = self.extremes[int(value > ratio_at(self.region, v))][1]
        here, there = (float(np.dot(fraction(self.region, point), [1, -value])) for point in (v, end))
        return np.asarray(v + (here / (here - there) if here * there < 0 else float(here != 0)) * (end - v))

    def _extreme(self, side: float) -> tuple[float, Array]:
        region, system = self.region, self.region.view.system
        image = Image(region.view, region.image.matrix[-2:], region.image.origin[-2:])
        if not image.matrix[[1]].count_nonzero():
            proved, v = image.maximise(np.array([side, 0.0]))
            return side * proved.value / image.origin[1], region.inside if v is None else v
        numerator, denominator = fraction(region, region.inside)
        middle = numerator / denominator
        direction = side * np.array([1.0, -middle]) / denominator
        unit = np.abs(direction @ image.matrix).max(initial=0.0) or 1.0
        # With y = t v and t = 1 / d, the ratio is linear.
        program = ProgramBuilder()
        t = program.variable(1, nonnegative=True)
        y = system.member(program, t)
        values = image.matrix @ y + t * image.origin
        program.zero(values[1] / denominator - 1)
        outcome = precise()(program.minimise(-(direction / unit) @ values))
        if outcome.status is Status.UNBOUNDED:
            return side * math.inf, region.inside
        if outcome.x is not None:
            reach, share = float(direction @ outcome[values]), float(outcome[t][0])
            v = system.pulled_inside(outcome[y] / share) if share > 1e-7 else None
            for margin in _MARGINS:
                value = middle + side * (reach + margin * abs(reach))
                if (excess := image.certify(side * np.array([1.0, -value]) / (unit * denominator)).value) < math.inf:
                    excess = max(excess, 0.0) * unit * denominator / self.least_denominator
                    return value + side * excess, region.inside if v is None else v
        raise SolveError("could not bound the range of the ratio", None, "bound the signals that it depends on")


@dataclass(frozen=True, eq=False)
class Setting:
    problem: Problem
    target: Estimate
    product: Product
    parts: tuple[Part, ...]

    @staticmethod
    def of(problem: Problem, target: Estimate) -> "Setting":
        product, denominator = Product.of(problem.observations), target.denominator
        shown = [target.expression, denominator or Affine.of(1.0)]
        found = regions(problem, product, expressions=shown, subject="the model")
        parts = (_signed(problem, region) if denominator else Part(region) for region in found)
        return Setting(problem, target, product, tuple(parts))

    @property
    def chance(self) -> float:
        """That the interval may miss."""
        assert self.target.confidence
        return 1 - self.target.confidence

    @property
    def span(self) -> tuple[float, float]:
        return min(part.bottom for part in self.parts), max(part.top for part in self.parts)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(map(Channel.of, self.problem.observations))

    def describe(self) -> str:
        shape = "convex" if len(self.parts) == 1 else f"a union of {len(self.parts):,} convex pieces"
        return f"The allowed signals are {shape}, seen through {self.product.size:,} observed numbers."

    def named(self, comparison: Comparison, points: tuple[Array, Array]) -> tuple[Mapping[str, Array], ...]:
        pairs = zip((comparison.high, comparison.low), points, strict=True)
        return tuple(self.problem.named(region.point(v)) for region, v in pairs)

    def lower_bound(self, searches: Iterable[tuple[Comparison, Start]]) -> LowerBound:
        """Half the distance between two signals that cannot be told apart. The first search starts at the hardest."""
        budget = budget_for(self.product, self.chance, self.chance)
        best, hardest = Confusion(0.0), ()
        with np.errstate(all="ignore"):
            for comparison, start in searches:
                hardest = hardest or self.named(comparison, start.points)
                found = confusion(comparison, budget, start)
                best = found if found and found.points and found.distance > best.distance else best
        return LowerBound(best.distance / 2, "two points", hardest) if budget else LowerBound(hardest=hardest)


def _signed(problem: Problem, region: Region) -> Part:
    image = region.image
    size = float(region.spread[-1]) or abs(image.origin[-1]) or 1.0
    denominator = Image(image.view, image.matrix[-1:] / size, image.origin[-1:] / size)
    sign = math.copysign(1.0, fraction(region, region.inside)[1])
    if (least := -denominator.certify(np.array([-sign])).value * size) > 0:
        signs = np.append(np.ones(image.origin.size - 2), [sign, sign])
        flipped = Image(image.view, sp.diags_array(signs) @ image.matrix, signs * image.origin)
        return Part(Region(region.product, flipped), sign, least)
    program = ProgramBuilder()
    v, value = denominator.member(program)
    distance = program.variable()
    program.second_order(distance, value)
    nearest = precise().point(program.minimise(distance))[v]
    raise ModelError(
        "the denominator can vanish",
        None,
        f"it is zero, or too near zero to tell, at {_place(problem, region.point(nearest), region.point(nearest + 1))}",
        "keep it away from zero with an `assume`",
    )


def _place(problem: Problem, point: Point, unit_away: Point) -> str:
    """Such as `x[0] = 2, x[1] = 0`, without what a solver leaves of a zero."""
    away, words = problem.named(unit_away), []
    for name, values in problem.named(point).items():
        shown = np.where(np.abs(values) > 1e-6 * np.abs(away[name] - values), values, 0.0)
        words += [f"{name}{list(index) if index else ''} = {value:.4g}" for index, value in np.ndenumerate(shown)]
    return ", ".join(words[:_SHOWN_ENTRIES]) + (", ..." if len(words) > _SHOWN_ENTRIES else "")
