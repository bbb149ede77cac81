"""Fits with penalties, constraints, unions and losses that are not smooth."""

import numpy as np
import pytest
from helpers import ALL_BACKENDS, solved
from scipy import optimize, stats
from scipy.special import expit
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import SVC

import infsup

REGRESSION = "param A\nparam b\nsignal x in reals(shape(A)[1])\n"
GAUSSIAN = REGRESSION + "observe y ~ gaussian(A @ x, sigma = 1)\ndata y = b\n"
LOGISTIC = REGRESSION + "observe y ~ bernoulli(logit = A @ x)\ndata y = b\n"
GRAPHICAL = """
    param draws
    param weight
    let n = shape(draws)[0]
    let p = shape(draws)[1]
    signal K in symmetric(p)
    observe y ~ gaussian(zeros(p), precision = K) repeat n
    data y = draws
    fit graph: likelihood with penalty = n / 2 * norm(weight * (1 - eye(p)) * K, 1)
"""


def problem(seed, rows=30, columns=6):
    random = np.random.default_rng(seed)
    A = random.normal(size=(rows, columns))
    eta = A[:, :3] @ [1.0, -1.0, 0.5]
    return A, eta + random.normal(size=rows), 2 * random.binomial(1, expit(eta)) - 1


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_lasso_has_exact_zeros(backend):
    A, b, _ = problem(0)
    fit = solved(GAUSSIAN + "fit best: likelihood with penalty = 9 * norm(x, 1), confidence = 0.9", backend, A=A, b=b)
    peer = Lasso(9 / 30, fit_intercept=False, tol=1e-14).fit(A, b).coef_
    assert fit.value["x"] == pytest.approx(peer, abs=1e-10)
    assert list(fit.value["x"] == 0) == list(peer == 0)
    assert fit.objective == pytest.approx(9 * np.abs(peer).sum() - stats.norm(A @ peer).logpdf(b).sum())
    assert fit.stderr is None and fit.interval is None


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_sparse_logistic_fit(backend):
    A, _, b = problem(1)
    fit = solved(LOGISTIC + "fit best: likelihood with penalty = 2 * norm(x, 1)", backend, A=A, b=b)
    peer = LogisticRegression(C=0.5, l1_ratio=1, solver="liblinear", fit_intercept=False, tol=1e-10).fit(A, b)
    assert fit.value["x"] == pytest.approx(peer.coef_[0], abs=1e-7)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_hinge_loss_with_a_norm_bound(backend):
    A, _, b = problem(2)
    peer = SVC(kernel="linear", tol=1e-10).fit(A, b)
    text = LOGISTIC + f"signal c in reals()\nassume norm(x) <= {float(np.linalg.norm(peer.coef_))!r}\n"
    fit = solved(text + "fit best: minimize sum(pos(1 - y * (A @ x + c)))", backend, A=A, b=b)
    assert fit.value["x"] == pytest.approx(peer.coef_[0], abs=1e-5)
    assert fit.objective == pytest.approx(np.maximum(1 - b * peer.decision_function(A), 0).sum(), rel=1e-6)
    assert not fit.notes


def test_hinge_loss_with_more_features_than_points():
    A, _, b = problem(2, rows=10, columns=20)
    text = LOGISTIC + "signal c in reals()\nfit best: minimize sum(pos(1 - y * (A @ x + c))) + sum_squares(x) / 2"
    peer = SVC(kernel="linear", tol=1e-10).fit(A, b)
    assert solved(text, A=A, b=b).value["x"] == pytest.approx(peer.coef_[0], abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_bounded_least_squares_in_any_units(seed):
    A, b, _ = problem(seed)
    random = np.random.default_rng(seed)
    units, noise, centre = 10 ** random.uniform(-9, 9, 6), 10 ** random.uniform(-9, 9), 1e6 * (seed % 2)
    text = REGRESSION + "param u\nparam s\nparam c\nassume (c - 0.3) * u <= x and x <= (c + 0.7) * u\n"
    text += "observe y ~ gaussian(A @ x, sigma = s)\ndata y = b\nfit best: likelihood"
    scaled = {"A": A / units * noise, "b": (b + centre * A.sum(axis=1)) * noise, "u": units, "s": noise, "c": centre}
    fit = solved(text, ["structured", "clarabel"][seed % 4 // 2], **scaled)
    expected = optimize.lsq_linear(A, b, (-0.3, 0.7), "bvls").x
    assert fit.value["x"] / units - centre == pytest.approx(expected, abs=1e-7)
    assert fit.stderr is None


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    "loss", ["norm(A @ x - b, 1)", "norm(A @ x - b)", "sum_squares(A @ x - b) / u + 5 * norm(x, 1)"]
)
def test_the_unit_of_an_objective_does_not_matter(loss, unit):
    A, b, _ = problem(3)
    plain, scaled = (solved(f"{REGRESSION}param u\nfit best: minimize {loss}", A=A, b=b * u, u=u) for u in (1, unit))
    assert scaled.value["x"] / unit == pytest.approx(plain.value["x"], abs=1e-8)
    assert scaled.objective / unit == pytest.approx(plain.objective)
    assert scaled.solver_gap < 1e-8


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_least_squares_in_a_ball(backend):
    A, b, _ = problem(4)

    def ridge(weight):
        return np.linalg.solve(A.T @ A + weight * np.eye(6), A.T @ b)

    expected = ridge(optimize.brentq(lambda weight: np.linalg.norm(ridge(weight)) - 0.5, 0, 1e4))
    fit = solved(GAUSSIAN + "assume norm(x) <= 0.5\nfit best: likelihood", backend, A=A, b=b)
    assert fit.value["x"] == pytest.approx(expected, abs=1e-11)
    assert np.linalg.norm(fit.value["x"]) <= 0.5 + 1e-13


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_a_slack_constraint_changes_nothing(backend):
    A, _, b = problem(5)
    free, held = (
        solved(LOGISTIC + extra + "fit best: likelihood", backend, A=A, b=b) for extra in ("", "assume norm(x) <= 50\n")
    )
    assert held.value["x"] == pytest.approx(free.value["x"], abs=1e-10)
    assert held.stderr["x"] == pytest.approx(free.stderr["x"])


def test_an_equality_leaves_the_errors_of_the_smaller_model():
    A, b, _ = problem(6)
    text = REGRESSION + "observe y ~ gaussian(A @ x)\ndata y = b\nfit best: likelihood with confidence = 0.95\n"
    tied = solved(text + "assume x[4] == x[5]", A=A, b=b)
    smaller = solved(text, A=np.column_stack([A[:, :4], A[:, 4] + A[:, 5]]), b=b)
    assert tied.interval["x"][:5] == pytest.approx(smaller.interval["x"])


def test_the_nearest_density_matrix():
    text = "param b\nsignal R in density(2)\nobserve y ~ gaussian(R, sigma = 1)\ndata y = b\nfit best: likelihood"
    b = np.array([[0.9, 0.6j], [-0.6j, 0.1]])
    top = np.linalg.eigh(b)[1][:, -1]
    assert solved(text, b=b).value["R"] == pytest.approx(np.outer(top, top.conj()), abs=1e-6)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_small_graphical_lasso(backend):
    S = 0.5 ** np.abs(np.subtract.outer(range(3), range(3)))
    fit = solved(GRAPHICAL, backend, draws=np.sqrt(3) * np.linalg.cholesky(S).T, weight=0.3)
    assert fit.objective / 1.5 - 3 * np.log(2 * np.pi) == pytest.approx(3 + 2 * np.log(0.96), abs=1e-9)
    assert fit.value["K"][0, 2] == 0


@pytest.mark.parametrize(("side", "count"), [(5, 30), (50, 40)])
@pytest.mark.parametrize("spread", [0, 5])
def test_graphical_lasso_agrees_with_scikit_learn_in_any_units(side, count, spread):
    draws, units = np.random.default_rng(7).normal(size=(count, side)), np.logspace(-spread, spread, side)
    draws[:, 1:] += 0.5 * draws[:, :-1]
    fit = solved(GRAPHICAL, draws=draws * units, weight=0.3 * np.outer(units, units))
    peer = graphical_lasso(draws.T @ draws / count, 0.3, tol=1e-10, enet_tol=1e-12)[1]
    assert fit.value["K"] * np.outer(units, units) == pytest.approx(peer, abs=1e-6)


@pytest.mark.parametrize("side", [4, 45])
def test_graphical_lasso_with_an_unknown_mean(side):
    draws = 100 + np.random.default_rng(7).normal(size=(60, side))
    text = GRAPHICAL.replace("zeros(p)", "m").replace("signal K", "signal m in reals(p)\nsignal K")
    fit = solved(text, draws=draws, weight=0.1)
    assert fit.value["m"] == pytest.approx(draws.mean(axis=0))
    assert fit.value["K"] == pytest.approx(
        graphical_lasso(np.cov(draws.T, bias=True), 0.1, tol=1e-10, enet_tol=1e-12)[1], abs=1e-6
    )


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
def test_a_very_wide_bound_does_not_disturb_the_least_norm_fit(backend):
    A, b, _ = problem(12, rows=8, columns=14)
    A[:, 0] *= np.sign(np.linalg.pinv(A)[0] @ b)
    fit = solved(GAUSSIAN + "assume abs(x) <= 1e9 and x[0] <= 0\nfit best: likelihood", backend, A=A, b=b)
    assert fit.value["x"] == pytest.approx([0, *np.linalg.pinv(A[:, 1:]) @ b], abs=1e-5)


@pytest.mark.parametrize(("side", "backend"), [(3, backend) for backend in ALL_BACKENDS] + [(60, "auto")])
def test_precision_of_tiny_covariances(side, backend):
    draws = 1e-5 * np.random.default_rng(8).normal(size=(2 * side, side))
    fit = solved(GRAPHICAL.split(" with ")[0], backend, draws=draws, weight=0)
    S = draws.T @ draws / len(draws)
    K = np.linalg.inv(S)
    assert fit.value["K"] == pytest.approx(K, abs=1e-8 * K.max())
    assert fit.objective == pytest.approx(-stats.multivariate_normal(cov=S).logpdf(draws).sum())
    if side == 3:
        assert fit.stderr["K"] == pytest.approx(np.sqrt((K**2 + np.outer(np.diag(K), np.diag(K))) / len(draws)))


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_wasserstein_fit_of_a_mixture(backend):
    grid = np.arange(6.0)
    parts, seen = stats.binom.pmf(grid[:, None], 5, [0.2, 0.8]), np.array([3, 5, 1, 2, 6, 3]) / 20
    text = "param P\nparam q\nparam C\nsignal w in simplex(2)\nfit best: minimize wasserstein(P @ w, q, C)"
    fit = solved(text, backend, P=parts, q=seen, C=np.abs(grid[:, None] - grid))
    peer = optimize.minimize_scalar(
        lambda w: stats.wasserstein_distance(grid, grid, parts @ [w, 1 - w], seen), (0.1, 0.5, 0.9), tol=1e-12
    )
    assert (fit.objective, fit.value["w"][0]) == pytest.approx((peer.fun, peer.x), abs=1e-7)


def test_a_union_is_fitted_piece_by_piece():
    text = "signal x in reals(2)\nassume x[0] >= 2 or x[1] <= -1 or norm(x) <= -1 + x[0] / 2\n"
    fit = solved(text + "observe y ~ gaussian(x, sigma = 1)\ndata y = [0.5, 0]\nfit best: likelihood")
    assert fit.value["x"] == pytest.approx([0.5, -1], abs=1e-10)


def test_given_accepts_the_best_change_point():
    b = np.repeat([0.0, 2.0], [7, 5]) + np.random.default_rng(9).normal(size=12) / 3
    text = """
        param b
        signal x in reals(12)
        signal before in reals()
        signal after in reals()
        hypothesis Change[k in range(1, 12)]: x[:k] == before and x[k:] == after
        observe y ~ gaussian(x)
        data y = b
        fit best: likelihood with given = Change
    """
    fit = solved(text, b=b)
    assert list(fit.accepted) == ["Change[7]"]
    assert (fit.value["before"], fit.value["after"]) == pytest.approx((b[:7].mean(), b[7:].mean()))
    for k in range(1, 12):
        variance = (k * b[:k].var() + (12 - k) * b[k:].var()) / 12
        assert fit.objectives[f"Change[{k}]"] == pytest.approx(6 * (np.log(2 * np.pi * variance) + 1))


def test_a_penalty_beside_unknown_noise_is_a_stationary_point():
    A, b, _ = problem(10)
    text = (
        REGRESSION + "observe y ~ gaussian(A @ x)\ndata y = b\nfit best: likelihood with penalty = 4 * sum_squares(x)"
    )
    fit = solved(text, A=A, b=b)
    peer = optimize.minimize(lambda x: 15 * np.log(np.square(A @ x - b).mean()) + 4 * x @ x, np.zeros(6), tol=1e-10)
    assert fit.value["x"] == pytest.approx(peer.x, abs=1e-6)
    assert "local" in fit.notes[0]


@pytest.mark.parametrize("iterations", [2, 4, 6])
def test_a_solver_that_stops_early_reports_its_true_gap(iterations):
    A, b, _ = problem(11)
    model = infsup.compile(REGRESSION + "fit best: minimize sum_squares(A @ x - b) + 20 * norm(x, 1)", A=A, b=b)
    peer = Lasso(1 / 3, fit_intercept=False, tol=1e-14).fit(A, b).coef_
    least = np.square(A @ peer - b).sum() + 20 * np.abs(peer).sum()
    fit = model.solve(backend="clarabel", iterations=iterations)["best"]
    assert fit.solver_gap == pytest.approx(1 - least / fit.objective, abs=1e-9)
