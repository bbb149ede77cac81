"""On every kind of set, no signal has a larger error than the proved risk, however early the solver stops."""

import itertools

import numpy as np
import pytest
from helpers import solved

import infsup

N = 4
RNG = np.random.default_rng(3)
A, M, POINTS = RNG.standard_normal((3, N)), RNG.standard_normal((N, N)), RNG.standard_normal((6, N))
SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=N)))
GAUSSIAN = RNG.standard_normal((20_000, N))
AXES = np.vstack([np.eye(N), -np.eye(N)])
STEPS = np.triu(np.ones((N + 1, N)))


def sphere(p):
    directions = np.vstack([GAUSSIAN, AXES, SIGNS])
    return directions / np.linalg.norm(directions, p, axis=1, keepdims=True)


def boundary(holds, inside=0.0):
    """Points of a convex set's boundary, by bisection from a point inside."""
    directions, low, high = sphere(2), 0.0, 20.0
    for _ in range(40):
        middle = (low + high) / 2 + np.zeros(len(directions))
        is_in = holds(inside + middle[:, None] * directions)
        low, high = np.where(is_in, middle, low), np.where(is_in, high, middle)
    return inside + low[:, None] * directions


def norm(x, p=2):
    return np.linalg.norm(x, p, axis=1)


def singular(x):
    return np.linalg.svd(x.reshape(-1, 2, 2), compute_uv=False)


# The model's text, some signals that it allows, and how far the risk may exceed the largest error among them.
SETS = {
    "box": ("abs(x) <= 1", lambda: SIGNS, 1.1),
    "bounds stated apart": ("x <= 3 and 2 * x >= 2", lambda: SIGNS + 2, 1.1),
    "one by one": ("all(x[k]^2 <= 1 for k in range(4))", lambda: SIGNS, 1.1),
    "largest entry": ("max(abs(M @ x)) <= 1", lambda: SIGNS @ np.linalg.inv(M).T, 1.1),
    "max and min": ("max(x) <= 1 and min(x) >= 0", lambda: (SIGNS + 1) / 2, 1.1),
    "l3 ball": ("norm(abs(x), 3) <= 1", lambda: sphere(3), 1.1),
    "norm of squares": ("norm(x^2, 2) <= 1", lambda: sphere(4), 1.1),
    "sum of squares": (
        "norm(x)^2 + 3 * sum_squares(diff(x)) <= 1",
        lambda: boundary(lambda x: norm(x) ** 2 + 3 * norm(np.diff(x)) ** 2 <= 1),
        1.01,
    ),
    "ball on a plane": (
        "norm(x) <= 1 and sum(x) == 1",
        lambda: 0.25 + 0.75**0.5 * (v := GAUSSIAN - GAUSSIAN.mean(axis=1, keepdims=True)) / norm(v)[:, None],
        1.001,
    ),
    "fixed entry": ("abs(x) <= 1 and x[0] == 0.5", lambda: np.column_stack([SIGNS[:, 0] * 0 + 0.5, SIGNS[:, 1:]]), 1.1),
    "sum of sets": (
        "x in box(-ones(4), ones(4)) + ball(4, radius = 0.5)",
        lambda: np.sign(GAUSSIAN) + sphere(2)[: len(GAUSSIAN)] / 2,
        1.1,
    ),
    "simplex of budgets": (
        "x in ellitope([diag([1, 1, 0, 0]), diag([0, 0, 4, 4])], T = simplex(2))",
        lambda: sphere(2) * [1, 1, 0.5, 0.5],
        1.01,
    ),
    "disc of budgets": (
        "x in ellitope([diag(eye(4)[k]) for k in range(4)], T = ball(4, radius = 4))",
        lambda: 2 * sphere(4),
        1.1,
    ),
    "l1 ball": ("norm(x, 1) <= 2", lambda: 2 * AXES, 1.0001),
    "shifted l1 ball": ("sum(abs(M @ x - 1)) <= 1", lambda: (AXES + 1) @ np.linalg.inv(M).T, 1.0001),
    "l1.5 ball": ("x in ball(4, p = 1.5)", lambda: sphere(1.5), 1.1),
    "l1 and box": (
        "norm(x, 1) <= 2 and abs(x) <= 1",
        lambda: np.array([a + b for a in AXES for b in AXES if a @ b == 0]),
        1.15,
    ),
    "l1 ball beside a cut line": (
        "norm(x[1:], 1) <= 1 and x[0] >= 0 and x[0] + x[1] <= 5",
        lambda: np.array([[first, *v[1:]] for v in AXES for first in (0, 5 - v[1])]),
        1.3,
    ),
    "simplex": ("x in simplex(4)", lambda: np.eye(N), 1.0001),
    "simplex in a box": ("0 <= x <= 1 and sum(x) == 1", lambda: np.eye(N), 1.0001),
    "monotone": ("0 <= x <= 1 and diff(x) >= 0", lambda: STEPS, 1.0001),
    "cut cube": ("0 <= x <= 1 and sum(x) <= 2", lambda: (SIGNS[SIGNS.sum(axis=1) <= 0] + 1) / 2, 1.1),
    "positive ball": ("x >= 0 and norm(x) <= 1", lambda: np.vstack([abs(sphere(2)), np.eye(N), np.zeros(N)]), 1.15),
    "lens": (
        "norm(x) <= 1 and norm(x - [1.5, 0, 0, 0]) <= 1",
        lambda: boundary(lambda x: (norm(x) <= 1) & (norm(x - 1.5 * AXES[0]) <= 1), 0.75 * AXES[0]),
        1.05,
    ),
    "points": ("x in points(P)", lambda: POINTS, 1.0001),
    "hull": ("x in hull(points(P))", lambda: POINTS, 1.0001),
    "hull of balls": (
        "x in hull(ball(4) | (ball(4, radius = 0.5) + 2 * ones(4)))",
        lambda: np.vstack([sphere(2), sphere(2) / 2 + 2]),
        1.01,
    ),
    "hull in a box": ("x in hull(points(2 * concat([eye(4), -eye(4)]))) and abs(x) <= 1", lambda: SIGNS / 2, 2.5),
    "union with an empty piece": ("abs(x) <= 1 and (x[0] >= 2 or x[0] >= 0)", lambda: SIGNS.clip([0, -1, -1, -1]), 1.1),
    "spectral": ("spectral_norm(reshape(x, (2, 2))) <= 1", lambda: boundary(lambda x: singular(x)[:, 0] <= 1), 1.15),
    "nuclear": ("nuclear_norm(reshape(x, (2, 2))) <= 1", lambda: boundary(lambda x: singular(x).sum(1) <= 1), 1.05),
    "sum of norms": (
        "norm(x) + norm(diff(x)) <= 1",
        lambda: boundary(lambda x: norm(x) + norm(np.diff(x)) <= 1),
        1.6,
    ),
    "cone": (
        "norm(x[1:]) <= x[0] and x[0] <= 1",
        lambda: boundary(lambda x: (norm(x[:, 1:]) <= x[:, 0]) & (x[:, 0] <= 1), AXES[0] / 2),
        1.3,
    ),
    "range": (
        "max(x) - min(x) <= 1 and abs(sum(x)) <= 1",
        lambda: boundary(lambda x: (np.ptp(x, axis=1) <= 1) & (abs(x.sum(axis=1)) <= 1)),
        1.7,
    ),
}


def model(formula, options=""):
    text = f"param A\nparam M\nparam P\nsignal x in reals(4)\nassume {formula}\n"
    return infsup.compile(
        text + f"observe y ~ gaussian(A @ x, sigma = 0.3)\nestimate e: x {options}", A=A, M=M, P=POINTS
    )


def worst_error(found, signals):
    biases = signals @ (found.weights @ A - np.eye(N)).T + found.offset
    return np.sqrt((biases**2).sum(axis=1).max() + 0.09 * np.sum(found.weights**2))


@pytest.mark.parametrize("name", SETS)
def test_the_risk_is_valid_and_tight(name):
    formula, signals, slack = SETS[name]
    signals = signals()
    found = model(formula).solve(backend="clarabel")["e"]
    assert worst_error(found, signals) <= found.risk <= slack * worst_error(found, signals)
    assert found.solver_gap <= 1e-4
    direct = model(formula).solve(backend="structured")["e"]
    assert max(worst_error(direct, signals), found.risk * (1 - 2e-4)) <= direct.risk <= 2 * found.risk
    assert direct.solver_gap <= 1e-4
    for backend, iterations in (("clarabel", 1), ("clarabel", 4), ("structured", 2)):
        early = model(formula).solve(backend=backend, iterations=iterations)["e"]
        assert worst_error(early, signals) <= early.risk


@pytest.mark.parametrize("name", ["box", "l1 ball", "lens", "cut cube", "spectral", "simplex of budgets"])
@pytest.mark.parametrize("backend", ["clarabel", "structured"])
def test_given_weights_are_certified(name, backend):
    formula, signals, slack = SETS[name]
    found = model(formula, "with weights = pinv(A) / 2, offset = 0.1").solve(backend=backend)["e"]
    assert found.weights == pytest.approx(np.linalg.pinv(A) / 2) and found.offset == pytest.approx(0.1)
    worst = worst_error(found, signals())
    assert worst <= found.risk <= worst * (slack + 0.05 if backend == "clarabel" else 2)


@pytest.mark.parametrize(("name", "is_outer"), [("box", False), ("simplex", False), ("lens", True), ("range", True)])
def test_an_outer_set_is_reported(name, is_outer):
    found = model(SETS[name][0]).solve()["e"]
    assert any("simpler set" in note for note in found.notes) == is_outer


def test_density_matrices():
    found = solved("signal r in density(2)\nobserve y ~ gaussian(r, sigma = 0.5)\nestimate e: r")
    # The Bloch ball has squared radius 1/2 in three directions, each seen with variance 1/8.
    assert found.risk**2 == pytest.approx(0.5 * 0.375 / 0.875, rel=2e-4)


def test_a_spectratope_with_a_budget():
    """With one matrix of side 1 for each coordinate, a spectratope is an ellitope."""
    tail = ", T = ball(2))\nobserve y ~ gaussian([[1, 2], [0, 1]] @ x, sigma = 1)\nestimate e: x"
    spectratope = solved("signal x in spectratope([[[[1]], [[0]]], [[[0]], [[1]]]]" + tail)
    ellitope = solved("signal x in ellitope([diag([1, 0]), diag([0, 1])]" + tail)
    assert spectratope.risk == pytest.approx(ellitope.risk, rel=1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        "x >= 1 and x[0] <= 0",
        "norm(x) <= 1 and x[0] >= 2",
        "norm(x) <= 1 and sum(x) == 3",
        "sum(x) == 1 and 2 * sum(x) == 3",
        "norm(x) <= -1",
        "norm(x) <= 1 and norm(x - 2) <= 1",
        "norm(x, 1) <= 1 and x == 0.4",
    ],
)
def test_an_empty_set_is_an_error(formula):
    with pytest.raises(infsup.ModelError, match="no signal satisfies"):
        model(formula).solve()


@pytest.mark.parametrize("formula", ["x >= 0", "abs(A @ x) <= 1", "diff(x) >= 0"])
def test_an_unseen_direction_is_named(formula):
    with pytest.raises(infsup.ModelError, match=r"cannot be seen is x\[0\]"):
        model(formula).solve()


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize(
    "formula", ["abs(diff(x)) <= 1", "0 <= diff(x) <= 2", "norm(diff(x), 1) <= 1", "max(x) - min(x) <= 1"]
)
def test_free_directions_have_no_bias(formula, backend):
    found = model(formula).solve(backend=backend)["e"]
    assert found.weights @ A @ np.ones(N) == pytest.approx(np.ones(N), abs=1e-7)
    assert worst_error(found, STEPS + 1e3) <= found.risk + 2e3 * found.leak
    assert found.leak < 1e-7 and found.solver_gap <= 1e-4


def test_without_any_bound_it_is_least_squares():
    text = (
        "param A\nsignal x in reals(3)\nassume x >= 0\nobserve y ~ gaussian(A.T @ x, sigma = 2) repeat 4\nestimate e: x"
    )
    found = solved(text, A=A)
    assert found.weights == pytest.approx(np.linalg.pinv(A.T))
    assert found.risk**2 == pytest.approx(np.trace(np.linalg.inv(A @ A.T)))


@pytest.mark.parametrize(
    ("budget", "squared"),
    [("sum_squares(t) <= 1", 4 / 3), ("t^2 <= 1", 2), ("sum_squares(t + 1) <= 9", 4 / 3)],
)
def test_squares_may_describe_the_budget(budget, squared):
    text = f"""
    signal x in ellitope([outer(e, e) for e in eye(4)], T = {{t in reals(4): t >= 0 and {budget}}})
    observe y ~ gaussian(x, sigma = 1)
    estimate e: x
    """
    assert solved(text).risk ** 2 == pytest.approx(squared, rel=2e-4)
