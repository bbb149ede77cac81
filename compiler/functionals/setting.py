"""A target n / d on each piece of the allowed signals, with its proved range there."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infsup.backends.conic import ConicSize
from infsup.compiler.functionals.contrast import Comparison, Start, ratio_at
from infsup.compiler.functionals.pairs import Confusion, confusion
from infsup.compiler.functionals.parts import Part
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import regions
from infsup.compiler.schemes.supports import channels_of
from infsup.compiler.schemes.worst import program_size
from infsup.compiler.testing.lower import budget_for, is_shift_family
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.limits import HYPOTHESIS_PAIRS, UNION_PIECES
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.data import Channel
from infsup.runtime.procedure import LowerBound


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
        most = UNION_PIECES if target.weights is not None else math.isqrt(HYPOTHESIS_PAIRS)
        found = regions(problem, product, expressions=shown, subject="the model", most=most + 1)
        if len(found) > most:
            cause = f"each two of them need a detector, and the limit is {HYPOTHESIS_PAIRS:,}"
            raise ModelError(f"this interval takes at most {most:,} pieces", target.span, cause, "use a hull of them")
        parts = (Part.of_ratio(problem, region) if denominator else Part(region) for region in found)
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
    def is_constant(self) -> bool:
        """Most of the span is the slack in its proof."""
        reached = [ratio_at(part.region, v) for part in self.parts for _, v in part.extremes]
        return bool(np.ptp(reached) <= 1e-3 * np.ptp(self.span)) and all(
            p.overview.view.system.is_bounded for p in self.parts
        )

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return channels_of(self.problem, [self.parts[0].region.product])

    @property
    def repeats(self) -> Array:
        """Of each feature."""
        return np.concatenate([channel.feature_repeats for channel in self.channels])

    @property
    def size(self) -> ConicSize:
        """Of the largest contrast's program."""
        return program_size([max((part.region for part in self.parts), key=lambda each: each.view.system.G.nnz)] * 2)

    def describe(self) -> str:
        shape = "convex" if len(self.parts) == 1 else f"a union of {len(self.parts):,} convex pieces"
        return f"The allowed signals are {shape}, seen through {self.product.size:,} observed numbers."

    def named(self, comparison: Comparison, points: tuple[Array, Array]) -> tuple[Mapping[str, Array], ...]:
        pairs = zip((comparison.high, comparison.low), points, strict=True)
        return tuple(self.problem.named(region.point(v)) for region, v in pairs)

    def lower_bound(self, searches: Iterable[tuple[Comparison, Start]]) -> LowerBound:
        """Half the distance between two signals that cannot be told apart. The first search starts at the hardest."""
        budget = budget_for(self.chance, self.chance, is_shift_family(self.product))
        best = Confusion(0.0)
        hardest: tuple[Mapping[str, Array], ...] = ()
        with np.errstate(all="ignore"):
            for comparison, start in searches:
                hardest = hardest or self.named(comparison, start.points)
                found = confusion(comparison, budget, start)
                best = found if found and found.points and found.distance > best.distance else best
        return LowerBound(best.distance / 2, "two points", hardest) if budget else LowerBound(hardest=hardest)
