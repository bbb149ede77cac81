import json
import re
from pathlib import Path

import pytest
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, String

from infsup import examples, grammars
from infsup.dsl import BUILTINS, CONSTANTS, KEYWORDS, RESERVED
from infsup.editors.lexer import InfsupLexer

PATTERNS = json.loads(Path(grammars.__file__).with_name("infsup.tmLanguage.json").read_text())["patterns"]
SCOPES = {
    "storage.type": Keyword.Declaration,
    "entity.name.variable": Name.Variable,
    "comment.line.number-sign": Comment.Single,
    "string.quoted": String,
    "constant.numeric": Number,
    "variable.other.property": Name.Property,
    "keyword.other": Keyword,
    "keyword.control": Operator.Word,
    "variable.parameter": Name.Attribute,
    "support.function": Name.Builtin,
    "constant.language": Keyword.Constant,
    "variable.other": Name,
    "keyword.operator": Operator,
}
MODELS = sorted(Path(examples.__file__).parent.glob("*/*.inf"))


def by_pygments(text):
    return [(word, kind) for kind, word in InfsupLexer().get_tokens(text) if kind in SCOPES.values()]


def by_textmate(text):
    """The grammar has only `match` rules, of which the earliest match wins, and then the first rule."""
    found = []
    for line in text.split("\n"):
        place = 0
        while matches := [(m, rule) for rule in PATTERNS if (m := re.compile(rule["match"]).search(line, place))]:
            match, rule = min(matches, key=lambda pair: pair[0].start())
            found += [(match[int(group)], part["name"]) for group, part in rule.get("captures", {"0": rule}).items()]
            place = match.end()
    return [(word, SCOPES[scope]) for word, name in found if (scope := name.removesuffix(".infsup")) in SCOPES]


@pytest.mark.parametrize("tokens", [by_pygments, by_textmate])
class TestBothGrammars:
    def test_every_word_of_the_language_is_known(self, tokens):
        assert all(tokens(f"{word} x")[0] == (word, Keyword.Declaration) for word in KEYWORDS)
        assert all(tokens(f"a {word} b")[1] == (word, Operator.Word) for word in RESERVED)
        assert all(tokens(f"{word}(x)")[0] == (word, Name.Builtin) for word in BUILTINS)
        assert all(tokens(word) == [(word, Keyword.Constant)] for word in CONSTANTS)

    def test_keywords_are_names_elsewhere(self, tokens):
        found = tokens("let data = [\n  test for test in fit,\n  data\n]\nlet order = index + pit + t.in")
        assert [word for word, kind in found if kind is Keyword.Declaration] == ["let", "let"]
        assert [word for word, kind in found if kind is Operator.Word] == ["for", "in"]
        assert [word for word, kind in found if kind is Name] == ["test", "test", "fit", "data", "index", "pit", "t"]

    def test_text_numbers_and_comments(self, tokens):
        assert tokens('assume -x1 <= 1.5e-3j * σ["#a"] # "b"') == [  # noqa: RUF001
            ("assume", Keyword.Declaration),
            ("-", Operator),
            ("x1", Name),
            ("<=", Operator),
            ("1.5e-3j", Number),
            ("*", Operator),
            ("σ", Name),  # noqa: RUF001
            ('"#a"', String),
            ('# "b"', Comment.Single),
        ]


def test_the_textmate_grammar_has_no_word_that_the_language_lacks():
    lists = [found for rule in PATTERNS for found in re.findall(r"\((?:\?:)?(\w+(?:\|\w+)+)\)", rule["match"])]
    assert {word for found in lists for word in found.split("|")} == {*KEYWORDS, *RESERVED, *CONSTANTS} - {"assume"}


def test_the_two_grammars_agree_on_the_examples():
    for text in ["fit f: minimize sum(x) with penalty = 1\ndetect d: change in y", *(m.read_text() for m in MODELS)]:
        assert by_pygments(text) == by_textmate(text)
        assert Error not in dict(InfsupLexer().get_tokens(text))


def test_pygments_finds_the_lexer():
    from pygments.lexers import get_lexer_by_name, guess_lexer_for_filename

    assert isinstance(get_lexer_by_name("inf"), InfsupLexer)
    assert isinstance(guess_lexer_for_filename("a.inf", "observe y ~ poisson(x)\n"), InfsupLexer)
    assert not isinstance(guess_lexer_for_filename("a.inf", "[Version]\nSignature=1\n"), InfsupLexer)
