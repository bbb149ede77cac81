"""Simulated figures with their standard errors."""

from typing import NamedTuple

import numpy as np

from infsup.model.operators import Array


class Figure(NamedTuple):
    value: float
    stderr: float


def rate(events: Array) -> Figure:
    """With no event seen, or nothing else, the error is that of a single one."""
    share, trials = float(np.mean(events)), events.size
    return Figure(share, float(np.sqrt(max(share * (1 - share), 1 / trials) / trials)))


def root_mean_square(losses: Array) -> Figure:
    value = float(np.sqrt(np.mean(losses**2)))
    return Figure(value, float(np.std(losses**2) / np.sqrt(losses.size) / (2 * value)) if value else 0.0)


def quantile(losses: Array, level: float) -> Figure:
    """The error is half the distance between the quantiles one binomial deviation to each side."""
    step = np.sqrt(level * (1 - level) / losses.size)
    low, value, high = np.quantile(losses, np.clip([level - step, level, level + step], 0, 1), method="inverted_cdf")
    return Figure(float(value), float(high - low) / 2)
