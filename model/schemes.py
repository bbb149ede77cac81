"""How observations are drawn, given the signals."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.model.affine import Affine, Variable
from infsup.model.errors import Span
from infsup.model.formulas import AllOf, Constraint, Equality, Formula, Inequality, Semidefinite
from infsup.model.operators import Array, Explicit, Operator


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
    sums_to_one: bool = False  # on every signal that the rest of the model allows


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


def domain(observation: Observation) -> Formula:
    """What the signals must satisfy for the scheme to be a distribution. A bounded mean is left to its method."""
    span = observation.span
    needs: list[Constraint] = []
    match observation.scheme:
        case Poisson(rates, False):
            needs = [Inequality(-rates, span)]
        case Bernoulli(chances, False):
            needs = [Inequality(-chances, span), Inequality(chances - Affine.of(np.ones(chances.shape)), span)]
        case Discrete(chances, False, True):
            needs = [Inequality(-chances, span)]
        case Discrete(chances, False):
            rows, categories = chances.size // chances.shape[-1], chances.shape[-1]
            sums = chances.times(sp.kron(sp.eye_array(rows), np.ones((1, categories)), format="csr"))
            needs = [
                Inequality(-chances, span),
                Equality(_without_rounding(sums - Affine.of(np.ones(rows)), chances), span),
            ]
        case Gaussian(noise=Noise(spread, Affine() as value)):
            needs = [Inequality(-value, span) if spread is Spread.VARIANCES else Semidefinite(value, span)]
    return AllOf(tuple(needs))


def _without_rounding(sums: Affine, chances: Affine) -> Affine:
    """Chances that sum to one by construction leave rounding, which must not become a constraint."""
    terms: dict[Variable, Operator] = {}
    for variable, operator in sums.terms.items():
        matrix = sp.csr_array(operator.matrix(), copy=True)
        largest = abs(sp.csr_array(chances.terms[variable].matrix())).max(axis=0).toarray().ravel()
        matrix.data[np.abs(matrix.data) <= 1e-13 * largest[matrix.indices]] = 0.0
        terms[variable] = Explicit(matrix)
    return Affine(sums.shape, terms, np.where(np.abs(sums.constant) > 1e-13, sums.constant, 0.0))
