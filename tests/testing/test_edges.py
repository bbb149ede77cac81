"""Extreme scales, degenerate hypotheses, and what is refused."""

import math

import numpy as np
import pytest
from helpers import solved
from scipy.special import log_ndtr

import infsup
from infsup import ModelError

X = "signal x in reals()\n"


def between(head, first, second, options=""):
    return solved(f"{head}\nhypothesis A: {first}\nhypothesis B: {second}\ntest t: A vs B {options}")


def hellinger(a, b):
    return ((a - b) / (a**0.5 + b**0.5)) ** 2 / 2


def assert_tight(result, log_risk, within=1e-4):
    assert log_risk * (1 + 1e-9) <= result.log_detector_risk <= log_risk * (1 - within)


@pytest.mark.parametrize("known", ["", "assume x <= 1e11"])
@pytest.mark.parametrize(
    ("low", "high"), [(1, 5), (1e-6, 2e-6), (1e10, 2e10), (1e10, 1e10 + 1e5), (1e-6, 1e10), (1, 1 + 1e-6), (0, 1)]
)
def test_rates_of_any_size(known, low, high):
    result = between(f"{X}{known}\nobserve y ~ poisson(x)", f"x <= {low!r}", f"x >= {high!r}")
    assert_tight(result, -hellinger(low, high))


@pytest.mark.parametrize(("low", "high"), [(0.5, 0.500001), (1e-9, 2e-9), (0, 0.5), (0.999999, 0.9999999)])
def test_chances_near_each_other_or_an_end(low, high):
    result = between(f"{X}observe y ~ bernoulli(x)", f"x <= {low!r}", f"x >= {high!r}", "with risk = 0.01")
    log_risk = math.log1p(-hellinger(low, high) - hellinger(1 - low, 1 - high))
    assert result.repeats == pytest.approx(math.ceil(math.log(0.01) / log_risk), rel=1e-4)
    assert result.repeats_lower_bound == pytest.approx(math.ceil(math.log(0.0396) / log_risk / 2), rel=1e-4)


@pytest.mark.parametrize("noise", ["sigma = {sigma}", "var = s"])
@pytest.mark.parametrize(("gap", "sigma", "shift"), [(1e-6, 1, 0), (1e-9, 1e-9, 0), (1e9, 1e9, 0), (1, 1, 1e6)])
def test_gaussian_units_and_shifts(noise, gap, sigma, shift):
    head = f"signal x in reals(2)\nsignal s in box(0, {sigma**2})\nobserve y ~ gaussian(x, {noise.format(sigma=sigma)})"
    assert_tight(between(head, f"x[0] <= {shift}", f"x[0] >= {shift + gap}"), -((gap / sigma) ** 2) / 8)


def test_a_tiny_risk_stays_in_logs():
    result = between(f"{X}observe y ~ gaussian(x, sigma = 1)", "x <= 0", "x >= 200")
    assert result.log_risk == pytest.approx(log_ndtr(-100), rel=1e-6)
    assert result.risk > 0 and result.detector_risk > 0
    assert "10^-2173" in result.procedure.guarantee()


def test_a_free_background_gets_no_weight():
    result = between("signal x in reals(2)\nobserve y ~ poisson(x)", "x[0] <= 1", "x[0] >= 4")
    assert_tight(result, -0.5)
    assert abs(result.detector.weights[1]) < 1e-14


def test_a_free_level_cancels():
    head = "signal x in reals(2)\nobserve y ~ gaussian([x[0] + x[1], 3 * x[1]], sigma = 1)"
    result = between(head, "x[0] <= 0", "x[0] >= 2")
    assert_tight(result, -4 * 0.9 / 8)
    assert abs(result.detector.weights @ [1, 3]) < 1e-13


@pytest.mark.parametrize(
    ("scheme", "first", "second", "data"),
    [
        ("bernoulli(x)", "x <= 0", "x >= 1", (0, 1)),
        ("discrete([x / 2, x / 2, 1 - x])", "x == 0", "x == 1", (2, 1)),
        ("gaussian([x, x], var = [1, 0])", "x <= 0", "x >= 0.001", ([5, 0], [-5, 0.001])),
        ("bounded(x, support = box(-4, 4))", "y in box(-4, 0)", "y in box(1, 4)", (0, 1)),
        ("bounded(x, support = box(-4, 4))", "y in box(-4, 0)", "y in box(0.001, 4)", (0, 0.001)),
    ],
)
def test_perfect_separation(scheme, first, second, data):
    result = between(f"{X}observe y ~ {scheme}", first, second)
    assert 0 < result.risk < 1e-8 and not result.lower_bound and result.solver_gap <= 1e-4
    assert [result.apply(y=each).accepted for each in data] == [["A"], ["B"]]


def test_a_noiseless_entry_removes_a_nuisance():
    head = "signal x in reals(2)\nobserve y ~ gaussian(x, var = [1, 0])"
    result = between(head, "x[0] <= x[1]", "x[0] >= x[1] + 2")
    assert_tight(result, -0.5)
    assert result.lower_bound == pytest.approx(result.risk, rel=1e-4)


@pytest.mark.parametrize("options", ["", "with risk = 0.01", "with effort = box(1, 2)"])
@pytest.mark.parametrize("scheme", ["gaussian(x, sigma = 1)", "poisson(x)", "gaussian(x, var = 1 + x)"])
@pytest.mark.parametrize("start", [1, 2])
def test_overlapping_hypotheses_give_a_common_signal(scheme, start, options):
    result = between(f"{X}observe y ~ {scheme}", "0 <= x <= 2", f"{start} <= x <= 3", options)
    assert (result.risk, result.lower_bound, result.overlap, result.repeats) == (1, 0.5, ("A", "B"), None)
    assert start - 1e-7 <= result.common_signal["x"] <= 2 + 1e-7
    assert "overlap" in result.notes[0] and result.solver_gap == 0
    assert result.apply(y=1).accepted == ["A", "B"]


def test_different_signals_that_look_the_same():
    result = between("signal x in reals(2)\nobserve y ~ poisson(x[0])", "x == [1, 0]", "x == [1, 1]")
    assert (result.risk, result.lower_bound, result.common_signal) == (1, 0.5, None)
    assert "cannot tell `A` at x = [1, 0] from `B` at x = [1, 1]" in result.notes[0]


def test_an_affine_detector_points_to_the_quadratic_one():
    result = between(f"{X}observe y ~ gaussian(zeros(3), var = x)", "x == 1", "x == 4")
    assert result.risk == 1 and result.overlap is None and 'detector = "quadratic"' in result.notes[0]


def test_a_union_in_the_support_is_not_a_union_of_hypotheses():
    head = f"{X}observe y ~ bounded(x, support = points([[0], [1]])) repeat 100"
    result = between(head, "x <= 0.4", "x >= 0.6")
    assert_tight(result, -2)
    assert result.lower_bound == pytest.approx((1 - (1 - 0.96**100) ** 0.5) / 2, rel=1e-3)


@pytest.mark.parametrize(("low", "high"), [(1, 4), (1e10, 1e10 + 1e5), (1e-6, 4e-6), (0, 1)])
def test_counts_beside_an_unknown_variance(low, high):
    head = f"{X}signal m in reals()\nsignal s in box(1, 2)\nobserve y ~ poisson(x)\nobserve z ~ subgaussian(m, var = s)"
    result = between(head, f"x <= {low!r} and m <= 0", f"x >= {high!r} and m >= 0.001")
    assert_tight(result, -hellinger(low, high) - 1e-6 / 16)


@pytest.mark.parametrize(("unit", "budget"), [(1e-6, 1), (1e10, 1), (1, 1e9), (1, 1e-9)])
def test_effort_in_any_units(unit, budget):
    head = f"signal x in reals(2)\nobserve y ~ poisson({unit} * x)"
    result = between(head, "x == 1", "x == [4, 1] or x == [1, 9]", f"with effort = {budget} * simplex(2)")
    assert result.effort == pytest.approx([0.8 * budget, 0.2 * budget], rel=1e-4)
    assert result.detectors.log_risks == pytest.approx(-0.4 * unit * budget, rel=1e-4)


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e6)])
def test_a_bounded_vector_in_any_units(unit, shift):
    head = f"signal x in reals(2)\nobserve y ~ bounded({unit} * x + {shift}, support = ball(2, {unit}) + {shift})"
    assert_tight(between(head, "x[0] <= -0.1", "x[0] >= 0.1"), -0.005)


def test_a_hypothesis_may_narrow_the_support_to_a_union():
    head = f"{X}observe y ~ bounded(x, support = box(-9, 9))"
    narrowed = "y in box(-1, -0.5) | box(0.5, 1)"
    result = between(head, f"x <= -0.1 and {narrowed}", f"x >= 0.1 and {narrowed}")
    assert_tight(result, -0.005)
    assert len(result.detectors) == 1


def test_empty_pieces_are_dropped():
    assert_tight(between(f"{X}observe y ~ poisson(x)", "x <= -1 or x == 1", "x >= 4"), -0.5)


def test_complex_and_matrix_signals():
    result = between("signal x in complex(2)\nobserve y ~ gaussian(x, sigma = 1)", "x == 0", "im(x[0]) >= 2")
    assert_tight(result, -1)
    assert result.apply(y=[0.1 + 1.5j, 9]).accepted == ["B"]
    head = "signal rho in density(2)\nobserve y ~ bernoulli(re(rho[0, 0]))"
    result = between(head, "re(rho[0, 1]) >= 0.4", "re(rho[0, 0]) >= 0.9")
    assert_tight(result, math.log(0.72**0.5 + 0.02**0.5))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("first", "second"), [("0.9 <= s <= 1", "4 <= s <= 4.4"), ("s <= 1", "s >= 4")])
def test_variance_ranges_cost_no_more_than_their_ends(unit, first, second):
    head = f"signal s in reals()\nobserve y ~ gaussian({1e6 * unit} + zeros(3), var = s * {unit**2})"
    assert_tight(between(head, first, second, 'with detector = "quadratic"'), 1.5 * math.log(0.8))


def test_quadratic_detectors_join_observations_with_different_repeats():
    head = f"{X}observe y ~ gaussian(zeros(2), var = x) repeat 3\nobserve z ~ gaussian(1, var = x) repeat 2"
    result = between(head, "x == 1", "x == 4", 'with detector = "quadratic"')
    assert_tight(result, 4 * math.log(0.8))
    y, z = np.arange(6.0).reshape(3, 2), np.array([1.0, 3.0])
    exact = 4 * math.log(2) - 0.375 * ((y**2).sum() + ((z - 1) ** 2).sum()) / 2
    assert result.detector(y=y, z=z) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize(("mean", "entries"), [("zeros((2, 2))", 4), ("zeros(2) * 1j", 4)])
def test_quadratic_detectors_on_matrices_and_complex_numbers(mean, entries):
    result = between(f"{X}observe y ~ gaussian({mean}, var = x)", "x == 1", "x >= 4", 'with detector = "quadratic"')
    assert_tight(result, entries / 2 * math.log(0.8))


def test_covariances_bounded_by_matrices():
    head = "signal S in psd(2)\nlet C = [[2, 1], [1, 2]]\nobserve y ~ gaussian(zeros(2), cov = S)"
    result = between(head, "C - S in psd(2)", "S - 4 * C in psd(2)", 'with detector = "quadratic"')
    assert_tight(result, math.log(0.8))


def test_effort_in_draws_is_whole():
    head, other = "signal x in reals(2)\nobserve y ~ bernoulli(x)", "x >= 0.5 and x[0] + 2 * x[1] >= 1.8"
    result = between(head, "x == 0.5", other, "with effort = 100 * simplex(2)")
    assert result.effort.tolist() == [33, 67] and result.apply(y=infsup.counts([16, 50])).accepted == ["B"]
    result = between(head, "x == 0.5", other, "with effort = simplex(2), risk = 0.01")
    assert result.channels[0].repeats.sum() == result.repeats and result.risk <= 0.01
    assert result.repeats == pytest.approx(math.log(0.01) / math.log(0.96**0.5) * 4, rel=0.01)


def test_effort_serves_the_hardest_of_several_pairs():
    result = solved("""
        signal x in reals(3)
        observe y ~ gaussian(x, sigma = 1)
        hypothesis none: x == 0
        hypothesis some: x == [1, 0, 0] or x == [0, 2, 0]
        test t: none vs some with effort = 100 * simplex(3)
    """)
    assert result.effort == pytest.approx([80, 20, 0], abs=1e-3)
    assert result.apply(y=[0.9, 0.1, 1e9]).accepted == ["some"]


@pytest.mark.parametrize(
    ("scheme", "first", "options", "message", "line"),
    [
        ("poisson(x)", "x <= -1", "", "no signal satisfies the hypothesis `A`", 3),
        ("bernoulli(x)", "x >= 2 or x <= -1", "", "no signal satisfies the hypothesis `A`", 3),
        ("bounded(x, support = box(0, 1))", "x >= 2", "", "no signal satisfies the hypothesis `A`", 3),
        ("bounded(x, support = box(0, 1))", "y in box(2, 3)", "", "no signal satisfies the hypothesis `A`", 3),
        ("gaussian(x, sigma = 1)", "norm(x) >= 2 and abs(x) <= 1", 'detector = "quadratic"', "found no signal", 3),
        ("bounded(x, support = box(0, inf))", "x == 1", "", "support of `y` is unbounded", 2),
        ("poisson(log = x)", "x == 1", "", "given by `log`", 2),
        ("gaussian(0, precision = [[x]])", "x == 1", "", "precision of `y`", 2),
        ("poisson(x)", "x == 1", 'detector = "quadratic"', "needs `gaussian` or `subgaussian`", 5),
        ("poisson(x)", "x == 1", "effort = box(0, inf)", "`effort` is unbounded", 5),
        ("poisson(x)", "x == 1", "effort = box(-2, -1)", "has no point", 5),
        ("bounded(x, support = box(0, 1))", "x == 1", "effort = box(0, 1)", "no precision or exposure", 5),
    ],
)
def test_refusals_name_their_line(scheme, first, options, message, line):
    with pytest.raises(ModelError, match=message) as caught:
        between(f"{X}observe y ~ {scheme}", first, "x == 0.5", options and f"with {options}")
    assert caught.value.line == line


def test_too_many_pairs_are_refused_at_planning():
    text = f"""{X}observe y ~ poisson(x)
        hypothesis A: x in points(range(1000)[:, None])
        hypothesis B: x in points(range(1000)[:, None] + 0.5)
        test t: A vs B"""
    with pytest.raises(ModelError, match="1,000,000 pairwise detectors"):
        infsup.compile(text).explain()


def test_successes_are_never_read_as_out_of_other_repeats():
    head = X + "observe y ~ bernoulli(x){}\ndata y = {}"
    for options in ("with risk = 0.01", "with effort = box([0], 2), risk = 0.01"):
        with pytest.raises(ModelError, match=r"(?s)out of its declared repeats.*designed for \d+ repeats"):
            between(head.format(" repeat 20", "counts(15)"), "x <= 0.4", "x >= 0.6", options)
    for repeats in ("", " repeat 300"):
        result = between(head.format(repeats, "counts(200)"), "x <= 0.4", "x >= 0.6", "with risk = 0.01")
        assert result.accepted == ["B"]
    with pytest.raises(ModelError, match="designed for 226 repeats"):
        between(head.format("", "[0, 1, 1]"), "x <= 0.4", "x >= 0.6", "with risk = 0.01")
    with pytest.raises(ModelError, match=r"for successes, write `counts"):
        between(head.format(" repeat 20", "15"), "x <= 0.4", "x >= 0.6")


@pytest.mark.parametrize("support", ["box(1, 5)", "{u in reals(): abs(u - 3) <= 2}", "box(1, 2) | box(4, 5)"])
@pytest.mark.parametrize("target", ["test t: A vs B", "estimate t: x with confidence = 0.9"])
def test_data_outside_the_support_are_named_by_row(support, target):
    head = X + f"observe y ~ bounded(x, support = {support}) repeat 3\n"
    result = solved(head + "hypothesis A: x <= 2\nhypothesis B: x >= 4\n" + target)
    result.apply(y=[1, 5, 5])
    for wrong in (70, 0.99):
        with pytest.raises(ModelError, match=r"(?s)in row 3.*support"):
            result.apply(y=[1, 5, wrong])


def test_hypotheses_that_meet_only_at_infinity_say_so():
    head = X + "signal background in reals()\nobserve y ~ poisson([x + background, 5 * background])"
    result = between(head, "x == 0", "x >= 20", "with risk = 0.01")
    assert result.risk == 1 and "Bound the signals" in result.notes[0]


def test_an_effort_of_too_few_draws_says_so():
    head = "signal x in box([0, 0], 1)\nobserve y ~ bernoulli(x)"
    result = between(head, "x[1] <= x[0]", "x[1] >= x[0] + 0.1", "with effort = simplex(2)")
    assert result.risk == 1 and "effort is too small" in result.notes[0]
