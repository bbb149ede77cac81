"""How observations are drawn, given the signals."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from infsup.model.affine import Affine
from infsup.model.errors import Span
from infsup.model.formulas import Formula
from infsup.model.operators import Array


class Spread(StrEnum):
    VARIANCES = "var"  # one for each real coordinate
    COVARIANCE = "cov"
    PRECISION = "precision"


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise in the mean's real coordinates, so a complex entry has half its variance in each part.

    A known `value` is an array: nonnegative variances wherever the noise is uncorrelated, and otherwise
    a symmetric positive semidefinite covariance. One that depends on the signals is an `Affine`.
    """

    spread: Spread
    value: Array | Affine


@dataclass(frozen=True, eq=False)
class Gaussian:
    """`noise` is `None` where a fit is to estimate it. A sub-Gaussian scheme has tails no heavier than this one's."""

    mean: Affine
    noise: Noise | None
    is_subgaussian: bool = False


@dataclass(frozen=True, eq=False)
class Poisson:
    """`parameter` is the rates, or with `is_natural` their logarithms."""

    parameter: Affine
    is_natural: bool = False


@dataclass(frozen=True, eq=False)
class Discrete:
    """`parameter` is the probabilities, or with `is_natural` the logits. The last axis is the categories."""

    parameter: Affine
    is_natural: bool = False


@dataclass(frozen=True, eq=False)
class Bernoulli:
    """`parameter` is the chances of success, or with `is_natural` their logits."""

    parameter: Affine
    is_natural: bool = False


@dataclass(frozen=True, eq=False)
class Bounded:
    """Any distribution with this mean whose draws satisfy `support`, a formula in the observation's `draw`."""

    mean: Affine
    support: Formula


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """Zero mean and covariance `variance exp(-d^2 / 2 length^2) + noise^2 I`. `inputs` has one row a point."""

    inputs: Array
    length: Affine
    variance: Affine
    noise: Affine


Scheme: TypeAlias = Gaussian | Poisson | Discrete | Bernoulli | Bounded | GaussianProcess


@dataclass(frozen=True, eq=False)
class Counts:
    """Data given as tallies over the repeats: one for each category, or the successes."""

    tallies: Array


@dataclass(frozen=True, eq=False)
class Observation:
    """`draw` is one draw, over a variable of its own. `repeats` is `None` without `repeat`, and may be one count a row.

    In a fit's `minimize` and `penalty`, the observation's name is `recorded`: all its data, with one row a repeat.
    """

    name: str
    scheme: Scheme
    draw: Affine
    recorded: Affine
    repeats: int | Array | None = None
    data: Array | Counts | None = None
    span: Span | None = None
    data_span: Span | None = None
