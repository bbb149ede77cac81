"""Attacks on the rules returned, with formulas and samplers that share nothing with the compiler."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import solved
from scipy.stats import binom, poisson

import infsup
from infsup.backends.protocol import Outcome, Status
from infsup.backends.registry import find
from infsup.compiler import methods
from infsup.compiler.solve import Solve

TRIALS = 4000


def log_mgf(scheme, weights, parameters):
    """Of `weights @ features`, for one draw at each row of parameters."""
    if scheme == "gaussian":
        return parameters @ weights + weights @ weights / 2
    if scheme == "poisson":
        return parameters @ np.expm1(weights)
    if scheme == "bernoulli":
        return np.log1p(parameters * np.expm1(weights)).sum(axis=1)
    return np.log(parameters @ np.exp(weights))


def random_set(rng, centre):
    """A formula in x, and many points that satisfy it, its corners among them."""
    width, size = rng.uniform(0.01, 0.06), centre.size
    kind = rng.choice(["box", "ball", "hull", "point", "slab"])
    corners = centre + width * np.array(list(itertools.product((-1, 1), repeat=size)))
    if kind == "box":
        return f"abs(x - {centre.tolist()}) <= {width}", corners
    if kind == "point":
        return f"x == {centre.tolist()}", centre[None]
    if kind == "slab":
        corners[:, 0] = centre[0]
        return f"x in box({corners.min(axis=0).tolist()}, {corners.max(axis=0).tolist()})", corners
    if kind == "hull":
        corners = centre + rng.uniform(-width, width, (4, size))
        return f"x in hull(points({corners.tolist()}))", corners
    sphere = rng.standard_normal((3000, size))
    return f"norm(x - {centre.tolist()}) <= {width}", centre + width * sphere / np.linalg.norm(sphere, axis=1)[:, None]


def random_model(seed):
    rng = np.random.default_rng(seed)
    size, observations = rng.integers(1, 4), []
    lines = [f"signal x in reals({size})"]
    for index, scheme in enumerate(rng.choice(["gaussian", "poisson", "bernoulli", "discrete"], rng.integers(1, 4))):
        A, b, repeats = rng.uniform(0, 1 / size, (2, size)), np.zeros(2), rng.choice([1, 7, 1000])
        if scheme == "discrete":
            A, b = np.vstack([A / 2, -A.sum(axis=0) / 2]), np.array([0, 0, 1.0])
        elif scheme != "bernoulli":
            A = A * 10 ** rng.uniform(-2, 4)
        noise = ", sigma = 1" * (scheme == "gaussian")
        lines.append(f"observe y{index} ~ {scheme}({A.tolist()} @ x + {b.tolist()}{noise}) repeat {repeats}")
        observations.append((scheme, A, b, repeats))
    sets = [random_set(rng, 0.1 + 0.2 * k + rng.uniform(-0.02, 0.02, size)) for k in range(4)]
    lines += [f"hypothesis H{k}: {formula}" for k, (formula, _) in enumerate(sets)]
    return "\n".join([*lines, "test t: H0 vs H1 vs H2 vs H3"]), observations, [points for _, points in sets]


def worst_log_risk(detector, observations, points):
    """The largest ln E exp(-detector) over the points."""
    total, start = -detector.offset, 0
    for scheme, A, b, repeats in observations:
        total = total + repeats * log_mgf(scheme, -detector.weights[start : start + len(A)], points @ A.T + b)
        start += len(A)
    return total.max()


def audit(seed, backends=("structured", "clarabel"), **limits):
    text, observations, points = random_model(seed)
    results = [infsup.compile(text).solve(backend, **limits)["t"] for backend in backends]
    for result in results:
        for first, second in itertools.permutations(range(4), 2):
            detector = result.detectors[f"H{first}", f"H{second}"]
            found = worst_log_risk(detector, observations, points[first])
            assert found <= detector.log_risk + 1e-11 * (1 + abs(detector.offset))
    return results


@pytest.mark.parametrize("seed", range(12))
def test_no_signal_exceeds_a_detectors_risk_and_both_methods_agree(seed):
    direct, conic = audit(seed)
    assert (direct.backend, conic.backend) == ("structured", "clarabel")
    assert direct.detectors.log_risks == pytest.approx(conic.detectors.log_risks, rel=2e-5)
    assert max(direct.solver_gap, conic.solver_gap) <= 1e-4


@pytest.mark.parametrize("iterations", [1, 3, 5])
def test_a_solver_stopped_early_proves_less_but_nothing_false(iterations):
    for seed in range(3):
        audit(seed, iterations=iterations)


def normal(rng, mean, variance, *shape):
    return mean + np.sqrt(variance) * rng.standard_normal((TRIALS, *shape))


THREE = "hypothesis A: x <= 0.3\nhypothesis B: 0.45 <= x <= 0.55\nhypothesis C: x >= 0.7\n"
KINDS = {
    "gaussian": (
        f"signal x in reals()\nobserve y ~ gaussian(x, sigma = 0.2) repeat 9\n{THREE}test t: A vs B vs C",
        lambda rng, s, r: normal(rng, s["x"], 0.04, 9),
    ),
    "poisson": (
        f"signal x in reals()\nobserve y ~ poisson(x)\n{THREE}test t: A vs B vs C with risk = 0.2",
        lambda rng, s, r: rng.poisson(s["x"], (TRIALS, r.repeats)),
    ),
    "close": (
        """signal x in reals()
        observe y ~ bernoulli(x) repeat 150
        hypothesis H[k in range(4)]: k / 4 <= x <= (k + 1) / 4
        test t: H with close = [[H[k], H[k + 1]] for k in range(3)]""",
        lambda rng, s, r: infsup.counts(rng.binomial(150, s["x"], TRIALS)),
    ),
    "union": (
        """signal p in simplex(3)
        observe y ~ discrete(p) repeat 120
        hypothesis fair: p == 1 / 3
        hypothesis loaded: any(p[k] >= 0.55 for k in range(3))
        test t: fair vs loaded""",
        lambda rng, s, r: infsup.counts(rng.multinomial(120, s["p"] / s["p"].sum(), TRIALS)),
    ),
    "covariances": (
        """signal x in reals(2)
        signal S in psd(2)
        assume trace(S) <= 1 + x[0]
        observe y ~ gaussian(x, cov = S)
        hypothesis A: norm(x) <= 0.1
        hypothesis B: 3 <= x[0] <= 5
        test t: A vs B""",
        lambda rng, s, r: rng.multivariate_normal(s["x"], s["S"], TRIALS, check_valid="ignore"),
    ),
    "bounded": (
        f"signal x in reals()\nobserve y ~ bounded(x, support = box(0, 1)) repeat 200\n{THREE}test t: A vs B vs C",
        lambda rng, s, r: 1.0 * (rng.random((TRIALS, 200)) < s["x"]),
    ),
    "variance": (
        """signal m in reals()
        signal s in reals()
        observe y ~ gaussian(m * ones(4), var = s) repeat 6
        hypothesis A: s <= 1
        hypothesis B: s >= 4
        test t: A vs B with detector = "quadratic" """,
        lambda rng, s, r: normal(rng, s["m"] + 50, s["s"], 6, 4),
    ),
    "energy": (
        """signal x in reals(3)
        observe y ~ gaussian(x, sigma = 1)
        hypothesis A: norm(x) <= 1
        hypothesis B: norm(x) >= 6
        test t: A vs B with detector = "quadratic" """,
        lambda rng, s, r: normal(rng, s["x"], 1, 3),
    ),
    "sequential": (
        f"signal x in reals()\nobserve y ~ gaussian(x, sigma = 0.2)\n{THREE}"
        "test t: A vs B vs C with risk = 0.1, sequential = true",
        lambda rng, s, r: normal(rng, s["x"], 0.04, min(r.repeats, 300)),
    ),
    "effort": (
        """signal x in reals(2)
        observe y ~ poisson(x + [1, 5])
        hypothesis A: x == 0
        hypothesis B: x >= 0 and sum(x) >= 1
        test t: A vs B with effort = 200 * simplex(2)""",
        lambda rng, s, r: rng.poisson(r.effort * (s["x"] + [1, 5]), (TRIALS, 2)),
    ),
}


@pytest.mark.parametrize("iterations", [None, 6])
@pytest.mark.parametrize("kind", KINDS)
def test_simulation_at_the_hardest_signals_stays_within_the_risk(kind, iterations):
    text, draw = KINDS[kind]
    result = infsup.compile(text).solve(iterations=iterations)["t"]
    assert iterations or result.risk < 0.3
    assert_simulation_agrees(result, draw)


class Faulty:
    """Claims success with a noisy answer, or claims that there is no answer."""

    name = "faulty"
    cost = find("clarabel").cost

    def __init__(self, fault):
        self.fault, self.rng = fault, np.random.default_rng(0)

    def solve(self, program, settings):
        if isinstance(self.fault, Status):
            return Outcome(self.fault)
        outcome = find("clarabel").solve(program, settings)
        x, z = (each + self.fault * self.rng.standard_normal(each.size) for each in (outcome.x, outcome.z))
        return replace(outcome, status=Status.SOLVED, x=x, z=z)


@pytest.mark.parametrize("fault", [1e-3, 1e3, Status.INFEASIBLE])
@pytest.mark.parametrize("kind", KINDS)
def test_a_faulty_solver_gives_a_larger_risk_or_a_solve_error(kind, fault):
    model = infsup.compile(KINDS[kind][0])
    (plan,) = methods.plans(model.problem, model.problem.targets[0])
    try:
        with np.errstate(all="ignore"):
            rule = plan.design(Solve(Faulty(fault)))
    except infsup.SolveError:
        return
    best = model.solve()["t"]
    assert rule.detectors.log_risks.max() / (rule.repeats if kind == "poisson" else 1) >= (1 + 1e-4) * (
        best.detectors.log_risks.max() / (best.repeats if kind == "poisson" else 1)
    )
    assert (rule.lower_bound or 0) <= best.risk


def assert_simulation_agrees(result, draw):
    rng = np.random.default_rng(0)
    errors = [
        result.errs(name, result.apply(y=draw(rng, signal, result)).accepted).mean()
        for name, signal in zip(result.hypotheses, result.hardest, strict=True)
    ]
    noise = 4 * np.sqrt(result.risk * (1 - result.risk) / TRIALS)
    assert (result.lower_bound or 0) - noise <= max(errors) <= result.risk + noise


@pytest.mark.parametrize(
    ("scheme", "outcomes", "law"),
    [
        ("poisson(40 * x)", np.arange(200), lambda x: poisson(40 * x)),
        ("bernoulli(x) repeat 60", infsup.counts(np.arange(61)), lambda x: binom(60, x)),
    ],
)
def test_exact_errors_lie_between_the_two_bounds(scheme, outcomes, law):
    text = f"signal x in reals()\nobserve y ~ {scheme}\nhypothesis A: x <= 0.3\nhypothesis B: x >= 0.7\ntest t: A vs B"
    result = solved(text)
    accepted = result.apply(y=outcomes).accepted
    errors = [
        law(x).pmf(np.arange(len(accepted))) @ result.errs(name, accepted)
        for name, signals in (("A", (0.01, 0.2, 0.3)), ("B", (0.7, 0.8, 0.99)))
        for x in signals
    ]
    assert result.lower_bound <= max(errors) <= result.risk


def quadratic_log_mgf(detector, sign, mean, covariance):
    """ln E exp(sign * detector) for one Gaussian draw."""
    H, h, centre = sign * detector.quadratic, sign * detector.weights, detector.centre
    factor = np.linalg.cholesky(covariance)
    inner, pull = np.eye(len(H)) - factor.T @ H @ factor, factor.T @ (h + H @ (mean - centre))
    assert np.linalg.eigvalsh(inner)[0] > 0
    value = h @ mean + (mean - centre) @ H @ (mean - centre) / 2 + pull @ np.linalg.solve(inner, pull) / 2
    return value - np.linalg.slogdet(inner)[1] / 2 + sign * detector.offset


def audit_quadratic(seed, backend="clarabel", **limits):
    rng = np.random.default_rng(seed)
    size, side = rng.integers(1, 4, 2)
    A, shift = rng.standard_normal((side, size)) * 8, rng.choice([0, 1e3])
    root = rng.standard_normal((side, side))
    shapes = [root @ root.T + np.eye(side) / 10, np.diag(rng.uniform(0, 1, side))]
    sets = [random_set(rng, rng.uniform(-0.2, 0.2, size)) for _ in range(2)]
    ranges = [np.array([1, rng.choice([1, 1.2, 3])]), 4 * np.array([1, rng.choice([1, 1.2, 3])])]
    lines = [f"signal x in reals({size})", "signal s in reals()", "param A", "param S", "param T"]
    lines.append(f"observe y ~ gaussian(A @ x + {shift}, cov = s * S + T)")
    lines += [f"hypothesis H{k}: {sets[k][0]} and {ranges[k][0]} <= s <= {ranges[k][1]}" for k in range(2)]
    text = "\n".join([*lines, 'test t: H0 vs H1 with detector = "quadratic"'])
    result = infsup.compile(text, A=A, S=shapes[0], T=shapes[1]).solve(backend, **limits)["t"]
    for sign, (_, points), scales in zip((-1, 1), sets, ranges, strict=True):
        for x, s in itertools.product(points[:60], np.linspace(*scales, 3)):
            found = quadratic_log_mgf(result.detector, sign, A @ x + shift, s * shapes[0] + shapes[1])
            assert found <= result.log_detector_risk + 1e-9
    return result


@pytest.mark.parametrize("seed", range(6))
def test_no_gaussian_exceeds_a_quadratic_detectors_risk(seed):
    result = audit_quadratic(seed)
    assert result.lower_bound < result.risk < 1
    assert audit_quadratic(seed, iterations=7).log_detector_risk >= result.log_detector_risk * (1 + 1e-4)
