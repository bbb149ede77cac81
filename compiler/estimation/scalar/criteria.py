"""What an estimate with worst bias beta and standard deviation s is worth. Each criterion is convex and homogeneous."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from infsup.backends.modulus.program import Loss
from infsup.model.operators import Array

_TANGENTS = 120
_SETTLED = 0.02  # a Newton step this short in beta / s leaves an error near its square


class Criterion(ABC):
    @abstractmethod
    def value(self, bias: float, deviation: float) -> float: ...

    @abstractmethod
    def slopes(self, bias: float, deviation: float) -> tuple[float, float]: ...

    @abstractmethod
    def outline(self) -> Loss:
        """The criterion in conic form, or a close model of it."""

    def refined(self, bias: float, deviation: float, before: tuple[float, float] | None) -> Loss | None:
        """A better model near this point, if one is worth a solve. The last model was made at `before`."""
        return None

    @abstractmethod
    def floor(self, gap: float, distance: float) -> float:
        """The least value of any linear estimate, given signals whose targets and whitened means are this far apart.

        Such an estimate has 2 beta + distance s >= gap.
        """


class RootMeanSquare(Criterion):
    def value(self, bias: float, deviation: float) -> float:
        return math.hypot(bias, deviation)

    def slopes(self, bias: float, deviation: float) -> tuple[float, float]:
        length = math.hypot(bias, deviation) or 1.0
        return bias / length, deviation / length

    def outline(self) -> Loss:
        return Loss(np.eye(2), is_round=True)

    def floor(self, gap: float, distance: float) -> float:
        return gap / math.hypot(2, distance)


@dataclass(frozen=True)
class Deviations(Criterion):
    """The bias plus `count` standard deviations."""

    count: float

    def value(self, bias: float, deviation: float) -> float:
        return bias + self.count * deviation

    def slopes(self, bias: float, deviation: float) -> tuple[float, float]:
        return 1.0, self.count

    def outline(self) -> Loss:
        return Loss(np.array([[1.0, self.count]]), is_round=False)

    def floor(self, gap: float, distance: float) -> float:
        return gap / max(2, distance / self.count)


@dataclass(frozen=True)
class HalfLength(Criterion):
    """s c(beta / s), where a normal variable of mean t and unit variance leaves [-c(t), c(t)] with chance `miss`.

    Differentiating that definition gives c' = tanh(c t).
    """

    miss: float

    def value(self, bias: float, deviation: float) -> float:
        return bias + deviation * self._margin(_ratio(bias, deviation)) * (1 + 1e-12)

    def slopes(self, bias: float, deviation: float) -> tuple[float, float]:
        t = _ratio(bias, deviation)
        margin = self._margin(t)
        slope = math.tanh((t + margin) * t)
        return slope, max(margin + t * (1 - slope), 0.0)

    def outline(self) -> Loss:
        t, c = self._curve(np.linspace(0, 1, _TANGENTS) ** 1.5)
        slope = np.tanh(c * t)
        tangents = np.vstack([np.column_stack([slope, c - t * slope]), [1.0, -ndtri(self.miss)]])
        return Loss(np.maximum(tangents, 0.0), is_round=False)

    def refined(self, bias: float, deviation: float, before: tuple[float, float] | None) -> Loss | None:
        t = _ratio(bias, deviation)
        c, (slope, rest) = t + self._margin(t), self.slopes(bias, deviation)
        bend = (1 - slope**2) * (c + t * slope)
        if t < 1e-7 or bend < 1e-7 or (before and abs(t - _ratio(*before)) < _SETTLED):
            return None
        # The square of this has the value, gradient and Hessian of the squared half-length.
        return Loss(np.array([[slope, rest], math.sqrt(c * bend) * np.array([1, -t])]), is_round=True)

    def floor(self, gap: float, distance: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(4):
            places = np.linspace(low, high, 50)
            t, c = self._curve(places)
            values = c / np.maximum(t + distance / 2, 1e-300)
            best = int(values.argmin())
            low, high = places[max(best - 1, 0)], places[min(best + 1, 49)]
        return gap / 2 * min(float(values[best]), 1.0)

    def _margin(self, t: float) -> float:
        """c(t) - t, by Newton's method on the share of the miss that the near tail takes."""
        margin = -float(ndtri(self.miss / 2))
        for _ in range(50):
            near = -float(ndtri(self.miss - ndtr(-margin - 2 * t)))
            step = (near - margin) / (1 + math.exp((near**2 - (margin + 2 * t) ** 2) / 2))
            margin += step
            if abs(step) < 1e-14:
                break
        return margin

    def _curve(self, places: Array) -> tuple[Array, Array]:
        """Points (t, c) as `places` goes from 0 to 1, after which the curve is straight. Both tails are explicit."""
        least = -ndtri(self.miss / 2)
        far = least + places * (math.sqrt(least**2 + 30) - least)
        near = -ndtri(self.miss - ndtr(-far))
        return np.maximum(far - near, 0.0) / 2, (far + near) / 2


def criterion_for(confidence: float | None, is_gaussian: bool) -> Criterion:
    if confidence is None:
        return RootMeanSquare()
    return HalfLength(1 - confidence) if is_gaussian else Deviations(deviations_for(1 - confidence, False))


def deviations_for(miss: float, is_gaussian: bool) -> float:
    """How many standard deviations noise exceeds, on either side, with chance at most `miss`."""
    return -float(ndtri(miss / 2)) if is_gaussian else math.sqrt(2 * math.log(2 / miss))


def _ratio(bias: float, deviation: float) -> float:
    return bias / deviation if bias < 100 * deviation else 100.0
