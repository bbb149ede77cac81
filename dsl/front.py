"""The ways in: check a model, evaluate one constant, or outline a model for an editor.

`read(path, **options)` returns a file's array, sparse array or `Table`. Without it, `load` is refused.
A param's value is a Python value, or a `Source` whose expression is evaluated at that `param` line.
"""

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from infsup.dsl import messages
from infsup.dsl.checker import Checker, guarded
from infsup.dsl.evaluator import FAILED, Binding, Evaluator
from infsup.dsl.inputs import Inputs
from infsup.dsl.parser import parse_expression
from infsup.dsl.values import DENSE, Term, describe
from infsup.model.errors import Diagnostic, ModelError, Source, Span
from infsup.model.problem import Problem
from infsup.model.schemes import Counts, Observation
from infsup.model.table import Table

_NO_PARAMS: Mapping[str, object] = MappingProxyType({})


def check(
    source: Source,
    params: Mapping[str, object] = _NO_PARAMS,
    read: Callable[..., object] | None = None,
    seed: int = 0,
    overridden: Collection[str] = (),
) -> Problem:
    """The model, or a `ModelError` with all its faults. The `data` lines of `overridden` are not evaluated."""
    checker = Checker(source, params, Inputs(read, seed), overridden)
    if (problem := checker.run()) is None:
        raise ModelError.gathering(checker.diagnostics)
    return problem


def evaluate(source: Source, read: Callable[..., object] | None = None, seed: int = 0) -> Any:
    """One constant: a dense array (of no axes for a number), text, a `Table`, `Counts`, or a list of these."""
    node = parse_expression(source)
    with guarded(node.span):
        return _plain(Evaluator(Inputs(read, seed)).term(node, {}))


def evaluate_in(
    model: Source,
    expressions: Mapping[str, Source],
    params: Mapping[str, object] = _NO_PARAMS,
    read: Callable[..., object] | None = None,
    seed: int = 0,
    overridden: Collection[str] = (),
) -> dict[str, Any]:
    """The same for expressions that may use the names of a model that has been checked."""
    inputs = Inputs(read, seed)
    checker = Checker(model, params, inputs, overridden)
    checker.run()
    values = {}
    for name, source in expressions.items():
        node = parse_expression(source)
        inputs.begin(name, "outside")
        with guarded(node.span):
            values[name] = _plain(Evaluator(inputs, checker.names, {}, model.text.count("\n") + 2).term(node, {}))
    return values


def _plain(term: Term) -> Any:
    if isinstance(term.value, str | Table | Counts):
        return term.value
    if isinstance(term.value, DENSE):
        return np.asarray(term.value)
    if type(term.value) not in (list, tuple):
        return term.array()
    items = [_plain(term.holding(item)) for item in term.value]
    is_array = all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items)
    return term.array() if is_array else items


class Definition(NamedTuple):
    """A name, the statement's keyword, the place of the name, and what it is; nothing where the definition failed."""

    name: str
    keyword: str
    span: Span
    description: str


class Outline(NamedTuple):
    diagnostics: tuple[Diagnostic, ...]
    definitions: tuple[Definition, ...]


def outline(
    source: Source,
    params: Mapping[str, object] = _NO_PARAMS,
    read: Callable[..., object] | None = None,
    seed: int = 0,
) -> Outline:
    """What can be said of a model whether or not it has errors."""
    checker = Checker(source, params, Inputs(read, seed), ())
    checker.run()
    bindings = sorted([*checker.names.items(), *checker.target_names.items()], key=lambda pair: pair[1].span.line)
    definitions = (Definition(name, found.keyword, found.span, _description(found)) for name, found in bindings)
    return Outline(tuple(checker.diagnostics), tuple(definitions))


def _description(binding: Binding) -> str:
    value = binding.value
    if value is FAILED:
        return ""
    if isinstance(value, Observation):
        return f"an observation; one draw is {messages.sized(value.draw.shape)}"
    if binding.keyword == "signal":
        return f"a {'complex ' if value.is_complex else ''}signal, {messages.sized(value.shape)}"
    if binding.keyword in ("let", "param", "hypothesis"):
        try:
            with guarded(binding.span):
                return describe(value)
        except ModelError:
            return messages.sized(value.shape)
    return "a target" if len(value) == 1 else f"a family of {len(value)} targets"
