"""Cases with answers from closed forms or from independent searches, on every conic backend."""

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved
from scipy.stats import norm

pytestmark = pytest.mark.parametrize("backend", CONIC_BACKENDS)


def between(head, first, second, backend, options=""):
    return solved(f"{head}\nhypothesis A: {first}\nhypothesis B: {second}\ntest t: A vs B {options}", backend)


def test_correlated_gaussian_boxes(backend):
    head = "signal x in reals(2)\nobserve y ~ gaussian(x, cov = [[2, 1], [1, 2]])"
    result = between(head, "x in box([2, -1], [3, 0])", "x in box([-1, 0], [0, 0.5])", backend)
    assert result.log_detector_risk == pytest.approx(-1 / 3, rel=1e-6)
    assert result.detector.weights == pytest.approx([2 / 3, -1 / 3], abs=1e-3)
    assert result.detector.offset == pytest.approx(-2 / 3, abs=1e-3)
    assert result.lower_bound <= norm.sf((2 / 3) ** 0.5) <= result.risk
    assert (result.lower_bound, result.risk) == pytest.approx((0.207108, 0.207108), abs=2e-6)


def test_poisson_boxes(backend):
    head = "signal x in reals(2)\nobserve y ~ poisson(x)"
    result = between(head, "x in box([4, 1], [6, 2])", "x in box([0.5, 3], [1, 5])", backend)
    assert result.log_risk == pytest.approx(-0.550510, abs=2e-6)
    assert result.detector.weights == pytest.approx([0.693147, -0.202733], abs=1e-3)
    assert result.detector.offset == pytest.approx(-1, abs=1e-3)


def test_a_rate_that_is_zero_at_both_hardest_signals(backend):
    head = "signal x in reals(2)\nobserve y ~ poisson(x)"
    result = between(head, "x in hull(points([[4, 0], [3, 1]]))", "x == [1, 0]", backend)
    assert result.log_risk == pytest.approx(-0.5, abs=1e-5)


def test_discrete_segments(backend):
    result = between(
        "signal p in simplex(3)\nobserve y ~ discrete(p)",
        "p in hull(points([[0.7, 0.2, 0.1], [0.6, 0.1, 0.3]]))",
        "p in hull(points([[0.2, 0.5, 0.3], [0.1, 0.3, 0.6]]))",
        backend,
        "with risk = 0.01",
    )
    assert (result.repeats, result.repeats_lower_bound) == (36, 13)
    assert result.risk ** (1 / 36) == pytest.approx(0.879429, abs=1e-6)


def test_a_product_that_shares_its_signal(backend):
    head = """
    signal x in reals()
    observe a ~ gaussian(x, sigma = 1)
    observe b ~ poisson(4 - x) repeat 2
    observe c ~ bernoulli(x / 4) repeat 3
    """
    assert between(head, "2 <= x <= 3", "0.5 <= x <= 1", backend).log_risk == pytest.approx(-0.330025, abs=1e-6)


def test_a_union_against_a_union(backend):
    # Four points whose pairwise risks are [[0.1, 0.2], [0.05, 0.01]].
    distances = np.sqrt(-8 * np.log([[0.1, 0.2], [0.05, 0.01]]))
    along = (distances[:, 0] ** 2 - distances[:, 1] ** 2 + 25) / 10
    red = np.column_stack([along, np.sqrt(distances[:, 0] ** 2 - along**2)])
    head = "signal x in reals(2)\nobserve y ~ subgaussian(x, sigma = 1)"
    result = between(head, f"x in points({red.tolist()})", "x == [0, 0] or x == [5, 0]", backend)
    assert result.risk == pytest.approx(0.225859, abs=1e-6)
    assert list(result.detectors) == [("A#0", "B#0"), ("A#0", "B#1"), ("A#1", "B#0"), ("A#1", "B#1")]


def test_three_means(backend):
    text = "signal x in reals()\nobserve y ~ {}(x, sigma = 1) {}\nhypothesis H[k in range(3)]: x == k\ntest t: H {}"
    result = solved(text.format("subgaussian", "", "with risk = 0.01"), backend)
    assert (result.repeats, result.risk) == (40, pytest.approx(0.00952890, rel=1e-4))
    assert solved(text.format("gaussian", "repeat 40", ""), backend).detector_risk == pytest.approx(0.0095289, rel=1e-4)
    # With normal tails the middle mean errs on two sides, so the best thresholds give it more room.
    room = np.linspace(0.5, 0.7, 2001)
    exact = [np.maximum(2 * norm.sf(room * k**0.5), norm.sf((1 - room) * k**0.5)).min() for k in range(1, 41)]
    result = solved(text.format("gaussian", "", "with risk = 0.01"), backend)
    assert result.repeats == 1 + np.argmax(np.array(exact) <= 0.01)
    assert result.risk == pytest.approx(exact[result.repeats - 1], rel=0.01)


def test_a_variance_tied_to_the_mean(backend):
    head = "signal x in reals(2)\nobserve y ~ subgaussian(x[0], var = x[1])"
    result = between(head, "x in hull(points([[2, 1], [4, 13]]))", "x == [0, 1]", backend)
    assert result.log_risk == pytest.approx(-5 / 18, abs=1e-6)
    assert result.detector.weights == pytest.approx([1 / 3], abs=1e-3)


def test_the_refined_bound_on_a_bounded_support(backend):
    head = "signal x in reals()\nobserve y ~ bounded(x, support = box(-4, 4))"
    result = between(head, "y in box(0, 4) and x >= 1", "y in box(-4, 0)", backend)
    assert result.log_risk == pytest.approx(-0.0625, abs=1e-5)
    # A point mass at 0 against three quarters there: every test errs with probability 3/7 or more.
    assert 0.24 < result.lower_bound <= 3 / 7


QUADRATIC = 'with detector = "quadratic"'


def test_a_mean_and_a_variance(backend):
    head = "signal x in reals()\nsignal s in reals()\nobserve y ~ gaussian(x, var = s)"
    result = between(head, "abs(x) <= 1 and s == 1", "3 <= x <= 4 and s == 4", backend, QUADRATIC)
    assert result.risk == pytest.approx(0.734971, abs=2e-6)
    assert result.lower_bound == pytest.approx((1 - (1 - 0.732295**2) ** 0.5) / 2, abs=1e-5)


def test_a_variance_alone(backend):
    head = "signal s in reals()\nobserve y ~ gaussian(zeros(8), var = s)"
    result = between(head, "s == 1", "s == 4", backend, QUADRATIC)
    assert result.risk == pytest.approx(0.4096, abs=1e-6)
    assert result.detector.quadratic == pytest.approx(-0.375 * np.eye(8), abs=1e-3)


@pytest.mark.parametrize(
    ("scheme", "risk"),
    [("gaussian(x, sigma = 1)", 0.269713), ("subgaussian(x, sigma = 1)", 0.494283), ("gaussian(x, var = s)", 0.459662)],
)
def test_a_norm_bounded_from_below(backend, scheme, risk):
    head = f"signal x in reals(2)\nsignal s in box(0.5, 1)\nobserve y ~ {scheme}"
    assert between(head, "x == 0", "norm(x) >= 4", backend, QUADRATIC).risk == pytest.approx(risk, abs=5e-6)


def test_measurement_design(backend):
    head = "signal x in reals(2)\nobserve y ~ gaussian(x, var = [1, 4])"
    options = "with effort = {q in reals(2): sum(q) <= 100}"
    result = between(head, "x == 0", "x >= 0 and sum(x) >= 1", backend, options)
    assert result.log_detector_risk == pytest.approx(-25 / 18, abs=1e-5)
    assert result.effort == pytest.approx([100 / 3, 200 / 3], abs=0.05)
    assert result.lower_bound == pytest.approx(result.risk, rel=1e-4)
