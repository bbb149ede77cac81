"""lark's parse trees to the syntax tree."""

from typing import Any

import numpy as np
from lark import Token

from infsup.dsl import syntax
from infsup.dsl.syntax import Keyword, Loop, Name, Node, Statement
from infsup.model.errors import ModelError, Source, Span
from infsup.model.limits import NESTING

_LEAVES = ("NAME", "NUMBER", "STRING", "ELLIPSIS")


def span_of(tree: Any, source: Source) -> Span:
    first = last = tree
    while not isinstance(first, Token):
        first = first.children[0]
    while not isinstance(last, Token):
        last = last.children[-1]
    return Span(source, first.line or 1, first.column or 1, last.end_line or 1, last.end_column or 1)


def _content(children: list[Any]) -> list[Any]:
    """The children without punctuation and keywords."""
    return [child for child in children if not isinstance(child, Token) or child.type in _LEAVES]


def _is(tree: Any, rule: str) -> bool:
    return not isinstance(tree, Token) and tree.data == rule


class TreeReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._depth = 0

    def statement(self, tree: Any) -> Statement:
        keyword, parts = tree.children[0], _content(tree.children)
        name, family = None, list[Loop]()
        if keyword.type != "ASSUME":
            head = parts.pop(0)
            named, *bindings = _content(head.children) if _is(head, "heading") else [head]
            name, family = self._name(named), [self._loop(binding) for binding in bindings]
        body, options = self._arguments(parts)
        minimizes = any(isinstance(child, Token) and child.type == "MINIMIZE" for child in tree.children)
        return Statement(span_of(tree, self._source), keyword.value, name, body, tuple(family), options, minimizes)

    def _node(self, tree: Any) -> Node:
        span = span_of(tree, self._source)
        if isinstance(tree, Token):
            return Name(span, tree.value) if tree.type == "NAME" else syntax.Literal(span, _literal(tree))
        self._depth += 1
        if self._depth > NESTING:
            remedy = "give the inner parts names with `let`"
            raise ModelError(f"this expression is nested more than {NESTING} deep", span, remedy)
        node = self._branch(tree.data, tree.children, span)
        self._depth -= 1
        return node

    def _branch(self, rule: str, children: list[Any], span: Span) -> Node:
        parts = _content(children)
        match rule:
            case "unary":
                return syntax.Unary(span, children[0].value, self._node(children[1]))
            case "call":
                return syntax.Call(span, self._node(parts[0]), *self._arguments(parts[1:]))
            case "index":
                return syntax.Index(span, self._node(parts[0]), tuple(map(self._node, parts[1:])))
            case "attribute":
                return syntax.Attribute(span, self._node(parts[0]), self._name(parts[1]))
            case "parenthesised" if len(parts) == 1 and len(children) == 3:
                return self._node(parts[0])._replace(span=span)
            case "bracketed" if parts and _is(parts[0], "comprehension"):
                return self._comprehension(parts[0].children, span, is_bare=False)
            case "parenthesised" | "bracketed":
                return syntax.Items(span, tuple(map(self._node, parts)), rule == "parenthesised")
            case "comprehension":
                return self._comprehension(children, span, is_bare=True)
            case "set_builder":
                return syntax.SetBuilder(span, self._loop(parts[0]), self._node(parts[1]))
            case "slice":
                bounds: list[Node | None] = [None]
                for child in children:
                    bounds[-1:] = [bounds[-1], None] if child == ":" else [self._node(child)]
                return syntax.Slice(span, tuple(bounds))
        operators = tuple("^" if token == "**" else token.value for token in children[1::2])
        return syntax.Operation(span, operators, tuple(map(self._node, children[::2])))

    def _comprehension(self, children: list[Any], span: Span, is_bare: bool) -> Node:
        loops: list[Loop] = []
        for clause in children[2::2]:
            if _is(clause, "binding"):
                loops.append(self._loop(clause))
            else:
                loops[-1] = loops[-1]._replace(conditions=(*loops[-1].conditions, self._node(clause)))
        return syntax.Comprehension(span, self._node(children[0]), tuple(loops), is_bare)

    def _arguments(self, parts: list[Any]) -> tuple[tuple[Node, ...], tuple[Keyword, ...]]:
        positional: list[Node] = []
        keywords: dict[str, Keyword] = {}
        for part in parts:
            if _is(part, "keyword"):
                name = self._name(part.children[0])
                if name.text in keywords:
                    raise ModelError(f"`{name.text}` is given twice", name.span)
                keywords[name.text] = Keyword(name, self._node(part.children[2]))
            elif keywords:
                raise ModelError("an argument without a name cannot follow one with a name", self._node(part).span)
            else:
                positional.append(self._node(part))
        return tuple(positional), tuple(keywords.values())

    def _loop(self, binding: Any) -> Loop:
        return Loop(self._name(binding.children[0]), self._node(binding.children[2]))

    def _name(self, token: Token) -> Name:
        return Name(span_of(token, self._source), token.value)


def _literal(token: Token) -> object:
    text: str = token.value
    if token.type == "NUMBER":
        return np.complex128(complex(text)) if text.endswith("j") else np.float64(text)
    return text[1:-1] if token.type == "STRING" else ...
