"""Statements, params, files and targets, from text to the `Problem`."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from language_support import errors_of, holds, model

from infsup.dsl import BUILTINS, OPTIONS, check, evaluate, outline
from infsup.model.errors import ModelError, Source
from infsup.model.formulas import NormAtLeast
from infsup.model.operators import dense
from infsup.model.schemes import Counts, Spread

PLAIN = "signal x in reals(2)\nobserve y ~ gaussian(x, sigma = 1)\n"


def data_of(text, params=None, **options):
    return check(Source("model.inf", PLAIN + text), params or {}, **options).observations[0].data


def test_layout():
    text = (
        "\ufeff# a comment\r\n\r\nlet order = [1,  # inside brackets\r\n\t2]\r\nlet data =\n\n  order +\n 1\n"
        "signal test in\n reals(2)\nassume test >= 0 and\n test <= data\nlet sum = sum(test)\nlet δ = 2\n"
        "observe minimize ~\n poisson(test) repeat δ\nestimate test:\n sum with\n confidence = 0.9,\n method = 'linear'"
    )
    problem = model(text)
    [x], [target] = problem.signals, problem.targets
    assert holds(problem.known, {x.variable: np.array([2, 3])})
    assert not holds(problem.known, {x.variable: np.array([2, 3.1])})
    assert (target.name, target.confidence, target.method, problem.observations[0].repeats) == (
        "test",
        0.9,
        "linear",
        2,
    )


def test_a_param_replaces_its_default_unevaluated():
    text = 'let n = 2\nparam v = load("absent.csv")\ndata y = v'
    assert data_of(text, {"v": [1, 2]}).tolist() == [1, 2]
    assert data_of(text, {"v": Source("--set v", "range(n) + 5")}).tolist() == [5, 6]
    error = errors_of(PLAIN + text, params={"v": Source("--set v", "m + 1"), "V": 1, "n": 3})
    assert [found.message for found in error.diagnostics] == [
        "`m` is not defined",
        "model.inf has no param `V`",
        "model.inf has no param `n`",
    ]
    assert error.file == "--set v" and error.diagnostics[1].notes == ("did you mean `v`?",)


@pytest.mark.parametrize("stored", [np.array, sp.csr_array, sp.coo_matrix])
def test_params_are_neither_changed_nor_shared(stored):
    A = stored(np.array([[1.0, 2], [3, 4]]))
    problem = model("param A\nsignal x in reals(2)\nobserve y ~ gaussian(A @ x, sigma = 1)", A=A)
    (A.data if sp.issparse(A) else A)[:] = 0
    [operator] = problem.observations[0].scheme.mean.terms.values()
    assert dense(operator.matrix()).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "value",
    [
        None,
        {"a": 1},
        object(),
        10**400,
        np.array(["2020-01-01"], "M8[D]"),
        [1, np.nan],
        np.ma.array([1, 2], mask=[0, 1]),
    ],
)
def test_unusable_params_are_named(value):
    assert errors_of("param v\nsignal x in reals(2)\nassume x <= v", params={"v": value}).line in (1, 3)


def test_files_are_read_once_with_their_options():
    calls = []

    def read(path, **options):
        calls.append((path, options))
        if path == "absent.csv":
            raise ModelError("there is no such file")
        return np.array([1, 2])

    load = 'load("y.csv", sheet = 2, header = false, separator = ";")'
    assert data_of(f"data y = {load} + {load}", read=read).tolist() == [2, 4]
    assert repr(calls) == repr([("y.csv", {"sheet": 2, "header": False, "separator": ";"})])
    assert data_of('data y = load("absent.csv")', read=read, overridden=["y"]) is None
    error = errors_of(PLAIN + 'data y = load("absent.csv")', read=read)
    assert (error.line, error.column) == (3, 10)
    assert "read from y.csv on line 3" in str(errors_of(PLAIN + 'let v = load("y.csv")\nlet w = v[2]', read=read))


def test_random_numbers_follow_the_seed_and_no_other_line():
    text = "param a = randn(2)\nlet b = randn(2)\ndata y = b"
    assert (data_of(text) == data_of(text, {"a": 0})).all()
    assert (data_of(text) != data_of(text, seed=1)).all()
    assert data_of("let a = randn(2)\nlet b = randn(2)\ndata y = a - b").all()


def test_observations():
    problem = model(
        """signal P in reals(2, 3)
        signal K in psd(2)
        observe d ~ discrete(P) repeat [4, 0]
        data d = counts([[1, 1, 2], [0, 0, 0]])
        observe g ~ gaussian(0, precision = K) repeat 1e12
        observe b ~ bounded(P[0], support = box(0, 4))
        observe f ~ gaussian_process([0, 1, 3], length = K[0, 0], variance = 1, noise = 0.1)
        hypothesis Low: b in box(0, 1)
        fit f: likelihood with given = Low"""
    )
    d, g, b, f = problem.observations
    assert (d.draw.shape, d.recorded.shape, d.repeats.tolist()) == ((2,), (2, 3), [4, 0]) and isinstance(d.data, Counts)
    assert (g.scheme.noise.spread, g.recorded.shape) == (Spread.PRECISION, (10**12, 2))
    assert f.scheme.inputs.shape == (3, 1)
    point = dict.fromkeys(b.draw.terms, np.array([0, 2, 4]))
    assert holds(b.scheme.support, point) and not holds(problem.targets[0].given[0].formula, point)


def test_targets():
    problem = model(
        """signal x in reals(4)
        signal rho in reals()
        hypothesis H[k in [0.1, 0.2, 3 * 0.1]]: x[0] == k
        hypothesis Far: sum_squares(x) >= 9
        estimate own: x[0] with weights = [1, 0, 0, 0], offset = 2
        estimate ratio[k in range(1, 3)]: 2 * x[k] / sum(x) with confidence = 0.9, bins = 7
        observe y ~ gaussian(x, sigma = 1)
        test many: H with close = [[H[0.3], H[0.2]]], risk = 0.01, sequential = true
        test far: H[0.1] vs Far with detector = "quadratic", effort = 10 * simplex(4)
        detect jump: change in y with false_alarm = 0.01, miss = 0.1, horizon = 9, baseline = 2
        detect fault: H[0.1] vs H[0.2] with false_alarm = 0.01, miss = 0.1, magnitude = rho, at = [1, -1]"""
    )
    own, first, second, many, far, jump, fault = problem.targets
    point = {problem.signals[0].variable: np.arange(4.0)}
    assert (own.weights.tolist(), own.offset.tolist()) == ([[1, 0, 0, 0]], [2])
    assert (first.name, second.name, first.method, first.bins) == ("ratio[1]", "ratio[2]", "bins", 7)
    assert (second.expression.at(point), second.denominator.at(point)) == (4, 6)
    assert ([h.name for h in many.hypotheses], many.close) == (["H[0.1]", "H[0.2]", "H[0.3]"], {(1, 2)})
    assert isinstance(far.hypotheses[1].formula, NormAtLeast) and far.hypotheses[1].formula.radius == 3
    assert holds(far.effort.formula, dict.fromkeys(far.effort.amounts.terms, np.arange(1.0, 5)))
    assert (jump.observation, jump.horizon, jump.baseline, fault.at) == ("y", 9, 2, (1, 3))
    assert [target.name for target in pickle.loads(pickle.dumps(problem)).targets][-1] == "fault"


def test_complex_weights_are_put_in_real_coordinates():
    text = "signal z in complex()\nobserve y ~ gaussian(z, sigma = 1)\nestimate e: z with weights = 1 + 2j, offset = 3j"
    [target] = model(text).targets
    assert (dense(target.weights).tolist(), target.offset.tolist()) == ([[1, -2], [2, 1]], [0, 3])


def test_one_expression():
    assert evaluate(Source("--data", "counts([1, 2])")).tallies.tolist() == [1, 2]
    assert evaluate(Source("--over", '["l1", "l2"]')).tolist() == ["l1", "l2"]
    assert [item.shape for item in evaluate(Source("--over", "[eye(2), eye(3)]"))] == [(2, 2), (3, 3)]
    for text in ("", "ball(2)", "1 +", "x", "in", ")"):
        with pytest.raises(ModelError):
            evaluate(Source("--set", text))


def test_the_outline_of_a_model_with_errors():
    found = outline(Source("model.inf", PLAIN + "let a = (\nlet b = a + 1\nlet c = abs(x)\nestimate e: x"))
    assert [diagnostic.span.line for diagnostic in found.diagnostics] == [3]
    assert [(d.name, d.span.line, d.description) for d in found.definitions] == [
        ("x", 1, "a signal, a vector of 2 entries"),
        ("y", 2, "an observation; one draw is a vector of 2 entries"),
        ("a", 3, ""),
        ("b", 4, ""),
        ("c", 5, "a vector of 2 entries (convex)"),
        ("e", 6, "a target"),
    ]


def test_threads_share_the_parser():
    with ThreadPoolExecutor(4) as pool:
        sizes = pool.map(lambda n: model(f"signal x in ball({n})").signals[0].variable.size, range(1, 100))
    assert list(sizes) == list(range(1, 100))


def test_the_reference_names_every_built_in_and_option():
    page = (Path(__file__).parents[2] / "docs/language.md").read_text("utf-8")
    assert [name for name in BUILTINS if f"`{name}(" not in page] == []
    assert [name for names in OPTIONS.values() for name in names if f"`{name}" not in page] == []
    assert len(model(re.findall(r"```inf\n(.*?)```", page, re.DOTALL)[0]).targets) == 2


def test_what_is_always_real_counts_as_real():
    preamble = "let v = [0.6, 0.8j]\nsignal rho in density(2)\nlet F = trace(outer(v, conj(v)) @ rho)\n"
    problem = model(
        preamble + "assume F >= 0.5\nobserve y ~ discrete([F, 1 - F])\nestimate F: F\nestimate c: rho[0, 1]"
    )
    assert [target.expression.is_complex for target in problem.targets] == [False, True]
    point = {problem.signals[0].variable: np.array([0.5, 0.1, 0.5, -0.2])}
    v, rho = np.array([0.6, 0.8j]), problem.named(point)["rho"]
    assert problem.targets[0].expression.at(point) == pytest.approx(np.vdot(v, rho @ v))
    assert "always real" in str(errors_of(preamble + "observe y ~ gaussian(F, sigma = 1)"))
    assert "is complex" in str(errors_of(preamble + "assume F + 1e-9j * rho[0, 0] >= 0"))


@pytest.mark.parametrize("goal", ["1 - a / b", "100 * (b / a - 1)", "(a / b + 2) / 4", "3 / (a / b) * 2", "-(a / b)"])
def test_a_ratio_may_be_scaled_shifted_and_inverted(goal):
    declared = "signal a in box(1, 9)\nsignal b in box(1, 9)\nobserve y ~ poisson([a, b])\n"
    problem = check(Source("m.inf", f"{declared}estimate e: {goal} with confidence = 0.9"))
    (target,), point = (
        problem.targets,
        {s.variable: np.array([v]) for s, v in zip(problem.signals, (2, 5), strict=True)},
    )
    assert target.expression.at(point) / target.denominator.at(point) == pytest.approx(eval(goal, {"a": 2, "b": 5}))
