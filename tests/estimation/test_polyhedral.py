"""Polyhedral estimates against closed forms and simulation."""

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved
from scipy.stats import norm

import infsup

POLYHEDRAL = ' with method = "polyhedral", confidence = 0.95'
DENOISE = "signal x in {}\nobserve y ~ gaussian(x, sigma = {})\nestimate e: x" + POLYHEDRAL


def threshold(contrasts):
    return norm.ppf(1 - 0.025 / contrasts)


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_reference_value_on_the_l1_ball(backend):
    result = solved(DENOISE.format("ball(12, p = 1)", 0.1), backend)
    assert result.risk == pytest.approx(1.070563, rel=1e-5)
    assert (result.measure, result.method) == ("radius", "polyhedral")
    assert result.solver_gap < 1e-5
    assert 0 < result.procedure.bound.get().value < result.risk


@pytest.mark.parametrize(
    "written",
    [
        "simplex(30)",
        "{u in box(zeros(30), inf): sum(u) <= 1}",
        "hull(points(concat(eye(30), -eye(30))))",
        "{u in reals(30): sum(abs(u - 7)) <= 1}",
    ],
)
def test_the_sparse_rate_however_the_set_is_written(written):
    assert solved(DENOISE.format(written, 0.02)).risk == pytest.approx(2 * np.sqrt(0.02 * threshold(30)), rel=0.02)


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
@pytest.mark.parametrize("sigma", [1e-6, 0.05, 1])
def test_an_ellipsoid_against_its_greedy_solution(backend, sigma):
    """Maximise the sum of q with q <= (k sigma)^2 and sum(i^2 q) <= 1."""
    costs, cap = np.arange(1, 7.0) ** 2, (threshold(6) * sigma) ** 2
    filled = np.clip(1 - (np.cumsum(costs) - costs) * cap, 0, costs * cap) / costs
    result = solved(DENOISE.format("ellipsoid(diag(range(1, 7)^2))", sigma), backend)
    assert result.risk == pytest.approx(2 * np.sqrt(filled.sum()), rel=1e-4)
    assert result.solver_gap < 1e-4


def test_other_losses():
    text = DENOISE.format("ball(12, p = 1)", 0.01)
    assert solved(text + ', loss = "linf"').risk == pytest.approx(0.02 * threshold(12), rel=1e-5)
    assert solved(text + ', loss = "l1"').risk == pytest.approx(0.24 * threshold(12), rel=1e-5)
    assert solved(text.replace("0.01", "0.1") + ', loss = "l1"').risk == pytest.approx(2, rel=1e-5)


@pytest.mark.parametrize(
    ("written", "truth"),
    [
        ("ball(4, p = 1)", [0.5, 0, -0.5, 0]),
        ("ball(4) + 1e6", [1e6 + 1, 1e6, 1e6, 1e6]),
        ("box(zeros(4), inf)", [1e9, 0, 3e9, 1]),
        ("simplex(4) | (ball(4, radius = 0.3) - 1)", [0, 1, 0, 0]),
        ("{u in reals(4): abs(diff(u)) <= 0.1}", [1e7, 1e7 + 0.1, 1e7, 1e7 - 0.1]),
    ],
)
def test_coverage(written, truth):
    rng = np.random.default_rng(0)
    A, noise = rng.standard_normal((5, 4)), np.array([0.05, 0.05, 0.1, 0.02, 0])
    text = f"param A\nparam s\nsignal x in {written}\nobserve y ~ gaussian(A @ x, sigma = s)\nestimate e: x"
    result = solved(text + POLYHEDRAL, A=A, s=noise)
    applied = result.apply(y=A @ truth + noise * rng.standard_normal((150, 5)))
    errors = np.linalg.norm(applied.value - truth, axis=1)
    assert np.mean(errors <= result.risk) >= 0.95
    assert applied.fits_model.mean() >= 0.92
    assert errors.max() > result.risk / 10
    assert (applied.value - truth) @ A[4] == pytest.approx(0, abs=1e-4)


def test_data_that_contradict_the_model(tmp_path):
    solution = infsup.compile(DENOISE.format("ball(3, p = 1)", 0.1)).solve()
    solution.save(tmp_path / "saved.npz")
    result = infsup.restore(tmp_path / "saved.npz")["e"]
    fine, wrong = result.apply(y=[0.9, 0, 0]), result.apply(y=[3, 0, 0])
    assert fine.fits_model and "contradict" not in repr(fine)
    assert not wrong.fits_model and "contradict" in repr(wrong)
    assert wrong.misfit == pytest.approx(20, rel=1e-5)
    assert wrong.value == pytest.approx([1, 0, 0], abs=1e-5)
    with pytest.raises(infsup.ModelError, match="contradict"):
        solved(DENOISE.format("ball(2)", "[0, 1]")).apply(y=[2, 0])


def test_confidence_has_a_default():
    result = solved(DENOISE.format("ball(3)", 0.1).replace(", confidence = 0.95", ""))
    assert result.confidence == 0.95 and "95%" in result.notes[0]


def test_subgaussian_noise_has_a_higher_threshold():
    result = solved(DENOISE.format("ball(12, p = 1)", 0.1).replace("gaussian", "subgaussian"))
    assert result.threshold == pytest.approx(np.sqrt(2 * np.log(24 / 0.05)))


def test_complex_signals():
    text = "signal z in complex(2)\nobserve y ~ gaussian(z, sigma = 1)\nestimate e: z" + POLYHEDRAL + ', loss = "linf"'
    result = solved(text)
    assert result.risk == pytest.approx(2 * threshold(4), rel=1e-5)
    assert result.apply(y=np.array([1 + 2j, -3j])).value == pytest.approx([1 + 2j, -3j], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("signal x in simplex(3)\nobserve y ~ poisson(x)\nestimate e: x", "Gaussian"),
        ("signal x in reals(2)\nobserve y ~ gaussian(sum(x), sigma = 1)\nestimate e: x", "cannot be seen"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(infsup.ModelError, match=message):
        solved(text + POLYHEDRAL)


@pytest.mark.parametrize("iterations", [2, 5])
def test_a_solver_stopped_early_still_proves_its_radius(iterations):
    model = infsup.compile(DENOISE.format("ellipsoid(diag(range(1, 7)^2))", 0.05))
    assert model.solve(iterations=iterations)["e"].risk >= model.solve()["e"].risk * (1 - 1e-6)
