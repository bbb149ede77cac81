"""The matrix-free methods, against the conic ones and against answers found in other ways."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import solved
from scipy.signal import convolve2d

from infsup.backends.fitting import proximal
from infsup.compiler.fitting import sizes

GAUSSIAN = "observe y ~ gaussian(A @ x, sigma = u)\ndata y = b\nfit f: likelihood"
MODELS = [
    GAUSSIAN + " with penalty = 5 * norm(diff(x), 1) / u",
    GAUSSIAN + " with penalty = 9 * (norm(x[:6]) + norm(x[6:])) / u",
    GAUSSIAN + " with penalty = 9 * nuclear_norm(reshape(x, (3, 4))) / u",
    GAUSSIAN + "\nassume x >= 0 and sum(x) == u",
    GAUSSIAN + "\nassume norm(x, 1) <= 2 * u and abs(x) <= u / 2",
    "assume norm(A @ x - b) <= 0.8 * norm(b)\nfit f: minimize norm(x, 1)",
    "fit f: minimize norm(A @ x - b) + norm(x, 1)",
    "fit f: minimize sum(pos(1 - sign(b) * (A @ x) / u)) + sum_squares(x / u)",
    "observe y ~ bernoulli(logit = A @ x / u)\ndata y = sign(b)\nfit f: likelihood with penalty = 2 * norm(x, 1) / u",
    "observe y ~ poisson(log = A @ x / u)\ndata y = round(abs(b / u))\nfit f: likelihood with penalty = norm(x, 1) / u",
    "assume x >= 0\nobserve y ~ poisson(abs(A) @ x / u)\ndata y = round(abs(b / u))\nfit f: likelihood",
]


@pytest.mark.parametrize(("unit", "is_factorised"), [(1e-8, True), (1e8, False)])
@pytest.mark.parametrize("model", MODELS)
def test_splitting_agrees_with_the_conic_form(model, unit, is_factorised, monkeypatch):
    random = np.random.default_rng(0)
    A = random.normal(size=(30, 12))
    data = {"A": A, "b": unit * (A[:, :3] @ [1, -1, 2] + random.normal(size=30)), "u": unit}
    text = "param A\nparam b\nparam u\nsignal x in reals(12)\n" + model
    conic = solved(text, "clarabel", **data)
    monkeypatch.setattr(sizes, "is_small", lambda *_: False)
    monkeypatch.setattr(proximal, "_LARGEST_FACTOR", 100 * is_factorised)
    split = solved(text, "structured", **data)
    assert split.value["x"] / unit == pytest.approx(conic.value["x"] / unit, abs=1e-6)
    assert split.objective == pytest.approx(conic.objective, rel=1e-8)


MRI = """
    param mask
    param b
    signal x in complex(40, 40)
    observe y ~ gaussian(dft(x)[mask], sigma = 0.5)
    data y = b[mask]
    fit f: likelihood
"""


def test_plain_mri_fills_with_zeros():
    random = np.random.default_rng(1)
    b, mask = random.normal(size=(40, 40, 2)) @ [1, 1j], random.random((40, 40)) < 0.4
    fit = solved(MRI, mask=mask, b=b)
    assert fit.value["x"] == pytest.approx(np.fft.ifft2(b * mask, norm="ortho"), abs=1e-10)
    assert fit.objective == pytest.approx(mask.sum() * np.log(np.pi * 0.25))
    assert "least-norm" in fit.notes[0]


@pytest.mark.parametrize("iterations", [3, 10, None])
def test_fully_sampled_mri_with_an_l1_penalty_shrinks_each_modulus(iterations):
    noisy = np.random.default_rng(2).normal(size=(40, 40, 2)) @ [1, 1j]
    options = " with penalty = 8 * sum(abs(x))" + (f", iterations = {iterations}" if iterations else "")
    fit = solved(MRI.rstrip() + options, mask=np.ones((40, 40), bool), b=np.fft.fft2(noisy, norm="ortho"))
    best = noisy * np.maximum(1 - 1 / np.abs(noisy), 0)
    least = (4 * np.abs(best - noisy) ** 2 + 8 * np.abs(best)).sum()
    found = fit.objective - 1600 * np.log(np.pi * 0.25)
    assert -1e-12 <= 1 - least / found <= fit.solver_gap + 1e-12
    if iterations is None:
        assert fit.value["x"] == pytest.approx(best, abs=1e-6)


def test_poisson_deblurring_meets_its_optimality_conditions():
    kernel = np.outer([1, 6, 1], [1, 6, 1]) / 64
    b = np.random.default_rng(3).poisson(convolve2d(20 * np.tri(64), kernel, "same") + 1)
    text = "param k\nparam b\nsignal x in reals(64, 64)\nassume x >= 0\n"
    text += 'observe y ~ poisson(convolve(x, k, mode = "same") + 1)\ndata y = b\nfit f: likelihood'
    x = solved(text, k=kernel, b=b).value["x"]
    slopes = convolve2d(1 - b / (convolve2d(x, kernel, "same") + 1), kernel, "same")
    assert x.min() == 0
    assert np.abs(np.minimum(x, slopes)).max() < 1e-6


@pytest.mark.parametrize(
    ("space", "objective"),
    [
        ("reals", "sum_squares(0.85 * (P @ x) + 0.15 * mean(x) - x) + (sum(x) - 1)^2"),
        ("simplex", "norm(0.85 * (P @ x) + 0.15 * mean(x) - x)"),
        ("simplex", "sum_squares(0.85 * (P @ x) + 0.15 / 20000 - x)"),
    ],
)
def test_pagerank_agrees_with_the_power_method(space, objective):
    sources = np.repeat(np.arange(20_000), 4)
    targets = (20_000 * np.random.default_rng(4).random(sources.size) ** 3).astype(int)
    P = sp.csr_array((np.full(sources.size, 0.25), (targets, sources)), shape=(20_000, 20_000))
    ranks = np.full(20_000, 1 / 20_000)
    for _ in range(150):
        ranks = 0.85 * (P @ ranks) + 0.15 / 20_000
    fit = solved(f"param P\nsignal x in {space}(20000)\nfit f: minimize {objective}", P=P)
    assert np.abs(fit.value["x"] - ranks).sum() < 1e-8


@pytest.mark.parametrize("is_unique", [True, False])
def test_large_sparse_least_squares(is_unique):
    random = np.random.default_rng(5)
    lengths = 10 ** random.uniform(-6, 6, 3000) if is_unique else np.ones(3000)
    A = sp.vstack([sp.diags_array(lengths)] * 2, format="csr")
    A, b = A if is_unique else sp.hstack([A, 2 * A]), random.normal(size=6000)
    fit = solved("param A\nparam b\nsignal x in reals(shape(A)[1])\nfit f: minimize norm(A @ x - b)", A=A, b=b)
    means = (b[:3000] + b[3000:]) / 2
    assert fit.value["x"] == pytest.approx(means / lengths if is_unique else np.concatenate([means, 2 * means]) / 5)
    assert bool(fit.notes) != is_unique
