"""Le Cam's method: two signals that the observations can hardly tell apart, and whose targets differ much.

For a functional u of the target, maximise u'B(x1 - x2) while the squared differences of the means, each over its
average variance, sum to at most delta^2. The pair found is then judged exactly.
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
from infsup.backends.linear import stack
from infsup.compiler.estimation.lower.measures import TWO_POINT, Bound, Measure
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.sets.support import Image
from infsup.compiler.sets.system import System
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, concatenate
from infsup.model.operators import Array
from infsup.model.schemes import Bernoulli, Discrete, Observation, Poisson


class Cells(NamedTuple):
    """Poisson rates, or the chances of categories, with the draws behind each and the number of its distribution."""

    rates: Affine
    draws: Array
    owners: Array | None

    @staticmethod
    def of(observation: Observation) -> "Cells | None":
        scheme = observation.scheme
        if not isinstance(scheme, Poisson | Discrete | Bernoulli) or scheme.is_natural:
            return None
        rates, places = scheme.parameter.flat(), np.arange(scheme.parameter.size)
        if isinstance(scheme, Bernoulli):
            rates, places = concatenate([rates, Affine.of(np.ones(rates.size)) - rates]), np.tile(places, 2)
        elif isinstance(scheme, Discrete):
            places = places // scheme.parameter.shape[-1]
        repeats = 1 if observation.repeats is None else np.ravel(observation.repeats)
        draws = np.broadcast_to(repeats, places.max(initial=-1) + 1)[places] * 1.0
        return Cells(rates, draws, None if isinstance(scheme, Poisson) else places)

    def log_affinity(self, first: Array, second: Array) -> float:
        apart = np.square(np.sqrt(np.maximum(first, 0)) - np.sqrt(np.maximum(second, 0))) / 2
        if self.owners is None:
            return float(-self.draws @ apart)
        draws = np.bincount(self.owners, self.draws) / np.bincount(self.owners)
        return float(draws @ np.log1p(-np.minimum(np.bincount(self.owners, apart), 1 - 1e-16)))


class End(NamedTuple):
    piece: int
    v: Array


@dataclass(frozen=True, eq=False)
class Pairs:
    """`scene` holds the Gaussian observations, and `cells` the others."""

    scene: Scene
    measure: Measure
    cells: tuple[Cells, ...] = ()

    @cached_property
    def _counts(self) -> list[list[Image]]:
        return [[Image.of(image.view, cells.rates) for cells in self.cells] for image in self.scene.images]

    def seconds(self, piece: int) -> float:
        """Predicted, for one search."""
        image, system = self.scene.images[piece], self.scene.images[piece].view.system
        entries = system.G.nnz + image.matrix.nnz + sum(2 * counts.matrix.nnz for counts in self._counts[piece])
        return precise().backend.cost(ConicSize(2 * system.size, system.product.cones * 2, 2 * entries)).seconds

    def steadied(self, ends: list[End]) -> Array:
        """The counts' means at each point, one a row, on the scale on which their noise is about 1."""
        rows = [
            [
                2 * np.sqrt(c.draws * np.maximum(image.at(v), 0))
                for c, image in zip(self.cells, self._counts[piece], strict=True)
            ]
            for piece, v in ends
        ]
        return np.array([np.concatenate([np.zeros(0), *row]) for row in rows])

    def distances(self, is_segment: bool) -> tuple[float, ...]:
        """The values of delta worth a search."""
        miss = self.measure.miss
        if miss is not None and miss >= 0.5:
            return (10.0,) if is_segment else ()
        if self.cells:
            return (2.0,) if miss is None else (1.9 * math.sqrt(-math.log(4 * miss * (1 - miss))),)
        testable = 2.4 if miss is None else -2 * float(ndtri(miss)) * (1 - 1e-6)
        return (testable, 5 * testable) if is_segment else (testable,)

    def search(self, pieces: tuple[int, int], functional: Array, distance: float) -> tuple[End, End] | None:
        scene, program = self.scene, ProgramBuilder()
        (first, one), (second, other) = (scene.images[piece].member(program) for piece in pieces)
        apart, squares = one - other, []
        program.zero(apart[scene.exact])
        for cells, left, right in zip(self.cells, *(self._counts[piece] for piece in pieces), strict=True):
            units = np.abs(left.origin) + abs(left.matrix) @ np.ones(first.size) + np.abs(right.origin) + 1e-300
            rates = (left.matrix @ first + left.origin) / units, (right.matrix @ second + right.origin) / units
            squares.append(program.variable(units.size))
            program.rotated(
                squares[-1], (rates[0] + rates[1]) / 2, (rates[0] - rates[1]) * (cells.draws * units) ** 0.5
            )
        if squares:
            program.rotated(distance**2 - stack(*squares).sum(), 1.0, apart[scene.noisy])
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
        if self.cells:
            shares = 0.97 ** np.arange(60) if is_segment else np.ones(1)
            values = [share * self.measure.overlapping(self._log_affinity(ends, distance, share)) for share in shares]
            bound = Bound(max(values), TWO_POINT)
        else:
            bound = (
                self.measure.segment(distance) if is_segment else Bound(self.measure.two_points(distance), TWO_POINT)
            )
        value = bound.value * self.measure.length(apart[scene.wanted])
        return Bound(value, bound.method, tuple(scene.named(*end) for end in ends)), apart[scene.wanted]

    def _log_affinity(self, ends: tuple[End, End], distance: float, share: float) -> float:
        """Of the pair drawn towards its middle until this share of the segment is left."""
        total = -((share * distance) ** 2) / 8
        for index, cells in enumerate(self.cells):
            one, other = (self._counts[piece][index].at(v) for piece, v in ends)
            pull = (1 - share) / 2 * (other - one)
            total += cells.log_affinity(one + pull, other - pull)
        return total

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
