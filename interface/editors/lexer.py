"""The language for Pygments. `grammars/infsup.tmLanguage.json` has the same rules for editors."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from infsup.dsl import BUILTINS, CONSTANTS, KEYWORDS, RESERVED

_NAME = r"[^\W\d]\w*"


def _any_of(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(words)})\b"


class InfsupLexer(RegexLexer):
    name = "infsup"
    aliases = ("infsup", "inf")
    filenames = ("*.inf",)
    mimetypes = ("text/x-infsup",)

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            # `data`, `test` and the like are names too, but no expression has a name straight after a name.
            (r"^([ \t]*)(assume\b)(?![ \t]*[=,)\]])", bygroups(Whitespace, Keyword.Declaration)),
            (
                rf"^([ \t]*)({_any_of(KEYWORDS)})([ \t]+)(?!{_any_of(RESERVED)})({_NAME})",
                bygroups(Whitespace, Keyword.Declaration, Whitespace, Name.Variable),
            ),
            (r"\n|[^\S\n]+|\ufeff", Whitespace),
            (r"#.*", Comment.Single),
            (r""""[^"\n]*"?|'[^'\n]*'?""", String),
            (r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?j?", Number),
            (r"\.\.\.", Punctuation),
            (rf"(\.)({_NAME})", bygroups(Punctuation, Name.Property)),
            (r"(:)(\s*)(minimize|likelihood|change(?=\s+in\b))\b", bygroups(Punctuation, Whitespace, Keyword)),
            (_any_of(RESERVED), Operator.Word),
            (rf"{_NAME}(?=[ \t]*=(?!=))", Name.Attribute),
            (rf"{_any_of(BUILTINS)}(?=[ \t]*\()", Name.Builtin),
            (_any_of(CONSTANTS), Keyword.Constant),
            (_NAME, Name),
            (r"[<>=!]=|\*\*|[-+*/@^&|<>=~]", Operator),
            (r"[()\[\]{},:.]", Punctuation),
            (r".", Error),
        ]
    }

    @staticmethod
    def analyse_text(text: str) -> float:
        """Windows set-up files end in `.inf` too."""
        return 0.5 if any(line.startswith("observe ") and "~" in line for line in text.split("\n")) else 0.0
