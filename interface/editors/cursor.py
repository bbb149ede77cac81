"""What surrounds a place in a model's text. The text is usually half typed, so this reads tokens, not a syntax tree."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from pygments.token import Comment, Keyword, Name, Operator, String, Whitespace

from infsup.dsl import KEYWORDS
from infsup.editors.lexer import InfsupLexer


class Token(NamedTuple):
    start: int
    kind: Any
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_word(self) -> bool:
        return self.text.isidentifier()


@dataclass(frozen=True)
class Cursor:
    """`at` is the token that the cursor touches, and `before` has the tokens of its statement up to that one."""

    at: Token | None
    before: tuple[Token, ...]
    is_first_on_line: bool

    @staticmethod
    def of(text: str, offset: int) -> "Cursor":
        at, before = None, list[Token]()
        for token in map(Token._make, InfsupLexer().get_tokens_unprocessed(text)):
            if token.start > offset:
                break
            is_prose = token.kind in Comment or token.kind in String
            if offset <= token.end and (token.is_word or (is_prose and token.start < offset)):
                at = token
                break
            if token.kind in Keyword.Declaration:
                before = []
            if token.start < offset and token.kind not in Whitespace and token.kind not in Comment:
                before.append(token)
        start = at.start if at else offset
        line = text[text.rfind("\n", 0, start) + 1 : start]
        if line.rstrip() in KEYWORDS:  # the lexer knows a keyword only by the name after it
            del before[:-1]
        return Cursor(at, tuple(before), not line.strip())

    @property
    def keyword(self) -> str:
        return self.before[0].text if self.before else ""

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""

    @property
    def opens_statement(self) -> bool:
        continues = self.before and (self._open_brackets() or self.before[-1].kind in Operator or self.previous in ",:")
        return self.is_first_on_line and not continues

    @property
    def function(self) -> str | None:
        """The innermost call that is still open."""
        calls = [place for place in self._open_brackets() if self.before[place].text == "(" and place]
        return next((self.before[p - 1].text for p in reversed(calls) if self.before[p - 1].kind in Name.Builtin), None)

    @property
    def expects_option(self) -> bool:
        has_options = any(token.text == "with" for token in self.before)
        return has_options and self.previous in ("with", ",") and not self._open_brackets()

    @property
    def loop_names(self) -> list[str]:
        """The names that `for k in`, `NAME[k in` and `{u in` have bound so far."""
        words = " ".join(token.text for token in self.before if token.kind not in String)
        return re.findall(r"(?:\bfor|[\[{,]) ([^\W\d]\w*)(?= in\b)", words)

    def _open_brackets(self) -> list[int]:
        places: list[int] = []
        for place, token in enumerate(self.before):
            if token.text in ("(", "[", "{"):
                places.append(place)
            elif token.text in (")", "]", "}"):
                del places[-1:]
        return places
