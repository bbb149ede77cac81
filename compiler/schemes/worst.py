"""The worst case of the moment bound over a region, in a program and then as a proved number.

    max over the region of  plus'e + scale * ln E exp(weights't / scale)  <=  S(v, plus) + c,

where S is the support function of the parameters and of the region's further expressions e.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, ConicSize, Kind
from infsup.backends.linear import Linear, Operand, stack
from infsup.backends.protocol import Outcome
from infsup.compiler.schemes.family import Scaling, rounded_sum
from infsup.compiler.schemes.regions import Region, Window
from infsup.compiler.sets.repair import repair
from infsup.compiler.sets.support import Claim, Image, Proved, Support, settle

_NEWTON_STEPS = 3
_DEAR = 1e-6  # of the level


class Side(NamedTuple):
    """What proves one worst case, at `sign` times the weights. Without `multipliers`, the proof solves for them."""

    region: Region
    sign: float
    free: Array
    multipliers: Array | None = None
    plus: Array | None = None


@dataclass(frozen=True, eq=False)
class Worst:
    """`value` is the bound divided by the scaling's level, so that it is near 1."""

    value: Linear
    window: Window
    support: Support
    free: Linear
    sign: float
    level: float
    plus: Linear

    def side(self, outcome: Outcome) -> Side:
        multipliers = self.window.multipliers(outcome[self.support.multipliers]) * self.level
        return Side(self.window.region, self.sign, outcome[self.free], multipliers, outcome[self.plus])

    def hardest(self, outcome: Outcome, weight: float = 1.0) -> Array | None:
        """A point `v` of the region that attains it, where `value` counts `weight` times in the objective."""
        return self.window.point(outcome.dual(self.support.rows) * self.support.image.row_scales / weight)


def worst(
    program: ProgramBuilder,
    region: Region,
    sign: float,
    weights: Linear,
    scaling: Scaling,
    scale: Operand = 1.0,
    plus: Linear | Array | None = None,
    anchor: Array | None = None,
) -> Worst:
    """At `sign * weights`, which are near `scaling.units`. `anchor` is a guess at the hardest point.

    Where `plus` holds variables, they should be near 1.
    """
    window = Window.of(region, scaling, anchor)
    moment = region.product.bound(program, weights * sign, scale, scaling)
    further = np.ones(plus.size) if isinstance(plus, Linear) else _further(region, moment.v.size, plus)
    relative = plus if isinstance(plus, Linear) else Linear.of(np.ones(further.size))
    sizes = np.concatenate([scaling.sensitivities, further]) / scaling.level
    image = Image(window.image.view, sp.diags_array(sizes) @ window.image.matrix, sizes * window.image.origin)
    support = image.support(program, stack(moment.v / scaling.sensitivities, relative))
    value = support.bound + moment.c / scaling.level
    return Worst(value, window, support, moment.free, sign, scaling.level, relative * further)


def prove(weights: Array, sides: Sequence[Side], scaling: Scaling, scale: float = 1.0) -> tuple[Array, list[Proved]]:
    """The weights to use, and each side's worst case at them, in the unit of a logarithm times `scale`.

    The weights move, by a solver's error, only if they lean along a direction in which some region is unbounded.
    """
    units, level = scaling.units, scaling.level
    proved = [_proved(weights, side, scale, level) for side in sides]
    if all(each.value < np.inf for each in proved) or not np.isfinite(weights).all():
        return weights, proved
    for _ in range(_NEWTON_STEPS):
        claims = []
        for side in sides:
            image, v, _, multipliers = _frozen(weights, side, scale)
            slope = side.region.product.slope(side.sign * weights, scale, side.free) @ sp.diags_array(side.sign * units)
            slope.resize((v.size, units.size))
            if not (np.isfinite(v).all() and np.isfinite(slope.data).all()):
                return weights, [Proved(np.inf)] * len(sides)
            known = np.zeros(image.view.system.b.size) if multipliers is None else multipliers
            size = np.abs(image.matrix.T @ v).max(initial=0.0) or 1.0
            claims.append((Claim(image, v / size, known / size, slope / size), size))
        step, found = settle([claim for claim, _ in claims])
        weights = weights + units * step
        sides = [side._replace(multipliers=z * size) for side, z, (_, size) in zip(sides, found, claims, strict=True)]
    # What is left of a weight that must vanish is rounding, unless it is what cancels an unbounded direction.
    cleared = np.where(np.abs(weights) < 1e-14 * units * np.abs(weights / units).max(), 0.0, weights)
    proved = [_proved(cleared, side, scale, level) for side in sides]
    if all(each.value < np.inf for each in proved) or np.array_equal(cleared, weights):
        return cleared, proved
    return weights, [_proved(weights, side, scale, level) for side in sides]


def program_size(regions: Sequence[Region]) -> ConicSize:
    """Of a program with one worst case for each of these regions."""
    cones: list[Cones] = []
    nonzeros = 0
    for region in regions:
        system = region.view.system
        cones += [*region.product.cones(), *system.product.cones, Cones(Kind.ZERO, 1, system.size)]
        nonzeros += system.G.nnz + region.image.matrix.nnz
    rows = sum(run.rows for run in cones)
    return ConicSize(regions[0].product.size + rows // 2, tuple(cones), nonzeros + 2 * rows)


def _further(region: Region, parameters: int, plus: Array | None) -> Array:
    return np.zeros(region.image.origin.size - parameters) if plus is None else plus


def _frozen(weights: Array, side: Side, scale: float) -> tuple[Image, Array, Array, Array | None]:
    region, multipliers = side.region, side.multipliers
    v, c = region.product.numbers(side.sign * weights, scale, side.free)
    v, image = np.concatenate([v, _further(region, v.size, side.plus)]), region.pinned
    if multipliers is not None and np.isfinite(v).all():
        multipliers = image.view.system.with_equalities_fitted(multipliers, image.matrix.T @ v)
    return image, v, c, multipliers


def _proved(weights: Array, side: Side, scale: float, level: float) -> Proved:
    if not (np.isfinite(weights).all() and np.isfinite(side.free).all()):
        return Proved(np.inf)
    image, v, c, multipliers = _frozen(weights, side, scale)
    if not np.isfinite(v).all():
        return Proved(np.inf)
    # A support function judges its repairs against numbers near 1, and a power of two rounds nothing.
    size = 2.0 ** np.frexp(np.abs(image.matrix.T @ v).max(initial=0.0))[1]
    v, multipliers = v / size, None if multipliers is None else multipliers / size
    value, leak = image.certify(v, multipliers)
    if multipliers is not None and value < np.inf:
        equation = image.equation(v, multipliers)
        if np.abs(equation.residual(multipliers, np.zeros(0))).sum() * size > _DEAR * level:
            # A repair that is cheap beside the set's width may be dear beside the level. Spare the slack constraints.
            (sparing,), _ = repair([equation], has_rays=True)
            value, leak = min(Proved(value, leak), image.certify(v, sparing))
    return Proved(float(rounded_sum(np.array([value * size, c]))), leak * size)
