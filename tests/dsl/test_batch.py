"""`all(... for k in ...)` evaluated at once must say the same as the plain loop, which `or false` forces."""

import numpy as np
import pytest
import scipy.sparse as sp
from language_support import errors_of, model

from infsup.dsl import constraints

PREAMBLE = """param D
let M = randn(12, 12)
let W = randn(4, 3, 12)
let r = 1 + range(12)
let group = mod(range(12), 4)
signal x in reals(12)
signal X in reals(4, 4)
signal z in complex(12)
"""
PARAMS = {"D": sp.diags_array(np.arange(1.0, 13))}
AT_ONCE = [
    "abs(x[k]) <= r[k]",
    "-k <= x[k + 1] - x[k - 1] <= sqrt(k) and x[-k] == k / 2",
    "norm(M[3 * k:3 * k + 3] @ x) <= 1",
    "norm(D[group == k] @ x, 4) <= 2^k",
    "sum_squares((r * x)[3 * k:3 * (k + 1)]) <= 1",
    "norm(W[k] @ x, p = inf) <= x[k]",
    "norm(X[:, k] - X[k]) <= 1 - max(X[k, :])",
    "M[k] @ x + M[:, k] @ x >= norm(x)",
    "W[0] @ (x - k) <= 1",
    "(k * r) @ x <= 1",
    "norm(z[k:k + 2]) + mean(X[k:k + 1]) + abs(z[k])^2 <= 1",
    "sum(pos(X[:, k:k + 1])) <= 1",
    "r[:4] * X[k] <= k",
    "X[k, 3 - k] + X[0, k] <= W[k, 1, k]",
    "W[:, 1, k] <= X[k]",
    "W[:, :, k:k + 2] * (k + 1) <= x[k]",
]
BY_LOOP = ["X[k, :2] <= 1", "x[k] <= randn()", "X[k] in ball(4)", "sum(X[k], axis = 0) <= 1"]


def rows(text):
    problem = model(f"{PREAMBLE}assume {text}", **PARAMS)
    point = {signal.variable: np.sin(7 * np.arange(signal.variable.size) + 1) for signal in problem.signals}
    leaves = list(constraints.leaves(problem.known))
    return len(leaves), np.sort(np.concatenate([leaf.expression.coordinates(point) for leaf in leaves]))


@pytest.mark.parametrize("body", AT_ONCE + BY_LOOP)
def test_agrees_with_the_loop(body):
    count, values = rows(f"all({body} for k in range(4))")
    plain_count, plain_values = rows(f"all({body} or false for k in range(4))")
    np.testing.assert_allclose(values, plain_values, atol=1e-12)
    assert count * (4 if body in AT_ONCE else 1) == plain_count


@pytest.mark.parametrize(
    ("body", "loops", "count"),
    [
        ("norm(x[5 * k:5 * k + 5]) <= k", "k in range(3)", 2),
        ("norm(x[floor(sqrt(r)) == k], 3) <= k and sum(x[k:]) <= 1", "k in [1, 2, 3]", 6),
        ("abs(X[i, j] - x[j]) <= i - j", "i in range(4) for j in range(i) if i + j != 3", 1),
        ("row @ x <= norm(row)", "row in M", 1),
    ],
)
def test_other_loops_and_turns_of_unequal_width(body, loops, count):
    found, values = rows(f"all({body} for {loops})")
    np.testing.assert_allclose(values, rows(f"all({body} or false for {loops})")[1], atol=1e-12)
    assert found == count


@pytest.mark.parametrize(
    "body",
    [
        "x[k + 9] <= 1",
        "norm(X[k:k + 2], 2) <= 1",
        "X[:, k:k + 1] <= r[:4]",
        "max(X[k]) >= 1",
        "r[k] @ x <= 1",
        "k @ x <= 1",
    ],
)
def test_refuses_what_the_loop_refuses(body):
    found, plain = (
        errors_of(f"{PREAMBLE}assume all({body}{tail} for k in range(4))", params=PARAMS).diagnostics[0]
        for tail in ("", " or false")
    )
    assert (found.message, found.notes) == (plain.message, plain.notes)
