"""Step lengths by trial: a Cholesky factorisation costs a small part of an eigenvalue."""

from collections.abc import Callable, Iterable

from infsup.backends.conic import Array

_SHORTEST = 1e-6
_MARGIN = 0.95


def positivity(point: Array, change: Array) -> Callable[[float], bool]:
    fastest = (change / point).min()
    return lambda step: bool(1 + step * fastest > 0)


def longest(tests: Iterable[Callable[[float], bool]], step: float = 1.0) -> float:
    """Nearly the longest step, up to `step`, that passes every test; zero if it is hopelessly short."""
    for passes in tests:
        failed = step
        while step > 0 and not passes(step):
            failed, step = step, 0.7 * step if step > _SHORTEST else 0.0
        for _ in range(2 if 0 < step < failed else 0):
            middle = (step + failed) / 2
            step, failed = (middle, failed) if passes(middle) else (step, middle)
    return step


def safe(tests: Iterable[Callable[[float], bool]]) -> float:
    """A step of at most 1 that keeps clear of the boundary."""
    return min(1.0, _MARGIN * longest(tests, 1.0001 / _MARGIN))
