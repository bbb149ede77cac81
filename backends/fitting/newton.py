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
from infsup.backends.fitting.losses import RowLoss, Squares
from infsup.backends.fitting.terms import SmoothProgram, Solution, counted, some_rows
from infsup.backends.protocol import Settings

_SAMPLED_ROWS = 60  # for each variable
_CHEAP_HESSIAN = 3e7  # rows times columns squared
_MEMORY = 12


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
    program = replace(program, terms=tuple(term.stored() for term in program.terms))
    whole = program.in_strips()
    is_cheap = sum(term.offset.size for term in program.terms) * program.size**2 <= _CHEAP_HESSIAN
    source, stride = (whole, 1.0) if is_cheap else _sample(program, whole)
    first = curvature_at(source, None)
    if first.nullity and source is not whole:
        source, stride, first = whole, 1.0, curvature_at(whole, None)
    curvature = None
    if start is None and settings.iterations is None:
        start = first.solve(pull_of_guesses(source))
        if source is not whole:
            start, curvature = _warmed(source, start)
    search = _Search(whole, np.zeros(program.size) if start is None else first.shortest(start))
    if search.value == np.inf:
        search, curvature = _Search(whole, np.zeros(program.size)), None
    if search.value == np.inf:
        return Solution(search.x, np.inf, 0)

    def may_recede(curvature: Curvature, step: Array) -> bool:
        moves = (
            np.abs(term.apply(step)).max(initial=0.0) for term in source.terms if type(term.function) is not Squares
        )
        return curvature.nullity > first.nullity or stride * max(moves, default=0.0) > 0.2

    previous, count, enough = np.inf, 0, 1e-22 if is_cheap else 1e-12
    for count in counted(settings, 300):
        direction = search.direction(curvature.solve) if curvature else search.gradient
        decrement = -search.gradient @ direction
        is_slow = curvature is not None and decrement > previous / 4
        if is_cheap or curvature is None or (is_slow and len(search.pairs) > 1):
            if is_slow and decrement < search.scale / 100:
                source, stride = whole, 1.0
            curvature = curvature_at(source, search.x)
            search.pairs.clear()
            direction = -curvature.solve(search.gradient)
            decrement = -search.gradient @ direction
            if decrement < 1e-7 and not is_attained and may_recede(curvature, direction):
                return Solution(search.x, np.inf, count, may_recede=True)
            if previous / 2 < decrement < 1e-13 * search.scale and not is_attained:
                break
        if decrement <= enough or not search.advance(direction):
            break
        previous = decrement

    # The sample's Hessian, without its weight, is below the whole one, so it bounds the true decrement.
    curvature = curvature_at(source, search.x)
    if source is not whole and may_recede(curvature, curvature.solve(search.gradient)):
        source, stride, curvature = whole, 1.0, curvature_at(whole, search.x)
    step = curvature.solve(search.gradient)
    gap = stride * float(search.gradient @ step) / 2 / search.scale
    is_doubtful = may_recede(curvature, step) or bool(first.nullity and program.linear.any())
    return Solution(first.shortest(search.x), gap, count, not first.nullity, is_doubtful)


def _sample(program: SmoothProgram, whole: SmoothProgram) -> tuple[SmoothProgram, float]:
    """A program with a share of the rows of each tall term, weighted to stand for all, and the largest weight."""
    terms, stride, wanted = [], 1.0, max(_SAMPLED_ROWS * program.size, 2000)
    for term in program.terms:
        loss, rows = term.function, term.offset.size
        if isinstance(loss, RowLoss) and loss.width == 1 and rows >= 3 * wanted and not term.is_sparse:
            picked = np.sort(np.random.default_rng(0).choice(rows, wanted, replace=False))
            term, stride = some_rows(term, picked, rows / wanted), max(stride, rows / wanted)
        terms.append(term)
    return (whole if stride == 1 else replace(program, terms=tuple(terms)).in_strips()), stride


def _warmed(sample: SmoothProgram, x: Array) -> tuple[Array, Curvature | None]:
    """A few steps on the sample alone. More would only fit its noise."""
    search, curvature = _Search(sample, x), None
    for _ in range(4):
        if search.value == np.inf:
            break
        curvature = curvature_at(sample, search.x)
        direction = -curvature.solve(search.gradient)
        is_near = -search.gradient @ direction < search.scale / 30
        if not search.advance(direction) or is_near:
            break
    return search.x, curvature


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
