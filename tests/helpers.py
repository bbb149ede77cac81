"""Shared by the tests."""

import infsup

CONIC_BACKENDS = ("clarabel", "cvxpy", "picos")
ALL_BACKENDS = (*CONIC_BACKENDS, "structured")


def solved(text, backend="auto", **params):
    """The result of the model's only target, or the whole solution if it has several."""
    solution = infsup.compile(text, **params).solve(backend=backend)
    return next(iter(solution.values())) if len(solution) == 1 else solution
