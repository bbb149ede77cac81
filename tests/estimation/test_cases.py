"""Published and reference figures for scalars, on every conic backend."""

from pathlib import Path

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved

import infsup

EXAMPLES = Path(__file__).parents[2] / "examples"
EVENT_STUDY = """
param betahat
param S
param M
let before = len(betahat) - 1
signal trend in reals(before + 2)
signal effect in reals(1)
assume trend[before] == 0 and abs(diff(trend, order = 2)) <= M
observe y ~ gaussian(concat(trend[:before], trend[before + 1:] + effect), cov = S)
data y = betahat
estimate first: effect[0] with confidence = 0.95
"""
MONOTONE = """
signal x in box(zeros(3), 1)
assume diff(x) >= 0
observe y ~ gaussian(cumsum(x), sigma = 0.1)
"""
P1, P2 = np.array([-1.0, 3]), np.array([-2.0, -1, 3])

pytestmark = pytest.mark.parametrize("backend", CONIC_BACKENDS)


@pytest.mark.parametrize(
    ("setting", "square", "half_length"),
    [
        ("signal x in box(-3, 3)\nobserve y ~ gaussian(x, sigma = 1)\nlet t = x\n", 0.9, 1.857548),
        (MONOTONE + "let t = x[1]\n", 0.0152941, 0.240332),
    ],
)
def test_reference_values(backend, setting, square, half_length):
    solution = solved(setting + "estimate a: t\nestimate b: t with confidence = 0.95", backend)
    assert solution["a"].risk ** 2 == pytest.approx(square, rel=1e-5)
    assert solution["b"].risk == pytest.approx(half_length, rel=5e-6)
    assert max(result.solver_gap for result in solution.values()) < 1e-5


@pytest.mark.parametrize(
    ("M", "interval"), [(0, (0.025971, 0.060715)), (0.01, (0.013175, 0.078684)), (0.05, (-0.027165, 0.120738))]
)
def test_medicaid(backend, M, interval):
    result = infsup.load(EXAMPLES / "medicaid" / "medicaid.inf", M=M).solve(backend=backend)["first_year"]
    assert result.interval == pytest.approx(interval, abs=2e-6)
    assert result.solver_gap < 1e-5


@pytest.mark.parametrize(
    ("betahat", "S", "M", "unit", "half_length"),
    [
        (P2, np.eye(3), 0, 1, 2.147033),
        (P2, np.eye(3), 0.1, 1e-6, 2.164421),
        (P2, np.eye(3), 0.1, 1e6, 2.164421),
        (P1, np.eye(2), 1, 1, 3.341000),
        (P1, np.array([[1, 0.5], [0.5 + 1e-9, 1]]), 1, 1, 3.889693),
        (P2, np.eye(3), 1, 1, 3.134587),
    ],
)
def test_event_studies(backend, betahat, S, M, unit, half_length):
    first, again = (solved(EVENT_STUDY, backend, betahat=betahat * unit, S=S * unit**2, M=M * unit) for _ in range(2))
    assert first.interval / unit == pytest.approx([2 - half_length, 2 + half_length], abs=5e-6)
    assert np.array_equal(first.interval, again.interval)
    assert first.lower_bound > 0.8 * first.risk


def test_a_reference_row_without_noise(backend):
    text = """
    signal trend in reals(3)
    signal effect in reals()
    assume trend[1] == 0 and abs(diff(trend, order = 2)) <= 1
    observe y ~ gaussian(trend + effect * [0, 0, 1], cov = diag([1, 0, 1]))
    data y = [-1, 0, 3]
    estimate first: effect with confidence = 0.95
    """
    assert solved(text, backend).interval == pytest.approx([2 - 3.341, 2 + 3.341], abs=5e-6)


def test_no_period_before_is_not_identified(backend):
    with pytest.raises(infsup.ModelError, match=r"cannot be seen is trend\[1\] = -1, effect\[0\] = 1"):
        solved(EVENT_STUDY, backend, betahat=np.array([3.0]), S=np.eye(1), M=1)


@pytest.mark.parametrize(("S", "message"), [([[1, -2], [-2, 1]], "-1"), ([[1, 0.8], [0.1, 1]], "symmetric")])
def test_a_wrong_covariance_is_refused(backend, S, message):
    with pytest.raises(infsup.ModelError, match=message):
        solved(EVENT_STUDY, backend, betahat=P1, S=np.array(S, float), M=1)


def test_a_jump_from_four_points(backend):
    text = """
    signal f in reals(3)
    signal g in reals(3)
    assume abs(diff(f, order = 2, at = [-2, -1, 0])) <= 1 and abs(diff(g, order = 2, at = [0, 1, 2])) <= 1
    observe y ~ gaussian(concat(f[:2], g[1:]), sigma = 1)
    estimate jump: g[0] - f[2] with confidence = 0.95
    """
    result = solved(text, backend)
    assert result.weights == pytest.approx([1, -2, 2, -1], abs=1e-9)
    assert result.risk == pytest.approx(7.254752, abs=1e-6)
