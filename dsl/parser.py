"""Text to statements. Each statement is parsed alone, so a syntax error in one does not hide those in the others."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedToken
from lark.lark import PostLex

from infsup import grammars
from infsup.dsl import messages
from infsup.dsl.syntax import Name, Node, Statement, joined
from infsup.dsl.trees import TreeReader, span_of
from infsup.model.errors import Diagnostic, ModelError, Source
from infsup.model.limits import ERRORS

KEYWORDS = {
    **{word: word.upper() for word in ("param", "signal", "assume", "hypothesis", "observe")},
    **dict.fromkeys(("let", "data"), "DEFINE"),
    **dict.fromkeys(("estimate", "test", "detect", "fit"), "TARGET"),
}
RESERVED = ("and", "or", "not", "in", "for", "if", "vs", "with", "repeat")

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CONTINUING = {*",+-*/@^&|<>=~:", "**", "<=", ">=", "==", "!=", "in", "and", "or", "not", "vs", "with"}


class _KeepLayout(PostLex):
    """Keeps the terminals that no rule uses, which lark would otherwise drop."""

    always_accept = ("NEWLINE", "STRAY")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@cache
def _lark() -> Lark:
    grammar = Path(grammars.__file__).with_name("infsup.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_KeepLayout(), keep_all_tokens=True)


def parse(source: Source) -> tuple[list[Statement], list[Diagnostic]]:
    statements, diagnostics = [], list[Diagnostic]()
    for tokens in _split(_tokens(source)):
        try:
            _mark_keywords(tokens, source)
            statements.append(TreeReader(source).statement(_tree(tokens, source)))
        except ModelError as error:
            diagnostics.extend(error.diagnostics)
            statements.append(_broken(tokens, source))
            if len(diagnostics) > ERRORS:
                break
    return statements, diagnostics


def parse_expression(source: Source) -> Node:
    tokens = [token for token in _tokens(source) if token.type != "NEWLINE"]
    if not tokens:
        raise ModelError(f"the expression for {source.name} is empty")
    # `assume` is the statement that is one bare expression.
    tree = _tree([Token.new_borrow_pos("ASSUME", "=", tokens[0]), *tokens], source)
    return TreeReader(source).statement(tree).body[0]


def _tokens(source: Source) -> list[Token]:
    parser = _lark().parse_interactive(source.text)
    return list(parser.lexer_thread.lex(parser.parser_state))  # type: ignore[no-untyped-call]


def _split(tokens: list[Token]) -> Iterator[list[Token]]:
    current: list[Token] = []
    depth = 0
    for place, token in enumerate(tokens):
        if token.type != "NEWLINE":
            current.append(token)
            depth += (token.value in _CLOSERS) - (token.value in _CLOSERS.values())
        elif current:
            continues = depth > 0 or current[-1].value in _CONTINUING
            if not continues or _opens_statement(tokens[place + 1 : place + 3]):
                yield current
                current, depth = [], 0
    if current:
        yield current


def _opens_statement(tokens: list[Token]) -> bool:
    """No expression has a name or a number straight after a name, so an open bracket cannot swallow such a line."""
    return len(tokens) == 2 and tokens[0].value in KEYWORDS and tokens[1].type in ("NAME", "NUMBER")


def _mark_keywords(tokens: list[Token], source: Source) -> None:
    first = tokens[0]
    if first.value not in KEYWORDS:
        notes = messages.unknown_statement([token.value for token in tokens[:2]], KEYWORDS)
        raise ModelError(f"a statement cannot start with {messages.quoted(first)}", span_of(first, source), *notes)
    first.type = KEYWORDS[first.value]
    if first.value == "fit":
        depth = 0
        for token, following in pairwise(tokens):
            depth += (token.value in _CLOSERS) - (token.value in _CLOSERS.values())
            if token.value == ":" and depth == 0 and following.value == "minimize":
                following.type = "MINIMIZE"


def _tree(tokens: list[Token], source: Source) -> Any:
    parser = _lark().parse_interactive()
    fed = 0
    try:
        for token in tokens:
            parser.feed_token(token)
            fed += 1
        return parser.feed_eof(tokens[-1])  # type: ignore[no-untyped-call]
    except UnexpectedToken:
        raise _syntax_error(tokens, fed, source) from None


def _syntax_error(tokens: list[Token], place: int, source: Source) -> ModelError:
    opened: list[Token] = []
    for token in tokens[:place]:
        if token.value in _CLOSERS:
            opened.append(token)
        elif token.value in _CLOSERS.values():
            opened.pop()
    form = messages.FORMS.get(tokens[0].value)
    usage = [f"the form is `{form}`"] if form else []
    if place == len(tokens):
        if opened:
            return ModelError(f"this `{opened[-1]}` is never closed", span_of(opened[-1], source))
        return ModelError(
            f"something is missing after {messages.quoted(tokens[-1])}", span_of(tokens[-1], source), *usage
        )
    found, before = tokens[place], tokens[place - 1]
    if found.value in _CLOSERS.values() and not (opened and _CLOSERS[opened[-1].value] == found.value):
        notes = [f"the `{opened[-1]}` on line {opened[-1].line} is still open" if opened else "no bracket is open here"]
    elif found.value in RESERVED and place == 1 and tokens[0].type != "ASSUME":
        notes = [f"`{found}` is a reserved word; choose another name"]
    elif place <= 2 and tokens[0].type != "ASSUME":
        notes = usage
    else:
        notes = messages.syntax_hint(before.value, found.value, opened[-1].value if opened else "") or usage
    return ModelError(f"unexpected {messages.quoted(found)}", span_of(found, source), *notes)


def _broken(tokens: list[Token], source: Source) -> Statement:
    """What is left of a statement with a syntax error: its name, so that uses of it raise no more errors."""
    keyword = tokens[0].value if tokens[0].value in KEYWORDS else ""
    names = [token for token in tokens[:2] if token.type == "NAME"] if keyword != "assume" else []
    name = Name(span_of(names[-1], source), names[-1].value) if names else None
    return Statement(joined(span_of(tokens[0], source), span_of(tokens[-1], source)), keyword, name, is_broken=True)
