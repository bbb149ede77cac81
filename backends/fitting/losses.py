"""Smooth functions of a vector u. Where a loss has a least value it is zero, so that large weights cancel nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, wrightomega, xlogy

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.linear import Linear

Matrix: TypeAlias = Any  # a dense array or a SciPy sparse array, which SciPy does not type


class Rays(NamedTuple):
    """A loss falls for ever along d exactly when `fixed @ d` is zero and `rising @ d` is nonnegative and not zero.

    With a `side`, `rising @ d` is a matrix, and positive semidefinite instead.
    """

    fixed: Matrix
    rising: Matrix
    side: int = 0


class Loss(ABC):
    is_convex: ClassVar[bool] = True
    has_boundary: ClassVar[bool] = False  # whether it is infinite somewhere

    @abstractmethod
    def evaluate(self, u: Array) -> tuple[float, Array]:
        """The value and the gradient. A value that is not finite means that `u` is outside the domain."""

    @abstractmethod
    def root(self, u: Array, K: Matrix) -> Matrix:
        """R with R'R = K'HK, where H is the Hessian at `u`, or a semidefinite stand-in if the loss is not convex."""

    @property
    @abstractmethod
    def guess(self) -> Array:
        """A point of the domain near the minimum."""

    @property
    @abstractmethod
    def stiffness(self) -> Array:
        """Roughly the diagonal of the Hessian at the guess."""

    def restarts(self) -> list[Loss]:
        """The same loss with a different guess for each start of a search."""
        return [self]

    def rays(self) -> Rays:
        size = self.guess.size
        return Rays(sp.eye_array(size, format="csr"), sp.csr_array((0, size)))


class ConicLoss(Loss, ABC):
    @abstractmethod
    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        """An upper bound on the loss that can be attained, up to a constant."""


@dataclass(frozen=True, eq=False)
class RowLoss(Loss, ABC):
    """A sum over rows of `width` entries, in which each entry has a weight and a target."""

    weights: Array
    targets: Array
    width: int = 1

    @abstractmethod
    def bends(self, u: Array) -> Array:
        """The diagonal of the Hessian."""

    def root(self, u: Array, K: Matrix) -> Matrix:
        return scaled_rows(np.sqrt(self.bends(u)), K)

    @property
    def stiffness(self) -> Array:
        return self.bends(self.guess)

    def taken(self, rows: Array | slice, factor: Array | float) -> Self:
        return replace(self, weights=factor * self.weights[rows], targets=self.targets[rows])


class Squares(RowLoss):
    """w (u - t)^2 / 2."""

    def evaluate(self, u: Array) -> tuple[float, Array]:
        residual = u - self.targets
        slopes = self.weights * residual
        return float(slopes @ residual) / 2, slopes

    def bends(self, u: Array) -> Array:
        return self.weights

    @property
    def guess(self) -> Array:
        return self.targets

    def rays(self) -> Rays:
        return _signed_rays(self.weights > 0, np.zeros(self.weights.size))

    def prox(self, v: Array, pulls: Array) -> Array:
        return np.asarray(v + self.weights / (self.weights + pulls) * (self.targets - v))


class Softplus(RowLoss, ConicLoss):
    """w (ln(1 + exp(u)) - t u), with t between 0 and 1."""

    def evaluate(self, u: Array) -> tuple[float, Array]:
        # Mirrored to u <= 0, nothing overflows and the slope keeps its digits far out in the tail.
        signs, distances = np.copysign(1.0, u), np.abs(u)
        tails, misses = np.exp(-distances), np.subtract(u >= 0, self.targets)
        value = self.weights @ (np.log1p(tails) + misses * u) - self._least
        return float(value), self.weights * (misses - signs * (tails / (1 + tails)))

    @cached_property
    def _least(self) -> float:
        inner = np.flatnonzero((self.targets > 0) & (self.targets < 1))
        t = self.targets[inner]
        return float(-self.weights[inner] @ (t * np.log(t) + (1 - t) * np.log1p(-t)))

    def bends(self, u: Array) -> Array:
        tails = np.exp(-np.abs(u))
        return np.asarray(self.weights * tails / (1 + tails) ** 2)

    @cached_property
    def guess(self) -> Array:
        return np.asarray(np.log((self.weights * self.targets + 0.5) / (self.weights * (1 - self.targets) + 0.5)))

    def rays(self) -> Rays:
        signs = ((self.targets == 1) * 1.0 - (self.targets == 0)) * (self.weights > 0)
        return _signed_rays((self.weights > 0) & (signs == 0), signs)

    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        bounds, first, second = (program.variable(u.size) for _ in range(3))
        program.exponential(-bounds, 1.0, first)
        program.exponential(u - bounds, 1.0, second)
        program.nonnegative(1 - first - second)
        return ((bounds - u * self.targets) * self.weights).sum()

    def prox(self, v: Array, pulls: Array) -> Array:
        # u + a expit(u) = c. Mirrored so that the root is negative, the left side is convex up to it.
        a = self.weights / pulls
        c = v + a * self.targets
        is_mirrored = c > a / 2
        c = np.where(is_mirrored, a - c, c)
        u = np.minimum(c, 0.0)
        for _ in range(60):
            chances = expit(u)
            step = (u + a * chances - c) / (1 + a * chances * (1 - chances))
            u = u - step
            if np.abs(step).max(initial=0.0) < 1e-8:
                break
        return np.where(is_mirrored, -u, u)


class Exponential(RowLoss, ConicLoss):
    """w (exp(u) - t u), with t >= 0."""

    @cached_property
    def _logs(self) -> Array:
        return np.log(np.where(self.targets > 0, self.targets, 1.0))

    def evaluate(self, u: Array) -> tuple[float, Array]:
        shifted = u - self._logs
        misses = np.where(self.targets > 0, self.targets * np.expm1(shifted), np.exp(u))
        return float(self.weights @ (misses - self.targets * shifted)), self.weights * misses

    def bends(self, u: Array) -> Array:
        return np.asarray(self.weights * np.exp(u))

    @cached_property
    def guess(self) -> Array:
        return np.asarray(np.log(self.targets + 0.5 / self.weights))

    def rays(self) -> Rays:
        return _signed_rays(self.targets > 0, -1.0 * (self.targets == 0))

    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        ratios = program.variable(u.size)
        program.exponential(u - self.guess, 1.0, ratios)
        losses: Linear = ratios * np.exp(self.guess) - (u - self.guess) * self.targets
        return (losses * self.weights).sum()

    def prox(self, v: Array, pulls: Array) -> Array:
        a = self.weights / pulls
        c = v + a * self.targets
        omega = wrightomega(c + np.log(a))
        return np.asarray(np.where(omega > 1, np.log(np.maximum(omega, 1.0) / a), c - omega))


class LogSumExp(RowLoss, ConicLoss):
    """w (ln sum exp(u) - t'u) for each row, whose entries share one weight and whose targets sum to 1."""

    def _log_shares(self, u: Array) -> Array:
        rows = u.reshape(-1, self.width)
        rows = rows - rows.max(axis=1, keepdims=True)
        return np.ravel(rows - np.log(np.exp(rows).sum(axis=1, keepdims=True)))

    def evaluate(self, u: Array) -> tuple[float, Array]:
        logs = self._log_shares(u)
        value = self.weights @ (xlogy(self.targets, self.targets) - self.targets * logs)
        return float(value), self.weights * (np.exp(logs) - self.targets)

    def bends(self, u: Array) -> Array:
        return np.asarray(self.weights * np.exp(self._log_shares(u)))

    def root(self, u: Array, K: Matrix) -> Matrix:
        rows = (K.toarray() if sp.issparse(K) else K).reshape(-1, self.width, K.shape[1])
        rows = rows - rows[:, :1]  # exactly zero for a column that moves a whole row together
        means = np.exp(self._log_shares(u)).reshape(-1, 1, self.width) @ rows
        return super().root(u, (rows - means).reshape(K.shape))

    @cached_property
    def guess(self) -> Array:
        return np.asarray(np.log(self.weights * self.targets + 0.5))

    def rays(self) -> Rays:
        entries = sp.eye_array(self.targets.size, format="csr")
        places = np.arange(self.targets.size)
        leaders = np.repeat(self.targets.reshape(-1, self.width).argmax(axis=1) + places[:: self.width], self.width)
        leads = entries[leaders] - entries
        is_used = (self.weights > 0) & (leaders != places)
        return Rays(leads[is_used & (self.targets > 0)], leads[is_used & (self.targets == 0)])

    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        owners = np.arange(u.size) // self.width
        bounds, shares = program.variable(u.size // self.width), program.variable(u.size)
        program.exponential(u - bounds[owners], 1.0, shares)
        program.nonnegative(1 - shares.scatter(owners, bounds.size))
        shortfalls: Linear = (bounds[owners] - u) * (self.weights * self.targets)
        return shortfalls.sum()


class NegativeLog(RowLoss, ConicLoss):
    """w (u - t ln u) on u >= 0, with t >= 0."""

    has_boundary = True

    @cached_property
    def _divisors(self) -> Array:
        return np.where(self.targets > 0, self.targets, np.inf)

    def evaluate(self, u: Array) -> tuple[float, Array]:
        # Where the target is zero the loss is linear, and the bound on u is left to the constraints.
        misses = u - self.targets
        excess = misses / self._divisors
        logs = np.where(excess > -0.5, np.log1p(excess), np.log(u / self._divisors))
        slopes = 1 - self.targets / np.where(self.targets > 0, u, 1.0)
        return float(self.weights @ (misses - self.targets * logs)), self.weights * slopes

    def bends(self, u: Array) -> Array:
        return np.asarray(self.weights * self.targets / np.where(self.targets > 0, u, 1.0) ** 2)

    @cached_property
    def guess(self) -> Array:
        return np.asarray(self.targets + 0.5 / np.maximum(self.weights, 1.0))

    @property
    def stiffness(self) -> Array:
        return np.asarray(self.weights / self.guess)

    def rays(self) -> Rays:
        return _signed_rays(self.weights > 0, np.zeros(self.weights.size))

    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        seen = np.flatnonzero(self.targets > 0)
        logs = program.variable(seen.size)
        if seen.size:
            program.exponential(logs, 1.0, u[seen] / self.targets[seen])
        losses: Linear = u - (logs * self.targets[seen]).scatter(seen, u.size)
        return (losses * self.weights).sum()

    def prox(self, v: Array, pulls: Array) -> Array:
        a = self.weights / pulls
        half, product = (v - a) / 2, a * self.targets
        larger = np.abs(half) + np.sqrt(half * half + product)
        return np.where(half >= 0, larger, product / (larger + np.finfo(float).tiny))


def scaled_rows(factors: Array, K: Matrix) -> Matrix:
    return sp.diags_array(factors) @ K if sp.issparse(K) else factors[:, None] * K


def _signed_rays(is_fixed: Array, signs: Array) -> Rays:
    return Rays(sp.eye_array(signs.size, format="csr")[is_fixed], sp.diags_array(signs, format="csr")[signs != 0])
