"""Models that once gave a wrong answer. Each is checked against a plainer way to write it, or a closed form."""

import numpy as np
import pytest
from audit.faults import faulty_backend, faulty_clarabel
from audit.verdicts import AUDITS
from helpers import solved
from scipy.special import ndtr, ndtri

import infsup

SIDES = "hypothesis low: x[0] <= 0.1\nhypothesis high: x[0] >= 0.6\ntest it: low vs high"
TARGETS = ["estimate it: x", "estimate it: x[0]", "estimate it: x[0] with confidence = 0.9", SIDES]

TABLE = np.array([[4, 1, 2], [1, 3, 1], [1, 1, 8], [1, 1, 2]]) / np.array([7, 6, 13])
DRAWN = "param P\nsignal x in simplex(3)\nobserve y ~ discrete({} @ x) repeat 100\n"


@pytest.mark.parametrize("target", [*TARGETS, "data y = counts([10, 20, 30, 40])\nfit it: likelihood"])
def test_a_rounded_table_of_chances_does_not_cut_the_set(target):
    def figure(expression, table):
        result = solved(DRAWN.format(expression) + target, P=table)
        return result.objective if result.kind == "fit" else result.risk

    exact = figure("P", TABLE)
    assert figure("P", TABLE * [1, 1 + 1e-10, 1 - 1e-10]) == pytest.approx(exact, rel=1e-5)
    with pytest.raises(infsup.ModelError, match="nearly sum to 1"):
        figure("P", TABLE.round(3))
    assert figure("(P / sum(P, axis = 0))", TABLE.round(3)) == pytest.approx(exact, rel=1e-2)


@pytest.mark.parametrize(
    "text",
    [
        "signal p in points([[0.333, 0.333, 0.333], [0.5, 0.25, 0.25]])\nestimate it: p",
        "signal p in reals(3)\nhypothesis a: p == 0.333 or p == [0, 0, 1]\nhypothesis b: p == [0.4, 0.3, 0.3]\n"
        "test it: a vs b",
    ],
)
def test_a_rounded_distribution_is_not_dropped_from_a_union(text):
    with pytest.raises(infsup.ModelError, match="nearly sum to 1"):
        solved(text + "\nobserve y ~ discrete(p) repeat 9")


def test_the_sum_of_chances_may_still_be_the_constraint():
    text = "signal p in {}\nobserve y ~ discrete(p) repeat 50\nestimate it: p[0] with confidence = 0.9"
    for space in ("reals(3)", "box(zeros(3), 1)"):
        assert solved(text.format(space)).risk == pytest.approx(solved(text.format("simplex(3)")).risk, rel=1e-4)


def test_chances_far_from_the_origin():
    text = "signal x in box(-ones(2), 1) + {0}\nlet P = [[0.11, 0.07], [0.03, -0.19], [-0.14, 0.12]]\n"
    text += "observe y ~ discrete(P @ (x - {0}) + [0.3, 0.3, 0.4]) repeat 90\nestimate it: x[0] with confidence = 0.9"
    assert solved(text.format(1e6 / 3)).risk == pytest.approx(solved(text.format(0)).risk, rel=1e-4)


@pytest.mark.parametrize("target", [*TARGETS, 'estimate it: x with method = "polyhedral"'])
@pytest.mark.parametrize("rows", [[[1, 0], [1, 1], [0, 1]], np.random.default_rng(0).normal(size=(4, 2))])
def test_a_redundant_observation_is_no_perfect_measurement(rows, target):
    text = "param L\nsignal x in box([-1, -1], 1)\nobserve y ~ gaussian(L @ x, cov = L @ L.T)\n" + target
    assert solved(text, L=np.array(rows, float)).risk == pytest.approx(solved(text, L=np.eye(2)).risk, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_redundant_observation_does_not_help_a_quadratic_detector(seed):
    text = "param L\nsignal x in ball(2, radius = 8)\nsignal level in box(0.8, 1)\n"
    text += "observe y ~ gaussian(L @ x, cov = {} * (L @ L.T))\n"
    text += "hypothesis a: x in box([-0.7, -2], [0.7, -0.6])\nhypothesis b: norm(x) >= 5\n"
    text += 'test it: a vs b with detector = "quadratic"'
    rows, known = np.random.default_rng(seed).normal(size=(3, 2)), text.format(1)
    assert solved(known, L=rows).risk == pytest.approx(solved(known, L=np.eye(2)).risk, rel=1e-3)
    with pytest.raises(infsup.ModelError, match="unknown and singular"):
        solved(text.format("level"), L=rows)


def test_a_redundant_observation_does_not_constrain_a_fit():
    text = "let L = [[1, 0], [1, 1], [0, 1]]\nsignal x in reals(2)\nobserve y ~ gaussian(L @ x, cov = L @ L.T)\n"
    assert solved(text + "data y = [0.3, 2.3, 2]\nfit it: likelihood").value["x"] == pytest.approx([0.3, 2])


@pytest.mark.parametrize("target", ["estimate it: x", "estimate it: x[-2]", SIDES.replace("[0]", "[-2]")])
@pytest.mark.parametrize(
    "use",
    ["assume E[11] == 0", "assume im(E) == 0", "assume im(E)[11] >= 0", "observe v ~ gaussian(E[10:12], sigma = 0)"],
)
def test_a_row_of_rounding_says_nothing(use, target):
    waves = np.exp(-2j * np.pi * np.outer(range(22), range(22)) / 22) / np.sqrt(22)
    text = "param F\nsignal x in ball(22, radius = 3)\nobserve y ~ gaussian(x, sigma = 1)\nlet E = {}\n"
    clean = solved(f"{text.format('F @ x')}{use}\n{target}", F=waves.round(14)).risk
    for spectrum in ("F @ x", "dft(x)"):
        assert solved(f"{text.format(spectrum)}{use}\n{target}", F=waves).risk == pytest.approx(clean, rel=1e-4)


@pytest.mark.parametrize("truism", ["sum(x - mean(x)) == 0", "0.1 * x[0] + 0.2 * x[0] <= 0.3 * x[0]"])
def test_terms_that_cancel_say_nothing(truism):
    text = "signal x in box(zeros(7), 1)\nobserve y ~ gaussian(x, sigma = 0.5)\nestimate it: x[0]\nassume "
    assert solved(text + truism).risk == pytest.approx(0.125**0.5, rel=1e-4)


def test_a_projector_that_lost_digits_is_refused():
    text = "let V = stack([linspace(0, {}, 12)^k for k in range({})], axis = 1)\nsignal x in ball(12)\n"
    text += "observe y ~ gaussian(x, sigma = 1)\nestimate it: x\nassume V @ inv(V.T @ V) @ V.T @ x == x"
    assert solved(text.format(1, 2)).risk == pytest.approx((2 / 3) ** 0.5, rel=1e-4)
    with pytest.raises(infsup.ModelError, match="repeat the others"):
        solved(text.format(20, 6))


def test_rows_in_very_different_units_are_all_kept():
    text = "signal x in reals(2)\nassume [[1e9, 0], [0, 1e-9]] @ x == 0\nestimate it: x[0] + x[1]"
    assert solved(text).risk < 1e-9


def test_a_rate_of_rounding_does_not_cut_the_set():
    text = "signal x in box([1, 1], 9)\nobserve y ~ poisson([[1, 0], [0, 1], {}] @ x)\nestimate it: x[0] - x[1]"
    assert solved(text.format([1e-17, -3e-17])).risk == pytest.approx(solved(text.format([0, 0])).risk, rel=1e-4)


def test_a_polyhedral_radius_covers_the_recovery_when_the_data_are_exact():
    text = "param A\nsignal x in ball(2, p = 3)\nobserve y ~ gaussian(A @ x, sigma = 0)\n"
    text += 'estimate it: x with method = "polyhedral"'
    A, truths = np.array([[0.8, -0.7], [-0.4, -0.1]]), np.random.default_rng(0).uniform(-0.79, 0.79, (10, 2))
    result = solved(text, A=A)
    assert np.linalg.norm(result.apply(y=truths @ A.T).value - truths, axis=1).max() <= result.risk < 1e-5


def test_noise_of_rank_one_has_one_degree_of_freedom():
    text = "signal x in reals()\nobserve y ~ gaussian([x, x], cov = [[2, 1], [1, 2]])\n"
    result = solved(text + "estimate it: [0.6, 0.8] * x with confidence = 0.95")
    assert result.risk == pytest.approx(np.sqrt(1.5) * ndtri(0.975), rel=1e-5)


def test_the_gap_closes_on_a_union_of_lines():
    text = "signal x in reals()\nsignal w in points([0.27, 0.26, 0.19])\n"
    text += "observe y ~ gaussian([x + w, x - w / 2], sigma = 0.04)\nestimate it: w - 2 * x"
    assert solved(text).solver_gap <= 1e-4


@pytest.mark.parametrize("shift", [3e-3, 1e-4, 1e-6])
def test_a_small_shift_is_not_the_unit_of_a_ray(shift):
    cone = "[[-0.36, 1.58], [-1.02, -0.88]] @ box(zeros(2), inf)"
    text = f"signal x in box([-2.4, -0.7], 1) + {cone} + [{-shift}, 1]\nobserve y ~ gaussian(x, sigma = 1)\n"
    result = solved(text + "estimate it: 0.6 * x[0] - 0.8 * x[1]", "clarabel")
    assert result.risk == pytest.approx(1, rel=1e-4) and result.solver_gap <= 1e-4


def test_the_image_of_a_simplex_far_from_the_origin():
    text = "signal x in [[-1.4743, 1.1763]] @ simplex(2) + {0}\nlet z = x[0] - {0}\n"
    text += "observe y ~ gaussian(z, var = 0.03 * (1 + 0.47 * z))\nestimate it: z / (3 + z) with confidence = 0.99"
    assert solved(text.format(665398.5881)).risk == pytest.approx(solved(text.format(0)).risk, rel=1e-3)


def test_a_likelihood_with_entries_in_very_different_units():
    root, units = np.random.default_rng(0).normal(size=(6, 6)), 10.0 ** np.array([-9, 8, -7, 0, 9, -1])
    text = "param C\nsignal x in reals()\nobserve y ~ gaussian(x, cov = C)\ndata y = zeros(6)\nfit it: likelihood"
    objective = solved(text, C=root @ root.T * np.outer(units, units)).objective
    assert objective == pytest.approx(3 * np.log(2 * np.pi) + np.linalg.slogdet(root)[1])


def test_whitening_does_not_hide_a_direction_of_change():
    text = "param A\nsignal x in reals(2)\nobserve y ~ gaussian(A @ x, cov = [[1, 1 - 1e-10], [1 - 1e-10, 1]])\n"
    text += "detect it: change in y with horizon = 4, false_alarm = 0.1, miss = 0.1"
    faint = np.array([[1, 1], [-1, -1 + 1e-10]])
    assert solved(text, A=faint).magnitude == pytest.approx(solved(text, A=np.eye(2)).magnitude, rel=1e-4)


def test_opposite_inequalities_keep_the_lower_bound():
    line = "x - [{0}, 0] in ball(2) and 0 <= 0.6 * (x[0] - {0}) + 0.8 * x[1] <= 0"
    text = f"signal x in reals(2)\nhypothesis a: {line.format(0)}\nhypothesis b: {line.format(3)}\n"
    result = solved(text + "observe y ~ gaussian(x[0], sigma = 1)\ntest it: a vs b")
    assert [result.lower_bound, result.risk] == pytest.approx([ndtr(-0.7)] * 2, rel=1e-4)


def test_a_faint_direction_is_not_called_unseen():
    text = "signal x in reals(2)\nobserve y ~ gaussian([[1, 1], [1, 1 + 1e-10]] @ x, sigma = 1)\nestimate it: x[0]"
    try:
        assert solved(text).risk == pytest.approx(2**0.5 * 1e10, rel=1e-3)
    except infsup.SolveError as error:
        assert "precision" in str(error)


@pytest.mark.parametrize("target", ["x[0]", 'x with method = "polyhedral"'])
def test_huge_weights_do_not_hide_an_unseen_direction(target):
    text = "signal x in reals(2)\nobserve y ~ gaussian([1, 2] * sum(x), sigma = [1, 0])\nestimate it: " + target
    with faulty_backend("huge"), pytest.raises(infsup.ModelError, match="no estimate has a finite risk"):
        solved(text, "faulty")


def test_a_fault_before_its_first_frame_is_never_caught():
    text = """signal f in reals()
        signal size in box(0, inf)
        signal x in box(0, 2)
        observe y ~ gaussian([x / 2, f], sigma = 0.2)
        hypothesis sound: f == 0
        hypothesis broken[k in [0.6, 0.7, 0.8, 0.9]]: f == k * size
        detect it: sound vs broken with false_alarm = 0.2, miss = 0.02, magnitude = size"""
    with faulty_backend("stops early"):
        assert all(first == np.inf for first, _ in solved(text, "faulty").magnitude.values())


@pytest.mark.parametrize("fault", ["huge", "zeros", "says unbounded", "says infeasible"])
def test_clarabel_cannot_make_a_sound_ratio_unsound(fault):
    text = "signal x in hull(points([[0.5, 1], [1, 2], [2, 1]]))\nobserve y ~ gaussian(x, sigma = 1)\n"
    text += 'estimate it: x[0] / x[1] with confidence = 0.9, method = "bisection"'
    with faulty_clarabel(fault):
        assert 0.5 < solved(text, "picos").risk <= 0.7501


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_a_fit_far_from_the_origin_is_as_accurate_as_near_it(backend):
    """The two absolute values sum to 2.91 between their kinks, and the square vanishes just inside one."""
    text = "param c\nsignal x in reals()\nlet z = x - c\nfit it: minimize abs(0.91 - z) + abs(2 + z) + (z - 0.9)^2 / 3"
    result = infsup.compile(text, c=1e6).solve(backend)["it"]
    assert result.objective == pytest.approx(2.91, abs=1e-6)


@pytest.mark.parametrize("seed", [20222, 20226])
def test_units_change_neither_a_fit_nor_the_rules_tried_for_a_change(seed):
    assert not AUDITS["units"](seed)[1]
