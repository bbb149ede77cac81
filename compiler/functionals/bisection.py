"""Bisection over a ladder of contrasts, one ladder for each ordered pair of pieces.

A contrast's claims are linear in its statistic, its ceiling, its price and its price times its cut. So mixtures of two
rungs fill the space between them with further tests, and the number of rungs need not grow with the precision.

For one signal and one end of the interval, only one path of the bisection can end in an error: the one on which each
test that may say anything says what is worst. So an error needs a false claim at one of that path's steps or at one
fixed mixture, and each of these has an equal share of the chance.
"""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infsup.compiler.functionals.contrast import Comparison, Contrast, Start, design_contrast, level_for
from infsup.compiler.functionals.parts import Part
from infsup.compiler.functionals.setting import Setting
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError
from infsup.runtime.intervals import Ladder

_STEPS = (3, 5, 7)  # of the bisection; more allow more rungs, and cost a few percent of the length each
_SEARCH = 50  # rungs that may be tried and dropped again
_MOST_FAILURES = 5
_WORTH_MORE_STEPS = 1.05
_EXCESS = 1.01  # how much longer than the longest rung's an interval between rungs may be
_SHARES = (0.0, 0.2, 0.4, 0.55)  # of a rung's length, by which the search for a lower bound moves its cut
_FINEST = 1e-8  # of the range, which is proved no more finely


class Rung(NamedTuple):
    comparison: Comparison
    contrast: Contrast


@dataclass
class Builder:
    """Adds rungs where the interval is longest. `longest` is the longest at any rung, which no ladder can beat."""

    high: Part
    low: Part
    level: float
    room: int
    longest: float
    rungs: list[Rung] = field(default_factory=list)
    useless: list[float] = field(default_factory=list)  # cuts whose ceiling is the top anyway
    designed: list[Rung] = field(default_factory=list)
    failures: list[SolveError] = field(default_factory=list)

    def ladder(self, without: Rung | None = None) -> Ladder:
        rungs = [rung for rung in self.rungs if rung is not without]
        product = self.high.region.product
        features = product.on_features(np.zeros(product.size))[0].size
        return Ladder(
            np.reshape([contrast.coefficients for _, contrast in rungs], (len(rungs), features)),
            np.array([contrast.offset for _, contrast in rungs]),
            np.array([comparison.cut for comparison, _ in rungs]),
            np.maximum.accumulate([contrast.ceiling for _, contrast in rungs]),
            np.array([contrast.price for _, contrast in rungs]),
            self.low.bottom,
            self.high.top,
        )

    @property
    def length(self) -> float:
        return float(self.ladder().lengths().max())

    def build(self, solve: Solve) -> None:
        for _ in range(_SEARCH + 2 * self.room):
            lengths = self.ladder().lengths()
            if lengths.max() <= _EXCESS * self.longest:
                break
            self._add(self._next_cut(int(np.argmax(lengths))), solve)
            if len(self.rungs) > self.room and not self._drop_one():
                break
        if self.length > self.high.top - self.low.bottom:
            self.rungs.clear()

    def _drop_one(self) -> bool:
        """Drop the rung that is missed least, and say whether it could be spared."""
        merged = [self.ladder(rung).lengths()[place] for place, rung in enumerate(self.rungs)]
        del self.rungs[int(np.argmin(merged))]
        return bool(min(merged) <= _EXCESS * self.longest)

    def _next_cut(self, place: int) -> float:
        top, bottom, cuts = self.high.top, self.low.bottom, [rung.comparison.cut for rung in self.rungs]
        below = cuts[place - 1] if place else bottom
        above = cuts[place] if place < len(cuts) else min((cut for cut in self.useless if cut > below), default=top)
        if not self.designed:
            return (bottom + top) / 2
        if place == 0:
            return bottom + min(self.longest / 200, (above - bottom) / 4)
        # Where the ceilings level off, the best rung is just one interval's length below them.
        ceiling = self.rungs[place].contrast.ceiling if place < len(cuts) else top
        if place == len(cuts) or ceiling < above:
            has_overshot = self.designed[-1].comparison.cut in self.useless
            for distance in (self.longest * (1 + _EXCESS) / 2, 2 * (ceiling - above))[has_overshot:]:
                if below + 1e-3 * self.longest < ceiling - distance < above:
                    return ceiling - distance
        return (below + above) / 2

    def _add(self, cut: float, solve: Solve) -> None:
        high, low = self.high, self.low
        floor = min(high.bottom, low.bottom) - self.longest
        comparison = Comparison(high.region, low.region, (self.level,) * 2, None, floor, cut, high.least_denominator)
        nearest = min(self.rungs, key=lambda rung: abs(rung.comparison.cut - cut), default=None)
        known = nearest.contrast.hardest if nearest else Start((high.middle, low.middle))
        ceiling = cut + (nearest.contrast.ceiling - nearest.comparison.cut if nearest and high is low else 0.0)
        start = Start((high.towards(known.points[0], ceiling), low.towards(known.points[1], cut)), known.scale, ceiling)
        try:
            rung = Rung(comparison, design_contrast(comparison, solve, start))
        except SolveError as error:
            self.failures.append(error)
            if len(self.failures) > _MOST_FAILURES or not self.designed:
                raise
            self.useless.append(cut)
            return
        self.designed.append(rung)
        self.longest = max(self.longest, min(rung.contrast.ceiling, high.top) - cut)
        if rung.contrast.ceiling >= high.top - 1e-4 * self.longest:
            self.useless.append(cut)
        else:
            self.rungs = sorted([*self.rungs, rung], key=lambda rung: rung.comparison.cut)


def design_ladders(setting: Setting, solve: Solve) -> list[Builder]:
    """Every ordered pair, row by row."""
    found = []
    for steps in _STEPS:
        builders = _with_steps(setting, steps, solve)
        found.append((max(builder.length for builder in builders), builders))
        if (
            found[-1][0] <= _WORTH_MORE_STEPS * max(builder.longest for builder in builders)
            or solve.settings.is_cut_short
        ):
            break
    return min(found, key=lambda each: each[0])[1]


def _with_steps(setting: Setting, steps: int, solve: Solve) -> list[Builder]:
    """A piece's own ladder comes first, since it sets the length for the others."""
    parts, room = setting.parts, 2**steps - 1
    level = level_for(setting.product, setting.chance / (2 * len(parts) * (steps + 1)))
    longest = _FINEST * float(np.ptp(setting.span))
    build = partial(_built, solve if len(parts) == 1 else solve.detached())
    own = solve.each("pieces", build, [Builder(part, part, level, room, longest) for part in parts])
    longest = max(builder.longest for builder in own)
    mixed = [Builder(high, low, level, room, longest) for high, low in itertools.permutations(parts, 2)]
    others = iter(solve.each("pairs of pieces", build, mixed))
    return [own[i] if i == j else next(others) for i, j in itertools.product(range(len(parts)), repeat=2)]


def _built(solve: Solve, builder: Builder) -> Builder:
    with np.errstate(all="ignore"):
        builder.build(solve)
    return builder


def searches(builders: list[Builder]) -> list[tuple[Comparison, Start]]:
    """Where to look for two signals that cannot be told apart: about the longest rungs."""
    found = [(builder, rung) for builder in builders for rung in builder.designed]
    found.sort(key=lambda each: each[1].comparison.cut - min(each[1].contrast.ceiling, each[0].high.top))
    chosen = [found[0], *[each for each in found[1:] if each[0].high is each[0].low][:1]] if found else []
    starts = []
    for builder, (comparison, contrast) in chosen:
        length = min(contrast.ceiling, builder.high.top) - comparison.cut
        starts += [(replace(comparison, cut=comparison.cut + share * length), contrast.hardest) for share in _SHARES]
    return starts
