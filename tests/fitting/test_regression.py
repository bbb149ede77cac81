"""Smooth fits against published figures, statsmodels and scikit-learn."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from helpers import ALL_BACKENDS, solved
from scipy import stats
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import infsup


def regression(scheme, options="", data="b"):
    return f"""
        param A
        param b
        signal x in reals(shape(A)[1])
        observe y ~ {scheme}
        data y = {data}
        fit best: likelihood {options}
    """


def design(seed, rows=80, columns=4):
    random = np.random.default_rng(seed)
    A = np.column_stack([np.ones(rows), random.normal(size=(rows, columns - 1))])
    return random, A, A @ random.normal(size=columns) / np.sqrt(columns)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_small_logistic_fit(backend):
    A = np.column_stack([np.ones(6), np.arange(6)])
    fit = solved(regression("bernoulli(logit = A @ x)"), backend, A=A, b=[-1, -1, 1, -1, 1, 1])
    assert fit.objective == pytest.approx(2.477987, abs=1e-6)
    assert fit.value["x"] == pytest.approx([-3.035069, 1.214028], abs=1e-6)
    assert fit.solver_gap < 1e-12
    assert fit.backend.startswith(backend)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("family", ["gaussian", "logistic", "binomial", "poisson", "rates"])
def test_agrees_with_statsmodels(family, backend):
    random, A, eta = design(1, rows=40)
    data = "b"
    if family == "gaussian":
        scheme, b = "gaussian(A @ x)", eta + random.normal(size=eta.size)
        peer = sm.OLS(b, A).fit()
    elif family == "logistic":
        scheme, b = "bernoulli(logit = A @ x)", random.binomial(1, expit(eta))
        peer = sm.GLM(b, A, sm.families.Binomial()).fit(tol=1e-14)
    elif family == "binomial":
        scheme, b, data = "bernoulli(logit = A @ x) repeat 7", random.binomial(7, expit(eta)), "counts(b)"
        peer = sm.GLM(np.column_stack([b, 7 - b]), A, sm.families.Binomial()).fit(tol=1e-14)
    elif family == "poisson":
        scheme, b = "poisson(log = A @ x)", random.poisson(np.exp(eta))
        peer = sm.GLM(b, A, sm.families.Poisson()).fit(tol=1e-14)
    else:
        scheme, b = "poisson(A @ x)", random.poisson(30 + 3 * eta)
        with pytest.warns(match="domain"):
            peer = sm.GLM(b, A, sm.families.Poisson(sm.families.links.Identity())).fit(
                tol=1e-14, tol_criterion="params"
            )
    fit = solved(regression(scheme, "with confidence = 0.9", data), backend, A=A, b=b)
    assert fit.value["x"] == pytest.approx(peer.params, abs=1e-7)
    assert fit.stderr["x"] == pytest.approx(peer.bse, rel=1e-6)
    assert fit.interval["x"] == pytest.approx(peer.conf_int(0.1), abs=1e-6)
    assert fit.objective == pytest.approx(-peer.llf, rel=1e-10)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize("has_rare_column", [False, True])
def test_tall_fit_from_sampled_hessians(family, has_rare_column):
    random, A, eta = design(2, rows=30_000, columns=35)
    A[:, 1:] = A[:, 1:] @ np.triu(np.ones((34, 34))) * np.logspace(-3, 3, 34)
    if has_rare_column:
        A[8:, -1] = 0
    if family == "logistic":
        scheme, b, law = "bernoulli(logit = A @ x)", random.binomial(1, expit(eta)), sm.Logit
    else:
        scheme, b, law = "poisson(log = A @ x)", random.poisson(np.exp(eta)), sm.Poisson
    fit = solved(regression(scheme), A=A, b=b)
    peer = law(b, A).fit(fit.value["x"].round(5), disp=False)
    assert np.abs((fit.value["x"] - peer.params) / peer.bse).max() < 1e-4
    assert pickle.loads(pickle.dumps(fit)).stderr["x"] == pytest.approx(peer.bse, rel=1e-6)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_softmax_is_least_norm_and_agrees_with_scikit_learn(backend):
    random, A, _ = design(3, rows=40, columns=2)
    b = np.array([random.choice(3, p=row) for row in softmax(A @ random.normal(size=(2, 3)), axis=1)])
    text = regression("discrete(logits = A @ x)").replace("reals(shape(A)[1])", "reals(2, 3)")
    fit = solved(text, backend, A=A, b=b)
    peer = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-12, solver="newton-cg").fit(A, b)
    assert fit.value["x"] == pytest.approx(peer.coef_.T - peer.coef_.mean(axis=0)[:, None], abs=1e-6)
    assert "not unique" in fit.notes[0]
    assert fit.stderr is None


def test_a_tall_fit_with_a_strong_signal_takes_few_steps():
    random, A, eta = design(10, rows=30_000, columns=35)
    b = random.binomial(1, expit(100 * eta))
    fit = solved(regression("bernoulli(logit = A @ x)"), A=A, b=b)
    assert np.abs(A.T @ (expit(A @ fit.value["x"]) - b)).max() < 1e-6
    assert fit.iterations < 30


def test_wide_sparse_logistic_fit():
    random = np.random.default_rng(4)
    A, b = sp.random_array((500, 3000), density=0.01, rng=random, format="csr"), random.integers(2, size=500)
    fit = solved(regression("bernoulli(logit = A @ x)", "with penalty = sum_squares(x) / 2"), A=A, b=b)
    peer = LogisticRegression(fit_intercept=False, tol=1e-12, solver="newton-cg").fit(A, b)
    assert fit.value["x"] == pytest.approx(peer.coef_[0], abs=1e-6)


def exact_least_squares(A, b):
    A, b = (np.vectorize(Fraction, otypes=[object])(np.asarray(array, float)) for array in (A, b))
    system = np.column_stack([A.T @ A, A.T @ b])
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        for row in set(range(len(system))) - {pivot}:
            system[row] -= system[row, pivot] * system[pivot]
    return system[:, -1].astype(float)


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
@pytest.mark.parametrize(("degree", "noise"), [(3, 1.0), (6, 0.0), (6, 1e3), (9, 1e-3), (10, 1.0)])
def test_ill_conditioned_least_squares_is_as_good_as_qr(degree, noise, backend):
    A = np.vander(np.linspace(3, 9, 40), degree + 1)
    b = A @ np.ones(degree + 1) + noise * np.random.default_rng(5).normal(size=40)
    exact, (Q, R) = exact_least_squares(A, b), np.linalg.qr(A)
    found = solved(regression("gaussian(A @ x, sigma = 0.3)"), backend, A=A, b=b).value["x"]
    assert np.abs(found / exact - 1).max() <= 10 * np.abs(np.linalg.solve(R, Q.T @ b) / exact - 1).max()


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_collinear_columns_give_the_least_norm_solution(backend):
    random, A, eta = design(6, rows=20)
    A, b = np.column_stack([A, 1000 * A[:, 1], A[:, 2] - A[:, 3]]), eta + random.normal(size=20)
    fit = solved(regression("gaussian(A @ x)"), backend, A=A, b=b)
    assert fit.value["x"] == pytest.approx(np.linalg.pinv(A) @ b, abs=1e-10)
    assert "least-norm" in fit.notes[0]
    assert fit.sigma["y"] == pytest.approx(np.sqrt(np.linalg.lstsq(A[:, :4], b)[1][0] / 16))


def test_correlated_noise_and_repeats():
    random, A, eta = design(7, rows=6, columns=2)
    C = np.cov(random.normal(size=(6, 20)))
    b = random.multivariate_normal(eta, C, size=3)
    fit = solved("param C\n" + regression("gaussian(A @ x, cov = C) repeat 3"), A=A, b=b, C=C)
    assert fit.value["x"] == pytest.approx(sm.GLS(b.mean(axis=0), A, C).fit().params)
    assert fit.stderr["x"] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(3 * A.T @ np.linalg.solve(C, A)))))
    assert fit.objective == pytest.approx(-stats.multivariate_normal(A @ fit.value["x"], C).logpdf(b).sum())


def test_an_entry_without_noise_is_matched_exactly():
    fit = solved(regression("gaussian(A @ x, sigma = [0, 1, 1])"), A=[[1, 1], [1, 0], [0, 1]], b=[4, 1, 1])
    assert fit.value["x"] == pytest.approx([2, 2], abs=1e-12)
    assert fit.stderr["x"] == pytest.approx([0.5**0.5] * 2)


def test_an_exact_fit_has_no_noise_to_estimate():
    fit = solved(regression("gaussian(A @ x)"), A=[[1, 0], [1, 1], [1, 2]], b=[1, 3, 5])
    assert fit.value["x"] == pytest.approx([1, 2])
    assert fit.objective is None
    assert fit.sigma["y"] == 0


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("link", ["log = A @ x", "A @ x"])
def test_counts_of_ten_billion(link, backend):
    A, b = np.repeat(np.eye(2), 2, axis=0), np.array([1e10 + 1e5, 1e10 - 1e5, 3e10 + 2e5, 3e10 - 2e5])
    fit = solved(regression(f"poisson({link})"), backend, A=A, b=b)
    means = np.array([1e10, 3e10])
    assert fit.value["x"] == pytest.approx(np.log(means) if "log" in link else means, rel=1e-11)
    assert fit.stderr["x"] == pytest.approx(1 / np.sqrt(2 * means) if "log" in link else np.sqrt(means / 2))
    assert fit.objective == pytest.approx(-stats.norm(A @ means, np.sqrt(A @ means)).logpdf(b).sum(), abs=1e-6)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_category_shares(backend):
    text = (
        "signal p in simplex(3)\nobserve y ~ discrete(p) repeat 50\ndata y = counts([5, 15, 30])\nfit best: likelihood"
    )
    fit, shares = solved(text, backend), np.array([0.1, 0.3, 0.6])
    assert fit.value["p"] == pytest.approx(shares, abs=1e-11)
    assert fit.stderr["p"] == pytest.approx(np.sqrt(shares * (1 - shares) / 50))
    assert fit.objective == pytest.approx(-stats.multinomial(50, shares).logpmf([5, 15, 30]))


def test_a_chance_from_single_draws():
    fit = solved("signal p in reals()\nobserve y ~ bernoulli(p) repeat 4\ndata y = [1, 0, 0, 0]\nfit best: likelihood")
    assert (fit.value["p"], fit.stderr["p"]) == pytest.approx((0.25, np.sqrt(3 / 64)))
    assert fit.objective == pytest.approx(-np.log(0.25 * 0.75**3))


def test_more_iterations_come_closer_and_the_gap_tells_how_close():
    random, A, eta = design(8)
    b = random.binomial(1, expit(2 * eta))
    least = -sm.Logit(b, A).fit(disp=False).llf
    fits = [solved(regression("bernoulli(logit = A @ x)", f"with iterations = {k}"), A=A, b=b) for k in (1, 2, 3)]
    excesses = [1 - least / fit.objective for fit in fits]
    assert excesses[0] > excesses[1] > excesses[2] > 0
    assert [fit.solver_gap for fit in fits] == pytest.approx(excesses, rel=0.3)
    assert fits[0].stderr is None


@pytest.mark.parametrize("scheme", ["bernoulli(logit = A @ x)", "poisson(log = A @ x)"])
@pytest.mark.parametrize("intercept", [[], [0.5]])
def test_scaled_least_squares_recovers_the_coefficients_of_a_gaussian_design(scheme, intercept):
    random, truth = np.random.default_rng(9), np.array([*intercept, 0.6, -0.4, 0.2])
    A = np.column_stack([np.ones((20_000, len(intercept))), random.normal(size=(20_000, 3))])
    b = random.poisson(np.exp(A @ truth)) if "poisson" in scheme else random.binomial(1, expit(A @ truth))
    fit = solved(regression(scheme, 'with method = "scaled_least_squares"'), A=A, b=b)
    assert fit.value["x"] == pytest.approx(truth, abs=0.05)
    assert np.ptp((fit.value["x"] / np.linalg.lstsq(A, b - b.mean())[0])[-3:]) < 1e-9


def test_a_live_fit_takes_new_data_and_a_saved_one_does_not(tmp_path):
    solution = infsup.compile(regression("gaussian(A @ x)"), A=np.ones((3, 1)), b=[1, 2, 3]).solve()
    assert solution["best"].apply(y=[2, 4, 9]).value["x"] == pytest.approx([5])
    solution.save(tmp_path / "fit.npz")
    restored = infsup.restore(tmp_path / "fit.npz")["best"]
    assert restored.stderr["x"] == pytest.approx([3**-0.5])
    with pytest.raises(infsup.ModelError, match="saved fit"):
        restored.apply(y=[2, 4, 9])
