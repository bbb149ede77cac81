"""The ellitope view: what it recognises, that it holds the set, and that its bounds are proofs."""

import itertools

import numpy as np
import pytest

import infsup
from infsup.backends.ellitope.forms import Multipliers
from infsup.compiler.sets.ellitope.cover import Coverer
from infsup.model.formulas import pieces
from infsup.model.operators import dense


def views(formula):
    text = f"signal x in reals(4)\nassume {formula}\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x"
    problem = infsup.compile(text).problem
    coverer = Coverer([signal.variable for signal in problem.signals])
    return [view for piece in pieces(problem.known) for view in coverer.ellitopes(piece)]


@pytest.mark.parametrize(
    ("formula", "dimension", "constraints", "lines"),
    [
        ("abs(x) <= 1 and norm(diff(x)) <= 0.5", 4, 5, 0),
        ("x <= 1 and -3 * x <= 6 and abs(x) <= 7", 4, 4, 0),
        ("abs(x) <= 1 and x >= 0", 4, 4, 0),
        ("norm(x, inf) <= 1 and sum(x) <= 4", 4, 4, 0),
        ("x[0]^2 + 2 * x[1]^2 <= 1", 2, 1, 2),
        ("norm(x, 3)^2 <= 4", 4, 4, 0),
        ("abs(diff(x, order = 2)) <= 1", 2, 2, 2),
        ("norm(x) <= 1 and norm(x[:2]) <= 0", 2, 1, 0),
        ("norm(x) <= 1 and x[0] >= 0.5 and x[0] <= 0.5", 3, 1, 0),
        ("x in ones(4, 2) @ ball(2)", 2, 1, 0),
        ("x in product(ball(2), box([0, 0], [1, 2]))", 4, 3, 0),
        ("x in preimage(ones(1, 4), ball(1))", 1, 1, 3),
        ("spectral_norm(reshape(x, (2, 2))) <= 1", 4, 2, 0),
    ],
)
def test_exact_views(formula, dimension, constraints, lines):
    (view,) = views(formula)
    assert view.is_exact
    assert (view.body.dimension, view.body.limits.count, view.lines.shape[1]) == (dimension, constraints, lines)


@pytest.mark.parametrize(
    ("formula", "holds"),
    [
        ("x >= 0 and norm(x) <= 1", lambda x: (x >= 0).all(axis=1) & ((x**2).sum(axis=1) <= 1)),
        ("norm(x, 1) <= 1.5", lambda x: abs(x).sum(axis=1) <= 1.5),
        ("abs(x) <= 1 and sum(pos(x)) <= 1", lambda x: x.clip(0).sum(axis=1) <= 1),
        ("abs(x) <= 1 and norm(x - 1) <= 2", lambda x: ((x - 1) ** 2).sum(axis=1) <= 4),
        ("abs(x) <= 1 and x[0]^2 <= x[1]", lambda x: x[:, 0] ** 2 <= x[:, 1]),
    ],
)
def test_an_outer_view_holds_the_set(formula, holds):
    (view,) = views(formula)
    signals = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=4)))
    y = np.linalg.solve(dense(view.image), (signals[holds(signals)] - view.centre).T)
    points, body = np.vstack([y, np.ones(y.shape[1])]), view.lifted
    lengths = np.add.reduceat((body.rows @ points) ** 2, np.flatnonzero(np.diff(body.groups, prepend=-1)))
    assert not view.is_exact and lengths.max() <= 1 + 1e-12 and (view.cuts @ points >= 0).all()


@pytest.mark.parametrize(
    ("formula", "vertices"),
    [
        ("x in simplex(4)", np.eye(4)),
        ("0 <= x <= 1 and diff(x) >= 0", np.triu(np.ones((5, 4)))),
        ("norm(x - 1, 1) <= 2 and abs(x - 1) <= 9", 1 + 2 * np.vstack([np.eye(4), -np.eye(4)])),
    ],
)
def test_vertices_are_found(formula, vertices):
    (view,) = views(formula)
    assert sorted(map(tuple, view.vertices.T.round(6))) == sorted(map(tuple, vertices))


def test_a_hull_opens_only_where_nothing_cuts_it():
    assert len(views("x in hull(points(eye(4)))")) == 4
    (view,) = views("x in hull(points(eye(4))) and x[0] <= 0.5")
    assert view.is_outer


@pytest.mark.parametrize("seed", range(5))
def test_any_multipliers_prove_a_bound(seed):
    rng, (view,) = np.random.default_rng(seed), views("abs(x) <= [1, 2, 3, 4]")
    F = rng.standard_normal((3, 4))
    corners = np.array(list(itertools.product([-1, 1], repeat=4))) * [1, 2, 3, 4]
    W = dense(F @ view.image).T @ dense(F @ view.image)
    proved = view.body.largest(W, Multipliers(10.0 ** rng.integers(-3, 3) * rng.standard_normal(4)))
    assert ((corners @ F.T) ** 2).sum(axis=1).max() <= proved < np.inf
