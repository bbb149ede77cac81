"""Intervals for an affine target, against closed forms, exact sums and simulation."""

import itertools
from functools import reduce

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved
from scipy import stats

import infsup

LEVEL = np.log(40)
BELL = """
signal rho in density(4)
let F = re([1, 0, 0, 1] @ rho @ [1, 0, 0, 1]) / 2
observe y ~ bernoulli(1 / 3 + 2 * F / 3) repeat 1657
data y = counts(1586)
estimate fidelity: F with confidence = 0.95
"""


def model(signals, scheme, target="x", options=""):
    return f"signal x in {signals}\nobserve y ~ {scheme}\nestimate t: {target} with confidence = 0.95{options}"


def poisson_radius(rate, level=LEVEL):
    """Half the distance from the top rate to the one whose log-affinity with it is `-level`."""
    return np.sqrt(2 * level * rate) - level


def worst_miss(result, truths, exposure):
    counts = np.arange(int(2 * exposure * max(truths)) + 60)
    low, high = result.apply(y=counts).interval.T
    return max(stats.poisson.pmf(counts, exposure * x)[(x < low) | (x > high)].sum() for x in truths)


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_reference_cases(backend):
    rate = solved(model("box(1, 9)", "poisson(x) repeat 10"), backend)
    assert (rate.risk, rate.lower_bound) == pytest.approx((2.207929, 1.139526), abs=3e-6)
    assert (rate.measure, rate.solver_gap < 1e-5) == ("radius", True)
    assert solved(model("box(0, 1)", "bernoulli(x) repeat 100"), backend).risk == pytest.approx(0.133343, abs=1e-6)


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_bell_state(backend):
    result = solved(BELL, backend)
    assert result.risk == pytest.approx(0.04999, abs=1e-5)
    assert result.value == pytest.approx(0.933, abs=1e-3)
    assert result.interval == pytest.approx(result.value + np.array([-1, 1]) * result.risk)


def test_three_qubit_cluster_state():
    """These chances have a sparse matrix with unsorted indices, which a design must leave as it is."""
    eigenvectors = {"X": np.array([[1, 1], [1, -1]]) / 2**0.5, "Y": np.array([[1, 1], [1j, -1j]]) / 2**0.5}
    settings = ("IZX", "XIX", "XZI", "YXY", "YYZ", "ZXZ", "ZYY")
    bases = np.array([reduce(np.kron, [eigenvectors.get(c, np.eye(2)) for c in name]) for name in settings])
    state = np.array([(-1) ** (a * b + b * c) for a, b, c in itertools.product((0, 1), repeat=3)]) / 8**0.5
    chances = "stack([re(diag(conj(bases[k]).T @ x @ bases[k])) for k in range(7)])"
    text = model("density(8)", f"discrete({chances}) repeat 100", "re(state @ x @ state)")
    result = solved("param bases\nparam state\n" + text, bases=bases, state=state)
    # The seven parities alone, as fair coins, give this radius.
    assert result.risk <= 7 / 8 * np.sqrt(1 - np.exp(-2 * LEVEL / 700))
    pure = np.abs(state @ bases.conj()) ** 2
    assert result.weights @ pure.ravel() + result.offset == pytest.approx(1, abs=result.risk)


def test_two_qubits_in_complex_bases():
    eigenvectors = {"X": [[1, 1], [1, -1]], "Y": [[1, 1], [1j, -1j]], "Z": [[2**0.5, 0], [0, 2**0.5]]}
    bases = np.array([reduce(np.kron, [np.array(eigenvectors[c]) for c in name]) / 2 for name in ("XY", "YX", "ZZ")])
    state = np.array([1, 0, 0, 1j]) / 2**0.5
    chances = "stack([re(diag(conj(bases[k]).T @ x @ bases[k])) for k in range(3)])"
    text = model("density(4)", f"discrete({chances}) repeat 200", "re(conj(state) @ x @ state)")
    result = solved("param bases\nparam state\n" + text, bases=bases, state=state)
    # The fidelity is a quarter of one plus three parities. At 1 / 4 each of them is a fair coin.
    assert result.risk == pytest.approx(0.75 * np.sqrt(1 - np.exp(-2 * LEVEL / 600)), rel=1e-5)
    rng = np.random.default_rng(0)
    for rho in (hardest["x"] for hardest in result.hardest):
        chances = np.einsum("kij,il,klj->kj", bases.conj(), rho, bases).real.clip(0)
        tallies = rng.multinomial(200, chances / chances.sum(axis=1, keepdims=True), (4000, 3))
        errors = result.apply(y=infsup.counts(tallies)).value - (state.conj() @ rho @ state).real
        assert 0 < np.mean(np.abs(errors) > result.risk) < 0.05


@pytest.mark.parametrize(
    ("signals", "scheme", "radius"),
    [
        ("box(1e9, 1e10)", "poisson(x)", poisson_radius(1e10)),
        ("box(0, 1)", "poisson(x) repeat 1e10", poisson_radius(1e10) / 1e10),
        ("box(1e-9, 9e-9)", "poisson(x) repeat 1e10", poisson_radius(90) / 1e10),
        ("box(0, 9e-9)", "bernoulli(x) repeat 1e10", poisson_radius(90) / 1e10),
        ("box(0, 1)", "bernoulli(x) repeat 1e10", np.sqrt(2 * LEVEL / 1e10) / 2),
        ("box(1e6 + 1, 1e6 + 9)", "poisson(x - 1e6) repeat 10", poisson_radius(90) / 10),
        ("box(0, 2)", "poisson(x)", 1.0),
        ("box(0, 1)", "bounded(x, support = box(0, 1)) repeat 100", np.sqrt(LEVEL / 200)),
        ("reals()\nsignal v in box(1, 4)", "gaussian(x, var = v) repeat 100", 0.2 * stats.norm.isf(0.025)),
        ("reals()\nsignal v in box(1, 4)", "subgaussian(x, var = v) repeat 100", 0.2 * np.sqrt(2 * LEVEL)),
    ],
)
def test_closed_forms_at_any_scale(signals, scheme, radius):
    result = solved(model(signals, scheme))
    assert radius * (1 - 1e-7) <= result.risk <= radius * (1 + 2e-5)
    assert 0.37 * radius < result.lower_bound <= radius


def test_an_interval_is_not_clipped():
    assert solved(model("box(0, 1)", "bernoulli(x) repeat 100")).apply(y=infsup.counts(0)).interval[0] < -0.1


def test_a_product_of_schemes_with_a_free_direction():
    text = model("reals(2)\nassume 0 <= x[0] <= 10", "poisson(x[0])\nobserve z ~ gaussian(sum(x), sigma = 1)", "x[1]")
    result, rng = solved(text), np.random.default_rng(1)
    for rate, free in itertools.product((0, 10), (-1e6, 3)):
        values = result.apply(y=rng.poisson(rate, 4000), z=rng.normal(rate + free, 1, 4000)).value
        assert np.mean(np.abs(values - free) > result.risk) < 0.05
    assert result.lower_bound > result.risk / 2.2


@pytest.mark.parametrize("iterations", [None, 2, 4, 7])
@pytest.mark.parametrize("signals", ["box(1, 9)", "box(0, 2) | box(2.5, 9) | box(20, 21)"])
def test_exact_coverage_however_early_the_solver_stops(signals, iterations):
    result = infsup.compile(model(signals, "poisson(10 * x)")).solve("clarabel", iterations=iterations)["t"]
    truths = np.linspace(1, 9, 81) if signals == "box(1, 9)" else [0, 1, 2, *np.linspace(2.5, 9, 40), 20, 21]
    assert worst_miss(result, truths, 10) <= 0.05
    assert np.ptp(result.apply(y=np.arange(400)).interval, axis=1).max() <= 2 * result.risk * (1 + 1e-12)


def test_a_union_is_not_its_hull():
    result = solved(model("box(1, 1.1) | box(50, 50.2) | box(100, 100.1)", "poisson(x) repeat 100"))
    assert (result.risk, result.lower_bound) == pytest.approx((0.1, 0.1), rel=1e-4)
    assert result.apply(y=np.full(100, 50)).interval == pytest.approx([50, 50.2])


def test_data_that_rule_out_every_piece_are_flagged():
    result = solved(model("box(1, 3) | box(50, 60)", "poisson(100 * x)"))
    applied = result.apply(y=[200, 5500, 100_000])
    assert applied.fits_model[:2].all() and np.isfinite(applied.interval).all()


@pytest.mark.parametrize(("weight", "offset"), [(0.1, 0), (0.08, 1), (0, 3)])
def test_given_weights_are_certified_as_they_are(weight, offset):
    result = solved(
        model("box(1, 2) | box(4, 9)", "poisson(10 * x)", options=f", weights = [{weight}], offset = {offset}")
    )
    assert (result.weights, result.offset) == (pytest.approx([weight]), offset)
    # The best Chernoff bound on each tail; its worst rate is at an end.
    h, x = np.geomspace(1e-3, 1e7, 100_000)[:, None], np.array([1, 2, 4, 9])
    with np.errstate(over="ignore"):
        tails = [(sign * (offset - x) + (10 * x * np.expm1(sign * weight * h) + LEVEL) / h) for sign in (1, -1)]
    radius = max(tail[:, piece].max(axis=1).min() for tail in tails for piece in (slice(2), slice(2, 4)))
    assert result.risk == pytest.approx(radius, rel=1e-4)
    assert worst_miss(result, x, 10) <= 0.05


def test_given_weights_on_binary_and_correlated_observations():
    scheme = "bernoulli(x) repeat 100\nobserve z ~ gaussian([x, x], cov = [[2, 1], [1, 2]]) repeat 400"
    on_z = solved(model("box(0, 1)", scheme, options=", weights = [0, 0.25, 0.75]"))
    assert on_z.risk == pytest.approx(np.sqrt(2 * LEVEL * 1.625 / 400), rel=1e-5)
    on_y = solved(model("box(0, 1)", scheme, options=", weights = [1, 0, 0]"))
    assert 0.133343 < on_y.risk < np.sqrt(LEVEL / 200)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (model("box(0, inf)", "poisson(x)"), "upper bound"),
        (model("box(1, inf)", "poisson(1e9 * x) repeat 1000"), "upper bound"),
        (model("box(0, inf)", "poisson(x)", options=", weights = [1]"), "no finite risk"),
        (
            model("reals()\nsignal v in box(1, 2)", "gaussian(x, var = v)", options=", weights = [0.999999]"),
            "no finite",
        ),
        (model("reals(2)\nassume 0 <= x[0] <= 1", "poisson(x[0])", "x[1]"), r"x\[1\] = 1"),
        (model("box(0, 1)", "poisson(log = x)"), "logarithms"),
    ],
)
def test_what_has_no_finite_risk_is_refused(text, words):
    with pytest.raises(infsup.ModelError, match=words):
        solved(text)


@pytest.mark.parametrize("scheme", ["gaussian(x, var = x)", "gaussian(x, var = v)"])
def test_unbounded_variance_never_gives_a_finite_risk(scheme):
    with pytest.raises(infsup.InfsupError):
        solved(model("box(1, inf)\nsignal v in box(1, inf)", scheme), "clarabel")
