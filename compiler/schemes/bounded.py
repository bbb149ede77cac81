"""Any distribution of mean u on a bounded set X, whose support function is S.

    ln E exp(h'w) <= (h - g)'u + (S(h - g) + S(g - h))^2 / 8 + S(g)   for every g.

With g = 0 this is Hoeffding's lemma. The rest of h is charged at its worst, which helps when u is near X's edge.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, Kind
from infsup.backends.linear import Linear
from infsup.backends.protocol import Status
from infsup.compiler.schemes.family import Family, Moment, Scaling, rounded_sum
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise

_SLACK = 1e-7  # of a chord's length: what a solver may have added to it


@dataclass(frozen=True, eq=False)
class BoundedFamily(Family):
    """`support` is X's convex hull, which each hypothesis may narrow.

    Equal `origins` mean equal sets X. Where `is_whole`, every distribution on the hull belongs to the family.
    """

    support: Image | None = None
    origins: frozenset[object] = frozenset()
    is_whole: bool = False

    @property
    def frees(self) -> int:
        return self.size

    @property
    def _support(self) -> Image:
        assert self.support, "a bounded family is used through a region"
        return self.support

    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        widths = abs(self._support.matrix).max(axis=1).toarray().ravel()
        units = np.sqrt(level / self.draws) / np.where(widths > 0, widths, spread)
        return Scaling(level, near, units, units * self.draws)

    def cones(self) -> tuple[Cones, ...]:
        return (*(self.support.view.system.product.cones * 3 if self.support else ()), Cones(Kind.SECOND_ORDER, 3, 1))

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        support, draws, unit = self._support, self.draws[0], np.sqrt(scaling.level / self.draws[0])
        centred = Image(support.view, sp.diags_array(scaling.units / unit) @ support.matrix, np.zeros(self.size))
        edge, square = program.variable(self.size), program.variable()
        rest = weights / scaling.units - edge
        program.rotated(square, scale, centred.support(program, rest).bound + centred.support(program, -rest).bound)
        worst = centred.support(program, edge).bound * unit + (support.origin * scaling.units) @ edge
        free = edge * scaling.units
        return Moment((weights - free) * draws, square * (scaling.level / 8) + worst * draws, free)

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        centred = Image(self._support.view, self._support.matrix, np.zeros(self.size))
        width = centred.certify(weights - free).value + centred.certify(free - weights).value
        terms = np.array([width**2 / (8 * scale), self._support.certify(free).value])
        return self.draws * (weights - free), rounded_sum(self.draws[0] * terms)

    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        return sp.diags_array(self.draws)

    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        """Of two-point distributions on the line through the means, which lie at 0 and 1 along it.

        Each point of a hull is the mean of a distribution on X, and putting that in its place loses no affinity.
        """
        assert isinstance(other, BoundedFamily)
        if np.array_equal(first, second) and (self.origins or self.is_whole):
            return np.zeros(self.size)
        shared = 0.0
        if (self.origins and self.origins == other.origins) or (self.is_whole and other.is_whole):
            back, forth = (_reach(self._support, first, sign * (second - first)) for sign in (-1, 1))
            other_back, other_forth = (_reach(other._support, second, sign * (second - first)) for sign in (-1, 1))
            low, high = max(-back, 1 - other_back), min(forth, 1 + other_forth)
            if low <= high + 4 * _SLACK:
                low = min(low, high)
                on_low, on_high = _masses(-low, high, back)
                other_on_high, other_on_low = _masses(high - 1, 1 - low, other_forth)
                shared = np.sqrt(on_low * other_on_low) + np.sqrt(on_high * other_on_high)
                if low == high:
                    shared = np.sqrt((on_low + on_high) * (other_on_low + other_on_high))
        with np.errstate(divide="ignore"):
            return np.asarray(self.draws * np.log(min(shared, 1.0)) * (1 + 100 * _SLACK) / self.size)


def _masses(behind: float, ahead: float, own: float) -> tuple[float, float]:
    """The masses on two common points, `behind` and `ahead` of the mean. Its own set goes `own` far behind."""
    if behind >= 0:
        return (ahead / (behind + ahead), behind / (behind + ahead)) if ahead > 0 else (0.0, 1.0)
    return own / (own - behind), 0.0


def _reach(support: Image, start: Array, direction: Array) -> float:
    """How many times `direction` one can go from `start` within the set."""
    widths = np.maximum(abs(support.matrix).max(axis=1).toarray().ravel(), np.abs(direction)) + 1e-300
    length = np.abs(direction / widths).max()
    program = ProgramBuilder()
    steps = program.variable() / length
    program.zero((support.member(program)[1] - start - steps * direction) / widths)
    outcome = precise()(program.minimise(-steps * length))
    return max(float(outcome[steps][0]) * (1 - _SLACK), 0.0) if outcome.status is Status.SOLVED else 0.0
