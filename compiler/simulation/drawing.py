"""Batches of simulated data, in the form that procedures take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.compiler.memory import require
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.sets.support import Image
from infsup.compiler.simulation.truth import fixed
from infsup.compiler.solve import precise
from infsup.model.affine import Point
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, Formula, pieces
from infsup.model.operators import from_coordinates
from infsup.model.problem import Problem
from infsup.model.sampling import Categories, Law, law
from infsup.model.schemes import Bounded, Observation
from infsup.runtime.data import Channel, Sample, Values

_BYTES_A_NUMBER = 48  # drawn, and then put through a procedure


def laws(problem: Problem, point: Point, *hypotheses: Formula) -> dict[str, Law]:
    return {
        each.name: _spread_out(each, each.scheme, point, AllOf(hypotheses))
        if isinstance(each.scheme, Bounded)
        else law(each, point)
        for each in problem.observations
    }


@dataclass(frozen=True, eq=False)
class Source:
    """A trial has `steps` times each channel's repeats, as single draws.

    Without `steps` it has only their sums, which cost the same however many repeats there are.
    """

    channels: Sequence[Channel]
    laws: Mapping[str, Law]
    steps: int = 0

    @property
    def numbers(self) -> int:
        return sum(channel.features * max(1, self.steps * int(np.max(channel.repeats))) for channel in self.channels)

    def samples(self, trials: int, rng: np.random.Generator) -> dict[str, Sample]:
        require(_BYTES_A_NUMBER * trials * self.numbers, f"a trial that draws {self.numbers:,} numbers")
        return {channel.name: self._sample(channel, trials, rng) for channel in self.channels}

    def _sample(self, channel: Channel, trials: int, rng: np.random.Generator) -> Sample:
        if not self.steps or np.ndim(channel.repeats):
            return Sample(channel, True, tallies=self.laws[channel.name].totals(channel.repeats, (trials,), rng))
        size = (trials, self.steps * int(channel.repeats))
        features = self.laws[channel.name].totals(1, size, rng)
        if channel.values is Values.CATEGORIES:
            return Sample(channel, True, features.reshape(*size, *channel.shape, -1).argmax(axis=-1))
        return Sample(channel, True, from_coordinates(features, channel.shape, channel.values is Values.COMPLEX))


def _spread_out(observation: Observation, scheme: Bounded, point: Point, hypothesis: Formula) -> Law:
    """A distribution with the right mean on extreme points of the support, which is as noisy as the scheme allows.

    Each round finds the mixture of the points so far that comes nearest to the mean, then adds the points that
    lie farthest in the direction that is still missed.
    """
    mean, draw = scheme.mean.coordinates(point), observation.draw.flat()
    views = (conic_set(piece, [draw]) for piece in pieces(fixed(AllOf((scheme.support, hypothesis)), point)))
    images = [Image.of(view, draw) for view in views if view]
    points: list[np.ndarray] = []
    directions: Sequence[np.ndarray] = [np.ones(mean.size), -np.ones(mean.size)]
    for _ in range(10 * mean.size + 10):
        found = ((image, image.maximise(direction)[1]) for image in images for direction in directions)
        points += [image.at(v) for image, v in found if v is not None]
        if not points:
            break
        offsets = np.array(points) - mean
        offsets /= np.abs(offsets).max() or 1.0
        program = ProgramBuilder()
        shares, distance = program.variable(len(points), nonnegative=True), program.variable()
        program.zero(shares.sum() - 1)
        program.second_order(distance, offsets.T @ shares)
        chances = precise().point(program.minimise(distance))[shares].clip(0)
        if np.linalg.norm(miss := chances @ offsets) < 1e-6:
            return Categories(chances[None] / chances.sum(), np.array(points))
        directions = [-miss]
    remedy = "choose a truth whose mean lies inside the support"
    raise ModelError(
        f"found no distribution on the support of `{observation.name}` with this mean", observation.span, remedy
    )
