"""What every method needs to know of one observation's distributions.

With t the observation's coordinates summed over its draws, and mu its parameters, a family bounds

    scale * ln E exp(weights't / scale) <= v'mu + c,

and gives the log-affinity, ln integral sqrt(p q), of two members. No test tells two members apart with an
exponential risk below their affinity.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones
from infsup.backends.linear import Linear
from infsup.backends.protocol import Outcome
from infsup.model.affine import Affine

NOTHING = Linear.of(np.zeros(0))


class Scaling(NamedTuple):
    """The sizes to expect in a program whose log-risk is about `-level`."""

    level: float
    near: Array  # typical parameters
    units: Array  # of the weights
    sensitivities: Array  # of `v`, so that a parameter matters once it moves by `level / sensitivity`


class Moment(NamedTuple):
    """A moment bound in a program. Any value of the `free` variables gives a true bound."""

    v: Linear
    c: Linear
    free: Linear = NOTHING


class Separation(NamedTuple):
    """Minus a log-affinity, in a program.

    Where `cost / level` is the objective, `weights` reads the best detector from the multipliers.
    """

    cost: Linear
    weights: Callable[[Outcome], Array] | None = None


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """`draws` has one count for each observed entry. Arrays of numbers may have leading batch axes."""

    parameters: Affine
    draws: Array

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.draws.size

    @property
    def is_simple(self) -> bool:
        """The best detector's log-risk is the largest log-affinity, and `separation` gives both."""
        return False

    @property
    def is_normal(self) -> bool:
        """Every affine detector is normally distributed."""
        return False

    @property
    def frees(self) -> int:
        return 0

    def whitened(self) -> Affine | None:
        return None

    def on_features(self, weights: Array) -> tuple[Array, Array | float]:
        """`weights't` as weights on the channel's totals, and a constant."""
        return weights, 0.0

    @abstractmethod
    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        """`spread` is how far each parameter ranges, however roughly."""

    @abstractmethod
    def cones(self) -> tuple[Cones, ...]:
        """Of `bound`, for planning."""

    @abstractmethod
    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        """`scale` is near 1, and is one number or one for each observed entry."""

    @abstractmethod
    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        """The `v` and `c` of the bound, with `c` rounded up."""

    @abstractmethod
    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        """The derivative of `v` in the weights."""

    def touching(self, weights: Array, at: Array) -> Array:
        """The free values that make the bound tightest at these parameters, with a scale of 1."""
        return np.zeros((*weights.shape[:-1], self.frees))

    @abstractmethod
    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        """A lower bound on each observed entry's share of the log-affinity. `second` belongs to `other`."""

    def separation(self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling) -> Separation:
        """Unless the family is simple this only guides a search, and `affinities` must judge what it finds."""
        cost = program.variable()
        program.rotated(cost, 1.0, (first - second) * (scaling.sensitivities / scaling.level))
        return Separation(cost * (scaling.level / 8))

    def best_weights(self, first: Array, second: Array) -> Array:
        """Of half the log-likelihood ratio of two members of a simple family."""
        raise NotImplementedError

    def hessian_factors(self, first: Array, second: Array, moves: Array, other_moves: Array) -> Array:
        """For a simple family, F such that F'F is the Hessian of minus the log-affinity.

        The variables move the first member by the columns of `moves`, and then the second by those of `other_moves`.
        """
        raise NotImplementedError

    def sharpened(self, weights: Array, first: Array, second: Array, cap: float) -> Array:
        """The weights, mended where these two members are so far apart that multipliers lose them."""
        return weights


def rounded_sum(terms: Array) -> Array:
    """Over the last axis, rounded up."""
    return np.asarray(terms.sum(axis=-1) + 8 * np.finfo(float).eps * np.abs(terms).sum(axis=-1))
