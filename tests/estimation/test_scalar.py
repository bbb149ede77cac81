"""Scalar estimates against enumeration, closed forms and programs written by hand."""

import itertools
import pickle

import numpy as np
import pytest
from helpers import ALL_BACKENDS, solved
from scipy.optimize import brentq, minimize
from scipy.stats import norm

import infsup
from infsup.compiler.estimation.scalar.criteria import HalfLength

TAYLOR = """
param x
param C
param noise
let right = x >= 0
let t = unique(x)
signal a in reals(2)
signal b in reals(2)
signal r in reals(len(t))
assume abs(r) <= C * t^2 / 2
observe y ~ gaussian((1 - right) * (a[0] + b[0] * x) + right * (a[1] + b[1] * x) + r[searchsorted(t, x)], sigma = noise)
estimate jump: a[1] - a[0]"""
SMOOTH = """
param x
param W = 0
let s = unique(concat(x[x < 0], [0]))
let t = unique(concat([0], x[x >= 0]))
signal f in reals(len(s))
signal g in reals(len(t))
assume abs(diff(f, order = 2, at = s)) <= 3 and abs(diff(g, order = 2, at = t)) <= 3
observe y ~ gaussian(concat(f[searchsorted(s, x[x < 0])], g[searchsorted(t, x[x >= 0])]), sigma = 0.5)
estimate jump: g[0] - f[-1]"""
INTERVAL = " with confidence = 0.95"


def half_length(bias, deviation, confidence=0.95):
    if deviation < 1e-12 * bias:
        return bias
    t = bias / deviation
    return deviation * brentq(lambda c: norm.cdf(c - t) - norm.cdf(-c - t) - confidence, 0, t + 10, xtol=1e-13)


def running_variable(n, digits=3):
    return np.sort(np.append(np.random.default_rng(0).uniform(-1, 1, n).round(digits), 0.0))


@pytest.mark.parametrize("confidence", [0.1, 0.5, 0.95, 1 - 1e-6])
def test_the_critical_value_is_exact(confidence):
    for t in (0, 1e-5, 0.3, 1, 4, 300):
        assert HalfLength(1 - confidence).value(2 * t, 2) == pytest.approx(half_length(2 * t, 2, confidence), rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_polytopes_and_unions_against_their_vertices(seed):
    rng = np.random.default_rng(seed)
    A, b, P = rng.standard_normal((2, 3)), rng.standard_normal(3), rng.standard_normal((5, 3)) + seed
    cube = np.array(list(itertools.product((0, 1), repeat=3)))
    written, vertices = [
        ("hull(points(P))", P),
        ("points(P)", P),
        ("box(P[0], P[0] + 1) | simplex(3)", np.vstack([P[0] + cube, np.eye(3)])),
    ][seed % 3]
    text = f"param A\nparam b\nparam P\nsignal x in {written}\nobserve y ~ gaussian(A @ x, sigma = 0.7)\n"
    result = solved(text + "estimate t: b @ x" + INTERVAL * (seed % 2), A=A, b=b, P=P)
    value = half_length if seed % 2 else np.hypot
    errors = vertices @ (b - result.weights @ A) - result.offset
    assert np.abs(errors).max() <= result.bias <= np.abs(errors).max() + 1e-6
    assert result.stderr == pytest.approx(0.7 * np.linalg.norm(result.weights))
    assert result.risk == pytest.approx(value(result.bias, result.stderr), rel=1e-9)

    def risk(g):
        return value(np.ptp(vertices @ (b - g @ A)) / 2, 0.7 * np.linalg.norm(g))

    assert result.risk <= minimize(risk, result.weights + 0.05, method="Nelder-Mead").fun * (1 + 1e-6)
    assert result.solver_gap < 1e-5
    assert 0 < result.procedure.bound.get().value <= result.risk


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("options", ["", INTERVAL])
def test_a_box_with_free_lines_against_the_reduced_program(backend, options):
    import cvxpy as cp

    x = running_variable(60, 1)
    result = solved(TAYLOR + options, backend, x=x, C=4, noise=0.5)
    t, places = np.unique(x, return_inverse=True)
    lines = np.array([x < 0, x >= 0, x * (x < 0), x * (x >= 0)])
    assert lines @ result.weights == pytest.approx([-1, 1, 0, 0], abs=1e-12)
    assert result.bias == pytest.approx(2 * t**2 @ np.abs(np.bincount(places, result.weights)), rel=1e-6)
    g, price = cp.Variable(x.size), 1.0
    if options:  # at the optimum, the interval trades bias for deviation as this weighted sum of squares does
        by_bias, by_deviation = (
            half_length(result.bias + up, result.stderr + 1e-6 - up) - result.risk for up in (1e-6, 0)
        )
        price = by_deviation / by_bias * result.bias / result.stderr
    bias = 2 * t**2 @ cp.abs((places == np.arange(t.size)[:, None]) @ g)
    cp.Problem(cp.Minimize(bias**2 + price * cp.sum_squares(g) / 4), [lines @ g == [-1, 1, 0, 0]]).solve("CLARABEL")
    assert result.weights == pytest.approx(g.value, abs=1e-4)
    assert result.backend == backend


@pytest.mark.parametrize("seed", range(25))
def test_the_direct_method_agrees_with_the_conic_one(seed):
    rng = np.random.default_rng(seed)
    n, free = rng.integers(3, 30), rng.integers(1, 3)
    low = rng.standard_normal(n)
    params = {
        "low": low,
        "high": low + 10 ** rng.uniform(-3, 2) * rng.random(n) * (rng.random(n) < 0.9),
        "gain": rng.standard_normal(n) * (rng.random(n) < 0.8),
        "F": rng.standard_normal((n, free)) * (seed % 5 > 0),
        "E": rng.standard_normal((n, free)) * (seed % 5 == 1),
        "b": rng.standard_normal(n) * (rng.random(n) < 0.5),
    }
    text = "".join(f"param {name}\n" for name in params) + (
        f"signal u in reals({free})\nsignal r in reals({n})\nassume low <= r - E @ u <= high\n"
        f"observe y ~ gaussian(gain * r + F @ u, sigma = 1)\nestimate t: b @ r + {int(seed % 5 > 0)} * u[0]"
    )
    direct, conic = (solved(text + INTERVAL * (seed % 2), name, **params) for name in ("structured", "clarabel"))
    assert direct.backend == "structured"
    assert direct.risk == pytest.approx(conic.risk, rel=1e-6)
    assert max(direct.solver_gap, conic.solver_gap) < 1e-5


def curvature_bias(x, weights):
    """The integral of |sum of w_i (|x_i| - u)+| over u on each side, where lines leave no bias."""
    u = np.linspace(0, 1, 20001)
    sides = (np.maximum(np.abs(x[side]) - u[:, None], 0) @ weights[side] for side in (x < 0, x >= 0))
    return 3 * sum(np.trapezoid(np.abs(kernel), u) for kernel in sides)


def local_linear(x, bandwidth):
    design = np.column_stack([x >= 0, np.ones(x.size), x, x * (x >= 0)]) * (np.abs(x) <= bandwidth)[:, None]
    return np.linalg.pinv(design)[0]


def test_given_weights_under_a_curvature_bound():
    x = running_variable(400, 5)
    weights = local_linear(x, 0.4)
    given = solved(SMOOTH + INTERVAL + ", weights = W", x=x, W=weights)
    assert given.bias == pytest.approx(curvature_bias(x, weights), rel=1e-5)
    assert given.risk == pytest.approx(half_length(given.bias, 0.5 * np.linalg.norm(weights)))
    assert given.solver_gap < 1e-4
    best = solved(SMOOTH + INTERVAL, x=x)
    assert best.bias == pytest.approx(curvature_bias(x, best.weights), rel=1e-3)
    assert 0.85 * best.risk < given.lower_bound < best.risk < given.risk


@pytest.mark.parametrize("miss", [1e-2, 1e-6])
def test_weights_that_miss_a_free_direction_are_refused(miss):
    x = running_variable(30)
    with pytest.raises(infsup.ModelError, match="grows without limit"):
        solved(SMOOTH + " with weights = W", x=x, W=local_linear(x, 0.6) * (1 + miss))


def test_given_weights_with_an_offset_on_a_union_and_a_ray():
    text = "signal x in box([0, 0], 1) | (ball(2) + [4, 0])\nobserve y ~ gaussian(x, cov = [[2, 1], [1, 2]]) repeat 4\n"
    result = solved(text + "estimate t: x[0] with weights = [0.7, 0.4], offset = 0.2")
    assert result.bias == pytest.approx(1.2 + 0.5 - 0.2)
    assert result.stderr**2 == pytest.approx((2 * 0.49 + 2 * 0.16 + 2 * 0.28) / 4)
    assert result.hardest[0]["x"] == pytest.approx([4.6, -0.8], abs=1e-3)
    with pytest.raises(infsup.ModelError, match="direction x = 1"):
        solved("signal x in box(0, inf)\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: x with weights = [0.9]")


def test_subgaussian_noise_uses_its_own_tail():
    text = "signal x in box(-9, 9)\nobserve y ~ subgaussian(x, sigma = 1)\nestimate t: x"
    tail = np.sqrt(2 * np.log(40))
    assert solved(text).risk ** 2 == pytest.approx(81 / 82)
    assert solved(text + INTERVAL).risk == pytest.approx(tail)
    assert solved(text + INTERVAL + ", weights = [0.5]").risk == pytest.approx(4.5 + tail / 2)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize(
    ("text", "bias", "deviation"),
    [
        ("signal x in box(1, 5)\nestimate t: x", 2, 0),
        ("signal x in points([[1], [4], [5]])\nestimate t: x[0]", 2, 0),
        ("signal x in box(2, 2)\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: x", 0, 0),
        ("signal x in reals()\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: 0 * x + 3", 0, 0),
        ("signal x in reals()\nobserve y ~ gaussian(2 * x, sigma = 0)\nestimate t: x", 0, 0),
        ("signal x in reals()\nobserve y ~ gaussian(x, sigma = 2) repeat 16\nestimate t: x", 0, 0.5),
        ("signal x in box(0, inf)\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: x", 0, 1),
        ("signal x in reals(2)\nobserve y ~ gaussian(x, cov = ones(2, 2))\nestimate t: x[0] - x[1]", 0, 0),
        ("signal x in ball(2)\nobserve y ~ gaussian(x[0], sigma = 0)\nestimate t: x[0] + x[1]", 1, 0),
        ("signal x in reals(3)\nassume diff(x) >= 0\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: x[1]", 0, 1),
        ("signal z in complex(1)\nobserve y ~ gaussian(z, sigma = 2)\nestimate t: im(z[0])", 0, 2**0.5),
        ("signal X in psd(2)\nobserve y ~ gaussian(diag(X), sigma = 1)\nestimate t: trace(X)", 0, 2**0.5),
        ("signal X in density(2)\nestimate t: re(X[0, 1])", 0.5, 0),
    ],
)
def test_edge_cases(backend, text, bias, deviation):
    for options, value in (("", np.hypot), (INTERVAL, half_length)):
        result = solved(text + options, backend)
        assert result.risk == pytest.approx(value(bias, deviation) if bias or deviation else 0, abs=2e-6)
        assert result.solver_gap < 1e-4
        assert result.procedure.bound.get().value <= result.risk + 1e-12
        assert result.lower_bound >= 0.99 * result.risk - 1e-6


def test_a_paraboloid_needs_an_unbiased_estimate():
    text = "signal x in reals(3)\nassume sum_squares(x[:2]) <= x[2]\nobserve y ~ gaussian(cumsum(x), sigma = 1)\n"
    result = solved(text + "estimate t: x[1]")
    assert result.weights == pytest.approx([-1, 1, 0], abs=1e-9)
    assert result.risk == pytest.approx(2**0.5)


def test_a_direction_between_two_rays_is_not_identified():
    with pytest.raises(infsup.ModelError, match=r"x\[0\] = 1, x\[1\] = -1"):
        solved("signal x in box([0, 0], inf)\nobserve y ~ gaussian(sum(x), sigma = 1)\nestimate t: x[0]")


def test_a_union_that_only_a_nonlinear_estimate_could_serve():
    text = """
    signal x in reals(2)
    assume (x[0] >= 0 and x[1] == x[0]) or (x[0] <= 0 and x[1] == -x[0])
    observe y ~ gaussian(x[0], sigma = 1)
    estimate t: x[1]
    """
    with pytest.raises(infsup.ModelError, match="no linear estimate"):
        solved(text)


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e9, 0), (np.array([1e-9, 1, 1e9]), 0), (1, 1e6)])
@pytest.mark.parametrize("target_unit", [1e-9, 1e9])
def test_units_do_not_matter(unit, shift, target_unit):
    text = """
    param unit
    param shift
    param out
    signal z in reals(3)
    let x = (z - shift) / unit
    assume 0 <= x <= 1 and diff(x) >= 0
    observe y ~ gaussian(cumsum(x) / out, sigma = 0.1 / out)
    estimate t: out * x[1] with confidence = 0.95
    """
    result = solved(text, unit=unit, shift=shift, out=target_unit)
    assert result.risk / target_unit == pytest.approx(0.240332, rel=1e-5)


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize("radius", [1e-7, 1e-2, 1, 1e2, 1e7])
def test_any_ratio_of_signal_to_noise(backend, radius):
    text = f"signal x in box(-{radius}, {radius})\nobserve y ~ gaussian(x, sigma = 1)\nestimate t: x"
    assert solved(text, backend).risk == pytest.approx(radius / np.hypot(1, radius), rel=1e-6)
    best = min(half_length(radius * (1 - g), g) for g in np.append(1 - np.geomspace(1e-9, 1, 400), 1))
    assert solved(text + INTERVAL, backend).risk == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize("iterations", [1, 2, 4])
def test_a_solver_stopped_early_still_proves_its_risk(backend, iterations):
    x = running_variable(40)
    model = infsup.compile(TAYLOR + INTERVAL, x=x, C=4, noise=0.5)
    result, best = model.solve(backend=backend, iterations=iterations)["jump"], model.solve()["jump"]
    t, places = np.unique(x, return_inverse=True)
    assert result.bias >= 2 * t**2 @ np.abs(np.bincount(places, result.weights)) * (1 - 1e-9)
    assert result.weights @ x == pytest.approx(0, abs=1e-12)
    assert result.risk * (1 - result.solver_gap) - 1e-9 <= best.risk <= result.risk + 1e-9


def test_thousands_of_observations_stay_sparse():
    x = running_variable(4000)
    for text, params in ((TAYLOR, {"C": 4, "noise": 0.5}), (SMOOTH, {})):
        assert solved(text + INTERVAL, "clarabel", x=x, **params).solver_gap < 1e-5


def test_coverage_at_the_hardest_signal():
    x = running_variable(50)
    result = pickle.loads(pickle.dumps(solved(TAYLOR + INTERVAL, x=x, C=4, noise=0.5)))
    signal = result.hardest[0]
    side = (x >= 0).astype(int)
    mean = signal["a"][side] + signal["b"][side] * x + signal["r"][np.searchsorted(np.unique(x), x)]
    low, high = result.apply(y=mean + 0.5 * np.random.default_rng(1).standard_normal((40_000, x.size))).interval.T
    jump = np.diff(signal["a"])[0]
    assert np.mean((low <= jump) & (jump <= high)) == pytest.approx(0.95, abs=0.004)


@pytest.mark.parametrize("seed", range(6))
def test_a_larger_set_or_more_noise_never_helps(seed):
    rng = np.random.default_rng(seed)
    text = (
        """
    param A
    param radius
    param sigma
    signal x in ball(4, radius = radius, p = 1.5) & box(-0.3 * ones(4), 1)
    observe y ~ gaussian(A @ x, sigma = sigma)
    estimate t: x[0] - x[3]"""
        + INTERVAL * (seed % 2)
    )
    A, sigma = rng.standard_normal((3, 4)), 10 ** rng.uniform(-2, 0)
    risks = [solved(text, A=A, radius=r, sigma=s * sigma).risk for r, s in ((1, 1), (1.2, 1), (1.2, 1.2))]
    assert np.diff(risks).min() > -1e-6 * risks[0]


@pytest.mark.parametrize(("size", "order", "miss"), [(50, 2, 1e-8), (6000, 2, 1e-7), (1000, 3, 1e-3)])
def test_a_small_miss_on_a_long_chain_is_refused(size, order, miss):
    text = f"""
    param w
    signal f in reals({size})
    assume abs(diff(f, order = {order}, at = linspace(0, 1, {size}))) <= 1
    observe y ~ gaussian(f, sigma = 1)
    estimate edge: f[0] with weights = w
    """
    x = np.linspace(0, 1, size)
    exact = np.linalg.pinv(np.vander(x, order, increasing=True))[0]
    assert solved(text, w=exact).bias == pytest.approx(abs(exact @ x**order) / np.prod(range(1, order + 1)), rel=1e-3)
    with pytest.raises(infsup.ModelError, match="grows in the direction"):
        solved(text, w=exact * (1 + miss))


def test_where_chooses_between_expressions():
    text = """
    let t = [-2, -1, 1, 2]
    signal left in reals(2)
    signal right in reals(2)
    observe y ~ gaussian(where(t > 0, right[0] + right[1] * t, left[0] + left[1] * t), sigma = 1)
    estimate jump: right[0] - left[0]
    estimate last: where(t > 0, right[0], log(-t))[[0, 3]]
    """
    solution = solved(text)
    assert np.ravel(solution["jump"].weights) == pytest.approx([1, -2, 2, -1])
    assert solution["last"].offset == pytest.approx([np.log(2), 0], abs=1e-9)


def test_a_gap_that_stays_wide_is_noted():
    result = solved(
        """
    signal f in reals(1000)
    assume abs(diff(f, order = 4, at = linspace(0, 1, 1000))) <= 100
    observe y ~ gaussian(f, sigma = 1)
    estimate edge: f[0]
    """,
        "clarabel",
    )
    assert (result.solver_gap > 0.01) == any("closed the gap" in note for note in result.notes)
