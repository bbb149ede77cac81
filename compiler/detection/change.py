"""`detect N: change in y`: of the rules that are valid for the frame's noise, the one that catches the least change.

A frame less the average of n earlier ones has 1 + 1 / n times the noise of one frame. So a change is hardest to catch
at the first frame after the baseline. Each tested frame has an equal share of the false alarms.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infsup.compiler.detection import energies
from infsup.compiler.detection.energies import Cut
from infsup.compiler.detection.frames import WhiteFrame, axes, white_frame
from infsup.compiler.detection.noise import NoiseRange, noise_range, tied_to
from infsup.compiler.plan import Plan
from infsup.compiler.solve import Solve
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.formulas import variables_of
from infsup.model.operators import Array, Identity, Operator, from_coordinates
from infsup.model.problem import Problem
from infsup.model.schemes import Bounded, Gaussian, Observation
from infsup.model.targets import ChangeDetection
from infsup.runtime.data import Channel, check_own
from infsup.runtime.detection.alarms import AlarmLimits, Scenario
from infsup.runtime.detection.changes import ChangeRule
from infsup.runtime.procedure import Deferred

_QUADRATIC = "quadratic"


class _Rule(NamedTuple):
    method: str
    cut: Cut
    transform: Operator
    magnitude: float
    hardest: Array


@dataclass(frozen=True, eq=False)
class _Stream:
    problem: Problem
    target: ChangeDetection
    scheme: Gaussian
    channel: Channel
    horizon: int
    noise: NoiseRange
    white: WhiteFrame | None

    @property
    def inflation(self) -> float:
        return math.sqrt(1 + 1 / self.target.baseline)

    @property
    def is_steady(self) -> bool:
        """A change in the mean leaves the noise as it is."""
        value = self.scheme.noise.value if self.scheme.noise else None
        own = set(value.terms) if isinstance(value, Affine) else set()
        return own.union(*map(variables_of, tied_to(self.problem, own))).isdisjoint(self.scheme.mean.terms)

    @property
    def is_free(self) -> bool:
        """Nothing is known of the mean, apart from the frames."""
        is_alone = len(self.problem.observations) == 1
        return is_alone and self.is_steady and not tied_to(self.problem, set(self.scheme.mean.terms))


def plans(problem: Problem, target: ChangeDetection) -> list[Plan]:
    observation = next(each for each in problem.observations if each.name == target.observation)
    if not isinstance(scheme := observation.scheme, Gaussian):
        remedy = "state each shape of change as a hypothesis over all the frames, and write `detect NAME: H0 vs FAMILY`"
        if isinstance(scheme, Bounded):
            remedy = "independent entries within intervals of length w are `subgaussian(mean, sigma = w / 2)`"
        raise ModelError(
            f"`change in` needs Gaussian or sub-Gaussian frames, and `{observation.name}` is neither", None, remedy
        )
    channel = replace(Channel.of(observation), repeats=1, is_stream=True)
    horizon, noise = _horizon(target, observation, channel), noise_range(problem, observation)
    if not (noise.high > 0 and noise.pattern.any()):
        raise ModelError(
            f"`{observation.name}` has no noise", None, "compare the frames directly, or state their noise"
        )
    white = white_frame(scheme.mean, noise.pattern) if noise.least is None else None
    stream = _Stream(problem, target, scheme, channel, horizon, noise, white)
    rules = sorted(_rules(stream), key=lambda rule: rule.magnitude)
    if not rules:
        remedy = "bound it, as in `signal v in box(50, 100)`"
        if _can_learn_noise(stream):
            remedy += "; or, with no `method`, let `baseline = 2` learn it"
        raise ModelError(f"no upper bound is known on the noise of `{observation.name}`", None, remedy)
    structure = [f"A frame has {channel.features:,} real entries, and {horizon - target.baseline:,} frames are tested."]
    if (entries := rules[0].transform.shape[0]) < channel.features:
        structure.append(f"Its mean moves in {entries:,} direction(s), and the others are ignored.")
    structure += [f"The {rule.method} rule catches a change of {rule.magnitude:.6g}." for rule in rules]
    return [Plan(rules[0].method, tuple(structure), partial(_designed, stream, rules[0]))]


def _horizon(target: ChangeDetection, observation: Observation, channel: Channel) -> int:
    if target.horizon is not None:
        return target.horizon
    if observation.repeats is None and observation.data is None:
        raise ModelError("the chance of a false alarm needs a number of frames", None, "add `horizon = 100`")
    frames = int(observation.repeats or check_own(observation, channel).features().shape[1])
    if frames <= target.baseline:
        raise ModelError(f"{frames} frame(s) leave none after the baseline", None, "give more, or set `horizon`")
    return frames


def _can_learn_noise(stream: _Stream) -> bool:
    return stream.white is not None and stream.is_steady and not stream.scheme.is_subgaussian


def _rules(stream: _Stream) -> Iterator[_Rule]:
    target, noise, white = stream.target, stream.noise, stream.white
    chances = target.false_alarm / (stream.horizon - target.baseline), target.miss
    is_gaussian, is_bounded = not stream.scheme.is_subgaussian, np.isfinite(noise.high * noise.pattern.max())
    if white:
        entries, cuts = white.stretches.size, []
        if target.baseline > 1 and not target.method and _can_learn_noise(stream):
            cuts.append(("F", energies.f_ratio(entries, target.baseline - 1, noise.high, *chances)))
        if is_bounded and not is_gaussian:
            cuts.append(
                (_QUADRATIC, energies.moments(np.zeros(entries), np.full(entries, noise.high), False, *chances))
            )
        elif is_bounded and target.method:
            cuts.append((_QUADRATIC, energies.lifted(entries, noise.low, noise.high, *chances)))
        elif is_bounded:
            cuts.append(("chi-square", energies.chi_square(entries, noise.low, noise.high, *chances)))
        for method, cut in cuts:
            magnitude = cut.size * float(white.stretches[0]) * stream.inflation
            yield _Rule(method, cut, white.transform, magnitude, white.hardest)
    # Whitening uneven noise adds the quiet entries' full scatter to a change that may lie in the noisiest.
    if is_bounded and not (white and math.isclose(white.stretches[-1], white.stretches[0])):
        variances, hardest = axes(noise.pattern)
        lows = noise.low * variances if noise.least is None else noise.least
        cut = energies.moments(lows * is_gaussian, noise.high * variances, is_gaussian, *chances)
        yield _Rule(_QUADRATIC, cut, Identity(variances.size), cut.size * stream.inflation, hardest)


def _designed(stream: _Stream, rule: _Rule, solve: Solve) -> ChangeRule:
    notes = []
    if rule.cut.threshold is None:
        notes.append("The noise level is learnt from the frames, so it must be the same in all of them.")
    if math.isinf(rule.magnitude):
        notes.append("No size of change is sure to be caught, since the noise has no upper bound.")
    if tied_to(stream.problem, set(stream.scheme.mean.terms)):
        notes.append("The rule holds for all frames, and makes no use of the constraints on their mean.")
    return ChangeRule(
        method=rule.method,
        channels=(stream.channel,),
        notes=tuple(notes),
        horizon=stream.horizon,
        false_alarm=stream.target.false_alarm,
        miss=stream.target.miss,
        magnitude=rule.magnitude,
        baseline=stream.target.baseline,
        transform=rule.transform,
        threshold=rule.cut.threshold,
        is_running=not stream.target.method,
        limits=Deferred(partial(_limits, stream, rule)),
    )


def _limits(stream: _Stream, rule: _Rule) -> AlarmLimits:
    noise, mean = stream.noise, stream.scheme.mean
    anywhere = {signal.variable: np.zeros(signal.variable.size) for signal in stream.problem.signals}
    quiet, changed = (stream.problem.named({**anywhere, **noise.at(level)}) for level in (None, rule.cut.variance))
    scenarios = [Scenario("no change", quiet, stream.horizon - 1, False)]
    if math.isfinite(rule.magnitude):
        shift = from_coordinates(rule.magnitude * rule.hardest, mean.shape, mean.is_complex)
        scenarios.append(Scenario("change", changed, stream.target.baseline, True, shift))
    if not (stream.white and stream.is_free and mean.terms and (least := _undetectable(stream, stream.white))):
        return AlarmLimits(scenarios=tuple(scenarios))
    return AlarmLimits(min(least * stream.inflation, rule.magnitude), "sphere", tuple(scenarios))


def _undetectable(stream: _Stream, white: WhiteFrame) -> float:
    """A change spread evenly over some of the directions, at the first frame after the baseline."""
    chances, levels = (stream.target.false_alarm, stream.target.miss), stream.noise.reached()
    stretches, low, high = white.stretches if white.is_spanned else white.stretches[-1:], levels[0], levels[-1]
    counts = np.unique(np.geomspace(1, stretches.size, 12).round().astype(int))
    counts = counts[np.append(np.diff(stretches[counts - 1]) < 0, True)]
    sizes = [stretches[count - 1] * energies.undetectable(count, 1.0, *chances) for count in counts.tolist()]
    # A baseline, or a direction in which nothing changes, would give the noise level away.
    if stream.target.baseline == 1 and stretches.size == stream.scheme.mean.rows and high > 0:
        least = 0.0 if stream.scheme.is_subgaussian else low / high
        is_range = stream.scheme.is_subgaussian or stream.noise.is_convex
        ratios = np.linspace(least, 1, 5)[:-1] if is_range else [least]
        sizes += [stretches[-1] * energies.undetectable(stretches.size, r, *chances) for r in ratios if 0 < r < 1]
    return float(max(sizes)) * math.sqrt(max(high, 0.0))
