"""Statements to a `Problem`, gathering the errors of all of them."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.dsl import calculus, constraints, messages
from infsup.dsl.evaluator import FAILED, AlreadyReported, Binding, Evaluator, Locals, on_turn
from infsup.dsl.indexing import member_key, member_name
from infsup.dsl.inputs import Inputs, admitted
from infsup.dsl.parser import parse, parse_expression
from infsup.dsl.sizes import entries_of
from infsup.dsl.syntax import Name, Statement
from infsup.dsl.targets import OPTIONS, TargetReader
from infsup.dsl.values import Family, Sampling, Term, Value
from infsup.model.affine import Affine, Variable
from infsup.model.errors import Diagnostic, InfsupError, ModelError, Source, Span
from infsup.model.formulas import Formula
from infsup.model.limits import ERRORS, MODEL_ENTRIES
from infsup.model.operators import Array, Identity
from infsup.model.problem import Problem, Signal
from infsup.model.schemes import Bernoulli, Bounded, Counts, Discrete, Observation
from infsup.model.targets import Hypothesis, Target


@contextmanager
def guarded(span: Span) -> Iterator[None]:
    """Silence NumPy's warnings, since the values are checked where they are used, and place every error."""
    try:
        with np.errstate(all="ignore"):
            yield
    except InfsupError as error:
        error.locate(span)
        raise
    except RecursionError:
        raise ModelError("this is nested too deeply", span) from None
    except MemoryError:
        raise ModelError("there is not enough memory for this", span) from None
    except np.linalg.LinAlgError:
        raise ModelError("a matrix here has numbers too large to compute with", span) from None


class Checker:
    """One pass over one model. Targets are read last, since each uses every observation."""

    def __init__(
        self, source: Source, params: Mapping[str, object], inputs: Inputs, overridden: Collection[str]
    ) -> None:
        self._source, self._params, self._inputs, self._overridden = source, params, inputs, overridden
        self._statements, self.diagnostics = parse(source)
        self._lines = {
            statement.name.text: statement.span.line
            for statement in reversed(self._statements)
            if statement.name and statement.keyword not in (*OPTIONS, "data")
        }
        self.names: dict[str, Binding] = {}
        self.target_names: dict[str, Binding] = {}
        self._data_lines: dict[str, int] = {}
        self._stored = 0
        self._signals: list[Signal] = []
        self._known: list[Formula] = []
        self._targets: list[Target] = []

    def run(self) -> Problem | None:
        """The problem, or `None` if there are diagnostics."""
        for statement in sorted(self._statements, key=lambda statement: statement.keyword in OPTIONS):
            if len(self.diagnostics) > ERRORS or self._stored > MODEL_ENTRIES:
                break
            try:
                with guarded(statement.span):
                    self._statement(statement)
            except AlreadyReported:
                pass
            except ModelError as error:
                self.diagnostics.extend(found for found in error.diagnostics if found not in self.diagnostics[-20:])
        self._check_params()
        self.diagnostics.sort(
            key=lambda found: found.span.line if found.span and found.span.source is self._source else 0
        )
        if len(self.diagnostics) > ERRORS:
            self.diagnostics[ERRORS:] = [
                Diagnostic(f"{self._source.name} has more than {ERRORS} errors; these are some")
            ]
        if self.diagnostics:
            return None
        known, observations = constraints.all_of(self._known), tuple(self._observations() or ())
        return Problem(self._source, tuple(self._signals), known, observations, tuple(self._targets))

    def _check_params(self) -> None:
        declared = [s.name.text for s in self._statements if s.name and s.keyword in ("param", "")]
        for name in map(str, self._params):
            if name not in declared:
                notes = messages.near_or_all(name, declared, "params")
                if binding := self.names.get(name):
                    notes = [
                        f"it is defined by `{binding.keyword}` on line {binding.span.line}; only a `param` can be set"
                    ]
                self.diagnostics.append(Diagnostic(f"{self._source.name} has no param `{name}`", None, tuple(notes)))

    def _observations(self) -> list[Observation] | None:
        found = [binding.value for binding in self.names.values() if binding.keyword in ("observe", "")]
        return None if any(value is FAILED for value in found) else found

    def _statement(self, statement: Statement) -> None:
        keyword, name = statement.keyword, statement.name
        self._inputs.begin(name.text if name else "", keyword)
        evaluator = Evaluator(self._inputs, self.names, self._lines, statement.span.line, keyword == "hypothesis")
        if name is None or keyword == "data":
            if not statement.is_broken:
                (self._data if name else self._assume)(statement, evaluator)
            return
        names = self.target_names if keyword in OPTIONS else self.names
        if earlier := names.get(name.text):
            if statement.is_broken:
                return
            message = f"`{name.text}` is already defined, on line {earlier.span.line}"
            raise ModelError(message, name.span, "a name is defined once; choose another")
        names[name.text] = Binding(keyword, name.span, FAILED)
        if statement.is_broken:
            return
        define = {
            "param": self._param,
            "let": self._let,
            "signal": self._signal,
            "hypothesis": self._hypothesis,
            "observe": self._observe,
        }.get(keyword, self._target)
        value = define(name, statement, evaluator)
        self._count_entries(value)
        how = {"signal": "declared", "observe": "observed"}.get(keyword, "defined")
        if keyword == "param" and name.text in self._params:
            how = "given for the param"
        elif keyword in ("let", "param") and len(set(self._inputs.paths)) == 1:
            how = f"read from {self._inputs.paths[0]}"
        names[name.text] = Binding(keyword, name.span, value, f"{how} on line {name.span.line}")

    def _count_entries(self, value: Value) -> None:
        """Past the limit nothing more is read, since each further line could take as much again."""
        self._stored += entries_of(value) if isinstance(value, np.ndarray) or sp.issparse(value) else 0
        if self._stored > MODEL_ENTRIES:
            raise ModelError(f"the model's arrays hold more than {MODEL_ENTRIES:,} numbers in all")

    def _param(self, name: Name, statement: Statement, evaluator: Evaluator) -> Value:
        if name.text in self._params:
            given = self._params[name.text]
            if not isinstance(given, Source):
                return admitted(given)
            term = evaluator.term(parse_expression(given), {})
        elif statement.body:
            term = evaluator.term(statement.body[0], {})
        else:
            remedy = f"pass `--set {name.text}=...`, or in Python `{name.text}=...`, or give it a default here"
            raise ModelError(f"the param `{name.text}` has no value", name.span, remedy)
        if isinstance(term.value, Affine):
            raise term.error("is not a constant, so it cannot be a param", "name it with `let`")
        return _nameable(term)

    def _let(self, name: Name, statement: Statement, evaluator: Evaluator) -> Value:
        return _nameable(evaluator.term(statement.body[0], {}))

    def _signal(self, name: Name, statement: Statement, evaluator: Evaluator) -> Affine:
        term = evaluator.term(statement.body[0], {})
        expression = calculus.fresh(term.set(), name.text, "signal")
        self._know(term.holding(term.set().holds(expression, term.span)))
        self._signals.append(Signal(name.text, next(iter(expression.terms)), expression, statement.span))
        return expression

    def _assume(self, statement: Statement, evaluator: Evaluator) -> None:
        self._know(evaluator.term(statement.body[0], {}))

    def _know(self, term: Term) -> None:
        formula = self._formula(term, "an assumption is about the signals")
        constraints.require_convex_pieces(formula)
        self._known.append(formula)

    def _formula(self, term: Term, rule: str, may_narrow: bool = False) -> Formula:
        formula = term.formula()
        if constraints.is_never(formula):
            raise term.error("can never hold")
        for variable in constraints.variables(formula):
            if variable.role in ("draw", "recorded"):
                is_bounded = isinstance(self.names[variable.name].value.scheme, Bounded)
                if not (may_narrow and is_bounded and variable.role == "draw"):
                    raise term.error(f"uses the observation `{variable.name}`", rule)
        return formula

    def _hypothesis(self, name: Name, statement: Statement, evaluator: Evaluator) -> Hypothesis | Family:
        rule = "a hypothesis is about the signals, though it may narrow the support of a `bounded` observation"
        family = Family()
        for key, label, local in _members(name, statement, evaluator):
            with _in_member(statement, local):
                formula = self._formula(evaluator.term(statement.body[0], local), rule, may_narrow=True)
            family[key] = Hypothesis(label, formula, statement.span)
        return family if statement.family else family[()]

    def _target(self, name: Name, statement: Statement, evaluator: Evaluator) -> list[Target]:
        targets, observations = [], self._observations()
        for _, label, local in _members(name, statement, evaluator):
            with _in_member(statement, local):
                targets.append(TargetReader(label, statement, evaluator, local, observations).read())
        self._targets += targets
        return targets

    def _observe(self, name: Name, statement: Statement, evaluator: Evaluator) -> Observation:
        term = evaluator.term(statement.body[0], {})
        if not isinstance(term.value, Sampling):
            raise term.unlike("a scheme", "write, for example, `gaussian(mean, sigma = s)` or `poisson(rate)`")
        scheme, draw = term.value
        repeats = _repeats(evaluator.term(statement.body[1], {}), term.value) if statement.body[1:] else None
        shape = (repeats, *draw.shape) if isinstance(repeats, int) else draw.shape
        if isinstance(repeats, np.ndarray) and isinstance(scheme, Discrete):
            shape = scheme.parameter.shape
        size = math.prod(shape) * (2 if draw.is_complex else 1)
        if size > 2**59:
            raise ModelError(f"`{name.text}` has too many repeats to count", statement.body[1].span)
        # A billion repeats are fine in a design, so the zeros of `recorded` take no memory.
        variable = Variable(name.text, size, role="recorded")
        recorded = Affine(shape, {variable: Identity(size)}, np.broadcast_to(0.0, size), draw.is_complex)
        return Observation(name.text, scheme, draw, recorded, repeats, span=statement.span)

    def _data(self, statement: Statement, evaluator: Evaluator) -> None:
        name = statement.name
        assert name
        binding = self.names.get(name.text)
        if binding is None or binding.keyword not in ("observe", ""):
            observed = [known for known, found in self.names.items() if found.keyword == "observe"]
            notes = messages.near_or_all(name.text, observed, "observations above this line")
            raise ModelError(f"`{name.text}` is not an observation", name.span, *notes)
        if (line := self._data_lines.setdefault(name.text, name.span.line)) != name.span.line:
            raise ModelError(f"`{name.text}` already has data, on line {line}", name.span)
        if name.text not in self._overridden:
            term = evaluator.term(statement.body[0], {})
            data = term.value if isinstance(term.value, Counts) else term.array()
            if binding.value is not FAILED:
                observation = replace(binding.value, data=data, data_span=statement.span)
                self.names[name.text] = replace(binding, value=observation)


def _nameable(term: Term) -> Value:
    values, seen = [term.value], set()
    while values:
        value = values.pop()
        verb = "is" if value is term.value else "holds"
        if isinstance(value, Formula):
            remedy = "use `assume`, `hypothesis`, or a set `{u in SET: FORMULA}`"
            raise term.error(f"{verb} a constraint, which cannot be named", remedy)
        if isinstance(value, Sampling):
            raise term.error(f"{verb} a scheme, which cannot be named", "write `observe NAME ~ SCHEME`")
        if isinstance(value, list | tuple) and id(value) not in seen:
            seen.add(id(value))
            values.extend(value)
    return term.value


def _members(
    name: Name, statement: Statement, evaluator: Evaluator
) -> Iterator[tuple[tuple[float | str, ...], str, Locals]]:
    """The key, the name and the loop values of each member. A statement that is no family has one."""
    seen = set()
    for local in evaluator.members(statement.family):
        key = member_key([Term(local[loop.name.text], loop.name.span) for loop in statement.family])
        label = member_name(name.text, key) if statement.family else name.text
        if label in seen:
            raise ModelError(
                f"the member `{label}` comes twice", statement.family[0].values.span, "`unique` drops repeats"
            )
        seen.add(label)
        yield key, label, local
    if not seen:
        raise ModelError(f"the family `{name.text}` has no members", statement.family[0].values.span)


@contextmanager
def _in_member(statement: Statement, local: Locals) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise on_turn(error, statement.family, local) from None


def _repeats(term: Term, sampling: Sampling) -> int | Array:
    counts = term.array()
    if counts.size == 1:
        return term.whole(1)
    if not isinstance(sampling.scheme, Discrete | Bernoulli):
        raise term.unlike("one whole number", "only `discrete` and `bernoulli` take one count a row")
    if counts.shape != sampling.draw.shape:
        raise term.error(f"is {messages.sized(counts.shape)}, but one draw is {messages.sized(sampling.draw.shape)}")
    if counts.dtype.kind == "c" or ((counts < 0) | (counts % 1 != 0) | (counts > 2**53)).any():
        raise term.error("must hold whole numbers, 0 or more")
    return counts.astype(np.int64)
