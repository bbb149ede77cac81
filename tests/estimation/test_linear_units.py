"""Units, shifts and the level of the noise change a linear design only as they should."""

import numpy as np
import pytest
from helpers import ALL_BACKENDS, solved

import infsup

RNG = np.random.default_rng(7)
A = RNG.standard_normal((5, 4))
SETS = {
    "box": "abs(x) <= 1",
    "rough": "abs(x) <= 1 and norm(diff(x)) <= 0.5",
    "cylinder": "abs(diff(x)) <= 0.3",
    "plane": "abs(x) <= 1 and sum(x) == 0 and 2 * sum(x) == 0",
    "image": "x in A[:4, :2] @ ball(2)",
    "simplex": "x >= 0 and sum(x) == 1",
    "l1": "norm(x, 1) <= 1",
    "union": "norm(x - 1) <= 1 or abs(x + 1) <= 0.5",
    "cut": "x >= 0 and norm(x) <= 1",
    "budget": "x in ellitope([diag([1, 1, 0, 0]), diag([0, 1, 4, 4])], T = simplex(2))",
}
CHANGES = {
    "tiny": {"unit": 1e-9},
    "huge": {"unit": 1e9},
    "mixed": {"unit": np.array([1e-9, 1, 1e9, 1e3])},
    "shifted": {"shift": 1e6},
    "observed": {"gain": np.array([1e-9, 1e9, 1, 1e5, 1])},
    "target": {"size": 1e-9},
}


def design(name, backend="auto", **params):
    text = f"""
    param A
    param unit = 1
    param shift = 0
    param gain = 1
    param size = 1
    param sigma = 0.5
    signal u in reals(4)
    let x = (u - shift) / unit
    assume {SETS[name]}
    observe y ~ gaussian(gain * (A @ x), sigma = gain * sigma)
    estimate e: size * x
    """
    return solved(text, backend, A=A, **params)


@pytest.mark.parametrize("name", SETS)
def test_units_do_not_matter(name):
    plain = design(name).risk
    for label, change in CHANGES.items():
        found = design(name, **change)
        assert found.risk / change.get("size", 1) == pytest.approx(plain, rel=2e-4), label
        assert found.solver_gap <= 1e-4, label


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", ["rough", "cylinder", "simplex", "union"])
def test_the_gap_closes_at_any_noise(name, backend):
    risks = []
    for sigma in (1e-9, 1e-6, 1e-3, 1, 1e4, 1e9):
        found = design(name, backend, sigma=sigma)
        assert found.solver_gap <= 1e-4, sigma
        risks.append(found.risk)
    assert (np.diff(risks) >= -2e-4 * np.array(risks[1:])).all()
    if name != "simplex":
        assert risks[0] == pytest.approx(1e-9 * np.sqrt(np.trace(np.linalg.inv(A.T @ A))), rel=1e-3)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("decades", [4, 8, 12])
def test_ill_conditioned_observations(decades, backend):
    """On a ball the design separates in the singular basis, where a search over one multiplier solves it."""
    left, _, right = np.linalg.svd(np.random.default_rng(decades).standard_normal((6, 6)))
    values = np.logspace(decades - 3, -3, 6)
    text = "param A\nsignal x in ball(6)\nobserve y ~ gaussian(A @ x, sigma = 1)\nestimate e: x"
    found = solved(text, backend, A=left * values @ right)
    exact = min(bias**2 + np.sum(((1 - bias) / values) ** 2) for bias in 1 - np.geomspace(1e-9, 1, 2000))
    assert found.risk**2 == pytest.approx(exact, rel=3e-4) and found.solver_gap <= 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_a_larger_set_or_more_noise_never_lowers_the_risk(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    shapes = {"A": (rng.integers(1, 7), n), "B": (rng.integers(2, 7), n), "M": (rng.integers(1, 4), n)}
    matrices = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    text = f"""
    param A
    param B
    param M
    param r = 1
    param sigma = 1
    signal x in ball({n}, p = {rng.choice([1, 2, 3, np.inf])}, radius = 2)
    assume norm(M @ x) <= r
    observe y ~ gaussian(A @ x, sigma = sigma)
    estimate e: B @ x
    """
    base, larger, noisier = (solved(text, **matrices, **change).risk for change in ({}, {"r": 1.2}, {"sigma": 1.2}))
    assert base <= min(larger, noisier) * (1 + 2e-4)


def test_a_nearly_dependent_equality_removes_no_direction():
    """The second equality is the first but for rounding, so x may still move along (1, -1, 0)."""
    text = """
    signal x in ball(3)
    assume [0.1, 0.1, 0.3] @ x == 0 and [0.3, 0.1 + 0.2, 0.9] @ x == 0
    observe y ~ gaussian(x[2], sigma = 1)
    estimate e: x
    """
    assert solved(text).risk >= 1


def test_rounding_in_a_transform_is_no_equality():
    """A real vector's transform is real at frequencies 0 and 3, whatever rounding says."""
    text = "signal x in ball(6)\nassume im(dft(x)) == 0\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x"
    assert solved(text).risk ** 2 == pytest.approx(4 / 5, rel=2e-4)


@pytest.mark.parametrize("lie", [0.0, 1e-3, -1.0, 1e3])
def test_a_false_answer_gives_a_valid_risk(lie, monkeypatch):
    from infsup.backends.protocol import Outcome, Status
    from infsup.compiler.solve import Solve

    def noise(self, program):
        rng = np.random.default_rng(0)
        return Outcome(
            Status.SOLVED, lie * rng.standard_normal(program.c.size), rng.standard_normal(program.b.size), 0.0
        )

    monkeypatch.setattr(Solve, "point", noise)
    signals = np.array(np.meshgrid(*[[-1.0, 1.0]] * 4)).reshape(4, -1).T
    for matrix, known in ((A, "abs(x) <= 1"), (np.eye(4), "abs(x) <= 1"), (A, "abs(x) <= 1 and sum(x) <= 3.9999")):
        text = f"param A\nsignal x in reals(4)\nassume {known}\nobserve y ~ gaussian(A @ x, sigma = 1)\nestimate e: x"
        found = infsup.compile(text, A=matrix).solve(backend="clarabel")["e"]
        biases = signals[:-1] @ (found.weights @ matrix - np.eye(4)).T + found.offset
        assert (biases**2).sum(axis=1).max() + np.sum(found.weights**2) <= found.risk**2


def test_a_set_beyond_double_precision_is_reported():
    text = "param A\nsignal x in ball(4, radius = {})\nobserve y ~ gaussian(A @ x, sigma = 1)\nestimate e: x"
    assert not solved(text.format(1e9), A=A).notes
    assert "Rounding" in solved(text.format(1e16), A=A).notes[0]


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("poisson(50 * abs(A) @ x)", ""),
        ("poisson(1e10 * abs(A) @ x)", "with confidence = 0.9"),
        ("bernoulli(x) repeat 30", ""),
        ("bounded(u, support = box(shift * ones(4), shift + unit * ones(4))) repeat 30", ""),
        ("gaussian(A @ x, sigma = 0.2)", 'with loss = "l1"'),
    ],
)
def test_units_do_not_matter_for_other_noise_or_losses(scheme, options):
    text = f"""
    param A
    param unit = 1
    param shift = 0
    param size = 1
    signal u in reals(4)
    let x = (u - shift) / unit
    assume 0 <= x <= 1
    observe y ~ {scheme}
    estimate e: size * x {options}
    """
    plain = solved(text, A=A).risk
    for label in ("tiny", "mixed", "shifted", "target"):
        found, slack = solved(text, A=A, **CHANGES[label]), 0.01 if label == "shifted" else 5e-4
        assert found.risk / CHANGES[label].get("size", 1) == pytest.approx(plain, rel=slack), label
        assert found.solver_gap <= 1e-4, label
