"""A rule that compares each frame with the average of n earlier ones, through the energy

    q = n / (n + 1) * |transform (frame - average)|^2.

While nothing changes, q is distributed as the energy of one frame's noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainccinv, betaincinv

from infsup.model.operators import Array, Operator
from infsup.runtime.detection.alarms import AlarmRule, Memory
from infsup.runtime.wording import percent, rounded_up


def f_quantile(entries: int, earlier: Array | int, chance: float) -> Array:
    """The ratio that one chi-square variable exceeds, with this chance, over the average of `earlier` others."""
    own, others = entries / 2, entries * np.asarray(earlier) / 2
    return np.asarray(earlier * betainccinv(own, others, chance) / betaincinv(others, own, chance))


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangeRule(AlarmRule):
    """With `is_running` the average is of all earlier frames, and otherwise of the baseline.

    Without a `threshold`, the statistic is q over the average of the earlier q, whatever the noise's size.
    """

    magnitude: float
    baseline: int
    transform: Operator
    threshold: float | None
    is_running: bool = True

    def reported(self) -> tuple[str, ...]:
        return ("magnitude", "lower_bound", "lower_bound_method", "horizon", "false_alarm", "miss")

    def guarantee(self) -> str:
        quiet = f"If none of {self.horizon:,} frames changes, the chance of an alarm is at most"
        if math.isinf(self.magnitude):
            return f"{quiet} {percent(self.false_alarm)}."
        return (
            f"{quiet} {percent(self.false_alarm)}. A change of Euclidean size {rounded_up(self.magnitude)} or more"
            f" raises the alarm by its own frame with probability at least {percent(1 - self.miss)}."
        )

    def thresholds(self, rows: Array) -> Array:
        if self.threshold is not None:
            return np.where(rows < self.baseline, np.nan, self.threshold)
        share = self.false_alarm / (self.horizon - self.baseline)
        return np.where(
            rows < self.baseline, np.nan, f_quantile(self.transform.shape[0], np.maximum(rows - 1, 1), share)
        )

    def advance(self, memory: Memory, seen: int, frames: Sequence[Array]) -> tuple[Memory, Array]:
        (values,) = frames
        batch, count, _ = values.shape
        average, total = memory or (values[:, 0], np.zeros(batch))
        rows = np.arange(seen, seen + count + 1)
        averaged = rows if self.is_running else np.minimum(rows, self.baseline)
        # Working from the last average keeps a large common level out of the sums.
        offsets = values - average[:, None]
        drifts = np.cumsum(offsets if self.is_running else offsets * np.diff(averaged)[:, None], axis=1)
        drifts /= averaged[1:, None]
        offsets[:, 1:] -= drifts[:, :-1]
        shown = self.transform.apply(offsets.reshape(batch * count, -1).T)
        energies = np.einsum("ij,ij->j", shown, shown).reshape(batch, count) * (averaged / (averaged + 1))[:-1]
        totals = np.cumsum(np.column_stack([total, energies]), axis=1)
        statistics = energies if self.threshold is not None else energies / totals[:, :-1] * (rows[:-1] - 1)
        memory = (average + drifts[:, -1], totals[:, -1])
        return memory, np.where(rows[:-1] < self.baseline, np.nan, statistics)
