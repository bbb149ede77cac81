"""Lower bounds against exact Bayes risks, and against the risks that estimates reach."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import solved
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import binom, norm, poisson

import infsup
from infsup.compiler.estimation.lower import Hints, lower_bound
from infsup.compiler.estimation.lower.cubes import cube_bound, error_factor
from infsup.compiler.estimation.lower.fano import packing_bound, sparse_bound
from infsup.compiler.estimation.lower.measures import Measure, prior_precision
from infsup.compiler.estimation.lower.parallelotope import Search
from infsup.compiler.estimation.scene import Scene
from infsup.dsl import check
from infsup.model.errors import Source

BENCHMARKS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "families.py"))
RMSE = Measure("l2", None, (3,), False)


def checked(text, **params):
    problem = check(Source("test", text), params)
    return problem, problem.targets[0]


def unhinted(text, **params):
    return lower_bound(*checked(text, **params), Hints())


def scalar_risks(points, prior, precision):
    """The mean squared error of the prior's Bayes rule at each point, by quadrature."""
    means = np.sqrt(precision) * points
    y = np.arange(means.min() - 8, means.max() + 8, 0.2)[:, None]
    density = np.exp(-((y - means) ** 2) / 2) * 0.2 / np.sqrt(2 * np.pi)
    rule = density @ (prior * points) / (density @ prior + 1e-300)
    return (density * (rule[:, None] - points) ** 2).sum(axis=0)


def hardest_prior(precision):
    points = np.linspace(-1, 1, 2 * int(np.sqrt(precision)) + 31)

    def loss(roots):
        total = roots @ roots
        risks = precision**2 * scalar_risks(points, roots**2 / total, precision)
        bayes = roots**2 @ risks / total
        return -bayes, -2 * roots * (risks - bayes) / total

    roots = minimize(loss, np.cos(points * 1.2), jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return points, roots**2 / (roots @ roots)


def test_the_envelope_holds_at_every_precision():
    """For one prior, 1 / risk - L grows with L, so a check at each step's far end covers the whole step."""

    def excess(points, prior, precision):
        return 1 / (prior @ scalar_risks(points, prior, precision)) - precision

    ends = np.array([-1.0, 1]), np.array([0.5, 0.5])
    assert all(excess(*ends, small) <= prior_precision(small) for small in np.geomspace(1e-3, 0.8, 60))
    steps = 0.8 * 1.02 ** np.arange(403)
    assert prior_precision(steps[-1]) == np.pi**2  # from there on, the van Trees inequality
    for first in range(0, 402, 6):
        prior = ends if steps[first] < 1.2 else hardest_prior(steps[first + 3])
        for near, far in itertools.pairwise(steps[first : first + 7]):
            assert excess(*prior, far) <= prior_precision(near)


def test_reference_value_on_the_cube():
    """With the row sums of J as L the bound is 0.400041. A better L may only add, up to the linear risk."""
    A = 2 * np.tri(3)
    J = A.T @ A
    assert np.trace(np.linalg.inv(J + np.diag(prior_precision(J.sum(axis=1))))) == pytest.approx(0.400041, abs=1e-6)
    assert 0.400041 <= cube_bound(A, np.eye(3), RMSE).value ** 2 < 0.42
    result = solved("signal x in box(-ones(3), 1)\nobserve y ~ gaussian(cumsum(x), sigma = 0.5)\nestimate e: x")
    assert 0.400041 <= result.lower_bound**2 < 0.853951


@pytest.mark.parametrize("seed", range(6))
def test_the_matrix_bound_against_an_exact_bayes_risk(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.standard_normal((2, 2)) * 0.4 * (1 + seed), rng.standard_normal((1, 2))
    points = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=2)))
    axes = [np.arange(-reach - 6, reach + 6, 0.4) for reach in np.abs(A).sum(axis=1)]
    y = np.array(list(itertools.product(*axes)))
    density = np.exp(-np.square(y[:, None] - points @ A.T).sum(axis=2) / 2) * 0.16 / (2 * np.pi)
    prior, values = np.full(81, 1 / 81), points @ B[0]
    for _ in range(150):
        rule = density @ (prior * values) / (density @ prior + 1e-300)
        risks = (density * (rule[:, None] - values) ** 2).sum(axis=0)
        bayes, prior = prior @ risks, prior * risks / (prior @ risks)
    assert 0.1 * bayes < np.square(error_factor(A, B)).sum() <= bayes


@pytest.mark.parametrize("half", [0.1, 1, 3])
def test_two_points_against_their_bayes_risk(half):
    exact = scalar_risks(np.array([-1.0, 1]), np.array([0.5, 0.5]), half**2).mean()
    assert (2 * RMSE.two_points(2 * half)) ** 2 == pytest.approx(exact, rel=1e-6)


SETS = [
    "box(-ones(4), [1, 2, 3, 4])",
    "ball(4) & box(-0.6 * ones(4), 0.6)",
    "ball(4, p = 1)",
    "ball(4, p = 3)",
    "ball(4, p = 2.718)",
    "simplex(4)",
    "ball(4) + 5",
    "{u in reals(4): diff(u) >= 0 and u[0] >= 0 and u[3] <= 1}",
    "{u in reals(4): abs(diff(u, order = 2)) <= 0.1}",
    "{u in reals(4): spectral_norm(reshape(u, (2, 2))) <= 1}",
    "{u in reals(4): sum_squares(u[:3]) <= u[3] and u[3] <= 1}",
    "{u in box(zeros(4), 1): u[0] <= 0 and sum(u) == 1}",
    "ball(4, radius = 0.2) + box(-ones(4), 0)",
    "hull(points(eye(4)) | ball(4, radius = 0.1))",
    "points(eye(4)) | ball(4, radius = 0.1)",
]
NOISY = "param A\nsignal x in {}\nobserve y ~ gaussian(A @ x, sigma = 1)\nestimate e: x"


@pytest.mark.parametrize("index", range(len(SETS)))
def test_the_bound_lies_under_the_linear_risk_and_near_it(index):
    rng = np.random.default_rng(index)
    text, A = NOISY.format(SETS[index]), rng.standard_normal((5, 4)) * 10 ** rng.uniform(-0.3, 0.7)
    assert 0.45 < unhinted(text, A=A).value / solved(text, A=A).risk <= 1
    result = solved(text + " with " + ("confidence = 0.9", 'loss = "l1"', 'loss = "linf"')[index % 3], A=A)
    assert 0.25 * result.risk < result.procedure.bound.get().value <= result.risk


@pytest.mark.parametrize(
    ("written", "violation"),
    [
        (SETS[1], lambda x: max(np.linalg.norm(x) - 1, np.abs(x).max() - 0.6)),
        (SETS[2], lambda x: np.abs(x).sum() - 1),
        (SETS[4], lambda x: np.linalg.norm(x, 2.718) - 1),
        (SETS[5], lambda x: max(-x.min(), abs(x.sum() - 1))),
        (SETS[8], lambda x: np.abs(np.diff(x, 2)).max() - 0.1),
        (SETS[9], lambda x: np.linalg.norm(x.reshape(2, 2), 2) - 1),
        (SETS[10], lambda x: max(x[:3] @ x[:3] - x[3], x[3] - 1)),
    ],
)
def test_every_vertex_of_a_parallelotope_is_allowed(written, violation):
    problem, target = checked(NOISY.format(written), A=6 * np.random.default_rng(0).standard_normal((4, 4)))
    scene = Scene.of(problem, target.expression)
    search = Search(scene, 0, Measure.of(target))
    for _, edges, centre in search.run(None):
        for signs in itertools.product((-1, 1), repeat=edges.shape[1]):
            assert violation(scene.named(0, centre + search.room.basis @ (edges @ signs))["x"]) <= 1e-9


def test_a_noiseless_row_is_respected():
    text = "signal x in box(-ones(3), 1)\nobserve y ~ gaussian(x, sigma = [0, 0, 1000])\nestimate e: x"
    bound = unhinted(text)
    assert bound.value == pytest.approx(1, abs=1e-5)
    assert bound.hardest[0]["x"][:2] == pytest.approx(bound.hardest[1]["x"][:2], abs=1e-12)


def test_a_union_is_not_mistaken_for_its_hull():
    text = "signal x in ball(2, radius = 0.01) | (ball(2, radius = 0.01) + 50)\nobserve y ~ gaussian(x, sigma = 1)\n"
    for wanted in ("x", "x[0]"):
        assert solved(text + f"estimate e: {wanted}").lower_bound == pytest.approx(0.01, rel=1e-2)


@pytest.mark.parametrize("written", ["ball(300, p = 1)", "simplex(300)"])
@pytest.mark.parametrize("options", ["", " with confidence = 0.9"])
def test_fano_on_sparse_signals_lies_under_thresholding(written, options):
    sigma = 0.05
    problem, target = checked(
        f"signal x in {written}\nobserve y ~ gaussian(x, sigma = {sigma})\nestimate e: x" + options
    )
    (bound,) = sparse_bound(Scene.of(problem, target.expression), 0, Measure.of(target))
    noise, worst = sigma * np.random.default_rng(0).standard_normal((400, 300)), 0.0
    for spikes in (1, 3, 5, 8, 12, 20, 40):
        x = (np.arange(300) < spikes) / spikes
        errors = np.linalg.norm(np.sign(x + noise) * np.maximum(np.abs(x + noise) - 2 * sigma, 0) - x, axis=1)
        worst = max(worst, np.quantile(errors, 0.9) if options else np.sqrt(np.mean(errors**2)))
    assert 0.25 * worst < bound.value < worst
    assert np.abs(bound.hardest[0]["x"]).sum() <= 1 + 1e-9


def test_fano_wins_on_a_large_l1_ball():
    text = "signal x in ball(1000, p = 1)\nobserve y ~ gaussian(x, sigma = 0.1)\nestimate e: x"
    assert unhinted(text).method == "Fano"


def test_a_packing_lies_under_its_bayes_risk():
    points, rng = 2.5 * np.eye(100), np.random.default_rng(0)
    posterior = softmax((points[0] + rng.standard_normal((2000, 100))) @ points, axis=1)
    bayes = np.sqrt(np.square(posterior @ points - points[0]).sum(axis=1).mean())
    assert 0.2 * bayes < packing_bound(points, points, RMSE)[0] < bayes


@pytest.mark.parametrize("n", [2, 50, 2000])
@pytest.mark.parametrize("width", [0.1, 1, 1000])
def test_radii_on_a_cube_lie_under_known_estimates(n, width):
    from scipy.stats import chi2

    text = f"signal x in box(-{width} * ones({n}), {width})\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x"
    reached = min(np.sqrt(chi2.ppf(0.95, n)), width * np.sqrt(n))
    assert 0.4 * reached < solved(text + " with confidence = 0.95").procedure.bound.get().value <= reached


def test_the_interval_bound_on_a_long_segment_is_the_normal_quantile():
    assert 1e5 * Measure("l2", 0.05, (), False).segment(1e5).value == pytest.approx(norm.ppf(0.975), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "chances"),
    [
        ("signal x in box([1], 3)\nobserve y ~ poisson(x) repeat 4", lambda x: poisson.pmf(np.arange(90), 4 * x)),
        ("signal x in box([0], 1)\nobserve y ~ bernoulli(x) repeat 20", lambda x: binom.pmf(np.arange(21), 20, x)),
        (
            "signal x in box([0], 1)\nobserve y ~ discrete(concat(x, 1 - x)) repeat 20",
            lambda x: binom.pmf(np.arange(21), 20, x),
        ),
    ],
)
def test_counts_lie_under_the_bayes_risk_of_their_pair(model, chances):
    result = solved(model + "\nestimate e: x[0]")
    first, second = (signal["x"][0] for signal in result.hardest)
    p, q = chances(first), chances(second)
    assert 0.5 * result.risk < result.lower_bound <= abs(first - second) * np.sqrt(np.sum(p * q / (p + q + 1e-300)) / 2)


@pytest.mark.parametrize("repeats", [30, 10**10])
def test_vectors_of_counts_have_a_bound(repeats):
    result = solved(f"signal p in simplex(3)\nobserve y ~ discrete(p) repeat {repeats}\nestimate e: p")
    assert 0.35 * result.risk < result.procedure.bound.get().value < result.risk


@pytest.mark.parametrize("family", BENCHMARKS["FAMILIES"])
def test_the_benchmark_families_are_nearly_optimal(family):
    instance = BENCHMARKS["make"](family, 48, 3)
    result = infsup.compile(instance.text, **instance.params).solve()["best"]
    assert 1 <= result.risk / result.procedure.bound.get().value <= 1.5
    assert np.bincount(instance.groups, (instance.rows @ result.hardest[0]["x"]) ** 2).max() <= 1 + 1e-9


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (np.array([1e-9, 1, 1e9]), 0), (1, 1e6)])
def test_units_do_not_matter(unit, shift):
    text = """
    param unit
    param shift
    signal z in reals(3)
    let x = (z - shift) / unit
    assume abs(x) <= 1
    observe y ~ gaussian(cumsum(x), sigma = 0.5)
    estimate e: 1e9 * x
    """
    assert unhinted(text, unit=unit, shift=shift).value == pytest.approx(
        unhinted(text, unit=1, shift=0).value, rel=0.03
    )


def test_separable_problems_need_no_matrices():
    text = """
    signal x in reals(100000)
    assume norm(range(1, 100001) * x) <= 1
    observe y ~ gaussian(x, sigma = 1e-6)
    estimate e: x
    """
    result = solved(text)
    assert 1 < result.risk / result.procedure.bound.get().value < 1.12


@pytest.mark.parametrize(
    "written",
    ["sum(w^2 * x^2)", "sum((w[k] * x[k])^2 for k in range(12))", "sum_squares((w * x)[:5]) + w[5:]^2 @ x[5:]^2"],
)
def test_a_sum_of_squares_has_the_bound_of_its_ellipsoid(written):
    text = """
    let w = range(1, 13) / 4
    signal x in reals(12)
    assume {} <= 1
    observe y ~ gaussian(cumsum(x), sigma = 0.1)
    estimate e: x
    """
    plain, found = (solved(text.format(each)) for each in ("norm(w * x)", written))
    assert (found.risk, found.lower_bound) == pytest.approx((plain.risk, plain.lower_bound), rel=5e-3)
