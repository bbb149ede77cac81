"""Detectors and their calculus.

A detector is a function phi of the observations. Its two risks bound E exp(-phi) under the first hypothesis and
E exp(phi) under the second, and so also the errors of the test that accepts the first where phi >= 0.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Channel, Sample, Values, check_all

_SMALLEST = float(np.finfo(float).tiny)


def chance(log_risk: float) -> float:
    """A risk from its logarithm. One too small for a float is rounded up, never down to zero."""
    return max(math.exp(min(log_risk, 0.0)), _SMALLEST)


@dataclass(frozen=True, eq=False)
class Lift:
    """The products `(w - centre)(w - centre)' / 2`, where w joins one draw of each of these observations."""

    names: tuple[str, ...]
    centre: Array

    def offsets(self, samples: Mapping[str, Sample]) -> Array:
        return np.asarray(np.concatenate([samples[name].features() for name in self.names], axis=-1) - self.centre)


@dataclass(frozen=True, eq=False)
class Statistic:
    """What detectors are affine in: each channel's features and then each lift, summed over the draws."""

    channels: tuple[Channel, ...]
    lifts: tuple[Lift, ...] = ()

    @property
    def linear_size(self) -> int:
        return sum(channel.features for channel in self.channels)

    def repeated(self, times: int) -> Statistic:
        return replace(self, channels=tuple(replace(each, repeats=each.repeats * times) for each in self.channels))

    def totals(self, samples: Mapping[str, Sample]) -> Array:
        """One row for each row of the batch."""
        parts = [samples[channel.name].totals() for channel in self.channels]
        for lift in self.lifts:
            offsets = lift.offsets(samples)
            parts.append((offsets.transpose(0, 2, 1) @ offsets).reshape(len(offsets), -1) / 2)
        return parts[0] if len(parts) == 1 else np.hstack(parts)


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


@dataclass(frozen=True, eq=False)
class Detector:
    """`coefficients @ statistic + offset`. Call it with data by observation name, as one would `apply` a result."""

    statistic: Statistic
    coefficients: Array
    offset: float
    log_risks: tuple[float, float]

    @staticmethod
    def affine(weights: Any, offset: float, log_risks: tuple[float, float], name: str = "y") -> Detector:
        """A detector of your own for one real observation. Its `log_risks` are taken on trust."""
        values = np.array(weights, float)
        statistic = Statistic((Channel(name, Values.REAL, values.shape),))
        return Detector(statistic, values.ravel(), float(offset), (float(log_risks[0]), float(log_risks[1])))

    @property
    def weights(self) -> Array:
        """On the observations in order, flattened and summed over their repeats; a category is a row with one 1."""
        return self.coefficients[: self.statistic.linear_size]

    @property
    def quadratic(self) -> Array | None:
        """The H of the terms `(w - centre)'H (w - centre) / 2`, one for each draw."""
        blocks, start = [], self.statistic.linear_size
        for side in (lift.centre.size for lift in self.statistic.lifts):
            blocks.append(self.coefficients[start : start + side * side].reshape(side, side))
            start += side * side
        return scipy.linalg.block_diag(*blocks) if blocks else None

    @property
    def centre(self) -> Array | None:
        return np.concatenate([lift.centre for lift in self.statistic.lifts]) if self.statistic.lifts else None

    @property
    def log_risk(self) -> float:
        return max(self.log_risks)

    @property
    def risk(self) -> float:
        return chance(self.log_risk)

    def __call__(self, /, **data: Any) -> Array | float:
        samples = check_all(self.statistic.channels, None, data)
        values: Array = self.statistic.totals(samples) @ self.coefficients + self.offset
        return values if any(sample.is_batch for sample in samples.values()) else float(values[0])

    def shifted(self, amount: float) -> Detector:
        """`phi - amount`, which favours the second hypothesis."""
        first, second = self.log_risks
        return replace(self, offset=self.offset - amount, log_risks=(first + amount, second - amount))

    def balanced(self) -> Detector:
        """The shift with equal risks."""
        return self.shifted((self.log_risks[1] - self.log_risks[0]) / 2)

    def __neg__(self) -> Detector:
        """The same detector with the hypotheses swapped."""
        return Detector(self.statistic, -self.coefficients, -self.offset, self.log_risks[::-1])

    def repeated(self, times: int) -> Detector:
        """The sum over `times` independent copies of the observations."""
        if times < 1 or times % 1:
            raise ModelError(f"a detector is repeated a whole number of times, 1 or more, not {times}")
        log_risks = (self.log_risks[0] * times, self.log_risks[1] * times)
        return Detector(self.statistic.repeated(int(times)), self.coefficients, self.offset * times, log_risks)

    def __add__(self, other: Detector) -> Detector:
        """The sum of detectors for the same two hypotheses, on observations independent of each other."""
        if not isinstance(other, Detector):
            return NotImplemented
        mine, theirs = self.statistic, other.statistic
        if shared := sorted({each.name for each in mine.channels} & {each.name for each in theirs.channels}):
            remedy = "risks multiply only over independent observations; for more draws of one, use `repeated`"
            raise ModelError(f"both detectors read {_listed(shared)}", None, remedy)
        squares = (each.coefficients[each.statistic.linear_size :] for each in (self, other))
        return Detector(
            Statistic(mine.channels + theirs.channels, mine.lifts + theirs.lifts),
            np.concatenate([self.weights, other.weights, *squares]),
            self.offset + other.offset,
            (self.log_risks[0] + other.log_risks[0], self.log_risks[1] + other.log_risks[1]),
        )

    def __repr__(self) -> str:
        names = _listed([channel.name for channel in self.statistic.channels])
        return f"<infsup.Detector on {names}, log risks {self.log_risks[0]:.6g} and {self.log_risks[1]:.6g}>"
