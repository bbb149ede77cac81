"""Le Cam's method: two signals that the observations can hardly tell apart, and whose targets differ much.

For a functional u of the target, maximise u'B(x1 - x2) while the two distributions' log-affinity is at least
-delta^2 / 8: under Gaussian noise, while the whitened means are at most delta apart. The pair is then judged exactly.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import ConicSize
from infsup.backends.depth import ConeProduct
from infsup.compiler.estimation.lower.measures import TWO_POINT, Bound, Measure
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.schemes.product import Product
from infsup.compiler.sets.support import Image
from infsup.compiler.sets.system import System
from infsup.compiler.solve import precise
from infsup.model.operators import Array


class End(NamedTuple):
    piece: int
    v: Array


@dataclass(frozen=True, eq=False)
class Pairs:
    """`scene` holds the Gaussian observations of known noise, and `others` the rest."""

    scene: Scene
    measure: Measure
    others: Product | None = None

    @cached_property
    def _parameters(self) -> list[Image]:
        return [Image.of(image.view, self.others.parameters) for image in self.scene.images] if self.others else []

    def seconds(self, piece: int) -> float:
        """Predicted, for one search."""
        image, system = self.scene.images[piece], self.scene.images[piece].view.system
        entries = system.G.nnz + image.matrix.nnz + (2 * self._parameters[piece].matrix.nnz if self.others else 0)
        return precise().backend.cost(ConicSize(2 * system.size, system.product.cones * 2, 2 * entries)).seconds

    def steadied(self, ends: list[End]) -> Array:
        """The other observations' parameters at each point, one a row, roughly in units of their noise."""
        if not self.others:
            return np.zeros((len(ends), 0))
        values = np.array([self._parameters[piece].at(v) for piece, v in ends])
        return np.asarray(values * self.others.scaling(values.mean(axis=0), np.ptp(values, axis=0), 1.0).sensitivities)

    def distances(self, is_segment: bool) -> tuple[float, ...]:
        """The values of delta worth a search."""
        miss = self.measure.miss
        if miss is not None and miss >= 0.5:
            return (10.0,) if is_segment else ()
        if self.others:
            return (2.0,) if miss is None else (1.9 * math.sqrt(-math.log(4 * miss * (1 - miss))),)
        testable = 2.4 if miss is None else -2 * float(ndtri(miss)) * (1 - 1e-6)
        return (testable, 5 * testable) if is_segment else (testable,)

    def search(self, pieces: tuple[int, int], functional: Array, distance: float) -> tuple[End, End] | None:
        scene, program = self.scene, ProgramBuilder()
        (first, one), (second, other) = (scene.images[piece].member(program) for piece in pieces)
        apart = one - other
        program.zero(apart[scene.exact])
        if self.others:
            left, right = (self._parameters[piece] for piece in pieces)
            middle = (left.at(left.view.system.inside) + right.at(right.view.system.inside)) / 2
            scaling = self.others.scaling(middle, abs(left.matrix) @ np.ones(first.size), 1.0)
            both = left.matrix @ first + left.origin, right.matrix @ second + right.origin
            cost = self.others.separation(program, *both, scaling).cost
            program.rotated(distance**2 - 8 * cost, 1.0, apart[scene.noisy])
        else:
            program.second_order(distance, apart[scene.noisy])
        objective = functional @ apart[scene.wanted]
        outcome = precise()(program.minimise(-objective / (np.abs(objective.values).max(initial=0.0) or 1.0)))
        if outcome.x is None:
            return None
        return End(pieces[0], outcome[first]), End(pieces[1], outcome[second])

    def judged(self, first: End, second: End) -> tuple[Bound, Array] | None:
        """What the nearest allowed pair proves, and the change in the target between its signals."""
        if (ends := self._allowed(first, second)) is None:
            return None
        scene, (first, second) = self.scene, ends
        apart = scene.images[first.piece].at(first.v) - scene.images[second.piece].at(second.v)
        distance, is_segment = float(np.linalg.norm(apart[scene.noisy])), first.piece == second.piece
        if self.others:
            shares = 0.97 ** (np.arange(30) ** 1.5) if is_segment else np.ones(1)
            values = [share * self.measure.overlapping(self._log_affinity(ends, distance, share)) for share in shares]
            bound = Bound(max(values), TWO_POINT)
        else:
            bound = (
                self.measure.segment(distance) if is_segment else Bound(self.measure.two_points(distance), TWO_POINT)
            )
        # Where a piece has no interior, a point may lie just outside it, and that much of the change is not real.
        images = [scene.images[end.piece] for end in ends]
        doubt = sum(
            image.view.system.violation(end.v) * abs(image.matrix[scene.wanted]).sum()
            for image, end in zip(images, ends, strict=True)
        )
        value = bound.value * max(self.measure.length(apart[scene.wanted]) - 2 * doubt, 0.0)
        return Bound(value, bound.method, tuple(scene.named(*end) for end in ends)), apart[scene.wanted]

    def _log_affinity(self, ends: tuple[End, End], distance: float, share: float) -> float:
        """Of the pair drawn towards its middle until this share of the segment is left."""
        assert self.others
        one, other = (self._parameters[piece].at(v) for piece, v in ends)
        pull = (1 - share) / 2 * (other - one)
        return float(self.others.affinities(one + pull, other - pull).sum()) - (share * distance) ** 2 / 8

    def _allowed(self, first: End, second: End) -> tuple[End, End] | None:
        """Nearby points of the two pieces, at which the observations that have no noise agree."""
        one, other = (self.scene.images[end.piece] for end in (first, second))
        systems, exact = (one.view.system, other.view.system), self.scene.exact
        if exact.start == exact.stop:
            points = [system.pulled_inside(end.v) for system, end in zip(systems, (first, second), strict=True)]
        else:
            program = ProgramBuilder()
            program.zero(one.member(program)[1][exact] - other.member(program)[1][exact])
            both = program.minimise(0.0)
            joint = System(sp.csr_array(both.A), both.b, ConeProduct(both.cones))
            found = joint.pulled_inside(np.concatenate([first.v, second.v]))
            points = [None, None] if found is None else list(np.split(found, [first.v.size]))
        if points[0] is None or points[1] is None:
            return None
        return End(first.piece, points[0]), End(second.piece, points[1])
