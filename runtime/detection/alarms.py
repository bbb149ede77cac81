"""What every rule on a stream has in common: it raises the alarm at the first statistic above its threshold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Sample, check_all
from infsup.runtime.monitor import Monitor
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
    def _limits(self) -> AlarmLimits:
        return self.limits.get() or AlarmLimits()

    @property
    def lower_bound(self) -> Any:
        return self._limits.value

    @property
    def lower_bound_method(self) -> str | None:
        return self._limits.method

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        return self._limits.scenarios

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
        samples = check_all(self.channels, frames, data)
        _, trace = self.follow((), 0, samples)
        is_batch = any(sample.is_batch for sample in samples.values())
        return trace if is_batch else trace._replace(statistic=trace.statistic[0])

    def monitor(self) -> AlarmMonitor:
        """A fresh stream, to feed one frame at a time."""
        return AlarmMonitor(self)


class AlarmMonitor(Monitor):
    """`alarm` is the row of the alarm, and `statistic` and `threshold` are the latest frame's."""

    def __init__(self, rule: AlarmRule) -> None:
        super().__init__(rule.channels)
        self._rule = rule
        self._memory: Memory = ()
        self.alarm: int | None = None
        self.statistic = self.threshold = float("nan")

    def _take(self, samples: Mapping[str, Sample]) -> bool:
        self._memory, trace = self._rule.follow(self._memory, self.steps, samples)
        self.statistic, self.threshold = float(trace.statistic[0, 0]), float(trace.threshold[0])
        if self.statistic > self.threshold:
            self.alarm = self.steps
            self.accepted = self._rule.verdict(self._memory, np.array([self.alarm])).get("accepted", [[]])[0]
        return self.alarm is not None

    def __repr__(self) -> str:
        state = "no alarm" if self.alarm is None else f"alarm at row {self.alarm}"
        return f"<monitor after {self.steps:,} of {self._rule.horizon:,} frames: {state}>"
