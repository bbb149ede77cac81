"""A rule that tests, at each of some rows, the frames so far against every shape of fault."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from infsup.model.operators import Array
from infsup.runtime.detection.alarms import AlarmRule, Memory
from infsup.runtime.wording import percent


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The tests at one row, on each channel's frames up to it, laid end to end.

    `weights` is (fault pieces, nominal pieces, features). A fault piece must beat every nominal piece.
    `shapes` gives each fault piece's place in the family.
    """

    row: int
    weights: Array
    offsets: Array
    shapes: Array

    def evidence(self, frames: Sequence[Array]) -> Array:
        """One row for each stream, and one column for each fault piece."""
        seen = np.hstack([each[:, : self.row + 1].reshape(len(each), -1) for each in frames])
        values = seen @ self.weights.reshape(-1, seen.shape[1]).T
        return np.asarray((values.reshape(len(seen), *self.offsets.shape) + self.offsets).min(axis=2))


@dataclass(frozen=True, eq=False, kw_only=True)
class FaultRule(AlarmRule):
    """`magnitude` has, for each shape, one entry for each row of `at`. It is infinite where nothing is caught."""

    at: tuple[int, ...]
    magnitude: Mapping[str, list[float]]
    checkpoints: tuple[Checkpoint, ...]
    threshold: float
    leak: float = 0.0

    def reported(self) -> tuple[str, ...]:
        return ("at", "magnitude", "lower_bound", "lower_bound_method", "false_alarm", "miss", "leak")

    def guarantee(self) -> str:
        unlisted = any(math.inf in row for row in self.magnitude.values())
        return (
            f"Without a fault, the chance of any alarm is at most {percent(self.false_alarm)}. A fault larger than"
            f" the magnitude listed for its shape and a row of `at` raises the alarm by that row with probability"
            f" at least {percent(1 - self.miss)}." + " Where `inf` is listed, no size is sure to be caught." * unlisted
        )

    @cached_property
    def _by_row(self) -> dict[int, Checkpoint]:
        return {checkpoint.row: checkpoint for checkpoint in self.checkpoints}

    def thresholds(self, rows: Array) -> Array:
        return np.array([self.threshold if row in self._by_row else np.nan for row in rows.tolist()])

    def advance(self, memory: Memory, seen: int, frames: Sequence[Array]) -> tuple[Memory, Array]:
        past = memory or [each[:, :0] for each in frames]
        memory = tuple(np.concatenate(pair, axis=1) for pair in zip(past, frames, strict=True))
        batch, count, _ = frames[0].shape
        statistics = np.full((batch, count), np.nan)
        for step in range(count):
            if checkpoint := self._by_row.get(seen + step):
                statistics[:, step] = checkpoint.evidence(memory).max(axis=1)
        return memory, statistics

    def verdict(self, memory: Memory, alarms: Array) -> dict[str, Any]:
        """`accepted` names the shapes whose tests fired at the alarm, the strongest first."""
        names = np.array(list(self.magnitude), object)
        accepted: list[list[str]] = [[] for _ in alarms]
        for row in np.unique(alarms[alarms >= 0]).tolist():
            checkpoint, streams = self._by_row[row], np.flatnonzero(alarms == row)
            evidence = checkpoint.evidence([each[streams] for each in memory])
            ranked = names[checkpoint.shapes[np.argsort(-evidence, axis=1, kind="stable")]].tolist()
            counts = np.maximum((evidence > self.threshold).sum(axis=1), 1)
            for stream, order, count in zip(streams.tolist(), ranked, counts.tolist(), strict=True):
                accepted[stream] = list(dict.fromkeys(order[:count]))
        return {**super().verdict(memory, alarms), "accepted": accepted}
