"""Designs that separate by coordinate or by frequency agree with closed forms and with the dense design."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import solved
from scipy.optimize import brentq

import infsup


def pinsker(observed, weights):
    """The least linear risk, squared, over {sum of (weights x)^2 <= 1} from observed * x plus white noise."""
    level = brentq(lambda c: np.sum(weights * (1 / c - weights).clip(0) / observed**2) - 1, 1e-12, 1e6, xtol=1e-15)
    return np.sum((1 - level * weights).clip(0) / observed**2)


def test_a_long_ellipsoid():
    text = "signal x in reals(20000)\nassume norm(range(1, 20001) * x) <= 1\nobserve y ~ gaussian(x, sigma = 1e-4)\n"
    found = solved(text + "estimate e: x")
    assert found.risk**2 == pytest.approx(pinsker(1e4, np.arange(1, 20001)), rel=2e-4)
    assert sp.issparse(found.weights) and found.solver_gap <= 1e-4


@pytest.mark.parametrize("backend", ["clarabel", "structured"])
@pytest.mark.parametrize("sigma", [1e-9, 1, 1e9])
def test_a_box_with_free_fixed_and_unseen_entries(sigma, backend):
    text = f"""
    signal x in reals(5)
    assume 1 <= x[:3] <= 5 and x[3] == 7
    observe y ~ gaussian(x[[0, 0, 1, 4]], sigma = {sigma})
    estimate e: x
    """
    found, variance = solved(text, backend), sigma**2
    exact = 1 / (1 / 4 + 2 / variance) + 1 / (1 / 4 + 1 / variance) + 4 + variance
    assert found.risk**2 == pytest.approx(exact, rel=2e-4) and found.solver_gap <= 1e-4
    assert found.apply(y=np.array([3, 3, 3, -2.0])).value == pytest.approx([3, 3, 3, 7, -2])


@pytest.mark.parametrize("p", [1, 1.5])
def test_denoising_a_thin_ball_is_exact(p):
    found = solved(f"signal x in ball(5000, p = {p})\nobserve y ~ gaussian(x, sigma = 0.01)\nestimate e: x")
    assert found.risk**2 == pytest.approx(0.5 / 1.5, rel=2e-4) and not found.notes


BLUR = 'convolve(x, [[1, 2, 0], [2, 5, 1], [0, 1, 1]] / 13, mode = "wrap")'
ROUGH = 'convolve(x, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mode = "wrap")'
PERIODIC = {
    "laplacian": ("reals", f"norm({ROUGH}) <= 2", BLUR, "x"),
    "two bounds": ("reals", f"norm({ROUGH}) <= 2 and norm(x - 3) <= 1", BLUR, "x"),
    "sum": ("reals", f"sum_squares({ROUGH}) + sum_squares(x) <= 2", BLUR, ROUGH),
    "weighted transform": ("reals", "norm(w * dft(x)) <= 3", BLUR, "x"),
    "squared transform": ("reals", "sum(w * abs(dft(x))^2) <= 3", "dft(x) / w", "x"),
    "sampled transform": ("complex", "norm(w * dft(x)) <= 3", "dft(x)[w > 1.5]", "x"),
    "each frequency": ("reals", "abs(dft(x)) <= w", BLUR, "x"),
}


@pytest.mark.parametrize("name", PERIODIC)
def test_frequencies_agree_with_matrices(name):
    space, known, seen, wanted = PERIODIC[name]
    text = f"param w\n{{}}\nassume {known}\nobserve y ~ gaussian({seen}, sigma = 0.2)\nestimate e: {wanted}"
    w = np.random.default_rng(0).uniform(1, 3, (4, 5))
    model = infsup.compile(text.format(f"signal x in {space}(4, 5)"), w=w)
    assert "by frequency" in str(model.explain())
    found = model.solve()["e"]
    # A signal of another shape hides the grid.
    plain = solved(text.format(f"signal u in {space}(20)\nlet x = reshape(u[::-1], (4, 5))"), w=w)
    assert found.risk == pytest.approx(plain.risk, rel=2e-4) and found.solver_gap <= 1e-4
    assert found.weights == pytest.approx(plain.weights, abs=0.03)
    assert found.offset == pytest.approx(plain.offset, abs=0.05)


def test_an_image_keeps_its_weights_as_an_operator(tmp_path):
    text = f"signal x in reals(96, 96)\nassume norm({ROUGH}) <= 5\nobserve y ~ gaussian({BLUR}, sigma = 0.1)\n"
    solution = infsup.compile(text + "estimate e: x").solve()
    kernels = np.zeros((2, 96, 96))
    kernels[:, :3, :3] = [
        np.array([[1, 2, 0], [2, 5, 1], [0, 1, 1]]) / 1.3,
        [[0, 0.2, 0], [0.2, -0.8, 0.2], [0, 0.2, 0]],
    ]
    observed, weights = abs(np.fft.fft2(kernels)).reshape(2, -1)
    assert solution["e"].risk ** 2 == pytest.approx(pinsker(observed, weights), rel=2e-4)
    assert not isinstance(solution["e"].weights, np.ndarray) and solution["e"].leak < 1e-10
    solution.save(tmp_path / "image.npz")
    assert infsup.restore(tmp_path / "image.npz")["e"].apply(y=np.full((96, 96), 7.0)).value == pytest.approx(7)


def test_a_difference_that_does_not_wrap_is_not_taken_for_one():
    text = "signal x in reals(12)\nassume norm(diff(x)) <= 1\n"
    text += 'observe y ~ gaussian(convolve(x, [1, 2], mode = "wrap"), sigma = 1)\n'
    assert "by frequency" not in str(infsup.compile(text + "estimate e: x").explain())


def test_a_large_image_drops_what_does_not_separate():
    text = f"signal x in reals(60, 60)\nassume norm({ROUGH}) <= 5 {{}}\nobserve y ~ gaussian({BLUR}, sigma = 3)\n"
    plain, boxed = (solved(text.format(more) + "estimate e: x") for more in ("", "and abs(x) <= 0.1 and sum(x) == 0"))
    assert boxed.risk < min(plain.risk, 6.0) and "simpler set" in boxed.notes[0]


def test_denoising_a_nuclear_ball_is_exact():
    text = (
        "signal x in reals(30, 40)\nassume nuclear_norm(x) <= 1\nobserve y ~ gaussian(x, sigma = 0.05)\nestimate e: x"
    )
    found = solved(text)
    assert found.risk**2 == pytest.approx(3 / 4, rel=2e-4) and not found.notes


@pytest.mark.parametrize(
    ("allowed", "options", "squared"),
    [
        ("norm(range(1, 20001) * x) <= 1", "weights = diag(range(20000) < 3)", 3 + 1 / 16),
        ("0 <= x <= 2", "weights = eye(20000) / 2, offset = 0.5", 20000 * (1 / 4 + 1 / 4)),
        ("0 <= x <= 2", "weights = eye(20000) / 2", 20000 * (1 + 1 / 4)),
    ],
)
def test_given_weights_separate_too(allowed, options, squared):
    text = (
        f"signal x in reals(20000)\nassume {allowed}\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x with {options}"
    )
    result = solved(text)
    assert squared <= result.risk**2 <= squared * (1 + 2e-4)
    assert result.risk / 3 < result.lower_bound < result.risk


def test_bounds_on_a_large_image_may_be_written_either_way():
    text = """
    signal X in reals(64, 64)
    assume {}
    observe y ~ gaussian(convolve(X, [[0, 1, 0], [1, 8, 1], [0, 1, 0]] / 12, mode = "{}"), sigma = 0.05)
    estimate e: X
    """
    risks = [solved(text.format(bounds, "wrap")).risk for bounds in ("0 <= X <= 1", "abs(X - 0.5) <= 0.5")]
    assert risks[0] == pytest.approx(risks[1], rel=2e-4)
    with pytest.raises(infsup.SolveError, match='mode = "wrap"'):
        infsup.compile(text.format("0 <= X <= 1", "same")).solve(memory=1e8)
