"""What every rule on a stream has in common: it raises the alarm at the first statistic above its threshold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Channel, Sample, check
from infsup.runtime.procedure import Deferred, Procedure

Memory = tuple[Array, ...]  # all that a rule keeps of past frames, with a leading batch axis


@dataclass(frozen=True, eq=False)
class Scenario:
    """A stream to simulate: draw it at these `signals`, and add `shift`, if any, to each frame from `row` on.

    Without a change, any alarm is an error. With one, it is an error to have none by `row`.
    """

    name: str
    signals: Mapping[str, Array]
    row: int
    is_change: bool
    shift: Array | None = None


@dataclass(frozen=True, eq=False)
class AlarmLimits:
    """The magnitudes that no rule beats, where they are proved, and the hardest streams found."""

    value: Any = None
    method: str | None = None
    scenarios: tuple[Scenario, ...] = ()


class Trace(NamedTuple):
    """One entry for each frame, which is NaN where the frame is not tested. `statistic` may have a batch axis."""

    statistic: Array
    threshold: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class AlarmRule(Procedure, ABC):
    kind: ClassVar[str] = "detect"

    horizon: int
    false_alarm: float
    miss: float
    limits: Deferred[AlarmLimits]

    @property
    def lower_bound(self) -> Any:
        return self.limits.get().value

    @property
    def lower_bound_method(self) -> str | None:
        return self.limits.get().method

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        return self.limits.get().scenarios

    @abstractmethod
    def thresholds(self, rows: Array) -> Array: ...

    @abstractmethod
    def advance(self, memory: Memory, seen: int, frames: Sequence[Array]) -> tuple[Memory, Array]:
        """The memory and the statistics after more frames, which are (batch, frames, features) for each channel."""

    def verdict(self, memory: Memory, alarms: Array) -> dict[str, Any]:
        """The result fields, from each stream's first alarm, which is -1 if it has none."""
        return {"alarm": np.where(alarms < 0, np.array(None), alarms).tolist()}

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        memory, trace = self.follow((), 0, samples)
        is_above = trace.statistic > trace.threshold
        return self.verdict(memory, np.where(is_above.any(axis=1), is_above.argmax(axis=1), -1))

    def follow(self, memory: Memory, seen: int, samples: Mapping[str, Sample]) -> tuple[Memory, Trace]:
        frames = [samples[channel.name].features() for channel in self.channels]
        if len({each.shape[:2] for each in frames}) > 1:
            counts = (f"`{c.name}` has {each.shape[1]}" for c, each in zip(self.channels, frames, strict=True))
            raise ModelError(f"every observation needs the same number of frames, but {', '.join(counts)}")
        if not (count := frames[0].shape[1]):
            raise ModelError(f"the data for `{self.channels[0].name}` have no frames")
        if seen + count > self.horizon:
            raise ModelError(
                f"there are {seen + count:,} frames, but the chance of a false alarm is bounded over {self.horizon:,}",
                None,
                "design the rule for a longer horizon, or start again with a new stream",
            )
        with np.errstate(all="ignore"):
            memory, statistics = self.advance(memory, seen, frames)
        return memory, Trace(statistics, self.thresholds(np.arange(seen, seen + count)))

    def trace(self, frames: Any = None, /, **data: Any) -> Trace:
        """The statistic and the threshold at each frame. Give the frames, or each observation's by name."""
        samples = {
            channel.name: each if isinstance(each, Sample) else check(channel, np.asarray(each), may_be_batch=True)
            for channel, each in _by_channel(self.channels, frames, data)
        }
        _, trace = self.follow((), 0, samples)
        is_batch = any(sample.is_batch for sample in samples.values())
        return trace if is_batch else trace._replace(statistic=trace.statistic[0])

    def monitor(self) -> Monitor:
        return Monitor(self)


class Monitor:
    """One stream, a frame at a time. `alarm` is the row of the first alarm, and `statistic` the latest frame's."""

    def __init__(self, rule: AlarmRule) -> None:
        self.rule = rule
        self.frames = 0
        self.alarm: int | None = None
        self.accepted: list[str] = []
        self.statistic = self.threshold = float("nan")
        self._memory: Memory = ()

    def update(self, frame: Any = None, /, **data: Any) -> bool:
        """Take one frame, or each observation's by name. Return whether the alarm has been raised so far."""
        samples = {
            channel.name: check(replace(channel, is_stream=False), _one_frame(channel, each))
            for channel, each in _by_channel(self.rule.channels, frame, data)
        }
        self._memory, trace = self.rule.follow(self._memory, self.frames, samples)
        self.statistic, self.threshold = float(trace.statistic[0, 0]), float(trace.threshold[0])
        if self.alarm is None and self.statistic > self.threshold:
            self.alarm = self.frames
            self.accepted = self.rule.verdict(self._memory, np.array([self.alarm])).get("accepted", [[]])[0]
        self.frames += 1
        return self.alarm is not None

    def __repr__(self) -> str:
        state = "no alarm" if self.alarm is None else f"alarm at row {self.alarm}"
        return f"<infsup.Monitor: {self.frames:,} of {self.rule.horizon:,} frames, {state}>"


def _one_frame(channel: Channel, frame: Any) -> Array:
    """A frame may come as a flat row, as it does in a file."""
    values = np.asarray(frame)
    return values.reshape(channel.shape) if values.shape == (np.prod(channel.shape),) else values


def _by_channel(channels: Sequence[Channel], only: Any, data: Mapping[str, Any]) -> list[tuple[Channel, Any]]:
    if only is not None and not data and len(channels) == 1:
        return [(channels[0], only)]
    if only is not None or sorted(data) != sorted(channel.name for channel in channels):
        raise ModelError(f"give the data by name: {', '.join(f'`{channel.name}=...`' for channel in channels)}")
    return [(channel, data[channel.name]) for channel in channels]
