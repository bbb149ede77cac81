"""Ratios by bisection and by bins, against exact sums and the limits of large counts."""

import itertools

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved
from scipy import stats

import infsup
from infsup.runtime.intervals import Ladder

BOX = "box([1, 2], [4, 5])"
UNION = "box([1, 2], [4, 3]) | box([3, 3], [9, 5])"


def model(signals, exposure, options="", target="x[0] / x[1]"):
    known = f"signal x in {signals}\nobserve y ~ poisson({exposure} * x)\n"
    return known + f"estimate t: {target} with confidence = 0.95{options}"


def check_exactly(result, rates, truths):
    """Sum the chance of a miss over all the counts, for each row of rates."""
    axes = [np.arange(int(top + 7 * top**0.5) + 12) for top in np.max(rates, axis=0)]
    low, high = result.apply(y=np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)).interval.T
    assert (high - low).max() <= 2 * result.risk * (1 + 1e-12)
    for rate, truth in zip(rates, truths, strict=True):
        chances = np.outer(*map(stats.poisson.pmf, axes, rate)).ravel()
        assert chances[(truth < low) | (truth > high)].sum() <= 1 - result.confidence


def grid(lower, upper):
    return np.array(list(itertools.product(*np.linspace(lower, upper, 5).T)))


@pytest.mark.parametrize("method", ["bisection", "bins"])
@pytest.mark.parametrize("iterations", [None, 6])
def test_exact_coverage_on_a_union(method, iterations):
    text = model(UNION, 50, f', method = "{method}"')
    result = infsup.compile(text).solve("clarabel", iterations=iterations)["t"]
    x = np.vstack([grid([1, 2], [4, 3]), grid([3, 3], [9, 5])])
    assert result.method == method and (iterations or result.risk < 1)
    check_exactly(result, 50 * x, x[:, 0] / x[:, 1])


@pytest.mark.parametrize("seed", range(12))
def test_random_models_keep_their_promise(seed):
    rng = np.random.default_rng(seed)
    pieces, unit = 1 + seed % 3, 10.0 ** rng.choice([-9, 0, 9])
    lower = rng.uniform(0, 4, (pieces, 2)) * (rng.random((pieces, 2)) > 0.2)
    upper = lower + rng.uniform(0, 3, (pieces, 2)) * (rng.random((pieces, 2)) > 0.15)
    A, g, c = 12 * (rng.random((2, 2)) / 3 + np.eye(2)), rng.normal(size=2), rng.random(2) * (-1) ** seed
    params = {"lower": lower * unit, "upper": upper * unit, "A": A / unit, "g": g, "c": c / unit}
    signals = " | ".join(f"box(lower[{k}], upper[{k}])" for k in range(pieces))
    text = "".join(f"param {name}\n" for name in params) + f"signal x in {signals}\nobserve y ~ poisson(A @ x)\n"
    text += f"estimate t: (g @ x) / (c @ x + {(-1) ** seed}) with confidence = 0.7"
    result = infsup.compile(text, **params).solve("clarabel", iterations=5 if seed % 4 == 0 else None)["t"]
    x = np.vstack(list(map(grid, lower, upper)))
    check_exactly(result, x @ A.T, unit * (x @ g) / (x @ c + (-1) ** seed))
    assert result.bound.get().value <= result.risk


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_the_backends_agree_and_the_default_is_the_shorter(backend):
    default, binned = (solved(model(BOX, 300, options), backend) for options in ("", ', method = "bins"'))
    assert default.risk == pytest.approx(solved(model(BOX, 300), "clarabel").risk, rel=1e-2)
    assert default.lower_bound < default.risk < binned.risk == pytest.approx(1.8 / binned.bins)
    assert binned.lower_bound == pytest.approx(default.lower_bound, rel=1e-2)


@pytest.mark.parametrize(("signals", "claims", "deviation"), [(BOX, 8, 3**0.5), (UNION, 16, 2)])
def test_counts_of_ten_billion_stay_tight(signals, claims, deviation):
    """At the largest ratio, its estimate has this deviation over the square root of the exposure."""
    result = solved(model(signals, 1e10))
    assert result.risk == pytest.approx(np.sqrt(2 * np.log(claims / 0.05)) * deviation / 1e5, rel=0.02)
    assert result.lower_bound == pytest.approx(np.sqrt(-np.log(0.19)) * deviation / 1e5, rel=0.01)
    rng = np.random.default_rng(0)
    for x in ([4, 2], [1, 3], [3.3, 3], [1.7, 2.1], [4, 4]):
        low, high = result.apply(y=rng.poisson(1e10 * np.array(x), (2000, 2))).interval.T
        assert np.mean((low <= x[0] / x[1]) & (x[0] / x[1] <= high)) >= 0.95


def test_tiny_rates_and_a_far_centre_change_nothing():
    usual = solved(model(BOX, 300)).risk
    assert solved(model(f"1e-9 * {BOX}", 3e11)).risk == pytest.approx(usual, rel=1e-2)
    assert solved(model(BOX, 300, target="(x[0] + 1e6 * x[1]) / x[1]")).risk == pytest.approx(usual, rel=1e-2)


def test_the_chosen_number_of_bins_is_the_most_that_work():
    chosen = solved(model(BOX, 2000, ', method = "bins"'))
    assert solved(model(BOX, 2000, f", bins = {chosen.bins}")).risk == chosen.risk
    with pytest.raises(infsup.ModelError, match="too many"):
        solved(model(BOX, 2000, f", bins = {chosen.bins + 1}"))


@pytest.mark.parametrize("bins", [1, 2])
def test_so_few_bins_that_all_are_close(bins):
    result = solved(model(BOX, 1, f", bins = {bins}"))
    assert (result.risk, *result.apply(y=[3, 3]).interval) == pytest.approx((0.9, 0.2, 2))


@pytest.mark.parametrize("method", ["bisection", "bins"])
def test_an_affine_target_under_gaussian_noise(method):
    text = "signal x in box(-2, 2)\nobserve y ~ gaussian(x, sigma = 0.1)\n"
    result = solved(text + f'estimate t: x with confidence = 0.95, method = "{method}"')
    assert result.lower_bound == pytest.approx(0.1 * stats.norm.isf(0.05), rel=1e-5)
    assert result.risk < (0.26 if method == "bisection" else 0.45)
    noise = np.random.default_rng(1).normal(0, 0.1, 4000)
    for x in np.linspace(-2, 2, 23):
        assert np.mean(np.abs(result.apply(y=x + noise).value - x) > result.risk) < 0.05


@pytest.mark.parametrize("method", ["bisection", "bins"])
def test_a_denominator_of_either_sign(method):
    text = "signal x in box([1, 1], [2, 2]) | box([1, -2], [2, -1])\nobserve y ~ gaussian(x, sigma = 0.08)\n"
    result = solved(text + f'estimate t: x[0] / x[1] with confidence = 0.95, method = "{method}"')
    assert result.risk < 0.8
    assert result.apply(y=[[1.5, 1.2], [1.5, -1.2]]).value == pytest.approx([1.25, -1.25], abs=result.risk)


@pytest.mark.parametrize("options", ["", ", bins = 21"])
def test_ratios_with_few_or_no_other_values(options):
    assert solved(model("points([[1, 2], [3, 1], [9, 2]])", 1000, options)).risk < 0.2
    constant = solved(model(BOX + "\nassume x[0] == 0.5 * x[1]", 10, options))
    assert constant.risk < 1e-6 and constant.apply(y=[10, 30]).value == pytest.approx(0.5)
    assert solved(model("box([0, 1], [0, 2])", 10, options)).risk < 1e-6


def test_a_bounded_ratio_on_an_unbounded_set():
    text = "signal x in reals(2)\nassume x[1] >= 1 and abs(x[0]) <= x[1]\nobserve y ~ gaussian(x, sigma = 0.02)\n"
    result = solved(text + "estimate t: x[0] / x[1] with confidence = 0.95")
    assert result.risk < 0.1
    assert result.apply(y=[[3e5, 1e6], [0.9, 1]]).value == pytest.approx([0.3, 0.9], abs=result.risk)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (model("box([1, 0], [2, 3])", 1), r"(?s)can vanish.*x\[1\] = 0"),
        (model(BOX, 1, target="x[0] / (x[1] - 3)"), r"(?s)can vanish.*x\[1\] = 3"),
        (model("box([1, 1], [inf, 2])", 1), "bounded range"),
        (model(BOX, 1, ", bins = 100000"), "too many|limit"),
        (model(BOX, 1).partition(" with")[0], "needs a confidence"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(infsup.ModelError, match=words):
        solved(text)


@pytest.mark.parametrize("options", ["", ', method = "bins"'])
def test_a_saved_estimate_gives_the_same_intervals(options, tmp_path):
    solution = infsup.compile(model(UNION, 100, options)).solve()
    solution.save(tmp_path / "ratio.npz")
    counts = np.random.default_rng(2).poisson(300, (50, 2))
    restored = infsup.restore(tmp_path / "ratio.npz")["t"]
    assert np.array_equal(restored.apply(y=counts).interval, solution["t"].apply(y=counts).interval)


@pytest.mark.parametrize("seed", range(5))
def test_a_ladder_knows_its_longest_interval(seed):
    rng = np.random.default_rng(seed)
    cuts, ceilings = np.sort(rng.random((2, 6)))
    ladder = Ladder(np.ones((6, 1)), -np.arange(6.0), cuts, ceilings + 0.1, np.exp(rng.normal(0, 2, 6)), -1.0, 2.0)
    totals = np.linspace(-1, 6, 70_001)[:-1]
    low, high = ladder.ends(totals[:, None] + 1e-9)
    assert (high - low).reshape(7, -1).max(axis=1) == pytest.approx(ladder.lengths(), abs=2e-3)
    assert ((high - low).reshape(7, -1).max(axis=1) <= ladder.lengths() + 1e-12).all()
