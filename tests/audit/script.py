"""A model being written: its text, its params, and the units that it is written in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import infsup


@dataclass(frozen=True)
class Units:
    """All but `condition` only change how a model is written. `spread` is the largest factor for a single entry."""

    signal: float = 1.0
    signal_spread: float = 1.0
    observation: float = 1.0
    observation_spread: float = 1.0
    target: float = 1.0
    shift: float = 0.0
    condition: float = 1.0

    def __str__(self):
        return ", ".join(f"{name} {value:.0e}" for name, value in vars(self).items() if value not in (0, 1))

    @property
    def tolerance(self):
        """The share by which rounding in the audit's own sums may pass a risk."""
        return 1e-7 + 1e-12 * self.shift + 1e-15 * self.condition


class Script:
    def __init__(self, seed, units=None):
        self.units = units or Units()
        self.rng = np.random.default_rng(seed)
        self._unit_rng = np.random.default_rng([seed, 1])  # apart, so that units leave the model as it is
        self.lines, self.params, self.kinds = [], {}, set()

    def __call__(self, value):
        """The name of a new param with this value."""
        name = f"c{len(self.params)}"
        self.params[name] = value
        return name

    def add(self, *lines):
        self.lines.extend(lines)

    @property
    def text(self):
        return "\n".join([*(f"param {name}" for name in self.params), *self.lines]) + "\n"

    def compile(self):
        return infsup.compile(self.text, **self.params)

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def whole(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def between(self, least, most, size=None):
        """Uniform in the logarithm."""
        return np.exp(self.rng.uniform(np.log(least), np.log(most), size))

    def rotation(self, size):
        return np.linalg.qr(self.rng.normal(size=(size, size)))[0]

    def matrix(self, rows, columns, power=0.0):
        """Of full rank, with a condition number near the units' own to this power."""
        rank = min(rows, columns)
        values = self.between(0.4, 2, rank) * np.geomspace(1, self.units.condition**-power, rank)
        return self.rotation(rows)[:, :rank] * values @ self.rotation(columns)[:rank]

    def scales(self, common, spread, size):
        return common * spread ** self._unit_rng.uniform(-1, 1, size)

    def shifts(self, size):
        return self.units.shift * self._unit_rng.uniform(-1, 1, size)


class Finding(NamedTuple):
    kind: str
    detail: str


@dataclass
class Case:
    """`attack(result, rng)` yields findings. `figures(result)` are numbers that neither units nor backends change."""

    script: Script
    attack: Callable
    figures: Callable
    excuses: tuple[str, ...] = ()  # words of the refusals that may be right for this model
    is_comparable: bool = True  # whether the figures survive these units
    agreement: float = 2e-3  # how far apart two forms or backends may put the figures
