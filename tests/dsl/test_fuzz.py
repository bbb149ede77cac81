"""Whatever the text, nothing but an `InfsupError` comes out, and no warning."""

import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from infsup.dsl import BUILTINS, OPTIONS, evaluate, outline
from infsup.model.errors import InfsupError, Source
from infsup.model.table import Table

PREAMBLE = """
param t
let M = [[2, 1], [1, 2]]
signal x in reals(2)
signal s in reals()
signal Z in complex(2, 2)
observe y ~ gaussian(x, sigma = 1)
hypothesis H[k in range(2)]: x[k] >= 1
"""
TABLE = Table({"a": np.array([1.0, np.nan]), "b": np.array(["u", "v"]), "c": np.zeros(2)}, {"c": "a cell is empty"})
LEAVES = [
    *["x", "s", "Z", "M", "0", "1", "2", "[1, 2]", "eye(2)", "ball(2)"] * 3,
    *["y", "t", "t.a", "t.b", "t.c", "H", "H[0]", "-1", "0.5", "inf", "-inf", "0/0", "1e308", "1e-320", "1e12", "2j"],
    *[
        "true",
        "None",
        "...",
        '"same"',
        '"wrap"',
        '"linear"',
        "[]",
        "()",
        "(2, 2)",
        "[0]",
        "[[1]]",
        "zeros(0, 2)",
        "x[:0]",
    ],
    *[
        "[true, false]",
        "ones(2, 2, 2)",
        "abs(x)",
        "norm(x)",
        "re(Z)",
        "psd(2)",
        "reals()",
        "complex(2)",
        "[M, M]",
        "s / s",
    ],
    *[
        "(x <= 1)",
        "1j * eye(2)",
        "[x, 1]",
        '["u", "v"]',
        "counts(1)",
        "[[M, M]]",
        "eye(2, 3)",
        "(eye(2) > 0)",
        "box(0, s)",
    ],
]
OPERATORS = [*"+-*/@^&|<>", "<=", ">=", "==", "!=", "in", "and", "or"]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(LEAVES)

    def inner():
        return expression(rng, depth - 1)

    kind = rng.random()
    if kind < 0.55:
        builtin = rng.choice(list(BUILTINS.values()))
        takes = builtin._parameters
        names = [name for name in takes.args if name != "outside"]
        count = rng.randint(len(names) - len(takes.defaults or ()), len(names) + 2 * bool(takes.varargs))
        keywords = [
            name for name in takes.kwonlyargs if rng.random() < 0.35 or name not in (takes.kwonlydefaults or ())
        ]
        return f"{builtin.name}({', '.join([inner() for _ in range(count)] + [f'{k} = {inner()}' for k in keywords])})"
    if kind < 0.8:
        return f"({inner()} {rng.choice(OPERATORS)} {inner()})"
    shapes = ["({})[{}]", "({})[{}, {}]", "({})[{}:{}]", "({})[:, {}]", "[{}, {}]", "({}).T", "-{}", "(not {})"]
    shapes += ["({}, {})", "({})[{}, {}, {}]", "(2 * {})", "({} + x)", "({} @ x)", "({} <= s)"]
    shapes += ["[{} for s in {}]", "{{x in {}: {}}}", "all({} for k in {})", "all(x[k] <= {} for k in {})"]
    return rng.choice(shapes).format(*(inner() for _ in range(4)))


def statement(rng, name):
    body = expression(rng, rng.randint(1, 3))
    keyword = rng.choice(list(OPTIONS))
    option = f"with {rng.choice(OPTIONS[keyword])} = {expression(rng, rng.randint(0, 1))}"
    goal = rng.choice(
        {
            "estimate": ["x", "s", "Z"],
            "test": ["H"],
            "detect": ["change in y", "H[0] vs H[1]"],
            "fit": ["likelihood", "minimize norm(x)"],
        }[keyword]
    )
    option += ", miss = 0.1, false_alarm = 0.1" * (keyword == "detect")
    return rng.choice(
        [f"let {name} = {body}"] * 4
        + [
            f"signal {name} in {body}",
            f"assume {body}",
            f"assume {rng.choice('xsZ')} in {body}",
            f"hypothesis {name}[k in {body}]: s <= 1",
            f"{keyword} {name}: {'minimize ' * (keyword == 'fit')}{body}",
            f"{keyword} {name}: {goal} {option}",
        ]
    )


def observation(rng, name):
    scheme = rng.choice(
        [
            "gaussian({}, sigma = {})",
            "gaussian({}, cov = {})",
            "gaussian({}, precision = {})",
            "subgaussian({}, var = {})",
            *("discrete({}) repeat {}", "bernoulli({}) repeat {}", "poisson({})", "bounded({}, support = {})"),
        ]
    )
    parts = [expression(rng, rng.randint(0, 1)) for _ in range(3)]
    return f"observe {name} ~ {scheme.format(*parts)}\ndata {name} = {parts[2]}"


def random_model(seed):
    rng = random.Random(seed)
    return PREAMBLE + "\n".join((statement if seed % 5 else observation)(rng, f"n{k}") for k in range(20))


def mutated_model(seed):
    rng = random.Random(seed)
    text = rng.choice(
        [path for path in sorted(Path(__file__).parent.glob("wrong/*.inf")) if path.stem != "limits"]
    ).read_text("utf-8")
    tokens = re.findall(r"\w+|\s+|.", text[:600])
    for _ in range(rng.randint(1, 12)):
        place = rng.randrange(len(tokens))
        tokens[place : place + rng.randint(0, 1)] = [rng.choice([*tokens, *"\0\r\x0c\ud800é²٣'\"\\%;~{}", ""])]
    return "".join(tokens)


def survive(text):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for diagnostic in outline(Source("fuzz.inf", text), {"t": TABLE}).diagnostics:
            assert str(diagnostic)
        try:
            evaluate(Source("--set", text.rpartition("= ")[2]))
        except InfsupError as error:
            assert str(error)


@pytest.mark.parametrize("generate", [random_model, mutated_model])
def test_only_diagnostics_come_out(generate):
    for seed in range(150):
        survive(generate(seed))
