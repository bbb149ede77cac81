"""One primal-dual method for any sum of functions that have proximal maps, using only products with K and K'.

    u  = prox(K x + k + y / P)      y+ = y + P (K x + k - u)      x+ = x - M^-1 (c + K'(2 y+ - y))

P is diagonal. With M = K'PK this is ADMM, which is used where M can be factorised. Otherwise M is a diagonal above
K'PK. Steps are over-relaxed, and each term's P follows the ratio of the distances that its y and x travel.

Each y+ is a subgradient at u, so the tangent planes there sum to a lower bound on the objective. The gap is the
objective at x, less the least value of that bound in a ball about x as wide as the distance from the start.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.fitting.losses import Loss, scaled_rows
from infsup.backends.fitting.penalties import Indicator
from infsup.backends.fitting.terms import Solution, Term, counted, generic
from infsup.backends.protocol import Settings

_ITERATIONS = 20_000
_CHECK = 10  # iterations between measurements of the gap
_RELAXATION = 1.8
EXACT = 1e-10
_SETTLED = 1e-4  # below this gap, the drift of multipliers that are not unique would mislead the choice of P
_FREE_WORK = 1.5e8  # entries touched, within which the method aims at an exact answer and not only at the gap asked for
_LARGEST_FACTOR = 2500  # variables


@dataclass(frozen=True, eq=False)
class ProximalProgram:
    """Each term's function is a `Penalty`, or a `Loss`. Splitting needs each to have `prox`."""

    terms: tuple[Term[Any], ...]
    linear: Array
    floor: float = 1.0

    def solve_directly(self, settings: Settings) -> Solution:
        parts = [_Part(term, self._scales) for term in self.terms]
        metric = self._metric(parts)
        pull = sum(part.term.adjoint(part.pulls * part.wanted) for part in parts if part.is_loss)
        x = metric(pull + np.zeros(self.linear.size)) if settings.iterations is None else np.zeros(self.linear.size)
        start = x
        work = 5e4 + sum(term.offset.size * (1 if term.is_sparse else 2) for term in self.terms)
        best, checked, count, next_balance = Solution(x, np.inf, 0), x, 0, _CHECK
        for count in counted(settings, _ITERATIONS):
            gradient = self.linear + sum(part.step(x) for part in parts)
            x = x - _RELAXATION * metric(gradient)
            if count % (_CHECK if count < 200 else 4 * _CHECK):
                continue
            best = min(self._measured(x, start, parts, count), best, key=lambda solution: solution.gap)
            is_still = np.linalg.norm((x - checked) / self._scales) <= 1e-6 * np.linalg.norm(x / self._scales)
            checked = x
            if (best.gap <= EXACT and is_still) or (best.gap <= settings.gap and count * work >= _FREE_WORK):
                break
            if count >= next_balance and best.gap > _SETTLED:
                next_balance = max(count + _CHECK, int(1.25 * count))
                for part in parts:
                    part.balance(x, self._is_factorised)
                metric = self._metric(parts)
        last = self._measured(x, start, parts, count)
        return last if settings.iterations is not None or last.gap <= best.gap else best

    @cached_property
    def _scales(self) -> Array:
        """How far each variable moves before the losses notice, or else the other terms."""
        losses, others = np.zeros(self.linear.size), np.zeros(self.linear.size)
        for term in self.terms:
            if isinstance(term.function, Loss):
                losses += term.squared_columns(term.function.stiffness)
            else:
                others += term.squared_columns(np.ones(term.offset.size))
        squares = losses if losses.any() else others
        return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, squares.mean() or 1.0)))

    @cached_property
    def _is_factorised(self) -> bool:
        is_diagonal = all(term.is_sparse and term.entries <= term.offset.size for term in self.terms)
        return not is_diagonal and self.linear.size <= _LARGEST_FACTOR and all(term.is_stored for term in self.terms)

    def _metric(self, parts: "list[_Part]") -> Callable[[Array], Array]:
        if self._is_factorised:
            whole = sum(part.strength * part.gram for part in parts)
            scales = 1 / np.sqrt(np.where(np.diag(whole) > 0, np.diag(whole), 1.0))
            factor = la.cho_factor(whole * np.outer(scales, scales) + 1e-11 * np.eye(scales.size))
            return lambda gradient: scales * la.cho_solve(factor, scales * gradient, check_finite=False)
        diagonal = sum(part.strength * part.majorant for part in parts)
        inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
        return lambda gradient: inverse * gradient

    def _measured(self, x: Array, start: Array, parts: "list[_Part]", count: int) -> Solution:
        x = x.copy()
        for part in sorted(parts, key=lambda part: isinstance(part.term.function, Indicator)):
            part.snap(x)
        value, excess, outside, residual = float(self.linear @ x), 0.0, 0.0, self.linear
        for part in parts:
            term, argument = part.term, part.term.at(x)
            own = part.value(argument)
            value += own
            excess += abs(own - part.value(part.u) - part.slopes @ (argument - part.u))
            residual = residual + term.adjoint(part.slopes)
            if isinstance(term.function, Indicator):
                distance = np.linalg.norm(argument - term.function.prox(argument, part.pulls))
                length = np.linalg.norm(argument - term.offset) + np.linalg.norm(term.offset)
                outside = max(outside, float(distance / (length or 1.0)))
        scale = max(abs(value), self.floor)
        # A point that has hardly moved must not pass for the minimiser, so the slopes suggest a distance too.
        steepness = sum(part.slopes**2 @ (1 / part.base) + part.is_loss * scale for part in parts)
        reach = max(float(np.linalg.norm((x - start) / self._scales)), scale / float(steepness or 1e-300) ** 0.5)
        gap = max((excess + np.linalg.norm(residual * self._scales) * reach) / scale, 100 * outside)
        return Solution(x, float(gap) if np.isfinite(value + gap) else np.inf, count)


class _Part:
    """One term's share of the method. Its P is `strength * base`."""

    def __init__(self, term: Term[Any], scales: Array) -> None:
        self.term, self.scales, self.strength = term, scales, 1.0
        self.is_loss = isinstance(term.function, Loss)
        self.base = self._base()
        self.pulls = self.base
        self.u = term.function.guess if self.is_loss else term.offset
        self.wanted = self.u - term.offset
        self.y = self.slopes = np.zeros(term.offset.size)
        self._lone_entries = None if self.is_loss else term.lone_entries()
        self._marks: tuple[Array, Array, Array] | None = None

    def _base(self) -> Array:
        term = self.term
        if self.is_loss:
            stiffness = term.function.stiffness
            return np.where(stiffness > 0, stiffness, stiffness.mean() or 1.0)
        if term.is_sparse:
            squares = (term.matrix().power(2) @ self.scales**2).reshape(-1, term.function.width).max(axis=1)
            return np.repeat(1 / np.where(squares > 0, squares, squares.max() or 1.0), term.function.width)
        return np.full(term.offset.size, term.size / (term.squared_columns(np.ones(term.offset.size)) @ self.scales**2))

    def value(self, u: Array) -> float:
        return float(self.term.function.evaluate(u)[0] if self.is_loss else self.term.function.value(u))

    def step(self, x: Array) -> Array:
        """Move y, and return this term's share of the step in x."""
        shifted = self.y / self.pulls
        shifted += self.term.at(x)
        self.u = self.term.function.prox(shifted, self.pulls)
        self.slopes = self.pulls * (shifted - self.u)
        change = self.slopes - self.y
        self.y = self.y + _RELAXATION * change
        return self.term.adjoint(self.slopes + change)

    def balance(self, x: Array, is_factorised: bool) -> None:
        marks, self._marks = self._marks, (x, self.u, self.slopes)
        if marks is None:
            return
        moved = x - marks[0]
        primal, dual = self.base @ (self.u - marks[1]) ** 2, (self.slopes - marks[2]) ** 2 @ (1 / self.base)
        if not is_factorised:  # a diagonal M also holds back the moves that K does not see
            primal += max(self.majorant @ moved**2 - self.base @ self.term.apply(moved) ** 2, 0.0)
        if primal + dual > 0:
            ratio = np.sqrt(dual / primal) / self.strength if primal else np.inf
            self.strength = float(np.clip(self.strength * np.clip(ratio, 1 / 25, 25) ** 0.5, 1e-12, 1e12))
            self.pulls = self.strength * self.base

    @cached_property
    def gram(self) -> Array:
        root = scaled_rows(np.sqrt(self.base), self.term.matrix())
        return np.asarray((root.T @ root).toarray() if sp.issparse(root) else root.T @ root)

    @cached_property
    def majorant(self) -> Array:
        """A diagonal above K' diag(base) K."""
        term, scales = self.term, self.scales
        if term.is_sparse:
            magnitudes = abs(term.matrix())
            if magnitudes.nnz <= 4 * term.offset.size or term.matrix().min() >= 0:
                return np.asarray(magnitudes.T @ (self.base * (magnitudes @ scales)) / scales)
        diagonal = term.squared_columns(self.base)
        # The row sums are the best diagonal for a blur, whose entries are all positive.
        sums = term.adjoint(self.base * term.apply(scales)) / scales
        if (sums > diagonal / 100).all():
            diagonal = sums
        inverse, vector, largest = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf)), generic(term.size) + 1, 1.0
        for _ in range(30):
            vector = inverse * term.adjoint(self.base * term.apply(inverse * vector / largest))
            largest = float(np.linalg.norm(vector)) or 1.0
        return 1.05 * largest * diagonal

    def snap(self, x: Array) -> None:
        """Move single variables onto their kinks and bounds, so that zeros are exact."""
        if not self._lone_entries or not self._lone_entries[0].size:
            return
        rows, places, coefficients = self._lone_entries
        exact, is_held = self.u[rows], self.u[rows] == 0
        if isinstance(self.term.function, Indicator):
            argument = self.term.at(x)
            exact = np.where(self.slopes != 0, self.u, self.term.function.prox(argument, self.pulls))[rows]
            is_held = exact != argument[rows]
        x[places[is_held]] = ((exact - self.term.offset[rows]) / coefficients)[is_held]
