"""Expressions to values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from infsup.dsl import arithmetic, calculus, indexing, logic, messages, syntax
from infsup.dsl.batch import Batch, may_batch
from infsup.dsl.inputs import Inputs
from infsup.dsl.library.builtin import Builtin
from infsup.dsl.library.catalogue import BUILTINS, CONSTANTS
from infsup.dsl.sizes import entries_of, require_entries, require_room, settled
from infsup.dsl.syntax import Loop, Name, Node, Operation, joined
from infsup.dsl.values import Generated, Ratio, SetValue, Term, Value, as_list
from infsup.model.affine import Affine, Variable
from infsup.model.errors import InfsupError, ModelError, Span
from infsup.model.formulas import Formula
from infsup.model.limits import COMPREHENSION_ITEMS, FAMILY_MEMBERS
from infsup.model.schemes import Observation

Locals: TypeAlias = Mapping[str, Value]


class AlreadyReported(Exception):
    """A name was used whose definition failed. That error stands for this one."""


@dataclass(frozen=True)
class Binding:
    """A defined name. `origin` completes "`A` is 3 x 4, ...", and `value` is `FAILED` after an error."""

    keyword: str
    span: Span
    value: Value
    origin: str = ""


FAILED = object()


@dataclass
class Evaluator:
    """Evaluates the expressions of one statement, which sees the names defined above `line`.

    `later` gives the line of every name in the model. An observation's name means one draw where `means_draw`.
    """

    inputs: Inputs
    names: Mapping[str, Binding] = field(default_factory=dict)
    later: Mapping[str, int] = field(default_factory=dict)
    line: int = 0
    means_draw: bool = False
    _items: int = 0
    _turns: int = 1

    def term(self, node: Node, local: Locals) -> Term:
        if isinstance(node, syntax.Literal):
            return Term(node.value, node.span)
        try:
            if isinstance(node, Name):
                return self._name(node, local)
            value = self._value(node, local)
            return Term(settled(value) if isinstance(value, Affine) else value, node.span)
        except InfsupError as error:
            error.locate(node.span)
            raise

    def turns(self, loops: Sequence[Loop], local: Locals) -> Iterator[Locals]:
        """The local names on each turn of nested loops."""
        if not loops:
            yield local
            return
        loop, enclosing = loops[0], self._turns
        values = self.term(loop.values, local).items()
        self._count(loop, len(values))
        self._turns = enclosing * (1 if loop.conditions else len(values))
        for value in values:
            inner = {**local, loop.name.text: value}
            if all(self.term(condition, inner).flag() for condition in loop.conditions):
                yield from self.turns(loops[1:], inner)
        self._turns = enclosing

    def members(self, loops: Sequence[Loop]) -> list[Locals]:
        """The turns of a statement's family, counted before any member is made."""
        members = list(islice(self.turns(loops, {}), FAMILY_MEMBERS + 1))
        if len(members) > FAMILY_MEMBERS:
            raise ModelError(f"this family has more than {FAMILY_MEMBERS:,} members", loops[0].values.span)
        self._turns = len(members)
        return members

    def _value(self, node: Node, local: Locals) -> Value:
        match node:
            case Operation():
                return self._operation(node, local)
            case syntax.Call():
                return self._call(node, local)
            case syntax.Index():
                return indexing.index(self.term(node.base, local), [self.term(part, local) for part in node.subscripts])
            case syntax.Slice():
                return _slice([self.term(bound, local) if bound else None for bound in node.bounds])
            case syntax.Attribute():
                return indexing.attribute(self.term(node.base, local), Term(node.name.text, node.name.span))
            case syntax.Unary():
                return _unary(node.operator, self.term(node.operand, local))
            case syntax.Items():
                items = [self.term(item, local).value for item in node.items]
                return tuple(items) if node.is_tuple else as_list(items)
            case syntax.Comprehension():
                return self._comprehension(node, local)
        assert isinstance(node, syntax.SetBuilder)
        space, name = self.term(node.element.values, local).set(), node.element.name.text
        element = Variable(name, int(np.prod(space.shape)) * (2 if space.is_complex else 1), role="element")
        inner = {**local, name: Affine.over(element, space.shape, space.is_complex)}
        return calculus.built(space, element, self.term(node.condition, inner).formula())

    def _visible(self, name: str) -> Binding | None:
        binding = self.names.get(name)
        return binding if binding and binding.span.line < self.line else None

    def _name(self, node: Name, local: Locals) -> Term:
        name = node.text
        if name in local:
            return Term(local[name], node.span)
        if binding := self._visible(name):
            value = binding.value
            if value is FAILED:
                raise AlreadyReported
            if isinstance(value, Observation):
                value = value.draw if self.means_draw else value.recorded
                require_room(value.shape)
            return Term(value, node.span, binding.origin)
        if name in CONSTANTS:
            return Term(CONSTANTS[name], node.span)
        if name in BUILTINS and name not in self.later:
            raise ModelError(
                f"`{name}` is a function, and needs its arguments", None, f"the form is `{BUILTINS[name].signature}`"
            )
        raise self._undefined(node, [*local, *filter(self._visible, self.names), *CONSTANTS], is_called=False)

    def _undefined(self, node: Name, known: list[str], is_called: bool) -> ModelError:
        name = node.text
        if self.later.get(name, 0) >= max(self.line, 1):
            where = (
                "its own definition" if self.later[name] == self.line else f"its definition on line {self.later[name]}"
            )
            return ModelError(
                f"`{name}` is used {'in' if self.later[name] == self.line else 'before'} {where}", node.span
            )
        spelling = messages.FOREIGN_NAMES.get(name, "")
        if name in ("np", "numpy", "cp", "math", "scipy"):
            notes = ["functions need no prefix"]
        else:
            notes = (
                [f"write `{spelling}`"] if spelling and is_called != spelling.isalpha() else messages.near(name, known)
            )
        return ModelError(
            f"there is no function `{name}`" if is_called else f"`{name}` is not defined", node.span, *notes
        )

    def _call(self, node: syntax.Call, local: Locals) -> Value:
        function = node.function
        if isinstance(function, syntax.Attribute):
            base, method = self.term(function.base, local), function.name.text
            spelling = f"{method}({base.span.text})" if method in BUILTINS else messages.FOREIGN_NAMES.get(method)
            raise base.error(
                f"has no method `{method}`", f"write `{spelling}`" if spelling else "there are only functions"
            )
        if not isinstance(function, Name) or function.text in local or self._visible(function.text):
            raise self.term(function, local).error(
                "is not a function", "to index, use square brackets; to multiply, `*`"
            )
        if function.text not in BUILTINS:
            raise self._undefined(function, list(BUILTINS), is_called=True)
        if function.text == "all" and (formula := self._all_at_once(node, local)):
            return formula
        arguments = [self.term(argument, local) for argument in node.arguments]
        keywords = {keyword.name: self.term(keyword.value, local) for keyword in node.keywords}
        return BUILTINS[function.text].call(self.inputs, arguments, keywords)

    def _all_at_once(self, node: syntax.Call, local: Locals) -> Formula | None:
        match node.arguments:
            case [syntax.Comprehension() as found] if not node.keywords and may_batch(found):
                counted = self._items
            case _:
                return None
        values, formula = self._loop_values(found.loops, local), None

        def builtin(name: str) -> Builtin | None:
            return None if name in local or name in values or self._visible(name) else BUILTINS.get(name)

        if all(isinstance(v, np.ndarray) and v.dtype.kind in "if" and v.size for v in values.values()):
            formula = Batch(values, lambda part: self.term(part, local), builtin).all(found.item)
        self._items = self._items if formula else counted
        return formula

    def _loop_values(self, loops: Sequence[Loop], local: Locals) -> dict[str, Value]:
        """For each loop name, its values on all the turns."""
        if len(loops) == 1 and not loops[0].conditions:
            term = self.term(loops[0].values, local)
            self._count(loops[0], len(term.items()))
            return {loops[0].name.text: term.value}
        turns = list(self.turns(loops, local))
        return {loop.name.text: as_list([turn[loop.name.text] for turn in turns]) for loop in loops}

    def _count(self, loop: Loop, turns: int) -> None:
        self._items += turns
        # Inner loops may shrink, as over the pairs with j < i, so only a forecast far past the limit counts.
        if self._items > COMPREHENSION_ITEMS or self._turns * turns > 10 * COMPREHENSION_ITEMS:
            message = f"the loops of this statement have more than {COMPREHENSION_ITEMS:,} turns"
            raise ModelError(message, loop.values.span, "write it with whole arrays")

    def _operation(self, node: Operation, local: Locals) -> Value:
        first = node.operators[0]
        if first in logic.COMPARISONS or first == "in":
            return self._comparison(node, local)
        if first in ("and", "or"):
            return self._connected(node, local)
        terms = [self.term(operand, local) for operand in node.operands]
        if first in "&|":
            return logic.connect(first, terms)
        left = terms[0]
        for operator, right in zip(node.operators, terms[1:], strict=True):
            has_set = isinstance(left.value, SetValue) or isinstance(right.value, SetValue)
            value = (calculus if has_set else arithmetic).calculate(operator, left, right)
            left = Term(value, node.span if right is terms[-1] else joined(left.span, right.span))
        return left.value

    def _connected(self, node: Operation, local: Locals) -> Value:
        """`and` or `or`. A single true or false that settles it stops it, so `k > 0 and v[k - 1] > 0` is safe."""
        terms, settling = [], node.operators[0] == "or"
        for operand in node.operands:
            terms.append(self.term(operand, local))
            if all(isinstance(term.value, np.bool_) for term in terms[:1] + terms[-1:]) and terms[-1].value == settling:
                break
        return logic.connect(node.operators[0], terms)

    def _comparison(self, node: Operation, local: Locals) -> Value:
        terms = []
        for place, operand in enumerate(node.operands):
            try:
                terms.append(self.term(operand, local))
            except ModelError:
                # `x >= 0 & x <= 1` is read as `x >= (0 & x) <= 1`.
                if 0 < place < len(node.operators) and isinstance(operand, Operation) and operand.operators[0] in "&|":
                    raise logic.wrong_connective(operand.operators[0], node.span) from None
                raise
        results = [logic.compare(operator, *terms[k : k + 2]) for k, operator in enumerate(node.operators)]
        return (
            results[0] if len(results) == 1 else logic.connect("and", [Term(result, node.span) for result in results])
        )

    def _comprehension(self, node: syntax.Comprehension, local: Locals) -> Value:
        items, entries = [], 0
        for inner in self.turns(node.loops, local):
            try:
                items.append(self.term(node.item, inner).value)
            except ModelError as error:
                raise on_turn(error, node.loops, inner) from None
            entries += entries_of(items[-1])
            require_entries(entries)
        return Generated(items) if node.is_bare else as_list(items)


def on_turn(error: ModelError, loops: Sequence[Loop], local: Locals) -> ModelError:
    """The error, with a note of the loop values at which it arose."""
    values = {loop.name.text: local[loop.name.text] for loop in loops}
    shown = [
        f"`{name}` is {value if isinstance(value, str) else format(value.item() + 0, 'g')}"
        for name, value in values.items()
        if isinstance(value, str | np.generic)
    ]
    if not shown:
        return error
    first = error.diagnostics[0]
    return ModelError(first.message, first.span, *first.notes, f"here {messages.listed(shown, 'and')}")


def _slice(bounds: list[Term | None]) -> slice:
    numbers = [bound.whole() if bound and bound.value is not None else None for bound in bounds]
    if numbers[2:] == [0]:
        raise ModelError("the step of a slice cannot be 0")
    return slice(*numbers)


def _unary(operator: str, operand: Term) -> Value:
    if operator == "not":
        return logic.negate(operand)
    if isinstance(operand.value, SetValue):
        return calculus.scaled(operand.value, -1.0) if operator == "-" else operand.value
    if isinstance(operand.value, Ratio) and operator == "-":
        return Ratio(-operand.value.numerator, operand.value.denominator)
    return -operand.numeric() if operator == "-" else operand.numeric()
