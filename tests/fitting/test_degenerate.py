"""Fits with no finite optimum, with many, or with none that is global."""

import numpy as np
import pytest
from helpers import ALL_BACKENDS, solved
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from infsup import ModelError


def glm(scheme, extra=""):
    signal = "param A\nparam b\nsignal x in reals(shape(A)[1])\n"
    return signal + f"observe y ~ {scheme}\ndata y = b\n{extra}\nfit f: likelihood"


LOGISTIC = "bernoulli(logit = A @ x)"


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_separation_names_the_direction(backend):
    with pytest.raises(ModelError, match=r"(?s)no finite fit exists.*direction is x\[1\] = 1\n"):
        solved(glm(LOGISTIC), backend, A=[[1, -2], [1, -1], [1, 1], [1, 2]], b=[0, 0, 1, 1])


@pytest.mark.parametrize("seed", range(40))
def test_existence_agrees_with_a_linear_program(seed):
    random = np.random.default_rng(seed)
    A = np.column_stack([np.ones(9), random.integers(-2, 3, size=(9, 2))])
    if seed % 2:
        b = random.integers(2, size=9) | (A[:, 1] > 0)
        scheme, rising, fixed = LOGISTIC, (2 * b - 1)[:, None] * A, A[:0]
    else:
        b = random.poisson(0.4, size=9)
        scheme, rising, fixed = "poisson(log = A @ x)", -A[b == 0], A[b > 0]
    gain = optimize.linprog(-rising.sum(axis=0), -rising, np.zeros(len(rising)), fixed, np.zeros(len(fixed)), (-1, 1))
    A = A * 10.0 ** random.integers(-6, 7, size=3)
    if gain.fun < -1e-9:
        with pytest.raises(ModelError, match="no finite fit"):
            solved(glm(scheme), A=A, b=b)
    else:
        assert solved(glm(scheme), A=A, b=b).solver_gap < 1e-12


def test_one_separated_group_among_many_rows():
    random = np.random.default_rng(0)
    A, b = random.normal(size=(40_000, 30)), random.integers(2, size=40_000)
    A[:, 7] = np.arange(40_000) < 300
    b[:300] = 0
    with pytest.raises(ModelError, match=r"direction is x\[7\] = -1\n"):
        solved(glm(LOGISTIC), A=A, b=b)


@pytest.mark.parametrize("offset", [1e3, 1e6])
@pytest.mark.parametrize("places", [[-2, -1, 1, 2], [-2, 0, 0, 2]])
def test_separation_far_from_the_origin(places, offset):
    with pytest.raises(ModelError, match="no finite fit"):
        solved(glm(LOGISTIC), A=np.column_stack([np.ones(4), np.add(places, offset)]), b=[0, 0, 1, 1])


def test_a_wide_softmax_fit_is_least_norm():
    random = np.random.default_rng(5)
    A = np.repeat(np.eye(70), 2, axis=0)
    tallies = 1 + random.multinomial(100, np.full(40, 1 / 40), size=140)
    text = "param A\nparam b\nsignal W in reals(70, 40)\nobserve y ~ discrete(logits = A @ W) repeat 140\n"
    fit, logs = solved(text + "data y = counts(b)\nfit f: likelihood", A=A, b=tallies), np.log(A.T @ tallies)
    assert fit.value["W"] == pytest.approx(logs - logs.mean(axis=1, keepdims=True), abs=1e-6)
    assert "least-norm" in fit.notes[0]


def test_a_slight_overlap_has_a_fit():
    fit = solved(glm(LOGISTIC), A=[[-1], [1e-6], [-1e-6], [1]], b=[0, 0, 1, 1])
    assert fit.value["x"] == pytest.approx([np.log(2e6)], rel=1e-5)


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
def test_a_constraint_stops_separation_only_if_it_blocks_the_direction(backend):
    data = {"A": [[-2], [-1], [1], [2]], "b": [0, 0, 1, 1]}
    assert solved(glm(LOGISTIC, "assume x <= 3"), backend, **data).value["x"] == pytest.approx([3])
    with pytest.raises(ModelError, match="no finite fit"):
        solved(glm(LOGISTIC, "assume x >= 3"), backend, **data)


def test_a_piece_without_a_finite_fit_matters_only_if_it_is_the_best():
    data = {"A": [[1, 0], [1, 0], [0, 1], [0, 1], [0, 1]], "b": [1, 1, 1, 1, 0]}
    fit = solved(glm(LOGISTIC, "assume x[1] == -9 or x[0] == 1"), **data)
    assert fit.value["x"] == pytest.approx([1, np.log(2)])
    with pytest.raises(ModelError, match="no finite fit"):
        solved(glm(LOGISTIC, "assume x[1] == 1 or x[0] == 1"), **data)


def test_a_category_that_never_occurs():
    with pytest.raises(ModelError, match="categories are separated"):
        solved("signal x in reals(3)\nobserve y ~ discrete(logits = x) repeat 3\ndata y = [0, 1, 1]\nfit f: likelihood")


@pytest.mark.parametrize("side", [4, 60])
@pytest.mark.parametrize("penalty", ["", "with penalty = norm((1 - eye(p)) * K, 1)"])
def test_a_singular_covariance(side, penalty):
    draws = np.random.default_rng(1).normal(size=(3, side))
    draws[:, 2] *= not penalty
    text = (
        f"param b\nlet p = {side}\nsignal K in symmetric(p)\nobserve y ~ gaussian(zeros(p), precision = K) repeat 3\n"
    )
    with pytest.raises(ModelError, match=r"K\[2, 2\] = 1\n" if penalty else "covariance is singular"):
        solved(text + f"data y = b\nfit f: likelihood {penalty}", b=draws)


@pytest.mark.parametrize("objective", ["x[0]^2 - x[1]", "abs(x[0]) - x[1]", "-x[1]"])
def test_an_objective_without_a_bound(objective):
    with pytest.raises(ModelError, match=r"direction is x\[1\] = 1\n"):
        solved(f"signal x in reals(2)\nfit f: minimize {objective}")


def test_impossible_data_and_empty_sets():
    with pytest.raises(ModelError, match="data are impossible"):
        solved(glm("poisson(A @ x)"), A=[[1], [0]], b=[2, 1])
    with pytest.raises(ModelError, match="no signal satisfies"):
        solved(glm("poisson(A @ x)", "assume x <= -1"), A=[[1], [2]], b=[2, 1])


def test_transport_between_unequal_masses():
    with pytest.raises(ModelError, match="same sum"):
        solved("signal p in simplex(2)\nfit f: minimize wasserstein(p, [1, 1], 1 - eye(2))")


def test_a_scheme_without_a_likelihood():
    with pytest.raises(ModelError, match="has no likelihood"):
        solved(glm("subgaussian(A @ x, sigma = 1)"), A=[[1]], b=[1])


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize(
    ("text", "shortest"),
    [
        ("fit f: minimize norm(x - 1, 1) + norm(x - 4, 1)", [1, 1]),
        ("assume x[0] >= 2\nfit f: minimize (x[0] + x[1] - 3)^2", [2, 1]),
        ("fit f: minimize (x[0] + x[1] - 3)^2 + 2 * norm(x, 1)", [1, 1]),
        ("assume x[0] >= 1 or x[0] <= -3\nfit f: minimize (x[0] + 1)^2 + x[1]^2", [1, 0]),
    ],
)
def test_ties_give_the_least_norm_solution(text, shortest, backend):
    fit = solved("signal x in reals(2)\n" + text, backend)
    assert fit.value["x"] == pytest.approx(shortest, abs=1e-6)
    assert "least-norm" in fit.notes[0]


PROCESS = """
    param t
    param b
    signal l in reals()
    signal v in reals()
    signal s in reals()
    observe y ~ gaussian_process(t, length = l, variance = v, noise = s)
    data y = b
    fit f: likelihood
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("stretch", "size"), [(1, 1), (1e6, 1e-7)])
def test_gaussian_process_agrees_with_scikit_learn(stretch, size):
    random = np.random.default_rng(2)
    t = np.sort(random.uniform(0, 10, 25))
    b = np.sin(t) + 0.2 * random.normal(size=25)
    kernel = ConstantKernel() * RBF() + WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0, n_restarts_optimizer=2, random_state=0).fit(t[:, None], b)
    fit = solved(PROCESS, t=t * stretch, b=b * size)
    found = [fit.value["v"] / size**2, fit.value["l"] / stretch, (fit.value["s"] / size) ** 2]
    assert found == pytest.approx(np.exp(peer.kernel_.theta), rel=1e-4)
    assert fit.objective - 25 * np.log(size) == pytest.approx(-peer.log_marginal_likelihood_value_, abs=1e-6)
    assert "local" in fit.notes[0]


@pytest.mark.parametrize("spread", ["cov", "precision"])
def test_an_unknown_mean_and_covariance(spread):
    b = np.random.default_rng(3).normal(size=(20, 2)) @ [[1, 500], [0, 1000]] + [5, -3000]
    text = f"param b\nsignal m in reals(2)\nsignal C in symmetric(2)\nobserve y ~ gaussian(m, {spread} = C) repeat 20\n"
    fit, S = solved(text + "data y = b\nfit f: likelihood", b=b), np.cov(b.T, bias=True)
    assert fit.value["m"] == pytest.approx(b.mean(axis=0))
    assert fit.value["C"] == pytest.approx(S if spread == "cov" else np.linalg.inv(S))
    assert fit.stderr["m"] == pytest.approx(np.sqrt(np.diag(S) / 20))
    assert fit.objective == pytest.approx(-stats.multivariate_normal(b.mean(axis=0), S).logpdf(b).sum())


def test_a_variance_as_a_signal():
    random = np.random.default_rng(4)
    A, b = random.normal(size=(15, 2)), random.normal(size=15)
    fit = solved("signal v in reals()\n" + glm("gaussian(A @ x, var = v)"), A=A, b=b)
    x, squares = np.linalg.lstsq(A, b)[:2]
    assert fit.value["x"] == pytest.approx(x)
    assert fit.value["v"] == pytest.approx(squares[0] / 15)
