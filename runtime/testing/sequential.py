"""A test that stops as soon as the evidence allows.

Under piece i, exp(-(phi_ij summed over t steps) - t L_ij) is a supermartingale, so it ever passes 1 / p with
probability at most p. Piece i, with n_i rivals, is dropped once one of these passes n_i / risk. The test stops when
the pieces left are all close. A pair's two logarithms sum to -2 t L_ij, so one of the two is dropped in the end.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Sample
from infsup.runtime.monitor import Monitor
from infsup.runtime.testing.assembly import CHUNK, Detectors
from infsup.runtime.testing.rules import Rule
from infsup.runtime.testing.shifts import MOST_REPEATS

_NEVER = np.iinfo(np.int64).max


def thresholds(detectors: Detectors, risk: float) -> Array:
    """For both sides of each pair, the log-evidence that drops it."""
    return np.asarray(np.log(np.bincount(detectors.pairs.ravel()))[detectors.pairs] - math.log(risk))


def horizon(detectors: Detectors, risk: float) -> int | None:
    """The step by which the test has stopped, whatever the data; `None` if there is none."""
    needed = thresholds(detectors, risk).sum(axis=1) * (1 + 1e-9)
    if not (needed < -2 * detectors.log_risks * MOST_REPEATS).all():
        return None
    return math.ceil(float((needed / (-2 * detectors.log_risks)).max()))


@dataclass(frozen=True, eq=False, kw_only=True)
class SequentialRule(Rule):
    """The `detectors` read one step. `repeats` is the most steps that the test can take."""

    def guarantee(self) -> str:
        stop = f"stops within {self.repeats:,} steps" if self.repeats else "may never stop"
        return f"For every signal that a hypothesis allows, the test {stop}. When it stops it {self._promise()}."

    def monitor(self) -> SequentialMonitor:
        """A fresh run, to feed one step at a time."""
        return SequentialMonitor(self)

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        steps = {name: self._in_steps(sample) for name, sample in samples.items()}
        if len(lengths := {draws.shape[1] for draws in steps.values()}) > 1:
            found = ", ".join(f"`{name}` has {draws.shape[1]}" for name, draws in steps.items())
            raise ModelError(f"a sequential test needs the same number of steps of every observation, but {found}")
        batch, length = len(next(iter(steps.values()))), lengths.pop()
        width = max(self.detectors.coefficients.shape)
        rows, outcomes = max(CHUNK // (64 * width), 1), []
        for first in range(0, batch or 1, rows):
            run, start = _Run(self, min(rows, batch - first)), 0
            while start < length and (going := np.flatnonzero(run.stopped_at == _NEVER)).size:
                stop = min(start + max(min(CHUNK // (going.size * width), start + 64), 1), length)
                chunk = {name: draws[first + going, start:stop] for name, draws in steps.items()}
                run.advance(going, self._totals(chunk).reshape(going.size, stop - start, -1))
                start = stop
            outcomes.append(run.outcome())
        return {name: [row for outcome in outcomes for row in outcome[name]] for name in outcomes[0]}

    @cached_property
    def _thresholds(self) -> Array:
        return thresholds(self.detectors, self.risk)

    def _in_steps(self, sample: Sample) -> Array:
        """(batch, steps, draws in a step, *shape). Draws that do not fill a step wait for the next."""
        if sample.draws is None:
            raise ModelError(
                f"a sequential test needs the draws of `{sample.channel.name}` in order, not `counts(...)`"
            )
        size = int(sample.channel.repeats)
        steps = sample.draws.shape[1] // size
        return sample.draws[:, : steps * size].reshape(len(sample), steps, size, *sample.channel.shape)

    def _totals(self, steps: Mapping[str, Array]) -> Array:
        statistic = self.detectors.statistic
        flat = {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in steps.items()}
        return statistic.totals({each.name: Sample(each, True, draws=flat[each.name]) for each in statistic.channels})


class _Run:
    """The state of a batch of runs, whose size does not depend on how many steps they have taken."""

    def __init__(self, rule: SequentialRule, batch: int) -> None:
        self.rule, self.steps = rule, 0
        self.sums = np.zeros((batch, len(rule.detectors)))
        self.dropped_at = np.full((batch, rule.detectors.owners.size), _NEVER)
        self.stopped_at = np.full(batch, _NEVER)

    def advance(self, going: Array, totals: Array) -> None:
        """Take more steps in these runs: `totals` is (runs, steps, statistic)."""
        detectors, limits = self.rule.detectors, self.rule._thresholds
        runs, length = totals.shape[:2]
        sums = self.sums[going, None] + np.cumsum(totals @ detectors.coefficients.T + detectors.offsets, axis=1)
        earned = -(self.steps + 1 + np.arange(length))[:, None] * detectors.log_risks
        losses = (earned - sums >= limits[:, 0], earned + sums >= limits[:, 1])
        is_beaten = detectors.beaten(*(each.reshape(runs * length, -1).T for each in losses)).reshape(-1, runs, length)
        now = np.where(is_beaten.any(axis=2), self.steps + 1 + is_beaten.argmax(axis=2), _NEVER).T
        self.dropped_at[going] = dropped_at = np.minimum(self.dropped_at[going], now)
        self.stopped_at[going] = dropped_at[:, detectors.pairs].min(axis=2).max(axis=1)
        self.sums[going], self.steps = sums[:, -1], self.steps + length

    def outcome(self) -> dict[str, list[Any]]:
        detectors, has_stopped = self.rule.detectors, self.stopped_at < _NEVER
        left = detectors.hypotheses((self.dropped_at > self.stopped_at[:, None]) | (self.dropped_at == _NEVER))
        return {
            "accepted": detectors.named(left & has_stopped[:, None]),
            "stopped_at": [step if step < _NEVER else None for step in self.stopped_at.tolist()],
            "remaining": detectors.named(left),
        }


class SequentialMonitor(Monitor):
    """A sequential test in progress. It keeps running sums, and no observations."""

    def __init__(self, rule: SequentialRule) -> None:
        super().__init__(rule.channels)
        self._run = _Run(rule, 1)
        self.stopped_at: int | None = None

    def _take(self, samples: Mapping[str, Sample]) -> bool:
        self._run.advance(np.zeros(1, int), self._run.rule.detectors.statistic.totals(samples)[:, None])
        if self._run.stopped_at[0] < _NEVER:
            self.stopped_at, self.accepted = self._run.steps, self.remaining
        return self.stopped_at is not None

    @property
    def remaining(self) -> list[str]:
        """The hypotheses not yet ruled out. With the test's risk, the true one is among them at every step."""
        return list(self._run.outcome()["remaining"][0])

    def __repr__(self) -> str:
        state = "stopped" if self.has_decided else "running"
        return f"<monitor after {self.steps:,} steps: {state}, with {', '.join(self.remaining) or 'none'} left>"
