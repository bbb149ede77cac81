"""What sequential tests and alarms have in common when they run online."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from infsup.runtime.data import Channel, Sample, by_channel, check


class Monitor(ABC):
    """One stream, a step at a time. Once it has decided, it ignores further steps and stays as it is."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = tuple(replace(channel, is_stream=False) for channel in channels)
        self.steps = 0
        self.accepted: list[str] = []
        self.has_decided = False

    def update(self, step: Any = None, /, **data: Any) -> bool:
        """Take one step, or each observation's by name, and say whether there is a decision."""
        if not self.has_decided:
            given = by_channel(self._channels, step, data)
            self.has_decided = self._take({channel.name: _checked(channel, values) for channel, values in given})
            self.steps += 1
        return self.has_decided

    @abstractmethod
    def _take(self, samples: Mapping[str, Sample]) -> bool:
        """Set `accepted` with the decision. `steps` does not yet count this one."""


def _checked(channel: Channel, values: Any) -> Sample:
    """A single draw may come as a flat row, as it does in a file."""
    is_row = channel.repeats == 1 and np.shape(values) == (np.prod(channel.shape),)
    return check(channel, np.reshape(values, channel.shape) if is_row else values)
