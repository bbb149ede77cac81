"""One convex piece of the signals, with the proved range of n / d on it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.protocol import Status
from infsup.compiler.functionals.contrast import fraction, ratio_at
from infsup.compiler.schemes.regions import Region
from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, Point
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array
from infsup.model.problem import Problem

_SHOWN_ENTRIES = 6
_MARGINS = (0.0, 1e-7, 1e-4)  # of the range; on an unbounded set, a proof may need some room
_FAR = 1e-3  # a constraint whose coefficients are all smaller is too many units away for a solver


@dataclass(frozen=True, eq=False)
class Part:
    """The region's image ends with n and d, both times `sign`, so that d is at least `least_denominator` > 0."""

    region: Region
    sign: float = 1.0
    least_denominator: float = 1.0

    @staticmethod
    def of_ratio(problem: Problem, region: Region) -> "Part":
        overview, image = Part(region).overview, region.image
        size = np.abs(overview.matrix[1:].data).max(initial=0.0) or abs(overview.origin[1]) or 1.0
        denominator = Image(overview.view, overview.matrix[1:] / size, overview.origin[1:] / size)
        sign = math.copysign(1.0, denominator.at(overview.view.system.inside)[0])
        if not (least := -denominator.certify(np.array([-sign])).value * size) > 0:
            raise _vanishing(problem, denominator)
        signs = np.append(np.ones(image.origin.size - 2), [sign, sign])
        flipped = Image(image.view, sp.diags_array(signs) @ image.matrix, signs * image.origin)
        return Part(Region(region.product, flipped), sign, least)

    @cached_property
    def overview(self) -> Image:
        """n and d, on a view whose units follow the size of the set. The region's own follow the noise."""
        view, image = self.region.view, self.region.image
        matrix, origin, reaches = image.matrix[-2:], image.origin[-2:], abs(view.system.G).sum(axis=1)
        is_near = ((reaches > _FAR) | (reaches == 0)).all()
        whole = None if is_near else conic_set(view.piece, list(map(Affine.over, view.space.places)))
        if whole is None:
            return Image(view, matrix, origin)
        start = _in_view(view, whole, np.zeros(whole.units.size))
        return Image(whole, matrix @ sp.diags_array(whole.units / view.units), origin + matrix @ start)

    @cached_property
    def extremes(self) -> tuple[tuple[float, Array], ...]:
        """Proved bounds on n / d from below and from above, each with a point that comes close, if it is finite."""
        ends = (self._extreme(-1.0), self._extreme(1.0))
        view, whole = self.region.view, self.overview.view
        return tuple((value, _in_view(view, whole, whole.system.inside if v is None else v)) for value, v in ends)

    @property
    def bottom(self) -> float:
        return self.extremes[0][0]

    @property
    def top(self) -> float:
        return self.extremes[1][0]

    @property
    def middle(self) -> Array:
        """A point well inside, at which the noise is of its usual size."""
        inside = _in_view(self.region.view, self.overview.view, self.overview.view.system.inside)
        return np.asarray(np.mean([inside, *(v for _, v in self.extremes)], axis=0))

    def towards(self, v: Array, value: float) -> Array:
        """A point from `v` towards an extreme, at which n / d is as near this value as it gets."""
        end = self.extremes[int(value > ratio_at(self.region, v))][1]
        here, there = (float(np.dot(fraction(self.region, point), [1, -value])) for point in (v, end))
        return np.asarray(v + (here / (here - there) if here * there < 0 else float(here != 0)) * (end - v))

    def _extreme(self, side: float) -> tuple[float, Array | None]:
        image, system = self.overview, self.overview.view.system
        if not image.matrix[1:].count_nonzero():
            if system.product.is_zero.all():
                # Only equalities hold it, and a solver is slow to confirm that it runs off along them.
                n = image.matrix[:1].toarray()[0]
                slope = n - system.transposed @ system.with_equalities_fitted(np.zeros(system.b.size), n)
                if np.abs(slope).max(initial=0.0) > _FAR * np.abs(n).max(initial=0.0):
                    return side * math.inf, None
            proved, v = image.maximise(np.array([side, 0.0]))
            return float(side * proved.value / image.origin[1]), v
        numerator, denominator = image.at(system.inside).tolist()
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
            return side * math.inf, None
        if outcome.x is not None:
            reach, share = float(direction @ outcome[values]), float(outcome[t][0])
            v = system.pulled_inside(outcome[y] / share) if share > 1e-7 else None
            for margin in _MARGINS:
                value = middle + side * (reach + margin * abs(reach))
                if (excess := image.certify(side * np.array([1.0, -value]) / (unit * denominator)).value) < math.inf:
                    excess = max(excess, 0.0) * unit * denominator / self.least_denominator
                    return float(value + side * excess), v
        raise SolveError("could not bound the range of the ratio", None, "bound the signals that it depends on")


def _in_view(view: ConicSet, other: ConicSet, v: Array) -> Array:
    """A point of another view of the same piece."""
    return v if other is view else np.asarray((other.centre - view.centre + other.units * v) / view.units)


def _vanishing(problem: Problem, denominator: Image) -> ModelError:
    program, view = ProgramBuilder(), denominator.view
    v, value = denominator.member(program)
    distance = program.variable()
    program.second_order(distance, value)
    nearest = precise().point(program.minimise(distance))[v]
    return ModelError(
        "the denominator can vanish",
        None,
        f"it is zero, or too near zero to tell, at {_place(problem, view.point(nearest), view.point(nearest + 1))}",
        "keep it away from zero with an `assume`",
    )


def _place(problem: Problem, point: Point, unit_away: Point) -> str:
    """Such as `x[0] = 2, x[1] = 0`, without what a solver leaves of a zero."""
    away, words = problem.named(unit_away), []
    for name, values in problem.named(point).items():
        shown = np.where(np.abs(values) > 1e-6 * np.abs(away[name] - values), values, 0.0)
        words += [f"{name}{list(index) if index else ''} = {value:.4g}" for index, value in np.ndenumerate(shown)]
    return ", ".join(words[:_SHOWN_ENTRIES]) + (", ..." if len(words) > _SHOWN_ENTRIES else "")
