"""Linear estimates under every scheme, loss and level of confidence, against exact sums and simulation."""

import itertools

import numpy as np
import pytest
from helpers import solved
from scipy.stats import chi2

import infsup

RNG = np.random.default_rng(5)
A = RNG.uniform(0.1, 1, (4, 3))
P = A / A.sum(axis=0)
CORNERS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
GRID = np.array(list(itertools.product(np.linspace(0, 1, 9), repeat=3)))
SHARES = GRID[GRID.sum(axis=1) == 1]
UNIT = "signal x in reals(3)\nassume 0 <= x <= 1\n"


def both(first, second):
    return np.block([[first, np.zeros((len(first), len(second)))], [np.zeros((len(second), len(first))), second]])


# The model, its signals, and the mean and covariance of the averaged observations.
SCHEMES = {
    "poisson": (
        UNIT + "observe y ~ poisson(20 * A @ x + 1)",
        GRID,
        lambda x: (20 * A @ x + 1, np.diag(20 * A @ x + 1)),
    ),
    "discrete": (
        "signal x in simplex(3)\nobserve y ~ discrete(P @ x) repeat 200",
        SHARES,
        lambda x: (P @ x, (np.diag(P @ x) - np.outer(P @ x, P @ x)) / 200),
    ),
    "discrete on a hull": (
        "signal x in hull(points(eye(3)))\nobserve y ~ discrete(x) repeat 3",
        SHARES,
        lambda x: (x, (np.diag(x) - np.outer(x, x)) / 3),
    ),
    "bernoulli": (
        UNIT + "observe y ~ bernoulli(x / 4) repeat [10, 50, 200]",
        GRID,
        lambda x: (x / 4, np.diag(x / 4 * (1 - x / 4) / [10, 50, 200])),
    ),
    "product": (
        UNIT + "observe y ~ poisson(5 * x) repeat 2\nobserve z ~ gaussian(A @ x, sigma = [0.2, 0.3, 0, 1])",
        GRID,
        lambda x: (np.r_[5 * x, A @ x], both(np.diag(2.5 * x), np.diag([0.04, 0.09, 0, 1]))),
    ),
    "affine variance": (
        UNIT + "observe y ~ gaussian(A @ x, var = (A @ x + 0.1) / 100)",
        GRID,
        lambda x: (A @ x, np.diag(A @ x + 0.1) / 100),
    ),
    "affine covariance": (
        UNIT + "observe y ~ gaussian(x, cov = 0.1 * x[0] * ones(3, 3) + 0.02 * eye(3))",
        GRID,
        lambda x: (x, 0.1 * x[0] + 0.02 * np.eye(3)),
    ),
    "bounded": (
        "signal x in reals(3)\nobserve y ~ bounded(x, support = simplex(3)) repeat 9",
        SHARES,
        lambda x: (x, (np.diag(x) - np.outer(x, x)) / 9),
    ),
    "noiseless row": (
        UNIT + "observe y ~ gaussian(A @ x, sigma = [0.5, 0, 0.1, 1])",
        GRID,
        lambda x: (A @ x, np.diag([0.25, 0, 0.01, 1])),
    ),
    "singular covariance": (
        UNIT + "observe y ~ gaussian(x, cov = A[:2].T @ A[:2])",
        GRID,
        lambda x: (x, A[:2].T @ A[:2]),
    ),
}


def worst_error(found, signals, moments):
    def squared(x):
        mean, covariance = moments(x)
        K = found.weights
        return np.sum((K @ mean + found.offset - x) ** 2) + np.trace(K @ covariance @ K.T)

    return np.sqrt(max(map(squared, signals)))


@pytest.mark.parametrize("name", SCHEMES)
def test_the_risk_is_valid_and_tight(name):
    text, signals, moments = SCHEMES[name]
    model = infsup.compile(f"param A\nparam P\n{text}\nestimate e: x", A=A, P=P)
    for backend in ("auto", "picos"):
        found = model.solve(backend=backend)["e"]
        assert 1 <= found.risk / worst_error(found, signals, moments) <= (1.25 if "hull" in name else 1.03)
        assert found.solver_gap <= 1e-4
    direct = model.solve(backend="structured")["e"]
    assert max(worst_error(direct, signals, moments), found.risk * 0.999) <= direct.risk <= 1.5 * found.risk
    for iterations in (2, 5):
        early = model.solve(backend="clarabel", iterations=iterations)["e"]
        assert worst_error(early, signals, moments) <= early.risk
    text = f"param A\nparam P\nparam W\nparam h\n{text}\nestimate e: x with weights = W, offset = h"
    assert solved(text, A=A, P=P, W=found.weights, h=found.offset).risk == pytest.approx(found.risk, rel=1e-3)


@pytest.mark.parametrize("repeats", [1, 100, 10**10])
@pytest.mark.parametrize(
    "scheme", ["bernoulli(p)", "bounded(p, support = box(0, 1))", "bounded(p, support = points([0, 1]))"]
)
def test_a_proportion_has_its_minimax_risk(scheme, repeats):
    found = solved(f"signal p in reals()\nobserve y ~ {scheme} repeat {repeats}\nestimate e: p")
    assert found.risk == pytest.approx(0.5 / (1 + repeats**0.5), rel=1e-3)


def test_unbounded_rates_have_no_finite_risk():
    with pytest.raises(infsup.ModelError, match="noise grows without limit"):
        solved("signal x in reals(2)\nobserve y ~ poisson(x)\nestimate e: x")


def test_a_log_link_is_refused():
    with pytest.raises(infsup.ModelError, match="affine in the signals"):
        solved("signal x in ball(2)\nobserve y ~ poisson(log = x)\nestimate e: x")


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize("known", ["abs(x) <= 1", "abs(x[0]) <= 1", "x in simplex(3)"])
def test_exact_observations_leave_no_error(known, backend):
    text = f"param A\nsignal x in reals(3)\nassume {known}\nobserve y ~ gaussian(A @ x, sigma = 0)\nestimate e: x"
    found = solved(text, backend, A=A)
    assert found.risk < 1e-10 and found.solver_gap <= 1e-4
    assert found.apply(y=A @ [0.2, 0.3, 0.5]).value == pytest.approx([0.2, 0.3, 0.5])


LOSSES = {
    "l2": lambda e: np.linalg.norm(e, axis=(1, 2)),
    "l1": lambda e: abs(e).sum(axis=(1, 2)),
    "linf": lambda e: abs(e).max(axis=(1, 2)),
    "nuclear": lambda e: np.linalg.svd(e, compute_uv=False).sum(axis=1),
}


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("space", ["reals", "complex"])
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_against_simulation(loss, space, confidence):
    rng, mixing = np.random.default_rng(1), np.array([[1, 0.5], [0, 3]])
    options = f'loss = "{loss}"' + (f", confidence = {confidence}" if confidence else "")
    text = f"param M\nsignal x in {space}(2, 2)\nassume abs(x) <= 1\nobserve y ~ gaussian(M @ x, sigma = 0.5)\n"
    found = solved(text + f"estimate e: x with {options}", M=mixing)
    figures = []
    for signs in itertools.product([-1, 1], repeat=4):
        x, noise = np.reshape(signs, (2, 2)), 0.5 * rng.standard_normal((2, 3000, 2, 2))
        noise = noise[0] if space == "reals" else (noise[0] + 1j * noise[1]) / 2**0.5
        errors = LOSSES[loss](found.apply(y=mixing @ x + noise).value - x)
        figures.append(np.quantile(errors, confidence) if confidence else np.sqrt(np.mean(errors**2)))
    assert 0.98 <= found.risk / max(figures) <= 1.9


def test_a_radius_without_bias_is_a_chi_quantile():
    text = "signal x in reals(5)\nobserve y ~ {}(x, sigma = 2)\nestimate e: x with confidence = 0.99"
    exact = 2 * chi2.ppf(0.99, 5) ** 0.5
    assert solved(text.format("gaussian")).risk == pytest.approx(exact, rel=1e-6)
    assert exact * 1.01 < solved(text.format("subgaussian")).risk < exact * 1.3


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize("rate", [0.02, 1, 50])
def test_a_radius_holds_for_counts(rate, backend):
    text = f"signal x in box(zeros(2), ones(2))\nobserve y ~ poisson({rate} * x)\nestimate e: x with confidence = 0.999"
    found = solved(text, backend)
    for x in ([0, 1], [1, 1]):
        estimates = found.apply(y=np.random.default_rng(0).poisson(rate * np.array(x), (50_000, 2))).value
        assert np.mean(np.linalg.norm(estimates - x, axis=1) > found.risk) <= 0.001
    assert found.risk < min(1.0, 6 * solved(text.split(" with")[0]).risk)


def test_biased_weights_on_an_unbounded_set_are_refused():
    text = "signal x in reals(2)\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x with weights = {} * eye(2)"
    assert solved(text.format(1)).risk == pytest.approx(2**0.5)
    with pytest.raises(infsup.ModelError, match="bias grows without limit"):
        solved(text.format(0.999999))


@pytest.mark.parametrize("categories", [3, 20])
def test_frequencies_are_within_reach_of_their_minimax_risk(categories):
    """The least risk is Steinhaus's. The largest error of frequencies is inside the simplex, not at a vertex."""
    found = solved(f"signal p in simplex({categories})\nobserve y ~ discrete(p) repeat 16\nestimate e: p")
    least = (1 - 1 / categories) ** 0.5 / (1 + 4)
    assert least <= found.risk <= least * (1.001 if categories == 3 else 1.22) and not found.notes


@pytest.mark.parametrize("options", ["", "with weights = eye(40)"])
def test_a_histogram_is_not_charged_for_every_category_at_once(options):
    text = f"signal p in simplex(40)\nobserve y ~ discrete(p) repeat 1000\nestimate e: p {options}"
    result = solved(text, "structured")
    H = result.weights
    for p in (np.eye(40)[0], np.full(40, 1 / 40)):
        variance = np.trace(H @ (np.diag(p) - np.outer(p, p)) @ H.T) / 1000
        assert np.sum((H @ p + result.offset - p) ** 2) + variance <= result.risk**2
    assert result.risk <= 1.001 / np.sqrt(1000)


def test_a_radius_and_a_largest_entry_are_no_worse_than_the_mean_square_implies():
    solution = solved("""
    signal x in simplex(3)
    observe y ~ discrete((7 * eye(3) + 1) / 10 @ x) repeat 200
    estimate plain: x
    estimate ball: x with confidence = 0.9
    estimate largest: x with loss = "linf"
    """)
    assert solution["ball"].risk <= 1.001 * solution["plain"].risk / np.sqrt(0.1)
    assert solution["largest"].risk <= 1.001 * solution["plain"].risk
