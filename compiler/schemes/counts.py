"""Poisson counts, and draws from a few categories.

    Poisson     ln E exp(h'w) = sum mu (exp(h) - 1)                    ln affinity = -H
    discrete    ln E exp(h'w) <= c + sum mu (exp(h - c) - 1), any c    ln affinity = ln(1 - H)

Here H = sum (sqrt(mu) - sqrt(nu))^2 / 2, and the best weights for two members are ln(mu / nu) / 2. A term t of 2 H is
bounded by (mu - nu)^2 <= t (2 (mu + nu) - t), in which nothing cancels however close the members are.
"""

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, Kind
from infsup.backends.linear import Linear
from infsup.backends.protocol import Outcome
from infsup.compiler.schemes.exponential import CONES, exp_minus_one
from infsup.compiler.schemes.family import Family, Moment, Scaling, Separation, rounded_sum
from infsup.model.affine import Affine

_LOPSIDED = 1e-5  # a ratio of rates past which multipliers no longer give its logarithm
_OVERLAP = 1e-7  # lent to distributions with disjoint supports, whose affinity has no logarithm
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Counted(Family, ABC):
    @property
    def size(self) -> int:
        return self.parameters.rows

    @property
    def is_simple(self) -> bool:
        return True

    @property
    def exposures(self) -> Array:
        """The draws behind each weight."""
        return np.repeat(self.draws, self.size // max(self.draws.size, 1))

    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        exposures = np.maximum(self.exposures, _TINY)
        units = np.sqrt(level / np.maximum(exposures * near, level))
        return Scaling(level, near, units, units * np.where(self.exposures > 0, exposures, 1.0))

    def cones(self) -> tuple[Cones, ...]:
        return (Cones(Kind.SECOND_ORDER, 3, CONES * self.size),)

    def best_weights(self, first: Array, second: Array) -> Array:
        least = np.maximum(np.minimum(first, second), 0.0) + 1e-100 * np.abs(first - second) + _TINY
        return np.asarray(np.sign(first - second) * np.log1p(np.abs(first - second) / least) / 2)

    def sharpened(self, weights: Array, first: Array, second: Array, cap: float) -> Array:
        first, second = np.maximum(first, 0.0), np.maximum(second, 0.0)
        is_lopsided = np.minimum(first, second) < _LOPSIDED * np.maximum(first, second)
        return np.clip(np.where(is_lopsided, self.best_weights(first, second), weights), -cap, cap)

    def _distances(
        self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling
    ) -> tuple[Linear, Callable[[Outcome], Array]]:
        """The terms of H for one draw, and the way to the weights."""
        unit = scaling.level / np.where(self.exposures > 0, self.exposures, 1.0)
        total = np.maximum(4 * scaling.near, unit)
        terms, middle = program.variable(self.size) * unit, np.sqrt(unit * total)
        rows = program.rotated(terms / unit, (2 * (first + second) - terms) / total, (first - second) / middle)

        def weights(outcome: Outcome) -> Array:
            mean, half, difference = outcome.dual(rows).reshape(-1, 3).T
            price = (mean + half) / (2 * unit) - (mean - half) / (2 * total)
            return np.asarray(np.arcsinh(-difference / middle / np.where(price > 0, price, np.inf)))

        return terms / 2, weights


def _distances(first: Array, second: Array) -> Array:
    first, second = np.maximum(first, 0.0), np.maximum(second, 0.0)
    return np.asarray(np.square((first - second) / (np.sqrt(first) + np.sqrt(second) + _TINY)) / 2)


def _factors(first: Array, second: Array, moves: Array, other_moves: Array, prices: Array) -> Array:
    """Of the Hessian of the terms of H, each times its price."""
    root = np.sqrt(prices * np.sqrt(first * second)) / 2
    return np.concatenate([moves * (root / first)[..., None], other_moves * (-root / second)[..., None]], axis=-1)


@dataclass(frozen=True, eq=False)
class PoissonFamily(Counted):
    def whitened(self) -> Affine:
        return self.parameters

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        return Moment(exp_minus_one(program, weights, scale, scaling.units) * self.draws, Linear.of(0.0))

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        return self.draws * scale * np.expm1(weights / scale), np.zeros(weights.shape[:-1])

    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        return sp.diags_array(self.draws * np.exp(weights / scale))

    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        return np.asarray(-self.draws * _distances(first, second))

    def separation(self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling) -> Separation:
        distances, weights = self._distances(program, first, second, scaling)
        return Separation(self.draws @ distances, weights)

    def hessian_factors(self, first: Array, second: Array, moves: Array, other_moves: Array) -> Array:
        return _factors(first, second, moves, other_moves, self.draws)


@dataclass(frozen=True, eq=False)
class DiscreteFamily(Counted):
    """Each observed entry is a row of categories. A binary one has two, of which the channel counts the second."""

    is_binary: bool = False

    @property
    def frees(self) -> int:
        return self.draws.size

    @property
    def _owners(self) -> Array:
        return np.repeat(np.arange(self.frees), self.size // max(self.frees, 1))

    def _by_row(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], self.frees, self.size // self.frees)

    def on_features(self, weights: Array) -> tuple[Array, Array | float]:
        if not self.is_binary:
            return weights, 0.0
        return weights[..., 1::2] - weights[..., ::2], weights[..., ::2] @ self.draws

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        shifts = program.variable(self.frees) * self._by_row(scaling.units).min(axis=1)
        scale = Linear.of(scale, self.frees)[self._owners]
        growth = exp_minus_one(program, weights - shifts[self._owners], scale, scaling.units)
        return Moment(growth * self.exposures, self.draws @ shifts, shifts)

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        growth = np.expm1((weights - free[..., self._owners]) / scale)
        return self.exposures * scale * growth, rounded_sum(self.draws * free)

    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        return sp.diags_array(self.exposures * np.exp((weights - free[self._owners]) / scale))

    def touching(self, weights: Array, at: Array) -> Array:
        at = np.maximum(at, 0.0)
        growth = self._by_row(at * np.expm1(weights)).sum(axis=-1)
        mean = self._by_row(at * np.exp(weights)).sum(axis=-1)
        return np.asarray(np.where(growth > -0.5, np.log1p(np.maximum(growth, -0.5)), np.log(mean + _TINY)))

    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        distances = self._by_row(_distances(first, second)).sum(axis=-1)
        shared = self._by_row(np.sqrt(np.maximum(first, 0.0) * np.maximum(second, 0.0))).sum(axis=-1)
        with np.errstate(divide="ignore"):
            logs = np.where(distances < 0.5, np.log1p(-np.minimum(distances, 0.5)), np.log(shared))
        return np.asarray(self.draws * np.where(self.draws > 0, logs, 0.0))

    def separation(self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling) -> Separation:
        distances, weights = self._distances(program, first, second, scaling)
        units = np.minimum(scaling.level / np.where(self.draws > 0, self.draws, 1.0), 1.0)
        logs = program.variable(self.frees) * units
        lost = distances.scatter(self._owners, self.frees) * (1 - _OVERLAP)
        program.nonnegative((-exp_minus_one(program, -logs, Linear.of(1.0), units) - lost) / units)
        return Separation(self.draws @ logs, weights)

    def hessian_factors(self, first: Array, second: Array, moves: Array, other_moves: Array) -> Array:
        shared = self._by_row(np.sqrt(first * second)).sum(axis=-1)[..., self._owners]
        weights, root = self.best_weights(first, second), np.sqrt(self.exposures) / (2 * shared)
        slopes = [each * (root * np.expm1(sign * weights))[..., None] for each, sign in ((moves, -1), (other_moves, 1))]
        logs = self._by_row(np.concatenate(slopes, axis=-1).mT).sum(axis=-1).mT
        return np.concatenate([_factors(first, second, moves, other_moves, self.exposures / shared), logs], axis=-2)
