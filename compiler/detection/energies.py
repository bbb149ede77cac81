"""Thresholds on the energy q = |m + noise|^2, and the least |m| that passes them except with the chance `miss`.

Each threshold is passed with at most the chance `share` when m is zero.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, chndtr, ncfdtr, ndtri

from infsup.model.operators import Array
from infsup.runtime.detection.changes import f_quantile

_LARGEST_NONCENTRALITY = 1e8  # past it the series are slow, and a normal bound loses about 1e-4
_TOLERANCE = 1e-10
_TAIL = 1e-6  # of the false alarms, given away so that a lower bound need not follow a density far out
_GOLDEN = (5**0.5 - 1) / 2


class Cut(NamedTuple):
    """`variance` is the noise level at which a change is hardest to catch, where that is known."""

    threshold: float | None
    size: float
    variance: float | None = None


def chi_square(entries: int, low: float, high: float, share: float, miss: float) -> Cut:
    """For white Gaussian noise of a variance from `low` to `high`.

    The chance of a miss is a Gaussian measure of a ball, so the size is concave in the noise's deviation.
    """
    limit = float(chdtri(entries, share))

    def size(deviation: float) -> float:
        return deviation * _shift(entries, limit / deviation**2, miss)[1]

    least = math.sqrt(max(low / high, min(limit / _LARGEST_NONCENTRALITY, 1.0)))
    deviation, worst = _peak(size, least, 1.0)
    if least**2 > low / high * (1 + _TOLERANCE):
        worst = max(worst, math.sqrt(limit) + least * max(-float(ndtri(miss)), 0.0))
    return Cut(limit * high, worst * math.sqrt(high), deviation**2 * high)


def f_ratio(entries: int, earlier: int, high: float, share: float, miss: float) -> Cut:
    """For white Gaussian noise whose variance is learnt from `earlier` energies. It needs no threshold on q."""
    limit = float(f_quantile(entries, earlier, share))
    # Half of the misses go to a large denominator, and half to noise against the change.
    enough = math.sqrt(limit * chdtri(entries * earlier, miss / 2) / earlier) - float(ndtri(miss / 2))
    if enough**2 < _LARGEST_NONCENTRALITY:
        enough = _crossing(lambda shift: ncfdtr(entries, entries * earlier, shift**2, limit) <= miss, enough)[1]
    return Cut(None, enough * math.sqrt(high), high)


def lifted(entries: int, low: float, high: float, share: float, miss: float) -> Cut:
    """The detector -a q / 2 of the quadratic lifting, for white Gaussian noise of a variance from `low` to `high`."""
    delta = 1 - math.sqrt(low / high)

    def bounds(a: float) -> tuple[float, float]:
        doubt = entries * delta * (2 + delta) * a * a / (2 * (1 - a))
        quiet = doubt - entries * math.log1p(-a) / 2 - math.log(share)
        changed = doubt - entries * (math.log1p(a) - a * (1 - low / high)) / 2 - math.log(miss)
        return 2 * quiet / a, 2 * (1 + a) * (quiet + changed) / a

    a = _least(lambda odds: bounds(odds / (1 + odds))[1])[0]
    threshold, squared = bounds(a / (1 + a))
    return Cut(threshold * high, math.sqrt(squared * high), low)


def moments(lows: Array, highs: Array, is_gaussian: bool, share: float, miss: float) -> Cut:
    """For any noise whose variances along fixed axes lie between these, with `lows` zero if it is sub-Gaussian.

    E exp(a q / 2) <= prod (1 - a highs)^(-1/2) without a change, and with one, for the largest variance s,
    E exp(-a q / 2) <= prod (1 + a lows)^(-1/2) exp(-a |m|^2 / (2 + 2 a s)).
    """
    top = float(highs.max())
    (low, low_counts), (high, high_counts) = (np.unique(each / top, return_counts=True) for each in (lows, highs))

    def passed(odds: float) -> float:
        a = odds / (1 + odds)
        return float(-2 * math.log(share) - high_counts @ np.log1p(-a * high)) / a

    def squared(a: float) -> float:
        return (1 + a) * float(limit - (2 * math.log(miss) + low_counts @ np.log1p(a * low)) / a)

    limit = _least(passed)[1]
    if is_gaussian:
        limit = min(limit, float(chdtri(np.count_nonzero(highs), share)))
    size = math.sqrt(max(_least(squared)[1], 0.0))
    if is_gaussian:
        size = min(size, math.sqrt(limit) + max(-float(ndtri(miss)), 0.0))
    return Cut(limit * top, size * math.sqrt(top))


def undetectable(entries: int, ratio: float, false_alarm: float, miss: float) -> float:
    """A size that no test catches, when noise of variance 1 may come without a change and of `ratio` with one.

    The change is uniform on a sphere, so the best test looks at q alone. Its likelihood ratio is log-concave in q.
    If that is higher in a far tail than just above the threshold, the threshold test is the best, up to that tail.
    """
    limit = float(chdtri(entries, min(false_alarm * (1 + _TAIL), 1.0)))
    far = float(chdtri(entries, false_alarm * _TAIL))
    if far > _LARGEST_NONCENTRALITY * ratio:
        return 0.0
    shift = _shift(entries, limit / ratio, miss)[0]
    below, within = chndtr(np.array([limit, far]) / ratio, entries, shift**2)
    is_rising = (1 - within - 1e-12) * false_alarm > (within - below) * chdtrc(entries, far)
    return shift * math.sqrt(ratio) if ratio == 1 or is_rising else 0.0


def _shift(entries: int, limit: float, miss: float) -> tuple[float, float]:
    """A tight bracket on the |m| at which q stays below the limit with the chance `miss`, under unit noise."""
    enough = math.sqrt(limit) + max(-float(ndtri(miss)), 0.0)
    return _crossing(lambda shift: chndtr(limit, entries, shift**2) <= miss, enough)


def _crossing(holds: Callable[[float], bool], high: float) -> tuple[float, float]:
    """A bracket on where a condition starts to hold. It must hold at `high`."""
    low, tolerance = 0.0, _TOLERANCE * high
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low, high


def _peak(function: Callable[[float], float], low: float, high: float) -> tuple[float, float]:
    """Where a concave function is largest, and its value rounded up."""
    if low == high:
        return low, function(low)
    step = 1e-4 * (high - low)
    for end, inward in ((low, step), (high, -step)):
        if (value := function(end)) > function(end + inward) * (1 + 10 * _TOLERANCE):
            # Between the two, it lies below the line through two further points.
            return end, max(value, 2 * function(end + inward) - function(end + 2 * inward))
    place, value = _golden(lambda x: -function(x), low, high, 30)
    return place, max(-value, function(low), function(high)) * (1 + 100 * _TOLERANCE)


def _least(function: Callable[[float], float]) -> tuple[float, float]:
    """Where a function of a positive number, which falls and then rises, is least, and its value."""
    place, value = _golden(lambda log: function(math.exp(log)), -20.0, 12.0, 45)
    return math.exp(place), value


def _golden(function: Callable[[float], float], near: float, far: float, steps: int) -> tuple[float, float]:
    """Golden-section search for a minimum. The best point so far is always the one closer to `near`."""
    best = far + _GOLDEN * (near - far)
    value = function(best)
    for _ in range(steps):
        other = near + _GOLDEN * (far - near)
        if (found := function(other)) < value:
            near, best, value = best, other, found
        else:
            near, far = other, near
    return best, value
