"""Large models stay unformed, and deep ones are either handled or refused by name."""

import tracemalloc

import numpy as np
import pytest
from language_support import errors_of, model

from infsup.model.operators import Circulant, Kronecker


@pytest.mark.parametrize(
    "text",
    [
        "signal x in complex(256, 256)\nobserve y ~ gaussian(dft(x)[::2], sigma = 1)\n"
        "fit f: likelihood with penalty = sum(norm(stack(diff(x, axis = 0)[:, 1:], diff(x)[1:]), axis = 0))",
        'signal x in reals(256, 256)\nobserve y ~ poisson(convolve(x - mean(x), ones(31, 31), mode = "same"))',
        "let i = range(1, 100001)\nsignal x in ellipsoid(diag(i^2))\nobserve y ~ gaussian(cumsum(x), cov = diag(i))",
        "let D = diff(eye(1e5), axis = 0)\nsignal x in ellipsoid(D.T @ D)",
        "signal x in reals(1e5)\nassume all(abs(x[k + 1] - x[k]) <= 1 for k in range(99999))",
    ],
)
def test_large_models_need_little_memory(text):
    tracemalloc.start()
    try:
        model(text)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("mean", "kind"), [('convolve(x, ones(3, 3), mode = "wrap")', Circulant), ("ones(2000, 64) @ x", Kronecker)]
)
def test_structure_is_kept(mean, kind):
    problem = model(f"signal x in reals(64, 64)\nobserve y ~ gaussian({mean}, sigma = 1)")
    assert [type(operator) for operator in problem.observations[0].scheme.mean.terms.values()] == [kind]


def chain(first, step, length):
    return "\n".join([first, *(f"let a{k + 1} = {step.replace('#', f'a{k}')}" for k in range(length))])


def test_a_long_chain_of_lets_does_not_double_the_work():
    problem = model(chain("signal a0 in reals(3)", "cumsum(#) - # / 2", 60) + "\nobserve y ~ poisson(a60)")
    expected = np.linalg.matrix_power(np.tri(3) - np.eye(3) / 2, 60).sum(axis=1)
    np.testing.assert_allclose(
        problem.observations[0].scheme.parameter.at({problem.signals[0].variable: np.ones(3)}), expected
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("let a = " + "(" * 2000 + "1" + ")" * 2000, "nested more than 100"),
        ("let a = " + "-" * 2000 + "1", "nested more than 100"),
        (chain("signal a0 in reals(3)", "abs(#) + pos(#)", 120), "nested more than 100"),
        (chain("let a0 = ball(2)", "# + 1", 120), "nested more than 100"),
        (chain("let a0 = ball(2)", "# + #", 30), "more than 50,000 parts"),
        (chain("signal a0 in reals(5000)", "cumsum(#) - # / 2", 30), "too many large transforms"),
        (chain("let a0 = ones(1)", "#[None]", 30), "axes"),
    ],
    ids=range(7),
)
def test_deep_models_are_refused_once(text, complaint):
    [diagnostic] = errors_of(text).diagnostics
    assert complaint in diagnostic.message and diagnostic.span


def test_a_file_that_is_no_model_gives_a_bounded_report():
    *first, last = errors_of("1,2,3\n" * 2000).diagnostics
    assert len(first) == 100 and "more than 100 errors" in last.message
