"""Smooth convex programs without constraints: L-BFGS, started afresh from a Hessian whenever that is worth its cost.

A small program takes a new Hessian at each step, which is Newton's method. A tall one takes it from a sample of rows,
and a wide one takes only its diagonal.

The last Newton step d also proves that the minimum is attained. With y the slopes of the losses and W their Hessian,
y + W K d is dual feasible, and it lies strictly inside the dual's domain if no entry of K d reaches one half.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.fitting.curvature import Curvature, curvature_at, is_factorable, pull_of_guesses
from infsup.backends.fitting.losses import Exponential, RowLoss, Squares
from infsup.backends.fitting.terms import SmoothProgram, Solution, counted, some_rows
from infsup.backends.protocol import Settings

_SAMPLED_ROWS = 60  # for each variable
_CHEAP_HESSIAN = 3e7  # rows times columns squared
_TALL = 5e6  # entries
_MEMORY = 12
_RESAMPLES = 4


class _Search:
    """A point, and the secant pairs of the steps that led to it."""

    def __init__(self, program: SmoothProgram, x: Array) -> None:
        self.program, self.x = program, x
        self.value, self.gradient = program.evaluate(x)
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)

    def direction(self, solve: Callable[[Array], Array]) -> Array:
        rest, shares = -self.gradient, []
        for step, change in reversed(self.pairs):
            shares.append(step @ rest / (step @ change))
            rest = rest - shares[-1] * change
        found = solve(rest)
        for (step, change), share in zip(self.pairs, reversed(shares), strict=True):
            found = found + (share - change @ found / (step @ change)) * step
        return found

    def advance(self, direction: Array) -> bool:
        """Backtrack to a lower point, if there is one."""
        decrement, length = -self.gradient @ direction, 1.0
        for _ in range(100):
            value, gradient = self.program.evaluate(self.x + length * direction)
            # Near the minimum, rounding hides the fall in value long before it hides the slope.
            is_close = value < np.inf and decrement < 1e-6 * max(abs(self.value), self.program.floor)
            if value < self.value - 1e-4 * length * decrement or (is_close and gradient @ direction < decrement / 2):
                if (gradient - self.gradient) @ direction > 1e-10 * decrement:
                    self.pairs.append((length * direction, gradient - self.gradient))
                self.x, self.value, self.gradient = self.x + length * direction, value, gradient
                return True
            length /= 2 if value < np.inf else 8
        return False

    @property
    def scale(self) -> float:
        return max(abs(self.value), self.program.floor)


def newton(
    program: SmoothProgram, settings: Settings, start: Array | None = None, is_attained: bool = False
) -> Solution:
    """Unless the minimum `is_attained` for certain, the search stops as soon as it seems to follow a ray."""
    if not is_factorable(program):
        return _wide(program, settings, start)
    hessians = _Hessians(program)
    if start is None and settings.iterations is None:
        start = hessians.start()
    origin = np.zeros(program.size)
    search = _Search(hessians.whole, origin if start is None else hessians.first.shortest(start))
    if search.value == np.inf and (search := _Search(hessians.whole, origin)).value == np.inf:
        return Solution(origin, np.inf, 0)
    previous, count = np.inf, 0
    for count in counted(settings, 300):
        direction = search.direction(hessians.solve)
        decrement = float(-search.gradient @ direction)
        is_slow = decrement > previous / 10
        if hessians.is_cheap or hessians.at is None or (is_slow and len(search.pairs) > 1):
            if is_slow:
                hessians.improve_sample(search.x)
            hessians.renew(search.x)
            search.pairs.clear()
            direction = -hessians.solve(search.gradient)
            decrement = float(-search.gradient @ direction)
            if decrement < 1e-7 and not is_attained and hessians.bound(search)[1]:
                return Solution(search.x, np.inf, count, may_recede=True)
            if previous / 2 < decrement < 1e-13 * search.scale and not is_attained:
                break
        # The decrement is the squared error in units of the standard errors. Digits cost most on a tall program.
        enough = 1e-22 if hessians.is_cheap else 1e-9 if program.size * hessians.rows > _TALL else 1e-14
        previous = decrement
        if decrement <= enough or not search.advance(direction):
            bound, has_failed = hessians.bound(search)
            if hessians.stride == 1 or (not has_failed and bound < 1e4 * enough):
                break
            hessians.renew(search.x, is_whole=True)
            search.pairs.clear()
    decrement, may_recede = hessians.bound(search) if hessians.at is not None else (np.inf, True)
    if may_recede:
        hessians.renew(search.x, is_whole=True)
        decrement, may_recede = hessians.bound(search)
    nullity = hessians.first.nullity
    may_recede = may_recede or bool(nullity and program.linear.any())
    return Solution(search.x, decrement / 2 / search.scale, count, not nullity, may_recede, value=search.value)


class _Hessians:
    """The Hessian in use. It was taken `at` a point, from a `source` in which a row stands for `stride` rows."""

    def __init__(self, program: SmoothProgram) -> None:
        self._program = program = replace(program, terms=tuple(term.stored() for term in program.terms))
        self._resamples = 0
        self.whole = program.in_strips()
        self.rows = sum(term.offset.size for term in program.terms)
        self.is_cheap = self.rows * program.size**2 <= _CHEAP_HESSIAN
        self.source, self.stride = (self.whole, 1.0) if self.is_cheap else _sample(program, self.whole)
        self.first = curvature_at(self.source, None)
        if self.first.nullity and self.stride > 1:
            self.source, self.stride, self.first = self.whole, 1.0, curvature_at(self.whole, None)
        self.latest, self._factor = self.first, self.first.factor
        self.at: Array | None = None

    def solve(self, gradient: Array) -> Array:
        return np.asarray(self._factor @ (self._factor.T @ gradient))

    def improve_sample(self, x: Array) -> None:
        """Where progress is slow, a few rows hold most of the curvature. Favour those, and in the end take all."""
        if self.stride > 1:
            self._resamples += 1
            is_last = self._resamples > _RESAMPLES
            self.source, self.stride = (self.whole, 1.0) if is_last else _sample(self._program, self.whole, x)

    def renew(self, x: Array, is_whole: bool = False) -> None:
        if is_whole:
            self.source, self.stride = self.whole, 1.0
        self.at, self.latest = x, curvature_at(self.source, x)
        self._factor = self.latest.factor
        if self.stride > 1 and self.latest.nullity:
            self.renew(x, is_whole=True)
        elif self.stride > 1 and self.latest.is_well_conditioned:
            self._factor = _denoised(self.latest, sum(term.offset.size for term in self.source.terms))

    def start(self) -> Array:
        """The fit to the losses' guesses, and then a few steps on a sample. More would only fit its noise."""
        x = self.first.solve(pull_of_guesses(self.source))
        if self.stride == 1:
            return x
        search = _Search(self.source, x)
        for _ in range(12 if search.value < np.inf else 0):
            direction = search.direction(self.solve)
            if -search.gradient @ direction < search.scale / 300 or not search.advance(direction):
                break
        return search.x

    def bound(self, search: _Search) -> tuple[float, bool]:
        """A bound on the squared Newton decrement, and whether the proof that a minimum exists fails.

        The whole Hessian is above the sample's own rows, and no loss's curvature changes faster than exp(2 move).
        """
        assert self.at is not None
        step, drift = self.latest.solve(search.gradient), self._largest_move(search.x - self.at)
        if drift > 2:
            self.renew(search.x)
            return self.bound(search)
        factor = self.stride * np.exp(2 * drift)
        has_failed = self.latest.nullity > self.first.nullity or factor * self._largest_move(step) > 0.2
        return float(factor * search.gradient @ step), bool(has_failed)

    def _largest_move(self, step: Array) -> float:
        moves = (np.abs(t.apply(step)).max(initial=0.0) for t in self.source.terms if type(t.function) is not Squares)
        return float(max(moves, default=0.0))


def _denoised(curvature: Curvature, rows: int) -> Array:
    """Sampling spreads equal eigenvalues over the Marchenko-Pastur range. Where most lie in it, they are levelled."""
    values, vectors = np.linalg.eigh(curvature.correlations)
    is_noise = np.abs(np.sqrt(values / np.median(values)) - 1) < 1.3 * np.sqrt(values.size / rows)
    if is_noise.mean() < 0.8:
        return curvature.factor
    values[is_noise] = values[is_noise].mean()
    return np.asarray(curvature.scales[:, None] * vectors / np.sqrt(values))


def _sample(program: SmoothProgram, whole: SmoothProgram, x: Array | None = None) -> tuple[SmoothProgram, float]:
    """A program with a share of the rows of each tall term, weighted to stand for all, and the largest weight.

    A row is drawn with a chance that grows with its curvature at `x`, or else with the curvature that its data suggest.
    """
    terms, stride, wanted = [], 1.0, max(_SAMPLED_ROWS * program.size, 2000)
    for term in program.terms:
        loss, rows = term.function, term.offset.size
        if isinstance(loss, RowLoss) and loss.width == 1 and rows >= 3 * wanted and not term.is_sparse:
            prior = loss.weights * (loss.targets + 1) if isinstance(loss, Exponential) else loss.weights
            bends = prior if x is None else loss.bends(term.at(x))
            chances = np.clip(wanted * bends / (bends.sum() or 1.0), wanted / rows / 8, 1.0)
            picked = np.flatnonzero(np.random.default_rng(0).random(rows) < chances)
            term, stride = some_rows(term, picked, 1 / chances[picked]), max(stride, 1 / chances.min())
        terms.append(term)
    return (whole if stride == 1 else replace(program, terms=tuple(terms)).in_strips()), float(stride)


def _wide(program: SmoothProgram, settings: Settings, start: Array | None) -> Solution:
    """The gap is the most that the tangent plane falls within the point's own length, in scaled coordinates."""
    stiffness = program.stiffness()
    inverse = 1 / np.where(stiffness > 0, stiffness, np.inf)
    search = _Search(program, np.zeros(program.size) if start is None else start)

    def gap() -> float:
        reach = max(stiffness @ search.x**2, search.scale)
        return float(np.sqrt(inverse @ search.gradient**2 * reach)) / search.scale

    def solve(gradient: Array) -> Array:
        step, change = search.pairs[-1] if search.pairs else (inverse * gradient, gradient)
        return np.asarray(inverse * gradient * (step @ change) / (inverse @ change**2))

    count = 0
    for count in counted(settings, 10_000):
        if gap() <= (1e-9 if count < 1000 else settings.gap) or not search.advance(search.direction(solve)):
            break
    # A ray drives the slopes of some rows to zero.
    rising = (np.abs(t.function.rays().rising @ t.function.evaluate(t.at(search.x))[1]) for t in program.terms)
    may_recede = gap() > 1e-9 or any((slopes < 1e-5).any() for slopes in rising)
    return Solution(search.x, gap() if search.value < np.inf else np.inf, count, None, may_recede)
