"""Absolute, hinge and l1 fits on many rows, on unscaled columns and with ties."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import solved
from scipy.optimize import linprog
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso, LogisticRegression

from infsup.backends.adapters.picos import Picos
from infsup.backends.protocol import Outcome, Status
from infsup.compiler.fitting import sizes
from infsup.model.errors import ModelError

HEAD = "param A\nparam b\nsignal x in reals(shape(A)[1])\n"
HINGE = "pos(1 - sign(b) * (A @ x))"


def survey(rows):
    """An intercept, an age, an income and a year."""
    rng = np.random.default_rng(1)
    columns = np.ones(rows), rng.integers(18, 90, rows), rng.lognormal(11, 0.6, rows), rng.integers(1990, 2020, rows)
    A = np.column_stack(columns)
    return A, A @ [-2, 0.03, 4e-6, 0] + rng.standard_t(2, rows)


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_quantile_regression_agrees_with_its_dual_linear_program(share):
    A, b = survey(5000)
    loss = f"sum({share} * pos(b - A @ x) + {1 - share} * pos(A @ x - b))"
    fit = solved(HEAD + f"fit f: minimize {loss}", A=A, b=b)
    dual = linprog(-b, A_eq=A.T, b_eq=np.zeros(4), bounds=(share - 1, share), method="highs-ipm")
    assert fit.value["x"] == pytest.approx(-dual.eqlin.marginals, rel=1e-6)
    assert fit.iterations < 50
    assert not fit.notes


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
@pytest.mark.parametrize("form", ["ridge", "ball", "squared"])
def test_hinge_losses_on_unscaled_columns(form, backend):
    A, b = survey(300)
    x = cp.multiply(cp.Variable(4), 1 / A.mean(axis=0))
    hinge = cp.pos(1 - cp.multiply(np.sign(b), A @ x))
    text, loss, constraints = {
        "ridge": (f"mean({HINGE}) + 0.01 * sum_squares(x[1:])", cp.mean(hinge) + 0.01 * cp.sum_squares(x[1:]), []),
        "ball": (f"sum({HINGE})\nassume norm(x[1:]) <= 1", cp.sum(hinge), [cp.norm(x[1:]) <= 1]),
        "squared": (f"sum_squares({HINGE})", cp.sum_squares(hinge), []),
    }[form]
    fit = solved(HEAD + f"fit f: minimize {text}", backend, A=A, b=b)
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(loss), constraints).solve("CLARABEL"), rel=1e-6)
    assert not fit.notes


@pytest.mark.parametrize(("loss", "rows"), [(f"sum_squares({HINGE})", 2500), ("norm(b - A @ x, 3)", 400)])
def test_a_strictly_convex_loss_is_not_called_tied(loss, rows):
    A, b = survey(rows)
    assert not solved(HEAD + f"fit f: minimize {loss}", A=A, b=b).notes


@pytest.mark.parametrize("seed", range(36))
def test_the_interior_point_method_returns_the_shortest_minimiser(seed, monkeypatch):
    monkeypatch.setattr(sizes, "_TINY_STEP", 0)
    rng = np.random.default_rng(seed)
    A = 1.0 * rng.integers(-1, 3, (rng.integers(2, 20), rng.integers(2, 7)))
    A[:, -1] = A[:, 0] if seed % 2 else A[:, -1]
    b, x = 1.0 * rng.integers(-3, 4, len(A)), cp.Variable(A.shape[1])
    text, loss = [
        ("norm(b - A @ x, 1)", cp.norm1(b - A @ x)),
        ("sum_squares(b - A @ x) + 2 * norm(x, 1)", cp.sum_squares(b - A @ x) + 2 * cp.norm1(x)),
        ("sum_squares(b - A @ x)", cp.sum_squares(b - A @ x)),
    ][seed % 3]
    known, constraints = [
        ("", []),
        ("assume x >= 0", [x >= 0]),
        ("assume sum(x) == 1 and abs(x) <= 1", [cp.sum(x) == 1, cp.abs(x) <= 1]),
    ][seed // 3 % 3]
    head = f"param A\nparam b\nsignal v in reals({x.size})\nlet x = v * {10.0 ** (7 * (seed % 4 - 1))}\n"
    fit = solved(f"{head}{known}\nfit f: minimize {text}", "structured", A=A, b=b)
    accuracy = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11}
    cp.Problem(cp.Minimize(loss + 1e-5 * cp.sum_squares(x)), constraints).solve("CLARABEL", **accuracy)
    assert fit.value["v"] * 10.0 ** (7 * (seed % 4 - 1)) == pytest.approx(x.value, abs=2e-3)
    assert fit.objective == pytest.approx(loss.value, abs=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(1000, 400), (100, 3000)])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_large_lasso_says_what_it_knows_of_ties(rows, columns, is_tied):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(rows, columns))
    b = 3 * A[:, :3].sum(axis=1) + rng.normal(size=rows)
    best = Lasso(0.5, fit_intercept=False, tol=1e-12).fit(A, b).coef_
    if is_tied:
        A, best = np.column_stack([A[:, 0], A]), np.r_[best[0] / 2, best[0] / 2, best[1:]]
    fit = solved(HEAD + f"fit f: minimize sum_squares(b - A @ x) + {rows} * norm(x, 1)", A=A, b=b)
    assert fit.value["x"] == pytest.approx(best, abs=1e-6)
    assert ((fit.value["x"] == 0) == (best == 0)).all()
    assert ("least-norm" if rows > columns else "test for ties") in fit.notes[0] if is_tied else not fit.notes


def test_a_large_sparse_softmax():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(500, 120))
    b = (A[:, :5] + rng.gumbel(size=(500, 5))).argmax(axis=1)
    text = "param A\nparam b\nsignal W in reals(120, 5)\nobserve y ~ discrete(logits = A @ W)\ndata y = b\n"
    fit = solved(text + "fit f: likelihood with penalty = 10 * norm(W, 1)", A=A, b=b)
    peer = LogisticRegression(C=0.1, l1_ratio=1, solver="saga", fit_intercept=False, tol=1e-9, random_state=0)
    assert fit.value["W"] == pytest.approx(peer.fit(A, b).coef_.T, abs=1e-6)


def test_an_unpenalised_column_that_separates_a_large_lasso():
    A = np.random.default_rng(0).normal(size=(1000, 300))
    text = "observe y ~ bernoulli(logit = A @ x)\ndata y = b\nfit f: likelihood with penalty = 9 * norm(x[1:], 1)"
    with pytest.raises(ModelError, match=r"direction is x\[0\] = 1\n"):
        solved(HEAD + text, A=A, b=A[:, 0] > 0)


@pytest.mark.parametrize("space", ["symmetric", "psd"])
def test_a_large_graphical_lasso(space):
    b = np.random.default_rng(0).normal(size=(200, 60))
    text = f"param b\nsignal K in {space}(60)\nobserve y ~ gaussian(zeros(60), precision = K) repeat 200\ndata y = b\n"
    fit = solved(text + "fit f: likelihood with penalty = 10 * norm((1 - eye(60)) * K, 1)", b=b)
    assert fit.value["K"] == pytest.approx(graphical_lasso(b.T @ b / 200, 0.1, tol=1e-10, enet_tol=1e-12)[1], abs=1e-7)
    assert fit.iterations < 50
    assert not fit.notes


def test_a_wasserstein_fit_on_a_fine_grid():
    grid, q = np.linspace(0, 1, 80), np.random.default_rng(0).dirichlet(np.ones(80))
    A = np.exp(-((grid[:, None] - [0.2, 0.5, 0.8]) ** 2) / 0.02)
    A, w = A / A.sum(axis=0), cp.Variable(3, nonneg=True)
    text = "param A\nparam q\nparam C\nsignal w in simplex(3)\nfit f: minimize wasserstein(A @ w, q, C)"
    fit = solved(text, A=A, q=q, C=np.abs(grid[:, None] - grid))
    on_a_line = cp.Problem(cp.Minimize(cp.norm1(cp.cumsum(A @ w - q)) / 79), [cp.sum(w) == 1])
    assert fit.objective == pytest.approx(on_a_line.solve("CLARABEL"), rel=1e-6)


def test_matrix_completion():
    rng = np.random.default_rng(2)
    M, seen = rng.normal(size=(30, 1)) * rng.normal(size=25), rng.random((30, 25)) < 0.6
    text = "param M\nparam m\nsignal X in reals(30, 25)\nassume X[m] == M[m]\nfit f: minimize nuclear_norm(X)"
    fit = solved(text, M=M, m=seen)
    assert fit.value["X"] == pytest.approx(M, abs=1e-6)
    assert fit.backend == "structured"


def test_a_penalty_that_is_only_a_weight_or_has_none():
    text = "signal x in reals()\nobserve y ~ gaussian(x, sigma = 2)\ndata y = 1\nfit f: likelihood with penalty = "
    assert solved(text + "0 * abs(x)").stderr["x"] == pytest.approx(2)
    with pytest.raises(ModelError, match="would not change the fit"):
        solved(text + "0.1")


@pytest.mark.parametrize("shift", [1e6, 1e9])
def test_a_shift_of_the_data_moves_only_the_intercept(shift):
    A, b = survey(2000)
    plain, shifted = (solved(HEAD + "fit f: minimize norm(b - A @ x, 1)", A=A, b=b + each) for each in (0, shift))
    assert shifted.value["x"] - [shift, 0, 0, 0] == pytest.approx(plain.value["x"], rel=1e-3)
    assert not shifted.notes


def test_a_result_names_the_method_that_did_the_work(monkeypatch):
    text = HEAD + "observe y ~ poisson(log = A @ x)\ndata y = b\nfit f: likelihood"
    data = {"A": np.ones((2, 1)), "b": [2, 4]}
    assert solved(text + " with iterations = 2", "picos", **data).backend == "structured"
    monkeypatch.setattr(Picos, "solve", lambda *_: Outcome(Status.FAILED))
    fit = solved(text, "picos", **data)
    assert fit.value["x"] == pytest.approx([np.log(3)])
    assert fit.backend == "structured"
    assert "picos gave no sound point" in fit.notes[0]
    assert "up to rounding" in fit.guarantee()
